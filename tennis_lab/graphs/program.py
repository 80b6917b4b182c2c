"""From a list of instructions to something that runs: dead ones dropped, and memory laid out."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from numba.extending import get_cython_function_address

from tennis_lab.graphs import kernels
from tennis_lab.graphs.checking import layouts_show
from tennis_lab.graphs.instructions import Buffer, Instruction, View

ALIGNMENT = 64


@cache
def load_kernels() -> int:
    """Compile the interpreter or load it, and give the address of the BLAS's matrix product."""
    kernels.run(0, 0, 0, 0)
    kernels.relocate(0, 0)
    kernels.unchanged(0, 0, False)
    layouts_show()
    return get_cython_function_address("scipy.linalg.cython_blas", "sgemm")


def without_dead(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Only those that write what outlives the step or is read later, or that may raise."""
    read: set[Buffer] = set()
    kept = []
    for each in reversed(instructions):
        result = each.operands[0].buffer
        if callable(each.kernel) or each.error or not result.is_scratch or result in read:
            read.update(view.buffer for view in each.operands)
            kept.append(each)
    return kept[::-1]


def scratch_offsets(instructions: Sequence[Instruction]) -> tuple[dict[Buffer, int], int]:
    """Each scratch buffer's place, and the total. Memory is used again, to stay in the cache."""
    last_use = {x.buffer: i for i, each in enumerate(instructions) for x in each.operands}
    offsets: dict[Buffer, int] = {}
    in_use: dict[Buffer, tuple[int, int]] = {}
    for number, each in enumerate(instructions):
        for buffer in (view.buffer for view in each.operands):
            if buffer.is_scratch and buffer not in offsets:
                size, start = -(-buffer.size // ALIGNMENT) * ALIGNMENT, 0
                for first, end in sorted(in_use.values()):
                    start = start if start + size <= first else max(start, end)
                offsets[buffer], in_use[buffer] = start, (start, start + size)
        for view in each.operands:
            if last_use[view.buffer] == number:
                in_use.pop(view.buffer, None)
    return offsets, max((start + buffer.size for buffer, start in offsets.items()), default=0)


class Program:
    """Write each port's address into `ports`, and then call it."""

    def __init__(self, instructions: Sequence[Instruction], ports: int) -> None:
        self.instructions = instructions = without_dead(instructions)  # They keep storages alive.
        self.offsets, size = scratch_offsets(instructions)
        self.scratch = torch.zeros(size + 1, dtype=torch.uint8).untyped_storage()
        self.chunks, self.ports = torch.zeros(3 * kernels.CHUNK), np.zeros(ports + 1, np.int64)
        words: list[int] = []
        starts, moving = [], []
        for each in instructions:
            starts.append(len(words))
            if isinstance(each.kernel, int):
                length = kernels.HEADER + kernels.OPERAND * len(each.operands)
                words += [each.kernel, length, *each.sizes, each.variant]
                for view in each.operands:
                    if view.buffer.port is not None:
                        moving.append((len(words), view.buffer.port, self._address(view)))
                    steps = [stride * view.dtype.itemsize for stride in view.strides[-3:]]
                    words += [self._address(view), *[0] * (3 - len(steps)), *steps]
        self.words = np.array(words, np.int64)
        addresses = [self.words.ctypes.data + 8 * start for start in (*starts, len(words))]
        self.errors = {at: each.error for at, each in zip(addresses, instructions, strict=False)}
        self.moving = np.array(moving, np.int64).reshape(-1, 3) * [8, 8, 1]
        self.moving += [self.words.ctypes.data, self.ports.ctypes.data, 0]

        self.stages: list[Callable[[], int | None]] = []
        if moving:
            self.stages.append(partial(kernels.relocate, self.moving.ctypes.data, len(moving)))
        numbered = itertools.groupby(enumerate(instructions), lambda x: callable(x[1].kernel))
        for in_python, group in numbered:
            numbers, members = zip(*group, strict=True)
            if in_python:
                self.stages += [x.kernel(*map(self._tensor, x.operands)) for x in members]
            else:
                span = addresses[numbers[0]], addresses[numbers[-1] + 1]
                self.stages.append(
                    partial(kernels.run, *span, self.chunks.data_ptr(), load_kernels())
                )

    def _place(self, view: View) -> tuple[torch.UntypedStorage, int]:
        storage, start = view.buffer.storage, self.offsets.get(view.buffer, 0)
        return (
            self.scratch if storage is None else storage,
            start // view.dtype.itemsize + view.offset,
        )

    def _address(self, view: View) -> int:
        storage, offset = self._place(view)
        return (view.buffer.port is None) * storage.data_ptr() + offset * view.dtype.itemsize

    def _tensor(self, view: View) -> torch.Tensor:
        return torch.empty(0, dtype=view.dtype).set_(*self._place(view), view.shape, view.strides)

    def __call__(self) -> None:
        for stage in self.stages:
            if failed := stage():
                raise self.errors[failed]  # type: ignore[misc]
