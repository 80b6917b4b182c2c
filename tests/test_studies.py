import csv
import functools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from support import BRIEF, TENNIS, flags, wait_until

import tennis_lab
from tennis_lab.envs.tennis import Tennis
from tennis_lab.errors import SettingsError
from tennis_lab.recipes.catalogue import RECIPES
from tennis_lab.studies.identity import run_key
from tennis_lab.studies.plan import make_variants, read_seeds, read_study_file
from tennis_lab.studies.storage import run_folder

HOSTILE = '=HYPERLINK("x") <script>alert(1)</script> $\\frac$ {{ 7*7 }} é'
CLEAN = """name = "é"
recipes = ["fast"]
seeds = [1, 2]
[settings]
max_steps = 1000
[vary]
batch_size = [8, 16]
"""


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    arms = {HOSTILE: {"recipe": "maddpg"}, "NA": {}, "diverges": {"critic_lr": 1e30}}
    out = tmp_path_factory.mktemp("study")
    return tennis_lab.study(
        arms=arms, seeds=2, name=HOSTILE, notes=HOSTILE, out=out, workers=1, **BRIEF
    )


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("runs/*/result.json")}


@pytest.mark.parametrize(
    ("given", "seeds"),
    [
        (3, [0, 1, 2]),
        ("2", [0, 1]),
        ([7], [7]),
        ("1000 - 1002", [1000, 1001, 1002]),
        (["1-2", 2, 9], [1, 2, 9]),
        (range(4, 6), [4, 5]),
    ],
)
def test_ways_to_give_seeds(given, seeds):
    assert read_seeds(given) == seeds


def test_arms_are_recipes_times_settings():
    arms = make_variants(
        "tennis", ["fast", "maddpg"], {"envs": 2}, {"actor-hidden": [[8, 8], "4"]}, {}, 1
    )
    assert [arm.name for arm in arms] == [
        f"{r} actor_hidden={w}" for r in ("fast", "maddpg") for w in ("8x8", "4")
    ]
    assert len({arm.key for arm in arms}) == 4 and {arm.recipe.run.envs for arm in arms} == {2}


@pytest.mark.parametrize(
    "text",
    [
        "\N{ZERO WIDTH NO-BREAK SPACE}" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("_", "-").replace("1000", "1e3").rstrip(),
        CLEAN.replace('recipes = ["fast"]', "recipe = 'fast'  # a note").replace("[1, 2]", '"1-2"'),
        CLEAN.replace("[settings]\n", ""),
    ],
)
def test_files_as_people_save_them_read_alike(text):
    def planned(content):
        Path("study.toml").write_bytes(content.encode())
        read = read_study_file(Path("study.toml"))
        arms = make_variants(
            "tennis", read["recipes"], read["settings"], read["vary"], read["arms"], 1
        )
        return read["name"], read_seeds(read["seeds"]), arms

    assert planned(text) == planned(CLEAN)


def test_arms_may_be_tables_or_a_list():
    Path("a.toml").write_text("[arms.one]\nn_steps = 1")
    Path("b.toml").write_text('[[arms]]\nname = "one"\nsettings = { n_steps = 1 }')
    assert [read_study_file(Path(name))["arms"] for name in ("a.toml", "b.toml")] == [
        {"one": {"n_steps": 1}}
    ] * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"seds = 3", "nearest is 'seeds'"),
        (b"[vary]\nbach_size = [1]", "nearest is 'batch_size'"),
        (b"[arms.a]\nrecip = 'fast'", "nearest is 'recipe'"),
        (b"[vary]\ndiscount = [0.5, 2]", "discount must be between"),
        (b"[vary]\ndiscount = []", "no values"),
        (b"seeds = '0-2000000000'", "limit is 10,000"),
        (b"seeds = 5000\n[vary]\nn_steps = [1, 2, 3]", "15,000 runs"),
        (b"seeds = '9-1'", "backwards"),
        (b"seeds = []", "at least one seed"),
        (b"vary = 3", "must be a table"),
        (b"env = 'pong'", "known game"),
        (b"seeds = ", "not valid TOML"),
        (b"", "is empty"),
        ("seeds = 3".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_before_anything_runs(refusal, content, cause):
    Path("study.toml").write_bytes(content)
    assert cause in refusal("study", "study.toml")
    assert not Path("runs").exists()


def test_a_study_run_is_the_run_that_train_makes(small_study):
    alone = tennis_lab.train(seed=1, progress=False, **BRIEF)
    inside = tennis_lab.open_run(
        run_folder(small_study.folder, small_study.plan["arms"][1]["key"], 1)
    )
    assert inside.episodes.equals(alone.episodes)
    assert inside.config["settings"] == alone.config["settings"]


def test_unsolved_and_diverged_runs_count(small_study):
    assert small_study.runs["arm"].tolist() == [HOSTILE] * 2 + ["NA"] * 2 + ["diverges"] * 2
    assert small_study.runs["status"].tolist() == ["out of budget"] * 4 + ["diverged"] * 2
    summary = small_study.summary
    assert (summary["runs"] == 2).all() and (summary["share_solved"] == 0).all()
    assert np.isinf(summary[["seconds_to_solve_median", "steps_to_solve_iqm"]]).all(axis=None)
    assert "not solved" in repr(small_study)
    bands = small_study.bands()
    assert bands["median"].notna().all() and bands[["low", "high"]].isna().all(axis=None)


def test_users_text_stays_text(small_study, solved_run, tennis):
    assert (
        tennis(
            "report", small_study.folder, small_study.folder, solved_run.folder, "--out", "a.html"
        )[0]
        == 0
    )
    for page in (Path("a.html").read_text("utf-8"), small_study._repr_html_()):
        assert "<script" not in page and "&lt;script&gt;" in page and "{{ 7*7 }} é" in page
    assert Path("a.html").read_text("utf-8").count('src="data:image/png') >= 4
    with (small_study.folder / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["arm"] == f"'{HOSTILE}"


def test_a_rerun_skips_what_is_finished_and_notices_changes(tennis):
    command = ["study", "--out", "study", "--workers", 1, "--recipe", "fast", *flags(BRIEF)]
    assert tennis(*command, "--seeds", 1, "--vary", "n_steps=1,2")[0] == 0
    first = stamps("study")
    tennis(*command, "--seeds", 1, "--vary", "n-steps=2,1")
    assert stamps("study") == first and len(first) == 2
    tennis(*command, "--seeds", 1, "--vary", "n_steps=1,2", "--max-steps", 600)
    assert len(stamps("study")) == 4
    assert tennis_lab.open_study("study").runs["steps"].tolist() == [600, 600]


def test_a_changed_factory_is_a_changed_run():
    def limited(limit):
        return lambda count, seed: Tennis(count, seed, limit)

    factories = [limited(5), limited(6), lambda count, seed: Tennis(count, seed, 7)]
    factories += [functools.partial(Tennis, episode_steps=limit) for limit in (5, 6)]
    keys = [run_key(each, RECIPES["fast"]) for each in factories]
    assert len(set(keys)) == 5 and run_key(limited(5), RECIPES["fast"]) == keys[0]


@pytest.mark.slow
def test_crashes_are_recorded_do_not_stop_the_rest_and_are_retried(tmp_path):
    mended = str(tmp_path / "mended")

    def fragile(count, seed):
        if seed == 1 and not Path(mended).exists():
            raise RuntimeError("bad seed")
        if seed == 2 and not Path(mended).exists():
            os._exit(1)
        return Tennis(count, seed)

    def run():
        return tennis_lab.study(
            env=fragile, seeds=4, out="study", workers=1, progress=False, **BRIEF
        )

    runs = run().runs
    assert runs["status"].tolist() == ["out of budget", "crashed", "crashed", "out of budget"]
    assert runs["error"].dropna().tolist() == ["RuntimeError: bad seed", "The worker process died."]
    Path(mended).touch()
    assert run().summary["crashed"].tolist() == [0]


@pytest.mark.slow
def test_an_interrupted_study_goes_on_where_it_stopped(tennis):
    settings = BRIEF | {"max_steps": 60_000, "stop_when_solved": False, "checkpoint_seconds": 0.1}
    command = ["study", "--out", "study", "--workers", "1", "--seeds", "1", *flags(settings)]
    # A test suite that runs in the background would pass on its own deafness to Ctrl-C.
    listen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*TENNIS, *command], preexec_fn=listen) as process:
        wait_until(lambda: list(Path("study").glob("runs/*/checkpoint.pt")))
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert tennis_lab.open_study("study").runs["status"].tolist() == ["not run"]
    assert tennis("report", "study", "--out", "early.html")[0] == 0
    assert tennis(*command)[0] == 0
    assert tennis_lab.open_study("study").runs["steps"].tolist() == [60_000]


@pytest.mark.slow
def test_a_factory_defined_in_a_notebook(tmp_path):
    code = f"""import tennis_lab
LIMIT = 5
def short_tennis():
    return tennis_lab.parallel_env("tennis", episode_steps=LIMIT)
tennis_lab.study(env=short_tennis, seeds=2, out="study", workers=1, progress=False, **{BRIEF})"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "<table" in notebook.cells[0].outputs[-1]["data"]["text/html"]
    runs = [tennis_lab.open_run(folder) for folder in Path("study/runs").iterdir()]
    assert [run.episodes["steps"].max() for run in runs] == [5, 5]


def test_a_newer_study_is_refused(refusal):
    Path("study.json").write_text(
        json.dumps({"format": "tennis-agents study", "format_version": 2})
    )
    assert "Upgrade" in refusal("study", "--out", ".")


def test_workers_must_be_a_sensible_number():
    with pytest.raises(SettingsError, match="workers"):
        tennis_lab.study(workers=0)


def test_a_study_shared_as_tables_alone_keeps_its_rows():
    first = tennis_lab.study(seeds=1, out="study", workers=1, progress=False, **BRIEF)
    runs, curves = first.runs, first.curves
    shutil.rmtree("study/runs")
    more = tennis_lab.study(seeds=2, out="study", workers=1, progress=False, **BRIEF)
    assert more.runs["seconds"][0] == runs["seconds"][0]
    assert more.curves[more.curves["seed"] == 0].equals(curves)
    assert [path.parent.name[-5:] for path in Path("study").rglob("best.pt")] == ["seed1"]


def test_tensorboard_knows_a_studys_runs_by_their_variants_names():
    arms = {"wide: 2/3": {}, "wide? 2/3": {"n_steps": 2}, "../up": {"n_steps": 6}}
    study = tennis_lab.study(arms=arms, seeds=[7], max_steps=64, workers=1, scoring_episodes=1)
    homes = {x.parent.relative_to(study.folder).as_posix() for x in Path().rglob("events.*")}
    assert homes == {f"tensorboard/{x}/seed 7" for x in ("wide 2 3 (1)", "wide 2 3 (2)", "up")}
