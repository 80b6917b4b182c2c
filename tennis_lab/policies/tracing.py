"""From a PyTorch network to our list of layers, by watching what its `forward` does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tennis_lab.policies.layers import LEAKY_SLOPE, NORM_EPSILON, Array, Layer, weighted_layer

QUESTIONS = ("__get__", "__len__", "dim", "ndimension", "size")  # About a tensor, not its values.
RESHAPES = ("contiguous", "flatten", "float", "reshape", "squeeze", "to", "unflatten", "view")


def _arrays(**tensors: Tensor | None) -> dict[str, Array]:
    return {name: x.numpy(force=True).copy() for name, x in tensors.items() if x is not None}


def probe(inputs: int) -> Array:
    """A few fixed rows of inputs, on which two forms of a network can be compared."""
    return 2 * np.sin(np.arange(8 * inputs, dtype=np.float32) ** 2).reshape(8, -1)


def _scaling(weight: Any, bias: Any) -> list[Layer] | None:
    """Where one of the two is a tensor with a number for each feature."""
    if not any(isinstance(x, Tensor) and x.ndim == 1 for x in (weight, bias)):
        return None
    weight, bias = np.broadcast_arrays(
        *(torch.as_tensor(x).numpy(force=True) for x in (weight, bias))
    )
    return [Layer("scale", weight.astype(np.float32), bias.astype(np.float32))]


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
    "relu": lambda inplace=False: [Layer("relu")],
    "selu": lambda inplace=False: [Layer("selu")],
    "silu": lambda inplace=False: [Layer("silu")],
    "gelu": lambda approximate="none": [Layer("gelu")] if approximate == "none" else None,
    "sigmoid": lambda: [Layer("sigmoid")],
    "tanh": lambda: [Layer("tanh")],
}


class _Chain(TorchFunctionMode):
    """`layers` becomes None unless each operation is known, and takes the result of the last."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.last = inputs
        self.layers: list[Layer] | None = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        if self.layers is None or (name in QUESTIONS and not isinstance(result, Tensor)):
            return result
        found: list[Layer] | None = None
        if args and args[0] is self.last and isinstance(result, Tensor):
            if (
                name in RESHAPES and (len(result), result.dtype) == (len(args[0]), args[0].dtype)
            ) or (name == "__getitem__" and result.is_set_to(args[0])):
                found = []
            elif name in OPERATIONS and args[0].ndim == 2 and (name != "batch_norm" or kwargs):
                found = OPERATIONS[name](*args[1:], **kwargs or {})
        if found and found[0].kind == "scale" and found[0].shape != args[0].shape[1:]:
            found = None
        self.layers, self.last = None if found is None else self.layers + found, result
        return result


@torch.no_grad()
def traced(network: nn.Module, inputs: int) -> list[Layer] | None:
    """A copy of the network as it plays, or None if it is not a chain of layers that we know."""
    device = next(network.parameters(), torch.zeros(0)).device
    modes = {module: module.training for module in network.modules()}
    sample = torch.from_numpy(np.ones((3, inputs), np.float32)).to(device)
    try:
        network.eval()
        with _Chain(sample) as chain:
            outputs = network(sample)
    finally:
        for module, mode in modes.items():
            module.training = mode
    has_weights = any(layer.shape for layer in chain.layers or ())
    return chain.layers if outputs is chain.last and has_weights else None
