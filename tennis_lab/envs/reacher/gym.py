"""One Reacher arm as a Gymnasium environment. Importing this registers `UnityReacher-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from tennis_lab.envs.reacher import GAME, Reacher, physics
from tennis_lab.envs.single import SingleGame


class ReacherEnv(SingleGame):
    """It takes the build's `goal_speed` and `goal_size`."""

    metadata = SingleGame.metadata | {"render_fps": Reacher.frames_a_second}

    def __init__(self, render_mode: str | None = None, **parameters: Any) -> None:
        super().__init__(GAME, Reacher(arms=1, **parameters), render_mode)
        self.observation_space = Box(-np.inf, np.inf, (physics.OBSERVATION_SIZE,))
        self.action_space = Box(-1, 1, (physics.ACTION_SIZE,))


# Gymnasium's own Reacher is another game, from MuJoCo.
gymnasium.register(
    "UnityReacher-v0", f"{__name__}:ReacherEnv", reward_threshold=GAME.spec.solved_at
)
