"""From the steps of one arena to an animation of them."""

import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image

from tennis_lab.display import arena
from tennis_lab.display.animation import Animation
from tennis_lab.envs.banana import physics
from tennis_lab.envs.banana.game import Banana
from tennis_lab.envs.contract import STEP_SECONDS, BatchedEnv, Floats, Steps

ARENA = arena.ArenaShape(
    physics.WALL,
    np.array([1, 1, -1, -1]) * physics.BANANA_HALF_LENGTH
    + np.array([1j, -1j, -1j, 1j]) * physics.BANANA_HALF_WIDTH,
    physics.RAY_LENGTH * np.exp(-1j * np.radians(physics.BEARINGS)),
)


def _moment(game: BatchedEnv, observations: Floats, heading: str) -> arena.Moment:
    """A Unity build tells only what the rays see, so its agent stands still in the middle."""
    place, facing, bananas = 0j, 1j, np.zeros((2, 0, 2), complex)
    if isinstance(game, Banana):
        now = game.arenas[0]
        place, facing = complex(now["x"], now["z"]), 1j * np.exp(-1j * np.radians(now["yaw"]))
        parts = now["banana_x"] + 1j * now["banana_z"], now["banana_sin"] + 1j * now["banana_cos"]
        bananas = np.stack(parts, axis=1).reshape(2, -1, 2)
    rays = observations[0, :-2].reshape(len(ARENA.rays), -1)
    return arena.Moment(place, facing, bananas, rays, heading)


def _moments(game: BatchedEnv, steps: Steps) -> Iterator[arena.Moment]:
    episode, score = 1, 0.0
    for _, step in steps:
        episode, score = (
            (episode + 1, 0) if step.ended[0] else (episode, score + step.rewards.item())
        )
        yield _moment(game, step.observations[0], f"Episode {episode}    Score {score:g}")


def frame(game: BatchedEnv, observations: Floats) -> Image.Image:
    return arena.paint(_moment(game, observations, ""), ARENA, f"backend: {game.spec.backend}")


def record(game: BatchedEnv, steps: Steps, seconds: float) -> Animation:
    played = itertools.islice(steps, round(seconds / STEP_SECONDS))
    shape = ARENA if isinstance(game, Banana) else ARENA._replace(wall=None)
    return arena.animate(list(_moments(game, played)), shape, f"backend: {game.spec.backend}")
