"""Course checkpoints, as people really save them, and their way out again."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional

import tennis_lab
from tennis_lab.errors import WeightsError

SEEN = 3 * np.random.default_rng(0).standard_normal((50, 2, 24), np.float32)
NORMED = "bn0,fc1,leaky_relu,bn1,fc2,ln,elu,fc3,tanh"


class CourseActor(nn.Module):
    def __init__(self, inputs=24, outputs=2, first=16, second=8):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(inputs, first), nn.Linear(first, second)
        self.fc3 = nn.Linear(second, outputs)

    def forward(self, x):
        return torch.tanh(self.fc3(self.fc2(self.fc1(x).relu()).relu()))


class NormedActor(CourseActor):
    def __init__(self):
        super().__init__()
        self.bn0, self.bn1, self.ln = (
            nn.BatchNorm1d(24, affine=False),
            nn.BatchNorm1d(16),
            nn.LayerNorm(8),
        )
        for parameter in (*self.bn1.parameters(), *self.ln.parameters()):
            nn.init.normal_(parameter)
        self(2 + 3 * torch.randn(20, 24))  # Moves the running statistics.

    def forward(self, x):
        x = self.bn1(functional.leaky_relu(self.fc1(self.bn0(x))))
        return torch.tanh(self.fc3(functional.elu(self.ln(self.fc2(x)))))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def actions(actor, agent):
    return approx(actor.eval()(torch.from_numpy(SEEN[:, agent])).detach().numpy(), abs=2e-5)


def saved(content, name="actor.pth", **options):
    torch.save(content, name, **options)
    return name


def prefixed(prefix, module):
    return {f"{prefix}.{name}": value for name, value in module.state_dict().items()}


CRITIC = CourseActor(52, 1)
WRAPPINGS = {
    "bare": lambda actor: actor.state_dict(),
    "in a list": lambda actor: [actor.state_dict()],
    "reordered": lambda actor: dict(reversed(actor.state_dict().items())),
    "double": lambda actor: {name: value.double() for name, value in actor.state_dict().items()},
    "data parallel": lambda actor: prefixed("module", actor),
    "unused batch norm": lambda actor: actor.state_dict() | prefixed("bn", nn.BatchNorm1d(16)),
    "one parent module": lambda actor: prefixed("actor", actor) | prefixed("critic", CRITIC),
    "whole training state": lambda actor: {
        "critic": CRITIC.state_dict(),
        "actor_target": CourseActor().state_dict(),
        "agent": {"actor_local": actor.state_dict()},
        "optimizer": torch.optim.Adam(actor.parameters()).state_dict(),
        "scores": [np.float64(0.5), np.int64(3), np.bool_(True), np.arange(4), np.ones(2, "f4")],
    },
}


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_one_file_plays_both_sides(wrapping, zipped, caplog):
    actor = CourseActor()
    policy = tennis_lab.load(
        saved(WRAPPINGS[wrapping](actor), _use_new_zipfile_serialization=zipped)
    )
    assert policy(SEEN)[:, 0] == actions(actor, 0) and policy(SEEN)[:, 1] == actions(actor, 1)
    assert "Assuming that actor.pth is" in caplog.text and "fc3,tanh" in caplog.text


def test_a_file_from_a_gpu_and_numpy_1():
    actor = CourseActor()
    path = Path(saved([actor.state_dict(), np.float64(1)], _use_new_zipfile_serialization=False))
    content = path.read_bytes().replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
    assert b"cuda:0" in content
    path.write_bytes(content.replace(b"numpy._core", b"numpy.core"))
    assert tennis_lab.load(path)(SEEN)[:, 0] == actions(actor, 0)


def test_two_actors_are_a_then_b():
    a, b = CourseActor(), CourseActor(first=5)
    for sources in (
        [saved(a.state_dict(), "a.pth"), saved(b.state_dict(), "b.pth")],
        [saved([{"actor": each.state_dict(), "critic": CRITIC.state_dict()} for each in (a, b)])],
    ):
        policy = tennis_lab.load(*sources)
        assert policy(SEEN)[:, 0] == actions(a, 0) and policy(SEEN)[:, 1] == actions(b, 1)


@pytest.mark.parametrize("ours", [0, 1])
def test_our_agent_partners_a_foreign_one(ours):
    theirs = NormedActor()
    sources = [saved(theirs.state_dict())]
    sources.insert(ours, "tennis")
    chosen = tennis_lab.load(*sources, layers=NORMED)(SEEN)
    assert chosen[:, ours] == approx(tennis_lab.load("tennis")(SEEN)[:, ours])
    assert chosen[:, 1 - ours] == actions(theirs, 1 - ours)


def test_layers_state_the_forward_pass_and_ignore_the_rest(caplog):
    actor = NormedActor()
    path = saved(actor.state_dict() | prefixed("spare", nn.Linear(3, 3)))
    assert tennis_lab.load(path, layers=NORMED.replace(",", ", "))(SEEN)[:, 0] == actions(actor, 0)
    assert not caplog.text


def test_layers_pick_the_actor_out_of_a_network_with_a_value_head():
    actor = CourseActor()
    path = saved(actor.state_dict() | prefixed("value", nn.Linear(8, 1)))
    policy = tennis_lab.load(path, layers="fc1,relu,fc2,relu,fc3,tanh")
    assert policy(SEEN)[:, 0] == actions(actor, 0)


def test_an_ambiguous_file_that_cannot_play_gets_no_score(refusal):
    assert "ambiguous" in refusal("evaluate", saved(NormedActor().state_dict()))


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ("fc1,rleu,fc2", "nearest is 'relu'"),
        ("fc1,fc3", "fc1 gives 16 numbers and fc3 takes 8"),
        ("tanh", "no linear"),
    ],
)
def test_wrong_layers_are_explained(refusal, layers, cause):
    assert cause in refusal("evaluate", saved(CourseActor().state_dict()), "--layers", layers)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CRITIC.state_dict(), "is a critic"),
        (CourseActor(19, 4).state_dict(), "another game"),
        (CourseActor().state_dict() | {"fc2.bias": torch.full((8,), torch.nan)}, "NaN"),
        (CourseActor(), "whole module"),
        ({"scores": [1, 2]}, "no state dict"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>", "web page"),
    ],
)
def test_the_wrong_file_is_refused_by_name(refusal, content, cause):
    if isinstance(content, bytes):
        Path("actor.pth").write_bytes(content)
    else:
        saved(content)
    assert cause in refusal("evaluate", "actor.pth", "--layers", "fc1,relu,fc2,relu,fc3,tanh")


def test_code_in_a_file_is_never_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    with pytest.raises(WeightsError, match="could run code"):
        tennis_lab.load(saved({"actor": CourseActor().state_dict(), "extra": Trap()}))
    assert not Path("sprung").exists()


@pytest.mark.parametrize("index", range(9))
def test_published_weights_score_as_the_rules_predict(reference, index):
    entry = json.loads((reference / "weights" / "index.json").read_text())[index]
    files = [reference / "weights" / name for name in entry["files"]]
    result = tennis_lab.evaluate(*files, layers=entry["layers"], episodes=600)
    assert result.mean == approx(entry["by_the_rules"], abs=0.25)


def onnx_actions(path, agent):
    return onnxruntime.InferenceSession(path).run(None, {"observations": SEEN[:, agent]})[0]


def test_exports_play_as_the_original_does(tennis, refusal, solved_run):
    assert tennis("export", solved_run.folder, "--out", "out")[0] == 0
    for agent in (0, 1):
        actor, expected = CourseActor(first=64, second=32), solved_run.policy(SEEN)[:, agent]
        actor.load_state_dict(torch.load(f"out/actor_{agent}.pth"))
        assert expected == actions(actor, agent)
        assert onnx_actions(f"out/actor_{agent}.onnx", agent) == approx(expected, abs=1e-4)
    assert "already exists" in refusal("export", "tennis", "--out", "out")


def test_unusual_actors_export_to_onnx_only(refusal):
    actor = NormedActor()
    path = saved(actor.state_dict())
    assert "--format onnx" in refusal(
        "export", path, "--layers", NORMED, "--out", "out", "--format", "state-dict"
    )
    assert {x.suffix for x in tennis_lab.export(path, layers=NORMED, out="out")} == {".onnx"}
    assert onnx_actions("out/actor_1.onnx", 1) == actions(actor, 1)


def test_batch_norm_folds_into_a_course_actor():
    path, layers = saved(NormedActor().state_dict()), "bn0,fc1,bn1,relu,fc2,relu,fc3,tanh"
    tennis_lab.export(path, layers=layers, out="out", format="state-dict")
    actor = CourseActor()
    actor.load_state_dict(torch.load("out/actor_0.pth"))
    assert tennis_lab.load(path, layers=layers)(SEEN)[:, 0] == actions(actor, 0)
