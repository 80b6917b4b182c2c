"""One copy of one of our simulators, as a PettingZoo `ParallelEnv`."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from tennis_lab.envs.contract import Floats, Simulator
from tennis_lab.envs.spaces import checked_render_mode
from tennis_lab.errors import SettingsError


class ParallelGame(ParallelEnv):
    """The observation that comes with an ending is the true last one."""

    def __init__(self, record: Simulator, render_mode: str | None = None, **options: Any) -> None:
        try:
            self.game: Any = record.make(1, None, **options)
        except TypeError as error:
            raise SettingsError(f"{record.spec.name} cannot be made: {error}.") from error
        self.record, self.render_mode = record, checked_render_mode(render_mode)
        spec = self.game.spec
        self.metadata = {"name": f"{spec.name}_v0", "render_modes": ["rgb_array"], "game": spec}
        self.metadata["render_fps"] = self.game.frames_a_second
        self.possible_agents = [agent.name for agent in spec.agents]
        self.agents: list[str] = []
        self.observation_spaces = {
            agent.name: Box(-np.inf, np.inf, (agent.observation_size,)) for agent in spec.agents
        }
        self.action_spaces = {
            agent.name: Discrete(agent.action_size)
            if agent.action_kind == "discrete"
            else Box(*agent.action_bounds, (agent.action_size,))
            for agent in spec.agents
        }
        self._next_episode: Floats | None = None

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        # After an ending the game has already reset itself.
        if seed is not None or self._next_episode is None:
            self._next_episode = self.game.reset(seed)
        self.latest, self._next_episode = self._next_episode[0], None
        self.agents = self.possible_agents.copy()
        return self._observations(), {agent: {} for agent in self.agents}

    def _joint(self, actions: dict) -> Floats:
        spec = self.game.spec
        joint = np.zeros((1, len(spec.agents), max(spec.action_sizes)), np.float32)
        for row, agent in zip(joint[0], spec.agents, strict=True):
            action, (low, high) = actions[agent.name], agent.action_bounds
            if agent.action_kind == "discrete" and self.action_spaces[agent.name].contains(action):
                row[action] = 1
            elif agent.action_kind == "continuous" and np.shape(action) == (agent.action_size,):
                row[: agent.action_size] = (2 * np.asarray(action) - (low + high)) / (high - low)
            else:
                raise ValueError(
                    f"{agent.name} acts in {self.action_spaces[agent.name]}, not {action!r}."
                )
        return joint

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise RuntimeError("No episode is in progress. Call reset first.")
        step, names = self.game.step(self._joint(actions)), self.possible_agents
        self.latest = step.last_observations[0]
        if step.ended[0]:
            self.agents, self._next_episode = [], step.observations
        rewards, terminated, truncated = (
            dict(zip(names, each[0].tolist(), strict=True))
            for each in (step.rewards, step.terminated, step.truncated)
        )
        return self._observations(), rewards, terminated, truncated, {name: {} for name in names}

    def _observations(self) -> dict[str, Floats]:
        rows = zip(self.game.spec.agents, self.latest, strict=True)
        return {agent.name: row[: agent.observation_size].copy() for agent, row in rows}

    def render(self) -> NDArray[np.uint8] | None:
        return self.record.draw(self.game, self.latest) if self.render_mode else None
