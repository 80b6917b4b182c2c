"""Whether a game's agents compete. If they do, the mean of their returns says nothing."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.envs.contract import EnvSpec


def cancel_out(returns: ArrayLike) -> bool:
    """Of returns by agent, in one episode or several. Undeclared rivals are known by this alone."""
    each = np.asarray(returns)
    return bool(each.any() and (np.abs(each.sum(axis=-1)) <= 1e-5 * np.abs(each).max()).all())


def team_means(spec: EnvSpec, returns: ArrayLike) -> dict[str, float]:
    """From (episode, agent) returns."""
    return {name: float(np.asarray(returns)[:, x].mean()) for name, x in spec.named_teams().items()}


def sides_of(spec: EnvSpec) -> dict[str, list[int]]:
    """Who can come from different runs: each team, or each agent where all are one team."""
    teams = spec.named_teams()
    return teams if len(teams) > 1 else {name: [i] for i, name in enumerate(spec.names)}


def in_words(returns: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in returns.items())
