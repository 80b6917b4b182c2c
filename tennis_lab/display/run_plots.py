"""Plots of one run, from its episodes.csv and updates.csv."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from tennis_lab.display.fonts import drawable
from tennis_lab.display.style import GREY, colour, is_narrow, new_figure, picture, thousands

BOOKKEEPING = ("steps", "updates", "seconds", "env_seconds", "learning_seconds", "other_seconds")
MAX_PANELS = 11
Teams = dict[str, list[str]] | None  # Each one's agents, where they compete.


def _agents(frame: pd.DataFrame, prefix: str) -> dict[str, str]:
    """Each agent's name, with its column of this kind."""
    return {name.removeprefix(prefix): name for name in frame.columns if name.startswith(prefix)}


def _scores(
    axes: Axes,
    episodes: pd.DataFrame,
    solved_at: float | None,
    solve: int | None,
    started: int | None,
    teams: Teams = None,
) -> None:
    """The star stands at the episode that ended in the `solve`, when so many had `started`."""
    axes.set(title="Score", xlabel="Episodes ended")
    if episodes.empty:
        axes.set(xticks=[], yticks=[])
        return
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    number = episodes["episode"]
    # Short episodes end first, so a mean says little until every copy of the game has had a turn.
    settled = number >= min(episodes["env"].nunique() if "env" in episodes else 1, number.max())
    if teams:
        for team, names in teams.items():
            returns = episodes[[f"score_{name}" for name in names]].mean(axis=1)
            means = returns.rolling(100, min_periods=1).mean()
            style = "-" if settled.sum() > 1 else "o"
            axes.plot(number[settled], means[settled], style, lw=2, label=drawable(team))
        axes.set_title("Each team's return, mean of 100")
        axes.legend()
        return
    axes.plot(number, episodes["score"], ".", ms=2.5, color="#9ec3dc", label="one episode")
    axes.plot(
        number[settled], episodes["mean_100"][settled], color=colour(0), lw=2, label="mean of 100"
    )
    if solved_at is not None:
        axes.axhline(solved_at, color=GREY, ls="--", lw=1, label=f"target {solved_at:g}")
    if solve and solved_at is not None:
        label = f"solved in {started:,} episodes" if started else "solved"
        axes.plot(solve, solved_at, "*", ms=15, color=colour(4), label=label)
    early_rise = episodes["score"].median() > np.mean(axes.get_ylim())
    height = np.interp(solved_at, axes.get_ylim(), [0, 1]) if solved_at is not None else 0.5
    in_corner = height > 0.4 if early_rise else height < 0.6  # Clear of the target's line.
    if early_rise:
        axes.legend(loc="lower right" if in_corner else "upper right")
    else:
        axes.legend(loc="upper left" if in_corner else "center left")


def _lines(updates: pd.DataFrame, labels: dict[str, str]) -> dict[str, str]:
    """Each column that a panel shows, with its label. A * stands for an agent or a layer."""
    lines = {}
    for pattern, label in labels.items():
        names = _agents(updates, pattern[:-1]) if pattern.endswith("*") else {"": pattern}
        known = [x for x in names.values() if x in updates and updates[x].notna().any()]
        if len(known) > 1 and (updates[known].nunique(axis=1) <= 1).all():
            lines[known[0]] = label.replace("*", "shared by all")
        else:
            lines |= {x: label.replace("*", name) for name, x in names.items() if x in known}
    return lines


def _panel(axes: Axes, updates: pd.DataFrame, title: str, labels: dict[str, str]) -> None:
    axes.set(title=drawable(title), xlabel="Steps")
    if not (lines := _lines(updates, labels)):
        axes.set(xticks=[], yticks=[])
        return
    axes.xaxis.set_major_formatter(thousands())
    values = updates[list(lines)].astype(float)
    for column, label in lines.items():
        known = values[column].notna()
        axes.plot(updates["steps"][known], values[column][known], label=drawable(label))
    if len(labels) == 1 and values.max().max() > 100 * values.min().min() > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    elif len(lines) == 2:  # Two lines often leave no corner free for the legend.
        low, high = axes.get_ylim()
        axes.set_ylim(top=high + 0.3 * (high - low))
    if len(lines) > 1 or any(label not in (column, title) for column, label in lines.items()):
        axes.legend()


def _one_each(updates: pd.DataFrame) -> dict[str, dict[str, str]]:
    metrics = [str(name) for name in updates if name not in BOOKKEEPING][:MAX_PANELS]
    return {name.replace("_", " ").capitalize(): {name: name} for name in metrics}


def _grid(count: int, columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = 1 if is_narrow() else columns
    rows = max(-(-count // columns), 1)
    figure = new_figure(rows * (2.2 if is_narrow() else 2.7))
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


@picture
def learning(updates: pd.DataFrame, panels: dict[str, dict[str, str]] | None) -> Figure:
    """The learner's losses and exploration over one run."""
    panels = _one_each(updates) if panels is None else panels
    figure, grid = _grid(len(panels))
    for axes, (title, labels) in zip(grid, panels.items(), strict=True):
        _panel(axes, updates, title, labels)
    return figure


@picture
def scores(
    episodes: pd.DataFrame,
    solved_at: float | None,
    solve: int | None,
    started: int | None = None,
    teams: Teams = None,
) -> Figure:
    """The score of each episode, with the mean of the last 100 and the solve."""
    figure = new_figure(3.4)
    _scores(figure.subplots(), episodes, solved_at, solve, started, teams)
    return figure


@picture
def overview(
    episodes: pd.DataFrame,
    updates: pd.DataFrame,
    solved_at: float | None,
    solve: int | None,
    panels: dict[str, dict[str, str]] | None = None,
    started: int | None = None,
    teams: Teams = None,
) -> Figure:
    """Scores, exploration and losses over one run."""
    panels = _one_each(updates) if panels is None else panels
    figure, (first, *others) = _grid(len(panels) + 1)
    _scores(first, episodes, solved_at, solve, started, teams)
    for axes, (title, labels) in zip(others, panels.items(), strict=True):
        _panel(axes, updates, title, labels)
    return figure


@picture
def agents(episodes: pd.DataFrame, updates: pd.DataFrame) -> Figure:
    """Each agent's score, actor loss and critic loss."""
    figure, (first, second, third) = _grid(3, columns=3)
    for name, column in _agents(episodes, "score_").items():
        mean = episodes[column].rolling(100, min_periods=1).mean()
        first.plot(episodes["total_steps"], mean, label=drawable(name))
    first.set(title="Score, mean of 100", xlabel="Steps")
    first.xaxis.set_major_formatter(thousands())
    first.legend()
    _panel(second, updates, "Actor loss", {"actor_loss_*": "*"})
    _panel(third, updates, "Critic loss", {"critic_loss_*": "*"})
    return figure
