"""A study's folder: its stored tables, and what they add up to."""

import html
import itertools
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tennis_lab.display import study_plots
from tennis_lab.display.document import Sentences, Table
from tennis_lab.display.style import Picture
from tennis_lab.errors import RunFolderError, SettingsError, suggestion
from tennis_lab.files import has_stamp, read_json, replacing
from tennis_lab.studies import comparison, statistics, verdicts
from tennis_lab.studies.job import EVALUATED, SUMMARISED
from tennis_lab.training.tables import read_csv

MEASURES = ("seconds", "episodes", "steps")
RUN_COLUMNS = ["arm", "key", "seed", *SUMMARISED, *EVALUATED, "error"]
CURVE_COLUMNS = ["key", "seed", "steps", "episodes", "seconds", "mean_100"]
NUMBERS = {
    "results.csv": [
        *("seed", *MEASURES, *(f"{each}_to_solve" for each in MEASURES)),
        *("mean_100", "best_mean_100", "solved_at", "evaluation"),
    ],
    "curves.csv": CURVE_COLUMNS[1:],
}
NOT_RUN, BAND_POINTS = "not run", 100
MATCHES_FILE, TEAM = "matches.csv", "evaluation_return_"


def run_folder(study: Path, key: str, seed: int) -> Path:
    return study / "runs" / f"{key}-seed{seed}"


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    text = (
        frame.astype(object).map(_inert).convert_dtypes().to_csv(index=False, lineterminator="\r\n")
    )
    with replacing(path) as file:
        # The byte order mark tells Excel that names with accents are UTF-8.
        file.write(text.encode("utf-8-sig"))


def write_tables(folder: Path, plan: dict[str, Any], results: dict[tuple[str, int], Any]) -> None:
    """results.csv and curves.csv, which with study.json are all that a report needs."""
    waiting = {"status": NOT_RUN, "solved": False}
    rows = [
        {
            "arm": arm["name"],
            "key": arm["key"],
            "seed": seed,
            **(results.get((arm["key"], seed)) or waiting),
        }
        for arm in plan["arms"]
        for seed in plan["seeds"]
    ]
    points = [
        {"key": key, "seed": seed, **point}
        for (key, seed), result in results.items()
        for point in (result or {}).get("curve", [])
    ]
    own = tuple(f"{name}_" for name in EVALUATED)  # A game's further figures.
    further = dict.fromkeys(name for row in rows for name in row if name.startswith(own))
    write_csv(pd.DataFrame(rows, columns=[*RUN_COLUMNS, *further]), folder / "results.csv")
    write_csv(pd.DataFrame(points, columns=CURVE_COLUMNS), folder / "curves.csv")


def _with_interval(estimate: list[float], digits: int) -> str:
    def number(value: float) -> str:
        return "not solved" if np.isinf(value) else f"{value:,.{digits}f}"

    value, low, high = estimate
    if np.isnan(value):
        return ""
    bare = np.isnan(low) or np.isinf(low)
    return number(value) if bare else f"{number(value)} ({number(low)} to {number(high)})"


class Study:
    """A study's results. It stands for its folder wherever a path is taken."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        path = self.folder / "study.json"
        self.plan: dict[str, Any] = read_json(path) if path.is_file() else {}
        if not has_stamp(self.plan, "study", path, RunFolderError):
            raise RunFolderError(f"{folder} is not a study's folder: it has no study.json of ours.")
        self.name: str = self.plan["name"]
        self.notes: str = self.plan["notes"]

    def __fspath__(self) -> str:
        return str(self.folder)

    def _read(self, name: str) -> pd.DataFrame:
        """A table with each arm's name as the user gave it, not as it is made safe in the file."""
        table = read_csv(path := self.folder / name, NUMBERS[name], dtype={"key": str})
        keys = {arm["key"] for arm in self.plan["arms"]}
        if "key" not in table or (strange := set(table["key"]) - keys):
            found = f"the key {min(map(str, strange))}" if "key" in table else "no column key"
            raise RunFolderError(
                f"{path} has {found}, and so does not fit study.json. A spreadsheet may have taken "
                "a key for a number. Restore the file, or delete it and run the study again."
            )
        if name == "results.csv" and ("status" not in table or table.get("solved") is None):
            raise RunFolderError(f"{path} lacks the column status or solved.")
        if name == "results.csv" and not table["solved"].isin([True, False]).all():
            raise RunFolderError(f"{path} must have True or False in its column solved.")
        planned = set(itertools.product(keys, self.plan["seeds"]))
        if name == "results.csv" and planned - set(zip(table["key"], table["seed"], strict=True)):
            raise RunFolderError(f"{path} has lost some of the runs that study.json lists.")
        arms = pd.DataFrame(
            [(arm["name"], arm["key"]) for arm in self.plan["arms"]], columns=["arm", "key"]
        )
        distinct = table.drop(columns="arm", errors="ignore")
        if name == "results.csv":  # Arms with equal settings share their runs.
            distinct = distinct.drop_duplicates(["key", "seed"])
        return arms.merge(distinct, on="key")

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each arm and seed."""
        return self._read("results.csv")

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Each run's mean score of 100 episodes, at up to 50 points."""
        return self._read("curves.csv")

    @property
    def matches(self) -> pd.DataFrame:
        """What `cross_play` found: each ordered pair of runs, `learnt` "together" or "apart"."""
        if not (path := self.folder / MATCHES_FILE).exists():
            raise RunFolderError(f"{self.folder} has no matches. Run tennis cross-play on it.")
        table = read_csv(
            path, ["first_seed", "second_seed", "score"], dtype={"first": str, "second": str}
        )
        same = (table["first"] == table["second"]) & (table["first_seed"] == table["second_seed"])
        table.insert(4, "learnt", same.map({True: "together", False: "apart"}))
        names = {arm["key"]: arm["name"] for arm in self.plan["arms"]}
        return table.assign(first=table["first"].map(names), second=table["second"].map(names))

    def plot_matches(self, measure: str | None = None) -> Picture:
        """Of the score, or where teams compete, of the first one's return."""
        matches = self.matches
        if measure is None:
            measure = str(
                matches.filter(like="score_").columns[0] if self.team_columns else "score"
            )
        if measure not in (measures := list(matches.loc[:, "score":].columns)):
            raise SettingsError(f"Unknown measure {measure!r}. {suggestion(measure, measures)}")
        return study_plots.match_table(matches, measure)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each arm. Crashed runs count as unsolved; runs not yet made do not count."""
        rows = []
        for arm, planned in self.runs.groupby("arm", sort=False):
            runs = planned[planned["status"] != NOT_RUN]
            solved = int(runs["solved"].sum())
            row = {"arm": arm, "runs": len(runs), "solved": solved}
            row["crashed"] = int((runs["status"] == "crashed").sum())
            row["not_run"] = len(planned) - len(runs)
            estimates = {"share_solved": statistics.share(solved, len(runs))}
            samples = {
                f"{each}_to_solve": runs[f"{each}_to_solve"].fillna(np.inf) for each in MEASURES
            }
            for name, sample in (samples | {"evaluation": runs["evaluation"].dropna()}).items():
                estimates[f"{name}_median"] = statistics.median_interval(sample)
                estimates[f"{name}_iqm"] = statistics.interquartile_interval(sample)
            for name, estimate in estimates.items():
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
            rows.append(row)
        return pd.DataFrame(rows)

    def measured(self, arm: str, measure: str) -> pd.Series:
        """One figure for each seed of an arm."""
        if measure in comparison.CROSS_PLAY:
            return comparison.with_strangers(self.matches, arm, measure)
        settings = {each["name"]: each["settings"] for each in self.plan["arms"]}
        return comparison.measured(self.runs, arm, measure, settings.get(arm))

    def mean(self, arm: str, measure: str) -> statistics.Estimate:
        """An arm's mean over seeds, and the ends of its 95% interval."""
        return comparison.mean_interval(self.measured(arm, measure))

    def difference(self, arm: str, reference: str, measure: str) -> statistics.Estimate:
        """An arm's mean less another's, and the ends of its 95% interval."""
        return comparison.difference(*(self.measured(x, measure) for x in (arm, reference)))

    def differences(self, reference: str, measure: str = "steps_to_solve") -> pd.DataFrame:
        """Every other arm against one."""
        others = [arm["name"] for arm in self.plan["arms"] if arm["name"] != reference]
        rows = [(arm, *self.difference(arm, reference, measure)) for arm in others]
        return pd.DataFrame(rows, columns=["arm", "difference", "low", "high"])

    def verdicts(self, reference: str | None = None, measure: str | None = None) -> list[str]:
        """For each other arm, a sentence: better than the first, worse, or cannot tell."""
        names = [arm["name"] for arm in self.plan["arms"]]
        reference, measure = reference or names[0], measure or verdicts.main_measure(self)
        return Sentences(
            verdicts.sentence(self, x, reference, measure) for x in names if x != reference
        )

    def verdict(self, arm: str, reference: str, measure: str | None = None) -> list[str]:
        """One of `verdicts`."""
        return Sentences(
            [verdicts.sentence(self, arm, reference, measure or verdicts.main_measure(self))]
        )

    def only(self, *arms: str) -> "Study":
        """The same study, with these arms alone in its tables and curves."""
        for arm in arms:
            self.measured(arm, "mean_100")  # Refuses a name that is none of them.
        part = Study(self.folder)
        part.plan = self.plan | {"arms": [x for x in self.plan["arms"] if x["name"] in arms]}
        part.runs, part.curves = (x[x["arm"].isin(arms)] for x in (self.runs, self.curves))
        return part

    def plot_differences(self, reference: str, measure: str = "steps_to_solve") -> Picture:
        name = verdicts.name_of(self, measure)
        label = f'{name}: difference from "{reference}"'
        return study_plots.differences(self.differences(reference, measure), label)

    def bands(self, against: str = "steps") -> pd.DataFrame:
        """Each arm's mean and median curve, with the median's 95% band from `low` to `high`.

        A run that has stopped keeps its last score.
        """
        _check_measure(against)
        frames = []
        for arm, points in self.curves.groupby("arm", sort=False):
            grid = np.linspace(0, points[against].max(), BAND_POINTS)
            curves = [
                np.interp(grid, run[against], run["mean_100"]) for _, run in points.groupby("seed")
            ]
            median, low, high = statistics.band(np.array(curves))
            band = {"mean": np.mean(curves, axis=0), "median": median, "low": low, "high": high}
            frames.append(pd.DataFrame({"arm": arm, against: grid, **band}))
        return pd.concat(frames) if frames else pd.DataFrame(columns=["arm", against])

    def table(self, statistic: str = "median") -> pd.DataFrame:
        """The summary for reading: each "median" or "iqm", with its interval in brackets."""
        summary = self.summary

        def column(name: str, digits: int, factor: int = 1) -> list[str]:
            estimates = factor * summary[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
            return [_with_interval(estimate, digits) for estimate in estimates.tolist()]

        counts = [
            f"{row['solved']} of " * self.has_goal
            + str(row["runs"])
            + "".join(f", {row[k]} {k.replace('_', ' ')}" for k in ("crashed", "not_run") if row[k])
            for row in summary.to_dict("records")
        ]
        table = {"Arm": list(summary["arm"]), "Solved" if self.has_goal else "Runs": counts}
        if self.has_goal:
            table["% solved"] = column("share_solved", 0, 100)
            for measure in reversed(MEASURES):
                name = f"{measure}_to_solve_{statistic}"
                table[measure.capitalize()] = column(name, int(measure == "seconds"))
        estimate = getattr(
            statistics, "median_interval" if statistic == "median" else "interquartile_interval"
        )
        returns = {
            f"Return of {name.removeprefix(TEAM)}": [
                _with_interval(list(estimate(own.dropna())), 2)
                for _, own in self.runs.groupby("arm", sort=False)[name]
            ]
            for name in self.team_columns
        }
        return pd.DataFrame(
            table | (returns or {"Evaluation": column(f"evaluation_{statistic}", 2)})
        )

    def means(self, measures: dict[str, str]) -> Table:
        """Each arm's mean of some measures, under the titles given, with confidence intervals."""
        names = [arm["name"] for arm in self.plan["arms"]]
        columns = {
            title: [_with_interval(list(self.mean(name, measure)), 2) for name in names]
            for title, measure in measures.items()
        }
        return Table(pd.DataFrame({"Variant": names} | columns))

    @property
    def team_columns(self) -> list[str]:
        """In a competitive game, those of `runs` that hold each team's return."""
        return [str(name) for name in self.runs if str(name).startswith(TEAM)]

    def page_table(self, statistic: str = "median") -> pd.DataFrame:
        names = {"Arm": "Variant", "Evaluation": f"Score of {self.scored_weights} weights"}
        return self.table(statistic).rename(columns=names)

    @property
    def scored_weights(self) -> str:
        """Which the column `evaluation` is of: the "best", the "last", or each as its arm keeps."""
        kinds = {
            "last" if keep == "latest" or (keep == "auto" and self.team_columns) else "best"
            for keep in (arm["settings"].get("keep", "auto") for arm in self.plan["arms"])
        }
        return kinds.pop() if len(kinds) == 1 else "kept"

    @property
    def has_goal(self) -> bool:
        """False once finished runs show that the game has no score at which it is solved."""
        finished = self.runs.dropna(subset="backend")
        return finished.empty or bool(finished["solved_at"].notna().any())

    @property
    def backend(self) -> str:
        return ", ".join(self.runs["backend"].dropna().unique()) or "none yet"

    def plot_curves(self, against: str = "steps") -> Picture:
        threshold = next(iter(self.runs["solved_at"].dropna()), None)
        return study_plots.learning_curves(self.bands(against), against, threshold)

    def plot_seeds(self, measure: str = "seconds") -> Picture:
        _check_measure(measure)
        return study_plots.cost_to_solve(
            self.runs[self.runs["status"] != NOT_RUN], self.summary, measure
        )

    def _caption(self) -> str:
        return (
            "Medians over seeds, with 95% confidence intervals from five seeds up. "
            f"Backend: {self.backend}."
        )

    def __repr__(self) -> str:
        table = self.page_table().to_string(index=False)
        return "\n".join([table, self._caption(), *self.verdicts(), f"Folder: {self.folder}"])

    def _repr_html_(self) -> str:
        return (
            self.page_table().to_html(index=False, border=0)
            + f"<p>{html.escape(self._caption())}</p>"
        )


def _check_measure(name: str) -> None:
    if name not in MEASURES:
        raise SettingsError(f"Unknown measure {name!r}. Choose one of: {', '.join(MEASURES)}.")


def open_study(folder: str | os.PathLike[str]) -> Study:
    """Open a study's folder, finished or not."""
    return Study(folder)
