"""From the steps of one court to an animation of them."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
from PIL import Image

from tennis_lab.display import rally
from tennis_lab.display.animation import Animation
from tennis_lab.display.rally import Episode
from tennis_lab.envs.contract import STEP_SECONDS, BatchedEnv, Floats, Steps
from tennis_lab.envs.tennis import physics

COURT = rally.CourtShape(
    physics.FLOOR, physics.WALL, physics.NET_TOP, physics.BALL_RADIUS, physics.RACKET_CORNERS
)


def _positions(observation: Floats) -> Floats:
    """A, B and the ball in the court's axes, from the newest frame of each agent."""
    a, b = observation[:, -physics.FRAME_SIZE :]
    return np.array([a[0:2], [-b[0], b[1]], a[4:6]])


def _episodes(steps: Steps) -> list[Episode]:
    episodes: list[tuple[list[Floats], list[Floats]]] = []
    beginning = True
    for observations, step in steps:
        if beginning:
            episodes.append(([_positions(observations[0])], [np.zeros(2, np.float32)]))
        positions, scores = episodes[-1]
        after, beginning = _positions(step.last_observations[0]), bool(step.ended[0])
        if beginning:
            # A lost ball is served again before it is observed, so its flight is carried on.
            after = positions[-1].copy()
            after[2] += after[2] - positions[-2 if len(positions) > 1 else -1][2]
            after[2, 1] = max(after[2, 1], COURT.floor + COURT.ball_radius)
        positions.append(after)
        scores.append(scores[-1] + step.rewards[0])
    return [Episode(np.array(positions), np.array(scores)) for positions, scores in episodes]


def flight_of(steps: Steps) -> pd.DataFrame:
    """The first episode's ball. It is hit within a step of each lowest point."""
    ball = pd.DataFrame(_episodes(steps)[0].positions[:, 2], columns=["ball_x", "ball_y"])
    rising = ball["ball_y"].diff()
    return ball.assign(hit=(rising < 0) & (rising.shift(-1) >= 0))


@cache
def _painter(backend: str) -> rally.Painter:
    return rally.Painter(COURT, f"backend: {backend}")


def frame(game: BatchedEnv, observations: Floats) -> Image.Image:
    return _painter(game.spec.backend).paint(_positions(observations), None, "")


def record(game: BatchedEnv, steps: Steps, seconds: float) -> Animation:
    played = itertools.islice(steps, round(seconds / STEP_SECONDS))
    return rally.animate(_episodes(played), COURT, f"backend: {game.spec.backend}")
