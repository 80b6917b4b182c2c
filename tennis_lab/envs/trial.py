"""Learning what a game is by playing it briefly, with fixed seeds and fixed actions."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tennis_lab.envs.contract import BatchedEnv, EnvSpec, Step
from tennis_lab.envs.registry import Source, refuse_one_object

# The steps at which a signature is read. Agents whose rewards agree play on, to see if that lasts.
READINGS, LONGEST, LONGEST_EPISODE = (1, 10, 200), 2000, 10_000
SIGNED = ("observations", "observations", "rewards", "rewards", "endings")


class Trial(NamedTuple):
    spec: EnvSpec
    # Sums of what `SIGNED` names, or None if the game does not repeat itself. They are numbers, and
    # not a digest, so that another machine's rounding does not make it another game.
    signature: list[list[float]] | None = None
    same_rewards: bool = False  # Whether there were rewards, and every agent always had the same.
    opens_once: bool = False  # Whether a second copy cannot be made while one is open.
    rewards: tuple[float, ...] = ()  # Those that a learner would have been given, but for zeros.


def _sums(values: Any) -> list[float]:
    """Of the positive values and of the negative ones. Weights tell their places apart."""
    weighted = values.ravel() * (2 + np.sin(np.arange(values.size)))
    return [weighted.clip(min=0).sum(), -weighted.clip(max=0).sum()]


def _steps(env: BatchedEnv) -> Iterator[tuple[Step, list[float]]]:
    """Each step of random play, with the sums so far."""
    rng, order = np.random.default_rng(0), np.argsort(env.spec.names)
    actions, totals = np.zeros((1, len(order), max(env.spec.action_sizes))), np.zeros(len(SIGNED))
    env.reset()
    while True:
        actions[0, order] = rng.uniform(-1, 1, actions.shape[1:])
        step = env.step(actions)
        rewards = step.scored_rewards[0, order]
        totals += [*_sums(step.observations[0, order]), *_sums(rewards), step.ended[0]]
        yield step, totals.tolist()


def _played(env: BatchedEnv, longest: int, patience: int = 0) -> Trial:
    """It plays on for up to `patience` steps, until it has seen the size of a reward."""
    signature, same, rewarded, given = [], True, False, []
    try:
        for number, (step, totals) in enumerate(_steps(env), 1):
            rewards = step.scored_rewards[0]
            signature += [totals] * (number in READINGS)
            given += step.rewards[step.rewards != 0].tolist()
            present = rewards[step.alive[0] | (rewards != 0)].tolist()
            same, rewarded = same and len(set(present)) < 2, rewarded or sum(map(bool, present)) > 1
            if number >= (longest if same else READINGS[-1]) and (given or number >= patience):
                break
    except Exception:  # Real play meets the fault too, and says at which step.
        return Trial(env.spec)
    return Trial(env.spec, signature, same and rewarded, rewards=tuple(given))


def whole_episode(source: Source, trial: Trial) -> list[float]:
    """The sums at the first ending, if the trial met none. Many games pay only then."""
    totals: list[float] = []
    if trial.signature and not trial.signature[-1][-1]:
        from tennis_lab.process import seeded

        with suppress(Exception), seeded(0), source.open(1, 0) as env:
            for step, totals in itertools.islice(_steps(env), LONGEST_EPISODE):
                if step.ended[0]:
                    return totals
    return totals


def _objects(env: Any) -> list[Any]:
    return vars(env).get("copies") or [env.inner]


def unlike(first: Any, second: Any) -> list[str]:
    """What differs between two signatures."""
    alike = np.isclose(first, second, 1e-3, 1e-6).all(axis=0)
    return list(dict.fromkeys(name for name, same in zip(SIGNED, alike, strict=True) if not same))


def try_out(source: Source) -> Trial:
    if source.kind == "simulator":
        return Trial(source.maker.spec)
    from tennis_lab.envs.wrappers import statistics_refused
    from tennis_lab.process import seeded

    with seeded(0), source.open(1, 0) as env:
        if source.kind == "build":  # Its steps are slow, and it says what it is.
            return Trial(env.spec)
        with statistics_refused(_objects(env)[0]):
            trial = _played(env, READINGS[-1] if env.spec.declares_teams else LONGEST, LONGEST)
        others = []
        with suppress(Exception), source.open(1, 0) as second:
            others = _objects(second)
        refuse_one_object(_objects(env) + others)
    with seeded(0), source.open(1, 0) as again:
        repeated = _played(again, READINGS[-1]).signature
    repeats = trial.signature and repeated and not unlike(trial.signature, repeated)
    signature = trial.signature if repeats else None
    return trial._replace(spec=env.spec, signature=signature, opens_once=not others)
