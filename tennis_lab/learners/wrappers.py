"""Wrappers that give a learner the same preprocessing that its saved policy will have."""

import dataclasses
from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Transition
from tennis_lab.envs.contract import EnvSpec
from tennis_lab.learners.contract import LearnerWrapper, Metrics
from tennis_lab.policies.memory import Frames, Hold
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing


class Preprocessed(LearnerWrapper):
    """Shows a learner recoded or stacked frames in place of the game's observations."""

    def __init__(self, inner: Any, preprocessing: Preprocessing, spec: EnvSpec) -> None:
        super().__init__(inner)
        self.frames = Frames(preprocessing, max(spec.action_sizes))
        # Loads any compiled recoding before the clock starts.
        self._as_first(np.zeros((1, 1, max(spec.observation_sizes)), np.float32))

    def _as_first(self, observations: Array) -> Array:
        return self.frames.preprocessing.first(observations, self.frames.action_size)

    def act(self, observations: Array, explore: bool = True) -> Array:
        """Without exploring, the observations are taken as episodes' first."""
        inputs = self.frames.current(observations) if explore else self._as_first(observations)
        return self.inner.act(inputs, explore)

    def observe(self, *parts: Array) -> None:
        step, before = Transition(*parts), self.frames.inputs
        self.frames.advance(step.actions, step.next_observations)
        self.inner.observe(
            *step._replace(observations=before, next_observations=self.frames.inputs)
        )
        self.frames.reset(step.ended())

    def abandon_episodes(self) -> None:
        self.frames.reset(True)
        self.inner.abandon_episodes()

    def metrics(self, observations: Array) -> Metrics:
        return self.inner.metrics(self._as_first(observations))

    def policy(self) -> NetworkPolicy:
        return dataclasses.replace(self.inner.policy(), preprocessing=self.frames.preprocessing)

    def state_dict(self) -> dict[str, Any]:
        own = {name: torch.tensor(getattr(self.frames, name)) for name in ("inputs", "beginning")}
        return own | {"inner": self.inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        for name in ("inputs", "beginning"):
            setattr(self.frames, name, state[name].numpy().copy())


class ActionRepeat(LearnerWrapper):
    """Rewards are summed over a hold. The learner's schedules count holds, not steps.

    Environments decide together, on one clock. One whose episode ends during a hold plays out the
    rest of it with the old action, and those steps are not learnt from. A hold ends at once when
    all have ended, so a single environment loses nothing.
    """

    def __init__(self, inner: Any, repeat: int) -> None:
        super().__init__(inner)
        self.hold = Hold(repeat, 1)
        self.held: Transition | None = None

    def act(self, observations: Array, explore: bool = True) -> Array:
        if not explore:
            return self.inner.act(observations, False)
        return self.hold.play(lambda: self.inner.act(observations))

    def observe(self, *parts: Array) -> None:
        step = Transition(*parts)
        if self.held:
            going_on = ~self.held.ended()
            self.held.rewards[going_on] += step.rewards[going_on]
            alive = going_on[:, None] & step.alive
            for name in ("next_observations", "terminated", "truncated"):
                getattr(self.held, name)[alive] = getattr(step, name)[alive]
        else:
            self.held = Transition._make(map(np.array, step))
        self.hold.advance()
        if self.hold.due.all() or self.held.ended().all():
            self.inner.observe(*self.held)
            self.held = None
            self.hold.reset()

    def abandon_episodes(self) -> None:
        self.held = None
        self.hold.reset()
        self.inner.abandon_episodes()

    def policy(self) -> NetworkPolicy:
        policy = self.inner.policy()
        repeating = dataclasses.replace(policy.preprocessing, action_repeat=self.hold.repeat)
        return dataclasses.replace(policy, preprocessing=repeating)

    def state_dict(self) -> dict[str, Any]:
        held = [torch.tensor(part) for part in self.held or ()]
        return {"inner": self.inner.state_dict(), "held": held, "age": int(self.hold.ages[0])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.held, self.hold.ages[0] = None, state["age"]
        if state["held"]:
            self.held = Transition._make(part.numpy().copy() for part in state["held"])
            self.hold.actions = self.held.actions


def with_preprocessing(learner: Any, preprocessing: Preprocessing, spec: EnvSpec) -> Any:
    if preprocessing.changes_inputs:
        learner = Preprocessed(learner, preprocessing, spec)
    repeat = preprocessing.action_repeat
    return ActionRepeat(learner, repeat) if repeat > 1 else learner
