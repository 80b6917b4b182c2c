"""Copies of a Gymnasium environment, behind the batched contract."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Tuple
from numpy.typing import NDArray

from tennis_lab.envs.checks import blamed, numbers
from tennis_lab.envs.contract import EnvSpec, Floats, Step
from tennis_lab.envs.copies import Copies
from tennis_lab.envs.spaces import MASK, Translator, own_frame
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


def _checked(first: Any) -> tuple[Any, Any]:
    if not isinstance(first, tuple | list) or len(first) != 2 or np.isscalar(first[1]):
        raise GameError("reset must return two things, the observation and an info dict.")
    return first[0], first[1]


def _agents_in(env: gymnasium.Env) -> list[tuple[Any, Any]] | None:
    """Each agent's two spaces, where Tuples have one entry an agent, as in lbforaging."""
    observations, actions = env.observation_space, env.action_space
    if (
        isinstance(observations, Tuple)
        and isinstance(actions, Tuple)
        and len(observations) == len(actions)
    ):
        return list(zip(observations, actions, strict=True))
    return None


class GymnasiumBatch(Copies):
    """The game is solved at its registered `reward_threshold`. A team's score is its total."""

    def __init__(self, copies: Sequence[gymnasium.Env], seed: int, name: str | None = None) -> None:
        first = copies[0]
        name = name or (first.spec.id if first.spec else type(first.unwrapped).__name__)
        several = _agents_in(first)
        self.in_tuples = several is not None
        spaces = several or [(first.observation_space, first.action_space)]
        names = [f"agent_{number}" for number in range(len(spaces))] if several else ["agent"]

        def translators(infos: Sequence[Any]) -> list[Translator]:
            rows = zip(names, spaces, infos, strict=True)
            return [Translator(agent, *own, name, info) for agent, own, info in rows]

        self.agents = translators([None] * len(names))
        if any(agent.choices for agent in self.agents):  # Only a reset shows whether it has masks.
            try:
                self.agents = translators(self._infos(_checked(first.reset(seed=0))[1]))
            except Exception as error:
                raise blamed(error, name, 0) from error.__cause__
        usual: dict[str, Any] = {
            "default_recipe": "lunarlander" if self.agents[0].choices else "td3"
        }
        if several:
            usual = {
                "scoring": "sum",
                "default_recipe": "mappo" if all(x.choices for x in self.agents) else "multi-agent",
            }
        elif len(self.agents[0].choices) > 1:
            usual["default_recipe"] = "mappo"
        usual |= TUNED.get(name.rpartition(":")[2], {})
        self.frames_a_second = first.metadata.get("render_fps", self.frames_a_second)
        threshold = first.spec.reward_threshold if first.spec else None
        self.longest_episode = first.spec.max_episode_steps if first.spec else None
        agents = tuple(agent.spec for agent in self.agents)
        super().__init__(
            EnvSpec(name, "gymnasium", agents, solved_at=threshold, **usual), copies, seed
        )

    def _infos(self, info: Any) -> list[Any]:
        """A game of several agents gives one mask for each."""
        if not self.in_tuples:
            return [info]
        masks = info.get(MASK) if isinstance(info, Mapping) else None
        return [None] * len(self.agents) if masks is None else [{MASK: mask} for mask in masks]

    def _write(self, observation: Any, info: Any, rows: Floats, acts_next: bool) -> None:
        each = observation if self.in_tuples else [observation]
        if len(each) != len(rows):
            raise GameError(f"there are {len(each)} observations for {len(rows)} agents.")
        for agent, own, own_info, row in zip(
            self.agents, each, self._infos(info), rows, strict=True
        ):
            agent.write(own, own_info, row, acts_next)

    def reset_copy(self, index: int, seed: int | None, observations: Floats) -> None:
        self._write(*_checked(self.copies[index].reset(seed=seed)), observations, True)

    def step_copy(self, index: int, actions: Floats, step: Step) -> None:
        native = tuple(map(Translator.native, self.agents, actions, self.current[index]))
        observation, reward, terminated, truncated, info = self.copies[index].step(
            native if self.in_tuples else native[0]
        )
        # One reward for several agents is the team's, so each gets its share of the score.
        count = 1 if np.isscalar(reward) else len(native)
        step.rewards[index] = numbers(reward, count, "the agent", "reward") * (count / len(native))
        # An agent that has finished before the others still has its place in the tuples.
        terminated, truncated = (
            x if isinstance(x, bool) else bool(np.all(x)) for x in (terminated, truncated)
        )
        step.terminated[index], step.truncated[index] = terminated, truncated
        step.alive[index], step.ended[index] = True, terminated or truncated
        self._write(observation, info, step.last_observations[index], not (terminated or truncated))

    def frame(self) -> NDArray[np.uint8]:
        return own_frame(self.copies[0], self.spec.name)
