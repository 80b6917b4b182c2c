"""Nothing of the user's is replaced, and their files and names work as they come."""

import errno
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import BRIEF, ROOT
from test_cross_play import Roles

import tennis_lab
from tennis_lab.display.document import Table
from tennis_lab.errors import RunFolderError, SettingsError
from tennis_lab.files import without_folders

TINY = {"seeds": 1, "max_steps": 40, "scoring_episodes": 2, "workers": 1, "progress": False}
WRITERS = {
    "a.html": lambda run, path: tennis_lab.report(ROOT / "data/frugal", out=path),
    "a.gif": lambda run, path: tennis_lab.watch(run, out=path, seconds=0.5),
    "a.png": lambda run, path: run.plot().save(path),
    "a.pdf": lambda run, path: run.plot().save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_only_our_own_unedited_file_is_replaced(name, solved_run):
    for _ in range(2):
        WRITERS[name](solved_run, path := Path(name))
    path.write_bytes(mine := path.read_bytes() + b" mine")
    with pytest.raises(RunFolderError, match="your own work"):
        WRITERS[name](solved_run, path)
    assert path.read_bytes() == mine


def test_figures_and_tables_for_a_paper(solved_run):
    plot = solved_run.plot()
    plot.figure.axes[0].set_title("My title", loc="left")
    plot.save("a.svg"), plot.save("a.pdf")
    assert (
        Path("a.pdf").read_bytes().startswith(b"%PDF") and "My title" in Path("a.svg").read_text()
    )
    latex = Table(pd.DataFrame({"% solved": ["a_b & c"]})).latex()
    assert r"\% solved" in latex and r"a\_b \& c" in latex and r"\toprule" in latex


def test_a_second_study_gets_its_own_folder_and_an_edited_table_is_kept():
    first = tennis_lab.study(notes="mine", **TINY)
    assert tennis_lab.study(n_steps=2, **TINY).folder != first.folder
    table = first.folder / "results.csv"
    pd.read_csv(table, dtype=str).assign(remark="good").to_csv(table, index=False)
    again = tennis_lab.study(**TINY)
    assert (again.folder, again.notes) == (first.folder, "mine")
    assert "good" in table.with_stem("results-earlier-1").read_text()


def test_a_search_leaves_a_recipe_that_it_did_not_write():
    Path("s").mkdir()
    Path("s/recipe.toml").write_text(mine := 'base = "fast"  # Mine.')
    with pytest.raises(RunFolderError, match="your own work"):
        tennis_lab.tune(recipe="s/recipe.toml", out="s", search={"actor_lr": "1e-4:1e-3"})
    assert Path("s/recipe.toml").read_text() == mine


def test_weights_outlast_a_full_disk_and_the_run_goes_on(monkeypatch, refusal):
    replace = Path.replace

    def full(self, target):
        if target.name == "checkpoint.pt":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        line = refusal("train", "--out", "run", "--max-steps", 320, "--quiet")
    assert (
        "No space" in line and "--resume" in line and tennis_lab.load("run").origin["steps"] == 320
    )
    assert tennis_lab.train(out="run", resume=True).summary["checkpoint_steps"] == 320


def test_a_file_that_is_held_for_a_moment_and_a_disk_without_locks(monkeypatch):
    replace, calls = os.replace, []

    def held(*paths):
        calls.append(paths)
        if len(calls) % 2:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(*paths)

    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(os, "replace", held)
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    assert tennis_lab.train(progress=False, **BRIEF).summary["status"] == "out of budget"


SAVINGS = {
    "sorted": lambda x: x.iloc[::-1].to_csv(index=False),
    "capitals": lambda x: x.rename(columns=str.upper).replace({"True": "TRUE"}).to_csv(index=False),
    "a title": lambda x: "My results\n\n" + x.to_csv(index=False),
    "sep=": lambda x: "sep=;\n" + x.to_csv(index=False, sep=";"),
}


def resaved(folder, how, names="*.csv"):
    for path in Path(folder).glob(names):
        path.write_text(how(pd.read_csv(path, dtype=str, keep_default_na=False)), "utf-8")


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_table_from_a_spreadsheet_gives_the_same_result(saving, solved_run):
    def facts(study, run):
        study, run = tennis_lab.open_study(study), tennis_lab.open_run(run)
        tables = study.runs, study.bands(), study.matches, run.episodes, run.updates
        return [*(x.to_csv() for x in tables), study.verdicts()]

    shutil.copytree(study := ROOT / "data/tuned-deception", "study")
    shutil.copytree(solved_run, "run")
    for folder in ("study", "run"):
        resaved(folder, SAVINGS[saving])
    assert facts("study", "run") == facts(study, solved_run)


@pytest.mark.parametrize("table", ["runs", "curves", "matches", "episodes", "updates"])
def test_a_filtered_table_is_noticed(table, solved_run):
    is_run = table in ("episodes", "updates")
    shutil.copytree(solved_run if is_run else ROOT / "data/tuned-deception", "own")
    name = "results" if table == "runs" else table
    resaved("own", lambda x: x.drop(index=5).to_csv(index=False), f"{name}.csv")
    with pytest.raises(RunFolderError, match="lost some of its rows"):
        getattr((tennis_lab.open_run if is_run else tennis_lab.open_study)("own"), table)


def test_an_empty_table_keeps_its_columns():
    run = tennis_lab.train(max_steps=32, progress=False)
    assert run.episodes["score"].empty and pd.read_csv(run.folder / "episodes.csv")["score"].empty


@pytest.mark.parametrize("out", ["lr=0.1", "-run", "a=b/c"])
def test_awkward_paths(out, tennis):
    assert tennis("train", "--out", out, "--max-steps", 32)[0] == 0
    for source in (out, f"{out}/latest.pt"):
        assert "Mean score" in tennis("evaluate", source, "--episodes", 1)[1]
    assert "Mean score" in tennis("evaluate", "tennis", f"B={out}", "--episodes", 1)[1]


def test_agents_with_commas_in_their_names():
    game = type("Commas", (Roles,), {"possible_agents": ("red, left", "red, right", "blue; x")})
    how = TINY | {"seeds": 2, "teams": "red, left,red, right;blue; x", "vary": {"n_steps": [1, 2]}}
    study = tennis_lab.study(env=game, **how)
    assert study.teams == ["red, left,red, right", "blue; x"]
    assert all("Mean return" in verdict for verdict in study.verdicts())


def test_no_absolute_path_is_stored_in_weights_or_pages(solved_run, tmp_path):
    shutil.copytree(solved_run, start := tmp_path / "my runs" / "first")
    given = {"start_from": start, "opponents": start, "max_steps": 40, "progress": False}
    run = tennis_lab.train(out=tmp_path / "run", **given)
    study = tennis_lab.study(out=tmp_path / "study", **TINY | given)
    stored = [repr(torch.load(x)) for x in run.folder.glob("*.pt") if x.stem != "checkpoint"]
    for text in (*stored, *(tennis_lab.describe(x).page() for x in (run, study))):
        assert tmp_path.name not in text
    assert (
        without_folders(r"game(data='C:\Users\me\a.csv', rate=1/2)")
        == "game(data='.../a.csv', rate=1/2)"
    )


@pytest.mark.parametrize("recipe", ["fast", "mappo"])
def test_a_network_too_large_for_memory_gets_one_line(recipe, refusal):
    assert "GB" in refusal("train", "--recipe", recipe, "--actor-hidden", 10**6, 10**6)


@pytest.mark.parametrize("depth", [11, 5000])
def test_deeply_nested_toml_is_refused(depth):
    Path("a.toml").write_text(f"n_steps = {'[' * depth}{']' * depth}")
    with pytest.raises(SettingsError, match="limit of 10"):
        tennis_lab.train(recipe="a.toml")
