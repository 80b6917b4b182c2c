"""The data that the user's modules hold, such as what they loaded as they were imported."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

from tennis_lab.files import without_folders
from tennis_lab.provenance.modules import is_ours
from tennis_lab.provenance.objects import Describer, members


class _Contents(Describer):
    """It also looks inside tables and mappings, and is the same wherever a project is kept."""

    def __call__(self, thing: Any) -> Any:
        is_text = isinstance(thing, str | PurePath)
        return super().__call__(without_folders(str(thing)) if is_text else thing)

    def _instance(self, thing: Any) -> Any:
        if hasattr(thing, "to_csv"):
            return thing.to_csv()
        return self(dict(thing)) if isinstance(thing, Mapping) else super()._instance(thing)


def _members_of(modules: Iterable[str]) -> list[Any]:
    names = sorted(x for x in modules if x in sys.modules and not is_ours(x))
    return [x for name in names for x in members(vars(sys.modules[name]), name).values()]


def data_held_by(modules: Iterable[str]) -> Any:
    """A description of their globals, and their classes' attributes, other than code."""
    held = [x for x in _members_of(modules) if not (callable(x) or isinstance(x, ModuleType))]
    return _Contents(deep=True)(held)


def clear_caches_of(modules: Iterable[str]) -> None:
    """So that a function under functools.cache opens its file again."""
    for member in _members_of(modules):
        if callable(member) and hasattr(member, "cache_clear"):
            member.cache_clear()
