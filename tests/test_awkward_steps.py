"""Steps whose effects reach past one call. Each program must give the same on both engines."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.distributions import Normal
from torch.testing import assert_close

from tennis_lab.graphs.engine import Engine, replayed

PROGRAMS = {}


def program(is_replayed):
    def add(function):
        PROGRAMS[function.__name__] = function, is_replayed
        return function

    return add


def learn(network, optimiser, x):
    optimiser.zero_grad()
    network(x).square().mean().backward()
    optimiser.step()


@program(is_replayed=True)
def gradients_gathered_over_calls(network, batches):
    optimiser = optim.Adam(network.parameters(), 0.01)

    @replayed
    def step(x, is_last):
        network(x).square().mean().backward()
        if is_last:
            optimiser.step()
            optimiser.zero_grad()

    return [step(x, i % 3 == 2) for i, x in enumerate(batches)]


@program(is_replayed=True)
def gradients_cleared_for_a_layer_that_gets_none(network, batches):
    optimiser = optim.SGD(network.parameters(), 0.1)

    @replayed
    def step(layer, x):
        optimiser.zero_grad()
        layer(x).square().mean().backward()

    for number, x in enumerate(batches):
        step(network[2 * (number % 2)], x)
        optimiser.step()


@program(is_replayed=True)
def a_step_that_only_clears(network, batches):
    optimiser, clear = optim.SGD(network.parameters(), 0.1), replayed(lambda: network.zero_grad())
    for x in batches:
        clear()
        network(x).square().mean().backward()
        optimiser.step()


@program(is_replayed=True)
def two_steps_of_each_optimiser_in_a_call(network, batches):
    for kind in (optim.Adam, optim.Adagrad, optim.Adamax):
        own = kind(network.parameters(), 0.05)
        step = replayed(lambda x, own=own: [learn(network, own, x) for _ in range(2)])
        for x in batches[:2]:
            step(x)


@program(is_replayed=False)
def an_optimiser_made_in_the_step(network, batches):
    step = replayed(lambda x: learn(network, optim.Adam(network.parameters(), 0.05), x))
    return list(map(step, batches))


@program(is_replayed=False)
def a_rate_that_is_changed_and_put_back(network, batches):
    optimiser = optim.SGD(network.parameters(), 0.1)

    @replayed
    def step(x):
        rate = (group := optimiser.param_groups[0])["lr"]
        group["lr"] = rate / 10
        learn(network, optimiser, x)
        group["lr"] = rate

    return list(map(step, batches))


@program(is_replayed=True)
def a_rate_that_is_a_tensor(network, batches):
    optimiser = optim.Adam(network.parameters(), rate := torch.tensor(0.1))
    step = replayed(lambda x: (rate.copy_(x[0, 0].abs() / 10), learn(network, optimiser, x))[1])
    return list(map(step, batches))


@program(is_replayed=True)
def a_bad_batch_that_is_skipped(network, batches):
    step = replayed(lambda x: Normal(network(x), 1.0).log_prob(x).mean().backward())
    for x in batches:
        step(x)
        with pytest.raises(ValueError, match=r"value|parameter"):
            step(x * torch.nan)
    return [each.grad for each in network.parameters()]


@program(is_replayed=False)
def an_error_that_the_step_catches(network, batches):
    @replayed
    def step(x):
        try:
            return torch.linalg.cholesky(x[0, 0] * torch.eye(2))
        except RuntimeError:
            return torch.eye(2)

    return list(map(step, batches))


@program(is_replayed=True)
def a_constant_mask(network, batches):
    @replayed
    def step(x):
        x = x.clone()
        x[:, torch.tensor([False, False, True, False])] = -9
        return x

    return list(map(step, batches))


@program(is_replayed=True)
def factories_that_read_or_write_tensors(network, batches):
    @replayed
    def step(x):
        nn.init.eye_(network[0].weight)
        return torch.linspace(x.min(), x.max(), 5)

    return [(step(x), network[0].weight.data.add_(1).clone()) for x in batches]


@program(is_replayed=False)
def values_that_pass_by_the_dispatcher(network, batches):
    array = np.zeros(4, np.float32)
    steps = [
        replayed(lambda x: torch.tensor(x.aminmax())),
        replayed(lambda x: x.tensor_split(x[0].argmax()[None])[0].sum()),
        replayed(lambda x: torch.as_tensor(array).add_(x[0]).clone()),
    ]
    return [step(x) for x in [0 * batches[0], *batches] for step in steps], array


@program(is_replayed=True)
def a_generator_of_its_own(network, batches):
    generator = torch.Generator().manual_seed(1)
    return list(map(replayed(lambda x: torch.poisson(5 * x.abs(), generator)), batches))


@program(is_replayed=True)
def an_attribute_of_a_function(network, batches):
    def penalty(x):
        return penalty.weight * x

    step = replayed(lambda x: penalty(x))
    return [step(x) for penalty.weight, x in zip((1.0, 2.0, 3.0), batches, strict=False)]


@program(is_replayed=True)
def a_replaced_item_of_a_parameter_list(network, batches):
    weights = nn.ParameterList([torch.ones(4)])
    step = replayed(lambda x: (x * weights[0]).detach())
    return [step(x) for weights[0], x in zip(batches[:3], batches, strict=False)]


@program(is_replayed=False)
def results_that_share_memory(network, batches):
    whole, part = replayed(lambda x: (y := F.relu(x), y[0]))(batches[0])
    return whole.add_(1), part


@program(is_replayed=True)
def a_backward_pass_through_overwritten_weights(network, batches):
    halve = replayed(torch.no_grad()(lambda: network[2].weight.mul_(0.5).sum()))
    halve()
    loss = network(batches[0]).sum()
    halve()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_engines_give_the_same(name):
    (function, is_replayed), found = PROGRAMS[name], []
    for mode in ("torch", "auto"):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        with Engine(mode) as engine:
            found.append((function(network, list(torch.randn(9, 6, 4))), network.state_dict()))
    assert_close(found[1], found[0], rtol=1e-3, atol=1e-4)
    assert bool(engine.replays) == is_replayed != bool(engine.as_written)
