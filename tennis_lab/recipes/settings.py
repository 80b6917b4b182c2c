"""A run's own settings, and the names of all settings."""

import dataclasses
import inspect
import typing
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from tennis_agents import setting
from tennis_lab.errors import SettingsError
from tennis_lab.learners.registry import ALGORITHMS
from tennis_lab.recipes.spelling import SYNONYMS, find_name, hint, without_repeats
from tennis_lab.values import MAX_EPISODE_STEPS, read_value

MAX_ENVS = 32
# Past these, a run would crash or never end. Buffers and networks are held to the free memory.
LIMITS = {
    "threads": 1024,
    "episode_steps": MAX_EPISODE_STEPS,
    "evaluation_episodes": 1_000_000,
    "scoring_episodes": 1_000_000,
    "test_episodes": 1_000_000,
    "updates_per_step": 1000,
    "batch_size": 1_000_000,
    "n_steps": 10_000,
    "frames": 1000,
    "sequence_steps": 1000,
    "ending_memory": 10**8,
    "action_repeat": 10_000,
    "rollout_steps": 1_000_000,
    "epochs": 1000,
    "minibatches": 10_000,
    "atoms": 10_000,
    "ensemble": 100,
}
# The only settings that a resumed run may change.
STOPPING = ("stop_when_solved", "target_score", "max_steps", "max_episodes", "max_seconds")


@dataclass(frozen=True)
class RunSettings:
    """Everything about a run that is not the learner's business."""

    envs: int = setting(32, f"Copies of the game played at once, at most {MAX_ENVS}.")
    episode_steps: int | None = setting(None, "End episodes here, not at the game's own limit.")
    teams: str | None = setting(None, "Teammates, as in 'a,b;enemy_*'. none asks the game.")
    solved_at: float | None = setting(None, "The mean score that solves it. none asks the game.")
    engine: Literal["auto", "compiled", "torch"] = setting(
        "auto", "auto replays whatever code it can, and compiled refuses any other."
    )
    threads: int = setting(1, "Threads for arithmetic. Small networks are fastest with one.")

    stop_when_solved: bool = setting(True, "Stop at the solve, unless target_score is set.")
    target_score: float | None = setting(None, "Stop when the mean of 100 episodes reaches this.")
    max_steps: int | None = setting(1_000_000, "Stop after this many steps.")
    max_episodes: int | None = setting(None, "Stop after this many episodes have ended.")
    max_seconds: float | None = setting(None, "Stop after this much training time.")

    evaluate_every: int = setting(250_000, "Steps between the evaluations that choose best.pt.")
    evaluation_episodes: int = setting(50, "Episodes in each of those evaluations.")
    keep: Literal["auto", "best", "latest"] = setting(
        "auto", "auto keeps the latest weights in competitive games, and the best elsewhere."
    )
    scored_actions: Literal["auto", "greedy", "sampled"] = setting(
        "auto", "How a stochastic policy plays for a score. auto tries both for discrete actions."
    )
    test_every: int | None = setting(None, "Steps between the scores without noise in tests.csv.")
    test_episodes: int = setting(20, "Episodes in each of those tests.")
    opponents: str | None = setting(
        None, "Fixed weights that scores are against, or NAMES=WEIGHTS."
    )
    scoring_episodes: int = setting(100, "Episodes that score a finished run in a study.")
    log_every: int = setting(2000, "Steps between rows of updates.csv.")
    checkpoint_seconds: float = setting(30.0, "Time between checkpoints.")
    stall_steps: int = setting(150_000, "Warn after this many steps without a better mean score.")
    tensorboard: bool = setting(True, "Write TensorBoard events.")

    def __post_init__(self) -> None:
        counts = "envs", "episode_steps", "threads", "max_steps", "max_episodes", "max_seconds"
        scoring = "evaluation_episodes", "scoring_episodes", "test_episodes"
        intervals = "evaluate_every", "test_every", "log_every", "stall_steps"
        for name in (*counts, *scoring, *intervals):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value!r}.")
        if self.checkpoint_seconds < 0:
            raise ValueError(
                f"checkpoint_seconds must be at least 0, not {self.checkpoint_seconds}."
            )
        if self.envs > MAX_ENVS:
            raise ValueError(
                f"envs must be at most {MAX_ENVS}, not {self.envs}: with more, the last 100 "
                "episodes to end no longer measure what the course's rule does."
            )


class Field(NamedTuple):
    type: Any
    meaning: str
    group: str


# A group of settings is a dataclass, whose docstring is its title. In these flat dataclasses, a
# group runs from one of these fields to the next.
GROUP_STARTS = {
    "RunSettings": {
        "envs": "The run",
        "stop_when_solved": "When to stop",
        "evaluate_every": "Evaluation and logging",
    },
    "Config": {
        "actor_hidden": "Networks",
        "discount": "Targets and losses",
        "actor_lr": "Optimisers",
        "batch_size": "Replay",
        "noise": "Exploration",
        "device": "The run",
    },
    "DqnSettings": {"activation": "DQN"},
}


@lru_cache(64)
def fields_of(kind: Any) -> dict[str, Field]:
    hints, found = typing.get_type_hints(kind), {}
    declared = {each.name: each for each in dataclasses.fields(kind)}
    for owner in reversed(kind.__mro__):
        ours = owner.__module__.startswith("tennis_lab.")
        group = (owner.__doc__ or "").rstrip(".") if ours else "The learner's own settings"
        for name in inspect.get_annotations(owner):
            group = GROUP_STARTS.get(owner.__name__, {}).get(name, group)
            if name in declared:
                found[name] = Field(hints[name], declared[name].metadata.get("help", ""), group)
    return found


def all_fields(*further: Any) -> dict[str, Field]:
    """Of a run and of every algorithm, and of some further dataclasses."""
    found: dict[str, Field] = {}
    for kind in (RunSettings, *further, *(each.settings for each in ALGORITHMS.values())):
        found |= {name: each for name, each in fields_of(kind).items() if name not in found}
    return found


def in_groups(fields: dict[str, Field]) -> dict[str, dict[str, Field]]:
    titles = dict.fromkeys(each.group for each in fields.values())
    return {title: {k: x for k, x in fields.items() if x.group == title} for title in titles}


FIELDS = all_fields()


def setting_name(given: str, known: Collection[str] = FIELDS) -> str:
    """The setting that `batch-size`, `BATCH_SIZE` or a synonym names."""
    if not (name := find_name(given, known)):
        raise SettingsError(f"Unknown setting {given!r}. {hint(given, known)}")
    return name


def read_settings(given: dict[str, Any], fields: dict[str, Field] = FIELDS) -> dict[str, Any]:
    """Settings under their proper names, each value in its proper type."""
    without_repeats([name for name in given if name not in fields or name not in SYNONYMS])
    named = {setting_name(name, fields): value for name, value in given.items()}
    read = {name: read_value(name, value, fields[name].type) for name, value in named.items()}
    for name in read.keys() & LIMITS:
        if isinstance(read[name], int | float) and read[name] > LIMITS[name]:
            raise SettingsError(f"{name} must be at most {LIMITS[name]:,}, not {named[name]}.")
    return read
