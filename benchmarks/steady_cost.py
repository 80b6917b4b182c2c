"""The time of a whole run of `steady`, against as many steps of `fast`, on an idle machine.

    python benchmarks/steady_cost.py

The two take turns, so that a change in the machine's speed meets both. It exits with 1 on a miss.
"""

import statistics
import sys
import tempfile
import time

import tennis_lab

ROUNDS, STEPS, TARGET = 3, 1_000_000, 3.0


def seconds_of(recipe: str, seed: int, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        tennis_lab.train(
            "tennis", recipe, seed, folder, progress=False, max_steps=steps, stop_when_solved=False
        )
        return time.perf_counter() - began


if __name__ == "__main__":
    seconds_of("steady", 0, 10_000)  # Loads the compiled code.
    ratios = []
    for seed in range(ROUNDS):
        fast, steady = (seconds_of(recipe, seed, STEPS) for recipe in ("fast", "steady"))
        ratios.append(steady / fast)
        print(f"fast {fast:.0f} s, steady {steady:.0f} s: {ratios[-1]:.2f} x")
    print(f"Median {statistics.median(ratios):.2f} x. The target is at most {TARGET}.")
    sys.exit(statistics.median(ratios) > TARGET)
