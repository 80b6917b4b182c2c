"""Errors that a user can cause and mend. The command line prints each as one line."""

import difflib
import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

MOST_LISTED = 30


class TennisError(Exception):
    """Base of every error whose message is written for the user."""


class SettingsError(TennisError, ValueError):
    """A setting is unknown, or its value is impossible."""


class WeightsError(TennisError, ValueError):
    """A weight file cannot be read, or does not fit the game."""


class RunFolderError(TennisError):
    """A run folder cannot be made, opened or resumed."""


class DivergedError(TennisError):
    """A loss stopped being a finite number."""


class GameError(TennisError, ValueError):
    """A game has broken its own interface, or given a number that cannot be learnt from."""


class EndlessEpisodeError(GameError):
    """An evaluation has met an episode that shows no sign of ending."""


class PlayerError(TennisError):
    """A Unity build cannot be started, or has stopped."""


class PlayerTimeoutError(PlayerError):
    """A Unity build did not answer in time, or its port is taken."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the known word near a misspelt one, or else all of a few."""
    folded = {each.lower().lstrip("-"): each for each in known}
    if nearest := difflib.get_close_matches(word.lower().lstrip("-"), folded, n=1, cutoff=0.7):
        return f"The nearest is {folded[nearest[0]]!r}."
    few = 0 < len(folded) <= MOST_LISTED
    return f"Choose one of: {', '.join(folded.values())}." if few else "None is like it."


def install_advice(extra: str) -> str:
    """A command that adds the extra, and leaves this copy of the project as the one in use."""
    checkout = Path(__file__).parents[1]
    editable = (checkout / "pyproject.toml").is_file()
    # For a name that is already installed, pip fetches only the extra's requirements.
    target = f'-e "{checkout}[{extra}]"' if editable else f'"tennis-agents[{extra}]"'
    return f'Run: "{sys.executable}" -m pip install {target}'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which command installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise TennisError(f"This needs {error.name}. {install_advice(extra)}") from error
