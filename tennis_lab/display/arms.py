"""Reacher: the first arm from the side and a little above, and all the arms from overhead."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, HEADER, OVERSAMPLING = 640, 330, 30, 2
PAPER, INK, GREY, TRACK = "#ffffff", "#22272e", "#5d6570", "#d5d9de"
HAND, GOAL, GOAL_REACHED = "#0072B2", "#f3dfb1", "#a5dcc9"
SHADES = (INK, GREY, TRACK, HAND, GOAL, GOAL_REACHED)
SIDE_VIEW = np.array([[1, 0, 0], [0, -0.87, -0.5]])  # From (x, y, z) to (right, down).
TOP_VIEW = np.array([[1, 0, 0], [0, 0, -1]])
COLUMNS, CELL = 5, 60


class Moment(NamedTuple):
    """Places are (arm, xyz), from each arm's shoulder."""

    elbows: NDArray
    hands: NDArray
    goals: NDArray
    goal_radius: float
    heading: str


def _arm(
    draw: ImageDraw.ImageDraw, moment: Moment, arm: int, view: NDArray, origin: tuple, scale: float
) -> None:
    def pixel(place: NDArray) -> tuple[float, float]:
        x, y = OVERSAMPLING * (np.array(origin) + scale * view @ place)
        return x, y

    size, goal, hand = OVERSAMPLING * scale, moment.goals[arm], moment.hands[arm]
    inside = np.linalg.norm(hand - goal) <= 1 + moment.goal_radius
    draw.circle(pixel(goal), size * moment.goal_radius, GOAL_REACHED if inside else GOAL)
    orbit, angles = np.hypot(goal[0], goal[2]), np.linspace(0, 2 * np.pi, 41)
    track = [pixel(np.array([orbit * np.sin(x), goal[1], orbit * np.cos(x)])) for x in angles]
    draw.line(track, TRACK, OVERSAMPLING)
    joints = [pixel(np.zeros(3)), pixel(moment.elbows[arm]), pixel(hand)]
    draw.line(joints, GREY, round(0.6 * size), "curve")
    draw.circle(joints[0], 0.6 * size, INK)
    draw.circle(joints[2], size, HAND)


def paint(moment: Moment, caption: str) -> Image.Image:
    image = Image.new("RGB", (OVERSAMPLING * WIDTH, OVERSAMPLING * HEIGHT), PAPER)
    draw, count = ImageDraw.Draw(image), len(moment.goals)
    _arm(draw, moment, 0, SIDE_VIEW, (165, 160), 11.5)
    for arm in range(min(count, 20)):
        row, column = divmod(arm, COLUMNS)
        cell = 360 + CELL * column, HEADER + 55 + CELL * row
        _arm(draw, moment, arm, TOP_VIEW, *((cell, 2.6) if count > 1 else ((480, 175), 11.5)))
    image = image.reduce(OVERSAMPLING)
    draw, small = ImageDraw.Draw(image), ImageFont.load_default(12)
    draw.text((10, HEADER - 6), moment.heading, INK, ImageFont.load_default(15), "ls")
    draw.text((WIDTH - 10, HEADER - 6), caption, GREY, small, "rs")
    draw.text(
        (165, HEIGHT - 6), "The first arm" if count > 1 else "From the side", GREY, small, "ms"
    )
    draw.text((480, HEIGHT - 6), "From above", GREY, small, "ms")
    return image
