"""Whether a `file_name` gets a real build or the simulator."""

import os
import sys
from collections.abc import Callable

from tennis_lab.envs.registry import GAMES
from tennis_lab.envs.unity.builds import PathLike, build_exists, other_system
from tennis_lab.envs.unity.exchange import Player
from tennis_lab.envs.unity.names import (
    arms_named_by,
    game_named_by,
    refuse_two_games,
    unsupported_game,
)
from tennis_lab.errors import SettingsError
from unityagents.exception import UnityEnvironmentException

BACKEND_VARIABLE = "UNITYAGENTS_BACKEND"
ARMS_VARIABLE = "UNITYAGENTS_ARMS"
BACKENDS = ("auto", "simulator", "unity")
SIMULATORS: dict[str, Callable[..., Player]] = {
    name.capitalize(): game.player for name, game in GAMES.items() if game.player
}


def _game(file_name: PathLike) -> str | None:
    named = game_named_by(file_name).capitalize()
    return named if named in SIMULATORS and not unsupported_game(file_name) else None


def _arms(file_name: PathLike, arms: int | None) -> int:
    given = os.environ.get(ARMS_VARIABLE, "").strip() if arms is None else str(arms)
    if given not in ("", "1", "20"):
        raise UnityEnvironmentException(f"arms and {ARMS_VARIABLE} must be 1 or 20, not {given}.")
    return int(given or arms_named_by(file_name) or 20)


def simulator_for(
    file_name: PathLike | None, backend: str | None, seed: int, arms: int | None = None
) -> Player | None:
    """The simulator that should stand in for this build, or None if the real one should run."""
    choice = (backend or os.environ.get(BACKEND_VARIABLE) or "auto").strip().lower()
    if choice not in BACKENDS:
        raise UnityEnvironmentException(
            f"backend and {BACKEND_VARIABLE} must be one of {', '.join(BACKENDS)}, not {choice!r}."
        )
    if choice == "unity" or (choice == "auto" and file_name is None):
        return None
    file_name = "Tennis" if file_name is None else file_name
    game, reason = _game(file_name), f"there is no Unity build at {file_name}"
    if choice == "simulator":
        reason = "it was asked for"
    elif build_exists(file_name):
        if not (game and (system := other_system(file_name))):
            return None
        reason = f"the build at {file_name} is for {system}"
    try:
        refuse_two_games(file_name)
    except SettingsError as error:
        raise UnityEnvironmentException(str(error)) from None
    if game is None:
        named = unsupported_game(file_name)
        lack = (
            f"{named} has no simulator"
            if named
            else f"No simulator matches {os.fspath(file_name)!r}"
        )
        raise UnityEnvironmentException(
            f"{lack}, so it needs a Unity build at that path. "
            f"The games that run without one are: {', '.join(SIMULATORS)}."
        )
    line, options = f"unityagents: using the {game} simulator, as {reason}.", {}
    if game == "Reacher":
        options["arms"] = count = _arms(file_name, arms)
        other = 1 if count == 20 else 20
        line += f" It has {count} arm{'s' * (count > 1)}. For {other}, give arms={other}"
        line += f" or set {ARMS_VARIABLE}={other}."
    print(line, file=sys.stderr)
    return SIMULATORS[game](seed, **options)
