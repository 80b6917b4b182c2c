"""The simulator as Udacity's build presents the game, one reset or step at a time."""

import numpy as np

from tennis_lab.envs.banana.game import ACTIONS, Banana
from tennis_lab.envs.contract import Floats
from tennis_lab.envs.unity.exchange import Academy, AgentReport, Brain, Orders, Output

BANANA_BRAIN = Brain("BananaBrain", 37, 1, len(ACTIONS), ("",) * 4, continuous_actions=False)


class SimulatedBanana:
    """A `Player`. The academy's limit ends each episode, so every one needs a reset."""

    academy = Academy("Academy", (BANANA_BRAIN,))
    backend = "simulator"

    def __init__(self, seed: int) -> None:
        self.arena = Banana(1, seed % 2**32)

    def reset(self, train_mode: bool, parameters: dict[str, float]) -> Output:
        return self._output(self.arena.reset(), 0, 0.0, False)

    def step(self, orders: dict[str, Orders]) -> Output:
        choice = int(orders[BANANA_BRAIN.name].actions[0, 0])
        step = self.arena.step([[np.arange(len(ACTIONS)) == choice]])
        done = bool(step.ended[0])
        return self._output(step.observations, 0 if done else choice, step.rewards.item(), done)

    def _output(self, observations: Floats, choice: int, reward: float, done: bool) -> Output:
        agent = AgentReport(0, observations[0, 0], [float(choice)], reward, done, done)
        return Output({BANANA_BRAIN.name: [agent]}, global_done=done)

    def close(self) -> None:
        """The simulator holds nothing."""
