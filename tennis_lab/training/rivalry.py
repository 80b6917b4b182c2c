"""Whether a game's agents compete. If they do, no score says which weights are best."""

from typing import TYPE_CHECKING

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
