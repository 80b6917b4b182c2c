"""Udacity's Banana navigation in many arenas at once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.envs.banana import physics
from tennis_lab.envs.banana.features import MIRROR
from tennis_lab.envs.contract import AgentSpec, BatchedEnv, EnvSpec, Floats, Step
from tennis_lab.envs.randomness import copy_seeds

EPISODE_STEPS = 300
ACTIONS = ("forward", "backward", "left", "right")
FIGURES = ("yellow", "blue", "looping")
SPEC = EnvSpec(
    name="banana",
    backend="simulator",
    agents=(AgentSpec("agent", physics.OBSERVATION_SIZE, len(ACTIONS), "discrete"),),
    solved_at=13.0,
    margin=0.5,
    time_limit=EPISODE_STEPS,
    default_recipe="banana",
    observation_names=(
        *(
            f"{name} ({bearing:+.0f})"
            for bearing in physics.BEARINGS
            for name in ("yellow", "wall", "blue", "nothing", "distance")
        ),
        *("speed to the right", "speed ahead"),
    ),
    value_range=(-5.0, 15.0),
    mirror=MIRROR,
)


class Banana(BatchedEnv):
    """`count` arenas. An action is four numbers, of which the largest is played."""

    def __init__(
        self, count: int = 1, seed: int | None = 0, episode_steps: int = EPISODE_STEPS
    ) -> None:
        if count < 1 or episode_steps < 1:
            raise ValueError("count and episode_steps must each be at least 1.")
        self.spec, self.count, self.episode_steps = SPEC.cut_at(episode_steps), count, episode_steps
        self.arenas = np.zeros(count, physics.ARENA)
        self.reset(np.random.SeedSequence(seed).entropy)
        # Stepping no arenas loads the compiled code now, so that the first real step is quick.
        physics.step(self.arenas[:0], np.zeros((0, 1, len(ACTIONS)), np.float32), episode_steps)

    def reset(self, seed: Any = None) -> Floats:
        """Lay every arena out afresh."""
        if seed is not None:
            self.arenas["random"] = copy_seeds(seed, self.count)
        physics.lay_out(self.arenas)
        return self.observe()

    def observe(self, growth: float = physics.RAY_RADIUS) -> Floats:
        """What the agents see. A ray meets a banana at `growth` from its rectangle."""
        return physics.observe(self.arenas, growth)

    def step(self, actions: ArrayLike) -> Step:
        observations, rewards, last, ended, tallies = physics.step(
            self.arenas, self.checked_actions(actions), self.episode_steps
        )
        alive, figures = np.ones((self.count, 1), bool), dict(zip(FIGURES, tallies, strict=True))
        return Step(observations, rewards, ~alive, ended[:, None], alive, last, ended, figures)

    def place(self, agent: ArrayLike, bananas: ArrayLike | None = None) -> Floats:
        """Put the agent at rest at (x, z, yaw), and 30 yellow then 30 blue bananas at theirs."""
        shapes = {"agent": (agent, (3,)), "bananas": (bananas, (physics.BANANA_COUNT, 3))}
        for name, (value, shape) in shapes.items():
            if value is not None and (np.shape(value) != shape or not np.isfinite(value).all()):
                raise ValueError(f"{name} needs finite x, z and yaw, in shape {shape}.")
        arenas = self.arenas
        arenas["x"], arenas["z"], arenas["yaw"] = np.asarray(agent)
        arenas["vx"] = arenas["vz"] = 0
        if bananas is not None:
            arenas["banana_x"], arenas["banana_z"], yaw = np.asarray(bananas).T
            arenas["banana_sin"] = np.sin(np.radians(yaw))
            arenas["banana_cos"] = np.cos(np.radians(yaw))
        return self.observe()

    def state_dict(self) -> dict[str, Any]:
        return {name: self.arenas[name].tolist() for name in physics.ARENA.names or ()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state.items():
            self.arenas[name] = np.array(values, self.arenas[name].dtype)
