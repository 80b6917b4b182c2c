"""Telling the user why a first run is slow to start."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event


class _Notice(event.Listener):
    def __init__(self, due: bool) -> None:
        self.due = due

    def on_start(self, compiling: event.Event) -> None:
        if self.due and compiling.data["dispatcher"].__module__.startswith("tennis_lab."):
            self.due = False
            print("Compiling for this machine, once. This takes up to a minute.", flush=True)

    def on_end(self, compiling: event.Event) -> None:
        pass


@contextmanager
def compile_notice(wanted: bool) -> Iterator[None]:
    """Print one line if numba has to compile our code, and none if it finds it in its cache."""
    with event.install_listener("numba:compile", _Notice(wanted)):
        yield
