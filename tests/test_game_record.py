"""A run keeps its game, its solving score belongs to the registered game, and teams are known."""

import random
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pytest import approx

import tennis_lab
from tennis_lab.envs.game import game_of
from tennis_lab.errors import RunFolderError, SettingsError, WeightsError
from unityagents import UnityEnvironment, UnityEnvironmentException

QUICK = {"max_steps": 200, "envs": 2, "evaluation_episodes": 2, "progress": False}


def cartpole(**options):
    return gymnasium.make("CartPole-v1", **options)


def heavy():
    env = cartpole()
    env.unwrapped.gravity = 20.0
    return env


def idle(observations):
    return np.zeros((*observations.shape[:2], 2))


@pytest.mark.parametrize(
    ("env", "steps", "expected"),
    [
        ("CartPole-v1", None, 475),
        ("CartPole-v1", 500, 475),
        (cartpole, None, 475),
        (
            lambda: wrappers.FrameStackObservation(wrappers.NormalizeReward(cartpole()), 2),
            None,
            475,
        ),
        ("tennis", 1001, 0.5),
        ("CartPole-v1", 600, None),
        ("MountainCar-v0", 50, None),
        ("MountainCar-v0(max_episode_steps=50)", None, None),
        ("CartPole-v1(sutton_barto_reward=True)", None, None),
        (partial(cartpole, max_episode_steps=900), None, None),
        (lambda: wrappers.TimeLimit(cartpole(), 20), None, None),
        (lambda: wrappers.TransformReward(cartpole(), lambda x: 50 * x), None, None),
        (heavy, None, None),
        ("tennis", 50, None),
        ("banana", 900, None),
        (partial(tennis_lab.parallel_env, episode_steps=50), None, None),
    ],
)
def test_only_the_registered_game_has_its_solving_score(env, steps, expected):
    assert tennis_lab.make_env(env, episode_steps=steps).spec.solved_at == expected


def test_a_cut_game_is_solved_only_at_the_users_own_score():
    settings = QUICK | {"episode_steps": 5, "max_steps": 800}
    assert not tennis_lab.train("MountainCar-v0", **settings).solved
    assert tennis_lab.train("MountainCar-v0", solved_at=-5, **settings).solved


def test_scores_are_in_the_games_own_rewards():
    run = tennis_lab.train(lambda: wrappers.NormalizeReward(cartpole()), **QUICK)
    for table in (run.episodes, tennis_lab.evaluate(run, episodes=5).episodes):
        assert table["score"].tolist() == table["steps"].tolist()


class Centred(gymnasium.ObservationWrapper):
    def __init__(self, env, rate):
        super().__init__(env)
        self.mean, self.rate = np.zeros(4, np.float32), rate

    def observation(self, observation):
        self.mean += self.rate * (observation - self.mean)
        return observation - self.mean


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, partial(Centred, rate=0.1)])
def test_running_statistics_are_refused_with_the_remedy(wrapper):
    with pytest.raises(SettingsError, match="normalise_observations"):
        tennis_lab.train(lambda: wrapper(cartpole()))
    assert game_of(lambda: Centred(cartpole(), 0)).spec.wrappers == ("Centred",)


def test_a_wrapped_game_is_asked_for_and_another_is_told_apart(caplog):
    def env():
        return wrappers.TransformObservation(cartpole(), np.negative, None)

    run = tennis_lab.train(env, out="run", **QUICK)
    with pytest.raises(WeightsError, match="from Python"):
        tennis_lab.evaluate("run")
    assert not tennis_lab.evaluate("run", env=env, episodes=2).other_game
    other = str(tennis_lab.evaluate(run, env="CartPole-v1", episodes=2))
    assert "TransformObservation" in other and "other observations" in other
    with pytest.raises(RunFolderError, match="another game"):
        tennis_lab.train(cartpole, out="run", resume=True, max_steps=400)


def test_starting_weights_bring_their_game():
    run = tennis_lab.train("Pendulum-v1(g=2.0)", episode_steps=7, out="first", **QUICK)
    after = tennis_lab.train(start_from=run.folder, **QUICK)
    assert after.config["env"] == "Pendulum-v1(g=2.0)" and set(after.episodes["steps"]) == {7}


class Dice(gymnasium.Env):
    observation_space, action_space, in_use = Box(0, 1, (1,)), Discrete(2), False

    def reset(self, seed=None, options=None):
        assert seed is None or 0 <= seed < 2**31
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), random.random() + np.random.random() + action, True, False, {}


def test_one_seed_fixes_an_evaluation_of_a_game_with_global_generators():
    before = random.getstate()
    first, again, other = (tennis_lab.evaluate(idle, env=Dice, seed=x).scores for x in (1, 1, 2))
    assert first == again != other and random.getstate() == before


class Rig(Dice):
    def __init__(self):
        assert not Rig.in_use
        Rig.in_use = True

    def close(self):
        Rig.in_use = False


def test_a_game_that_opens_once_is_trained_and_scored():
    run = tennis_lab.train(Rig, **QUICK | {"envs": 1, "evaluate_every": 50})
    assert run.summary["best_evaluation"] and len(tennis_lab.evaluate(run).scores) == 100
    with pytest.raises(SettingsError, match="envs=1"):
        tennis_lab.train(Rig)


def test_one_object_is_no_factory():
    game = Dice()
    for env in (lambda: game, lambda: wrappers.TimeLimit(game, 5)):
        with pytest.raises(SettingsError, match="same object"):
            tennis_lab.train(env, **QUICK | {"envs": 1})
    with pytest.raises(SettingsError, match="already made"):
        tennis_lab.train(game)


def test_a_path_that_names_two_games_is_refused():
    with pytest.raises(UnityEnvironmentException, match="both Reacher and Tennis"):
        UnityEnvironment("Tennis_Linux/Reacher.x86_64")
    with pytest.raises(SettingsError, match="both Reacher and Tennis"):
        tennis_lab.train("Tennis_Linux/Reacher.x86_64")
    UnityEnvironment("tennis/Reacher.x86_64").close()


class Trio(ParallelEnv):
    """One step, whose rewards `pay` gives from the actions and the count of episodes."""

    possible_agents = ("a", "b", "c")

    def __init__(self, pay):
        self.pay, self.played = pay, 0

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.played = list(self.possible_agents), self.played + 1
        return dict.fromkeys(self.agents, np.ones(1)), {}

    def step(self, actions):
        rewards = dict(zip(self.agents, self.pay(*actions.values(), self.played), strict=True))
        return (
            dict.fromkeys(self.agents, np.ones(1)),
            rewards,
            dict.fromkeys(self.agents, True),
            {},
            {},
        )


PAYS = {
    "together": lambda a, b, c, n: [a + b + c] * 3,
    "in turn": lambda a, b, c, n: (a + b + c) * np.eye(3)[n % 3],
    "zero-sum": lambda a, b, c, n: [a - b, b - c, c - a],
    "nothing": lambda a, b, c, n: [0, 0, 0],
}


@pytest.mark.parametrize("recipe", ["mappo", "navigation"])
@pytest.mark.parametrize(
    ("pay", "teams", "networks", "kept", "rivals"),
    [
        ("together", None, 1, "best", []),
        ("in turn", None, 3, "best", []),
        ("in turn", "*", 1, "best", []),
        ("nothing", None, 3, "best", []),
        ("zero-sum", None, 3, "latest", ["a", "b", "c"]),
        ("together", "a,b", 2, "latest", ["a,b", "c"]),
    ],
)
def test_weights_are_shared_only_inside_a_team(recipe, pay, teams, networks, kept, rivals):
    run = tennis_lab.train(partial(Trio, PAYS[pay]), recipe, teams=teams, **QUICK)
    assert len({actor[0].weight.sum().item() for actor in run.policy.actors}) == networks
    assert (run.summary["kept"], list(run.summary["team_returns"])) == (kept, rivals)


def test_sharing_stops_when_the_rewards_turn_out_to_differ():
    game = partial(Trio, lambda a, b, c, n: [1, 1, 1 + (n > 2100)])
    with pytest.raises(SettingsError, match=r"episode 2,10\d they differ.*teams='a;b;c'"):
        tennis_lab.train(game, "mappo", **QUICK | {"envs": 1, "max_steps": 2200})


def test_an_export_samples_as_the_policy_does():
    run = tennis_lab.train(
        Dice, "mappo", scored_actions="sampled", rollout_steps=40, lr=0.01, **QUICK
    )
    rows = np.zeros((20_000, 1), np.float32)
    share = run.policy(rows[:, None])[:, 0, 1].mean()
    for sample, expected in ((None, share), (False, 1)):
        path = tennis_lab.export(run, out=f"{sample}", format="onnx", sample=sample)[0]
        values, choices = onnxruntime.InferenceSession(path).run(None, {"observations": rows})[:2]
        assert (values.argmax(1) == choices[:, 0]).all() and choices.mean() == approx(
            expected, abs=0.02
        )
    assert 0.5 < share < 0.97


def test_an_export_that_acts_otherwise_is_not_written(monkeypatch, tmp_path):
    run = tennis_lab.train("Pendulum-v1", **QUICK)
    monkeypatch.setattr("tennis_lab.policies.player.Player.own_action", lambda _, x: x + 0.1)
    with pytest.raises(tennis_lab.errors.TennisError, match="nothing was written"):
        tennis_lab.export(run, out="out")
    assert not (tmp_path / "out").exists()


def test_a_limit_that_the_game_is_given_anew_counts_and_a_solving_score_is_not_inherited():
    run = tennis_lab.train("mpe2.simple_v3", episode_steps=10, solved_at=-999, **QUICK)
    longer = tennis_lab.evaluate(run, env="mpe2.simple_v3(max_cycles=60)", episodes=1)
    assert longer.episodes["steps"].item() == 60 and "from 10 to 60" in longer.other_game
    assert tennis_lab.train(start_from=run, episode_steps=20, **QUICK).summary["solved_at"] is None


def test_a_batched_factory_keeps_its_own_rewards_when_it_is_cut():
    def env(count, seed):
        return tennis_lab.make_env(lambda: wrappers.NormalizeReward(cartpole()), count, seed)

    assert set(tennis_lab.evaluate(idle, env=env, episode_steps=5, episodes=20).scores) == {5}


def test_teammates_with_other_bounds_get_graphs_of_their_own():
    class Uneven(Trio):
        def action_space(self, agent):
            return Box(*np.float32([[0, -5], [5, 0]] if agent == "a" else [[-5, 0], [0, 5]]))

    run = tennis_lab.train(partial(Uneven, lambda *_: [1] * 3), "mappo", **QUICK)
    own = run.policy.act(dict.fromkeys("abc", np.ones(1)))
    for name, path in zip("abc", tennis_lab.export(run, out="out"), strict=True):
        found = onnxruntime.InferenceSession(path).run(
            None, {"observations": np.ones((1, 1), "f4")}
        )
        assert found[0][0] == approx(own[name], abs=1e-4)


def test_a_foreign_actor_joins_a_run_by_name():
    class Dials(Trio):
        def action_space(self, agent):
            return Box(0, 10, (1,))

    env = partial(Dials, lambda a, b, c, n: [a.item(), b.item(), c.item()])
    run = tennis_lab.train(env, teams="c;a,b", **QUICK)
    torch.save({"fc.weight": torch.zeros(1, 1), "fc.bias": torch.ones(1)}, "one.pth")
    mixed = tennis_lab.load("b=one.pth", run, layers="fc")
    assert mixed.act(dict.fromkeys("abc", np.ones(1)))["b"] == approx(1)
    assert tennis_lab.evaluate("one.pth", run, layers="fc", episodes=1).returns["c"] == approx(1)
