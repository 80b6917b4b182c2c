"""From a learner's networks to a policy: a copy of each actor, with its normalisation folded in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag

from tennis_lab.learners.dqn import DQN
from tennis_lab.policies.layers import Layer, fold_scales, sizes, through
from tennis_lab.policies.modules import layers_of
from tennis_lab.policies.tracing import traced


def _normalising(learner: Any, agent: int, size: int | None) -> Layer:
    mean, scale = learner.normaliser.mean[agent, :size], learner.normaliser.scale[agent, :size]
    return Layer("scale", scale.copy(), -mean * scale)


def actors_of(learner: Any) -> list[list[Layer]]:
    """For each agent of an extended MADDPG."""
    actors = {}
    for agent in learner.networks:
        first = agent.members[0]
        size, discrete = learner.observation_sizes[first], bool(learner.discrete[first])
        layers = layers_of(agent.actor, size, discrete, tuple(learner.config.actor_hidden))
        for number in agent.members:
            chain = [_normalising(learner, number, size), *layers, *[Layer("one_hot")] * discrete]
            actors[number] = fold_scales(chain)
    return [actors[number] for number in learner.agents]


def _one_stream(
    head: Sequence[Layer], value: Sequence[Layer], actions: int, atoms: int
) -> list[Layer]:
    """Dueling streams side by side, with value + advantage - mean advantage in the last layer."""
    layers = []
    for depth, (first, second) in enumerate(zip(head, value, strict=True)):
        if first.kind == "linear":
            weights = first.weight, second.weight
            weight = block_diag(*weights) if depth else np.concatenate(weights)
            first = Layer("linear", weight, np.concatenate([first.bias, second.bias]))
        layers.append(first)
    combine = np.hstack([np.eye(actions) - 1 / actions, np.ones((actions, 1))])
    each_atom = np.kron(combine, np.eye(atoms)).astype(np.float32)
    return [
        *layers[:-1],
        Layer("linear", each_atom @ layers[-1].weight, each_atom @ layers[-1].bias),
    ]


def _dueling_layers(network: Any, inputs: int) -> list[Layer] | None:
    """Two streams are no chain, so they are laid side by side, and checked against `forward`."""
    if not (trunk := traced(network.trunk, inputs)):
        return None
    head, value = (traced(stream, sizes(trunk)[1]) for stream in (network.head, network.value))
    if not head or not value or any(x.shape and x.kind != "linear" for x in head + value):
        return None
    layers = trunk + _one_stream(head, value, network.actions, network.atoms)
    probe = 3 * np.sin(np.arange(8 * inputs, dtype=np.float32) ** 2).reshape(8, -1)
    with torch.no_grad():
        outputs = network.eval()(torch.from_numpy(probe).to(network.trunk[0].weight.device))
    expected = outputs.flatten(1).numpy(force=True)
    return layers if np.allclose(through(layers, probe), expected, 1e-3, 1e-4, True) else None


def q_layers_of(learner: DQN) -> list[Layer]:
    """A copy of the Q-network, which gives each action's value."""
    network, inputs = learner.network, learner.normaliser.mean.shape[1]
    streams = all(hasattr(network, name) for name in ("trunk", "head", "value"))
    layers = _dueling_layers(network, inputs) if streams else None
    layers = layers or layers_of(network, inputs, hidden=dict(vars(learner.config)))
    if network.atoms > 1:
        support = np.tile(learner.support, (network.actions, 1))
        layers.append(Layer("expectation", support, np.zeros(network.actions, np.float32)))
    return fold_scales([_normalising(learner, 0, None), *layers])
