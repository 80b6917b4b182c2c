"""Between Gymnasium's conventions, which PettingZoo uses too, and the contract's plain arrays."""

from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray

from tennis_lab.envs.contract import AgentSpec, Floats
from tennis_lab.errors import SettingsError, TennisError, install_advice

LARGEST_BOUND = 1e9  # People write the largest number of a type to mean that there is no limit.


def _is_bounded(space: Box) -> bool:
    return bool((np.abs(np.float64([space.low, space.high])) < LARGEST_BOUND).all())  # type: ignore[arg-type]


def _named(space: Space) -> str:
    """A Box's own description lists every bound, on as many lines."""
    if type(space).__module__.startswith("gym."):
        return f"a {type(space).__name__} of the older package gym, and not of gymnasium"
    if not isinstance(space, Box):
        return " ".join(str(space).split())[:100]
    return f"{'a' if _is_bounded(space) else 'an unbounded'} Box of shape {space.shape}"


def agent_spec(name: str, observations: Space, actions: Space, owner: str) -> AgentSpec:
    """`owner` is who to name in refusing a space."""
    if not isinstance(observations, Box) or len(observations.shape) != 1:
        raise SettingsError(
            f"{owner} observes {_named(observations)}. Only a Box of one axis is supported."
        )
    if isinstance(actions, Discrete):
        return AgentSpec(name, observations.shape[0], int(actions.n), "discrete")
    if not isinstance(actions, Box) or len(actions.shape) != 1 or not _is_bounded(actions):
        raise SettingsError(
            f"{owner} acts in {_named(actions)}. Only Discrete, and a Box of one axis with bounds "
            f"within {LARGEST_BOUND:g}, are supported."
        )
    bounds = float(actions.low.min()), float(actions.high.max())
    return AgentSpec(name, observations.shape[0], actions.shape[0], action_bounds=bounds)


def native_action(action: Floats, space: Any) -> Any:
    """A padded action, in [-1, 1] or with its choice largest, as the space takes it."""
    if isinstance(space, Discrete):
        return int(space.start + action[: space.n].argmax())
    low, high = space.low, space.high
    if space.dtype != np.float32:  # The sum of two bounds may not fit a narrow type.
        low, high = low.astype(np.float64), high.astype(np.float64)
    scaled = ((high + low) / 2 + (high - low) / 2 * action[: len(low)]).clip(low, high)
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
