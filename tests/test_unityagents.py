"""The course's interface, on the simulator."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from support import run_python

import tennis_lab
import unityagents
from tennis_lab.envs.tennis import Tennis
from tennis_lab.envs.unity.exchange import AgentReport, Brain
from unityagents import UnityActionException, UnityEnvironment, UnityEnvironmentException
from unityagents._actions import orders_from
from unityagents.brain import brain_info

BRAIN = "TennisBrain"


@pytest.fixture
def env():
    with UnityEnvironment(file_name="Tennis.app") as opened:
        yield opened


def until_done(env, policy=lambda _: np.full((2, 2), 0.01)):
    info, steps = env.reset()[BRAIN], 0
    while not steps or not any(info.local_done):
        info, steps = env.step(policy(info.vector_observations))[BRAIN], steps + 1
    return info, steps


def test_it_runs_without_torch_or_grpc():
    code = """import sys, tennis_lab
from unityagents import UnityEnvironment, brain, curriculum, environment, exception
env = UnityEnvironment("Tennis"); env.reset(); env.step(); tennis_lab.parallel_env("tennis").reset()
print([name for name in ("torch", "grpc", "google.protobuf") if name in sys.modules])"""
    assert run_python(code) == "[]\n"


def test_another_unityagents_that_hides_ours_is_named():
    code = "import warnings; warnings.showwarning = print; import tennis_lab"
    assert run_python(code) == ""
    Path("unityagents").mkdir()
    Path("unityagents/__init__.py").touch()
    assert f"Another unityagents, at {Path('unityagents').resolve()}" in run_python(code)


@pytest.mark.parametrize(
    "name",
    [
        "data/Tennis_Linux_NoVis/Tennis",
        "/data/Tennis_Linux/Tennis.x86_64",
        " Tennis.app/ ",
        r"C:\course\Tennis_Windows_x86_64\Tennis.exe",
        Path("tennis_linux"),
    ],
)
def test_a_missing_tennis_gets_the_simulator_and_one_line(name, capsys):
    assert UnityEnvironment(name).backend == "simulator"
    (line,) = capsys.readouterr().err.splitlines()
    assert "using the Tennis simulator" in line


@pytest.mark.parametrize(
    "name", ["Crawler.app", "VisualBanana", "tennis/Soccer.x86_64", "TableTennis", ""]
)
def test_an_unknown_game_lists_the_known(name):
    with pytest.raises(UnityEnvironmentException, match="are: Tennis"):
        UnityEnvironment(name)


def test_either_backend_can_be_forced(monkeypatch):
    Path("Tennis.x86_64").write_text("not a program")
    assert UnityEnvironment("Tennis", backend="simulator").backend == "simulator"
    monkeypatch.setenv("UNITYAGENTS_BACKEND", "simulator")
    assert UnityEnvironment("Tennis").backend == UnityEnvironment().backend == "simulator"
    with pytest.raises(UnityEnvironmentException, match="no Unity build"):
        UnityEnvironment("Tennis.app/missing/Tennis", backend="unity")
    monkeypatch.setenv("UNITYAGENTS_BACKEND", "real")
    with pytest.raises(UnityEnvironmentException, match="auto, simulator, unity"):
        UnityEnvironment("Tennis")


def test_brains_and_infos_have_the_courses_types(env):
    brain = env.brains[env.brain_names[0]]
    assert (env.academy_name, env.brain_names, env.global_done) == ("Academy", [BRAIN], None)
    assert (brain.vector_observation_space_size, brain.num_stacked_vector_observations) == (8, 3)
    assert (brain.vector_action_space_size, brain.vector_action_space_type) == (2, "continuous")
    assert BRAIN in str(env)
    env.reset(train_mode=False)
    info = env.step([[0.5, 2], [0, 0]])[BRAIN]
    assert (info.vector_observations.shape, info.vector_observations.dtype) == ((2, 24), np.float64)
    assert info.previous_vector_actions.tolist() == [[0.5, 2], [0, 0]]
    assert (info.memories.shape, info.visual_observations, info.text_observations) == (
        (0, 0),
        [],
        ["", ""],
    )
    lists = info.rewards, info.local_done, info.max_reached, info.agents
    assert [(type(each), type(each[0])) for each in lists] == [
        (list, kind) for kind in (float, bool, bool, int)
    ]


def test_reset_leaves_the_ball_and_is_one_tick_late(env):
    first, second = (env.reset()[BRAIN].vector_observations for _ in range(2))
    assert first[0, 20] == second[0, 20] and first[0, 16] != second[0, 16]
    assert [first[0, 21], second[0, 21]] == approx([6, 5.996076])


def test_done_comes_with_the_next_episodes_observation(env):
    info, _ = until_done(env)
    assert (info.local_done, info.max_reached) == ([True, True], [False, False])
    assert sorted(info.rewards) == [float(np.float32(-0.01)), 0]
    assert not info.vector_observations[:, :16].any() and not info.previous_vector_actions.any()
    following = env.step()[BRAIN]  # Stepping on without a reset is allowed.
    assert following.local_done == [False, False]
    assert (following.vector_observations[:, 8:16] == info.vector_observations[:, 16:]).all()


def test_the_time_limit_sets_max_reached(env):
    policy = tennis_lab.load("tennis")
    info, steps = next(
        each for each in (until_done(env, policy) for _ in range(5)) if each[1] > 1000
    )
    assert (steps, info.max_reached, env.global_done) == (1001, [True, True], False)


def test_the_academy_ends_after_5000_steps_without_a_reset(env):
    env.reset()
    for _ in range(5000):
        info = env.step()[BRAIN]
    assert env.global_done and all(info.local_done) and all(info.max_reached)
    with pytest.raises(UnityActionException, match="reset"):
        env.step()
    env.reset()
    assert env.global_done is False


def test_the_courses_loop_plays_the_batched_simulators_game():
    env, batched = UnityEnvironment("Tennis", seed=4), Tennis(1, 4)
    env.reset()
    assert (env.reset()[BRAIN].vector_observations == batched.reset()[0]).all()
    for actions in np.random.default_rng(0).standard_normal((500, 2, 2)):
        info, step = env.step(actions)[BRAIN], batched.step([actions])
        assert info.rewards == step.rewards[0].tolist()
        info = env.reset()[BRAIN] if any(info.local_done) else info
        assert (info.vector_observations == step.observations[0]).all()


@pytest.mark.parametrize(
    "actions",
    [
        [1, 0, 0, 1],
        ((1, 0), (0, 1)),
        [np.array([1, 0], np.int32), np.array([0, 1], np.float32)],
        np.eye(2)[None],
        torch.eye(2),
        {BRAIN: np.eye(2)},
    ],
)
def test_any_numeric_array_is_an_action(env, actions):
    env.reset()
    assert (env.step(actions)[BRAIN].previous_vector_actions == np.eye(2)).all()


@pytest.mark.parametrize("action", [3, np.int32(3), np.int64(3), np.float32(3), np.array(3)])
def test_any_numeric_scalar_is_a_discrete_action(action):
    brain = Brain("Chooser", 37, 1, 4, continuous_actions=False)
    assert orders_from([brain], {"Chooser": 1}, action, None, None)["Chooser"].actions.tolist() == [
        [3]
    ]


@pytest.mark.parametrize(
    "actions", [[1, 2, 3], [[np.nan, 0], [0, 0]], [[1], [2, 3]], "left", [None] * 4]
)
def test_a_bad_action_is_told_the_shape_and_costs_no_step(env, actions):
    env.reset()
    with pytest.raises(UnityActionException, match=r"shape \(2, 2\)"):
        env.step(actions)
    assert not env.step()[BRAIN].vector_observations[:, :8].any()


def test_other_mistakes_raise_the_courses_exceptions(env):
    with pytest.raises(UnityActionException, match="reset"):
        env.step()
    with pytest.raises(UnityEnvironmentException, match="gravity"):
        env.reset(config={"gravity": 1})
    env.reset()
    with pytest.raises(UnityActionException, match="Banana"):
        env.step({"BananaBrain": 0})


def test_environments_open_together_close_twice_and_reopen(env):
    other = UnityEnvironment("Tennis.app")
    first = other.reset()[BRAIN].vector_observations
    other.close()
    other.close()
    with pytest.raises(UnityEnvironmentException, match="closed"):
        other.reset()
    for each in (env, UnityEnvironment("Tennis.app")):
        assert (each.reset()[BRAIN].vector_observations == first).all()


def test_cameras_and_memories_become_arrays():
    from PIL import Image

    Image.new("RGB", (3, 2), (255, 0, 0)).save("red.png")
    image = Path("red.png").read_bytes()
    agents = [AgentReport(n, [], [], 0, False, False, [1] * n, images=[image] * 2) for n in (0, 2)]
    info = brain_info(Brain("Eyes", 0, 1, 1, cameras=((2, 3, False), (2, 3, True))), agents)
    assert [each.shape for each in info.visual_observations] == [(2, 2, 3, 3), (2, 2, 3, 1)]
    assert info.visual_observations[1] == approx(1 / 3)
    assert info.memories.tolist() == [[0, 0], [1, 1]]


def test_a_curriculum_moves_through_its_lessons():
    lessons = {
        "measure": "reward",
        "thresholds": [1],
        "min_lesson_length": 1,
        "signal_smoothing": False,
    }
    Path("c.json").write_text(json.dumps(lessons | {"parameters": {"size": [5, 2]}}), "utf-8-sig")
    curriculum, sizes = unityagents.Curriculum("c.json", {"size": 9}), []
    for progress in (3, 0, 3, 3):
        curriculum.increment_lesson(progress)
        sizes.append(curriculum.get_config()["size"])
    assert sizes == [5, 5, 2, 2]
    with pytest.raises(UnityEnvironmentException, match="size"):
        UnityEnvironment("Tennis", curriculum="c.json")
