"""From a learner's networks to a policy: one plain chain of layers for each agent."""

import numpy as np
from scipy.linalg import block_diag
from torch import nn

from tennis_agents import MADDPG
from tennis_lab.learners.contract import Learner, innermost
from tennis_lab.learners.dqn import DQN
from tennis_lab.learners.ensemble import Ensemble
from tennis_lab.learners.extended import ExtendedMADDPG
from tennis_lab.policies.layers import Layer, fold_scales, weighted_layer
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing

ACTIVATIONS = {nn.ReLU: "relu", nn.LeakyReLU: "leaky_relu"}


def _copied(chain: nn.Sequential) -> list[Layer]:
    """A noisy layer gives its means."""
    return [
        Layer(ACTIVATIONS[type(module)])
        if type(module) in ACTIVATIONS
        else weighted_layer({k: x.numpy(force=True).copy() for k, x in module.state_dict().items()})
        for module in chain
    ]


def _normalising(learner: MADDPG | DQN, agent: int, size: int | None) -> Layer:
    mean, scale = learner.normaliser.mean[agent, :size], learner.normaliser.scale[agent, :size]
    return Layer("scale", scale, -mean * scale)


def actors_of(learner: ExtendedMADDPG) -> list[list[Layer]]:
    """A copy of each agent's actor, with normalisation and batch norm folded into its layers."""
    endings = np.where(learner.discrete, "one_hot", "tanh").tolist()
    return [
        fold_scales(
            [_normalising(learner, agent, size), *_copied(team.actor.layers), Layer(endings[agent])]
        )
        for agent, (size, team) in enumerate(
            zip(learner.observation_sizes, learner.team_of, strict=True)
        )
    ]


def _one_stream(head: list[Layer], value: list[Layer], actions: int, atoms: int) -> list[Layer]:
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


def q_layers_of(learner: DQN) -> list[Layer]:
    """A copy of the Q-network, which gives each action's value."""
    network = learner.network
    head = _copied(network.head)
    if network.dueling:
        head = _one_stream(head, _copied(network.value), network.actions, network.atoms)
    if network.atoms > 1:
        support = np.tile(learner.support, (network.actions, 1))
        head.append(Layer("expectation", support, np.zeros(network.actions, np.float32)))
    return fold_scales([_normalising(learner, 0, None), *_copied(network.trunk), *head])


def policy_of(learner: Learner) -> NetworkPolicy:
    """A copy of how the learner plays without exploring."""
    core = innermost(learner)
    view = Preprocessing.of(core.config)
    if isinstance(core, DQN):
        return NetworkPolicy([q_layers_of(core)], view=view, discrete=True)
    members = core.members if isinstance(core, Ensemble) else [core]
    per_agent = list(zip(*map(actors_of, members), strict=True))
    return NetworkPolicy(
        [own[0] for own in per_agent],
        view=view,
        spares=[list(own[1:]) for own in per_agent] if len(members) > 1 else [],
        sides=core.sides.tolist() if isinstance(core, Ensemble) else list(core.roster.sides),
    )
