"""`tennis run`, `record` and `study --script`: a user's own program, unchanged."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import gymnasium
import nbformat
import numpy as np
import pytest
import torch
from planted_mistakes import AGENTS

import tennis_lab
from tennis_lab.errors import SettingsError, WeightsError
from tennis_lab.scripts.running import run_script
from unityagents import UnityEnvironment

PLAY = """
import gymnasium
def play(env, steps, action=0):
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(action)[2:4]):
            env.reset()
"""
ONE_STEP = PLAY + "play(gymnasium.make('CartPole-v1'), 1)\n"


def write(source, name="train.py", first=ONE_STEP):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(first + textwrap.dedent(source))
    return name


def test_a_course_script_leaves_a_run_with_true_scores_and_a_report(tennis):
    Path("checkpoint_actor.pth").write_text("mine")
    script = AGENTS / "shared_ddpg.py"
    code, output, _ = tennis("run", script, "--set", "EPISODES=30", "--out", "run")
    printed = np.array([x.split() for x in output.splitlines()[:30]], float)
    run = tennis_lab.open_run("run")
    assert (code, run.summary["status"]) == (0, "finished")
    assert np.allclose(run.episodes["score"], printed[:, 1:].max(axis=1))
    assert np.allclose(run.episodes[["score_A", "score_B"]], printed[:, 1:])
    assert run.summary["steps"] == run.episodes["steps"].sum()
    assert run.summary["updates"] == run.summary["steps"] // 4 - 4
    assert run.config["constants"] == {
        **{"BATCH_SIZE": 32, "GAMMA": 0.99, "TAU": 0.01, "LR_ACTOR": 0.001, "EPISODES": 30}
    }
    assert {"loss_of_agent.actor", "loss_of_agent.critic"} <= {*run.updates}
    assert list(Path("run").glob("events.out.tfevents.*"))
    assert Path("checkpoint_actor.pth").read_text() == "mine"
    assert "fc1.weight" in torch.load("run/script-files/checkpoint_actor.pth")
    report = tennis_lab.report("run", out="report.md").read_text()
    assert "| GAMMA | 0.99 |" in report
    assert f"{24 * 32 + 32 + 32 * 2 + 2} parameters" in report
    assert "Mean score" in report
    assert os.getcwd() not in report + Path("run/config.json").read_text()  # noqa: PTH109


def test_a_seed_overrides_the_scripts_own_and_keeps_equal_seeds_equal(capsys):
    write(
        """
        import random, numpy as np, torch, tennis_lab
        from unityagents import UnityEnvironment
        random.seed(1), np.random.seed(1)
        twins = [torch.rand(1, generator=torch.manual_seed(1)).item() for _ in range(2)]
        assert twins[0] == twins[1] and isinstance(torch.manual_seed(2), torch.Generator)
        unity = UnityEnvironment("Banana.app", seed=1)
        print(
            twins[0], random.random(), np.random.rand(), random.Random(1).random(),
            np.random.default_rng(1).random(), np.random.default_rng().random(),
            np.random.RandomState(1).rand(),
            torch.rand(1, generator=torch.Generator().manual_seed(1)).item(),
            gymnasium.make("CartPole-v1").reset(seed=1)[0][0],
            unity.reset()["BananaBrain"].vector_observations.sum(),
            tennis_lab.make_env("banana", seed=1).reset().sum(),
        )
        """
    )
    for seed in (0, 0, 1):
        run_script("train.py", seed=seed)
    first, again, other = (np.array(x.split(), float) for x in capsys.readouterr().out.splitlines())
    assert (first == again).all()
    assert (first != other).all()


def test_constants_change_wherever_they_are_set(capsys):
    write("LR = 1e-3\nDERIVED = 2 * LR\ndef rate(lr=LR): return lr", "code/parts/agent.py", "")
    script = """
        import argparse
        from parts.agent import rate, DERIVED
        SIZE, hidden, API_KEY = int(1e5), (64, 64), "hush"
        options = {"noisy": True}
        class Config:
            decay: float = 0
        parser = argparse.ArgumentParser()
        parser.add_argument("--batch-size", type=int, default=1)
        parser.add_argument("--token")
        print(rate(), DERIVED, SIZE, hidden, options, Config.decay, parser.parse_args().batch_size)
        """
    changes = {"LR": "3e-4", "SIZE": "1e3", "hidden": "8,4", "noisy": "false", "decay": "1e-4"}
    changes["batch_size"] = "7"
    run = run_script(write(script, "code/train.py"), ["--token", "hush"], changes=changes)
    assert capsys.readouterr().out == "0.0003 0.0006 1000 (8, 4) {'noisy': False} 0.0001 7\n"
    assert run.config["constants"]["DERIVED"] == 0.0006
    assert "hush" not in (run.folder / "config.json").read_text()
    assert "parts" not in sys.modules


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("LR_ACTR=1", "The nearest is 'LR_ACTOR'"),
        ("LR_ACTOR=fast", "must be a finite number"),
        ("UNUSED=1", "never uses UNUSED"),
        ("count=1", "no one constant 'count'"),
    ],
)
def test_a_change_that_could_not_work_is_refused_before_anything_runs(refusal, change, cause):
    write("LR_ACTOR, UNUSED, count = 1e-3, 0, 0\ncount += LR_ACTOR")
    assert cause in refusal("run", "train.py", "--set", change)
    assert not Path("runs").exists()


def test_a_script_sees_its_own_writing_and_the_users_files_stay_as_they_were(tmp_path):
    before = {"a/log.txt": "old\n", "a/gone.txt": "x", "a/old/w.pth": "x", "w.pth": "x"}
    for name, text in before.items():
        write(text, name, "")
    script = f"""
        import glob, os, pathlib, shutil, tempfile, numpy as np, torch
        os.chdir("a")
        print("new", file=open("log.txt", "a"), flush=True)
        assert open("log.txt").read() == "old\\nnew\\n"
        os.remove("gone.txt"), shutil.rmtree("old"), os.makedirs("out/deep")
        for path in "out/deep/w.pth", "../w.pth", {str(tmp_path / "w.pth")!r}:
            torch.save(torch.ones(1), path)
            assert torch.load(path).item() == 1
        np.savetxt("scores.txt", [1.0]), np.save("scores", [2.0])
        assert np.loadtxt("scores.txt") + np.load("scores.npy") == 3
        shutil.copy2("scores.txt", "copy.txt"), os.rename("copy.txt", "moved.txt")
        (pathlib.Path(__file__).resolve().parent / "beside.txt").write_text("b")
        os.replace(tempfile.NamedTemporaryFile(dir=".", delete=False).name, "moved.txt")
        names = "beside.txt log.txt moved.txt out scores.npy scores.txt train.py".split()
        assert sorted(os.listdir()) == sorted(glob.glob("*")) == names
        """
    before["a/train.py"] = Path(write(script, "a/train.py")).read_text()
    assert run_script("a/train.py", out="run").summary["status"] == "finished"
    files = [x for x in Path().rglob("*") if x.is_file() and x.parts[0] != "run"]
    assert {x.as_posix(): x.read_text() for x in files} == before
    assert not Path("a/out").exists()
    assert Path("run/script-files/a/out/deep/w.pth").exists()


def test_a_budget_ends_a_script_cleanly_and_keeps_its_networks():
    run = run_script(AGENTS / "rich_dqn.py", max_steps=120)
    assert (run.summary["status"], run.summary["steps"]) == ("out of budget", 120)
    assert [x.name for x in (run.folder / "script-files").iterdir()] == ["online.pth"]
    endless = write("play(gymnasium.make('CartPole-v1'), 10**9)")
    assert 0.2 <= run_script(endless, max_seconds=0.2).summary["seconds"] < 60


def test_a_notebook_runs_without_its_shell_commands(capsys):
    cells = ["!pip install ./python\n%matplotlib inline", f"%%time\nN = 3\n{PLAY}"]
    cells += ["%time play(gymnasium.make('CartPole-v1'), N)\ndisplay(open('beside.txt').read())"]
    write("found", "work/beside.txt", "")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, "work/Mine.ipynb")
    assert run_script("work/Mine.ipynb", changes={"N": "5"}).summary["steps"] == 5
    assert capsys.readouterr().out == "found\n"


NEEDS_NUMPY_2 = pytest.mark.skipif(hasattr(np, "Inf"), reason="this NumPy has the old names")


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        pytest.param("np.Inf", "Write np.inf", marks=NEEDS_NUMPY_2),
        pytest.param("np.NaN", "Write np.nan", marks=NEEDS_NUMPY_2),
        ("x = np.zeros(2); x += torch.ones(2)", ".numpy()"),
        ("w = torch.ones(2).requires_grad_(); y = w.exp(); y += 1; y.sum().backward()", "Detach"),
        ("import gym", "import gymnasium as gym"),
        ("e = UnityEnvironment('Reacher.app'); e.reset(); e.step(np.zeros(4))", "ARMS=1"),
        pytest.param(
            "torch.ones(1).cuda()",
            "no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_an_old_scripts_crash_gets_its_traceback_and_then_the_remedy(tennis, line, remedy):
    write(f"import numpy as np, torch\nfrom unityagents import UnityEnvironment\n{line}")
    code, _, errors = tennis("run", "train.py", "--out", "run")
    assert code == 1
    assert line in errors
    assert remedy in errors.splitlines()[-1]
    assert tennis_lab.open_run("run").summary["status"] == "crashed"


def test_a_script_that_plays_nothing_is_refused_and_leaves_no_folder(refusal):
    assert "played no step" in refusal("run", write("", first=""), "--out", "run")
    assert not Path("run").exists()


def test_a_block_is_recorded_with_a_game_that_was_opened_before_it():
    env = UnityEnvironment("Reacher.app", arms=1)
    with tennis_lab.record("run") as recording:
        for train_mode in (False, True, True, True):
            env.reset(train_mode)
            for _ in range(7):  # As with the course's max_t, the last is followed by no reset.
                env.step(np.zeros(4))
        torch.save({}, "mine.pth")
    assert list(recording.run.episodes["steps"]) == [7, 7, 7]
    assert list(recording.run.tests["length"]) == [7]
    assert Path("mine.pth").read_bytes() == Path("run/script-files/mine.pth").read_bytes()
    assert not hasattr(UnityEnvironment.step, "__wrapped__")


def balance(env, steps):
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        observation, _, *ends, _ = env.step(int(observation @ [0.1, 0.5, 10, 2] > 0))
        if any(ends):
            observation, _ = env.reset()


def test_the_solve_is_by_the_games_own_rewards_and_the_courses_rule():
    with tennis_lab.record() as recording:
        balance(
            gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v0"), np.negative), 20_400
        )
    summary = recording.run.summary
    assert (summary["episodes_to_solve"], summary["steps_to_solve"]) == (100, 20_000)
    assert summary["mean_100"] == 200


def test_cutting_episodes_short_does_not_solve_a_game_whose_steps_cost():
    with tennis_lab.record() as recording:
        env = gymnasium.make("MountainCar-v0")
        for _ in range(101):
            env.reset()
            env.step(0)
    assert (recording.run.summary["episodes"], recording.run.solved) == (101, False)


def test_an_environment_that_is_not_learnt_from_gives_tests():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    with tennis_lab.record() as recording:
        training = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")
        training.reset(seed=0)
        for _ in range(30):
            training.step(np.zeros(3, int))
            optimiser.step()
        balance(gymnasium.make("CartPole-v1"), 500)
    assert list(recording.run.tests["score"]) == [500]
    assert recording.run.episodes["score"].max() < 20
    assert {*recording.run.episodes["env"]} == {0, 1, 2}


def test_a_batch_of_our_games_is_recorded_copy_by_copy():
    with tennis_lab.record(max_steps=400) as recording:
        env, ended = tennis_lab.make_env("tennis", count=4), 0
        env.reset()
        while True:
            ended += env.step(np.zeros((4, 2, 2))).ended.sum()
    assert (recording.run.summary["steps"], len(recording.run.episodes)) == (400, ended)


def test_a_run_of_a_script_cannot_be_resumed(refusal):
    run_script(write(""), out="run")
    assert "your own script" in refusal("train", "--resume", "--out", "run")


@pytest.mark.slow
def test_a_study_of_a_script_gives_a_verdict_and_knows_when_its_runs_are_stale(tennis):
    script = """
        import numpy as np, torch
        SKILL = 0.0
        np.random.seed(0)
        env = gymnasium.make("CartPole-v1")
        gains, (state, _) = np.loadtxt("gains.txt"), env.reset()
        while True:
            state, _, *ends, _ = env.step(int(state @ gains * SKILL + np.random.randn() > 0))
            if any(ends):
                state, _ = env.reset()
                torch.save(SKILL, "checkpoint.pth")
        """
    write(script)
    write("0.1 0.5 10 2", "gains.txt", "")
    write("mine", "checkpoint.pth", "")
    command = [
        "study",
        "--script",
        "train.py",
        "--vary",
        "SKILL=0,2",
        "--seeds",
        "3",
        "--max-steps",
        "4000",
        "--out",
        "s",
    ]
    code, output, _ = tennis(*command)
    assert code == 0
    assert '"SKILL=2" is better than "SKILL=0"' in output
    assert sorted(map(torch.load, Path("s").rglob("checkpoint.pth"))) == [0, 0, 0, 2, 2, 2]
    assert Path("checkpoint.pth").read_text() == "mine"
    assert tennis_lab.open_study("s").runs["mean_100"][:3].nunique() == 3
    assert "| SKILL | 0.0 | 2.0 |" in tennis_lab.report("s", out="s.md").read_text()
    assert "Reused 6" in tennis(*command)[1]
    write("0 0 -10 -2", "gains.txt", "")
    assert '"SKILL=2" is worse than "SKILL=0"' in tennis(*command)[1]


def test_a_study_of_a_script_refuses_an_unknown_constant_before_any_run():
    with pytest.raises(SettingsError, match="no one constant 'LR'"):
        tennis_lab.study(script=write(""), vary={"LR": [1, 2]})


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_run_has_weights_only_if_a_network_is_seen_to_act_on_the_games_observation(wrapped):
    network = torch.nn.Sequential(torch.nn.Linear(4, 2, bias=False), torch.nn.LeakyReLU(0.5))
    network[0].weight.data = torch.tensor([[0, 0, 0, 0], [0.1, 0.5, 10, 2]])
    optimiser, env = torch.optim.SGD(network.parameters(), 0), gymnasium.make("CartPole-v1")
    env = gymnasium.wrappers.TransformObservation(env, np.tanh, None) if wrapped else env
    with tennis_lab.record("run"):
        observation, _ = env.reset(seed=0)
        for _ in range(10):
            observation = env.step(network(torch.tensor(observation * 1.0)).argmax().item())[0]
            observation = 2 * observation if wrapped else observation
            optimiser.step()
    report = tennis_lab.report("run", out="report.md").read_text()
    assert ("Mean score 500" in report, "There is no evaluation" in report) == (
        not wrapped,
        wrapped,
    )
    if wrapped:
        with pytest.raises(WeightsError, match="could not see how"):
            tennis_lab.evaluate("run")
    else:
        assert tennis_lab.evaluate("run", episodes=10).mean == 500


def test_a_later_environment_is_a_test_until_it_is_learnt_from():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    with tennis_lab.record() as recording:
        balance(gymnasium.make("CartPole-v1"), 500)
        balance(gymnasium.make("CartPole-v1"), 1000)
        balance(third := gymnasium.make("CartPole-v1"), 510)
        optimiser.step()
        third.close()
    assert (len(recording.run.episodes), len(recording.run.tests)) == (2, 2)
    assert recording.run.summary["steps"] == 1010


def test_an_interrupted_block_goes_on_with_the_same_run():
    def play(env, interrupt_at=None):
        for step in range(100):
            if step == interrupt_at:
                signal.raise_signal(signal.SIGINT)
            env.step(np.zeros((2, 2, 2)))

    with tennis_lab.record() as whole:
        (env := tennis_lab.make_env("tennis", count=2)).reset()
        play(env), play(env)
    env, parts = tennis_lab.make_env("tennis", count=2), tennis_lab.record()
    with pytest.raises(KeyboardInterrupt, match="The run so far"), parts:
        env.reset()
        play(env), play(env, interrupt_at=0)
    assert parts.run.summary["status"] == "interrupted"
    with parts:
        play(env)
    assert parts.run.episodes.equals(whole.run.episodes)


def test_a_folder_that_holds_the_users_files_is_not_used_for_a_run(refusal):
    write("open('train.py', 'w').close()")
    assert "is not empty" in refusal("run", "train.py", "--out", ".")
    assert Path("train.py").read_text()


def test_a_script_may_save_through_a_temporary_file_beside_itself():
    write(
        "import os, tempfile, tennis_lab\n"
        "with tempfile.NamedTemporaryFile(dir='.') as file: file.write(b'gone')\n"
        "with tempfile.NamedTemporaryFile(dir='.', delete=False) as file: file.write(b'kept')\n"
        "os.replace(file.name, 'saved.txt')\n"
        "env = tennis_lab.make_env('tennis'); env.reset(); env.step([[[0, 0], [0, 0]]])"
    )
    assert run_script("train.py", out="run").summary["status"] != "crashed"
    assert [x.read_text() for x in Path("run/script-files").iterdir()] == ["kept"]
    assert not Path("saved.txt").exists()
