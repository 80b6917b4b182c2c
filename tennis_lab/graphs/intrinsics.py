"""What the kernels need and numba lacks: raw pointers, and functions that can be vectorised."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

f32 = np.float32
# No flag that assumes finite numbers: a NaN must spread as it does in PyTorch.
EXACT: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
inlined = register_jitable(forceinline=True, **EXACT)


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def pointer(context: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), build

    return pointer


floats, doubles = _pointer_to(types.float32), _pointer_to(types.float64)
longs, flags = _pointer_to(types.int64), _pointer_to(types.uint8)


@intrinsic
def copy_bytes(context: Any, to: Any, source: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, source = (builder.inttoptr(each, cgutils.voidptr_t) for each in arguments[:2])
        cgutils.raw_memmove(builder, to, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic
def call_c(context: Any, address: Any, pointers: Any) -> Any:
    """Call the C function at this address. Numba cannot cache code that uses ctypes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        given = cgutils.unpack_tuple(builder, arguments[1])
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), given)

    return types.void(types.int64, pointers), build


@inlined
def _exp_parts(x: Any) -> Any:
    """exp(x) is 2 * half * (1 + series), where half is a power of 2 and the series is Taylor's."""
    x = f32(-88) if x < f32(-88) else f32(88.8) if x > f32(88.8) else x
    k = np.floor(x * f32(1 / math.log(2)) + f32(0.5)) if x == x else f32(0)
    r = x - k * f32(0.693359375) - k * f32(math.log(2) - 0.693359375)  # In two parts, for digits.
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = r + r * r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail))
    return np.int32(np.int32(max(k, f32(-126)) + f32(126)) << 23).view(f32), series


@inlined
def exp(x: Any) -> Any:
    half, series = _exp_parts(x)
    return half * (f32(2) + f32(2) * series)


@inlined
def tanh(x: Any) -> Any:
    half, series = _exp_parts(f32(20) if abs(x) > f32(10) else f32(2) * abs(x))
    expm1 = f32(2) * half * series + (f32(2) * half - f32(1))
    return math.copysign(expm1 / (expm1 + f32(2)), x)


@inlined
def log(x: Any) -> Any:
    """x is m * 2 ** e with m near 1, and log(m) is the series of 2 atanh((m - 1) / (m + 1))."""
    tiny = x < f32(1e-30)
    bits = f32(x * f32(2.0**40) if tiny else x).view(np.int32)
    e = np.int32(bits - 0x3F3504F3) >> 23  # Those are the bits of the root of a half.
    m = np.int32(bits - (e << 23)).view(f32)
    s = (m - f32(1)) / (m + f32(1))
    q = s * s
    series = s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * (f32(2 / 7) + q * f32(2 / 9)))))
    found = series + (f32(np.int32(e)) - (f32(40) if tiny else f32(0))) * f32(math.log(2))
    odd = f32(-np.inf) if x == 0 else x if x > 0 else f32(np.nan)
    return found if f32(0) < x < f32(np.inf) else odd


@inlined
def normal_cdf(x: Any) -> Any:
    """Formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8."""
    t = f32(1) / (f32(1) + f32(0.2316419) * abs(x))
    last = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
    series = t * (f32(0.319381530) + t * (f32(-0.356563782) + t * last))
    tail = series * f32((2 * math.pi) ** -0.5) * exp(f32(-0.5) * x * x)
    return f32(1) - tail if x > 0 else tail
