"""What the engine gains, as ratios of two runs that take turns, on an idle machine.

    python benchmarks/engines.py                  # all of them; about 20 minutes
    python benchmarks/engines.py edits release    # or some of: edits, torch, release, first

Each is timed through `train` and through the command line. It exits with 1 on a miss.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RELEASE = "1dadf61"  # The last one whose updates were derived by hand.
ROUNDS, INTERFACES = 3, ("train", "command")
CALL_TRAIN = "import json, sys, tennis_lab; tennis_lab.train(**json.loads(sys.argv[1]))"
# Nothing was tuned on these.
OTHER_SIZES = {"actor_hidden": [100, 75], "critic_hidden": [150, 100], "batch_size": 100}
EDITS = "WithElu", "WithLayerNorm", "WithLogCosh", "WithOwnUpdate"
RECIPES = {  # The game, the steps to time, and the most that the ratio may be.
    "steady": ("tennis", 80_000, 1),
    "reacher": ("reacher", 12_000, 1),
    "banana": ("banana", 24_000, 1),
    "rainbow": ("banana", 20_000, 1),
    "mappo": ("tennis", 100_000, 0.5),
}
Settings = dict[str, Any]
Row = tuple[str, list[float], list[float], float]  # A name, the two sides' times, and a target.


def run(interface: str, settings: Settings, code: Path = ROOT, **variables: str) -> Settings:
    """One run in a process of its own. Gives its summary, with the seconds from start to exit."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-c", CALL_TRAIN, json.dumps(settings | {"out": "run"})]
        if interface == "command":
            arguments = ["-m", "tennis_lab", "train", "--out", "run"]
            for name, value in settings.items():
                flag = ("no-" if value is False else "") + name.replace("_", "-")
                values = [] if value is False else value if isinstance(value, list) else [value]
                arguments += [f"--{flag}", *map(str, values)]
        began, variables = time.perf_counter(), os.environ | variables | {"PYTHONPATH": str(code)}
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
        whole = {"whole_seconds": time.perf_counter() - began}
        return json.loads(Path(folder, "run", "summary.json").read_text()) | whole


def step_costs(interface: str, sides: list[tuple[Settings, Path]]) -> list[list[float]]:
    """Each side's microseconds for a step of the whole loop, in each round. Recording counts."""
    costs: list[list[float]] = [[] for _ in sides]
    for seed in range(ROUNDS):
        for own, (settings, code) in zip(costs, sides, strict=True):
            plain = {"seed": seed, "stop_when_solved": False, "keep": "latest"}
            summary = run(interface, settings | plain, code)
            own.append(1e6 * summary["seconds"] / summary["steps"])
    return costs


def edits(interface: str) -> Iterator[Row]:
    for name, sizes, steps in (("fast's", {}, 120_000), ("other", OTHER_SIZES, 50_000)):
        learners = [{"learner": f"{ROOT}/benchmarks/edits.py:{each}"} for each in EDITS]
        sides = [(sizes | {"max_steps": steps} | each, ROOT) for each in ({}, *learners)]
        unedited, *edited = step_costs(interface, sides)
        for edit, costs in zip(EDITS, edited, strict=True):
            yield f"{edit} over unedited, at {name} sizes", costs, unedited, 1.3


def torch(interface: str) -> Iterator[Row]:
    sac = {"learner": f"{ROOT}/examples/sac.py:SAC", "max_steps": 30_000}
    for name, settings, target in (
        ("SAC", sac, 0.35),
        ("SAC at other sizes", sac | {"hidden": [100, 75], "batch_size": 100}, 0.35),
        ("fast", {"max_steps": 60_000}, 1),
    ):
        sides = [(settings | {"engine": engine}, ROOT) for engine in ("compiled", "torch")]
        compiled, as_written = step_costs(interface, sides)
        yield f"{name} over its torch engine", compiled, as_written, target


def release(interface: str) -> Iterator[Row]:
    if not (old := ROOT / "build" / RELEASE).exists():
        subprocess.run(["git", "clone", "--quiet", ROOT, old], check=True)
        subprocess.run(["git", "-C", old, "checkout", "--quiet", RELEASE], check=True)
    cases: list[tuple[str, str, Settings]] = [(name, name, {}) for name in RECIPES]
    for name, recipe, sizes in [*cases, ("steady at other sizes", "steady", OTHER_SIZES)]:
        env, steps, target = RECIPES[recipe]
        settings = {"env": env, "recipe": recipe, "max_steps": steps} | sizes
        now, then = step_costs(interface, [(settings, ROOT), (settings, old)])
        yield f"{name} over {RELEASE}'s", now, then, target


def first(interface: str) -> Iterator[Row]:
    seconds = []
    for seed in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            runs = (run(interface, {"seed": seed}, NUMBA_CACHE_DIR=cache) for _ in range(2))
            seconds.append([each["whole_seconds"] for each in runs])
    compiling, later = map(list, zip(*seconds, strict=True))
    yield "Seconds of the first run over a later one's", compiling, later, 3


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Containers often set it. Users do not.
    groups, missed = {each.__name__: each for each in (edits, torch, release, first)}, False
    run("command", {})  # Fills the caches of Python and numba.
    for group in sys.argv[1:] or groups:
        for interface in INTERFACES:
            for name, ours, others, target in groups[group](interface):
                ratio = statistics.median(a / b for a, b in zip(ours, others, strict=True))
                times = f"{statistics.median(ours):.1f} against {statistics.median(others):.1f}"
                verdict = f"misses {target}" if ratio > target else f"within {target}"
                print(f"{interface:8}{name:48}{times:22}{ratio:.2f}, {verdict}", flush=True)
                missed |= ratio > target
    sys.exit(missed)
