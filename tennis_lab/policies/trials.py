"""Checking the usual reading of a checkpoint against its rivals. Play never chooses a reading."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tennis_lab.envs.game import Game, game_of
from tennis_lab.envs.registry import GAMES
from tennis_lab.errors import WeightsError, argument
from tennis_lab.policies.layers import Array
from tennis_lab.policies.policy import NetworkPolicy, Policy
from tennis_lab.process import limited_threads, seeded
from tennis_lab.values import MAX_SEED

SEED = MAX_SEED + 1  # No user's seed reaches this high, so these games never score anyone.
# Players at once, and steps: for a first look at every reading, and for the few best.
SHORT, LONG = (48, 150), (256, 1001)
OUTSIDE_COPIES, FINALISTS, MOST_ARMS = 12, 4, 60
# A rival is clearly better by this many standard errors, and by this share of what it has learnt.
STANDARD_ERRORS, SHARE = 3, 0.1


class Reading(NamedTuple):
    """One way to play a checkpoint. `layers` selects it, and `cost` says how unusual it is."""

    layers: str
    policy: NetworkPolicy
    cost: float = 0


def _holding(action: tuple[float, ...], observations: Array) -> Array:
    return np.tile(np.array(action, np.float32), (*observations.shape[:2], 1))


def _returns(game: Game, policy: Policy, size: tuple[int, int]) -> Array:
    """The score in each copy's first episode, or of each of Reacher's arms, the same for all."""
    spec, (players, steps) = game.spec, size
    players = min(players, MOST_ARMS) if len(spec.agents) > 2 else players
    count = -(-players // len(spec.agents)) if game.source.kind == "simulator" else OUTSIDE_COPIES
    count = 1 if game.one_at_a_time else count
    with seeded(SEED), game.open(count, SEED) as env, limited_threads(1), np.errstate(all="ignore"):
        policy = policy.fitted_to(env.spec) if isinstance(policy, NetworkPolicy) else policy
        observations, playing = env.reset(), np.ones((count, 1), bool)
        returns = np.zeros(observations.shape[:2], np.float32)
        for _ in range(steps):
            step = env.step(np.nan_to_num(policy(observations)))
            returns += step.scored_rewards * playing
            observations, playing = step.observations, playing & ~step.ended[:, None]
            if not playing.any():
                break
    return returns.max(axis=1) if spec.scoring == "max" else returns.ravel()


def _blind_score(game: Game) -> float:
    """The best that play gets without looking. In Tennis, one held action can beat random ones."""
    rng, width = np.random.default_rng(0), max(game.spec.action_sizes)
    policies: list[Policy] = [lambda x: rng.uniform(-1, 1, (*x.shape[:2], width))]
    if game.spec.name == "tennis":
        policies += [partial(_holding, x) for x in itertools.product((-1, -0.5, 0, 0.5, 1), (0, 1))]
    return max(float(_returns(game, each, LONG).mean()) for each in policies)


def check_usual(readings: Sequence[Reading], game: Game, label: str, remedy: str) -> bool:
    """Refuse if a rival plays clearly better than the first. Otherwise, whether the first plays."""
    if game.source.kind == "build" and game.spec.name in GAMES:
        game = game_of(game.spec.name)  # Its simulator is far quicker.
    (usual, *rivals), blind = readings, _blind_score(game)
    if len(rivals) > FINALISTS:
        first_looks = [_returns(game, x.policy, SHORT).mean() for x in rivals]
        best = np.argsort(np.negative(first_looks), kind="stable")[:FINALISTS]
        rivals = [rivals[place] for place in sorted({0, 1, *best})]
    own = _returns(game, usual.policy, LONG)
    noticeable = SHARE * abs((game.spec.solved_at or blind) - blind)
    better = {}
    for rival in rivals:
        theirs = _returns(game, rival.policy, LONG)
        luck = STANDARD_ERRORS * np.std(theirs - own) / len(own) ** 0.5
        gain, learnt = theirs.mean() - own.mean(), theirs.mean() - blind
        if gain > max(luck, SHARE * learnt) and learnt > max(luck, noticeable):
            better[rival.layers] = theirs.mean()
    if better:
        listed = {usual.layers: own.mean()} | dict(list(better.items())[:3])
        scores = "; ".join(f"{argument('layers', k)} got {x:.2f}" for k, x in listed.items())
        raise WeightsError(
            f"{label} can be read in several ways, and the usual one, which comes first here, plays "
            f"clearly worse in a trial: {scores}. Only its author's forward() says which is true, "
            f"so {remedy}."
        )
    return own.mean() - blind > max(STANDARD_ERRORS * own.std() / len(own) ** 0.5, noticeable)
