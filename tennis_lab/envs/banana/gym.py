"""One Banana arena as a Gymnasium environment. Importing this registers `Banana-v0`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from tennis_lab.envs.banana import GAME
from tennis_lab.envs.banana.game import ACTIONS, SPEC, Banana
from tennis_lab.envs.single import SingleGame

TOP_SPEED = 15.0  # Full thrust levels off at 11.02.


class BananaEnv(SingleGame):
    def __init__(self, render_mode: str | None = None) -> None:
        self.arena = Banana()
        super().__init__(GAME, self.arena, render_mode)
        low, high = np.zeros(37, np.float32), np.ones(37, np.float32)
        low[-2:], high[-2:] = -TOP_SPEED, TOP_SPEED
        self.observation_space, self.action_space = Box(low, high), Discrete(len(ACTIONS))


gymnasium.register("Banana-v0", f"{__name__}:BananaEnv", reward_threshold=SPEC.solved_at)
