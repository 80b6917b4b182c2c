"""The simulator as Udacity's builds present the game, one reset or step at a time."""

import numpy as np

from tennis_lab.envs.contract import Floats
from tennis_lab.envs.reacher.game import ARMS, GOAL_SIZE, GOAL_SPEED, Reacher
from tennis_lab.envs.reacher.physics import ACTION_SIZE, OBSERVATION_SIZE
from tennis_lab.envs.unity.exchange import Academy, AgentReport, Brain, Orders, Output
from tennis_lab.errors import PlayerError

REACHER_BRAIN = Brain("ReacherBrain", OBSERVATION_SIZE, 1, ACTION_SIZE, ("",) * ACTION_SIZE)


class SimulatedReacher:
    """A `Player`. It begins the next episode by itself, and the academy has no time limit."""

    academy = Academy(
        "Academy", (REACHER_BRAIN,), {"goal_speed": GOAL_SPEED, "goal_size": GOAL_SIZE}
    )
    backend = "simulator"

    def __init__(self, seed: int, arms: int = ARMS) -> None:
        self.game, self.parameters = Reacher(1, seed % 2**32, arms=arms), self.academy.parameters
        self.idle = np.zeros((arms, ACTION_SIZE), np.float32)

    def reset(self, train_mode: bool, parameters: dict[str, float]) -> Output:
        try:
            self.game.set_goals(**self.parameters | parameters)
        except ValueError as error:
            raise PlayerError(str(error)) from error
        self.parameters = self.parameters | parameters
        return self._output(self.game.reset()[0], self.idle, self.idle[:, 0], False)

    def step(self, orders: dict[str, Orders]) -> Output:
        actions = orders[REACHER_BRAIN.name].actions.astype(np.float32)
        step = self.game.step(actions[None])
        done = bool(step.ended[0])
        played = self.idle if done else actions
        return self._output(step.observations[0], played, step.rewards[0], done)

    def _output(self, observations: Floats, actions: Floats, rewards: Floats, done: bool) -> Output:
        rows = enumerate(zip(observations, actions, rewards.tolist(), strict=True))
        return Output({REACHER_BRAIN.name: [AgentReport(i, *row, done, done) for i, row in rows]})

    def close(self) -> None:
        """The simulator holds nothing."""
