"""Between Gymnasium's conventions, which PettingZoo uses too, and the contract's plain arrays."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Space,
    Text,
    Tuple,
    flatdim,
    flatten,
)
from numpy.typing import NDArray

from tennis_lab.envs.checks import numbers
from tennis_lab.envs.contract import AgentSpec, Floats, best_choices
from tennis_lab.errors import GameError, SettingsError, TennisError, install_advice

LARGEST_BOUND = 1e9  # People write the largest number of a type to mean that there is no limit.
LARGEST_OBSERVATION, MASK = 4096, "action_mask"


def _is_bounded(space: Box) -> bool:
    return bool((np.abs(np.float64([space.low, space.high])) < LARGEST_BOUND).all())  # type: ignore[arg-type]


def _named(space: Space) -> str:
    """A Box's own description lists every bound, on as many lines."""
    if type(space).__module__.startswith("gym."):
        return f"a {type(space).__name__} of the older package gym, and not of gymnasium"
    if not isinstance(space, Box):
        return " ".join(str(space).split())[:100]
    return f"{'a' if _is_bounded(space) else 'an unbounded'} Box of shape {space.shape}"


def is_flattenable(space: Any) -> bool:
    try:
        return isinstance(space, Space) and flatdim(space) >= 0
    except (NotImplementedError, ValueError):
        return False


def described(space: Any) -> Any:
    """A space as plain values, with what its flattening and its actions depend on."""
    if isinstance(space, Box):
        return {"Box": list(space.shape)}
    if isinstance(space, Discrete):
        return {"Discrete": [int(space.n), int(space.start)]}
    if isinstance(space, MultiDiscrete):
        return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist()]}
    if isinstance(space, MultiBinary):
        return {"MultiBinary": list(space.shape)}
    if isinstance(space, Dict):
        return {"Dict": [[key, described(part)] for key, part in space.items()]}
    if isinstance(space, Text):
        return {"Text": [space.max_length, "".join(space.character_list)]}
    return {"Tuple" if isinstance(space, Tuple) else "OneOf": list(map(described, space.spaces))}


def space_from(description: Any) -> Any:
    ((kind, value),) = description.items()
    match kind:
        case "Box":
            return Box(-np.inf, np.inf, tuple(value))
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
            return Text(value[0], charset=value[1])
    return getattr(gymnasium.spaces, "Tuple" if kind == "Tuple" else "OneOf")(
        list(map(space_from, value))
    )


def _choices(space: Any) -> tuple[int, ...]:
    if isinstance(space, Discrete):
        return (int(space.n),)
    if isinstance(space, MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (2,) * flatdim(space) if isinstance(space, MultiBinary) else ()


def _numbers_in(mask: Any) -> Any:
    """Gymnasium gives a MultiDiscrete mask as a tuple with an array for each part."""
    nested = isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0])
    return np.concatenate([_numbers_in(part) for part in mask]) if nested else np.ravel(mask)


class Translator:
    """Between one agent's own spaces and the contract's rows. A refusal names the `owner`."""

    def __init__(
        self, name: str, observations: Any, actions: Any, owner: str, info: Any = None
    ) -> None:
        self.observations, self.actions = observations, actions
        if not is_flattenable(observations):
            raise SettingsError(
                f"{owner} observes {_named(observations)}, which Gymnasium cannot flatten to a row "
                "of numbers. Wrap the game so that it observes a Box."
            )
        self.choices = _choices(actions)
        if not self.choices and not (isinstance(actions, Box) and _is_bounded(actions)):
            raise SettingsError(
                f"{owner} acts in {_named(actions)}. Only Discrete, MultiDiscrete, MultiBinary and "
                f"a Box with bounds within {LARGEST_BOUND:g} are supported."
            )
        self.mask_inside = (
            bool(self.choices) and isinstance(observations, Dict) and MASK in observations.spaces
        )
        masked = self.mask_inside or bool(
            self.choices and isinstance(info, Mapping) and info.get(MASK) is not None
        )
        if self.mask_inside:
            self.observations = Dict([(k, x) for k, x in observations.items() if k != MASK])
        self.size = flatdim(self.observations)
        if self.size > LARGEST_OBSERVATION:
            raise SettingsError(
                f"{owner} observes {_named(observations)}, which is {self.size:,} numbers, and the "
                f"limit is {LARGEST_OBSERVATION:,}. Our networks have no convolutions, so wrap the "
                "game to shrink its images or to give features."
            )
        outputs = sum(self.choices) or flatdim(actions)
        own = described(actions)
        if not self.choices:
            own = {"Actions": [actions.low.tolist(), actions.high.tolist(), actions.dtype.name]}
        self.spec = AgentSpec(
            name,
            self.size + masked * outputs,
            outputs,
            "discrete" if self.choices else "continuous",
            (-1.0, 1.0) if self.choices else (float(actions.low.min()), float(actions.high.max())),
            self.choices if len(self.choices) > 1 else (),
            masked,
            [described(observations), own, masked],
        )

    @classmethod
    def from_description(cls, name: str, description: Any) -> "Translator":
        observations, actions, masked = description
        return cls(
            name, space_from(observations), space_from(actions), name, {MASK: masked or None}
        )

    @property
    def is_plain(self) -> bool:
        """Whether this is a vector observation, with one discrete action or continuous ones."""
        vector = isinstance(self.observations, Box) and len(self.observations.shape) == 1
        return vector and len(self.choices) <= 1

    def write(self, observation: Any, info: Any, row: Floats, acts_next: bool = True) -> None:
        """Flatten an observation into `row`, followed by its mask if it has one."""
        spec, flat = self.spec, observation
        if not isinstance(self.observations, Box):
            try:
                if isinstance(self.observations, Discrete) and not self.observations.contains(
                    int(observation)
                ):
                    raise ValueError
                flat = flatten(self.observations, observation)
            except (TypeError, ValueError, KeyError, IndexError):
                raise GameError(
                    f"the observation of {spec.name} is not in its space: {observation!r:.80}."
                ) from None
        row[: self.size] = numbers(flat, self.size, spec.name, "observation")
        holder = observation if self.mask_inside else info
        mask = holder.get(MASK) if self.choices and isinstance(holder, Mapping) else None
        if not spec.masked:
            if mask is not None and not np.all(_numbers_in(mask)):
                raise GameError(f"{spec.name} has an {MASK} now, so it needs one from reset too.")
            return
        legal = row[self.size : spec.observation_size]
        legal[:] = (
            1 if mask is None else numbers(_numbers_in(mask), len(legal), spec.name, MASK) != 0
        )
        for part in np.split(legal, np.cumsum(self.choices[:-1], dtype=int)):
            if not part.any():
                if acts_next:
                    raise GameError(f"the {MASK} of {spec.name} leaves it no legal action.")
                part[:] = 1

    def native(self, action: Floats, observation: Floats) -> Any:
        """A padded action as the space takes it: from [-1, 1], or the largest legal choices."""
        space, spec = self.actions, self.spec
        action = action[: spec.action_size]
        if spec.masked:
            legal = spec.legal(observation)
            if action[~legal].any() and np.array_equal(action, best_choices(action, self.choices)):
                raise GameError(
                    f"{spec.name} chose an action that its mask forbids. The mask is the last "
                    f"{spec.action_size} numbers of its observation."
                )
            action = np.where(legal, np.maximum(action, -3e38), -np.inf)
        if isinstance(space, Discrete):
            return int(space.start + action.argmax())
        if self.choices:
            parts = [x.argmax() for x in np.split(action, np.cumsum(self.choices[:-1], dtype=int))]
            return (np.reshape(parts, space.shape) + getattr(space, "start", 0)).astype(space.dtype)
        low, high = space.low, space.high
        if space.dtype != np.float32:  # The sum of two bounds may not fit a narrow type.
            low, high = low.astype(np.float64), high.astype(np.float64)
        scaled = ((high + low) / 2 + (high - low) / 2 * action.reshape(space.shape)).clip(low, high)
        return (scaled if space.dtype.kind == "f" else scaled.round()).astype(space.dtype)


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
