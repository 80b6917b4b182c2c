"""Ctrl-C and requests to terminate, held back until the run can be saved."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STOPS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]
PATIENCE_SECONDS = 0.5


class Signals:
    """A first signal is only noted. A later one breaks off work that is taking long."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.busy_since = math.inf
        self.broke_off = False

    def _note(self, number: int, frame: object) -> None:
        self.received.append(number)
        if len(self.received) > 1 and time.perf_counter() - self.busy_since > PATIENCE_SECONDS:
            self.busy_since, self.broke_off = math.inf, True
            raise KeyboardInterrupt

    def caused(self, error: BaseException) -> bool:
        """Numba turns an interrupt that arrives in compiled code into a SystemError."""
        return isinstance(error, (KeyboardInterrupt, SystemError)[: 1 + self.broke_off])

    @contextmanager
    def held(self) -> Iterator[None]:
        in_main = threading.current_thread() is threading.main_thread()
        # One that is ignored, as under nohup, stays so. Ctrl-C is heard even in the background.
        previous = {
            number: signal.signal(number, self._note)
            for number in (STOPS if in_main else ())
            if number == signal.SIGINT or signal.getsignal(number) not in (signal.SIG_IGN, None)
        }
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def unbreakable(self) -> Iterator[None]:
        self.busy_since = math.inf
        yield
        self.busy_since = time.perf_counter()

    @property
    def fatal(self) -> int | None:
        """A signal that would have ended the process, had it not been held back."""
        return next((number for number in self.received if number != signal.SIGINT), None)
