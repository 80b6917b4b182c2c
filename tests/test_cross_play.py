"""Every run of a study with every other."""

import shutil
from fnmatch import fnmatch

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv
from support import BRIEF, ROOT, flags, keeping_latest

import tennis_lab
from tennis_lab.errors import RunFolderError, SettingsError
from tennis_lab.studies.storage import run_folder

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
        scored = tennis_lab.evaluate(*folders, episodes=200, seed=match.Index)
        assert [match.score_A, match.score_B] == pytest.approx([*scored.returns.values()], abs=1e-4)
    assert matches["score_A"].nunique() > 1
    assert pairs.plot_matches().png.startswith(b"\x89PNG")


def test_mistakes_are_named(pairs, refusal):
    assert "=plain" in refusal("cross-play", pairs.folder, "--arms", "plain")
    shutil.copytree(pairs.folder, "tables", ignore=shutil.ignore_patterns("runs"))
    assert "has no weights" in refusal("cross-play", "tables")


@pytest.mark.slow
def test_the_predator_prey_study_runs_and_its_teams_meet(tennis):
    changes = flags(
        keeping_latest(BRIEF) | {"scoring_episodes": 10, "batch_size": 64, "workers": 1, "seeds": 1}
    )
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


class Roles(ParallelEnv):
    """Each earns the number that it plays, so a return shows who played."""

    possible_agents = ("red_0", "red_1", "blue", "green")

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.ones(1)), {}

    def step(self, actions):
        rewards = {name: action.item() for name, action in actions.items()}
        return self.reset()[0], rewards, dict.fromkeys(actions, True), {}, {}


class DoubledRoles(Roles):
    def step(self, actions):
        return super().step({name: 2 * action for name, action in actions.items()})


@pytest.mark.parametrize("teams", ["red_*;blue,green", "blue,green;red_*", "red_*;blue;green"])
def test_a_study_of_rivals_swaps_whole_teams_and_judges_each(teams):
    arms = {"learns": {"lr": 0.01}, "does not": {"lr": 1e-12}}
    small = {"max_steps": 400, "envs": 4, "rollout_steps": 40, "scoring_episodes": 2, "workers": 1}
    study = tennis_lab.study(
        env=Roles, recipes="mappo", teams=teams, arms=arms, seeds=3, progress=False, **small
    )
    folders = {
        (x.arm, x.seed): run_folder(study.folder, x.key, x.seed) for x in study.runs.itertuples()
    }
    own = {run: tennis_lab.evaluate(x, env=Roles, episodes=1).returns for run, x in folders.items()}
    assert len(study.matches) == 36 * (3 if teams.count(";") == 2 else 1)
    for match in study.matches.to_dict("records"):
        patterns = match.get("team", teams.split(";")[0]).split(",")
        for name in Roles.possible_agents:
            side = "first" if any(fnmatch(name, x) for x in patterns) else "second"
            expected = own[match[side], match[f"{side}_seed"]][name]
            assert match[f"score_{name}"] == pytest.approx(expected, abs=1e-4)
    said = [x.partition(". Mean")[0] for x in study.verdicts()]
    assert said == [f'"does not" is worse than "learns" as {team}' for team in teams.split(";")]
    assert "self-play" in study.verdict("does not", "learns", "evaluation")[0]
    assert (
        study.plot_curves().figure.axes[1].get_title("left") == f"Return of {teams.split(';')[1]}"
    )

    stored = (study.folder / "matches.csv").read_bytes()
    other = tennis_lab.cross_play(study, env=DoubledRoles, episodes=1, progress=False)
    assert list(other["score_blue"]) == pytest.approx(
        list(2 * study.matches["score_blue"]), abs=1e-3
    )
    assert (study.folder / "matches.csv").read_bytes() == stored

    opponents = folders["does not", 0]
    fixed = tennis_lab.evaluate(
        folders["learns", 0], env=Roles, opponents=f"red_*={opponents}", episodes=1
    )
    assert fixed.returns == pytest.approx({x: own["learns", 0][x] for x in ("blue", "green")})


def test_fixed_opponents_score_a_study_and_allow_tuning():
    brief = keeping_latest(BRIEF)
    game = {"env": "particles.simple_adversary", "progress": False, "workers": 1, **brief}
    first = tennis_lab.train(game["env"], out="first", progress=False, **brief)
    search = {"search": {"actor_lr": "1e-4:1e-2"}, "trials": 1, "seeds": 1, "confirm": 2}
    with pytest.raises(SettingsError, match="opponents="):
        tennis_lab.tune(objective="evaluation", **search, **game)
    tuned = tennis_lab.tune(
        objective="evaluation",
        opponents=f"agent_*={first.folder.resolve()}",
        test_every=1000,
        **search,
        **game,
    )
    study = tuned.confirmation
    assert str(first.folder.resolve().parent) not in (study.folder / "study.json").read_text()
    (verdict,) = study.verdicts()
    assert "as adversary_*. Mean return of adversary_*" in verdict and "last weights" in verdict
    run = study.runs.iloc[0]
    folder = run_folder(study.folder, run["key"], run["seed"])
    by_hand = tennis_lab.evaluate(folder, f"agent_*={first.folder}", seed=run["seed"])
    assert run["evaluation"] == pytest.approx(by_hand.returns["adversary_0"], abs=1e-3)
    shutil.rmtree("first")
    assert "against" in tennis_lab.describe(folder).page()


def test_a_table_that_lacks_one_sides_rows_is_refused(pairs):
    tennis_lab.cross_play(pairs, episodes=2, progress=False)
    shutil.copytree(pairs.folder, "copy")
    table = pd.read_csv("copy/matches.csv", dtype=str)
    table[table["first_seed"] == "0"].to_csv("copy/matches.csv", index=False)
    with pytest.raises(RunFolderError, match="lost some of its rows"):
        tennis_lab.open_study("copy").plot_matches()
