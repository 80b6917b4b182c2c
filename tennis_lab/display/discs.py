"""The particle games: discs on a plane, seen from above."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

SIDE, HEADER, OVERSAMPLING, EXTENT = 340, 26, 2, 1.3
PAPER, INK, GREY, EDGE, RING = "#ffffff", "#22272e", "#5d6570", "#d5d9de", "#009E73"
OUTLINES = {"agent": "#0072B2", "adversary": "#D55E00", "landmark": GREY}
FILLS = {"agent": "#b3d5e8", "adversary": "#f2cfb3", "landmark": GREY}
SHADES = (INK, EDGE, RING, *OUTLINES.values(), *FILLS.values())


class Disc(NamedTuple):
    place: NDArray
    radius: float
    role: str  # One of FILLS.
    is_goal: bool = False


def paint(discs: Sequence[Disc], key: str, caption: str, message: NDArray | None) -> Image.Image:
    """The view widens to keep every disc in it. The square marks where they may start."""
    image = Image.new("RGB", (OVERSAMPLING * SIDE, OVERSAMPLING * (SIDE + HEADER)), PAPER)
    extent = max(EXTENT, *(np.abs(disc.place).max() + disc.radius for disc in discs))
    draw, scale = ImageDraw.Draw(image), OVERSAMPLING * SIDE / (2 * extent)
    middle = OVERSAMPLING * np.array([SIDE / 2, HEADER + SIDE / 2])
    draw.rectangle([*(middle - scale), *(middle + scale)], outline=EDGE, width=OVERSAMPLING)
    for disc in sorted(discs, key=lambda disc: -disc.radius):  # Small ones stay in sight.
        centre, radius = tuple(middle + scale * disc.place * [1, -1]), scale * disc.radius
        draw.circle(centre, radius, FILLS[disc.role], OUTLINES[disc.role], 2 * OVERSAMPLING)
    for goal in (disc for disc in discs if disc.is_goal):
        centre = tuple(middle + scale * goal.place * [1, -1])
        draw.circle(centre, scale * (goal.radius + 0.08), None, RING, 3 * OVERSAMPLING)
    image = image.reduce(OVERSAMPLING)
    draw, small, bottom = ImageDraw.Draw(image), ImageFont.load_default(12), SIDE + HEADER - 6
    draw.text((SIDE / 2, HEADER - 8), key, INK, ImageFont.load_default(14), "ms")
    draw.text((SIDE - 6, bottom), caption, GREY, small, "rs")
    if message is not None:
        draw.text((6, bottom), "The speaker says", GREY, small, "ls")
        for left, loudness in zip(range(110, SIDE, 16), message, strict=False):
            draw.rectangle([left, bottom - 20, left + 12, bottom], EDGE)
            draw.rectangle([left, bottom - round(20 * loudness), left + 12, bottom], INK)
    return image
