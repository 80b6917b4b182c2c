"""Banana from above, with the agent's rays. Places are complex numbers, x + iz."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from tennis_lab.display.animation import Animation, with_one_palette

SIDE, HEADER, HALF_VIEW, OVERSAMPLING, STEP_DURATION = 440, 30, 52.0, 2, 100
PAPER, FLOOR, INK = "#ffffff", "#eef1ea", "#22272e"
# In the order of a ray's numbers: yellow, wall, blue, nothing.
KINDS = ("#e0a800", "#5d6570", "#0072B2", "#cfd4cc")
ARROW = np.array([2.4, -1.2 + 1.4j, -0.5, -1.2 - 1.4j])  # Larger than the agent, to be seen.


class ArenaShape(NamedTuple):
    """`wall` is None where the agent's place is unknown. The rest is for a body that faces +x."""

    wall: float | None
    banana: NDArray
    rays: NDArray


class Moment(NamedTuple):
    """A facing is a complex number of size 1. `bananas` is (yellow or blue, banana, place or
    facing), and `rays` is the observation's (ray, number)."""

    place: complex
    facing: complex
    bananas: NDArray[np.complexfloating]
    rays: NDArray[np.floating]
    heading: str


def _pixels(places: Sequence[complex] | NDArray) -> list[tuple[float, float]]:
    scale = OVERSAMPLING * SIDE / (2 * HALF_VIEW)
    top = OVERSAMPLING * HEADER
    return [(scale * (HALF_VIEW + x.real), top + scale * (HALF_VIEW - x.imag)) for x in places]


def paint(moment: Moment, shape: ArenaShape, caption: str) -> Image.Image:
    image = Image.new("RGB", (OVERSAMPLING * SIDE, OVERSAMPLING * (SIDE + HEADER)), PAPER)
    draw = ImageDraw.Draw(image)
    if shape.wall:
        corners = _pixels([shape.wall * (-1 + 1j), shape.wall * (1 - 1j)])
        draw.rectangle(corners, FLOOR, KINDS[1], 2 * OVERSAMPLING)
    for reach, (*seen, distance) in zip(shape.rays, moment.rays, strict=True):
        end = moment.place + moment.facing * reach * (1 if seen[-1] else distance)
        shade = KINDS[int(np.argmax(seen))]
        draw.line(_pixels([moment.place, end]), shade, OVERSAMPLING)
        if not seen[-1]:
            draw.circle(_pixels([end])[0], 2 * OVERSAMPLING, shade)
    for shade, bananas in zip(KINDS[::2], moment.bananas, strict=True):
        for place, facing in bananas:
            draw.polygon(_pixels(place + facing * shape.banana), shade)
    draw.polygon(_pixels(moment.place + moment.facing * ARROW), INK)
    image = image.reduce(OVERSAMPLING)
    draw = ImageDraw.Draw(image)
    draw.text((10, HEADER - 4), moment.heading, INK, ImageFont.load_default(15), "ls")
    draw.text((SIDE - 10, HEADER - 4), caption, KINDS[1], ImageFont.load_default(12), "rs")
    return image


def animate(moments: Sequence[Moment], shape: ArenaShape, caption: str) -> Animation:
    """One picture for each step, at the game's own speed."""
    pictures = [paint(moment, shape, caption) for moment in moments]
    return with_one_palette(
        pictures, KINDS, STEP_DURATION, f"An agent gathers yellow bananas. {caption}"
    )
