"""Measure the simulator against the real build:  python benchmarks/fidelity.py FOLDER

FOLDER holds other people's work, which this project does not ship: tennis/recordings.json, and
weights/ with an index.json under each of tennis/, banana/ and reacher/. The manual's page for each
game says whose. The figures go to data/. Name tables after FOLDER to make only those.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tennis_lab
from tennis_lab.envs.tennis import Tennis, physics

DATA = Path(__file__).parents[1] / "data"
# From 1,200 episodes of the real build with standard-normal actions.
REAL_RANDOM_PLAY = {"mean score": 0.020, "share above 0": 0.207, "mean steps": 18.7}
REAL_RANDOM_REACHER = 480, 0.133  # Episodes of one arm, and their mean.


def replay_error(frames: Any, actions: Any, ball_vy: float) -> float:
    env, recorded = Tennis(), np.array(frames)
    env.place([*recorded[0, 0, 4:6], 0, ball_vy], recorded[0, :, :4])
    replayed = [env.step([each]).observations[0, :, 16:] for each in actions[: len(frames) - 1]]
    return float(np.abs(np.array(replayed) - recorded[1:]).max())


def replays(folder: Path) -> pd.DataFrame:
    recordings, fall = (
        json.loads((folder / "recordings.json").read_bytes()),
        physics.GRAVITY * physics.TICK,
    )
    errors = {
        each["name"]: replay_error(
            each["frames"], each["actions"], -fall * each["ball_ticks_fallen"]
        )
        for each in recordings["episodes"]
    }
    hit = recordings["fast_hit"]
    errors["fast_hit"] = replay_error([hit["before"], hit["after"]], [hit["actions"]], -9 - fall)
    return pd.DataFrame(errors.items(), columns=["recording", "largest_error"]).round(5)


def random_play() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    played = tennis_lab.evaluate(
        lambda seen: rng.standard_normal((len(seen), 2, 2)), episodes=40_000
    )
    ours = [played.mean, (played.episodes["score"] > 0).mean(), played.episodes["steps"].mean()]
    table = pd.DataFrame(REAL_RANDOM_PLAY.items(), columns=["figure", "unity"])
    return table.assign(simulator=ours).round(3)


def published_weights(folder: Path) -> pd.DataFrame:
    rows = []
    for entry in json.loads((folder / "index.json").read_bytes()):
        files, claim = [folder / name for name in entry["files"]], entry["published"]
        result = tennis_lab.evaluate(*files, layers=entry["layers"], episodes=600)
        low, high = result.ci95 or (np.nan, np.nan)
        described = {"repository": entry["source"]["repo"], "published": claim["score"]}
        described |= {name: claim[name] for name in ("kind", "episodes", "noise")}
        rows.append(described | {"simulator": result.mean, "low": low, "high": high})
    return pd.DataFrame(rows).round(2)


def banana_weights(folder: Path) -> pd.DataFrame:
    rows = []
    for entry in json.loads((folder / "index.json").read_bytes()):
        file, claim = folder / entry["files"][0], entry["published"]
        result = tennis_lab.evaluate(
            file, env="banana", layers=entry["layers"], episodes=500, epsilon=claim["epsilon"]
        )
        measured = result.mean, *(result.ci95 or ())
        rows.append([entry["source"]["repo"], claim["epsilon"], claim["score"], *measured])
    columns = ["repository", "epsilon", "published", "simulator", "low", "high"]
    return pd.DataFrame(rows, columns=columns).round(2)


def reacher_weights(folder: Path) -> pd.DataFrame:
    rows = []
    for entry in json.loads((folder / "index.json").read_bytes()):
        layers = entry["layers"].replace(
            "leaky_relu", f"leaky_relu:{entry.get('leaky_slope', 0.01)}"
        )
        result = tennis_lab.evaluate(folder / entry["files"][0], layers=layers, episodes=25)
        claim = entry["published"]
        rows.append(
            [
                entry["source"]["repo"],
                claim["episodes"] * claim["arms"],
                claim["score"],
                result.mean,
            ]
        )
    rng = np.random.default_rng(0)
    chance = tennis_lab.evaluate(lambda x: rng.standard_normal((*x.shape[:2], 4)), env="reacher")
    rows.append(["standard-normal actions", *REAL_RANDOM_REACHER, chance.mean])
    return pd.DataFrame(
        rows, columns=["repository", "arm_episodes", "published", "simulator"]
    ).round(3)


if __name__ == "__main__":
    source = Path(sys.argv[1])
    tables: dict[str, Callable[[], pd.DataFrame]] = {
        "replays": lambda: replays(source / "tennis"),
        "random-play": random_play,
        "published-weights": lambda: published_weights(source / "tennis" / "weights"),
        "banana-weights": lambda: banana_weights(source / "banana" / "weights"),
        "reacher-weights": lambda: reacher_weights(source / "reacher" / "weights"),
    }
    for name in sys.argv[2:] or tables:
        (table := tables[name]()).to_csv(DATA / f"{name}.csv", index=False)
        print(table.to_string(index=False), end="\n\n")
