"""Between a class or function and its name, "MODULE:NAME" or "FILE.py:NAME"."""

import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from tennis_lab.errors import SettingsError, suggestion

Reference = str | Callable[..., Any]


def label_of(thing: Any) -> str:
    named = thing.func if isinstance(thing, partial) else thing
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def is_importable(thing: Any) -> bool:
    """Whether another process would find this very class or function under its name."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    if module is None or module.__name__ in ("__main__", "__mp_main__"):
        return False
    for name in getattr(thing, "__qualname__", "<none>").split("."):
        module = getattr(module, name, None)
    return module is thing


def is_installed(file: str | Path) -> bool:
    """Whether a file belongs to Python or to an installed library, and not to the user."""
    path = Path(file)
    libraries = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(libraries) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _import_file(path: Path) -> ModuleType:
    """Under its own name and from its own folder, so that a study's workers can import it too."""
    if not path.is_file():
        raise SettingsError(f"There is no file {path}.")
    path = path.resolve()
    if path.stem in sys.modules:
        earlier = getattr(sys.modules[path.stem], "__file__", None)
        if earlier and Path(earlier).resolve() == path:
            return sys.modules[path.stem]
        if not earlier or is_installed(earlier) or path.stem == "tennis_agents":
            raise SettingsError(f"{path.name} has the name of a module that is in use. Rename it.")
        del sys.modules[path.stem]
    sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    return importlib.import_module(path.stem)


def resolve(reference: Reference, role: str) -> Any:
    """Import what the user has named. Nothing that a stored file says may be given to this."""
    if not isinstance(reference, str):
        if not callable(reference):
            raise SettingsError(f"{role} must be a class or a function, not {reference!r}.")
        return reference
    place, _, name = reference.strip().rpartition(":")
    if not place or not name:
        raise SettingsError(f"Write {role} as FILE.py:CLASS or MODULE:CLASS, not {reference!r}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        is_file = place.lower().endswith(".py")
        module = (
            _import_file(Path(place).expanduser()) if is_file else importlib.import_module(place)
        )
    except (ImportError, SyntaxError) as error:
        raise SettingsError(f"{place} cannot be imported: {error}.") from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise SettingsError(f"{place} has no {name}. {suggestion(name, vars(module))}") from None
