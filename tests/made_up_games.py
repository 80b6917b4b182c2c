"""Games made from a seed: their spaces, bounds, masks, teams, leavers and options all vary."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from pettingzoo import ParallelEnv

OBSERVATIONS = (
    lambda: Box(-3, 3, (3,)),
    lambda: Box(0, 1, (2, 2)),
    lambda: Discrete(4, start=-1),
    lambda: Dict({"b": MultiDiscrete([2, 3]), "a": Box(-1, 1, (1,))}),
    lambda: Tuple([Discrete(2), MultiBinary(2)]),
)
ACTIONS = (
    lambda: Box(-1, 1, (2,)),
    lambda: Box(np.float32([0, -5]), np.float32([10, -4])),
    lambda: Box(0, 50, (1,), np.int64),
    lambda: Discrete(3, start=2),
    lambda: Discrete(4),
    lambda: MultiDiscrete([2, 3], start=[1, 0]),
    lambda: MultiBinary(2),
    lambda: Tuple([Discrete(2), Discrete(3)]),
)


def numbers(value):
    return np.concatenate(list(map(numbers, value))) if type(value) is tuple else np.ravel(value)


class parallel_env(ParallelEnv):
    """Every episode shows the same observations, and each reward depends on the whole action."""

    metadata = {"name": "made_up"}  # noqa: RUF012

    def __init__(self, kind, stake=1, count=None, backwards=False):
        rng = np.random.default_rng(kind)
        names = ["red", "green", "blue"][: count or rng.integers(2, 4)]
        self.possible_agents, self.stake = names[:: -1 if backwards else 1], stake
        first = rng.integers(len(ACTIONS))
        self.seen = {x: OBSERVATIONS[rng.integers(len(OBSERVATIONS))]() for x in names}
        self.acted = {x: ACTIONS[(first + rng.integers(2)) % len(ACTIONS)]() for x in names}
        self.masked, self.leaves, self.length = rng.random() < 0.5, rng.random() < 0.5, 6

    def observation_space(self, agent):
        return self.seen[agent]

    def action_space(self, agent):
        return self.acted[agent]

    def mask(self, agent):
        space = self.acted[agent]
        if self.masked and isinstance(space, Discrete):
            return np.int8(np.arange(space.n) != self.time % space.n)
        return (
            np.int8([2, self.time % 2]) if self.masked and isinstance(space, MultiBinary) else None
        )

    def show(self, agents):
        for name in agents:
            self.seen[name].seed(self.time + len(name))
        self.shown = {x: self.seen[x].sample() for x in agents}
        return self.shown, {x: {"action_mask": self.mask(x)} for x in agents}

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.show(self.agents)

    def reward(self, agent, action):
        space, mask = self.acted[agent], self.mask(agent)
        assert space.contains(action), action
        if mask is not None:
            assert (
                mask[action - space.start] if isinstance(space, Discrete) else action[1] == mask[1]
            )
        cue = flatten(self.seen[agent], self.shown[agent]).argmax() + len(agent)
        return self.stake * float(np.sin(cue + np.arange(len(numbers(action)))) @ numbers(action))

    def step(self, actions):
        rewards = {x: self.reward(x, action) for x, action in actions.items()}
        self.time, playing = self.time + 1, self.agents
        left = {x: self.leaves and x == "green" and self.time == 2 for x in playing}
        cut = {x: self.time == self.length for x in playing}
        self.agents = [x for x in playing if not (left[x] or cut[x])]
        observations, infos = self.show(playing)
        return observations, rewards, left, cut, infos


class Alone(gymnasium.Env):
    """Red's part of that game."""

    def __init__(self, kind, stake=1):
        self.game = parallel_env(kind, stake, count=1)
        self.observation_space, self.action_space = self.game.seen["red"], self.game.acted["red"]

    def reset(self, seed=None, options=None):
        return tuple(each["red"] for each in self.game.reset())

    def step(self, action):
        return tuple(each["red"] for each in self.game.step({"red": action}))
