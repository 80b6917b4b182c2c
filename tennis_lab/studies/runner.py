"""`study`: run every arm on every seed, keeping what is already done."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tennis_lab.errors import SettingsError, TennisError
from tennis_lab.files import sole_writer, stamp, without_folders
from tennis_lab.policies.loading import Env
from tennis_lab.provenance.sources import digest
from tennis_lab.recipes.catalogue import RecipeSource
from tennis_lab.recipes.recipe import Recipe, refuse_idle
from tennis_lab.recipes.spelling import leaving_out, overridden
from tennis_lab.studies.earlier import (
    event_folders,
    prepare,
)
from tennis_lab.studies.identity import check_known_unchanged
from tennis_lab.studies.job import Job
from tennis_lab.studies.matches import cross_play
from tennis_lab.studies.plan import (
    Seeds,
    Variant,
    as_list,
    idle_everywhere,
    make_variants,
    read_seeds,
    read_study_file,
)
from tennis_lab.studies.results import Study
from tennis_lab.studies.running import default_folder, opened, own_folder, run_missing
from tennis_lab.studies.storage import (
    run_folder,
    write_csv,
    write_plan,
)
from tennis_lab.studies.suite import Suite
from tennis_lab.studies.workers import make_workers

logger = logging.getLogger("tennis_lab")
DEFAULT_SEEDS = 5


def study(
    file: str | os.PathLike[str] | None = None,
    *,
    env: Env | Sequence[Env] = None,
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
    reuse: bool = False,
    script: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Any:
    """Run recipes x settings x seeds. Arguments override those of the TOML `file`.

    `vary` gives several values for some settings, and every combination is run. `arms` gives named
    sets of changes, which may include a `learner` or a factory as `train` takes them. Any other
    setting applies to every run. Calling this again with the same `out` runs only what is missing.
    `reuse` does so even where the game does not repeat itself, and so might have changed unseen.

    With several games as `env`, runs go on past the solve, so that all have equal steps.

    With a `script` of your own, `vary` and `changes` name its constants. It also takes `arguments`
    for the script, `max_steps` and `max_seconds`.
    """
    if script:
        from tennis_lab.studies.of_script import study_script

        if file or env or recipes or arms or ray or reuse:
            raise SettingsError(
                "A study of a script takes no file, env, recipes, arms, ray or reuse."
            )
        about: dict[str, Any] = {"name": str(name or Path(script).stem), "notes": str(notes or "")}
        about["seeds"] = read_seeds(DEFAULT_SEEDS if seeds is None else seeds)
        return study_script(script, about, vary or {}, out, workers, progress, **settings)
    stored = read_study_file(Path(file)) if file else {}
    recipes = recipes or settings.pop("recipe", None)  # As `train` spells it.
    games = as_list(env or stored.get("env") or None)
    seed_list = read_seeds(stored.get("seeds", DEFAULT_SEEDS) if seeds is None else seeds)
    grid = overridden(leaving_out(stored.get("vary", {}), settings), vary or {})
    fixed = overridden(leaving_out(stored.get("settings", {}), vary or {}), settings)
    if len(games) > 1:
        fixed = overridden(leaving_out({"stop_when_solved": False}, grid), fixed)
    plans = [
        make_variants(
            game,
            recipes or stored.get("recipes"),
            fixed,
            grid,
            arms or stored.get("arms", {}),
            len(seed_list) * len(games),
        )
        for game in games
    ]
    announce([variant for planned in plans for variant in planned])
    about = {"name": str(name or stored.get("name", "study")), "seeds": seed_list}
    about |= {"notes": str(stored.get("notes", "") if notes is None else notes)}
    described = [_described(about, planned) for planned in plans]
    run = partial(_run_study, workers=workers, ray=ray, progress=progress, reuse=reuse)
    if len(games) == 1:
        return run(Path(out) if out else own_folder(described[0]), described[0], plans[0])
    return _run_suite(out, about, described, plans, run)


def _described(about: dict[str, Any], planned: list[Variant]) -> dict[str, Any]:
    """The content of study.json."""
    arms = [
        {
            "name": arm.name,
            "key": arm.key,
            "recipe": arm.recipe.name,
            "parts": arm.recipe.parts.labels,
            "start_from": arm.recipe.start and without_folders(arm.recipe.start.label),
            "opponents": arm.recipe.opponents.digest,
            "game": arm.recipe.game.record(),
            "code": arm.code.fingerprints,
            "settings": without_folders(arm.recipe.settings),
            "unused": sorted(arm.recipe.idle),
        }
        for arm in planned
    ]
    return stamp("study") | about | {"env": planned[0].recipe.game.record()["env"], "arms": arms}


def _run_suite(
    out: Any, about: dict[str, Any], described: list[Any], plans: list[list[Variant]], run: Any
) -> Suite:
    labels = [each["env"] for each in described]
    labels = [x if labels.count(x) == 1 else f"{x} ({i})" for i, x in enumerate(labels, 1)]
    folders = [f"{default_folder(x).name}-{digest(x)[:4]}" for x in labels]
    # Where each game has its own recipe, an arm is known by the rest of its name.
    arms = [
        same[0].name
        if len({x.name for x in same}) == 1
        else same[0].name.replace(same[0].recipe.name, "default", 1)
        for same in zip(*plans, strict=True)
    ]
    plan = stamp("study") | about | {"arms": arms, "games": dict(zip(labels, folders, strict=True))}
    plan["keys"] = [variant.key for planned in plans for variant in planned]
    folder = Path(out) if out else own_folder(plan)
    prepare(folder, several=True)
    with sole_writer(folder):
        # Every plan is written first, so that the study can be opened at any time.
        for own, each, planned in zip(folders, described, plans, strict=True):
            run(folder / own, each, planned, only_plan=True)
        write_plan(folder, plan)
        for own, each, planned in zip(folders, described, plans, strict=True):
            if run(folder / own, each, planned, reuse=True).summary["not_run"].any():
                break
        write_csv(Suite(folder).runs, folder / "results.csv")
    return Suite(folder)


def _run_study(
    folder: Path,
    plan: dict[str, Any],
    planned: list[Variant],
    *,
    workers: int | None,
    ray: str | None,
    progress: bool,
    reuse: bool,
    only_plan: bool = False,
) -> Study:
    variants, first = {each.key: each for each in planned}, planned[0].recipe

    def job_for(key: str, seed: int, events: Path) -> Job:
        return Job(variants[key].recipe, seed, variants[key].code, variants[key].signature, events)

    with opened(folder, plan) as earlier:
        if not reuse and any(run_folder(folder, *x).exists() for x in event_folders(folder, plan)):
            check_known_unchanged(first.given_game, folder)
        pool = partial(make_workers, workers, ray, [x for each in planned for x in each.code])
        run_missing(folder, plan, earlier, job_for, None if only_plan else pool, progress)
        if not only_plan:
            _meet_common_opponents(Study(folder), first, progress)
    return Study(folder)


def _meet_common_opponents(study: Study, recipe: Recipe, progress: bool) -> None:
    """Rivals can be judged only by cross-play, so a finished study of them plays its own."""
    if not study.has_rivals or recipe.opponents.policy or study.summary["not_run"].any():
        return
    with suppress(TennisError):
        if {*study.matches["first"]} >= {
            x["name"] for x in {x["key"]: x for x in study.plan["arms"]}.values()
        }:
            return
    try:
        episodes = min(recipe.run.scoring_episodes, 100)
        cross_play(study, env=recipe.given_game, episodes=episodes, progress=progress)
    except TennisError as error:
        logger.warning(f"There is no cross-play. {error}")


def announce(variants: Sequence[Variant], recipes: Sequence[Recipe] = ()) -> None:
    """What each run would say about its code and its settings is said here, once."""
    refuse_idle(idle_everywhere(recipes or [each.recipe for each in variants]))
    notices: list[str | None] = []
    for variant in variants:
        if variant.code.out_of_date:  # Workers would import the file, and settings come from here.
            raise SettingsError(variant.code.out_of_date)
        notices += variant.recipe.notices
    for notice in filter(None, dict.fromkeys(notices)):
        logger.warning(notice)
