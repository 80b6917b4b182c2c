"""Buffers that change transitions on their way into another buffer. Scores are untouched."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Batch, ReplayBuffer, Transition


class BufferWrapper(ReplayBuffer):
    """Stores nothing itself, and passes on whatever a subclass does not change."""

    def __init__(self, inner: ReplayBuffer) -> None:
        self.inner = inner

    def __len__(self) -> int:
        return len(self.inner)

    def add(self, step: Transition) -> None:
        self.inner.add(step)

    def abandon_episodes(self) -> None:
        self.inner.abandon_episodes()

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self.inner.sample(size, rng)

    def report_errors(self, rows: Array, td_errors: Array) -> None:
        self.inner.report_errors(rows, td_errors)

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state)


def buffers_in(buffer: ReplayBuffer) -> list[ReplayBuffer]:
    """From the outermost wrapper to the buffer that holds the rows."""
    return [buffer, *(buffers_in(buffer.inner) if isinstance(buffer, BufferWrapper) else ())]


def storage_of(buffer: ReplayBuffer) -> ReplayBuffer:
    return buffers_in(buffer)[-1]


def favouring(favoured: Array, share: float, stored: int, draws: Array) -> Array:
    """A row for each draw from [0, 1): a share from the `favoured`, and the rest from all."""
    rows = (stored * draws).astype(np.int64)
    count = round(len(draws) * share) if len(favoured) else 0
    rows[:count] = favoured[(len(favoured) * draws[:count]).astype(np.int64)]
    return rows


class SharedRewards(BufferWrapper):
    """At a share of 1, every agent gets the agents' mean reward."""

    def __init__(self, inner: ReplayBuffer, share: float) -> None:
        super().__init__(inner)
        self.share = share

    def add(self, step: Transition) -> None:
        own = step.rewards
        mixed = own + np.float32(self.share) * (own.mean(axis=1, keepdims=True) - own)
        self.inner.add(step._replace(rewards=mixed))


class PoweredRewards(BufferWrapper):
    """Raises the size of each of the game's rewards to a power. They arrive times `scale`."""

    def __init__(self, inner: ReplayBuffer, power: float, scale: float) -> None:
        super().__init__(inner)
        self.power, self.scale = power, scale

    def add(self, step: Transition) -> None:
        own = step.rewards
        powered = np.copysign(self.scale * np.abs(own / self.scale) ** self.power, own)
        self.inner.add(step._replace(rewards=powered))


class WholeEpisodes(BufferWrapper):
    """Holds each episode back until it ends, and then hands it to `store`."""

    def __init__(self, inner: ReplayBuffer) -> None:
        super().__init__(inner)
        self.episodes: dict[int, list[Transition]] = {}

    def add(self, step: Transition) -> None:
        for env, ended in enumerate(step.ended().tolist()):
            own = Transition._make(x[env : env + 1].copy() for x in step)
            self.episodes.setdefault(env, []).append(own)
            if ended:
                self.store(self.episodes.pop(env))

    def store(self, episode: list[Transition]) -> None:
        for step in episode:
            self.inner.add(step)

    def abandon_episodes(self) -> None:
        self.episodes.clear()

    def state_dict(self) -> dict[str, Any]:
        held = {
            env: [torch.tensor(np.stack(column)) for column in zip(*episode, strict=True)]
            for env, episode in self.episodes.items()
        }
        return {"inner": self.inner.state_dict(), "episodes": held}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.episodes = {
            env: [
                Transition._make(x.numpy().copy() for x in step)
                for step in zip(*columns, strict=True)
            ]
            for env, columns in state["episodes"].items()
        }


class SmoothedRewards(WholeEpisodes):
    """Adds to each reward factor ** k of the reward k steps later.

    This is reward shaping. The target still bootstraps from the very next step, so a reward is
    counted several times over, which neither n-step returns nor GAE do.
    """

    def __init__(self, inner: ReplayBuffer, factor: float) -> None:
        super().__init__(inner)
        self.factor = factor

    def store(self, episode: list[Transition]) -> None:
        for later in range(len(episode) - 1, 0, -1):
            episode[later - 1].rewards[:] += self.factor * episode[later].rewards
        super().store(episode)


class RewardedEpisodes(WholeEpisodes):
    """Drops the episodes in which no agent had a positive reward."""

    def store(self, episode: list[Transition]) -> None:
        if any((step.rewards > 0).any() for step in episode):
            super().store(episode)


class Pooled(BufferWrapper):
    """Keeps each agent's transition alone in a buffer for one, where any agent may draw it."""

    def __init__(self, inner: ReplayBuffer, agents: int, split_batch: bool) -> None:
        """With `split_batch`, a batch's size counts all the agents' draws, not each one's."""
        super().__init__(inner)
        self.agents, self.split_batch = agents, split_batch

    def add(self, step: Transition) -> None:
        self.inner.add(Transition._make(x.reshape(-1, 1, *x.shape[2:]) for x in step))

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        each = -(-size // self.agents) if self.split_batch else size
        drawn = self.inner.sample(each * self.agents, rng)
        return Batch._make(x.reshape(each, self.agents, *x.shape[2:]) for x in drawn)

    def report_errors(self, rows: Array, td_errors: Array) -> None:
        self.inner.report_errors(rows.reshape(-1), td_errors.reshape(-1, 1))


class Mirrored(BufferWrapper):
    """Stores each transition and its mirror image, which a symmetric game makes just as true."""

    def __init__(
        self,
        inner: ReplayBuffer,
        order: Sequence[int],
        signs: Sequence[int],
        action_order: Sequence[int],
    ) -> None:
        super().__init__(inner)
        self.order, self.action_order = np.array(order), np.array(action_order)
        self.signs = np.array(signs, np.float32)

    def add(self, step: Transition) -> None:
        envs = len(step.rewards)
        twice = np.arange(2 * envs) % envs
        both = Transition._make([part.take(twice, 0) for part in step])
        both.observations[envs:] = step.observations.take(self.order, 2) * self.signs
        both.next_observations[envs:] = step.next_observations.take(self.order, 2) * self.signs
        both.actions[envs:] = step.actions.take(self.action_order, 2)
        self.inner.add(both)


class CountedEpisodes(BufferWrapper):
    """Counts the episodes that pass, for the schedules that go by episodes."""

    count = 0

    def add(self, step: Transition) -> None:
        self.inner.add(step)
        self.count += int(step.ended().sum())

    def state_dict(self) -> dict[str, Any]:
        return {"inner": self.inner.state_dict(), "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.count = state["count"]
