"""Copies of one particle game, which all begin and end their episodes together."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.envs.contract import AgentSpec, BatchedEnv, EnvSpec, Floats, Step
from tennis_lab.envs.labels import join_label
from tennis_lab.envs.particles import physics
from tennis_lab.envs.particles.scenarios import SCENARIOS
from tennis_lab.envs.randomness import copy_seeds

EPISODE_STEPS = 25


def spec_for(scenario: str, continuous_actions: bool) -> EnvSpec:
    if not isinstance(continuous_actions, bool):
        raise TypeError(f"continuous_actions must be True or False, not {continuous_actions!r}")
    own = SCENARIOS[scenario]
    kind: Any = ("continuous", (0.0, 1.0)) if continuous_actions else ("discrete",)
    options = {"continuous_actions": True} if continuous_actions else {}
    return EnvSpec(
        name=join_label(f"particles.{scenario}", options),
        backend="simulator",
        agents=tuple(
            AgentSpec(x.name, x.observation_size, x.action_size, *kind) for x in own.agents
        ),
        default_recipe=own.recipe,
        time_limit=EPISODE_STEPS,
        teams="adversary_*;agent_*" if own.competitive else "*",
    )


class Particles(BatchedEnv):
    """A discrete agent's action is one-hot or soft: its numbers, from 0 to 1, are played as given.

    With `continuous_actions` they are given in [-1, 1], as for any continuous game.
    """

    frames_a_second = 1 / physics.TICK

    def __init__(
        self,
        scenario: str,
        count: int = 1,
        seed: int | None = 0,
        episode_steps: int = EPISODE_STEPS,
        continuous_actions: bool = False,
    ) -> None:
        if min(count, episode_steps) < 1:
            raise ValueError("count and episode_steps must each be at least 1.")
        self.spec = spec_for(scenario, continuous_actions).cut_at(episode_steps)
        self.count, self.continuous_actions = count, continuous_actions
        self.scenario, self.episode_steps = SCENARIOS[scenario], episode_steps
        discs, names = self.scenario.agents + self.scenario.landmarks, physics.BODY.names or ()
        self.bodies = np.array([tuple(getattr(x, k) for k in names) for x in discs], physics.BODY)
        self.worlds, self.steps = np.zeros(count, physics.WORLD), 0
        self.worlds["random"] = copy_seeds(seed, count)
        self.shape = len(self.spec.agents), max(self.spec.observation_sizes)
        self._last_worlds = self.worlds
        # Stepping no worlds loads the compiled code now, so that the first real step is quick.
        nothing = np.zeros((0, self.shape[0], 5), np.float32)
        physics.step(self.worlds[:0], self.scenario.rules, self.bodies, nothing)

    @property
    def shown(self) -> Any:
        """The first copy's world after the latest step, before any reset that followed it."""
        return self._last_worlds[0]

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self.worlds["random"] = copy_seeds(seed, self.count)
        physics.reset(self.worlds, self.bodies, self.shape[0])
        self.steps, self._last_worlds = 0, self.worlds
        return self.observe()

    def place(self, agents: ArrayLike, landmarks: ArrayLike, goal: int | None = None) -> Floats:
        """Begin an episode with the bodies at these (x, y), and with this landmark as the goal."""
        if not 0 <= (goal or 0) < len(self.scenario.landmarks):
            raise ValueError(f"There is no landmark number {goal}.")
        self.reset()
        self.worlds["places"][:, : self.shape[0]] = agents
        self.worlds["places"][:, self.shape[0] : len(self.bodies)] = landmarks
        self.worlds["goal"] = goal or 0
        return self.observe()

    def observe(self) -> Floats:
        return physics.observe(self.worlds, self.scenario.rules, self.bodies, *self.shape)

    def step(self, actions: ArrayLike) -> Step:
        given = self.checked_actions(actions)
        played = (given + 1) / 2 if self.continuous_actions else given
        rewards = physics.step(self.worlds, self.scenario.rules, self.bodies, played)
        self.steps, self._last_worlds = self.steps + 1, self.worlds
        last, alive = self.observe(), np.ones(rewards.shape, bool)
        if self.steps < self.episode_steps:
            return Step(last, rewards, ~alive, ~alive, alive, last, ~alive[:, 0])
        metrics, ended_worlds = self._metrics(), self.worlds.copy()
        observations, self._last_worlds = self.reset(), ended_worlds
        return Step(observations, rewards, ~alive, alive, alive, last, alive[:, 0], metrics)

    def _metrics(self) -> dict[str, Any]:
        places, agents = self.worlds["places"], self.shape[0]
        offsets = places[:, :agents, None] - places[:, None, agents : len(self.bodies)]
        distances = np.hypot(offsets[..., 0], offsets[..., 1])
        return self.scenario.metrics(distances, self.worlds["goal"], self.worlds["touches"])

    def state_dict(self) -> dict[str, Any]:
        worlds = {name: self.worlds[name].tolist() for name in physics.WORLD.names or ()}
        return {"worlds": worlds, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state["worlds"].items():
            self.worlds[name] = np.array(values, self.worlds[name].dtype)
        self.steps = state["steps"]
