"""Checking some hundreds of a guard's tests in a few microseconds.

A test is a Python expression, and that is what decides. Running them all would take as long as the
step does, so each may name the words of memory that would have to change for it to fail.
"""

import ctypes
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tennis_lab.graphs import kernels

# Where CPython keeps an object's type, and the version that each change gives a dict (PEP 509).
TYPE, VERSION = object.__basicsize__ - 8, object.__basicsize__ + 8
FEW_CALLS = 8  # A word that changes again this soon is no longer watched.
TENSOR_WORDS, STORAGE_WORDS = range(16, 168, 8), range(16, 40, 8)  # Past their reference counts.


class Test(NamedTuple):
    subject: str  # The name that it is about, and where that was first read.
    place: str
    words: Sequence[int]  # Addresses. While each holds what it did, the test must still pass.


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


@cache
def dicts_have_versions() -> bool:
    """Python 3.13 does not count a change to an attribute, and later ones count none."""

    class Holder:
        count = 0

    holder, versions = Holder(), set()
    for count in range(100):  # Often enough for the interpreter to specialise the assignment.
        holder.count = count
        versions.add(word_at(id(vars(holder)) + VERSION))
    return len(versions) == 100


def words_of(home: Any) -> list[int]:
    """The addresses that show any change to what an object holds, if there are such."""
    if isinstance(home, dict):  # A new order does not count as a change.
        counts = dicts_have_versions() and not (isinstance(home, OrderedDict) and home)
        return [id(home) + VERSION] * counts
    kind: Any = Tensor.__base__ if isinstance(home, Tensor) else type(home)
    if kind in (Tensor.__base__, FunctionType, CellType):
        return [id(home) + x for x in range(object.__basicsize__, kind.__basicsize__, 8)]
    return []


def _layout_words(tensor: Tensor) -> list[int]:
    inner = [tensor._cdata + x for x in TENSOR_WORDS]
    return [
        *words_of(tensor),
        *inner,
        *(tensor.untyped_storage()._cdata + x for x in STORAGE_WORDS),
    ]


@cache
def layouts_show() -> bool:
    """Whether this PyTorch keeps all of a tensor's layout in those words."""
    changes = [
        lambda x: setattr(x, "data", x.clone()),
        lambda x: setattr(x, "data", x.view(torch.int32)),
        lambda x: x.untyped_storage().resize_(4096),
        lambda x: x.as_strided_((2, 2), (2, 1), 1),
        lambda x: x.t_(),
    ]
    for change in changes:
        words = _layout_words(tensor := torch.zeros(9)[:4].view(2, 2).detach())
        storage, before = tensor.untyped_storage(), list(map(word_at, words))  # noqa: F841
        change(tensor)
        if list(map(word_at, words)) == before:
            return False
    return True


def layout_words(tensor: Tensor) -> list[int]:
    """The sizes of over five dimensions lie elsewhere."""
    return _layout_words(tensor) if layouts_show() and tensor.ndim <= 5 else []


class Check:
    """Skips the tests whose words are unchanged. Those of a dict with a counter in it are run."""

    def __init__(self, tests: dict[str, Test], constants: dict[str, Any]) -> None:
        self.tests, self.constants, self.quiet_calls = tests, constants, 0
        self.everything = self._function(list(tests))
        self._watch({address for test in tests.values() for address in test.words})

    def _function(self, expressions: list[str]) -> Callable[[], bool]:
        return eval(f"lambda: {' and '.join(expressions) or True}", self.constants)

    def _watch(self, words: set[int]) -> None:
        self.table = np.array([sorted(words), [0] * len(words)], np.int64)
        self.unchanged = partial(kernels.unchanged, self.table.ctypes.data, len(words))
        self.unchanged(True)
        tests = self.tests.items()
        self.rest = self._function([k for k, x in tests if not (x.words and words >= {*x.words})])

    def __call__(self) -> bool:
        self.quiet_calls += 1
        if self.unchanged(False):
            return self.rest()
        if not self.everything():
            return False
        addresses, before = self.table.copy()
        self.unchanged(True)
        if self.quiet_calls < FEW_CALLS:
            self._watch(set(addresses[self.table[1] == before].tolist()))
        self.quiet_calls = 0
        return True
