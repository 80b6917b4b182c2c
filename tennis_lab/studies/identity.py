"""Knowing whether a stored run is still the one that a study asks for."""

import dataclasses
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tennis_lab.envs.game import Game, game_of
from tennis_lab.envs.registry import EnvSource
from tennis_lab.envs.trial import try_out, whole_episode
from tennis_lab.errors import RunFolderError, argument
from tennis_lab.process import limited_threads, seeded
from tennis_lab.provenance.data import clear_caches_of, data_held_by
from tennis_lab.provenance.sources import digest
from tennis_lab.recipes.recipe import Recipe, values_of
from tennis_lab.scripts.redirecting import Redirection
from tennis_lab.training.assembly import RunCode, game_code, learner_code, make_learner

ENVS, MOST_STEPS, UPDATES = 8, 64, 3
# So that the first updates come at once. The key holds the settings themselves.
SMALL: dict[str, float] = {
    "warmup_steps": 0,
    "warmup_episodes": 0,
    "batch_size": 16,
    "buffer_size": 1024,
}
SMALL |= {"rollout_steps": 32, "updates_per_step": 0.125, "hold_steps": 0}


def learner_signature(recipe: Recipe) -> list[float] | None:
    """Sums over its first updates on fixed data. They see closures, data files and any patch.

    It is None for a learner that cannot take made-up data, or that does not repeat itself.
    """
    try:
        small = {name: x for name, x in SMALL.items() if name in values_of(recipe.learner)}
        plan = dataclasses.replace(recipe, learner=dataclasses.replace(recipe.learner, **small))
        first, second = _first_updates(plan), _first_updates(plan)
    except Exception:  # If the fault is real, its runs will say so.
        return None
    return first if first == second else None


@seeded(0)
@limited_threads(1)
def _first_updates(recipe: Recipe) -> list[float]:
    spec, rng = recipe.game.spec, np.random.default_rng(0)
    updates: list[Any] = []
    learner, each = make_learner(recipe, spec, 0), (ENVS, len(spec.agents))
    seen = rng.uniform(0.6, 1, (MOST_STEPS + 1, *each, max(spec.observation_sizes))).astype("f4")
    for step in range(MOST_STEPS):
        actions, ended = learner.act(seen[step]), np.full(each, step % 5 == 4)
        learner.observe_states(*rng.random((2, ENVS, spec.state_size), np.float32))
        rewards, alive = rng.standard_normal(each, np.float32), np.ones(each, bool)
        learner.observe(seen[step], actions, rewards, seen[step + 1], ended, ~alive, alive)
        found: Any = learner.learn() or []
        updates += [found] if isinstance(found, dict) else found
        if len(updates) >= UPDATES:
            break
    metrics = [abs(float(x)) for update in updates for x in update.values() if x is not None]
    return [sum(metrics), *(float(np.abs(x).sum()) for x in (actions, learner.act(seen[0], False)))]


def _files_read(game: Game, recipe: Recipe) -> list[str]:
    """Digests of the user's files that are opened as their game and their learner start."""
    with tempfile.TemporaryDirectory() as written, suppress(Exception):
        files = Redirection(Path(written), [Path.cwd()], ())
        with files.applied():
            if game.source.kind not in ("simulator", "build"):
                try_out(game.source)
            if recipe.parts.given:
                learner_signature(recipe)
    return sorted(x for path, x in files.read.items() if x and path.suffix != ".py")


def run_key(
    env: EnvSource | Game, recipe: Recipe, code: RunCode | None = None, signature: Any = None
) -> str:
    """It changes with a run's game, settings, code and data, and with what game and learner do."""
    game = game_of(env)
    code = code or RunCode(learner_code(recipe), game_code(game.source))
    # Rounded, so that most other machines agree. One that does not only repeats the run.
    sums = game.trial.signature, whole_episode(game.source, game.trial), signature
    behaviour = [f"{x:.4g}" for each in sums for x in np.ravel(each or [])]
    weights = [recipe.start and recipe.start.digest, recipe.opponents.digest]
    facts = [game.source.label, game.teams, recipe.settings, code.fingerprints, behaviour, weights]
    # The sums miss data that shows only in good play, such as the reward at a distant goal.
    modules = {name for each in code for name in each.digests}
    clear_caches_of(modules)
    data = _files_read(game, recipe), data_held_by(modules)
    return digest(json.dumps([*facts, data], sort_keys=True))


def check_known_unchanged(game: Game, folder: Path) -> None:
    """Before runs that `folder` holds are used again."""
    if not (game.trial.signature or game.source.kind == "simulator"):
        raise RunFolderError(
            f"{folder} holds runs of {game.spec.name}, which does not repeat itself from a seed, "
            f"so we cannot know that it is unchanged. If it is, add {argument('reuse', True)}. "
            f"Otherwise choose another {argument('out')}."
        )
