"""What the path of a Unity build says about its game."""

import os
import re
from pathlib import PurePosixPath

from tennis_lab.envs.unity.builds import PathLike
from tennis_lab.errors import SettingsError

ONE_ARM = {"one", "single", "1"}
TWENTY_ARMS = {"twenty", "20", "multi", "multiple", "many", "2"}
VERSION_WORDS = {"reacher", "agent", "agents", "arm", "arms", "version", "v"}
PIXELS = {"visual", "pixel", "pixels"}
GAMES = {"tennis", "banana", "reacher", "crawler", "soccer"}
SYSTEMS = {"linux", "windows", "win", "mac", "osx", "app", "vis"}  # As in a build's folder.


def _words(name: PathLike) -> list[list[str]]:
    """The lower-case words of each part of a path, last part first. ReacherOne20 is three."""
    parts = PurePosixPath(os.fspath(name).strip().replace("\\", "/")).parts or ("",)
    pattern = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
    return [[word.lower() for word in re.findall(pattern, part)] for part in reversed(parts)]


def game_named_by(name: PathLike) -> str:
    """The word that a path's last part begins with. A folder above may be "tennis" too."""
    skipped = ONE_ARM | TWENTY_ARMS | VERSION_WORDS - {"reacher"}
    return next((word for word in _words(name)[0] if word not in skipped), "")


def refuse_two_games(name: PathLike) -> None:
    """Where no build is there to ask, such a path leaves only a guess."""
    program, folder, *_ = *_words(name), []
    named = GAMES & {*program, *(folder if SYSTEMS & set(folder) else ())}
    if len(named) > 1:
        games = " and ".join(sorted(map(str.capitalize, named)))
        raise SettingsError(f"{os.fspath(name)} names both {games}. Give a path that names one.")


def unsupported_game(name: PathLike) -> str | None:
    """The name of one of the course's games that we have no simulator for."""
    game, nearest = game_named_by(name), _words(name)[:2]
    # The pixel game's program is called Banana too, in a folder such as VisualBanana_Linux.
    if game in {"banana", *PIXELS} and any("banana" in x and PIXELS & set(x) for x in nearest):
        return "The pixel Banana"
    return game.capitalize() if game in ("crawler", "soccer") else None


def arms_named_by(name: PathLike) -> int | None:
    """Which Reacher a path means, where it says: Reacher_One_Linux, or 20_agents/Reacher."""
    for words in map(set, _words(name)[:3]):
        one, twenty = words & ONE_ARM, words & TWENTY_ARMS
        is_about_it = words & VERSION_WORDS or words <= {"one", "single", "twenty", "multi"}
        if is_about_it and bool(one) != bool(twenty):
            return 1 if one else 20
    return None
