"""Replay that favours the steps before a termination, which a good policy seldom meets."""

from typing import Any

import numpy as np
import torch

from tennis_agents import Batch, ReplayBuffer, Transition
from tennis_lab.learners.replay_transforms import BufferWrapper, favouring
from tennis_lab.learners.settings import ReplaySettings


class EndingsReplayed(BufferWrapper):
    """Draws a share of each batch from the last steps of the latest episodes that terminated."""

    def __init__(self, inner: ReplayBuffer, settings: ReplaySettings) -> None:
        super().__init__(inner)
        self.settings, self.noted = settings, 0
        # Transitions are numbered from the run's first, which shows when one has been overwritten.
        self.numbers = np.zeros(settings.ending_memory, np.int64)
        self.lengths = np.zeros(0, np.int64)  # Of the episodes in progress.

    def add(self, step: Transition) -> None:
        envs, first = len(step.rewards), self.inner.added
        self.inner.add(step)
        self.lengths = self.lengths + 1 if len(self.lengths) == envs else np.ones(envs, np.int64)
        if not (ended := step.ended()).any():
            return
        for env in (ended & step.terminated.any(axis=1)).nonzero()[0].tolist():
            ages = np.arange(min(self.lengths[env], self.settings.ending_steps))
            self.numbers[(self.noted + ages) % len(self.numbers)] = first + env - envs * ages
            self.noted += len(ages)
        self.lengths[ended] = 0

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        endings, oldest = self.numbers[: self.noted], self.inner.added - len(self)
        endings = endings[endings >= oldest] if oldest else endings
        rows = favouring(endings, self.settings.ending_share, len(self), rng.random(size))
        return self.inner.batch(rows % self.inner.capacity)

    def abandon_episodes(self) -> None:
        self.lengths[:] = 0
        self.inner.abandon_episodes()

    def state_dict(self) -> dict[str, Any]:
        own = {"numbers": torch.tensor(self.numbers), "lengths": torch.tensor(self.lengths)}
        return own | {"noted": self.noted, "inner": self.inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.numbers, self.lengths = (state[name].numpy().copy() for name in ("numbers", "lengths"))
        self.noted = state["noted"]
