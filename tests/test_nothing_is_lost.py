"""However a run stops, and whatever is done to its folder, its work is kept and rightly told."""

import json
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import BRIEF
from test_runs import At, episodes, resume, train

import tennis_lab
from tennis_lab.envs.tennis import Tennis
from tennis_lab.errors import RunFolderError
from tennis_lab.policies.weights import read_tensors

STORED = Path(__file__).with_name("stored") / "version-1"


def contents(folder):
    return {x.name: x.read_bytes() for x in Path(folder).iterdir() if x.name != ".lock"}


def saved_again(path, encoding="utf-8-sig", **options):
    table = pd.read_csv(path, dtype={"key": str}).replace({True: "TRUE", False: "FALSE"})
    table.to_csv(path, index=False, encoding=encoding, lineterminator="\r\n", **options)


@pytest.mark.parametrize("also", [[], ["latest.pt", "best.pt"], ["latest.pt", "summary.json"]])
def test_a_run_without_its_checkpoint_is_refused_and_untouched(also, refusal):
    for name in ("checkpoint.pt", *also):
        Path(train().folder if name == "checkpoint.pt" else "run", name).unlink()
    before = contents("run")
    assert "no checkpoint.pt" in refusal("train", "--out", "run", "--resume")
    assert contents("run") == before


@pytest.mark.parametrize("other", [{"seed": 1}, {"recipe": "maddpg"}, None])
def test_another_runs_checkpoint_is_refused(other, refusal):
    train()
    source = STORED / "run" if other is None else train("other", **other).folder
    shutil.copy(source / "checkpoint.pt", "run")
    before = contents("run")
    assert "another run's checkpoint" in refusal("train", "--out", "run", "--resume")
    assert contents("run") == before


def test_a_run_that_goes_on_keeps_weights_not_clearly_worse_than_at_its_solve(solved_run):
    def copy_best(loop):
        shutil.copy("run/best.pt", "best-if-killed.pt")
        signal.raise_signal(signal.SIGINT)

    at_solve = tennis_lab.load(solved_run).origin["scores"]
    later = At(solved_run.summary["steps"] + 4000, copy_best)
    tennis_lab.train(seed=1, out="run", stop_when_solved=False, progress=False, listeners=[later])
    for file in ("run/best.pt", "best-if-killed.pt"):
        losses = np.subtract(at_solve, tennis_lab.load(file).origin["scores"])
        assert losses.mean() <= 1.65 * losses.std() / len(losses) ** 0.5


class Watcher(tennis_lab.Listener):
    """Copies the folder in mid-run, which is what a kill would leave."""

    def on_step(self, loop):
        if loop.progress.steps == 1000:
            time.sleep(0.11)
        if loop.progress.steps == 1008:
            shutil.copytree("run", "killed")
            self.live = tennis_lab.open_run("run")


def test_checkpoints_and_evaluations_do_not_wait_for_a_report():
    whole = train(
        log_every=10**6, checkpoint_seconds=0.1, evaluate_every=600, listeners=[Watcher()]
    )
    assert read_tensors(Path("killed/checkpoint.pt"))["loop"]["progress"]["steps"] == 1008
    assert tennis_lab.load("killed/best.pt").origin["steps"] == 600
    resumed = resume("killed")
    assert episodes(resumed) == episodes(whole)
    assert resumed.updates["critic_loss_A"].equals(whole.updates["critic_loss_A"])


def test_a_live_or_killed_run_tells_how_far_it_came():
    whole = train(listeners=[watcher := Watcher()])
    mean = whole.episodes.query("total_steps <= 1000")["mean_100"].iloc[-1]
    facts = f"after 1,000 steps, with a mean score of {mean:.3f}"
    assert mean > 0 and f"Status: running, {facts}" in watcher.live.outcome()
    assert f"Status: killed, {facts}" in tennis_lab.open_run("killed").outcome()
    assert episodes(resume("killed")) == episodes(whole)


def test_sigterm_saves_the_run_and_is_then_passed_on(caplog):
    heard = []
    previous = signal.signal(signal.SIGTERM, lambda *_: heard.append(contents("run")))
    try:
        run = train(listeners=[At(900, lambda _: signal.raise_signal(signal.SIGTERM))])
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert len(heard) == 1 and "checkpoint.pt" in heard[0] and "saved in run" in caplog.text
    assert (run.summary["status"], run.summary["checkpoint_steps"]) == ("interrupted", 1000)


def test_a_double_click_on_stop_loses_nothing():
    def click_twice_in_a_step(loop):
        def learn(usual=loop.learner.learn):
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            return usual()

        loop.learner.learn = learn

    assert train(listeners=[At(900, click_twice_in_a_step)]).summary["checkpoint_steps"] == 1008
    assert episodes(resume()) == episodes(train("unbroken"))


def test_a_second_click_breaks_off_a_game_that_hangs_even_in_compiled_code():
    def hang(loop):
        def step(actions):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.6)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:
                raise SystemError("returned a result with an exception set") from error

        loop.env.step = step

    summary = train(listeners=[At(900, hang)]).summary
    assert (summary["status"], summary["checkpoint_steps"]) == ("interrupted", 1000)


def test_an_exception_in_the_game_keeps_every_step_before_it():
    class Fragile(Tennis):
        steps = 0

        def step(self, actions):
            self.steps += 1
            assert self.steps <= 110, "a fault of the game's"
            return super().step(actions)

    with pytest.raises(AssertionError, match="first 880 steps are in run"):
        tennis_lab.train(lambda count, seed: Fragile(count, seed), out="run", **BRIEF)
    run = tennis_lab.open_run("run")
    assert (run.summary["status"], run.summary["checkpoint_steps"]) == ("crashed", 880)
    assert tennis_lab.load(run).origin["steps"] == 880 and len(run.episodes) > 20
    assert resume(env=lambda count, seed: Tennis(count, seed)).summary["steps"] == 1504


def test_a_target_is_judged_by_the_present_mean_and_does_not_stick(caplog):
    def remember_better_days(loop):
        loop.progress.best_mean = 2.0

    train(max_steps=3000, listeners=[At(2500, remember_better_days)])
    assert resume(target_score=1.5, max_steps=3200).summary["status"] == "out of budget"
    assert resume(target_score=-1).summary["status"] == "reached target"
    assert "Nothing was left to train" in caplog.text
    assert resume(max_steps=3400).summary["steps"] == 3400


@pytest.mark.parametrize("options", [{"sep": ";"}, {"sep": "\t"}, {"quoting": 1}])
def test_tables_that_a_spreadsheet_saved_again_read_and_resume(options):
    before = train(max_steps=1000).episodes
    for name in ("episodes", "updates"):
        saved_again(f"run/{name}.csv", **options)
    assert tennis_lab.open_run("run").episodes.equals(before)
    assert resume(max_steps=1500).episodes.equals(train("unbroken").episodes)

    shutil.copytree(STORED / "study", "study")
    for name in ("results", "curves"):
        saved_again(f"study/{name}.csv", **options)
    assert repr(tennis_lab.open_study("study").table()) == repr(
        tennis_lab.open_study(STORED / "study").table()
    )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: saved_again(path, "utf-16", sep="\t"), "not UTF-8"),
        (lambda path: saved_again(path, sep=";", decimal=","), "as a number"),
        (lambda path: path.write_text("a,b\n1,2\n"), "has no column"),
        (lambda path: path.write_text(path.read_text().split("\n")[0]), "empty|lost rows"),
        (Path.unlink, "missing|lost rows"),
    ],
)
def test_a_table_that_cannot_be_read_is_named_and_left_alone(spoil, cause):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    for path in ("run/episodes.csv", "study/results.csv"):
        spoil(Path(path))
    before = contents("run")
    for attempt in (resume, lambda: tennis_lab.open_run("run").episodes):
        with pytest.raises(RunFolderError, match=f"episodes.csv.*({cause})"):
            attempt()
    assert contents("run") == before
    with pytest.raises(RunFolderError, match=r"results\.csv"):
        repr(tennis_lab.open_study("study"))


def test_results_that_only_a_studys_tables_hold_are_kept_when_it_is_run_again():
    shutil.copytree(STORED / "study", "study")
    Path("study/runs").mkdir(exist_ok=True)
    for folder in Path("study/runs").iterdir():
        shutil.rmtree(folder)
    stored = tennis_lab.open_study(STORED / "study")
    tennis_lab.study(seeds=1, out="study", **stored.plan["arms"][0]["settings"])
    kept = json.loads(Path(f"study/runs/{stored.runs['key'][0]}-seed0/result.json").read_bytes())
    assert kept["evaluation"] == stored.runs["evaluation"][0]
    assert len(kept["curve"]) == len(stored.curves)


@pytest.mark.parametrize(
    "name", ["trap", "./trap.sh", "trap:Game-v0", "mpe2.game_v1", "Game-v0", "CartPole-v1(a='b')"]
)
def test_no_stored_name_is_imported_or_launched(name, refusal, monkeypatch):
    shutil.copytree(STORED / "run", "run")
    monkeypatch.syspath_prepend(".")
    Path("trap.py").write_text("open('sprung', 'w')")
    Path(name).write_text("#!/bin/sh\ntouch sprung")
    Path(name).chmod(0o755)
    config = json.loads(Path("run/config.json").read_text())
    Path("run/config.json").write_text(json.dumps(config | {"env": name}))
    torch.save(read_tensors(Path("run/best.pt")) | {"env": name}, "run/best.pt")
    assert "tennis train --out run --resume --env " in refusal("train", "--out", "run", "--resume")
    assert "--env" in refusal("evaluate", "run")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["CartPole-v1", "mpe2.simple_v3"])
def test_a_program_named_as_an_installed_game_is_not_launched(name):
    Path(name).write_text("#!/bin/sh\ntouch sprung")
    Path(name).chmod(0o755)
    assert tennis_lab.make_env(name).spec.backend in ("gymnasium", "pettingzoo")
