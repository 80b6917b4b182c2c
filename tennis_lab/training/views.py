"""What stands between a game and a network: recoding, memory of earlier steps, and held actions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from tennis_agents import Array, Transition, Update
from tennis_lab.envs.banana_senses import CLOSENESS
from tennis_lab.envs.contract import EnvSpec, Mirror
from tennis_lab.envs.tennis_senses import MOTION
from tennis_lab.learners.contract import Figures, Learner, LearnerWrapper

RECODINGS = {"closeness": CLOSENESS, "motion": MOTION}


@dataclass(frozen=True)
class View:
    """A network's input is its latest frames, newest first.

    A frame is the recoded observation, then the action that led to it. An episode's first frame
    also stands in for those before it, and its action is all zeros.
    """

    recode: str = "none"
    previous_action: bool = False
    frames: int = 1
    action_repeat: int = 1

    @classmethod
    def of(cls, settings: object) -> "View":
        return cls(**{field.name: getattr(settings, field.name) for field in fields(cls)})

    @property
    def changes_inputs(self) -> bool:
        return self.recode != "none" or self.previous_action or self.frames > 1

    def input_sizes(self, spec: EnvSpec) -> list[int]:
        """Agents keep their padding, so that frames line up."""
        if not self.changes_inputs:
            return spec.observation_sizes
        recoded = RECODINGS.get(self.recode)
        seen = recoded.size if recoded else max(spec.observation_sizes)
        frame = seen + self.previous_action * max(spec.action_sizes)
        return [self.frames * frame] * len(spec.agents)

    def misfit(self, spec: EnvSpec) -> str | None:
        if self.recode != "none" and (game := RECODINGS[self.recode].game) != spec.name:
            return f"recode {self.recode} is a code for {game}, not for {spec.name}."
        return None

    def mirror(self, spec: EnvSpec) -> Mirror | None:
        """The game's symmetry, as it acts on a network's input."""
        own = RECODINGS[self.recode].mirror if self.recode != "none" else spec.mirror
        if own is None:
            return None
        acted = [len(own.order) + place for place in own.action_order] * self.previous_action
        frame, signs = [*own.order, *acted], own.signs + (1,) * len(acted)
        order = (age * len(frame) + place for age in range(self.frames) for place in frame)
        return Mirror(tuple(order), signs * self.frames, own.action_order)

    def _frame(self, observations: Array, actions: Array) -> list[Array]:
        seen = (
            observations if self.recode == "none" else RECODINGS[self.recode].function(observations)
        )
        return [seen, actions] if self.previous_action else [seen]

    def first(self, observations: Array, action_size: int) -> Array:
        nothing = np.zeros((*observations.shape[:2], action_size), np.float32)
        return np.concatenate(self._frame(observations, nothing) * self.frames, axis=2)

    def following(self, inputs: Array, actions: Array, observations: Array) -> Array:
        kept = inputs[..., : inputs.shape[2] - inputs.shape[2] // self.frames]
        return np.concatenate([*self._frame(observations, actions), kept], axis=2)


class Viewed(LearnerWrapper):
    """Shows a learner a view's inputs in place of the game's observations."""

    def __init__(self, inner: Learner, view: View, spec: EnvSpec) -> None:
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
