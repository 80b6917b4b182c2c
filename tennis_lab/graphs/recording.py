"""Running a step once, for real, while noting each operation and all that is needed to undo it."""

import copy
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tennis_lab.graphs import optimisers
from tennis_lab.graphs.guards import GLOBAL_HOOKS, SCALARS
from tennis_lab.graphs.instructions import Buffer, Code, View
from tennis_lab.graphs.watching import Watcher

aten = torch.ops.aten
# Their results depend on no tensor's values.
FACTORIES = {"zeros", "ones", "full", "arange", "linspace", "eye", "scalar_tensor", "lift_fresh"}
FACTORIES |= {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
RESHAPES = {"_unsafe_view", "t_", "transpose_", "squeeze_", "unsqueeze_", "detach_"}
# These read a tensor's values as sizes, where the dispatcher does not show it.
READ_SIZES = {"tensor_split", "ctc_loss", "_pack_padded_sequence", "_pad_packed_sequence"}
SHARE_MEMORY = ("as_tensor", "asarray")  # With an array that they are given.
CLEARING = (Optimizer.zero_grad.__name__, nn.Module.zero_grad.__name__)
CHECKS = ("torch.distributions.distribution",)  # Modules that look at a value only to raise.


class Call(NamedTuple):
    """An operation, with a `View` in place of each tensor."""

    function: Any  # Or the name of something that is no operation of PyTorch's.
    arguments: Sequence[Any]
    options: dict[str, Any]
    results: Sequence[View | None]


def mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """The value, with the function applied to whatever of this kind its lists and dicts hold."""
    if isinstance(value, kind):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([mapped(function, kind, item) for item in value])
    if type(value) is dict:
        return {key: mapped(function, kind, item) for key, item in value.items()}
    return value


def found_in(value: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, kind, value)
    return found


class Recording:
    def __init__(self, function: Any) -> None:
        self.watcher = Watcher(function.__code__, self._intercept)
        self.guard, self.refuse = self.watcher.guard, self.watcher.refuse
        self.code, self.calls = Code(), list[Call]()
        # By each storage's id, and weakly, so that results are freed as they are in the step.
        # The watcher would take the callbacks of a WeakKeyDictionary for the user's code.
        self.buffers: dict[int, tuple[weakref.ref[torch.UntypedStorage], Buffer]] = {}
        self.earlier = dict[torch.UntypedStorage, str]()  # From before the step; where first used.
        self.undoing: list[Callable[[], Any]] = []
        self.undoing_steps: list[Callable[[], Any]] = []
        self.settings: list[Any] = []  # Each group that took a step, and a copy of it from then.
        self.generators: set[torch.Generator] = set()
        self.stepped: list[Optimizer] = []  # Those whose state the kernels keep.
        self.gradients: dict[Tensor, Tensor | None] = {}  # As they were before the step.
        self.cleared: dict[Tensor, bool] = {}  # Whether each was cleared before it was looked at.
        self.paused = self.literal = False

    def run(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        self.guard.reach((function, *GLOBAL_HOOKS))
        with self.watcher.watching(), _Functions(self), _Operations(self):
            return function(*arguments, **options)

    def undo(self) -> None:
        # An optimiser's storages are first seen after its step, so that is undone after they are.
        for action in (*reversed(self.undoing), *reversed(self.undoing_steps)):
            action()
        for weights, gradient in self.gradients.items():
            weights.grad = gradient

    def buffer_of(self, storage: torch.UntypedStorage) -> Buffer | None:
        known = self.buffers.get(id(storage))
        return known[1] if known and known[0]() is storage else None

    def view(self, tensor: Tensor, is_result: bool = False) -> View:
        special = tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg()
        if special or not tensor.is_cpu or type(tensor) not in (Tensor, nn.Parameter):
            self.refuse("uses a tensor that is not a plain one on the CPU")
            return self.code.new(())
        if (buffer := self.buffer_of(storage := tensor.untyped_storage())) is None:
            buffer = Buffer(self.code, 0)
            self.buffers[id(storage)] = weakref.ref(storage), buffer
            if not is_result:
                buffer.storage, buffer.mutable = storage, True
                self.earlier[storage], before = self.watcher.place(), storage.clone()
                self.undoing.append(lambda: storage.copy_(before))
        buffer.size = storage.nbytes()
        offset = int(tensor.storage_offset())
        return View(buffer, offset, tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def note_gradients(self) -> None:
        """Call this before anything that could change the gradient of a tensor."""
        for tensor in self.guard.tensors:
            if tensor not in self.gradients:
                self.gradients[tensor] = tensor.grad

    def operation(self, operation: Any, arguments: Any, options: Any) -> Any:
        name, tags = operation.overloadpacket.__name__, operation.tags
        takes_values = arguments[name != "linspace" :], options
        if name in FACTORIES and not found_in(takes_values, Tensor):
            result = operation(*arguments, **options)
            if name == "lift_fresh" and not self.literal:
                self.refuse("makes a tensor of values that may come from other tensors or arrays")
            constant = self.code.constant(result.detach().clone())
            self.calls.append(Call(aten.clone.default, [constant], {}, [self.view(result, True)]))
            return result
        if operation.is_view or operation.namespace == "profiler":
            return operation(*arguments, **options)
        views, named = mapped(self.view, Tensor, (arguments, options))
        if name in RESHAPES:
            return operation(*arguments, **options)
        if torch.Tag.nondeterministic_seeded in tags:
            given = found_in((arguments, options), torch.Generator)
            self._note_generator(given[0] if given else torch.default_generator)
        result = operation(*arguments, **options)
        results = result if isinstance(result, tuple | list) else [result]
        if name == "_local_scalar_dense" and result is True and self._is_check():
            self.calls.append(Call("check", [views[0], self.watcher.place()], {}, []))
        elif not all(each is None or isinstance(each, Tensor) for each in results):
            self.refuse("turns a tensor into a Python value")
        elif torch.Tag.dynamic_output_shape in tags and _selects_by_value(name, views):
            self.refuse("makes a tensor whose shape depends on values")
        elif operation.namespace != "aten" or torch.Tag.inplace_view in tags:
            self.refuse(f"uses the operation {name}")
        else:
            outputs = [None if each is None else self.view(each, True) for each in results]
            self.calls.append(Call(operation, views, named, outputs))
        return result

    def _note_generator(self, generator: torch.Generator) -> None:
        if generator not in self.generators:
            self.generators.add(generator)
            state = generator.get_state()
            self.undoing.append(lambda: generator.set_state(state))

    def _is_check(self) -> bool:
        frame: Any = sys._getframe()
        while frame.f_globals["__name__"] not in CHECKS and frame.f_code is not self.watcher.code:
            if not (frame := frame.f_back):
                return False
        return frame.f_globals["__name__"] in CHECKS

    def function(self, function: Any, arguments: Any, options: Any) -> Any:
        """What the dispatcher does not show: gradients, and tensors that are read as numbers."""
        name = getattr(function, "__name__", "")
        is_gradient = getattr(function, "__self__", None) is vars(torch._C.TensorBase)["grad"]
        if is_gradient or name in ("backward", "grad"):
            self.note_gradients()
        if is_gradient:
            clears = name == "__set__" and arguments[1] is None
            self.cleared.setdefault(arguments[0], clears)
        if function is nn.functional.one_hot and [*arguments, *options.values(), -1][1] > 0:
            self.paused = True  # It looks at its input's values, but only to check their range.
            try:
                result = function(*arguments, **options)
                views, named = mapped(self.view, Tensor, (arguments, options))
                self.calls.append(Call(function, views, named, [self.view(result, True)]))
            finally:
                self.paused = False
            return result
        data = [x for x in (*arguments, *options.values()) if not isinstance(x, Tensor)]
        if name in ("__getitem__", "__setitem__") and type(arguments[1]) is tuple:
            data = [x for x in (*arguments[1], *arguments[2:]) if not isinstance(x, Tensor)]
        if name in READ_SIZES and found_in((arguments[1:], options), Tensor):
            self.refuse("makes a tensor whose shape depends on values")
        plain = SCALARS if name in SHARE_MEMORY else (*SCALARS, np.ndarray)
        self.literal = name not in ("backward", "grad") and _holds_only(plain, data)
        try:
            return function(*arguments, **options)
        finally:
            self.literal = False

    def _intercept(self, frame: FrameType) -> Callable[[], None] | None:
        given = frame.f_locals
        if frame.f_code.co_name in CLEARING and given.get("set_to_none") is True:
            owner = given["self"]
            groups = getattr(owner, "param_groups", ())
            for weights in (each for group in groups for each in group["params"]):
                self.cleared.setdefault(weights, True)
        if not (step := optimisers.STEPS.get(frame.f_code)) or given.get("closure"):
            return None
        optimiser, self.paused = given["self"], True
        if id(optimiser) not in self.guard.reached:
            self.refuse("makes an optimiser of its own")
        self.settings += [(group, dict(group)) for group in optimiser.param_groups]
        self.note_gradients()
        learning = [
            (group, weights)
            for group in optimiser.param_groups
            for weights in group["params"]
            if weights.grad is not None
        ]
        before = {x: copy.deepcopy(optimiser.state.get(x)) for _, x in learning}
        for _, weights in learning:
            self.cleared.setdefault(weights, False)
            self.view(weights), self.view(weights.grad)
        return lambda: self._after_step(step, optimiser, learning, before)

    def _after_step(self, step: Any, optimiser: Optimizer, learning: Any, before: Any) -> None:
        compiled = optimisers.has_kernels(step, optimiser)
        self.stepped += [optimiser] * compiled
        parts = []
        for group, weights in learning:
            state = optimiser.state.get(weights, {})
            views = mapped(self.view, Tensor, state) if compiled else weights
            parts.append((group, self.view(weights), self.view(weights.grad), views))
        self.calls.append(
            Call("step" if compiled else "torch step", [step, optimiser, parts], {}, [])
        )

        @torch.no_grad()
        def undo() -> None:
            """The kernels begin from moments of zero, where PyTorch begins from none."""
            for weights, state in before.items():
                if not state and not compiled:
                    optimiser.state.pop(weights, None)
                for name, now in optimiser.state.get(weights, {}).items():
                    if isinstance(now, Tensor):
                        now.copy_(state[name]) if state else now.zero_()

        self.undoing_steps.append(undo)
        self.paused = False


def _holds_only(kinds: Any, value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_holds_only(kinds, item) for item in value)
    return isinstance(value, kinds)


def _selects_by_value(name: str, views: Any) -> bool:
    masks = [x for x in found_in(views[1:], View) if x.dtype in (torch.bool, torch.uint8)]
    return name != "index" or bool(masks)


class _Operations(TorchDispatchMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (recording := self.recording).paused or recording.watcher.refusal:
            return func(*args, **kwargs or {})
        tracer = sys.gettrace()
        sys.settrace(None)  # Nothing of the user's runs in here, and tracing is slow.
        try:
            return recording.operation(func, args, kwargs or {})
        finally:
            sys.settrace(tracer)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing here is compiled by it, and keeping it out is slow.


class _Functions(TorchFunctionMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.recording.paused or self.recording.watcher.refusal:
            return func(*args, **kwargs or {})
        return self.recording.function(func, args, kwargs or {})
