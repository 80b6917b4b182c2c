"""Steps a second of each particle game, beside mpe2's, on an idle machine.

    python benchmarks/particles.py

It exits with 1 on a miss.
"""

import importlib
import sys
import time

import numpy as np

import tennis_lab

MPE2 = {"simple_speaker_listener": 4, "simple_spread": 4, "simple_adversary": 3, "simple_tag": 4}
TARGET, STEPS = 200, 2500


def ours(name: str, count: int) -> float:
    game, rng = tennis_lab.make_env(f"particles.{name}", count), np.random.default_rng(0)
    choices = rng.integers(game.spec.action_sizes, size=(25, count, len(game.spec.agents)))
    actions = np.eye(5, dtype=np.float32)[choices]
    game.reset()
    began = time.perf_counter()
    for number in range(STEPS):
        game.step(actions[number % 25])
    return count * STEPS / (time.perf_counter() - began)


def theirs(name: str) -> float:
    game = importlib.import_module(f"mpe2.{name}_v{MPE2[name]}").parallel_env()
    actions = [{x: game.action_space(x).sample() for x in game.possible_agents} for _ in range(25)]
    began = time.perf_counter()
    for _ in range(STEPS // 25):
        game.reset()
        for each in actions:
            game.step(each)
    return STEPS / (time.perf_counter() - began)


if __name__ == "__main__":
    ratios = []
    for name in MPE2:
        rates, peer = {count: ours(name, count) for count in (1, 32, 1024)}, theirs(name)
        shown = (f"{count} copies {x:,.0f} ({x / peer:,.0f} x)" for count, x in rates.items())
        print(f"{name}: mpe2 {peer:,.0f}", *shown, sep="; ")
        ratios.append(rates[1024] / peer)
    sys.exit(min(ratios) < TARGET)
