"""From a folder or a pattern of names to the files that hold its actors."""

import ast
import os
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tennis_lab.errors import WeightsError
from tennis_lab.policies.state_dicts import Modules, is_played

SUFFIXES = (".pth", ".pt", ".ckpt", ".tar", ".torch", ".pkl", ".p", ".dat", ".bin")
MOST_FILES, MOST_LISTED = 200, 12
# What tells A's file from B's, in names that are otherwise the same.
PAIRS = {("0", "1"), ("1", "2"), ("a", "b"), ("left", "right"), ("one", "two"), ("first", "second")}


def files_meant(source: Path) -> list[Path] | None:
    """The weight files in a folder, or that match a pattern such as *.pth. Otherwise None."""
    if source.is_dir():
        found = (path for pattern in ("*", "*/*", "*/*/*") for path in source.glob(pattern))
        files = [x for x in found if x.suffix.lower() in SUFFIXES and x.is_file()]
        return sorted(
            x
            for x in files
            if not any(part.startswith(".") for part in x.relative_to(source).parts)
        )
    if not source.exists() and re.search(r"[*?]", str(source)):
        pattern = source.relative_to(source.anchor)
        return sorted(path for path in Path(source.anchor).glob(str(pattern)) if path.is_file())
    return None


def _are_a_pair(first: Path, second: Path) -> bool:
    words = [re.findall(r"[a-z]+|[A-Z][a-z]*|\d+", str(path)) for path in (first, second)]
    if len(words[0]) != len(words[1]):
        return False
    places = [(x.lower(), y.lower()) for x, y in zip(*words, strict=True) if x != y]
    versions = re.search(
        r"(run|version|v|ep|episode|try|exp|trial)[\W_]*[01]\b", first.stem, re.IGNORECASE
    )
    return len(set(places)) == 1 and places[0] in PAIRS and not versions


def actor_files(files: Sequence[Path], agents_of: Callable[[Path], int], where: str) -> list[Path]:
    """The one set of actors among these files.

    `agents_of` says how many such files a game takes, and raises for a file with no actor.
    """
    if len(files) > MOST_FILES:
        raise WeightsError(f"{where} has over {MOST_FILES} weight files. Name the ones to play.")
    actors, refusals = {}, []
    for path in files:
        try:
            actors[path] = agents_of(path)
        except WeightsError as error:
            refusals.append(str(error))
    if not actors:
        reason = min(
            refusals, key=lambda text: "is a critic" in text, default="It has no weight files."
        )
        raise WeightsError(f"There is no actor in {where}. {reason}")
    left = [path for path in actors if is_played(path.stem)] or list(actors)
    choices: list[list[Path]] = []
    while left:
        first = left.pop(0)
        partners = [x for x in left if actors[first] == actors[x] == 2 and _are_a_pair(first, x)][
            :1
        ]
        choices.append([first, *partners])
        left = [path for path in left if path not in partners]
    if len(choices) > 1:
        listed = "; ".join(" ".join(map(str, choice)) for choice in choices[:MOST_LISTED])
        more = f"; and {len(choices) - MOST_LISTED} more" * (len(choices) > MOST_LISTED)
        raise WeightsError(
            f"There are {len(choices)} sets of actors in {where}. Name one: {listed}{more}"
        )
    return choices[0]


def class_beside(path: Path, modules: Modules) -> str | None:
    """FILE.py:CLASS of the class nearest a weight file that makes its layers. None is imported."""
    wanted, found = {name.removeprefix("module.").partition(".")[0] for name in modules}, []
    files = [x for folder in (path.parent, path.parent / "..") for x in sorted(folder.glob("*.py"))]
    for file in files[:MOST_FILES] if path.is_file() else ():
        with suppress(SyntaxError, ValueError, OSError), warnings.catch_warnings(action="ignore"):
            for node in ast.parse(file.read_bytes()).body:
                made = {x.attr for x in ast.walk(node) if isinstance(x, ast.Attribute)}
                if isinstance(node, ast.ClassDef) and is_played(node.name) and wanted <= made:
                    found.append(f"{os.path.normpath(file)}:{node.name}")
    return next(iter(found), None)
