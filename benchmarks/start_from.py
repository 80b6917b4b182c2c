"""The score without noise, every 10,000 steps of a run that starts from the shipped weights.

    python benchmarks/start_from.py

It exits with 1 on a miss.
"""

import sys
import tempfile
from typing import Any

import tennis_lab
from tennis_lab.training.loop import Loop, Report
from tennis_lab.training.snapshots import policy_of

SEEDS, TARGET = range(1010, 1020), 2.0
SETTINGS: dict[str, Any] = {"max_steps": 100_000, "stop_when_solved": False, "log_every": 10_000}


class Scores(tennis_lab.Listener):
    def __init__(self) -> None:
        self.found: list[float] = []

    def on_report(self, loop: Loop, report: Report) -> None:
        policy = policy_of(loop.learner, loop.env.spec)
        self.found.append(tennis_lab.evaluate(policy, episodes=50, seed=len(self.found)).mean)


if __name__ == "__main__":
    lowest = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            given: dict[str, Any] = {"out": folder, "listeners": [scores := Scores()]}
            tennis_lab.train(seed=seed, start_from="tennis", progress=False, **given, **SETTINGS)
        print(seed, *(f"{each:.2f}" for each in scores.found), flush=True)
        lowest.append(min(scores.found))
    print(f"The lowest is {min(lowest):.2f}. The target is above {TARGET}.")
    sys.exit(min(lowest) <= TARGET)
