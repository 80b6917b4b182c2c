"""What a release stored, every later one opens. The files in stored/ are never remade."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from own_code import Residual

import tennis_lab

VERSION_1 = Path(__file__).with_name("stored") / "version-1"
VERSION_2 = VERSION_1.with_name("version-2")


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


def test_a_study_opens_and_says_that_its_runs_are_not_run_again(caplog):
    shutil.copytree(VERSION_1 / "study", "study")
    stored = tennis_lab.open_study("study")
    assert stored.runs["steps"].tolist() == [100] and len(stored.bands())
    settings = stored.plan["arms"][0]["settings"]
    again = tennis_lab.study(seeds=1, out="study", **settings)
    assert again.runs[stored.runs.columns].equals(stored.runs)
    assert len(list(Path("study/runs").iterdir())) == 1
    assert "did not record its code" in caplog.text


def test_a_setting_that_an_old_run_lacks_is_shown_as_a_difference():
    old = tennis_lab.open_run(VERSION_1 / "run")
    tennis_lab.train(out="new", progress=False, **old.config["settings"], ending_share=0.25)
    tennis_lab.report(old.folder, "new", out="both.md")
    differing = Path("both.md").read_text("utf-8").split("These settings differ:")[1]
    rows = differing.split("The other settings")[0].replace("\\", "").replace(" ", "")
    assert "|ending_share|0.0|0.25|" in rows and "ending_steps" not in rows
