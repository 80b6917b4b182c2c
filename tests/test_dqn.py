"""DQN: numbers worked by hand, both engines, and probes with known values."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytest import approx
from support import policy_of

from tennis_agents import Batch
from tennis_lab.graphs.engine import Engine
from tennis_lab.learners.dqn import DQN, project
from tennis_lab.learners.q_networks import NoisyLinear, QNetwork
from tennis_lab.learners.settings import DqnSettings

ENGINES = pytest.mark.usefixtures("each_engine")
SMALL = {"hidden": (12, 10), "batch_size": 16, "warmup_steps": 0, "updates_per_step": 1 / 16}
SMALL |= {"value_min": -3.0, "value_max": 3.0, "atoms": 13, "copy_every": 4}
SMALL |= {"epsilon_start": 0.3}
SWITCHES = {
    "none": {},
    "double": {"double": True},
    "prioritised": {"prioritised": True},
    "dueling": {"dueling": True},
    "noisy": {"noisy": True},
    "soft": {"target_update": "soft", "soft_update": 0.2},
    "3 steps": {"n_steps": 3},
    "distributional": {"distributional": True},
}
SWITCHES["all"] = {name: x for each in SWITCHES.values() for name, x in each.items()}
SHAPES = {
    "leaky": {"activation": "leaky_relu", "smooth_l1": True, "max_gradient_norm": 0.01},
    "one layer": {"hidden": (9,), "dueling": True, "normalise_observations": True},
    "deep": {"hidden": (9, 8, 7), "dueling": True, "lr_end": 0.0, "lr_decay_steps": 200},
}


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.5, 0.3]),
        (0.25, 0, [0, 0.75, 0.25]),  # An ending: everything lands on the reward.
        (0, 0.5, [0.1, 0.1 + 0.5 + 0.15, 0.15]),  # The atoms move to -0.5, 0 and 0.5.
        (0.5, 1, [0.1, 0.1 + 0.25, 0.25 + 0.3]),  # To -0.5, 0.5 and 1.5, which is held at 1.
        (-9, 1, [1, 0, 0]),
    ],
)
def test_the_projection_by_hand(reward, discount, expected):
    given = [[0.2, 0.5, 0.3]], [reward], [discount], [-1, 0, 1]
    assert project(*map(torch.Tensor, given))[0].tolist() == approx(expected)


def test_the_projection_refuses_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match="sample"):
        project(torch.ones(2, 3), torch.ones(2, 1), torch.ones(2), torch.ones(3))


@ENGINES
@pytest.mark.parametrize(("double", "target"), [(False, 1 + 0.5 * 7), (True, 1 + 0.5 * 4)])
def test_the_target_by_hand(double, target):
    agent = DQN(1, 2, DqnSettings(hidden=(1,), double=double))
    for network, values in ((agent.network, [2.0, 1]), (agent.target, [4.0, 7])):
        network.head[0].weight.data.zero_()
        network.head[0].bias.data.copy_(torch.tensor(values))
    parts = [[[0]]], [[[0, 1]]], [[1]], [[[0]]], [[0.5]], [[0.25]]
    update = agent.update(Batch(*(np.array(x, np.float32) for x in parts), np.zeros(1, int)))
    assert update.td_errors.item() == approx(target - 1)
    assert update.critic_losses.item() == approx(0.25 * (target - 1) ** 2)


def test_dueling_by_hand():
    network = QNetwork(1, 3, DqnSettings(hidden=(1,), dueling=True))
    for layer, bias in ((network.head[0], [1.0, 2, 6]), (network.value[0], [10.0])):
        layer.weight.data.zero_()
        layer.bias.data.copy_(torch.tensor(bias))
    assert network(torch.zeros(1, 1)).flatten().tolist() == [8, 9, 13]


def test_a_noisy_layer_by_hand():
    layer = NoisyLinear(4, 1, sigma=0.5)  # Each spread starts at 0.25.
    layer.input_noise[:], layer.output_noise[:] = 2, 3
    inputs = torch.ones(4)
    assert (layer.train()(inputs) - layer.eval()(inputs)).item() == approx(4 * 0.25 * 6 + 0.25 * 3)


@ENGINES
def test_hard_copies_come_on_time_and_soft_ones_at_once():
    def gap(agent):
        return (agent.target.head[0].weight - agent.network.head[0].weight).abs().max().item()

    hard, gaps = DQN(5, 3, DqnSettings(**SMALL)), []
    for step in range(6):
        play(hard, step, 1)
        gaps.append(gap(hard))
    assert [each == 0 for each in gaps] == [True, False, False, False, True, False]
    soft = DQN(5, 3, DqnSettings(**SMALL | SWITCHES["soft"]))
    play(soft, 0, 2)
    assert gap(soft) == approx(0.8 * soft.config.lr, rel=0.01)  # Adam's first step is its rate.


def play(agent, seed, steps=12):
    rng, results = np.random.default_rng(seed), []
    for _ in range(steps):
        before, after = 1 + 2 * rng.standard_normal((2, 16, 1, 5), np.float32)
        actions = agent.act(before)
        flags = (rng.random((16, 1)) < chance for chance in (0.1, 0.1, 1))
        agent.observe(before, actions, 2 * rng.random((16, 1), np.float32), after, *flags)
        results += [actions, *(x for update in agent.learn() for x in update if x is not None)]
    return [*results, agent.action_values(before)]


@pytest.mark.parametrize("name", SWITCHES | SHAPES)
def test_the_engines_agree_and_the_policy_is_the_network(name):
    config = DqnSettings(**SMALL | (SWITCHES | SHAPES)[name])
    plain, compiled = DQN(5, 3, config, 1), DQN(5, 3, config, 1)
    with Engine("compiled"):
        replayed = play(compiled, 0)
    for expected, actual in zip(play(plain, 0), replayed, strict=True):
        assert_allclose(actual, expected, rtol=1e-3, atol=5e-5)
    assert plain.updates == compiled.updates == 11
    seen = np.random.default_rng(0).standard_normal((20, 1, 5), np.float32)
    assert_allclose(
        policy_of(compiled).actors[0].of(seen[:, 0]), plain.action_values(seen), atol=1e-4
    )


@pytest.mark.parametrize("name", list(SWITCHES)[1:])
def test_each_switch_changes_what_is_learnt(name):
    values = [
        play(DQN(5, 3, DqnSettings(**SMALL | {"lr": 0.01} | each)), 0)[-1]
        for each in ({}, SWITCHES[name])
    ]
    assert np.abs(values[0] - values[1]).max() > 1e-4


@ENGINES
def test_state_carries_learning_on():
    config, file = DqnSettings(**SMALL | SWITCHES["all"]), io.BytesIO()
    original, heir = DQN(5, 3, config, 1), DQN(5, 3, config, 2)
    play(original, 0)
    torch.save(original.state_dict(), file)
    heir.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for expected, actual in zip(play(original, 1), play(heir, 1), strict=True):
        assert_allclose(actual, expected, rtol=0)


def probed(terminated, **settings):
    """One step, in which the action that matches the observation's sign pays 1."""
    quick = {"hidden": (32, 32), "batch_size": 64, "lr": 3e-3, "lr_end": 1e-4, "discount": 0.5}
    quick |= {"lr_decay_steps": 12_000, "warmup_steps": 500}
    agent = DQN(1, 2, DqnSettings(**SMALL | quick | settings))
    rng, ended = np.random.default_rng(0), np.full((16, 1), terminated)
    for _ in range(800):
        seen, after = rng.choice(np.float32([-1, 1]), (2, 16, 1, 1))
        actions = agent.act(seen)
        rewards = np.float32(actions[..., 1] == (seen[..., 0] > 0))
        agent.observe(seen, actions, rewards, after, ended, ~ended, ended | True)
        agent.learn()
    return agent.action_values(np.float32([[[-1]], [[1]]]))


@pytest.mark.parametrize("name", SWITCHES)
@pytest.mark.parametrize(("terminated", "later"), [(True, 0), (False, 1)])
def test_truncation_bootstraps_and_termination_does_not(name, terminated, later, compiled):
    assert probed(terminated, **SWITCHES[name]) == approx(np.eye(2) + later, abs=0.12)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"atoms": 1}, "atoms"),
        ({"value_min": 1.0, "value_max": 1.0}, "below value_max"),
        ({"distributional": True, "smooth_l1": True}, "cross-entropy"),
        ({"frames": 0}, "frames"),
    ],
)
def test_senseless_settings_are_refused(settings, reason):
    with pytest.raises(ValueError, match=reason):
        DqnSettings(**settings)
