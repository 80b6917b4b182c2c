"""What a report needs to know of a run's learner, recorded while its classes are at hand."""

import copy
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.learners.base import Learner
from tennis_lab.policies.tracing import RESHAPES, calls_of
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.recipes.settings import FIELDS

LEARNER_FILE = "learner.json"
MOST_LAYERS = 60
NAMES = {"relu": "ReLU", "leaky_relu": "leaky ReLU", "elu": "ELU", "selu": "SELU", "gelu": "GELU"}
NAMES |= {"silu": "SiLU", "cat": "concatenate", "concat": "concatenate"}
NAMES |= {"gru": "GRU", "sub": "subtract", "mul": "multiply"}
SCALING = {"sub": "subtract the running mean", "mul": "divide by the standard deviation"}
UNLISTED = ("unsqueeze", "getitem")
Row = tuple[str, int | None, int, list[int]]  # An operation, its outputs and its parameters,
# and the earlier rows that it reads, counted from 1, where 0 is the inputs.


def _rows(network: nn.Module, inputs: list[Tensor], unlisted: Collection[str]) -> list[Row]:
    """What `forward` does to its inputs, so that functions such as tanh show beside modules."""
    results: list[tuple[Tensor, list[int]]] = [(x, [0]) for x in inputs]
    # A layer's parameters include those that only training uses, such as a noisy layer's sigmas.
    owners = {x: own for own in network.modules() for x in own.parameters(recurse=False)}
    scaling = {
        x for own in network.modules() if type(own).__name__ == "Scaling" for x in own.buffers()
    }
    counted: set[nn.Module] = set()
    rows: list[Row] = []
    for _, called, arguments, options, result in calls_of(network, *inputs)[0]:
        name, given = called.strip("_"), [*arguments, *options.values()]
        given = [x for each in given for x in (each if isinstance(each, list | tuple) else [each])]
        read = [next((own for y, own in results[::-1] if y is x), []) for x in given]
        if sources := sorted({row for each in read for row in each}):
            is_scaling = any(x in scaling for x in given if isinstance(x, Tensor))
            name = SCALING.get(name, name) if is_scaling else name
            if isinstance(result, Tensor) and name not in (*RESHAPES, *UNLISTED, *unlisted):
                layers = {owners[x] for x in given if isinstance(x, nn.Parameter)} - counted
                counted |= layers
                count = sum(x.numel() for own in layers for x in own.parameters(recurse=False))
                width = result[0].numel() if result.ndim else 1
                noisy = "noisy " * any("Noisy" in type(own).__name__ for own in layers)
                rows.append(
                    (noisy + NAMES.get(name, name.replace("_", " ")), width, count, sources)
                )
                sources = [len(rows)]
            outputs = result if isinstance(result, tuple | list) else [result]
            results += [(x, sources) for x in outputs if isinstance(x, Tensor)]
    for name, own in network.named_modules():
        if own not in counted and (count := sum(x.numel() for x in own.parameters(recurse=False))):
            rows.append((f"outside forward: {name or 'its own parameters'}", None, count, []))
    return rows


def _shortened(rows: list[Row]) -> list[Row]:
    rest = rows[MOST_LAYERS:]
    last: Row = f"{len(rest):,} more rows", None, sum(row[2] for row in rest), []
    return rows[:MOST_LAYERS] + [last] * bool(rest)


def _described(
    network: nn.Module, guesses: Sequence[Sequence[int]], unlisted: Collection[str] = ()
) -> dict[str, Any]:
    """Its operations on the first inputs that it takes, or failing that, its modules."""
    leaves = [x for x in network.modules() if not list(x.children())]
    inputs: Sequence[int] = []
    rows: list[Row] = [
        (str(x).partition("(\n")[0], None, sum(p.numel() for p in x.parameters()), [])
        for x in leaves
    ]
    for sizes in guesses:
        # A copy, since any `forward` may keep statistics. It may raise anything on wrong inputs.
        with suppress(Exception):
            given = [torch.zeros(2, size) for size in sizes]
            inputs, rows = sizes, _rows(copy.deepcopy(network).cpu(), given, unlisted)
            break
    described = {
        "class": type(network).__name__,
        "inputs": list(inputs),
        "layers": _shortened(rows),
    }
    return described | {"parameters": sum(x.numel() for x in network.parameters())}


def _modules_in(learner: object) -> Iterator[tuple[str, nn.Module]]:
    for name, value in getattr(learner, "__dict__", {}).items():
        if "target" not in name and isinstance(value, list | tuple | nn.ModuleList):
            yield from ((f"{name} {i}", x) for i, x in enumerate(value) if isinstance(x, nn.Module))
        elif "target" not in name and isinstance(value, nn.Module):
            yield name, value


def _guessed(networks: Mapping[str, nn.Module], spec: EnvSpec) -> dict[str, dict[str, Any]]:
    own = spec.observation_sizes[0], spec.action_sizes[0]
    joint = sum(spec.observation_sizes), sum(spec.action_sizes)
    guesses: list[Sequence[int]] = [
        x for each in (own, joint) for x in (each[:1], each, [sum(each)])
    ]
    guesses += [(joint[0], own[1]), (joint[0], own[1], own[1]), (own[0], *joint)]
    return {name: _described(network, guesses) for name, network in networks.items()}


def _record(found: dict[str, dict[str, Any]], spec: EnvSpec) -> dict[str, Any]:
    """Networks that are alike are listed once, with all their names."""
    kinds = [x for number, x in enumerate(found.values()) if x not in list(found.values())[:number]]
    return {
        "agents": [[x.name, x.observation_size, x.action_size, x.action_kind] for x in spec.agents],
        "networks": [
            {"names": [k for k, x in found.items() if x == kind]} | kind for kind in kinds
        ],
    }


def networks_record(networks: Mapping[str, nn.Module], spec: EnvSpec) -> dict[str, Any]:
    return _record(_guessed(networks, spec), spec)


def learner_record(learner: Learner, plan: Recipe, spec: EnvSpec) -> dict[str, Any]:
    documented = {
        name: vars(part).get("__doc__")
        for name, part in plan.parts.given.items()
        if inspect.isclass(part)
    }
    documented |= {name: x.__doc__ for name, x in plan.parts.given.items() if inspect.isfunction(x)}
    if (named := learner.named_networks()) is None:
        found = _guessed(dict(_modules_in(learner)), spec)
    else:
        unlisted = () if plan.settings.get("normalise_observations") else SCALING.values()
        found = {name: _described(x, [sizes], unlisted) for name, (x, sizes) in named.items()}
    for name, network in found.items():  # Its logits are taken from before that tanh.
        is_discrete = any(x.choices and x.name in name for x in spec.agents)
        if is_discrete and name.startswith("actor of") and network["layers"][-1][0] == "tanh":
            network["layers"][-1] = ("softmax", *network["layers"][-1][1:])
    return _record(found, spec) | {
        "docstrings": {name: inspect.cleandoc(text) for name, text in documented.items() if text},
        "meanings": {k: x.meaning for k, x in plan.fields.items() if FIELDS.get(k) != x},
    }
