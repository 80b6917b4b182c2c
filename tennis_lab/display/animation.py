"""Pictures in a row, as a GIF that plays in a notebook."""

import base64
import html
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import NDArray
from PIL import Image, ImageColor

from tennis_lab.errors import SettingsError
from tennis_lab.files import write_outputs

# Browsers slow down a GIF whose pictures last less than this, and it counts in tens of ms.
SHORTEST, LARGEST_SIDE = 40, 480


@dataclass(frozen=True)
class Animation:
    """A GIF that plays in a notebook. Viewers that refuse it get a still."""

    gif: bytes = field(repr=False)
    still: bytes = field(repr=False)
    description: str
    caption: str = ""

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".gif":
            raise SettingsError(f"The animation is a GIF, so {path} must end in .gif.")
        write_outputs({Path(path): self.gif})

    def _repr_html_(self) -> str:
        source = "data:image/gif;base64," + base64.b64encode(self.gif).decode()
        image = f'<img src="{source}" alt="{html.escape(self.description)}" style="max-width:100%">'
        caption = f"<br><small>{html.escape(self.caption)}</small>" * bool(self.caption)
        return f"<p>{image}{caption}</p>"

    def _repr_png_(self) -> bytes:
        return self.still


def animation_of(
    pictures: Iterator[Image.Image], still: Image.Image, description: str
) -> Animation:
    """Each picture lasts for the milliseconds in its info["duration"]."""
    gif, png = io.BytesIO(), io.BytesIO()
    next(pictures).save(gif, "GIF", save_all=True, append_images=pictures, loop=0)
    still.save(png, "PNG")
    return Animation(gif.getvalue(), png.getvalue(), description)


def with_one_palette(
    pictures: Sequence[Image.Image],
    shades: Sequence[str],
    milliseconds: int | list[int],
    description: str,
) -> Animation:
    """One palette, sure to hold these `shades`, lets the GIF store only what moves."""
    still = pictures[len(pictures) // 2]
    palette = still.quantize(32, Image.Quantize.MAXCOVERAGE)
    exact = [channel for shade in shades for channel in ImageColor.getrgb(shade)]
    palette.putpalette([*exact, *(palette.getpalette() or ())])
    frames = [each.quantize(palette=palette, dither=Image.Dither.NONE) for each in pictures]
    durations = milliseconds if isinstance(milliseconds, list) else [milliseconds] * len(frames)
    for frame, duration in zip(frames, durations, strict=True):
        frame.info["duration"] = duration
    return animation_of(iter(frames), still, description)


def film(frames: Iterable[NDArray], frames_a_second: float, description: str) -> Animation:
    """A game's own frames, at its own speed. Some are left out of a fast one."""
    every, pictures = max(round(SHORTEST * frames_a_second / 1000), 1), []
    for number, frame in enumerate(frames):
        if number % every == 0:
            image = Image.fromarray(frame).convert("RGB")
            image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
            pictures.append(image.quantize(64, Image.Quantize.FASTOCTREE))
            pictures[-1].info["duration"] = round(1000 * every / frames_a_second, -1)
    return animation_of(iter(pictures), pictures[len(pictures) // 2], description)
