"""From a learner's networks to a policy: a copy of each actor, with its normalisation folded in."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn

from tennis_lab.learners.dqn import DQN
from tennis_lab.policies.layers import Array, Layer, fold_scales, sizes, through
from tennis_lab.policies.modules import layers_of
from tennis_lab.policies.tracing import traced


def _normalising(learner: Any, agent: int, size: int | None) -> Layer:
    mean, scale = learner.normaliser.mean[agent, :size], learner.normaliser.scale[agent, :size]
    return Layer("scale", scale.copy(), -mean * scale)


def actors_of(learner: Any) -> list[list[Layer]]:
    """For each agent of an extended MADDPG."""
    actors, choosing = {}, Layer("softmax" if learner.config.soft_actions else "one_hot")
    for agent in learner.networks:
        first = agent.members[0]
        size, discrete = learner.observation_sizes[first], bool(learner.discrete[first])
        layers = layers_of(agent.actor, size, discrete, tuple(learner.config.actor_hidden))
        for number in agent.members:
            chain = [_normalising(learner, number, size), *layers, *[choosing] * discrete]
            actors[number] = fold_scales(chain)
    return [actors[number] for number in learner.agents]


class RawCritic(nn.Module):
    """A critic of one input: the raw observations that it sees, then their agents' actions."""

    def __init__(self, critic: nn.Module, mean: Array, scale: Array, reward_scale: float) -> None:
        super().__init__()
        self.critic, self.reward_scale = critic, reward_scale
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("scale", torch.tensor(scale))

    def forward(self, inputs: Tensor) -> Tensor:
        observed = self.get_buffer("mean").numel()
        observations = (inputs[:, :observed] - self.get_buffer("mean")) * self.get_buffer("scale")
        return self.critic(observations, inputs[:, observed:]).reshape(-1, 1) / self.reward_scale


@torch.no_grad()
def critic_of(learner: Any, agent: int) -> tuple[nn.Module, int]:
    """An agent's first critic, in the game's own rewards, as a plain stack where it is one."""
    seen, critic = learner.seen_by[agent], learner.networks_of(agent).critics[0]
    mean, scale = (
        np.concatenate([each[i, : learner.observation_sizes[i]] for i in seen])
        for each in (learner.normaliser.mean, learner.normaliser.scale)
    )
    whole = RawCritic(copy.deepcopy(critic).cpu(), mean, scale, learner.config.reward_scale).eval()
    inputs = len(mean) + sum(learner.action_sizes[i] for i in seen)
    stack: Any = copy.deepcopy(getattr(whole.critic, "layers", None))
    ends: list[Any] = [stack[0], stack[-1]] if isinstance(stack, nn.Sequential) else [None]
    if not all(type(x) is nn.Linear and x.bias is not None for x in ends):
        return whole, inputs
    first, last = ends
    if first.in_features != inputs:
        return whole, inputs
    first.weight[:, : len(mean)] *= torch.tensor(scale)
    first.bias -= first.weight[:, : len(mean)] @ torch.tensor(mean)
    for parameter in last.parameters():
        parameter /= whole.reward_scale
    trial = 3 * torch.arange(8.0 * inputs).square().sin().view(8, -1)
    return stack if torch.allclose(stack(trial), whole(trial), 1e-3, 1e-4) else whole, inputs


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
