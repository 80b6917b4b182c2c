"""The engine against PyTorch, as a compiler is tested: each operation, and random programs."""

import copy
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.testing import assert_close

from tennis_lab.graphs.engine import Engine, replayed
from tennis_lab.graphs.recording import Recording


def through_torch(engine):
    """How many of the recorded operations have no kernel."""
    graphs = [graph for step in engine.steps.values() for _, graph in step.graphs]
    return sum(callable(x.kernel) for each in graphs for x in each.recording.code.instructions)


def both_ways(function, make_arguments, calls=3, **tolerances):
    """Holds each call's results to PyTorch's, and gives the engine."""
    step, engine = replayed(function), Engine("compiled")
    for seed in range(calls):
        found = []
        for call in (function, step):
            torch.manual_seed(seed)
            with engine:
                found.append((call(*make_arguments()), torch.rand(1)))
        assert_close(
            found[1], found[0], equal_nan=True, **{"rtol": 1e-4, "atol": 1e-5} | tolerances
        )
    assert engine.replays == calls and len(engine.steps[function].graphs) == 1
    return engine


def with_gradients(function):
    def step(*inputs):
        leaves = [x.clone().requires_grad_() for x in inputs]
        result = function(*leaves)
        weights = torch.linspace(-1, 2, result.numel()).view(result.shape)
        gradients = torch.autograd.grad((result * weights).sum(), leaves, allow_unused=True)
        return result.detach(), gradients

    return step


def places(x):
    return x.detach().argmax(1, keepdim=True)


ACTIVATIONS = {
    name: getattr(F, name)
    for name in [
        "relu",
        "relu6",
        "leaky_relu",
        "elu",
        "selu",
        "gelu",
        "silu",
        "mish",
        "softplus",
        "tanh",
        "sigmoid",
    ]
}
WITH_KERNELS = {
    "arithmetic": lambda x, y: (2 - x) * y / (y * y + 1) - 3 / (x.abs() + 1) + -x,
    "powers": lambda x, y: x**2 + y**3 + (x.abs() + 1).sqrt() + (y * y + 1).rsqrt(),
    "exp and log": lambda x, y: (x.exp() + y.abs()).log(),
    "clamps": lambda x, y: x.clamp(-1, 0.5) + y.clamp(min=0) + x.clamp_max(0.2),
    "extremes": lambda x, y: torch.maximum(x, y) + torch.min(x, 2 * y),
    "choosing": lambda x, y: torch.where((x > y) & ~(y <= 0), x, y).masked_fill(x < -1, 7),
    "sums": lambda x, y: x.sum(0) + y.mean(1, keepdim=True) + x.mean() + y.sum(),
    "largest": lambda x, y: x.amax(0) + y.amin(1, True) + x.max(1, True)[0] + y.min(0).values,
    "norm": lambda x, y: x.norm() + y.norm(dim=1),
    "products": lambda x, y: (x @ y.T) @ x + (x.T @ y)[0] + (x @ y[0])[:, None],
    "linear": lambda x, y: F.linear(x.expand(3, -1, -1).contiguous(), y, y[:, 0]),
    "joining": lambda x, y: torch.cat([torch.stack([x, y], -1).flatten(1), x[:, ::2]], 1),
    "slices": lambda x, y: x[:, -1:] * y[-1] + x.T.chunk(2)[0].sum(),
    "listed places": lambda x, y: (
        y[0, 0] * x.detach()[:, [2, 0]].index_put([torch.tensor([-1])], x.detach()[0, :2])
    ),
    "gather": lambda x, y: x.gather(1, places(y)),
    "scatter": lambda x, y: x.scatter_add(1, places(y), y[:, :1]).scatter(1, places(x), 1.0),
    "in place": lambda x, y: x.clone().mul_(y).add_(x, alpha=2).lerp_(y, 0.3).relu_(),
    "softmax": lambda x, y: x.softmax(1) + y.log_softmax(0),
    "layer norm": lambda x, y: F.layer_norm(x, x.shape[1:], y[0], y[-1]) + F.layer_norm(y, y.shape),
    "batch norm": lambda x, y: F.batch_norm(x, None, None, y.sum(0), y.mean(0), training=True),
    "prelu": lambda x, y: F.prelu(x, y[0]) + F.prelu(y, x[0, :1]),
    **{name: lambda x, y, f=function: f(3 * x) for name, function in ACTIVATIONS.items()},
    **{
        f"{name} {how}": partial(getattr(F, name), reduction=how)
        for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
        for how in ("none", "mean", "sum")
    },
}
THROUGH_TORCH = {
    "sin": lambda x, y: x.sin() * y.cumsum(1),
    "sort": lambda x, y: x.sort(1).values + y.topk(1, 0).values,
    "doubles": lambda x, y: (x.double() * y.double()).float(),
    "indexing": lambda x, y: x[torch.arange(len(x)), places(y)[:, 0]],
    "one hot": lambda x, y: x * F.one_hot(places(y)[:, 0], y.shape[1]),
    "cross entropy": lambda x, y: F.cross_entropy(x, places(y)[:, 0]),
    "random": lambda x, y: F.dropout(x, 0.3) + torch.randn_like(y.T).T + F.gumbel_softmax(y),
    "normal": lambda x, y: (d := torch.distributions.Normal(x, y.exp())).log_prob(d.rsample()),
    "categorical": lambda x, y: (d := torch.distributions.Categorical(logits=x)).log_prob(
        d.sample()
    ),
    "batched product": lambda x, y: torch.bmm(x[None], y.T[None]),
    "convolution": lambda x, y: F.conv1d(x[:, None], y[:, None, :2]),
    "whole numbers": lambda x, y: x * ((places(y) + 2**40 + 1) % 2),
    "odd power": lambda x, y: x.abs() ** 1.5 + 2**y + x.div(2, rounding_mode="floor"),
}


@pytest.mark.parametrize("shape", [(5, 3), (21, 70), (3, 1100)], ids=str)
@pytest.mark.parametrize("name", WITH_KERNELS | THROUGH_TORCH)
def test_an_operation_and_its_gradient(name, shape):
    function = with_gradients((WITH_KERNELS | THROUGH_TORCH)[name])
    # The second input lies column by column.
    inputs = lambda: (torch.randn(shape), torch.randn(shape[::-1]).T)  # noqa: E731
    engine = both_ways(function, inputs, atol=1e-5 * shape[1])
    assert bool(through_torch(engine)) == (name in THROUGH_TORCH)


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "log",
        "sqrt",
        "tanh",
        "sigmoid",
        "relu",
        "abs",
        "floor",
        "softplus",
        "softmax",
        "amax",
        "argmax",
        "clamp",
    ],
)
def test_the_whole_range_of_numbers(name):
    sizes = torch.cat([torch.logspace(-36, 38, 500), torch.linspace(0, 85, 500)])
    odd = torch.tensor([0, torch.inf, torch.nan, 1e-42])
    numbers = torch.cat([sizes, -sizes, odd, -odd]).view(-1, 2)
    options = {"softmax": [1], "amax": [1], "argmax": [1], "clamp": [-1, 1]}.get(name, [])
    function = F.softplus if name == "softplus" else getattr(torch, name)
    both_ways(lambda x: function(x, *options), lambda: [numbers], rtol=2e-6, atol=1e-37)


MOVES = [
    lambda x, y: x + y,
    lambda x, y: x * y.tanh(),
    lambda x, y: x - y.mean(0),
    lambda x, y: x / (1 + y.abs().sum(1, keepdim=True)),
    lambda x, y: x.T,
    lambda x, y: (x @ y).tanh(),
    lambda x, y: x.T @ y.T / 4,
    lambda x, y: torch.cat([x[:, 3:], y[:, :3]], 1),
    lambda x, y: torch.stack([x, y]).amin(0),
    lambda x, y: x.reshape(2, -1).T.reshape(x.shape),
    lambda x, y: x[:1].expand_as(y),
    lambda x, y: x.view(2, 3, 2, 3).permute(2, 1, 0, 3).reshape(6, 6) if x.is_contiguous() else y,
    lambda x, y: x.softmax(0) + y.sin(),
    lambda x, y: F.layer_norm(x + torch.eye(6), [6]),
    lambda x, y: x.index_select(0, torch.tensor([5, 0, 0, 2, 1, 1])),
    lambda x, y: x + torch.rand_like(y),
    lambda x, y: x.clone(),
]
WRITES = [
    lambda x, y: x.add_(y.clone()),
    lambda x, y: x[1:3].mul_(0.5),
    lambda x, y: x[:, 2].copy_(y[4].clone()),
    lambda x, y: x.T[0].zero_(),
    lambda x, y: x.clamp_(-1, 1),
    lambda x, y: x.cos_(),
    lambda x, y: x.T.normal_(),
    lambda x, y: x.__setitem__((slice(None), 0), 3.0),
]


@pytest.mark.parametrize("seed", range(150))
def test_a_random_program_with_views_and_writes(seed):
    draw = random.Random(seed)
    lines = [
        (draw.choice(MOVES + WRITES), draw.randrange(99), draw.randrange(99)) for _ in range(25)
    ]

    def program(state, *inputs):
        values = [state.weight.data, *inputs]
        for line, first, second in lines:
            x, y = values[first % len(values)], values[second % len(values)]
            if line in MOVES:
                values.append(line(x, y))
            elif 0 not in x.stride():
                line(x, y)
        return [x.clone() for x in values]

    found = []
    for step in (program, replayed(program)):
        torch.manual_seed(seed)
        state = nn.Linear(6, 6)
        with Engine("compiled"):
            for call in range(3):
                inputs = [torch.randn(6, 6), torch.randn(6, 12)[:, ::2]]
                inputs.append(inputs[0] if call == 2 else torch.randn(6, 6))
                found.append([step(state, *inputs), inputs, state.weight.detach().clone()])
    assert_close(found[3:], found[:3], rtol=1e-3, atol=1e-3)


LAYERS = [nn.ReLU, nn.Tanh, nn.GELU, nn.Mish, nn.ELU, nn.PReLU, nn.Softsign, nn.Dropout]
OPTIMISERS = {
    "Adam": optim.Adam,
    "fused Adam": partial(optim.Adam, fused=True, betas=(0.8, 0.9), weight_decay=0.1),
    "AdamW": partial(optim.AdamW, weight_decay=0.5),
    "RMSprop": optim.RMSprop,
    "RMSprop with momentum": partial(optim.RMSprop, momentum=0.5, weight_decay=0.1),
    "SGD": optim.SGD,
    "Nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
    "no kernel: dampened SGD": partial(optim.SGD, momentum=0.9, dampening=0.5),
    "no kernel: AMSGrad": partial(optim.Adam, amsgrad=True),
    "no kernel: NAdam": optim.NAdam,
    "no kernel: Adagrad": optim.Adagrad,
}


def learn(network, optimiser, inputs, targets):
    loss = F.mse_loss(network(inputs), targets)
    optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), 0.5)
    optimiser.step()
    return {"loss": loss.detach()}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_random_network_learns_alike_under_a_schedule(name, seed):
    draw, layers, width = random.Random(f"{name} {seed}"), [], 7
    torch.manual_seed(seed)
    for _ in range(draw.randint(1, 3)):
        norm = draw.choice([nn.Identity, nn.LayerNorm, nn.BatchNorm1d])
        # A bias before batch norm has a gradient of pure rounding, which Adam would blow up.
        layers.append(nn.Linear(width, width := draw.randint(5, 40), norm is not nn.BatchNorm1d))
        layers += [norm(width), draw.choice(LAYERS[:5] if seed else LAYERS)()]
    original, found = nn.Sequential(*layers, nn.Linear(width, 2)), []
    for step in (learn, replayed(learn)):
        network = copy.deepcopy(original)
        optimiser = OPTIMISERS[name](network.parameters(), lr=1e-3)
        optimiser.param_groups[0]["eps"] = 1e-4  # For the same reason.
        schedule = optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
        torch.manual_seed(seed)
        with Engine("compiled") as engine:
            for _ in range(12):
                loss = step(network, optimiser, torch.randn(16, 7), torch.randn(16, 2))
                schedule.step()
        gradients = [each.grad for each in network.parameters()]
        found.append([loss, network.state_dict(), gradients, optimiser.state_dict()["state"]])
    assert_close(found[1], found[0], rtol=1e-3, atol=1e-4)
    assert engine.replays == 12 and len(engine.steps[learn].graphs) <= 2
    assert not seed or bool(through_torch(engine)) == name.startswith("no kernel")


def test_errors_that_depend_on_values_are_still_raised():
    gather = replayed(lambda x, at: x.gather(0, at))
    normal = replayed(lambda x: torch.distributions.Normal(x, 1.0).entropy())
    with Engine("compiled"):
        gather(torch.ones(3), torch.tensor([2]))
        normal(torch.ones(3))
        with pytest.raises(IndexError, match="out of range"):
            gather(torch.ones(3), torch.tensor([3]))
        with pytest.raises(ValueError, match="distribution"):
            normal(torch.tensor([1, torch.nan, 1]))


def test_results_and_gradients_of_an_earlier_call_are_left_alone():
    network = nn.Linear(7, 2)
    optimiser, step, kept = optim.SGD(network.parameters(), 0.1), replayed(learn), []
    with Engine("compiled"):
        for _ in range(3):
            loss = step(network, optimiser, torch.randn(16, 7), torch.randn(16, 2))["loss"]
            kept += [(x, x.clone()) for x in (loss, network.weight.grad)]
    assert all(torch.equal(*pair) for pair in kept)


def test_recording_frees_each_result_when_the_step_has_done_with_it():
    def step(values):
        for _ in range(20):
            values = values + 1
        return values

    recording = Recording(step)
    result = recording.run(step, [torch.zeros(4)], {})
    assert result.tolist() == [20] * 4 and len(recording.calls) == 20
    assert sum(storage() is not None for storage, _ in recording.buffers.values()) == 2
