"""Actors and critics in the shapes, and with the initial weights, of the published solutions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_lab.learners.settings import MaddpgSettings


class TwoPartCritic(nn.Module):
    """A critic whose observations pass through some layers before the actions join them."""

    def __init__(self, early: nn.Sequential, layers: nn.Sequential) -> None:
        super().__init__()
        self.early, self.layers = early, layers

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return helper.Critic.forward(self, self.early(observations), actions)  # type: ignore[arg-type]


@torch.no_grad()
def _initialise(network: nn.Module, settings: MaddpgSettings) -> None:
    linears = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    for layer in linears:
        if settings.initial_weights == "orthogonal":
            nn.init.orthogonal_(layer.weight, settings.orthogonal_scale)
            layer.bias.zero_()
        elif settings.initial_weights == "xavier":
            nn.init.xavier_uniform_(layer.weight)
            layer.bias.zero_()
        elif settings.initial_weights == "fan-out" and layer is not linears[-1]:
            layer.weight.uniform_(-(layer.out_features**-0.5), layer.out_features**-0.5)


def _before_activations(norm: Callable[[int], nn.Module], chain: nn.Sequential) -> nn.Sequential:
    layers: list[nn.Module] = []
    for layer in chain:
        previous = layers[-1] if layers else None
        if isinstance(previous, nn.Linear | nn.BatchNorm1d) and not list(layer.parameters()):
            layers.append(norm(len(previous.weight)))
        layers.append(layer)
    return nn.Sequential(*layers)


def make_actor(
    settings: MaddpgSettings, inputs: int, actions: int, hidden: Sequence[int]
) -> nn.Module:
    actor = helper.Actor(inputs, actions, hidden)
    if settings.batch_norm == "all":
        actor.layers = _before_activations(nn.BatchNorm1d, actor.layers)
    if settings.batch_norm != "none":
        actor.layers = nn.Sequential(nn.BatchNorm1d(inputs), *actor.layers)
    _initialise(actor, settings)
    return actor


def make_critic(
    settings: MaddpgSettings, inputs: int, actions: int, hidden: Sequence[int]
) -> nn.Module:
    early: list[nn.Module] = [nn.BatchNorm1d(inputs)] if settings.batch_norm != "none" else []
    first_norm = [nn.BatchNorm1d(hidden[0])] if settings.batch_norm == "all" else []
    if settings.late_actions:
        with torch.random.fork_rng(devices=[]):
            activation = list(helper.perceptron([1, 1, 1]))[1:-1]  # Whichever the helper uses.
        early += [nn.Linear(inputs, hidden[0]), *first_norm, *activation]
        rest = helper.perceptron([hidden[0] + actions, *hidden[1:], 1])
        critic: Any = TwoPartCritic(nn.Sequential(*early), rest)
    else:
        critic = helper.Critic(inputs, actions, hidden)
        if early:
            first, *others = critic.layers
            rest = nn.Sequential(first, *first_norm, *others)
            critic = TwoPartCritic(nn.Sequential(*early), rest)
    if settings.layer_norm:
        critic.layers = _before_activations(nn.LayerNorm, critic.layers)
    _initialise(critic, settings)
    return critic
