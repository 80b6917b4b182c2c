"""Scores over several games, with stratified bootstrap intervals (Agarwal et al. 2021).

Scores are (game, seed). A statistic takes any further axes in front of those two.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from tennis_lab.studies.statistics import Numbers, share

RESAMPLES, LEAST_SEEDS = 2000, 5
THRESHOLDS = np.linspace(0, 1, 51)


def interquartile_mean(scores: Numbers) -> Numbers:
    return scipy.stats.trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1)


def improvement(first: Numbers, second: Numbers) -> Numbers:
    """The probability that a run of the first beats one of the second, on a random game."""
    return (1 + np.sign(first[..., :, None] - second[..., None, :]).mean(axis=(-3, -2, -1))) / 2


def profile(scores: Numbers) -> Numbers:
    """The share of all runs that reach each of the thresholds."""
    return (scores[..., None] >= THRESHOLDS).mean(axis=(-3, -2))


def estimate(statistic: Callable[..., Numbers], *samples: Numbers) -> tuple[Any, Any, Any]:
    """Its value and its 95% interval, from seeds that are drawn again within each game.

    With few seeds, plain percentiles are too close together. So they are moved out as Student's
    are from the normal's (Hesterberg 2015).
    """
    value, rng = statistic(*samples), np.random.default_rng(0)
    if (seeds := min(x.shape[1] for x in samples)) < LEAST_SEEDS:
        return value, np.nan * value, np.nan * value
    drawn = [
        np.take_along_axis(x[None], rng.integers(x.shape[1], size=(RESAMPLES, *x.shape)), 2)
        for x in samples
    ]
    tail = scipy.stats.norm.cdf(np.sqrt(seeds / (seeds - 1)) * scipy.stats.t.ppf(0.025, seeds - 1))
    low, high = np.quantile(statistic(*drawn), [tail, 1 - tail], axis=0)
    return value, low, high


def profile_band(scores: Numbers) -> tuple[Any, Any, Any]:
    """Resampling calls 10 of 10 certain, so the band is at least as wide as the exact binomial."""
    shares, low, high = estimate(profile, scores)
    counts, places = np.unique(np.rint(shares * scores.size).astype(int), return_inverse=True)
    exact = np.array([share(count, scores.size) for count in counts])[places]
    return shares, np.minimum(low, exact[:, 1]), np.maximum(high, exact[:, 2])
