"""A short key that changes whenever a run's game or settings do."""

import functools
import hashlib
import inspect
import json
from types import CodeType, FunctionType
from typing import Any

from tennis_lab.envs.registry import EnvSource, env_label
from tennis_lab.recipes.catalogue import Recipe

MAX_DEPTH = 8


def _describe(thing: Any, module: str | None = None, depth: int = 0) -> Any:
    """A factory's code and the values that it uses, without addresses or notebook cell numbers.

    Functions and classes of other modules than the factory's own are known by name alone.
    """

    def inner(part: Any) -> Any:
        return _describe(part, module or getattr(thing, "__module__", None), depth + 1)

    if depth > MAX_DEPTH:
        return None
    if isinstance(thing, functools.partial):
        return [_describe(part) for part in (thing.func, thing.args, thing.keywords)]
    if isinstance(thing, dict):
        return {str(key): inner(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [inner(item) for item in thing]
    if isinstance(thing, CodeType):
        return [thing.co_code.hex(), thing.co_names, inner(thing.co_consts)]
    if isinstance(thing, FunctionType | type) and module not in (None, thing.__module__):
        return f"{thing.__module__}.{thing.__qualname__}"
    if isinstance(thing, FunctionType):
        used = inspect.getclosurevars(thing)
        defaults = thing.__defaults__, thing.__kwdefaults__
        return inner([thing.__code__, defaults, dict(used.nonlocals), dict(used.globals)])
    if isinstance(thing, type):
        own = {
            k: v for k, v in vars(thing).items() if not k.startswith("_") or inspect.isfunction(v)
        }
        return [thing.__qualname__, inner(own), inner(thing.__bases__)]
    plain = thing is None or isinstance(thing, str | int | float)
    return thing if plain else type(thing).__name__


def run_key(env: EnvSource, recipe: Recipe) -> str:
    """Settings at their defaults are left out, so that a new setting keeps stored runs' keys."""
    defaults = Recipe.blank("", recipe.algorithm).settings
    changed = {name: value for name, value in recipe.settings.items() if value != defaults[name]}
    if recipe.algorithm != "maddpg":
        changed["algorithm"] = recipe.algorithm
    game = _describe(env) if callable(env) else env_label(env)
    return hashlib.sha256(json.dumps([game, changed], sort_keys=True).encode()).hexdigest()[:12]
