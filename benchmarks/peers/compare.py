"""Race `fast` against AgileRL and Stable-Baselines3 on one core, taking turns.

    python benchmarks/peers/compare.py solve      # seconds to solve; up to 2 hours, resumable
    python benchmarks/peers/compare.py updates    # updates a second; 2 minutes

The peers are installed in build/peers. Results go to data/peers.csv and data/update-rates.csv.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
import time
import venv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tennis_lab
from tennis_agents import MADDPG, Config
from tennis_lab.envs.tennis import Tennis
from tennis_lab.learners.compiled.maddpg import CompiledMADDPG
from tennis_lab.training.process import limited_threads

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
VENV = ROOT / "build" / "peers"
PYTHON = VENV / ("Scripts" if os.name == "nt" else "bin") / "python"
QUIET = {"WANDB_MODE": "disabled", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
SEEDS, CAP_SECONDS = (1000, 1001, 1002), 300
PEERS = ("sb3-td3", "agilerl-maddpg", "agilerl-matd3")
WIDTH, BATCH_SIZE, RATE_SECONDS, RATE_ROUNDS = 128, 256, 5, 3


def install_peers() -> None:
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-qr", HERE / "requirements.txt"], check=True)


def ask_peer(*arguments: object) -> dict[str, Any]:
    command = [str(each) for each in (PYTHON, HERE / "measure.py", *arguments)]
    environment = os.environ | QUIET | {"PYTHONPATH": str(ROOT)}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def our_solve(seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        summary = tennis_lab.train(seed=seed, out=folder, progress=False).summary
    return {name: summary[name] for name in ("solved", "seconds", "steps", "best_mean_100")}


def solve(peers: Sequence[str]) -> None:
    path, names = ROOT / "data" / "peers.csv", ["peer", "settings", "seed"]
    for turn in itertools.product(peers, ("nearest", "defaults"), SEEDS):
        if path.exists() and turn in pd.read_csv(path).set_index(names).index:
            continue
        ours = {f"our_{name}": value for name, value in our_solve(turn[-1]).items()}
        row = dict(zip(names, turn, strict=True)) | ask_peer(*turn, CAP_SECONDS) | ours
        pd.DataFrame([row]).to_csv(path, mode="a", header=not path.exists(), index=False)
    races = pd.read_csv(path).groupby(names[:2])
    medians = races.agg({"solved": "sum", "seconds": "median", "our_seconds": "median"})
    print(medians.assign(ratio=medians["seconds"] / medians["our_seconds"]).round(2))


def our_rate(engine: str) -> float:
    sizes: dict[str, Any] = {
        "actor_hidden": (WIDTH,) * 2,
        "critic_hidden": (WIDTH,) * 2,
        "batch_size": BATCH_SIZE,
    }
    env = Tennis(32)
    kind = CompiledMADDPG if engine == "compiled" else MADDPG
    learner = kind([24, 24], [2, 2], Config(**sizes))
    observations, rng = env.reset(), np.random.default_rng(0)
    for _ in range(300):
        step = env.step(actions := rng.uniform(-1, 1, (32, 2, 2)))
        learner.observe(
            observations, actions, step.rewards, step.last_observations, step.terminated
        )
        observations = step.observations
    with limited_threads(1):
        learner.replay()  # Compiles, before the clock starts.
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < RATE_SECONDS:
            learner.replay()
            count += 1
        return count / (time.perf_counter() - began)


def updates() -> None:
    rates = pd.DataFrame(
        {"agilerl": ask_peer("updates", WIDTH, BATCH_SIZE, RATE_SECONDS)["rate"]}
        | {engine: our_rate(engine) for engine in ("torch", "compiled")}
        for _ in range(RATE_ROUNDS)
    ).round(1)
    rates.to_csv(ROOT / "data" / "update-rates.csv", index=False)
    medians = rates.median()
    print(
        pd.DataFrame({"updates a second": medians, "ratio": medians / medians["agilerl"]}).round(2)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["solve", "updates"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    install_peers()
    if options.what == "solve":
        solve(options.peers)
    else:
        updates()
