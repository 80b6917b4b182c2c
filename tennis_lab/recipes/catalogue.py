"""Named sets of settings for a learner and its run."""

import dataclasses
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.game import game_of, say_how_it_differs, trained_game
from tennis_lab.errors import SettingsError, suggestion
from tennis_lab.evaluation.opponents import read_opponents
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.registry import ALGORITHMS
from tennis_lab.learners.warm_start import Start
from tennis_lab.policies.layers import fold_scales
from tennis_lab.policies.loading import Env, load
from tennis_lab.recipes.recipe import STARTING, Recipe, values_of
from tennis_lab.recipes.spelling import find_name, overridden
from tennis_lab.recipes.toml_files import naming, read_toml, with_settings

RecipeSource = str | os.PathLike[str] | Recipe

NAMED = Path(__file__).with_name("named")
FOR_ANY_GAME = ("discrete", "tabular", "continuous", "multi-agent", "multi-continuous")


class _Named(Mapping[str, Recipe]):
    """Each file is read when it is asked for, so that an edit takes effect at once."""

    def __getitem__(self, name: str) -> Recipe:
        if name not in list(self):
            raise KeyError(name)
        recipe = _read_recipe(NAMED / f"{name}.toml", "maddpg", {})
        return dataclasses.replace(
            recipe, changes=frozenset(), given=frozenset(), suits_rewards=name in FOR_ANY_GAME
        )

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(path.stem for path in NAMED.glob("*.toml")))

    def __len__(self) -> int:
        return len(list(iter(self)))


RECIPES: MutableMapping[str, Recipe] = ChainMap({}, _Named())  # type: ignore[arg-type]


def find_recipe(
    source: RecipeSource, usual_base: str = "fast", parts: dict[str, Any] | None = None
) -> Recipe:
    """A recipe by its name, or from a TOML file that changes a named one.

    The `parts` come first, since a file may set the settings of the user's own learner.
    """
    if isinstance(source, Recipe):
        return source.changed(parts or {})
    name = os.fspath(source)
    if known := find_name(name, RECIPES):
        return RECIPES[known].changed(parts or {})
    path = Path(name)
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise SettingsError(f"Unknown recipe {name!r}. {suggestion(name, RECIPES)}")
    return _read_recipe(path, usual_base, parts or {})


def _read_recipe(path: Path, usual_base: str, parts: dict[str, Any]) -> Recipe:
    """A file starts from the recipe `base`, or from the defaults of its `algorithm`."""
    table = read_toml(path)
    kind, known = ("algorithm", ALGORITHMS) if "algorithm" in table else ("base", RECIPES)
    typed = str(table.pop(kind, usual_base))
    if not (name := find_name(typed, known)):
        raise SettingsError(f"Unknown {kind} {typed!r} in {path}. {suggestion(typed, known)}")
    start = Recipe.blank(name, name) if kind == "algorithm" else RECIPES[name]
    description = str(table.pop("description", f"{name}, changed by {path.name}"))
    changes = with_settings(table, str(path))
    if named := changes.keys() & Parts._fields:
        raise SettingsError(f"{path} may not choose code to run. Give {min(named)} in the command.")
    start = dataclasses.replace(start.changed(parts), name=path.stem, description=description)
    with naming(path):
        return start.changed(changes)


def plan_run(env: Env, recipe: RecipeSource | None, changes: dict[str, Any]) -> Recipe:
    """The recipe with the user's changes, and its game: `env`, that of `start_from`, or Tennis."""
    recipe = recipe or ("maddpg" if changes.get("config") else None)
    start, changes = read_start(env, with_config(changes))
    record, own = (start.policy.record, start.policy.game) if start else ({}, None)
    game = trained_game(record, env or own) if record else game_of(own or env or "tennis")
    if isinstance(recipe, Recipe):  # Already the caller's own choice in every setting.
        plan = recipe.changed(changes)
    else:
        parts = {name: part for name, part in changes.items() if name in Parts._fields}
        usual = game.spec.default_recipe
        plan = find_recipe(recipe or usual, usual, parts)
        if game.source.kind == "build":
            plan = plan.adjusted({"envs": 1, "evaluation_episodes": 10})
        if record and game.episode_steps:
            plan = plan.changed({"episode_steps": game.episode_steps})
        plan = plan.changed({name: value for name, value in changes.items() if name not in parts})
    plan = dataclasses.replace(plan, given_game=game).suited_to_rewards()
    plan = dataclasses.replace(plan, opponents=read_opponents(plan.run.opponents, plan.game))
    if not start:
        return plan
    say_how_it_differs(record or plan.game.record(), plan.game.record(), "the starting weights")
    return plan.starting_from(fitted_start(start, plan.game.spec), changes)


def fitted_start(start: Start, spec: EnvSpec) -> Start:
    players = (policy := start.policy.fitted_to(spec)).players
    if len({player.preprocessing for player in players}) > 1:
        raise SettingsError("The starting weights must all have the same preprocessing.")
    if not policy.env and players[0].features > max(spec.observation_sizes):
        raise SettingsError("These actors see both agents' observations, and ours see their own.")
    folded = [
        dataclasses.replace(x, networks=[*map(fold_scales, x.networks)], sampled=False)
        for x in players
    ]
    return start._replace(policy=dataclasses.replace(policy, players=folded))


def with_config(changes: dict[str, Any]) -> dict[str, Any]:
    """With the helper's `Config` as settings. Any that is also given by name keeps that value."""
    config, rest = changes.get("config"), {k: x for k, x in changes.items() if k != "config"}
    if config is not None and (isinstance(config, type) or not dataclasses.is_dataclass(config)):
        raise SettingsError(f"config must be like Config(n_steps=3), not {config!r}.")
    return overridden({} if config is None else values_of(config), rest)


def read_start(env: Env, changes: dict[str, Any]) -> tuple[Start | None, dict[str, Any]]:
    """The weights that `start_from`, `layers` and `model` name, and the other changes."""
    if (source := changes.get("start_from")) in (None, "none"):
        return None, {name: value for name, value in changes.items() if name != "start_from"}
    policy = load(source, layers=changes.get("layers"), model=changes.get("model"), env=env)
    names = source if isinstance(source, list | tuple) else [source]
    are_paths = all(isinstance(each, str | os.PathLike) for each in names)
    start = Start(policy, " ".join(map(os.fspath, names)) if are_paths else policy.source)
    return start, {name: value for name, value in changes.items() if name not in STARTING}
