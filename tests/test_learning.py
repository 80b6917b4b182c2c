"""Seeded runs that must learn, and what their folders then hold."""

import dataclasses

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tennis_lab
from tennis_agents import Config
from tennis_lab.recipes.catalogue import RECIPES


def test_fast_solves_by_the_courses_rule(solved_run):
    summary, episodes = solved_run.summary, solved_run.episodes
    means = episodes["score"].rolling(100).mean().round(8)
    first = episodes[means >= 0.5].iloc[0]
    assert summary["solved"] and summary["backend"] == "simulator"
    assert summary["solving_episode"] == first["episode"]
    assert summary["steps_to_solve"] == first["total_steps"] == summary["steps"]
    # The episodes still in progress count too.
    assert first["episode"] < summary["episodes_to_solve"] < first["episode"] + 32
    assert (episodes["score"] == episodes[["score_A", "score_B"]].max(axis=1)).all()


def test_best_weights_of_a_solved_run_play_well(solved_run):
    assert tennis_lab.evaluate(solved_run).mean >= 0.5


def test_noise_saturation_and_losses_are_logged(solved_run):
    updates = solved_run.updates
    assert updates["noise"].iloc[[0, -1]].tolist() == pytest.approx(
        [0.6 - 0.57 * 316 / 11_000, 0.03], abs=1e-5
    )
    assert updates["saturation"].iloc[0] == 0 < updates["saturation"].iloc[-1] < 1
    assert np.isfinite(updates[["critic_loss_A", "actor_loss_B"]].iloc[2:]).all(axis=None)
    events = EventAccumulator(str(solved_run.folder)).Reload()
    assert events.Scalars("episodes/mean_100")[-1].value == pytest.approx(
        solved_run.summary["mean_100"]
    )


def test_weight_files_are_plain_and_say_what_they_are(solved_run):
    content = torch.load(solved_run.folder / "best.pt", weights_only=True)
    assert (content["format_version"], content["env"]) == (4, "tennis")
    assert [layer["kind"] for layer in content["actors"][0]] == ["linear", "relu"] * 2 + [
        "linear",
        "tanh",
    ]


def test_classic_maddpg_solves():
    learner = RECIPES["maddpg"].learner
    assert (learner.share_weights, learner.twin_critics, learner.noise) == (False, False, "ou")
    assert tennis_lab.train(recipe="maddpg", seed=1, progress=False).solved


@pytest.mark.slow
def test_the_helpers_own_update_solves():
    assert tennis_lab.train(seed=1, engine="torch", progress=False).solved


def test_shipped_weights_load_by_name_and_reach_their_score():
    assert tennis_lab.evaluate("tennis", episodes=300).mean >= 2.4


def test_baseline_is_frozen():
    assert RECIPES["baseline"].run.envs == 32
    learner = RECIPES["baseline"].learner
    assert tuple(getattr(learner, each.name) for each in dataclasses.fields(Config)) == (
        *((64, 32), (64, 32), False, True, False, True),
        *(0.96, 5, 15.0, 0.0, 0.5, "buffer", False, 5e-3),
        *(2.5e-3, 5e-3, None, 0.02, 2),
        *(64, 200_000, 3000, 0.0625),
        *("ou", 0.6, 0.01, 40_000, 0.15, "cpu"),
    )
