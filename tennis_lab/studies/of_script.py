"""A study of the user's own script, each run in a fresh process."""

import ast
import itertools
import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import loky

import tennis_lab.envs
from tennis_lab.errors import RunFolderError, SettingsError, TennisError
from tennis_lab.files import read_json, stamp, without_folders, write_json
from tennis_lab.provenance.code import source_digest
from tennis_lab.provenance.sources import digest
from tennis_lab.scripts.constants import is_shown
from tennis_lab.scripts.program import Program
from tennis_lab.scripts.recording import read_budget
from tennis_lab.scripts.redirecting import file_digest
from tennis_lab.scripts.running import INPUTS_FILE, OUTPUT_FILE, run_script
from tennis_lab.studies.earlier import event_folders
from tennis_lab.studies.job import RESULT_FILE, StopIfOrphaned, read_result, record_crash, result_of
from tennis_lab.studies.plan import MAX_RUNS, as_list, too_many
from tennis_lab.studies.results import Study
from tennis_lab.studies.running import opened, own_folder, run_missing
from tennis_lab.studies.storage import run_folder, write_plan
from tennis_lab.studies.workers import ONE_THREAD, SECONDS_TO_SAVE, check_count
from tennis_lab.training.run import read_config
from tennis_lab.training.session import versions
from tennis_lab.values import shown

VARIABLES = ("UNITYAGENTS_ARMS", "UNITYAGENTS_BACKEND")  # These choose the game.
_distributions = cache(metadata.packages_distributions)


def work() -> None:
    """What each process does, with its job on the command line."""
    try:
        run = run_script(**json.loads(sys.argv[1]), listeners=[StopIfOrphaned()])
    except TennisError as error:
        sys.exit(f"tennis: {error}")
    if run.summary["status"] not in ("crashed", "interrupted"):
        write_json(run.folder / RESULT_FILE, result_of(run))


class ScriptWorkers:
    def __init__(self, count: int | None) -> None:
        self.count, self.closed = count or loky.cpu_count(), False
        self.processes: list[subprocess.Popen[bytes]] = []

    def run(self, job: dict[str, Any], folder: Path) -> None:
        _set_aside(folder)
        folder.mkdir(parents=True)
        for file in Path(job["events"]).glob("events.*"):
            file.unlink()
        code = f"import {__name__}; {__name__}.work()"
        with (folder / OUTPUT_FILE).open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", code, json.dumps(job | {"out": str(folder)})],
                env=os.environ | ONE_THREAD | {"MPLBACKEND": "agg"},
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output},  # type: ignore[call-overload]
            )
            self.processes.append(process)
            process.wait()
        if not (self.closed or read_result(folder)):
            lines = (folder / OUTPUT_FILE).read_text("utf-8", "replace").strip().splitlines()
            record_crash(folder, without_folders(lines[-1]) if lines else "Its process died.")

    def close(self) -> None:
        self.closed = True
        for process in self.processes:
            process.terminate()  # A run saves itself before it ends.
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_SAVE)
            process.kill()


def _set_aside(folder: Path) -> None:
    """A script cannot be resumed, so a run of it starts again."""
    if folder.exists():
        folder.rename(folder.with_name(f"{folder.name}-replaced-{time.time_ns()}"))


def _is_outdated(folder: Path, home: Path) -> bool:
    """Whether a file that the run read, other than the code in its key, has changed."""
    inputs = read_json(folder / INPUTS_FILE) if (folder / INPUTS_FILE).exists() else {}
    return any(file_digest(home / name) != then for name, then in inputs.items())


def _what_it_runs_on(program: Program) -> list[Any]:
    """The versions of the libraries that it imports, and the code of our games."""
    text = "\n".join(x for cells in program.sources.values() for x in cells.values())
    imported = set(re.findall(r"^\s*(?:import|from) (\w+)", text, re.MULTILINE))
    libraries = {x for name in imported for x in _distributions().get(name, ())}
    games = Path(tennis_lab.envs.__file__).parent.rglob("*.py")
    ours = sorted(source_digest("tennis_lab", path.read_bytes()) for path in games)
    return [versions(), sorted((x, metadata.version(x)) for x in libraries), ours]


def _arm(program: Program, point: dict[str, Any], budget: dict[str, Any]) -> dict[str, Any]:
    code = digest([_said(x) for cells in program.sources.values() for x in cells.values()])
    changes = program.constants.changes
    facts = [code, sorted(changes.items()), program.arguments, budget, *map(os.getenv, VARIABLES)]
    words = [f"{name}={shown(value).strip()}" for name, value in point.items()]
    return {
        "name": without_folders(" ".join(words)) or program.path.stem,
        "key": digest([facts, _what_it_runs_on(program)]),
        "recipe": program.path.name,
        "code": code,
        "game": {},
        "settings": {"envs": 1} | budget,
        "constants": without_folders({k: x for k, x in changes.items() if is_shown(k, x)}),
    }


def _said(source: str) -> Any:
    """Comments and layout change no result."""
    with suppress(SyntaxError):
        return ast.dump(ast.parse(source))
    return source


def _note_what_ran(folder: Path, plan: dict[str, Any]) -> None:
    """Only its runs show a script's game, and the constants that were left as they are."""
    for arm, seed in itertools.product(plan["arms"], reversed(plan["seeds"])):
        with suppress(RunFolderError):
            config = read_config(run_folder(folder, arm["key"], seed))
            arm |= {name: config[name] for name in ("game", "constants", "settings")}
            plan["env"] = config["env"]


def study_script(
    script: str | os.PathLike[str],
    about: dict[str, Any],
    vary: Mapping[str, Any],
    out: str | os.PathLike[str] | None,
    workers: int | None,
    progress: bool,
    *,
    arguments: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    max_seconds: float | None = None,
) -> Study:
    check_count(workers)
    budget = read_budget(max_steps=max_steps, max_seconds=max_seconds)
    grid = {name: as_list(values) for name, values in vary.items()}
    if both := grid.keys() & (changes or {}).keys():
        raise SettingsError(f"{min(both)} is varied, and is also set for every run. Drop one.")
    if not 0 < (count := math.prod(map(len, grid.values())) * len(about["seeds"])) <= MAX_RUNS:
        raise too_many(count) if count else SettingsError("vary gives no values for a constant.")
    arms, jobs = {}, {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        program = Program(script, arguments, own := {**(changes or {}), **point})
        arm = _arm(program, point, budget)
        arms[arm["name"]] = arm
        job = {"script": str(program.path), "arguments": program.arguments, "changes": own}
        jobs[arm["key"]] = job | budget
    plan = stamp("study") | about | {"script": program.path.name, "arms": [*arms.values()]}
    plan["env"] = f"that of {program.path.name}"
    folder = Path(out) if out else own_folder(plan)

    def job_for(key: str, seed: int, events: Path) -> dict[str, Any]:
        return jobs[key] | {"seed": seed, "events": str(events)}

    with opened(folder, plan) as earlier:
        for run in event_folders(folder, plan):
            if _is_outdated(run_folder(folder, *run), program.path.parent):
                _set_aside(run_folder(folder, *run))
        run_missing(folder, plan, earlier, job_for, lambda: ScriptWorkers(workers), progress)
        _note_what_ran(folder, plan)
        write_plan(folder, plan)
    return Study(folder)
