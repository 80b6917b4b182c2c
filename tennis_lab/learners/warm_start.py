"""Beginning a run from trained weights, without destroying what they have learnt."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from tennis_lab.errors import SettingsError
from tennis_lab.learners.settings import DqnSettings, MaddpgSettings
from tennis_lab.policies.layers import CHOOSING, LEAKY_SLOPE, Layer, sizes
from tennis_lab.policies.modules import ModuleLayer, scaling_of
from tennis_lab.policies.policy import NetworkPolicy

ACTIVATIONS: dict[str, Any] = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "sigmoid": nn.Sigmoid,
}
ACTIVATIONS |= {"silu": nn.SiLU, "gelu": nn.GELU}
# A recipe's rates and noise suit random weights. A trained policy gets these shares of them.
# Adam moves every weight at its full rate however weak the gradient, so the actors' is tiny.
ACTOR_RATE_SHARE, VALUE_RATE_SHARE, NOISE_SHARE = 0.001, 0.3, 0.2
HIGHEST_ACTOR_RATE = 2.5e-6  # At 6e-6, the shipped weights lose up to half of their score.


def _digest(actors: list[list[Layer]]) -> str:
    arrays = []
    for layer in (layer for actor in actors for layer in actor):
        state = layer.network.state_dict() if isinstance(layer, ModuleLayer) else {}
        arrays += [layer.weight, layer.bias, *(each.numpy() for each in state.values())]
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:12]


class Start(NamedTuple):
    """The weights that a run begins with, and what the user called them."""

    policy: NetworkPolicy
    label: str

    @property
    def digest(self) -> str:
        return _digest(self.policy.actors)

    @property
    def make_actor(self) -> Callable[..., nn.Module] | None:
        """A factory for their own kind of network, unless settings can describe it."""
        plain = self.policy.discrete or _hidden_widths(self.policy, "relu", ("tanh", *CHOOSING))
        return None if plain else partial(_actor_like, self.policy.actors)


def _hidden_widths(policy: NetworkPolicy, activation: str, ends: Sequence[str]) -> tuple[int, ...]:
    """Widths that hold every actor, if all are perceptrons of one depth. Otherwise none."""
    widths = []
    for actor in policy.actors:
        kinds, depth = [x.kind for x in actor], sum(x.kind == "linear" for x in actor) - 1
        body = ["linear", activation] * depth + ["linear"]
        if all(kinds != [*body, *end.split()] for end in ends):
            return ()
        if any(x.slope != LEAKY_SLOPE for x in actor):
            return ()
        widths.append([len(x.weight) for x in actor if x.kind == "linear"][:-1])
    alike = len(set(map(len, widths))) == 1
    return tuple(map(max, zip(*widths, strict=True))) if alike else ()


def _weighted(actor: list[Layer]) -> list[Layer]:
    """The layers with a linear one first, to take the normaliser, and scalings as linear ones."""
    own = [Layer("linear", np.diag(x.weight), x.bias) if x.kind == "scale" else x for x in actor]
    inputs = sizes(actor)[0]
    identity = Layer("linear", np.eye(inputs, dtype=np.float32), np.zeros(inputs, np.float32))
    return own if own[0].kind == "linear" else [identity, *own]


def _actor_like(actors: list[list[Layer]], inputs: int, outputs: int, hidden: Any) -> nn.Module:
    actor = next(each for each in actors if sizes(each) == (inputs, outputs))
    if own := [layer.network for layer in actor if isinstance(layer, ModuleLayer)]:
        return copy.deepcopy(own[0]).requires_grad_(True).train()
    modules: list[nn.Module] = []
    for layer in _weighted(actor):
        if layer.kind == "linear":
            modules.append(nn.Linear(layer.shape[1], layer.shape[0]))
        elif layer.kind == "layer_norm":
            modules.append(nn.LayerNorm(layer.shape[0]))
        elif layer.kind == "leaky_relu":
            modules.append(nn.LeakyReLU(layer.slope))
        else:  # A discrete actor's logits are what enters its last tanh.
            modules.append(ACTIVATIONS.get(layer.kind, nn.Tanh)())
    return nn.Sequential(*modules)


def maddpg_settings(policy: NetworkPolicy, own: MaddpgSettings) -> dict[str, Any]:
    if policy.discrete:
        raise SettingsError("These weights are a Q-network. Start from them with a DQN recipe.")
    changes = vars(policy.preprocessing) | {"batch_norm": "none", "warmup_steps": 0}
    changes["warmup_episodes"] = 0
    changes["noise_start"] = max(NOISE_SHARE * own.noise_start, own.noise_end)
    changes["noise_decay_steps"] = max(own.noise_decay_steps, 3 * own.hold_steps)
    actor_rate = min(ACTOR_RATE_SHARE * own.actor_lr, HIGHEST_ACTOR_RATE)
    changes["actor_lr"] = max(actor_rate, own.actor_lr_end or 0)
    changes["critic_lr"] = max(VALUE_RATE_SHARE * own.critic_lr, own.critic_lr_end or 0)
    # A critic that has seen few failures cannot tell an actor how to avoid them.
    changes["ending_share"] = (
        0.0 if own.prioritised or own.heap_share else max(own.ending_share, 0.25)
    )
    changes |= {"batch_size": min(max(own.batch_size, 64), own.buffer_size), "smooth_l1": True}
    if widths := _hidden_widths(policy, "relu", ("tanh", *CHOOSING)):
        changes["actor_hidden"] = widths
    if len({_digest([actor]) for actor in policy.actors}) > 1:
        changes |= {"share_weights": False, "one_agent": False, "share_groups": None}
    return changes


def dqn_settings(policy: NetworkPolicy, own: DqnSettings) -> dict[str, Any]:
    """Dueling streams and noisy layers are saved as plain ones, and go on as those."""
    activation, last = (
        policy.actors[0][min(1, len(policy.actors[0]) - 1)].kind,
        policy.actors[0][-1],
    )
    widths = _hidden_widths(policy, activation, ("", "expectation"))
    if not (policy.discrete and widths and activation in ("relu", "leaky_relu")):
        raise SettingsError("DQN can start only from a Q-network of linear layers and ReLUs.")
    scale = policy.origin.get("settings", {}).get("reward_scale", 1.0)
    changes = vars(policy.preprocessing) | {"hidden": widths, "activation": activation}
    changes |= {"dueling": False, "noisy": False, "distributional": last.kind == "expectation"}
    changes |= {"reward_scale": scale, "warmup_steps": 0, "lr": VALUE_RATE_SHARE * own.lr}
    changes |= {
        "lr_end": None,
        "epsilon_start": max(NOISE_SHARE * own.epsilon_start, own.epsilon_end),
    }
    if last.kind == "expectation":
        low, *_, high = (last.weight[0] / scale).tolist()
        changes |= {"atoms": last.shape[1], "value_min": low, "value_max": high}
    return changes


class HeldPolicy:
    """Holds networks at the starting weights for `hold_steps`, while critics fit and the
    normaliser settles. The normaliser then stays as it is, since a change to it changes the policy.

    Each of the `copies` is a network, the numbers of its agents, and the layers that it must equal.
    """

    def __init__(
        self, learner: Any, copies: list[tuple[nn.Module, list[int], list[Layer]]]
    ) -> None:
        self.learner, self.copies, self.due = learner, copies, True
        self.normaliser, self.add = learner.normaliser, learner.normaliser.add
        self.has_own_class = any(isinstance(x, ModuleLayer) for *_, own in copies for x in own)
        self.normaliser.add = self._add
        self.restore()

    def _add(self, *arguments: Any) -> None:
        if self.learner.steps < self.learner.config.hold_steps and not self.has_own_class:
            self.add(*arguments)
            self.due = True

    def restore(self) -> None:
        if self.due or self.learner.steps <= self.learner.config.hold_steps:
            for each in self.copies:
                try:
                    self._copy(*each)
                except (ValueError, RuntimeError) as error:
                    raise SettingsError(
                        "The starting weights do not fit the network that these settings build. "
                        "Leave its widths and layers to the weights, or only widen them."
                    ) from error
        self.due = False

    @torch.no_grad()
    def _copy(self, network: Any, agents: list[int], layers: list[Layer]) -> None:
        inputs, first = sizes(layers)[0], layers[0]
        mean, scale = (x[agents[0], :inputs] for x in (self.normaliser.mean, self.normaliser.scale))
        if own := [layer.network for layer in layers if isinstance(layer, ModuleLayer)]:
            getattr(network, "network", network).load_state_dict(own[0].state_dict())
            if first.kind == "scale":
                network.normaliser.load_state_dict(
                    scaling_of(-first.bias / first.weight, first.weight).state_dict()
                )
            self.normaliser.mean[agents, :inputs] = network.normaliser.mean.cpu()
            self.normaliser.scale[agents, :inputs] = network.normaliser.scale.cpu()
            return
        first, *rest = (x for x in _weighted(layers) if x.kind in ("linear", "layer_norm"))
        # Wx + b, where x is z / scale + mean.
        first = Layer("linear", first.weight / scale, first(mean))
        modules = [x for x in network.modules() if isinstance(x, nn.Linear | nn.LayerNorm)]
        for module, layer in zip(modules, [first, *rest], strict=True):
            # Any further units start with no say in the next layer.
            weight = module.weight[: len(layer.weight)].zero_()
            weight[..., : layer.shape[-1]] = torch.from_numpy(layer.weight)
            module.bias[: len(layer.bias)] = torch.from_numpy(layer.bias)
