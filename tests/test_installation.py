"""The product outside its checkout."""

import json
import os
import shutil
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from support import ROOT, checked, new_venv

pytestmark = pytest.mark.slow
COURSE_CODE = "import unityagents as u; u.UnityEnvironment('Tennis').reset(); print(u.__file__)"


@contextmanager
def read_only(folder):
    """Gives the words that begin a command which may not write there, even as root."""
    folders = [folder, *(each for each in folder.rglob("*") if each.is_dir())]
    for each in folders:
        each.chmod(0o555)
    try:
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * as_root
    finally:
        for each in folders:
            each.chmod(0o755)


def test_a_wheel_and_a_git_url_each_train_and_the_examples_need_no_extra(tmp_path, monkeypatch):
    # A repository of what is in the checkout now, committed or not.
    source = tmp_path / "source"
    listing = checked(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listing.split("\0")):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        checked(["git", *command], cwd=source)
    checked([sys.executable, "-m", "build", "--outdir", "dist", source])

    python = new_venv(tmp_path / "venv", ["-r", ROOT / "requirements.txt"])
    tennis, packages = python.with_name("tennis"), next(tmp_path.glob("venv/**/site-packages"))
    for number, origin in enumerate([next(Path("dist").glob("*.whl")), f"git+{source.as_uri()}"]):
        checked([python, "-m", "pip", "install", "--quiet", origin])
        folder = tmp_path / f"mes expériences {number}"
        folder.mkdir()
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        with read_only(packages) as limited:
            run = partial(checked, cwd=folder)
            assert "Solved tennis" in run([*limited, tennis, "train", "--out", "run"])
            assert json.loads(run([*limited, tennis, "evaluate", "tennis", "--json"]))["mean"] > 2.2
            run([*limited, tennis, "report", "run", "--out", "run.html"])
            assert "site-packages" in run([*limited, python, "-c", COURSE_CODE])
        assert list(folder.rglob("*.nbi")) and not list(packages.rglob("*.nbi"))
        for example in source.glob("examples/*.ipynb") if number else ():
            execute = "-m", "nbconvert", "--execute", "--to", "notebook", "--output-dir", folder
            checked([python, *execute, example], env=os.environ | {"PATH": str(python.parent)})
        checked([python, "-m", "pip", "uninstall", "--quiet", "--yes", "tennis-agents"])


def test_the_course_style_example_solves_with_a_copy_of_the_helper():
    for file in (ROOT / "tennis_agents.py", ROOT / "examples" / "course_loop.py"):
        shutil.copy(file, ".")
    assert "Solved in" in checked([sys.executable, "course_loop.py"])
    assert Path("actor_1.pth").exists()
