"""A run that has learnt nothing says so."""

import itertools
from functools import partial

import gymnasium
import made_up_games
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tennis_lab
from tennis_lab.envs.game import game_of
from tennis_lab.errors import SettingsError
from tennis_lab.recipes.catalogue import RECIPES, plan_run
from tennis_lab.training.assembly import make_learner
from tennis_lab.training.baselines import is_ahead
from tennis_lab.training.progress import Progress
from tennis_lab.training.remedies import remedies_for

SHORT = {"max_steps": 1600, "evaluation_episodes": 20, "tensorboard": False, "progress": False}
UNTRAINED = SHORT | {"warmup_steps": 10_000}


class Bandit(gymnasium.Env):
    """Episodes of one step. Choice 1 earns `prize` more than choice 0, beside some luck."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = self.prize * action + self.np_random.normal(0, 0.1)
        return np.ones(1, np.float32), reward, True, False, {}


class Costly(Bandit):
    """Every push costs, so keeping still beats random play."""

    action_space = Box(-1, 1, (1,))

    def step(self, action):
        return np.ones(1, np.float32), -float(action[0] ** 2), True, False, {}


class Signs(Bandit):
    """Naming the sign that is shown earns `prize`. The seed adds `luck`."""

    def __init__(self, prize=1.0, luck=0.0):
        self.prize, self.luck = prize, luck

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.bonus = self.np_random.integers(2), self.np_random.normal(0, self.luck)
        return np.float32([2 * self.sign - 1]), {}

    def step(self, action):
        if action:  # So that the next episode's luck depends on the play, unless it is seeded.
            self.np_random.random()
        reward = self.prize * (action == self.sign) + self.bonus
        return np.ones(1, np.float32), reward, True, False, {}


def test_a_run_that_has_learnt_nothing_says_so_and_what_to_try():
    run = tennis_lab.train(lambda: Bandit(prize=0), "dqn", out="run", **SHORT)
    found = run.summary["no_better_than"]
    assert (found["baseline"], found["episodes"]) == ("random play", 50)
    assert found["score"] == pytest.approx(0, abs=0.05)
    exploration = {"epsilon_decay_steps": 60_000}
    assert found["try"] == {"recipe": "discrete", **exploration, "frames": 4, "max_steps": 3200}
    said = repr(tennis_lab.open_run("run"))
    assert "no better than random play" in said and "recipe='discrete'" in said


def test_exploration_does_not_hide_what_was_learnt():
    run = tennis_lab.train(Signs, "dqn", epsilon_end=1.0, **SHORT)
    assert run.summary["mean_100"] < 0.7 < run.summary["best_evaluation"]
    assert run.summary["no_better_than"] is None and "no better" not in run.outcome()


def test_learning_to_keep_still_is_not_enough():
    run = tennis_lab.train(Costly, **UNTRAINED | {"noise_start": 0.1})
    found = run.summary["no_better_than"]
    assert "middle of its range" in found["baseline"] and found["score"] == 0


def test_learning_to_wait_is_not_enough():
    run = tennis_lab.train(lambda: Signs(prize=0), "dqn", **UNTRAINED)
    assert "before its first update" in run.outcome()
    run = tennis_lab.train(Bandit, "dqn", **SHORT)
    found = run.summary["no_better_than"]
    assert "usual value" in found["baseline"] and "first update" not in run.outcome()
    assert found["score"] == found["own_score"] == pytest.approx(1, abs=0.05)


def test_luck_that_the_seed_fixes_does_not_hide_what_was_learnt():
    learnt = tennis_lab.train(Signs, "dqn", **SHORT)
    lucky = partial(Signs, luck=30)
    run = tennis_lab.train(lucky, "dqn", start_from=learnt, **UNTRAINED)
    assert run.summary["no_better_than"] is None


@pytest.mark.parametrize(("prize", "scale"), [(0.001, 100), (1, 0.1), (1000, 1e-4)])
def test_a_default_recipe_learns_whatever_the_size_of_the_rewards(prize, scale, caplog):
    game = partial(Signs, prize)
    run = tennis_lab.train(game, out="run", **SHORT | {"max_steps": 4000})
    assert run.config["settings"]["reward_scale"] == scale
    assert run.summary["best_evaluation"] == pytest.approx(prize)
    assert ("so reward_scale is" in caplog.text) == (prize != 1)
    run = tennis_lab.train(game, out="run", resume=True, max_steps=4100, progress=False)
    assert run.config["settings"]["reward_scale"] == scale
    for given in (0.1, 3.0):
        assert plan_run(game, None, {"reward_scale": given}).learner.reward_scale == given


def test_rare_rewards_are_waited_for():
    class Rare(Bandit):
        def step(self, action):
            self.steps = getattr(self, "steps", 0) + 1
            return np.ones(1, np.float32), 1e-4 * (self.steps % 500 == 0), True, False, {}

    assert plan_run(Rare, None, {}).learner.reward_scale == 1000


def advice(game, recipe, changes, reward=1.0):
    plan = plan_run(game, recipe, {"max_steps": 100} | changes)
    progress = Progress(plan.game.spec, 1)
    progress.steps, progress.episodes = 100, 10
    return remedies_for(plan, progress, [0.0, reward, -reward])


@pytest.mark.parametrize("recipe", RECIPES)
def test_all_advice_is_accepted(recipe):
    followed = 0
    games = Bandit, Costly, "tennis", "banana", "reacher", "particles.simple_tag"
    for game, changes in itertools.product(map(game_of, games), ({}, {"recurrent": True})):
        changes = changes | {"buffer_size": 2000} if recipe not in ("mappo", "ippo") else changes
        try:
            plan = plan_run(game, recipe, changes)
            make_learner(plan, plan.game.spec, 0)
        except SettingsError:
            continue
        for name, value in advice(game, recipe, changes, reward=1e-4).items():
            given = {"recipe": recipe} | changes | {name: value}
            plan = plan_run(game, given.pop("recipe"), given)
            assert not plan.without_effect and name not in plan.idle
            make_learner(plan, plan.game.spec, 0)
            followed += 1
    assert followed


@pytest.mark.parametrize(
    ("game", "recipe", "reward", "scale"),
    [
        (Bandit, "discrete", 0.001, 100),
        (Costly, "continuous", 0.005, 10),
        (Bandit, "discrete", 1000, 1e-4),
        (Bandit, "discrete", 1, None),
        (Bandit, "discrete", 0, None),
        (Bandit, "mappo", 0.001, None),
        (Bandit, "iql", 0.001, None),
    ],
)
def test_the_advised_reward_scale_follows_the_rewards(game, recipe, reward, scale):
    assert advice(game, recipe, {}, reward).get("reward_scale") == scale


def test_the_advice_names_memory_and_the_budget_that_ran_out():
    found = advice(Bandit, "mappo", {"max_steps": 1000, "max_episodes": 10})
    assert (found["frames"], found["recurrent"], found["max_episodes"]) == (4, True, 20)
    assert "max_steps" not in found


def test_random_play_obeys_masks_in_every_space():
    """These games refuse an action outside its space or its mask."""
    for kind in range(4):
        run = tennis_lab.train(
            lambda kind=kind: made_up_games.parallel_env(kind, stake=0),
            "mappo",
            teams="*",
            **SHORT | {"max_steps": 320, "envs": 4},
        )
        assert run.summary["no_better_than"]["baseline"] == "random play"


@pytest.mark.parametrize("changes", [{"teams": "red;green"}, {"teams": "*", "max_steps": 200}])
def test_rivals_and_too_few_episodes_get_no_verdict(changes):
    run = tennis_lab.train(
        lambda: made_up_games.parallel_env(0, stake=0, count=2),
        "mappo",
        **SHORT | {"max_steps": 320, "envs": 4} | changes,
    )
    assert run.summary["no_better_than"] is None


def test_a_resumed_run_plays_as_if_there_had_been_no_comparison():
    settings = UNTRAINED | {"envs": 8, "max_steps": 2400}
    whole = tennis_lab.train(out="whole", **settings)
    half = tennis_lab.train(out="half", **settings | {"max_steps": 1200})
    assert half.summary["no_better_than"]
    resumed = tennis_lab.train(out="half", resume=True, max_steps=2400, progress=False)
    assert resumed.episodes.equals(whole.episodes)
    assert resumed.summary["no_better_than"] == whole.summary["no_better_than"]


def test_luck_is_seldom_taken_for_a_lead_and_a_real_one_is_found():
    rng = np.random.default_rng(0)
    lucky, real = (
        np.mean([is_ahead(rng.normal(gap, 1, 100), rng.normal(0, 1, count)) for _ in range(2000)])
        for gap, count in ((0, 10), (0.8, 50))
    )
    assert lucky < 0.025 and real > 0.95
