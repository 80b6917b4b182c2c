"""What a study will run: its variants, which its files and tables call arms, and its seeds."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tennis_lab.envs.installed import is_installed_game
from tennis_lab.envs.registry import own_game
from tennis_lab.envs.unity.builds import build_exists
from tennis_lab.errors import SettingsError
from tennis_lab.files import without_folders
from tennis_lab.learners.parts import Parts
from tennis_lab.policies.loading import Env
from tennis_lab.recipes.catalogue import RECIPES, RecipeSource, plan_run
from tennis_lab.recipes.recipe import STARTING, Recipe
from tennis_lab.recipes.settings import FIELDS
from tennis_lab.recipes.spelling import leaving_out, overridden, without_repeats
from tennis_lab.recipes.toml_files import as_table, known_keys, read_toml, with_settings
from tennis_lab.studies.identity import learner_signature, run_key
from tennis_lab.training.assembly import RunCode, game_code, learner_code
from tennis_lab.values import listed, read_seed, shown

MAX_RUNS = 10_000
FILE_KEYS = ("name", "notes", "env", "recipe", "recipes", "seeds", "settings", "vary", "arms")
Seeds = int | str | Sequence[int | str]


@dataclass(frozen=True)
class Variant:
    """One recipe with one choice of settings, to be run on every seed."""

    name: str
    recipe: Recipe
    key: str
    code: RunCode = field(compare=False)
    signature: Any = None  # Of its learner.


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def too_many(count: int) -> SettingsError:
    return SettingsError(f"This study has {count:,} runs, and the limit is {MAX_RUNS:,}.")


def read_seeds(given: Seeds) -> list[int]:
    """A bare number is a count, from 0. Lists and text such as "3,1000-1009" name the seeds."""
    if isinstance(given, str) and given.strip().isdecimal():
        given = int(given)
    parts: list[Sequence[Any]] = []
    if isinstance(given, int) and not isinstance(given, bool):
        parts = [range(min(given, 2**62))]
    elif isinstance(given, range):
        parts = [given]
    else:
        joined = listed("seeds", ",".join(map(str, as_list(given))))
        text = re.sub(r"\s*(-|\N{EN DASH}|\.\.)\s*", "-", joined)
        for word in re.findall(r"[^,\s]+", text):
            ends = re.fullmatch(r"(\d+)-(\d+)", word)
            if ends and int(ends[1]) > int(ends[2]):
                raise SettingsError(
                    f"The seeds {word} run backwards. Commas part seeds, even in 1,500."
                )
            parts.append(range(read_seed(ends[1]), read_seed(ends[2]) + 1) if ends else [word])
    if (count := sum(map(len, parts))) > MAX_RUNS:
        raise too_many(count)
    if not count:
        raise SettingsError("A study needs at least one seed.")
    return list(dict.fromkeys(read_seed(seed) for part in parts for seed in part))


def make_variants(
    env: Env,
    recipes: RecipeSource | Sequence[RecipeSource] | None,
    settings: dict[str, Any],
    vary: dict[str, Any],
    arms: dict[str, dict[str, Any]],
    seed_count: int,
) -> list[Variant]:
    """Every recipe, with every named arm's changes, with every combination of `vary`."""
    sources = as_list(recipes or [None])
    grid = {name: as_list(values) for name, values in vary.items()}
    without_repeats(grid, " in vary")
    for where, fixed in {
        "every run": settings,
        **{f"the variant {x!r}": arms[x] for x in arms},
    }.items():
        if both := fixed.keys() - leaving_out(fixed, grid).keys():
            raise SettingsError(f"{min(both)} is varied, and is also set for {where}. Drop one.")
    if empty := [name for name, values in grid.items() if not values]:
        raise SettingsError(f"vary gives no values for {empty[0]}.")
    starts = [
        (name, source, {key: value for key, value in changes.items() if key != "recipe"})
        for name, changes in (arms or {"": {}}).items()
        for source in ([changes["recipe"]] if "recipe" in changes else sources)
    ]
    if (count := len(starts) * math.prod(map(len, grid.values())) * seed_count) > MAX_RUNS:
        raise too_many(count)

    made: dict[str, Variant] = {}
    game, learners = None, {}
    for (name, source, changes), values in itertools.product(
        starts, itertools.product(*grid.values())
    ):
        point = dict(zip(grid, values, strict=True))
        recipe = plan_run(env, source, overridden(settings, changes, point))
        env = recipe.given_game  # It is read once, for the first variant.
        recipe.kind.check_fit(recipe.game.spec, recipe.learner)
        game = game or game_code(recipe.game.source)
        if (kind := (recipe.algorithm, *map(id, recipe.parts))) not in learners:
            learners[kind] = learner_code(recipe)
        code = RunCode(learners[kind], game)
        words = [recipe.name] if not name or (len(sources) > 1 and source in sources) else []
        words += [name] * bool(name) + _point_words(recipe, point)
        signature = learner_signature(recipe)
        variant = Variant(
            " ".join(words), recipe, run_key(recipe.game, recipe, code, signature), code, signature
        )
        if made.setdefault(variant.name, variant).key != variant.key:
            raise SettingsError(
                f"Two different variants are both called {variant.name!r}. Rename one."
            )
    return list(made.values())


def idle_everywhere(recipes: Sequence[Recipe]) -> dict[str, str]:
    """Sentences about the changed settings that have no effect in any of these recipes."""
    effective = {name for each in recipes for name in each.changes - each.idle.keys()}
    idle = {name: notice for each in recipes for name, notice in each.without_effect.items()}
    return {name: notice for name, notice in idle.items() if name not in effective}


def _point_words(recipe: Recipe, point: dict[str, Any]) -> list[str]:
    parts = {
        name: recipe.parts.labels.get(name, "none").rpartition(":")[2].rpartition(".")[2]
        for name in point.keys() & Parts._fields
    }
    if "start_from" in point:
        parts["start_from"] = without_folders(recipe.start.label) if recipe.start else "none"
    values = parts | recipe.read({name: x for name, x in point.items() if name not in parts})
    return [without_folders(f"{name}={shown(value)}") for name, value in values.items()]


def beside(path: Path, recipe: Any) -> str:
    """A recipe that a file names: one of ours, or a recipe file relative to that file."""
    name = str(recipe)
    return str(path.parent / name) if name not in RECIPES and name.endswith(".toml") else name


def with_files_beside(path: Path, changes: dict[str, Any]) -> dict[str, Any]:
    """A FILE.py:CLASS or weights that a file names are relative to that file."""
    named = [name for name in changes.keys() & Parts._fields if ".py:" in str(changes[name])]
    weights = {name: changes.get(name) for name in ("start_from", "opponents")}
    named += [
        name for name, x in weights.items() if isinstance(x, str) and (path.parent / x).exists()
    ]
    return changes | {name: str(path.parent / changes[name]) for name in named}


def read_study_file(path: Path) -> dict[str, Any]:
    """A TOML file as the arguments of `study`."""
    table = read_toml(path)
    if "learner" not in str(table):  # Which may bring settings of its own.
        known_keys(table, [*FILE_KEYS, *FIELDS, *Parts._fields, *STARTING], str(path))
    loose = {name: table.pop(name) for name in list(table) if name not in FILE_KEYS}
    loose["settings"] = table.get("settings", {})
    table["settings"] = with_files_beside(path, with_settings(loose, str(path)))
    table["vary"] = as_table(table.get("vary", {}), "vary")
    recipes = [*as_list(table.pop("recipe", [])), *as_list(table.get("recipes", []))]
    table["recipes"] = [beside(path, recipe) for recipe in recipes]
    games = [str(name) for name in as_list(table.get("env", []))]
    is_beside = [
        not (own_game(x) or is_installed_game(x)) and build_exists(path.parent / x) for x in games
    ]
    table["env"] = [
        str(path.parent / x) if own else x for x, own in zip(games, is_beside, strict=True)
    ]

    given = table.get("arms", {})
    if isinstance(given, list):  # [[arms]] with a name, as well as [arms.NAME]
        names = [
            str(as_table(arm, "arms").pop("name", f"arm {n}")) for n, arm in enumerate(given, 1)
        ]
        if len(set(names)) < len(names):
            raise SettingsError(f"Two variants in {path} have the same name.")
        given = dict(zip(names, given, strict=True))
    table["arms"] = {}
    for name, changes in as_table(given, "arms").items():
        keys = (
            None
            if "learner" in str(table) + str(given)
            else ["recipe", "settings", *FIELDS, *Parts._fields, *STARTING]
        )
        arm = known_keys(changes, keys, f"the variant {name!r}")
        arm |= {"recipe": beside(path, arm["recipe"])} if "recipe" in arm else {}
        table["arms"][name] = with_files_beside(path, with_settings(arm, f"the variant {name!r}"))
    return {"name": path.stem} | table
