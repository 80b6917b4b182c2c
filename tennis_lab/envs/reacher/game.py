"""Udacity's Reacher: copies of a game of 20 arms, or of one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.envs.contract import AgentSpec, BatchedEnv, EnvSpec, Floats, Step
from tennis_lab.envs.randomness import copy_seeds
from tennis_lab.envs.reacher import physics

EPISODE_STEPS, ARMS = 1001, 20
GOAL_SPEED, GOAL_SIZE = 1.0, 5.0
WORD = 2**32
BODY_NAMES = ("x", "y", "z", "qx", "qy", "qz", "qw", "wx", "wy", "wz", "vx", "vy", "vz")


def _agents(arms: int) -> tuple[AgentSpec, ...]:
    sizes = physics.OBSERVATION_SIZE, physics.ACTION_SIZE
    return tuple(AgentSpec(f"arm_{number}", *sizes) for number in range(arms))


SPEC = EnvSpec(
    name="reacher",
    backend="simulator",
    agents=_agents(ARMS),
    solved_at=30.0,
    margin=0.2,
    teams="*",
    time_limit=EPISODE_STEPS,
    default_recipe="reacher",
    observation_names=(
        *(f"{body} {name}" for body in ("upper arm", "forearm") for name in BODY_NAMES),
        *(f"{thing} {axis}" for thing in ("goal", "hand") for axis in "xyz"),
        "goal speed",
    ),
)


class Goals:
    """The build's own generator, xorshift128 (Marsaglia 2003), so a seed gives its goals."""

    def __init__(self, seed: int) -> None:
        self.words = [seed % WORD]
        for _ in range(3):
            self.words.append((self.words[-1] * 1812433253 + 1) % WORD)

    def _draw(self) -> int:
        first, *rest = self.words
        first ^= (first << 11) % WORD
        self.words = [*rest, rest[-1] ^ rest[-1] >> 19 ^ first ^ first >> 8]
        return self.words[-1]

    def next(self) -> tuple[int, float]:
        """An angle in degrees, and a speed from -1 to 1."""
        return self._draw() % 360, 1 - 2 * (self._draw() % 2**23) / (2**23 - 1)


class Reacher(BatchedEnv):
    """`count` games of so many `arms`. Every arm has its own goal, and all end together."""

    frames_a_second = 1 / (physics.TICK * physics.TICKS_PER_STEP)

    def __init__(
        self,
        count: int = 1,
        seed: int | None = 0,
        episode_steps: int = EPISODE_STEPS,
        arms: int = ARMS,
        goal_speed: float = GOAL_SPEED,
        goal_size: float = GOAL_SIZE,
    ) -> None:
        if min(count, episode_steps, arms) < 1:
            raise ValueError("count, episode_steps and arms must each be at least 1.")
        self.spec, self.count = replace(SPEC, agents=_agents(arms)).cut_at(episode_steps), count
        self.episode_steps, self.arms = episode_steps, np.zeros(count * arms, physics.ARM)
        self.set_goals(goal_speed, goal_size)
        self._seed(np.random.SeedSequence(seed).entropy)
        self.steps = 0
        physics.hang(self.arms)
        # Stepping no arms loads the compiled code now, so that the first real step is quick.
        physics.step(self.arms[:0], np.zeros((0, physics.ACTION_SIZE), np.float32), self.goal_size)
        self.observe()

    def set_goals(self, goal_speed: float, goal_size: float) -> None:
        """The build's two reset parameters. The speed counts from the next reset."""
        if not (math.isfinite(goal_speed) and 0 <= goal_size < math.inf):
            raise ValueError("goal_speed and goal_size must be finite, and goal_size at least 0.")
        self.goal_speed, self.goal_size = float(goal_speed), float(goal_size)
        if (goal_speed, goal_size) != (GOAL_SPEED, GOAL_SIZE):
            self.spec = replace(self.spec, solved_at=None)

    def _seed(self, seed: Any) -> None:
        self.goals = [Goals(int(x)) for x in (seed, *copy_seeds(seed, self.count)[1:])]

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self._seed(seed)
        angles, speeds = np.array([x.next() for x in self.goals for _ in self.spec.agents]).T
        return self.place(angles, self.goal_speed * speeds)

    def place(self, angles: ArrayLike, speeds: ArrayLike) -> Floats:
        """Begin an episode with these goals, one for each arm: degrees, and degrees a tick."""
        physics.hang(self.arms)
        self.arms["goal_angle"], self.arms["goal_speed"], self.steps = angles, speeds, 0
        return self.observe()

    def observe(self) -> Floats:
        return physics.observe(self.arms).reshape(self.count, -1, physics.OBSERVATION_SIZE)

    def step(self, actions: ArrayLike) -> Step:
        torques = self.checked_actions(actions).reshape(len(self.arms), -1)
        rewards = physics.step(self.arms, torques, self.goal_size).reshape(self.count, -1)
        self.steps += 1
        last, ended = self.observe(), self.steps >= self.episode_steps
        observations, alive = self.reset() if ended else last.copy(), np.ones(rewards.shape, bool)
        return Step(observations, rewards, ~alive, alive & ended, alive, last, alive[:, 0] & ended)

    def state_dict(self) -> dict[str, Any]:
        arms = {name: self.arms[name].tolist() for name in physics.ARM.names or ()}
        return {"arms": arms, "steps": self.steps, "goals": [each.words for each in self.goals]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state["arms"].items():
            self.arms[name] = values
        self.steps = state["steps"]
        for goals, words in zip(self.goals, state["goals"], strict=True):
            goals.words = list(words)
