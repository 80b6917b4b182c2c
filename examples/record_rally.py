"""Search for a rally that is faster than the lob. This makes saved_model/tennis-record.pt.

    python examples/record_rally.py runs/record.pt

It is no MADDPG: CMA-ES (Hansen 2016) moves the weights of one small actor, which plays both sides.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cmaes import CMA
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import tennis_lab
from tennis_lab.envs.tennis import new_courts
from tennis_lab.envs.tennis import physics as tennis_physics
from tennis_lab.policies.layers import Array, Layer
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.weights import save_policy

Courts = NDArray[np.void]


class Stage(NamedTuple):
    generations: int
    courts: int  # For each candidate.
    steps: int
    lowness: float  # A crossing is worth exp(-lowness x the ball's height). At 0 this is the score.
    noise: float  # Added to actions, so that a rally which needs luck does not win.
    carried: float = 0  # The share of trials that begin in the last one's rally, not with a serve.
    penalty: float = 0  # For losing the ball: it stands for the crossings past a short trial's end.


OPENING = Stage(1000, 8, 100, lowness=0.3, noise=0.01, carried=0.5)
PROMISING, MAX_ATTEMPTS = 4.3, 20  # In the opening, a lob is worth less than 3.
STAGES = (
    # A lower and so a quicker rally.
    Stage(800, 12, 160, lowness=0.6, noise=0.005, carried=0.5),
    Stage(600, 8, 200, lowness=1.2, noise=0.002, carried=0.5),
    # Then one that lasts.
    Stage(1000, 20, 180, lowness=1.0, noise=0.004, carried=0.8, penalty=10),
    Stage(600, 40, 180, lowness=1.0, noise=0.006, carried=0.8, penalty=15),
)
POPULATION, HIDDEN = 48, 10


def features() -> Array:
    """Sums of observations that suit a small network. They fold into its first layer."""
    _, before, (x, _, vx, _, ball_x, ball_y, *_) = np.eye(24, dtype=np.float32).reshape(3, 8, 24)
    ball = ball_x / 4, ball_y / 3, ball_x - before[4], ball_y - before[5]
    racket = (ball_x - x) / 2, vx / 15
    # The earlier frames are zeros when an episode begins, and this is how the actor can tell.
    return np.stack([*ball, *racket, (x - before[0]) / 4], axis=1)


FEATURES = features()
SHAPES = (FEATURES.shape[1], HIDDEN), (1, HIDDEN), (HIDDEN, 1), (1, 1)
ENDS = np.cumsum([rows * columns for rows, columns in SHAPES])


def unpack(candidates: Array) -> list[Array]:
    parts = np.split(candidates.astype(np.float32), ENDS[:-1], axis=1)
    arrays = [part.reshape(-1, *shape) for part, shape in zip(parts, SHAPES, strict=True)]
    # The second action stays at zero, since a jump makes a lob.
    return arrays[:2] + [np.concatenate([each, 0 * each], axis=2) for each in arrays[2:]]


def trial(
    candidates: Array, starts: Courts, stage: Stage, rng: np.random.Generator
) -> tuple[Array, Courts]:
    """Each candidate's worth over one short episode from each start, and the next trial's starts.

    All meet the same starts and the same noise, so that luck does not rank them.
    """
    first, first_bias, second, second_bias = unpack(candidates)
    count, steps = len(candidates), stage.steps + int(rng.integers(20))
    courts = np.tile(starts, count)
    seen, playing, totals = (
        courts["observations"],
        np.ones(len(courts), bool),
        np.zeros(len(courts)),
    )
    for _ in range(steps):
        inputs = (seen.reshape(-1, len(FEATURES)) @ FEATURES).reshape(count, 2 * len(starts), -1)
        actions = np.tanh(np.tanh(inputs @ first + first_bias) @ second + second_bias)
        actions += stage.noise * rng.standard_normal(actions.shape[1:], np.float32)
        seen, rewards, lost, *_ = tennis_physics.step(
            courts, actions.reshape(-1, 2, 2), steps, True
        )
        playing &= ~lost[:, 0]
        crossed = np.flatnonzero(playing & (rewards[:, 0] + rewards[:, 1] > 0))
        totals[crossed] += np.exp(-stage.lowness * courts["ball"][crossed, 1].clip(0))
    worth = (totals - stage.penalty * ~playing).reshape(count, -1).mean(axis=1)

    # In an evaluation most episodes begin with the ball that the time limit left in flight.
    best = worth.argmax()
    carried = playing.reshape(count, -1)[best] & (rng.random(len(starts)) < stage.carried)
    return worth, np.where(carried, courts.reshape(count, -1)[best], serves(len(starts), rng))


def serves(count: int, rng: np.random.Generator) -> Courts:
    return new_courts(rng.integers(2**63, size=count))


def policy_of(candidate: Array, seed: int) -> NetworkPolicy:
    first, first_bias, second, second_bias = (part[0] for part in unpack(candidate[None]))
    hidden = Layer("linear", (FEATURES @ first).T.copy(), first_bias[0])
    actor = [hidden, Layer("tanh"), Layer("linear", second.T.copy(), second_bias[0]), Layer("tanh")]
    origin = {"method": "CMA-ES", "seed": seed, "backend": "simulator"}
    return NetworkPolicy([actor, actor], "tennis", origin, sides=[0, 1], agents=["A", "B"])


def evolve(strategy: CMA, stage: Stage, rng: np.random.Generator) -> Iterator[float]:
    """Move the search on, giving each generation's mean worth."""
    starts = serves(stage.courts, rng)
    for _ in range(stage.generations):
        candidates = np.stack([strategy.ask() for _ in range(POPULATION)])
        worth, starts = trial(candidates, starts, stage, rng)
        strategy.tell(list(zip(candidates, -worth, strict=True)))
        yield float(worth.mean())


def opening(rng: np.random.Generator) -> CMA:
    """Most searches settle on the lob. Start afresh until one finds a lower rally."""
    for attempt in range(1, MAX_ATTEMPTS + 1):
        seed = int(rng.integers(2**31))
        strategy = CMA(np.zeros(ENDS[-1]), 0.2, seed=seed, population_size=POPULATION)
        worth = np.mean(list(evolve(strategy, OPENING, rng))[-50:])
        print(f"Opening {attempt}: worth {worth:.1f}")
        if worth > PROMISING:
            return strategy
    raise SystemExit("Every opening settled on the lob. Try another --seed.")


def search(seed: int) -> NetworkPolicy:
    """The best of the search's centres, scored by the game's own rule every 100 generations."""
    rng, found = np.random.default_rng(seed), []
    strategy = opening(rng)
    for stage in STAGES:
        for worth in evolve(strategy, stage, rng):
            if strategy.generation % 100 == 0:
                policy = policy_of(strategy.mean, seed)
                score = tennis_lab.evaluate(policy, episodes=500, seed=seed).mean
                found.append((score, policy))
                print(f"Generation {strategy.generation}: worth {worth:.1f}, score {score:.2f}")
    return max(found, key=lambda each: each[0])[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Search for a fast rally.")
    parser.add_argument("out", type=Path, help="the weight file to write")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        save_policy(search(options.seed), options.out)
