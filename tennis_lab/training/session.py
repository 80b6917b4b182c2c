"""`train`: from settings to a finished run folder."""

import os
import platform
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from tennis_lab.compiling import compile_notice
from tennis_lab.envs.registry import EnvSource, default_recipe, env_label, is_build, make_env
from tennis_lab.errors import DivergedError, RunFolderError
from tennis_lab.evaluation.scoring import score_policy
from tennis_lab.files import sole_writer, stamp, write_json
from tennis_lab.learners.folding import policy_of
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.recipes.catalogue import Recipe, RecipeSource, find_recipe
from tennis_lab.recipes.settings import STOPPING
from tennis_lab.training.assembly import make_learner
from tennis_lab.training.loop import Listener, Loop
from tennis_lab.training.monitors import LivePlot, ProgressBar, TensorBoard
from tennis_lab.training.recorder import Recorder
from tennis_lab.training.run import Run, read_config
from tennis_lab.values import MAX_SEED, read_seed

RUN_FILES = (
    *("config.json", "summary.json", "episodes.csv", "updates.csv"),
    *("best.pt", "latest.pt", "checkpoint.pt"),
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

    The defaults are Tennis, its own recipe, seed 0 and a new folder under runs/. With `resume`,
    they are what the run in `out` was started with. `live` plots the run in a notebook.
    """
    began = time.perf_counter()
    if resume:
        env, plan, seed = _plan_to_resume(env, recipe, seed, out, settings)
    else:
        env, seed = env or "tennis", read_seed(seed or 0)
        plan = plan_run(env, recipe, settings)
    if out is not None and not resume:
        _refuse_to_overwrite(Path(out))

    with (
        compile_notice(progress),
        make_env(env, plan.run.envs, seed, plan.run.episode_steps) as game,
    ):
        learner = make_learner(plan, game.spec, seed)
        loop = Loop(game, learner, plan.run)
        folder = _new_folder(game.spec.name, plan.name, seed) if out is None else Path(out)
        folder.mkdir(parents=True, exist_ok=True)
        origin: dict[str, Any] = {"recipe": plan.name, "seed": seed, "backend": game.spec.backend}
        origin |= {"algorithm": plan.algorithm, "settings": plan.settings}

        def judge(policy: NetworkPolicy) -> float:
            # No user's seed reaches this high, so the games that choose weights never score them.
            choosing_seed = MAX_SEED + 1 + seed
            episodes, limit = plan.run.evaluation_episodes, plan.run.episode_steps
            return score_policy(policy, env, episodes, choosing_seed, limit).mean

        with sole_writer(folder), limited_threads(plan.run.threads):
            if not resume:
                _refuse_to_overwrite(folder)
            recorder = Recorder(folder, lambda: policy_of(learner), judge, origin)
            if resume:
                recorder.restore(loop)
            described = {"env": env_label(env), **origin, "versions": _versions()}
            write_json(folder / "config.json", stamp("run") | described)
            watchers: list[Listener] = [recorder, *listeners]
            if plan.run.tensorboard:
                watchers.append(TensorBoard(folder, loop.progress.steps))
            if live or progress:
                watchers.append(LivePlot(folder) if live else ProgressBar())
            recorder.startup_seconds = time.perf_counter() - began
            loop.run(watchers)
    if loop.status == "diverged":
        raise DivergedError(
            f"A loss became NaN or infinite at step {loop.progress.steps:,}, so training stopped. "
            f"The last good weights are in {folder}. Try lower learning rates or max_gradient_norm."
        )
    return Run(folder)


def plan_run(env: EnvSource, recipe: RecipeSource | None, settings: dict[str, Any]) -> Recipe:
    """The recipe with the user's changes. A Unity build gets one player unless told otherwise."""
    players = {"envs": 1, "evaluation_episodes": 10} if is_build(env) else {}
    if isinstance(recipe, Recipe):  # Already the caller's own choice in every setting.
        return recipe.changed(settings)
    usual = default_recipe(env)
    return find_recipe(recipe or usual, usual).changed(players | settings)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(previous)


def _plan_to_resume(
    env: EnvSource | None,
    recipe: RecipeSource | None,
    seed: int | None,
    out: str | os.PathLike[str] | None,
    settings: dict[str, Any],
) -> tuple[EnvSource, Recipe, int]:
    if out is None:
        raise RunFolderError("To resume, name the run's folder with --out.")
    stored = read_config(Path(out))
    if env is None and stored["env"].startswith("factory:"):
        raise RunFolderError(f"{out} was trained on a Python factory. Give that factory as env.")
    env, seed = env or stored["env"], read_seed(stored["seed"] if seed is None else seed)
    original = Recipe.blank(stored["recipe"], stored.get("algorithm", "maddpg")).changed(
        stored["settings"]
    )
    same_recipe = recipe is None or recipe == stored["recipe"]
    plan = original.changed(settings) if same_recipe else plan_run(env, recipe, settings)
    before = original.settings | {"env": stored["env"], "seed": stored["seed"]}
    after = plan.settings | {"env": env_label(env), "seed": seed}
    changes = [
        f"{name} was {before[name]!r} and is now {after.get(name)!r}"
        for name in before
        if name not in STOPPING and before[name] != after.get(name)
    ]
    if changes:
        raise RunFolderError(f"A resumed run may change only when it stops: {'; '.join(changes)}.")
    return env, plan, seed


def _refuse_to_overwrite(folder: Path) -> None:
    if folder.is_file():
        raise RunFolderError(f"{folder} is a file, and a run needs a folder.")
    if taken := [name for name in RUN_FILES if (folder / name).exists()]:
        raise RunFolderError(
            f"{folder} already holds a run ({taken[0]}). Add --resume, or choose another --out."
        )


def _new_folder(game: str, recipe: str, seed: int) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", f"{game}-{recipe}-seed{seed}")
    folder, number = Path("runs", stem), 1
    while True:
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            number += 1
            folder = Path("runs", f"{stem}-{number}")
        else:
            return folder


def _versions() -> dict[str, str]:
    packages = ("tennis-agents", "torch", "numpy", "numba", "scipy")
    return {"python": platform.python_version()} | {
        each: metadata.version(each) for each in packages
    }
