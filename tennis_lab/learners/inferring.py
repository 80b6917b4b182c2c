"""Inferred policies: section 4.2 of the MADDPG paper."""

import copy
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_agents import Agent, Array, Samples, Update
from tennis_lab.learners.extended import Extensions
from tennis_lab.learners.replay_transforms import storage_of

ENTROPY_BONUS = 1e-3


def imitation_loss(outputs: Tensor, actions: Tensor, weights: Tensor, discrete: bool) -> Tensor:
    """The paper's equation 7. A continuous model is a Gaussian of fixed variance, so it has no
    entropy to gain and its likelihood is a squared error."""
    if not discrete:
        return (weights * ((outputs.tanh() - actions) ** 2).sum(dim=-1)).mean()
    logs = outputs.log_softmax(dim=-1)
    return (weights * ((ENTROPY_BONUS * logs.exp() - actions) * logs).sum(dim=-1)).mean()


class InferredPolicies(Extensions):
    """A critic's target asks models of the other agents, fitted to what they were seen to do.

    Every observer sees the same actions, so one model of each agent serves all the others.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        sizes = zip(self.observation_sizes, self.action_sizes, strict=True)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**62)))
            models = [helper.Actor(*each, self.config.actor_hidden) for each in sizes]
        self.observers: list[int] = []
        self.models = nn.ModuleList(models).to(self.config.device)
        self.target_models = copy.deepcopy(self.models).requires_grad_(False)
        self.model_optimiser = torch.optim.Adam(self.models.parameters(), self.config.actor_lr)

    def replay(self) -> Update:
        self.fit_models()
        return super().replay()

    def fit_models(self) -> None:
        """One step on the latest transitions, since older ones show policies that are gone."""
        stored = storage_of(self.buffer)
        ages = np.arange(min(self.config.batch_size, len(stored)))
        batch = stored.batch((stored.added - 1 - ages) % stored.capacity)
        samples, losses = self.samples_of(batch), []
        for i, model in enumerate(self.models):
            _, outputs = helper.through_tanh(model, samples.observations[i])
            losses.append(
                imitation_loss(outputs, samples.actions[i], samples.weights[i], self.discrete[i])
            )
        helper.descend(self.model_optimiser, torch.stack(losses).sum(), self.config)
        pairs = zip(self.target_models.parameters(), self.models.parameters(), strict=True)
        for target, online in pairs:
            target.lerp_(online.detach(), self.config.soft_update)

    def update_critics(self, agents: list[Agent], samples: Samples) -> tuple[Array, Array]:
        self.observers = [member for agent in agents for member in agent.members]
        return super().update_critics(agents, samples)

    @torch.no_grad()
    def next_actions(self, next_observations: list[Tensor]) -> list[Tensor]:
        """The paper's equation 8: an agent knows only its own target actor."""
        actions = super().next_actions(next_observations)
        for agent in self.agents:
            if agent not in self.observers:
                model, observations = self.target_models[agent], next_observations[agent]
                actions[agent] = self.choose(self.networks_of(agent), model, observations)
        return actions

    def _stateful_parts(self) -> dict[str, Any]:
        own = {"models": self.models, "target models": self.target_models}
        return super()._stateful_parts() | own | {"model optimiser": self.model_optimiser}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # In version 1, a model was an actor's `layers` alone.
        renamed = {
            name: {
                re.sub(r"^(\d+)\.(?=\d+\.\w+$)", r"\1.layers.", k): x
                for k, x in state[name].items()
            }
            for name in ("models", "target models")
        }
        super().load_state_dict(state | renamed)
