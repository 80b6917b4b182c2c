"""Reading the TOML files that people write: recipes, studies and search spaces."""

import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tennis_lab.errors import SettingsError, suggestion

MAX_BYTES = 1_000_000


def read_toml(path: Path, keys: Collection[str] | None = None) -> dict[str, Any]:
    """The file's table, whose top-level keys must be among any `keys`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from error
    if not table:
        raise SettingsError(f"{path} is empty. Has it been saved?")
    return known_keys(table, keys, str(path))


def known_keys(table: Any, keys: Collection[str] | None, where: str) -> dict[str, Any]:
    """`table` with dashes in its keys read as underscores, refused if one is not among `keys`."""
    renamed = {key.replace("-", "_"): value for key, value in as_table(table, where).items()}
    for key in renamed:
        if keys is not None and key not in keys:
            raise SettingsError(f"Unknown key {key!r} in {where}. {suggestion(key, keys)}")
    return renamed


def as_table(value: Any, where: str) -> dict[str, Any]:
    """`value`, refused unless it is a table of names and values."""
    if not isinstance(value, dict):
        raise SettingsError(f"{where} must be a table of names and values, not {value!r}.")
    return value


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file a refused setting came from."""
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"In {path}: {error}") from error
