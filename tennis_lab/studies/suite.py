"""One study over several games: a study of each in a folder of its own, and what they add up to."""

import html
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tennis_lab.display import study_plots
from tennis_lab.display.document import Sentences
from tennis_lab.display.style import Picture
from tennis_lab.errors import SettingsError, UnfairComparisonError, suggestion
from tennis_lab.studies import aggregates, verdicts
from tennis_lab.studies.fairness import compared
from tennis_lab.studies.results import Study, with_interval
from tennis_lab.studies.storage import read_plan

CAPTION = (
    "On each game, the worst run of all scores 0 and the best 1. Intervals are 95% stratified "
    f"bootstrap intervals, from {aggregates.LEAST_SEEDS} seeds up."
)


def _score_in(study: Study) -> str:
    ways = {arm["settings"]["scored_actions"] for arm in study.plan["arms"]}
    return "last_evaluation" if len(ways) == 1 else "greedy_evaluation"


class Suite:
    """`studies` has each game's own. It stands for its folder wherever a path is taken."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, self.plan = Path(folder), read_plan(Path(folder))
        self.name, self.notes, self.arms = self.plan["name"], self.plan["notes"], self.plan["arms"]
        self.studies = {k: Study(self.folder / Path(x).name) for k, x in self.plan["games"].items()}

    def __fspath__(self) -> str:
        return str(self.folder)

    def _joined(self, table: str) -> pd.DataFrame:
        tables = {game: getattr(study, table) for game, study in self.studies.items()}
        return pd.concat(tables, names=["env"]).reset_index(0).reset_index(drop=True)

    @property
    def runs(self) -> pd.DataFrame:
        return self._joined("runs")

    @property
    def summary(self) -> pd.DataFrame:
        return self._joined("summary")

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Each arm's normalised (game, seed) scores. Each rival team counts as one game."""
        rows = []
        for game, study in self.studies.items():
            for measure in verdicts.main_measures(study) if study.teams else [_score_in(study)]:
                try:
                    raw = np.array(compared(study, study.arms, measure).samples)
                except (UnfairComparisonError, ValueError) as error:
                    known = isinstance(error, UnfairComparisonError)
                    raise UnfairComparisonError(
                        f"on {game}, {error if known else 'some runs have no result yet.'}"
                    ) from None
                rows.append((raw - raw.min()) / (np.ptp(raw) or 1))
        return dict(zip(self.arms, np.stack(rows, axis=1), strict=True))

    def _of(self, arm: str) -> np.ndarray:
        if arm not in self.arms:
            raise SettingsError(f"This study has no variant {arm!r}. {suggestion(arm, self.arms)}")
        return self.scores[arm]

    def iqm(self, arm: str) -> Any:
        """The interquartile mean of its normalised scores, and the ends of its interval."""
        return aggregates.estimate(aggregates.interquartile_mean, self._of(arm))

    def probability_of_improvement(self, arm: str, reference: str) -> Any:
        return aggregates.estimate(aggregates.improvement, self._of(arm), self._of(reference))

    def table(self) -> pd.DataFrame:
        first, others = self.arms[0], self.arms[1:]
        chances = [with_interval(self.probability_of_improvement(x, first), 2) for x in others]
        means = [with_interval(self.iqm(arm), 2) for arm in self.arms]
        columns = "Variant", "Interquartile mean", f'Probability of improvement on "{first}"'
        return pd.DataFrame(zip(self.arms, means, ["", *chances], strict=True), columns=columns)

    def profiles(self) -> pd.DataFrame:
        """For each arm, the share of runs whose normalised score reaches each threshold."""
        frames = []
        for arm in self.arms:
            share, low, high = aggregates.profile_band(self._of(arm))
            frames.append(
                pd.DataFrame(
                    {
                        "arm": arm,
                        "score": aggregates.THRESHOLDS,
                        "share": share,
                        "low": low,
                        "high": high,
                    }
                )
            )
        return pd.concat(frames)

    def plot_profiles(self) -> Picture:
        bands = self.profiles().rename(columns={"share": "median"})
        return study_plots.curves(
            {"": bands},
            "normalised score",
            "Performance profile: the share of runs that reach a score",
        )

    def sentences(self, reference: str | None = None) -> list[tuple[str, str]]:
        reference, found, iqm = reference or self.arms[0], [], aggregates.interquartile_mean
        for arm in (x for x in self.arms if x != reference):
            try:
                both = self._of(arm), self._of(reference)
            except UnfairComparisonError as reason:
                found.append((f'No verdict on "{arm}" against "{reference}":', str(reason)))
                continue
            gap = _, low, high = aggregates.estimate(lambda x, y: iqm(x) - iqm(y), *both)
            role = f" over {len(self.studies)} games"
            found.append(
                (
                    verdicts.headline(arm, reference, int(low > 0) - int(high < 0), role),
                    f"Interquartile mean of normalised scores: {iqm(both[0]):.2f} against "
                    f"{iqm(both[1]):.2f}, a difference of "
                    f"{with_interval(gap, 2)}. The probability of "
                    "improvement is "
                    f"{with_interval(self.probability_of_improvement(arm, reference), 2)}. "
                    "On each game, all had equal steps, one choice of "
                    "weights and one way of acting.",
                )
            )
        return found

    def verdicts(self, reference: str | None = None) -> list[str]:
        return Sentences(map(" ".join, self.sentences(reference)))

    def __repr__(self) -> str:
        try:
            lines = [self.table().to_string(index=False), CAPTION, *self.verdicts()]
        except UnfairComparisonError as reason:
            lines = [f"No scores over all the games: {reason}"]
        each = [f"{game}\n{study!r}\n" for game, study in self.studies.items()]
        return "\n".join([*each, *lines, f"Folder: {self.folder}"])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def open_study(folder: str | os.PathLike[str]) -> Any:
    """Open a study's folder, finished or not."""
    return (Suite if "games" in read_plan(Path(folder)) else Study)(folder)
