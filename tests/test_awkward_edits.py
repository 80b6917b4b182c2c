"""Edits that a graph could get wrong. Each gives the same weights and effects on both engines."""

import contextlib
import io
import math
import random
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from support import BRIEF, extended, keeping_latest
from torch import nn, optim
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close

import tennis_agents as helper
import tennis_lab
from tennis_agents import MADDPG, Config
from tennis_lab.errors import SettingsError
from tennis_lab.graphs import engine as engines
from tennis_lab.graphs.engine import Engine, replayed
from tennis_lab.learners.parts import Parts
from tennis_lab.process import seeded

CONFIG = Config((8,), (8,), batch_size=8, warmup_steps=0, updates_per_step=1 / 8)
FACTOR = 1.0


class Edited(MADDPG):
    """Whatever `edit` gives scales the targets, in the middle of the critics' step."""

    shared = 1.0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.number, self.log, self.table = 1.0, [], {"deep": [{"x": 1.0}]}
        self.tensor, self.array, self.slotted = torch.ones(1), np.ones(1), Slotted()
        self.counter, self.module = iter(range(99)), nn.Linear(1, 1, bias=False)
        nn.init.ones_(self.module.weight)

    @property
    def doubled(self):
        return 2 * self.number

    def values_and_targets(self, *arguments):
        values, targets = super().values_and_targets(*arguments)
        return values, targets * self.edit()

    def edit(self):
        return 1.0


class Slotted:
    __slots__ = ("x",)

    def __init__(self):
        self.x = 1.0

    def __call__(self):
        return self.x


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return FACTOR * gradient


def with_closure():
    value = 1.0

    def change(new):
        nonlocal value
        value = new
        return SimpleNamespace(remove=lambda: change(1.0))

    return lambda self: value, lambda self: change(3.0)


def counting(self):
    self.number += 1
    return 1 / self.number


def storing(self):
    self.tensor = torch.rand(1)
    return self.tensor


def importing(self):
    import time

    return float(time.time() > 0)


def printing(self):
    print("hello")
    return 1.0


def actor(self):
    return self.networks[0].actor


def critic(self):
    return self.networks[0].critics[0]


def optimiser(self):
    return self.networks[0].critic_optimiser


def set_global(_):
    globals()["FACTOR"] = -2.0


def replace_last_layer(self):
    self.networks[0].target_critics[0].layers[-1] = nn.Linear(8, 1).requires_grad_(False)


def replace_data(self):
    critic(self).layers[0].weight.data = torch.randn(8, 8)


def transpose_data(self):
    critic(self).layers[0].weight.data = critic(self).layers[0].weight.data.T


def reverse_in_backward(self):
    critic(self).forward = lambda *x: Reversed.apply(helper.Critic.forward(critic(self), *x))


def hook_counting(register):
    return lambda self: register(self)(lambda *_: self.log.append(1))


def patched(owner, name, value):
    (patch := mock.patch.object(owner, name, value)).start()
    return SimpleNamespace(remove=patch.stop)


def setter(name, value):
    return lambda self: setattr(self, name, value)


# Each is (edit, what happens between two updates half way through).
STATE = {
    "an attribute": (lambda self: self.number, setter("number", 3.0)),
    "a property": (lambda self: self.doubled, setter("number", 3.0)),
    "a class attribute": (lambda self: self.shared, lambda self: setattr(type(self), "shared", 3)),
    "one hidden by the instance's": (lambda self: self.shared, setter("shared", 3.0)),
    "a method hidden by the instance's": (None, setter("edit", lambda: 3.0)),
    "a global": (lambda self: FACTOR, set_global),
    "a module's global": (lambda self: helper.FACTOR, lambda self: setattr(helper, "FACTOR", 3.0)),
    "a closure": with_closure(),
    "a nested container": (
        lambda self: self.table["deep"][0]["x"],
        lambda self: self.table["deep"][0].update(x=3.0),
    ),
    "a list's length": (lambda self: 1 + len(self.log), lambda self: self.log.append(0)),
    "a slot": (lambda self: self.slotted(), lambda self: setattr(self.slotted, "x", 3.0)),
    "an array in place": (lambda self: float(self.array[0]), lambda self: self.array.fill(3)),
    "a tensor in place": (lambda self: self.tensor, lambda self: self.tensor.fill_(3)),
    "a tensor replaced": (lambda self: self.tensor, setter("tensor", torch.full([1], 3.0))),
    "a tensor resized": (
        lambda self: self.tensor.sum(),
        lambda self: self.tensor.resize_(900).fill_(0.01),
    ),
    "pure mathematics": (lambda self: math.cos(self.number) * np.sqrt(2), setter("number", 3.0)),
    "the config": (
        None,
        lambda self: setattr(self, "config", replace(self.config, soft_update=0.5)),
    ),
    "PyTorch patched": (
        None,
        lambda self: patched(nn.functional, "relu", nn.functional.silu),
    ),
    "a layer replaced": (None, replace_last_layer),
    "an activation replaced": (None, lambda self: critic(self).layers.__setitem__(1, nn.Tanh())),
    "a layer added": (None, lambda self: critic(self).layers.append(nn.Sigmoid())),
    "a weight's data replaced": (None, replace_data),
    "a weight's data transposed": (None, transpose_data),
    "a layer frozen": (None, lambda self: critic(self).layers[0].requires_grad_(False)),
    "a module's mode": (
        lambda self: 1.0 if self.module.training else 3.0,
        lambda self: self.module.eval(),
    ),
    "a parametrisation": (
        None,
        lambda self: nn.utils.parametrize.register_parametrization(
            critic(self).layers[0], "bias", nn.Tanh()
        ),
    ),
    "a learning rate": (None, lambda self: optimiser(self).param_groups[0].update(lr=0.05)),
    "a learning rate that is read": (
        lambda self: 100 * optimiser(self).param_groups[0]["lr"],
        lambda self: optimiser(self).param_groups[0].update(lr=0.05),
    ),
    "betas": (None, lambda self: optimiser(self).param_groups[0].update(betas=(0.1, 0.5))),
    "an optimiser's state cleared": (None, lambda self: optimiser(self).state.clear()),
    "an optimiser replaced": (
        None,
        lambda self: setattr(
            self.networks[0], "critic_optimiser", optim.SGD(critic(self).parameters(), 0.001)
        ),
    ),
    "gradients that accumulate": (
        None,
        lambda self: setattr(optimiser(self), "zero_grad", lambda: None),
    ),
    "a pure hook": (None, lambda self: critic(self).register_forward_hook(lambda *x: 3 * x[2])),
    "a pure hook on a gradient": (
        None,
        lambda self: critic(self).layers[0].bias.register_hook(lambda x: -x),
    ),
    "a backward of one's own": (None, lambda self: (reverse_in_backward(self), set_global(self))),
    "PyTorch's random numbers": (lambda self: torch.rand(()), lambda self: torch.manual_seed(5)),
    "a tensor that counts": (
        lambda self: 1 / self.tensor.add_(1),
        lambda self: self.tensor.zero_(),
    ),
}
# Each is (edit, what happens half way through, the reason that is given).
EFFECTS = {
    "a counter": (counting, None, "changes number"),
    "a log": (lambda self: self.log.append(1) or 1, None, "changes log"),
    "a tensor that is kept": (storing, None, "changes tensor"),
    "a print": (printing, None, "calls print"),
    "NumPy's generator": (lambda self: self.rng.random(), None, "Generator"),
    "NumPy's global generator": (lambda self: np.random.rand(), None, "rand"),
    "Python's generator": (lambda self: random.uniform(0, 1), None, "Random"),
    "seeding": (lambda self: torch.manual_seed(1) and torch.rand(()), None, "manual_seed"),
    "an iterator": (lambda self: 1 / (1 + next(self.counter)), None, "iterator"),
    "an import": (importing, None, "imports"),
    "getattr": (lambda self: getattr(self, "num" + "ber"), setter("number", 3.0), "getattr"),
    "__dict__": (lambda self: self.__dict__["number"], setter("number", 3.0), "__dict__"),
    "a branch on a value": (
        lambda self: 1.0 if torch.rand(()) > 0.5 else 3.0,
        None,
        "Python value",
    ),
    "item": (lambda self: torch.rand(()).item(), None, "Python value"),
    "tolist": (lambda self: torch.rand(1).tolist()[0], None, "Python value"),
    "numpy": (lambda self: float(torch.rand(1).numpy()[0]), None, "Python value"),
    "formatting": (lambda self: float(f"{torch.rand(()):.2f}"), None, "Python value"),
    "a tensor of tensors": (lambda self: torch.tensor([torch.rand(())]), None, "other tensors"),
    "a mask": (lambda self: (x := torch.rand(9))[x > 0.5].sum(), None, "shape depends"),
    "a schedule by the step": (lambda self: 1 / self.updates, None, "reads updates"),
    "a forward hook": (None, hook_counting(lambda self: critic(self).register_forward_hook), "log"),
    "a backward hook": (
        None,
        hook_counting(lambda self: critic(self).layers[-1].register_full_backward_hook),
        "",
    ),
    "a gradient's hook": (
        None,
        hook_counting(lambda self: critic(self).layers[0].bias.register_hook),
        "log",
    ),
    "an optimiser's hook": (
        None,
        hook_counting(lambda self: optimiser(self).register_step_pre_hook),
        "log",
    ),
    "a global hook": (None, hook_counting(lambda self: register_optimizer_step_post_hook), "log"),
}


def outcome(mode, edit, meddle, **parts):
    kind = type("Own", (Edited,), {"edit": edit} if edit else {})
    rng, globals()["FACTOR"], helper.FACTOR = np.random.default_rng(0), 1.0, 1.0
    with seeded(0), Engine(mode) as engine, contextlib.redirect_stdout(io.StringIO()) as printed:
        agents = extended([3, 3], [1, 1], CONFIG, parts=Parts(kind, **parts))
        for number, seen in enumerate(rng.standard_normal((20, 8, 2, 3))):
            if number == 10:
                handle = meddle and meddle(agents)
            agents.observe(seen, agents.act(seen), seen[..., 0], seen[::-1], seen[..., 1] > 1)
            agents.learn()
    del helper.FACTOR
    getattr(handle, "remove", lambda: None)()
    engine.tell_the_rest()
    weights = [list(x.parameters()) for x in agents.networks]
    return weights, (agents.log, agents.number, printed.getvalue())


def assert_alike(*arguments, **parts):
    expected, found = (outcome(mode, *arguments, **parts) for mode in ("torch", "auto"))
    assert_close(found[0], expected[0], rtol=1e-3, atol=2e-5)
    assert found[1] == expected[1]
    return expected[0]


@pytest.mark.parametrize("name", STATE)
def test_a_change_to_what_a_graph_has_read_is_followed(name, caplog):
    weights = assert_alike(*STATE[name])
    assert not caplog.text
    with pytest.raises(AssertionError):  # The change matters, so a stale graph would show.
        assert_close(outcome("torch", STATE[name][0], None)[0], weights, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("name", EFFECTS)
def test_an_effect_that_a_graph_cannot_repeat_runs_as_written(name, caplog):
    *edits, reason = EFFECTS[name]
    assert_alike(*edits)
    line = caplog.records[0].message
    assert "update_critics runs as written" in line and reason in line and " ms." in line
    assert ".py, line " in line and len(caplog.records) <= 2


def test_the_line_names_the_place_of_the_effect(caplog):
    outcome("auto", counting, None)
    assert f"test_awkward_edits.py, line {counting.__code__.co_firstlineno + 1}," in caplog.text


def test_the_compiled_engine_refuses_what_it_cannot_replay():
    with pytest.raises(SettingsError, match=r"cannot replay .*calls print"):
        outcome("compiled", printing, None)


def test_an_audit_finds_what_the_guards_cannot_see(monkeypatch, caplog):
    monkeypatch.setattr(engines, "FIRST_AUDIT", 5)
    step, inputs = replayed(lambda x: x.relu()), torch.linspace(-1, 1, 4)
    with Engine() as engine:
        step(inputs)
        monkeypatch.setattr(torch.Tensor, "relu", torch.Tensor.sin, raising=False)
        results = [step(inputs) for _ in range(6)]
    engine.tell_the_rest()
    assert torch.equal(results[-1], inputs.sin()) and "cannot be seen" in caplog.text


class RareTargets(MADDPG):
    def update_targets(self, agents):
        if self.updates % 10 == 0:
            super().update_targets(agents)


class Annealed(MADDPG):
    def next_actions(self, observations):
        return [x * (1 - 1 / self.updates) for x in super().next_actions(observations)]


class Counted(MADDPG):
    calls = 0

    def update_critics(self, agents, samples):
        self.calls += 1
        return super().update_critics(agents, samples._replace(rewards=samples.rewards.exp()))


@pytest.mark.parametrize("stop", [512, 544, 584, 640, 800])
@pytest.mark.parametrize("learner", [RareTargets, Annealed, Counted])
def test_a_mixed_run_resumes_exactly_wherever_it_stops(learner, stop):
    train = partial(tennis_lab.train, learner=learner, progress=False)
    settings = keeping_latest(BRIEF) | {"max_steps": 1000}
    half = train(**settings | {"max_steps": stop})
    runs = train(**settings), train(out=half, resume=True, max_steps=1000)
    assert [run.summary["engine"] for run in runs] == ["mixed"] * 2
    first, second = (run.policy(np.ones((2, 24))) for run in runs)
    assert (first == second).all()


def test_the_steps_inside_one_that_runs_as_written_are_replayed(caplog):
    tennis_lab.train(learner=RareTargets, progress=False, **BRIEF)
    (line,) = (x.message for x in caplog.records if "as written" in x.message)
    assert "reads updates, which keeps changing" in line and "still replayed" in line
