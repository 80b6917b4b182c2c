"""What the adapters add to a step of one copy of a game, in microseconds. A miss exits with 1.

The bare game is given the very actions that the adapter gave it, from the same seeds.
"""

import sys
import time
from typing import Any

import numpy as np

import tennis_lab
from tennis_lab.envs.copies import seeds_for

GAMES = (
    *("FrozenLake-v1", "Taxi-v4", "Blackjack-v1", "CartPole-v1", "Acrobot-v1", "Pendulum-v1"),
    *("MountainCarContinuous-v0", "Foraging-8x8-2p-2f-v3", "rware-tiny-2ag-v2"),
    "mpe2.simple_reference_v3",
)
STEPS, REPEATS, TARGET = 2000, 5, 10


def added(name: str, count: int) -> float:
    """The least time of the adapter's steps, less that of the bare game's."""
    adapted, bare = [], []
    for _ in range(REPEATS):
        env: Any = tennis_lab.make_env(name, count)
        shape = STEPS // count, count, len(env.spec.agents), max(env.spec.action_sizes)
        actions, calls = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32), []
        env.reset()
        began = time.perf_counter()
        for joint in actions:
            env.step(joint)
        adapted.append(time.perf_counter() - began)

        env = tennis_lab.make_env(name, count)
        env.reset()
        for joint in actions:
            calls.append((list(env.translated(joint)), env.step(joint).ended.tolist()))
        for game, seed in zip(env.copies, seeds_for(count, 0), strict=True):
            game.reset(seed=seed)
        by_name = env.spec.names if env.spec.backend == "pettingzoo" else None
        began = time.perf_counter()
        for natives, ended in calls:
            for game, native, over in zip(env.copies, natives, ended, strict=True):
                game.step(dict(zip(by_name, native, strict=True)) if by_name else native)
                if over:
                    game.reset()
        bare.append(time.perf_counter() - began)
    return 1e6 * (min(adapted) - min(bare)) / STEPS


if __name__ == "__main__":
    found = {name: [added(name, count) for count in (8, 1)] for name in GAMES}
    print(f"{'':28}8 copies  1 copy")
    for name, (eight, one) in found.items():
        print(f"{name:28}{eight:8.1f}{one:8.1f}")
    sys.exit(max(eight for eight, _ in found.values()) > TARGET)
