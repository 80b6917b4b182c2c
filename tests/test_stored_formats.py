"""What a release stored, every later one opens. The files in stored/ are never remade."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from own_code import Residual
from support import ROOT

import tennis_lab
from tennis_agents import MADDPG, Config
from tennis_lab.learners.migrations import upgraded

VERSION_1 = Path(__file__).with_name("stored") / "version-1"
VERSION_2 = VERSION_1.with_name("version-2")
VERSION_3 = VERSION_1.with_name("version-3")  # Of weights. Its checkpoint is of version 2.
SECOND_RELEASE = VERSION_1.with_name("release-1dadf61")


def test_weights():
    actions = tennis_lab.load(VERSION_1 / "run" / "best.pt")(np.ones((2, 24)))
    assert actions[0].tolist() == pytest.approx([0.005512, -0.002859], abs=1e-5)


def test_weights_with_a_slope_and_with_a_class():
    observations = np.ones((2, 24))
    leaky = tennis_lab.load(VERSION_2 / "leaky.pt")
    assert leaky.actors[0][1].slope == pytest.approx(0.2)
    assert leaky(observations)[0].tolist() == pytest.approx([0.195612, -0.261861], abs=1e-5)
    residual = tennis_lab.load(VERSION_2 / "residual.pt", model=Residual)
    assert residual(observations)[0].tolist() == pytest.approx([-0.099901, -0.472589], abs=1e-5)


def test_a_run_opens_and_its_checkpoint_resumes():
    shutil.copytree(VERSION_1 / "run", "run")
    before = tennis_lab.open_run("run").episodes
    after = tennis_lab.train(out="run", resume=True, max_steps=200, progress=False)
    assert (after.summary["steps"], after.summary["updates"]) == (200, 10)
    assert 0 < len(before) < len(after.episodes)
    assert after.episodes[: len(before)].equals(before)


def test_a_study_opens_and_keeps_its_runs_when_it_is_run_again(caplog):
    shutil.copytree(VERSION_1 / "study", "study")
    stored = tennis_lab.open_study("study")
    assert stored.runs["steps"].tolist() == [100] and len(stored.bands())
    tennis_lab.study(seeds=1, out="study", **stored.plan["arms"][0]["settings"])
    assert len(list(Path("study/runs").glob("*/result.json"))) == 2
    assert "has changed since this study last ran" in caplog.text


@pytest.mark.parametrize(
    "name", ["endings", "ensemble", "inferring", "own-actor", "rainbow", "mappo", "sac"]
)
def test_each_kind_of_run_resumes_with_the_policy_that_it_had(name):
    shutil.copytree(SECOND_RELEASE / name, "run")
    parts = {
        "own-actor": {"make_actor": Residual},
        "sac": {"learner": f"{ROOT}/examples/sac.py:SAC"},
    }
    models = {"own-actor": Residual, "sac": f"{ROOT}/examples/sac.py:GaussianActor"}
    before = tennis_lab.open_run("run")
    observations = tennis_lab.make_env(before.config["env"], 4).reset()

    def resumed(steps):
        run = tennis_lab.train(out="run", resume=True, max_steps=steps, **parts.get(name, {}))
        return run, tennis_lab.load("run/latest.pt", model=models.get(name))

    stored = tennis_lab.load("run/latest.pt", model=models.get(name))
    same = resumed(120)[1]
    for agent in range(len(same.actors)):
        inputs = np.tile(observations[:, agent], 2)
        assert same.actors[agent].of(inputs) == pytest.approx(
            stored.actors[agent].of(inputs), abs=1e-5
        )
    after = resumed(240)[0]
    assert after.summary["updates"] > before.summary["updates"]
    assert after.episodes[: len(before.episodes)].equals(before.episodes)


def test_agents_that_the_released_helper_saved_play_and_load():
    path, expected = SECOND_RELEASE / "own-loop.pt", [7.8709988e-04, 1.7645875e-03]
    assert tennis_lab.load(path)(np.ones((2, 24)))[0] == pytest.approx(expected, abs=1e-7)
    agents = MADDPG([24, 24], [2, 2], Config((4,), (4,), batch_size=4, buffer_size=4))
    agents.load_state_dict(upgraded(torch.load(path), agents))
    assert agents.act(np.ones((2, 24)), explore=False)[0] == pytest.approx(expected, abs=1e-7)


def test_weights_with_their_operations_need_no_class_and_their_run_resumes():
    actions = tennis_lab.load(VERSION_3 / "run" / "latest.pt")(np.ones((2, 24)))
    assert actions[0] == pytest.approx([-0.0618367, -0.5300874], abs=1e-5)
    shutil.copytree(VERSION_3 / "run", "run")
    after = tennis_lab.train(out="run", resume=True, max_steps=200, make_actor=Residual)
    assert (after.summary["steps"], after.summary["updates"]) == (200, 7)


def test_agents_that_save_wrote_play_and_load():
    path, expected = VERSION_3 / "agents.pt", pytest.approx([-0.00303005, 0.00526147], abs=1e-6)
    assert tennis_lab.load(path)(np.ones((2, 24)))[0] == expected
    assert MADDPG.load(path).act(np.ones((2, 24)), explore=False)[0] == expected


def test_a_setting_that_an_old_run_lacks_is_shown_as_a_difference():
    old = tennis_lab.open_run(VERSION_1 / "run")
    tennis_lab.train(out="new", progress=False, **old.config["settings"], ending_share=0.25)
    tennis_lab.report(old.folder, "new", out="both.md")
    differing = Path("both.md").read_text("utf-8").split("These settings differ:")[1]
    rows = differing.split("The other settings")[0].replace("\\", "").replace(" ", "")
    assert "|ending_share|0.0|0.25|" in rows and "ending_steps" not in rows


def test_weights_with_their_games_record():
    run = VERSION_1.with_name("version-4") / "run"
    assert tennis_lab.load(run).act([1.0, 0, 0]) == pytest.approx([-0.0272307], abs=1e-6)
    scored = tennis_lab.evaluate(run / "latest.pt", episodes=1)
    assert (scored.env, scored.episodes["steps"].item()) == ("Pendulum-v1(g=2.0)", 7)


def test_an_early_ensemble_whose_teammates_drew_apart_resumes():
    shutil.copytree(SECOND_RELEASE / "tennis-ensemble", "run")
    assert tennis_lab.train(out="run", resume=True, max_steps=240).summary["steps"] == 240


def test_an_early_run_keeps_the_limit_that_it_really_had_and_its_rivals():
    shutil.copytree(SECOND_RELEASE / "long-limit", "run")
    assert set(tennis_lab.evaluate("run", episodes=2).episodes["steps"]) == {25}
    for steps in (240, 360):
        after = tennis_lab.train(out="run", resume=True, max_steps=steps)
        assert set(after.episodes["steps"]) == {25} and after.summary["kept"] == "latest"
