"""The games that installed libraries hold."""

import importlib.util
import re
from pathlib import Path

from tennis_lab.envs.mpe2_games import KNOWN
from tennis_lab.provenance.references import is_installed

LIBRARIES = {"mpe2": "*_v*.py", "pettingzoo": "*/*_v*.py"}
# How the ids begin that these libraries register when they are imported.
REGISTERING = {"Foraging": "lbforaging", "rware": "rware"}


def library_games(library: str) -> list[str]:
    """The names of its games' modules. A folder of the same name beside the user does not count."""
    origin = getattr(importlib.util.find_spec(library), "origin", None)
    if not origin or not is_installed(origin):
        return []
    folder = Path(origin).parent
    files = sorted(folder.glob(LIBRARIES[library]))
    return [".".join(file.relative_to(folder.parent).with_suffix("").parts) for file in files]


def is_installed_game(name: str) -> bool:
    """Whether this is a registered Gymnasium id, or a game of the installed PettingZoo or mpe2."""
    if (library := name.partition(".")[0]) in LIBRARIES:
        return name in library_games(library)
    if not re.search(r"-v\d+$", name):
        return False
    import gymnasium

    registering, _, name = name.rpartition(":")
    library = REGISTERING.get(name.partition("-")[0], "")
    origin = getattr(library and importlib.util.find_spec(library), "origin", None)
    if library and origin and is_installed(origin):
        importlib.import_module(library)
    return registering in ("", library) and name in gymnasium.registry


def known_games() -> list[str]:
    import gymnasium

    particles = library_games("mpe2") or [f"mpe2.{name}" for name in KNOWN]
    others = [x for x in library_games("pettingzoo") if not x.startswith("pettingzoo.mpe.")]
    return [*gymnasium.registry, *others, *particles]


def present_name(name: str) -> str | None:
    """Today's name for a game that has moved to another package or version."""

    def parts(text: str) -> tuple[str, int]:
        stem, *version = re.split(r"[-_]v(\d+)$", text.rpartition(".")[2].lower())
        return stem, int(version[0]) if version else -1

    namesakes = [each for each in known_games() if parts(each)[0] == parts(name)[0]]
    return None if name in namesakes else max(namesakes, key=parts, default=None)
