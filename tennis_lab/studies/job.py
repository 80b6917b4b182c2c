"""One run of a study, as a worker carries it out."""

import json
import logging
import os
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tennis_lab.errors import EndlessEpisodeError, TennisError
from tennis_lab.evaluation.scoring import Evaluation, score_policy
from tennis_lab.files import read_json, write_json
from tennis_lab.policies.loading import load
from tennis_lab.provenance.code import reproduced
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.training.assembly import RunCode
from tennis_lab.training.loop import Listener, Loop
from tennis_lab.training.resuming import has_lost_its_checkpoint
from tennis_lab.training.run import Run
from tennis_lab.training.session import run_plan

# Written last, so a run that has this file is finished, or has crashed and says why.
RESULT_FILE = "result.json"
CURVE_POINTS = 50
EVALUATED = {"evaluation": "", "last_evaluation": "latest.pt"}  # A folder stands for its best.
SUMMARISED = (
    *("status", "solved", "episodes_to_solve", "steps_to_solve", "seconds_to_solve"),
    *("episodes", "steps", "updates", "seconds", "startup_seconds", "mean_100", "best_mean_100"),
    *("stalled", "backend", "engine", "solved_at"),
)


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    seed: int
    code: RunCode  # As the study's own process has it.
    events: Path | None = None  # TensorBoard names a run after the folder of its events.


class StopIfOrphaned(Listener):
    """Ends a worker's run, resumably, when the study that started it has been killed."""

    def __init__(self) -> None:
        self.parent, self.next_look = psutil.Process(os.getppid()), 0.0

    def on_step(self, loop: Loop) -> None:
        if time.monotonic() > self.next_look:
            self.next_look = time.monotonic() + 0.5
            if not self.parent.is_running():
                loop.status = "interrupted"


def _curve(run: Run) -> list[dict[str, Any]]:
    """The mean score at a few points of the run."""
    episodes, updates = run.episodes, run.updates
    if episodes.empty:
        return []
    places = np.linspace(
        episodes["total_steps"].iloc[0], episodes["total_steps"].iloc[-1], CURVE_POINTS
    )
    chosen = episodes.iloc[np.unique(episodes["total_steps"].searchsorted(places, "right") - 1)]
    seconds = np.interp(chosen["total_steps"], [0, *updates["steps"]], [0, *updates["seconds"]])
    curve = chosen[["total_steps", "episode", "mean_100"]].assign(seconds=seconds).round(3)
    named = curve.rename(columns={"total_steps": "steps", "episode": "episodes"})
    return json.loads(named.to_json(orient="records"))


def record_crash(folder: Path, cause: str, details: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    crash = {"status": "crashed", "solved": False, "error": cause, "traceback": details}
    write_json(folder / RESULT_FILE, crash)


def read_result(folder: Path) -> dict[str, Any] | None:
    path = folder / RESULT_FILE
    return read_json(path) if path.exists() else None


def is_finished(result: dict[str, Any] | None) -> bool:
    """A crash may have been the machine's fault, so a crashed run is tried again."""
    return result is not None and result["status"] != "crashed"


def run_job(job: Job, folder: Path) -> None:
    logging.getLogger("tennis_lab").setLevel(logging.ERROR)  # The study says what its runs would.
    try:
        with ExitStack() as patches:
            if differing := [
                x for code in job.code for x in patches.enter_context(reproduced(code))
            ]:
                raise TennisError(
                    f"This worker's {', '.join(differing)} is not what the study began with."
                )
            _train_and_score(job, folder)
    except Exception as error:  # Whatever one run raises, the others go on.
        record_crash(folder, f"{type(error).__name__}: {error}", traceback.format_exc())


def _train_and_score(job: Job, folder: Path) -> None:
    """Train, or go on training, and score the weights on games that did not choose them."""
    resume = (folder / "config.json").exists()
    if resume and has_lost_its_checkpoint(folder):  # Its seed will repeat what it had done.
        folder.rename(folder.with_name(f"{folder.name}-replaced-{time.time_ns()}"))
        resume = False
    run = run_plan(job.recipe, job.seed, folder, resume, [StopIfOrphaned()], events=job.events)
    if run.summary["status"] == "interrupted":
        return
    episodes = job.recipe.run.scoring_episodes
    by_step: dict[int, Evaluation] = {}  # The best weights are often the latest.
    result = {name: run.summary.get(name) for name in SUMMARISED} | {"curve": _curve(run)}
    for column, weights in EVALUATED.items():
        policy = load(folder / weights, model=run.networks or None)
        if (step := policy.origin["steps"]) not in by_step:
            try:
                by_step[step] = score_policy(policy, job.recipe.game, episodes, job.seed)
            except EndlessEpisodeError as error:
                result |= {column: None, "error": str(error)}
                continue
        scored = by_step[step]
        result[column] = round(scored.mean, 4)
        result |= {f"{column}_{name}": round(x, 4) for name, x in scored.figures.items()}
        result |= {f"{column}_return_{k}": round(x, 4) for k, x in scored.team_returns.items()}
        result |= {f"{column}_actions": scored.actions} if scored.actions else {}
    write_json(folder / RESULT_FILE, result)
    # A thousand finished runs would otherwise keep a thousand replay buffers.
    (folder / "checkpoint.pt").unlink(missing_ok=True)
