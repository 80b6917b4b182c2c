"""Reacher against the real build's recordings, and through each of its interfaces."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image, ImageColor
from pytest import approx

import tennis_lab
from tennis_lab.display.arms import GOAL_REACHED
from tennis_lab.envs.game import game_of
from tennis_lab.envs.reacher import Reacher
from tennis_lab.envs.unity.names import arms_named_by
from unityagents import UnityEnvironment, UnityEnvironmentException


@pytest.fixture(scope="module")
def recordings(reacher_reference):
    return json.loads((reacher_reference / "recordings.json").read_text())


def test_seed_0_gives_the_builds_first_goal():
    info = UnityEnvironment("Reacher.app").reset()["ReacherBrain"]
    expected = [5.754719, -1, 5.557267, 0, 1, 0, -0.168165]
    assert info.vector_observations.shape == (20, 33)
    assert info.vector_observations[0, 26:] == approx(expected, abs=1e-5)


def test_the_first_observation_and_step_are_the_builds(recordings):
    game = Reacher(arms=1)
    assert game.reset()[0, 0] == approx(recordings["first_observation"]["observation"], abs=1e-5)
    recorded = recordings["first_step"]
    game.place(*recorded["goal"])
    step = game.step([[recorded["action"]]])
    assert step.observations[0, 0] == approx(recorded["observation"], abs=1e-5)


@pytest.mark.parametrize("number", range(3))
def test_authors_actors_score_as_they_did_on_the_same_goals(recordings, reacher_reference, number):
    recorded, folder = recordings["scored_episodes"][number], reacher_reference / "weights"
    entries = json.loads((folder / "index.json").read_text())
    entry = next(each for each in entries if each["name"] == recorded["weights"])
    policy = tennis_lab.load(folder / entry["files"][0], layers=entry["layers"])
    game, scores = Reacher(arms=len(recorded["goals"])), 0
    observations = game.place(*np.transpose(recorded["goals"]))
    for _ in range(recorded["steps"]):
        observations, rewards, *_ = game.step(policy(observations))
        scores += rewards[0]
    assert scores.mean() == approx(np.mean(recorded["scores"]), abs=0.4)
    assert np.median(np.abs(scores - recorded["scores"])) < 0.15


def test_joints_hold_and_the_hand_stays_out_of_the_base():
    game, rng = Reacher(5), np.random.default_rng(0)
    game.reset()
    nearest = []
    for _ in range(400):
        seen = game.step(rng.normal([0, 0, 0.6, 0], 1, (5, 20, 4))).observations
        (x, y, z, w), middle = np.moveaxis(seen[..., 16:20], -1, 0), seen[..., 13:16]
        along = np.stack([2 * (x * y - z * w), 1 - 2 * (x * x + z * z), 2 * (y * z + x * w)], -1)
        nearest.append(np.linalg.norm(middle + 3 * along, axis=-1).min())
        assert np.abs(np.linalg.norm(middle - 3 * along, axis=-1) - 7.02).max() < 0.3
    assert 1.2 < min(nearest) < 1.52


def test_an_episode_is_cut_at_1001_steps_and_resumes_exactly():
    game, actions = Reacher(2, seed=3, arms=1), np.full((2, 1, 4), 0.3)
    first = game.reset()
    assert not any(game.step(actions).ended.any() for _ in range(1000))
    twin = Reacher(2, seed=4, arms=1)
    twin.load_state_dict(json.loads(json.dumps(game.state_dict())))
    step, again = game.step(actions), twin.step(actions)
    assert step.truncated.all() and not step.terminated.any()
    assert (step.observations[..., :26] == first[..., :26]).all()
    assert all(np.array_equal(x, y) for x, y in zip(step, again, strict=True))


def test_reset_parameters_last_and_bad_ones_change_nothing():
    env = UnityEnvironment("Reacher", arms=1)
    env.reset(config={"goal_speed": 0, "goal_size": 40})
    with pytest.raises(UnityEnvironmentException, match="goal_size"):
        env.reset(config={"goal_size": -1})
    assert env.reset()["ReacherBrain"].vector_observations[0, 32] == 0
    assert env.step(np.zeros(4))["ReacherBrain"].rewards == [approx(0.04)]


@pytest.mark.parametrize(
    ("path", "arms"),
    [
        ("/data/Reacher_One_Linux_NoVis/Reacher_One_Linux_NoVis.x86_64", 1),
        ("Reacher_single.app", 1),
        ("Reacher1.app", 1),
        (r"C:\envs\one_agent\Reacher_Windows_x86_64\Reacher.exe", 1),
        ("Reacher_20/Reacher.x86_64", 20),
        ("project-1/Reacher_Linux/Reacher.x86_64", None),
    ],
)
def test_a_path_may_say_how_many_arms(path, arms, capsys, monkeypatch):
    assert arms_named_by(path) == arms
    assert len(UnityEnvironment(path).reset()["ReacherBrain"].agents) == (arms or 20)
    assert "UNITYAGENTS_ARMS" in capsys.readouterr().err
    monkeypatch.setenv("UNITYAGENTS_ARMS", "1")
    assert len(UnityEnvironment(path).reset()["ReacherBrain"].agents) == 1


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("VisualBanana_Linux/Banana.x86_64", "pixel Banana"),
        ("Crawler.app", "Crawler"),
        ("Soccer", "Soccer"),
    ],
)
def test_the_courses_other_games_are_refused_by_name(path, name, refusal):
    with pytest.raises(UnityEnvironmentException, match=name):
        UnityEnvironment(path)
    assert name in refusal("train", "--env", path)


def test_a_build_for_another_system_plays_on_the_simulator(capsys):
    Path("Tennis.exe").write_bytes(b"MZ")
    assert UnityEnvironment("Tennis").backend == "simulator"
    assert "is for Windows" in capsys.readouterr().err


def test_a_real_build_is_known_as_reacher(make_build):
    build = make_build(folder="Reacher_Linux", game="Reacher")
    assert game_of(build).spec.default_recipe == "reacher"
    result = tennis_lab.evaluate("reacher", env=build, episodes=1, episode_steps=50)
    assert (result.env, result.backend) == ("reacher", "unity") and result.mean > 1


def test_gymnasium_and_pettingzoo_games_draw_themselves():
    for name in ("reacher.gym:UnityReacher-v0", "banana.gym:Banana-v0"):
        env = gymnasium.make(f"tennis_lab.envs.{name}", render_mode="rgb_array")
        check_env(env.unwrapped)
    for name in ("tennis", "reacher"):
        env = tennis_lab.parallel_env(name, render_mode="rgb_array")
        env.reset(seed=0)
        before = env.render()
        env.step({agent: env.action_space(agent).high for agent in env.agents})
        assert before.shape[2] == 3 and (env.render() != before).any()
        with pytest.raises(ValueError, match="rgb_array"):
            tennis_lab.parallel_env(name, render_mode="ascii")


def test_the_shipped_weights_play_20_arms_or_one():
    assert tennis_lab.evaluate("reacher", episodes=2).mean > 39.3
    one = "tennis_lab.envs.reacher.gym:UnityReacher-v0"
    assert tennis_lab.evaluate("reacher", env=one, episodes=1).mean > 38


def test_updates_slow_down_when_asked():
    settings = {"warmup_steps": 200, "batch_size": 20, "updates_per_step": 0.5, "max_steps": 800}
    run = tennis_lab.train(
        "reacher", slow_down_after=400, slow_down_to=0.1, keep="latest", progress=False, **settings
    )
    assert run.summary["updates"] == 100 + 20


def test_an_animation_keeps_the_colour_of_a_goal_that_is_reached():
    tennis_lab.watch("reacher", seconds=2, out="arms.gif")
    with Image.open("arms.gif") as gif:
        gif.seek(gif.n_frames - 1)
        pixels = np.asarray(gif.convert("RGB"))
    assert (pixels == ImageColor.getrgb(GOAL_REACHED)).all(-1).sum() > 1000
