"""Games and agents as text: `mpe2.simple_spread_v4(N=4)`, or `agent_*`."""

import ast
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from tennis_lab.errors import SettingsError

CALL = re.compile(r"([\w.:/-]+)\((\s*|\s*\w+\s*=.*)\)", re.DOTALL)
WORDS = {"true": True, "false": False, "none": None}


def read_option(text: str) -> Any:
    """A Python literal if it is one, and otherwise text."""
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        return WORDS.get(text.strip().lower(), text.strip())


def split_label(label: str) -> tuple[str, dict[str, Any]]:
    if not (found := CALL.fullmatch(label)):
        return label, {}
    try:
        call: Any = ast.parse(f"game({found[2]})", mode="eval").body
        if call.args:
            raise SyntaxError
    except (SyntaxError, AttributeError):
        raise SettingsError(f"Write the options in {label!r} as (name=value, ...).") from None
    return found[1], {each.arg: read_option(ast.unparse(each.value)) for each in call.keywords}


def join_label(name: str, options: dict[str, Any]) -> str:
    if bad := [key for key in options if not str(key).isidentifier()]:
        raise SettingsError(f"{bad[0]!r} cannot be the name of a game's option.")
    written = ", ".join(f"{key}={value!r}" for key, value in sorted(options.items()))
    return f"{name}({written})" if options else name


def _parted(text: str, separator: str, names: Sequence[str]) -> list[str]:
    """An agent's own name is kept whole, even if it holds the separator."""
    whole = [re.escape(name) for name in sorted(names, key=len, reverse=True) if separator in name]
    parts = re.findall(f"(?:{'|'.join([*whole, f'[^{separator}]'])})+", text)
    return [part.strip() for part in parts if part.strip(" ,")]


def agents_named(text: str, names: Sequence[str], where: str) -> list[int]:
    """Names are parted by commas, and * stands for anything."""
    found: set[int] = set()
    for pattern in _parted(text, ",", names):
        own = {i for i, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)}
        if not own:
            raise SettingsError(
                f"{where} names {pattern!r}, which is no agent. They are: {', '.join(names)}."
            )
        found |= own
    return sorted(found)


def groups_named(text: str | None, names: Sequence[str], where: str) -> dict[str, list[int]]:
    """Groups are parted by semicolons. Each is given under the words that name it."""
    groups = [(x, agents_named(x, names, where)) for x in _parted(text or "", ";", names)]
    named = [agent for _, group in groups for agent in group]
    if twice := [agent for agent in named if named.count(agent) > 1]:
        raise SettingsError(f"{where} puts {names[twice[0]]} in two groups.")
    return dict(groups)
