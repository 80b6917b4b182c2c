"""The published recipes, single changes to `baseline`, and combinations that are refused."""

import numpy as np
import pytest
import torchsummary
from numpy.testing import assert_array_equal
from support import BRIEF, flags

import tennis_lab
from tennis_agents import Scaling
from tennis_lab.envs.tennis import SPEC
from tennis_lab.recipes.catalogue import RECIPES
from tennis_lab.training.assembly import make_learner

PUBLISHED = ("maddpg-per", "maddpg-warmup", "ddpg-pair", "maddpg-batchnorm", "ddpg-single")
LOCAL = {"centralised_critic": False}
CHANGES = [
    LOCAL,
    {"share_weights": True},
    {"twin_critics": True},
    {"n_steps": 1},
    {"noise": "gaussian"},
    {"smooth_l1": True},
    {"prioritised": True},
    {"prioritised": True, "importance_weights": True},
    {"batch_per_agent": True},
    {"pooled_replay": True, **LOCAL},
    {"one_agent": True, **LOCAL},
    {"batch_norm": "input"},
    {"batch_norm": "all"},
    {"late_actions": True},
    {"initial_weights": "orthogonal"},
    {"initial_weights": "fan-out"},
    {"same_initial_weights": True},
    {"warmup_episodes": 50},
    {"warmup_actions": "normal"},
    {"ou_draws": "uniform"},
    {"reset_noise": False},
    {"blend_noise": True, "noise_scale": 0.5},
    {"noise_scale_decay": 0.999},
    {"noise_episodes": 10},
    {"reward_smoothing": 0.8},
    {"reward_sharing": 1.0},
    {"action_repeat": 2},
]


def first_weights(run):
    return tennis_lab.load(run.folder / "latest.pt").actors[0][0].weight


def check_resumes_exactly(**settings):
    """Returns the unbroken run."""
    common = {"progress": False, **settings}
    whole = tennis_lab.train(out="whole", **common)
    tennis_lab.train(out="halves", **common | {"max_steps": settings["max_steps"] * 2 // 3})
    halves = tennis_lab.train(out="halves", resume=True, **common)
    assert whole.summary["updates"] > 10
    assert whole.episodes.equals(halves.episodes)
    assert_array_equal(first_weights(whole), first_weights(halves))
    return whole


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline")
    return tennis_lab.train(recipe="baseline", out=folder, progress=False, **BRIEF)


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: " ".join(flags(change)))
def test_each_change_to_baseline_matters_and_resumes_exactly(change, baseline):
    changed = check_resumes_exactly(recipe="baseline", **BRIEF | change)
    assert not np.array_equal(first_weights(changed), first_weights(baseline))


@pytest.mark.parametrize("recipe", PUBLISHED)
def test_each_recipe_trains_on_one_court_and_resumes_exactly(recipe):
    brief = {"max_steps": 90, "batch_size": 16, "warmup_steps": 40, "evaluation_episodes": 10}
    run = check_resumes_exactly(recipe=recipe, **brief)
    assert set(run.episodes["env"]) == {0}
    assert run.summary["updates"] == 50


def test_torchsummary_gives_the_published_parameter_counts(capsys):
    networks = make_learner(RECIPES["maddpg-per"], SPEC, 0).agents.networks[0]
    torchsummary.summary(networks.actor, (24,), device="cpu")
    assert "Total params: 138,498" in capsys.readouterr().out
    torchsummary.summary(networks.critics[0], [(48,), (4,)], device="cpu")
    assert "Total params: 552,961" in capsys.readouterr().out


def shape(network):
    """Such as "N 24>400 N R": batch norm, a linear layer, batch norm and ReLU."""
    layers = [layer for layer in network.modules() if not list(layer.children())]
    layers = [layer for layer in layers if not isinstance(layer, Scaling)]
    short = {"BatchNorm1d": "N", "ReLU": "R"}
    return " ".join(
        short.get(type(x).__name__) or f"{x.in_features}>{x.out_features}" for x in layers
    )


NORMED_ACTOR = "N 24>400 N R 400>300 N R 300>2"


@pytest.mark.parametrize(
    ("recipe", "actor", "critic"),
    [
        (
            "maddpg-warmup",
            "24>256 R 256>256 R 256>128 R 128>2",
            "52>256 R 256>128 R 128>128 R 128>1",
        ),
        ("ddpg-pair", "24>256 R 256>128 R 128>2", "24>300 R 302>128 R 128>1"),
        ("maddpg-batchnorm", NORMED_ACTOR, "N 48>400 N R 404>300 R 300>1"),
        ("ddpg-single", NORMED_ACTOR, "N 24>400 N R 402>300 R 300>1"),
    ],
)
def test_networks_have_their_published_shapes(recipe, actor, critic):
    networks = make_learner(RECIPES[recipe], SPEC, 0).agents.networks[0]
    assert (shape(networks.actor), shape(networks.critics[0])) == (actor, critic)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"pooled_replay": True}, "centralised critic nothing to see"),
        ({"one_agent": True}, "centralised critic nothing to see"),
        ({"share_weights": True, "same_initial_weights": True}, "needs separate agents"),
        ({"late_actions": True, "critic_hidden": 64}, "needs two layers"),
        ({"batch_norm": "all", "batch_size": 1}, "at least 2"),
        ({"importance_weights": True}, "need prioritised"),
        ({"noise": "gaussian", "ou_draws": "uniform"}, "drive Ornstein-Uhlenbeck"),
        ({"blend_noise": True}, "for the actor to play at all"),
        ({"noise_scale_floor": 2}, "at most noise_scale"),
        ({"reward_smoothing": 1.5}, "between 0 and 1"),
        ({"action_repeat": 0}, "at least 1"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(refusal, change, reason):
    assert reason in refusal("train", "--recipe", "baseline", *flags(change))


def test_weights_trained_with_action_repeat_hold_their_actions():
    run = tennis_lab.train(action_repeat=2, progress=False, **BRIEF)
    policy, seen = tennis_lab.load(run), np.random.default_rng(0).normal(size=(4, 3, 2, 24))
    first, second = policy(seen[0]), policy(seen[1])
    assert_array_equal(first, second)
    third = policy(seen[2])
    policy.reset([True, False, False])
    assert (third != first).all()
    assert (policy(seen[3]) != third).any(axis=(1, 2)).tolist() == [True, False, False]
