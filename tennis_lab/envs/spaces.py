"""Gymnasium's spaces, which PettingZoo uses too: in words, as plain values, and in parts."""

from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    OneOf,
    Space,
    Text,
    Tuple,
    flatdim,
)
from gymnasium.spaces.text import alphanumeric
from numpy.typing import NDArray

from tennis_lab.errors import SettingsError, TennisError, install_advice

LARGEST_BOUND = 1e9  # People write the largest number of a type to mean that there is no limit.


def is_bounded(space: Box) -> bool:
    return bool((np.abs(np.float64([space.low, space.high])) < LARGEST_BOUND).all())  # type: ignore[arg-type]


def in_words(space: Space) -> str:
    """A Box's own description lists every bound, on as many lines."""
    if type(space).__module__.startswith("gym."):
        return f"a {type(space).__name__} of the older package gym, and not of gymnasium"
    if not isinstance(space, Box):
        return " ".join(str(space).split())[:100]
    return f"{'a' if is_bounded(space) else 'an unbounded'} Box of shape {space.shape}"


def is_flattenable(space: Any) -> bool:
    try:
        return isinstance(space, Space) and flatdim(space) >= 0
    except (NotImplementedError, ValueError):
        return False


def _characters(space: Text) -> str:
    """Before Gymnasium 1.4, the usual characters come in an order that each process draws anew."""
    usual = space.character_list == tuple(alphanumeric)
    return "".join(sorted(alphanumeric) if usual else space.character_list)


def described(space: Any, bounds: bool = False) -> Any:
    """A space as plain values, with what its flattening depends on, and if asked its bounds."""
    if isinstance(space, Box):
        ends = [space.low.tolist(), space.high.tolist(), str(space.dtype)]
        return {"Actions": ends} if bounds else {"Box": list(space.shape)}
    if isinstance(space, Discrete):
        return {"Discrete": [int(space.n), int(space.start)]}
    if isinstance(space, MultiDiscrete):
        return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist()]}
    if isinstance(space, MultiBinary):
        return {"MultiBinary": list(space.shape)}
    if isinstance(space, Dict):
        return {"Dict": [[key, described(part)] for key, part in space.items()]}
    if isinstance(space, Text):
        return {"Text": [space.max_length, _characters(space)]}
    kind = "Tuple" if isinstance(space, Tuple) else "OneOf"
    return {kind: [described(part, bounds) for part in space.spaces]}


def space_from(description: Any) -> Any:
    ((kind, value),) = description.items()
    match kind:
        case "Box":
            return Box(-np.inf, np.inf, tuple(value), np.float64)
        case "Actions":
            return Box(np.array(value[0], value[2]), np.array(value[1], value[2]), dtype=value[2])
        case "Discrete":
            return Discrete(value[0], start=value[1])
        case "MultiDiscrete":
            return MultiDiscrete(value[0], start=value[1])
        case "MultiBinary":
            return MultiBinary(value)
        case "Dict":  # From pairs, which keep their order.
            return Dict([(key, space_from(part)) for key, part in value])
        case "Text":
            return Text(value[0], min_length=0, charset=value[1])
    return (Tuple if kind == "Tuple" else OneOf)(list(map(space_from, value)))


def leaves(space: Any, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], Any]]:
    """The spaces inside any Dicts and Tuples, in flattened order, each with the keys to it."""
    if not isinstance(space, Dict | Tuple):
        return [(path, space)]
    parts = space.items() if isinstance(space, Dict) else enumerate(space)
    return [leaf for key, part in parts for leaf in leaves(part, (*path, key))]


def options_of(space: Any) -> list[tuple[int, int]]:
    """For each whole number in a space's values: the least that it can be, and how many follow."""
    if isinstance(space, Discrete):
        return [(int(space.start), int(space.n))]
    if isinstance(space, MultiDiscrete):
        return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    return [(0, 2)] * flatdim(space) if isinstance(space, MultiBinary) else []


def own_frame(env: Any, name: str) -> NDArray[np.uint8]:
    if getattr(env, "render_mode", None) != "rgb_array":
        raise SettingsError(f"{name} cannot be drawn: it needs the render_mode 'rgb_array'.")
    try:
        return np.asarray(env.render(), np.uint8)
    except DependencyNotInstalled as error:
        raise TennisError(f"{name} draws itself with pygame. {install_advice('envs')}") from error


def checked_render_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise SettingsError(
            f"render_mode must be 'rgb_array' or None, not {render_mode!r}. To see agents play, "
            "use tennis_lab.watch."
        )
    return render_mode
