"""Whether a `file_name` gets a real build or the simulator."""

import os
import sys
from collections.abc import Callable

from tennis_lab.envs.registry import GAMES
from tennis_lab.envs.unity.builds import PathLike, build_exists, game_named_by
from tennis_lab.envs.unity.exchange import Player
from unityagents.exception import UnityEnvironmentException

BACKEND_VARIABLE = "UNITYAGENTS_BACKEND"
BACKENDS = ("auto", "simulator", "unity")
SIMULATORS: dict[str, Callable[[int], Player]] = {
    name.capitalize(): game.player for name, game in GAMES.items() if game.player
}


def _game(file_name: PathLike) -> str:
    for game in SIMULATORS:
        if game_named_by(file_name) == game.lower():
            return game
    raise UnityEnvironmentException(
        f"No simulator matches {os.fspath(file_name)!r}, so it needs a Unity build at that path. "
        f"The games that run without one are: {', '.join(SIMULATORS)}."
    )


def simulator_for(file_name: PathLike | None, backend: str | None, seed: int) -> Player | None:
    """The simulator that should stand in for this build, or None if the real one should run."""
    choice = (backend or os.environ.get(BACKEND_VARIABLE) or "auto").strip().lower()
    if choice not in BACKENDS:
        raise UnityEnvironmentException(
            f"backend and {BACKEND_VARIABLE} must be one of {', '.join(BACKENDS)}, not {choice!r}."
        )
    if choice == "unity" or (choice == "auto" and (file_name is None or build_exists(file_name))):
        return None
    game = _game("Tennis" if file_name is None else file_name)
    reason = f"there is no Unity build at {file_name}" if choice == "auto" else "it was asked for"
    print(f"unityagents: using the {game} simulator, as {reason}.", file=sys.stderr)
    return SIMULATORS[game](seed)
