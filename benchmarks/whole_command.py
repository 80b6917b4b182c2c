"""`tennis train` from start to exit, against importing torch plus solving, on an idle machine.

    python benchmarks/whole_command.py

It exits with 1 on a miss.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import tennis_lab

SEEDS, TARGET = range(1000, 1010), 1.4


def seconds_of(*arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def measure(seed: int) -> tuple[float, float, float, float]:
    """The whole command's seconds, the import's, the solve's, and the best weights' score."""
    with tempfile.TemporaryDirectory() as folder:
        importing = seconds_of("-c", "import torch")
        whole = seconds_of("-m", "tennis_lab", "train", "--seed", str(seed), "--out", folder)
        run = tennis_lab.open_run(folder)
        return whole, importing, run.summary["seconds_to_solve"], tennis_lab.evaluate(run).mean


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Containers often set it. Users do not.
    measure(0)  # Fills the caches of Python and numba.
    rows = []
    for seed in SEEDS:
        whole, importing, solving, score = measure(seed)
        rows.append((whole, importing, solving, whole / (importing + solving), score))
        print(seed, *(f"{each:.2f}" for each in rows[-1]))
    names = "whole command", "import torch", "solve", "ratio", "score"
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        print(f"{name}: {statistics.median(column):.2f} ({min(column):.2f} to {max(column):.2f})")
    sys.exit(max(row[3] for row in rows) > TARGET)
