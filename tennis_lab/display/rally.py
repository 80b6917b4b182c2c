"""A rally as a GIF, drawn from observations alone, so that any backend's game can be shown."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from tennis_lab.display.animation import Animation, animation_of
from tennis_lab.display.style import colour

PIXELS_PER_UNIT, HALF_WIDTH, TOP, BOTTOM = 25, 12.8, 8.0, -4.0
SIZE = (round(2 * HALF_WIDTH * PIXELS_PER_UNIT), round((TOP - BOTTOM) * PIXELS_PER_UNIT))
SKY, GROUND, STRUCTURE, BALL, INK = "#f4f8fb", "#4f8a6b", "#5d6570", "#c6dc2e", "#22272e"
# A step lasts 100 ms. Three pictures a step make it smooth, and GIF counts in tens of ms.
DURATIONS = (30, 30, 40)
PAUSE = 700
OVERSAMPLING = 4


class CourtShape(NamedTuple):
    """The court in the game's units. `racket` is A's corners, relative to its position."""

    floor: float
    wall: float
    net_top: float
    ball_radius: float
    racket: Sequence[tuple[float, float]]


class Episode(NamedTuple):
    """`positions` is (moment, body, xy) for A, B and the ball; `scores` is (moment, agent)."""

    positions: NDArray[np.floating]
    scores: NDArray[np.floating]


def _pixel(x: float, y: float) -> tuple[int, int]:
    return round((x + HALF_WIDTH) * PIXELS_PER_UNIT), round((TOP - y) * PIXELS_PER_UNIT)


def _sprite(outline: Sequence[tuple[float, float]], fill: str) -> Image.Image:
    """A shape with smooth edges, with its origin in the middle of a square."""
    side = 3 * PIXELS_PER_UNIT + 1
    large = Image.new("RGBA", (side * OVERSAMPLING,) * 2)
    scale, middle = PIXELS_PER_UNIT * OVERSAMPLING, large.width / 2
    corners = [(middle + scale * x, middle - scale * y) for x, y in outline]
    ImageDraw.Draw(large).polygon(corners, fill, INK, OVERSAMPLING)
    return large.reduce(OVERSAMPLING)


class Painter:
    """Draws moments of play on one court."""

    def __init__(self, court: CourtShape, caption: str) -> None:
        self.font = ImageFont.load_default(16)
        self.background = Image.new("RGB", SIZE, SKY)
        draw = ImageDraw.Draw(self.background)
        for left, right in ((-HALF_WIDTH, -court.wall), (court.wall, HALF_WIDTH)):
            draw.rectangle([_pixel(left, TOP), _pixel(right, BOTTOM)], STRUCTURE)
        draw.rectangle([_pixel(-0.06, court.net_top), _pixel(0.06, court.floor)], STRUCTURE)
        draw.rectangle([_pixel(-HALF_WIDTH, court.floor), _pixel(HALF_WIDTH, BOTTOM)], GROUND)
        draw.text((SIZE[0] / 2, SIZE[1] - 9), caption, "white", ImageFont.load_default(12), "mm")
        circle = np.exp(2j * np.pi * np.arange(48) / 48) * court.ball_radius
        self.sprites = (
            _sprite(court.racket, colour(0)),
            _sprite([(-x, y) for x, y in court.racket], colour(1)),
            _sprite([(point.real, point.imag) for point in circle], BALL),
        )
        # One palette for every picture lets the GIF store only what moves.
        sample = self._paint(np.array([[-6, 0], [6, 0], [0, 3]]), np.array([0.1, 2.3]), "Episode 1")
        self.palette = sample.quantize(48, Image.Quantize.MAXCOVERAGE)

    def _paint(self, positions: NDArray, scores: NDArray | None, heading: str) -> Image.Image:
        image = self.background.copy()
        for sprite, (x, y) in zip(self.sprites, positions, strict=True):
            left, top = _pixel(x, y)
            image.paste(sprite, (left - sprite.width // 2, top - sprite.height // 2), sprite)
        if scores is None:
            return image
        draw = ImageDraw.Draw(image)
        draw.text((26, 10), f"A  {scores[0]:.2f}", colour(0), self.font)
        draw.text((SIZE[0] - 26, 10), f"B  {scores[1]:.2f}", "#a66f00", self.font, "ra")
        draw.text((SIZE[0] / 2, 10), heading, INK, self.font, "ma")
        return image

    def paint(self, positions: NDArray, scores: NDArray | None, heading: str) -> Image.Image:
        image = self._paint(positions, scores, heading)
        return image.quantize(palette=self.palette, dither=Image.Dither.NONE)


def _pictures(painter: Painter, episodes: Sequence[Episode]) -> Iterator[Image.Image]:
    for number, (positions, scores) in enumerate(episodes, 1):
        heading = f"Episode {number}"
        for (before, after), score in zip(itertools.pairwise(positions), scores, strict=False):
            for part, duration in enumerate(DURATIONS):
                between = before + (after - before) * part / len(DURATIONS)
                image = painter.paint(between, score, heading)
                image.info["duration"] = duration
                yield image
        image = painter.paint(positions[-1], scores[-1], heading)
        image.info["duration"] = PAUSE
        yield image


def animate(episodes: Sequence[Episode], court: CourtShape, caption: str) -> Animation:
    """The episodes one after another, at the game's own speed."""
    painter, (positions, scores) = Painter(court, caption), episodes[0]
    middle = len(positions) // 2
    still = painter.paint(positions[middle], scores[middle], "Episode 1")
    return animation_of(_pictures(painter, episodes), still, f"Two agents play tennis. {caption}")
