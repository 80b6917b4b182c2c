"""A long run and a large study, on an idle machine:  python benchmarks/scale.py

It exits with 1 if a step grows dearer as a run goes on, or if the study's report takes a minute.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

import tennis_lab
from tennis_lab.training.loop import Listener, Loop, Report

STEPS = 1_050_000  # Over ten times what `fast` needs to solve.
TIME_GROWTH, MEMORY_GROWTH, REPORT_SECONDS = 1.25, 1.05, 60


class Meter(Listener):
    def __init__(self) -> None:
        self.rows: list[tuple[int, float, float]] = []

    def on_report(self, loop: Loop, report: Report) -> None:
        memory = psutil.Process().memory_info().rss / 1e6
        self.rows.append((loop.progress.steps, time.process_time(), memory))


def long_run(folder: Path) -> bool:
    meter = Meter()
    tennis_lab.train(
        out=folder, stop_when_solved=False, max_steps=STEPS, progress=False, listeners=[meter]
    )
    rows = pd.DataFrame(meter.rows, columns=["steps", "seconds", "megabytes"])
    rows["microseconds a step"] = 1e6 * rows["seconds"].diff() / rows["steps"].diff()
    fifths = rows.groupby(pd.cut(rows["steps"], 5, labels=range(1, 6)).rename("fifth"))
    costs = fifths[["microseconds a step", "megabytes"]].median()
    print(costs.round(1).to_string())
    # The replay buffer is still filling in the first fifth.
    return bool((costs.iloc[-1] / costs.iloc[1] < [TIME_GROWTH, MEMORY_GROWTH]).all())


def large_study(folder: Path) -> bool:
    began = time.perf_counter()
    study = tennis_lab.study(
        vary={"n_steps": range(1, 11)},
        seeds=100,
        out=folder,
        progress=False,
        max_steps=2000,
        warmup_steps=1000,
        evaluation_episodes=10,
        scoring_episodes=10,
    )
    ran = time.perf_counter()
    command = [sys.executable, "-m", "tennis_lab", "report", str(folder)]
    subprocess.check_output([*command, "--out", str(folder / "report.html")])
    seconds, crashed = time.perf_counter() - ran, study.summary["crashed"].sum()
    print(f"{len(study.runs):,} runs took {ran - began:.0f} s, and their report {seconds:.1f} s.")
    return seconds < REPORT_SECONDS and not crashed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([long_run(Path(scratch, "run")), large_study(Path(scratch, "study"))]))
