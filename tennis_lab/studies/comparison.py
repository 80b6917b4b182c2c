"""Differences between arms, and the verdicts that they allow."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from tennis_lab.errors import SettingsError, suggestion
from tennis_lab.studies.statistics import Estimate

Verdict = Literal["held", "did not hold", "cannot tell"]
COSTS = ("steps_to_solve", "episodes_to_solve", "seconds_to_solve")
SCORES = ("mean_100", "best_mean_100", "fall", "share_kept")
CROSS_PLAY = ("cross_play_first", "cross_play_others")


def measured(
    runs: pd.DataFrame, arm: str, measure: str, settings: dict[str, Any] | None = None
) -> pd.Series:
    """One figure for each seed, of an arm that has these settings."""
    arms, measures = (
        list(runs["arm"].unique()),
        [*COSTS, *SCORES, *runs.filter(regex="evaluation(?!_actions)")],
    )
    if arm not in arms:
        raise SettingsError(f"This study has no arm {arm!r}. {suggestion(arm, arms)}")
    if measure not in measures:
        raise SettingsError(f"Unknown measure {measure!r}. Choose one of: {', '.join(measures)}.")
    own = runs[(runs["arm"] == arm) & (runs["status"] != "not run")]
    if measure == "fall":
        return own["best_mean_100"] - own["mean_100"]
    if measure == "share_kept":
        return own["mean_100"] / own["best_mean_100"]
    if measure not in COSTS:
        return own[measure].astype(float)
    unit = measure.removesuffix("_to_solve")
    # A run that did not solve is never cheaper than any other run, or than its own budget.
    charged = whole_budget(own, unit, settings or {}).clip(runs[measure].fillna(runs[unit]).max())
    return own[measure].fillna(charged).astype(float)


def with_strangers(matches: pd.DataFrame, arm: str, measure: str) -> pd.Series:
    """Each seed's mean return on one side, over its matches with every run of another seed."""
    first, *_, last = matches.filter(regex="^score_").columns
    side, column = ("first", first) if measure == CROSS_PLAY[0] else ("second", last)
    own = matches[(matches[side] == arm) & (matches["first_seed"] != matches["second_seed"])]
    if own.empty:
        raise SettingsError(f"{arm!r} has had no cross-play with another seed.")
    return own.groupby(f"{side}_seed")[column].mean()


def whole_budget(runs: pd.DataFrame, unit: str, settings: dict[str, Any]) -> pd.Series:
    """What each run spent, or if it diverged, what it would have by the end of its budget."""
    budgets = {x: settings.get(f"max_{x}") for x in ("steps", "episodes", "seconds")}
    shares = pd.DataFrame({x: runs[x] / most for x, most in budgets.items() if most}, runs.index)
    used = shares.max(axis=1).where(runs["status"] == "diverged").fillna(1).clip(1e-9, 1)
    return (runs[unit] / used).astype(float)


def mean_interval(values: ArrayLike) -> Estimate:
    """Student's interval. With five seeds, a bootstrap would be too sure of itself."""
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return float(sample[0]) if len(sample) else np.nan, np.nan, np.nan
    return _estimate(sample.mean(), partial(stats.ttest_1samp, sample, 0))


def difference(values: ArrayLike, reference: ArrayLike) -> Estimate:
    """The first mean less the second, with Welch's interval. A crashed run makes it NaN."""
    first, second = np.asarray(values, float), np.asarray(reference, float)
    if min(len(first), len(second)) < 2:
        return mean_interval(first)[0] - mean_interval(second)[0], np.nan, np.nan
    welch = partial(stats.ttest_ind, first, second, equal_var=False)
    return _estimate(first.mean() - second.mean(), welch)


def _estimate(value: float, test: Callable[[], Any]) -> Estimate:
    # SciPy warns of samples with no variance, as when every run has used its whole budget.
    with warnings.catch_warnings(action="ignore"):
        low, high = test().confidence_interval()
    # Values that are all the same say nothing of how far another might be.
    return (float(value), float(low), float(high)) if low < high else (value, np.nan, np.nan)


def verdict(estimate: Estimate, above: float = -np.inf, below: float = np.inf) -> Verdict:
    """On the claim that a figure lies between two bounds: the whole interval must agree."""
    _, low, high = estimate
    if above < low and high < below:
        return "held"
    return "did not hold" if high < above or below < low else "cannot tell"
