"""Choosing among readings of a checkpoint, by playing each of them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from tennis_lab.envs.registry import EnvSource, is_build, make_env, own_game, spec_of
from tennis_lab.policies.layers import Array
from tennis_lab.policies.policy import NetworkPolicy, Policy
from tennis_lab.values import MAX_SEED

SEED = MAX_SEED + 1  # No user's seed reaches this high, so these games never score anyone.
# Players at once, and steps: for a first look at every reading, and for the few best.
SHORT, LONG = (48, 150), (128, 1001)
OUTSIDE_COPIES, FINALISTS = 12, 4
MOST_ARMS = 60
# A reading that costs 1 more must gain this many standard deviations of an episode's score.
GAIN_FOR_A_COST = 0.2


@dataclass(eq=False)
class Reading:
    """One way to play a checkpoint. `cost` says how unusual it is."""

    label: str
    policy: NetworkPolicy
    cost: float = 0
    returns: Array = field(default_factory=lambda: np.zeros(1, np.float32))

    @property
    def score(self) -> float:
        return float(self.returns.mean())


def _holding(action: tuple[float, ...], observations: Array) -> Array:
    return np.tile(np.array(action, np.float32), (*observations.shape[:2], 1))


class Trials:
    """Plays first episodes, the same ones for every policy."""

    def __init__(self, env: EnvSource) -> None:
        self.spec = spec_of(env)
        self.env = self.spec.name if is_build(env) else env  # Its simulator is far quicker.
        self.observations: list[Array] = []  # Some of those in the latest play.

    def play(self, policy: Policy, size: tuple[int, int]) -> Array:
        """The score in each game, or of each of Reacher's arms, until its end or the last step."""
        spec, (players, steps) = self.spec, size
        ours = own_game(self.env)
        players = min(players, MOST_ARMS) if len(spec.agents) > 2 else players
        count = -(-players // len(spec.agents)) if ours else OUTSIDE_COPIES
        with (
            make_env(self.env, count, SEED) as game,
            threadpool_limits(1),
            np.errstate(all="ignore"),
        ):
            if isinstance(policy, NetworkPolicy):
                policy.check_fits(game.spec)
            observations, playing = game.reset(), np.ones((count, 1), bool)
            returns, self.observations = np.zeros(observations.shape[:2], np.float32), []
            for number in range(steps):
                self.observations += [observations[playing[:, 0]]] * (number % 5 == 0)
                step = game.step(np.nan_to_num(policy(observations)))
                returns += step.rewards * playing
                observations, playing = step.observations, playing & ~step.ended[:, None]
                if not playing.any():
                    break
        return returns.max(axis=1) if spec.scoring == "max" else returns.ravel()

    def random_play(self, size: tuple[int, int]) -> Array:
        rng, width = np.random.default_rng(0), max(self.spec.action_sizes)
        return self.play(lambda x: rng.uniform(-1, 1, (*x.shape[:2], width)), size)

    def blind_play(self, size: tuple[int, int]) -> Array:
        """The best play that ignores what it sees. A wrong reading often holds one action, and in
        Tennis that can beat random play."""
        found = [self.random_play(size)]
        if self.spec.name == "tennis":
            for action in itertools.product((-1, -0.5, 0, 0.5, 1), (0, 1)):
                found.append(self.play(partial(_holding, action), size))
        return max(found, key=lambda returns: returns.mean())

    def shortlist(self, readings: Sequence[Reading]) -> list[Reading]:
        """Those that begin best, and the most usual of those that begin well."""
        if len(readings) <= FINALISTS:
            return list(readings)
        chance = float(self.random_play(SHORT).mean())
        scores = {each: float(self.play(each.policy, SHORT).mean()) - chance for each in readings}
        top = max(*scores.values(), 1e-9)
        best = sorted(readings, key=lambda x: 0.01 * x.cost - scores[x] / top)
        usual = sorted(readings, key=lambda x: (scores[x] < top / 2, x.cost))
        return list(dict.fromkeys([readings[0], *usual[:2], *best[:FINALISTS]]))


def standard_error(first: Array, second: Array) -> float:
    return float(np.std(first - second) / len(first) ** 0.5)


def winner(finalists: Sequence[Reading]) -> Reading:
    """The most usual reading, unless another beats it by more than luck and its oddness explain.

    A wrong activation can play a little better by accident, so the highest score is not enough.
    """
    chosen, *others = sorted(finalists, key=lambda each: each.cost)
    for other in others:
        deviation = max(float(chosen.returns.std()), 0.03 * abs(other.score))
        needed = GAIN_FOR_A_COST * (other.cost - chosen.cost) * deviation
        if other.score - chosen.score > needed + 2 * standard_error(other.returns, chosen.returns):
            chosen = other
    return chosen
