"""Holding each action for several steps, which the learner then sees as one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Transition, Update
from tennis_lab.envs.contract import EnvSpec
from tennis_lab.learners.contract import Figures, Learner, LearnerWrapper
from tennis_lab.policies.preprocessing import Preprocessing


class ActionRepeat(LearnerWrapper):
    """Rewards are summed over a hold. The learner's schedules count holds, not steps.

    Environments decide together. One whose episode ends during a hold plays out the rest of it with
    the old action, and those steps are not learnt from. A hold ends at once when all have ended,
    so a single environment loses nothing.
    """

    def __init__(self, inner: Learner, repeat: int) -> None:
        super().__init__(inner)
        self.repeat, self.age = repeat, 0
        self.held: Transition | None = None

    def act(self, observations: Array, explore: bool = True) -> Array:
        return self.held.actions if explore and self.held else self.inner.act(observations, explore)

    def observe(self, *parts: Array) -> None:
        step = Transition(*parts)
        if self.held:
            going_on = ~self.held.ended()
            self.held.rewards[going_on] += step.rewards[going_on]
            playing = going_on[:, None] & step.alive
            for name in ("next_observations", "terminated", "truncated"):
                getattr(self.held, name)[playing] = getattr(step, name)[playing]
        else:
            self.held = Transition._make(map(np.array, step))
        self.age += 1
        if self.age == self.repeat or self.held.ended().all():
            self.inner.observe(*self.held)
            self.held, self.age = None, 0

    def abandon_episodes(self) -> None:
        self.held, self.age = None, 0
        self.inner.abandon_episodes()

    def state_dict(self) -> dict[str, Any]:
        held = [torch.tensor(part) for part in self.held or ()]
        return {"inner": self.inner.state_dict(), "held": held, "age": self.age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        held = [part.numpy().copy() for part in state["held"]]
        self.held, self.age = Transition(*held) if held else None, state["age"]


class Preprocessed(LearnerWrapper):
    """Shows a learner a view's inputs in place of the game's observations."""

    def __init__(self, inner: Learner, view: Preprocessing, spec: EnvSpec) -> None:
        super().__init__(inner)
        self.view, self.action_size = view, max(spec.action_sizes)
        self.inputs, self.beginning = np.zeros(0, np.float32), np.zeros(0, bool)
        # Loads any compiled recoding before the clock starts.
        view.first(np.zeros((1, 1, max(spec.observation_sizes)), np.float32), self.action_size)

    def act(self, observations: Array, explore: bool = True) -> Array:
        """Without exploring, the observations are taken as episodes' first."""
        if not explore:
            return self.inner.act(self.view.first(observations, self.action_size), False)
        if len(self.beginning) != len(observations):
            self.inputs = self.view.first(observations, self.action_size)
        elif self.beginning.any():
            fresh = self.view.first(observations[self.beginning], self.action_size)
            self.inputs[self.beginning] = fresh
        return self.inner.act(self.inputs)

    def observe(self, *parts: Array) -> None:
        step = Transition(*parts)
        after = self.view.following(self.inputs, step.actions, step.next_observations)
        self.inner.observe(*step._replace(observations=self.inputs, next_observations=after))
        self.inputs, self.beginning = after, step.ended()

    def abandon_episodes(self) -> None:
        self.beginning[:] = True
        self.inner.abandon_episodes()

    def figures(self, seen: Array, updates: list[Update], agents: Sequence[str]) -> Figures:
        return self.inner.figures(self.view.first(seen, self.action_size), updates, agents)

    def state_dict(self) -> dict[str, Any]:
        own = {"inputs": torch.tensor(self.inputs), "beginning": torch.tensor(self.beginning)}
        return own | {"inner": self.inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.inputs, self.beginning = (state[x].numpy().copy() for x in ("inputs", "beginning"))
