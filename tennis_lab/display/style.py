"""One look for every figure, and the picture that a finished figure becomes."""

import base64
import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, FuncFormatter

from tennis_lab.errors import SettingsError
from tennis_lab.files import write_outputs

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
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.family": ["DejaVu Sans"],
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.constrained_layout.use": True,
    # A dollar sign in a user's name for something is a dollar sign.
    "text.parse_math": False,
}
FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg")
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Picture:
    """A plot that shows itself in a notebook. `draw` makes its figure, in the style at hand."""

    png: bytes = field(repr=False)
    description: str
    draw: Callable[[], Figure] = field(repr=False, compare=False)
    for_phones: bool = True  # Whether a notebook also gets it drawn narrow.

    @cached_property
    def figure(self) -> Figure:
        """The Matplotlib figure. `save` writes it with any changes that you make to it."""
        return _figure(self.draw, WIDE[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """In the format that its suffix names, such as .png, .pdf or .svg."""
        kind = Path(path).suffix.lower().removeprefix(".") or "png"
        if kind not in FORMATS:
            raise SettingsError(f"{path} must end in one of: .{', .'.join(FORMATS)}.")
        write_outputs({Path(path): _rendered(self.figure, kind, WIDE[1])})

    def _repr_png_(self) -> tuple[bytes, dict[str, str]]:
        metadata = {"alt": self.description}
        if self.for_phones:
            narrow = _rendered(_figure(self.draw, NARROW[0]), "png", NARROW[1])
            metadata["narrow"] = base64.b64encode(narrow).decode()
        return self.png, metadata


def is_narrow() -> bool:
    """Whether the figure being drawn is for a phone."""
    return matplotlib.rcParams["figure.figsize"][0] == NARROW[0]


def new_figure(height: float) -> Figure:
    return Figure((matplotlib.rcParams["figure.figsize"][0], height))


def _figure(draw: Callable[[], Figure], width: float) -> Figure:
    with matplotlib.rc_context(STYLE | {"figure.figsize": (width, 3)}):
        figure = draw()
        for text in figure.findobj(Text):  # `drawable` may have added a font.
            text.set_fontfamily(matplotlib.rcParams["font.family"])
    return figure


def _rendered(figure: Figure, kind: str, dpi: int) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi)
    return buffer.getvalue()


def picture(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Picture]:
    """Run a drawing function in our style. Its docstring's first line describes the picture."""

    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Picture:
        again = partial(draw, *args, **kwargs)
        png = _rendered(_figure(again, WIDE[0]), "png", WIDE[1])
        return Picture(png, (draw.__doc__ or "").partition("\n")[0], again)

    return drawn


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def thousands() -> FuncFormatter:
    """Tick labels such as 20k, and never 200m for a fifth."""
    large = EngFormatter(sep="")
    return FuncFormatter(lambda value, _: large(value) if abs(value) >= 1000 else f"{value:g}")
