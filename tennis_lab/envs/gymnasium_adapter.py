"""Copies of a Gymnasium environment, behind the batched contract."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from tennis_lab.envs.checks import numbers
from tennis_lab.envs.contract import EnvSpec, Floats, Step
from tennis_lab.envs.copies import Copies
from tennis_lab.envs.spaces import agent_spec, native_action, own_frame
from tennis_lab.errors import GameError, SettingsError, TennisError, install_advice

# The games that have a tuned recipe, and the range that their discounted returns lie in.
TUNED: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"default_recipe": "cartpole", "value_range": (0.0, 100.0)},
    "LunarLander-v3": {"default_recipe": "lunarlander", "value_range": (-150.0, 150.0)},
    "UnityReacher-v0": {"default_recipe": "reacher"},
}


def make_gymnasium(name: str, episode_steps: int | None, **options: Any) -> gymnasium.Env:
    try:
        options = {"disable_env_checker": True} | options  # Ours names the step and the feature.
        return gymnasium.make(name, max_episode_steps=episode_steps, **options)
    except gymnasium.error.DependencyNotInstalled as error:
        box2d = f"It needs Box2D, which Python 3.14 and Linux on ARM lack. {install_advice('envs')}"
        advice = box2d if "box2d" in str(error).lower() else error
        raise TennisError(f"{name} cannot be made. {advice}") from error
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise SettingsError(f"{name} cannot be made: {' '.join(str(error).split())}") from error


class GymnasiumBatch(Copies):
    """The game is solved at its registered `reward_threshold`."""

    def __init__(self, copies: Sequence[gymnasium.Env], seed: int, name: str | None = None) -> None:
        first, self.action_space = copies[0], copies[0].action_space
        name = name or (first.spec.id if first.spec else type(first.unwrapped).__name__)
        agent = agent_spec("agent", first.observation_space, first.action_space, name)
        usual: dict[str, Any] = {
            "default_recipe": "lunarlander" if agent.action_kind == "discrete" else "td3"
        }
        usual |= TUNED.get(name.rpartition(":")[2], {})
        self.frames_a_second = first.metadata.get("render_fps", self.frames_a_second)
        threshold = first.spec.reward_threshold if first.spec else None
        self.longest_episode = first.spec.max_episode_steps if first.spec else None
        spec = EnvSpec(name, "gymnasium", (agent,), solved_at=threshold, **usual)
        super().__init__(spec, copies, seed)

    def reset_copy(self, index: int, seed: int | None, observations: Floats) -> None:
        first = self.copies[index].reset(seed=seed)
        if not isinstance(first, tuple | list) or len(first) != 2 or np.isscalar(first[1]):
            raise GameError("reset must return two things, the observation and an info dict.")
        observations[0] = numbers(first[0], self._shape[2], "the agent", "observation")

    def step_copy(self, index: int, actions: Floats, step: Step) -> None:
        action = native_action(actions[0], self.action_space)
        observation, reward, terminated, truncated, _ = self.copies[index].step(action)
        step.last_observations[index] = numbers(
            observation, self._shape[2], "the agent", "observation"
        )
        step.rewards[index] = numbers(reward, 1, "the agent", "reward")
        step.terminated[index], step.truncated[index] = terminated, truncated
        step.alive[index], step.ended[index] = True, bool(terminated or truncated)

    def frame(self) -> NDArray[np.uint8]:
        return own_frame(self.copies[0], self.spec.name)
