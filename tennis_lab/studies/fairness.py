"""What may be compared. Verdicts, claims, tuning and pages all ask here."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tennis_lab.errors import UnfairComparisonError, argument
from tennis_lab.recipes.settings import MAX_ENVS, RunSettings
from tennis_lab.values import shown

if TYPE_CHECKING:
    from tennis_lab.studies.results import Study

UNITS = ("steps", "episodes", "seconds")
COSTS = tuple(f"{unit}_to_solve" for unit in UNITS)
GAME, STOPPING = ("episode_steps", "teams", "solved_at"), ("stop_when_solved", "target_score")
BUDGET, CHOOSING = tuple(f"max_{unit}" for unit in UNITS), ("evaluate_every", "evaluation_episodes")
SETTINGS = (*GAME, *STOPPING, *BUDGET, *CHOOSING, "keep", "scored_actions", "opponents")
WAYS = {"greedy": "their likeliest actions", "sampled": "sampled actions"}
WAYS |= {"auto": "likeliest or sampled actions, whichever each run found better"}


class Basis(NamedTuple):
    """Each arm's figure for each seed, and in words the conditions that they have in common."""

    samples: list[np.ndarray]
    conditions: str


def _unfair(reason: str, **remedy: Any) -> UnfairComparisonError:
    flags = " ".join(argument(name, "none" if x is None else x) for name, x in remedy.items())
    return UnfairComparisonError(
        f"{reason}. For a verdict, run the study again with {flags} for every variant."
    )


def check_settings(settings: Sequence[dict[str, Any]], names: Sequence[str], what: str) -> None:
    """Refuse runs that differ in any of these settings, which decide `what`."""
    for name in names:
        values = [each.get(name, getattr(RunSettings, name)) for each in settings]
        if len(set(values)) > 1:
            if name == "opponents":  # They are known here only by their digests.
                raise UnfairComparisonError(
                    "they differ in their opponents. For a verdict, run the study again with the "
                    f"same {argument('opponents')} for every variant."
                )
            limits = [x for x in values if x is not None and name in BUDGET]
            found = " against ".join(dict.fromkeys(map(shown, values)))
            # Only the likeliest action is open to every algorithm.
            common = "greedy" if name == "scored_actions" else min(limits, default=values[0])
            raise _unfair(f"they differ in {what} ({name} is {found})", **{name: common})


def steps_differ(steps: pd.Series) -> bool:
    """By more than the last step of many copies of a game can explain."""
    return bool(steps.max() - steps.min() > MAX_ENVS + 0.01 * steps.min())


def in_self_play() -> UnfairComparisonError:
    return UnfairComparisonError(
        "that is a result of self-play, where a team's return says as much of its rivals as of "
        "itself. Score them against common opponents, by "
        f"cross-play or with {argument('opponents')}."
    )


def compared(study: "Study", arms: Sequence[str], measure: str) -> Basis:
    """These arms' figures at equal steps and under one set of rules, or else a refusal."""
    samples = [study.measured(arm, measure).to_numpy(float) for arm in arms]
    runs = [study.runs_of(arm) for arm in arms]
    if not all(map(len, samples)) or np.isnan(np.concatenate(samples)).any():
        made = pd.concat(runs)
        if (made["episodes"] == 0).any() and (made["status"] != "crashed").all():
            raise UnfairComparisonError(
                "some of their runs ended no episode. Give them more steps."
            )
        raise UnfairComparisonError("some of their runs have crashed, or have no result yet.")
    planned = [next(x for x in study.plan["arms"] if x["name"] == arm) for arm in arms]
    settings = [arm["settings"] | {"opponents": arm.get("opponents")} for arm in planned]
    check_settings(settings, GAME[: 3 if measure in (*COSTS, "solved") else 2], "their game")
    if "script" in study.plan and len(games := {x["game"].get("env") for x in planned}) > 1:
        raise UnfairComparisonError(f"they play different games: {', '.join(map(str, games))}.")
    against = bool(settings[0]["opponents"]) and ("evaluation" in measure or "test" in measure)
    if study.has_rivals and not (against or measure.startswith("cross_play")):
        raise in_self_play()
    if measure in (*COSTS, "solved"):
        samples, conditions = _race(runs, settings, samples, measure)
        return Basis(samples, conditions + _head_start(planned))
    every = pd.concat(runs)
    steps = every.loc[every["status"] != "diverged", "steps"]  # Diverging is a result too.
    conditions = f"All trained for {steps.min() if len(steps) else 0:,.0f} steps"
    if steps.nunique() > 1:
        conditions = f"They trained for {steps.min():,.0f} to {steps.max():,.0f} steps"
    if steps.nunique() > 1 and (every["status"] == "out of budget").all():
        check_settings(settings, BUDGET, "their budget")
    if len(arms) > 1 and steps_differ(steps):
        check_settings(settings, STOPPING * study.has_goal, "when they stop")
        check_settings(settings, BUDGET, "their budget")
        if measure != "mean_100":
            fixed = {"stop_when_solved": False} if study.has_goal else {}
            unlimited = {name: None for name in BUDGET[1:] if settings[0].get(name)}
            spread = f"their runs trained for {steps.min():,.0f} to {steps.max():,.0f} steps"
            raise _unfair(spread, **fixed, **unlimited, max_steps=int(steps.max()))
        samples = [study.scores_at(arm, steps.min()) for arm in arms]
        conditions = f"Scores are read at {steps.min():,.0f} steps, where the first run stopped"
    if measure.startswith("cross_play") and "actions" in study.matches:
        every = every.assign(evaluation_actions=study.matches["actions"].iloc[0])
    if measure == "greedy_evaluation":
        every = every.assign(evaluation_actions="greedy")
    if "evaluation" in measure or measure.startswith(("cross_play", "mean_test")):
        check_settings(
            settings, ["opponents"] * (not measure.startswith("cross")), "their opponents"
        )
        conditions += (
            f", and {_weights(study, settings, measure)} played {_acting(every, settings, measure)}"
        )
    return Basis(samples, f"{conditions}.{_head_start(planned)}")


def _head_start(arms: list[dict[str, Any]]) -> str:
    """Whether a warm start helps is a fair question, if the verdict says that it is one."""
    starts = {arm["name"]: arm.get("start_from") for arm in arms}
    warm = " and ".join(f'"{name}"' for name, start in starts.items() if start)
    differ = len(set(starts.values())) > 1
    return f" That leaves out the training of the weights that {warm} started from." * differ


def _race(
    runs: list[pd.DataFrame],
    settings: list[dict[str, Any]],
    samples: list[np.ndarray],
    measure: str,
) -> Basis:
    """An unsolved run has an infinite cost. So has one that took longer than another was given."""
    check_settings(settings, STOPPING, "when they stop")
    unit, every = measure.removesuffix("_to_solve"), pd.concat(runs)
    cut_off = every[~every["solved"] & ~every["status"].isin(["diverged", "crashed"])]
    late = any(
        every[f"{x}_to_solve"].max() > (own.get(f"max_{x}") or np.inf)
        for x in UNITS
        for own in settings
    )
    if late or len(cut_off):
        check_settings(settings, BUDGET, "their budget")
    if cut_off.empty or measure == "solved":
        return Basis(samples, "All had one stopping rule, and all that their budget could give.")
    horizon = cut_off[unit].min()
    within = [np.where(each <= horizon, each, np.inf) for each in samples]
    return Basis(
        within,
        f"All had one stopping rule, and are compared over their first {horizon:,.0f} {unit}.",
    )


def _weights(study: "Study", settings: list[dict[str, Any]], measure: str) -> str:
    if measure.startswith("mean_test"):
        check_settings(settings, ["test_every"], "when they are tested")
        return "the weights of each test"
    kept = {study.kept_by(each) for each in settings}
    if measure.startswith(("last_", "greedy_")) or kept == {"last"}:
        return "their last weights"
    check_settings(
        settings, [*["keep"] * (len(kept) > 1), *CHOOSING], "how their weights are chosen"
    )
    return "their best weights"


def _acting(runs: pd.DataFrame, settings: list[dict[str, Any]], measure: str) -> str:
    column = "last_evaluation_actions" if measure.startswith("last_") else "evaluation_actions"
    ways = set(runs.get(column, pd.Series([None])).fillna("greedy").str.lower())
    if measure.startswith("mean_test"):
        ways = {x.get("scored_actions", "auto").replace("auto", "greedy") for x in settings}
    if len(ways) == 1:
        return WAYS[ways.pop()]
    check_settings(settings, ["scored_actions"], "how they act")
    if settings[0].get("scored_actions") == "sampled":
        return "sampled actions, wherever the algorithm can sample"
    return WAYS["auto"]
