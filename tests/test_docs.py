"""The manual's Python and TOML examples work, and its links lead somewhere."""

import re
from pathlib import Path

import nbformat
import pytest
from support import PAGES, ROOT, blocks

import tennis_agents
import tennis_lab
import unityagents
from tennis_lab import errors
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


def dead_links(page, text):
    dead = []
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        path = page.parent / target if target else page
        if not path.exists():
            dead.append(target)
        elif heading and path.suffix == ".md":
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            if heading not in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]:
                dead.append(f"{target}#{heading}")
    return dead


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    assert not dead_links(ROOT / page, (ROOT / page).read_text("utf-8"))


def public_names():
    return set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text("utf-8")))


@pytest.mark.parametrize(
    "file",
    ["Tennis.ipynb", "Tester.ipynb", "examples/YourEnvironment.ipynb", "examples/sac.py", *PAGES],
)
def test_code_that_users_copy_needs_only_public_names(file):
    text = (ROOT / file).read_text("utf-8")
    imported = re.findall(r"from (tennis_[\w.]+) import ([\w, ]+)", text)
    assert {module for module, _ in imported} <= {"tennis_agents", "tennis_lab"}
    names = {name.strip() for _, names in imported for name in names.split(",")}
    assert names | set(re.findall(r"\b(?:helper|tennis_lab)\.(\w+)\(", text)) <= public_names()


def test_the_manual_lists_every_public_name_and_each_exists():
    faults = {name for name, x in vars(errors).items() if name.endswith("Error") and callable(x)}
    assert {*tennis_lab.__all__, *unityagents.__all__, *faults} <= public_names()
    section = (ROOT / "docs" / "api.md").read_text("utf-8").split("## `tennis_agents`")[1]
    helper = re.findall(r"`(\w+)`", section.split("\n## ")[0])
    assert len(helper) > 10 and all(hasattr(tennis_agents, name) for name in helper)


@pytest.mark.parametrize(
    "notebook", [*ROOT.glob("*.ipynb"), *ROOT.glob("examples/*.ipynb")], ids=lambda x: x.name
)
def test_a_notebooks_links_lead_somewhere(notebook):
    cells = nbformat.read(notebook, 4).cells
    assert not dead_links(notebook, "".join(x.source for x in cells if x.cell_type == "markdown"))
