"""The one contract between environments and everything that plays them.

Arrays are laid out (environment, agent, feature), float32, padded with zeros to the widest agent.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tennis_lab.envs.labels import groups_named
from tennis_lab.errors import GameError, SettingsError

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
    # A discrete action of several parts is their one-hot codes side by side. These are their sizes.
    action_parts: tuple[int, ...] = ()
    # The observation then ends in `action_size` more numbers, which are 1 for each legal choice.
    masked: bool = False
    # An outside game's own observation and action spaces, as its `Translator` describes them.
    spaces: Any = field(default=None, compare=False)

    @property
    def choices(self) -> tuple[int, ...]:
        """The size of each part of a discrete action, or nothing for a continuous one."""
        return self.action_parts or (self.action_size,) * (self.action_kind == "discrete")

    def legal(self, observations: NDArray[Any]) -> Flags:
        """Which choices are allowed, from this agent's observations."""
        if not self.masked:
            return np.ones((*observations.shape[:-1], self.action_size), bool)
        return observations[..., : self.observation_size][..., -self.action_size :] > 0.5


def best_choices(values: NDArray[Any], choices: Sequence[int], legal: Any = True) -> Floats:
    """In each part of an action, the legal choice of the largest value, one-hot."""
    values, start = np.where(legal, np.maximum(values, -3e38), -np.inf), 0
    chosen = np.zeros(values.shape, np.float32)
    for size in choices:
        best = values[..., start : start + size].argmax(axis=-1, keepdims=True)
        chosen[..., start : start + size], start = best == np.arange(size), start + size
    return chosen


class Mirror(NamedTuple):
    """A symmetry: an observation's image is `observation[order] * signs`."""

    order: tuple[int, ...]
    signs: tuple[int, ...]
    action_order: tuple[int, ...]


class Recoding(NamedTuple):
    """Another code for one game's observations, and that game's symmetry in this code."""

    game: str
    function: Callable[
        [Any, Any], Any
    ]  # Of (sample, feature), and their library: NumPy or PyTorch.
    size: int
    raw_size: int
    mirror: Mirror | None = None


@dataclass(frozen=True)
class EnvSpec:
    """What a game is, and how it is scored."""

    name: str
    backend: str
    agents: tuple[AgentSpec, ...]
    scoring: Literal["max", "mean", "sum"] = "mean"
    solved_at: float | None = None
    default_recipe: str = "maddpg"
    observation_names: tuple[str, ...] = ()
    # Where discounted returns are first taken to lie. This suits rewards of up to 1.
    value_range: tuple[float, float] = (-100.0, 100.0)
    mirror: Mirror | None = None
    # The best of several noisy evaluations flatters itself, so the search for good weights aims
    # past `solved_at`, by this share of it.
    margin: float = 0.05
    teams: str | None = None  # As the setting of that name is written.
    competitive: bool | None = None  # Without `teams`: whether each stands alone, or all together.
    state_size: int = 0  # Of the global state, where the game has one.
    time_limit: int | None = None  # In steps, where the game states one.
    wrappers: tuple[str, ...] = ()  # Their names, from the outside in.

    @property
    def names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    @property
    def discrete(self) -> bool:
        return any(agent.action_kind == "discrete" for agent in self.agents)

    @property
    def observation_sizes(self) -> list[int]:
        return [agent.observation_size for agent in self.agents]

    @property
    def action_sizes(self) -> list[int]:
        return [agent.action_size for agent in self.agents]

    @property
    def declares_teams(self) -> bool:
        return bool(self.teams) or self.competitive is not None or len(self.agents) == 1

    @property
    def has_rivals(self) -> bool:
        return self.declares_teams and len(self.team_members()) > 1

    def named_teams(self) -> dict[str, list[int]]:
        """Each team's agents by number. An agent that is not known to have a team stands alone."""
        teams = groups_named(self.teams or "*" * (self.competitive is False), self.names, "teams")
        placed = {agent for team in teams.values() for agent in team}
        return teams | {name: [i] for i, name in enumerate(self.names) if i not in placed}

    def team_members(self) -> list[list[int]]:
        return list(self.named_teams().values())

    def sides(self) -> list[int]:
        """For each agent, the number of its team, in the order in which they are named."""
        teams = self.team_members()
        return [next(n for n, x in enumerate(teams) if i in x) for i in range(len(self.agents))]

    def cut_at(self, steps: int | None) -> Self:
        """Under another time limit it is another game, which the solving score was not set for."""
        if steps is None or steps == self.time_limit:
            return self
        return replace(self, time_limit=steps, solved_at=None)

    def score(self, returns: NDArray[np.float64]) -> float:
        """An episode's score, from each agent's summed rewards."""
        # Rounding hides the float32 dust in 0.1, so that five crossings score exactly 0.5.
        return round(float(getattr(returns, self.scoring)()), 6)


class Step(NamedTuple):
    """The result of one step in every environment of a batch."""

    observations: Floats  # What to act on next: a new episode's first where one has just ended.
    rewards: Floats  # (environment, agent)
    terminated: Flags  # (environment, agent): nothing follows, so nothing is bootstrapped.
    truncated: Flags  # (environment, agent): cut by a time limit.
    alive: Flags  # (environment, agent): the agent took part in this step.
    last_observations: Floats  # What the actions led to, before any reset.
    ended: Flags  # (environment,): every agent has finished.
    figures: dict[str, NDArray[Any]] | None = None  # Each (environment,). Read where `ended`.
    raw_rewards: Floats | None = None  # The game's own, where a wrapper has normalised `rewards`.

    @property
    def scored_rewards(self) -> Floats:
        return self.rewards if self.raw_rewards is None else self.raw_rewards

    def figures_of(self, env: int) -> dict[str, float]:
        return {name: round(float(each[env]), 6) for name, each in (self.figures or {}).items()}


Steps = Iterator[tuple[Floats, Step]]  # Each step, with the observations that it began from.


class BatchedEnv(ABC):
    """Several copies of a game that step together, each restarting when its episode ends."""

    spec: EnvSpec
    count: int
    frames_a_second: float = 10

    @abstractmethod
    def reset(self) -> Floats:
        """Begin an episode in every copy, and return the first observations."""

    @abstractmethod
    def step(self, actions: ArrayLike) -> Step:
        """Apply one action for each agent of each copy."""

    def retire(self, index: int) -> None:  # noqa: B027 (a simulator's steps cost too little)
        """Nobody will read this copy's steps until the next `reset`, so they need not be played."""

    def keep_states(self) -> None:
        """Call this before `reset` to have `states`, which many games are slow to work out."""
        raise SettingsError(f"{self.spec.name} has no global state.")

    def states(self) -> tuple[Floats, Floats]:
        """Each (environment, feature): the state to act on next, and the one before any reset."""
        raise SettingsError(f"{self.spec.name} has no global state.")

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

    @cached_property
    def _action_shape(self) -> tuple[int, int, int]:
        return self.count, len(self.spec.agents), max(self.spec.action_sizes)

    def checked_actions(self, actions: ArrayLike) -> Floats:
        """Actions as a float32 array, refused if their shape is wrong or one is NaN."""
        array = np.ascontiguousarray(actions, dtype=np.float32)
        if array.shape != (expected := self._action_shape):
            raise GameError(
                f"Actions must have shape {expected} (environment, agent, action), "
                f"not {array.shape}."
            )
        if np.count_nonzero(np.isnan(array)):
            raise GameError(
                "An action is NaN. Look for a division by zero, or for weights that diverged."
            )
        return array

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Simulator(NamedTuple):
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
    with_options: Callable[..., "Simulator"] | None = None  # Where its name may carry options.

    def draw(self, game: BatchedEnv, observations: Floats) -> NDArray[np.uint8]:
        return np.asarray(pkgutil.resolve_name(self.frame)(game, observations).convert("RGB"))
