"""The release's own notebooks, examples and manual still run, on today's code."""

import ast
import inspect
import io
import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support import ROOT, checked

import tennis_agents

RELEASE = "3b6d358"


def released(*paths):
    """Unpacks these paths of the release into the present folder."""
    archive = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no history with the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(filter="data")


def test_every_import_of_the_released_programs_works():
    released("examples", "benchmarks", "docs", "Tennis.ipynb", "Report.ipynb", "Tester.ipynb")
    texts = [x.read_text("utf-8") for x in Path().rglob("*") if x.suffix in (".py", ".md")]
    for notebook in Path().rglob("*.ipynb"):
        texts += ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    imports = re.findall(r"^ *(from (?:tennis_|unity)\S+ import [\w, ]+)$", "\n".join(texts), re.M)
    assert len(imports) > 30
    for line in imports:
        exec(line, {})


def test_the_helper_keeps_its_public_names_and_arguments():
    released("tennis_agents.py")
    source = Path("tennis_agents.py").rename("released.txt").read_text("utf-8")
    for node in ast.parse(source).body:
        if not isinstance(node, ast.ClassDef | ast.FunctionDef) or node.name.startswith("_"):
            continue
        present = getattr(tennis_agents, node.name)
        functions = [(node, present)] if isinstance(node, ast.FunctionDef) else []
        for each in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(each, ast.FunctionDef) and not re.fullmatch(r"_[a-z_]*[a-z]", each.name):
                functions.append((each, getattr(present, each.name)))
        for old, new in functions:
            if not isinstance(new, property):
                names = [x.arg for x in old.args.args + old.args.kwonlyargs]
                now = list(inspect.signature(new).parameters)
                assert now[: len(names)] == names, old.name


@pytest.mark.slow
def test_the_released_manual_runs():
    released("docs", "README.md")
    pages = "".join(page.read_text("utf-8") for page in Path().rglob("*.md"))
    for block in re.findall(r"```python\n(.*?)```", pages, re.DOTALL):
        exec(block, {})
    assert Path("runs/small/results.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Tennis.ipynb", "Tester.ipynb", "Report.ipynb"])
def test_a_released_notebook_runs(name):
    released(name, "data", "img", "saved_model")
    checked([sys.executable, "-m", "nbconvert", "--to", "markdown", "--execute", name])
    assert "backend" in Path(name).with_suffix(".md").read_text("utf-8").lower()
