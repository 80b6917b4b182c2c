"""The Python state that a step has read, and one expression that says whether it is unchanged."""

import builtins
import contextlib
import functools
import gc
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from tennis_lab.graphs.checking import TYPE, Test, layout_words, words_of

UNKNOWN: Any = object()
MOST_ITEMS = 4096
STEPPED = "_opt_called"  # What a scheduler has its optimiser note at the first step.
SCALARS = (int, float, complex, str, bytes, types.NoneType, types.EllipsisType, np.number, np.bool_)
SCALARS += (range, slice, torch.Size, torch.dtype, torch.device, torch.memory_format, torch.layout)  # type: ignore[assignment]
DATA = (*SCALARS, np.ndarray, list, dict)
# What is known to have no effect but its result. Anything else that is compiled is refused.
PURE_BUILTINS = """abs all any bool callable dict divmod enumerate filter float frozenset int
    isinstance issubclass iter len list map max min next object pow range reversed round set slice
    sorted str sum super tuple type zip NotImplemented"""
PURE = [getattr(builtins, name) for name in PURE_BUILTINS.split()]
PURE += [functools.reduce, functools.partial, np.float32, np.float64, Tensor, torch.Size]
PURE += [torch.device, torch.finfo, torch.is_tensor, torch.is_grad_enabled, torch.get_default_dtype]
PURE_IDS = set(map(id, PURE))
PURE_MODULES = ("math", "itertools", "torch._C._nn", "torch._C._linalg", "torch._C._special")
PURE_MODULES += ("torch.nn.", "torch.functional", "torch._tensor", "torch.autograd", "torch.optim")  # type: ignore[assignment]
PURE_MODULES += ("torch.distributions", "torch.utils._contextlib", "torch.overrides")  # type: ignore[assignment]
C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
GLOBAL_HOOKS = [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
GLOBAL_HOOKS += [
    x for k, x in vars(nn.modules.module).items() if k.startswith("_global_") and x is not None
]


def same(now: Any, then: Any) -> bool:
    return type(now) is type(then) and repr(now) == repr(then)


def is_ours_or_torchs(module: str | None) -> bool:
    return f"{module}.".startswith(("torch.", "tennis_lab.graphs."))


def modes() -> tuple[Any, ...]:
    """What changes the meaning of any operation."""
    casts, inference = torch.is_autocast_enabled("cpu"), torch.is_inference_mode_enabled()
    watchers = torch._C._len_torch_dispatch_stack() + torch._C._len_torch_function_stack()
    return torch.is_grad_enabled(), torch.get_default_dtype(), casts, inference, watchers


def members_of(kind: type) -> dict[str, Any]:
    """The dict itself, of which `vars` gives a new proxy each time."""
    return gc.get_referents(vars(kind))[0]


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


class Guard:
    """Follows what a step reads, before it can change it. Each value gets a test, as source code.

    An object that is *reached* is one that existed before the step, and that the step can touch.
    """

    def __init__(self, place: Callable[[], str], refuse: Callable[[str], None]) -> None:
        self.place, self.refuse = place, refuse
        self.constants: dict[str, Any] = {"same": same, "UNKNOWN": UNKNOWN}
        self.tests: dict[str, Test] = {}
        self.numbers: list[str] = []  # The plain values, which tell one recording from another.
        self.reached: dict[int, Any] = {}
        self.exposed: dict[int, Any] = {}  # Those that any attribute may have been read from.
        # Attributes of objects that we could not follow, each with whether it is only called.
        self.anywhere: dict[str, bool] = {}
        self.tensors: list[Tensor] = []
        self.versions: dict[Tensor, int] = {}  # Autograd's counts of their changes in place.
        self.entries: set[tuple[str, str]] = set()
        self.codes: set[types.CodeType] = set()
        self.groups: dict[int, dict[str, Any]] = {}  # Of optimisers, whose rates are inputs.
        self.rates_were_read, self.subject = False, "an argument"

    def name(self, value: Any) -> str:
        self.constants[name := f"v{id(value)}"] = value
        return name

    def test(self, expression: str, *homes: Any) -> None:
        """`homes` are the containers that would have to change for it to fail, if that is all."""
        if expression not in self.tests:
            words = list(map(words_of, homes))
            self.tests[expression] = Test(
                self.subject, self.place(), [*itertools.chain(*words)] * all(words)
            )

    def pin(self, expression: str, value: Any, home: Any, expose: bool = True) -> None:
        """The expression must go on giving this value, which `home` holds."""
        test = f"{expression} is {self.name(value)}"
        if isinstance(value, SCALARS) and value is not None and type(value) is not bool:
            test = f"({test} or same({expression}, {self.name(value)}))"
        if isinstance(value, SCALARS) and test not in self.tests:
            self.numbers.append(repr(value))
        self.test(test, home)
        self.reach(value, expose)

    def entry(self, namespace: Any, key: str, expose: bool = True) -> Any:
        """A name in a dict, or its absence."""
        self.subject, me = key, self.name(namespace)
        if (me, key) in self.entries:  # Whatever it holds now, the step itself has put there.
            if id(namespace.get(key)) in self.reached:
                self.reach(namespace[key], expose)
        elif key not in namespace:
            self.test(f"{key!r} not in {me}", namespace)
        elif key.endswith("_hooks") and not namespace[key]:
            self.name(namespace[key])  # Keeps it alive, since its version will be read.
            self.test(f"not {me}[{key!r}]", namespace, namespace[key])
        else:
            self.pin(f"{me}[{key!r}]", namespace[key], namespace, expose)
        self.entries.add((me, key))
        return namespace.get(key, UNKNOWN)

    def attribute(self, owner: Any, name: str, expose: bool = True) -> Any:
        """Follow `owner.name`, and give its value if that needs no code to work out."""
        if isinstance(owner, types.ModuleType):
            return self.entry(vars(owner), name, expose)
        if isinstance(owner, torch.Generator):
            self.refuse(f"calls {name} of a generator")
        kind = owner if isinstance(owner, type) else type(owner)
        if id(kind) not in self.reached or id(kind) in PURE_IDS:
            return UNKNOWN
        self.subject, in_class = name, False
        for base in (each for each in kind.__mro__ if name in vars(each)):
            in_class, member = True, vars(base)[name]
            if isinstance(member, types.MemberDescriptorType) and id(owner) in self.reached:
                self.pin(
                    f"getattr({self.name(owner)}, {name!r}, UNKNOWN)",
                    getattr(owner, name, None),
                    owner,
                )
            elif name == "forward" or not is_ours_or_torchs(base.__module__):
                self.entry(members_of(base), name)
        if owner is kind or id(owner) not in self.reached or not hasattr(owner, "__dict__"):
            return UNKNOWN
        homes = [vars(owner)]
        if isinstance(owner, nn.Module):
            homes += [owner._parameters, owner._buffers, owner._modules]
        for home, field in zip(homes, ("", "_parameters", "_buffers", "_modules"), strict=False):
            if name in home:
                if field:
                    self.test(
                        f"{self.name(vars(owner))}[{field!r}] is {self.name(home)}", vars(owner)
                    )
                value = self.entry(home, name, expose)
                return UNKNOWN if in_class else value
        return UNKNOWN

    def attribute_of_anything(self, name: str, is_called: bool) -> None:
        if name not in self.anywhere or self.anywhere[name] > is_called:
            self.anywhere[name] = is_called
            for owner in list(self.exposed.values()):
                self._maybe(owner, name)

    def _maybe(self, owner: Any, name: str) -> None:
        """An array called `mean` cannot be what `loss.mean()` has called."""
        own = getattr(owner, "__dict__", {}).get(name, UNKNOWN)
        if own is UNKNOWN and isinstance(owner, types.ModuleType):
            return
        if own is UNKNOWN or not self.anywhere[name] or not isinstance(own, DATA):
            self.attribute(owner, name)

    def unpatched(self, names: tuple[str, ...]) -> None:
        """A layer of PyTorch's own calls these, which someone might replace."""
        for namespace in (vars(torch), vars(nn.functional)):
            for self.subject in (name for name in names if name in namespace):
                now = self.name(namespace[self.subject])
                self.test(f"{self.name(namespace)}[{self.subject!r}] is {now}", namespace)

    def text(self, word: Any) -> None:
        """Code that names the key of a learning rate may read it, and not only pass it on."""
        if word == "lr" and not self.rates_were_read:
            self.rates_were_read = True
            for group in self.groups.values():
                self.entry(group, "lr")

    def reach(self, value: Any, expose: bool = True) -> None:
        if isinstance(value, SCALARS) or id(value) in PURE_IDS or value is UNKNOWN:
            return self.text(value) if type(value) is str else None
        fresh = id(value) not in self.reached
        self.reached[id(value)] = value
        has_attributes = self._look_into(value) if fresh else isinstance(value, types.ModuleType)
        expose = expose or not isinstance(value, types.ModuleType)
        if has_attributes and expose and id(value) not in self.exposed:
            self.exposed[id(value)] = value
            for name in list(self.anywhere):
                self._maybe(value, name)
        return None

    def _look_into(self, value: Any) -> bool:
        """Guard what any use of the value could read. True if its attributes may be read too."""
        me = self.name(value)
        if isinstance(value, Tensor):
            self._tensor(value)
        elif isinstance(value, types.ModuleType):
            return True
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType):
            self.reach((value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod):
            self.reach(value.__func__)
        elif isinstance(value, property):
            self.reach((value.fget, value.fset))
        elif isinstance(value, functools.partial):
            self.reach((value.func, value.args, value.keywords, vars(value)))
        elif isinstance(value, np.ndarray) and value.size <= MOST_ITEMS and value.dtype != object:
            self.test(
                f"({me}.tobytes(), {me}.shape) == {self.name((value.tobytes(), value.shape))}"
            )
        elif isinstance(value, type):
            return self._class(value)
        elif not (isinstance(value, (np.ufunc, torch.Generator, *C_METHODS)) or _is_pure(value)):
            return self._instance(value)
        return False

    def _tensor(self, tensor: Tensor) -> None:
        if not tensor.is_leaf or type(tensor) not in (Tensor, nn.Parameter) or tensor.is_sparse:
            return self.refuse("reads a tensor that is part of a computation, or of a special kind")
        self.tensors.append(tensor)
        if not tensor.is_inference():
            self.versions[tensor] = tensor._version
        self.stays(tensor)
        self.test(f"{self.name(tensor)}.requires_grad is {tensor.requires_grad}")
        self.numbers.append(str(tuple(tensor.shape)))
        for hooks in ("_backward_hooks", "_post_accumulate_grad_hooks") * tensor.requires_grad:
            self.pin(f"{self.name(tensor)}.{hooks}", getattr(tensor, hooks), tensor)
        return self.reach(vars(tensor) or None)

    def stays(self, tensor: Tensor) -> None:
        """It must keep its memory and its layout."""
        me, found = (
            self.name(tensor),
            (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype),
        )
        self.name(tensor.untyped_storage())  # Keeps it alive, since its words will be read.
        test = f"({me}.data_ptr(), {me}.shape, {me}.stride(), {me}.dtype) == {self.name(found)}"
        self.tests[test] = Test(self.subject, self.place(), layout_words(tensor))

    def _function(self, function: types.FunctionType) -> None:
        me, home = self.name(function), function.__globals__.get("__name__")
        if is_ours_or_torchs(home):
            if not f"{home}".startswith((*PURE_MODULES, "tennis_lab.")):
                self.refuse(f"calls {home}.{function.__name__}")
            return self.reach(getattr(function, "__wrapped__", None))
        self.test(f"{me}.__code__ is {self.name(function.__code__)}", function)
        self.codes.update(codes_in(function.__code__))
        for part in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, part):
                self.pin(f"{me}.{part}", getattr(function, part), function)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self.subject = name
            if cell != types.CellType():
                self.pin(f"{self.name(cell)}.cell_contents", cell.cell_contents, cell)
        return None

    def _class(self, kind: type) -> bool:
        if kind is contextlib.suppress:
            self.refuse("catches exceptions")
        if issubclass(kind, BaseException) or kind.__module__ == "itertools":
            return False
        for base in kind.__mro__:
            if base in (object, tuple, list, dict, set) or base.__module__.startswith(TRUSTED):
                continue
            if base.__module__.startswith("torch"):
                if base is kind and not kind.__module__.startswith(PURE_MODULES):
                    self.refuse(f"uses {kind.__module__}.{kind.__name__}")
            elif any(isinstance(member, C_METHODS) for member in vars(base).values()):
                self.refuse(f"uses {_label(kind)}, which is compiled code")
            else:  # Catches a method that is added, or one that is called without being named.
                members = members_of(base)
                self.test(f"{self.name(members)} == {self.name(dict(members))}", members)
        return True

    def _instance(self, value: Any) -> bool:
        me, kind = self.name(value), type(value)
        if isinstance(value, tuple | list | dict | set | frozenset):
            self._contents(value)
            if kind.__module__ in ("builtins", "collections"):
                return False
        elif isinstance(value, types.BuiltinFunctionType) or "cython" in kind.__name__:
            self.refuse(f"calls {_label(value)}")
        elif kind.__module__ == "collections" and not kind.__name__.endswith("getter"):
            self.refuse(f"uses {_label(kind)}")
        elif kind is types.SimpleNamespace:
            self.reached[id(kind)] = kind
        subject = self.subject
        self.reach(kind)
        self.subject = subject
        self.tests[f"type({me}) is {self.name(kind)}"] = Test(
            subject, self.place(), [id(value) + TYPE]
        )
        if hasattr(value, "__dict__"):  # A new attribute could hide a method.
            own, count = self.name(vars(value)), len(vars(value).keys() - {STEPPED})
            mark = f" - ({STEPPED!r} in {own})" * isinstance(value, Optimizer)
            self.test(f"len({own}){mark} == {count}", vars(value))
            if not isinstance(value, nn.Module):
                self.test(f"{me}.__dict__ is {self.name(vars(value))}", value)
        if isinstance(value, Optimizer):
            self.groups |= {id(group): group for group in value.param_groups}
            for name in ("param_groups", "step", *(x for x in vars(value) if "_step_p" in x)):
                self.attribute(value, name)
        return True

    def _contents(self, container: Any) -> None:
        me, subject = self.name(container), self.subject
        if len(container) > MOST_ITEMS:
            self.refuse(f"reads {subject}, which has over {MOST_ITEMS:,} items")
        elif isinstance(container, tuple | frozenset | set):
            if isinstance(container, set):
                self.test(f"{me} == {self.name(set(container))}")
            for item in container:
                self.reach(item)
        elif type(container) is list and {*map(type, container)} == {int}:
            self.test(f"{me} == {container}")
            self.numbers.append(str(container))
        elif isinstance(container, list):
            self.test(f"len({me}) == {len(container)}")
            for index, item in enumerate(container):
                self.subject = subject
                self.pin(f"{me}[{index}]", item, container)
        else:
            self.test(
                f"[*{me}] == {self.name([*container])}" if container else f"not {me}", container
            )
            for key, item in dict.items(container):
                if key != "lr" or id(container) not in self.groups or self.rates_were_read:
                    self.subject = key if isinstance(key, str) else subject
                    self.reach(None if isinstance(key, str) else key)
                    self.pin(f"{me}[{self.name(key)}]", item, container)

    def first_failure(self) -> Test | None:
        """What is no longer as it was when the step read it."""
        if self.passes(" and ".join(self.tests)):
            return None
        return next(test for expression, test in self.tests.items() if not self.passes(expression))

    def passes(self, expression: str, **arguments: Any) -> bool:
        try:
            return bool(eval(expression, self.constants, arguments))
        except Exception:  # Whatever it looks at has gone.
            return False


# These do nothing but call the code that they are given, or build plain values.
TRUSTED = ("abc", "collections", "_collections", "contextlib", "enum", "namedtuple_", "typing")


def _is_pure(value: Any) -> bool:
    if not isinstance(value, types.BuiltinFunctionType):
        return False
    is_operation = getattr(torch._C._VariableFunctions, value.__name__, None) is value
    return is_operation or f"{value.__module__}".startswith(PURE_MODULES)


def _label(thing: Any) -> str:
    name = getattr(thing, "__qualname__", type(thing).__name__)
    home = sys.modules.get(getattr(thing, "__module__", None) or "builtins", builtins).__name__
    return name if home == "builtins" else f"{home.split('._')[0]}.{name}"
