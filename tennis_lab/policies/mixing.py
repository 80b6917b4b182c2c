"""One policy out of several: agents or teams that learnt apart, put in one game."""

from collections.abc import Sequence
from dataclasses import replace

from tennis_lab.envs.game import say_how_it_differs
from tennis_lab.envs.labels import agents_named
from tennis_lab.errors import WeightsError
from tennis_lab.policies.policy import NetworkPolicy


def owners_named(policies: Sequence[NetworkPolicy], patterns: Sequence[str | None]) -> list[int]:
    """For each agent, the number of the policy that plays it. `patterns` are the user's words."""
    whole = _fullest(policies)
    count = len(whole.agents) or (len(whole.players) if len(whole.players) > 1 else len(policies))
    if not any(patterns):
        if len({tuple(x.agents) for x in policies if x.agents and x.env}) > 1:
            raise WeightsError(
                "These weights list their agents in different orders. Say whom "
                "each plays, as in 'enemy_*=runs/second'."
            )
        if len(policies) == count:
            return list(range(count))
        if len(set(whole.sides)) == len(policies):
            return whole.sides
        raise WeightsError(
            f"{len(policies)} files were given, but not one for each agent or each team. "
            "Say whom each plays, as in 'enemy_*=runs/second'."
        )
    names = whole.agents or ["A", "B"]
    owners: dict[int, int] = {}
    # A source that names nobody plays whoever is left.
    for number in sorted(range(len(patterns)), key=lambda number: patterns[number] is not None):
        agent_pattern = patterns[number] or "*"
        owners |= dict.fromkeys(agents_named(agent_pattern, names, f"{agent_pattern}=..."), number)
    if idle := [name for agent, name in enumerate(names) if agent not in owners]:
        raise WeightsError(f"No weights were given for {', '.join(idle)}.")
    if len(set(owners.values())) < len(policies):
        raise WeightsError("One of these files is left with no agent to play.")
    return [owners[agent] for agent in range(len(names))]


def _fullest(policies: Sequence[NetworkPolicy]) -> NetworkPolicy:
    """The first of those that say most of their game."""
    if len(games := {x.record.get("name", x.env) for x in policies if x.env}) > 1:
        raise WeightsError(f"These weights are for different games: {', '.join(sorted(games))}.")
    return max(policies, key=lambda x: (bool(x.env), len(x.agents), len(x.players)))


def mixed(
    policies: Sequence[NetworkPolicy], owners: Sequence[int], quiet: bool = False
) -> NetworkPolicy:
    """Each agent keeps the player that its owner has for it, with that one's own preprocessing.

    `quiet` is for policies that are already known to fit one game.
    """
    whole = policies[0] if quiet else _fullest(policies)
    policies = [each.in_order(whole.agents) for each in policies]
    if any(len(each.players) not in (1, len(owners)) for each in policies):
        raise WeightsError("These weights are for games with different numbers of agents.")
    for other in (x for x in policies if x.env and not quiet):
        say_how_it_differs(other.record, whole.record, "some of the weights")
    # Teammates from one run still draw together, and apart from those of another run.
    teams = [(x, policies[x].sides[i] if policies[x].sides else 0) for i, x in enumerate(owners)]
    players = [policies[owner].player(agent) for agent, owner in enumerate(owners)]
    sides = [sorted(set(teams)).index(team) for team in teams]
    of_the_game = "backend", "longest_episode", "had_absences", "had_restarts"
    return replace(
        whole,
        players=players,
        origin={k: x for k, x in whole.origin.items() if k in of_the_game},
        sides=sides,
        game=next((x.game for x in policies if x.game and x.env == whole.env), None),
    )
