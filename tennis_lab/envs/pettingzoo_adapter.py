"""Copies of a PettingZoo `ParallelEnv`, behind the batched contract."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim, flatten
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from tennis_lab.envs.checks import blamed, numbers
from tennis_lab.envs.contract import EnvSpec, Floats, Step
from tennis_lab.envs.copies import Copies
from tennis_lab.envs.mpe2_games import KNOWN
from tennis_lab.envs.spaces import LARGEST_OBSERVATION, MASK, Translator, is_flattenable, own_frame
from tennis_lab.errors import GameError

OTHERS: dict[str, dict[str, Any]] = {
    "rps": {"competitive": True},
    "pursuit": {"competitive": False},
}
# Figures of an episode that are read from the game itself.
COUNTS: dict[str, dict[str, Callable[[Any], float]]] = {
    "pursuit": {"captures": lambda env: env.unwrapped.env.evaders_gone.sum()}
}
CALLER_CHECKS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.ClipOutOfBoundsWrapper,
    wrappers.AssertOutOfBoundsWrapper,
)


def _drop_caller_checks(env: ParallelEnv) -> None:
    """We reset before stepping and act within bounds, and checking so takes much of a step."""
    while isinstance(env, aec_to_parallel_wrapper) and type(env.aec_env) in CALLER_CHECKS:
        env.aec_env = env.aec_env.env


def _checked(first: Any) -> tuple[Any, Any]:
    if not isinstance(first, tuple | list) or len(first) != 2:
        raise GameError("reset must return two things, the observations and the infos.")
    return first[0], first[1]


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
        known, self.figures = KNOWN.get(name, (OTHERS.get(name.partition("_v")[0], {}), None))
        self.counters = COUNTS.get(name.partition("_v")[0], {})
        self.counts = {figure: np.zeros(len(copies)) for figure in self.counters}
        usual: dict[str, Any] = {"default_recipe": "multi-agent"} | known
        unscored = EnvSpec(label or name, "pettingzoo", (), **usual)
        self.returns = np.zeros((len(copies), len(self.names)), np.float32)
        self.translators = self._translators(first, {})
        if any(
            agent.choices for agent in self.translators
        ):  # Only a reset shows whether it has masks.
            try:
                self.translators = self._translators(first, _checked(first.reset(seed=0))[1])
            except Exception as error:
                raise blamed(error, unscored.name, 0) from error.__cause__
        if any(agent.choices and not agent.is_plain for agent in self.translators):
            unscored = dataclasses.replace(unscored, default_recipe="mappo")
        self.state_space = getattr(first, "state_space", None)
        state_size = flatdim(self.state_space) if is_flattenable(self.state_space) else 0  # type: ignore[arg-type]
        spec = dataclasses.replace(
            metadata.get("game", unscored),
            agents=tuple(agent.spec for agent in self.translators),
            state_size=state_size if state_size <= LARGEST_OBSERVATION else 0,
        )
        super().__init__(spec, copies, seed)
        self._states: Floats | None = None

    def _translators(self, env: ParallelEnv, infos: Any) -> list[Translator]:
        """Many games build a space anew whenever they are asked, so they are asked here alone."""
        infos = infos if isinstance(infos, Mapping) else {}
        # An agent that joins later, or has no mask yet, gets one if any other agent has.
        masked = any(isinstance(x, Mapping) and x.get(MASK) is not None for x in infos.values())
        return [
            Translator(
                str(x),
                env.observation_space(x),
                env.action_space(x),
                str(x),
                {MASK: masked or None},
            )
            for x in self.names
        ]

    def keep_states(self) -> None:
        if not self.spec.state_size:
            super().keep_states()
        self._states = np.zeros((2, self.count, self.spec.state_size), np.float32)

    def states(self) -> tuple[Floats, Floats]:
        if self._states is None:
            return super().states()
        return self._states[0].copy(), self._states[1].copy()

    def _note_state(self, index: int, kinds: slice) -> None:
        if self._states is not None:
            state = flatten(self.state_space, self.copies[index].state())  # type: ignore[arg-type]
            self._states[kinds, index] = state = numbers(
                state, self.spec.state_size, "the game", "state"
            )
            if not np.isfinite(state).all():
                raise GameError("its state is not finite.")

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

    def _write(self, observations: Any, infos: Any, needed: Sequence[Any], padded: Floats) -> None:
        given = self._by_agent(observations, "observations")
        infos = infos if isinstance(infos, Mapping) else {}
        for name, agent, row in zip(self.names, self.translators, padded, strict=True):
            if name in given:
                agent.write(given[name], infos.get(name), row, name in needed)
            elif name in needed:
                raise GameError(f"there is no observation for {name}, which is still playing.")

    def reset(self) -> Floats:
        self.returns[:] = 0
        return super().reset()

    def reset_copy(self, index: int, seed: int | None, observations: Floats) -> None:
        env = self.copies[index]
        first = _checked(env.reset(seed=seed))
        agents = getattr(env, "agents", ())
        if not agents or not set(agents) <= set(self.names):
            raise GameError(f"agents must list some of possible_agents, and is {agents!r}.")
        self._write(*first, agents, observations)
        self._note_state(index, slice(1))

    def step(self, actions: ArrayLike) -> Step:
        step = super().step(actions)
        if not self.figures:
            return step._replace(figures={k: x.copy() for k, x in self.counts.items()} or None)
        returns = self.returns + step.rewards
        self.returns = returns * ~step.ended[:, None]
        return step._replace(figures=self.figures(step.rewards, returns))

    def step_copy(self, index: int, actions: Floats, step: Step) -> None:
        env, names = self.copies[index], self.names
        native = {
            name: agent.native(action, observation)
            for name, agent, action, observation in zip(
                names, self.translators, actions, self.current[index], strict=True
            )
            if name in env.agents
        }
        observations, rewards, terminated, truncated, infos = env.step(native)
        terminated = self._by_agent(terminated, "terminations")
        truncated = self._by_agent(truncated, "truncations")
        # Some games leave finished agents in `agents`.
        going_on = [x for x in env.agents if not (terminated.get(x) or truncated.get(x))]
        self._write(observations, infos, going_on, step.last_observations[index])
        self._note_state(index, slice(2))
        for figure, count in self.counters.items():
            self.counts[figure][index] = count(env)
        for name, reward in self._by_agent(rewards, "rewards").items():
            step.rewards[index, names.index(name)] = numbers(reward, 1, name, "reward")[0]
        step.terminated[index] = [bool(terminated.get(name)) for name in names]
        step.truncated[index] = [bool(truncated.get(name)) for name in names]
        step.alive[index], step.ended[index] = [name in native for name in names], not going_on

    def frame(self) -> NDArray[np.uint8]:
        return own_frame(self.copies[0], self.spec.name)
