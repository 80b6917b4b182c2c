"""Score the lob and the fast rally with noisy actions, and with the game a little off.

python benchmarks/sturdiness.py > data/sturdiness.csv
"""

import importlib.util
import inspect
import tempfile
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import numpy as np
import pandas as pd

import tennis_lab
from tennis_lab.envs.tennis import game, physics

WEIGHTS, EPISODES, SEED = ("tennis", "tennis-record"), 1000, 1000
MASS = "BALL_MASS *= {0}\n"
SIZE = "BOX_HALF_THICKNESS *= {0}\nBOX_HALF_LENGTH *= {0}\n"
CHANGES = {
    f"{name} {percent:+}%": change.format(1 + percent / 100)
    for name, change in (("ball's mass", MASS), ("racket's size", SIZE))
    for percent in (-1, 1)
}


def physics_with(change: str, folder: str) -> ModuleType:
    """A changed copy of the physics, since its constants are compiled in."""
    derived = "RACKET_CORNERS = ["
    before, after = inspect.getsource(physics).split(derived)
    path = Path(folder, "changed_physics.py")
    uncached = before.replace("tennis_lab.compiling import jit", "numba import njit as jit")
    path.write_text(uncached + change + derived + after)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def scored(weights: str, condition: str, noise: float = 0) -> dict[str, object]:
    policy, rng = tennis_lab.load(weights), np.random.default_rng(SEED)

    def shaky(seen: np.ndarray) -> np.ndarray:
        return policy(seen) + noise * rng.standard_normal((len(seen), 2, 2))

    result = tennis_lab.evaluate(shaky, episodes=EPISODES, seed=SEED)
    low, high = result.ci95 or (None, None)
    return {
        "weights": weights,
        "condition": condition,
        "score": result.mean,
        "low": low,
        "high": high,
    }


if __name__ == "__main__":
    rows = [scored(weights, "as it is") for weights in WEIGHTS]
    rows += [scored(weights, f"action noise {x}", x) for x in (0.01, 0.05) for weights in WEIGHTS]
    for name, change in CHANGES.items():
        with tempfile.TemporaryDirectory() as folder:
            changed = physics_with(change, folder)
            with patch.object(game, "physics", changed):
                rows += [scored(weights, name) for weights in WEIGHTS]
    print(pd.DataFrame(rows).round(3).to_csv(index=False), end="")
