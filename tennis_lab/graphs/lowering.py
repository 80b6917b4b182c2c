"""From recorded operations to instructions: a formula where there is one, and else PyTorch."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tennis_lab.graphs import kernels, optimisers
from tennis_lab.graphs.formulas import FORMULAS
from tennis_lab.graphs.instructions import TYPES, Buffer, Code, NoKernel, View
from tennis_lab.graphs.recording import Call, found_in, mapped

COPIES = {"clone": 0, "_to_copy": 0, "copy": 1, "fill": 1}  # Each with the argument that it copies.
EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
COUNTING = {"max", "min", "argmax"}  # Their whole numbers are places, which a float holds exactly.
EXACT_IN_A_FLOAT = 2**24


@cache
def _name(function: Any) -> str:
    """Without the mark of working in place. An overload that writes to `out` gets no formula."""
    if not hasattr(function, "overloadpacket") or any(x.is_out for x in function._schema.arguments):
        return ""
    return function.overloadpacket.__name__.removesuffix("_")


def _written(call: Call) -> list[View]:
    schema = getattr(getattr(call.function, "_schema", None), "arguments", ())
    given = dict(zip((each.name for each in schema), call.arguments, strict=False)) | call.options
    names = [x.name for x in schema if x.alias_info and x.alias_info.is_write]
    names += ["running_mean", "running_var"] * ("batch_norm" in str(call.function))  # Undeclared.
    return found_in([given.get(name) for name in names], View)


class Lowering:
    def __init__(self, code: Code, calls: Sequence[Call]) -> None:
        self.code = code
        self.moved: dict[Buffer, View] = {}  # Recorded results that a formula's result stands for.
        self.rates: list[tuple[Tensor, dict[str, Any]]] = []  # Where each group's rate must be put.
        for call in calls:
            for view in _written(call):
                view.buffer.mutable = True
        for call in calls:
            if call.function == "check":
                self._check(*call.arguments)
            elif isinstance(call.function, str):
                self._step(call.function, *call.arguments)
            else:
                self._operation(call)

    def resolved(self, view: View) -> View:
        if not (home := self.moved.get(view.buffer)):
            return view
        return View(home.buffer, home.offset + view.offset, view.shape, view.strides, view.dtype)

    def _operation(self, call: Call) -> None:
        name, code = _name(call.function), self.code
        arguments, options = mapped(self.resolved, View, (call.arguments, call.options))
        count, known = len(code.instructions), dict(code.known)
        try:
            if name.startswith("_foreach_"):
                self._for_each(name.removeprefix("_foreach_"), arguments, options, call)
            elif name not in EMPTY:
                self._store(call.results, self._computed(name, arguments, options, call.results))
        except NoKernel:
            del code.instructions[count:]
            code.known = known
            self._through_torch(call._replace(arguments=arguments, options=options))

    def _computed(self, name: str, arguments: Any, options: Any, results: Any) -> Any:
        views = [*found_in((arguments, options), View), *filter(None, results)]
        if any(x.dtype not in TYPES or not 0 < x.count < EXACT_IN_A_FLOAT for x in views):
            raise NoKernel
        if name == "zero" or name in COPIES:
            source = 0 if name == "zero" else arguments[COPIES[name]]
            if not isinstance(source, View) and results[0].dtype == torch.int64 and source:
                raise NoKernel
            return source if isinstance(source, View) else self.code.as_float(source)
        first, kinds = arguments[0], {each.dtype for each in filter(None, results)}
        is_count = name == "add" and first == results[0] and kinds == {torch.int64}
        if is_count and first.count == 1 and arguments[1:] == (1,) and not options:
            self.code.emit(kernels.COUNT, [first], variant=1)  # As batch norm counts its batches.
            return None
        is_whole = torch.int64 in {each.dtype for each in views}
        on_floats = getattr(first, "dtype", None) == torch.float32
        counts_flags = name == "sum" and first.dtype == torch.bool
        allowed = kinds == {torch.float32} or (name in COUNTING and on_floats) or counts_flags
        if name not in FORMULAS or (is_whole and not allowed):
            raise NoKernel
        if torch.bool in kinds and name in ("add", "sum", "cat", "stack", "scatter", "scatter_add"):
            raise NoKernel
        try:
            return FORMULAS[name](*arguments, **options)
        except (TypeError, IndexError, ZeroDivisionError) as error:  # A form that it does not take.
            raise NoKernel from error

    def _for_each(self, name: str, arguments: Any, options: Any, call: Call) -> None:
        results = list(filter(None, call.results)) or arguments[0]
        moved, lists = dict(self.moved), [x for x in arguments if isinstance(x, list)]
        if any(not isinstance(item, View) for each in lists for item in each):
            raise NoKernel
        try:
            for number, result in enumerate(results):
                own = tuple(x[number] if isinstance(x, list) else x for x in arguments)
                self._store([result], self._computed(name, own, options, [result]))
        except NoKernel:
            self.moved = moved
            raise

    def _store(self, results: Sequence[View | None], values: Any) -> None:
        values = values if isinstance(values, tuple) else [values]
        for result, value in zip(results, values, strict=False):
            if not result or not value:
                continue
            if value.count == result.count and value.shape != result.shape:
                value = value.reshape(result.shape)
            fresh = (
                not result.buffer.mutable
                and result.count * result.dtype.itemsize == result.buffer.size
            )
            alike = (value.dtype, value.shape) == (result.dtype, result.shape)
            if fresh and alike and value.is_dense and result.is_dense and not value.buffer.mutable:
                self.moved[result.buffer] = value
                continue
            if result.buffer.mutable and value.buffer.mutable:  # They may overlap.
                value = self.code.copied(value, value.dtype)
            self.code.copy(result, value)

    def _through_torch(self, call: Call) -> None:
        """PyTorch is given tensors that are made once, so a port goes through scratch space."""
        ports: dict[View, View] = {}
        for view in found_in((call.arguments, call.options), View):
            if view.buffer.port is not None and view not in ports:
                ports[view] = self._like(view)
                self.code.copy(ports[view], view)
        arguments, options = mapped(lambda x: ports.get(x, x), View, (call.arguments, call.options))
        given, written = found_in((arguments, options), View), _written(call)
        results = [x for x in call.results if x and x.buffer not in {y.buffer for y in written}]
        wanted = [number for number, result in enumerate(call.results) if result in results]
        stand_ins = [*results, *given]

        def prepare(*tensors: Tensor) -> Any:
            places = dict(zip(stand_ins, tensors, strict=True))
            own, named = mapped(places.__getitem__, View, (arguments, options))
            run = partial(call.function, *own, **named)
            return partial(_run, run, list(zip(wanted, tensors, strict=False)))

        self.code.emit(prepare, stand_ins)
        for view in filter(ports.__contains__, written):
            self.code.copy(view, ports[view])

    def _like(self, view: View) -> View:
        """Scratch space with the same strides, on which the order of random draws depends."""
        span = 1 + sum((size - 1) * x for size, x in zip(view.shape, view.strides, strict=True))
        fresh = self.code.new([max(span, 0)], view.dtype)
        fresh.buffer.mutable = True
        return fresh.laid_out(view.shape, view.strides)

    def _check(self, holds: View, place: str) -> None:
        error = ValueError(f"{place} gave a distribution a value that it cannot take, such as NaN.")
        fails = 1 - self.resolved(holds)
        self.code.emit(kernels.CHECK, [fails, fails], error=error)

    def _step(self, kind: str, step: Any, optimiser: Any, parts: Any) -> None:
        rates: dict[int, View] = {}
        if kind == "torch step":
            gradients = [self._like(weights) for _, weights, *_ in parts]
            for own, (_, _, gradient, _) in zip(gradients, parts, strict=True):
                self.code.copy(own, self.resolved(gradient))
            learning = [weights for *_, weights in parts]
            if learning:
                self.code.emit(lambda *x: partial(_step, step, optimiser, learning, x), gradients)
            return
        for group, weights, gradient, state in parts:
            if id(group) not in rates:
                self.rates.append((rate := torch.zeros((), dtype=torch.float32), group))
                rates[id(group)] = self.code.constant(rate)
            given = weights, self.resolved(gradient), state, rates[id(group)]
            optimisers.lower_step(step, optimiser, group, *given)


def _run(operation: Any, outputs: list[tuple[int, Tensor]]) -> None:
    results = operation()
    for number, output in outputs:
        output.copy_(results if isinstance(results, Tensor) else results[number])


@torch.no_grad()
def _step(step: Any, optimiser: Any, learning: list[Tensor], gradients: Sequence[Tensor]) -> None:
    """Only the weights that had a gradient at this point of the recording may have one."""
    before = {x: x.grad for group in optimiser.param_groups for x in group["params"]}
    for weights, gradient in (
        dict.fromkeys(before) | dict(zip(learning, gradients, strict=True))
    ).items():
        weights.grad = gradient
    step(optimiser)
    for weights, gradient in before.items():
        weights.grad = gradient
