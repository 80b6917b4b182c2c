"""Process-wide state that a run or a score borrows and gives back: threads and generators."""

import gc
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    import scipy.linalg.cython_blas  # noqa: F401  The engine's BLAS can be limited only once loaded.

    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def own_garbage() -> Iterator[None]:
    """Collect only what is made meanwhile, and all of it at the end, since it holds replay buffers.

    Looking over the libraries' million objects as well would take a quarter of a short run.
    """
    was_frozen = gc.get_freeze_count()
    if not was_frozen:
        gc.freeze()
        torch.optim.SGD([torch.zeros(1)])  # The first optimiser imports a large library too.
        gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        if not was_frozen:
            gc.unfreeze()


def random_state() -> dict[str, Any]:
    numpy = np.random.get_state(legacy=False)
    return {"python": random.getstate(), "numpy": numpy, "torch": torch.get_rng_state()}


def set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Dropout and much course code draw from the global generators, so the seed fixes those."""
    before = random_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        set_random_state(before)
