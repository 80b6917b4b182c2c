"""An optimiser's step as one operation, whose learning rates are inputs of the graph."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from tennis_lab.graphs import kernels
from tennis_lab.graphs.formulas import lerp, multiply_add, sqrt
from tennis_lab.graphs.instructions import View

Group = dict[str, Any]
State = dict[str, View]


def _adam(weights: View, gradients: View, state: State, rate: View, group: Group) -> None:
    code = weights.buffer.code
    settings = code.packed("3d", *group["betas"], group["eps"])
    operands = [weights, gradients, state["exp_avg"], state["exp_avg_sq"], state["step"]]
    code.emit(kernels.ADAM, [*operands, rate, settings], (1, 1, weights.count))


def _sgd(weights: View, gradients: View, state: State, rate: View, group: Group) -> None:
    code, momentum = weights.buffer.code, group["momentum"]
    if momentum:
        velocity = multiply_add(state["momentum_buffer"], momentum, gradients)
        code.copy(state["momentum_buffer"], velocity)
        nesterov = group.get("nesterov")
        gradients = multiply_add(velocity, momentum, gradients) if nesterov else velocity
    code.copy(weights, multiply_add(gradients, rate * -1, weights))


def _rmsprop(weights: View, gradients: View, state: State, rate: View, group: Group) -> None:
    code, squares = weights.buffer.code, state["square_avg"]
    code.copy(state["step"], state["step"] + 1)
    code.copy(squares, lerp(squares, gradients * gradients, 1 - group["alpha"]))
    _sgd(weights, gradients / (sqrt(squares) + group["eps"]), state, rate, group)


RULES: dict[Any, Callable[..., None]] = {
    inspect.unwrap(kind.step): rule
    for kind, rule in ((Adam, _adam), (AdamW, _adam), (SGD, _sgd), (RMSprop, _rmsprop))
}
WITHOUT_KERNEL = ("amsgrad", "centered", "dampening", "maximize", "differentiable", "capturable")
# The step of each of PyTorch's own optimisers, by its code, without the hooks that surround it.
STEPS = {
    (step := inspect.unwrap(kind.step)).__code__: step
    for kind in vars(torch.optim).values()
    if isinstance(kind, type) and issubclass(kind, Optimizer)
}


def has_kernels(step: Any, optimiser: Optimizer) -> bool:
    """The kernels take a weight, its gradient and its moments as rows of the same order."""
    for group in optimiser.param_groups:
        numbers = [*group.get("betas", ()), *group.values()]
        if any(map(group.get, WITHOUT_KERNEL)) or any(map(torch.is_tensor, numbers)):
            return False
        for weights in (each for each in group["params"] if each.grad is not None):
            tensors = [weights, weights.grad, *optimiser.state.get(weights, {}).values()]
            tensors = [each for each in tensors if isinstance(each, Tensor)]
            if not all(x.dtype == torch.float32 and x.is_contiguous() for x in tensors):
                return False
    return step in RULES


def lower_step(step: Any, optimiser: Optimizer, group: Group, *parts: Any) -> None:
    """The instructions for one weight, given it with its gradient, its state and its rate."""
    weights, gradients, state, rate = parts
    if decay := group["weight_decay"]:
        if group.get("decoupled_weight_decay", isinstance(optimiser, AdamW)):
            weights.buffer.code.copy(weights, multiply_add(weights, rate * -decay, weights))
        else:
            gradients = multiply_add(weights, decay, gradients)
    RULES[step](weights, gradients, state, rate, group)
