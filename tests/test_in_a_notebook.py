"""What a student meets in a notebook: the live plot, interrupts and mistakes."""

import re
import runpy
import signal
import time
from pathlib import Path

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from support import BRIEF, ROOT

import tennis_lab
from tennis_agents import MADDPG
from tennis_lab.display import live, run_plots
from tennis_lab.display.style import Picture, thousands
from tennis_lab.errors import TennisError


def cell_with(notebook, text):
    return next(x.source for x in nbformat.read(ROOT / notebook, 4).cells if text in x.source)


class Interrupt(tennis_lab.Listener):
    def __init__(self, when):
        self.when = when

    def on_step(self, loop):
        if self.when == "early" and loop.progress.steps >= 700:
            signal.raise_signal(signal.SIGINT)

    def on_finish(self, loop):
        if self.when == "at the end":
            signal.raise_signal(signal.SIGINT)


class Own(MADDPG):
    pass


def follow_advice(caplog, **names):
    line = re.findall(r"To go on: (.*)", caplog.text)[-1]
    assert "--" not in line
    exec(line, names := {"tennis_lab": tennis_lab, **names})
    return names["run"]


@pytest.mark.parametrize("when", ["early", "at the end"])
def test_an_interrupted_run_prints_a_line_that_trains(caplog, when):
    run = tennis_lab.train(learner=Own, listeners=[Interrupt(when)], **BRIEF)
    import test_in_a_notebook

    after = follow_advice(caplog, test_in_a_notebook=test_in_a_notebook)
    assert after.summary["steps"] > run.summary["steps"]


def test_after_an_interrupt_at_the_solve_both_lines_for_going_on_train(caplog):
    run = tennis_lab.train(seed=1, listeners=[Interrupt("at the end")], progress=False)
    assert run.solved and "stop_when_solved=False" in caplog.text
    text = cell_with("Tennis.ipynb", "steps more").split("```python")[1].split("```")[0]
    names = {"tennis_lab": tennis_lab, "RUN": run.folder}
    exec(text.replace("100_000", "2000"), names)
    assert names["run"].summary["steps"] >= run.summary["steps"] + 2000
    assert "went on" in Path("my-report.md").read_text()


def test_a_default_run_has_eight_frames_whose_time_is_not_counted(monkeypatch):
    means, clock, real = [], [0.0], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: real() + clock[0])

    def draw(episodes, *_):
        means.append(episodes["mean_100"].iloc[-1])
        clock[0] += 1000
        return Picture(b"", "A frame", None)

    monkeypatch.setattr(run_plots, "overview", draw)
    monkeypatch.setattr(live, "display", lambda *_, **__: None)
    run = tennis_lab.train(seed=1, live=True)
    assert 8 <= len(means) <= 25 and sum(0.1 < mean < 0.5 for mean in means) >= 3
    assert run.summary["seconds"] < 1000 and run.updates["other_seconds"].sum() < 1000
    assert [thousands()(x) for x in (0.2, 20_000)] == ["0.2", "20k"]


def test_a_mistake_is_one_sentence_that_names_python_arguments(capsys, solved_run):
    shell = InteractiveShell()
    shell.user_ns |= {"tennis_lab": tennis_lab, "run": solved_run}
    assert not shell.run_cell("tennis_lab.train(out=run)").success
    (line,) = capsys.readouterr().out.strip().splitlines()
    assert "resume=True" in line and "--" not in line


def test_the_tester_names_its_weights_and_forgets_them_when_a_load_fails():
    run, names = tennis_lab.train(**BRIEF), {"LAYERS": None}
    loading, scoring = (cell_with("Tester.ipynb", x) for x in ("load(RUN", "evaluate(policy"))
    exec(loading, names := names | {"RUN": str(run.folder)})
    policy = names["policy"]
    outputs = repr(policy), repr(tennis_lab.evaluate(policy, episodes=2))
    for output in (*outputs, tennis_lab.watch(policy, seconds=0.5)._repr_html_()):
        assert str(run.folder / "best.pt") in output
    names["RUN"] = "runs/nothing"
    with pytest.raises(TennisError, match=run.folder.name):
        exec(loading, names)
    with pytest.raises(TennisError, match="loading them fail"):
        exec(scoring, names)


@pytest.mark.parametrize(
    ("slip", "remedy"),
    [
        ("tennis_agents.Config(actor_hidden=128)", "(128,)"),
        ("tennis_lab.evaluate(lambda observations: [0, 0])", "(10, 2, 2)"),
        ("tennis_lab.report([0.1, 0.2], out='report.md')", "tennis_lab.record"),
        ("tennis_lab.report([0.1, 0.2])", "tennis_lab.record"),
        ("tennis_lab.train(tennis_lab.parallel_env())", "a lambda"),
        ("tennis_lab.train(tennis_lab.make_env())", '"tennis"'),
        ("tennis_lab.train(lambda: tennis_lab.make_env())", '"tennis"'),
        ("tennis_lab.train(tennis_agents.MADDPG)", "learner="),
        ("tennis_lab.train(tennis_agents.Config())", "config=config"),
        ("tennis_agents.Config(gamma=0.9)", "discount"),
        ("tennis_agents.Config(buffer_size=1e6)", "buffer_size must be an integer"),
        ("tennis_agents.MADDPG(24, 2)", "[24, 24]"),
        ("tennis_agents.MADDPG.load('.')", "tennis_lab.load"),
        ("tennis_lab.evaluate(lambda x: x[..., :2] * float('nan'))", "NaN"),
        ("tennis_lab.evaluate(lambda x: x[..., :2], 100)", "episodes=100"),
        ("tennis_lab.evaluate(lambda x: [[0, 0], [0, 0]])", "batched=False"),
        ("import signal; tennis_lab.watch(lambda x: signal.raise_signal(2))", "Stopped."),
    ],
)
def test_a_usual_slip_gets_one_line_with_its_remedy(capsys, slip, remedy):
    assert not InteractiveShell().run_cell(f"import tennis_agents, tennis_lab; {slip}").success
    (line,) = capsys.readouterr().out.strip().splitlines()
    assert remedy in line


def test_stop_halts_a_notebook_once_the_run_is_saved(monkeypatch):
    monkeypatch.setattr("tennis_lab.training.session.in_notebook", lambda: True)
    with pytest.raises(KeyboardInterrupt, match=r"To go on: run = tennis_lab\.train"):
        tennis_lab.train(out="run", listeners=[Interrupt("early")], **BRIEF)
    assert tennis_lab.train(out="run", resume=True, progress=False).summary["steps"] >= 1500


def test_a_notebook_does_not_train_code_that_has_since_been_edited(monkeypatch):
    monkeypatch.setattr("tennis_lab.training.session.in_notebook", lambda: True)
    monkeypatch.syspath_prepend(Path.cwd())
    text = "from tennis_agents import MADDPG\nclass Mine(MADDPG):\n    def f(self): return {}\n"
    Path("edited_learner.py").write_text(text.format(1))
    learner = __import__("edited_learner").Mine
    Path("edited_learner.py").write_text(text.format(22))
    with pytest.raises(TennisError, match="Restart"):
        tennis_lab.train(learner=learner, **BRIEF)


def test_a_constant_that_changes_between_two_sittings_is_reported_with_both_values():
    Path("loop.py").write_text(
        "import tennis_lab\n"
        "recording, court = tennis_lab.record('run'), tennis_lab.make_env()\n"
        "for RATE in (0.1, 0.1, 0.2):\n"
        "    with recording:\n"
        "        court.reset()\n"
        "        court.step([[[0, 0], [0, 0]]])\n"
    )
    runpy.run_path(str(Path("loop.py").absolute()))
    assert tennis_lab.open_run("run").config["constants"]["RATE"] == "0.1, then 0.2 from step 2"


def test_source_is_shown_only_while_it_is_the_code_that_runs():
    Path("mine.py").write_text("def first():\n    return 1\n")
    first = runpy.run_path("mine.py")["first"]
    assert "return 1" in tennis_lab.show_source(first).data
    Path("mine.py").write_text("def other():\n    return 2\ndef first():\n    return 1\n")
    assert "Restart the kernel" in tennis_lab.show_source(first).data


def test_a_run_names_the_settings_that_were_changed_and_live_scores_can_be_saved():
    assert "actor_lr=0.002" in repr(tennis_lab.train(actor_lr=2e-3, **BRIEF))
    (plot := tennis_lab.LiveScores(0.5)).draw([0.0, 0.1])
    plot.save("scores.png")
    assert Path("scores.png").read_bytes().startswith(b"\x89PNG")
