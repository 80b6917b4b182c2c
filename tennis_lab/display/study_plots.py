"""Plots that compare the arms of a study."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tennis_lab.display.style import GREY, colour, picture, thousands

LINE_STYLES = ("-", "--", ":", "-.")
MAX_LEGEND, MAX_WRITTEN = 28, 12


def _label(arm: object) -> str:
    return textwrap.shorten(str(arm), 90, placeholder="...") or str(arm)[:90]


@picture
def learning_curves(bands: pd.DataFrame, against: str, solved_at: float | None) -> Figure:
    """The median over seeds as training goes on, with its 95% band where there is one."""
    count = bands["arm"].nunique()
    figure = Figure((8, 3.6 + 0.2 * min(count, MAX_LEGEND)))
    axes, lines, names = figure.subplots(), [], []
    for index, (arm, band) in enumerate(bands.groupby("arm", sort=False)):
        style = LINE_STYLES[index // 7 % len(LINE_STYLES)]
        lines += axes.plot(band[against], band["median"], style, color=colour(index), lw=2)
        axes.fill_between(band[against], band["low"], band["high"], fc=colour(index), alpha=0.18)
        names.append(_label(arm))
    if solved_at is not None:
        axes.axhline(solved_at, color=GREY, ls="--", lw=1)
    axes.set(
        title="Mean of the last 100 episodes: the median over seeds", xlabel=against.capitalize()
    )
    if against != "seconds":
        axes.xaxis.set_major_formatter(thousands())
    if 0 < count <= MAX_LEGEND:
        figure.legend(lines, names, loc="outside lower left")
    return figure


@picture
def cost_to_solve(runs: pd.DataFrame, summary: pd.DataFrame, measure: str) -> Figure:
    """What each seed needed to solve, with the median and its 95% interval."""
    column = f"{measure}_to_solve"
    figure = Figure((8, min(1.5 + 0.5 * len(summary), 60)))
    axes = figure.subplots()
    spent = runs[column].fillna(runs[measure]).fillna(0)
    edge = 1.08 * spent.max() if len(runs) and spent.max() > 0 else 1
    for index, row in enumerate(summary.to_dict("records")):
        own = runs["arm"] == row["arm"]
        heights = index + np.linspace(-0.12, 0.25, own.sum())
        solved = runs.loc[own, "solved"].to_numpy(bool)
        axes.plot(spent[own][solved], heights[solved], "o", color=colour(index), alpha=0.7, ms=5)
        unsolved = np.full((~solved).sum(), 0.98 * edge)  # One that stopped early was not quick.
        axes.plot(unsolved, heights[~solved], "x", color=colour(index), ms=7)
        interval = np.minimum([row[f"{column}_median_low"], row[f"{column}_median_high"]], edge)
        axes.plot(interval, [index - 0.28] * 2, color="black", lw=1.5)
        axes.plot(row[f"{column}_median"], index - 0.28, "D", color="black", ms=5)
    labels = [textwrap.fill(_label(arm), 30) for arm in summary["arm"]]
    axes.set_yticks(range(len(summary)), labels)
    axes.set(
        xlim=(0, edge),
        ylim=(max(len(summary), 1) - 0.5, -0.6),
        title=f"{measure.capitalize()} to solve",
    )
    axes.set_xlabel("● a seed    \N{MULTIPLICATION SIGN} did not solve    ◆ median, 95% interval")
    axes.grid(axis="y", visible=False)
    if measure != "seconds":
        axes.xaxis.set_major_formatter(thousands())
    return figure


@picture
def differences(table: pd.DataFrame, label: str) -> Figure:
    """Each arm's difference from a reference arm, with its 95% interval."""
    figure = Figure((8, min(1.3 + 0.32 * len(table), 60)))
    axes = figure.subplots()
    axes.axvline(0, color="black", lw=1)
    for index, row in enumerate(table.to_dict("records")):
        shade = colour(0) if row["low"] > 0 or row["high"] < 0 else "#aaaaaa"
        axes.plot([row["low"], row["high"]], [index] * 2, color=shade, lw=2)
        axes.plot(row["difference"], index, "o", color=shade)
    axes.set_yticks(range(len(table)), [textwrap.fill(_label(arm), 30) for arm in table["arm"]])
    axes.set(ylim=(max(len(table), 1) - 0.5, -0.5), title=label[:1].upper() + label[1:])
    axes.set_xlabel("Mean over seeds, with its 95% interval. Grey intervals include zero.")
    axes.grid(axis="y", visible=False)
    if table["difference"].abs().max() >= 1000:
        axes.xaxis.set_major_formatter(thousands())
    return figure


@picture
def match_table(matches: pd.DataFrame, measure: str) -> Figure:
    """Each run's first agent or team, in rows, playing with each run's others, in columns."""
    rows, columns = ([side, f"{side}_seed"] for side in ("first", "second"))
    table = matches.pivot_table(measure, rows, columns, sort=False)
    several = matches["first"].nunique() > 1
    labels = [f"{_label(arm)} {seed}" if several else str(seed) for arm, seed in table.index]
    figure = Figure((7.5, 6.4))
    axes = figure.subplots()
    values = table.to_numpy(float)
    low, high = min(values.min(), 0), values.max()
    image = axes.imshow(values, cmap="Blues", vmin=low, aspect="auto")
    figure.colorbar(image, label=measure.replace("_", " ").capitalize())
    for (row, column), value in np.ndenumerate(values if len(table) <= MAX_WRITTEN else values[:0]):
        ink = "white" if value > 0.4 * low + 0.6 * high else "black"
        weight = "bold" if row == column else "normal"
        axes.text(column, row, f"{value:.2f}", c=ink, ha="center", va="center", weight=weight)
    axes.set_xticks(range(len(table)), labels, rotation=90 * several)
    axes.set_yticks(range(len(table)), labels)
    axes.set(title="Cross-play: the diagonal learnt together")
    axes.set(xlabel="The others, by seed", ylabel="The first agent or team, by seed")
    axes.grid(visible=False)
    return figure
