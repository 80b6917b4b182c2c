"""A run that is killed, or that runs out of room, loses nothing before its last checkpoint."""

import multiprocessing
import random
import subprocess
import time
from pathlib import Path

import pytest
from support import BRIEF, PRELOADED, TENNIS, flags, wait_until

import tennis_lab
from tennis_lab.cli import main
from tennis_lab.policies.weights import read_tensors

pytestmark = pytest.mark.slow
# Checkpoints and evaluations take most of this run's time, so most kills land in a write.
SETTINGS = BRIEF | {
    "max_steps": 10**8,
    "stop_when_solved": False,
    "checkpoint_seconds": 0,
    "evaluate_every": 1000,
    "tensorboard": True,
}
TRAIN = ["train", "--quiet", "--out", "run", *flags(SETTINGS)]


def checkpointed_steps():
    path = Path("run/checkpoint.pt")
    return read_tensors(path)["loop"]["progress"]["steps"] if path.exists() else 0


def assert_resumes_as_if_unbroken():
    stop = {"max_steps": checkpointed_steps() + 3000, "progress": False}
    resumed = tennis_lab.train(out="run", resume=True, **stop)
    unbroken = tennis_lab.train(out="unbroken", **SETTINGS | stop)
    assert resumed.episodes.equals(unbroken.episodes)
    assert resumed.summary["best_steps"] == unbroken.summary["best_steps"]
    assert not list(Path("run").glob(".*.partial"))


def test_twenty_kills_at_random_moments():
    rng, config, reached = random.Random(0), Path("run/config.json"), [0]
    starter = multiprocessing.get_context("forkserver")
    starter.set_forkserver_preload(PRELOADED)

    def written_at():
        return config.stat().st_mtime_ns if config.exists() else None

    for number in range(20):
        before = written_at()
        process = starter.Process(target=main, args=[TRAIN + ["--resume"] * bool(number)])
        process.start()
        try:
            wait_until(lambda old=before, new=process: written_at() != old or not new.is_alive())
            time.sleep(rng.uniform(0, 0.5) if number else 0)
            assert process.is_alive()
        finally:
            process.kill()
            process.join()
        reached.append(checkpointed_steps())
        assert tennis_lab.open_run("run").outcome()
    assert reached == sorted(reached) and reached[-1] > SETTINGS["warmup_steps"]
    assert_resumes_as_if_unbroken()


def test_a_write_that_finds_no_room():
    resource = pytest.importorskip("resource")
    tennis_lab.train(out="compiled", progress=False, **BRIEF)  # Numba's cache needs room too.

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    ended = subprocess.run(
        [*TENNIS, *TRAIN], preexec_fn=limit_file_size, capture_output=True, text=True, timeout=600
    )
    assert ended.returncode == 1
    settings, error = ended.stderr.splitlines()
    assert settings.startswith("The recipe") and "File too large" in error
    assert checkpointed_steps() > SETTINGS["warmup_steps"]
    assert_resumes_as_if_unbroken()
