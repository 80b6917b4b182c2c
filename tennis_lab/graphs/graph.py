"""One recording of a step, made into a function that checks its guards and replays it."""

import hashlib
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import increment_version

from tennis_lab.graphs.checking import Check
from tennis_lab.graphs.guards import SCALARS, modes
from tennis_lab.graphs.instructions import Buffer, NoKernel, View
from tennis_lab.graphs.lowering import Lowering
from tennis_lab.graphs.program import Program
from tennis_lab.graphs.recording import Recording, found_in, mapped

MISS: Any = object()
REPLAY = """
def replay(arguments, options):
    try:
        if not ({tests}):
            return MISS
    except Exception:  # Whatever a test looked at has gone.
        return MISS
    {body}
"""


def _is_record(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make") and not hasattr(value, "__dict__")


class Gradient:
    """Memory for a weight's next `grad`: its last one, if nothing else has kept hold of that."""

    def __init__(self, weights: Tensor, template: Tensor) -> None:
        self.weights, self.template = weights, template
        self.tensor: Any = None
        self.alone = 0, 0

    def _holders(self) -> tuple[int, Any]:
        """Older releases of PyTorch do not count a storage's views, so nothing is used again."""
        count = getattr(torch._C, "_storage_Use_Count", lambda _: object())
        return sys.getrefcount(self.tensor), count(self.tensor.untyped_storage()._cdata)

    def renew(self) -> Any:
        is_current = self.tensor is not None and self.weights.grad is self.tensor
        if not is_current or self._holders() != self.alone:
            before = self.weights.grad  # It stays until the step has run without an error.
            self.weights.grad = self.tensor = torch.empty_like(self.template)
            self.alone, self.weights.grad = self._holders(), before
        return self.tensor


class Graph:
    """Making one runs the step as written, and leaves its `result`.

    Unless there is a `refusal`, `build` can then undo that, and give the function that replays it.
    """

    def __init__(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> None:
        self.recording = recording = Recording(function)
        self.guard, self.refuse = recording.guard, recording.refuse
        self.place = recording.watcher.place()
        self.inputs = list[tuple[str, Tensor]]()  # Each with the variable that a test binds it to.
        self.owners: list[int] = []  # The ids of `self`, and of networks among the arguments.
        self.shapes: list[str] = []  # The arguments' tests, which come first.
        self.guard.constants |= {"modes": modes, "MISS": MISS, "empty_like": torch.empty_like}
        self.shapes.append(f"modes() == {self.guard.name(present := modes())}")
        if any(present[2:]):
            self.refuse("runs under autocast, inference mode or another mode of PyTorch's")
        self._argument("arguments", arguments)
        self._argument("options", options)
        given = self._leaves((arguments, options))
        self.result = recording.run(function, arguments, options)
        if self.refusal:
            return
        if list(map(id, given)) != list(map(id, self._leaves((arguments, options)))):
            self.refuse("changes a list or a dict that it was given")
        elif not self.guard.passes(" and ".join(self.shapes), arguments=arguments, options=options):
            self.refuse("changes one of its arguments, or a mode of PyTorch's")
        elif not all(map(self._is_as_at_its_step, recording.settings)):
            self.refuse("changes an optimiser's settings after its step")
        elif failure := self.guard.first_failure():
            place = recording.watcher.stores.get(failure.subject, failure.place)
            recording.watcher.refusal = f"{place}, changes {failure.subject}"

    @staticmethod
    def _is_as_at_its_step(settings: tuple[dict[str, Any], dict[str, Any]]) -> bool:
        """A replay takes an optimiser's settings as they are between calls."""
        group, at_step = settings
        return all(group.get(name) is value for name, value in at_step.items())

    @property
    def refusal(self) -> str | None:
        return self.recording.watcher.refusal

    def holds(self, arguments: Any, options: Any) -> bool:
        fits = self.guard.passes(" and ".join(self.shapes), arguments=arguments, options=options)
        return fits and not self.guard.first_failure()

    @property
    def what_changed(self) -> str | None:
        failure = self.guard.first_failure()
        return failure and f"{failure.place}, reads {failure.subject}, which keeps changing"

    def _leaves(self, value: Any) -> list[Any]:
        if type(value) not in (list, tuple, dict) and not _is_record(value):
            return [value]
        items = value.values() if type(value) is dict else value
        return [leaf for item in items for leaf in self._leaves(item)]

    def _argument(self, expression: str, value: Any) -> None:
        """Tensors may be others at each call, if they lie alike. Anything else must be the same."""
        guard, own = self.guard, f"a{len(self.shapes)}"
        kind = f"type({own} := {expression}) is {guard.name(type(value))}"
        if type(value) is Tensor and not value.requires_grad and value.layout == torch.strided:
            same_type = f"{own}.dtype is {guard.name(value.dtype)} and {own}.is_cpu"
            layout = f"{own}.shape == {tuple(value.shape)} and {own}.stride() == {value.stride()}"
            self.shapes.append(f"{kind} and {same_type} and {layout} and not {own}.requires_grad")
            guard.numbers.append(f"{value.shape} {value.stride()} {value.dtype}")
            self.inputs.append((own, value))
        elif type(value) in (list, tuple, dict) or _is_record(value):
            keys = [*value] if type(value) is dict else range(len(value))
            size = (
                f"[*{own}] == {guard.name(keys)}"
                if type(value) is dict
                else f"len({own}) == {len(keys)}"
            )
            self.shapes.append(f"{kind} and {size}")
            guard.reach(type(value))
            for key in keys:
                self._argument(f"{own}[{guard.name(key)}]", value[key])
        elif isinstance(value, SCALARS):
            self.shapes.append(f"same({expression}, {guard.name(value)})")
            guard.numbers.append(repr(value))
            guard.text(value)
        elif isinstance(value, np.ndarray):
            self.refuse("is given a NumPy array, where a graph takes tensors")
        else:
            self.shapes.append(f"{expression} is {guard.name(value)}")
            is_first = not self.owners and not self.inputs
            self.owners += [id(value)] * (is_first or isinstance(value, nn.Module))
            guard.reach(value)

    @property
    def digest(self) -> str:
        """Of the plain values that it read. Another process gets the same."""
        return hashlib.sha256(repr(self.guard.numbers).encode()).hexdigest()[:12]

    @property
    def outline(self) -> list[str]:
        """Its operations, for comparing two recordings."""
        calls = [call for call in self.recording.calls if not isinstance(call.function, str)]
        return [repr(mapped(lambda view: view.shape, View, tuple(call))) for call in calls]

    def build(self) -> Callable[..., Any] | None:
        """None if it turns out that the step cannot be replayed. Nothing is undone then."""
        recording, guard = self.recording, self.guard
        recording.note_gradients()
        changed = [x for x, before in recording.gradients.items() if x.grad is not before]
        cleared = [x for x, is_first in recording.cleared.items() if is_first]
        gradients = {x: x.grad for x in (*changed, *cleared) if x in recording.gradients}
        written = [x for x, version in guard.versions.items() if x._version != version]
        self.ports: list[str] = []  # For each, the expression of its address.
        self.outputs: list[tuple[View, View]] = []
        self.body: list[str] = []
        self.returned: set[Buffer] = set()
        self._bind_inputs()
        try:
            result = self._output(self.result)
            last = [f"{guard.name(x)}.grad = {self._output(gradients[x], x)}" for x in gradients]
            lowering = Lowering(recording.code, recording.calls)
            for port, view in self.outputs:
                recording.code.copy(port, lowering.resolved(view))
        except NoKernel:
            self.refuse("passes a tensor in or out that is not of float32, int64 or bool")
        if self.refusal:
            return None
        program = Program(recording.code.instructions, len(self.ports))
        recording.undo()
        self._guard_optimisers()
        for rate, group in lowering.rates:
            self.body.append(f"{guard.name(rate.numpy())}[()] = {guard.name(group)}['lr']")
        pack = guard.name(struct.Struct(f"{len(self.ports)}q").pack_into)
        self.body.append(f"{pack}({guard.name(program.ports)}, 0, {', '.join(self.ports)})")
        if written:  # So that autograd still refuses a backward pass through their old values.
            self.body.append(f"{guard.name(increment_version)}({guard.name(written)})")
        self.body += [f"{guard.name(program)}()", *last, f"return {result}"]
        check = Check(guard.tests, guard.constants)
        tests = " and ".join([*self.shapes, f"{guard.name(check)}()"])
        exec(REPLAY.format(tests=tests, body="\n    ".join(self.body)), guard.constants)
        self.result = None
        return guard.constants["replay"]

    def _bind_inputs(self) -> None:
        """Inputs and earlier gradients become ports. Other memory must be a guarded tensor's."""
        recording, guard = self.recording, self.guard
        known = {tensor.untyped_storage() for tensor in guard.tensors}
        for optimiser in recording.stepped:
            states = [x for state in optimiser.state.values() for x in state.values()]
            known |= {each.untyped_storage() for each in states if isinstance(each, Tensor)}
        for weights, gradient in recording.gradients.items():
            used = gradient is not None and gradient.untyped_storage() in recording.earlier
            touched = weights in recording.cleared or weights.grad is not gradient
            if used or (touched and not recording.cleared.get(weights)):
                self._argument(f"{guard.name(weights)}.grad", gradient)
        firsts: dict[Any, tuple[str, Tensor]] = {}
        for own, tensor in self.inputs:
            storage = tensor.untyped_storage()
            first, its_tensor = firsts.setdefault(storage, (own, tensor))
            if storage in known:
                self.shapes.append(f"{own}.data_ptr() == {tensor.data_ptr()}")
            elif first != own:  # Two parts of one tensor must lie as far apart as they did.
                gap = tensor.data_ptr() - its_tensor.data_ptr()
                self.shapes.append(f"{own}.data_ptr() - {first}.data_ptr() == {gap}")
            elif buffer := recording.buffer_of(storage):
                buffer.port, buffer.storage = len(self.ports), None
                self.ports.append(f"{own}.data_ptr() - {tensor.data_ptr() - storage.data_ptr()}")
        for storage, place in recording.earlier.items():
            if storage not in known and storage not in firsts and not self.refusal:
                recording.watcher.refusal = f"{place}, uses a tensor that cannot be traced back"

    def _output(self, value: Any, weights: Tensor | None = None) -> str:
        """The expression that gives this result afresh, or the gradient of these `weights`."""
        if isinstance(value, Tensor):
            view = self.recording.view(value)
            if value.requires_grad or not view.buffer.is_scratch or view.buffer in self.returned:
                remedy = "detach" if value.requires_grad else "clone"
                self.refuse(f"gives back a tensor that is tied to others, unless you {remedy} it")
            template, own = torch.empty_like(value.detach()), f"o{len(self.ports)}"
            port = Buffer(self.recording.code, template.nbytes, port=len(self.ports))
            if view.count:
                self.outputs.append(
                    (View(port, 0, view.shape, template.stride(), view.dtype), view)
                )
            if weights is None:
                self.returned.add(view.buffer)
                self.body.append(f"{own} = empty_like({self.guard.name(template)})")
            else:
                renew = Gradient(weights, template).renew
                self.body.append(f"{own} = {self.guard.name(renew)}()")
            self.ports.append(f"{own}.data_ptr()")
            return own
        if id(value) in self.guard.reached or isinstance(value, SCALARS):
            return self.guard.name(value)
        if type(value) is dict:
            pairs = (f"{self.guard.name(key)}: {self._output(x)}" for key, x in value.items())
            return f"{{{', '.join(pairs)}}}"
        if type(value) not in (list, tuple) and not _is_record(value):
            self.refuse(f"gives back a {type(value).__name__}, where a graph gives tensors")
            return ""
        make = self.guard.name(value._make if _is_record(value) else type(value))
        return f"{make}([{', '.join(map(self._output, value))}])"

    def _guard_optimisers(self) -> None:
        """Only now does their state exist."""
        guard = self.guard
        guard.subject = "an optimiser's state"
        for optimiser in self.recording.stepped:
            guard.test(
                f"{guard.name(optimiser)}.state is {guard.name(optimiser.state)}", vars(optimiser)
            )
            for holder in (optimiser.state, *optimiser.state.values()):
                ids = guard.name(list(map(id, holder.values())))
                guard.test(f"[*map(id, {guard.name(holder)}.values())] == {ids}", holder)
                guard.name(items := [*holder.values()])  # So that their ids are not used again.
                for tensor in found_in(items, Tensor):
                    guard.stays(tensor)
