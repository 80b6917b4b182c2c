"""Runs stop when told, survive what goes wrong, and resume exactly."""

import errno
import gc
import json
import os
import random
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numba import njit
from support import BRIEF, TENNIS, flags, wait_until

import tennis_lab
from tennis_lab.compiling import compile_notice
from tennis_lab.envs.tennis import Tennis
from tennis_lab.errors import DivergedError, RunFolderError
from tennis_lab.evaluation.scoring import Evaluation
from tennis_lab.files import replacing
from tennis_lab.training.loop import Listener


def train(out="run", **changes):
    return tennis_lab.train(out=out, progress=False, **BRIEF | changes)


def resume(out="run", **changes):
    return tennis_lab.train(out=out, resume=True, progress=False, **changes)


def episodes(folder):
    return Path(folder, "episodes.csv").read_bytes()


def weights(folder):
    return tennis_lab.load(Path(folder, "latest.pt")).actors[0][0].weight


class At(Listener):
    def __init__(self, steps, act):
        self.steps, self.act = steps, act

    def on_report(self, loop, report):
        if self.act and loop.progress.steps >= self.steps:
            act, self.act = self.act, None
            act(loop)


def test_one_seed_fixes_a_run():
    assert (
        episodes(train("a", seed=3)) == episodes(train("b", seed=3)) != episodes(train("c", seed=4))
    )
    assert (weights("a") == weights("b")).all()


def test_global_state_is_left_alone():
    def state():
        seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return seeds, torch.get_num_threads(), signal.getsignal(signal.SIGINT)

    before = state()
    tennis_lab.evaluate(train(threads=2, tensorboard=True), episodes=10)
    assert state() == before


def test_each_training_gets_a_new_folder():
    assert [train(None).folder.name for _ in range(2)] == [
        "tennis-fast-seed0",
        "tennis-fast-seed0-2",
    ]


def test_budgets_and_targets_stop_a_run():
    by_episodes = train("a", max_episodes=20, envs=1).summary
    assert (by_episodes["status"], by_episodes["episodes"]) == ("out of budget", 20)
    assert (by_episodes["solved"], by_episodes["episodes_to_solve"]) == (False, None)
    assert train("b", max_steps=None, max_seconds=0.05).summary["status"] == "out of budget"
    by_target = train("c", max_steps=None, target_score=-1, envs=1).summary
    assert (by_target["status"], by_target["episodes"]) == ("reached target", 100)


@pytest.mark.parametrize(
    ("scores", "kept"),
    [
        ([[0.1] * 4, [0.7] * 4, [0.2] * 4], (0.7, 1000)),
        ([[0.1] * 4, [0.7] * 4, [0.7, 0.8, 0.7, -0.2]], (0.5, 1504)),  # One failure may be luck.
        ([[1, 1, 1, 1], [1, 1, 1, 0], [0, 1, 0, 0]], (0.75, 1000)),  # Small falls do not add up.
    ],
)
def test_best_is_the_latest_that_is_not_clearly_behind(scores, kept, monkeypatch):
    each = (Evaluation(pd.DataFrame({"score": x, "steps": 1}), "", "") for x in scores)
    monkeypatch.setattr("tennis_lab.training.selection.Judge.to_choose", lambda *_: next(each))
    run = train(evaluate_every=500)
    assert (run.summary["best_evaluation"], run.policy.origin["steps"]) == kept
    assert tennis_lab.load("run/latest.pt").origin["steps"] == 1504


def test_a_stalled_run_says_so(caplog):
    run = train(max_steps=12_000, warmup_steps=12_000, stall_steps=2000)
    assert "This run has stalled" in caplog.text
    assert not train("short").summary["stalled"]
    assert run.summary["stalled"] and "stalled" in repr(run)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_an_interrupted_run_is_usable_and_resumes_exactly(engine):
    settings = {"engine": engine, "buffer_size": 600}
    interrupt = At(900, lambda _: signal.raise_signal(signal.SIGINT))
    run = train(listeners=[interrupt], **settings)
    assert (run.summary["status"], run.summary["steps"]) == ("interrupted", 1000)
    assert len(tennis_lab.evaluate(run, episodes=10).scores) == 10
    assert episodes(resume()) == episodes(train("unbroken", **settings))
    assert (weights("run") == weights("unbroken")).all()


def test_an_interrupt_inside_an_update_saves_weights_but_no_torn_checkpoint():
    def break_the_next_update(loop):
        def learn():
            raise KeyboardInterrupt

        loop.learner.learn = learn

    run = train(listeners=[At(900, break_the_next_update)], checkpoint_seconds=0)
    assert run.summary["status"] == "interrupted" and run.policy.is_finite()
    assert (run.summary["checkpoint_steps"], run.summary["steps"]) == (1000, 1008)
    assert episodes(resume()) == episodes(train("unbroken"))


def test_kill_9_then_resume_gives_the_unbroken_run(refusal):
    settings = BRIEF | {"max_steps": 10**8, "stop_when_solved": False, "checkpoint_seconds": 0.3}
    with subprocess.Popen(
        [*TENNIS, "train", "--quiet", "--out", "run", *flags(settings)]
    ) as process:
        try:
            wait_until(Path("run/checkpoint.pt").exists)
            size = len(episodes("run"))
            wait_until(lambda: len(episodes("run")) > size)
            process.send_signal(signal.SIGSTOP)
            assert "Another process is writing" in refusal("train", "--out", "run", "--resume")
        finally:
            process.kill()
    with Path("run/episodes.csv").open("a") as table:
        table.write("99999,14,0.")  # As a write that was cut off would leave it.
    stop = {"max_steps": int(tennis_lab.open_run("run").updates["steps"].max()) + 3000}
    resumed, unbroken = resume(**stop), train("unbroken", **settings | stop)
    assert episodes(resumed) == episodes(unbroken)
    untimed = [name for name in unbroken.updates if "seconds" not in name]
    assert resumed.updates[untimed].equals(unbroken.updates[untimed])


def test_an_existing_run_is_never_overwritten(refusal):
    before = episodes(train())
    assert "already holds a run" in refusal("train", "--out", "run")
    assert "batch_size was 56 and is now 64" in refusal(
        "train", "--out", "run", "--resume", "--batch-size", 64
    )
    assert "seed was 0 and is now 1" in refusal("train", "--out", "run", "--resume", "--seed", 1)
    assert "share_weights was True" in refusal(
        "train", "--out", "run", "--resume", "--recipe", "maddpg"
    )
    assert "not a run folder" in refusal("train", "--out", "elsewhere", "--resume")
    assert episodes("run") == before


def test_resuming_a_finished_run_changes_nothing():
    before = train().summary
    after = resume().summary
    assert [after[key] for key in ("status", "steps", "best_evaluation")] == [
        before[key] for key in ("status", "steps", "best_evaluation")
    ]


def test_lost_rows_and_newer_formats_are_named():
    train()
    Path("run/episodes.csv").write_bytes(b"".join(episodes("run").splitlines(True)[:5]))
    with pytest.raises(RunFolderError, match="lost rows"):
        resume()
    config = Path("run/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 2}))
    with pytest.raises(RunFolderError, match="Upgrade"):
        resume()


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_nan_stops_the_run_and_keeps_the_last_good_weights(engine):
    def poison(loop):
        loop.learner.agents.buffer.columns["rewards"][:] = np.nan

    with pytest.raises(DivergedError, match="NaN"):
        train(engine=engine, listeners=[At(1000, poison)])
    assert tennis_lab.open_run("run").summary["status"] == "diverged"
    train("good", engine=engine, max_steps=1000)
    assert (weights("run") == weights("good")).all()
    assert tennis_lab.load("run").is_finite()


def test_divergence_is_one_line(refusal):
    assert "NaN" in refusal("train", "--quiet", "--critic-lr", 1e30, *flags(BRIEF))


def test_a_failed_write_leaves_the_old_file():
    path = Path("best.pt")
    path.write_text("old")
    with pytest.raises(OSError, match="No space"), replacing(path) as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_text() for each in Path().iterdir()] == ["old"]


def test_a_batched_factory_is_an_environment():
    run = tennis_lab.train(lambda count, seed: Tennis(count, seed, 5), out="run", **BRIEF)
    assert run.episodes["steps"].max() == 5
    with pytest.raises(RunFolderError, match="Give that factory"):
        resume()


@pytest.mark.parametrize(
    ("module", "wanted", "lines"),
    [("tennis_lab.envs", True, 1), ("tennis_lab.envs", False, 0), ("someone_else", True, 0)],
)
def test_compiling_our_code_is_announced_once(module, wanted, lines, capsys):
    @njit
    def double(number):
        return 2 * number

    double.__module__ = module
    with compile_notice(wanted):
        assert (double(1), double(1.5)) == (2, 3)
    assert capsys.readouterr().out.count("Compiling") == lines


def test_a_progress_bar_writes_a_log_few_lines(tennis):
    assert len(tennis("train", *flags(BRIEF | {"max_steps": 40_000}))[2].splitlines()) <= 3


def test_the_first_run_of_a_process_limits_the_threads_of_every_blas():
    code = """
import tennis_lab, threadpoolctl

class Threads(tennis_lab.Listener):
    def on_finish(self, loop):
        pools = threadpoolctl.threadpool_info()
        print({x["num_threads"] for x in pools if x["user_api"] == "blas"})

tennis_lab.train(max_steps=64, listeners=[Threads()], progress=False)
"""
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=variables).strip() == b"{1}"


def test_a_finished_run_keeps_no_replay_buffer_alive():
    buffers = []

    class Watching(tennis_lab.Listener):
        def on_start(self, loop):
            buffers.append(weakref.ref(loop.learner.agents.buffer))

    run = tennis_lab.train(**BRIEF, listeners=[Watching()], progress=False)
    assert run.summary["engine"] == "compiled" and buffers[0]() is None
    assert gc.get_freeze_count() == 0
