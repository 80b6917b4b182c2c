"""Soft Actor-Critic (Haarnoja et al. 2018, arXiv 1812.05905) as a learner of your own.

    tennis train --learner examples/sac.py:SAC
    tennis train --learner examples/sac.py:SAC --env Pendulum-v1 --max-steps 30000 \\
        --reward-scale 0.1 --updates-per-step 0.5
    tennis study --learner examples/sac.py:SAC --vary n_steps=1,5 --seeds 3
    tennis evaluate runs/tennis-sac-seed0 --model examples/sac.py:GaussianActor

It meets `tennis_lab.Learner`, and so gets run folders, resuming, live plots, studies and reports.
Every agent plays with the same actor, and the critics see one agent at a time.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_agents import setting
from tennis_lab import EnvSpec, replayed

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class SacSettings:
    hidden: tuple[int, ...] = setting((64, 64), "Widths of every network's hidden layers.")
    lr: float = setting(2e-3, "Adam's learning rate.")
    discount: float = setting(0.97, "What a reward is worth for each step that it is delayed.")
    n_steps: int = setting(3, "Real rewards in a target before the critic's estimate takes over.")
    reward_scale: float = setting(15.0, "Multiplies rewards for learning.")
    temperature: float = setting(0.02, "The weight of the policy's entropy at first.")
    target_entropy: float = setting(-2.0, "The entropy to tune it towards, for each action.")
    soft_update: float = setting(0.02, "Share of the way that target networks move at a time.")
    batch_size: int = setting(64, "Steps in one update.")
    buffer_size: int = setting(200_000, "Steps kept for replay.")
    warmup_steps: int = setting(3000, "Steps of random play before the first update.")
    updates_per_step: float = setting(0.0625, "Updates for each step played.")


class GaussianActor(nn.Module):
    """`forward` gives the mean action, which is what is saved and scored."""

    mean: Tensor
    scale: Tensor

    def __init__(self, observation_size: int, action_size: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.trunk = helper.perceptron([observation_size, *hidden, 1])[:-1]
        self.mean_head, self.sigma_head = (nn.Linear(hidden[-1], action_size) for _ in range(2))
        # As buffers, the observations' statistics are saved with the weights.
        self.register_buffer("mean", torch.zeros(observation_size))
        self.register_buffer("scale", torch.ones(observation_size))

    def normalised(self, observations: Tensor) -> Tensor:
        return (observations - self.mean) * self.scale

    def forward(self, observations: Tensor) -> Tensor:
        return torch.tanh(self.mean_head(self.trunk(self.normalised(observations))))

    def sample(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log probabilities, corrected for the tanh (the paper's appendix C)."""
        features = self.trunk(self.normalised(observations))
        log_sigma = self.sigma_head(features).clamp(-5, 1)
        noise = torch.randn_like(log_sigma)
        drawn = self.mean_head(features) + log_sigma.exp() * noise
        log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))
        log_density = -0.5 * noise**2 - log_sigma - 0.5 * math.log(2 * math.pi)
        return drawn.tanh(), (log_density - log_slope).sum(dim=-1)


class SAC:
    Settings = SacSettings

    def __init__(self, spec: EnvSpec, settings: SacSettings, seed: int) -> None:
        if spec.discrete or len({*zip(spec.observation_sizes, spec.action_sizes, strict=True)}) > 1:
            raise ValueError("This SAC needs agents of equal sizes, with continuous actions.")
        agents, sizes = len(spec.agents), (spec.observation_sizes[0], spec.action_sizes[0])
        self.settings, self.action_size = settings, sizes[1]
        # A run seeds PyTorch's own generator, and keeps its state in each checkpoint.
        self.rng = np.random.default_rng(seed)
        self.actor = GaussianActor(*sizes, settings.hidden)
        self.critics = nn.ModuleList(helper.Critic(*sizes, settings.hidden) for _ in range(2))
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.temperature = nn.ParameterDict(
            {"log": nn.Parameter(torch.tensor(settings.temperature).log())}
        )
        policy_parameters = [*self.actor.parameters(), *self.temperature.parameters()]
        self.actor_optimiser = torch.optim.Adam(policy_parameters, settings.lr, fused=True)
        self.critic_optimiser = torch.optim.Adam(self.critics.parameters(), settings.lr, fused=True)
        shared = ("discount", "n_steps", "batch_size", "buffer_size")
        self.config = helper.Config(**{name: getattr(settings, name) for name in shared})
        self.buffer = helper.ReplayBuffer(self.config, agents, *sizes)
        self.normaliser = helper.Normaliser([range(agents)], sizes[0])
        self.steps = self.updates = 0

    def act(self, observations: Array, explore: bool = True) -> Array:
        if explore and self.steps < self.settings.warmup_steps:
            shape = (*observations.shape[:2], self.action_size)
            return self.rng.uniform(-1, 1, shape).astype(np.float32)
        return self.play(torch.from_numpy(observations), explore).numpy()

    @replayed
    @torch.no_grad()
    def play(self, observations: Tensor, explore: bool) -> Tensor:
        return self.actor.sample(observations)[0] if explore else self.actor(observations)

    def observe(self, *parts: Array) -> None:
        step = helper.Transition(*parts)
        self.buffer.add(step._replace(rewards=self.settings.reward_scale * step.rewards))
        self.normaliser.add(step.observations, step.alive)
        self.actor.mean.copy_(torch.from_numpy(self.normaliser.mean[0]))
        self.actor.scale.copy_(torch.from_numpy(self.normaliser.scale[0]))
        self.steps += len(step.rewards)

    def learn(self) -> list[dict[str, float]]:
        due = int((self.steps - self.settings.warmup_steps) * self.settings.updates_per_step)
        return [self.update() for _ in range(due - self.updates)]

    def values(self, critics: nn.ModuleList, observations: Tensor, actions: Tensor) -> Tensor:
        inputs = self.actor.normalised(observations)
        return torch.stack([critic(inputs, actions) for critic in critics])

    def update(self) -> dict[str, float]:
        self.updates += 1
        batch = self.buffer.sample(self.settings.batch_size, self.rng)
        metrics = self.descend([torch.from_numpy(part) for part in batch[:-1]])
        return {name: value.item() for name, value in metrics.items()}

    @replayed  # Tensors go in and come out, so a run can record this once and replay it.
    def descend(self, batch: list[Tensor]) -> dict[str, Tensor]:
        observations, actions, rewards, next_observations, discounts, weights = (
            part.flatten(0, 1) for part in batch
        )
        temperature = self.temperature["log"].detach().exp()

        with torch.no_grad():
            next_actions, log_probabilities = self.actor.sample(next_observations)
            next_values = self.values(self.target_critics, next_observations, next_actions)
            soft_values = next_values - temperature * log_probabilities
            targets = helper.td_target(rewards, discounts, soft_values)
        values = self.values(self.critics, observations, actions)
        loss = helper.critic_loss(values, targets, weights)
        critic_loss = helper.descend(self.critic_optimiser, loss, self.config)

        actions, log_probabilities = self.actor.sample(observations)
        values = self.values(self.critics, observations, actions).amin(dim=0)
        actor_loss = (weights * (temperature * log_probabilities - values)).mean()
        entropy = -log_probabilities.detach().mean()
        surplus = entropy - self.settings.target_entropy * self.action_size
        loss = actor_loss + self.temperature["log"] * surplus
        helper.descend(self.actor_optimiser, loss, self.config)

        pairs = zip(self.target_critics.parameters(), self.critics.parameters(), strict=True)
        for target, online in pairs:
            target.lerp_(online.detach(), self.settings.soft_update)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss.detach(), "entropy": entropy}

    def policy(self) -> nn.Module:
        return self.actor

    PARTS = (
        *("actor", "critics", "target_critics", "temperature"),
        *("actor_optimiser", "critic_optimiser", "buffer", "normaliser"),
    )

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name).state_dict() for name in self.PARTS}
        return state | {"counts": (self.steps, self.updates), "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.PARTS:
            getattr(self, name).load_state_dict(state[name])
        self.steps, self.updates = state["counts"]
        self.rng.bit_generator.state = state["rng"]
