"""Claims in a file, against a study whose results are set by hand."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT

import tennis_lab
from tennis_lab.errors import SettingsError

NOISE = [-0.1, -0.05, 0, 0.05, 0.1]  # Two such arms differ by 0, give or take 0.115.


@pytest.fixture
def check():
    shutil.copytree(ROOT / "data" / "claims-warmup", "study")
    runs = pd.read_csv("study/results.csv", dtype={"key": str})
    runs["mean_100"] = [mean + each for mean in (1, 0.5, 1) for each in NOISE]
    runs["steps"] = 1000
    runs["solved"] = [True] * 5 + [False] * 4 + [True] * 6
    runs.to_csv("study/results.csv", index=False)

    def check(arm, *lines):
        head = f'[[claim]]\ntext = "It is so."\nstudy = "study"\narm = "{arm}"\n'
        Path("claims.toml").write_text(head + "\n".join(lines))
        return tennis_lab.check_claims("claims.toml").frame.iloc[0]

    return check


@pytest.mark.parametrize(
    ("arm", "bounds", "verdict"),
    [
        ("no warm-up", "below = 0", "held"),
        ("no warm-up", "above = 0", "did not hold"),
        ("squared error", "below = 0", "cannot tell"),
        ("squared error", "below = 0\nmargin = 0.1", "cannot tell"),
        ("squared error", "below = 0\nmargin = 0.12", "did not hold"),
        ("squared error", "above = -0.12\nbelow = 0.12", "held"),
    ],
)
def test_a_verdict_needs_the_whole_interval(check, arm, bounds, verdict):
    row = check(
        arm, 'reference = "narrow warm-up control, one court"', 'measure = "mean_100"', bounds
    )
    assert (
        row["Verdict"] == verdict
        and '1.00 for "narrow warm-up control, one court"' in row["Evidence"]
    )


def test_a_claim_about_one_arm(check):
    assert "0.50 for" in check("no warm-up", 'measure = "mean_100"', "below = 1")["Evidence"]
    row = check("no warm-up", 'measure = "solved"', "below = 0.1")
    assert row["Verdict"] == "cannot tell" and "1 of 5 seeds" in row["Evidence"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('measure = "mean_100"', "needs above or below"),
        ('measure = "mean_100"\nbellow = 1', "bellow"),
        ('measure = "mean_100"\nbelow = "1"', "must be numbers"),
        ('measure = "mean"\nbelow = 1', "Unknown measure"),
        ("below = 1", "measure"),
    ],
)
def test_a_faulty_claim_is_refused(check, lines, cause):
    with pytest.raises(SettingsError, match=cause):
        check("no warm-up", lines)


def test_a_side_is_scored_against_the_runs_of_other_seeds():
    study = tennis_lab.open_study(ROOT / "data" / "partners")
    apart = study.matches.query("first_seed != second_seed")
    first = apart.query("first == 'single' and first_seed == 1000")["score_A"].mean()
    others = apart.query("second == 'ensemble' and second_seed == 1001")["score_B"].mean()
    assert study.measured("single", "cross_play_first")[1000] == pytest.approx(first)
    assert study.measured("ensemble", "cross_play_others")[1001] == pytest.approx(others)


def test_part_of_a_study_has_its_own_tables():
    study = tennis_lab.open_study(ROOT / "data" / "seeds")
    part = study.only("fast", "baseline")
    assert set(part.bands()["arm"]) == set(part.summary["arm"]) == {"fast", "baseline"}
    assert part.verdicts() == study.verdict("baseline", "fast")
    mean = study.runs.query("arm == 'fast'")["evaluation"].mean()
    assert part.means({"Score": "evaluation"}).frame["Score"][0].startswith(f"{mean:.2f} (")
    with pytest.raises(SettingsError, match="no variant 'fsat'"):
        study.only("fsat")
