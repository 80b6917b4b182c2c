"""Writing files so that a crash leaves the old one whole, and knowing our own formats."""

import hashlib
import itertools
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from tennis_lab.errors import RunFolderError, TennisError, argument

# Raise a number when its layout changes, and teach the reader to migrate the older one.
FORMAT_VERSIONS = {"weights": 4, "checkpoint": 2, "run": 1, "study": 1}
LISTED_RUNS, SECONDS_OF_PATIENCE = 8, 10
ABSOLUTE_PATH = re.compile(
    r"""(?<![^\s'"=(,])(?:/|[A-Za-z]:[\\/])(?:[^'"\n/\\]*[^\s'"/\\][\\/]+)+"""
)
logger = logging.getLogger("tennis_lab")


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


def without_folders(value: Any) -> Any:
    """An absolute path tells of its owner's machine, so what is shared keeps only its last part."""
    if isinstance(value, dict):
        return {name: without_folders(each) for name, each in value.items()}
    return ABSOLUTE_PATH.sub(".../", value) if isinstance(value, str) else value


def patiently(action: Callable[[], Any]) -> Any:
    """On Windows, a viewer or a virus scanner that has a file open keeps us from changing it."""
    deadline = time.monotonic() + SECONDS_OF_PATIENCE
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(0.05)
    return action()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: partial.replace(path))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _receipt(path: Path, content: bytes) -> Path:
    """An empty file in the user's cache, whose name says that we wrote these bytes there."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tennis-agents")
    return cache / "written" / hashlib.sha256(bytes(path.resolve()) + content).hexdigest()[:32]


def check_replaceable(path: Path, content: bytes | None = None, ours_too: bool = True) -> None:
    """Refuse, unless nothing is there, or this `content` is, or what we wrote and nobody edited."""
    if not path.exists():
        return
    there = path.read_bytes() if path.is_file() else None
    if there is None or (there != content and not (ours_too and _receipt(path, there).exists())):
        raise RunFolderError(
            f"{path} already exists, and may hold your own work. Remove it, or choose another "
            f"{argument('out')}."
        )


def set_aside(path: Path) -> str | None:
    """Give the file, if there is one, a name that nothing reads. Returns that name."""
    names = (path.with_stem(f"{path.stem}-earlier-{n}") for n in itertools.count(1))
    return path.rename(next(x for x in names if not x.exists())).name if path.exists() else None


def write_outputs(files: Mapping[Path, bytes], ours_too: bool = True, aside: bool = False) -> None:
    """Every file that a user asks for is written here, and none unless all of them may be.

    With `aside`, one that may not be replaced is kept under another name, and the work goes on.
    """
    for path, content in files.items():
        try:
            check_replaceable(path, content, ours_too)
        except RunFolderError:
            if not aside:
                raise
            logger.warning(f"{path} may have been edited, so it is kept as {set_aside(path)}.")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier = _receipt(path, path.read_bytes()) if path.is_file() else None
        with replacing(path) as file:
            file.write(content)
        with suppress(OSError):  # Without a receipt, the file is merely never replaced.
            if earlier:
                earlier.unlink(missing_ok=True)
            (receipt := _receipt(path, content)).parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()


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
    with ExitStack() as held:
        try:
            # It waits a moment, since a reader may be trying the lock.
            held.enter_context(FileLock(folder / ".lock").acquire(timeout=0.5))
        except Timeout:
            raise RunFolderError(f"Another process is writing to {folder}.") from None
        except (NotImplementedError, OSError) as error:
            if isinstance(error, PermissionError):
                raise
            logger.warning(f"{folder} cannot be locked, so let no other process write to it.")
        yield


def is_being_written(folder: Path) -> bool:
    try:
        if (folder / ".lock").exists():
            with FileLock(folder / ".lock").acquire(blocking=False):
                pass
    except (OSError, NotImplementedError):  # It is held, is someone else's, or cannot be asked.
        return True
    return False


def own_runs() -> str:
    """A sentence that lists the user's latest runs, for an error about a wrong path."""
    found = sorted(Path("runs").glob("*/latest.pt"), key=lambda path: -path.stat().st_mtime)
    names = [str(path.parent) for path in found[:LISTED_RUNS]]
    return f"Your latest runs are: {', '.join(names)}. " if names else ""
