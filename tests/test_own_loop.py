"""Agents from the user's own loop play alike in every form, and `train` takes their settings."""

import numpy as np
import pytest
import torch
from own_code import Residual
from pytest import approx
from support import BRIEF, ROOT
from torch import nn

import tennis_agents
import tennis_lab
from tennis_agents import MADDPG, Config
from tennis_lab.errors import SettingsError, WeightsError

SEEN = np.random.default_rng(0).normal(2, 5, (20, 2, 24)).astype(np.float32)
SMALL = {"warmup_steps": 100, "batch_size": 16, "buffer_size": 500, "actor_lr": 0.01}
RUN = {name: x for name, x in BRIEF.items() if name != "warmup_steps"} | {"progress": False}


def play(agents, steps=12):
    env = tennis_lab.make_env("tennis", count=32)
    observations = env.reset()
    for _ in range(steps):
        step = env.step(actions := agents.act(observations))
        agents.observe(observations, actions, step.rewards, step.last_observations, step.terminated)
        agents.learn()
        observations = step.observations
    return agents


def saved(content, name="saved.pth"):
    torch.save(content, name)
    return name


FORMS = {
    "agents": lambda agents: agents,
    "actors()": lambda agents: agents.actors(),
    "live actors": lambda agents: [each.actor for each in agents.networks],
    "save": lambda agents: agents.save("agents.pt") or "agents.pt",
    "state_dict": lambda agents: saved(agents.state_dict()),
    "a file each": lambda agents: [
        saved(x.actor.state_dict(), f"{i}.pth") for i, x in enumerate(agents.networks)
    ],
    "a folder": lambda agents: (
        FORMS["a file each"](agents)
        and saved(agents.networks[0].critics.state_dict(), "critic.pth")
        and "."
    ),
    "Agents": lambda agents: agents.networks,
    "a state dict in memory": lambda agents: agents.state_dict(),
    "nested": lambda agents: saved({"episode": 3, "agents": agents.state_dict()}),
    "the last first, in doubles": lambda agents: saved(
        {f"actor_{i}": agents.actors()[i].double().state_dict() for i in (1, 0)}
    ),
    "a list": lambda agents: saved([actor.state_dict() for actor in agents.actors()]),
    "with critics": lambda agents: saved(
        {f"agent {i}": x.state_dict() for i, x in enumerate(agents.networks)}
    ),
}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_plays_and_is_exported_as_the_live_agents(form, shared):
    agents = play(MADDPG([24, 24], [2, 2], Config(**SMALL, share_weights=shared)))
    expected, given = agents.act(SEEN, explore=False), FORMS[form](agents)
    assert tennis_lab.load(given)(SEEN) == approx(expected, abs=1e-4)
    live = tennis_lab.evaluate(lambda x: agents.act(x, explore=False), episodes=10)
    assert tennis_lab.evaluate(given, episodes=10).scores == live.scores
    files = tennis_lab.export(given, out="out", format="state-dict")
    assert tennis_lab.load(files, layers="fc1,relu,fc2,relu,fc3,tanh")(SEEN) == approx(
        expected, abs=1e-4
    )


def test_live_agents_are_watched():
    assert "live MADDPG" in tennis_lab.watch(MADDPG([24, 24], [2, 2]), seconds=0.2).caption


def test_loaded_agents_go_on_exactly():
    original = play(MADDPG([24, 24], [2, 2], Config(**SMALL, target_noise=0.2, n_steps=3), seed=4))
    original.save("agents.pt")
    loaded = MADDPG.load("agents.pt")
    assert loaded.config == original.config
    assert (play(loaded).act(SEEN) == play(original).act(SEEN)).all()


def test_an_actor_takes_its_state_dict_as_in_the_course():
    agents, actor = (
        play(MADDPG([24, 24], [2, 2], Config(**SMALL))),
        tennis_agents.Actor(24, 2, (64, 64)),
    )
    actor.load_state_dict(torch.load(saved(agents.networks[1].actor.state_dict())))
    assert actor(torch.tensor(SEEN[:, 1])).detach() == approx(
        agents.act(SEEN, False)[:, 1], abs=1e-6
    )


def test_a_class_of_ones_own_is_asked_for():
    agents = play(MADDPG([24, 24], [2, 2], Config(**SMALL), make_actor=Residual))
    agents.save("agents.pt")
    with pytest.raises(WeightsError, match="your own class"):
        tennis_lab.load("agents.pt")
    for policy in (tennis_lab.load("agents.pt", model=Residual), tennis_lab.load(agents)):
        assert policy(SEEN) == approx(agents.act(SEEN, explore=False), abs=1e-4)


def test_weights_of_an_edited_actor_are_not_played_by_the_unedited_one():
    agents = MADDPG([24, 24], [2, 2], Config(**SMALL, share_weights=True))
    agents.networks[0].actor.layers[1] = nn.ELU()
    play(agents).save("agents.pt")
    with pytest.raises(WeightsError, match="does not compute what"):
        tennis_lab.load("agents.pt")
    stated = tennis_lab.load("agents.pt", layers="0,elu,2,relu,4,tanh")
    assert stated(SEEN) == approx(agents.act(SEEN, explore=False), abs=1e-4)


def test_agents_that_do_not_act_as_their_actors_are_refused():
    class Shy(MADDPG):
        def greedy_actions(self, observations):
            return super().greedy_actions(observations) - 0.1

    with pytest.raises(WeightsError, match="do not act as their actors"):
        tennis_lab.evaluate(Shy([24, 24], [2, 2]))


def test_a_loaded_actor_keeps_its_statistics_as_training_goes_on():
    trained = play(MADDPG([24, 24], [2, 2], Config(**SMALL)))
    fresh = MADDPG([24, 24], [2, 2])
    fresh.networks[0].actor.load_state_dict(trained.networks[0].actor.state_dict())
    play(fresh, steps=2)
    assert np.array_equal(fresh.act(SEEN, False)[:, 0], trained.act(SEEN, False)[:, 0])
    assert fresh.networks[1].actor.normaliser.mean.tolist() == fresh.normaliser.mean[1].tolist()


def test_snapshots_in_one_file_are_not_taken_for_the_two_players():
    best, last = (actor.state_dict() for actor in MADDPG([24, 24], [2, 2]).actors())
    with pytest.raises(WeightsError, match="do not say who plays where: best, last"):
        tennis_lab.load(saved({"best": best, "last": last}))


class Contrary(MADDPG):
    def choose(self, agent, actor, observations):
        return -actor(observations)


def test_a_saved_file_is_not_played_by_code_that_acts_otherwise():
    play(Contrary([24, 24], [2, 2], Config(**SMALL))).save("agents.pt")
    assert Contrary.load("agents.pt").steps == 12 * 32
    with pytest.raises(ValueError, match="had other code"):
        MADDPG.load("agents.pt")
    with pytest.raises(WeightsError, match="do not act as their actors do"):
        tennis_lab.load("agents.pt")


def test_an_edit_to_a_class_of_ones_own_is_noticed():
    class Clipping(Residual):
        def forward(self, observations):
            return super().forward(observations.clamp(-5, 5))

    agents = play(MADDPG([24, 24], [2, 2], Config(**SMALL), make_actor=Clipping))
    with pytest.raises(WeightsError, match="does not compute what"):
        tennis_lab.load(agents.networks[0].actor.state_dict(), model=Residual)


def test_numpy_numbers_among_the_settings_load_again():
    config = Config(actor_lr=np.float64(1e-4), actor_hidden=(np.int64(8),))
    MADDPG(np.array([24, 24]), np.array([2, 2]), config).save("agents.pt")
    assert MADDPG.load("agents.pt").config == Config(actor_lr=1e-4, actor_hidden=(8,))


@pytest.mark.parametrize("activation", [nn.Mish, nn.PReLU])
def test_critics_are_not_exported_through_other_code(activation, monkeypatch):
    def perceptron(sizes):
        return nn.Sequential(nn.Linear(*sizes[:2]), activation(), nn.Linear(sizes[1], sizes[-1]))

    with monkeypatch.context() as patch:
        patch.setattr(tennis_agents, "perceptron", perceptron)
        run = tennis_lab.train(**BRIEF | {"actor_hidden": [8], "critic_hidden": [8]})
        assert len(tennis_lab.export(run, out="then", format="onnx", critics=True)) == 4
    with pytest.raises(WeightsError, match="code has changed"):
        tennis_lab.export(run, out="now", format="onnx", critics=True)


def test_train_takes_the_helpers_config_whole(caplog):
    config = Config(**SMALL, discount=0.5)
    run = tennis_lab.train(config=config, n_steps=2, **RUN)
    for name, value in (vars(config) | {"n_steps": 2}).items():
        assert run.config["settings"][name] == (list(value) if type(value) is tuple else value)
    assert not caplog.text
    with pytest.raises(SettingsError, match="config must be like"):
        tennis_lab.train(config={"n_steps": 2})
    with pytest.raises(SettingsError, match="DQN"):
        tennis_lab.train("CartPole-v1", "dqn", config=config)


def test_a_recipe_says_which_values_of_config_it_replaces(caplog):
    tennis_lab.train(recipe="td3", env="Pendulum-v1", batch_size=7, **RUN | {"max_steps": 50})
    (line,) = caplog.messages
    assert "twin_critics=true" in line and "batch_size" not in line and "device" not in line


def test_the_helper_makes_no_private_call_to_pytorch():
    assert "torch._" not in (ROOT / "tennis_agents.py").read_text("utf-8")
