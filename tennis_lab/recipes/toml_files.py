"""Reading the TOML files that people write: recipes, studies and search spaces."""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tennis_lab.errors import SettingsError
from tennis_lab.recipes.spelling import find_name, folded, hint, usual_name, without_repeats

MAX_BYTES, MAX_DEPTH = 1_000_000, 10
USUAL_MISTAKES = {
    r"\b(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"[=,\[]\s*(None|none|null)\b": 'Write "none", in quotes.',
    "[\u2018\u2019\u201c\u201d\u201e]": "Use straight quotes.",
    r"=\s*\d+,\d": "Write a number without commas, and a list in square brackets.",
    r"=\s*\(": "Write a list in square brackets.",
    r"=\s*[A-Za-z]": "Put text in quotes.",
}


def read_toml(path: Path, keys: Collection[str] | None = None) -> dict[str, Any]:
    """The file's table, whose top-level keys must be among any `keys`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        table = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
        if _depth(table) > MAX_DEPTH:
            raise RecursionError
    except RecursionError:
        raise SettingsError(f"{path} is nested deeper than the limit of {MAX_DEPTH}.") from None
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"{path} is not valid TOML: {error}.{_faulty_line(text, error)}"
        ) from error
    if not table:
        raise SettingsError(f"{path} is empty. Has it been saved?")
    return known_keys(table, keys, str(path))


def _depth(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, parts), default=0) if isinstance(value, dict | list) else 0


def _faulty_line(text: str, error: Exception) -> str:
    number, lines = re.search(r"at line (\d+)", str(error)), text.rstrip().split("\n")
    line = lines[min(int(number[1]), len(lines)) - 1 if number else -1].strip()
    advice = next((x for pattern, x in USUAL_MISTAKES.items() if re.search(pattern, line)), "")
    return f" The line is `{line[:100]}`. {advice}".rstrip()


def known_keys(table: Any, keys: Collection[str] | None, where: str) -> dict[str, Any]:
    """`table` with its keys in lower case and without dashes. Each must be among any `keys`."""
    without_repeats(as_table(table, where), f" in {where}")
    for key in table:
        if keys is not None and not find_name(key, keys):
            raise SettingsError(f"Unknown key {key!r} in {where}. {hint(key, keys)}")
    return {folded(key): value for key, value in table.items()}


def with_settings(table: dict[str, Any], where: str) -> dict[str, Any]:
    """Settings may stand under [settings] or by themselves, but each in one place."""
    loose = {name: value for name, value in table.items() if name != "settings"}
    inner = known_keys(table.get("settings", {}), None, f"the settings of {where}")
    if twice := set(map(usual_name, inner)) & set(map(usual_name, loose)):
        raise SettingsError(f"{where} gives {min(twice)} twice.")
    return inner | loose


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
