"""The field's standard games as they come: spaces, masks, global state, and scores."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Sequence,
    Tuple,
    flatten,
)
from pettingzoo import ParallelEnv
from pytest import approx

import tennis_lab
from tennis_agents import Batch
from tennis_lab.envs.installed import present_name
from tennis_lab.errors import GameError, SettingsError, WeightsError
from tennis_lab.recipes.catalogue import plan_run
from tennis_lab.training.assembly import make_learner

PURSUIT = present_name("pettingzoo.sisl.pursuit_v0")
QUICK = {"max_steps": 400, "envs": 4, "evaluation_episodes": 5, "progress": False}
MIXED = Dict(
    b=Tuple([Discrete(3, start=1), MultiBinary(2)]), a=Box(0, 9, (2, 2)), c=MultiDiscrete([2, 3])
)


class Sampled(gymnasium.Env):
    """Shows random observations, and checks each action."""

    def __init__(self, observations=MIXED, actions=None):
        self.observation_space, self.action_space = (
            observations,
            actions or MultiDiscrete([2, 3], start=[5, 0]),
        )

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(np.sum(action)), True, False, {}


def test_the_flattening_is_gymnasiums_and_travels_with_the_weights():
    game = tennis_lab.make_env(Sampled)
    assert game.reset()[0, 0].tolist() == approx(flatten(MIXED, game.copies[0].shown).tolist())
    run = tennis_lab.train(Sampled, rollout_steps=64, lr=0.02, **QUICK)
    assert run.config["recipe"] == "mappo"
    torch.load(run.folder / "best.pt", weights_only=True)
    assert tennis_lab.load(run.folder).act(MIXED.sample()).tolist() == [6, 2]
    other = Dict(z=MIXED["a"], b=MIXED["b"], y=MIXED["c"])
    with pytest.raises(WeightsError, match="another layout"):
        tennis_lab.evaluate(run, env=lambda: Sampled(other))
    with pytest.raises(SettingsError, match="Use the recipe mappo"):
        tennis_lab.train(Sampled, recipe="maddpg")


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (Box(0, 255, (84, 84, 3), np.uint8), "limit is 4,096.*shrink"),
        (Sequence(Discrete(2)), "cannot flatten"),
    ],
)
def test_what_cannot_be_learnt_from_is_refused_with_a_remedy(space, cause):
    with pytest.raises(SettingsError, match=cause):
        tennis_lab.make_env(lambda: Sampled(space))


def test_a_turn_based_game_is_refused(refusal):
    assert "Turn-based" in refusal("train", "--env", "pettingzoo.classic.tictactoe_v3")


@pytest.mark.parametrize(
    ("env", "recipe", "agents"),
    [
        ("FrozenLake-v1", "tabular", 1),
        ("Blackjack-v1", "tabular", 1),
        ("MountainCar-v0", "discrete", 1),
        ("Pendulum-v1", "continuous", 1),
        ("mpe2.simple_reference_v3", "multi-agent", 2),
        ("mpe2.simple_reference_v3(continuous_actions=True)", "multi-continuous", 2),
        ("Foraging-8x8-2p-2f-v3", "mappo", 2),
        ("rware:rware-tiny-2ag-v2", "mappo", 2),
        (f"{PURSUIT}(n_pursuers=2, n_evaders=2)", "mappo", 2),
    ],
)
def test_standard_games_train_and_their_weights_name_them(env, recipe, agents):
    run = tennis_lab.train(env, episode_steps=10, **QUICK | {"max_steps": 40})
    result = tennis_lab.evaluate(run.folder, episodes=2, episode_steps=10)
    assert (run.config["recipe"], len(result.returns)) == (recipe, agents)


def test_foraging_scores_the_teams_total():
    rng = np.random.default_rng(0)
    result = tennis_lab.evaluate(
        lambda x: rng.random((len(x), 2, 6)), env="Foraging-5x5-2p-1f-v3", episodes=20
    )
    assert set(result.scores) == {0, 1}


class Masked(ParallelEnv):
    """Choice 0 earns 1, and is legal on even steps only. Choice 1 earns 0.2."""

    metadata = {"name": "masked"}  # noqa: RUF012
    state_space = Box(0, 10, (1,))

    def __init__(self, inside=False, agents=2):
        self.inside, self.possible_agents = inside, ["left", "right"][:agents]

    def observation_space(self, agent):
        plain = Box(0, 1, (1,))
        return (
            Dict(observation=plain, action_mask=Box(0, 1, (3,), np.int8)) if self.inside else plain
        )

    def action_space(self, agent):
        return Discrete(3)

    def state(self):
        return np.float32([self.time])

    def show(self):
        shown = {"action_mask": np.int8([self.time % 2 == 0, 1, 1])}
        observation = shown | {"observation": np.ones(1, "f4")} if self.inside else np.ones(1, "f4")
        return (
            dict.fromkeys(self.possible_agents, x)
            for x in (observation, {} if self.inside else shown)
        )

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return tuple(self.show())

    def step(self, actions):
        assert self.time % 2 == 0 or 0 not in actions.values()
        self.time += 1
        rewards = {agent: [1, 0.2, 0][action] for agent, action in actions.items()}
        over, (observations, infos) = dict.fromkeys(self.agents, self.time == 10), self.show()
        self.agents = [] if self.time == 10 else self.agents
        return observations, rewards, over, dict.fromkeys(over, False), infos


REPLAYING = {"warmup_steps": 200, "batch_size": 32, "updates_per_step": 0.25, "discount": 0.5}


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, REPLAYING | {"actor_lr": 3e-3}),
        (
            {"inside": True},
            REPLAYING | {"recipe": "multi-agent", "actor_lr": 3e-3, "frames": 2, "ensemble": 2},
        ),
        ({"agents": 1}, REPLAYING | {"recipe": "dqn", "lr": 3e-3}),
        (
            {"inside": True},
            {"rollout_steps": 128, "lr": 1e-2, "critic_state": "global", "discount": 0.5},
        ),
    ],
)
def test_every_learner_obeys_a_mask_and_finds_the_best_legal_play(options, settings):
    def game():
        return Masked(**options)

    run = tennis_lab.train(game, **QUICK | settings | {"max_steps": 2400, "keep": "best"})
    assert tennis_lab.evaluate(run.folder, env=game, episodes=3, sample=False).mean == approx(6)
    assert tennis_lab.evaluate(run.folder, env=game, episodes=10, epsilon=0.5).mean < 6


@pytest.mark.parametrize("recipe", ["dqn", "multi-agent"])
def test_a_target_takes_no_illegal_action(recipe, each_engine):
    def game():
        return Masked(agents=1)

    def errors(next_mask):
        agents = make_learner(
            plan_run(game, recipe, {"discount": 1}), tennis_lab.make_env(game).spec, 0
        ).agents
        seen, ones = np.ones((64, 1, 4), "f4"), np.ones((64, 1), "f4")
        after, actions = seen * np.float32([1, *next_mask]), seen[..., :3] * np.float32([1, 0, 0])
        network = agents.target if recipe == "dqn" else agents.networks[0].target_critics[0]
        with torch.no_grad():  # Only choice 2 is worth anything, and that is 100.
            for parameter in network.parameters():
                parameter.zero_()
            if recipe == "dqn":
                list(network.parameters())[-1][2] = 100
            else:
                for depth, layer in enumerate(network.layers[::2]):
                    layer.weight[0, 0 if depth else -1] = 1 if depth else 100
        return agents.update(
            Batch(seen, actions, 0 * ones, after, ones, ones, np.arange(64))
        ).td_errors

    assert errors([1, 1, 0]).max() < 5 and errors([0, 0, 1]).min() > 95


def test_an_illegal_choice_by_a_users_policy_is_named():
    with pytest.raises(GameError, match="mask forbids"):
        tennis_lab.evaluate(lambda x: np.tile([1, 0, 0], (len(x), 2, 1)), env=Masked, episodes=1)


def test_the_states_are_those_before_and_after_a_reset():
    game = tennis_lab.make_env(Masked, episode_steps=7)
    game.keep_states()
    game.reset()
    for _ in range(7):
        game.step(np.tile([0, 1, 0], (1, 2, 1)))
    assert [state.item() for state in game.states()] == [0, 7]


class Alternating(gymnasium.Env):
    """Only a change of action earns anything, and nothing shows the last one."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, seed=None, options=None):
        self.last, self.time = 0, 0
        return 0, {}

    def step(self, action):
        reward, self.last, self.time = float(action != self.last), action, self.time + 1
        return 0, reward, False, self.time == 10, {}


def test_sampling_is_chosen_where_the_likeliest_action_gets_stuck(caplog):
    settings = QUICK | {"recipe": "mappo", "max_steps": 1200, "evaluation_episodes": 50}
    run = tennis_lab.train(Alternating, **settings)
    result = tennis_lab.evaluate(run.folder, env=Alternating)
    assert (
        result.mean > 4
        and result.as_dict()["actions"] == run.summary["scored_actions"] == "sampled"
    )
    assert "far below" not in caplog.text
    assert tennis_lab.evaluate(run.folder, env=Alternating, sample=False).mean <= 1
    tennis_lab.train(Alternating, scored_actions="greedy", **settings)
    assert "far below" in caplog.text and "sample=True" in caplog.text
    with pytest.raises(SettingsError, match="nothing to sample"):
        tennis_lab.evaluate("tennis", sample=True)


def test_rivals_get_a_return_for_each_team_and_no_mean():
    run = tennis_lab.train("mpe2.simple_tag_v4", **QUICK)
    result = tennis_lab.evaluate(run, episodes=3)
    assert (
        list(result.team_returns) == list(run.summary["team_returns"]) == ["adversary_*", "agent_*"]
    )
    assert result.team_returns["agent_*"] == result.returns["agent_0"]
    assert "Mean score" not in str(result) and "team returns" in run.outcome()
    game = tennis_lab.train("pettingzoo.classic.rps_v2", **QUICK)
    assert sum(tennis_lab.evaluate(game, episodes=3).team_returns.values()) == 0
