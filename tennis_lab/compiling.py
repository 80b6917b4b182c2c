"""Compiling with numba: a cache that follows its sources, and a notice when it is empty."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

logger = logging.getLogger("tennis_lab")
ROOT = Path(__file__).parents[1]


@cache  # A file is read as it is imported, and a later edit is not the code that runs.
def _source(path: Path) -> bytes:
    return path.read_bytes()


@cache
def _stamp(path: Path) -> str:
    """A digest of a file, and of the files of ours that it imports from, however indirectly."""
    files = [path]
    for file in files:
        imports = re.findall(
            r"^from (tennis_lab[\w.]*) import (\([^)]*\)|.*)", _source(file).decode(), re.MULTILINE
        )
        for module, names in imports:
            base = ROOT.joinpath(*module.split("."))
            for each in (base, *(base / name for name in re.findall(r"\w+", names))):
                if (found := each.with_suffix(".py")).is_file() and found not in files:
                    files.append(found)
    return hashlib.sha256(b"".join(map(_source, files))).hexdigest()


@cache
def _warn_of_no_cache() -> None:
    logger.warning(
        "Numba finds no folder to write to, so every start will compile for up to a minute. "
        "Set the environment variable NUMBA_CACHE_DIR to a folder that you can write to."
    )


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`njit` with a cache. Numba's own check looks at one file, and not at those that it calls."""
    if function is None:
        return partial(jit, **options)
    compiled: Any = njit(**options)(function)
    if compiled is function:  # NUMBA_DISABLE_JIT is set.
        return function
    try:
        compiled.enable_caching()
    except RuntimeError:
        _warn_of_no_cache()
    else:
        compiled._cache._cache_file._source_stamp = _stamp(Path(function.__code__.co_filename))
    return compiled


class _Notice(event.Listener):
    def __init__(self, due: bool) -> None:
        self.due = due

    def on_start(self, compiling: event.Event) -> None:
        if self.due and compiling.data["dispatcher"].__module__.startswith("tennis_lab."):
            self.due = False
            print("Compiling for this machine, once. This takes up to a minute.", flush=True)

    def on_end(self, compiling: event.Event) -> None:
        pass


@contextmanager
def compile_notice(wanted: bool) -> Iterator[None]:
    """Print one line if numba has to compile our code, and none if it finds it in its cache."""
    with event.install_listener("numba:compile", _Notice(wanted)):
        yield
