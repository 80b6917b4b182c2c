"""Recording a policy at play."""

import dataclasses
import itertools
import os
import pkgutil

import pandas as pd

from tennis_lab.display.animation import Animation, film
from tennis_lab.envs.contract import STEP_SECONDS, BatchedEnv, Steps
from tennis_lab.envs.registry import make_env, own_game
from tennis_lab.envs.tennis.scene import flight_of
from tennis_lab.errors import SettingsError, stopped_in_one_line
from tennis_lab.evaluation.scoring import play, with_sampling
from tennis_lab.policies.loading import Env, PolicySource, game_for, playable, played_by
from tennis_lab.policies.modules import Model
from tennis_lab.process import limited_threads, seeded
from tennis_lab.values import read_seed, read_value

MAX_SECONDS = 120


def record(game: BatchedEnv, steps: Steps, seconds: float) -> Animation:
    """Our own games have a scene to draw. Any other supplies its own frames."""
    name, rate = game.spec.name, game.frames_a_second
    if game.spec.backend in ("simulator", "unity") and (ours := own_game(name)):
        return pkgutil.resolve_name(ours.scene)(game, steps, seconds)
    frames = (game.frame() for _ in itertools.islice(steps, max(round(seconds * rate), 1)))
    return film(frames, rate, f"Agents play {name}. backend: {game.spec.backend}")


@stopped_in_one_line()
def watch(
    *weights: PolicySource,
    env: Env = None,
    out: str | os.PathLike[str] | None = None,
    seconds: float = 12,
    seed: int = 0,
    layers: str | None = None,
    batched: bool = True,
    epsilon: float = 0.0,
    model: Model | None = None,
    sample: bool | None = None,
) -> Animation:
    """Some seconds of play by anything that `evaluate` takes. `out` also saves it as a GIF."""
    if not STEP_SECONDS <= seconds <= MAX_SECONDS:
        raise SettingsError(f"seconds must be between {STEP_SECONDS} and {MAX_SECONDS}.")
    policy = with_sampling(playable(weights, layers, batched, env, model), sample)
    seed, epsilon = read_seed(seed), read_value("epsilon", epsilon, float)
    game, _ = game_for(policy, env)
    with seeded(seed), limited_threads(1), game.open(1, seed, drawn=True) as one:
        animation = record(one, play(policy, one, epsilon, seed), seconds)
    if source := played_by(policy):
        animation = dataclasses.replace(animation, caption=f"Played by: {source}")
    if out is not None:
        animation.save(out)
    return animation


def flight(*weights: PolicySource, steps: int = 1001, seed: int = 0) -> pd.DataFrame:
    """Where the ball is at each step of one episode of Tennis, and whether it is being hit."""
    with make_env("tennis", 1, read_seed(seed)) as game:
        played = play(playable(weights, None, True, None), game)
        return flight_of(itertools.islice(played, steps))
