"""`tennis check` names planted mistakes, and is silent about correct programs."""

import json
from pathlib import Path

import nbformat
import pytest
from planted_mistakes import AGENTS, HARMLESS, MISTAKES, planted
from support import ROOT

import tennis_lab


def cases(table, quick):
    rows = [(style, *each) for style in table for each in table[style]]
    return [
        pytest.param(*row[:2], row[2:], marks=[pytest.mark.slow] * (number % quick > 0))
        for number, row in enumerate(rows)
    ]


def checked(script, **options):
    diagnosis = tennis_lab.check(script, **{"max_steps": 600, "max_seconds": 600} | options)
    assert not diagnosis.crashed
    assert not [x for x in diagnosis.unchecked if "could not be followed" in x]
    return diagnosis


def kinds(diagnosis):
    return {x["kind"] for x in diagnosis.findings}


@pytest.mark.parametrize("style", MISTAKES)
def test_a_correct_agent_is_checked_at_every_stage_and_has_no_finding(style):
    diagnosis = checked(AGENTS / f"{style}.py")
    assert diagnosis.findings == []
    stages = {x.partition(":")[0] for x in diagnosis.checked}
    assert stages == {"Acting", "Replay", "The target", "Gradients", "Target networks"}
    assert len(diagnosis.unchecked) == (style == "flat_td3")  # Pendulum never terminates.


def test_what_is_measured_is_what_the_script_says():
    facts = " ".join(checked(AGENTS / "joint_maddpg.py", changes={"gamma": "0.9"}).checked)
    assert "by 0.9 a step" in facts
    assert "times 10" in facts
    assert "at a rate of 0.05" in facts


# A mistake that brings about another departure, which is then rightly found too.
FOLLOWING = {
    "stale_observation": {"wrong_stored_action", "wrong_next_state"},
    "misaligned_joint_batch": {"wrong_stored_action"},
    "no_target_network": {"target_not_detached"},
    "target_not_detached": {"no_target_network"},
}


@pytest.mark.parametrize(("style", "kind", "changes"), cases(MISTAKES, quick=7))
def test_a_planted_mistake_is_named(style, kind, changes):
    assert kinds(checked(planted(style, *changes))) - FOLLOWING.get(kind, set()) == {kind}


@pytest.mark.parametrize(("style", "right", "other"), cases(HARMLESS, quick=4))
def test_another_way_of_being_right_is_no_finding(style, right, other):
    assert checked(planted(style, right, *other)).findings == []


@pytest.mark.slow
def test_the_helper_has_no_finding():
    diagnosis = checked(ROOT / "examples" / "course_loop.py", max_steps=4500)
    assert (diagnosis.findings, diagnosis.unchecked) == ([], [])


def test_the_command_gives_the_line_and_leaves_the_files_as_they_were(tennis):
    planted("shared_ddpg", "np.random.standard_normal((2, 2))", "np.random.rand(2, 2)")
    Path("checkpoint_actor.pth").write_text("mine")
    code, output, _ = tennis("check", "train.py", "--json", "--max-steps", 400)
    (finding,) = json.loads(output)["findings"]
    assert (code, finding["kind"], finding["file"]) == (1, "noise_not_centred", "train.py")
    assert "np.random.rand" in Path("train.py").read_text().splitlines()[finding["line"] - 1]
    assert {x.name for x in Path().iterdir()} == {"train.py", "checkpoint_actor.pth"}
    assert Path("checkpoint_actor.pth").read_text() == "mine"


def test_a_finding_in_a_notebook_gives_its_cell():
    source = Path(planted("shared_ddpg", " * (1 - dones)", "")).read_text()
    cells = [nbformat.v4.new_markdown_cell("Mine"), nbformat.v4.new_code_cell(f"\n{source}")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "Mine.ipynb")
    (finding,) = checked("Mine.ipynb").findings
    assert (finding["file"], finding["cell"]) == ("Mine.ipynb", 2)
    assert "targets = rewards" in cells[1].source.splitlines()[finding["line"] - 1]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (("> BATCH_SIZE and", "> 10**6 and"), "no update of a network in 300 steps"),
        ((".vector_observations", ".vector_observations / 7"), "normalised"),
        (("self.t += 1", "self.t += np.float"), "crashed"),
    ],
)
def test_what_cannot_be_checked_is_listed_with_the_reason(changes, reason):
    diagnosis = tennis_lab.check(planted("shared_ddpg", *changes), max_steps=300)
    assert diagnosis.findings == []
    assert reason in " ".join(diagnosis.unchecked)
    assert not [x for x in diagnosis.checked if x.startswith("Replay")]
