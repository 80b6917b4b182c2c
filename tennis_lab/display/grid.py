"""Games on a grid, seen from above."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from tennis_lab.display.discs import EDGE, GREY, HEADER, INK, OUTLINES, PAPER, RING, SIDE

FILLS = {"agent": OUTLINES["agent"], "wanted": RING, "other": EDGE, "goal": GREY}


class Mark(NamedTuple):
    row: int
    column: int
    role: str  # One of FILLS. An agent is round, and the others are square.
    text: str = ""


def paint(shape: tuple[int, int], marks: Sequence[Mark], key: str) -> NDArray[np.uint8]:
    rows, columns = shape
    cell = (SIDE - 1) // max(shape)
    image, left = (
        Image.new("RGB", (SIDE, HEADER + rows * cell + 1), PAPER),
        (SIDE - columns * cell) // 2,
    )
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(max(cell // 2, 8))
    draw.text((SIDE / 2, HEADER - 8), key, INK, ImageFont.load_default(13), "ms")
    for row, column, role, text in [*(Mark(y, x, "") for y, x in np.ndindex(shape)), *marks]:
        x, y = left + column * cell, HEADER + row * cell
        middle = x + cell / 2, y + cell / 2
        if role == "agent":
            draw.circle(middle, 0.4 * cell, FILLS[role])
        else:
            draw.rectangle([x, y, x + cell, y + cell], FILLS.get(role), PAPER if role else EDGE)
        draw.text(middle, text, PAPER, font, "mm")
    return np.asarray(image)
