"""Estimates over seeds, with 95% intervals. A run that did not solve has an infinite cost."""

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

Numbers = NDArray[np.float64]
Estimate = tuple[float, float, float]  # The value, and its interval's two ends.
# With fewer seeds, no interval covers the true value often enough to be shown.
LEAST_FOR_MEDIAN, LEAST_FOR_INTERQUARTILE_MEAN = 5, 10


def band(curves: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The median over the first axis, and two order statistics that enclose the true one.

    That holds for any distribution: 95 times in 100 or more, or with five seeds, 93.75.
    """
    middle, ordered = np.median(curves, axis=0), np.sort(curves, axis=0)
    if len(curves) < LEAST_FOR_MEDIAN:
        return middle, np.nan * middle, np.nan * middle
    rank = max(int(scipy.stats.binom.ppf(0.025, len(curves), 0.5)) - 1, 0)
    return middle, ordered[rank], ordered[-1 - rank]


def median_interval(values: ArrayLike) -> Estimate:
    sample = np.asarray(values, float)
    value, low, high = band(sample) if len(sample) else np.full(3, np.nan)
    return float(value), float(low), float(high)


def interquartile_mean(values: Numbers) -> float:
    """The mean of the middle half (Agarwal et al. 2021, arXiv 2108.13264)."""
    return float(scipy.stats.trim_mean(values, 0.25))


def interquartile_interval(values: ArrayLike) -> Estimate:
    """As for the median, the middle half is moved down and up by as many ranks as luck might."""
    sample = np.sort(np.asarray(values, float))
    count, value = len(sample), interquartile_mean(sample) if len(sample) else np.nan
    if count < LEAST_FOR_INTERQUARTILE_MEAN:
        return value, np.nan, np.nan
    middle, shift = np.arange(count // 4, count - count // 4), int(np.ceil(0.98 * count**0.5))
    low, high = (sample.take(middle + x, mode="clip").mean() for x in (-shift, shift))
    return value, float(low), float(high)


def share(successes: int, count: int) -> Estimate:
    """Clopper and Pearson's exact interval. A bootstrap would call 10 of 10 a certainty."""
    if not count:
        return np.nan, np.nan, np.nan
    interval = scipy.stats.binomtest(successes, count).proportion_ci()
    return successes / count, float(interval.low), float(interval.high)
