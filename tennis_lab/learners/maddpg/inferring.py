"""Inferred policies: section 4.2 of the MADDPG paper."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_agents import Samples
from tennis_lab.graphs.engine import replayed
from tennis_lab.learners.replay_transforms import storage_of

ENTROPY_BONUS = 1e-3


def imitation_loss(outputs: Tensor, actions: Tensor, weights: Tensor, discrete: bool) -> Tensor:
    """The paper's equation 7. A continuous model is a Gaussian of fixed variance, so it has no
    entropy to gain and its likelihood is a squared error."""
    if not discrete:
        return (weights * ((outputs.tanh() - actions) ** 2).sum(dim=-1)).mean()
    logs = outputs.log_softmax(dim=-1)
    return (weights * ((ENTROPY_BONUS * logs.exp() - actions) * logs).sum(dim=-1)).mean()


class InferredPolicies:
    """A critic's target asks models of the other agents, fitted to what they were seen to do.

    Every observer sees the same actions, so one model of each agent serves all the others.
    """

    def __init__(self, agents: Any) -> None:
        config, sizes = (
            agents.config,
            zip(agents.observation_sizes, agents.action_sizes, strict=True),
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(agents.rng.integers(2**62)))
            models = [helper.Actor(*each, config.actor_hidden) for each in sizes]
        self.observers: list[int] = []  # Those whose turn it is to learn.
        self.models = nn.ModuleList(models).to(config.device)
        self.target_models = copy.deepcopy(self.models).requires_grad_(False)
        for i in agents.agents:
            scaling = agents.networks_of(i).actor.normaliser
            self.models[i].normaliser = self.target_models[i].normaliser = scaling
        self.optimiser = torch.optim.Adam(self.models.parameters(), config.actor_lr)

    def fit(self, agents: Any) -> None:
        """One step on the latest transitions, since older ones show policies that are gone."""
        stored = storage_of(agents.buffer)
        ages = np.arange(min(agents.config.batch_size, len(stored)))
        self.descend(
            agents, agents.samples_of(stored.batch((stored.added - 1 - ages) % stored.capacity))
        )

    @replayed
    def descend(self, agents: Any, samples: Samples) -> None:
        losses = []
        for i, model in enumerate(self.models):
            _, outputs = helper.through_tanh(model, samples.observations[i])
            actions, discrete = (
                samples.actions[i, :, : outputs.shape[1]],
                i in agents.roster.discrete,
            )
            losses.append(imitation_loss(outputs, actions, samples.weights[i], discrete))
        helper.descend(self.optimiser, torch.stack(losses).sum(), agents.config)
        pairs = zip(self.target_models.parameters(), self.models.parameters(), strict=True)
        for target, online in pairs:
            target.lerp_(online.detach(), agents.config.soft_update)

    @torch.no_grad()
    def believed(self, agents: Any, observations: list[Tensor], own: list[Tensor]) -> list[Tensor]:
        """The paper's equation 8: an agent knows only its own target actor."""
        return [
            own[i]
            if i in self.observers
            else agents.choose(agents.networks_of(i), model, observations[i])
            for i, model in enumerate(self.target_models)
        ]

    def parts(self) -> dict[str, Any]:
        networks = {"models": self.models, "target models": self.target_models}
        return networks | {"model optimiser": self.optimiser}
