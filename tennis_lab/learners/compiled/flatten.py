"""PyTorch networks laid out for the kernels, in memory that the two go on sharing."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tennis_agents import Array
from tennis_lab.learners.compiled import network_kernels as kernels
from tennis_lab.learners.compiled.network_kernels import ONLINE, TARGET, Networks

ACTIVATIONS = {nn.ReLU: kernels.RELU, nn.LeakyReLU: kernels.LEAKY_RELU}
NORMS = {nn.BatchNorm1d: kernels.BATCH_NORM, nn.LayerNorm: kernels.LAYER_NORM}


class AdamState(torch.optim.Adam):
    """Holds what the kernels' Adam needs. PyTorch wraps these methods to hide them from its own
    compiler, and importing that takes as long as importing PyTorch."""

    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)

    def step(self, closure: Any = None) -> Any:
        return super().step(closure)

    # Otherwise PyTorch replaces `step` on first use, which would count as a patch to our code.
    step.hooked = True  # type: ignore[attr-defined]


def _move_into(flat: Array, tensors: Sequence[Tensor]) -> None:
    """Copy tensors into one flat array, and leave each as a view of its part."""
    sizes = [tensor.numel() for tensor in tensors]
    pieces = torch.from_numpy(flat.reshape(-1)).split(sizes) if tensors else ()
    for tensor, piece in zip(tensors, pieces, strict=True):
        tensor.data = piece.view(tensor.shape).copy_(tensor.data)


def _statistics(module: nn.Module) -> list[Tensor]:
    return [buffer for buffer in module.buffers() if buffer.is_floating_point()]


def _stages(network: nn.Module) -> tuple[Array, Array, list[int]]:
    """Each child of `network` is a Sequential, and becomes one part."""
    stages: list[list[int]] = []
    parts, used = [0], [0, 0]
    for chain in network.children():
        for layer in chain.children():
            if type(layer) in ACTIVATIONS:
                stages[-1][kernels.ACTIVATION] = ACTIVATIONS[type(layer)]
                continue
            if not isinstance(layer, nn.Linear | nn.BatchNorm1d | nn.LayerNorm):
                raise ValueError(f"The compiled engine has no {type(layer).__name__} layer.")
            shape, kept = next(layer.parameters()).shape, _statistics(layer)
            linear = kernels.NOISY if kept else kernels.LINEAR
            kind = next((kind for norm, kind in NORMS.items() if isinstance(layer, norm)), linear)
            stages.append([kind, shape[-1], shape[0], kernels.IDENTITY, *used])
            used[0] += sum(each.numel() for each in layer.parameters())
            used[1] += sum(each.numel() for each in kept)
        parts.append(len(stages))
    return np.array(stages), np.array(parts), used


def flatten(
    online: Sequence[nn.Module],
    targets: Sequence[nn.Module],
    optimiser: torch.optim.Optimizer,
    max_tensor_norm: float = 0.0,
) -> Networks:
    """Call this again after loading the optimiser's state, which replaces its tensors."""
    stages, parts, (parameter_count, statistic_count) = _stages(online[0])
    numbers = np.zeros((5, len(online), parameter_count), np.float32)
    statistics = np.zeros((2, len(online), statistic_count), np.float32)
    for version, networks in ((ONLINE, online), (TARGET, targets)):
        _move_into(numbers[version], [each for net in networks for each in net.parameters()])
        _move_into(statistics[version], [each for net in networks for each in _statistics(net)])

    parameters = [each for network in online for each in network.parameters()]
    states = [optimiser.state[parameter] for parameter in parameters]
    for state, parameter in zip(states, parameters, strict=True):
        state.setdefault("step", torch.zeros(()))
        state.setdefault("exp_avg", torch.zeros_like(parameter))
        state.setdefault("exp_avg_sq", torch.zeros_like(parameter))
    _move_into(numbers[kernels.FIRST_MOMENT], [state["exp_avg"] for state in states])
    _move_into(numbers[kernels.SECOND_MOMENT], [state["exp_avg_sq"] for state in states])
    _move_into(steps := np.zeros(len(states), np.float32), [state["step"] for state in states])
    starts = np.cumsum([0, *(each.numel() for each in parameters)])
    return Networks(numbers, statistics, stages, parts, steps, starts, max_tensor_norm)
