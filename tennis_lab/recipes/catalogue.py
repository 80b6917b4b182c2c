"""Named sets of settings for a learner and its run."""

import dataclasses
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tennis_lab.errors import SettingsError, suggestion
from tennis_lab.learners.settings import LEARNERS, DqnSettings, MaddpgSettings
from tennis_lab.recipes.settings import FIELDS, RunSettings, read_settings
from tennis_lab.recipes.toml_files import as_table, read_toml


@dataclass(frozen=True)
class Recipe:
    """A run's settings plus its learner's."""

    name: str
    description: str
    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    learner: MaddpgSettings | DqnSettings = dataclasses.field(default_factory=MaddpgSettings)

    @classmethod
    def blank(cls, name: str, algorithm: str) -> "Recipe":
        return cls(name, "", learner=LEARNERS[algorithm]())

    @property
    def algorithm(self) -> str:
        return "dqn" if isinstance(self.learner, DqnSettings) else "maddpg"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, flat."""
        return vars(self.run) | vars(self.learner)

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        """A copy with some settings changed. Values may be text, as flags are."""
        settings = self.settings | read_settings(changes)
        if foreign := [name for name in settings if name not in self.settings]:
            raise SettingsError(
                f"{self.name} is {self.algorithm.upper()}, which has no setting {foreign[0]}. "
                f"{suggestion(foreign[0], self.settings)}"
            )
        try:
            run = RunSettings(**{name: settings[name] for name in vars(self.run)})
            kind = LEARNERS[self.algorithm]
            learner = kind(**{name: settings[name] for name in vars(self.learner)})
        except ValueError as error:
            raise SettingsError(str(error)) from error
        # Mirroring and pooling each store a step as several rows. Pooling needs at least two.
        twice = any(settings.get(name) for name in ("mirror", "pooled_replay", "one_agent"))
        if learner.buffer_size < (rows := learner.n_steps * run.envs * (1 + twice)):
            raise SettingsError(
                f"buffer_size must be at least n_steps x envs{' x 2' * twice}, {rows}."
            )
        return dataclasses.replace(self, run=run, learner=learner)


RecipeSource = str | os.PathLike[str] | Recipe

NAMED = Path(__file__).with_name("named")


class _Named(Mapping[str, Recipe]):
    """Each file is read when it is asked for, so that an edit takes effect at once."""

    def __getitem__(self, name: str) -> Recipe:
        if name not in list(self):
            raise KeyError(name)
        return _read_recipe(NAMED / f"{name}.toml", "maddpg")

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(path.stem for path in NAMED.glob("*.toml")))

    def __len__(self) -> int:
        return len(list(iter(self)))


RECIPES: MutableMapping[str, Recipe] = ChainMap({}, _Named())  # type: ignore[arg-type]


def find_recipe(source: RecipeSource, usual_base: str = "fast") -> Recipe:
    """A recipe by its name, or from a TOML file that changes a named one."""
    if isinstance(source, Recipe):
        return source
    name = os.fspath(source)
    if name in RECIPES:
        return RECIPES[name]
    path = Path(name)
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise SettingsError(f"Unknown recipe {name!r}. {suggestion(name, RECIPES)}")
    return _read_recipe(path, usual_base)


def _read_recipe(path: Path, usual_base: str) -> Recipe:
    """A file starts from the recipe `base`, or from the defaults of its `algorithm`."""
    table = read_toml(path, ["base", "algorithm", "description", "settings", *FIELDS])
    kind, known = ("algorithm", LEARNERS) if "algorithm" in table else ("base", RECIPES)
    name = str(table.pop(kind, usual_base))
    if name not in known:
        raise SettingsError(f"Unknown {kind} {name!r} in {path}. {suggestion(name, known)}")
    start = Recipe.blank(name, name) if kind == "algorithm" else RECIPES[name]
    description = str(table.pop("description", f"{name}, changed by {path.name}"))
    changes = as_table(table.pop("settings", {}), "settings") | table
    return dataclasses.replace(start, name=path.stem, description=description).changed(changes)
