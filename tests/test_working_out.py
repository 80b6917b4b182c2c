"""Checkpoints whose forward pass, game or files must be worked out."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import shared
from pytest import approx
from torch import nn

import tennis_lab
from tennis_lab.errors import WeightsError

OBSERVATIONS = 3 * np.random.default_rng(0).standard_normal((20, 2, 24), np.float32)


def shipped_layers():
    layers = {}
    for number, stored in enumerate(list(tennis_lab.load("tennis").actors[0])[::2], 1):
        layer = layers[f"fc{number}"] = nn.Linear(*reversed(stored.shape))
        layer.load_state_dict(stored.state_dict())
    return layers


def save(name, **modules):
    Path(name).parent.mkdir(exist_ok=True)
    torch.save(nn.ModuleDict(modules).state_dict(), name)
    return name


def plays_as_shipped(policy):
    return policy(OBSERVATIONS) == approx(tennis_lab.load("tennis")(OBSERVATIONS), abs=1e-3)


@torch.no_grad()
def test_a_trained_norm_whose_statistics_never_moved_is_offered_after_its_activation():
    layers = shipped_layers()
    norm = nn.BatchNorm1d(width := layers["fc1"].out_features)
    norm.weight.copy_(torch.linspace(-2, 2, width).sign() * 1.5)
    norm.bias.fill_(1)
    layers["fc2"].weight /= norm.weight
    layers["fc2"].bias -= layers["fc2"].weight @ norm.bias
    path, true = save("a.pth", bn1=norm, **layers), "fc1,relu,bn1,fc2,relu,fc3,tanh"
    with pytest.raises(WeightsError, match=f"layers='fc1,bn1,relu,.*layers='{true}' got 2"):
        tennis_lab.load(path)
    assert plays_as_shipped(tennis_lab.load(path, layers=true))


@torch.no_grad()
def test_an_actor_that_sees_both_agents_beside_its_critic():
    first, second, last = shipped_layers().values()
    wide = nn.Linear(48, first.out_features)
    wide.weight.copy_(torch.cat([first.weight, 0 * first.weight], dim=1))
    wide.bias.copy_(first.bias)
    critic = {"critic_body": nn.Linear(52, 32), "fc_critic": nn.Linear(32, 1)}
    path = save("a.pth", actor_body=nn.Sequential(wide, second), **critic, fc_actor=last)
    true = "own_first,actor_body.0,relu,actor_body.1,relu,fc_actor,tanh"
    for layers in (None, true.removeprefix("own_first,")):
        with pytest.raises(WeightsError, match=f"layers='both,.*layers='{true}'"):
            tennis_lab.load(path, layers=layers)
    assert plays_as_shipped(tennis_lab.load(path, layers=true))


def test_an_actor_with_one_action_is_no_critic():
    run = tennis_lab.train(
        "MountainCarContinuous-v0", max_steps=8, evaluation_episodes=1, progress=False
    )
    (path,) = tennis_lab.export(run, out="out", format="state-dict")
    scores = [
        tennis_lab.evaluate(
            x, env="MountainCarContinuous-v0", episodes=2, layers="fc1,relu,fc2,relu,fc3,tanh"
        ).mean
        for x in (run, path)
    ]
    assert scores[0] == approx(scores[1], rel=1e-3)


@pytest.mark.parametrize(("game", "sizes"), [("banana", (37, 4)), ("reacher", (33, 4))])
def test_the_sizes_tell_the_game_and_a_slope_can_be_stated(game, sizes):
    path = save("a.pth", fc1=nn.Linear(sizes[0], 8), fc2=nn.Linear(8, sizes[1]))
    policy = tennis_lab.load(path, layers="fc1,leaky_relu:0.2,fc2")
    assert policy.actors[0][1].slope == 0.2
    assert tennis_lab.evaluate(policy, episodes=1, episode_steps=5).env == game
    with pytest.raises(WeightsError, match="slope"):
        tennis_lab.load(path, layers="fc1,leaky_relu:steep,fc2")


def test_a_folder_or_a_pattern_gives_its_actors_or_lists_them():
    def found(*sources):
        return tennis_lab.load(*sources, layers="fc1,tanh").source

    for name in ("actor_1", "actor_2", "actor_target_1", "actor_target_2"):
        save(f"clone/{name}.pth", fc1=nn.Linear(24, 2))
    save("clone/q_1.pth", fc1=nn.Linear(52, 1))
    pair = f"{Path('clone/actor_1.pth')} and {Path('clone/actor_2.pth')}"
    assert found("clone") == found("clone/*.pth") == found(*Path("clone").iterdir()) == pair
    assert found("clone/actor_2.pth", "clone/actor_1.pth").endswith("actor_1.pth")
    assert found("clone/actor_2.pth", "clone/q_1.pth") == str(Path("clone/actor_2.pth"))
    save("clone/solved.pth", fc1=nn.Linear(24, 2))
    with pytest.raises(WeightsError, match=r"2 sets of actors.*actor_2.pth; .*solved.pth"):
        found("clone")


AUTHORS_CLASS = """
import torch
from torch import nn

class Actor(nn.Module):
    def __init__(self, seed, n_actions, obs_dim, hidden_sizes, gain, use_bn=False, device="cuda"):
        super().__init__()
        self.gain, self.bn = gain, nn.BatchNorm1d(obs_dim) if use_bn else nn.Identity()
        self.a, self.b = nn.Linear(obs_dim, hidden_sizes[0]), nn.Linear(hidden_sizes[0], n_actions)
        self.to(device)

    def forward(self, x):
        mean = self.gain * self.b(self.a(self.bn(x)).sin())
        return mean.sum(-1), torch.distributions.Normal(mean, 1.0)
"""


def test_an_authors_class_gets_its_usual_arguments_and_is_asked_for_the_rest():
    Path("their_model.py").write_text(AUTHORS_CLASS)
    exec(AUTHORS_CLASS, names := {})
    actor = names["Actor"](0, 2, 24, [7], 0.5, True, "cpu").eval()
    torch.save(actor.state_dict(), "a.pth")
    with pytest.raises(WeightsError, match="needs a value for gain"):
        tennis_lab.load("a.pth", model="their_model.py:Actor")
    policy = tennis_lab.load("a.pth", model="their_model.py:Actor(gain=0.5)")
    expected = actor(torch.tensor(OBSERVATIONS[:, 0]))[1].mean.detach().numpy()
    assert policy(OBSERVATIONS)[:, 0] == approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "index", ["tennis/index", "tennis/harder", "tennis/misread", "banana/index"]
)
def test_a_published_checkpoint_is_read_rightly_or_its_true_reading_is_offered(index, caplog):
    game, name = index.split("/")
    folder, unaided = shared(game) / "weights", []
    for entry in json.loads((folder / f"{name}.json").read_text()):
        caplog.clear()
        try:
            tennis_lab.load(folder / entry["name"])
        except WeightsError as error:
            assert f"layers='{entry['layers']}'" in str(error)
        else:
            unaided.append(entry["name"])
            assert re.search(f" (as|is) (both,)?{entry['layers']}\\. ", caplog.text)
    assert len(unaided) >= {"tennis/index": 8, "tennis/misread": 1}.get(index, 3)


def test_a_class_beside_the_file_is_named_and_never_imported(caplog):
    save("clone/actor.pth", a=nn.Linear(24, 7), b=nn.Linear(7, 2))
    Path("clone/model.py").write_text(AUTHORS_CLASS + "open('imported', 'w')")
    tennis_lab.load("clone/actor.pth")
    assert repr(f"{Path('clone/model.py')}:Actor") in caplog.text and not Path("imported").exists()


@pytest.mark.parametrize("use", ["evaluate", "export", "start_from"])
def test_a_foreign_action_reaches_the_game_as_its_author_sent_it(use):
    first, last = nn.Linear(3, 4), nn.Linear(4, 1)
    nn.init.zeros_(last.weight), nn.init.constant_(last.bias, np.arctanh(0.25))
    path = save("a.pth", fc1=first, fc2=last)
    how, observation = {"env": "Pendulum-v1", "layers": "fc1,relu,fc2,tanh"}, np.ones(3, "f4")
    if use == "export":
        session = onnxruntime.InferenceSession(tennis_lab.export(path, out="out", **how)[0])
        torque = session.run(None, {"observations": observation[None]})[0][0]
    elif use == "start_from":
        torque = tennis_lab.train(start_from=path, max_steps=8, keep="latest", **how).policy.act(
            observation
        )
    else:
        torque = tennis_lab.load(path, **how).act(observation)
    assert torque == approx([0.25], abs=1e-5)
