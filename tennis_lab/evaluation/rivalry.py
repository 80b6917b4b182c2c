"""Whether a game's agents compete. If they do, the mean of their returns says nothing."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.labels import agents_named

if TYPE_CHECKING:
    import pandas as pd

EPISODES, LEAST_EPISODES, OPPOSED = 2000, 10, 0.2


def returns_are_opposed(episodes: "pd.DataFrame") -> bool:
    """Whether some agent tends to do better in just the episodes where another does worse."""
    # Changes from one episode to the next, since rivals may both improve over a whole run.
    changes = episodes.tail(EPISODES).filter(regex="^score_").diff()
    if len(changes) < LEAST_EPISODES:
        return False
    chance = min(4.5 / len(changes) ** 0.5, 0.95)  # Unrelated returns seldom correlate this far.
    return bool((changes.corr() < -max(OPPOSED, chance)).any(axis=None))


def are_rivals(spec: EnvSpec, episodes: "Callable[[], pd.DataFrame]") -> bool:
    """As the game says, or else as its episodes show."""
    if spec.competitive is not None or len(spec.agents) == 1 or spec.scoring == "sum":
        return bool(spec.competitive)
    return returns_are_opposed(episodes())


def team_returns(spec: EnvSpec, returns: Mapping[str, float]) -> dict[str, float]:
    """The mean of each team's members. An agent in no team stands alone."""
    names = [agent.name for agent in spec.agents]
    teams = {x: agents_named(x, names, "teams") for x in (spec.teams or "").split(";") if x}
    teams |= {x: [i] for i, x in enumerate(names) if not any(i in each for each in teams.values())}
    return {x: sum(returns[names[i]] for i in own) / len(own) for x, own in teams.items()}


def in_words(returns: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in returns.items())
