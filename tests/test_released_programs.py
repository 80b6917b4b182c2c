"""The release's own notebooks, examples and manual still run, on today's code."""

import ast
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support import ROOT, checked

import tennis_agents
import tennis_lab

RELEASE = "1dadf61"


def released(*paths):
    """Unpacks these paths of the release into the present folder."""
    archive = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no history with the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(filter="data")


def test_every_import_of_the_released_programs_works():
    released("examples", "docs", "Tennis.ipynb", "Report.ipynb", "Tester.ipynb")
    texts = [x.read_text("utf-8") for x in Path().rglob("*") if x.suffix in (".py", ".md")]
    for notebook in Path().rglob("*.ipynb"):
        texts += ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    imports = re.findall(r"^ *(from (?:tennis_|unity)\S+ import [\w, ]+)$", "\n".join(texts), re.M)
    assert len(imports) > 10
    for line in imports:
        exec(line, {})


def test_each_public_name_of_the_helper_is_there_or_in_the_changelog():
    released("tennis_agents.py")
    source = Path("tennis_agents.py").rename("released.txt").read_text("utf-8")
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            owner = getattr(tennis_agents, node.name, None)
            assert owner or f"`{node.name}" in changelog
            for each in node.body if isinstance(node, ast.ClassDef) else ():
                if isinstance(each, ast.FunctionDef) and not each.name.startswith("_"):
                    assert hasattr(owner, each.name) or f"{each.name}`" in changelog


def test_the_released_sac_and_mappo_still_train():
    released("examples/sac.py", "tennis_lab/learners/mappo.py")
    Path("tennis_lab/learners/mappo.py").rename("my_mappo.py")
    Path("examples/sac.py").rename("released_sac.py")
    shutil.rmtree("tennis_lab")
    for learner in ("released_sac.py:SAC", "my_mappo.py:MAPPO"):
        run = tennis_lab.train(
            learner=learner, max_steps=4200, evaluation_episodes=1, progress=False
        )
        assert run.summary["updates"] > 10 and run.summary["engine"] == "torch"


@pytest.mark.slow
def test_the_released_manual_runs():
    released("docs", "README.md")
    for page in sorted(Path().rglob("*.md")):
        names = {}
        for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            exec(block, names)
    assert Path("runs/small/results.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Tennis.ipynb", "Tester.ipynb", "Report.ipynb"])
def test_a_released_notebook_runs(name):
    released(name, "data", "img", "saved_model")
    checked([sys.executable, "-m", "nbconvert", "--to", "markdown", "--execute", name])
    assert "backend" in Path(name).with_suffix(".md").read_text("utf-8").lower()
