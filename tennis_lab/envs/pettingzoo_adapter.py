"""Copies of a PettingZoo `ParallelEnv`, behind the batched contract."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from tennis_lab.envs.checks import numbers
from tennis_lab.envs.contract import EnvSpec, Floats, Step
from tennis_lab.envs.copies import Copies
from tennis_lab.envs.particles import KNOWN
from tennis_lab.envs.spaces import agent_spec, native_action, own_frame
from tennis_lab.errors import GameError

CALLER_CHECKS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.ClipOutOfBoundsWrapper,
    wrappers.AssertOutOfBoundsWrapper,
)


def _drop_caller_checks(env: ParallelEnv) -> None:
    """We reset before stepping and act within bounds, and checking so takes much of a step."""
    while isinstance(env, aec_to_parallel_wrapper) and type(env.aec_env) in CALLER_CHECKS:
        env.aec_env = env.aec_env.env


class PettingZooBatch(Copies):
    """`metadata["game"]`, an EnvSpec, may say how the game is scored."""

    def __init__(self, copies: Sequence[ParallelEnv], seed: int, label: str | None = None) -> None:
        for env in copies:
            _drop_caller_checks(env)
        first = copies[0]
        self.names = list(first.possible_agents)
        if not all(
            callable(getattr(first, x, None)) for x in ("observation_space", "action_space")
        ):
            raise GameError(
                f"{label or type(first).__name__} has an older form of the interface: "
                "observation_space and action_space must be methods that take an agent's name."
            )
        metadata = getattr(first, "metadata", {})
        self.frames_a_second = metadata.get("render_fps", self.frames_a_second)
        name = metadata.get("name", type(first).__name__)
        known, self.figures = KNOWN.get(name, ({}, None))
        usual: dict[str, Any] = {"default_recipe": "multi-agent"} | known
        unscored = EnvSpec(label or name, "pettingzoo", (), **usual)
        self.returns = np.zeros((len(copies), len(self.names)), np.float32)
        agents = tuple(
            agent_spec(
                str(name), first.observation_space(name), first.action_space(name), str(name)
            )
            for name in self.names
        )
        spec = dataclasses.replace(metadata.get("game", unscored), agents=agents)
        super().__init__(spec, copies, seed)
        # Many games build a space anew whenever they are asked, which takes longer than a step.
        self.action_spaces = [
            {name: env.action_space(name) for name in self.names} for env in copies
        ]

    def _by_agent(self, values: Any, what: str) -> Mapping[Any, Any]:
        if not isinstance(values, Mapping):
            raise GameError(f"the {what} must be a dict by agent, not {type(values).__name__}.")
        # Some games add an entry for the whole team, which says nothing new about an ending.
        tolerated = {"__all__"} if what != "rewards" else set()
        if what != "observations" and (unknown := values.keys() - {*self.names, *tolerated}):
            raise GameError(
                f"the {what} name {min(map(repr, unknown))}, which is not among possible_agents: "
                f"{', '.join(map(repr, self.names))}."
            )
        return values

    def _write(self, observations: Any, needed: Sequence[Any], padded: Floats) -> None:
        given = self._by_agent(observations, "observations")
        for name, agent, row in zip(self.names, self.spec.agents, padded, strict=True):
            if name in given:
                size = agent.observation_size
                row[:size] = numbers(given[name], size, agent.name, "observation")
            elif name in needed:
                raise GameError(f"there is no observation for {name}, which is still playing.")

    def reset(self) -> Floats:
        self.returns[:] = 0
        return super().reset()

    def reset_copy(self, index: int, seed: int | None, observations: Floats) -> None:
        env = self.copies[index]
        first = env.reset(seed=seed)
        if not isinstance(first, tuple | list) or len(first) != 2:
            raise GameError("reset must return two things, the observations and the infos.")
        agents = getattr(env, "agents", ())
        if not agents or not set(agents) <= set(self.names):
            raise GameError(f"agents must list some of possible_agents, and is {agents!r}.")
        self._write(first[0], agents, observations)

    def step(self, actions: ArrayLike) -> Step:
        step = super().step(actions)
        if not self.figures:
            return step
        returns = self.returns + step.rewards
        self.returns = returns * ~step.ended[:, None]
        return step._replace(figures=self.figures(step.rewards, returns))

    def step_copy(self, index: int, actions: Floats, step: Step) -> None:
        env, names = self.copies[index], self.names
        native = {
            name: native_action(action, self.action_spaces[index][name])
            for name, action in zip(names, actions, strict=True)
            if name in env.agents
        }
        observations, rewards, terminated, truncated, _ = env.step(native)
        terminated = self._by_agent(terminated, "terminations")
        truncated = self._by_agent(truncated, "truncations")
        # Some games leave finished agents in `agents`.
        going_on = [x for x in env.agents if not (terminated.get(x) or truncated.get(x))]
        self._write(observations, going_on, step.last_observations[index])
        for name, reward in self._by_agent(rewards, "rewards").items():
            step.rewards[index, names.index(name)] = numbers(reward, 1, name, "reward")[0]
        step.terminated[index] = [bool(terminated.get(name)) for name in names]
        step.truncated[index] = [bool(truncated.get(name)) for name in names]
        step.alive[index], step.ended[index] = [name in native for name in names], not going_on

    def frame(self) -> NDArray[np.uint8]:
        return own_frame(self.copies[0], self.spec.name)
