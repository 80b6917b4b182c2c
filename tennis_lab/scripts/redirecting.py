"""Sending whatever a program writes to a folder of its own, while it sees its files in place."""

import builtins
import hashlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from tennis_lab.provenance.sources import digest
from tennis_lab.scripts.places import LIBRARIES

SYSTEM = ("/dev", "/proc", "/sys", "/etc", "/usr", "/var/cache", "/System", "/Library")
CACHES = ("XDG_CACHE_HOME", "MPLCONFIGDIR", "NUMBA_CACHE_DIR", "LOCALAPPDATA", "WINDIR")
WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
Mapper = Callable[[Any], Any]


def file_digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12] if path.is_file() else None


class Entries(list[Any]):
    """What `os.scandir` returns: an iterator that can be closed."""

    def __next__(self) -> Any:
        if not self:
            raise StopIteration
        return self.pop()

    def __enter__(self) -> "Entries":
        return self

    def close(self, *exception: object) -> None:
        self.clear()

    __exit__ = close


class Redirection:
    """The user's files lie in and around `project`. Caches and the `exempt` folders are left be."""

    def __init__(self, folder: Path, project: list[Path], exempt: Iterable[Path]) -> None:
        self.folder, self.home = folder.absolute(), project[0]
        system: list[Any] = [
            *SYSTEM,
            *LIBRARIES,
            sys.prefix,
            *filter(None, map(os.environ.get, CACHES)),
        ]
        self.is_users = {Path(x): False for x in [*system, *Path.home().glob(".*/")]}
        self.is_users |= {Path.home() / x: False for x in (".cache", ".config", ".ipython")}
        self.is_users |= dict.fromkeys(project, True)
        self.is_users |= {x.absolute(): False for x in (folder, *exempt)}
        self.moved: dict[Path, Path] = {}
        self.read: dict[Path, str | None] = {}  # The user's files that it has opened, by digest.

    def _find(self, given: Any) -> tuple[Path | None, Path | None]:
        """The path if it is one of the user's, and where it has been moved to."""
        if isinstance(given, str | bytes | os.PathLike) and os.fspath(given):
            path = Path(os.path.abspath(os.fsdecode(given)))  # noqa: PTH100 (this drops any ..)
            for above in (path, *path.parents):
                if above in self.moved:
                    return path, self.moved[above] / path.relative_to(above)
                if above in self.is_users or above == above.parent:
                    is_users = self.is_users.get(above, True) and "__pycache__" not in path.parts
                    return path if is_users else None, None
        return None, None

    def for_reading(self, given: Any) -> Any:
        return str(moved) if (moved := self._find(given)[1]) else given

    def _as_input(self, given: Any) -> Any:
        """As `for_reading`, where the run then depends on what the file holds."""
        path, moved = self._find(given)
        if path and not moved and path not in self.read:
            self.read[path] = None  # So that reading it for its digest does not come here.
            self.read[path] = file_digest(path)
        return str(moved) if moved else given

    def for_writing(self, given: Any) -> Any:
        path, moved = self._find(given)
        if path and not moved and path.parent.is_dir():
            inside = path.is_relative_to(self.home)
            outside = Path(f"outside-{digest(str(path.parent))[:6]}", path.name)
            moved = self.folder / (path.relative_to(self.home) if inside else outside)
            moved.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                for entry in path.iterdir():
                    self.for_writing(entry)
                moved.mkdir(exist_ok=True)
            elif path.exists():
                shutil.copyfile(path, moved)
            self.moved[path] = moved
        return str(moved) if moved else given

    def _for_making(self, given: Any) -> Any:
        return (
            self.for_reading(given)
            if Path(os.fsdecode(given)).exists()
            else self.for_writing(given)
        )

    def _opening(self, function: Any) -> Any:
        @wraps(function)
        def call(file: Any, *arguments: Any, **options: Any) -> Any:
            mode = arguments[0] if arguments else options.get("mode", options.get("flags", "r"))
            if options.get("opener") or options.get("dir_fd") is not None:
                return function(file, *arguments, **options)
            if mode & WRITES if isinstance(mode, int) else set(mode) & set("wax+"):
                return function(self.for_writing(file), *arguments, **options)
            return function(self._as_input(file), *arguments, **options)

        return call

    def _listing(self, scan: Any) -> Any:
        def scandir(given: Any = ".") -> Any:
            path, moved = self._find(given)
            own = {k.name: x for k, x in list(self.moved.items()) if k.parent == path}
            if moved or not own:
                return scan(self.for_reading(given))
            home = next(iter(own.values())).parent
            entries = [x for x in scan(given) if x.name not in own]
            return Entries(entries + [x for x in scan(home) if x.name in own])

        return scandir

    def _temporary(self, make: Any) -> Any:
        """It removes its file by a reference of its own to `unlink`, so the name must be true."""

        @wraps(make)
        def call(*arguments: Any, dir: Any = None, **options: Any) -> Any:
            if any(self._find(dir)):
                self.folder.mkdir(parents=True, exist_ok=True)
                dir = self.folder
            return make(*arguments, dir=dir, **options)

        return call

    @staticmethod
    def _mapped(function: Any, *mappers: Mapper | None) -> Any:
        """`function`, with each of its first arguments mapped."""

        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            if all(x is None for name, x in options.items() if name.endswith("dir_fd")):
                if "f" in options:  # As torch.save names its file.
                    arguments = (*arguments, options.pop("f"))
                pairs = zip(mappers, arguments, strict=False)
                arguments = (*(f(x) if f else x for f, x in pairs), *arguments[len(mappers) :])
            return function(*arguments, **options)

        return call

    @contextmanager
    def applied(self) -> Iterator[None]:
        read, write = self.for_reading, self.for_writing
        mapped: list[tuple[Any, str, list[Mapper | None]]] = [
            (os, "stat lstat access chdir listxattr getxattr", [read]),
            (os, "remove unlink rmdir chmod utime truncate setxattr", [write]),
            (os, "rename replace", [write, write]),
            (os, "link symlink", [read, write]),
            (os, "mkdir", [self._for_making]),
            (shutil, "rmtree", [write]),
            # These open files in compiled code, or keep their own reference to `open`.
            (np, "savetxt", [write]),
            (np, "loadtxt genfromtxt", [self._as_input]),
            (getattr(np.lib, "_datasource", None), "open", [self._as_input]),  # If bound earlier.
            (torch, "save", [None, write]),
            (torch.jit, "save", [None, write]),
            (torch.jit.RecursiveScriptModule, "save", [None, write]),
            (torch.jit, "load", [self._as_input]),
        ]
        replacements = [
            (owner, name, self._mapped(getattr(owner, name), *mappers))
            for owner, names, mappers in mapped
            for name in names.split()
            if hasattr(owner, name)
        ]
        replacements += [(x, "open", self._opening(x.open)) for x in (builtins, io, os)]
        scandir = self._listing(os.scandir)
        replacements += [(os, "scandir", scandir)]
        temporary = self._temporary(tempfile.NamedTemporaryFile)
        replacements += [(tempfile, "NamedTemporaryFile", temporary)]
        replacements += [(os, "listdir", lambda path=".": [x.name for x in scandir(path)])]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ExitStack() as on:
            self.is_users[Path(scratch)] = False
            for owner, name, replacement in [*replacements, (tempfile, "tempdir", scratch)]:
                on.enter_context(patch.object(owner, name, replacement))
            try:
                yield
            finally:  # A module that was imported meanwhile may have kept one of the replacements.
                self._find = lambda given: (None, None)  # type: ignore[method-assign]
