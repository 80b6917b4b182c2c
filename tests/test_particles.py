"""The paper's four games, against recordings of its own code and against numbers worked by hand."""

import io
import json

import numpy as np
import pytest
from conftest import shared
from pettingzoo.test import parallel_api_test, parallel_seed_test
from PIL import Image

import tennis_lab
from tennis_lab.envs.particles import Particles
from tennis_lab.envs.particles.scenarios import SCENARIOS
from tennis_lab.envs.registry import make_env, source_of
from tennis_lab.errors import SettingsError

each_game = pytest.mark.parametrize("name", SCENARIOS)
STAY, RIGHT = np.eye(5)[:2]


@each_game
def test_the_recordings_are_followed_through_parallel_env(name):
    episodes = json.loads((shared("particles") / "recordings.json").read_bytes())["games"][name]
    env = tennis_lab.parallel_env(f"particles.{name}", continuous_actions=True)
    for episode in episodes:
        env.reset()
        first = env.game.place(episode["agents"], episode["landmarks"], episode["goal"])[0]
        for row, expected in zip(first, episode["observations"][0], strict=True):
            assert row[: len(expected)] == pytest.approx(expected, abs=1e-5)
        steps = zip(
            episode["actions"], episode["observations"][1:], episode["rewards"], strict=True
        )
        for actions, expected, expected_rewards in steps:
            observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
            found = np.concatenate(list(observations.values()))
            assert found == pytest.approx(np.concatenate(expected), abs=1e-4)
            assert list(rewards.values()) == pytest.approx(expected_rewards, abs=1e-4)
        assert not env.agents


@pytest.mark.parametrize(
    ("name", "first", "last", "margin"),
    [
        ("simple_speaker_listener", -82, -82, 6),
        ("simple_spread", -231, -231, 4),
        ("simple_adversary", -40, 7.1, 3),
        ("simple_tag", 3.0, -15.1, 1.5),
    ],
)
def test_random_play_earns_what_it_does_in_the_papers_code(name, first, last, margin):
    game, rng = Particles(name, 4000), np.random.default_rng(0)
    game.reset()
    choices = rng.integers(game.spec.action_sizes, size=(25, 4000, len(game.spec.agents)))
    returns = sum(game.step(actions).rewards for actions in np.eye(5)[choices]).mean(axis=0)
    assert returns[[0, -1]] == pytest.approx([first, last], abs=margin)


def test_an_action_moves_its_agent_in_the_same_step():
    game = Particles("simple_adversary")
    game.place([[0, 0], [1, 0], [-1, 1]], [[1, 0], [-1, 0]], goal=0)
    assert game.step([[RIGHT, STAY, STAY]]).rewards[0] == pytest.approx([-(0.95**2), 0.95, 0.95])


@pytest.mark.parametrize(
    ("name", "agents", "landmarks", "expected"),
    [
        (
            "simple_speaker_listener",
            [[0, 0], [0.5, 0]],
            [[0, 0], [0.5, 0.15], [1, 1]],
            {"distance": 0.15, "within_0.1": 0, "within_0.2": 1},
        ),
        (
            "simple_spread",
            [[0, 0], [1, 0], [-1, 0]],
            [[0, 0], [0, 0.25], [0, 0.5]],
            {"distance": 0.25, "within_0.1": 1 / 3, "within_0.3": 2 / 3, "collisions": 0},
        ),
        (
            "simple_adversary",
            [[0.5, 0], [1, 0.05], [-1, 0.35]],
            [[1, 0], [-1, 0]],
            {"agents_distance": 0.35, "agents_decoy_distance": 0.05, "adversary_nearer_goal": 0},
        ),
    ],
)
def test_an_episodes_metrics(name, agents, landmarks, expected):
    game = Particles(name, episode_steps=1)
    game.place(agents, landmarks, goal=1)
    metrics = game.step([[STAY] * len(agents)]).figures_of(0)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_touches_count_what_the_predators_earn():
    game, rng = Particles("simple_tag", 300), np.random.default_rng(0)
    game.reset()
    steps = [game.step(actions) for actions in np.eye(5)[rng.integers(5, size=(25, 300, 4))]]
    earned = sum(step.rewards[:, 0] for step in steps)
    assert earned.any() and (10 * steps[-1].figures["touches"] == earned).all()


@each_game
@pytest.mark.parametrize("continuous", [False, True])
def test_pettingzoo_accepts_each_game(name, continuous):
    def make():
        return tennis_lab.parallel_env(f"particles.{name}", continuous_actions=continuous)

    parallel_api_test(make(), 60)
    parallel_seed_test(make)


@each_game
def test_a_game_goes_on_exactly_from_its_state(name):
    first, second = Particles(name, 3, seed=1), Particles(name, 3, seed=2)
    actions = np.random.default_rng(0).random((40, 3, len(first.spec.agents), 5))
    first.reset()
    first.step(actions[0])
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for each in actions:
        assert np.array_equal(first.step(each).observations, second.step(each).observations)


def test_options_are_part_of_a_games_name():
    soft = "particles.simple_tag(continuous_actions=True)"
    assert make_env(soft).spec.name == soft and not make_env(soft).spec.discrete
    assert (
        source_of("Particles.simple_tag(continuous_actions=false)").label == "particles.simple_tag"
    )
    for name, cause in {
        "particles.simple_tag(N=4)": "has no option N. It takes: continuous_actions",
        "particles.simple_tag(continuous_actions='no')": "must be True or False",
        "particles.simple_tga": "particles.simple_tag",
        "tennis(net=2)": "takes no options",
    }.items():
        with pytest.raises(SettingsError, match=cause):
            make_env(name)


@each_game
@pytest.mark.parametrize("options", ["", "(continuous_actions=True)"])
def test_each_game_trains_scores_and_is_drawn_from_its_weights_alone(name, options):
    env = f"particles.{name}{options}"
    run = tennis_lab.train(env, max_steps=3200, warmup_steps=2000, progress=False)
    scored = tennis_lab.evaluate(run, episodes=20)
    assert scored.env == env and scored.figures.keys() <= set(run.episodes)
    assert bool(scored.team_returns) == SCENARIOS[name].competitive
    assert Image.open(io.BytesIO(tennis_lab.watch(run, seconds=0.5).gif)).n_frames > 1
