"""Any `forward` as a list of PyTorch's operations, so that weights play without their class."""

from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tennis_lab.policies.tracing import RESHAPES, calls_of, probe

SPACES = {"functional": functional, "Tensor": Tensor, "torch": torch}
OPERATORS = ("__getitem__", "__pow__", "__rsub__", "__rdiv__", "__matmul__", "expand", *RESHAPES)


def function_named(space: str, name: str) -> Callable[..., Any] | None:
    """Only arithmetic on tensors, since a file chooses these names."""
    found = getattr(SPACES[space], name, None)
    if space == "functional":
        homes = ("torch.nn.functional", "torch._C._nn", "torch")
        is_function = isinstance(found, FunctionType | BuiltinFunctionType)
        allowed = is_function and found.__module__ in homes and not name.startswith("_")
    else:
        is_method = hasattr(Tensor, name) and hasattr(torch._C._VariableFunctions, name.rstrip("_"))
        allowed = is_method or name in (OPERATORS if space == "Tensor" else ("cat", "stack"))
    return found if allowed else None


class OperationList(nn.Module):
    """An operation is (space, name, arguments, options). In those, {"value": n} stands for the
    nth of: the tensors, then the input, then each result so far."""

    def __init__(self, operations: list[Any], tensors: list[Tensor], trained: list[bool]) -> None:
        super().__init__()
        self.operations, self.count = operations, len(tensors)
        for number, (tensor, is_trained) in enumerate(zip(tensors, trained, strict=True)):
            setattr(self, f"tensor_{number}", (nn.Parameter if is_trained else nn.Buffer)(tensor))

    def forward(self, inputs: Tensor) -> Tensor:
        values = [*(getattr(self, f"tensor_{number}") for number in range(self.count)), inputs]

        def read(stored: Any) -> Any:
            if isinstance(stored, dict):
                ((kind, content),) = stored.items()
                return values[content] if kind == "value" else slice(*content) if content else ...
            return type(stored)(map(read, stored)) if type(stored) in (list, tuple) else stored

        for space, name, arguments, options in self.operations:
            function: Any = function_named(space, name)
            result = function(*read(arguments), **{key: read(x) for key, x in options.items()})
            values += result if isinstance(result, tuple | list) else [result]
        return values[-1]


@torch.no_grad()
def operations_of(network: nn.Module, inputs: int) -> dict[str, Any] | None:
    """The arguments of an `OperationList` that equals it, or None if there is none."""
    tensors = [*network.parameters(), *network.buffers()]
    trained = [isinstance(each, nn.Parameter) for each in tensors]
    values, operations = [*tensors, sample := torch.from_numpy(probe(inputs))[:3]], []

    def written(value: Any) -> Any:
        if isinstance(value, Tensor):
            return {"value": max(i for i, each in enumerate(values) if each is value)}
        if isinstance(value, slice) or value is ...:
            return {"slice": [] if value is ... else [value.start, value.stop, value.step]}
        if isinstance(value, list | tuple):
            return (list if type(value) is list else tuple)(map(written, value))
        if value is None or type(value) in (bool, int, float, str, torch.dtype):
            return value
        raise ValueError

    with torch.random.fork_rng(devices=[]):
        calls, _ = calls_of(network, sample)
        try:
            for function, name, arguments, options, result in calls:
                (space, *_) = (x for x in SPACES if function_named(x, name) is function)
                operations.append(
                    (space, name, written(arguments), {k: written(x) for k, x in options.items()})
                )
                values += result if isinstance(result, tuple | list) else [result]
            stored: dict[str, Any] = {
                "operations": operations,
                "tensors": [x.clone() for x in tensors],
                "trained": trained,
            }
            # On another number of samples, since a size may have been taken for a constant.
            rebuilt, others = OperationList(**stored), torch.from_numpy(probe(inputs))
            same = all(map(torch.is_tensor, values)) and torch.equal(
                rebuilt(others), network(others)
            )
        except (ValueError, RuntimeError):
            return None
    return stored if same else None
