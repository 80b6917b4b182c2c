"""One look for every figure, and the picture that a finished figure becomes."""

import base64
import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, FuncFormatter

# Okabe and Ito's palette, which colour-blind readers can tell apart. A is blue and B is orange.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#444444")
GREY = "#666666"
# Inches, and dots in each. On a phone a figure is laid out again, so its text keeps its size.
WIDE, NARROW = (8, 110), (4, 130)
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "figure.titlesize": 11,
    "figure.labelsize": 10,
    "font.family": ["DejaVu Sans"],
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.constrained_layout.use": True,
    # A dollar sign in a user's name for something is a dollar sign.
    "text.parse_math": False,
}
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Picture:
    """A PNG that shows itself in a notebook. `narrow` draws it again for a phone."""

    png: bytes = field(repr=False)
    description: str
    narrow: Callable[[], bytes] | None = field(default=None, repr=False, compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.png)

    @property
    def url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()

    def _repr_png_(self) -> tuple[bytes, dict[str, str]]:
        narrow = {"narrow": base64.b64encode(self.narrow()).decode()} if self.narrow else {}
        return self.png, {"alt": self.description} | narrow


def is_narrow() -> bool:
    """Whether the figure being drawn is for a phone."""
    return matplotlib.rcParams["figure.figsize"][0] == NARROW[0]


def new_figure(height: float) -> Figure:
    return Figure((matplotlib.rcParams["figure.figsize"][0], height))


def _png(draw: Callable[[], Figure], width: float, dpi: int) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE | {"figure.figsize": (width, 3)}):
        figure = draw()
        for text in figure.findobj(Text):
            text.set_fontfamily(
                matplotlib.rcParams["font.family"]
            )  # `drawable` may have added one.
        figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def picture(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Picture]:
    """Run a drawing function in our style. Its docstring's first line describes the picture."""

    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Picture:
        png = partial(_png, partial(draw, *args, **kwargs))
        return Picture(png(*WIDE), (draw.__doc__ or "").partition("\n")[0], partial(png, *NARROW))

    return drawn


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def thousands() -> FuncFormatter:
    """Tick labels such as 20k, and never 200m for a fifth."""
    large = EngFormatter(sep="")
    return FuncFormatter(lambda value, _: large(value) if abs(value) >= 1000 else f"{value:g}")
