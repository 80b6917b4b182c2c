"""One of our simulators with one agent, as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from tennis_lab.envs.contract import Floats, Simulator
from tennis_lab.envs.spaces import checked_render_mode


class SingleGame(gymnasium.Env):
    """The observation that comes with the last step is the true last one."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012 (Gymnasium declares it this way)

    def __init__(self, record: Simulator, game: Any, render_mode: str | None) -> None:
        self.record, self.game, self.playing = record, game, False
        self.render_mode = checked_render_mode(render_mode)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict]:
        super().reset(seed=seed)
        self.playing, self.latest = True, self.game.reset(int(self.np_random.integers(2**63)))
        return self.latest[0, 0].copy(), {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict]:
        if not self.playing:
            raise gymnasium.error.ResetNeeded("No episode is in progress. Call reset first.")
        if isinstance(space := self.action_space, Discrete):
            if not space.contains(action):
                raise ValueError(
                    f"An action is a whole number from 0 to {space.n - 1}, not {action!r}."
                )
            action = np.arange(space.n) == action
        step = self.game.step([[action]])
        self.playing, self.latest = not step.ended[0], step.last_observations
        return self.latest[0, 0].copy(), float(step.rewards[0, 0]), False, not self.playing, {}

    def render(self) -> NDArray[np.uint8] | None:
        return self.record.draw(self.game, self.latest[0]) if self.render_mode else None
