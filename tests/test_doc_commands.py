"""The manual's shell commands work as they are written, on a smaller budget."""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import torch
from support import PAGES, ROOT, blocks, flags
from torch import nn

import tennis_lab
from tennis_lab.studies.plan import read_study_file

SMALL = {"max_steps": 400, "scoring_episodes": 2}
BUDGETS = {
    "train": SMALL,
    "study": SMALL | {"seeds": 1, "workers": 1},
    "tune": SMALL | {"trials": 2, "seeds": 1, "confirm": 1, "workers": 1},
    "evaluate": {"episodes": 2},
    "cross-play": {"episodes": 2},
    "watch": {"seconds": 1},
    **{name: {"max_steps": 200} for name in ("run", "check")},
    "study --script": {"max_steps": 100, "seeds": 1},
}


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def save_network(name, inputs, outputs, **further):
    layers = {"fc1": nn.Linear(inputs, 8), **further, "fc2": nn.Linear(8, 8)}
    torch.save(nn.ModuleDict(layers | {"fc3": nn.Linear(8, outputs)}).state_dict(), name)


@pytest.fixture
def readers_folder(make_build, solved_run, page):
    """The files that a page supposes its reader to have."""
    for folder in ("data", "examples"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("runs", "Tennis*"))
    Path("saved_model").mkdir()
    shutil.copy(ROOT / "tests" / "agents" / "shared_ddpg.py", "train.py")
    Path("critics.toml").write_text(*blocks("docs/studies.md", "toml"))
    save_network("checkpoint_actor.pth", 24, 2)
    save_network("checkpoint.pth", 37, 4)
    for name in ("actor_0.pth", "actor_1.pth"):
        save_network(name, 24, 2, bn1=nn.BatchNorm1d(8))
    if page == "docs/weights.md":
        shutil.copytree(solved_run, "runs/classic")
    make_build(folder="data/Tennis_Linux_NoVis")


OUTPUTS = dict.fromkeys(["watch", "report", "export"], r"\AWrote \S")
OUTPUTS |= {
    "train": r"(Solved|Did not solve|Trained on) .*\nFolder: ",
    "run": r"Did not solve .*\nFolder: ",
    "check": r"No findings",
    "recipes": r"\bfast\b|discount",
}
OUTPUTS |= {"evaluate": r'(Mean score|Team returns: \S+|"mean":) -?\d', "cross-play": "together"}
OUTPUTS |= {"study": r"Variant .*\n(.*\n)+Folder: ", "tune": r"Winner: \{(.*\n)+Train with it"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any("tennis" in x for x in commands(page))]
)
def test_tennis_commands_run(page, readers_folder, tennis):
    for program, *words in commands(page):
        if program == "cp":
            shutil.copy(*words)
        # The cluster in the manual is the reader's own. test_ray.py starts one to try that flag on.
        elif program == "tennis" and "--ray" not in words:
            budget = BUDGETS.get(" ".join(words[:2]), BUDGETS.get(words[0], {}))
            status, printed, errors = tennis(*words, *flags(budget))
            assert status == 0 and re.search(OUTPUTS[words[0]], printed), (words, printed, errors)
            if "--out" in words:
                written = Path(words[words.index("--out") + 1])
                assert any(written.iterdir()) if written.is_dir() else written.stat().st_size
            if "--json" in words:
                result = json.loads(printed)
                assert result["mean"] == pytest.approx(
                    sum(result["scores"]) / len(result["scores"])
                )


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_other_commands_name_what_exists(page):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    for program, first, *rest in commands(page):
        if program == "make":
            assert first in targets
        elif program == "python":
            assert (ROOT / first).is_file()
        elif program == "pip":
            assert rest[-1].strip(".[]") in project["optional-dependencies"]
        else:
            assert program in ("tennis", "cp", "unzip", "chmod")


@pytest.mark.parametrize("file", sorted(ROOT.glob("data/*.toml")), ids=lambda file: file.stem)
def test_each_stored_study_is_whole(file):
    study = tennis_lab.open_study(file.with_suffix(""))
    assert study.name == read_study_file(file)["name"]
    assert not study.summary[["not_run", "crashed"]].to_numpy().any()
