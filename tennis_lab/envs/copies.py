"""A batch made of separate copies of a game, which step in turn."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tennis_lab.envs.checks import blamed, check_finite, check_step
from tennis_lab.envs.contract import BatchedEnv, EnvSpec, Floats, Step


def seeds_for(count: int, seed: int) -> list[int]:
    return np.random.SeedSequence(seed).generate_state(count).tolist()


class Copies(BatchedEnv):
    """Restarts each copy when its episode ends or reaches `episode_steps`, and checks them all."""

    episode_steps: int | None = None

    def __init__(self, spec: EnvSpec, copies: Sequence[Any], seed: int) -> None:
        self.spec, self.copies, self.count = spec, copies, len(copies)
        self.lengths = np.zeros(self.count, np.int64)
        self._shape = self.count, len(spec.agents), max(spec.observation_sizes)
        self.current = np.zeros(self._shape, np.float32)  # The observations to act on.
        self._seeds: list[int | None] = list(seeds_for(self.count, seed))

    @abstractmethod
    def reset_copy(self, index: int, seed: int | None, observations: Floats) -> None:
        """Begin an episode, and write its first (agent, feature) observations."""

    @abstractmethod
    def step_copy(self, index: int, actions: Floats, step: Step) -> None:
        """Play these actions, and write this copy's row of all of `step` but `observations`."""

    def _restart(self, index: int, observations: Floats) -> None:
        seed, self._seeds[index], observations[index] = self._seeds[index], None, 0
        try:
            self.reset_copy(index, seed, observations[index])
        except Exception as error:
            raise blamed(error, self.spec.name, 0) from error.__cause__

    def reset(self) -> Floats:
        observations, self.lengths[:] = np.zeros(self._shape, np.float32), 0
        for index in range(self.count):
            self._restart(index, observations)
        check_finite(self.spec, observations, "observation", self.lengths)
        self.current = observations.copy()
        return observations

    def step(self, actions: ArrayLike) -> Step:
        observations, last = np.zeros((2, *self._shape), np.float32)
        terminated, truncated, alive = np.zeros((3, *self._shape[:2]), bool)
        rewards, ended = np.zeros(self._shape[:2], np.float32), np.zeros(self.count, bool)
        step = Step(observations, rewards, terminated, truncated, alive, last, ended)
        joint_actions = self.checked_actions(actions)
        self.lengths += 1
        for index, joint in enumerate(joint_actions):
            try:
                self.step_copy(index, joint, step)
            except Exception as error:
                raise blamed(error, self.spec.name, self.lengths[index]) from error.__cause__
        if self.episode_steps is not None:
            at_limit = (self.lengths >= self.episode_steps) & ~ended
            truncated |= at_limit[:, None] & alive & ~terminated
            ended |= at_limit
        observations[:] = last
        for index in ended.nonzero()[0].tolist():
            self._restart(index, observations)
        check_step(self.spec, step, self.lengths)
        self.lengths[ended], self.current = 0, observations.copy()
        return step

    def close(self) -> None:
        for each in self.copies:
            each.close()


class BatchesOfOne(Copies):
    """For cutting a batched game's episodes, since a batch cannot restart one of its copies."""

    def __init__(self, copies: Sequence[BatchedEnv]) -> None:
        super().__init__(copies[0].spec, copies, 0)
        self.frames_a_second = copies[0].frames_a_second
        self.latest: list[Step | None] = [None] * self.count

    def reset_copy(self, index: int, seed: int | None, observations: Floats) -> None:
        last, self.latest[index] = self.latest[index], None
        restarted = last.observations if last and last.ended[0] else self.copies[index].reset()
        observations[:] = restarted[0]

    def step_copy(self, index: int, actions: Floats, step: Step) -> None:
        own = self.latest[index] = self.copies[index].step(actions[None])
        for whole, part in zip(step[1:-1], own[1:-1], strict=True):
            whole[index] = part[0]

    def frame(self) -> NDArray[np.uint8]:
        return self.copies[0].frame()
