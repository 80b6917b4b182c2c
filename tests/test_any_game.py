"""PettingZoo games by name, their teams, and pitting one run against another."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mpe2 import simple_adversary_v3
from PIL import Image
from pytest import approx
from support import BRIEF, flags

import tennis_lab
from tennis_lab.envs.labels import join_label, split_label

DECEPTION = "mpe2.simple_adversary_v3"
OWN_GAME = """
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

class parallel_env(ParallelEnv):
    possible_agents = ["odd", "even"]
    def __init__(self, stake=1):
        self.stake = stake
    def observation_space(self, agent):
        return Box(0, 1, (1,))
    def action_space(self, agent):
        return Discrete(2, start=5)
    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.zeros(1)), {}
    def step(self, actions):
        assert set(actions.values()) <= {5, 6}
        same, over = self.stake * (actions["odd"] == actions["even"]), dict.fromkeys(actions, True)
        return self.reset()[0], {"odd": self.stake - same, "even": same}, over, {}, {}
"""


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    changes = [{"ddpg_agents": "adversary_*", "share_groups": "agent_*"}, {"ensemble": 2}]
    return [
        tennis_lab.train(DECEPTION, out=tmp_path_factory.mktemp("run"), progress=False, **BRIEF | x)
        for x in changes
    ]


def test_options_survive_being_written_as_a_label():
    options = {"N": 4, "name": "a, b)", "on": True, "sizes": [1, 2.5], "limit": None}
    assert split_label(join_label("my.game", options)) == ("my.game", options)
    assert split_label("game( on=true, mode=easy )") == ("game", {"on": True, "mode": "easy"})
    assert split_label("Tennis (1)") == ("Tennis (1)", {})


def test_a_module_with_options_is_trained_resumed_scored_and_watched(tennis):
    game = "--env", "mpe2.simple_speaker_listener_v4", "--env-arg", "continuous_actions=true"
    assert tennis("train", *game, "--out", "run", *flags(BRIEF))[0] == 0
    assert tennis("train", "--out", "run", "--resume", "--max-steps", 1800)[0] == 0
    result = json.loads(tennis("evaluate", "run", "--episodes", 10, "--json")[1])
    assert result["env"] == "mpe2.simple_speaker_listener_v4(continuous_actions=True)"
    assert set(result["figures"]) == {"reached", "distance"}
    assert tennis("watch", "run", "--out", "play.gif", "--seconds", 1)[0] == 0
    assert Image.open("play.gif").n_frames > 5


def test_a_users_own_rivals_keep_their_latest_weights(tennis, refusal, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("pennies.py").write_text(OWN_GAME)
    game = "--env", "pennies", "--env-arg", "stake=3"
    assert tennis("train", *game, "--out", "run", "--teams", "odd;even", *flags(BRIEF))[0] == 0
    assert tennis_lab.open_run("run").summary["kept"] == "latest"
    assert not Path("run/best.pt").exists()
    assert json.loads(tennis("evaluate", "run", *game, "--json")[1])["mean"] == 1.5
    assert "Give that as env" in refusal("evaluate", "run")
    assert "cannot be drawn" in refusal("watch", "run", *game, "--out", "play.gif")


def test_the_teams_of_two_runs_are_pitted_against_each_other(rivals, tennis):
    first, second = map(tennis_lab.load, rivals)
    paths = [os.fspath(run) for run in rivals]
    assert not (rivals[0].folder / "best.pt").exists()
    for given in (paths, [f"agent_*={paths[1]}", paths[0]]):
        match = tennis_lab.load(given)
        owners = zip(match.actors, (first, second, second), strict=True)
        assert all((x[0].weight == y.actors[n][0].weight).all() for n, (x, y) in enumerate(owners))
        assert [len(player.networks) for player in match.players] == [1, 2, 2]
        assert match.sides[0] != match.sides[1] == match.sides[2]
    assert "adversary_reached" in tennis("evaluate", *paths, "--episodes", 10)[1]


def test_deceptions_figures_are_the_true_distances():
    env = tennis_lab.make_env(DECEPTION)
    env.reset()
    figures, world = env.step(np.zeros((1, 3, 5))).figures_of(0), env.copies[0].unwrapped.world
    gaps = [np.linalg.norm(x.state.p_pos - x.goal_a.state.p_pos) for x in world.agents]
    assert figures["adversary_distance"] == approx(gaps[0], abs=1e-5)
    assert figures["agents_distance"] == approx(min(gaps[1:]), abs=1e-5)


def test_a_weight_file_cannot_choose_what_is_imported(rivals, refusal):
    content = torch.load(rivals[0].folder / "latest.pt", weights_only=True)
    for label in ("this", "this:Game-v0", f"{DECEPTION}(render_mode='human')"):
        torch.save(content | {"env": label}, "odd.pt")
        assert "Give that as env" in refusal("evaluate", "odd.pt")
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--share-groups *", "cannot share weights"),
        ("--share-weights --teams *", "cannot share weights"),
        ("--teams agent_*;agent_0", "two groups"),
        ("--share-groups agent_*;agent_0", "two groups"),
        ("--share-groups agent_* --ddpg-agents agent_0", "one algorithm"),
        ("--ddpg-agents enemy", "adversary_0, agent_0, agent_1"),
        ("--ensemble 11", "line-ups"),
        ("--ensemble 2 --prioritised", "prioritised"),
        ("--env-arg colour=red", "colour"),
        ("--env-arg N", "NAME=VALUE"),
        ("--env mpe2.simple_nothing_v1", "cannot be imported"),
        ("--env simple_spread_v4", "mpe2.simple_spread_v4"),
        ("--env json", "no parallel_env"),
        ("--env tennis --env-arg N=3", "no options"),
    ],
)
def test_mistakes_are_refused_before_training(refusal, arguments, reason):
    assert reason in refusal("train", "--env", DECEPTION, *arguments.split())
    assert not Path("runs").exists()


def test_a_match_must_cast_every_agent(rivals, refusal):
    assert "adversary_0" in refusal("evaluate", f"agent_*={rivals[0].folder}")
    assert "different games" in refusal("evaluate", rivals[0].folder, "tennis")


@pytest.mark.parametrize("continuous", [True, False])
def test_a_game_plays_the_same_without_pettingzoos_checks(continuous):
    ours = tennis_lab.make_env(f"{DECEPTION}(continuous_actions={continuous})")
    theirs = simple_adversary_v3.parallel_env(continuous_actions=continuous)
    ours.reset()
    for env in (ours.copies[0], theirs):
        env.reset(seed=1)
    for actions in np.random.default_rng(0).uniform(-1, 1, (24, 1, 3, 5)).astype(np.float32):
        native = (actions[0] + 1) / 2 if continuous else actions[0].argmax(axis=1)
        rewards = theirs.step(dict(zip(theirs.agents, native, strict=True)))[1]
        assert ours.step(actions).rewards[0] == approx(list(rewards.values()), abs=1e-5)
