"""Every interval that we call 95% covers the truth at least 90 times in 100, or is not shown."""

import numpy as np
import pytest
from pytest import approx

from tennis_lab.studies import statistics
from tennis_lab.studies.comparison import difference, mean_interval
from tennis_lab.studies.statistics import interquartile_interval, median_interval

DRAWS = {
    "normal": lambda rng, size: rng.normal(10, 2, size),
    "skewed": lambda rng, size: rng.lognormal(0, 1, size),
    "two kinds of run": lambda rng, size: rng.normal(2.0 * (rng.random(size) < 0.7), 0.2),
    "some never solve": lambda rng, size: np.where(
        rng.random(size) < 0.3, np.inf, rng.random(size)
    ),
}


def misses(estimates, truth):
    _, low, high = np.array(estimates).T
    return np.mean((truth < low) | (high < truth))


@pytest.mark.parametrize("kind", DRAWS)
def test_medians_bands_and_interquartile_means_cover_the_truth(kind):
    rng, draw = np.random.default_rng(0), DRAWS[kind]
    population = draw(rng, 10**6)
    for seeds in (5, 6, 8, 10, 20):
        _, low, high = band = statistics.band(draw(rng, (seeds, 4000)))
        assert not np.isnan([low, high]).any()
        assert misses(np.transpose(band), np.median(population)) < 0.08
    for seeds in (10, 13, 20):
        estimates = [interquartile_interval(x) for x in draw(rng, (200, seeds))]
        assert misses(estimates, statistics.interquartile_mean(population)) < 0.1


def test_means_and_differences_cover_the_truth_for_costs_as_skewed_as_ours():
    rng = np.random.default_rng(0)
    for seeds in (2, 5):
        samples = rng.lognormal(0, 0.4, (300, 2, seeds))
        assert misses([mean_interval(x[0]) for x in samples], np.exp(0.08)) < 0.1
        assert misses([difference(2 * x[0], x[1]) for x in samples], np.exp(0.08)) < 0.1


def test_too_few_seeds_have_no_interval():
    assert median_interval([4, 1, 2, 3]) == approx((2.5, np.nan, np.nan), nan_ok=True)
    assert interquartile_interval(range(9)) == approx((4, np.nan, np.nan), nan_ok=True)


def test_the_medians_interval_is_the_textbooks():
    assert median_interval(range(1, 21)) == (10.5, 6, 15)
    assert median_interval(range(1, 11)) == (5.5, 2, 9)


def test_interquartile_mean_ignores_the_outer_quarters():
    assert statistics.interquartile_mean(np.array([np.inf, 1, 2, 3, 4, 7, -50, 99])) == 4


def test_unsolved_runs_are_slower_than_any_solved():
    assert median_interval([1, 2, 3, np.inf, np.inf]) == (3, 1, np.inf)
    assert median_interval([1, np.inf, np.inf])[0] == np.inf


def test_ten_of_ten_is_not_certainty():
    assert statistics.share(10, 10) == approx((1, 0.025**0.1, 1))
