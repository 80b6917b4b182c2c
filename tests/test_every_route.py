"""On games made at random, every route to a score gives the one that the game itself pays."""

import json
import os
import re
from functools import partial
from pathlib import Path

import gymnasium
import made_up_games
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete, Tuple, flatten
from made_up_games import Alone, parallel_env
from pytest import approx
from support import run_python

import tennis_lab
from tennis_lab.errors import WeightsError

SMALL = {"max_steps": 240, "envs": 2, "scoring_episodes": 2}
SMALL |= {"keep": "latest", "scored_actions": "greedy", "tensorboard": False}
RECIPES = {
    "mappo": {"rollout_steps": 60, "lr": 0.02},
    "multi-agent": {"warmup_steps": 60, "batch_size": 16, "actor_lr": 0.02},
    "qmix": {"warmup_steps": 60, "lr": 0.02},
    "dqn": {"warmup_steps": 60, "batch_size": 16, "dueling": True, "distributional": True},
}


def case(kind):
    """The game as a user gives it, a bare copy of it, and the run's settings."""
    rng = np.random.default_rng([kind, 1])
    stake, alone = int(rng.choice([1, -3])), kind % 4 == 3
    settings = {"episode_steps": [None, 4][rng.integers(2)]}
    if alone:

        def env():
            return gymnasium.wrappers.TransformReward(Alone(kind, stake), lambda x: 2 * x)

    else:
        env = f"made_up_games(kind={kind}, stake={stake})"
        settings["teams"] = [None, "*", "red;green"][rng.integers(3)]
    bare = env() if alone else parallel_env(kind, stake)
    agents = tennis_lab.make_env(env).spec.agents
    recipe = "dqn" if alone and agents[0].choices else "multi-agent"
    recipe = "mappo" if kind % 3 == 0 or any(x.action_parts for x in agents) else recipe
    if recipe != "mappo" and rng.random() < 0.6:
        held = not any(x.masked for x in agents)
        settings |= {"frames": 2, "previous_action": True, "action_repeat": 1 + held}
    if kind % 2 == 0 and all(len(x.choices) == 1 for x in agents) and not alone:
        recipe, settings = "qmix", {"episode_steps": settings["episode_steps"], "teams": "*"}
    if recipe in ("mappo", "qmix") and rng.random() < 0.7:
        settings |= {"frames": int(rng.integers(1, 3)), "recurrent": bool(rng.random() < 0.7)}
        settings["previous_action"] = bool(rng.integers(2))
    return env, bare, {"recipe": recipe, **SMALL, **RECIPES[recipe], **settings}


def played_by_hand(bare, act, limit):
    """One episode's mean return, with nothing of ours between `act` and the game."""
    alone, total = isinstance(bare, gymnasium.Env), 0
    observations, infos = bare.reset()
    for _ in range(limit or 6):
        if not alone:
            observations = {x: observations[x] for x in bare.agents}
        observations, rewards, _, _, infos = bare.step(act(observations, infos))
        total += rewards if alone else sum(rewards.values()) / len(bare.possible_agents)
    return total


def acting(run, bare):
    act = tennis_lab.load(run).act
    return act if isinstance(bare, gymnasium.Env) else lambda *x: act(*x, agents=bare.agents)


def exported(paths, bare):
    """As someone would use the files elsewhere, by the manual."""
    alone = isinstance(bare, gymnasium.Env)
    game = bare.unwrapped.game if alone else bare
    sessions = [onnxruntime.InferenceSession(x) for x in paths if x.suffix == ".onnx"]
    sessions = dict(zip(game.possible_agents, sessions * 3, strict=False))
    memories = {}

    def act(name, observation, mask):
        session, space = sessions[name], game.acted[name]
        widths = {x.name: x.shape[1] for x in session.get_inputs()}
        row = flatten(game.seen[name], observation)
        if mask is not None and not isinstance(space, Discrete):
            mask = np.stack([mask != 1, mask != 0], axis=1).ravel()
        legal = np.ones(widths["observations"] - len(row)) if mask is None else mask
        given = {"observations": np.float32([[*row, *legal]])}
        if "memory" in widths:
            given["memory"] = memories.get(name, np.zeros((1, widths["memory"]), np.float32))
        found = dict(
            zip((x.name for x in session.get_outputs()), session.run(None, given), strict=True)
        )
        memories[name], own = found.get("next_memory"), found.get("choices", found["actions"])[0]
        if isinstance(space, Tuple | Discrete):
            return tuple(own.tolist()) if isinstance(space, Tuple) else int(own[0])
        return (
            own if isinstance(space, Box) and space.dtype.kind == "f" else own.astype(space.dtype)
        )

    if alone:
        return lambda observation, info: act("red", observation, info["action_mask"])
    return lambda seen, infos: {k: act(k, x, infos[k]["action_mask"]) for k, x in seen.items()}


class Live(tennis_lab.Listener):
    def on_finish(self, loop):
        self.learner = loop.learner


@pytest.mark.parametrize("kind", sorted({*range(int(os.environ.get("MADE_UP_GAMES", 16))), 18, 24}))
def test_each_route_gives_the_games_own_score(kind):
    env, bare, settings = case(kind)
    run = tennis_lab.train(env, out="run", listeners=[live := Live()], progress=False, **settings)
    limit, named = settings["episode_steps"], env if callable(env) else "made_up_games"
    right = approx(played_by_hand(bare, acting("run", bare), limit), rel=1e-3, abs=1e-3)
    if "frames" not in settings:  # A learner that does not explore sees each step as a first.
        greedy = partial(live.learner.act, explore=False)
        assert tennis_lab.evaluate(greedy, env=env, episode_steps=limit, episodes=2).mean == right
    with pytest.raises(WeightsError, match="Give that as env"):
        tennis_lab.evaluate("run")
    Path("run/latest.pt").replace("alone.pt")
    assert tennis_lab.evaluate("alone.pt", env=named, episodes=2).mean == right
    Path("alone.pt").replace("run/latest.pt")
    scored = tennis_lab.evaluate(run, episodes=2)
    assert scored.mean == right and not scored.other_game
    if not callable(env):
        backwards = "made_up_games(backwards=True)"
        assert tennis_lab.evaluate("run", env=backwards, episodes=2).returns == approx(
            scored.returns
        )
    page = " ".join(x for x in tennis_lab.describe("run", env=named).blocks if isinstance(x, str))
    shown = scored.team_returns.values() or [scored.mean]
    assert all(f"{x:.3f}" in re.sub(r"\\", "", page) for x in shown)
    act = exported(tennis_lab.export("run", out="exported"), bare)
    assert played_by_hand(bare, act, limit) == right


@pytest.mark.parametrize("kind", [0, 1])
def test_a_study_its_cross_play_and_a_new_process_agree(kind):
    env, bare, settings = case(kind)
    study = tennis_lab.study(env=env, seeds=1, workers=1, out="study", progress=False, **settings)
    (folder,) = Path("study/runs").iterdir()
    by_hand = played_by_hand(bare, acting(folder, bare), settings["episode_steps"])
    matches = tennis_lab.cross_play("study", env="made_up_games", episodes=2, progress=False)
    command = ["evaluate", f"{folder}/latest.pt", "--env", "made_up_games", "--json"]
    code = f"from tennis_lab.cli import main; main({command})"
    path = {"PYTHONPATH": str(Path(made_up_games.__file__).parent)}
    elsewhere = json.loads(run_python(code, env=os.environ | path))["mean"]
    found = [study.runs["evaluation"].item(), *set(matches["score"]), elsewhere]
    assert found == approx([by_hand] * 3, rel=1e-3, abs=1e-3)
