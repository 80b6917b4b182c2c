"""One tile of a matrix product, kept in registers.

A BLAS first copies both matrices into a layout of its own, which pays for large ones. On a layer
of 64 units that copying, and a bias added in a second pass, take about as long as the product.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

FEATURES = str(vars(config)["CPU_FEATURES"] or codegen.get_host_cpu_features()).split(",")
HAS_TILES = "+avx2" in FEATURES and "+fma" in FEATURES
LANES, TILE_ROWS = (16, 8) if "+avx512f" in FEATURES else (8, 6)
WORD, INDEX = ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class Vectors:
    """Writes LLVM's instructions on vectors of floats."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [each.type for each in arguments])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), arguments
        )

    def repeated(self, value: Any) -> Any:
        one = self.builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INDEX(0))
        return self.shuffled(one, one, [0] * LANES)

    def shuffled(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(INDEX, LANES)(order))

    def mask(self, first: int, count: Any) -> Any:
        places = ir.VectorType(INDEX, LANES)(list(range(first, first + LANES)))
        return self.builder.icmp_signed(
            "<", places, self.repeated(self.builder.trunc(count, INDEX))
        )

    def row(self, start: Any, number: int, step: Any, count: Any) -> Any:
        """The address of a row. Past the last of `count`, that one is done again."""
        build = self.builder
        exists = build.icmp_signed("<", WORD(number), count)
        return build.add(
            start, build.mul(build.select(exists, WORD(number), build.sub(count, WORD(1))), step)
        )

    def load(self, address: Any, part: int, mask: Any) -> Any:
        pointer = self.builder.inttoptr(
            self.builder.add(address, WORD(4 * LANES * part)), VECTOR.as_pointer()
        )
        return self.call(
            f"llvm.masked.load.v{LANES}f32.p0", VECTOR, pointer, INDEX(4), mask, VECTOR(None)
        )

    def store(self, values: Any, address: Any, part: int, mask: Any) -> None:
        pointer = self.builder.inttoptr(
            self.builder.add(address, WORD(4 * LANES * part)), VECTOR.as_pointer()
        )
        self.call(
            f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), values, pointer, INDEX(4), mask
        )


def of_words(write: Callable[..., None]) -> Any:
    """An intrinsic that takes one tuple of whole numbers."""

    @intrinsic
    def function(context: Any, words: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            write(Vectors(builder), *cgutils.unpack_tuple(builder, arguments[0]))

        return types.void(words), build

    return function


@of_words
def multiply_tile(vectors: Vectors, *words: Any) -> None:
    out, out_step, left, left_down, left_across, right, right_step, bias, rows, inner, columns = (
        words
    )
    build, parts = vectors.builder, [0, 1]
    masks = [vectors.mask(part * LANES, columns) for part in parts]
    starts = [vectors.load(bias, part, masks[part]) for part in parts]
    sums = [[cgutils.alloca_once_value(build, x) for x in starts] for _ in range(TILE_ROWS)]
    lefts = [vectors.row(left, row, left_down, rows) for row in range(TILE_ROWS)]
    with cgutils.for_range(build, inner) as loop:
        across, down = (build.mul(loop.index, step) for step in (left_across, right_step))
        rights = [vectors.load(build.add(right, down), part, masks[part]) for part in parts]
        for address, own in zip(lefts, sums, strict=True):
            pointer = build.inttoptr(build.add(address, across), ir.FloatType().as_pointer())
            factor = vectors.repeated(build.load(pointer))
            for values, total in zip(rights, own, strict=True):
                terms = factor, values, build.load(total)
                build.store(vectors.call(f"llvm.fmuladd.v{LANES}f32", VECTOR, *terms), total)
    for row, own in enumerate(sums):
        for part in parts:
            vectors.store(
                build.load(own[part]), vectors.row(out, row, out_step, rows), part, masks[part]
            )


@of_words
def transpose_tile(vectors: Vectors, *words: Any) -> None:
    """Interleaving the two halves of the rows, once for each bit of LANES, transposes them."""
    to, to_step, source, source_step, rows, columns = words
    half, mask = LANES // 2, vectors.mask(0, rows)
    lines = [
        vectors.load(vectors.row(source, i, source_step, columns), 0, mask) for i in range(LANES)
    ]
    orders = [[start + i // 2 + LANES * (i % 2) for i in range(LANES)] for start in (0, half)]
    for _ in range(half.bit_length()):
        lines = [
            vectors.shuffled(lines[i], lines[i + half], x) for i in range(half) for x in orders
        ]
    for i in reversed(range(LANES)):  # So that the last real row is written after those past it.
        vectors.store(lines[i], vectors.row(to, i, to_step, rows), 0, vectors.mask(0, columns))
