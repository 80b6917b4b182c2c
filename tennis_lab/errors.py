"""Errors that a user can cause and mend. The command line prints each as one line."""

import difflib
import importlib
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

MOST_LISTED = 30
ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


class TennisError(Exception):
    """Base of every error whose message is written for the user."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback through our code."""
        return [f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]


class Stopped(KeyboardInterrupt):
    """The user's own interrupt, passed on once the work is safe, so that Run All halts too."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


@contextmanager
def stopped_in_one_line() -> Iterator[None]:
    """For work that loses nothing. Numba turns an interrupt in compiled code into a SystemError."""
    try:
        yield
    except (KeyboardInterrupt, SystemError) as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if not isinstance(cause, KeyboardInterrupt):
            raise
        raise Stopped("Stopped.") from None


class SettingsError(TennisError, ValueError):
    """A setting is unknown, or its value is impossible."""


class UnfairComparisonError(SettingsError):
    """Some runs differ in more than what is being compared."""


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


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def argument(name: str, value: object = None) -> str:
    """An argument as this user would type it: a flag on the command line, and otherwise Python."""
    if not ON_COMMAND_LINE.get():
        return name if value is None else f"{name}={value!r}"
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    bare = value is None or isinstance(value, bool)
    joint = "=" if str(value).startswith("-") else " "
    return flag if bare else f"{flag}{joint}{shlex.quote(str(value))}"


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
