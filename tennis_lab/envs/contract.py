"""The one contract between environments and everything that plays them.

Arrays are laid out (environment, agent, feature), float32, padded with zeros to the widest agent.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tennis_lab.errors import SettingsError

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
STEP_SECONDS = 0.1  # In Udacity's games.


@dataclass(frozen=True)
class AgentSpec:
    """What one agent sees and does. Learners act in [-1, 1] or one-hot; adapters translate."""

    name: str
    observation_size: int
    action_size: int
    action_kind: Literal["continuous", "discrete"] = "continuous"
    action_bounds: tuple[float, float] = (-1.0, 1.0)


class Mirror(NamedTuple):
    """A symmetry: an observation's image is `observation[order] * signs`."""

    order: tuple[int, ...]
    signs: tuple[int, ...]
    action_order: tuple[int, ...]


class Recoding(NamedTuple):
    """Another code for one game's observations, and that game's symmetry in this code."""

    game: str
    function: Callable[[Floats], Floats]
    size: int
    raw_size: int
    # The same on (batch, feature), with the functions of the array library that it is given.
    with_arrays: Callable[[Any, Any], Any]
    mirror: Mirror | None = None


@dataclass(frozen=True)
class EnvSpec:
    """What a game is, and how it is scored."""

    name: str
    backend: str
    agents: tuple[AgentSpec, ...]
    scoring: Literal["max", "mean"] = "mean"
    solved_at: float | None = None
    default_recipe: str = "maddpg"
    observation_names: tuple[str, ...] = ()
    # Where discounted returns lie. This much suits rewards of up to 1 and a discount of 0.99.
    value_range: tuple[float, float] = (-100.0, 100.0)
    mirror: Mirror | None = None
    # The best of several noisy evaluations flatters itself, so the search for good weights aims
    # past `solved_at`, by this share of it.
    margin: float = 0.05
    competitive: bool | None = None  # None leaves it to be told from the rewards.
    teams: str | None = None  # As the setting of that name is written.

    @property
    def discrete(self) -> bool:
        return any(agent.action_kind == "discrete" for agent in self.agents)

    @property
    def observation_sizes(self) -> list[int]:
        return [agent.observation_size for agent in self.agents]

    @property
    def action_sizes(self) -> list[int]:
        return [agent.action_size for agent in self.agents]

    def score(self, returns: NDArray[np.float64]) -> float:
        """An episode's score, from each agent's summed rewards."""
        # Rounding hides the float32 dust in 0.1, so that five crossings score exactly 0.5.
        return round(float(returns.max() if self.scoring == "max" else returns.mean()), 6)


class Step(NamedTuple):
    """The result of one step in every environment of a batch."""

    observations: Floats  # What to act on next: a new episode's first where one has just ended.
    rewards: Floats  # (environment, agent)
    terminated: Flags  # (environment, agent): nothing follows, so nothing is bootstrapped.
    truncated: Flags  # (environment, agent): cut by a time limit.
    alive: Flags  # (environment, agent): the agent took part in this step.
    last_observations: Floats  # What the actions led to, before any reset.
    ended: Flags  # (environment,): every agent has finished.
    figures: dict[str, NDArray[Any]] | None = None  # Each (environment,), on the episode so far.

    def figures_of(self, env: int) -> dict[str, float]:
        return {name: round(float(each[env]), 6) for name, each in (self.figures or {}).items()}


Steps = Iterator[tuple[Floats, Step]]  # Each step, with the observations that it began from.


class BatchedEnv(ABC):
    """Several copies of a game that step together, each restarting when its episode ends."""

    spec: EnvSpec
    count: int
    frames_a_second: float = 10
    longest_episode: int | None = None  # In steps, where the game states a limit.

    @abstractmethod
    def reset(self) -> Floats:
        """Begin an episode in every copy, and return the first observations."""

    @abstractmethod
    def step(self, actions: ArrayLike) -> Step:
        """Apply one action for each agent of each copy."""

    def frame(self) -> NDArray[np.uint8]:
        """The first copy's own picture of itself, as (row, column, colour)."""
        raise SettingsError(f"{self.spec.name} on {self.spec.backend} cannot be drawn.")

    def state_dict(self) -> dict[str, Any] | None:
        """Plain values that continue the game exactly, or None where that is impossible."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""
        raise TypeError(f"{self.spec.name} on {self.spec.backend} has no state to restore.")

    def close(self) -> None:  # noqa: B027 (most games hold nothing to release)
        """Release whatever the game holds."""

    def checked_actions(self, actions: ArrayLike) -> Floats:
        """Actions as a float32 array, refused if their shape is wrong or one is NaN."""
        array = np.ascontiguousarray(actions, dtype=np.float32)
        expected = (self.count, len(self.spec.agents), max(self.spec.action_sizes))
        if array.shape != expected:
            raise ValueError(
                f"Actions must have shape {expected} (environment, agent, action), "
                f"not {array.shape}."
            )
        if np.isnan(array).any():
            raise ValueError("An action is NaN.")
        return array

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Game(NamedTuple):
    """The record that registers one of our simulators.

    What is slow to import is named as "module:function", and imported when it is needed.
    """

    spec: EnvSpec
    make: Callable[..., BatchedEnv]  # Takes count, seed and episode_steps.
    scene: str  # Animates (game, steps, seconds).
    frame: str  # Draws one moment from (game, its first copy's observations).
    recodings: dict[str, Recoding]
    player: Any = None  # The class that stands in for its Unity build.
    parallel_env: str | None = None  # Where it has a class of its own for that.
    gymnasium_id: str | None = None
    rollouts: str | None = None  # Scores perceptrons in compiled code.

    def draw(self, game: BatchedEnv, observations: Floats) -> NDArray[np.uint8]:
        return np.asarray(pkgutil.resolve_name(self.frame)(game, observations).convert("RGB"))
