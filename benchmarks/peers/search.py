"""The settings that a peer may tune, and a small search for the ones that solve soonest."""

import random
import time
from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]
COURTS = 32
SEARCH_SEEDS, SEARCH_SECONDS = (0, 1), 600
# A search begins from the first of each, which is the nearest to the value in our recipe `fast`.
CHOICES: dict[str, list[Any]] = {
    "width": [64, 32, 128],
    "actor_lr": [6e-3, 1e-3, 2.5e-3, 4e-3],
    "critic_lr": [4e-3, 1e-3, 2e-3, 7e-3],
    "batch_size": [56, 32, 128, 256],
    "discount": [0.97, 0.94, 0.96, 0.98],
    "soft_update": [0.09, 0.01, 0.02, 0.05],
    "n_steps": [4, 3, 5, 8],
    "reward_scale": [15.0, 5.0],
    "warmup_steps": [1700, 3000, 10_000],
    "noise_decay_steps": [11_000, 20_000, 50_000],
    "updates_per_round": [2, 1, 4],  # A round is one step on every court.
    "steps_between_updates": [1, 4, 8],  # In rounds. Updates in a row cost less.
}
# Dispatch costs these libraries more than arithmetic does, so the next trials batch more.
BATCHED = {"steps_between_updates": 4}
GENTLER = {"actor_lr": 2.5e-3, "critic_lr": 7e-3, "batch_size": 32, "discount": 0.96, "n_steps": 3}
GENTLER |= {"soft_update": 0.01, "warmup_steps": 10_000, "noise_decay_steps": 20_000}


def noise_at(settings: Settings, steps: int) -> float:
    progress = min(max(steps - settings["warmup_steps"], 0) / settings["noise_decay_steps"], 1)
    return 0.6 - 0.57 * progress


def search(solve: Callable[[Settings, int, float], Settings], first_cap: float) -> Settings:
    """Hill climbing on the summed seconds. A trial stops as soon as it cannot be the best."""
    rng, deadline = random.Random(0), time.monotonic() + SEARCH_SECONDS
    best = {name: values[0] for name, values in CHOICES.items()}
    trials = [best, best | BATCHED, best | BATCHED | GENTLER]
    least, count = first_cap * len(SEARCH_SEEDS), 0
    while time.monotonic() < deadline:
        changes = {name: rng.choice(CHOICES[name]) for name in rng.sample(list(CHOICES), 3)}
        trial, left = trials.pop(0) if trials else best | changes, least
        if trial == best and count:
            continue
        for seed in SEARCH_SEEDS:
            run = solve(trial, seed, min(left, 0.75 * least))
            left = left - run["seconds"] if run["solved"] else 0
            print(count, seed, run, flush=True)
            if left <= 0:
                break
        if left > 0:
            best, least = trial, least - left
        count += 1
    return {"trials": count, "settings": best}
