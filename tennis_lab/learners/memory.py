"""What an agent carries from step to step in training. In play, a `Player` carries the same.

All of it starts afresh at the agent's first step, and after any step that `interrupted` names.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from tennis_agents import Array, Stateful, Transition, require, setting
from tennis_lab.policies.layers import Layer
from tennis_lab.policies.preprocessing import Preprocessing, interrupted

NOTHING = np.zeros(0, np.float32)


@dataclass(frozen=True, kw_only=True)
class MemorySettings:
    """Memory."""

    frames: int = setting(1, "Latest observations that a network sees at once.")
    previous_action: bool = setting(False, "A network also sees the action that it last took.")
    recurrent: bool = setting(False, "A GRU follows the last hidden layer, and has its width.")
    memory_steps: int = setting(32, "Its units begin by remembering for 2 to this many steps.")
    sequence_steps: int = setting(32, "Steps in a row that are learnt from together.")

    def __post_init__(self) -> None:
        require(self, "an integer of at least 1", "frames sequence_steps")
        if self.memory_steps < 2:
            raise ValueError(f"memory_steps must be at least 2, not {self.memory_steps}.")

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(frames=self.frames, previous_action=self.previous_action)


def lengthen_memory(gru: Layer, steps: int) -> None:
    """Bias the update gates (Tallec and Ollivier 2018). A new GRU halves its state at each step,
    so no gradient would reach a cue that lies far back.
    """
    _, update_gate, _ = gru.bias.detach()[0].chunk(3)
    update_gate += torch.linspace(1, steps - 1, len(update_gate)).log()


class Frames(Stateful):
    """Each agent's latest frames, which are its network's input."""

    def __init__(self, preprocessing: Preprocessing, action_size: int) -> None:
        self.preprocessing, self.action_size = preprocessing, action_size
        self.inputs, self.beginning = NOTHING, np.zeros(0, bool)
        self.interrupted = np.zeros((1, 1), bool)  # By the last step, as (environment, agent).

    def reset(self, beginning: ArrayLike) -> None:
        if np.size(beginning) in (1, len(self.beginning)):
            self.beginning |= np.asarray(beginning, bool)

    def current(self, observations: Array, explore: bool = True) -> Array:
        """The inputs, afresh wherever an agent begins. Without `explore`, all begin."""
        if not self.preprocessing.changes_inputs:
            return observations
        if not explore:
            return self.preprocessing.first(observations, self.action_size)
        if len(self.beginning) != len(observations):
            self.inputs = self.preprocessing.first(observations, self.action_size)
            self.interrupted = np.zeros(observations.shape[:2], bool)
        else:
            self.inputs = self._restarted(self.inputs, observations, self.beginning[:, None])
        self.beginning = np.zeros(len(observations), bool)
        return self._restarted(self.inputs, observations, self.interrupted)

    def _restarted(self, inputs: Array, observations: Array, where: Array) -> Array:
        if not np.count_nonzero(where):
            return inputs
        fresh = self.preprocessing.first(observations, self.action_size)
        return np.where(where[..., None], fresh, inputs)

    def advance(self, step: Transition) -> Transition:
        """Take in a step, and give it back with inputs in place of its observations."""
        if not self.preprocessing.changes_inputs:
            return step
        # One that has just left shows its last frames once more, since a value may need them.
        before = self._restarted(self.inputs, step.observations, self.interrupted & step.alive)
        after = self.preprocessing.following(before, step.actions, step.next_observations)
        self.inputs = self._restarted(after, step.next_observations, ~step.alive)
        self.interrupted = interrupted(step)
        if np.count_nonzero(step.terminated) or np.count_nonzero(step.truncated):
            self.reset(step.ended())
        return step._replace(observations=before, next_observations=self.inputs)


class HiddenStates(Stateful):
    """The state of each agent's GRU, as (environment, agent, feature)."""

    def __init__(self, width: int) -> None:
        self.width, self.values, self.kept = width, NOTHING, np.zeros(0, bool)

    def current(self, observations: Array, explore: bool = True) -> Array:
        """Without `explore`, as an episode begins."""
        shape = (*observations.shape[:2], self.width)
        if explore and self.values.shape != shape:
            self.values, self.kept = np.zeros(shape, np.float32), np.zeros(shape[:2], bool)
        return self.values if explore else np.zeros(shape, np.float32)

    def advance(self, step: Transition, following: Array) -> None:
        """An agent that has finished, or is out of the game, begins again with nothing."""
        self.kept = ~interrupted(step)
        self.values = following * self.kept[..., None]

    def reset(self) -> None:
        self.values = NOTHING
