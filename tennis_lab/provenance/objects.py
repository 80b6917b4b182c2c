"""Live classes, functions and values as plain descriptions, without addresses or line numbers."""

import dataclasses
import functools
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tennis_lab.provenance.references import is_importable, is_installed, label_of


def members(namespace: Mapping[str, Any], module: str, prefix: str = "") -> dict[str, Any]:
    """A module's names, and those of the classes that it defines, as in "MADDPG.update"."""
    found = {}
    for name, value in namespace.items():
        generated = isinstance(value, FunctionType) and value.__code__.co_filename == "<string>"
        if name.startswith("__") and (not isinstance(value, FunctionType) or generated):
            continue
        found[prefix + name] = value
        if isinstance(value, type) and label_of(value) == f"{module}:{prefix}{name}":
            found |= members(vars(value), module, f"{prefix}{name}.")
    return found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def describe_code(code: CodeType, doc: str | None = None) -> Any:
    constants = [None if doc and each is doc else each for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, Describer()(constants)]


class Describer:
    """With `deep`, it follows what only this process has defined, as in a notebook, to its end.

    Whatever can be imported is known by name, and its module is added to `modules`.
    """

    def __init__(self, deep: bool = False) -> None:
        self.deep = deep
        self.modules: set[str] = set()
        self._open: list[int] = []

    def __call__(self, thing: Any) -> Any:
        if thing is None or isinstance(thing, str | bytes | int | float | np.generic | PurePath):
            return repr(thing)
        if id(thing) in self._open:
            return "itself"
        self._open.append(id(thing))
        try:
            return self._parts(thing)
        finally:
            self._open.pop()

    def _parts(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
            return thing.__name__
        if isinstance(thing, CodeType):
            return describe_code(thing)
        if self.deep and callable(thing) and is_importable(thing) and not self._is_patch(thing):
            self.modules.add(thing.__module__)
            return label_of(thing)
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, dict):
            return self(list(thing.items()))
        if isinstance(thing, set | frozenset):
            return sorted(map(self, thing), key=repr)
        if isinstance(thing, list | tuple):
            return [self(item) for item in thing]
        if isinstance(thing, np.ndarray) or type(thing).__name__ in ("Tensor", "Parameter"):
            array = thing if isinstance(thing, np.ndarray) else thing.numpy(force=True)
            return hashlib.sha256(array.tobytes()).hexdigest()
        return self._instance(thing)

    @staticmethod
    def _is_patch(thing: Any) -> bool:
        """functools.wraps gives a patch the name and the module of what it replaces."""
        return isinstance(thing, FunctionType) and thing.__globals__.get("__name__") == "__main__"

    def _function(self, function: FunctionType) -> Any:
        used: list[Any] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A cell is empty until its variable is assigned.
                used.append(cell.cell_contents)
        if self.deep and not is_installed(function.__code__.co_filename):
            names = dict.fromkeys(_names_in(function.__code__))
            used += [function.__globals__[name] for name in names if name in function.__globals__]
        return [describe_code(function.__code__, function.__doc__), self(used)]

    def _class(self, kind: type) -> Any:
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        outline = [kind.__qualname__, self([(each.name, each.default) for each in fields])]
        if self.deep:
            return [outline, self(kind.__bases__), self(members(vars(kind), ""))]
        return [outline, kind.__module__, [base.__qualname__ for base in kind.__bases__]]

    def _instance(self, thing: Any) -> Any:
        if isinstance(thing, functools.partial):
            return self([thing.func, thing.args, thing.keywords])
        if isinstance(thing, property):
            return self([thing.fget, thing.fset])
        if isinstance(thing, MethodType):
            return self([thing.__func__, thing.__self__])
        if wrapped := getattr(thing, "py_func", None) or getattr(thing, "__wrapped__", None):
            return self(wrapped)
        home = getattr(sys.modules.get(type(thing).__module__), "__file__", None)
        plain = type(thing).__module__.startswith(
            ("types", "argparse", "gymnasium.spaces", "torch.nn")
        )
        own = self.deep and (plain or not home or not is_installed(home))
        if own or dataclasses.is_dataclass(thing):
            return self([type(thing), getattr(thing, "__dict__", None)])
        return getattr(thing, "__name__", None) if callable(thing) else type(thing).__name__
