"""A stored result is used again only when it is known to be current."""

import os
import sys
from importlib import metadata
from pathlib import Path

import pytest
from support import run_python

import tennis_lab
from tennis_agents import MADDPG
from tennis_lab.errors import RunFolderError, SettingsError, UnfairComparisonError
from tennis_lab.scripts.program import Program
from tennis_lab.studies import of_script
from tennis_lab.studies.plan import make_variants

GAME = """
import gymnasium, numpy as np
from pathlib import Path
TABLE = {"step": 1.0}
BUILT = dict(step=0.0)
class Game(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self, luck=0):
        self.luck, self.bonus = luck, float(Path("bonus.txt").read_text())
    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        fixed = TABLE["step"] + BUILT["step"] + self.luck * np.random.default_rng().random()
        reward = fixed + self.bonus * (1 + self.luck * action[0])
        return np.zeros(1, np.float32), reward, True, False, {}
"""
TINY = {"seeds": 1, "max_steps": 40, "scoring_episodes": 2, "workers": 1, "progress": False}


@pytest.fixture
def game(monkeypatch):
    Path("table_game.py").write_text(GAME)
    Path("bonus.txt").write_text("10")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "table_game", raising=False)
    return __import__("table_game")


def test_a_data_file_or_a_dict_that_changes_gives_new_runs(game):
    def study():
        return tennis_lab.study(env=game.Game, out="s", **TINY)

    assert study().runs["evaluation"].item() == 11
    assert "Reused 1 of its runs" in repr(study())
    Path("bonus.txt").write_text("20")
    assert study().runs["evaluation"].item() == 21
    game.TABLE["step"] = 2.0
    assert study().runs["evaluation"].item() == 22
    assert len(list(Path("s").rglob("*tfevents*"))) == 1
    game.BUILT["step"] = 5.0  # A worker cannot be told of this one.
    assert "otherwise in a worker" in study().runs["error"].item()


DISTANT_GOAL = """
import gymnasium, json, numpy as np, pandas as pd
from pathlib import Path
{on_import}
class Game(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self):
        self.prize = {prize}
    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}
    def step(self, action):
        return np.zeros(1, np.float32), self.prize * (action[0] == 0.5), True, False, {{}}
"""


@pytest.mark.parametrize(
    ("on_import", "prize"),
    [
        ("", "float(np.loadtxt('prize.txt'))"),
        ("with open('prize.txt') as file: PRIZE = json.load(file)", "PRIZE"),
        ("TABLE = pd.read_csv('prize.txt', header=None)", "TABLE.iloc[0, 0]"),
        ("def fetch(): return float(open('prize.txt').read())\nPRIZE = fetch()", "PRIZE"),
        ("PRIZES = []\nfor line in open('prize.txt'): PRIZES.append(float(line))", "PRIZES[0]"),
        ("import functools\nfetch = functools.cache(np.loadtxt)", "fetch('prize.txt')"),
    ],
)
def test_data_that_only_good_play_would_meet_counts_too(monkeypatch, on_import, prize):
    Path("distant_goal.py").write_text(DISTANT_GOAL.format(on_import=on_import, prize=prize))
    monkeypatch.syspath_prepend(Path.cwd())
    keys = []
    for text in ("1", "1", "2"):
        Path("prize.txt").write_text(text)
        monkeypatch.delitem(sys.modules, "distant_goal", raising=False)
        (variant,) = make_variants(__import__("distant_goal").Game, None, {}, {}, {}, 1)
        keys.append(variant.key)
    assert keys[0] == keys[1] != keys[2]


def test_a_scripts_runs_are_made_again_under_another_version_of_its_library(monkeypatch):
    Path("train.py").write_text("import gymnasium")
    before, version = of_script._arm(Program("train.py"), {}, {})["key"], metadata.version
    for library, same in (("pillow", True), ("gymnasium", False)):
        monkeypatch.setattr(metadata, "version", lambda x, y=library: version(x) + "1" * (x == y))
        assert (of_script._arm(Program("train.py"), {}, {})["key"] == before) == same


def test_a_game_that_does_not_repeat_is_reused_only_on_request(game):
    how = {"env": lambda: game.Game(luck=1), "out": "s", **TINY}
    first = tennis_lab.study(**how).runs["evaluation"].item()
    with pytest.raises(RunFolderError, match="reuse=True"):
        tennis_lab.study(**how)
    assert tennis_lab.study(reuse=True, **how).runs["evaluation"].item() == first


class FromFile(MADDPG):
    def observe(self, observations, actions, rewards, *rest):
        scale = float(Path("scale.txt").read_text())
        super().observe(observations, actions, scale * rewards, *rest)


def test_a_learners_data_file_counts_too():
    reused = []
    for scale in ("1", "1", "2"):
        Path("scale.txt").write_text(scale)
        reused.append(tennis_lab.study(learner=FromFile, out="s", **TINY).plan["reused"])
    assert reused == [0, 1, 0]


def test_matches_of_earlier_runs_are_not_shown():
    how = TINY | {"seeds": 2, "out": "s"}
    tennis_lab.cross_play(tennis_lab.study(**how), episodes=2, progress=False)
    assert "also played" in tennis_lab.describe("s").page()
    for change in ({"seeds": 3}, {"actor_lr": 1e-4}):
        study = tennis_lab.study(**how | change)
        assert "also played" not in tennis_lab.describe("s").page()
        with pytest.raises(UnfairComparisonError, match="Run tennis cross-play"):
            study.plot_matches()


def test_a_resume_in_a_mended_game_scores_its_best_weights_again(game):
    run = tennis_lab.train(game.Game, out="run", max_steps=40, progress=False)
    Path("bonus.txt").write_text("-5")
    after = tennis_lab.train(game.Game, out="run", resume=True, max_steps=80)
    assert (run.summary["best_evaluation"], after.summary["best_evaluation"]) == (11, -4)


def test_the_helpers_own_statements_run_once():
    helper = Path(sys.modules["tennis_agents"].__file__).read_text("utf-8")
    Path("tennis_agents.py").write_text(helper + '\nprint("imported")\n', "utf-8")
    printed = run_python(
        "import tennis_lab; tennis_lab.train(max_steps=40)", env=os.environ | {"PYTHONPATH": "."}
    )
    assert printed.count("imported") == 1


def test_a_reward_at_the_end_of_a_long_episode_is_part_of_a_runs_identity(game):
    class Long(game.Game):
        def reset(self, seed=None, options=None):
            self.steps = 0
            return super().reset()

        def step(self, action):
            self.steps += 1
            ended = self.steps == 250
            return super().step(action)[0], self.bonus * ended, ended, False, {}

    assert tennis_lab.study(env=Long, out="s", **TINY).runs["evaluation"].item() == 10
    Path("bonus.txt").write_text("20")
    Path("s/matches.csv").write_text("of the earlier runs")
    Path("s/study.json").write_text(Path("s/study.json").read_text().replace('"study"', '"Mine"'))
    assert tennis_lab.study(env=Long, out="s", **TINY).runs["evaluation"].item() == 20
    assert not Path("s/matches.csv").exists() and Path("s/matches-earlier-1.csv").exists()
    assert "Mine" in Path("s/study-earlier-1.json").read_text()


def test_a_search_keeps_the_rules_of_a_study(game):
    how = {"env": lambda: game.Game(luck=1), "search": {"discount": "0.5:0.9"}, "trials": 1}
    how |= TINY | {"confirm": 1, "objective": "evaluation"}
    with pytest.raises(SettingsError, match="unequal training"):
        tennis_lab.tune(max_episodes=5, **how)
    assert "with your own code" in repr(tennis_lab.tune(**how))
    with pytest.raises(RunFolderError, match="reuse=True"):
        tennis_lab.tune(**how)
    assert len(tennis_lab.tune(reuse=True, **how).trials) == 1
