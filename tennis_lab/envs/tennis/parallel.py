"""One Tennis court as a PettingZoo `ParallelEnv`."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from tennis_lab.envs.contract import Floats
from tennis_lab.envs.tennis.game import EPISODE_STEPS, SPEC, Tennis


class ParallelTennis(ParallelEnv):
    """Agents "A" and "B". The observation that comes with an ending is the true last one."""

    metadata = {  # noqa: RUF012 (PettingZoo declares it this way)
        "name": "tennis_v0",
        "render_modes": [],
        "game": SPEC,
    }
    render_mode = None

    def __init__(self, episode_steps: int = EPISODE_STEPS) -> None:
        self.possible_agents = [agent.name for agent in SPEC.agents]
        self.agents: list[str] = []
        self.observation_spaces = {
            agent.name: Box(-np.inf, np.inf, (agent.observation_size,)) for agent in SPEC.agents
        }
        self.action_spaces = {agent.name: Box(-1, 1, (agent.action_size,)) for agent in SPEC.agents}
        self.court = Tennis(1, None, episode_steps)
        self._next_episode: Floats | None = None

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        # After an ending the court has already reset itself.
        if seed is not None or self._next_episode is None:
            self._next_episode = self.court.reset(seed)
        observations, self._next_episode = self._next_episode[0], None
        self.agents = self.possible_agents.copy()
        return self._by_agent(observations), self._by_agent([{}, {}])

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise RuntimeError("No episode is in progress. Call reset first.")
        step = self.court.step([[actions[agent] for agent in self.agents]])
        if step.ended[0]:
            self.agents, self._next_episode = [], step.observations
        return (
            self._by_agent(step.last_observations[0]),
            self._by_agent(step.rewards[0].tolist()),
            self._by_agent(step.terminated[0].tolist()),
            self._by_agent(step.truncated[0].tolist()),
            self._by_agent([{}, {}]),
        )

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))
