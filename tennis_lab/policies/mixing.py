"""One policy out of several: agents or teams that learnt apart, put in one game."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.labels import agents_named
from tennis_lab.errors import WeightsError
from tennis_lab.policies.layers import Array
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing


class MixedPolicy(NetworkPolicy):
    """Policies that differ in preprocessing or sampling. Each is asked for its own agents."""

    def __init__(self, whole: NetworkPolicy, parts: Sequence[NetworkPolicy], owners: list[int]):
        self.parts, self.owners = parts, owners
        super().__init__(*(getattr(whole, field.name) for field in fields(whole)))

    def __call__(self, observations: ArrayLike) -> Array:
        each = [part(observations) for part in self.parts]
        return np.stack([each[owner][..., i, :] for i, owner in enumerate(self.owners)], axis=-2)

    def sampling(self, sampled: bool) -> NetworkPolicy:
        whole = MixedPolicy(self, [part.sampling(sampled) for part in self.parts], self.owners)
        whole.sampled = sampled
        return whole

    def seed(self, seed: int) -> None:
        for number, part in enumerate(self.parts):
            part.seed(seed + number)

    def reset(self, beginning: ArrayLike = True) -> None:
        for part in self.parts:
            part.reset(beginning)

    def played(self, actions: ArrayLike) -> None:
        for part in self.parts:
            part.played(actions)

    def check_fits(self, spec: EnvSpec) -> None:
        self._specs = spec.agents
        for part in self.parts:
            part.check_fits(spec)


def _owners(policies: Sequence[NetworkPolicy], patterns: Sequence[str | None]) -> list[int]:
    """For each agent, the number of the policy that plays it."""
    whole = max(policies, key=lambda policy: (len(policy.actors), len(policy.agents)))
    count = len(whole.actors) if len(whole.actors) > 1 else len(policies)
    if any(len(policy.actors) not in (1, count) for policy in policies):
        raise WeightsError("These weights are for games with different numbers of agents.")
    if not any(patterns):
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


def mixed(policies: Sequence[NetworkPolicy], patterns: Sequence[str | None]) -> NetworkPolicy:
    """`patterns` says which agents each policy plays, where the user has said."""
    if len(games := {policy.env for policy in policies if policy.env}) > 1:
        raise WeightsError(f"These weights are for different games: {', '.join(sorted(games))}.")
    owners = _owners(policies, patterns)
    players = [(agent, policies[owner]) for agent, owner in enumerate(owners)]
    ensemble_actors = [
        policy.ensemble_actors[agent] if policy.ensemble_actors else [] for agent, policy in players
    ]
    # Teammates from one run still draw together, and apart from those of another run.
    teams = [
        (owners[agent], policy.sides[agent] if policy.ensemble_actors else 0)
        for agent, policy in players
    ]
    sigmas = [x.sigmas[agent % len(x.sigmas)] for agent, x in players if x.sigmas]
    whole = NetworkPolicy(
        [policy.actor(agent) for agent, policy in players],
        next(iter(games), None),
        preprocessing=next(
            (each.preprocessing for each in policies if each.preprocessing != Preprocessing()),
            Preprocessing(),
        ),
        discrete=policies[0].discrete,
        ensemble_actors=ensemble_actors if any(ensemble_actors) else [],
        sides=[sorted(set(teams)).index(team) for team in teams],
        agents=max((policy.agents for policy in policies), key=len),
        spaces=max((policy.spaces for policy in policies), key=len),
        sigmas=sigmas if len(sigmas) == len(players) else None,
        sampled=any(policy.sampled for policy in policies),
    )
    alike = all(
        (x.preprocessing, x.sampled) == (whole.preprocessing, whole.sampled) for x in policies
    )
    return whole if alike else MixedPolicy(whole, policies, owners)
