"""Policy ensembles: section 4.3 of the MADDPG paper."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Batch, Transition, Update
from tennis_lab.learners.extended import ExtendedMADDPG, Roster
from tennis_lab.learners.replay_transforms import BufferWrapper, storage_of
from tennis_lab.learners.settings import MaddpgSettings, refuse

MAX_LINE_UPS = 100


class Labelled(BufferWrapper):
    """Notes who was playing in each row, so that one buffer does the work of one for each."""

    def __init__(self, inner: Any, line_ups: int) -> None:
        super().__init__(inner)
        self.stored = storage_of(inner)
        self.labels = np.full(self.stored.capacity, line_ups)  # One past the last means empty.
        self.counts = np.bincount(self.labels)
        self.playing = np.zeros(0, int)  # The label of each environment's episode.

    def add(self, step: Transition) -> None:
        rows = (self.stored.added + np.arange(len(self.playing))) % self.stored.capacity
        np.subtract.at(self.counts, self.labels[rows], 1)
        np.add.at(self.counts, self.playing, 1)
        self.labels[rows] = self.playing
        self.inner.add(step)

    def sample_of(self, label: int, size: int, rng: np.random.Generator) -> Batch:
        # Finding all of a label's rows would cost more as the buffer grows, and this does not.
        tries, rows = int(1.2 * size * len(self) / self.counts[label]), np.zeros(0, int)
        while len(rows) < size:
            drawn = rng.integers(len(self), size=min(tries, len(self)))
            rows = np.concatenate([rows, drawn[self.labels[drawn] == label]])
        return self.stored.batch(rows[:size])

    def state_dict(self) -> dict[str, Any]:
        return {"inner": self.inner.state_dict(), "labels": torch.tensor(self.labels[: len(self)])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.labels[: len(self)] = state["labels"].numpy()
        self.counts = np.bincount(self.labels, minlength=len(self.counts))


class Ensemble(ExtendedMADDPG):
    """Each side draws one of its sub-policies for an episode. Each of those has its own critic.

    The `members` hold the networks. This holds the buffer, the noise and the counts.
    """

    buffer: Labelled

    def __init__(
        self,
        kind: type[ExtendedMADDPG],
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: MaddpgSettings,
        seed: int,
        roster: Roster,
    ) -> None:
        self.storage = kind.storage
        super().__init__(observation_sizes, action_sizes, config, seed, roster)
        self.sides = np.array(roster.sides or self.agents)
        self.shape = (config.ensemble,) * (int(self.sides.max()) + 1)
        line_ups = config.ensemble ** len(self.shape)
        refuse(
            {
                f"{len(self.shape)} sides with an ensemble of {config.ensemble} make {line_ups:,} "
                f"line-ups, and the limit is {MAX_LINE_UPS}. Name larger teams.": (
                    line_ups > MAX_LINE_UPS
                ),
                "In an ensemble, agents that share weights must be in one of the teams.": any(
                    len(set(self.sides[team.members])) > 1 for team in self.teams
                ),
            }
        )
        self.buffer = Labelled(self.buffer, line_ups)
        small = dataclasses.replace(config, buffer_size=config.batch_size)
        seeds = self.rng.integers(2**62, size=config.ensemble).tolist()
        self.members = [kind(observation_sizes, action_sizes, small, x, roster) for x in seeds]
        self.normaliser = self.members[0].normaliser
        for member in self.members:
            member.normaliser, member.rng = self.normaliser, self.rng
        self.stage = copy.copy(self.members[0])  # Where a line-up learns.
        self.draws = np.zeros((0, len(self.shape)), int)  # (environment, side)

    def _draw(self, count: int) -> Array:
        return self.rng.integers(self.config.ensemble, size=(count, len(self.shape)))

    def exploring_actions(self, observations: Array) -> Array:
        if len(self.draws) != len(observations):
            self.draws = self._draw(len(observations))
        return super().exploring_actions(observations)

    def preferences(self, observations: Array) -> Array:
        each = np.stack([member.preferences(observations) for member in self.members])
        draws = np.resize(self.draws, (len(observations), len(self.shape)))[:, self.sides]
        return np.take_along_axis(each, draws[None, :, :, None], axis=0)[0]

    def observe(self, *step: Any) -> None:
        self.buffer.playing = np.asarray(np.ravel_multi_index(tuple(self.draws.T), self.shape))
        super().observe(*step)
        ended = Transition(*step).ended()
        self.draws[ended] = self._draw(int(ended.sum()))

    def abandon_episodes(self) -> None:
        super().abandon_episodes()
        self.draws = self.draws[:0]

    def replay(self) -> Update:
        """Each sub-policy learns once, against others picked at random, from games between them."""
        orders = [self.rng.permutation(self.config.ensemble) for _ in self.shape]
        line_ups = [x for x in zip(*orders, strict=True) if self.buffer.counts[self._label(x)]]
        parts = [self._replay(x) for x in line_ups or [self._commonest()]]
        self.updates += 1
        return Update._make(
            None if x[0] is None else np.mean(x, 0) for x in zip(*parts, strict=True)
        )

    def _label(self, line_up: Sequence[Any]) -> int:
        return int(np.ravel_multi_index(tuple(line_up), self.shape))

    def _commonest(self) -> tuple[Any, ...]:
        return np.unravel_index(self.buffer.counts[:-1].argmax(), self.shape)

    def _replay(self, line_up: Sequence[Any]) -> Update:
        self.stage.line_up([self.members[line_up[self.sides[x.members[0]]]] for x in self.teams])
        self.stage.updates = self.updates
        batch = self.buffer.sample_of(self._label(line_up), self.config.batch_size, self.rng)
        return self.stage.update(batch)

    def state_dict(self) -> dict[str, Any]:
        members = [member.state_dict() for member in self.members]
        return super().state_dict() | {"members": members, "draws": torch.tensor(self.draws)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for member, own in zip(self.members, state["members"], strict=True):
            member.load_state_dict(own)
        super().load_state_dict(state)
        self.draws = state["draws"].numpy().copy()
