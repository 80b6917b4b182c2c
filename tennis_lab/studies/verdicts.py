"""What a study says of each variant against the first, in words."""

import math
from typing import TYPE_CHECKING

import numpy as np

from tennis_lab.studies import comparison

if TYPE_CHECKING:
    from tennis_lab.studies.results import Study

MEASURE_NAMES = {
    "steps_to_solve": "steps to solve",
    "episodes_to_solve": "episodes to solve",
    "seconds_to_solve": "seconds to solve",
    "mean_100": "final training score",
    "best_mean_100": "highest training score",
    "share_kept": "share of the highest training score that is kept at the end",
    "cross_play_first": "return of the first agent or team, with strangers",
    "cross_play_others": "return of the other agents, with strangers",
    "last_evaluation": "score of the last weights",
}
# A difference of this many standard errors is found, at the 95% level, 4 times in 5.
STANDARD_ERRORS = 2.8
MOST_SEEDS = 1000


def main_measure(study: "Study") -> str:
    """Steps, where the runs race to a solve. Seconds would depend on what else the machine did."""
    settings = [arm["settings"] for arm in study.plan["arms"]]
    racing = all(x["stop_when_solved"] and x.get("target_score") is None for x in settings)
    if racing and study.runs["solved"].any():
        return "steps_to_solve"
    return "mean_100" if study.has_goal else [*study.team_columns, "evaluation"][0]


def name_of(study: "Study", measure: str) -> str:
    if measure == "evaluation":
        return f"score of the {study.scored_weights} weights"
    unlisted = measure.replace("evaluation_return_", "return of ").removeprefix("evaluation_")
    return MEASURE_NAMES.get(measure, unlisted)


def _seeds_needed(first: np.ndarray, second: np.ndarray) -> str:
    gap, variance = abs(first.mean() - second.mean()), first.var(ddof=1) + second.var(ddof=1)
    if gap**2 * MOST_SEEDS <= STANDARD_ERRORS**2 * variance:
        return f"A difference this small would take more than {MOST_SEEDS:,} seeds to show."
    seeds = max(math.ceil(STANDARD_ERRORS**2 * variance / gap**2) + 1, len(first) + 2)
    return f"If that difference is real, roughly {float(f'{seeds:.2g}'):.0f} seeds would show it."


def sentence(study: "Study", arm: str, reference: str, measure: str) -> str:
    first, second = (study.measured(x, measure).to_numpy(float) for x in (arm, reference))
    doubt = f'Cannot tell whether "{arm}" is better than "{reference}"'
    if not (len(first) and len(second)) or np.isnan([*first, *second]).any():
        return f"{doubt}: some of their runs have crashed, or have no result yet."
    value, low, high = comparison.difference(first, second)
    form = ",.0f" if max(abs(first.mean()), abs(second.mean())) >= 100 else ".3g"
    name, seeds = name_of(study, measure), min(len(first), len(second))
    means = f"Mean {name}: {first.mean():{form}} against {second.mean():{form}}"
    if np.isnan(low):
        return f"{doubt}, {'from one seed' if seeds < 2 else 'as no seed differs'}. {means}."
    evidence = (
        f"{means}, a difference of {value:+{form}} (95% confidence interval {low:+{form}} to "
        f"{high:+{form}}, {seeds} seeds)."
    )
    if low <= 0 <= high:
        return f"{doubt}. {evidence} {_seeds_needed(first, second)}"
    # One team's gain may be the other's loss, and a game's own metric may be good or bad.
    if measure.startswith(("evaluation_", "last_evaluation_")):
        return f'"{arm}" differs from "{reference}". {evidence}'
    better = (value < 0) == (measure in (*comparison.COSTS, "fall"))
    return f'"{arm}" is {"better" if better else "worse"} than "{reference}". {evidence}'
