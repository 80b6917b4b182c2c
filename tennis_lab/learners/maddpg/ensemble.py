"""Policy ensembles: section 4.3 of the MADDPG paper."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Batch, Transition, Update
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
        self.learning = 0  # The label whose rows are sampled.

    def add(self, step: Transition) -> None:
        rows = (self.stored.added + np.arange(len(self.playing))) % self.stored.capacity
        np.subtract.at(self.counts, self.labels[rows], 1)
        np.add.at(self.counts, self.playing, 1)
        self.labels[rows] = self.playing
        self.inner.add(step)

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        # Finding all of a label's rows would cost more as the buffer grows, and this does not.
        tries = min(int(1.2 * size * len(self) / self.counts[self.learning]), len(self))
        kept: list[list[Array]] = []
        while sum(len(each[-1]) for each in kept) < size:
            batch = self.inner.sample(tries, rng)
            wanted = self.labels[batch.rows] == self.learning
            kept.append([part[wanted] for part in batch])
        return Batch._make(np.concatenate(parts)[:size] for parts in zip(*kept, strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {"inner": self.inner.state_dict(), "labels": torch.tensor(self.labels[: len(self)])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.labels[: len(self)] = state["labels"].numpy()
        self.counts = np.bincount(self.labels, minlength=len(self.counts))


class Ensemble:
    """Each side draws one of its sub-policies for an episode. Each of those has its own critic.

    One MADDPG, the `player`, acts and learns. The `members` lend it their networks. `make` builds
    one from settings and a seed.
    """

    def __init__(self, make: Callable[..., Any], config: MaddpgSettings, seed: int) -> None:
        self.player = player = make(config, seed)
        self.size, self.rng = config.ensemble, player.rng
        self.sides = np.array(player.roster.sides or player.agents)
        self.shape = (config.ensemble,) * (int(self.sides.max()) + 1)
        line_ups = config.ensemble ** len(self.shape)
        refuse(
            {
                f"{len(self.shape)} sides with an ensemble of {config.ensemble} make {line_ups:,} "
                f"line-ups, and the limit is {MAX_LINE_UPS}. Name larger teams.": (
                    line_ups > MAX_LINE_UPS
                ),
                "In an ensemble, agents that share weights must be in one of the teams.": any(
                    len(set(self.sides[agent.members])) > 1 for agent in self.networks
                ),
            }
        )
        self.buffer = player.buffer = Labelled(player.buffer, line_ups)
        small = dataclasses.replace(config, buffer_size=config.batch_size)
        self.members = [make(small, x) for x in self.rng.integers(2**62, size=self.size).tolist()]
        for member in self.members:
            member.normaliser, member.rng = player.normaliser, self.rng
            for own, first in zip(member.networks, player.networks, strict=True):
                own.actor.normaliser = own.target_actor.normaliser = first.actor.normaliser
        self.draws = np.zeros((0, len(self.shape)), int)  # (environment, side)
        self._line_up([0] * len(self.shape))

    @property
    def networks(self) -> list[Any]:
        return self.player.networks

    def _draw(self, count: int) -> Array:
        return self.rng.integers(self.size, size=(count, len(self.shape)))

    def _line_up(self, draws: Sequence[Any]) -> None:
        sides = [self.sides[agent.members[0]] for agent in self.networks]
        self.player.networks[:] = [self.members[draws[x]].networks[i] for i, x in enumerate(sides)]
        self.buffer.learning = self._label(draws)

    def _label(self, draws: Sequence[Any]) -> int:
        return int(np.ravel_multi_index(tuple(draws), self.shape))

    def act(self, observations: Array, explore: bool = True) -> Array:
        """Without exploring, the first sub-policies play."""
        if not explore:
            self._line_up([0] * len(self.shape))
            return self.player.act(observations, False)
        if len(self.draws) != len(observations):
            self.draws = self._draw(len(observations))
        noise, rng, each = (
            copy.deepcopy(self.player.noise.state_dict()),
            self.rng.bit_generator.state,
            [],
        )
        for number in range(len(self.members)):  # Each with the same noise, which moves on once.
            self.player.noise.load_state_dict(noise)
            self.rng.bit_generator.state = rng
            self._line_up([number] * len(self.shape))
            each.append(self.player.act(observations))
        return np.take_along_axis(np.stack(each), self.draws[None, :, self.sides, None], axis=0)[0]

    def observe(self, *step: Any) -> None:
        self.buffer.playing = np.asarray(np.ravel_multi_index(tuple(self.draws.T), self.shape))
        self.player.observe(*step)
        ended = Transition(*step).ended()
        self.draws[ended] = self._draw(int(ended.sum()))

    def abandon_episodes(self) -> None:
        self.player.abandon_episodes()
        self.draws = self.draws[:0]

    def learn(self) -> list[Update]:
        """Each sub-policy learns, against others picked at random, from games between them."""
        orders = [self.rng.permutation(self.size) for _ in self.shape]
        line_ups = [x for x in zip(*orders, strict=True) if self.buffer.counts[self._label(x)]]
        commonest = np.unravel_index(self.buffer.counts[:-1].argmax(), self.shape)
        done, results = self.player.updates, []
        for draws in line_ups or [commonest]:
            self.player.updates = done  # The sub-policies' turns make one update between them.
            self._line_up(draws)
            results.append(self.player.learn())
        return [
            Update._make(None if x[0] is None else np.mean(x, 0) for x in zip(*turns, strict=True))
            for turns in zip(*results, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        members = [member.state_dict() for member in self.members]
        return self.player.state_dict() | {"members": members, "draws": torch.tensor(self.draws)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (sides := state["draws"].shape[1]) != len(self.shape):  # Teams were not known then.
            self.sides, self.shape = np.arange(sides), (self.size,) * sides
            self.buffer.labels[:], self.buffer.counts = (
                self.size**sides,
                np.zeros(self.size**sides + 1),
            )
        self.player.load_state_dict(state)
        for member, own in zip(self.members, state["members"], strict=True):
            member.load_state_dict(own)
        self.draws = state["draws"].numpy().copy()
