"""What a Python file says, whatever its comments, layout and line endings, on any Python."""

import ast
import hashlib
import importlib.util
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

UNSAID = {"annotation", "returns", "type_comment", "kind", "ctx"}  # These change no result.


def digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:12]


def _is_prose(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _plain(node: Any) -> Any:
    """Empty parts are left out, since Pythons differ in which of them they have."""
    kind = type(node)
    if kind is list:
        return [_plain(item) for item in node if not _is_prose(item)]
    if kind is ast.Constant:
        return repr(node.value)
    if kind is ast.JoinedStr:
        return ["f", *(each for each in map(_plain, node.values) if each != "''")]
    if not isinstance(node, ast.AST):
        return node
    parts: list[Any] = [kind.__name__]
    for name in kind._fields:
        if name not in UNSAID and (value := getattr(node, name, None)) not in (None, []):
            parts.append((name, _plain(value)))
    return parts


def statements(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each statement under the name that it defines, with a class's own statements apart."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield prefix + node.name, [*node.bases, *node.keywords, *node.decorator_list]
            yield from statements(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            yield prefix + ast.unparse(target), node
        elif not _is_prose(node):
            kind = "imports" if isinstance(node, ast.Import | ast.ImportFrom) else "statements"
            yield f"{prefix}({kind})", node


def _is_setting(name: str, node: Any) -> bool:
    made = getattr(getattr(getattr(node, "value", None), "func", None), "id", None)
    return isinstance(node, ast.AnnAssign) and (name.startswith("Config.") or made == "setting")


@lru_cache(256)
def parsed(source: bytes) -> ast.Module:
    return ast.parse(source)


@lru_cache(256)
def definitions(source: bytes, with_settings: bool) -> dict[str, str]:
    """A digest for each name. Our settings' defaults can be left out, as a run stores its own."""
    found: dict[str, list[Any]] = {}
    for name, node in statements(parsed(source).body):
        if with_settings or not _is_setting(name, node):
            found.setdefault(name, []).append(_plain(node))
    return {name: digest(parts) for name, parts in found.items()}


@lru_cache(256)
def imported_names(source: bytes, package: str, within_functions: bool) -> list[str]:
    """Every name that the file imports and that may be a module's."""
    names, tree = [], parsed(source)
    for node in ast.walk(tree) if within_functions else tree.body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
