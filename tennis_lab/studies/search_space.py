"""Which settings a search may change, and over what values."""

import itertools
from contextlib import suppress
from typing import Any, NamedTuple

from tennis_lab.errors import ON_COMMAND_LINE, SettingsError, argument
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.recipes.settings import setting_name
from tennis_lab.recipes.spelling import without_repeats
from tennis_lab.recipes.toml_files import known_keys
from tennis_lab.values import listed, read_value, shown


class Dimension(NamedTuple):
    """Either `choices`, as they would be typed, or a range from `low` to `high`."""

    choices: list[str] | None = None
    low: float = 0
    high: float = 0
    log: bool = False

    def suggest(self, trial: Any, name: str) -> Any:
        if self.choices:
            return trial.suggest_categorical(name, self.choices)
        draw = trial.suggest_int if isinstance(self.low, int) else trial.suggest_float
        return draw(name, self.low, self.high, log=self.log)


def _dimension(name: str, given: Any, recipe: Recipe) -> Dimension:
    def typed(value: Any) -> Any:
        recipe.changed({name: value})  # An impossible value is refused before any trial.
        return recipe.read({name: value})[name]

    if isinstance(given, str) and ":" in given:
        low, high, *scale = given.split(":")
        if [each.strip().lower() for each in scale] not in ([], ["log"]):
            raise SettingsError(f"Write the range of {name} as LOW:HIGH or LOW:HIGH:log.")
        given = {"low": low, "high": high, "log": bool(scale)}
    if not isinstance(given, dict):
        choices = given if isinstance(given, list | tuple) else listed(name, str(given)).split(",")
        if not choices:
            raise SettingsError(f"The search gives no values for {name}.")
        return Dimension([shown(typed(choice)) for choice in choices])

    ends = known_keys(given, ("low", "high", "log"), f"the range of {name}")
    if not {"low", "high"} <= ends.keys():
        raise SettingsError(f"The range of {name} needs both low and high.")
    least, most, log = (
        typed(ends["low"]),
        typed(ends["high"]),
        read_value("log", ends.get("log", False), bool),
    )
    if type(least) not in (int, float) or type(most) is not type(least):
        raise SettingsError(f"{name} is not a number, so give it a list of choices, not a range.")
    if least >= most or (log and least <= 0):
        raise SettingsError(f"The range of {name} must rise, and start above 0 if it is log.")
    return Dimension(None, least, most, log)


def read_space(given: dict[str, Any], recipe: Recipe) -> dict[str, Dimension]:
    """Each value is a list, a table of low, high and log, or text: "a,b,c" or "LOW:HIGH[:log]"."""
    if not given:
        example = "actor_lr=1e-4:1e-2:log"
        ranges = example if ON_COMMAND_LINE.get() else dict([example.split("=")])
        raise SettingsError(f"Name a setting to search, such as {argument('search', ranges)}")
    without_repeats(given, " in the search")
    named = {setting_name(name, recipe.fields): each for name, each in given.items()}
    return {name: _dimension(name, each, recipe) for name, each in named.items()}


def corners(space: dict[str, Dimension], recipe: Recipe) -> list[Recipe]:
    """Recipes that between them try every choice and both ends of every range."""
    values: dict[str, Any] = {
        name: each.choices or (each.low, each.high) for name, each in space.items()
    }
    found = []
    for point in itertools.islice(itertools.product(*values.values()), 256):
        with suppress(SettingsError):
            found.append(recipe.changed(dict(zip(values, point, strict=True))))
    return found
