"""A run's own settings, and the names of all settings."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from tennis_agents import setting
from tennis_lab.errors import SettingsError, suggestion
from tennis_lab.learners.settings import LEARNERS
from tennis_lab.values import read_value

MAX_ENVS = 32
# The only settings that a resumed run may change.
STOPPING = ("stop_when_solved", "target_score", "max_steps", "max_episodes", "max_seconds")


@dataclass(frozen=True)
class RunSettings:
    """Everything about a run that is not the learner's business."""

    envs: int = setting(32, f"Copies of the game played at once, at most {MAX_ENVS}.")
    episode_steps: int | None = setting(None, "Cut episodes here, not at the game's own limit.")
    engine: Literal["auto", "compiled", "torch"] = setting(
        "auto", "What computes an update. auto is compiled on the CPU and torch on CUDA."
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
        "auto", "latest writes no best.pt. auto is that wherever the agents compete."
    )
    scoring_episodes: int = setting(100, "Episodes that score a finished run in a study.")
    log_every: int = setting(2000, "Steps between rows of updates.csv.")
    checkpoint_seconds: float = setting(30.0, "Time between checkpoints.")
    stall_steps: int = setting(150_000, "Warn after this many steps without a better mean score.")
    tensorboard: bool = setting(True, "Write TensorBoard events.")

    def __post_init__(self) -> None:
        counts = (
            *("envs", "episode_steps", "threads", "max_steps", "max_episodes", "max_seconds"),
            *(
                "evaluate_every",
                "evaluation_episodes",
                "scoring_episodes",
                "log_every",
                "stall_steps",
            ),
        )
        for name in counts:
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


FIELDS = {
    field.name: field
    for kind in (RunSettings, *LEARNERS.values())
    for field in dataclasses.fields(kind)
}


def setting_name(given: str) -> str:
    """The setting that `batch-size` or `batch_size` names."""
    name = given.replace("-", "_")
    if name not in FIELDS:
        raise SettingsError(f"Unknown setting {given!r}. {suggestion(name, FIELDS)}")
    return name


def read_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Settings under their proper names, each value in its proper type."""
    named = {setting_name(name): value for name, value in given.items()}
    return {name: read_value(name, value, FIELDS[name].type) for name, value in named.items()}
