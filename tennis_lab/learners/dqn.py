"""DQN (Mnih et al. 2015), with each of Rainbow's improvements (Hessel et al. 2018) as a switch."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_agents import Array, Batch, Config, Normaliser, ReplayBuffer, Transition, Update
from tennis_lab.learners import q_networks
from tennis_lab.learners.contract import Metrics, mean_or_none
from tennis_lab.learners.priorities import Prioritised
from tennis_lab.learners.q_networks import NoisyLinear, QNetwork
from tennis_lab.learners.settings import DqnSettings


def project(probabilities: Tensor, rewards: Tensor, discounts: Tensor, support: Tensor) -> Tensor:
    """The distribution of reward + discount x value, on the same atoms (Bellemare et al. 2017).

    Each moved atom shares its probability between the two atoms beside it, the nearer getting more.
    """
    if (
        not (*rewards.shape, len(support))
        == (*discounts.shape, len(support))
        == probabilities.shape
    ):
        raise ValueError(
            "probabilities must be (sample, atom), and rewards and discounts (sample,)."
        )
    moved = (rewards[:, None] + discounts[:, None] * support).clamp(support[0], support[-1])
    distances = (moved[:, :, None] - support).abs() / (support[1] - support[0])
    return (probabilities[:, :, None] * (1 - distances).clamp(min=0)).sum(dim=1)


class DQN:
    """One agent with one-hot actions. Arrays are (environment, agent, feature), as for MADDPG."""

    # In place of the helper's ReplayBuffer and Normaliser.
    storage: Callable[..., ReplayBuffer] | None = None
    scaling: type[Normaliser] | None = None
    optimiser_class: type[torch.optim.Adam] | None = None
    mask: slice | None = None  # Where an observation says which actions are legal.

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        config: DqnSettings,
        seed: int = 0,
        transform_buffer: Callable[[ReplayBuffer], ReplayBuffer] = lambda buffer: buffer,
    ) -> None:
        self.config, self.choices = config, np.eye(action_size, dtype=np.float32)
        helper.check_device(config.device)
        if config.distributional and (config.value_min is None or config.value_max is None):
            raise ValueError("distributional needs value_min and value_max.")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.network = q_networks.QNetwork(observation_size, action_size, config)
        self.network.to(config.device)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimiser = (self.optimiser_class or torch.optim.Adam)(
            self.network.parameters(), config.lr, fused=True
        )
        ends = config.reward_scale * np.array([config.value_min or 0, config.value_max or 0])
        self.support = np.linspace(ends[0], ends[1], self.network.atoms, dtype=np.float32)

        self.rng = np.random.default_rng(seed)
        self.normaliser = (self.scaling or helper.Normaliser)([[0]], observation_size)
        replay = {name: getattr(config, name) for name in ("discount", "n_steps", "buffer_size")}
        storage = type(self).storage or helper.ReplayBuffer
        buffer = storage(Config(**replay, batch_size=1), 1, observation_size, action_size)
        self.buffer = transform_buffer(
            Prioritised(buffer, config) if config.prioritised else buffer
        )
        self.steps = self.updates = 0
        self._beginning: Array | slice = slice(None)
        self._values: list[Array] = []
        self._first_values: list[Array] = []

    @property
    def epsilon(self) -> float:
        """The chance of a random action."""
        config = self.config
        if self.steps < config.warmup_steps:
            return 1.0
        progress = min((self.steps - config.warmup_steps) / config.epsilon_decay_steps, 1)
        falling = config.epsilon_start + progress * (config.epsilon_end - config.epsilon_start)
        return 0.0 if config.noisy else falling

    @property
    def learning_rate(self) -> float:
        config = self.config
        if config.lr_end is None:
            return config.lr
        return config.lr + min(self.steps / config.lr_decay_steps, 1) * (config.lr_end - config.lr)

    def act(self, observations: Array, explore: bool = True) -> Array:
        if explore and self.config.noisy:
            self.draw_noise(self.network)
        values = self.action_values(observations, explore) + self.penalties(observations)
        choices = values.argmax(axis=1)
        if explore:
            self._values.append(values.max(axis=1))
            self._first_values.append(self._values[-1][self._beginning])
            draws = self.rng.random((2, len(choices)))
            anything = (draws[1] * len(self.choices)).astype(int)
            if self.mask:
                anything = (self.rng.random(values.shape) + self.penalties(observations)).argmax(
                    axis=1
                )
            choices = np.where(draws[0] < self.epsilon, anything, choices)
        return self.choices[choices, None]

    def penalties(self, observations: Array) -> Array:
        """As (sample, action): minus infinity for an illegal action, and otherwise 0."""
        if self.mask is None:
            return np.zeros((len(observations), len(self.choices)), np.float32)
        return np.where(observations[:, 0, self.mask] > 0.5, 0, -np.inf).astype(np.float32)

    @torch.no_grad()
    def action_values(self, observations: Array, noisy: bool = False) -> Array:
        """Q, as (environment, action), in units of scaled reward."""
        outputs = self.network.train(noisy and self.config.noisy)(self._inputs(observations))
        return self._expected(outputs).numpy(force=True)

    def noise_for(self, count: int) -> Array:
        draws = self.rng.standard_normal(count, np.float32)
        return np.copysign(np.sqrt(np.abs(draws)), draws)

    def draw_noise(self, network: QNetwork) -> None:
        for layer in network.modules():
            for noise in layer.buffers() if isinstance(layer, NoisyLinear) else ():
                noise.copy_(torch.from_numpy(self.noise_for(len(noise))))

    def observe(self, *parts: Array) -> None:
        """Remember one step, given as the parts of a `Transition`."""
        step = Transition(*parts)
        self.buffer.add(step._replace(rewards=step.rewards * np.float32(self.config.reward_scale)))
        if self.config.normalise_observations:
            self.normaliser.add(step.observations)
        self._beginning = (step.terminated | step.truncated)[:, 0]
        self.steps += len(step.rewards)

    def abandon_episodes(self) -> None:
        self._beginning = slice(None)
        self.buffer.abandon_episodes()

    def learn(self) -> list[Update]:
        """Make the updates that the steps so far have earned."""
        config, results = self.config, []
        steps_since_warmup = self.steps - max(config.warmup_steps, config.batch_size)
        while self.updates + 1 <= steps_since_warmup * config.updates_per_step:
            batch = self.buffer.sample(config.batch_size, self.rng)
            results.append(self.update(batch))
            self.buffer.report_errors(batch.rows, results[-1].td_errors)
        return results

    def update(self, batch: Batch) -> Update:
        self.updates += 1
        if self.config.noisy:
            self.draw_noise(self.network)
            self.draw_noise(self.target)
        loss, td_errors = self.descend(batch)
        if self.config.target_update == "soft":
            self.move_target(self.config.soft_update)
        elif self.updates % self.config.copy_every == 0:
            self.move_target(1.0)
        return Update(np.array([loss]), None, td_errors)

    def descend(self, batch: Batch) -> tuple[float, Array]:
        """Take one step down the loss. Returns it, and each target less its value."""
        config, samples = self.config, torch.arange(len(batch.rows))
        rewards, discounts, weights = (
            self._tensor(each[:, 0]) for each in (batch.rewards, batch.discounts, batch.weights)
        )
        self.network.train()
        with torch.no_grad():
            after = self._inputs(batch.next_observations)
            next_outputs = self.target(after)
            # Double Q-learning (van Hasselt et al. 2016): one network chooses, the other judges.
            chooser = self._expected(self.network(after) if config.double else next_outputs)
            best = (chooser + self._tensor(self.penalties(batch.next_observations))).argmax(dim=1)
            next_outputs = next_outputs[samples, best]
        taken = self._tensor(batch.actions[:, 0].argmax(axis=1))
        outputs = self.network(self._inputs(batch.observations))[samples, taken]
        if config.distributional:
            support = self._tensor(self.support)
            wanted = project(next_outputs.softmax(dim=1), rewards, discounts, support)
            loss = -(weights * (wanted * outputs.log_softmax(dim=1)).sum(dim=1)).mean()
            targets = wanted @ support
        else:
            targets = helper.td_target(rewards, discounts, next_outputs.T)
            loss = helper.critic_loss(outputs.T, targets, weights, config.smooth_l1)

        self.optimiser.zero_grad()
        loss.backward()
        if config.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), config.max_gradient_norm)
        self.optimiser.param_groups[0]["lr"] = self.learning_rate
        self.optimiser.step()
        return loss.item(), (targets - self._expected(outputs)).numpy(force=True)[:, None]

    @torch.no_grad()
    def move_target(self, share: float) -> None:
        for target, online in zip(self.target.parameters(), self.network.parameters(), strict=True):
            target.lerp_(online, share)

    def _expected(self, outputs: Tensor) -> Tensor:
        if not self.config.distributional:
            return outputs[..., 0]
        return outputs.softmax(dim=-1) @ self._tensor(self.support)

    def _inputs(self, observations: Array) -> Tensor:
        return self._tensor(self.normaliser(observations)[:, 0])

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.config.device)

    def metrics(self) -> Metrics:
        """Of the play since this was last called."""
        scale = self.config.reward_scale
        metrics: Metrics = {
            "epsilon": round(self.epsilon, 6),
            "loss": None,
            "q_start": mean_or_none(np.concatenate([[], *self._first_values]) / scale),
            "q_mean": mean_or_none(np.concatenate([[], *self._values]) / scale),
            "buffer_size": len(self.buffer),
        }
        self._values, self._first_values = [], []
        for name, layer in self.network.named_modules():
            if isinstance(layer, NoisyLinear):
                stream, _, place = name.partition(".")
                number = int(place) // 2 + 1 if place.isdecimal() else 1
                metrics[f"noise_{stream}_{number}"] = mean_or_none(
                    layer.weight_spread.abs().numpy(force=True)
                )
        return metrics

    _PARTS = ("network", "target", "optimiser", "buffer", "normaliser")

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name).state_dict() for name in self._PARTS}
        beginning = None if isinstance(self._beginning, slice) else self._beginning.tolist()
        counts = {"steps": self.steps, "updates": self.updates, "beginning": beginning}
        return state | counts | {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._PARTS:
            # An optimiser keeps the tensors that it is given, so it gets its own.
            own = copy.deepcopy(state[name]) if name == "optimiser" else state[name]
            getattr(self, name).load_state_dict(own)
        self.steps, self.updates = state["steps"], state["updates"]
        self._beginning = np.array(state["beginning"]) if state["beginning"] else slice(None)
        self.rng.bit_generator.state = state["rng"]
