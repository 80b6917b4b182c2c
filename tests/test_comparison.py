"""Differences between arms, and verdicts."""

import numpy as np
import pytest
from scipy import stats

from tennis_lab.studies.comparison import cost_difference, difference, mean_interval, verdict


def test_intervals_are_students_and_welchs():
    first, second = [1.0, 2.5, 2.0, 7.0], [0.1, 0.4, 0.2, 0.9, 0.3]
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference(first, second) == pytest.approx((3.125 - 0.38, *welch))
    assert mean_interval([1, 3]) == pytest.approx((2, 2 - 12.706, 2 + 12.706), abs=1e-3)


def test_an_unsolved_run_gives_only_a_bound():
    quick, slow = np.arange(10.0, 15), np.array([30, 31, 32, 33, np.inf])
    value, low, high = cost_difference(slow, quick)
    assert value == high == np.inf and 15 < low < 19.8
    assert verdict((value, low, high), above=15) == "held" != verdict((value, low, high), below=99)
    assert cost_difference(quick, slow) == (-np.inf, -np.inf, -low)
    assert np.isnan(cost_difference(slow, slow)).all() and mean_interval(slow)[0] == np.inf


@pytest.mark.parametrize(
    ("estimate", "claim", "expected"),
    [
        ((2, 1, 3), {"above": 0}, "held"),
        ((2, 1, 3), {"below": 0}, "did not hold"),
        ((1, -1, 3), {"above": 0}, "cannot tell"),
        ((0.4, 0.35, 0.45), {"above": 0.3, "below": 0.5}, "held"),
        ((0.4, 0.2, 0.6), {"above": 0.3, "below": 0.5}, "cannot tell"),
        (difference([9], [1, 2]), {"above": 0}, "cannot tell"),
        (difference([5, 5], [5, 5]), {"above": 0}, "cannot tell"),
        (difference([9, np.nan, 9], [1, 2]), {"above": 0}, "cannot tell"),
    ],
)
def test_a_verdict_needs_the_whole_interval(estimate, claim, expected):
    assert verdict(estimate, **claim) == expected
