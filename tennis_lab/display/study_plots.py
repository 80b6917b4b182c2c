"""Plots that compare the arms of a study."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tennis_lab.display.fonts import drawable
from tennis_lab.display.style import GREY, colour, is_narrow, new_figure, picture, thousands

LINE_STYLES = ("-", "--", ":", "-.")
MAX_LEGEND, MAX_WRITTEN = 28, 12


def _label(arm: object, width: int = 90) -> str:
    short = textwrap.shorten(str(arm), 90, placeholder="...") or str(arm)[:90]
    return textwrap.fill(drawable(short), width)


def _row_labels(arms: pd.Series) -> list[str]:
    return [_label(arm, 16 if is_narrow() else 30) for arm in arms]


def _caption(figure: Figure, title: str, note: str = "") -> None:
    """Above and below the whole figure, since long row labels leave the axes little room."""
    width = 44 if is_narrow() else 90
    figure.suptitle(textwrap.fill(drawable(title), width), x=0.01, ha="left")
    if note:
        figure.supxlabel(textwrap.fill(note, width + 4))


@picture
def curves(
    panels: dict[str, pd.DataFrame], across: str, title: str, target: float | None = None
) -> Figure:
    """A curve for each variant, with its 95% band where there is one."""
    arms = list(dict.fromkeys(arm for bands in panels.values() for arm in bands["arm"]))
    figure = new_figure(0.8 + 2.6 * len(panels) + 0.2 * min(len(arms), MAX_LEGEND))
    lines = {}
    for place, (name, bands) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, place, title=drawable(name))
        for arm, band in bands.groupby("arm", sort=False):
            index, x = arms.index(arm), band.iloc[:, 1]
            style = LINE_STYLES[index // 7 % len(LINE_STYLES)] + "o" * (x.nunique() == 1)
            (lines[arm],) = axes.plot(x, band["median"], style, color=colour(index), lw=2)
            axes.fill_between(x, band["low"], band["high"], fc=colour(index), alpha=0.18)
        if target is not None:
            axes.axhline(target, color=GREY, ls="--", lw=1)
        axes.set_xlabel(across.capitalize())
        axes.xaxis.set_major_formatter(thousands())
    _caption(figure, title)
    if 0 < len(arms) <= MAX_LEGEND:
        names = [_label(arm, 44 if is_narrow() else 90) for arm in lines]
        figure.legend(list(lines.values()), names, loc="outside lower left")
    return figure


@picture
def cost_to_solve(runs: pd.DataFrame, summary: pd.DataFrame, measure: str) -> Figure:
    """What each seed needed to solve, with the median and its 95% interval."""
    column = f"{measure}_to_solve"
    figure = new_figure(min(1.5 + 0.5 * len(summary), 60))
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
    axes.set_yticks(range(len(summary)), _row_labels(summary["arm"]))
    axes.set(xlim=(0, edge), ylim=(max(len(summary), 1) - 0.5, -0.6))
    key = "● a seed    \N{MULTIPLICATION SIGN} did not solve"
    key += "    ◆ median, with its 95% confidence interval"
    _caption(figure, f"{measure.capitalize()} to solve", key)
    axes.grid(axis="y", visible=False)
    if measure != "seconds":
        axes.xaxis.set_major_formatter(thousands())
    return figure


@picture
def differences(table: pd.DataFrame, label: str) -> Figure:
    """Each arm's difference from a reference arm, with its 95% interval."""
    figure = new_figure(
        min(1.7 + 0.42 * len(table) if is_narrow() else 1.3 + 0.32 * len(table), 60)
    )
    axes = figure.subplots()
    axes.axvline(0, color="black", lw=1)
    for index, row in enumerate(table.to_dict("records")):
        if not np.isfinite(row["difference"]):
            axes.text(
                0,
                index,
                f" {row['note']} ",
                color=GREY,
                va="center",
                ha="center",
                backgroundcolor="white",
                clip_on=True,
            )
            continue
        shade = colour(0) if row["low"] > 0 or row["high"] < 0 else "#aaaaaa"
        axes.plot([row["low"], row["high"]], [index] * 2, color=shade, lw=2)
        axes.plot(row["difference"], index, "o", color=shade)
    axes.set_yticks(range(len(table)), _row_labels(table["arm"]))
    axes.set_ylim(max(len(table), 1) - 0.5, -0.5)
    key = "Mean over seeds, with its 95% confidence interval. Grey ones include zero."
    _caption(figure, label[:1].upper() + label[1:], key)
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_formatter(thousands())
    return figure


@picture
def match_table(matches: pd.DataFrame, measure: str) -> Figure:
    """Each run's first agent or team, in rows, playing with each run's others, in columns."""
    rows, columns = ([side, f"{side}_seed"] for side in ("first", "second"))
    table = matches.pivot_table(measure, rows, columns, sort=False)
    several = matches["first"].nunique() > 1
    places: list[float] = list(range(len(table)))
    labels = [f"{_label(arm, 16)} {seed}" if several else str(seed) for arm, seed in table.index]
    if several and len(table) > MAX_WRITTEN:  # One label for all of a variant's seeds.
        middles = pd.Series(places).groupby(table.index.get_level_values(0), sort=False).mean()
        places, labels = list(middles), [_label(arm, 16) for arm in middles.index]
    figure, written = new_figure(5 if is_narrow() else 6.4), 6 if is_narrow() else MAX_WRITTEN
    axes = figure.subplots()
    values = table.to_numpy(float)
    low, high = min(np.nanmin(values), 0), np.nanmax(values)
    image = axes.imshow(values, cmap="Blues", vmin=low, aspect="auto")
    side = "bottom" if is_narrow() else "right"
    figure.colorbar(
        image, label=drawable(measure.replace("score_", "return of ").capitalize()), location=side
    )
    for (row, column), value in np.ndenumerate(values if len(table) <= written else values[:0]):
        ink = "white" if value > 0.4 * low + 0.6 * high else "black"
        weight = "bold" if row == column else "normal"
        axes.text(column, row, f"{value:.2f}", c=ink, ha="center", va="center", weight=weight)
    axes.set_xticks(places, labels, rotation=90 * (several or is_narrow()))
    axes.set_yticks(places, labels)
    _caption(figure, "Cross-play: the diagonal learnt together")
    axes.set(xlabel="The others, by seed", ylabel="The first agent or team, by seed")
    axes.grid(visible=False)
    return figure
