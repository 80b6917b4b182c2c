"""Inferred policies: section 4.2 of the MADDPG paper."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tennis_agents import Batch, Update, perceptron
from tennis_lab.learners.extended import ExtendedMADDPG
from tennis_lab.learners.replay_transforms import storage_of

ENTROPY_BONUS = 1e-3


def imitation_loss(outputs: Tensor, actions: Tensor, weights: Tensor, discrete: bool) -> Tensor:
    """The paper's equation 7. A continuous model is a Gaussian of fixed spread, so it has no
    entropy to gain and its likelihood is a squared error."""
    if not discrete:
        return (weights * ((outputs.tanh() - actions) ** 2).sum(dim=-1)).mean()
    logs = outputs.log_softmax(dim=-1)
    return (weights * ((ENTROPY_BONUS * logs.exp() - actions) * logs).sum(dim=-1)).mean()


class InferringMADDPG(ExtendedMADDPG):
    """A critic's target asks models of the other agents, fitted to what they were seen to do.

    Every observer sees the same actions, so one model of each agent serves all the others.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        sizes = zip(self.observation_sizes, self.action_sizes, strict=True)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**62)))
            models = [perceptron([seen, *self.config.actor_hidden, done]) for seen, done in sizes]
        self.models = nn.ModuleList(models).to(self.config.device)
        self.target_models = copy.deepcopy(self.models).requires_grad_(False)
        self.model_optimiser = torch.optim.Adam(self.models.parameters(), self.config.actor_lr)

    def replay(self) -> Update:
        self.fit_models()
        return self.replay_in_turns()

    def fit_models(self) -> None:
        """One step on the latest transitions, since older ones show policies that are gone."""
        stored = storage_of(self.buffer)
        ages = np.arange(min(self.config.batch_size, len(stored)))
        batch = stored.batch((stored.added - 1 - ages) % stored.capacity)
        seen = self._inputs(batch.observations)
        done, alive = self._per_agent(batch.actions, self.action_sizes), self._tensor(batch.weights)
        losses = [
            imitation_loss(model(seen[i]), done[i], alive[:, i], self.discrete[i])
            for i, model in enumerate(self.models)
        ]
        self._descend(self.model_optimiser, torch.stack(losses).sum())
        pairs = zip(self.target_models.parameters(), self.models.parameters(), strict=True)
        for target, online in pairs:
            target.lerp_(online.detach(), self.config.soft_update)

    def update(self, batch: Batch, only: slice = slice(None)) -> Update:
        self.observers = [agent for team in self.teams[only] for agent in team.members]
        return super().update(batch, only)

    def next_actions(self, next_observations: list[Tensor]) -> list[Tensor]:
        """The paper's equation 8: an agent knows only its own target actor."""
        actions = super().next_actions(next_observations)
        for agent in self.agents:
            if agent not in self.observers:
                guess = self.target_models[agent](next_observations[agent])
                actions[agent] = self.squash(self.team_of[agent], guess)
        return actions

    def _stateful_parts(self) -> dict[str, Any]:
        own = {"models": self.models, "target models": self.target_models}
        return super()._stateful_parts() | own | {"model optimiser": self.model_optimiser}
