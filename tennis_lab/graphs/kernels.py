"""The interpreter, and the kernels that it runs.

An instruction is a row of 64-bit words: its kernel, its length, three sizes, a variant, and then
four words for each operand: an address, and the bytes between neighbours along each size. The
first operand is the result.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from tennis_lab.compiling import jit
from tennis_lab.graphs import intrinsics
from tennis_lab.graphs.intrinsics import (
    EXACT,
    call_c,
    copy_bytes,
    doubles,
    f32,
    flags,
    floats,
    longs,
)
from tennis_lab.graphs.tiles import LANES, TILE_ROWS, multiply_tile, transpose_tile

COPY, MAP, PRODUCT, REDUCE, GATHER, SCATTER, ADAM, COUNT, CHECK, TILED_PRODUCT, TRANSPOSE = range(
    11
)
# The variants of MAP, of REDUCE and of SCATTER, and the types that COPY converts between.
MULTIPLY_ADD, DIVIDE, MAXIMUM, MINIMUM, IF_ABOVE, IF_AT_LEAST, IF_EQUAL, WHERE = range(8)
SQRT, FLOOR, EXP, LOG, TANH, SIGMOID, NORMAL_CDF = range(8, 15)
SUM, LARGEST, PLACE_OF_LARGEST = range(3)
REPLACE, ADD = range(2)
FLOAT, LONG, FLAG = range(3)
HEADER, OPERAND = 6, 4
FIRST, SECOND, THIRD, FOURTH, FIFTH, SIXTH, SEVENTH = range(HEADER, HEADER + 7 * OPERAND, OPERAND)
CHUNK = 512  # MAP repeats a single number this often, so that every loop is over plain rows.
kernel = register_jitable(**EXACT)


@kernel
def _copy(words: Any) -> None:
    count, to_type, from_type = words[4], words[5] // 3, words[5] % 3
    to_step, from_step = words[FIRST + 3], words[SECOND + 3]
    for i in range(words[2]):
        for j in range(words[3]):
            to = words[FIRST] + i * words[FIRST + 1] + j * words[FIRST + 2]
            source = words[SECOND] + i * words[SECOND + 1] + j * words[SECOND + 2]
            if words[5] == FLOAT and to_step == from_step == 4:
                copy_bytes(to, source, 4 * count)  # type: ignore[call-arg]
            elif words[5] == FLOAT and to_step == 4 and from_step == 0:
                _fill(floats(to), floats(source)[0], count)
            elif words[5] == FLOAT:
                for k in range(count):
                    floats(to + k * to_step)[0] = floats(source + k * from_step)[0]
            else:
                for k in range(count):
                    _convert(to + k * to_step, to_type, source + k * from_step, from_type)


@kernel
def _fill(row: Any, value: Any, count: int) -> None:
    for k in range(count):
        row[k] = value


@kernel
def _convert(to: int, to_type: int, source: int, from_type: int) -> None:
    if from_type == FLOAT:
        number = floats(source)[0]
        whole = np.int64(number)
    else:
        whole = longs(source)[0] if from_type == LONG else np.int64(flags(source)[0])
        number = f32(whole)
    if to_type == FLOAT:
        floats(to)[0] = number
    elif to_type == LONG:
        longs(to)[0] = whole
    else:
        flags(to)[0] = number != 0


@kernel
def _map_row(variant: int, out: Any, a: Any, b: Any, c: Any, count: int) -> None:
    zero = f32(0)
    if variant == MULTIPLY_ADD:
        for k in range(count):
            out[k] = a[k] * b[k] + c[k]
    elif variant == DIVIDE:
        for k in range(count):
            out[k] = a[k] / b[k]
    elif variant == MAXIMUM:
        for k in range(count):
            out[k] = a[k] if (a[k] > b[k]) | (a[k] != a[k]) else b[k]
    elif variant == MINIMUM:
        for k in range(count):
            out[k] = a[k] if (a[k] < b[k]) | (a[k] != a[k]) else b[k]
    elif variant == IF_ABOVE:
        for k in range(count):
            out[k] = c[k] if a[k] > b[k] else zero
    elif variant == IF_AT_LEAST:
        for k in range(count):
            out[k] = c[k] if a[k] >= b[k] else zero
    elif variant == IF_EQUAL:
        for k in range(count):
            out[k] = c[k] if a[k] == b[k] else zero
    elif variant == WHERE:
        for k in range(count):
            out[k] = b[k] if a[k] != 0 else c[k]
    elif variant == SQRT:
        for k in range(count):
            out[k] = np.sqrt(a[k])
    elif variant == FLOOR:
        for k in range(count):
            out[k] = np.floor(a[k])
    elif variant == EXP:
        for k in range(count):
            out[k] = intrinsics.exp(a[k])
    elif variant == LOG:
        for k in range(count):
            out[k] = intrinsics.log(a[k])
    elif variant == TANH:
        for k in range(count):
            out[k] = intrinsics.tanh(a[k])
    elif variant == SIGMOID:
        for k in range(count):
            out[k] = f32(1) / (f32(1) + intrinsics.exp(-a[k]))
    else:
        for k in range(count):
            out[k] = intrinsics.normal_cdf(a[k])


@kernel
def _operand(words: Any, at: int, row: int, start: int, scratch: int) -> Any:
    """Where a chunk of an operand lies. One that does not vary along the row goes in `scratch`."""
    address = words[at] + row * words[at + 2]
    if words[at + 3]:
        return floats(address + 4 * start)
    if start == 0 and (row == 0 or words[at + 2]):
        _fill(floats(scratch), floats(address)[0], min(words[4], CHUNK))
    return floats(scratch)


@kernel
def _scale_rows(words: Any) -> None:
    """MULTIPLY_ADD whose factor is one number for each row, as most of layer norm's are."""
    for row in range(words[3]):
        out = floats(words[FIRST] + row * words[FIRST + 2])
        a = floats(words[SECOND] + row * words[SECOND + 2])
        factor = floats(words[THIRD] + row * words[THIRD + 2])[0]
        c = floats(words[FOURTH] + row * words[FOURTH + 2])
        if words[FOURTH + 3]:
            for k in range(words[4]):
                out[k] = a[k] * factor + c[k]
        else:
            term = c[0]
            for k in range(words[4]):
                out[k] = a[k] * factor + term


@kernel
def _map(words: Any, scratch: int) -> None:
    if words[5] == MULTIPLY_ADD and words[SECOND + 3] and not words[THIRD + 3]:
        return _scale_rows(words)
    for row in range(words[3]):
        for start in range(0, words[4], CHUNK):
            a = _operand(words, SECOND, row, start, scratch)
            b = _operand(words, THIRD, row, start, scratch + 4 * CHUNK)
            c = _operand(words, FOURTH, row, start, scratch + 8 * CHUNK)
            out = floats(words[FIRST] + row * words[FIRST + 2] + 4 * start)
            _map_row(words[5], out, a, b, c, min(words[4] - start, CHUNK))


@register_jitable(error_model="numpy", fastmath={"reassoc"})
def _reduce(words: Any) -> None:
    """From (outer, count, inner) to (outer, inner)."""
    count, inner = words[3], words[4]
    for i in range(words[2]):
        out, rows = floats(words[FIRST] + 4 * i * inner), words[SECOND] + 4 * i * count * inner
        values = floats(rows)
        if words[5] == SUM and inner == 1:
            total = f32(0)
            for j in range(count):
                total += values[j]
            out[0] = total
        elif words[5] == SUM:
            _fill(out, f32(0), inner)
            for j in range(count):
                row = floats(rows + 4 * j * inner)
                for k in range(inner):
                    out[k] += row[k]
        elif words[5] == LARGEST and inner == 1:
            # Whole numbers in the order of the floats, NaN last, since those loops are vectorised.
            top = np.int32(-(2**31))
            for j in range(count):
                bits = (
                    f32(values[j]).view(np.int32) if values[j] == values[j] else np.int32(2**31 - 1)
                )
                top = max(top, np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
            out[0] = np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(f32)
        else:
            for k in range(inner):
                best, place = values[k], 0
                for j in range(count):
                    value = values[j * inner + k]
                    better = (not value <= best) & (best == best)  # The first NaN wins.
                    best, place = value if better else best, j if better else place
                out[k] = best if words[5] == LARGEST else f32(place)


@kernel
def _index(words: Any) -> bool:
    """GATHER and SCATTER, along the middle size. False if an index is out of range."""
    limit = longs(words[FOURTH])[0]
    for i in range(words[2]):
        for j in range(words[3]):
            to, source = words[FIRST] + i * words[FIRST + 1], words[SECOND] + i * words[SECOND + 1]
            places = words[THIRD] + i * words[THIRD + 1] + j * words[THIRD + 2]
            for k in range(words[4]):
                place = longs(places + k * words[THIRD + 3])[0]
                if not 0 <= place < limit:
                    return False
                out = floats(to + (j if words[0] == GATHER else place) * words[FIRST + 2])
                row = floats(source + (place if words[0] == GATHER else j) * words[SECOND + 2])
                out[k] = out[k] + row[k] if words[5] == ADD else row[k]
    return True


@kernel
def _tiled_product(words: Any) -> None:
    """The operands are the result, the left and the right matrix, and the bias."""
    rows, inner, columns = words[2], words[3], words[4]
    for j in range(0, columns, 2 * LANES):
        for i in range(0, rows, TILE_ROWS):
            out = words[FIRST] + i * words[FIRST + 2] + 4 * j, words[FIRST + 2]
            left = words[SECOND] + i * words[SECOND + 2], words[SECOND + 2], words[SECOND + 3]
            right = words[THIRD] + 4 * j, words[THIRD + 2], words[FOURTH] + 4 * j
            multiply_tile((*out, *left, *right, rows - i, inner, columns - j))


@kernel
def _transpose(words: Any) -> None:
    for i in range(0, words[3], LANES):
        for j in range(0, words[4], LANES):
            to = words[FIRST] + i * words[FIRST + 2] + 4 * j, words[FIRST + 2]
            source = words[SECOND] + 4 * i + j * words[SECOND + 3], words[SECOND + 3]
            transpose_tile((*to, *source, words[3] - i, words[4] - j))


@kernel
def _adam(words: Any) -> None:
    weights, gradients = floats(words[FIRST]), floats(words[SECOND])
    means, squares = floats(words[THIRD]), floats(words[FOURTH])
    steps, rate, settings = floats(words[FIFTH]), floats(words[SIXTH])[0], doubles(words[SEVENTH])
    steps[0] += 1
    size = f32(rate / (1 - settings[0] ** np.float64(steps[0])))
    correction = f32(1 / np.sqrt(1 - settings[1] ** np.float64(steps[0])))
    first, second, epsilon = f32(1 - settings[0]), f32(1 - settings[1]), f32(settings[2])
    for k in range(words[4]):
        mean = means[k] + first * (gradients[k] - means[k])
        square = squares[k] + second * (gradients[k] * gradients[k] - squares[k])
        # A dead unit's moments would decay into subnormal numbers, which are slow.
        means[k] = f32(0) if abs(mean) < f32(1e-33) else mean
        squares[k] = f32(0) if square < f32(1e-33) else square
        weights[k] -= size * mean / (np.sqrt(square) * correction + epsilon)


@jit(**EXACT)
def run(start: int, stop: int, scratch: int, sgemm: int) -> int:
    """Run the instructions between two addresses. Gives that of one that fails, or else 0."""
    while start < stop:
        words = longs(start)
        if words[0] == MAP:
            _map(words, scratch)
        elif words[0] == COPY:
            _copy(words)
        elif words[0] == PRODUCT:
            out, left, right, n = words[FIRST], words[SECOND], words[THIRD], words[FOURTH]
            sizes = n, n + 4, n + 8, n + 12, n + 16  # Fortran takes each number by its address.
            matrices = n + 32, right, n + 20, left, n + 24, n + 36, out, n + 28
            call_c(sgemm, sizes + matrices)  # type: ignore[call-arg]
        elif words[0] == TILED_PRODUCT:
            _tiled_product(words)
        elif words[0] == TRANSPOSE:
            _transpose(words)
        elif words[0] == REDUCE:
            _reduce(words)
        elif words[0] == ADAM:
            _adam(words)
        elif words[0] == COUNT:
            longs(words[FIRST])[0] += words[5]
        elif not (floats(words[SECOND])[0] == 0 if words[0] == CHECK else _index(words)):
            return start
        start += 8 * words[1]
    return 0


@jit
def relocate(table: int, count: int) -> None:
    """Point operands at this call's tensors. Each row is (operand, its tensor's slot, offset)."""
    for row in range(count):
        words = longs(table + 24 * row)
        longs(words[0])[0] = longs(words[1])[0] + words[2]


@jit
def unchanged(table: int, count: int, renew: bool) -> bool:
    """The table has addresses, and then the word that each held. `renew` notes the present ones."""
    rows, same = longs(table), True
    for row in range(count):
        word = longs(rows[row])[0]
        same &= word == rows[count + row]
        if renew:
            rows[count + row] = word
    return same
