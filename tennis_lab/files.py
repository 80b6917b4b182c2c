"""Writing files so that a crash leaves the old one whole, and knowing our own formats."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from tennis_lab.errors import RunFolderError, TennisError

# Raise a number when its layout changes, and teach the reader to migrate the older one.
FORMAT_VERSIONS = {"weights": 4, "checkpoint": 2, "run": 1, "study": 1}
LISTED_RUNS = 8


def stamp(kind: str) -> dict[str, Any]:
    """The entries by which a stored file says what it is."""
    return {"format": f"tennis-agents {kind}", "format_version": FORMAT_VERSIONS[kind]}


def has_stamp(content: Any, kind: str, path: Path, error: type[TennisError]) -> bool:
    """Whether `content` is our file of this kind. One from a later release raises `error`."""
    if not isinstance(content, dict) or str(content.get("format")) != stamp(kind)["format"]:
        return False
    version = content.get("format_version")
    if not isinstance(version, int) or version > FORMAT_VERSIONS[kind]:
        raise error(
            f"{path} has format version {version}, newer than the {FORMAT_VERSIONS[kind]} that "
            "this release reads. Upgrade tennis-agents."
        )
    return True


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(content: Any, **options: Any) -> str:
    """JSON has no NaN or infinity, so each becomes null."""
    return json.dumps(json.loads(json.dumps(content), parse_constant=lambda _: None), **options)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(to_json(content, indent=2, ensure_ascii=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise RunFolderError(f"{path} is damaged: {error}.") from error


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold the folder against other writers. The system frees the lock if this process dies."""
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0.5)  # A reader may be looking.
    except Timeout:
        raise RunFolderError(f"Another process is writing to {folder}.") from None
    with lock:
        yield


def is_being_written(folder: Path) -> bool:
    try:
        if (folder / ".lock").exists():
            with FileLock(folder / ".lock").acquire(blocking=False):
                pass
    except OSError:  # The lock is held, or is someone else's.
        return True
    return False


def own_runs() -> str:
    """A sentence that lists the user's latest runs, for an error about a wrong path."""
    found = sorted(Path("runs").glob("*/latest.pt"), key=lambda path: -path.stat().st_mtime)
    names = [str(path.parent) for path in found[:LISTED_RUNS]]
    return f"Your latest runs are: {', '.join(names)}. " if names else ""
