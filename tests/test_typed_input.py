"""What people type is understood, or refused by name."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tennis_lab
from tennis_agents import Config
from tennis_lab.recipes.catalogue import RECIPES, find_recipe, plan_run
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.studies.plan import idle_everywhere, make_variants
from tennis_lab.studies.search_space import read_space


@pytest.fixture
def planned(tennis, monkeypatch):
    """The variants that a study command would run."""

    def stop(variants):
        raise StopIteration(variants)

    def run(*arguments):
        with pytest.raises(StopIteration) as stopped:
            tennis("study", *arguments)
        return [variant.recipe.learner for variant in stopped.value.value]

    monkeypatch.setattr("tennis_lab.studies.runner.announce", stop)
    return run


@pytest.mark.parametrize(
    ("recipe", "idle", "cure"),
    [
        ("fast", {"priority_exponent": 0.3}, {"prioritised": True}),
        ("fast", {"target_noise_limit": 0.1}, {"target_noise": 0.2}),
        ("fast", {"orthogonal_scale": 2}, {"initial_weights": "orthogonal"}),
        ("dqn", {"soft_update": 0.5}, {"target_update": "soft"}),
        ("dqn", {"atoms": 11}, {"distributional": True}),
        ("rainbow", {"epsilon_end": 0.3}, {"noisy": False}),
    ],
)
def test_a_setting_without_effect_is_named(recipe, idle, cure):
    env = "tennis" if recipe == "fast" else "banana"
    assert plan_run(env, recipe, idle).without_effect.keys() == idle.keys()
    assert not plan_run(env, recipe, idle | cure).without_effect
    (name,) = cure
    vary = {name: [cure[name], RECIPES[recipe].settings[name]]}
    assert not idle_everywhere([x.recipe for x in make_variants(env, recipe, idle, vary, {}, 1)])


@pytest.mark.parametrize(
    ("env", "recipe", "idle", "beside"),
    [
        ("tennis", "ippo", {"critic_state": "global"}, {}),
        ("banana", "mappo", {"initial_sigma": 0.1, "action_penalty": 1.0}, {}),
        ("tennis", "mappo", {"entropy_bonus": 0.5}, {}),
        ("tennis", "mappo", {"lr_decay_steps": 5}, {"lr_end": None}),
        ("banana", "mappo", {"reward_sharing": 0.5}, {}),
        ("banana", "qmix", {"td_lambda": 0.9}, {"sequence_steps": 1}),
    ],
)
def test_idle_settings_of_mappo_and_qmix_are_named(env, recipe, idle, beside):
    assert plan_run(env, recipe, idle | beside).without_effect.keys() == idle.keys()
    other = env if beside else "banana" if "entropy_bonus" in idle else "tennis"
    assert not plan_run(other, recipe.replace("ippo", "mappo"), idle).without_effect


def test_setting_one_is_an_error_unless_a_config_brought_its_default(refusal):
    for command in ("train", "study"):
        line = refusal(command, "--priority-exponent", 0.3)
        assert "priority_exponent has no effect without prioritised." in line
    assert "without test_every" in refusal("train", "--test-episodes", 3)
    assert not plan_run(
        "tennis", None, {"target_score": 1, "stop_when_solved": False}
    ).without_effect
    assert not plan_run("tennis", "fast", {"config": Config(noise="gaussian")}).without_effect


def test_a_value_that_a_config_gives_is_not_said_to_be_the_recipes():
    assert "discount=0.97" in plan_run("tennis", "fast", {}).notices[0]
    assert not plan_run("tennis", "fast", {"config": Config(discount=0.97)}).notices


def test_noise_has_no_effect_on_discrete_actions(refusal, monkeypatch):
    assert "discrete actions" in refusal("train", "--env", "particles.simple_tag", "--noise-end", 0)
    monkeypatch.setattr(Recipe, "without_effect", {})
    settings = {
        "env": "particles.simple_tag",
        "max_steps": 1600,
        "warmup_steps": 0,
        "progress": False,
    }
    usual, noisy = (tennis_lab.train(**settings, noise_start=x).episodes for x in (0.1, 5))
    assert usual.equals(noisy)


def test_vary_twice_takes_both_and_flags_override_a_file(planned):
    both = planned("--vary", "n_steps=1,2", "--vary", "N-STEPS=5")
    assert [each.n_steps for each in both] == [1, 2, 5]
    Path("a.toml").write_text("gamma = 0.5\nbatch-size = 9\n[vary]\nn_steps = [1, 2]")
    found = planned("a.toml", "--n-steps", 7, "--vary", "discount=0.1,0.2", "--batch-size", 8)
    assert [(x.n_steps, x.discount, x.batch_size) for x in found] == [(7, 0.1, 8), (7, 0.2, 8)]


def test_the_courses_names_are_accepted(planned):
    Path("course.toml").write_text("base = 'MADDPG'\nBATCH_SIZE = 7\nTAU = 0.5\nLR_CRITIC = 0.25")
    (own,) = planned("--recipe", "course.toml", "--GAMMA", 0.5, "--lr_actor", 0.125)
    values = own.batch_size, own.soft_update, own.critic_lr, own.discount, own.actor_lr
    assert values == (7, 0.5, 0.25, 0.5, 0.125) and not own.share_weights
    assert find_recipe("MADDPG").name == "maddpg"


def test_log_may_be_text():
    space = {"n_steps": {"low": 1, "high": 5, "log": "false"}}
    assert read_space(space, RECIPES["fast"])["n_steps"].log is False


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("study --n-steps 2 --vary n_steps=1,3", "n_steps is varied, and is also set"),
        ("study --seeds 1,000-1,009", "without a thousands separator"),
        ("study --vary warmup_steps=1,000", "without a thousands separator"),
        ("train --actor-hidden 1,024", "without a thousands separator"),
        ("tune --search n_steps=1,2 --search n_steps=3,4", "names n_steps twice"),
        ("tune --search n_steps=1,2 --n-steps 3", "is searched, and is also set"),
        ("train --update-every 4", "updates_per_step"),
        ("train --lr 0.1", "actor_lr and critic_lr"),
        ("train --zebra 1", "None is like it"),
        ("train --threads 1e12", "at most 1,024"),
        ("train --evaluation-episodes 1e12", "at most 1,000,000"),
        ("train --updates-per-step 1e12", "at most 1,000,"),
        ("train --frames 1e12", "at most 1,000,"),
        ("train --episode-steps 1e12", "at most 1,000,000,000"),
        ("train --warmup-steps 1e30", "at most 1e+18"),
    ],
)
def test_a_command_is_refused_by_name(command, cause, refusal):
    assert cause in refusal(*command.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batch-size = 8\nbatch_size = 9", "are one setting"),
        ("[settings]\ngamma = 0.5\ndiscount = 0.9", "are one setting"),
        ("n_steps = 2\n[settings]\nn-steps = 3", "gives n_steps twice"),
        ("n_steps = 2\nprioritised = True", "`prioritised = True`. Write true and false in lower"),
        ("max_steps = None\n", '`max_steps = None`. Write "none"'),
        ("noise = \u201cou\u201d", "Use straight quotes"),
    ],
)
@pytest.mark.parametrize("command", ["train --recipe", "study"])
def test_a_file_is_refused_with_its_line(command, text, cause, refusal):
    Path("a.toml").write_text(text, "utf-8")
    assert cause in refusal(*command.split(), "a.toml")


def test_an_intact_file_of_another_kind_is_not_called_damaged(refusal):
    torch.save({"weight": torch.zeros(99)}, "old.pth", _use_new_zipfile_serialization=False)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("old.pth")
    np.savez("a.npz", weight=np.zeros(3))
    Path("a.pkl").write_bytes(pickle.dumps({"weight": [1.0]}))
    for name, cause in (("a.zip", "Unzip it"), ("a.npz", "NumPy"), ("a.pkl", "a pickle")):
        assert cause in refusal("evaluate", name)
    for name in ("a.zip", "a.pkl", "old.pth"):
        Path(name).write_bytes(Path(name).read_bytes()[:-9])
        assert "cut short" in refusal("evaluate", name)


def test_a_damaged_search_is_named(refusal):
    Path("search.db").write_text("no database" * 99)
    assert "search.db is damaged" in refusal("tune", "--search", "n_steps=1,2", "--out", ".")
