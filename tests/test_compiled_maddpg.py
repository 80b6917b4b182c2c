"""The hand-derived update against the helper's, which autograd differentiates."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tennis_agents import MADDPG, Config
from tennis_lab.learners.compiled.maddpg import CompiledMADDPG
from tennis_lab.learners.extended import ExtendedMADDPG
from tennis_lab.learners.settings import MaddpgSettings

SMALL = {"actor_hidden": (16, 8), "critic_hidden": (12, 10), "batch_size": 16, "warmup_steps": 0}
EQUAL, UNEQUAL = ([5, 5], [2, 2]), ([4, 2, 3], [1, 3, 2])
MATD3 = {"twin_critics": True, "actor_delay": 2, "target_noise": 0.4}
CASES = [
    (EQUAL, {}),
    (EQUAL, {"share_weights": True, "n_steps": 3, **MATD3}),
    (EQUAL, {"share_weights": True, "other_actions": "policy", "action_penalty": 0.5}),
    (EQUAL, {"share_weights": True, "centralised_critic": False, "noise": "gaussian"}),
    (([3] * 3, [2] * 3), {"share_weights": True}),
    (UNEQUAL, {"other_actions": "policy", "max_gradient_norm": 0.01, **MATD3}),
    (UNEQUAL, {"centralised_critic": False, "normalise_observations": False}),
    (([3], [1]), {"actor_hidden": (4,), "critic_hidden": (6, 5, 4), "soft_update": 1.0}),
    (EQUAL, {"smooth_l1": True, "reward_scale": 30.0}),
]
LOCAL = {"centralised_critic": False}
PLUGGED = [
    (EQUAL, {"layer_norm": True, "share_weights": True, **MATD3}),
    (UNEQUAL, {"layer_norm": True, "late_actions": True, "batch_norm": "input"}),
    (UNEQUAL, {"late_actions": True, **MATD3}),
    (EQUAL, {"batch_norm": "input", "share_weights": True}),
    (EQUAL, {"batch_norm": "all", "other_actions": "policy", **MATD3}),
    (UNEQUAL, {"batch_norm": "all", "late_actions": True, "batch_per_agent": True}),
    (EQUAL, {"batch_norm": "all", "late_actions": True, "one_agent": True, **LOCAL}),
    (EQUAL, {"pooled_replay": True, "n_steps": 2, "initial_weights": "orthogonal", **LOCAL}),
    (EQUAL, {"prioritised": True, "importance_weights": True, "reward_sharing": 0.5}),
]


def play(agents, seed, steps=12):
    rng, shape, results = np.random.default_rng(seed), (16, len(agents.agents)), []
    for _ in range(steps):
        before, after = 1 + 2 * rng.standard_normal((2, *shape, max(agents.observation_sizes)))
        actions = agents.act(before)
        flags = (rng.random(shape) < chance for chance in (0.1, 0.1, 0.8))
        agents.observe(before, actions, rng.random(shape) / 10, after, *flags)
        results += [actions, *(x for update in agents.learn() for x in update if x is not None)]
    return results + [
        p.detach().numpy().copy() for networks in agents.networks for p in networks.parameters()
    ]


@pytest.mark.parametrize(("sizes", "settings"), CASES)
def test_both_give_the_same_actions_losses_errors_and_weights(sizes, settings):
    plain, compiled = (
        kind(*sizes, Config(**SMALL | settings), 3) for kind in (MADDPG, CompiledMADDPG)
    )
    for expected, actual in zip(play(plain, 0), play(compiled, 0), strict=True):
        assert_allclose(actual, expected, rtol=1e-3, atol=2e-5)
    assert plain.updates == compiled.updates == 11


@pytest.mark.parametrize("first", [MADDPG, CompiledMADDPG])
@pytest.mark.parametrize("second", [MADDPG, CompiledMADDPG])
def test_state_carries_learning_on_in_either(first, second):
    config = Config(**SMALL, **MATD3, n_steps=3, buffer_size=100)
    original, heir, file = first(*EQUAL, config, 1), second(*EQUAL, config, 2), io.BytesIO()
    play(original, 0)
    torch.save(original.state_dict(), file)
    heir.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for expected, actual in zip(play(original, 1), play(heir, 1), strict=True):
        assert_allclose(actual, expected, rtol=0, atol=0 if first is second else 1e-4)


@pytest.mark.parametrize(("sizes", "settings"), PLUGGED)
def test_both_give_the_same_gradients_and_statistics_with_plug_ins(sizes, settings):
    # A bias before batch norm has a gradient of pure rounding, which Adam would blow up to a full
    # step. So the rates are tiny here, and Adam's first moments stand for the gradients.
    config = MaddpgSettings(**SMALL | settings, actor_lr=1e-7, critic_lr=1e-7)
    found = []
    for kind in (ExtendedMADDPG, CompiledMADDPG):
        agents = kind(*sizes, config, 3)
        results = play(agents, 0)
        for networks in agents.networks:
            results += [x.numpy() for x in networks.buffers() if x.is_floating_point()]
            for optimiser in (networks.actor_optimiser, networks.critic_optimiser):
                moments = [
                    optimiser.state[p]["exp_avg"] for p in optimiser.param_groups[0]["params"]
                ]
                flat = torch.cat([moment.flatten() for moment in moments])
                results.append((flat / flat.abs().max()).numpy())
        found.append(results)
    for expected, actual in zip(*found, strict=True):
        assert_allclose(actual, expected, rtol=1e-3, atol=2e-5)
