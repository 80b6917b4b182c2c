"""`train`: from settings to a finished run folder."""

import errno
import logging
import os
import platform
import re
import signal
import time
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tennis_lab.compiling import compile_notice
from tennis_lab.envs.game import is_safe_to_open, record_in, say_how_it_differs
from tennis_lab.envs.registry import EnvSource
from tennis_lab.errors import (
    DivergedError,
    RunFolderError,
    SettingsError,
    Stopped,
    argument,
    in_notebook,
)
from tennis_lab.files import sole_writer, stamp, without_folders, write_json
from tennis_lab.learners.parts import Parts
from tennis_lab.policies.weights import save_policy
from tennis_lab.process import limited_threads, own_garbage, seeded
from tennis_lab.recipes.catalogue import RecipeSource, plan_run
from tennis_lab.recipes.recipe import Recipe, refuse_idle
from tennis_lab.training.architecture import LEARNER_FILE, learner_record
from tennis_lab.training.assembly import (
    RunCode,
    game_code,
    learner_code,
    make_learner,
)
from tennis_lab.training.loop import Listener, Loop, Report
from tennis_lab.training.monitors import LivePlot, ProgressBar, TensorBoard
from tennis_lab.training.recorder import Recorder
from tennis_lab.training.resuming import (
    OPPONENTS_FILE,
    START_FILE,
    earlier_code,
    line_to_resume,
    plan_to_resume,
    room_to_train,
)
from tennis_lab.training.run import SCRIPTS_FILES, Run, read_config
from tennis_lab.training.selection import Judge
from tennis_lab.training.snapshots import (
    check_can_be_saved,
    check_starts_as,
    disagreement,
    networks_in,
    policy_of,
)
from tennis_lab.values import read_seed

logger = logging.getLogger("tennis_lab")
RUN_FILES = (
    *("config.json", "summary.json", "episodes.csv", "updates.csv"),
    *("best.pt", "latest.pt", "checkpoint.pt", START_FILE, OPPONENTS_FILE),
    *("tests.csv", LEARNER_FILE, SCRIPTS_FILES),
)


def train(
    env: EnvSource | None = None,
    recipe: RecipeSource | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    progress: bool = True,
    live: bool = False,
    listeners: Sequence[Listener] = (),
    **settings: Any,
) -> Run:
    """Train until solved or out of budget. Any setting of the recipe may be given by name.

    So may your own code: `learner` is a subclass of `tennis_agents.MADDPG` or any `Learner`, and
    `make_actor`, `make_critic`, `make_noise` and `make_buffer` are as `MADDPG` takes them.

    `config` is a `tennis_agents.Config`, whose values then take the place of the recipe's.

    `start_from` begins with trained weights: what `load` takes, with any `layers` or `model`.

    The defaults are Tennis or the starting weights' game, its recipe, seed 0 and a new folder
    under runs/. With `resume`,
    they are what the run in `out` was started with. `live` plots the run in a notebook.
    """
    with compile_notice(progress):
        if resume:
            plan, seed = plan_to_resume(env, recipe, seed, out, settings)
        else:
            seed, plan = read_seed(seed or 0), plan_run(env, recipe, settings)
            refuse_idle(plan.without_effect)
        display = "live" if live else "bar" if progress else None
        parts = {name: x for name, x in settings.items() if name in Parts._fields and x}
        run = run_plan(plan, seed, out, resume, listeners, display, parts)
    if run.summary["status"] == "diverged":
        raise DivergedError(
            f"A loss became NaN or infinite at step {run.summary['steps']:,}, so training stopped. "
            f"The last good weights are in {run.folder}. Try lower learning rates or "
            "max_gradient_norm."
        )
    return run


@own_garbage()
def run_plan(
    plan: Recipe,
    seed: int,
    out: str | os.PathLike[str] | None,
    resume: bool,
    listeners: Sequence[Listener] = (),
    display: str | None = None,
    parts: dict[str, Any] | None = None,
    events: Path | None = None,
    code: RunCode | None = None,
    checked: bool = False,
) -> Run:
    """`parts` are the user's own code as they named it, for the line that resumes the run.

    TensorBoard's events go to the folder `events`, or else to the run's own. A study gives
    the `code` that it has read, and says if another seed has already `checked` this learner.
    """
    began, source = time.perf_counter(), plan.game.source
    if out is not None and not resume:
        refuse_to_overwrite(Path(out))
    with (
        limited_threads(plan.run.threads),
        seeded(seed),
        plan.game.open(plan.run.envs, seed) as game,
    ):
        code = code or RunCode(learner_code(plan), game_code(source))
        if code.out_of_date and in_notebook():  # A script may be edited for its next launch.
            raise SettingsError(code.out_of_date)
        loop = Loop(game, learner := make_learner(plan, game.spec, seed), plan.run)
        if not checked:
            check_can_be_saved(learner, game.spec, loop.observations)
            if plan.start:
                check_starts_as(plan.start.policy, learner, game.spec, loop.observations)
        for notice in filter(None, (code.out_of_date, *([] if resume else plan.notices))):
            logger.warning(notice)
        folder = (
            new_folder(f"{game.spec.name}-{plan.name}-seed{seed}") if out is None else Path(out)
        )
        folder.mkdir(parents=True, exist_ok=True)
        origin: dict[str, Any] = {"recipe": plan.name, "seed": seed, "backend": game.spec.backend}
        origin |= {"algorithm": plan.algorithm, "parts": plan.parts.labels}
        origin |= {"code": code.fingerprints, "settings": plan.settings}
        if plan.start:
            origin["start_from"] = {"weights": plan.start.label, "digest": plan.start.digest}
        config = stamp("run") | {
            "env": source.label,
            "game": (record := plan.game.record(game.spec)),
            **origin,
        }
        config |= {"shares_with_all": True} if plan.shares_with_all else {}
        config |= {"changed": sorted(plan.changes), "unused": sorted(plan.idle)}
        config |= {"panels": plan.kind.panels, "versions": versions()}

        env = source.maker if source.kind == "factory" else source.label
        again: dict[str, Any] = {} if is_safe_to_open(record) else {"env": env}
        again |= (parts or {}) | ({"live": True} if display == "live" else {})
        shared = without_folders(origin)
        with sole_writer(folder):
            if not resume:
                refuse_to_overwrite(folder)
            recorder = Recorder(folder, Judge(plan, loop, seed), shared, record)
            if resume:
                recorder.restore(loop)
                before = read_config(folder)
                config["changed"] = before.get("changed", [])
                then = record_in(before, plan.settings) | {"env": record["env"]}
                other_game = say_how_it_differs(then, record, "this run's first weights")
                config |= earlier_code(before, origin, loop.progress.steps)
                if (
                    other_game or before.get("code") != origin["code"]
                ) and recorder.best.score is not None:
                    recorder.score_best_again(networks_in(policy_of(learner, game.spec)) or None)
            for name, given in ((START_FILE, plan.start), (OPPONENTS_FILE, plan.opponents)):
                if given and given.policy and not resume:  # So that resuming needs no original.
                    save_policy(given.policy, folder / name)
            write_json(folder / "config.json", config)
            patches = {"edits": [f"{x} was patched" for _, x in code.learner.patches]}
            write_json(folder / LEARNER_FILE, learner_record(learner, plan, game.spec) | patches)
            watchers: list[Listener] = [recorder, *listeners]
            if plan.game.assumes_one_team and plan.settings.get("share_weights"):
                watchers.append(StillOneTeam())
            if plan.run.tensorboard:
                watchers.append(board := TensorBoard(events or folder, loop.progress.steps))
                recorder.on_test = board.on_test
            if display:
                watchers.append(
                    LivePlot(folder, plan.kind.panels) if display == "live" else ProgressBar()
                )
            recorder.startup_seconds = time.perf_counter() - began
            steps_before = loop.progress.steps
            try:
                loop.run(watchers)
            except Exception as error:
                note = f"The run's first {loop.progress.steps:,} steps are in {folder}."
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                    note += f" Once there is room: {line_to_resume(folder, **again)}"
                error.add_note(note)
                raise
        if (
            loop.resumable
            and not (checked or loop.signals.received)
            and (found := disagreement(learner, game.spec, loop.observations))
        ):
            logger.warning(f"The saved policy has come to act unlike the learner: {found}.")
    if fatal := loop.signals.fatal:
        logger.warning(f"Stopped by {signal.Signals(fatal).name}. The run is saved in {folder}.")
        signal.raise_signal(fatal)
    run = Run(folder)
    run.networks, run.game = networks_in(recorder.latest), plan.given_game
    idle = resume and loop.progress.steps == steps_before and loop.status != "diverged"
    if idle or loop.signals.received or loop.status == "interrupted":
        again |= room_to_train(run)
        stopped = "Nothing was left to train" if idle else "Interrupted, and saved"
        advice = f"{stopped}. To go on: {line_to_resume(folder, **again)}"
        if in_notebook() and not idle:
            raise Stopped(advice)
        logger.warning(advice)
    return run


class StillOneTeam(Listener):
    """Agents were taken for one team because their rewards agreed in a trial. That must last."""

    def on_report(self, loop: Loop, report: Report) -> None:
        names = loop.env.spec.names
        for row in report.episodes:
            if len({row[f"score_{name}"] for name in names}) > 1:
                raise SettingsError(
                    f"The agents of {loop.env.spec.name} share weights because their rewards were "
                    f"always the same, but in episode {row['episode']:,} they differ. Train again, "
                    f"and say who plays together: {argument('teams', '*')} or "
                    f"{argument('teams', ';'.join(names))}."
                )


def refuse_to_overwrite(folder: Path, can_resume: bool = True) -> None:
    if folder.is_file():
        raise RunFolderError(f"{folder} is a file, and a run needs a folder.")
    if taken := [name for name in RUN_FILES if (folder / name).exists()]:
        remedy = f"Add {argument('resume', True)}, or choose" if can_resume else "Choose"
        raise RunFolderError(
            f"{folder} already holds a run ({taken[0]}). {remedy} another {argument('out')}."
        )


def new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", name)
    folder, number = Path("runs", stem), 1
    while True:
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            number += 1
            folder = Path("runs", f"{stem}-{number}")
        else:
            return folder


@cache
def versions() -> dict[str, str]:
    packages = ("tennis-agents", "torch", "numpy", "numba", "scipy")
    return {"python": platform.python_version()} | {
        each: metadata.version(each) for each in packages
    }
