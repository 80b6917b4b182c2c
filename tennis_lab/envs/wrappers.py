"""What a game's wrappers mean for its time limit, its rewards and its solving score."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from tennis_lab.errors import SettingsError

# Those that `gymnasium.make` and PettingZoo add by themselves, and our own.
USUAL = re.compile(r"TimeLimit|OrderEnforcing|PassiveEnvChecker|aec_to_parallel_wrapper|RewardTap")
# These have a `step` of their own, which leaves alone the endings and the rewards that we score.
HARMLESS = re.compile(r"Record\w+|NormalizeReward|(FrameStack|TimeAware|Delay)Observation")
STATISTIC = re.compile(r"(?!.*(return|rew|score|episode)).*(mean|rms|running)")


def wrappers_of(env: Any) -> list[Any]:
    """From the outside in."""
    inner = vars(env).get("env") if getattr(env, "unwrapped", env) is not env else None
    return [] if inner is None else [env, *wrappers_of(inner)]


def names_of(env: Any) -> tuple[str, ...]:
    return tuple(x for each in wrappers_of(env) if not USUAL.fullmatch(x := type(each).__name__))


def time_limits(env: Any) -> list[Any]:
    return [each for each in wrappers_of(env) if isinstance(each, TimeLimit)]


def _statistics(wrapper: Any) -> bytes:
    own = [x for name, x in vars(wrapper).items() if STATISTIC.match(name) and not callable(x)]
    return pickle.dumps(own)


@contextmanager
def statistics_refused(env: Any) -> Iterator[None]:
    """Around some play, which must not change a wrapper's means of the observations."""
    before = [(wrapper, _statistics(wrapper)) for wrapper in wrappers_of(env)]
    yield
    for wrapper, statistics in before:
        if _statistics(wrapper) != statistics:
            raise SettingsError(
                f"{type(wrapper).__name__} keeps running statistics, which the weights would need "
                "and not have. Leave it out: the setting normalise_observations does the same, and "
                "is saved with the weights."
            )


class RewardTap(gymnasium.Wrapper):
    """Adds up the rewards that enter a wrapper which normalises them."""

    total: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total = self.total + np.asarray(result[1])
        return result


def tapped(env: Any) -> RewardTap | None:
    for wrapper in reversed(wrappers_of(env)):
        if "return_rms" in vars(wrapper):
            wrapper.env = RewardTap(wrapper.env)
            return wrapper.env
    return None


def _keeps_rewards(wrapper: Any) -> bool:
    plain = gymnasium.Wrapper, gymnasium.ObservationWrapper, gymnasium.ActionWrapper
    kind = type(wrapper)
    ours = USUAL.fullmatch(kind.__name__)
    listed = kind.__module__.startswith("gymnasium.") and HARMLESS.fullmatch(kind.__name__)
    return bool(ours or listed) or any(kind.step is each.step for each in plain)


def _numbers_of(env: Any) -> dict[str, Any]:
    return {k: x for k, x in vars(env.unwrapped).items() if isinstance(x, int | float)}


def solving_score(env: Any, limit: int | None, by_hand: bool) -> float | None:
    """The registered one, unless the game's limit, options or rewards are no longer those.

    A game that was made `by_hand` may also have had its attributes set.
    """
    if (own := env.unwrapped.spec) is None or not all(map(_keeps_rewards, wrappers_of(env))):
        return None
    if own.reward_threshold is not None and (registered := gymnasium.registry.get(own.id)):
        options = (
            {k: x for k, x in y.kwargs.items() if k != "render_mode"} for y in (own, registered)
        )
        if len(set(map(repr, options))) > 1 or limit != registered.max_episode_steps:
            return None
        if by_hand and type(env.unwrapped).__module__.startswith("gymnasium."):
            with gymnasium.make(own.id) as fresh:
                if not _numbers_of(fresh).items() <= _numbers_of(env).items():
                    return None
    return own.reward_threshold
