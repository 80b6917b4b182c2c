"""Whether a game's agents compete. If they do, the mean of their returns says nothing."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.envs.contract import EnvSpec


def team_returns(spec: EnvSpec, returns: ArrayLike) -> dict[str, float]:
    """From (episode, agent) returns, each team's mean. It is empty unless the agents compete.

    Without declared teams, they are known to compete only if their returns always cancel out.
    """
    each = np.reshape(returns, (-1, len(spec.agents)))
    zero_sum = each.any() and np.allclose(each.sum(axis=1), 0, atol=1e-5 * np.abs(each).max())
    if not len(each) or not (spec.has_rivals if spec.declares_teams else zero_sum):
        return {}
    return {name: float(each[:, team].mean()) for name, team in spec.named_teams().items()}


def in_words(returns: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in returns.items())
