"""Tiny games whose right Q-values and actions are known."""

import numpy as np
import pytest
import torch
from pytest import approx
from support import extended

from tennis_agents import Config

ENVS = 32
PROBE = {
    "actor_hidden": (32,),
    "critic_hidden": (32, 32),
    "reward_scale": 1.0,
    "discount": 0.5,
    "soft_update": 0.1,
    "batch_size": 64,
    "warmup_steps": 1000,
    "updates_per_step": 1 / ENVS,
    "noise": "gaussian",
    "noise_end": 0.5,
    "actor_lr": 3e-3,
    "normalise_observations": False,
}
pytestmark = pytest.mark.usefixtures("each_engine")


def trained(game, sizes=([1, 1], [1, 1]), steps=350, **settings):
    """`game(observations, actions)` gives rewards, next observations and terminated."""
    agents, rng = extended(*sizes, Config(**PROBE | settings)), np.random.default_rng(0)
    shape = (ENVS, len(sizes[0]))
    for _ in range(steps):
        seen = rng.choice([-1.0, 1.0], (*shape, max(sizes[0])))
        actions = agents.act(seen)
        rewards, after, terminated = game(seen, actions)
        terminated = np.broadcast_to(terminated, shape)
        agents.observe(
            seen, actions, np.broadcast_to(rewards, shape), after, terminated, ~terminated
        )
        agents.learn()
    return agents


def q(agents, observations, actions, agent=0):
    critic = agents.networks_of(agent).critics[0]
    return critic(torch.tensor(observations).float(), torch.tensor(actions).float()).item()


def test_each_critic_learns_its_own_agents_reward():
    agents = trained(lambda seen, _: ([1, -2], seen, True))
    assert [q(agents, [1, 1], [0, 0], agent) for agent in (0, 1)] == approx([1, -2], abs=0.1)


@pytest.mark.parametrize(("terminated", "value"), [(True, 1), (False, 2)])
def test_truncation_bootstraps_and_termination_does_not(terminated, value):
    agents = trained(lambda seen, _: (1, seen, terminated), n_steps=3, twin_critics=True)
    assert q(agents, [1, 1], [0, 0]) == approx(value, abs=0.1)


def test_a_later_reward_is_discounted():
    agents = trained(lambda seen, _: (seen[..., 0] > 0, np.ones_like(seen), seen[..., 0] > 0))
    assert [q(agents, [own, 1], [0, 0]) for own in (-1, 1)] == approx([0.5, 1], abs=0.1)


def test_only_a_centralised_critic_knows_what_the_partner_did():
    def game(seen, actions):
        return (seen * actions)[:, ::-1, 0], seen, True

    random_play = {"warmup_steps": 0, "noise_start": 3.0, "noise_end": 3.0}
    central = trained(game, **random_play)
    local = trained(game, centralised_critic=False, **random_play)
    assert [q(central, [1, sign], [0, 1]) for sign in (-1, 1)] == approx([-1, 1], abs=0.15)
    assert q(local, [1], [0]) == approx(0, abs=0.15)


@pytest.mark.parametrize("settings", [{}, {"share_weights": True, "other_actions": "policy"}])
def test_actors_find_the_best_action(settings):
    agents = trained(lambda seen, act: (-((act - seen / 2)[..., 0] ** 2), seen, True), **settings)
    assert agents.act([[1], [-1]], explore=False)[:, 0] == approx([0.5, -0.5], abs=0.15)


def test_three_agents_of_unequal_sizes():
    observation_sizes, action_sizes = [1, 3, 2], [2, 1, 3]

    def game(seen, actions):
        costs = [
            ((actions[:, agent, :width] - seen[:, agent, size - 1, None] / 2) ** 2).sum(axis=1)
            for agent, (size, width) in enumerate(zip(observation_sizes, action_sizes, strict=True))
        ]
        return -np.stack(costs, axis=1), seen, True

    agents = trained(game, (observation_sizes, action_sizes), steps=600)
    best = np.array([[0.5, 0.5, 0], [-0.5, 0, 0], [0.5, 0.5, 0.5]])
    assert agents.act([[1, 0, 0], [1, 1, -1], [-1, 1, 0]], explore=False) == approx(best, abs=0.2)
