"""The record that says how to build one kind of learner, and how a user's class becomes one."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.errors import SettingsError
from tennis_lab.graphs.engine import replay_methods
from tennis_lab.learners.base import REQUIRED, Learner, Panels, joined
from tennis_lab.learners.parts import Parts


class Algorithm(NamedTuple):
    name: str
    settings: Any  # Its dataclass.
    module: str  # Where its code begins.
    build: Callable[[EnvSpec, Any, int, Parts], Learner]
    check_fit: Callable[[EnvSpec, Any], None] = lambda spec, settings: None
    check_run: Callable[[Any, int], None] = lambda settings, envs: None
    takes: tuple[str, ...] = ()  # Which factories.
    base: Callable[[], type] | None = None  # The class whose subclasses it can run.
    panels: Panels | None = None
    # The settings that suit some starting weights, where the user has not chosen others.
    settings_to_start: Callable[[Any, Any], dict[str, Any]] = lambda policy, settings: {}
    idle: Callable[..., dict[str, str]] = lambda settings, parts, agents, groups: {}  # See idle.py.
    # For a report: paragraphs of Markdown from its settings, the agents and the idle settings.
    describe: Callable[..., list[str]] = lambda settings, agents, idle: []
    main_settings: str = ""  # Those that a report always shows.


def from_class(kind: Any) -> Algorithm:
    """For a class that meets `Learner`."""
    name = getattr(kind, "__name__", repr(kind))
    lacking = [x for x in REQUIRED if getattr(kind, x, None) in (None, getattr(Learner, x))]
    if missing := lacking + ["Settings"] * (not hasattr(kind, "Settings")):
        raise SettingsError(
            f"{name} is no subclass of tennis_agents.MADDPG, and as a tennis_lab.Learner it lacks: "
            f"{', '.join(missing)}."
        )
    try:
        inspect.signature(kind).bind("spec", "settings", "seed")
    except TypeError:
        raise SettingsError(f"{name} must be built as {name}(spec, settings, seed).") from None

    def build(spec: EnvSpec, settings: Any, seed: int, parts: Parts) -> Learner:
        for widths in (x for name, x in vars(settings).items() if name.endswith("hidden")):
            sizes = (
                sum(spec.observation_sizes),
                *np.ravel(widths or 1).tolist(),
                sum(spec.action_sizes),
            )
            check_resources(None, 0, 1, sizes)
        whole = kind if issubclass(kind, Learner) else joined(kind, Learner)
        replay_methods(learner := whole(spec, settings, seed))
        return learner

    def settings_to_start(policy: Any, settings: Any) -> dict[str, Any]:
        if getattr(kind, "start_from", Learner.start_from) is Learner.start_from:
            raise SettingsError(
                f"{name} cannot start from trained weights: it has no method start_from(policy)."
            )
        return {}

    # A name of its own, even if the class is called DQN.
    is_ours = kind.__module__.startswith("tennis_lab.")
    taken = name.lower() in ("maddpg", "dqn", "mappo", "qmix") and not is_ours
    algorithm = Algorithm("own-" * taken + name.lower(), settings_of(kind), kind.__module__, build)
    panels = getattr(kind, "PANELS", None)
    return algorithm._replace(panels=panels, settings_to_start=settings_to_start)


def settings_of(kind: Any) -> Any:
    if not (isinstance(kind.Settings, type) and dataclasses.is_dataclass(kind.Settings)):
        raise SettingsError(f"{kind.__name__}.Settings must be a dataclass.")
    for each in dataclasses.fields(kind.Settings):
        if each.default is each.default_factory is dataclasses.MISSING:
            raise SettingsError(f"{kind.__name__}.Settings needs a default for {each.name}.")
    return kind.Settings


def check_buffer(settings: Any, envs: int, twice: bool) -> None:
    """Mirroring and pooling each store a step as several rows. Pooling needs at least two."""
    if settings.buffer_size < (rows := settings.n_steps * envs * (1 + twice)):
        raise SettingsError(f"buffer_size must be at least n_steps x envs{' x 2' * twice}, {rows}.")


def check_resources(settings: Any, row_numbers: int, networks: int, widths: Sequence[int]) -> None:
    if getattr(settings, "device", "cpu") != "cpu" and not torch.cuda.is_available():
        raise SettingsError(f"device is {settings.device!r}, but PyTorch finds no CUDA device.")
    rows = getattr(settings, "buffer_size", 0)
    needs = {
        # A checkpoint holds a second copy of the buffer while it is written.
        f"A buffer_size of {rows:,}": 8 * row_numbers * rows,
        # Parameters, targets, gradients and two moments, for each agent's three networks at most.
        "The hidden layers": 60 * networks * max(a * b for a, b in itertools.pairwise(widths)),
    }
    available = psutil.virtual_memory().available
    for what, size in needs.items():
        if size > available:
            raise SettingsError(
                f"{what} would need {size / 1e9:,.1f} GB of memory, "
                f"and {available / 1e9:,.1f} GB is free."
            )
