"""`record`: a run folder for the code inside a `with` block."""

import dataclasses
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import torch

from tennis_lab.errors import Stopped
from tennis_lab.process import limited_threads
from tennis_lab.scripts.constants import is_shown
from tennis_lab.scripts.places import is_users, users_frames
from tennis_lab.scripts.recording import Recording
from tennis_lab.training.run import SCRIPTS_FILES
from tennis_lab.training.signals import Signals
from tennis_lab.values import shown


def _constants_in_reach() -> dict[str, Any]:
    """Names in capitals in the user's code, and the fields of the calling code's dataclasses."""
    modules = [vars(x) for x in list(sys.modules.values()) if hasattr(x, "__dict__")]
    spaces = [x for x in modules if is_users(x.get("__file__") or "<frozen>")]
    own = next((frame.f_globals for frame in users_frames()), {})
    found = {k: x for each in [*spaces, own] for k, x in each.items() if k.isupper()}
    for name, value in own.items():
        is_settings = hasattr(type(value), "__dataclass_fields__") and not name.startswith("_")
        if is_settings and not type(value).__module__.startswith("tennis_lab"):
            fields = dataclasses.fields(value)
            found |= {f"{name}.{x.name}": getattr(value, x.name) for x in fields}
    return {name: value for name, value in found.items() if is_shown(name, value)}


class RecordedBlock(Recording):
    """It may be entered again, and then goes on with the same run."""

    as_left: dict[str, Any] | None = None  # The constants, when the block was last left.

    def __enter__(self) -> Self:
        self._sitting = self._recorded()
        self._sitting.__enter__()
        return self

    def __exit__(self, *exception: Any) -> bool | None:
        is_handled = self._sitting.__exit__(*exception)
        if self.status == "interrupted":
            raise Stopped(f"Stopped. The run so far is in {self.shown_folder}.") from None
        return is_handled

    def before_step(self) -> None:
        """An interrupt waits for the next step, where a loop has nothing half done."""
        if self.signals.received:
            self.status = "interrupted"
        super().before_step()

    def _note_constants(self) -> None:
        """One that was changed between two sittings is listed with both its values."""
        now, before = _constants_in_reach(), self.as_left or {}
        self.constants = now | self.constants
        for name in now.keys() & before.keys():
            if self.progress and shown(now[name]) != shown(before[name]):
                later = f"then {shown(now[name])} from step {self.progress.steps:,}"
                self.constants[name] = f"{shown(self.constants[name])}, {later}"

    @contextmanager
    def _recorded(self) -> Iterator[None]:
        self._note_constants()
        self.signals, save = Signals(), torch.save
        self.signals.busy_since = 0  # So that a second interrupt does not wait.
        saved: set[Path] = set()

        def noted_save(obj: Any, f: Any, *arguments: Any, **options: Any) -> None:
            save(obj, f, *arguments, **options)
            name = f if isinstance(f, os.PathLike) else getattr(f, "name", f)
            saved.update([Path(name).absolute()] if isinstance(name, str | os.PathLike) else [])

        with limited_threads(1), self.listening(), patch.object(torch, "save", noted_save):
            try:
                with self.signals.held():
                    yield
            finally:
                self.as_left = _constants_in_reach()
                self.constants = self.as_left | self.constants
                self._copy([x for x in saved if x.is_file() and not x.is_relative_to(self.folder)])
        if self.signals.fatal:
            signal.raise_signal(self.signals.fatal)
        if self.signals.received:
            self.status = "interrupted"

    def _copy(self, files: list[Path]) -> None:
        for file in files:
            above = os.path.commonpath([x.parent for x in files])
            copy = self.folder / SCRIPTS_FILES / file.relative_to(above)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def record(
    out: str | os.PathLike[str] | None = None,
    *,
    live: bool = False,
    max_steps: int | None = None,
    max_seconds: float | None = None,
) -> RecordedBlock:
    """Leave a run folder for whatever is played and learnt inside a `with` block.

    `live` plots it in a notebook. What this gives stands for the folder, and has the result as
    `run`. If the block is interrupted, `with` on the same object goes on with the same run.
    """
    block = RecordedBlock(out, "own-loop", None, max_steps=max_steps, max_seconds=max_seconds)
    block.live = live
    return block
