"""Prioritised replay (Schaul et al. 2015, arXiv 1511.05952), on a sum tree or on a small heap."""

from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Batch, ReplayBuffer, Transition
from tennis_lab.learners.replay_transforms import BufferWrapper, favouring
from tennis_lab.learners.settings import CommonSettings, ReplaySettings
from tennis_lab.learners.sum_tree import SumTree


class Prioritised(BufferWrapper):
    """A row's priority is the sum of the agents' absolute TD errors on it, plus a floor."""

    def __init__(self, inner: ReplayBuffer, settings: CommonSettings) -> None:
        super().__init__(inner)
        self.settings, self.tree = settings, SumTree(inner.capacity)
        self.tree.set(*[self.tree.find(np.zeros(0))] * 2)  # Loads it before the clock starts.
        self.highest = 1.0  # New rows get the highest value so far, so that each is soon drawn.

    def add(self, step: Transition) -> None:
        rows = (self.inner.added + np.arange(len(step.rewards))) % self.inner.capacity
        self.inner.add(step)
        self.tree.set(rows, np.full(len(rows), self.highest))

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        batch, settings = self.inner.batch(self.tree.find(rng.random(size))), self.settings
        if not settings.importance_weights:
            return batch
        progress = min(self.inner.added / settings.importance_steps, 1)
        exponent = settings.importance_start + progress * (1 - settings.importance_start)
        values = self.tree.values[batch.rows]
        correction = ((values.min() / values) ** exponent).astype(np.float32)
        return batch._replace(weights=batch.weights * correction[:, None])

    def report_errors(self, rows: Array, td_errors: Array) -> None:
        priorities = np.abs(td_errors).sum(axis=1) + self.settings.priority_floor
        if np.isfinite(priorities).all():  # If not, the loop is about to report divergence.
            values = priorities**self.settings.priority_exponent
            self.tree.set(rows, values)
            self.highest = max(self.highest, float(values.max()))

    def state_dict(self) -> dict[str, Any]:
        values = torch.tensor(self.tree.values[: len(self)])
        return {"inner": self.inner.state_dict(), "values": values, "highest": self.highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.tree, self.highest = SumTree(self.inner.capacity), state["highest"]
        self.tree.set(np.arange(len(self)), state["values"].numpy())


class LargestErrors(BufferWrapper):
    """Draws a share of each batch from the few rows whose latest TD errors were the largest."""

    def __init__(self, inner: ReplayBuffer, settings: ReplaySettings) -> None:
        super().__init__(inner)
        self.settings = settings
        self.rows, self.errors = np.zeros(0, np.int64), np.zeros(0, np.float32)

    def add(self, step: Transition) -> None:
        """A row that is overwritten loses its error."""
        kept = (self.rows - self.inner.added) % self.inner.capacity >= len(step.rewards)
        self.rows, self.errors = self.rows[kept], self.errors[kept]
        self.inner.add(step)

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self.inner.batch(
            favouring(self.rows, self.settings.heap_share, len(self), rng.random(size))
        )

    def report_errors(self, rows: Array, td_errors: Array) -> None:
        # The new errors come first, so that they replace a row's earlier one.
        rows, first = np.unique(np.concatenate([rows, self.rows]), return_index=True)
        errors = np.concatenate([np.abs(td_errors).sum(axis=1), self.errors])[first]
        kept = np.argsort(errors, kind="stable")[-self.settings.heap_size :]
        self.rows, self.errors = rows[kept], errors[kept]

    def state_dict(self) -> dict[str, Any]:
        own = {"rows": torch.tensor(self.rows), "errors": torch.tensor(self.errors)}
        return own | {"inner": self.inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.rows, self.errors = (state[name].numpy().copy() for name in ("rows", "errors"))
