"""Fixed opponents. A rival's return in self-play says as much of the other side as of itself."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from tennis_lab.envs.game import Game, say_how_it_differs
from tennis_lab.envs.labels import agents_named
from tennis_lab.errors import SettingsError
from tennis_lab.evaluation.rivalry import sides_of
from tennis_lab.policies.layers import digest
from tennis_lab.policies.loading import load, pattern_and_path
from tennis_lab.policies.mixing import mixed
from tennis_lab.policies.policy import NetworkPolicy


class Opponents(NamedTuple):
    """Without a `policy` there are none, and agents play with those that they learnt with."""

    policy: Any = None
    sides: dict[str, list[int]] = {}  # noqa: RUF012 (those that are scored; it is never changed)

    @property
    def digest(self) -> str | None:
        return self.policy and f"{digest([self.policy])} {self.policy.sampled} {[*self.sides]}"

    def against(self, policy: Any, score: Callable[[Any], Any]) -> Any:
        """Each side plays in turn, and the score is the mean of their returns."""
        if self.policy is None:
            return score(policy)
        if not isinstance(policy, NetworkPolicy):
            raise SettingsError("Only weights can be scored against opponents, not a function.")
        names, each = self.policy.agents, {}
        own: dict[str, Any] = {}
        for side, agents in self.sides.items():
            owners = [int(agent not in agents) for agent in range(len(names))]
            each[side] = score(mixed([policy.in_order(names), self.policy], owners, quiet=True))
            own |= {f"score_{names[i]}": each[side].episodes[f"score_{names[i]}"] for i in agents}
        returns: dict[str, Any] = {
            k: sum(own[f"score_{names[i]}"] for i in x) / len(x) for k, x in self.sides.items()
        }
        first = next(iter(each.values()))
        table = first.episodes[["env", "steps"]].assign(
            score=sum(returns.values()) / len(each), **own
        )
        source = f"{policy.source or 'a policy'}, against {self.policy.source}"
        means = {side: float(x.mean()) for side, x in returns.items()}
        return replace(first, episodes=table, team_returns=means, source=source, solved_at=None)


def read_opponents(given: Any, game: Game, stored: os.PathLike[str] | None = None) -> Opponents:
    """`stored` is a run's own copy of the weights."""
    if given is None:
        return Opponents()
    (pattern, source), spec = pattern_and_path(given), game.spec
    policy = load(stored or source, env=game)
    say_how_it_differs(policy.record or game.record(), game.record(), "the opponents")
    theirs = agents_named(pattern or "", spec.names, "opponents")
    sides = {side: x for side, x in sides_of(spec).items() if not set(x) & set(theirs)}
    if len(spec.agents) < 2 or not sides:
        raise SettingsError(f"opponents leaves no team of {spec.name} with anyone to play against.")
    if theirs and sum(map(len, sides.values())) + len(theirs) < len(spec.agents):
        raise SettingsError(f"opponents must name whole teams: {'; '.join(sides_of(spec))}.")
    return Opponents(policy.fitted_to(spec), sides)
