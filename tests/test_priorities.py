"""The sum tree against a running total, and prioritised draws against their chances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import extended, numbered_step

from tennis_agents import ReplayBuffer
from tennis_lab.learners.priorities import LargestErrors, Prioritised
from tennis_lab.learners.replay_transforms import storage_of
from tennis_lab.learners.settings import MaddpgSettings
from tennis_lab.learners.sum_tree import SumTree


@given(st.integers(1, 70), st.integers(0, 1000))
def test_the_tree_finds_what_a_running_total_does(capacity, seed):
    rng, tree, naive = np.random.default_rng(seed), SumTree(capacity), np.zeros(capacity)
    for _ in range(5):
        rows, values = rng.integers(capacity, size=9), rng.exponential(size=9)
        tree.set(rows, values)
        naive[rows] = values
        shares = rng.random(50)
        expected = np.searchsorted(naive.cumsum(), shares * naive.sum(), "right")
        assert_array_equal(tree.find(shares), expected)


def test_the_very_ends_never_find_an_empty_row():
    tree = SumTree(10)
    tree.set(np.array([2, 5]), np.array([0.1, 0.7]))
    assert tree.find(np.array([0.0, 1.0])).tolist() == [2, 5]


def filled(rows, **changes):
    settings = MaddpgSettings(prioritised=True, buffer_size=4, batch_size=4, **changes)
    buffer = Prioritised(ReplayBuffer(settings, 2, 1, 1), settings)
    for number in range(rows):
        buffer.add(numbered_step(number))
    return buffer


ERRORS = np.array([[0.0, 0.0], [0.5, -0.5], [-3.0, 1.0], [9.0, 0.0]], np.float32)


def test_rows_are_drawn_as_often_as_their_priorities_say():
    buffer = filled(4)
    buffer.report_errors(np.arange(4), ERRORS)
    batch = buffer.sample(100_000, np.random.default_rng(0))
    chances = np.array([0.01, 1.01, 4.01, 9.01]) ** 0.6
    expected = 100_000 * chances / chances.sum()
    assert stats.chisquare(np.bincount(batch.rows), expected).pvalue > 0.01
    assert (batch.weights == 1).all()
    assert_array_equal(batch.observations[:, 0, 0], batch.rows)


@pytest.mark.parametrize(("steps", "exponent"), [(4, 1.0), (8, 0.7)])
def test_importance_weights_undo_the_favour(steps, exponent):
    buffer = filled(4, importance_weights=True, importance_steps=steps, priority_floor=1.0)
    buffer.report_errors(np.arange(4), ERRORS)
    batch = buffer.sample(200, np.random.default_rng(0))
    expected = np.array([1, 2, 5, 10]) ** (-0.6 * exponent)
    assert_allclose(batch.weights[:, 1], expected[batch.rows], rtol=1e-5)


def test_a_new_row_takes_the_highest_priority_even_from_an_old_rows_place():
    buffer = filled(4)
    buffer.report_errors(np.arange(4), ERRORS)
    buffer.add(numbered_step(4))
    assert buffer.tree.values[0] == buffer.tree.values[3] == pytest.approx(9.01**0.6)


def test_only_filled_rows_are_drawn():
    assert set(filled(2).sample(500, np.random.default_rng(0)).rows) == {0, 1}


def test_the_heap_keeps_each_rows_latest_error_and_fills_its_share():
    settings = MaddpgSettings(heap_share=0.5, heap_size=2, buffer_size=200)
    buffer = LargestErrors(ReplayBuffer(settings, 2, 1, 1), settings)
    for number in range(100):
        buffer.add(numbered_step(number))
    buffer.report_errors(np.array([3, 4, 5]), np.array([[1, -1], [0, 5], [1, 0]], np.float32))
    assert sorted(buffer.rows) == [3, 4]
    buffer.report_errors(np.array([4, 9]), np.array([[0, 0.1], [1, 0]], np.float32))
    assert sorted(buffer.rows) == [3, 9]
    restored = LargestErrors(ReplayBuffer(settings, 2, 1, 1), settings)
    restored.load_state_dict(buffer.state_dict())
    rows = restored.sample(200, np.random.default_rng(0)).rows
    assert set(rows[:100]) == {3, 9}
    assert len(set(rows[100:])) > 40


def test_the_heap_forgets_a_row_that_is_overwritten():
    settings = MaddpgSettings(heap_share=0.5, buffer_size=4, batch_size=4)
    buffer = LargestErrors(ReplayBuffer(settings, 2, 1, 1), settings)
    for number in range(5):
        buffer.report_errors(np.arange(number), ERRORS[:number])
        buffer.add(numbered_step(number))
    assert sorted(buffer.rows) == [1, 2, 3]


def test_only_rewarded_episodes_are_stored_and_whole():
    agents = extended([1], [1], MaddpgSettings(rewarded_only=True, reward_scale=1.0))
    for number, (reward, ends) in enumerate([(0, 0), (-1, 1), (0, 0), (1, 0), (-2, 1), (1, 0)]):
        agents.observe([[number]], [[0]], [reward], [[number]], [ends])
    stored = storage_of(agents.buffer).batch(np.arange(len(agents.buffer)))
    assert stored.observations.ravel().tolist() == [2, 3, 4]
