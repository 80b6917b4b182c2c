"""One Tennis court as a PettingZoo `ParallelEnv`."""

from tennis_lab.envs.parallel import ParallelGame
from tennis_lab.envs.tennis import EPISODE_STEPS, GAME


class ParallelTennis(ParallelGame):
    """Agents "A" and "B"."""

    def __init__(self, episode_steps: int = EPISODE_STEPS, render_mode: str | None = None) -> None:
        super().__init__(GAME, render_mode, episode_steps=episode_steps)
        self.court = self.game
