"""PyTorch's operations in terms of the kernels.

Each formula has the name and the arguments of an ATen operation, and gives its results. One that
works in place has the formula of its plain form.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tennis_lab.graphs import kernels
from tennis_lab.graphs.instructions import NoKernel, Operand, View

NO_REDUCTION, MEAN = 0, 1  # As PyTorch numbers a loss's reductions.
MOST_LISTED = 64


def apply(variant: int, *operands: Any) -> View:
    return next(x for x in operands if isinstance(x, View)).buffer.code.map(variant, *operands)


multiply_add, where = partial(apply, kernels.MULTIPLY_ADD), partial(apply, kernels.WHERE)
maximum, minimum = partial(apply, kernels.MAXIMUM), partial(apply, kernels.MINIMUM)
# Each of these three gives its third argument where the comparison holds, and 0 elsewhere.
if_above, if_at_least = partial(apply, kernels.IF_ABOVE), partial(apply, kernels.IF_AT_LEAST)
if_equal, sqrt = partial(apply, kernels.IF_EQUAL), partial(apply, kernels.SQRT)
exp, log = partial(apply, kernels.EXP), partial(apply, kernels.LOG)
tanh, sigmoid = partial(apply, kernels.TANH), partial(apply, kernels.SIGMOID)


def absolute(x: View) -> View:
    return maximum(x, x * -1)


def sign(x: View) -> View:
    return if_above(x, 0, 1) - if_above(0, x, 1)


def clamp(x: View, min: Operand | None = None, max: Operand | None = None) -> View:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def power(x: View, exponent: Any) -> View:
    if exponent not in (-2, -1, -0.5, 0.5, 1, 2, 3):
        raise NoKernel
    if exponent < 0:
        return 1 / power(x, -exponent)
    return sqrt(x) if exponent == 0.5 else x if exponent == 1 else x * power(x, exponent - 1)


def divide(x: View, y: Operand, rounding_mode: str | None = None) -> View:
    if rounding_mode:
        raise NoKernel
    return x / y


def reduced(variant: int, x: View, dim: Any = None, *_: Any, **__: Any) -> View:
    """Dimensions stay at a size of 1, and whoever stores the result drops them."""
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return x.buffer.code.reduce(variant, x, dims)


total, largest = partial(reduced, kernels.SUM), partial(reduced, kernels.LARGEST)
place_of_largest = partial(reduced, kernels.PLACE_OF_LARGEST)


def mean(x: View, dim: Any = None, *_: Any, **__: Any) -> View:
    return (sums := total(x, dim)) / (x.count // sums.count)


def maximum_of(x: View, dim: Any = None, keepdim: bool = False) -> Any:
    return largest(x) if dim is None else (largest(x, dim), place_of_largest(x, dim))


def minimum_of(x: View, dim: Any = None, keepdim: bool = False) -> Any:
    least = largest(x * -1, dim) * -1
    return least if dim is None else (least, place_of_largest(x * -1, dim))


def norm(x: View, order: float = 2, dim: Any = None, *_: Any, **__: Any) -> View:
    if order != 2:
        raise NoKernel
    return sqrt(total(x * x, dim))


def log_softmax(x: View, dim: int, _: bool) -> View:
    shifted = x - largest(x, dim)
    return shifted - log(total(exp(shifted), dim))


def softmax(x: View, dim: int, _: bool) -> View:
    return (powers := exp(x - largest(x, dim))) / total(powers, dim)


def softplus(x: View, beta: float = 1, threshold: float = 20) -> View:
    """The second term puts back what 1 + exp(x) loses to rounding."""
    more = (small := exp(x * beta)) + 1
    smooth = (log(more) + (small - (more - 1)) / more) / beta
    return where(if_above(x * beta, threshold, 1), x, smooth)


def mish_gate(x: View) -> View:
    """tanh(softplus(x)), as a ratio of powers of exp(x)."""
    n = (e := exp(minimum(x, 20))) * (e + 2)
    return n / (n + 2)


def mish_backward(grad: View, x: View) -> View:
    gate = mish_gate(x)
    return grad * multiply_add(x * sigmoid(x), multiply_add(gate * -1, gate, 1), gate)


def gelu(x: View, approximate: str = "none") -> View:
    if approximate == "tanh":
        return x * sigmoid(x * multiply_add(x * x, 0.044715, 1) * math.sqrt(8 / math.pi))
    return x * apply(kernels.NORMAL_CDF, x)


def gelu_backward(grad: View, x: View, approximate: str = "none") -> View:
    if approximate == "tanh":
        raise NoKernel
    density = exp(multiply_add(x * x, -0.5, -0.5 * math.log(2 * math.pi)))
    return grad * multiply_add(x, density, apply(kernels.NORMAL_CDF, x))


def elu(x: View, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> View:
    below = multiply_add(exp(minimum(x, 0) * input_scale), alpha * scale, -alpha * scale)
    return multiply_add(maximum(x, 0), scale, below)


def elu_backward(grad: View, alpha: Any, scale: Any, inner: Any, is_result: bool, x: View) -> View:
    below = (x + alpha * scale) * inner if is_result else exp(x * inner) * (alpha * scale * inner)
    return grad * where(if_above(x, 0, 1), scale, below)


def leaky(x: View, values: View, slope: Operand) -> View:
    """The values where x is above 0, and `slope` times them elsewhere."""
    return multiply_add(if_at_least(0, x, values), slope, if_above(x, 0, values))


def huber(errors: View, delta: float) -> View:
    near = minimum(size := absolute(errors), delta)
    return near * multiply_add(near, -0.5, size)


def smooth_l1(x: View, y: View, reduction: int = MEAN, beta: float = 1) -> View:
    return loss(huber(x - y, beta) / beta if beta else absolute(x - y), reduction)


def smooth_l1_backward(grad: View, x: View, y: View, reduction: int, beta: float) -> View:
    slopes = clamp((x - y) / beta, -1, 1) if beta else sign(x - y)
    return loss_gradient(grad, slopes, reduction)


def loss(costs: View, reduction: int) -> View:
    return costs if reduction == NO_REDUCTION else (mean if reduction == MEAN else total)(costs)


def loss_gradient(grad: View, slopes: View, reduction: int) -> View:
    return slopes * (grad / slopes.count if reduction == MEAN else grad)


def standardised(x: View, dims: Sequence[int], eps: float) -> tuple[View, View, View, View]:
    """The result, the mean, the variance, and 1 over the standard deviation."""
    centred = x - (centre := mean(x, dims))
    scale = 1 / sqrt((variance := mean(centred * centred, dims)) + eps)
    return centred * scale, centre, variance, scale


def standardised_backward(grad: View, unit: View, scale: View, dims: Sequence[int]) -> View:
    return multiply_add(unit, mean(grad * unit, dims) * -1, grad - mean(grad, dims)) * scale


def layer_norm(x: View, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    unit, centre, _, scale = standardised(x, range(-len(shape), 0), eps)
    return multiply_add(unit, weight or 1, bias or 0), centre, scale


def layer_norm_backward(
    grad: View, x: View, shape: Any, centre: View, scale: View, *rest: Any
) -> Any:
    dims, unit, code = range(-len(shape), 0), (x - centre) * scale, x.buffer.code
    samples = range(len(x.shape) - len(shape))
    sums = (code.reduce(kernels.SUM, each, samples) for each in (grad * unit, grad))
    return standardised_backward(grad * (rest[0] or 1), unit, scale, dims), *sums


def batch_norm(x: View, weight: Any, bias: Any, means: Any, variances: Any, *rest: Any) -> Any:
    training, momentum, eps = rest
    if len(x.shape) != 2:
        raise NoKernel
    if not training:
        unit = (x - means) / sqrt(variances + eps)
        return multiply_add(unit, weight or 1, bias or 0), None, None
    unit, centre, variance, scale = standardised(x, [0], eps)
    unbiased = variance * (x.shape[0] / (x.shape[0] - 1))
    for running, present in ((means, centre), (variances, unbiased)) if means else ():
        x.buffer.code.copy(running, lerp(running, present, momentum).reshape(running.shape))
    return multiply_add(unit, weight or 1, bias or 0), centre, scale


def batch_norm_backward(grad: View, x: View, weight: Any, *rest: Any) -> Any:
    _, _, centre, scale, training, *_ = rest
    if len(x.shape) != 2 or not training:
        raise NoKernel
    unit = (x - centre) * scale
    inputs = standardised_backward(grad, unit, scale * (weight or 1), [0])
    return inputs, total(grad * unit, 0), total(grad, 0)


def lerp(x: View, end: View, share: Operand) -> View:
    """From whichever end is nearer, as PyTorch does, so that a share of 1 gives `end` exactly."""
    if isinstance(share, View):
        raise NoKernel
    return multiply_add(end - x, *((share, x) if share < 0.5 else (share - 1, end)))


def joined(parts: Sequence[View], dim: int = 0) -> View:
    shape, start = list(parts[0].shape), 0
    shape[dim] = sum(part.shape[dim] for part in parts)
    if len(parts) == 1:
        return parts[0]
    result = (code := parts[0].buffer.code).new(shape)
    for part in parts:
        code.copy(result.narrow(dim, start, part.shape[dim]), part)
        start += part.shape[dim]
    return result


def unsqueezed(x: View, dim: int) -> View:
    dim %= len(x.shape) + 1
    return x.laid_out((*x.shape[:dim], 1, *x.shape[dim:]), (*x.strides[:dim], 0, *x.strides[dim:]))


def slice_backward(grad: View, shape: Any, dim: int, start: int, end: int, step: int) -> View:
    result, first = (code := grad.buffer.code).new(shape), slice(start, end).indices(shape[dim])[0]
    code.copy(result, code.as_float(0))
    code.copy(result.narrow(dim, first, grad.shape[dim], step), grad)
    return result


def gather(x: View, dim: int, places: View, **_: Any) -> View:
    code, result = x.buffer.code, x.buffer.code.new(places.shape)
    code.index(kernels.GATHER, result, code.as_float(x), places, dim, kernels.REPLACE)
    return result


def index_select(x: View, dim: int, places: View) -> View:
    shape, strides = list(x.shape), [0] * len(x.shape)
    shape[dim], strides[dim] = places.count, places.strides[0] if places.shape else 1
    return gather(x, dim, places.laid_out(shape, strides))


def scatter(how: int, x: View, dim: int, places: View, values: Operand, reduce: Any = None) -> View:
    code = x.buffer.code
    if reduce or getattr(values, "shape", places.shape) != places.shape:
        raise NoKernel
    code.copy(result := code.new(x.shape), x)
    code.index(
        kernels.SCATTER, result, code.as_float(values).expand(places.shape), places, dim, how
    )
    return result


def listed_places(x: View, indices: Sequence[View | None]) -> tuple[int, list[int]]:
    """The dimension and the numbers of an index that is a plain list, as in x[:, [0, 2]]."""
    *whole, places = indices
    if any(whole) or not places or (values := places.buffer.values) is None:
        raise NoKernel
    if places.dtype.itemsize == 1:  # A mask.
        raise NoKernel
    if places.shape != (values.numel(),) or places.count > MOST_LISTED:
        raise NoKernel
    return len(whole), [place % x.shape[len(whole)] for place in values.flatten().tolist()]


def index(x: View, indices: Sequence[View | None]) -> View:
    dim, places = listed_places(x, indices)
    return joined([x.narrow(dim, place, 1) for place in places], dim)


def index_put(
    x: View, indices: Sequence[View | None], values: View, accumulate: bool = False
) -> View:
    (dim, places), code = listed_places(x, indices), x.buffer.code
    if accumulate or len(values.shape) > len(x.shape):
        raise NoKernel
    code.copy(result := code.new(x.shape), x)
    values = values.expand(x.narrow(dim, 0, len(places)).shape)
    for number, place in enumerate(places):
        code.copy(result.narrow(dim, place, 1), values.narrow(dim, number, 1))
    return result


def product(left: View, right: View, start: View | None = None, **scales: float) -> View:
    if {*scales.values()} - {1}:
        raise NoKernel
    return left.buffer.code.product(left, right, start)


FORMULAS: dict[str, Callable[..., Any]] = {
    # Arithmetic
    "add": lambda x, y, alpha=1: multiply_add(y, alpha, x),
    "sub": lambda x, y, alpha=1: multiply_add(y, -alpha, x),
    "rsub": lambda x, y, alpha=1: multiply_add(x, -alpha, y),
    "mul": lambda x, y: x * y,
    "div": divide,
    "neg": lambda x: x * -1,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, y, z, value=1: multiply_add(y * value, z, x),
    "addcdiv": lambda x, y, z, value=1: multiply_add(y / z, value, x),
    "lerp": lerp,
    "pow": power,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1 / sqrt(x),
    "exp": exp,
    "log": log,
    "abs": absolute,
    "sgn": sign,
    "sign": sign,
    "floor": partial(apply, kernels.FLOOR),
    "clamp": clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "maximum": maximum,
    "minimum": minimum,
    "addmm": lambda start, left, right, **scales: product(left, right, start, **scales),
    "mm": product,
    "mv": lambda left, right: product(left, unsqueezed(right, 1)),
    # Comparisons, and choosing by them
    "gt": lambda x, y: if_above(x, y, 1),
    "lt": lambda x, y: if_above(y, x, 1),
    "ge": lambda x, y: if_at_least(x, y, 1),
    "le": lambda x, y: if_at_least(y, x, 1),
    "eq": lambda x, y: if_equal(x, y, 1),
    "ne": lambda x, y: 1 - if_equal(x, y, 1),
    "logical_and": lambda x, y: where(x, where(y, 1, 0), 0),
    "bitwise_and": lambda x, y: x * y,
    "bitwise_or": maximum,
    "bitwise_not": lambda x: 1 - x,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    # Reductions
    "sum": total,
    "mean": mean,
    "amax": largest,
    "amin": lambda x, dim=None, keepdim=False: largest(x * -1, dim) * -1,
    "max": maximum_of,
    "min": minimum_of,
    "argmax": place_of_largest,
    "linalg_vector_norm": norm,
    "norm": norm,
    "_is_all_true": lambda x: 1 - largest(1 - x),
    # Moving numbers about
    "cat": joined,
    "stack": lambda parts, dim=0: joined([unsqueezed(part, dim) for part in parts], dim),
    "slice_backward": slice_backward,
    "select_backward": lambda grad, shape, dim, place: slice_backward(
        unsqueezed(grad, dim), shape, dim, place, shape[dim], 1
    ),
    "index": index,
    "index_put": index_put,
    "gather": gather,
    "index_select": index_select,
    "scatter": partial(scatter, kernels.REPLACE),
    "scatter_add": partial(scatter, kernels.ADD),
    # Activations
    "relu": lambda x: maximum(x, 0),
    "threshold_backward": lambda grad, x, threshold: if_above(x, threshold, grad),
    "leaky_relu": lambda x, slope=0.01: multiply_add(minimum(x, 0), slope, maximum(x, 0)),
    "leaky_relu_backward": lambda grad, x, slope, is_result: leaky(x, grad, slope),
    "_prelu_kernel": lambda x, slope: multiply_add(minimum(x, 0), slope, maximum(x, 0)),
    "_prelu_kernel_backward": lambda grad, x, slope: (leaky(x, grad, slope), minimum(x, 0) * grad),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "hardtanh_backward": lambda grad, x, low, high: if_above(x, low, if_above(high, x, grad)),
    "tanh": tanh,
    "tanh_backward": lambda grad, y: grad * multiply_add(y * -1, y, 1),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda grad, x: grad * sigmoid(x) * multiply_add(x, 1 - sigmoid(x), 1),
    "softplus": softplus,
    "softplus_backward": lambda grad, x, beta, threshold: (
        grad * where(if_above(x * beta, threshold, 1), 1, sigmoid(x * beta))
    ),
    "mish": lambda x: x * mish_gate(x),
    "mish_backward": mish_backward,
    "gelu": gelu,
    "gelu_backward": gelu_backward,
    "elu": elu,
    "elu_backward": elu_backward,
    "_softmax": softmax,
    "_softmax_backward_data": lambda grad, y, dim, _: y * (grad - total(grad * y, dim)),
    "_log_softmax": log_softmax,
    "_log_softmax_backward_data": lambda grad, y, dim, _: grad - exp(y) * total(grad, dim),
    # Normalisation and losses
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": layer_norm_backward,
    "native_batch_norm": batch_norm,
    "native_batch_norm_backward": batch_norm_backward,
    "mse_loss": lambda x, y, reduction=MEAN: loss(power(x - y, 2), reduction),
    "mse_loss_backward": lambda grad, x, y, how: loss_gradient(grad, (x - y) * 2, how),
    "huber_loss": lambda x, y, reduction=MEAN, delta=1: loss(huber(x - y, delta), reduction),
    "huber_loss_backward": lambda grad, x, y, how, delta: loss_gradient(
        grad, clamp(x - y, -delta, delta), how
    ),
    "smooth_l1_loss": smooth_l1,
    "smooth_l1_loss_backward": smooth_l1_backward,
}
