"""Watching what a network's `forward` does, and finding a row of our layers in that."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tennis_lab.policies.layers import LEAKY_SLOPE, NORM_EPSILON, Array, Layer, weighted_layer

QUESTIONS = ("__get__", "__len__", "dim", "ndimension", "size")  # About a tensor, not its values.
RESHAPES = ("contiguous", "flatten", "float", "reshape", "squeeze", "to", "unflatten", "view")


class Call(NamedTuple):
    function: Any
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    result: Any


class _Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        if name not in QUESTIONS or isinstance(result, Tensor):
            self.calls.append(Call(func, name, args, kwargs or {}, result))
        return result


@torch.no_grad()
def calls_of(network: nn.Module, *inputs: Tensor) -> tuple[list[Call], Any]:
    """What the network does as it plays, in order, and what it returns."""
    modes = {module: module.training for module in network.modules()}
    try:
        with torch.random.fork_rng(devices=[]):
            network.eval()
            with _Watcher() as watcher:
                return watcher.calls, network(*inputs)
    finally:
        for module, mode in modes.items():
            module.training = mode


def _arrays(**tensors: Tensor | None) -> dict[str, Array]:
    return {name: x.numpy(force=True) for name, x in tensors.items() if x is not None}


def probe(inputs: int) -> Array:
    """A few fixed rows of inputs, on which two forms of a network can be compared."""
    return 2 * np.sin(np.arange(8 * inputs, dtype=np.float32) ** 2).reshape(8, -1)


def _scaling(weight: Any, bias: Any) -> list[Layer] | None:
    """Where one of the two is a tensor with a number for each feature."""
    if not any(isinstance(x, Tensor) and x.ndim == 1 for x in (weight, bias)):
        return None
    both = torch.broadcast_tensors(*(torch.as_tensor(x).cpu() for x in (weight, bias)))
    return [Layer("scale", *both)]


def _batch_norm(
    running_mean: Tensor, running_var: Tensor, *, training: bool, eps: float, **options: Any
) -> list[Layer] | None:
    if training:
        return None
    statistics = {"running_mean": running_mean, "running_var": running_var + (eps - NORM_EPSILON)}
    return [weighted_layer(_arrays(**statistics, weight=options["weight"], bias=options["bias"]))]


def _layer_norm(shape: Any, weight: Any, bias: Any, eps: float) -> list[Layer] | None:
    plain = len(shape) == 1 and eps == NORM_EPSILON and weight is not None
    return [weighted_layer(_arrays(weight=weight, bias=bias))] if plain else None


# For each operation, its layers from the arguments after its input. None if there are none like it.
OPERATIONS: dict[str, Callable[..., list[Layer] | None]] = {
    "linear": lambda weight, bias=None: [weighted_layer(_arrays(weight=weight, bias=bias))],
    "sub": lambda other, alpha=1: _scaling(1, -alpha * other),
    "mul": lambda other: _scaling(other, 0),
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "dropout": lambda p, training, inplace: None if training else [],
    "leaky_relu": lambda negative_slope=LEAKY_SLOPE, inplace=False: [
        Layer("leaky_relu", slope=negative_slope)
    ],
    "elu": lambda alpha=1.0, inplace=False: [Layer("elu")] if alpha == 1 else None,
    **{
        x: lambda inplace=False, x=x: [Layer(x)]
        for x in ("relu", "selu", "silu", "sigmoid", "tanh")
    },
    "gelu": lambda approximate="none": [Layer("gelu")] if approximate == "none" else None,
}


def traced(network: nn.Module, inputs: int) -> list[Layer] | None:
    """A copy of the network as it plays, if it is a chain of known operations."""
    last = torch.ones(3, inputs, device=next(network.parameters(), torch.zeros(0)).device)
    calls, outputs = calls_of(network, last)
    layers: list[Layer] = []
    for _, name, arguments, options, result in calls:
        if not arguments or arguments[0] is not last or not isinstance(result, Tensor):
            return None
        reshaped = name in RESHAPES and (len(result), result.dtype) == (len(last), last.dtype)
        if not (reshaped or (name == "__getitem__" and result.is_set_to(last))):
            known = name in OPERATIONS and last.ndim == 2 and (name != "batch_norm" or options)
            found = OPERATIONS[name](*arguments[1:], **options) if known else None
            if found is None or any(x.kind == "scale" and x.shape != last.shape[1:] for x in found):
                return None
            layers += found
        last = result
    return layers if outputs is last and any(layer.shape for layer in layers) else None
