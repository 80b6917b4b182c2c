"""What an agent carries from step to step, alike in training and in play."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.policies.layers import NOTHING, Array
from tennis_lab.policies.preprocessing import Preprocessing


class Frames:
    """Each environment's latest frames, which are its network's input."""

    def __init__(self, preprocessing: Preprocessing, action_size: int) -> None:
        self.preprocessing, self.action_size = preprocessing, action_size
        self.inputs, self.beginning = NOTHING, np.zeros(0, bool)

    def reset(self, beginning: ArrayLike) -> None:
        if np.size(beginning) in (1, len(self.beginning)):
            self.beginning |= np.asarray(beginning, bool)

    def current(self, observations: Array) -> Array:
        """The inputs, begun afresh from these observations wherever an episode begins."""
        if len(self.beginning) != len(observations):
            self.inputs = self.preprocessing.first(observations, self.action_size)
        elif np.count_nonzero(self.beginning):
            fresh = self.preprocessing.first(observations[self.beginning], self.action_size)
            self.inputs[self.beginning] = fresh
        self.beginning = np.zeros(len(observations), bool)
        return self.inputs

    def advance(self, actions: Array, observations: Array, where: Array | None = None) -> None:
        """Take in the observations that the actions led to."""
        after = self.preprocessing.following(self.inputs, actions, observations)
        self.inputs = after if where is None else np.where(where[:, None, None], after, self.inputs)


class Hold:
    """Each environment's actions, held for `repeat` steps."""

    def __init__(self, repeat: int, envs: int = 0) -> None:
        self.repeat, self.ages, self.actions = repeat, np.zeros(envs, int), NOTHING

    @property
    def due(self) -> np.ndarray:
        """Where new actions are to be chosen."""
        return self.ages % self.repeat == 0

    def reset(self, beginning: ArrayLike = True) -> None:
        if np.size(beginning) in (1, len(self.ages)):
            self.ages[np.broadcast_to(np.asarray(beginning, bool), self.ages.shape)] = 0

    def play(self, choose: Callable[[], Array]) -> Array:
        due = self.due
        if due.any():
            self.actions = (
                choose() if due.all() else np.where(due[:, None, None], choose(), self.actions)
            )
        return self.actions

    def advance(self) -> None:
        self.ages += 1
