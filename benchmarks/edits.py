"""Changes that a student might make to MADDPG. `engines.py` times them."""

from typing import Any

import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_agents import MADDPG, Agent, Samples


class OwnLayers(MADDPG):
    """Has `activation` in place of each ReLU, in actors and critics."""

    def activation(self, width: int) -> list[nn.Module]:
        raise NotImplementedError

    def make_agent(self, members: list[int], make_actor: Any, make_critic: Any) -> Agent:
        def edited(network: Any) -> nn.Module:
            layers: list[Any] = []
            for layer in network.layers:
                is_relu = isinstance(layer, nn.ReLU)
                layers += self.activation(layers[-1].out_features) if is_relu else [layer]
            network.layers = nn.Sequential(*layers)
            return network

        return super().make_agent(
            members, lambda *x: edited(make_actor(*x)), lambda *x: edited(make_critic(*x))
        )


class WithElu(OwnLayers):
    def activation(self, width: int) -> list[nn.Module]:
        return [nn.ELU()]


class WithLayerNorm(OwnLayers):
    def activation(self, width: int) -> list[nn.Module]:
        return [nn.LayerNorm(width), nn.ReLU()]


class WithLogCosh(MADDPG):
    """Another loss for the critics."""

    def update_critics(self, agents: list[Agent], samples: Samples) -> tuple[Tensor, Tensor]:
        losses, errors = torch.zeros_like(samples.rewards[:, 0]), torch.zeros_like(samples.rewards)
        next_actions = self.next_actions(list(samples.next_observations))
        for agent in agents:
            values, targets = self.values_and_targets(agent, samples, next_actions)
            error = targets - values
            loss = (error + nn.functional.softplus(-2 * error)).mean()
            losses[agent.members] = helper.descend(agent.critic_optimiser, loss, self.config)
            errors[agent.members] = error.detach()[0].view(len(agent.members), -1)
        return losses, errors.T


class WithOwnUpdate(MADDPG):
    """An overridden update, with Python state of its own: it clips rewards, and counts."""

    rounds = 0

    def update_critics(self, agents: list[Agent], samples: Samples) -> tuple[Tensor, Tensor]:
        self.rounds += 1
        clipped = samples._replace(rewards=samples.rewards.clamp(-1, 1))
        return super().update_critics(agents, clipped)
