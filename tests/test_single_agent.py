"""Banana and Gymnasium's games, through the same commands as Tennis."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pytest import approx
from support import BRIEF, flags, numbered_step
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tennis_lab
from tennis_agents import Config, ReplayBuffer
from tennis_lab.learners.replay_transforms import Mirrored
from tennis_lab.policies.preprocessing import Preprocessing
from tennis_lab.recipes.catalogue import RECIPES
from tennis_lab.training.assembly import make_learner


def brief(env, recipe=None, **settings):
    return tennis_lab.train(env, recipe, progress=False, **BRIEF | settings)


def test_banana_is_solved_and_its_weights_take_raw_observations():
    run = tennis_lab.train("banana", seed=1, progress=False)
    assert run.summary["episodes_to_solve"] < 150
    assert tennis_lab.evaluate(run).mean > 13
    assert run.policy(np.zeros((1, 37))).shape == (1, 4)


def test_the_shipped_banana_weights_play_well():
    assert tennis_lab.evaluate("banana", episodes=200).mean > 21


@pytest.mark.slow
@pytest.mark.parametrize(("env", "score"), [("CartPole-v1", 475), ("Pendulum-v1", -300)])
def test_a_gymnasium_game_is_learnt(env, score):
    budget = {"max_steps": 20_000} if score < 0 else {}
    assert tennis_lab.evaluate(tennis_lab.train(env, progress=False, **budget)).mean >= score


def test_a_view_stacks_frames_newest_first_with_their_actions():
    view = Preprocessing(previous_action=True, frames=2)
    first = view.first(np.float32([[[7]]]), 2)
    assert first.ravel().tolist() == [7, 0, 0, 7, 0, 0]
    after = view.following(first, np.float32([[[0, 1]]]), np.float32([[[8]]]))
    assert after.ravel().tolist() == [8, 0, 1, 7, 0, 0]


def test_a_loaded_policy_sees_what_its_learner_saw():
    greedy = {"frames": 3, "warmup_steps": 0, "epsilon_start": 0, "epsilon_end": 0}
    env = tennis_lab.make_env("banana", 4, episode_steps=7)
    learner = make_learner(RECIPES["banana"].changed(greedy), env.spec, 0)
    rng = np.random.default_rng(0)
    for weight in learner.agents.network.parameters():  # So that every input sways the choice.
        weight.data.copy_(torch.tensor(rng.standard_normal(weight.shape)) * (weight.ndim - 1))
    policy, seen, chosen = learner.policy(), env.reset(), set()
    for _ in range(30):
        actions = learner.act(seen)
        assert_array_equal(policy(seen), actions)
        step = env.step(actions)
        learner.observe(seen, actions, step.rewards, step.last_observations, *step[2:5])
        policy.reset(step.ended)
        seen, chosen = step.observations, chosen | set(actions.argmax(2).ravel())
    assert len(chosen) > 1


def test_a_mirrored_buffer_keeps_both_images_and_their_returns_apart():
    inner = ReplayBuffer(Config(n_steps=2, discount=0.5), 2, 1, 1)
    for number in (1, 2):
        Mirrored(inner, [0], [-1], [0]).add(numbered_step(number, (number, 0)))
    batch = inner.batch(np.arange(4))
    assert batch.observations[:, 0, 0].tolist() == [1, -1, 2, -2]
    assert batch.next_observations[:, 0, 0].tolist() == [3, -3, 3, -3]
    assert batch.rewards[:, 0].tolist() == [2, 2, 2, 2]


def test_a_resumed_banana_run_is_the_unbroken_one():
    settings = {"frames": 2, "noisy": True, "prioritised": True, "episode_steps": 50}
    whole = brief("banana", max_steps=3000, **settings)
    half = brief("banana", **settings)
    resumed = tennis_lab.train(out=half, resume=True, max_steps=3000, progress=False)
    pd.testing.assert_frame_equal(resumed.episodes, whole.episodes)
    assert_array_equal(
        *(tennis_lab.load(x.folder / "latest.pt").actors[0][0].weight for x in (whole, resumed))
    )


def test_tensorboard_and_the_report_get_dqns_figures():
    run = brief("CartPole-v1", "dqn-noisy", tensorboard=True, max_steps=800)
    tags = {
        tag.split("/")[1] for tag in EventAccumulator(str(run.folder)).Reload().Tags()["scalars"]
    }
    assert tags >= {"steps", "score", "buffer_size", "loss", "q_start", "q_mean", "epsilon"}
    assert tags >= {"noise_head_1", "noise_head_2", "noise_value_1", "noise_value_2"}
    assert tags >= {"env_seconds", "learning_seconds", "other_seconds"}
    assert "<img" in tennis_lab.report(run, out="run.html").read_text()


@pytest.mark.parametrize("env", ["banana", "LunarLander-v3", "Pendulum-v1"])
def test_train_evaluate_and_watch(tennis, env):
    if env.startswith("Lunar"):
        pytest.importorskip("Box2D", reason="box2d has no release for this system")
    assert (
        tennis("train", "--env", env, "--out", "run", "--episode-steps", 60, *flags(BRIEF))[0] == 0
    )
    result = json.loads(tennis("evaluate", "run", "--episodes", 2, "--json")[1])
    assert (result["env"], len(result["scores"])) == (env, 2)
    assert tennis("watch", "run", "--out", "play.gif", "--seconds", 2)[0] == 0
    assert Image.open("play.gif").n_frames > 5


def test_a_banana_build_is_trained_on_and_watched(make_build):
    build = make_build(folder="Banana_Linux", game="Banana")
    assert tennis_lab.evaluate("banana", env=build, episodes=2).mean > 10
    assert "unity" in tennis_lab.watch("banana", env=build, seconds=1).description


def test_actions_are_scaled_to_the_games_bounds():
    taken = []

    def pendulum():
        return gymnasium.wrappers.TransformAction(
            gymnasium.make("Pendulum-v1"), lambda action: taken.append(action[0]) or action, None
        )

    env = tennis_lab.make_env(pendulum)
    env.reset()
    for action in (-1, 0.25):
        env.step([[[action]]])
    assert taken == [-2, 0.5]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--env CarRacing-v3", "(96, 96, 3)"),
        ("--env CartPol-v1", "CartPole"),
        ("--env Pendulum-v1 --recipe dqn", "continuous"),
        ("--env CartPole-v1 --mirror", "symmetry"),
        ("--env CartPole-v1 --recode closeness", "banana"),
        ("--env banana --twin-critics", "twin_critics"),
    ],
)
def test_what_cannot_be_learnt_is_refused_by_name(refusal, arguments, reason):
    assert reason in refusal("train", *arguments.split())
    assert not Path("runs").exists()


def test_epsilon_plays_random_actions_and_is_checked(refusal):
    assert abs(tennis_lab.evaluate("banana", epsilon=1, episodes=50).mean) < 1
    assert "between 0 and 1" in refusal("evaluate", "banana", "--epsilon", 5)
    assert "discrete" in refusal("evaluate", "tennis", "--epsilon", 0.1)


def test_published_networks_score_as_they_did_in_unity(banana_reference, tennis):
    folder, means = banana_reference / "weights", []
    for entry in json.loads((folder / "index.json").read_bytes()):
        claim = entry["published"]
        stated = "--layers", entry["layers"]
        options = "--env", "banana", "--episodes", 500, "--epsilon", claim["epsilon"], "--json"
        means.append(
            json.loads(tennis("evaluate", folder / entry["files"][0], *options, *stated)[1])["mean"]
        )
        assert means[-1] == approx(claim["score"], abs=1.5)
    assert np.mean(means) == approx(16.40, abs=0.6)


def test_a_q_network_is_exported_and_preprocessing_fits_no_state_dict(refusal):
    seen, run = np.float32([[0.1, -1, 0.05, 2]]), brief("CartPole-v1", "rainbow")
    (model,) = tennis_lab.export(run, out="onnx", format="onnx")
    values = onnxruntime.InferenceSession(model).run(None, {"observations": seen})[0]
    assert_allclose(values, run.policy.actors[0].of(seen), rtol=1e-4)
    run = brief("CartPole-v1", "dqn", dueling=True)
    (file,) = tennis_lab.export(run, out="course", format="state-dict")
    again = tennis_lab.load(file, env="CartPole-v1")
    assert_allclose(again.actors[0].of(seen), run.policy.actors[0].of(seen), rtol=1e-5)
    assert "frames" in refusal("export", "banana", "--out", "banana", "--format", "state-dict")
