"""What a resumed run may change, and what the user must name again."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from tennis_lab.envs.registry import EnvSource, env_label
from tennis_lab.errors import RunFolderError
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.registry import ALGORITHMS
from tennis_lab.recipes.catalogue import RecipeSource, plan_run
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.recipes.settings import STOPPING
from tennis_lab.training.run import read_config
from tennis_lab.values import read_seed

logger = logging.getLogger("tennis_lab")


def _stored_recipe(stored: dict[str, Any], parts: dict[str, Any], out: Path) -> Recipe:
    labels = stored.get("parts", {})
    if missing := {name: label for name, label in labels.items() if parts.get(name) is None}:
        flag = f" --learner {labels['learner']}" if set(missing) == {"learner"} else ""
        given = ", ".join(f"{name}={label.rpartition(':')[2]}" for name, label in missing.items())
        raise RunFolderError(
            f"{out} was trained with code of your own, which a stored file may not import. "
            f"Give it again: {given}{f', or{flag}' if flag else ''}"
        )
    algorithm = stored.get("algorithm", "maddpg")
    blank = Recipe.blank("", algorithm if algorithm in ALGORITHMS else "maddpg").changed(parts)
    if added := sorted(blank.parts.given.keys() - labels.keys()):
        raise RunFolderError(f"{out} was trained without {added[0]}, so it cannot go on with one.")
    for name, label in blank.parts.labels.items():
        if (
            label.rpartition(":")[2].rpartition(".")[2]
            != labels[name].rpartition(":")[2].rpartition(".")[2]
        ):
            raise RunFolderError(f"{out} was trained with {name} {labels[name]}, not {label}.")
    return dataclasses.replace(blank, name=stored["recipe"]).changed(stored["settings"])


def plan_to_resume(
    env: EnvSource | None,
    recipe: RecipeSource | None,
    seed: int | None,
    out: str | os.PathLike[str] | None,
    changes: dict[str, Any],
) -> tuple[EnvSource, Recipe, int]:
    if out is None:
        raise RunFolderError("To resume, name the run's folder with --out.")
    stored = read_config(Path(out))
    if env is None and stored["env"].startswith("factory:"):
        raise RunFolderError(f"{out} was trained on a Python factory. Give that factory as env.")
    env, seed = env or stored["env"], read_seed(stored["seed"] if seed is None else seed)
    parts = {name: part for name, part in changes.items() if name in Parts._fields}
    original = _stored_recipe(stored, parts, Path(out))
    if recipe is None or recipe == stored["recipe"]:
        plan = original.changed({name: x for name, x in changes.items() if name not in parts})
    else:
        plan = plan_run(env, recipe, changes)
    before = original.settings | {"env": stored["env"], "seed": stored["seed"]}
    after = plan.settings | {"env": env_label(env), "seed": seed}
    differences = [
        f"{name} was {before[name]!r} and is now {after.get(name)!r}"
        for name in before
        if name not in (*STOPPING, "engine") and before[name] != after.get(name)
    ]
    if differences:
        raise RunFolderError(
            f"A resumed run may change only when it stops: {'; '.join(differences)}."
        )
    return env, plan, seed


def earlier_code(stored: dict[str, Any], origin: dict[str, Any], steps: int) -> dict[str, Any]:
    """The entry of config.json that tells of sittings with other code than this one's."""
    earlier, before = stored.get("earlier_code", []), stored.get("code")
    if steps and (before, stored.get("engine")) != (origin["code"], origin["engine"]):
        earlier = [*earlier, {"until_step": steps, "code": before, "engine": stored.get("engine")}]
        if changed := [name for name, x in (before or {}).items() if x != origin["code"][name]]:
            logger.warning(
                f"The code of the {' and the '.join(changed)} has changed since this run's first "
                f"{steps:,} steps. It goes on with the new code, and config.json records both."
            )
    return {"earlier_code": earlier} if earlier else {}
