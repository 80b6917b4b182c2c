"""Which calls of a step are replayed, which are recorded, and which run as written."""

import functools
import inspect
import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from types import MethodType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tennis_lab.errors import SettingsError

if TYPE_CHECKING:
    from tennis_lab.graphs.graph import Graph

logger = logging.getLogger("tennis_lab")
Function = TypeVar("Function", bound=Callable[..., Any])
ACTIVE: ContextVar["Engine | None"] = ContextVar("engine", default=None)
# A recording costs as much as some tens of calls as written, so a step may ask for only so many.
SPARE_RECORDINGS, CALLS_FOR_ANOTHER, MOST_OWNERS = 6, 500, 256
FIRST_AUDIT, AUDIT_FACTOR = 10_000, 4  # In calls of one step.
TIMED_CALLS = 20


def replayed(function: Function) -> Function:
    """Mark a step: a function from tensors to tensors, which may run `backward` and an optimiser.

    In a run it is recorded once, and then replayed at a fraction of PyTorch's cost. It gives the
    same results, to within rounding. If a graph could not repeat it, it runs as written.
    """

    @functools.wraps(function)
    def step(*arguments: Any, **options: Any) -> Any:
        if (engine := ACTIVE.get()) is None:
            return function(*arguments, **options)
        return engine.call(function, arguments, options)

    step.is_replayed = True  # type: ignore[attr-defined]
    return step  # type: ignore[return-value]


def replay_methods(owner: Any, *names: str) -> None:
    """Mark these methods of one object as steps, and any that override a marked one."""
    members = (item for kind in type(owner).__mro__ for item in vars(kind).items())
    for name in {*names, *(name for name, x in members if hasattr(x, "is_replayed"))}:
        method = getattr(owner, name)
        if inspect.ismethod(method) and not hasattr(method, "is_replayed"):
            setattr(owner, name, MethodType(replayed(method.__func__), method.__self__))


@dataclass
class History:
    """What decides how a step runs. A checkpoint keeps it, as the two ways round differently."""

    calls: int = 0
    owners: int = 1  # The most objects, such as agents, that it has been called for.
    digests: list[str] = field(default_factory=list)
    refusal: str | None = None


@dataclass
class Step:
    history: History
    graphs: list[tuple[Callable[..., Any], "Graph"]] = field(default_factory=list)
    recorded: set[Any] = field(default_factory=set)
    repeats: int = 0  # Recordings that had the plain values of an earlier one.
    audit_at: int = field(default_factory=lambda: FIRST_AUDIT)
    seconds: list[float] = field(default_factory=list)  # Of its first calls as written.
    has_graphs: bool = False  # Whether those calls replayed other steps.


class Engine:
    """Steps are replayed inside its `with` block, unless its mode is torch.

    In the mode compiled, a step that would have to run as written is an error.
    """

    def __init__(self, mode: str = "auto") -> None:
        from tennis_lab.graphs import graph, program  # So that marking a step needs no numba.

        if mode != "torch":
            program.load_kernels()
        self.mode, self.graph, self.has_told_of_unmarked = mode, graph, False
        self.steps: dict[Callable[..., Any], Step] = {}
        self.histories: dict[str, History] = {}
        self.replays = self.as_written = 0
        self.recording, self.untold = False, list[Callable[..., Any]]()

    def __enter__(self) -> Self:
        self._token = ACTIVE.set(None if self.mode == "torch" else self)
        return self

    def __exit__(self, *exception: object) -> None:
        ACTIVE.reset(self._token)

    def call(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if self.recording:  # It becomes part of the graph of the step that called it.
            return function(*arguments, **options)
        if (step := self.steps.get(function)) is None:
            name = f"{function.__module__}:{function.__qualname__}"
            step = self.steps[function] = Step(self.histories.setdefault(name, History()))
            self.untold.append(function)
        if step.history.refusal:
            return self._as_written(function, step, arguments, options)
        step.history.calls += 1
        for place, (replay, _) in enumerate(
            step.graphs if step.history.calls < step.audit_at else ()
        ):
            if (result := replay(arguments, options)) is not self.graph.MISS:
                if place:
                    step.graphs.insert(0, step.graphs.pop(place))
                self.replays += 1
                return result
        return self._record(function, step, arguments, options)

    def _record(self, function: Any, step: Step, arguments: Any, options: Any) -> Any:
        history, is_audit = step.history, step.history.calls >= step.audit_at
        current = [x for _, x in step.graphs if x.holds(arguments, options)] if is_audit else []
        step.audit_at = max(step.audit_at, AUDIT_FACTOR * history.calls * is_audit)
        is_late = step.graphs and len(history.digests) + step.repeats >= SPARE_RECORDINGS
        changed = step.graphs[0][1].what_changed if is_late else None
        self.recording = True
        try:
            graph = self.graph.Graph(function, arguments, options)
        finally:
            self.recording = False
        refusal, replay = graph.refusal, None
        if current and not refusal and graph.outline != current[0].outline:
            refusal = f"{graph.place}, does other operations for a reason that cannot be seen"
        if not current and not refusal and self._is_too_often(step, graph):
            refusal = changed or f"{graph.place}, is given other shapes or numbers too often"
        if not refusal and (replay := graph.build()):
            kept = [each for each in step.graphs if each[1] not in current]
            step.graphs = [(replay, graph), *kept[: 4 * MOST_OWNERS]]
            if (result := replay(arguments, options)) is self.graph.MISS:
                raise RuntimeError(f"Recording {function.__qualname__} could not be undone.")
            self.replays += 1
            return result
        history.refusal, step.graphs = refusal or graph.refusal, []
        self.as_written += 1
        if self.mode == "compiled":
            self._refuse(function.__qualname__, history.refusal)
        return graph.result

    def _is_too_often(self, step: Step, graph: "Graph") -> bool:
        """A recording that only repeats one from before a resume does not count."""
        history, key = step.history, (graph.digest, tuple(graph.owners))
        step.repeats += key in step.recorded
        step.recorded.add(key)
        history.digests += [graph.digest] * (graph.digest not in history.digests)
        history.owners = max(history.owners, len({owners for _, owners in step.recorded}))
        allowed = SPARE_RECORDINGS * history.owners + history.calls // CALLS_FOR_ANOTHER
        return len(history.digests) + step.repeats > allowed or history.owners > MOST_OWNERS

    def _as_written(self, function: Any, step: Step, arguments: Any, options: Any) -> Any:
        self.as_written += 1
        began, replays = time.perf_counter(), self.replays
        result = function(*arguments, **options)
        if len(step.seconds) < TIMED_CALLS:
            step.seconds.append(time.perf_counter() - began)
            step.has_graphs |= self.replays > replays
            if len(step.seconds) == TIMED_CALLS:
                self._tell(function)
        return result

    def _refuse(self, name: str, reason: str | None) -> None:
        raise SettingsError(
            f"The compiled engine cannot replay {name}: {reason}. Use auto or torch."
        )

    def tell_of_unmarked(self, name: str) -> None:
        """Of code that was meant to be fast, and called no step."""
        reason = "it calls no function that is marked with tennis_lab.replayed"
        if self.mode == "compiled":
            self._refuse(name, reason)
        if self.mode == "auto" and not self.has_told_of_unmarked:
            logger.warning(f"{name} runs as written, and is not replayed: {reason}.")
        self.has_told_of_unmarked = True

    def tell_the_rest(self) -> None:
        for function in list(self.untold):
            self._tell(function)

    def _tell(self, function: Any) -> None:
        """Once, and only when a few calls have shown the cost."""
        step = self.steps[function]
        self.untold.remove(function)
        if step.history.refusal and self.mode == "auto":
            seconds = sorted(step.seconds)[len(step.seconds) // 2 :][:1]
            cost = "".join(f" A call takes {1e3 * each:.2g} ms." for each in seconds)
            inside = " The functions inside it are still replayed." * step.has_graphs
            logger.warning(
                f"{function.__qualname__} runs as written, and is not replayed: "
                f"{step.history.refusal}.{cost}{inside}"
            )

    def state_dict(self) -> dict[str, Any]:
        return {name: asdict(history) for name, history in self.histories.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.histories, self.steps = {name: History(**x) for name, x in state.items()}, {}
        self.untold = []
