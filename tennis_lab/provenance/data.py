"""What the user's modules loaded from files as they were imported."""

import ast
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tennis_lab.provenance.code import file_of
from tennis_lab.provenance.modules import is_ours
from tennis_lab.provenance.objects import Describer, members
from tennis_lab.provenance.sources import parsed, statements

READERS = ("open", "load", "read", "safe_load", "genfromtxt", "fromfile")  # How their names begin.


def _reads(node: ast.stmt) -> bool:
    calls = (x.func for x in ast.walk(node) if isinstance(x, ast.Call))
    return any(ast.unparse(x).rpartition(".")[2].startswith(READERS) for x in calls)


def _loaded_names(source: bytes) -> Iterable[str]:
    for name, node in statements(parsed(source).body):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.With | ast.Try) and _reads(node):
            owner = name[: name.rfind(".") + 1]
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield owner + part.id


def _contents(value: Any) -> Any:
    if hasattr(value, "to_csv"):
        return value.to_csv()
    return dict(value) if isinstance(value, Mapping) else value


def loaded_on_import(modules: Iterable[str]) -> list[Any]:
    """Descriptions of the values. Other globals are left out, since many change as a game runs."""
    found = []
    for module in sorted(modules):
        if module in sys.modules and not is_ours(module) and (path := file_of(module)):
            live = members(vars(sys.modules[module]), module)
            found += [_contents(live.get(name)) for name in _loaded_names(path.read_bytes())]
    return Describer()(found)
