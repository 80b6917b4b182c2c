"""Tensors as places in memory, and the list of instructions that computes with them."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tennis_lab.graphs import kernels
from tennis_lab.graphs.tiles import HAS_TILES

TYPES = {torch.float32: kernels.FLOAT, torch.int64: kernels.LONG, torch.bool: kernels.FLAG}
SHORT_ROW = 32  # Rows shorter than this are quicker to copy end to end than to loop over.
MOST_TILED = 2**16  # Entries in the right matrix. The BLAS is quicker for a larger one.


class OutOfRangeError(IndexError, RuntimeError):
    """PyTorch raises the one for some operations, and the other for the rest."""


class NoKernel(Exception):
    """The kernels do not cover these types or this layout, so PyTorch must do the operation."""


@dataclass(eq=False)
class Buffer:
    """A block of memory. It is scratch space unless it has a `storage` or a `port`."""

    code: "Code"
    size: int
    storage: torch.UntypedStorage | None = None  # One that outlives the step, as a weight's does.
    port: int | None = None  # The number of an input or output, whose address each call gives.
    mutable: bool = False
    values: Tensor | None = None  # Of a constant.

    @property
    def is_scratch(self) -> bool:
        return self.storage is None and self.port is None


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


@dataclass(frozen=True)
class View:
    """A tensor's place in a buffer, counted in elements. Arithmetic on it writes instructions."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in pairs)

    def laid_out(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "View":
        return View(self.buffer, self.offset + skip, tuple(shape), tuple(strides), self.dtype)

    def expand(self, shape: Sequence[int]) -> "View":
        own = [x if size > 1 else 0 for size, x in zip(self.shape, self.strides, strict=True)]
        return self.laid_out(shape, [0] * (len(shape) - len(own)) + own)

    def permute(self, order: Sequence[int]) -> "View":
        return self.laid_out([self.shape[x] for x in order], [self.strides[x] for x in order])

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, step * strides[dim]
        return self.laid_out(shape, strides, start * self.strides[dim])

    def reshape(self, shape: Sequence[int]) -> "View":
        dense = self if self.is_dense else self.buffer.code.copied(self, self.dtype)
        return dense.laid_out(shape, dense_strides(shape))

    def map(self, variant: int, *others: "Operand") -> "View":
        return self.buffer.code.map(variant, self, *others)

    def __add__(self, other: "Operand") -> "View":
        return self.map(kernels.MULTIPLY_ADD, 1, other)

    def __sub__(self, other: "Operand") -> "View":
        return self.buffer.code.map(kernels.MULTIPLY_ADD, other, -1, self)

    def __rsub__(self, other: float) -> "View":
        return self.map(kernels.MULTIPLY_ADD, -1, other)

    def __mul__(self, other: "Operand") -> "View":
        return self.map(kernels.MULTIPLY_ADD, other, -0.0)  # Adding that changes no number.

    def __truediv__(self, other: "Operand") -> "View":
        return self.map(kernels.DIVIDE, other)

    def __rtruediv__(self, other: float) -> "View":
        return self.buffer.code.map(kernels.DIVIDE, other, self)

    __radd__, __rmul__ = __add__, __mul__


Operand = View | float


class Instruction(NamedTuple):
    # A function is given its operands as tensors, once, and gives the function that is to run.
    kernel: int | Callable[..., Any]
    operands: Sequence[View]  # The first is written. A function may write any of them.
    sizes: Sequence[int] = (1, 1, 1)
    variant: int = 0
    error: Exception | None = None  # What it raises if it fails.


def coalesced(views: Sequence[View], most: int) -> list[View] | None:
    """Views of one shape, in so many dimensions by merging those that run on. None if too many."""
    merged: list[tuple[int, list[int]]] = []
    for dim in sorted(range(len(views[0].shape)), key=lambda dim: -views[0].strides[dim]):
        size, strides = views[0].shape[dim], [view.strides[dim] for view in views]
        if size > 1 and merged and merged[-1][1] == [size * stride for stride in strides]:
            merged[-1] = merged[-1][0] * size, strides
        elif size > 1:
            merged.append((size, strides))
    if len(merged) > most:
        return None
    merged = [(1, [1] * len(views))] * (most - len(merged)) + merged
    shape = [size for size, _ in merged]
    return [view.laid_out(shape, [x[i] for _, x in merged]) for i, view in enumerate(views)]


class Code:
    """Instructions in the making. A result is never written again, so it is computed only once."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.known: dict[Any, View] = {}
        self.writes = 0  # To mutable buffers. Any two of those may be the same memory.

    def new(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> View:
        buffer = Buffer(self, math.prod(shape) * dtype.itemsize)
        return View(buffer, 0, tuple(shape), dense_strides(shape), dtype)

    def constant(self, tensor: Tensor) -> View:
        buffer = Buffer(self, tensor.nbytes, tensor.untyped_storage(), values=tensor)
        return View(buffer, 0, tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def packed(self, layout: str, *numbers: float) -> View:
        """Constants, as `struct` lays them out."""
        if (data := struct.pack(layout, *numbers)) not in self.known:
            tensor = torch.frombuffer(bytearray(data), dtype=torch.float32)
            self.known[data] = self.constant(tensor).laid_out((), ())
        return self.known[data]

    def emit(self, kernel: Any, operands: Sequence[View], *rest: Any, **options: Any) -> None:
        self.instructions.append(Instruction(kernel, operands, *rest, **options))
        self.writes += operands[0].buffer.mutable or callable(kernel)

    def _key(self, what: Any, *views: View) -> Any:
        return what, views, any(view.buffer.mutable for view in views) and self.writes

    def copy(self, to: View, source: View) -> None:
        if not TYPES.keys() >= {to.dtype, source.dtype}:
            raise NoKernel
        if not (pair := coalesced([to, source.expand(to.shape)], 3)):
            for place in range(to.shape[dim := to.shape.index(min(x for x in to.shape if x > 1))]):
                self.copy(to.narrow(dim, place, 1), source.expand(to.shape).narrow(dim, place, 1))
            return
        (layers, *sides), floats = pair[0].shape, to.dtype == source.dtype == torch.float32
        crossed = pair[0].strides[2] == pair[1].strides[1] == 1 < pair[1].strides[2]
        if HAS_TILES and floats and crossed and layers == 1 and min(sides) > 4:
            return self.emit(kernels.TRANSPOSE, pair, pair[0].shape)
        if (shape := pair[0].shape)[2] < min(shape[1], 8):
            pair = [view.permute([0, 2, 1]) for view in pair]
        self.emit(kernels.COPY, pair, pair[0].shape, 3 * TYPES[to.dtype] + TYPES[source.dtype])

    def copied(self, source: View, dtype: torch.dtype = torch.float32) -> View:
        if (key := self._key(dtype, source)) not in self.known:
            self.copy(result := self.new(source.shape, dtype), source)
            self.known[key] = result
        return self.known[key]

    def as_float(self, operand: Operand) -> View:
        if not isinstance(operand, View):
            return self.packed("f", torch.tensor(float(operand), dtype=torch.float32).item())
        return operand if operand.dtype == torch.float32 else self.copied(operand)

    def map(self, variant: int, *operands: Operand) -> View:
        """Apply one of the kernels' elementwise functions, broadcasting as PyTorch does."""
        given = [self.as_float(each) for each in operands]
        if (key := self._key(("map", variant), *given)) in self.known:
            return self.known[key]
        rank = max(len(each.shape) for each in given)
        shapes = [(1,) * (rank - len(each.shape)) + each.shape for each in given]
        result = self.new([max(sizes) for sizes in zip(*shapes, strict=True)])
        views = [result, *(each.expand(result.shape) for each in given)]
        rows = coalesced(views, 2)
        if not rows or (rows[0].shape[0] > 1 and rows[0].shape[1] < SHORT_ROW):
            views = [x if x.is_dense or not any(x.strides) else self.copied(x) for x in views]
        elif strided := [x for x, row in zip(views, rows, strict=True) if row.strides[1] > 1]:
            views = [self.copied(x) if x in strided else x for x in views]
        rows = coalesced(views, 2) or []
        rows += [rows[1]] * (4 - len(rows))
        self.emit(kernels.MAP, rows, (1, *rows[0].shape), variant)
        self.known[key] = result
        return result

    def reduce(self, variant: int, source: View, dims: Sequence[int]) -> View:
        """Over these dimensions, which are kept at a size of 1."""
        source, rank = self.as_float(source), len(source.shape)
        dims = sorted(dim % rank for dim in dims) if rank else []
        shape = [1 if dim in dims else size for dim, size in enumerate(source.shape)]
        count = source.count // math.prod(shape)
        if count == 1 and variant != kernels.PLACE_OF_LARGEST:
            return source
        inner = math.prod(shape[max(dims, default=0) :])
        if dims and dims[-1] - dims[0] >= len(dims):  # They are not side by side.
            source, inner = source.permute([*sorted({*range(rank)} - {*dims}), *dims]), 1
        result = self.new(shape)
        sizes = result.count // inner, count, inner
        self.emit(kernels.REDUCE, [result, source.reshape(sizes)], sizes, variant)
        return result

    def product(self, left: View, right: View, start: View | None = None) -> View:
        """start + left @ right."""
        (rows, inner), columns = left.shape, right.shape[1]
        is_bias = start is None or (start.shape == (columns,) and start.is_dense)
        if not (HAS_TILES and is_bias and inner * columns <= MOST_TILED):
            return self._blas_product(left, right, start)
        result, bias = self.new((rows, columns)), start or self.packed(f"{4 * columns}x")
        right = right if right.strides[1] == 1 else self.copied(right)
        self.emit(kernels.TILED_PRODUCT, [result, left, right, bias], (rows, inner, columns))
        return result

    def _blas_product(self, left: View, right: View, start: View | None) -> View:
        """BLAS counts by columns, so it is given the transposes."""
        (rows, inner), columns, layouts = left.shape, right.shape[1], []
        for each in (left, right):
            (height, width), (down, across) = each.shape, each.strides
            if (across == 1 or width == 1) and (down >= width or height == 1):
                layouts.append((each, ord("N"), down if height > 1 else width))
            elif (down == 1 or height == 1) and across >= height:
                layouts.append((each, ord("T"), across))
            else:
                layouts.append((self.copied(each), ord("N"), width))
        (left, left_form, left_step), (right, right_form, right_step) = layouts
        numbers = right_form, left_form, columns, rows, inner, right_step, left_step, columns
        result = self.new((rows, columns))
        if start:
            self.copy(result, start)
        settings = self.packed("8i2f", *numbers, 1, start is not None)
        self.emit(kernels.PRODUCT, [result, left, right, settings])
        return result

    def index(self, kernel: int, to: View, source: View, places: View, dim: int, how: int) -> None:
        """Gather from `source`, or scatter into the dense `to`, at these places along `dim`."""
        dim %= len(places.shape)
        indexed = source if kernel == kernels.GATHER else to
        outer, inner = math.prod(places.shape[:dim]), math.prod(places.shape[dim + 1 :])
        others = {(each.shape[:dim], each.shape[dim + 1 :]) for each in (to, source, places)}
        if len(others) > 1 or places.dtype != torch.int64:
            raise NoKernel
        views = [each.reshape((outer, each.shape[dim], inner)) for each in (to, source)]
        sizes = outer, places.shape[dim], inner
        if sum(map(bool, places.strides)) == 1 and places.strides[dim]:  # As index_select has them.
            views.append(places.laid_out(sizes, (0, places.strides[dim], 0)))
        else:
            views.append(places.reshape(sizes))
        error = OutOfRangeError(f"An index is out of range for a size of {indexed.shape[dim]}.")
        self.emit(kernel, [*views, self.packed("q", indexed.shape[dim])], sizes, how, error)
