"""Whole episodes played by perceptrons in compiled code, for choosing among a run's weights."""

from collections.abc import Sequence

import numpy as np

from tennis_lab.compiling import jit
from tennis_lab.envs.tennis import physics
from tennis_lab.envs.tennis.game import Tennis
from tennis_lab.envs.tennis.physics import Array


@jit
def _act(parameters: Array, widths: Array, values: Array) -> None:
    """ReLU layers and a tanh. `values` has a row for the input, and for each layer's output."""
    start = 0
    for layer in range(len(widths) - 1):
        inputs, count = widths[layer], widths[layer + 1]
        outputs = values[layer + 1]
        for unit in range(count):  # The bias comes first, then each input's weights.
            outputs[unit] = parameters[start + unit]
        for row in range(inputs):
            value, weights = values[layer, row], parameters[start + (row + 1) * count :]
            if value > 0 or layer == 0:
                for unit in range(count):
                    outputs[unit] += value * weights[unit]
        start += (inputs + 1) * count
    for unit in range(widths[-1]):
        values[-1, unit] = np.tanh(values[-1, unit])


@jit
def _act_for_both(parameters: Array, widths: Array, observations: Array, actions: Array) -> None:
    values = np.empty((len(widths), widths.max()), np.float32)
    for side in range(2):
        for column in range(widths[0]):
            values[0, column] = observations[side, column]
        _act(parameters[side], widths, values)
        actions[side, 0], actions[side, 1] = values[-1, 0], values[-1, 1]


@jit
def _total_score(
    court: Array, parameters: Array, widths: Array, episodes: int, episode_steps: int
) -> float:
    actions, total, first, second = np.zeros((1, 2, 2), np.float32), 0.0, 0.0, 0.0
    while episodes:
        _act_for_both(parameters, widths, court[0].observations, actions[0])
        _, rewards, _, _, _, ended = physics.step(court, actions, episode_steps, True)
        first, second = first + rewards[0, 0], second + rewards[0, 1]
        if ended[0]:
            total, first, second, episodes = total + max(first, second), 0.0, 0.0, episodes - 1
    return total


def mean_score(game: Tennis, actors: Sequence[Sequence[tuple[Array, Array]]], owed: Array) -> float:
    """Each actor is its layers' weights and biases. Each court plays its `owed` episodes."""
    widths = np.array([physics.OBSERVATION_SIZE, *(len(bias) for _, bias in actors[0])])
    parameters = np.array(
        [np.concatenate([np.vstack([b, w.T]).ravel() for w, b in own]) for own in actors],
        np.float32,
    )
    game.reset()
    courts = (game.courts[index : index + 1] for index in range(game.count))
    totals = [
        _total_score(court, parameters, widths, episodes, game.episode_steps)
        for court, episodes in zip(courts, owed.tolist(), strict=True)
    ]
    return sum(totals) / int(owed.sum())
