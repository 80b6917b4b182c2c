"""The simulator as Udacity's build presents the game, one reset or step at a time."""

import numpy as np

from tennis_lab.envs.contract import Floats
from tennis_lab.envs.randomness import copy_seeds
from tennis_lab.envs.tennis import physics
from tennis_lab.envs.tennis.game import EPISODE_STEPS, new_courts
from tennis_lab.envs.unity.exchange import Academy, AgentReport, Brain, Orders, Output

TENNIS_BRAIN = Brain("TennisBrain", physics.FRAME_SIZE, physics.FRAMES, 2, ("", ""))
# The academy's own limit of 25,000 ticks, which only an explicit reset restarts.
ACADEMY_STEPS = 5000


class SimulatedTennis:
    """A `Player`. Unlike `Tennis`, it resets once when an episode ends, and again only if asked."""

    academy = Academy("Academy", (TENNIS_BRAIN,))
    backend = "simulator"

    def __init__(self, seed: int) -> None:
        self.courts = new_courts(copy_seeds(seed % 2**32, 1))
        self.actions = np.zeros((1, 2, 2), np.float32)
        self.steps: int | None = None

    def reset(self, train_mode: bool, parameters: dict[str, float]) -> Output:
        rewards, lost = np.zeros((1, 2), np.float32), False
        # Every reset but the first comes one tick late, and that tick's events show in its result.
        if self.steps is not None:
            lost = bool(physics.reset(self.courts, self.actions, rewards)[0])
        self.actions, self.steps = np.zeros_like(self.actions), 0
        return self._output(self.courts["observations"].copy(), rewards, lost, False)

    def step(self, orders: dict[str, Orders]) -> Output:
        if len(actions := orders[TENNIS_BRAIN.name].actions):
            self.actions = np.array(actions, np.float32).reshape(1, 2, 2)
        observations, rewards, _, truncated, _, ended = physics.step(
            self.courts, self.actions, EPISODE_STEPS, False
        )
        self.steps = (self.steps or 0) + 1
        over = self.steps >= ACADEMY_STEPS
        if over and not ended[0]:
            physics.begin_episodes(self.courts)
            observations = self.courts["observations"].copy()
        done = bool(ended[0]) or over
        if done:
            self.actions = np.zeros_like(self.actions)
        output = self._output(observations, rewards, done, bool(truncated[0, 0]) or over)
        return output._replace(global_done=over)

    def _output(self, observations: Floats, rewards: Floats, done: bool, cut: bool) -> Output:
        agents = [
            AgentReport(side, observations[0, side], self.actions[0, side], reward, done, cut)
            for side, reward in enumerate(rewards[0].tolist())
        ]
        return Output({TENNIS_BRAIN.name: agents})

    def close(self) -> None:
        """The simulator holds nothing."""
