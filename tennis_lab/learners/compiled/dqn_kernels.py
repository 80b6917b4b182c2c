"""DQN's update, differentiated by hand and compiled. Outputs are (action, atom, sample)."""

import numpy as np
from numba.extending import register_jitable

from tennis_lab.compiling import jit
from tennis_lab.learners.compiled.network_kernels import (
    GRADIENT,
    ONE,
    ONLINE,
    TARGET,
    Array,
    Networks,
    adam,
    backward,
    forward,
    input_gradients,
    part_of,
)

TRUNK, HEAD, VALUE = range(3)
# Smaller probabilities are denormal or soon make gradients so, which is slow on many processors.
LEAST_LOGIT = np.float32(-30)


@register_jitable
def _run(
    network: Networks, version: int, inputs: Array, atoms: int, noisy: bool
) -> tuple[list[list[Array]], Array]:
    """Each part's trace, and the outputs."""
    traces = [forward(part_of(network, version, 0, TRUNK), inputs, noisy)]
    for part in range(HEAD, len(network.parts) - 1):
        traces.append(forward(part_of(network, version, 0, part), traces[TRUNK][-1], noisy))
    outputs = traces[HEAD][-1].reshape(-1, atoms * inputs.shape[1])
    if len(traces) > VALUE:
        offsets, share = traces[VALUE][-1].reshape(-1), ONE / np.float32(len(outputs))
        for action in range(len(outputs)):
            for index in range(len(offsets)):
                offsets[index] -= share * outputs[action, index]
        for action in range(len(outputs)):
            for index in range(len(offsets)):
                outputs[action, index] += offsets[index]
    return traces, outputs.reshape(-1, atoms, inputs.shape[1])


@register_jitable(error_model="numpy")
def _softmax(logits: Array, probabilities: Array) -> float:
    """Fill `probabilities`, and return the logarithm of the sum that they were divided by."""
    top, total = logits.max(), np.float32(0)
    for atom in range(len(probabilities)):
        probabilities[atom] = np.exp(max(logits[atom] - top, LEAST_LOGIT))
        total += probabilities[atom]
    for atom in range(len(probabilities)):
        probabilities[atom] /= total
    return top + np.log(total)


@register_jitable
def _expected(outputs: Array, support: Array) -> Array:
    actions, atoms, samples = outputs.shape
    values, probabilities = np.zeros((samples, actions), np.float32), np.empty(atoms, np.float32)
    for action in range(actions):
        for sample in range(samples):
            if atoms == 1:
                values[sample, action] = outputs[action, 0, sample]
                continue
            _softmax(outputs[action, :, sample], probabilities)
            for atom in range(atoms):
                values[sample, action] += probabilities[atom] * support[atom]
    return values


@register_jitable
def _normalised(observations: Array, mean: Array, scale: Array) -> Array:
    samples, _, width = observations.shape
    inputs = np.empty((width, samples), np.float32)
    for column in range(width):
        centre, factor = mean[0, column], scale[0, column]
        for sample in range(samples):
            inputs[column, sample] = (observations[sample, 0, column] - centre) * factor
    return inputs


@jit
def action_values(
    network: Networks, observations: Array, mean: Array, scale: Array, support: Array, noisy: bool
) -> Array:
    inputs = _normalised(observations, mean, scale)
    return _expected(_run(network, ONLINE, inputs, len(support), noisy)[1], support)


@register_jitable(error_model="numpy")
def _project(
    probabilities: Array, reward: float, discount: float, support: Array, out: Array
) -> None:
    last = len(support) - 1
    spacing = (support[last] - support[0]) / last
    out[:] = 0
    for atom in range(len(support)):
        place = min(max((reward + discount * support[atom] - support[0]) / spacing, 0), last)
        below = min(max(int(place), 0), last - 1)  # In bounds even for a NaN reward.
        out[below] += probabilities[atom] * (below + 1 - place)
        out[below + 1] += probabilities[atom] * (place - below)


@register_jitable
def _carry_back(
    network: Networks, traces: list[list[Array]], gradients: Array, taken: Array
) -> None:
    """`gradients` is (atom, sample), at the outputs for the actions that were taken."""
    (atoms, samples), weight_gradients = gradients.shape, network.numbers[GRADIENT, 0]
    actions, width = len(traces[HEAD][-1]) // atoms, len(traces[TRUNK][-1])
    through_mean = ONE / np.float32(actions) if len(traces) > VALUE else np.float32(0)
    at_head = np.empty((actions, atoms, samples), np.float32)
    for action in range(actions):
        for atom in range(atoms):
            for sample in range(samples):
                share = np.float32(taken[sample] == action) - through_mean
                at_head[action, atom, sample] = share * gradients[atom, sample]
    head = part_of(network, ONLINE, 0, HEAD)
    inner = backward(head, traces[HEAD], at_head.reshape(-1, samples), weight_gradients)
    at_trunk = input_gradients(head, inner, 0, width)
    if len(traces) > VALUE:
        value = part_of(network, ONLINE, 0, VALUE)
        at_trunk += input_gradients(
            value, backward(value, traces[VALUE], gradients, weight_gradients), 0, width
        )
    backward(part_of(network, ONLINE, 0, TRUNK), traces[TRUNK], at_trunk, weight_gradients)


@jit
def descend(
    network: Networks,
    batch: tuple[Array, ...],
    mean: Array,
    scale: Array,
    support: Array,
    penalties: Array,
    double: bool,
    smooth: bool,
    rate: float,
    max_norm: float,
) -> tuple[float, Array]:
    observations, actions, rewards, next_observations, discounts, weights = batch
    samples, atoms = len(rewards), len(support)
    after = _normalised(next_observations, mean, scale)
    next_outputs = _run(network, TARGET, after, atoms, True)[1]
    chooser = _expected(
        _run(network, ONLINE, after, atoms, True)[1] if double else next_outputs, support
    )
    chooser += penalties
    traces, outputs = _run(network, ONLINE, _normalised(observations, mean, scale), atoms, True)

    gradients, errors = np.empty((atoms, samples), np.float32), np.zeros((samples, 1), np.float32)
    probabilities, wanted = np.empty(atoms, np.float32), np.empty(atoms, np.float32)
    taken, loss = np.empty(samples, np.int64), 0.0
    for sample in range(samples):
        taken[sample] = action = np.argmax(actions[sample, 0])
        best, weight = np.argmax(chooser[sample]), weights[sample, 0] / samples
        reward, discount = rewards[sample, 0], discounts[sample, 0]
        if atoms > 1:
            _softmax(next_outputs[best, :, sample], probabilities)
            _project(probabilities, reward, discount, support, wanted)
            log_total = _softmax(outputs[action, :, sample], probabilities)
            for atom in range(atoms):
                loss -= weight * wanted[atom] * (outputs[action, atom, sample] - log_total)
                gradients[atom, sample] = weight * (probabilities[atom] - wanted[atom])
                errors[sample, 0] += (wanted[atom] - probabilities[atom]) * support[atom]
            continue
        error = reward + discount * next_outputs[best, 0, sample] - outputs[action, 0, sample]
        pull = min(max(error, -1), 1) if smooth else 2 * error
        loss += weight * (pull * (error - pull / 2) if smooth else error * error)
        gradients[0, sample], errors[sample, 0] = -weight * pull, error
    _carry_back(network, traces, gradients, taken)
    adam(network, rate, max_norm)
    return loss, errors
