"""Plots of what Tennis agents have learnt. A flight has a row for each step of one rally."""

import pandas as pd
from matplotlib.figure import Figure

from tennis_lab.display.rally import CourtShape
from tennis_lab.display.style import GREY, colour, is_narrow, new_figure, picture


@picture
def flights(named: dict[str, pd.DataFrame], court: CourtShape) -> Figure:
    """The ball's path in each rally, and where the rackets meet it."""
    figure = new_figure(0.6 + (1.5 if is_narrow() else 2.5) * len(named))
    panels = figure.subplots(len(named), sharex=True, squeeze=False)[:, 0]
    for axes, (name, flight) in zip(panels, named.items(), strict=True):
        axes.plot(flight["ball_x"], flight["ball_y"], color=GREY, lw=0.6, alpha=0.6)
        hits = flight[flight["hit"]]
        for index, own in enumerate((hits[hits["ball_x"] < 0], hits[hits["ball_x"] > 0])):
            label = f"{'AB'[index]} meets the ball"
            axes.plot(own["ball_x"], own["ball_y"], "o", color=colour(index), ms=4, label=label)
        axes.plot([0, 0], [court.floor, court.net_top], color="black", lw=2)
        axes.set(
            title=name, xlim=(-court.wall, court.wall), ylim=(court.floor, 6.5), aspect="equal"
        )
    panels[-1].legend(loc="upper right")
    return figure


@picture
def critic_values(flight: pd.DataFrame) -> Figure:
    """What A's critic expects along one rally, beside what A went on to earn."""
    figure = new_figure(4.4)
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    above.plot(flight["value"], color=colour(0), lw=2, label="the critic's value")
    above.plot(flight["earned"], color=GREY, ls="--", label="what followed, discounted")
    above.set(title="A's reward to come")
    below.plot(flight["ball_x"], color=GREY)
    rewarded = flight[flight["reward"] > 0]
    below.plot(rewarded["ball_x"], "o", color=colour(2), label="A is rewarded")
    below.set(title="The ball: below zero is A's side", xlabel="Step")
    figure.legend(loc="outside lower center", ncols=1 if is_narrow() else 3)
    return figure
