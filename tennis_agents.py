"""MADDPG: actors that each see only their own observation, trained by critics that see everything.

Lowe et al. 2017, "Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments"
(arXiv 1706.02275). Twin critics, delayed actors and target smoothing turn it into MATD3
(Ackermann et al. 2019, arXiv 1910.01465). This file needs only PyTorch and NumPy: copy it freely.

    agents = MADDPG(observation_sizes=[24, 24], action_sizes=[2, 2])
    actions = agents.act(observations)
    ...                                        # step the game
    agents.observe(observations, actions, rewards, next_observations, terminated, truncated)
    agents.learn()

Arrays are laid out (environment, agent, feature), padded with zeros to the widest agent. With one
environment the first axis may be left out. Actions lie in [-1, 1]. A step is one transition of one
environment, so a call with 16 environments counts as 16 steps.

With the paper open, start at `MADDPG.update`, its Algorithm 1. Its mu is `Actor`, Q is `Critic`, D
is `ReplayBuffer`, x is all the observations, gamma is `discount` and tau is `soft_update`.
Everything below the class `MADDPG` can wait for a second reading.
"""

import copy
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.optim import Adam

Array = NDArray[Any]


def setting(default: Any, meaning: str) -> Any:
    """A dataclass field that carries its own line of help."""
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Config:
    """Every choice that the learner makes. The defaults are classic MADDPG, sized for Tennis."""

    actor_hidden: tuple[int, ...] = setting((64, 64), "Widths of the actor's hidden layers.")
    critic_hidden: tuple[int, ...] = setting((64, 64), "Widths of the critic's hidden layers.")
    share_weights: bool = setting(False, "One actor and one critic serve all the agents.")
    centralised_critic: bool = setting(True, "A critic sees every agent, not only its own.")
    twin_critics: bool = setting(False, "Learn two critics and trust the lower one.")
    normalise_observations: bool = setting(True, "Scale inputs by their running statistics.")

    discount: float = setting(0.96, "What a reward is worth for each step that it is delayed.")
    n_steps: int = setting(1, "Real rewards in a target before the critic's estimate takes over.")
    reward_scale: float = setting(15.0, "Multiplies rewards for learning. Scores are untouched.")
    target_noise: float = setting(0.0, "Sigma of the noise that smooths target actions.")
    target_noise_limit: float = setting(0.5, "Largest size of that noise.")
    other_actions: Literal["buffer", "policy"] = setting(
        "buffer", "Where an actor's update takes the other agents' actions from."
    )
    smooth_l1: bool = setting(False, "A critic's loss is smooth L1, not squared error.")
    action_penalty: float = setting(2e-3, "Cost of the squared output before tanh.")

    actor_lr: float = setting(1e-3, "Adam's learning rate for actors.")
    critic_lr: float = setting(3e-3, "Adam's learning rate for critics.")
    max_gradient_norm: float | None = setting(None, "Gradients are clipped to this norm.")
    soft_update: float = setting(0.02, "Share of the way that target networks move at a time.")
    actor_delay: int = setting(1, "Critic updates for each update of actors and targets.")

    batch_size: int = setting(128, "Transitions in one update.")
    buffer_size: int = setting(200_000, "Transitions kept for replay.")
    warmup_steps: int = setting(3000, "Steps of random play before the first update.")
    updates_per_step: float = setting(0.0625, "Updates for each step played.")

    noise: Literal["ou", "gaussian"] = setting("ou", "The kind of exploration noise.")
    noise_start: float = setting(0.5, "The noise's sigma when the warm-up ends.")
    noise_end: float = setting(0.01, "The noise's sigma once it has decayed.")
    noise_decay_steps: int = setting(40_000, "Steps over which sigma falls in a straight line.")
    ou_theta: float = setting(0.15, "How fast Ornstein-Uhlenbeck noise returns to zero.")

    device: str = setting("cpu", "Where the networks live: cpu, cuda or cuda:N.")

    def __post_init__(self) -> None:
        check_config(self)

    def noise_at(self, steps: int) -> float:
        """The exploration noise's sigma after this many steps."""
        progress = min(max(steps - self.warmup_steps, 0) / self.noise_decay_steps, 1)
        return self.noise_start + progress * (self.noise_end - self.noise_start)


# Networks. Any nn.Module with the same `forward` arguments can take the place of either.


class Actor(nn.Module):
    """The policy: one agent's observation in, its action out."""

    def __init__(self, observation_size: int, action_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.layers = perceptron([observation_size, *hidden, action_size])

    def forward(self, observations: Tensor) -> Tensor:
        return torch.tanh(self.layers(observations))


class Critic(nn.Module):
    """Q: the discounted reward that one agent can expect after these observations and actions."""

    def __init__(self, observation_size: int, action_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.layers = perceptron([observation_size + action_size, *hidden, 1])

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.layers(torch.cat([observations, actions], dim=-1)).squeeze(-1)


def perceptron(sizes: Sequence[int]) -> nn.Sequential:
    """Linear layers with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    # A small last layer starts actions and values near zero (Lillicrap et al. 2015, section 7).
    last = nn.Linear(sizes[-2], sizes[-1])
    for parameter in last.parameters():
        nn.init.uniform_(parameter, -3e-3, 3e-3)
    return nn.Sequential(*layers, last)


# Exploration


class OUNoise:
    """Ornstein-Uhlenbeck noise: each draw nudges the last, so a push lasts for several steps.

    A `theta` of 1 forgets the last at once, which is plain Gaussian noise.
    """

    def __init__(self, rng: np.random.Generator, theta: float = 0.15) -> None:
        self.rng, self.theta = rng, theta
        self.value: Array = np.zeros(0, np.float32)

    def draw(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def sample(self, shape: tuple[int, ...], sigma: float) -> Array:
        if self.value.shape != shape:
            self.value = np.zeros(shape, np.float32)
        self.value = (1 - self.theta) * self.value + sigma * self.draw(shape)
        return self.value.copy()

    def reset(self, ended: Array | slice) -> None:
        """Forget the past of the environments whose episodes have ended."""
        if isinstance(ended, slice) or len(self.value) == len(ended):
            self.value[ended] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"value": torch.tensor(self.value)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.value = state["value"].numpy().copy()


# Replay


class Transition(NamedTuple):
    """One step of every environment. Every array starts (environment, agent)."""

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminated: Array  # The game is over for this agent.
    truncated: Array  # A time limit cut it short.
    alive: Array  # The agent took part in this step.

    def ended(self) -> Array:
        """For each environment, whether its last agent has finished."""
        return np.logical_and.reduce(self.terminated | self.truncated | ~self.alive, axis=1)


class Batch(NamedTuple):
    """Transitions of up to n steps each. Every array starts (sample, agent)."""

    observations: Array
    actions: Array
    rewards: Array  # The discounted sum over those steps.
    next_observations: Array  # After those steps.
    discounts: Array  # What the value there counts for: discount ** steps, or 0 after an ending.
    weights: Array  # What the sample counts for in a loss: 0 for an agent that was out of the game.
    rows: Array  # (sample,): where each lies in the buffer.


class ReplayBuffer:
    """The latest transitions, in arrays that are allocated once."""

    def __init__(self, config: Config, agents: int, observation_size: int, action_size: int):
        self.config, self.capacity = config, config.buffer_size
        shapes = {
            "observations": (agents, observation_size),
            "actions": (agents, action_size),
            "rewards": (agents,),
            "next_observations": (agents, observation_size),
            "discounts": (agents,),
            "weights": (agents,),
        }
        self.columns = {
            name: np.zeros((self.capacity, *shape), np.float32) for name, shape in shapes.items()
        }
        self.added = 0
        self.open_rows = np.zeros(0, np.int64)  # For n-step returns: see `extend_returns`.

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, step: Transition) -> None:
        envs = len(step.rewards)
        if len(self.open_rows) != envs:
            check_capacity(self.config, envs)
            self.open_rows = np.zeros(envs, np.int64)
        self._write(step)
        self.added += envs

    def _write(self, step: Transition) -> None:
        # Truncation leaves the discount alone: the game would have gone on, so its value counts.
        discounts = self.config.discount * ~step.terminated
        extend_returns(self, step, discounts)
        rows = (self.added + np.arange(len(step.rewards))) % self.capacity
        values = step._asdict() | {"discounts": discounts, "weights": step.alive}
        for name, column in self.columns.items():
            column[rows] = values[name]

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self.batch((len(self) * rng.random(size)).astype(np.int64))

    def batch(self, rows: Array) -> Batch:
        return Batch._make([*(column.take(rows, 0) for column in self.columns.values()), rows])

    def report_errors(self, rows: Array, td_errors: Array) -> None:
        """Hear how wrong the critics were on these rows. Uniform replay has no use for it."""

    def abandon_episodes(self) -> None:
        self.open_rows[:] = 0

    def state_dict(self) -> dict[str, Any]:
        filled = {name: torch.tensor(column[: len(self)]) for name, column in self.columns.items()}
        return {"columns": filled, "added": self.added, "growing": self.open_rows.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self.open_rows = state["added"], np.array(state["growing"], np.int64)
        for name, values in state["columns"].items():
            self.columns[name][: len(self)] = values.numpy()


# One agent's networks


class Agent(nn.Module):
    """An actor, its critic or twin critics, and a slowly moving target copy of each.

    `members` holds the agent's number. With shared weights it holds several numbers.
    """

    def __init__(
        self,
        members: list[int],
        actor: nn.Module,
        critics: Sequence[nn.Module],
        config: Config,
        optimiser: type[Adam] = Adam,
    ) -> None:
        super().__init__()
        self.members = members
        self.actor, self.critics = actor, nn.ModuleList(critics)
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.to(config.device)
        self.actor_optimiser = optimiser(actor.parameters(), config.actor_lr, fused=True)
        self.critic_optimiser = optimiser(self.critics.parameters(), config.critic_lr, fused=True)

    def rows(self, per_agent: Sequence[Tensor]) -> Tensor:
        """This agent's entry. With shared weights, each member's samples in turn."""
        return torch.cat([per_agent[member] for member in self.members])

    @torch.no_grad()
    def move_targets(self, share: float) -> None:
        online: list[Tensor] = [*self.actor.parameters(), *self.critics.parameters()]
        targets: list[Tensor] = [*self.target_actor.parameters(), *self.target_critics.parameters()]
        torch._foreach_lerp_(targets, online, share)  # Each target += share * (online - target).


# MADDPG


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """y in the paper's equation 6. `next_values` has a row for each twin, and the lower counts."""
    check_shapes(rewards=rewards.shape, discounts=discounts.shape, values=next_values.shape[1:])
    return rewards + discounts * next_values.amin(dim=0)


def critic_loss(values: Tensor, targets: Tensor, weights: Tensor, smooth: bool = False) -> Tensor:
    """The paper's equation 6, averaged over twin critics. Smooth L1 grows only linearly past 1."""
    check_shapes(targets=targets.shape, weights=weights.shape, values=values.shape[1:])
    if smooth:
        costs = nn.functional.smooth_l1_loss(values, targets.expand_as(values), reduction="none")
    else:
        costs = (values - targets) ** 2
    return (weights * costs).mean()


def actor_loss(values: Tensor, before_tanh: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """Descending this follows the paper's equation 5. The penalty keeps tanh off its flat ends."""
    check_shapes(values=values.shape, weights=weights.shape, actions=before_tanh.shape[:-1])
    return (weights * (penalty * (before_tanh**2).mean(dim=-1) - values)).mean()


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, config: Config) -> float:
    """One step of gradient descent, on this optimiser's parameters alone. Returns the loss."""
    parameters = [p for group in optimiser.param_groups for p in group["params"] if p.requires_grad]
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = None if gradient is None else gradient.contiguous()
    if config.max_gradient_norm:
        nn.utils.clip_grad_norm_(parameters, config.max_gradient_norm)
    quick_step(optimiser)
    return loss.item()


class Samples(NamedTuple):
    """A `Batch` as the networks take it: for each agent, a tensor with a row for each sample."""

    observations: list[Tensor]
    actions: list[Tensor]
    rewards: list[Tensor]
    next_observations: list[Tensor]
    discounts: list[Tensor]
    weights: list[Tensor]


class Update(NamedTuple):
    """What one update found."""

    critic_losses: Array  # (agent,)
    actor_losses: Array | None  # (agent,), or None when the actors' update was delayed.
    td_errors: Array  # (sample, agent): the target less the first critic's value.


class MADDPG:
    """All the agents of one game, their replay buffer, and the rule by which they learn.

    Agents are known by number. Those in one of the `groups` share weights, and the `local` ones
    have critics that see only their own agent, which is DDPG.
    """

    optimiser_class: type[Adam] | None = None  # A subclass may name another, such as AdamW.

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Config | None = None,
        seed: int = 0,
        *,
        groups: Sequence[Sequence[int]] = (),
        local: Collection[int] = (),
        make_actor: Callable[[int, int, Sequence[int]], nn.Module] = Actor,
        make_critic: Callable[[int, int, Sequence[int]], nn.Module] = Critic,
        make_buffer: Callable[[Config, int, int, int], ReplayBuffer] = ReplayBuffer,
        make_noise: Callable[[np.random.Generator], OUNoise] | None = None,
    ) -> None:
        self.config = config = config or Config()
        self.observation_sizes, self.action_sizes = list(observation_sizes), list(action_sizes)
        self.agents = list(range(len(observation_sizes)))
        check_device(config.device)
        groups, self.seen_by = arrange_agents(self, groups, local)

        def make_agent(members: list[int]) -> Agent:
            own, seen = members[0], self.seen_by[members[0]]
            actor = make_actor(observation_sizes[own], action_sizes[own], config.actor_hidden)
            inputs = sum(observation_sizes[i] for i in seen), sum(action_sizes[i] for i in seen)
            count = 2 if config.twin_critics else 1
            critics = [make_critic(*inputs, config.critic_hidden) for _ in range(count)]
            return Agent(members, actor, critics, config, self.optimiser_class or Adam)

        with torch.random.fork_rng(devices=[]):  # The caller's random state is left as it was.
            torch.default_generator.manual_seed(seed)
            self.networks = [make_agent(list(members)) for members in groups]

        self.rng = np.random.default_rng(seed)
        theta = config.ou_theta if config.noise == "ou" else 1.0
        self.noise = make_noise(self.rng) if make_noise else OUNoise(self.rng, theta)
        self.normaliser = Normaliser(groups, max(observation_sizes))
        self.buffer = make_buffer(
            config, len(self.agents), max(observation_sizes), max(action_sizes)
        )
        self.action_mask = np.arange(max(action_sizes)) < np.array(action_sizes)[:, None]
        self.steps = self.updates = 0

    # The paper's Algorithm 1

    def update(self, batch: Batch, only: slice = slice(None)) -> Update:
        """Learn from one batch, for all agents or `only` some: critics, actors, then targets."""
        self.updates += 1
        agents, samples = self.networks[only], self.samples_of(batch)
        critic_losses, td_errors = self.update_critics(agents, samples)
        if self.updates % self.config.actor_delay:
            return Update(critic_losses, None, td_errors)
        actor_losses = self.update_actors(agents, samples)
        self.update_targets(agents)
        return Update(critic_losses, actor_losses, td_errors)

    def update_critics(self, agents: list[Agent], samples: Samples) -> tuple[Array, Array]:
        """Equation 6: each critic moves towards the reward plus the value of what follows."""
        losses = np.zeros(len(self.agents))
        td_errors = np.zeros((len(self.agents), len(samples.rewards[0])), np.float32)
        next_actions = self.next_actions(samples.next_observations)
        for agent in agents:
            values, targets = self.values_and_targets(agent, samples, next_actions)
            loss = critic_loss(values, targets, agent.rows(samples.weights), self.config.smooth_l1)
            losses[agent.members] = descend(agent.critic_optimiser, loss, self.config)
            errors = (targets - values.detach()[0]).numpy(force=True)
            td_errors[agent.members] = errors.reshape(len(agent.members), -1)
        return losses, td_errors.T

    def update_actors(self, agents: list[Agent], samples: Samples) -> Array:
        """Equation 5: each actor changes its own action alone, the way that its critic prefers."""
        losses = np.zeros(len(self.agents))
        observations, actions = samples.observations, samples.actions
        if self.config.other_actions == "policy":
            actions = self.all_actions(observations)
        for agent in agents:
            own_observations = agent.rows(observations)
            own_actions, before_tanh = through_tanh(
                self.choose, agent, agent.actor, own_observations
            )
            all_observations, all_actions = self.critic_inputs(agent, observations, actions)
            others_actions = all_actions[:, own_actions.shape[1] :]  # Its own came first.
            all_actions = torch.cat([own_actions, others_actions], dim=1)
            values = agent.critics[0](all_observations, all_actions).flatten()
            weights = agent.rows(samples.weights)
            loss = actor_loss(values, before_tanh, weights, self.config.action_penalty)
            losses[agent.members] = descend(agent.actor_optimiser, loss, self.config)
        return losses

    def update_targets(self, agents: list[Agent]) -> None:
        """Each target network moves the share tau of the way to the network that it follows."""
        for agent in agents:
            agent.move_targets(self.config.soft_update)

    def critic_inputs(
        self, agent: Agent, observations: list[Tensor], actions: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The paper's one idea: a critic is given everyone's observations and actions."""
        orders = [self.seen_by[member] for member in agent.members]  # Its own agent comes first.
        all_observations = [torch.cat([observations[i] for i in order], dim=1) for order in orders]
        all_actions = [torch.cat([actions[i] for i in order], dim=1) for order in orders]
        return torch.cat(all_observations), torch.cat(all_actions)

    def values_and_targets(
        self, agent: Agent, samples: Samples, next_actions: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Q and y in equation 6: what the agent's critics expect, and what they should."""
        with torch.no_grad():
            after = self.critic_inputs(agent, samples.next_observations, next_actions)
            next_values = torch.stack([critic(*after).flatten() for critic in agent.target_critics])
            rewards, discounts = agent.rows(samples.rewards), agent.rows(samples.discounts)
            targets = td_target(rewards, discounts, next_values)
        now = self.critic_inputs(agent, samples.observations, samples.actions)
        return torch.stack([critic(*now).flatten() for critic in agent.critics]), targets

    def next_actions(self, next_observations: list[Tensor]) -> list[Tensor]:
        """What each agent is expected to do next: a' in equation 6."""
        actions = self.all_actions(next_observations, target=True)
        if self.config.target_noise == 0:
            return actions
        noise = self._per_agent(self.smoothing_noise(len(actions[0])), self.action_sizes)
        return [(action + extra).clamp(-1, 1) for action, extra in zip(actions, noise, strict=True)]

    def smoothing_noise(self, samples: int) -> Array:
        """Blurs target actions, so that an actor cannot exploit a narrow spike in its critic."""
        draws = self.rng.standard_normal((samples, *self.action_mask.shape), dtype=np.float32)
        limit = self.config.target_noise_limit
        return (self.config.target_noise * draws).clip(-limit, limit)

    # Acting

    def act(self, observations: ArrayLike, explore: bool = True) -> Array:
        """Each agent's action, from its own observation alone."""
        given = np.asarray(observations, np.float32)
        if given.shape[-2:] != self.normaliser.mean.shape:
            expected = self.normaliser.mean.shape
            raise ValueError(f"Observations must end in shape {expected}, not {given.shape}.")
        batched = given.reshape(-1, *given.shape[-2:])
        actions = self.exploring_actions(batched) if explore else self.greedy_actions(batched)
        return self.playable(actions).reshape(*given.shape[:-1], -1)

    def exploring_actions(self, observations: Array) -> Array:
        if self.warming_up:
            return self.random_actions((len(observations), *self.action_mask.shape))
        return self.add_noise(self.greedy_actions(observations))

    def greedy_actions(self, observations: Array) -> Array:
        for agent in self.networks:
            agent.actor.eval()  # In play, dropout is off and batch norm uses running statistics.
        actions = np.zeros((len(observations), *self.action_mask.shape), np.float32)
        for number, own in enumerate(self.all_actions(self._inputs(observations))):
            actions[:, number, : self.action_sizes[number]] = own.numpy(force=True)
        for agent in self.networks:
            agent.actor.train()
        return actions

    @property
    def warming_up(self) -> bool:
        return self.steps < self.config.warmup_steps

    @property
    def noise_level(self) -> float:
        """The exploration noise's present sigma."""
        return self.config.noise_at(self.steps)

    def random_actions(self, shape: tuple[int, ...]) -> Array:
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def add_noise(self, actions: Array) -> Array:
        return actions + self.noise.sample(actions.shape, self.noise_level)

    def playable(self, actions: Array) -> Array:
        """The actions within their bounds, and their padding at zero."""
        return actions.clip(-1, 1) * self.action_mask

    @torch.no_grad()
    def all_actions(self, observations: list[Tensor], target: bool = False) -> list[Tensor]:
        """Every agent's action, from its actor or from its target actor."""
        actions: dict[int, Tensor] = {}
        for agent in self.networks:
            actor = agent.target_actor if target else agent.actor
            own_actions = self.choose(agent, actor, agent.rows(observations))
            actions.update(zip(agent.members, own_actions.chunk(len(agent.members)), strict=True))
        return [actions[number] for number in self.agents]

    def choose(self, agent: Agent, actor: nn.Module, observations: Tensor) -> Tensor:
        """mu(o): the actions that the actor's `forward` gives."""
        if getattr(self.squash, "__qualname__", "") == "MADDPG.squash":
            return actor(observations)
        return self.squash(agent, through_tanh(actor, observations)[1])

    def squash(self, team: Agent, outputs: Tensor) -> Tensor:
        """A subclass may override this to replace the actors' tanh. Otherwise it is not called."""
        return outputs.tanh()

    # Remembering and replaying

    def observe(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        alive: ArrayLike | None = None,
    ) -> None:
        """Remember one step. `Transition` says what its parts mean."""
        scaled = self.config.reward_scale * np.asarray(rewards, np.float32)
        parts = observations, actions, scaled, next_observations, terminated, truncated, alive
        step = as_transition(len(self.agents), *parts)
        self.buffer.add(step)
        if self.config.normalise_observations:
            self.normaliser.add(step.observations, step.alive)
        self.noise.reset(step.ended())
        self.steps += len(step.rewards)

    def abandon_episodes(self) -> None:
        """Call this on resetting a game in mid-episode, so that no return runs into the next."""
        self.noise.reset(slice(None))
        self.buffer.abandon_episodes()

    def learn(self) -> list[Update]:
        """Make the updates that are due after the steps so far."""
        results, due = [], self.updates_due(self.steps)
        while self.updates + 1 <= due and len(self.buffer):
            results.append(self.replay())
        return results

    def updates_due(self, steps: int) -> float:
        config = self.config
        return (steps - max(config.warmup_steps, config.batch_size)) * config.updates_per_step

    def replay(self) -> Update:
        """One update, on a batch drawn from the buffer."""
        batch = self.buffer.sample(self.config.batch_size, self.rng)
        update = self.update(batch)
        self.buffer.report_errors(batch.rows, update.td_errors)
        return update

    def samples_of(self, batch: Batch) -> Samples:
        rewards, discounts, weights = (
            [self._tensor(column) for column in array.T]
            for array in (batch.rewards, batch.discounts, batch.weights)
        )
        observations, next_observations = map(
            self._inputs, (batch.observations, batch.next_observations)
        )
        actions = self._per_agent(batch.actions, self.action_sizes)
        return Samples(observations, actions, rewards, next_observations, discounts, weights)

    def _inputs(self, observations: Array) -> list[Tensor]:
        return self._per_agent(self.normaliser(observations), self.observation_sizes)

    def _per_agent(self, padded: Array, sizes: list[int]) -> list[Tensor]:
        return [self._tensor(padded[:, number, :size]) for number, size in enumerate(sizes)]

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.config.device)

    # Saving

    def networks_of(self, number: int) -> Agent:
        return next(agent for agent in self.networks if number in agent.members)

    def actors(self) -> list[nn.Sequential]:
        """A CPU copy of each agent's actor that takes raw observations."""
        mean, scale = self.normaliser.mean, self.normaliser.scale
        return [
            with_normalisation(self.networks_of(i).actor, mean[i, :size], scale[i, :size])
            for i, size in enumerate(self.observation_sizes)
        ]

    def _stateful_parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("buffer", "noise", "normaliser")}
        for index, agent in enumerate(self.networks):
            parts[f"networks {index}"] = agent
            parts[f"actor optimiser {index}"] = agent.actor_optimiser
            parts[f"critic optimiser {index}"] = agent.critic_optimiser
        return parts

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to go on exactly from here, as tensors and plain values."""
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        counts = {"steps": self.steps, "updates": self.updates}
        return state | counts | {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            # An optimiser keeps the tensors that it is given, so it gets its own.
            part.load_state_dict(copy.deepcopy(state[name]) if "optimiser" in name else state[name])
        self.steps, self.updates = state["steps"], state["updates"]
        self.rng.bit_generator.state = state["rng"]


# Extensions: n-step returns, shared weights, normalisation, the action penalty and a quicker Adam


def extend_returns(buffer: ReplayBuffer, step: Transition, discounts: Array) -> None:
    """Add this step onto its environment's open rows: those that are still short of `n_steps`.

    A row enters the buffer as one step and grows in place, so it is always a correct target.
    """
    columns, envs = buffer.columns, len(step.rewards)
    age, env = np.nonzero(np.arange(buffer.config.n_steps - 1)[:, None] < buffer.open_rows)
    earlier = (buffer.added + env - envs * (age + 1)) % buffer.capacity
    columns["rewards"][earlier] += columns["discounts"][earlier] * step.rewards[env]
    columns["discounts"][earlier] *= discounts[env]
    columns["next_observations"][earlier] = step.next_observations[env]
    finished = (step.terminated | step.truncated).any(axis=1)
    buffer.open_rows = np.where(finished, 0, buffer.open_rows + 1)


def arrange_agents(
    learner: MADDPG, groups: Sequence[Sequence[int]], local: Collection[int]
) -> tuple[Sequence[Sequence[int]], list[list[int]]]:
    """The groups that each have one set of networks, and whom each agent's critic sees, in order.

    A critic sees its own agent first, then the rest of its group, so that one can serve them all.
    """
    config, agents = learner.config, learner.agents
    groups = [agents] if config.share_weights else list(groups)
    groups += [[agent] for agent in agents if not any(agent in group for group in groups)]
    local = local if config.centralised_critic else agents
    seen_by = {}
    for group in groups:
        kinds = {(learner.observation_sizes[i], learner.action_sizes[i], i in local) for i in group}
        if len(kinds) > 1:
            needs = "equal observation and action sizes, and one algorithm"
            raise ValueError(f"To share_weights, agents need {needs}.")
        others = [agent for agent in agents if agent not in group]
        for place, agent in enumerate(group):
            seen_by[agent] = (
                [agent] if agent in local else [*group[place:], *group[:place], *others]
            )
    return groups, [seen_by[agent] for agent in agents]


class Normaliser:
    """Scales each feature by its running mean and standard deviation. It never clips."""

    # Keeps a feature that has hardly varied yet from being magnified without limit.
    VARIANCE_FLOOR = 1e-2

    def __init__(self, groups: Sequence[Sequence[int]], width: int) -> None:
        agents = sum(map(len, groups))
        self.pooled = np.zeros((agents, agents))  # 1 for agents that share weights, and so a scale.
        for group in groups:
            self.pooled[np.ix_(group, group)] = 1
        self.sums = np.zeros((3, agents, width))  # Of 1, x and x squared.
        self.mean = np.zeros((agents, width), np.float32)
        self.scale = np.ones((agents, width), np.float32)

    def add(self, observations: Array, alive: Array | None = None) -> None:
        """An agent that is not `alive` observes only padding, which does not count."""
        counted = np.ones(observations.shape[:2], bool) if alive is None else alive
        wide = observations.astype(np.float64) * counted[..., None]
        self.sums[0] += counted.sum(axis=0)[:, None]
        self.sums[1] += wide.sum(axis=0)
        self.sums[2] += (wide * wide).sum(axis=0)
        count, total, squares = self.pooled @ self.sums
        mean, mean_square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
        scale = (np.abs(mean_square - mean**2) + self.VARIANCE_FLOOR) ** -0.5
        self.mean[:], self.scale[:] = mean, np.where(count > 0, scale, 1)

    def __call__(self, observations: Array) -> Array:
        return (observations - self.mean) * self.scale

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.tensor(getattr(self, name)) for name in ("sums", "mean", "scale")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state.items():
            getattr(self, name)[:] = values.numpy()


class _TanhInputs(torch.overrides.TorchFunctionMode):
    """While this is active, PyTorch passes each of its operations through here."""

    last: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.tanh or func is Tensor.tanh:
            self.last = args[0]
        return func(*args, **kwargs or {})


def through_tanh(forward: Callable[..., Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    """Any actor's actions, and the input of the tanh that made them, or without one the actions.

    That input cannot be worked back from the actions, since tanh rounds to 1 where it matters.
    """
    with _TanhInputs() as inputs:
        actions = forward(*arguments)
    last = inputs.last
    return actions, last if last is not None and last.shape == actions.shape else actions


def quick_step(optimiser: torch.optim.Optimizer) -> None:
    """`optimiser.step()`. On small networks most of Adam's time goes on checks, skipped here."""
    group, *others = optimiser.param_groups
    parameters = [each for each in group["params"] if each.grad is not None]
    states = [optimiser.state[each] for each in parameters]
    usual = type(optimiser) is Adam and group["fused"] and not (others or group["amsgrad"])
    watched = "step" in vars(optimiser)  # As by a learning-rate scheduler.
    if not usual or watched or group["weight_decay"] or not all(states):
        optimiser.step()
        return
    counts, means, squares = (
        [x[name] for x in states] for name in ("step", "exp_avg", "exp_avg_sq")
    )
    options = {name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize")}
    options["beta1"], options["beta2"] = group["betas"]
    with torch.no_grad():
        torch._foreach_add_(counts, torch.ones(()), alpha=1)
        gradients = [each.grad for each in parameters]
        torch._fused_adam_(parameters, gradients, means, squares, [], counts, **options)


# Validation


def as_transition(agents: int, *parts: Any) -> Transition:
    """The arguments of `MADDPG.observe`, as arrays with the environment's axis."""
    observations, actions, rewards, next_observations, terminated, truncated, alive = parts
    shape = rewards.size // agents, agents
    observations, actions, next_observations = (
        np.asarray(array, np.float32).reshape(*shape, -1)
        for array in (observations, actions, next_observations)
    )
    flags = (
        np.full(shape, usual) if given is None else np.asarray(given, bool).reshape(shape)
        for given, usual in ((terminated, False), (truncated, False), (alive, True))
    )
    return Transition(observations, actions, rewards.reshape(shape), next_observations, *flags)


def check_shapes(**shapes: torch.Size) -> None:
    """Shapes that differ would broadcast without an error, and give a wrong loss."""
    if len(set(shapes.values())) > 1:
        found = ", ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())
        raise ValueError(f"These must have one shape, with one row for each sample: {found}.")


def check_capacity(config: Config, envs: int) -> None:
    if config.buffer_size < (rows := config.n_steps * envs):
        raise ValueError(f"buffer_size must be at least n_steps x envs, {rows}.")


def check_device(device: str) -> None:
    if device != "cpu" and not torch.cuda.is_available():
        raise ValueError(f"device is {device!r}, but PyTorch finds no CUDA device.")


def require(settings: object, requirement: str, names: str) -> None:
    """Refuse any of the named settings that is given and does not meet the requirement."""
    tests: dict[str, Callable[[Any], bool]] = {
        "one or more widths of at least 1": lambda widths: len(widths) > 0 and min(widths) >= 1,
        "at least 1": lambda value: value >= 1,
        "between 0 and 1": lambda value: 0 <= value <= 1,
        "finite and above 0": lambda value: 0 < value < math.inf,
        "finite and at least 0": lambda value: 0 <= value < math.inf,
        "cpu, cuda or cuda:N": lambda name: name.split(":")[0] in ("cpu", "cuda"),
    }
    for name in names.split():
        if (value := getattr(settings, name)) is not None and not tests[requirement](value):
            raise ValueError(f"{name} must be {requirement}, not {value!r}.")


def check_config(config: Config) -> None:
    require(config, "one or more widths of at least 1", "actor_hidden critic_hidden")
    require(config, "at least 1", "n_steps actor_delay batch_size buffer_size noise_decay_steps")
    require(config, "between 0 and 1", "discount soft_update ou_theta")
    require(config, "finite and above 0", "reward_scale updates_per_step max_gradient_norm")
    require(config, "finite and above 0", "actor_lr critic_lr")
    require(config, "finite and at least 0", "target_noise target_noise_limit action_penalty")
    require(config, "finite and at least 0", "warmup_steps noise_start noise_end")
    require(config, "cpu, cuda or cuda:N", "device")
    for each in fields(config):
        choices, value = get_args(each.type), getattr(config, each.name)
        if get_origin(each.type) is Literal and value not in choices:
            raise ValueError(f"{each.name} must be one of {choices}, not {value!r}.")
    if config.buffer_size < config.batch_size:
        raise ValueError(f"buffer_size must be at least batch_size, {config.batch_size}.")


# Saving


@torch.no_grad()
def with_normalisation(actor: nn.Module, mean: Array, scale: Array) -> nn.Sequential:
    """A copy of the actor that normalises for itself: inside its first layer, where it can."""
    actor = copy.deepcopy(actor).cpu().eval().requires_grad_(False)
    first = nn.utils.skip_init(nn.Linear, len(mean), len(mean)).requires_grad_(False)
    first.weight.copy_(torch.from_numpy(np.diag(scale)))
    first.bias.copy_(torch.from_numpy(-mean * scale))
    whole = nn.Sequential(first, actor).eval()
    layers = getattr(actor, "layers", None)
    if not isinstance(layers, nn.Sequential) or getattr(layers[0], "bias", None) is None:
        return whole
    trial = torch.linspace(-30, 30, 16 * len(mean)).view(16, -1).sin() * 30
    try:
        plain = type(layers[0]) is nn.Linear and torch.equal(actor(trial), layers(trial).tanh())
    except RuntimeError:  # Its `forward` feeds these layers something else.
        plain = False
    if not plain:
        return whole
    # W(Sx + c) + b is (WS)x + (Wc + b).
    weight, bias = layers[0].parameters()
    bias.add_(weight @ first.bias)
    weight.copy_(weight @ first.weight)
    return layers.append(nn.Tanh()).eval()


# Names that earlier releases used


def _former_name(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, new: setattr(self, name, new))


Team = Agent
for _owner, _name, _member in (
    (Agent, "own", lambda self, per_agent: torch.stack([per_agent[i] for i in self.members])),
    (MADDPG, "teams", _former_name("networks")),
    (MADDPG, "team_of", property(lambda self: [self.networks_of(i) for i in self.agents])),
    (ReplayBuffer, "growing", _former_name("open_rows")),
):
    setattr(_owner, _name, _member)
