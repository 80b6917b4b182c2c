"""A game's mistakes are named where they happen."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from support import BRIEF

import tennis_lab
from tennis_lab.envs.tennis import Tennis
from tennis_lab.envs.translator import Translator
from tennis_lab.errors import EndlessEpisodeError, GameError, SettingsError
from tennis_lab.files import write_json


class Pair(ParallelEnv):
    """Ten steps, or `length`. At step 7, `spoil` changes what is returned."""

    possible_agents = ("left", "right")

    def __init__(self, spoil=None, length=10, bound=1):
        self.spoil, self.length, self.actions = spoil, length, Box(-bound, bound, (1,))

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, (0, 1)), {}

    def step(self, actions):
        self.time += 1
        values = (0, 1), 1.0, False, self.time == self.length, {}
        result = [dict.fromkeys(self.agents, value) for value in values]
        return (self.spoil(result) or result) if self.spoil and self.time == 7 else result


def idle(observations):
    return np.zeros((*observations.shape[:2], 1))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: x[0].update(right=[0, np.nan]), "feature 1 of the observation of right is NaN"),
        (lambda x: x[0].update(left=[-np.inf, 0]), "feature 0 of the observation of left is -inf"),
        (lambda x: x[0].update(left=[0]), "observation of left has 1 numbers, and should have 2"),
        (lambda x: x[0].update(left={"a": 1}), "observation of left is no array"),
        (lambda x: x[0].clear(), "no observation for left"),
        (lambda x: x[1].update(right=np.inf), "reward of right is inf"),
        (lambda x: x[1].update(right=1e30), "reward of right is 1e.30, which is too large"),
        (lambda x: x[1].update(right=None), "reward of right is NaN"),
        (lambda x: x[1].update(Right=1), "rewards name 'Right'"),
        (lambda x: [x[0], [1, 1], *x[2:]], "rewards must be a dict"),
    ],
)
def test_a_mistake_is_named_with_its_agent_and_step(spoil, cause):
    with pytest.raises(GameError, match=f"at step 7 of an episode: .*{cause}"):
        tennis_lab.evaluate(idle, env=partial(Pair, spoil), episodes=1)


def test_the_command_says_so_in_one_line_and_keeps_the_run(refusal, monkeypatch):
    game = partial(Pair, lambda x: x[1].update(left=np.nan))
    monkeypatch.setattr("test_faulty_games.parallel_env", game, raising=False)
    line = refusal("train", "--env", "test_faulty_games", "--envs", 2, "--out", "run", "--quiet")
    assert "reward of left is NaN" in line and "first 12 steps are in run" in line
    assert tennis_lab.load("run").origin["steps"] == 12


class Single(gymnasium.Env):
    observation_space, action_space = Box(-1, 1, (2,)), Discrete(1)

    def reset(self, seed=None, options=None):
        return np.zeros(2), {}

    def step(self, action):
        return np.zeros(2), 0, True, False, {}


@pytest.mark.parametrize(
    ("base", "members", "cause"),
    [
        (Pair, {"step": lambda *x: Pair.step(*x)[:4]}, "step must return five things"),
        (Pair, {"reset": lambda self, **_: Pair.reset(self)[0]}, "reset must return two things"),
        (Pair, {"reset": lambda self: None}, "reset must take the arguments seed"),
        (Pair, {"action_space": Discrete(2)}, "must be methods"),
        (Single, {"step": lambda *x: Single.step(*x)[:4]}, "step must return five things"),
        (Single, {"reset": lambda *_, **__: np.zeros(2)}, "reset must return two things"),
        (Single, {"reset": lambda *_, **__: ([0, np.nan], {})}, "on reset: feature 1 .* is NaN"),
        (Single, {"step": lambda *_: (0, 0, True, False, {})}, "has 1 numbers"),
    ],
)
def test_older_interfaces_and_gymnasium_games_are_checked(base, members, cause):
    with pytest.raises(GameError, match=cause):
        tennis_lab.evaluate(idle, env=type("Old", (base,), members), episodes=1)


def test_a_batched_game_is_checked_too():
    class Noisy(Tennis):
        def step(self, actions):
            return super().step(actions)._replace(rewards=np.float32([[0, np.nan]]))

    with pytest.raises(GameError, match=r"step 1 .* reward of B is NaN"):
        tennis_lab.evaluate("tennis", env=lambda count, seed: Noisy(count, seed), episodes=1)


@pytest.mark.parametrize("bound", [np.inf, np.finfo("f4").max, 2**31 - 1])
def test_the_largest_number_as_a_bound_is_no_bound(bound):
    with pytest.raises(SettingsError, match="left acts in an unbounded Box"):
        tennis_lab.make_env(partial(Pair, bound=bound))


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(0, 3, (4,), np.int64), [0, 1, 3, 3]),
        (Box(-128, 127, (4,), np.int8), [-128, -13, 114, 127]),
        (Box(100, 255, (4,), np.uint8), [100, 170, 247, 255]),
    ],
)
def test_whole_number_actions_are_rounded(space, expected):
    (action,) = Translator("a", space, space, "a").natives(np.float32([[-1, -0.1, 0.9, 1]]), None)
    assert action.tolist() == expected and space.contains(action)


def test_an_endless_episode_stops_an_evaluation_and_not_a_run(caplog, monkeypatch):
    monkeypatch.setattr("tennis_lab.evaluation.scoring.ENDLESS_STEPS", 300)
    endless = partial(Pair, length=None)
    run = tennis_lab.train(endless, progress=False, **BRIEF)
    assert "has not ended after 300 steps" in caplog.text and run.summary["best_steps"] is None
    with pytest.raises(EndlessEpisodeError, match="episode_steps"):
        tennis_lab.evaluate(run, env=endless)
    assert tennis_lab.evaluate(run, env=endless, episodes=2, episode_steps=400).scores == [400] * 2
    long = tennis_lab.train(partial(Pair, length=350), progress=False, **BRIEF | {"envs": 1})
    assert long.summary["best_evaluation"] == 350


@pytest.mark.parametrize("env", [Pair, lambda count, seed: Tennis(count, seed), "build"])
def test_episode_steps_cuts_any_game(env, make_build):
    with tennis_lab.make_env(make_build() if env == "build" else env, episode_steps=3) as game:
        game.reset()
        steps = [game.step(np.zeros((1, 2, game.spec.action_sizes[0]))) for _ in range(6)]
    assert [step.ended[0] for step in steps] == [False, False, True] * 2
    assert steps[2].truncated.all() and not steps[2].terminated.any()


def test_json_never_holds_nan():
    write_json(Path("a.json"), {"a": [np.nan, -np.inf, 1]})
    assert json.loads(Path("a.json").read_text()) == {"a": [None, None, 1]}


@pytest.mark.parametrize(
    ("typed", "present"),
    [
        ("pettingzoo.mpe.simple_spread_v3", "mpe2.simple_spread_v4"),
        ("mpe2.simple_tag_v2", "mpe2.simple_tag_v4"),
        ("simple_adversary", "mpe2.simple_adversary_v3"),
        ("LunarLander-v2", "LunarLander-v3"),
        ("cartpole", "CartPole-v1"),
    ],
)
def test_an_outdated_name_gets_the_present_one(typed, present, refusal):
    assert f"present name is {present}." in refusal("train", "--env", typed)
