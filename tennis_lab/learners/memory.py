"""What an agent carries from step to step in training. In play, a `Player` carries the same."""

import numpy as np
from numpy.typing import ArrayLike

from tennis_agents import Array
from tennis_lab.policies.preprocessing import Preprocessing

NOTHING = np.zeros(0, np.float32)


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

    def advance(self, actions: Array, observations: Array) -> None:
        """Take in the observations that the actions led to."""
        self.inputs = self.preprocessing.following(self.inputs, actions, observations)
