"""Reading a value from a flag, a file or Python, and writing it as it would be typed."""

import math
import numbers
import os
import re
import types
import typing
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from tennis_lab.errors import SettingsError

MAX_SEED = 2**31 - 1
MAX_EPISODE_STEPS = 10**9
MAX_WHOLE_NUMBER = 10**18  # What compiled code can count to.


def read_value(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotation `kind`. Text is read as a flag's value would be."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    text = value.strip().lower() if isinstance(value, str) else None
    if origin in (types.UnionType, typing.Union):
        if type(None) in options and (value is None or text == "none"):
            return None
        for option in (others := [each for each in options if each is not type(None)])[:-1]:
            with suppress(SettingsError):
                return read_value(name, value, option)
        return read_value(name, value, others[-1])
    if takes_several(kind):
        items = value if text is None else re.split(r"[,x\s]+", listed(name, text).strip("[]() ,"))
        items = items if isinstance(items, list | tuple) else [items]
        read = [read_value(name, item, options[0] if options else int) for item in items]
        return read if (origin or kind) is list else tuple(read)
    if origin is Literal:
        if (typed := str(value).strip().lower()) in (known := {str(x).lower(): x for x in options}):
            return known[typed]
        raise SettingsError(f"{name} must be one of {', '.join(known)}, not {value!r}.")
    if kind is bool:
        if str(value).strip().lower() in ("true", "false"):
            return str(value).strip().lower() == "true"
        raise SettingsError(f"{name} must be true or false, not {value!r}.")
    if kind not in (str, int, float):
        raise SettingsError(
            f"{name} has the type {kind}. A setting is a number, text, true or false, a Literal, "
            "or a tuple of numbers, and may be optional."
        )
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return str(value) if kind is str else _read_number(name, value, kind)


def listed(name: str, text: str) -> str:
    """Text in which commas part values, so that 1,000 would be read as 1 and 0."""
    if found := re.search(r"(?<![\d.])\d{1,3},\s?0\d\d(?![\d.])", text):
        raise SettingsError(
            f"Commas part the values of {name}, so write {found[0]} without a thousands separator."
        )
    return text


def takes_several(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in (tuple, list, Sequence)


def _read_number(name: str, value: Any, kind: type[int] | type[float]) -> float:
    wanted = "a whole number" if kind is int else "a finite number"
    refusal = SettingsError(f"{name} must be {wanted}, not {value!r}.")
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise refusal
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise refusal from None
    if not math.isfinite(number) or kind(number) != number:
        raise refusal
    if kind is int and abs(number) > MAX_WHOLE_NUMBER:
        raise SettingsError(f"{name} must be at most {MAX_WHOLE_NUMBER:.0e}, not {value!r}.")
    return kind(number)


def read_seed(value: Any) -> int:
    """A seed that the simulator, PyTorch and a Unity build all accept."""
    seed = read_value("seed", value, int)
    if not 0 <= seed <= MAX_SEED:
        raise SettingsError(f"seed must be between 0 and {MAX_SEED}, not {seed}.")
    return seed


def shown(value: Any) -> str:
    """A setting's value as it would be typed."""
    if isinstance(value, tuple | list):
        return "x".join(map(str, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
