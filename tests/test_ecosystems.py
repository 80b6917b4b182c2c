"""Conventions that people bring from RLlib, SB3, Gymnasium, foraging and rware."""

import io
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple, flatten
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv
from PIL import Image
from support import keeping_latest

import tennis_lab
from tennis_lab.envs.translator import Translator
from tennis_lab.errors import GameError, WeightsError

QUICK = {"envs": 4, "evaluation_episodes": 4, "progress": False}


class Scouts(ParallelEnv):
    """Three steps. If the scout leaves on the first, both earn 10 on the last, and otherwise 1."""

    possible_agents, state_space = ("scout", "runner"), Box(0, 3, (1,))

    def __init__(self, ending=lambda playing: (dict.fromkeys(playing, True), {})):
        self.ending = ending

    def observation_space(self, agent):
        return Box(0, 3, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def state(self):
        assert self.time < 3, "the world is gone"
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.left = list(self.possible_agents), 0, False
        return dict.fromkeys(self.agents, np.zeros(2)), {}

    def step(self, actions):
        playing, self.time = self.agents, self.time + 1
        self.left |= self.time == 1 and actions["scout"] == 1
        self.agents = ["runner"] if self.left else playing
        flags = self.ending(playing) if self.time == 3 else ({"scout": self.left}, {})
        rewards = dict.fromkeys(self.possible_agents, (self.time == 3) * (1 + 9 * self.left))
        return dict.fromkeys(playing, np.float32([self.time, self.left])), rewards, *flags, {}


@pytest.mark.parametrize("flags", [(True, False), (False, True), (True, True)])
def test_rllibs_key_ends_the_episode_for_all(flags):
    game = tennis_lab.make_env(partial(Scouts, lambda _: [{"__all__": x} for x in flags]))
    game.keep_states()
    game.reset()
    steps = [game.step(np.eye(2)[[[0, 0]]]) for _ in range(3)]
    assert [step.ended[0] for step in steps] == [False, False, True]
    assert steps[2].truncated.tolist() == [[flags[1]] * 2] == (~steps[2].terminated).tolist()


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("mappo", {"critic_state": "global", "rollout_steps": 240}),
        ("multi-agent", {"warmup_steps": 300}),
    ],
)
def test_a_reward_after_leaving_is_learnt_from(recipe, settings):
    run = tennis_lab.train(Scouts, recipe, max_steps=3000, **keeping_latest(QUICK) | settings)
    assert run.episodes["score"].tail(100).mean() > 9


class Doors(gymnasium.Env):
    observation_space, action_space = Box(-1, 1, (1,)), Discrete(3)

    def action_masks(self):
        return [True, True, False]

    def reset(self, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        assert action != 2
        return np.zeros(1), action, True, False, {}


@pytest.mark.parametrize("recipe", ["mappo", "dqn"])
def test_sb3s_mask_method_is_obeyed(recipe):
    run = tennis_lab.train(
        lambda: gymnasium.wrappers.TimeLimit(Doors(), 5), recipe, max_steps=1200, **QUICK
    )
    assert set(run.episodes["score"]) == {0, 1}
    with pytest.raises(WeightsError, match="action_masks"):
        run.policy.act(np.zeros(1), {})


@pytest.mark.parametrize("mask", [np.int8([0, 2, 1]), [1, 0, 1, 1, 0, 1]], ids=["gymnasium", "sb3"])
def test_both_layouts_of_a_multibinary_mask_are_read(mask):
    agent, row = Translator("a", Discrete(1), MultiBinary(3), "a", True), np.zeros((1, 7), "f4")
    agent.write(0, mask, row[0])
    draws = np.random.default_rng(0).random((50, 6), np.float32)
    assert {tuple(x) for x in agent.natives(draws, row.repeat(50, 0))} == {(0, 0, 1), (0, 1, 1)}


class Branches(gymnasium.Env):
    observation_space = action_space = Tuple([Discrete(3), Discrete(3)])

    def __init__(self, reward):
        self.reward = reward

    def reset(self, seed=None, options=None):
        return (0, 1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return (0, 1), self.reward, True, False, {}


@pytest.mark.parametrize(("reward", "agents"), [(1.0, 1), ([1.0, 0.0], 2)])
def test_tuples_are_several_agents_only_if_each_is_paid(reward, agents):
    game = tennis_lab.make_env(partial(Branches, reward))
    assert len(game.spec.agents) == game.reset().shape[1] == agents
    assert game.step(np.zeros((1, agents, 6 // agents))).rewards.sum() == 1


@pytest.mark.parametrize(
    ("space", "outside"),
    [
        (Discrete(3, start=1), [0, 4, 1.5, np.uint8(0)]),
        (MultiDiscrete([2, 3]), [[2, 0], [0, -1], [0]]),
        (Tuple([Discrete(2), Discrete(2)]), [(-1, 0), (0, 2), (0,)]),
        (
            Dict({"b": Discrete(2), "a": MultiBinary(2)}),
            [{"b": 2, "a": [0, 0]}, {"b": 0, "a": [2, 0]}],
        ),
        (Text(2, charset="abc"), ["a!", "abc"]),
    ],
)
def test_observations_flatten_as_in_gymnasium_and_strays_are_errors(space, outside):
    agent = Translator("a", space, Discrete(2), "a")
    space.seed(0)
    for value in (space.sample() for _ in range(20)):
        agent.write(value, None, row := np.zeros(agent.size, np.float32))
        assert row.tolist() == flatten(space, value).tolist()
    for value in outside:
        with pytest.raises(GameError, match="not in its space"):
            agent.write(value, None, np.zeros(agent.size, np.float32))


@pytest.mark.parametrize(
    ("env", "limit", "expected"),
    [
        ("Foraging-8x8-2p-2f-v3", None, 50),
        ("Foraging-8x8-2p-2f-v3", 80, 80),
        ("Foraging-8x8-2p-2f-v3(max_episode_steps=80)", None, 80),
        (lambda: gymnasium.make("lbforaging:Foraging-8x8-2p-2f-v3"), 80, 80),
        ("rware-tiny-2ag-v2", None, 500),
        ("rware-tiny-2ag-v2", 520, 520),
        ("mpe2.simple_spread_v4", 40, 40),
        (simple_spread_v4.parallel_env, 40, 40),
        (partial(tennis_lab.parallel_env, "particles.simple_tag"), 40, 40),
        (
            lambda: gymnasium.wrappers.TimeLimit(
                gymnasium.make("lbforaging:Foraging-8x8-2p-2f-v3"), 90
            ),
            None,
            50,
        ),
        (lambda: gymnasium.make("Pendulum-v1"), 220, 220),
    ],
)
def test_a_time_limit_is_a_truncation_and_can_be_lengthened(env, limit, expected):
    game = tennis_lab.make_env(env, episode_steps=limit)
    still = np.zeros((1, len(game.reset()[0]), max(game.spec.action_sizes)))
    steps = [game.step(still) for _ in range(expected)]
    assert sum(step.ended[0] for step in steps) == 1
    assert steps[-1].truncated.all() and not steps[-1].terminated.any()


@pytest.mark.parametrize(
    ("env", "choices"), [("Foraging-8x8-2p-2f-v3", 6), ("rware-tiny-2ag-v2", 5)]
)
def test_grid_games_are_drawn_without_a_display(env, choices, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    rng = np.random.default_rng(0)
    animation = tennis_lab.watch(lambda _: rng.random((1, 2, choices)), env=env, seconds=3)
    assert Image.open(io.BytesIO(animation.gif)).n_frames > 5


class Wager(gymnasium.Env):
    """150 for certain, or 1,000 half the time."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1), {}

    def step(self, action):
        return (
            np.ones(1),
            1000 * int(self.np_random.integers(2)) if action else 150,
            True,
            False,
            {},
        )


def test_rainbows_atoms_cover_the_returns_and_resume_with_them():
    tennis_lab.train(Wager, "rainbow", max_steps=3000, out="run", **keeping_latest(QUICK))
    run = tennis_lab.train(Wager, out="run", resume=True, max_steps=6000)
    assert run.policy.actors[0].of([1.0]).tolist() == pytest.approx([150, 500], rel=0.2)
