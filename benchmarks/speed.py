"""The speed and memory targets, on an idle machine:  python benchmarks/speed.py

It prints each figure beside its target, and exits with 1 if any is missed.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import psutil

from tennis_lab.envs.banana import Banana
from tennis_lab.envs.reacher import Reacher
from tennis_lab.envs.tennis import Tennis
from unityagents import UnityEnvironment

TENNIS = [sys.executable, "-m", "tennis_lab"]


def calls_a_second(call: Callable[[int], object], count: int) -> float:
    call(0)
    began = time.perf_counter()
    for number in range(count):
        call(number)
    return count / (time.perf_counter() - began)


def simulator_steps() -> float:
    env = Tennis(1024)
    actions = np.random.default_rng(0).standard_normal((100, 1024, 2, 2), np.float32)
    return 1024 * calls_a_second(lambda number: env.step(actions[number % 100]), 5000)


def banana_steps() -> float:
    env = Banana(256)
    actions = np.eye(4, dtype=np.float32)[np.random.default_rng(0).integers(4, size=(100, 256, 1))]
    return 256 * calls_a_second(lambda number: env.step(actions[number % 100]), 3000)


def reacher_steps() -> float:
    env = Reacher(10)
    actions = np.random.default_rng(0).standard_normal((100, 10, 20, 4), np.float32)
    return 200 * calls_a_second(lambda number: env.step(actions[number % 100]), 3000)


def unityagents_steps() -> float:
    env, rng = UnityEnvironment("Tennis", backend="simulator"), np.random.default_rng(0)
    env.reset()

    def step(_: int) -> None:
        if any(env.step(rng.standard_normal((2, 2)))["TennisBrain"].local_done):
            env.reset()

    return calls_a_second(step, 50_000)


def help_seconds() -> float:
    return 1 / calls_a_second(lambda _: subprocess.check_output([*TENNIS, "--help"]), 5)


def training_megabytes() -> float:
    """The most resident memory seen in a run that is long enough to fill its buffer."""
    peak, long_enough = 0, ["--no-stop-when-solved", "--max-steps", "300000"]
    with tempfile.TemporaryDirectory() as folder:
        command = [*TENNIS, "train", "--quiet", "--out", folder, *long_enough]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    if process.returncode:
        raise SystemExit("The training run failed.")
    return peak / 1e6


TARGETS = (
    ("Tennis steps a second, 1,024 courts", simulator_steps, "at least", 2_000_000),
    ("Banana steps a second, 256 arenas", banana_steps, "at least", 500_000),
    ("Reacher arm-steps a second, 200 arms", reacher_steps, "at least", 150_000),
    ("unityagents steps a second", unityagents_steps, "at least", 10_000),
    ("Seconds for tennis --help", help_seconds, "at most", 1),
    ("Megabytes for tennis train", training_megabytes, "at most", 1000),
)

if __name__ == "__main__":
    missed = False
    for name, measure, side, target in TARGETS:
        value = measure()
        met = value >= target if side == "at least" else value <= target
        missed |= not met
        print(f"{name:42}{value:14,.2f}  {side} {target:,}: {'met' if met else 'MISSED'}")
    sys.exit(missed)
