"""`tune`: search settings with Optuna, then confirm the winner on seeds that it has not met."""

import dataclasses
import json
import math
import os
import shlex
import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tennis_lab.envs.registry import EnvSource, Source
from tennis_lab.errors import (
    ON_COMMAND_LINE,
    RunFolderError,
    SettingsError,
    TennisError,
    UnfairComparisonError,
    argument,
    import_extra,
)
from tennis_lab.files import check_replaceable, sole_writer, write_outputs
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.registry import ALGORITHMS
from tennis_lab.recipes.catalogue import RecipeSource, find_recipe
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.recipes.spelling import leaving_out, overridden
from tennis_lab.recipes.toml_files import known_keys, read_toml
from tennis_lab.studies.fairness import SETTINGS, UNITS, check_settings
from tennis_lab.studies.identity import check_known_unchanged
from tennis_lab.studies.job import Job, read_result
from tennis_lab.studies.plan import MAX_RUNS, beside, make_variants, with_files_beside
from tennis_lab.studies.results import TEAM, Study
from tennis_lab.studies.runner import announce, default_folder, study
from tennis_lab.studies.search_space import Dimension, corners, read_space
from tennis_lab.studies.storage import run_folder, write_csv
from tennis_lab.studies.workers import Workers, make_workers
from tennis_lab.training.assembly import RunCode
from tennis_lab.training.bars import progress_bar
from tennis_lab.values import read_value

OBJECTIVES = (*UNITS, "evaluation")
FIRST_FRESH_SEED = 1000
UNLIMITED = 1e9
IN_PYTHON = "code that has no flag"
DEFAULTS = {"trials": 30, "seeds": 3, "confirm": 10, "objective": "steps"}
FILE_KEYS = (*DEFAULTS, "name", "env", "recipe", "settings", "search", *Parts._fields)


@dataclass(frozen=True)
class Tuning:
    """Every trial, the winner's changes, its recipe file, and its study on fresh seeds."""

    trials: pd.DataFrame
    winner: dict[str, Any]
    recipe_file: Path
    confirmation: Study
    flags: tuple[str, ...] = ()  # What `tennis train` needs beside the recipe, such as the game.

    def __repr__(self) -> str:
        states = self.trials["state"].str.lower().value_counts()
        counts = ", ".join(f"{count} {state}" for state, count in states.items())
        command = shlex.join(["tennis", "train", *self.flags, "--recipe", str(self.recipe_file)])
        if not ON_COMMAND_LINE.get() and IN_PYTHON not in self.flags:
            pairs = zip(self.flags[::2], self.flags[1::2], strict=True)
            given = [argument(flag[2:].replace("-", "_"), value) for flag, value in pairs]
            given.append(argument("recipe", str(self.recipe_file)))
            command = f"tennis_lab.train({', '.join(given)})"
        in_python = f"tennis_lab.train, with your own code and recipe={str(self.recipe_file)!r}"
        return (
            f"Trials: {counts}. Winner: {self.winner}\nOn fresh seeds:\n{self.confirmation!r}\n"
            f"Train with it: {in_python if IN_PYTHON in self.flags else command}"
        )


def run_cost(result: dict[str, Any], objective: str, budget: float | None = None) -> float:
    """Lower is better. An unsolved run costs more than any solved one, and less the closer it came.

    `budget` is the most that a run may spend in the objective's own unit, where that is limited.
    """
    if result["status"] in ("crashed", "diverged"):
        return math.inf
    if objective == "evaluation":
        return math.inf if result["evaluation"] is None else -result["evaluation"]
    if result["solved"]:
        return result[f"{objective}_to_solve"]
    if (goal := result["solved_at"]) is None:
        raise SettingsError(
            f"This game has no solving score. Use {argument('objective', 'evaluation')}."
        )
    means = [result.get("best_mean_100"), result.get("mean_100"), goal - UNLIMITED]
    shortfall = max(goal - next(x for x in means if x is not None), 0) / (abs(goal) or 1)
    factor = 2 + shortfall if shortfall <= 1 else 3 + math.log(shortfall)
    return factor * max(result[objective], budget or UNLIMITED)


@dataclass
class Objective:
    """A trial's mean cost over its seeds, reported after each so that it can be pruned."""

    recipe: Recipe
    code: RunCode
    space: dict[str, Dimension]
    options: dict[str, Any]
    folder: Path
    pool: Workers

    def __call__(self, trial: Any, changes: dict[str, Any]) -> float:
        try:
            recipe = self.recipe.changed(changes)
        except SettingsError as error:  # Values that are each possible, but not together.
            trial.set_user_attr("error", str(error))
            return math.inf
        costs = []
        for seed in range(self.options["seeds"]):
            where = run_folder(self.folder, f"trial{trial.number}", seed)
            self.pool.run(Job(recipe, seed, self.code, None), where)
            result = read_result(where)
            if result is None:
                raise KeyboardInterrupt
            if result.get("error", "").startswith(("OSError", "PermissionError")):
                raise TennisError(
                    f"{result['error']}. Once that is mended, the same search goes on."
                )
            if recipe.opponents.policy is None and any(x.startswith(TEAM) for x in result):
                raise _without_opponents()
            objective = self.options["objective"]
            costs.append(run_cost(result, objective, recipe.settings.get(f"max_{objective}")))
            if math.isinf(costs[-1]):
                trial.set_user_attr("error", result.get("error", "A loss became NaN."))
                return math.inf
            trial.report(sum(costs) / len(costs), seed)
            if seed + 1 < self.options["seeds"] and trial.should_prune():
                raise import_extra("optuna", "tune").TrialPruned
        return sum(costs) / len(costs)


def _without_opponents() -> SettingsError:
    return SettingsError(
        f"Rivals cannot be tuned by self-play. Give {argument('opponents', 'WEIGHTS')} to score "
        f"them against, with {argument('objective', 'evaluation')}."
    )


def tune(
    file: str | os.PathLike[str] | None = None,
    *,
    env: EnvSource | None = None,
    recipe: RecipeSource | None = None,
    search: dict[str, Any] | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    confirm: int | None = None,
    objective: str | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    reuse: bool = False,
    **settings: Any,
) -> Tuning:
    """Search until `out` holds `trials` trials of `seeds` seeds each. Arguments override `file`.

    The winner and the recipe that it came from are then run on `confirm` seeds from 1,000 up.
    `reuse` is as in `study`.
    """
    stored = read_toml(Path(file), FILE_KEYS) if file else {}
    given = {"trials": trials, "seeds": seeds, "confirm": confirm, "objective": objective}
    options = _options(DEFAULTS | stored | {k: v for k, v in given.items() if v is not None})
    if file and "recipe" in stored:
        recipe = recipe or beside(Path(file), stored["recipe"])
    limits = known_keys(stored.get("settings", {}), None, "settings")
    limits |= {name: stored[name] for name in stored.keys() & Parts._fields}
    limits = overridden(
        leaving_out(with_files_beside(Path(file or ""), limits), search or {}), settings
    )
    ranges = known_keys(stored.get("search", {}), None, "search")
    ranges = overridden(leaving_out(ranges, settings), search or {})
    if both := limits.keys() - leaving_out(limits, ranges).keys():
        raise SettingsError(f"{min(both)} is searched, and is also set for every run. Drop one.")
    if options["objective"] == "evaluation":  # So that every trial has equal steps.
        limits = overridden(leaving_out({"stop_when_solved": False}, ranges), limits)
    (variant,) = make_variants(env or stored.get("env"), recipe, limits, {}, {}, 1)
    start, parts = variant.recipe, variant.recipe.parts.given
    space = read_space(ranges, start)
    try:
        check_settings([x.settings for x in corners(space, start)], SETTINGS, "how they are judged")
    except UnfairComparisonError as reason:
        raise SettingsError(
            f"Such trials cannot be compared: {str(reason).partition('. For')[0]}."
        ) from None
    if options["objective"] == "evaluation" and (
        other := [x for x in ("max_episodes", "max_seconds", "target_score") if limits.get(x)]
    ):
        raise SettingsError(
            f"With {argument(other[0])}, trials would be scored after unequal training. "
            f"Limit them by {argument('max_steps')} alone."
        )
    if start.game.spec.has_rivals and start.opponents.policy is None:
        raise _without_opponents()
    announce([variant], corners(space, start))
    folder = (
        Path(out) if out else default_folder(str(stored.get("name", Path(file or "tuning").stem)))
    )

    import_extra("tomli_w", "tune")
    check_replaceable(folder / "recipe.toml")
    if not (folder / "search.db").exists():
        check_replaceable(folder / "trials.csv")
    elif not reuse:
        check_known_unchanged(start.given_game, folder)
    folder.mkdir(parents=True, exist_ok=True)
    with sole_writer(folder), _database_errors(folder):
        question = [variant.key, space, options["seeds"], options["objective"]]
        record = _open_search(folder, json.dumps(question, sort_keys=True))
        pool = make_workers(workers, ray, variant.code)
        try:
            objective_of = Objective(start, variant.code, space, options, folder, pool)
            _search(record, objective_of, options["trials"], progress)
        finally:
            pool.close()
            write_csv(record.trials_dataframe(), folder / "trials.csv")
        winner = start.read(_winner(record))
        # The limits of the search stay out of the recipe, unless they change the learner.
        usual = start.game.spec.default_recipe
        tuned = dataclasses.replace(
            find_recipe(recipe or usual, usual, parts), learner=start.learner
        )
        about_game = {k: start.settings[k] for k in ("episode_steps", "teams", "solved_at")}
        _save_recipe(tuned.changed(about_game | winner), folder / "recipe.toml")
        confirmation = study(
            env=start.given_game,
            recipes=start,
            arms={"winner": winner, start.name: {}},
            seeds=range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + options["confirm"]),
            name="The winner of the search, on fresh seeds",
            out=folder / "confirmation",
            workers=workers,
            ray=ray,
            reuse=True,
            progress=progress,
        )
    flags = _flags(start.game.source, start.parts, limits.get("learner"))
    flags += ("--start-from", start.start.label) if start.start else ()
    return Tuning(record.trials_dataframe(), winner, folder / "recipe.toml", confirmation, flags)


def _flags(source: Source, parts: Parts, learner: Any) -> tuple[str, ...]:
    named = learner if isinstance(learner, str) else parts.labels.get("learner", "")
    unnamed = "<" in named or named.startswith("__main__")
    if source.kind == "factory" or unnamed or parts.given.keys() - {"learner"}:
        return (IN_PYTHON,)
    game = ("--env", source.label) * (source.label != "tennis")
    return game + ("--learner", named) * bool(named)


def _options(given: dict[str, Any]) -> dict[str, Any]:
    counts = {name: read_value(name, given[name], int) for name in ("trials", "seeds", "confirm")}
    if min(counts.values()) < 1 or counts["seeds"] > FIRST_FRESH_SEED:
        raise SettingsError(
            "trials, seeds and confirm must be at least 1, and seeds at most 1,000."
        )
    if (runs := counts["trials"] * counts["seeds"] + 2 * counts["confirm"]) > MAX_RUNS:
        raise SettingsError(f"This search has {runs:,} runs, and the limit is {MAX_RUNS:,}.")
    if given["objective"] not in OBJECTIVES:
        raise SettingsError(f"objective must be one of: {', '.join(OBJECTIVES)}.")
    return counts | {"objective": given["objective"]}


@contextmanager
def _database_errors(folder: Path) -> Iterator[None]:
    """SQLite reports a full disk as an error of its own."""
    storage = import_extra("optuna", "tune").exceptions.StorageInternalError
    try:
        yield
    except (storage, import_extra("sqlalchemy", "tune").exc.OperationalError) as error:
        cause = getattr(error.__cause__, "orig", error.__cause__)
        raise RunFolderError(
            f"{folder / 'search.db'} cannot be written: {cause}. "
            "Once it can, the same search goes on."
        ) from error


def _check_database(path: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as database:
            (found,) = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        found = str(error)
    if found != "ok":
        raise RunFolderError(
            f"{path} is damaged: {' '.join(found.split())}. Restore it, or "
            f"choose another {argument('out')}."
        )


def _open_search(folder: Path, question: str) -> Any:
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path = folder / "search.db"
    _check_database(path)
    address = import_extra("sqlalchemy", "tune").URL.create("sqlite", database=str(path))
    record = optuna.create_study(
        storage=address.render_as_string(),
        study_name="search",
        load_if_exists=True,
        # One seed is mostly luck, so a trial is judged from its second.
        pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=1),
    )
    if not record.trials and any(folder.glob("runs/trial*")):
        raise RunFolderError(
            f"{path} has lost its trials. Restore it, or choose another {argument('out')}."
        )
    if record.user_attrs.get("question", question) != question:
        raise RunFolderError(
            f"{folder} holds a search with other settings, code, ranges, seeds or objective. "
            f"Choose another {argument('out')}."
        )
    record.set_user_attr("question", question)
    # Seeded by its length, so that a resumed search does not draw its first trials again.
    record.sampler = optuna.samplers.TPESampler(seed=len(record.trials))
    for trial in record.get_trials(states=[optuna.trial.TrialState.RUNNING]):
        record.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    return record


def _search(record: Any, objective_of: Objective, trials: int, progress: bool) -> None:
    """Optuna's own threads cannot be interrupted, so each trial is asked for and told here."""
    optuna, asking = import_extra("optuna", "tune"), threading.Lock()

    def try_one(_: int) -> None:
        with asking:
            trial = record.ask()
            changes = {name: each.suggest(trial, name) for name, each in objective_of.space.items()}
        try:
            record.tell(trial, objective_of(trial, changes))
        except optuna.TrialPruned:
            record.tell(trial, state=optuna.trial.TrialState.PRUNED)

    done = sum(trial.state.name in ("COMPLETE", "PRUNED") for trial in record.trials)
    threads = ThreadPoolExecutor(objective_of.pool.count)
    try:
        results = threads.map(try_one, range(done, trials))
        list(
            progress_bar(results, total=trials, initial=done, unit=" trials", disable=not progress)
        )
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _winner(record: Any) -> dict[str, Any]:
    if math.isinf(record.best_value):
        raise TennisError(f"Every trial failed. One says: {record.best_trial.user_attrs['error']}")
    return record.best_params


def _save_recipe(recipe: Recipe, path: Path) -> None:
    """Every setting is written out, so that the file keeps its meaning if its base is retuned."""
    settings = {name: "none" if value is None else value for name, value in recipe.settings.items()}
    base = {"algorithm": recipe.algorithm} if recipe.algorithm in ALGORITHMS else {}
    content = base | {"description": f"{recipe.name}, tuned", "settings": settings}
    write_outputs({path: import_extra("tomli_w", "tune").dumps(content).encode()})
