"""The networks inside other people's checkpoints, which hold tensors and no forward pass."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from tennis_lab.policies.layers import Array

# A module's tensors by their last name, such as "weight", under the module's dotted name.
Modules = dict[str, dict[str, Array]]
MAX_DEPTH = 6
# A noisy layer plays by its means, which authors name in these ways.
NOISY_MEANS = {
    name: kind
    for kind in ("weight", "bias")
    for name in (f"{kind}_mu", f"mu_{kind}", f"{kind[0]}_mu", f"mu_{kind[0]}", f"{kind}_mean")
}
NOT_PLAYED = re.compile(r"critic|target|optim", re.IGNORECASE)


def is_played(name: str) -> bool:
    """False for a critic, a target network or an optimiser, by its name."""
    return not NOT_PLAYED.search(re.sub(r"actor[\W_]?critic", "", name, flags=re.IGNORECASE))


def tensor_dicts(content: Any, where: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Every dict of named tensors, and the keys that lead to it."""
    if depth > MAX_DEPTH or not isinstance(content, dict | list | tuple):
        return
    tensors = {}
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        if isinstance(value, torch.Tensor) and isinstance(key, str):
            tensors[key] = value
        else:
            yield from tensor_dicts(value, f"{where}/{key}", depth + 1)
    if tensors:
        yield where, tensors


def modules_in(tensors: dict[str, torch.Tensor]) -> Modules:
    modules: Modules = {}
    for key, tensor in tensors.items():
        module, _, name = key.rpartition(".")
        modules.setdefault(module, {})[NOISY_MEANS.get(name, name)] = (
            tensor.detach().float().numpy()
        )
    return modules


def linear(modules: Modules) -> dict[str, tuple[int, int]]:
    """The linear layers in their stored order, each with its inputs and outputs."""
    weights = {name: own["weight"] for name, own in modules.items() if "weight" in own}
    return {name: (x.shape[1], x.shape[0]) for name, x in weights.items() if x.ndim == 2}


def norms(modules: Modules) -> dict[str, int]:
    """The batch norms and layer norms, each with its width."""
    vectors = {name: own.get("running_mean", own.get("weight")) for name, own in modules.items()}
    return {name: len(x) for name, x in vectors.items() if x is not None and x.ndim == 1}


def has_statistics(norm: dict[str, Array]) -> bool:
    """Whether a batch norm has seen batches in training mode."""
    return "running_var" in norm and bool(
        norm["running_mean"].any() or (norm["running_var"] != 1).any()
    )


def was_trained(norm: dict[str, Array]) -> bool:
    """False for a norm that is just as it was made, as in many course actors that never call it."""
    moved = any((norm[name] != x).any() for name, x in (("weight", 1), ("bias", 0)) if name in norm)
    return moved or has_statistics(norm)


def _twins(modules: Modules) -> dict[str, Modules]:
    """Whole networks of one shape side by side, as in "actors.0.fc1" and "actors.1.fc1"."""
    for depth in (1, 2, 3):
        groups: dict[str, Modules] = {}
        for name, own in modules.items():
            groups.setdefault(".".join(name.split(".")[:depth]), {})[name] = own
        shapes = [list(linear(group).values()) for group in groups.values()]
        if len(shapes) > 1 and len(shapes[0]) > 1 and all(x == shapes[0] for x in shapes):
            return {f"/{prefix}": group for prefix, group in groups.items()}
    return {"": modules}


def networks_in(content: Any, whole: bool = False) -> dict[str, Modules]:
    """Under the keys that lead to them. Unless `whole`, without critics' and targets' layers."""
    found: dict[str, Modules] = {}
    for where, tensors in tensor_dicts(content):
        modules = modules_in(tensors)
        played = {name: own for name, own in modules.items() if whole or is_played(name)}
        modules = played if linear(played) else modules
        found |= {where + k: x for k, x in _twins(modules).items() if linear(x)}
    return found
