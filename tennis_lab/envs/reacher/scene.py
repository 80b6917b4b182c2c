"""From the arms' observations to pictures of them."""

import itertools

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from tennis_lab.display import arms
from tennis_lab.display.animation import Animation, with_one_palette
from tennis_lab.envs.contract import BatchedEnv, Floats, Steps
from tennis_lab.envs.reacher.game import GOAL_SIZE, Reacher
from tennis_lab.envs.reacher.physics import END


def frame(game: BatchedEnv, observations: Floats, heading: str = "") -> Image.Image:
    elbows, hands = (
        body[:, :3] + Rotation.from_quat(body[:, 3:7]).apply([0, END, 0])
        for body in (observations[:, :13], observations[:, 13:26])
    )
    radius = getattr(game, "goal_size", GOAL_SIZE) / 2
    moment = arms.Moment(elbows, hands, observations[:, 26:29], radius, heading)
    return arms.paint(moment, f"backend: {game.spec.backend}")


def record(game: BatchedEnv, steps: Steps, seconds: float) -> Animation:
    pictures, returns = [], np.zeros(len(game.spec.agents))
    for _, step in itertools.islice(steps, max(round(seconds * Reacher.frames_a_second), 1)):
        returns += step.rewards[0]
        pictures.append(frame(game, step.last_observations[0], f"Score {returns.mean():.2f}"))
        returns *= not step.ended[0]
    description = f"Arms follow their moving goals. backend: {game.spec.backend}"
    milliseconds = round(1000 / Reacher.frames_a_second)
    return with_one_palette(pictures, arms.SHADES, milliseconds, description)
