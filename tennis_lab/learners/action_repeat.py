"""Holding each action for several steps, which the learner then sees as one."""

from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Transition
from tennis_lab.learners.contract import Learner, LearnerWrapper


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
