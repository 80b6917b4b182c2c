"""The shipped records still score, and the search that made one does what it says."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ROOT

import tennis_lab
from tennis_lab.envs.tennis import Tennis
from tennis_lab.evaluation.watching import flight


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "examples" / "record_rally.py"))


def test_the_fast_rally_outscores_any_lob():
    assert tennis_lab.evaluate("tennis-record", episodes=1000).mean == pytest.approx(5.06, abs=0.25)


def test_the_fast_rally_is_real_play():
    ball = flight("tennis-record", steps=300, seed=1).iloc[100:]
    sides = np.sign(ball["ball_x"][ball["hit"]]).to_numpy()
    assert len(sides) > 15
    assert (sides[1:] == -sides[:-1]).all()


def test_the_speaker_and_listener_reach_their_target():
    assert tennis_lab.evaluate("speaker-listener").figures["reached"] >= 0.9


def test_a_trial_is_worth_the_crossings_of_the_policy_that_it_saves(script):
    rng = np.random.default_rng(0)
    candidates = 0.3 * rng.standard_normal((40, script["ENDS"][-1]))
    stage, starts = script["Stage"](1, 50, 200, lowness=0, noise=0), script["serves"](50, rng)
    worth = script["trial"](candidates, starts, stage, rng)[0]
    expected = np.zeros(len(candidates))
    for number, candidate in enumerate(candidates):
        env, policy, playing = Tennis(50), script["policy_of"](candidate, 0), np.ones(50, bool)
        env.courts = starts.copy()
        while playing.any():
            step = env.step(policy(env.courts["observations"]))
            playing &= ~step.ended
            expected[number] += (playing & (step.rewards.sum(axis=1) > 0)).mean()
    assert expected.any()
    assert_allclose(worth, expected, atol=0.021)
