"""The manual's Python and TOML examples work, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from support import PAGES, ROOT, blocks

import tennis_lab
import unityagents
from tennis_lab.recipes.catalogue import find_recipe
from tennis_lab.studies.plan import make_variants, read_study_file


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)


def test_toml_examples_read():
    Path("recipe.toml").write_text(*blocks("docs/training.md", "toml"))
    assert find_recipe("recipe.toml").learner.twin_critics
    Path("study.toml").write_text(*blocks("docs/studies.md", "toml"))
    read = read_study_file(Path("study.toml"))
    assert (
        len(
            make_variants(
                "tennis", *(read[key] for key in ("recipes", "settings", "vary", "arms")), 1
            )
        )
        == 4
    )


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = (ROOT / page).read_text("utf-8")
    for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)", text):
        path = (ROOT / page).parent / target
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_notebooks_and_examples_import_only_public_names():
    manual = (ROOT / "docs" / "api.md").read_text("utf-8")
    public = set(re.findall(r"`([\w.]+)`", manual))
    assert set(tennis_lab.__all__) <= public
    files = [*ROOT.glob("*.ipynb"), *ROOT.glob("examples/*.ipynb"), *ROOT.glob("examples/*.py")]
    text = "".join(file.read_text("utf-8") for file in files)
    imports = re.findall(r"from (tennis_[\w.]+) import ([\w, ]+)", text)
    assert len(imports) > 10
    for module, names in imports:
        assert {module, *(name.split()[0] for name in names.split(","))} <= public


def test_the_manual_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text("utf-8")))
    source = (ROOT / "tennis_agents.py").read_text("utf-8")
    helper = re.findall(r"^(?:def |class )?([A-Za-z]\w*)(?:\(|:$| =)", source, re.MULTILINE)
    assert len(helper) > 25 and {*helper, *unityagents.__all__} <= listed
