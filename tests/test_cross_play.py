"""Every run of a study with every other."""

import shutil

import pytest
from support import BRIEF, ROOT, flags

import tennis_lab
from tennis_lab.studies.results import run_folder

SMALL = {"workers": 1, "progress": False, "scoring_episodes": 10, **BRIEF}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return tennis_lab.study(recipes="maddpg", arms={"=plain": {}}, seeds=2, out=out, **SMALL)


def test_each_match_takes_a_from_the_first_run_and_b_from_the_second(pairs):
    matches = tennis_lab.cross_play(pairs, episodes=200, progress=False)
    assert list(matches["first"]) == ["=plain"] * 4
    assert list(matches["learnt"]) == ["together", "apart", "apart", "together"]
    key = pairs.plan["arms"][0]["key"]
    for match in matches.itertuples():
        folders = [run_folder(pairs.folder, key, x) for x in (match.first_seed, match.second_seed)]
        scored = tennis_lab.evaluate(*folders, episodes=200)
        assert [match.score_A, match.score_B] == pytest.approx([*scored.returns.values()], abs=1e-4)
    assert matches["score_A"].nunique() > 1
    assert pairs.plot_matches().png.startswith(b"\x89PNG")


def test_mistakes_are_named(pairs, refusal):
    assert "=plain" in refusal("cross-play", pairs.folder, "--arms", "plain")
    shutil.copytree(pairs.folder, "tables", ignore=shutil.ignore_patterns("runs"))
    assert "has no weights" in refusal("cross-play", "tables")


@pytest.mark.slow
def test_the_predator_prey_study_runs_and_its_teams_meet(tennis):
    changes = flags(BRIEF | {"scoring_episodes": 10, "batch_size": 64, "workers": 1, "seeds": 1})
    assert tennis("study", ROOT / "examples/predator-prey.toml", *changes, "--out", "tag")[0] == 0
    study = tennis_lab.open_study("tag")
    assert len(study.runs) == 5
    assert (study.runs["updates"] > 0).all()
    arms = "--arms", "MADDPG v DDPG", "ensembles"
    status, printed, *_ = tennis("cross-play", "tag", *arms, "--episodes", 10)
    assert status == 0
    assert "touches" in printed
    assert len(study.matches) == 4


def test_cross_play_writes_a_log_few_lines(pairs, tennis):
    status, printed, logged = tennis("cross-play", pairs.folder, "--episodes", 2000)[:3]
    assert status == 0 and "apart" in printed
    assert logged.count(" matches") <= 2


def test_a_game_with_no_solving_score_is_not_called_unsolved(pairs):
    assert list(tennis_lab.open_study(ROOT / "data/tuned-deception").table()) == [
        "Arm",
        "Runs",
        "Return of adversary_*",
        "Return of agent_*",
    ]
    assert pairs.table()["Solved"].tolist() == ["0 of 2"]


def test_rivals_are_plotted_by_the_first_teams_return_and_not_by_their_mean():
    study = tennis_lab.open_study(ROOT / "data" / "tuned-deception").only("MADDPG", "DDPG")
    assert study.plot_matches().png == study.plot_matches("score_adversary_0").png
    assert study.plot_matches().png != study.plot_matches("score").png
