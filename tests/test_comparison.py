"""Differences between arms, and verdicts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tennis_lab.errors import SettingsError
from tennis_lab.studies.comparison import difference, mean_interval, measured, verdict

RUNS = pd.DataFrame(
    {
        "arm": "a",
        "status": ["solved", "out of budget", "not run"],
        "steps": [120, 500, None],
        "steps_to_solve": [100, None, None],
    }
)


def test_intervals_are_students_and_welchs():
    first, second = [1.0, 2.5, 2.0, 7.0], [0.1, 0.4, 0.2, 0.9, 0.3]
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference(first, second) == pytest.approx((3.125 - 0.38, *welch))
    assert mean_interval([1, 3]) == pytest.approx((2, 2 - 12.706, 2 + 12.706), abs=1e-3)


def test_a_run_that_fails_early_is_never_cheap():
    solved = {"arm": "solves", "status": "solved", "steps": (steps := np.arange(98, 103) * 1000)}
    diverged = {"arm": "diverges", "status": "diverged", "steps": np.arange(4000, 4005)}
    runs = pd.concat(map(pd.DataFrame, [solved | {"steps_to_solve": steps}, diverged]))
    runs = runs.assign(episodes=1, seconds=runs["steps"] / 1e5).reset_index()
    runs["seconds_to_solve"] = runs["steps_to_solve"] / 1e5
    assert set(measured(runs, "diverges", "steps_to_solve")) == {102_000}
    charged = measured(runs, "diverges", "seconds_to_solve", {"max_steps": 10**6})
    assert charged.tolist() == pytest.approx([10] * 5)


def test_an_unsolved_run_costs_what_it_spent():
    assert measured(RUNS, "a", "steps_to_solve").tolist() == [100, 500]
    with pytest.raises(SettingsError, match="no arm 'b'"):
        measured(RUNS, "b", "steps_to_solve")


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
