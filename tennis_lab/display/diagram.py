"""The drawing of MADDPG in the report."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from tennis_lab.display.style import GREY, colour, is_narrow, new_figure, picture

Point = tuple[float, float]


def _box(axes: Axes, centre: Point, size: Point, text: str, fill: str, ink: str = "black") -> None:
    corner = (centre[0] - size[0] / 2, centre[1] - size[1] / 2)
    axes.add_patch(FancyBboxPatch(corner, *size, boxstyle="round,pad=0.06", fc=fill, ec="none"))
    axes.text(*centre, text, ha="center", va="center", color=ink, fontsize=10.5)


def _arrow(axes: Axes, start: Point, end: Point, ink: str = GREY, line: str = "-") -> None:
    style = {"arrowstyle": "-|>", "color": ink, "lw": 1.5, "ls": line}
    axes.annotate("", end, start, arrowprops=style)


def _half(axes: Axes, middle: float, training: bool) -> None:
    title = "Training: everything known" if training else "Playing: each agent alone"
    _box(axes, (middle, 3.2), (5.5, 6.2), "", "#f4f5f7")
    axes.text(middle, 6.0, title, ha="center", va="center", weight="bold", fontsize=11)
    centre = ("Replay buffer", "#dddde6") if training else ("The court", "#d9e6dc")
    _box(axes, (middle, 3.0), (4.2, 0.7), *centre)
    for index, (name, side) in enumerate((("A", 1), ("B", -1))):
        near, far = 3 + 0.45 * side, 3 + 1.45 * side
        network, lettering = "Critic" if training else "Actor", "white" if name == "A" else "black"
        _box(
            axes,
            (middle, 3 + 1.9 * side),
            (2.6, 0.7),
            f"{network} {name}",
            colour(index),
            lettering,
        )
        _arrow(axes, (middle - 0.7, near), (middle - 0.7, far))
        notes = [(-0.55, "left", f"both observations, both\nactions, {name}'s reward")]
        if not training:
            _arrow(axes, (middle + 0.7, far), (middle + 0.7, near))
            notes = [(-0.85, "right", f"{name}'s\nobservation"), (0.85, "left", f"{name}'s action")]
        for x, align, note in notes:
            axes.text(middle + x, (near + far) / 2, note, ha=align, va="center", fontsize=9)


@picture
def maddpg() -> Figure:
    """Actors play from their own observations; critics, used only in training, see both agents."""
    if is_narrow():
        figure = new_figure(7.4)
        for axes, training in zip(figure.subplots(2), (False, True), strict=True):
            axes.set(xlim=(0, 5.8), ylim=(0, 6.4))
            axes.set_axis_off()
            _half(axes, 2.9, training)
        figure.supxlabel("Each critic tells its actor how to change.")
        return figure
    figure = new_figure(4.2)
    axes = figure.subplots()
    axes.set(xlim=(0, 12), ylim=(0, 6.4))
    axes.set_axis_off()
    _half(axes, 2.9, training=False)
    _half(axes, 9.1, training=True)
    _arrow(axes, (5.1, 3.0), (6.9, 3.0))
    axes.text(6, 3.15, "every step", ha="center", color=GREY, fontsize=9)
    for index, (name, side) in enumerate((("A", 1), ("B", -1))):
        _arrow(axes, (7.7, 3 + 1.9 * side), (4.3, 3 + 1.9 * side), colour(index), "--")
        advice = f"how {name}'s action\nshould change"
        axes.text(6, 3 + 2.35 * side, advice, ha="center", va="center", fontsize=9)
    return figure
