"""The Banana simulator against the game's stated rules and real observations."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import tennis_lab
from tennis_lab.envs.banana import Banana
from tennis_lab.envs.banana.features import CLOSENESS, MIRROR
from unityagents import UnityActionException, UnityEnvironment

FORWARD, BACKWARD, LEFT, RIGHT = np.eye(4)[:, None, None]
AHEAD = slice(5, 10)


def arena(agent=(0, 0, 0), yellow=None, blue=None):
    """Every other banana is far outside the walls."""
    bananas = np.tile([500.0, 500, 0], (60, 1))
    for index, given in ((0, yellow), (30, blue)):
        bananas[index] = given or bananas[index]
    env = Banana()
    env.place(agent, bananas)
    return env


def speeds(env, action, count):
    return [np.hypot(*env.step(action).observations[0, 0, -2:]) for _ in range(count)]


@pytest.mark.parametrize("seed", [0, 1])
def test_rays_give_the_real_observations(banana_reference, seed):
    scene = json.loads((banana_reference / f"first-observation-seed{seed}.json").read_bytes())
    bananas = sorted(scene["bananas"], key=lambda each: each["colour"] == "blue")
    agent, *others = ([x[key] for key in ("x", "z", "yaw")] for x in [scene["agent"], *bananas])
    env = Banana()
    env.place(agent, others)
    assert_allclose(env.observe(growth=0.3915)[0, 0], scene["observation"], atol=1e-4)


def test_speeds_rise_and_fall_as_stated():
    env = arena((0, -45, 0))
    rising = speeds(env, FORWARD, 20)
    assert rising[:4] == approx([6.891, 9.279, 10.286, 10.711], abs=2e-3)
    assert rising[-1] == approx(11.02, abs=0.01)
    assert speeds(env, LEFT, 5) == approx([4.512, 3.149, 1.852, 0.619, 0], abs=3e-3)


def test_three_right_turns_face_along_x():
    env = arena(yellow=(20, 0, 0))
    seen = [env.step(RIGHT).observations[0, 0, AHEAD] for _ in range(3)]
    assert seen[-1] == approx([1, 0, 0, 0, (20 - 0.543 - 0.5) / 50])


def test_a_ray_sees_a_wall_or_nothing():
    assert arena((0, 9, 0)).observe()[0, 0, AHEAD] == approx([0, 1, 0, 0, 0.8])
    assert arena((0, -9, 0)).observe()[0, 0, AHEAD] == approx([0, 0, 0, 1, 0])


@pytest.mark.parametrize(("colour", "reward"), [("yellow", 1), ("blue", -1)])
def test_a_banana_pays_once_and_reappears_inside(colour, reward):
    env = arena(**{colour: (0, 4, 0)})
    steps = [env.step(FORWARD) for _ in range(6)]
    assert sum(step.rewards.item() for step in steps) == reward
    assert steps[-1].figures_of(0)[colour] == 1
    assert (np.abs(env.arenas["banana_x"]) <= 45).sum() == 1


def test_a_wall_stops_the_agent_and_costs_nothing():
    env = arena((0, 45, 0))
    assert sum(env.step(FORWARD).rewards.item() for _ in range(20)) == 0
    assert env.arenas["z"][0] == approx(49)


def test_an_episode_is_cut_at_300_steps_and_turning_counts_as_looping():
    env = arena()
    steps = [env.step([LEFT, RIGHT][n % 2] if n < 30 else FORWARD) for n in range(300)]
    assert [n for n, step in enumerate(steps) if step.ended[0]] == [299]
    assert steps[-1].truncated.all() and not steps[-1].terminated.any()
    assert steps[-1].figures_of(0)["looping"] == approx(0.1)


def test_random_play_scores_about_zero():
    rng = np.random.default_rng(0)
    played = tennis_lab.evaluate(lambda x: rng.random((len(x), 1, 4)), env="banana", episodes=500)
    assert played.mean == approx(0, abs=0.2)
    assert 0.6 < np.std(played.scores) < 1.4


def test_the_mirror_is_a_symmetry_of_the_game():
    rng, flip = np.random.default_rng(0), np.array([-1, 1, -1])
    bananas, agent = rng.uniform(-45, 45, (60, 3)), np.array([40.0, 7, 50])
    plain, mirrored = Banana(), Banana()
    plain.place(agent, bananas)
    mirrored.place(agent * flip, bananas * flip)
    for action in np.eye(4)[[0, 0, 3, 0, 1, 2, 2, 0, 0, 0], None, None]:
        seen = plain.step(action).observations
        image = mirrored.step(action[..., MIRROR.action_order]).observations
        assert_allclose(seen[..., MIRROR.order] * MIRROR.signs, image, atol=1e-5)
        recode, own = (lambda x: CLOSENESS.function(x[:, 0], np)[:, None]), CLOSENESS.mirror
        assert_allclose(recode(seen)[..., own.order] * own.signs, recode(image), atol=1e-5)


def test_state_continues_the_game_exactly():
    first, second = Banana(3, seed=1, episode_steps=40), Banana(3, seed=2, episode_steps=40)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for actions in np.random.default_rng(0).random((100, 3, 1, 4)):
        assert_array_equal(first.step(actions).observations, second.step(actions).observations)


def test_gymnasium_accepts_it():
    env = gymnasium.make("tennis_lab.envs.banana.gym:Banana-v0")
    check_env(env.unwrapped)
    assert env.spec.reward_threshold == 13


@pytest.mark.parametrize("backend", ["simulator", "unity"])
def test_the_courses_loop_plays_it(backend, make_build):
    name = make_build(game="Banana") if backend == "unity" else "Banana_Linux/Banana.x86_64"
    with UnityEnvironment(file_name=name) as env:
        brain = env.brains["BananaBrain"]
        assert (brain.vector_action_space_type, brain.vector_action_space_size) == ("discrete", 4)
        for _ in range(2):
            info, steps = env.reset(train_mode=True)["BananaBrain"], 0
            while not info.local_done[0]:
                info, steps = env.step(np.int64(steps % 4))["BananaBrain"], steps + 1
            assert (steps, info.vector_observations.shape) == (300, (1, 37))
        env.reset()
        with pytest.raises(UnityActionException):
            env.step(4)
