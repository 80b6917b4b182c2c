import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test, parallel_seed_test
from support import BRIEF

import tennis_lab
from tennis_lab.envs.tennis import Tennis
from tennis_lab.errors import SettingsError


class Relay(ParallelEnv):
    """`short` finishes after one step and `long` is cut after three. Rewards echo actions."""

    possible_agents = ("short", "long")

    def observation_space(self, agent):
        return Box(-9, 9, (1 if agent == "short" else 3,))

    def action_space(self, agent):
        return Box(0, 10, (2 if agent == "short" else 1,))

    def _observe(self):
        return {
            each: np.full(self.observation_space(each).shape, self.time) for each in self.agents
        }

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self._observe(), {}

    def step(self, actions):
        self.time += 1
        result = (
            self._observe(),
            {agent: action[0] for agent, action in actions.items()},
            {agent: agent == "short" for agent in actions},
            {agent: self.time == 3 for agent in actions},
            {},
        )
        self.agents = ["long"] * (self.time < 3)
        return result


@pytest.mark.filterwarnings("error::UserWarning")
def test_tennis_passes_pettingzoos_own_tests():
    parallel_api_test(tennis_lab.parallel_env("tennis"), num_cycles=300)
    parallel_seed_test(lambda: tennis_lab.parallel_env("tennis"))


def test_parallel_tennis_is_the_batched_game():
    parallel, batched = tennis_lab.parallel_env("tennis"), Tennis(1, 7)
    assert parallel.possible_agents == ["A", "B"]
    assert (parallel.reset(seed=7)[0]["B"] == batched.reset()[0, 1]).all()
    for actions in np.random.default_rng(0).uniform(-1, 1, (100, 2, 2)):
        observations, rewards, *_ = parallel.step({"A": actions[0], "B": actions[1]})
        step = batched.step([actions])
        assert (observations["A"] == step.last_observations[0, 0]).all()
        assert list(rewards.values()) == step.rewards[0].tolist()
        if not parallel.agents:
            assert (parallel.reset()[0]["A"] == step.observations[0, 0]).all()


def test_adapter_pads_rescales_and_tracks_who_is_alive():
    env = tennis_lab.make_env(Relay)
    env.reset()
    first, second, third = (env.step([[[0.5, 0], [-1, 0]]]) for _ in range(3))
    assert first.rewards.tolist() == [[7.5, 0]]
    assert first.observations.tolist() == [[[1, 0, 0], [1, 1, 1]]]
    assert first.terminated.tolist() == [[True, False]]
    assert second.alive.tolist() == third.truncated.tolist() == [[False, True]]
    assert [step.ended[0] for step in (first, second, third)] == [False, False, True]
    assert (third.last_observations[0, 1] == 3).all() and not third.observations.any()


def test_a_factory_trains_and_resumes_with_a_new_episode():
    run = tennis_lab.train(Relay, out="run", **BRIEF)
    assert run.summary["backend"] == "pettingzoo"
    assert tennis_lab.evaluate(run, env=Relay).mean > 19  # At best (10 + 30) / 2.
    longer = tennis_lab.train(Relay, out="run", resume=True, max_steps=2000)
    assert set(longer.episodes["steps"]) == {3}
    assert longer.episodes["episode"].tolist() == list(range(1, len(longer.episodes) + 1))


def test_an_unsupported_space_is_refused_by_name():
    class Choosing(Relay):
        def action_space(self, agent):
            return Tuple([Discrete(3), Box(0, 1)])

    with pytest.raises(SettingsError, match=r"short acts in Tuple"):
        tennis_lab.make_env(Choosing)
