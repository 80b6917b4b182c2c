"""The one progress bar of runs, studies, searches and cross-play."""

import math
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LOGGED_SECONDS = 60


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A log file keeps every redrawing, so it gets few."""
    redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.5 if redraws else LOGGED_SECONDS
    return tqdm(items, mininterval=interval, maxinterval=math.inf, dynamic_ncols=True, **options)
