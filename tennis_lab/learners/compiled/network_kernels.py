"""Small networks run forwards and backwards by hand, and Adam, all compiled.

With networks this small, PyTorch spends longer dispatching operations than computing them.
A network is one flat array of parameters, one of statistics, and a list of stages that says what
lies where in them. Activations are laid out (feature, sample).

What only compiled code calls is `register_jitable`, which compiles faster than `njit`: it makes no
wrapper for Python, and no copy for each constant argument.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from tennis_lab.compiling import jit

Array = NDArray[Any]
ZERO, ONE = np.float32(0), np.float32(1)
# PyTorch's defaults for Adam, both norms and leaky ReLU.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
NORM_MOMENTUM, NORM_EPSILON, LEAK = np.float32(0.1), np.float32(1e-5), np.float32(0.01)
# Adam's moments for a dead unit decay for ever, and denormal numbers are slow on many processors.
NEGLIGIBLE = np.float32(1e-30)

ONLINE, TARGET, GRADIENT, FIRST_MOMENT, SECOND_MOMENT = range(5)
KIND, INPUTS, OUTPUTS, ACTIVATION, PARAMETERS_AT, STATISTICS_AT = range(6)  # A stage's columns.
LINEAR, BATCH_NORM, NOISY, LAYER_NORM = range(4)
IDENTITY, RELU, LEAKY_RELU = range(3)


class Networks(NamedTuple):
    """Networks of one shape under one optimiser, such as twin critics, with their targets."""

    numbers: Array  # (ONLINE to SECOND_MOMENT, network, parameter)
    statistics: Array  # (ONLINE or TARGET, network, number): running moments, and drawn noise.
    stages: Array  # (stage, KIND to STATISTICS_AT)
    parts: Array  # The stage at which each part, such as a trunk or a head, begins; then the end.
    adam_steps: Array
    tensor_starts: Array  # Where each tensor begins, in all the networks together; then the end.
    max_tensor_norm: float  # 0 for none.


class Part(NamedTuple):
    """A chain of stages in one network."""

    parameters: Array
    statistics: Array
    stages: Array


@register_jitable
def part_of(networks: Networks, version: int, network: int, part: int) -> Part:
    stages = networks.stages[networks.parts[part] : networks.parts[part + 1]]
    return Part(networks.numbers[version, network], networks.statistics[version, network], stages)


@register_jitable
def _weight_and_bias(flat: Array, stage: Array, pair: int) -> tuple[Array, Array]:
    """Views of a linear stage's parameters. A noisy one has a second pair, which scales noise."""
    inputs, outputs = stage[INPUTS], stage[OUTPUTS]
    start = stage[PARAMETERS_AT] + pair * (inputs + 1) * outputs
    end = start + inputs * outputs
    return flat[start:end].reshape(outputs, inputs), flat[end : end + outputs]


@register_jitable
def _two_vectors(flat: Array, start: int, stage: Array) -> tuple[Array, Array]:
    middle = start + stage[INPUTS]
    return flat[start:middle], flat[middle : middle + stage[OUTPUTS]]


@register_jitable
def linear_of(part: Part, stage: Array, training: bool) -> tuple[Array, Array]:
    """The weight and bias that a linear stage applies, with any noise added."""
    weight, bias = _weight_and_bias(part.parameters, stage, 0)
    if stage[KIND] != NOISY or not training:
        return weight, bias
    weight_sigma, bias_sigma = _weight_and_bias(part.parameters, stage, 1)
    input_noise, output_noise = _two_vectors(part.statistics, stage[STATISTICS_AT], stage)
    noisy = np.empty_like(weight)
    for unit in range(len(bias)):
        for index in range(len(input_noise)):
            noise = output_noise[unit] * input_noise[index]
            noisy[unit, index] = weight[unit, index] + weight_sigma[unit, index] * noise
    return noisy, bias + bias_sigma * output_noise


@register_jitable(fastmath={"reassoc"}, error_model="numpy")
def _moments(values: Array) -> tuple[np.float32, np.float32]:
    total = squares = ZERO
    for sample in range(len(values)):
        total += values[sample]
    mean = total / np.float32(len(values))
    for sample in range(len(values)):
        squares += (values[sample] - mean) * (values[sample] - mean)
    return mean, squares / np.float32(len(values))


@register_jitable(error_model="numpy")
def _normalised(part: Part, stage: Array, inputs: Array, training: bool) -> tuple[Array, Array]:
    """Batch norm's output before its bias, and that bias."""
    gain, bias = _two_vectors(part.parameters, stage[PARAMETERS_AT], stage)
    means, variances = _two_vectors(part.statistics, stage[STATISTICS_AT], stage)
    outputs, samples = np.empty_like(inputs), inputs.shape[1]
    for unit in range(len(bias)):
        mean, variance = means[unit], variances[unit]
        if training:
            mean, variance = _moments(inputs[unit])
            means[unit] += NORM_MOMENTUM * (mean - means[unit])
            unbiased = variance * samples / (samples - 1)
            variances[unit] += NORM_MOMENTUM * (unbiased - variances[unit])
        factor = gain[unit] / np.sqrt(variance + NORM_EPSILON)
        for sample in range(samples):
            outputs[unit, sample] = (inputs[unit, sample] - mean) * factor
    return outputs, bias


@register_jitable(error_model="numpy")
def _standardised(inputs: Array) -> tuple[Array, Array]:
    """Each sample less its own mean and times its own scale, and those scales."""
    units, samples = inputs.shape
    means, variances = np.zeros(samples, np.float32), np.zeros(samples, np.float32)
    outputs, share = np.empty_like(inputs), ONE / np.float32(units)
    for unit in range(units):
        for sample in range(samples):
            means[sample] += share * inputs[unit, sample]
    for unit in range(units):
        for sample in range(samples):
            outputs[unit, sample] = centred = inputs[unit, sample] - means[sample]
            variances[sample] += share * centred * centred
    scales = ONE / np.sqrt(variances + NORM_EPSILON)
    for unit in range(units):
        for sample in range(samples):
            outputs[unit, sample] *= scales[sample]
    return outputs, scales


@register_jitable
def _layer_normalised(part: Part, stage: Array, inputs: Array) -> tuple[Array, Array]:
    """Layer norm's output before its bias, and that bias."""
    gain, bias = _two_vectors(part.parameters, stage[PARAMETERS_AT], stage)
    outputs = _standardised(inputs)[0]
    for unit in range(len(gain)):
        factor = gain[unit]
        for sample in range(outputs.shape[1]):
            outputs[unit, sample] *= factor
    return outputs, bias


@register_jitable
def forward(part: Part, inputs: Array, training: bool) -> list[Array]:
    """The input of every stage, and last the output."""
    trace = [inputs]
    for stage in part.stages:
        if stage[KIND] == BATCH_NORM:
            outputs, bias = _normalised(part, stage, trace[-1], training)
        elif stage[KIND] == LAYER_NORM:
            outputs, bias = _layer_normalised(part, stage, trace[-1])
        else:
            weight, bias = linear_of(part, stage, training)
            outputs = np.dot(weight, trace[-1])
        least = ZERO if stage[ACTIVATION] == RELU else np.float32(-np.inf)
        for unit in range(len(bias)):
            offset = bias[unit]
            for sample in range(outputs.shape[1]):
                value = outputs[unit, sample] + offset
                outputs[unit, sample] = least if value < least else value
        if stage[ACTIVATION] == LEAKY_RELU:
            each = outputs.reshape(-1)
            for index in range(len(each)):
                each[index] = max(each[index], LEAK * each[index])
        trace.append(outputs)
    return trace


@register_jitable(fastmath={"reassoc"}, error_model="numpy")
def _back_through_norm(
    part: Part, stage: Array, inputs: Array, gradients: Array, weight_gradients: Array
) -> None:
    gain, samples = _two_vectors(part.parameters, stage[PARAMETERS_AT], stage)[0], inputs.shape[1]
    for unit in range(len(gain)):
        mean, variance = _moments(inputs[unit])
        scale, total, weighted = ONE / np.sqrt(variance + NORM_EPSILON), ZERO, ZERO
        for sample in range(samples):
            total += gradients[unit, sample]
            weighted += gradients[unit, sample] * (inputs[unit, sample] - mean)
        if len(weight_gradients):
            weight_gradients[stage[PARAMETERS_AT] + unit] = weighted * scale
            weight_gradients[stage[PARAMETERS_AT] + len(gain) + unit] = total
        # Every sample also moves the mean and the variance that the others are measured by.
        shift, tilt = total / np.float32(samples), weighted * scale * scale / np.float32(samples)
        factor = gain[unit] * scale
        for sample in range(samples):
            centred = inputs[unit, sample] - mean
            gradients[unit, sample] = factor * (gradients[unit, sample] - shift - tilt * centred)


@register_jitable(fastmath={"reassoc"}, error_model="numpy")
def _back_through_layer_norm(
    part: Part, stage: Array, inputs: Array, gradients: Array, weight_gradients: Array
) -> None:
    gain, samples = _two_vectors(part.parameters, stage[PARAMETERS_AT], stage)[0], inputs.shape[1]
    standard, scales = _standardised(inputs)
    shifts, tilts = np.zeros(samples, np.float32), np.zeros(samples, np.float32)
    for unit in range(len(gain)):
        factor, total, weighted = gain[unit], ZERO, ZERO
        for sample in range(samples):
            total += gradients[unit, sample]
            weighted += gradients[unit, sample] * standard[unit, sample]
        if len(weight_gradients):
            weight_gradients[stage[PARAMETERS_AT] + unit] = weighted
            weight_gradients[stage[PARAMETERS_AT] + len(gain) + unit] = total
        for sample in range(samples):
            gradients[unit, sample] *= factor
            shifts[sample] += gradients[unit, sample]
            tilts[sample] += gradients[unit, sample] * standard[unit, sample]
    share = ONE / np.float32(len(gain))
    for unit in range(len(gain)):
        for sample in range(samples):
            common = share * (shifts[sample] + tilts[sample] * standard[unit, sample])
            gradients[unit, sample] = scales[sample] * (gradients[unit, sample] - common)


@register_jitable(fastmath={"reassoc"})
def _linear_gradient(
    part: Part, stage: Array, inputs: Array, gradients: Array, weight_gradients: Array
) -> None:
    weight, bias = _weight_and_bias(weight_gradients, stage, 0)
    np.dot(gradients, inputs.T, weight)
    for unit in range(len(bias)):
        total = ZERO
        for sample in range(gradients.shape[1]):
            total += gradients[unit, sample]
        bias[unit] = total
    if stage[KIND] == NOISY:
        weight_sigma, bias_sigma = _weight_and_bias(weight_gradients, stage, 1)
        input_noise, output_noise = _two_vectors(part.statistics, stage[STATISTICS_AT], stage)
        for unit in range(len(bias)):
            noise = output_noise[unit]
            bias_sigma[unit] = bias[unit] * noise
            for index in range(len(input_noise)):
                weight_sigma[unit, index] = weight[unit, index] * noise * input_noise[index]


@register_jitable
def backward(part: Part, trace: list[Array], gradients: Array, weight_gradients: Array) -> Array:
    """Carry gradients back, overwriting them, and fill `weight_gradients` unless it is empty.

    It stops short of a first stage's weight, since most callers need few of its inputs, or none.
    """
    for depth in range(len(part.stages) - 1, -1, -1):
        stage = part.stages[depth]
        if stage[ACTIVATION] != IDENTITY:
            each, outputs = gradients.reshape(-1), trace[depth + 1].reshape(-1)
            leak = LEAK if stage[ACTIVATION] == LEAKY_RELU else ZERO
            for index in range(len(each)):  # A branch here is 5 times slower.
                each[index] *= leak + (ONE - leak) * np.float32(outputs[index] > ZERO)
        if stage[KIND] == BATCH_NORM:
            _back_through_norm(part, stage, trace[depth], gradients, weight_gradients)
            continue
        if stage[KIND] == LAYER_NORM:
            _back_through_layer_norm(part, stage, trace[depth], gradients, weight_gradients)
            continue
        if len(weight_gradients):
            _linear_gradient(part, stage, trace[depth], gradients, weight_gradients)
        if depth:
            gradients = np.dot(linear_of(part, stage, True)[0].T, gradients)
    return gradients


@register_jitable
def input_gradients(part: Part, gradients: Array, first: int, count: int) -> Array:
    """From what `backward` gave, the gradients at some inputs of a part that begins linear."""
    weight = linear_of(part, part.stages[0], True)[0]
    return np.dot(np.ascontiguousarray(weight[:, first : first + count]).T, gradients)


@register_jitable(error_model="numpy")
def adam(networks: Networks, rate: float, max_norm: float) -> None:
    numbers = networks.numbers.reshape(len(networks.numbers), -1)
    values, weight_gradients = numbers[ONLINE], numbers[GRADIENT]
    first, second = numbers[FIRST_MOMENT], numbers[SECOND_MOMENT]
    for index in range(len(networks.adam_steps)):
        networks.adam_steps[index] += 1
    count, most = float(networks.adam_steps[0]), networks.max_tensor_norm
    for index in range(len(networks.tensor_starts) - 1 if most else 0):
        own = weight_gradients[networks.tensor_starts[index] : networks.tensor_starts[index + 1]]
        factor = np.float32(most / max(np.sqrt(np.dot(own, own)), most))
        for entry in range(len(own)):
            own[entry] *= factor
    norm = np.sqrt(np.dot(weight_gradients, weight_gradients)) if max_norm else 0.0
    shrink = np.float32(min(1.0, max_norm / (norm + 1e-6)) if max_norm else 1.0)
    stride = np.float32(rate / (1 - BETA1**count))
    correction = np.float32((1 - BETA2**count) ** -0.5)
    for index in range(len(values)):
        gradient = weight_gradients[index] * shrink
        mean = np.float32(BETA1) * first[index] + np.float32(1 - BETA1) * gradient
        square = np.float32(BETA2) * second[index] + np.float32(1 - BETA2) * gradient * gradient
        first[index] = ZERO if abs(mean) < NEGLIGIBLE else mean
        second[index] = ZERO if square < NEGLIGIBLE else square
        values[index] -= stride * mean / (np.sqrt(square) * correction + np.float32(EPSILON))


@jit
def move_targets(networks: Networks, share: float) -> None:
    targets, values = networks.numbers[TARGET].reshape(-1), networks.numbers[ONLINE].reshape(-1)
    for index in range(len(targets)):
        targets[index] += np.float32(share) * (values[index] - targets[index])
