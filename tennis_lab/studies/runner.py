"""`study`: run every arm on every seed, keeping what is already done."""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from tennis_lab.errors import SettingsError
from tennis_lab.files import sole_writer, stamp, write_json
from tennis_lab.policies.loading import Env
from tennis_lab.recipes.catalogue import RecipeSource
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.recipes.spelling import leaving_out, overridden
from tennis_lab.studies.earlier import (
    prepare,
    say_if_code_changed,
    unpack_tables,
)
from tennis_lab.studies.job import Job, is_finished, read_result
from tennis_lab.studies.plan import (
    Seeds,
    Variant,
    idle_everywhere,
    make_variants,
    read_seeds,
    read_study_file,
)
from tennis_lab.studies.results import Study, run_folder, write_tables
from tennis_lab.studies.workers import Workers, make_workers
from tennis_lab.training.bars import progress_bar

logger = logging.getLogger("tennis_lab")
DEFAULT_SEEDS, SECONDS_BETWEEN_WRITES = 5, 10
RunId = tuple[str, int]  # An arm's key, and a seed.


def study(
    file: str | os.PathLike[str] | None = None,
    *,
    env: Env = None,
    recipes: RecipeSource | Sequence[RecipeSource] | None = None,
    seeds: Seeds | None = None,
    vary: dict[str, Sequence[Any]] | None = None,
    arms: dict[str, dict[str, Any]] | None = None,
    name: str | None = None,
    notes: str | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Run recipes x settings x seeds. Arguments override those of the TOML `file`.

    `vary` gives several values for some settings, and every combination is run. `arms` gives named
    sets of changes, which may include a `learner` or a factory as `train` takes them. Any other
    setting applies to every run. Calling this again with the same `out` runs only what is missing.
    """
    stored = read_study_file(Path(file)) if file else {}
    recipes = recipes or settings.pop("recipe", None)  # As `train` spells it.
    env = env or stored.get("env")
    seed_list = read_seeds(stored.get("seeds", DEFAULT_SEEDS) if seeds is None else seeds)
    planned = make_variants(
        env,
        recipes or stored.get("recipes"),
        overridden(leaving_out(stored.get("settings", {}), vary or {}), settings),
        overridden(leaving_out(stored.get("vary", {}), settings), vary or {}),
        arms or stored.get("arms", {}),
        len(seed_list),
    )
    announce(planned)
    name = str(name or stored.get("name", "study"))
    folder = Path(out) if out else default_folder(name)
    earlier = prepare(folder)
    say_if_code_changed(earlier, planned)
    plan = stamp("study") | {
        "name": name,
        "notes": str(stored.get("notes", "") if notes is None else notes),
        "env": planned[0].recipe.game.source.label,
        "seeds": seed_list,
        "arms": [
            {
                "name": arm.name,
                "key": arm.key,
                "recipe": arm.recipe.name,
                "parts": arm.recipe.parts.labels,
                "start_from": arm.recipe.start and arm.recipe.start.label,
                "game": arm.recipe.game.record(),
                "code": arm.code.fingerprints,
                "settings": arm.recipe.settings,
            }
            for arm in planned
        ],
    }
    # Seed by seed, so that a study stopped half way has compared all its arms.
    events, labels = folder.absolute() / "tensorboard", _folder_names(planned)
    jobs = {
        (each.key, seed): Job(each.recipe, seed, each.code, events / label / f"seed {seed}")
        for seed in seed_list
        for each, label in zip(planned, labels, strict=True)
    }
    with sole_writer(folder):
        unpack_tables(folder)
        results = {run: read_result(run_folder(folder, *run)) for run in jobs}
        pending = {run: job for run, job in jobs.items() if not is_finished(results[run])}
        pool = (
            make_workers(workers, ray, [code for each in planned for code in each.code])
            if pending
            else None
        )
        write_json(folder / "study.json", plan)
        write_tables(folder, plan, results)
        if pool:
            _run_all(pool, pending, folder, plan, results, progress)
    return Study(folder)


def _folder_names(variants: Sequence[Variant]) -> list[str]:
    """Their names as any file system takes them, and numbered where that makes two alike."""
    names = [re.sub(r"[^\w=,.+-]+", " ", each.name)[:60].strip(". ") for each in variants]
    counts = Counter(map(str.lower, names))
    return [x if x and counts[x.lower()] == 1 else f"{x} ({i})" for i, x in enumerate(names, 1)]


def default_folder(name: str) -> Path:
    return Path("runs", re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "study")


def announce(variants: Sequence[Variant], recipes: Sequence[Recipe] = ()) -> None:
    """What each run would say about its code and its settings is said here, once."""
    notices: list[str | None] = [*idle_everywhere(recipes or [each.recipe for each in variants])]
    for variant in variants:
        if variant.code.out_of_date:  # Workers would import the file, and settings come from here.
            raise SettingsError(variant.code.out_of_date)
        notices += variant.recipe.notices
    for notice in filter(None, dict.fromkeys(notices)):
        logger.warning(notice)


def _run_all(
    pool: Workers,
    pending: dict[RunId, Job],
    folder: Path,
    plan: dict[str, Any],
    results: dict[RunId, Any],
    progress: bool,
) -> None:
    threads, written = ThreadPoolExecutor(pool.count), time.monotonic()
    try:
        futures = {
            threads.submit(pool.run, job, run_folder(folder, *run)): run
            for run, job in pending.items()
        }
        done = as_completed(futures)
        finished = len(results) - len(pending)
        for future in progress_bar(
            done, total=len(results), initial=finished, unit=" runs", disable=not progress
        ):
            future.result()
            where = run_folder(folder, *futures[future])
            results[futures[future]] = result = read_result(where)
            if result and result.get("error"):
                fate = "crashed" if result["status"] == "crashed" else "has no evaluation"
                logger.warning(f"{where} {fate}: {result['error']}")
            if time.monotonic() - written > SECONDS_BETWEEN_WRITES:
                write_tables(folder, plan, results)
                written = time.monotonic()
    except KeyboardInterrupt:
        logger.warning(f"Interrupted. Run the same study again to go on, in {folder}.")
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        pool.close()
        write_tables(folder, plan, results)
