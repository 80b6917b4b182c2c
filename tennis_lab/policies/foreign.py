"""Actors out of other people's checkpoints, which hold tensors but not the forward pass."""

import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.errors import WeightsError, suggestion
from tennis_lab.policies.layers import ACTIVATIONS, WEIGHTED, Array, Layer, weighted_layer
from tennis_lab.policies.modules import Model, ModuleLayer, rebuilt

logger = logging.getLogger("tennis_lab")

# A module's tensors by their last name, such as "weight", under the module's dotted name.
Modules = dict[str, dict[str, Array]]
MAX_DEPTH = 6
# A noisy layer plays by its means, which authors name in these ways.
NOISY_MEANS = {
    name: kind
    for kind in ("weight", "bias")
    for name in (f"{kind}_mu", f"mu_{kind}", f"{kind[0]}_mu", f"mu_{kind[0]}", f"{kind}_mean")
}
VALUE = re.compile(r"val|(\b|_)v(\b|_|\d)|\dv\b", re.IGNORECASE)
ADVANTAGE = re.compile(r"adv|act", re.IGNORECASE)
NOT_PLAYED = re.compile(r"critic|target|optim", re.IGNORECASE)


def _state_dicts(content: Any, where: str = "", depth: int = 0) -> Iterator[tuple[str, Modules]]:
    """Every state dict with a linear layer in it, and the keys that lead to it."""
    if depth > MAX_DEPTH or not isinstance(content, dict | list | tuple):
        return
    modules: Modules = {}
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        if isinstance(value, torch.Tensor) and isinstance(key, str):
            module, _, name = key.rpartition(".")
            modules.setdefault(module, {})[NOISY_MEANS.get(name, name)] = (
                value.detach().float().numpy()
            )
        else:
            yield from _state_dicts(value, f"{where}/{key}", depth + 1)
    if _linear(modules):
        yield where, modules


def _linear(modules: Modules) -> list[str]:
    return [name for name, own in modules.items() if "weight" in own and own["weight"].ndim == 2]


def _norms(modules: Modules) -> list[str]:
    return [
        name
        for name, own in modules.items()
        if "running_mean" in own or ("weight" in own and own["weight"].ndim == 1)
    ]


def _split(where: str, modules: Modules) -> list[tuple[str, Modules]]:
    """The networks in one state dict, if it holds several, as in "actor.fc1" and "critic.fc1"."""
    parents = {name.partition(".")[0] for name in _linear(modules)}
    if not all("." in name for name in _linear(modules)) or not any(
        map(NOT_PLAYED.search, parents)
    ):
        return [(where, modules)]
    return [
        (
            f"{where}/{parent}",
            {name: own for name, own in modules.items() if name.startswith(f"{parent}.")},
        )
        for parent in sorted(parents)
    ]


def _matches(name: str, modules: Modules) -> list[str]:
    """The modules of this name. A prefix, such as DataParallel's "module.", may be left out."""
    usable = [*_linear(modules), *_norms(modules)]
    return [name] if name in usable else [each for each in usable if each.endswith(f".{name}")]


def _has_all(modules: Modules, names: list[str]) -> bool:
    weighted = [name for name in names if name.lower() not in ACTIVATIONS]
    return bool(weighted) and all(len(_matches(name, modules)) == 1 for name in weighted)


def _is_critic(modules: Modules, names: list[str]) -> bool:
    """Whether it ends in one value. A head that `names` leave out does not count."""
    named = [found for name in names for found in _matches(name, modules)]
    linear = (
        [name for name in named if name in _linear(modules)] if _has_all(modules, names) else []
    )
    return len(modules[(linear or _linear(modules))[-1]]["weight"]) == 1


def _layer(name: str, modules: Modules, path: Path) -> Layer:
    found = _matches(name, modules)
    if not found and name.lower() in ACTIVATIONS:
        return Layer(name.lower())
    if len(found) != 1:
        usable = [*_linear(modules), *_norms(modules)]
        raise WeightsError(
            f"{path} has no layer {name!r}. Its layers are {', '.join(usable)}, and the "
            f"activations are {', '.join(ACTIVATIONS)}. {suggestion(name, [*usable, *ACTIVATIONS])}"
        )
    return weighted_layer(modules[found[0]])


def _misfit(names: list[str], layers: list[Layer]) -> str | None:
    """Where the layers' sizes fail to chain, if they do."""
    weighted = [
        (name, x.weight) for name, x in zip(names, layers, strict=True) if x.kind in WEIGHTED
    ]
    if not any(weight.ndim == 2 for _, weight in weighted):
        return "they include no linear layer"
    for (before, gives), (after, takes) in itertools.pairwise(weighted):
        if gives.shape[0] != takes.shape[-1]:
            return f"{before} gives {gives.shape[0]} numbers and {after} takes {takes.shape[-1]}"
    return None


def _chain(modules: Modules) -> list[str]:
    """The linear layers in the order in which their sizes connect, preferring the stored order."""
    stored = _linear(modules)
    shape = {name: modules[name]["weight"].shape for name in stored}
    outputs = {shape[name][0] for name in stored}
    chain = [next((name for name in stored if shape[name][1] not in outputs), stored[0])]
    while following := [
        name for name in stored if name not in chain and shape[name][1] == shape[chain[-1]][0]
    ]:
        # A square layer must come before one that changes the width.
        chain.append(min(following, key=lambda name: shape[name][0] != shape[name][1]))
    return chain


def _guess(modules: Modules) -> list[str]:
    """ReLU between the linear layers, tanh last, and each norm after a layer of its width."""
    chain, norms = _chain(modules), _norms(modules)

    def norm_for(width: int) -> list[str]:
        sized = (modules[name].get("weight", modules[name].get("running_mean")) for name in norms)
        fitting = [
            n for n, own in zip(norms, sized, strict=True) if own is not None and len(own) == width
        ]
        if fitting:
            norms.remove(fitting[0])
        return fitting[:1]

    names = norm_for(modules[chain[0]]["weight"].shape[1])
    for name in chain:
        last = name == chain[-1]
        names += [name, *norm_for(len(modules[name]["weight"])), "tanh" if last else "relu"]
    return names


def _was_used(own: dict[str, Array]) -> bool:
    """False for a batch norm that was declared and never called, as many course actors have."""
    return "running_var" not in own or bool(
        own["running_mean"].any() or (own["running_var"] != 1).any()
    )


def _advantage_stream(modules: Modules, choices: int) -> Modules | None:
    """A dueling network less its value stream, which never changes the best action."""
    heads = [name for name in _linear(modules) if len(modules[name]["weight"]) == 1]
    if not heads or not any(len(modules[name]["weight"]) == choices for name in _linear(modules)):
        return None
    return {
        name: own
        for name, own in modules.items()
        if name not in heads and (ADVANTAGE.search(name) or not VALUE.search(name))
    }


def _without_plain_head(modules: Modules) -> Modules:
    """Some networks declare fc2 beside fc2_advantage, and use one or the other."""
    stream = [name for name in _linear(modules) if ADVANTAGE.search(name)]

    def twins(first: str, second: str) -> bool:
        return modules[first]["weight"].shape == np.shape(modules[second].get("weight", 0))

    return {
        name: own
        for name, own in modules.items()
        if name in stream or not any(each.startswith(name) and twins(each, name) for each in stream)
    }


def _assume(modules: Modules, path: Path, discrete: bool) -> list[str]:
    modules = {name: own for name, own in modules.items() if _was_used(own)}
    # Tanh would flatten large values into ties.
    names = _guess(modules)[: -1 if discrete else None]
    if _norms(modules):
        doubt = "a state dict does not say whether a norm sits before or after its activation"
    elif len(_chain(modules)) < len(_linear(modules)):
        doubt = "its linear layers do not form one chain"
        names = _guess(_without_plain_head(modules))[: -1 if discrete else None]
    else:
        return names
    raise WeightsError(
        f"{path} is ambiguous: {doubt}. Read the actor's forward() and state it, "
        f"for example: --layers {','.join(names)}"
    )


def _actors_in(
    content: Any, names: list[str], path: Path, choices: int | None
) -> dict[str, Modules]:
    """The state dicts to play, under the keys that lead to them."""
    found = {
        place: part
        for where, modules in _state_dicts(content)
        for place, part in (
            [(where, modules)] if _has_all(modules, names) else _split(where, modules)
        )
    }
    if not found:
        raise WeightsError(f"{path} holds no state dict with a linear layer.")
    if choices and not names:
        found = {where: _advantage_stream(each, choices) or each for where, each in found.items()}
    actors = {where: modules for where, modules in found.items() if not _is_critic(modules, names)}
    if not actors:
        raise WeightsError(f"{path} is a critic: it ends in one value. Give the actor's file.")
    actors = {where: each for where, each in actors.items() if _has_all(each, names)} or actors
    return {where: each for where, each in actors.items() if not NOT_PLAYED.search(where)} or actors


def foreign_actors(
    content: Any, layers: str | None, path: Path, choices: int | None = None
) -> list[list[Layer]]:
    """The file's actors in their stored order, or with `choices` its Q-network.

    What had to be assumed is logged.
    """
    stated = re.findall(r"[^,\s]+", layers or "")
    actors, networks, passes = _actors_in(content, stated, path, choices), [], []
    for modules in actors.values():
        names = stated or _assume(modules, path, bool(choices))
        networks.append([_layer(name, modules, path) for name in names])
        passes.append(",".join(names))
        if misfit := _misfit(names, networks[-1]):
            raise WeightsError(f"These layers do not fit {path}: {misfit}.")
    if not stated:
        assumed = " and ".join(dict.fromkeys(passes))
        logger.warning(f"Assuming that {path.name} is {assumed}. If not, state its --layers.")
    if len(actors) > 1:
        logger.warning(f"Taking the agents in {path.name} in this order: {', '.join(actors)}")
    return networks


def _tensor_dicts(content: Any, where: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(content, dict) and content and all(map(torch.is_tensor, content.values())):
        yield where, content
    elif isinstance(content, dict | list | tuple) and depth < MAX_DEPTH:
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _tensor_dicts(value, f"{where}/{key}", depth + 1)


def modelled_actors(content: Any, model: Model, path: Path, spec: EnvSpec) -> list[list[Layer]]:
    """The file's actors in their stored order, each in a network of the user's own class."""
    found = dict(_tensor_dicts(content))
    states = [x for where, x in found.items() if not NOT_PLAYED.search(where)] or found.values()
    inputs, outputs = spec.observation_sizes[0], spec.action_sizes[0]
    actors, refusal = [], WeightsError(f"{path} holds no state dict.")
    for state in states:
        own = {name.removeprefix("module."): tensor for name, tensor in state.items()}
        try:
            actors.append([ModuleLayer.of(rebuilt(model, own, inputs, outputs), inputs)])
        except WeightsError as error:
            refusal = error
    if not actors:
        raise refusal
    return actors
