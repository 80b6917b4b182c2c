"""One module as it runs, held against its file."""

import ast
import inspect
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import psutil

from tennis_lab.provenance.objects import Describer, describe_code, members
from tennis_lab.provenance.sources import definitions, parsed, statements

# For each module, the spec of its import, which a reload replaces, and the text that it matched.
_imported: dict[Path, tuple[Any, bytes]] = {}
_defined: dict[Path, tuple[Any, bytes, dict[str, Any]]] = {}


class Running(NamedTuple):
    """What runs is `source`, with `patches` in place of the members of those names."""

    source: bytes
    patches: dict[str, Any]
    stale: bool  # The file has changed since it was imported.


def is_ours(name: str) -> bool:
    return name.partition(".")[0] in ("tennis_agents", "tennis_lab")


def _does_something(node: ast.stmt) -> bool:
    defines = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return any(isinstance(part, ast.Call) for part in ast.walk(node))
    return not isinstance(node, defines)


def _as_written(module: ModuleType, path: Path, source: bytes) -> dict[str, Any]:
    """What the file defines. The helper's other statements, such as a print, are not run again."""
    if _defined.get(path, (None, b""))[:2] != (module.__spec__, source):
        is_helper, namespace = module.__name__ == "tennis_agents", dict(vars(module))
        body = [node for node in parsed(source).body if not (is_helper and _does_something(node))]
        exec(compile(ast.Module(body, []), path, "exec", dont_inherit=True), namespace)
        _defined[path] = module.__spec__, source, members(namespace, module.__name__)
    return _defined[path][2]


def _our_differences(module: ModuleType, path: Path, source: bytes) -> dict[str, Any]:
    """Our modules' definitions can be made again, and so compared whole."""
    live, describe = members(vars(module), module.__name__), Describer()
    fresh = _as_written(module, path, source)
    names = [*fresh, *(name for name in live if name not in fresh and "." in name)]

    def is_same(name: str) -> bool:
        if name not in live or name not in fresh:
            return False
        return live[name] is fresh[name] or describe(live[name]) == describe(fresh[name])

    differing = {name: live.get(name) for name in names if not is_same(name)}
    return {
        name: x
        for name, x in differing.items()
        if name.partition(".")[0] not in differing.keys() - {name}
    }


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _users_differences(module: ModuleType, path: Path, source: bytes) -> dict[str, Any]:
    """The user's may do anything when run, so only functions and plain constants are compared."""
    live, differing = members(vars(module), module.__name__), {}
    written = list(statements(parsed(source).body))
    nodes, counts = dict(written), Counter(name for name, _ in written)
    compiled = list(_code_objects(compile(source, path, "exec", dont_inherit=True)))
    for name, value in live.items():
        node, function = nodes.get(name), _function_in(value)
        if function and function.__code__.co_filename == str(path):
            own = function.__code__
            namesakes = [describe_code(x) for x in compiled if x.co_qualname == own.co_qualname]
            same = describe_code(own) in namesakes
        elif isinstance(node, ast.FunctionDef):
            same = bool(node.decorator_list) or counts[name] > 1
        elif counts[name] == 1 and (literal := _literal(node)) not in (None, {}, []):
            same = not isinstance(value, str | int | float | type(literal)) or value == literal
        else:  # A method that was added from outside.
            same = node is not None or not (function and function.__module__ == "__main__")
        if not same:
            differing[name] = value
    return differing


def _literal(node: Any) -> Any:
    with suppress(AttributeError, ValueError, TypeError):
        return ast.literal_eval(node.value)


def _function_in(member: Any) -> FunctionType | None:
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    return function if isinstance(function, FunctionType) else None


def _is_from_file(member: Any, path: Path) -> bool:
    """False for a function or class that was written elsewhere, and so must be a patch."""
    if function := _function_in(member):
        chain = [function, inspect.unwrap(function)]
        decorated = "torch" in function.__globals__.get("__name__", "").split(".")
        return chain[decorated].__code__.co_filename == str(path)
    return not callable(member) or getattr(
        sys.modules.get(member.__module__), "__file__", None
    ) == str(path)


def running(module: ModuleType) -> Running:
    path = Path(module.__file__ or "")
    source = path.read_bytes()
    if type(module.__loader__) is not SourceFileLoader:  # A tool has rewritten it, as pytest does.
        return Running(source, {}, False)
    compare = _our_differences if is_ours(module.__name__) else _users_differences

    def was_written(differences: dict[str, Any]) -> bool:
        return any(_is_from_file(member, path) for member in differences.values())

    spec, earlier = _imported.get(path, (None, b""))
    known = spec is not None and spec is module.__spec__
    recent = path.stat().st_mtime > psutil.Process().create_time()
    try:
        patches = compare(module, path, source)
    except Exception:  # It was imported, so it has been broken since.
        if not recent:
            raise
        return Running(earlier * known, compare(module, path, earlier) if known else {}, True)
    if not known:
        if recent and was_written(patches):
            return Running(source, patches, True)
    elif earlier != source and definitions(earlier, True) != definitions(source, True):
        before = compare(module, path, earlier)
        if was_written(patches) or not was_written(before):  # IPython can update it in place.
            return Running(earlier, before, True)
    _imported[path] = module.__spec__, source
    return Running(source, patches, False)
