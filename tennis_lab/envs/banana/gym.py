"""One Banana arena as a Gymnasium environment. Importing this registers `Banana-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from tennis_lab.envs.banana.game import ACTIONS, SPEC, Banana
from tennis_lab.envs.contract import Floats

TOP_SPEED = 15.0  # Full thrust levels off at 11.02.


class BananaEnv(gymnasium.Env):
    """The observation that comes with the last step is the true last one."""

    def __init__(self) -> None:
        low, high = np.zeros(37, np.float32), np.ones(37, np.float32)
        low[-2:], high[-2:] = -TOP_SPEED, TOP_SPEED
        self.observation_space, self.action_space = Box(low, high), Discrete(len(ACTIONS))
        self.arena, self.playing = Banana(), False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict]:
        super().reset(seed=seed)
        self.playing = True
        return self.arena.reset(int(self.np_random.integers(2**63)))[0, 0], {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict]:
        if not self.playing:
            raise gymnasium.error.ResetNeeded("No episode is in progress. Call reset first.")
        if not self.action_space.contains(action):
            raise ValueError(f"An action is 0, 1, 2 or 3, not {action!r}.")
        step = self.arena.step([[np.arange(len(ACTIONS)) == action]])
        self.playing = not step.ended[0]
        return step.last_observations[0, 0], float(step.rewards[0, 0]), False, not self.playing, {}


gymnasium.register("Banana-v0", f"{__name__}:BananaEnv", reward_threshold=SPEC.solved_at)
