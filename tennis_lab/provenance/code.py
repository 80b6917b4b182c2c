"""The code behind a learner or a game: one fingerprint, and all that a worker needs to run it."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any
from unittest import mock

from tennis_lab.provenance.modules import Running, is_ours, running
from tennis_lab.provenance.objects import Describer
from tennis_lab.provenance.references import is_installed
from tennis_lab.provenance.sources import definitions, digest, imported_names


@dataclass
class Code:
    fingerprint: str = ""
    digests: dict[str, str] = field(default_factory=dict)  # Of each module's source.
    patches: dict[tuple[str, str], Any] = field(default_factory=dict)  # By module and member.
    stale: list[Path] = field(default_factory=list)  # Changed on disk since they were imported.


def file_of(name: str) -> Path | None:
    """The source of a module, whether or not it has been imported. Nothing is imported to ask."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    elif "." in name:
        parent = file_of(name.rpartition(".")[0])
        if parent is None or parent.stem != "__init__":
            return None
        base = parent.with_name(name.rpartition(".")[2])
        file = next(
            (x for x in (base.with_suffix(".py"), base / "__init__.py") if x.is_file()), None
        )
    else:
        file = getattr(importlib.util.find_spec(name), "origin", None)
    return Path(file) if file and str(file).endswith(".py") and Path(file).is_file() else None


def state_of(name: str, path: Path) -> Running:
    return (
        running(sys.modules[name]) if name in sys.modules else Running(path.read_bytes(), {}, False)
    )


def source_digest(name: str, source: bytes) -> str:
    return digest(sorted(definitions(source, not is_ours(name)).items()))


@cache
def _installed_digest(top: Path) -> str:
    files = sorted(top.parent.rglob("*.py")) if top.stem == "__init__" else [top]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def code_of(modules: Sequence[str], things: Any, ours: tuple[str, ...]) -> Code:
    """The `modules`, the classes and functions in `things`, and all that they import.

    That takes in the user's own files, and those of ours whose names begin with one of `ours`.
    Of installed libraries it takes in only those among the `modules`.
    """
    code, describe = Code(), Describer(deep=True)
    described = [describe(things)]
    for name in sorted({each.partition(".")[0] for each in modules}):
        if not is_ours(name) and (top := file_of(name)) and is_installed(top):
            described.append(_installed_digest(top))
    describe.modules |= set(modules)
    visited = {"__main__", "__mp_main__"}
    while waiting := sorted(describe.modules - visited):
        visited.add(name := waiting[0])
        path = file_of(name)
        if not path or (not name.startswith(ours) if is_ours(name) else is_installed(path)):
            continue
        source, patches, stale = state_of(name, path)
        code.digests[name] = source_digest(name, source)
        code.patches |= {(name, member): value for member, value in patches.items()}
        code.stale += [path] * stale
        described += [(name, member, describe(_by_value(x))) for member, x in patches.items()]
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        describe.modules |= set(imported_names(source, package, not is_ours(name)))
    code.patches = {place: _by_value(value) for place, value in code.patches.items()}
    code.fingerprint = digest([described, sorted(code.digests.items())])
    return code


def _by_value(patch: Any) -> Any:
    """A function that has taken the name of what it replaces would be pickled as that name."""
    if not isinstance(patch, FunctionType):
        return patch
    parts = patch.__code__, patch.__globals__, patch.__name__, patch.__defaults__, patch.__closure__
    copied = FunctionType(*parts)
    copied.__kwdefaults__ = patch.__kwdefaults__
    return update_wrapper(copied, patch) if hasattr(patch, "__wrapped__") else copied


@contextmanager
def reproduced(code: Code, checked: bool = False) -> Iterator[list[str]]:
    """Apply another process's patches here. Gives the modules whose source is not what it had."""
    paths = {name: file_of(name) for name in code.digests if not checked}
    differing = [
        name
        for name, path in paths.items()
        if not path or source_digest(name, state_of(name, path).source) != code.digests[name]
    ]
    with ExitStack() as patches:
        for (name, member), value in code.patches.items() if not differing else ():
            *owners, last = member.split(".")
            owner = reduce(getattr, owners, importlib.import_module(name))
            patches.enter_context(mock.patch.object(owner, last, value, create=True))
        yield differing


def packages_of(codes: Iterable[Code]) -> list[str]:
    """The files and folders that another machine must import this code from."""
    names = {name.partition(".")[0] for code in codes for name in code.digests} | {"tennis_lab"}
    files = filter(None, map(file_of, sorted(names)))
    return [str(file.parent if file.stem == "__init__" else file) for file in files]
