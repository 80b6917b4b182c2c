"""Differences between arms, and the verdicts that they allow."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from tennis_lab.studies.statistics import Estimate, share

Verdict = Literal["held", "did not hold", "cannot tell"]


def mean_interval(values: ArrayLike) -> Estimate:
    """Student's interval. With five seeds, a bootstrap would be too sure of itself."""
    sample = np.asarray(values, float)
    if len(sample) < 2 or np.isinf(sample).any():
        return float(sample.mean()) if len(sample) else np.nan, np.nan, np.nan
    return _estimate(sample.mean(), partial(scipy.stats.ttest_1samp, sample, 0))


def difference(values: ArrayLike, reference: ArrayLike) -> Estimate:
    """The first mean less the second, with Welch's interval. A crashed run makes it NaN."""
    first, second = np.asarray(values, float), np.asarray(reference, float)
    if min(len(first), len(second)) < 2:
        return mean_interval(first)[0] - mean_interval(second)[0], np.nan, np.nan
    welch = partial(scipy.stats.ttest_ind, first, second, equal_var=False)
    return _estimate(first.mean() - second.mean(), welch)


def cost_difference(costs: np.ndarray, reference: np.ndarray) -> Estimate:
    """An unsolved run's cost is infinite, so all that can be known is a bound on one side.

    That comes from the longest that any run here took to solve, which an unsolved one would exceed.
    """
    unsolved, both = (np.isinf(costs).any(), np.isinf(reference).any()), np.append(costs, reference)
    if all(unsolved):
        return np.nan, np.nan, np.nan
    value, low, high = difference(
        *(x.clip(max=both[both < np.inf].max()) for x in (costs, reference))
    )
    if unsolved[0]:
        return np.inf, low, np.inf
    return (-np.inf, -np.inf, high) if unsolved[1] else (value, low, high)


def share_difference(solved: np.ndarray, reference: np.ndarray) -> Estimate:
    """From each share's exact interval, added in squares (Newcombe 1998)."""
    (own, low, high), (other, least, most) = (
        share(int(x.sum()), len(x)) for x in (solved, reference)
    )
    gap = own - other
    return gap, gap - np.hypot(own - low, most - other), gap + np.hypot(high - own, other - least)


def _estimate(value: float, test: Callable[[], Any]) -> Estimate:
    # SciPy warns of samples with no variance, as when every run has used its whole budget.
    with warnings.catch_warnings(action="ignore"):
        low, high = test().confidence_interval()
    # Values that are all the same say nothing of how far another might be.
    return (float(value), float(low), float(high)) if low < high else (value, np.nan, np.nan)


def verdict(estimate: Estimate, above: float = -np.inf, below: float = np.inf) -> Verdict:
    """On the claim that a figure lies between two bounds: the whole interval must agree."""
    _, low, high = estimate
    if (above < low or above == low == -np.inf) and (high < below or high == below == np.inf):
        return "held"
    return "did not hold" if high <= above or below <= low else "cannot tell"
