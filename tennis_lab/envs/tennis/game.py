"""Udacity's Tennis on many courts at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tennis_lab.envs.contract import AgentSpec, BatchedEnv, EnvSpec, Floats, Step
from tennis_lab.envs.randomness import copy_seeds
from tennis_lab.envs.tennis import physics

EPISODE_STEPS = 1001
FRAME_NAMES = (
    *("racket x", "racket y", "racket vx", "racket vy"),
    *("ball x", "ball y", "racket vx again", "racket vy again"),
)
SPEC = EnvSpec(
    name="tennis",
    backend="simulator",
    agents=tuple(AgentSpec(name, physics.OBSERVATION_SIZE, 2) for name in "AB"),
    scoring="max",
    solved_at=0.5,
    margin=2.0,
    teams="*",
    time_limit=EPISODE_STEPS,
    default_recipe="fast",
    observation_names=tuple(
        f"{name} ({age})" for age in ("t-2", "t-1", "t") for name in FRAME_NAMES
    ),
)


def new_courts(seeds: ArrayLike) -> NDArray[np.void]:
    """Courts as the build has them at start-up, one for each 64-bit seed."""
    courts = np.zeros(np.size(seeds), physics.COURT)
    courts["random"] = seeds
    physics.start_up(courts)
    return courts


class Tennis(BatchedEnv):
    """`count` courts. `seed` is one number for all, or one number for each court."""

    def __init__(
        self,
        count: int = 1,
        seed: int | Sequence[int] | None = 0,
        episode_steps: int = EPISODE_STEPS,
    ) -> None:
        if count < 1 or episode_steps < 1:
            raise ValueError("count and episode_steps must each be at least 1.")
        self.spec, self.count, self.episode_steps = SPEC.cut_at(episode_steps), count, episode_steps
        self._start_up(seed)

    def _start_up(self, seed: int | Sequence[int] | None) -> None:
        if not isinstance(seed, Sequence):
            self.courts = new_courts(copy_seeds(seed, self.count))
        elif len(seed) == self.count:
            self.courts = new_courts([copy_seeds(each, 1)[0] for each in seed])
        else:
            raise ValueError(f"{self.count} courts need {self.count} seeds, not {len(seed)}.")
        # Stepping no courts loads the compiled code now, so that the first real step is quick.
        physics.step(self.courts[:0], np.zeros((0, 2, 2), np.float32), self.episode_steps, True)

    def reset(self, seed: int | Sequence[int] | None = None) -> Floats:
        """Put the rackets back. As in the build, the ball flies on, unless a seed starts afresh."""
        if seed is not None:
            self._start_up(seed)
        physics.reset(
            self.courts,
            np.zeros((self.count, 2, 2), np.float32),
            np.zeros((self.count, 2), np.float32),
        )
        return self.courts["observations"].copy()

    def step(self, actions: ArrayLike) -> Step:
        observations, rewards, terminated, truncated, last_observations, ended = physics.step(
            self.courts, self.checked_actions(actions), self.episode_steps, True
        )
        alive = np.ones((self.count, 2), bool)
        return Step(observations, rewards, terminated, truncated, alive, last_observations, ended)

    def place(
        self,
        ball: ArrayLike | None = None,
        rackets: ArrayLike | None = None,
        last_hitter: str | None = None,
    ) -> Floats:
        """Begin an episode from a chosen position, on all courts or one position for each.

        `ball` is (x, y, vx, vy) as A sees it. `rackets` holds the same four numbers for A and for
        B, each in its own mirrored view. `last_hitter` is "A", "B" or None.
        """
        hitters = {"A": physics.A, "B": physics.B, None: physics.NOBODY}
        if last_hitter not in hitters:
            raise ValueError(f"last_hitter must be 'A', 'B' or None, not {last_hitter!r}.")
        courts = self.courts.copy()
        for name, value in (("ball", ball), ("rackets", rackets)):
            if value is not None:
                if np.shape(value)[-1:] != (4,) or not np.isfinite(value).all():
                    raise ValueError(f"{name} needs four finite numbers: x, y, vx, vy.")
                courts[name] = value
        for name in ("steps", "touching", "on_line"):
            courts[name] = 0
        courts["last_hitter"] = hitters[last_hitter]
        physics.clear_frames(courts)
        self.courts = courts
        return courts["observations"].copy()

    def state_dict(self) -> dict[str, Any]:
        return {name: self.courts[name].tolist() for name in physics.COURT.names or ()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state.items():
            self.courts[name] = np.array(values, self.courts[name].dtype)
