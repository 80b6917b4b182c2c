"""A page says what ran, whatever the settings and the game."""

import pytest
from support import BRIEF

import tennis_agents as helper
import tennis_lab
from tennis_lab.display.document import Table
from tennis_lab.recipes.catalogue import plan_run

QUICK = {"max_steps": 64, "scoring_episodes": 2, "progress": False}
TAG, SPREAD = "particles.simple_tag", "particles.simple_spread"


@pytest.fixture(autouse=True)
def no_play(monkeypatch):
    monkeypatch.setattr("tennis_lab.reports.of_run._play", lambda *_: [])


def words_and_tables(source):
    blocks = tennis_lab.describe(source).blocks
    tables = [x.frame for x in blocks if isinstance(x, Table)]
    return " ".join(x for x in blocks if isinstance(x, str)), tables


@pytest.mark.parametrize(
    ("how", "said", "unsaid"),
    [
        (
            {"env": "mpe2.simple_spread_v4", "teams": "agent_0;agent_1;agent_2", "recipe": "mappo"},
            "networks of its own",
            "Teammates",
        ),
        ({"action_repeat": 4}, "count of such holds", None),
        ({"start_from": "tennis", "episode_steps": 20}, "the first 40,000 steps", None),
        ({"env": TAG}, "flat ends of softmax", "tanh"),
        ({"env": TAG}, "each has its own score", None),
        ({"env": SPREAD}, "score is the mean of the agents' returns", None),
        ({"env": "CartPole-v1"}, "pushes the cart", None),
        ({"recipe": "maddpg-warmup", "warmup_actions": "policy"}, "starts at 0.9", "at random"),
        ({"make_noise": lambda rng: helper.OUNoise(rng, 1.0)}, "my own noise", "Uhlenbeck"),
        ({"recipe": "maddpg", "ddpg_agents": "*"}, "independent DDPG", "centralised"),
        ({"recipe": "maddpg", "actor_lr_end": 0.01}, "actor's rate goes to 0.01", "fall"),
        ({"recipe": "mappo"}, "a sigma that starts at", None),
    ],
)
def test_a_runs_sentences_follow_what_ran(how, said, unsaid):
    text, _ = words_and_tables(tennis_lab.train(**QUICK | how))
    assert said in text and (unsaid is None or unsaid not in text)


@pytest.mark.parametrize("normalise", [True, False])
def test_a_long_networks_rows_add_up_and_show_only_a_normaliser_that_works(normalise):
    run = tennis_lab.train(actor_hidden=[8] * 32, normalise_observations=normalise, **QUICK)
    text, (actor, *_) = words_and_tables(run)
    total = sum(int(x.replace(",", "") or 0) for x in actor["Parameters"])
    assert total == 200 + 31 * 72 + 18 and f"{total:,} parameters" in text
    assert actor["Layer"].str.contains("subtract").any() == normalise


@pytest.mark.parametrize(
    ("env", "recipe", "idle"),
    [
        (SPREAD, None, {"noise_episodes": 1, "noise_scale_decay": 0.9}),
        ("Pendulum-v1", "td3", {"centralised_critic": False, "share_weights": True}),
        ("Pendulum-v1", "td3", {"other_actions": "policy", "same_initial_weights": True}),
        ("CartPole-v1", "mappo", {"centralised_critic": False, "share_weights": False}),
    ],
)
def test_settings_that_a_game_leaves_idle_are_named(env, recipe, idle):
    assert plan_run(env, recipe, idle).without_effect.keys() == idle.keys()


def test_teams_that_share_within_themselves_may_draw_batches_of_their_own():
    both = {"share_weights": True, "batch_per_agent": True}
    assert not plan_run(TAG, "maddpg", both).without_effect
    assert [*plan_run("tennis", "maddpg", both).without_effect] == ["batch_per_agent"]


def test_a_study_shows_only_settings_with_an_effect_and_says_who_sampled():
    how = QUICK | {"seeds": 1, "workers": 1, "envs": BRIEF["envs"], "max_steps": 400}
    study = tennis_lab.study(
        env=SPREAD, recipes=["spread", "qmix"], scored_actions="sampled", **how
    )
    text, tables = words_and_tables(study)
    shown = {name for table in tables if "Setting" in table for name in table["Setting"]}
    assert {"discount", "mixer"} <= shown and not {"noise", "memory_steps"} & shown
    assert "Some weights are scored by drawing" in text and "without exploration noise" not in text
