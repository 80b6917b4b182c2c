"""Watching the Python code that a step runs, one instruction ahead of the interpreter."""

import dis
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from torch import Tensor
from torch.nn import Module, functional

from tennis_lab.graphs.guards import TRUSTED, UNKNOWN, Guard, is_ours_or_torchs

# Ways from a tensor to a Python value, or into its memory, that pass by PyTorch's dispatcher.
TENSOR_EXITS = {"tolist", "numpy", "data_ptr", "untyped_storage", "storage", "apply_", "map_"}
TENSOR_EXITS |= {"_version", "_cdata", "is_set_to", "storage_offset", "share_memory_"}
TENSOR_HOOKS = {
    "__array__",
    "__dlpack__",
    "__format__",
    "__repr__",
    "__deepcopy__",
    "__reduce_ex__",
}
PLAIN_SPECIALS = {"__init__", "__call__", "__name__", "__post_init__", "__getitem__", "__setitem__"}
ENDINGS = ("RETURN", "YIELD")
UNFOLLOWED = {"IMPORT_NAME": "imports a module", "MATCH_CLASS": "matches against a class"}


@lru_cache(1024)
def _instructions(code: CodeType) -> dict[int, tuple[dis.Instruction, bool]]:
    """By offset, each with whether the next takes an attribute of its result."""
    found, last = {}, None
    for each in reversed(list(dis.get_instructions(code))):
        if each.opname != "EXTENDED_ARG":  # Some Pythons report that in its instruction's place.
            last = each, last is not None and _takes_attribute(last[0])
        found[each.offset] = last
    return found  # type: ignore[return-value]


@lru_cache(1024)
def _catches(code: CodeType) -> bool:
    """Whether it has an `except`, with a class or without. A replay could not go there."""
    names = " ".join(each.opname for each in dis.get_instructions(code))
    return "CHECK_E" in names or "PUSH_EXC_INFO POP_TOP" in names


def _takes_attribute(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")


class Watcher:
    """Tells a guard of all that the user's code reads. PyTorch's own code is taken on trust.

    `intercept` is shown each of PyTorch's frames as it begins. If it gives a function, nothing in
    that frame is watched, and the function is called at its end.
    """

    def __init__(self, code: CodeType, intercept: Callable[[FrameType], Any]) -> None:
        self.code, self.line, self.intercept = code, code.co_firstlineno, intercept
        self.guard = Guard(self.place, self.refuse)
        self.refusal: str | None = None
        self.skipping = self.has_watched = False
        self.seen: set[tuple[CodeType, int]] = set()
        self.stores: dict[str, str] = {}  # Where each name was last assigned to.

    def place(self) -> str:
        return f"{Path(self.code.co_filename).name}, line {self.line}"

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{self.place()}, {reason}"

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A collection of garbage would run the code of other objects' finalisers."""
        previous, collecting = sys.gettrace(), gc.isenabled()
        gc.disable()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none until a frame has asked.
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(previous)
            if collecting:
                gc.enable()
        if not self.has_watched:
            self.refuse("cannot be watched")

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if self.skipping or self.refusal:
            return None
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if module.startswith(("tennis_lab.graphs.", *TRUSTED)):
            return None
        if module.startswith("torch."):
            return self._in_torch(frame)
        caller = frame.f_back or frame
        is_signal_handler = any(x is caller for x in frame.f_locals.values())
        if module.startswith("importlib") or is_signal_handler:
            return self._skip(frame, lambda: None)
        if code not in self.guard.codes:
            self.guard.attribute_of_anything(code.co_name, is_called=True)
        if code in self.guard.codes:
            return self._follower(frame)
        is_library = module.partition(".")[0] in sys.stdlib_module_names
        if is_library and is_ours_or_torchs(caller.f_globals.get("__name__")):
            return self._skip(frame, lambda: None)
        return self.refuse(f"calls {code.co_qualname} in a way that cannot be followed")

    def _skip(self, frame: FrameType, at_end: Callable[[], None]) -> Any:
        def until_return(frame: FrameType, event: str, _: Any) -> Any:
            if event == "return":
                self.skipping = False
                at_end()
            return until_return

        self.skipping, frame.f_trace_lines = True, False
        return until_return

    def _in_torch(self, frame: FrameType) -> Any:
        """It may read any attribute that its code names, of any object that it is given."""
        code, guard = frame.f_code, self.guard
        if code.co_name in TENSOR_HOOKS:
            return self.refuse("turns a tensor into a Python value")
        if code.co_name == "forward" or frame.f_globals is vars(functional):
            guard.unpatched(code.co_names)
        if code is Module.__getattr__.__code__:  # The name may have been worked out.
            guard.attribute(frame.f_locals["self"], frame.f_locals["name"])
        for owner in list(frame.f_locals.values()):
            is_new = id(owner) in guard.exposed and (code, id(owner)) not in self.seen
            for name in code.co_names if is_new else ():
                if not name.startswith("__") and code.co_name != "__getattr__":
                    self.seen.add((code, id(owner)))
                    if name != "state":  # An optimiser's is guarded once it has been made.
                        guard.attribute(owner, name)
        return (at_end := self.intercept(frame)) and self._skip(frame, at_end)

    def _follower(self, frame: FrameType) -> Any:
        instructions, top, last, raised = _instructions(frame.f_code), UNKNOWN, None, False

        def on_opcode(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal top, last, raised
            if event == "opcode" and not self.refusal:
                instruction, is_receiver = instructions[frame.f_lasti]
                if instruction is not last:
                    self.code, self.line = frame.f_code, frame.f_lineno or self.line
                    if last is None and _catches(frame.f_code):
                        self.refuse("is in a function that catches exceptions")
                    top, last = self._read(frame, instruction, is_receiver, top), instruction
            elif event == "return" and not (raised or (last and last.opname.startswith(ENDINGS))):
                self.refuse("cannot be watched")  # This Python has left instructions out.
            raised |= event == "exception"
            return on_opcode

        frame.f_trace = on_opcode  # Python 3.13 reports no instructions unless this comes first.
        frame.f_trace_lines, frame.f_trace_opcodes, self.has_watched = False, True, True
        return on_opcode

    def _read(self, frame: FrameType, instruction: Any, is_receiver: bool, top: Any) -> Any:
        """Guard what the instruction will read. Gives its result, if that is known and wanted."""
        operation, name, guard = instruction.opname, instruction.argval, self.guard
        if operation in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"):
            self.stores[name] = self.place()
        if operation in ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF") and is_receiver:
            return frame.f_locals.get(name, UNKNOWN)
        if operation.endswith(("_GLOBAL", "_NAME")) and operation not in UNFOLLOWED:
            found = guard.entry(frame.f_globals, name, not is_receiver)
            return guard.entry(frame.f_builtins, name) if found is UNKNOWN else found
        if _takes_attribute(instruction) or operation == "LOAD_SUPER_ATTR":
            if name in TENSOR_EXITS and (top is UNKNOWN or isinstance(top, Tensor)):
                self.refuse(f"turns a tensor into a Python value, with {name}")
            elif name.startswith("__") and name not in PLAIN_SPECIALS:
                self.refuse(f"uses {name}")
            elif top is UNKNOWN or isinstance(top, super) or operation == "LOAD_SUPER_ATTR":
                is_called = operation == "LOAD_METHOD" or "NULL" in instruction.argrepr
                guard.attribute_of_anything(name, is_called)
            else:
                return guard.attribute(top, name, not is_receiver)
        elif operation == "LOAD_CONST" and type(name) is str:
            guard.text(name)
        elif operation in UNFOLLOWED:
            self.refuse(UNFOLLOWED[operation])
        return UNKNOWN
