"""A study's stored tables, and what they add up to."""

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
from tennis_lab.envs.labels import agents_named
from tennis_lab.errors import RunFolderError, SettingsError, UnfairComparisonError, suggestion
from tennis_lab.studies import comparison, statistics, verdicts
from tennis_lab.studies.fairness import COSTS, UNITS, compared
from tennis_lab.studies.storage import MATCHES_FILE, NOT_RUN, NUMBERS, read_plan
from tennis_lab.training.tables import read_csv

SCORES = ("mean_100", "best_mean_100", "fall", "share_kept")
BAND_POINTS = 100
MOST_FOR_ALL_PAIRS, OPPONENT_SEEDS = 60, 3
TEAM = "evaluation_return_"


def panels_in(table: pd.DataFrame, score: str) -> dict[str, str]:
    """Each team's column under its title. The mean of rivals' returns says nothing."""
    teams = {
        f"Return of {x.removeprefix('return_')}": x for x in table.filter(regex="^return_").columns
    }
    return teams or {"": score}


def with_interval(estimate: Any, digits: int) -> str:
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
        self.plan = read_plan(self.folder)
        self.name: str = self.plan["name"]
        self.notes: str = self.plan["notes"]

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def arms(self) -> list[str]:
        return [arm["name"] for arm in self.plan["arms"]]

    def _csv(self, name: str, numbers: list[str]) -> pd.DataFrame:
        game = self.plan["arms"][0].get("game", {})
        named = [
            *(x["name"] for x in game.get("agents", ())),
            *(game.get("teams") or "").split(";"),
            "A",
            "B",
        ]
        prefixes = [
            "score_",
            *(f"{x}return_" for x in ("", "evaluation_", "last_evaluation_", "mean_test_")),
        ]
        own = [prefix + name for prefix in prefixes for name in named]
        table = read_csv(self.folder / name, numbers, own, text=("key", "first", "second", "team"))
        words = [x for x in ("key", "first", "second", "status", "solved") if x in table]
        return table.assign(**{x: table[x].astype(str).str.strip().str.lower() for x in words})

    def _read(self, name: str) -> pd.DataFrame:
        """In the plan's order, with each arm's name as given and not as made safe in the file."""
        table, path = self._csv(name, NUMBERS[name]), self.folder / name
        keys = {arm["key"] for arm in self.plan["arms"]}
        if "key" not in table or (strange := set(table["key"]) - keys):
            found = f"the key {min(map(str, strange))}" if "key" in table else "no column key"
            raise RunFolderError(
                f"{path} has {found}, and so does not fit study.json. A spreadsheet may have taken "
                "a key for a number. Restore the file, or delete it and run the study again."
            )
        order = ["seed", "steps"][: 1 + (name != "results.csv")]
        # Arms with equal settings share their runs.
        table = table.drop(columns="arm", errors="ignore").drop_duplicates(["key", *order])
        places = {seed: place for place, seed in enumerate(self.plan["seeds"])}
        table = table.sort_values(order, key=lambda x: x.map(places) if x.name == "seed" else x)
        return (
            pd.DataFrame(self.plan["arms"])[["name", "key"]]
            .rename(columns={"name": "arm"})
            .merge(table, on="key")
        )

    def _refuse_filtered(self, name: str, filtered: Any) -> None:
        if filtered:
            raise RunFolderError(
                f"{self.folder / name} has lost some of its rows. "
                "Restore it, or run the study again."
            )

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each arm and seed."""
        runs = self._read("results.csv")
        if "status" not in runs or not set(runs.get("solved", [None])) <= {"true", "false"}:
            raise RunFolderError(
                f"{self.folder / 'results.csv'} must have a column status, "
                "and True or False in its column solved."
            )
        planned = set(itertools.product(self.arms, self.plan["seeds"]))
        self._refuse_filtered(
            "results.csv", planned - set(zip(runs["arm"], runs["seed"], strict=True))
        )
        return runs.assign(solved=runs["solved"] == "true")

    def runs_of(self, arm: str) -> pd.DataFrame:
        """Those that have been made."""
        if arm not in self.arms:
            raise SettingsError(f"This study has no variant {arm!r}. {suggestion(arm, self.arms)}")
        return self.runs[(self.runs["arm"] == arm) & (self.runs["status"] != NOT_RUN)]

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Each run's mean score of 100 episodes, or each team's return, at up to 50 points."""
        curves, runs = self._read("curves.csv"), self.runs.set_index(["arm", "seed"])
        written = runs.get("curve_points", runs["steps"] * np.nan).fillna(
            (runs["episodes"] > 0) * 1
        )
        found = curves.groupby(["arm", "seed"]).size().reindex(runs.index, fill_value=0)
        self._refuse_filtered("curves.csv", (found < written).any())
        return curves

    @cached_property
    def tests(self) -> pd.DataFrame:
        """Each run's scores without noise, every `test_every` steps."""
        if "mean_test" not in self.runs:
            raise SettingsError("This study has no tests. Run it with the setting test_every.")
        tests, runs = self._read("tests.csv"), self.runs.set_index(["arm", "seed"])
        means = tests.groupby(["arm", "seed"])["score"].mean().reindex(runs.index)
        self._refuse_filtered(
            "tests.csv", not np.allclose(means, runs["mean_test"], 0, 0.006, True)
        )
        return tests

    @cached_property
    def matches(self) -> pd.DataFrame:
        """What `cross_play` found: each ordered pair of runs, `learnt` "together" or "apart"."""
        advice = f"Run tennis cross-play on {self.folder.name}."
        if not (self.folder / MATCHES_FILE).exists():
            raise UnfairComparisonError(f"they have played no cross-play. {advice}")
        table = self._csv(MATCHES_FILE, ["first_seed", "second_seed", "score"])
        keys = {arm["key"] for arm in read_plan(self.folder)["arms"]}
        sides = ("first", "second")
        played = {run for x in sides for run in zip(table[x], table[f"{x}_seed"], strict=True)}
        made = self.runs[self.runs["key"].isin(table["first"]) & self.runs["steps"].notna()]
        is_current = all(key in keys and seed in self.plan["seeds"] for key, seed in played)
        if (
            not is_current
            or set(zip(made["key"], made["seed"], strict=True)) - played
            or table.empty
        ):
            raise UnfairComparisonError(f"their cross-play is not of the present runs. {advice}")
        turns = table["team"].nunique() if "team" in table else 1
        self._refuse_filtered(
            MATCHES_FILE, len(table) < turns * len(pairs_of(sorted(played), self.plan["seeds"]))
        )
        return self.named(table)

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """Matches in the plan's order, with each arm's name in place of its key."""
        names = {arm["key"]: arm["name"] for arm in read_plan(self.folder)["arms"]}
        same = (table["first"] == table["second"]) & (table["first_seed"] == table["second_seed"])
        table.insert(4, "learnt", same.map({True: "together", False: "apart"}))
        places = {key: place for place, key in enumerate(names)}
        table = table.sort_values(
            list(table.columns[:4]),
            key=lambda x: x if "seed" in str(x.name) else x.map(places),
            ignore_index=True,
        )
        return table.assign(first=table["first"].map(names), second=table["second"].map(names))

    def plot_matches(self, measure: str | None = None) -> Picture:
        """Of the score, or where teams compete, of the first one's return."""
        matches = self.matches
        if "team" in matches:
            matches = matches[matches["team"] == self.teams[0]]
        if measure is None:
            measure = self._team_columns(self.teams[0])[0] if self.has_rivals else "score"
        if measure not in (measures := list(matches.loc[:, "score":].columns)):
            raise SettingsError(f"Unknown measure {measure!r}. {suggestion(measure, measures)}")
        # The plot shows only the arms at hand, though the others remain their opponents.
        return study_plots.match_table(
            matches[matches[["first", "second"]].isin(self.arms).all(axis=1)], measure
        )

    def _team_columns(self, team: str) -> list[str]:
        names = [x.removeprefix("score_") for x in self.matches.filter(regex="^score_").columns]
        return [f"score_{names[i]}" for i in agents_named(team, names, "teams")]

    def _with_strangers(self, arm: str, side: str) -> pd.Series:
        """Each seed's mean return on one side, against the runs that every other run has met."""
        matches, teams = self.matches, self.teams if self.has_rivals else []
        if not teams:
            first, *others = (
                x.removeprefix("score_") for x in matches.filter(regex="^score_").columns
            )
            teams = [first, ",".join(others)]
        team = {"first": teams[0], "others": teams[-1]}.get(side if side not in teams else "", side)
        own, other = (
            ("first", "second") if "team" in matches or team == teams[0] else ("second", "first")
        )
        matches = matches[matches["team"] == team] if "team" in matches else matches
        returns = matches.assign(value=matches[self._team_columns(team)].mean(axis=1))
        key = next(x["key"] for x in self.plan["arms"] if x["name"] == arm)
        namesakes = [x["name"] for x in read_plan(self.folder)["arms"] if x["key"] == key]
        table = returns.pivot_table("value", [own, f"{own}_seed"], [other, f"{other}_seed"]).dropna(
            axis=1
        )
        rows = table[table.index.get_level_values(0).isin(namesakes)].droplevel(0)
        strangers = rows.index.to_numpy()[:, None] != rows.columns.get_level_values(1).to_numpy()
        if not strangers.any():
            raise UnfairComparisonError(f"{arm!r} has had no cross-play with another seed.")
        return rows.where(strangers).mean(axis=1)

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
                f"{each}_to_solve": runs[f"{each}_to_solve"].fillna(np.inf) for each in UNITS
            }
            for name, sample in (samples | {"evaluation": runs["evaluation"].dropna()}).items():
                estimates[f"{name}_median"] = statistics.median_interval(sample)
                estimates[f"{name}_iqm"] = statistics.interquartile_interval(sample)
            for name, estimate in estimates.items():
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
            rows.append(row)
        return pd.DataFrame(rows)

    def measured(self, arm: str, measure: str) -> pd.Series:
        """One figure for each seed of an arm. The cost of a run that did not solve is infinite."""
        runs, sides = self.runs_of(arm), ["first", "others", *self.teams * self.has_rivals]
        scored = runs.filter(regex="^(last_|greedy_)?evaluation(?!_actions)|^mean_test")
        measures = [*COSTS, "solved", *SCORES, *scored, *(f"cross_play_{x}" for x in sides)]
        if measure not in measures:
            raise SettingsError(
                f"Unknown measure {measure!r}. Choose one of: {', '.join(map(str, measures))}."
            )
        if measure.startswith("cross_play_"):
            return self._with_strangers(arm, measure.removeprefix("cross_play_"))
        if measure in ("fall", "share_kept"):
            last, highest = runs["mean_100"], runs["best_mean_100"]
            return highest - last if measure == "fall" else last / highest
        return runs[measure].astype(float).fillna(np.inf if measure in COSTS else np.nan)

    def scores_at(self, arm: str, steps: float) -> np.ndarray:
        """Each seed's mean of 100 episodes, after so many steps."""
        runs = self.curves[self.curves["arm"] == arm].groupby("seed", sort=False)
        return np.array([np.interp(steps, run["steps"], run["mean_100"]) for _, run in runs])

    def mean(self, arm: str, measure: str) -> statistics.Estimate:
        """An arm's mean over seeds, and the ends of its 95% interval."""
        values = self.measured(arm, measure)
        if measure == "solved":
            return statistics.share(int(values.sum()), len(values))
        return comparison.mean_interval(values)

    def difference(self, arm: str, reference: str, measure: str) -> statistics.Estimate:
        """An arm's mean less another's, and the ends of its 95% interval, if that is fair."""
        try:
            samples = compared(self, [arm, reference], measure).samples
        except UnfairComparisonError as reason:
            raise UnfairComparisonError(
                f"{arm!r} and {reference!r} cannot be compared: {reason}"
            ) from None
        if self.runs_of(arm)["key"].iloc[0] == self.runs_of(reference)["key"].iloc[0]:
            return 0.0, 0.0, 0.0  # They are the very same runs.
        if measure == "solved":
            return comparison.share_difference(*samples)
        return (comparison.cost_difference if measure in COSTS else comparison.difference)(*samples)

    def differences(self, reference: str, measure: str = "steps_to_solve") -> pd.DataFrame:
        """Every other arm against one. Where there is no number, `note` says why."""
        rows = []
        for arm in (name for name in self.arms if name != reference):
            try:
                estimate = self.difference(arm, reference, measure)
            except UnfairComparisonError:
                rows.append((arm, np.nan, np.nan, np.nan, "no fair comparison"))
            else:
                counts = (
                    verdicts.solved_count(self.measured(x, measure).to_numpy())
                    for x in (arm, reference)
                )
                rows.append(
                    (
                        arm,
                        *estimate,
                        "" if np.isfinite(estimate[0]) else f"solved {' against '.join(counts)}",
                    )
                )
        return pd.DataFrame(rows, columns=["arm", "difference", "low", "high", "note"])

    def sentences(
        self, reference: str | None = None, measure: str | None = None
    ) -> list[tuple[str, str]]:
        reference = reference or self.arms[0]
        measures = [measure] if measure else verdicts.main_measures(self)
        others = [arm for arm in self.arms if arm != reference]
        return [verdicts.sentences(self, x, reference, y) for x in others for y in measures]

    def verdicts(self, reference: str | None = None, measure: str | None = None) -> list[str]:
        """For each other arm, and each team: better than the first, worse, or cannot tell."""
        return Sentences(map(" ".join, self.sentences(reference, measure)))

    def verdict(self, arm: str, reference: str, measure: str | None = None) -> list[str]:
        """Those of `verdicts` that are about one arm."""
        measures = [measure] if measure else verdicts.main_measures(self.only(arm, reference))
        return Sentences(" ".join(verdicts.sentences(self, arm, reference, x)) for x in measures)

    def only(self, *arms: str) -> "Study":
        """The same study, with these arms alone in its tables and curves."""
        for arm in arms:
            self.runs_of(arm)  # Refuses a name that is none of them.
        part = Study(self.folder)
        part.plan = self.plan | {"arms": [x for x in self.plan["arms"] if x["name"] in arms]}
        part.runs, part.curves = (x[x["arm"].isin(arms)] for x in (self.runs, self.curves))
        if "mean_test" in self.runs:
            part.tests = self.tests[self.tests["arm"].isin(arms)]
        return part

    def plot_differences(self, reference: str, measure: str = "steps_to_solve") -> Picture:
        name = verdicts.name_of(self, measure)
        label = f'{name}: difference from "{reference}"'
        return study_plots.differences(self.differences(reference, measure), label)

    def bands(self, against: str = "steps", column: str = "mean_100") -> pd.DataFrame:
        """Each arm's mean and median curve, with the median's 95% band from `low` to `high`.

        It begins once every run has had an episode for each copy of its game. A run that has
        stopped keeps its last score.
        """
        _check_measure(against)
        envs = self.curves["arm"].map({x["name"]: x["settings"]["envs"] for x in self.plan["arms"]})
        most = self.curves.groupby(["arm", "seed"])["episodes"].transform("max")
        return _bands(
            self.curves[self.curves["episodes"] >= np.minimum(envs, most)], against, column
        )

    def table(self, statistic: str = "median") -> pd.DataFrame:
        """The summary for reading: each "median" or "iqm", with its interval in brackets."""
        summary = self.summary

        def column(name: str, digits: int, factor: int = 1) -> list[str]:
            estimates = factor * summary[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
            return [with_interval(estimate, digits) for estimate in estimates.tolist()]

        counts = [
            f"{row['solved']} of " * self.has_goal
            + str(row["runs"])
            + "".join(f", {row[k]} {k.replace('_', ' ')}" for k in ("crashed", "not_run") if row[k])
            for row in summary.to_dict("records")
        ]
        table = {"Arm": list(summary["arm"]), "Solved" if self.has_goal else "Runs": counts}
        if self.has_goal:
            table["% solved"] = column("share_solved", 0, 100)
            for measure in UNITS:
                name = f"{measure}_to_solve_{statistic}"
                table[measure.capitalize()] = column(name, int(measure == "seconds"))
        estimate = getattr(
            statistics, "median_interval" if statistic == "median" else "interquartile_interval"
        )
        returns, measures = {}, verdicts.main_measures(self)
        if "script" in self.plan:
            scores = (self.measured(arm, "mean_100").dropna() for arm in self.arms)
            returns["Final training score"] = [with_interval(estimate(x), 3) for x in scores]
        for team, measure in zip(self.teams, measures, strict=False):
            try:
                samples = [self.measured(arm, measure) for arm in self.arms]
                title = f"Return of {team}"
            except UnfairComparisonError:
                samples = [self.measured(arm, TEAM + team) for arm in self.arms]
                title = f"Return of {team} in self-play"
            returns[title] = [with_interval(estimate(x.dropna()), 2) for x in samples]
        return pd.DataFrame(
            table | (returns or {"Evaluation": column(f"evaluation_{statistic}", 2)})
        )

    def means(self, measures: dict[str, str]) -> Table:
        """Each arm's mean of some measures, under the titles given, with confidence intervals."""
        names = [arm["name"] for arm in self.plan["arms"]]
        columns = {
            title: [with_interval(list(self.mean(name, measure)), 2) for name in names]
            for title, measure in measures.items()
        }
        return Table(pd.DataFrame({"Variant": names} | columns))

    @property
    def teams(self) -> list[str]:
        """Those that have returns of their own: rivals, or any that played fixed opponents."""
        return [str(x).removeprefix(TEAM) for x in self.runs if str(x).startswith(TEAM)]

    @property
    def has_rivals(self) -> bool:
        return bool(self.teams) and any(
            (x.get("game") or {}).get("teams") != "*" for x in self.plan["arms"]
        )

    def kept_by(self, settings: dict[str, Any]) -> str:
        """Which weights the column `evaluation` is of, for an arm with these settings."""
        keep = settings.get("keep", "auto")
        in_self_play = self.has_rivals and not settings.get("opponents")
        return "last" if keep == "latest" or (keep == "auto" and in_self_play) else "best"

    def page_table(self, statistic: str = "median") -> pd.DataFrame:
        names = {"Arm": "Variant", "Evaluation": f"Score of {self.scored_weights} weights"}
        return self.table(statistic).rename(columns=names)

    @property
    def scored_weights(self) -> str:
        kinds = {self.kept_by(arm["settings"]) for arm in self.plan["arms"]}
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
        panels = {k: self.bands(against, x) for k, x in panels_in(self.curves, "mean_100").items()}
        played = " of self-play" * self.has_rivals
        title = f"Mean of the last 100 episodes{played}: the median over seeds"
        return study_plots.curves(panels, against, title, self.solved_at)

    def plot_tests(self) -> Picture:
        panels = {
            k: _bands(self.tests, "steps", x) for k, x in panels_in(self.tests, "score").items()
        }
        return study_plots.curves(
            panels,
            "steps",
            "Tests during training: the median over seeds",
            self.solved_at,
        )

    @property
    def solved_at(self) -> float | None:
        return next(iter(self.runs["solved_at"].dropna()), None)

    def plot_seeds(self, measure: str = "seconds") -> Picture:
        _check_measure(measure)
        return study_plots.cost_to_solve(
            self.runs[self.runs["status"] != NOT_RUN], self.summary, measure
        )

    def _caption(self) -> str:
        return (
            "Medians over seeds, with 95% confidence intervals from five seeds up. "
            + "Teams are scored against common opponents, unless it says self-play. "
            * self.has_rivals
            + f"Game: {self.plan['env']}. Backend: {self.backend}."
        )

    def __repr__(self) -> str:
        table, count = self.page_table().to_string(index=False), self.plan.get("reused")
        reused = [f"Reused {count} of its runs from before."] * bool(count)
        return "\n".join(
            [table, self._caption(), *self.verdicts(), *reused, f"Folder: {self.folder}"]
        )

    def _repr_html_(self) -> str:
        return (
            self.page_table().to_html(index=False, border=0)
            + f"<p>{html.escape(self._caption())}</p>"
        )


def _bands(points: pd.DataFrame, against: str, column: str) -> pd.DataFrame:
    frames = []
    for arm, own in points.dropna(subset=column).groupby("arm", sort=False):
        runs = own.groupby("seed")
        grid = np.linspace(runs[against].min().max(), own[against].max(), BAND_POINTS)
        curves = np.array([np.interp(grid, run[against], run[column]) for _, run in runs])
        median, low, high = statistics.band(curves)
        band = {"mean": curves.mean(axis=0), "median": median, "low": low, "high": high}
        frames.append(pd.DataFrame({"arm": arm, against: grid, **band}))
    return pd.concat(frames) if frames else pd.DataFrame(columns=["arm", against])


def pairs_of(runs: list[tuple[str, int]], seeds: list[int]) -> list[Any]:
    """Those that cross-play plays. Among many runs, a few seeds are everyone's opponents."""
    common = set(seeds if len(runs) <= MOST_FOR_ALL_PAIRS else seeds[:OPPONENT_SEEDS])
    return [(x, y) for x, y in itertools.product(runs, repeat=2) if {x[1], y[1]} & common]


def _check_measure(name: str) -> None:
    if name not in UNITS:
        raise SettingsError(f"Unknown measure {name!r}. Choose one of: {', '.join(UNITS)}.")
