"""MADDPG: actors that each see only their own observation, trained by critics that see everything.

With the paper open (Lowe et al. 2017, arXiv 1706.02275), start at `MADDPG.update`. Its mu is
`Actor`, Q is `Critic`, D is `ReplayBuffer`, gamma is `discount` and tau is `soft_update`.

Arrays are (environment, agent, feature), padded with zeros to the widest agent. Actions lie in
[-1, 1]. A step is one transition of one environment. This file needs only PyTorch and NumPy.
"""

import copy
import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

Array = np.ndarray[Any, Any]


def setting(default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Config:
    """Every choice that the learner makes. The defaults are classic MADDPG, sized for Tennis."""

    actor_hidden: tuple[int, ...] = setting((64, 64), "Widths of the actor's hidden layers.")
    critic_hidden: tuple[int, ...] = setting((64, 64), "Widths of the critic's hidden layers.")
    share_weights: bool = setting(False, "Teammates share one actor and one critic.")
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

    def __new__(cls, *values: Any, **named: Any) -> Self:
        if unknown := named.keys() - (known := cls.__dataclass_fields__):
            raise ConfigError(
                f"There is no setting {min(unknown)}. Choose from: {', '.join(known)}."
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        vars(self).update({name: plain(value) for name, value in vars(self).items()})
        require(self, "one or more widths of at least 1", "actor_hidden critic_hidden")
        require(
            self,
            "an integer of at least 1",
            "n_steps actor_delay batch_size buffer_size noise_decay_steps",
        )
        require(self, "between 0 and 1", "discount soft_update ou_theta")
        require(self, "finite and above 0", "reward_scale updates_per_step max_gradient_norm")
        require(self, "finite and above 0", "actor_lr critic_lr")
        require(self, "finite and at least 0", "target_noise target_noise_limit action_penalty")
        require(self, "finite and at least 0", "warmup_steps noise_start noise_end")
        require(self, "ou or gaussian", "noise")
        require(self, "buffer or policy", "other_actions")
        if self.buffer_size < self.batch_size:
            raise ValueError(f"buffer_size must be at least batch_size, {self.batch_size}.")


def plain(value: Any) -> Any:
    """Python's numbers in place of NumPy's, which `torch.load` would refuse."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


class ConfigError(ValueError):
    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback."""
        return [f"ConfigError: {self}"]


def require(settings: object, requirement: str, names: str) -> None:
    """Each of these settings must meet the requirement, which the error quotes."""
    meets: Callable[[Any], bool] = {
        "one or more widths of at least 1": lambda x: np.ndim(x) == 1 and min(x, default=0) >= 1,
        "an integer of at least 1": lambda x: isinstance(x, int | np.integer) and x >= 1,
        "at least 1": lambda value: value >= 1,
        "between 0 and 1": lambda value: 0 <= value <= 1,
        "finite and above 0": lambda value: 0 < value < np.inf,
        "finite and at least 0": lambda value: 0 <= value < np.inf,
    }.get(requirement, lambda value: value in requirement.split(" or "))
    for name in names.split():
        if (value := getattr(settings, name)) is not None and not meets(value):
            example = " Write them as (64, 64) or (128,)." if "widths" in requirement else ""
            raise ConfigError(f"{name} must be {requirement}, not {value!r}.{example}")


class Actor(nn.Module):
    """The policy: one agent's raw observation in, its action out."""

    def __init__(self, observation_size: int, action_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.normaliser = Scaling(observation_size)
        self.layers = perceptron([observation_size, *hidden, action_size])

    def forward(self, observations: Tensor) -> Tensor:
        return torch.tanh(self.layers(self.normaliser(observations)))

    def get_extra_state(self) -> Tensor:
        """A few actions go in the state dict, so that its reader can check their own `forward`."""
        training, actions = self.training, self.eval()(self.normaliser.examples()).detach()
        self.train(training)
        return actions

    def set_extra_state(self, state: Tensor) -> None:
        pass


class Normalised(nn.Sequential):
    """A `normaliser`, and then an actor `network` of another class."""

    get_extra_state: Any = Actor.get_extra_state
    set_extra_state: Any = Actor.set_extra_state


class Critic(nn.Module):
    """Q: the discounted reward that one agent can expect after these observations and actions."""

    def __init__(self, observation_size: int, action_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.layers = perceptron([observation_size + action_size, *hidden, 1])

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.layers(torch.cat([observations, actions], dim=-1)).squeeze(-1)


def perceptron(sizes: Sequence[int]) -> nn.Sequential:
    """A small last layer starts actions and values near zero (Lillicrap et al. 2015, section 7)."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    last = nn.Linear(sizes[-2], sizes[-1])
    for parameter in last.parameters():
        nn.init.uniform_(parameter, -3e-3, 3e-3)
    return nn.Sequential(*layers, last)


class Agent(nn.Module):
    """An actor, its critics and a target copy of each, for the `members` that share them."""

    actor_optimiser: torch.optim.Optimizer
    critic_optimiser: torch.optim.Optimizer

    def __init__(self, members: list[int], actor: Any, critics: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members, self.actor, self.critics = members, actor, nn.ModuleList(critics)
        self.target_actor = copy.deepcopy(actor).requires_grad_(False)
        self.target_actor.normaliser = actor.normaliser
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)

    def rows(self, per_agent: Any) -> Tensor:
        """This agent's entry. With shared weights, each member's samples in turn."""
        return torch.cat([per_agent[member] for member in self.members])

    @torch.no_grad()
    def move_targets(self, share: float) -> None:
        online = [*self.actor.parameters(), *self.critics.parameters()]
        targets = [*self.target_actor.parameters(), *self.target_critics.parameters()]
        for target, parameter in zip(targets, online, strict=True):
            target += share * (parameter - target)


class Stateful:
    """Hands over its arrays for saving, and takes them back."""

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.tensor(x) for name, x in vars(self).items() if type(x) is np.ndarray}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: x.numpy().copy() for name, x in state.items()})


class OUNoise(Stateful):
    """Ornstein-Uhlenbeck noise: each draw nudges the last. A `theta` of 1 makes it Gaussian."""

    def __init__(self, rng: np.random.Generator, theta: float = 0.15) -> None:
        self.rng, self.theta = rng, theta
        self.value: Array = np.zeros(0, np.float32)

    def draw(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def sample(self, shape: tuple[int, ...], sigma: float) -> Array:
        last = self.value if self.value.shape == shape else 0
        self.value = (1 - self.theta) * last + sigma * self.draw(shape)
        return self.value.copy()

    def reset(self, ended: Array) -> None:
        if len(self.value) == len(ended):
            self.value[ended] = 0


class Transition(NamedTuple):
    """One step of every environment."""

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminated: Array  # The game is over for this agent.
    truncated: Array  # A time limit cut it short.
    alive: Array  # The agent took part in this step.

    def ended(self) -> Array:
        return np.logical_and.reduce(self.terminated | self.truncated | ~self.alive, axis=1)


class Batch(NamedTuple):
    """Transitions of up to n steps each, as arrays that start (sample, agent)."""

    observations: Any
    actions: Any
    rewards: Any  # The discounted sum over those steps.
    next_observations: Any  # After those steps.
    discounts: Any  # What the value there counts for: discount ** steps, or 0 after an ending.
    weights: Any  # What the sample counts for in a loss: 0 for an agent that was out of the game.
    rows: Any = None  # Where each lies in the buffer.


Samples = Batch  # In an update, they are tensors that start (agent, sample).


class ReplayBuffer:
    """The latest transitions. A row enters as one step, and grows in place to `n_steps`."""

    def __init__(self, config: Config, agents: int, observation_size: int, action_size: int):
        self.config, self.capacity, self.added = config, config.buffer_size, 0
        widths: Any = [observation_size], [action_size], [], [observation_size], [], []
        arrays = (np.zeros((self.capacity, agents, *width), np.float32) for width in widths)
        self.columns = dict(zip(Batch._fields, arrays, strict=False))
        self.open_rows = np.zeros(0, np.int64)  # How many of each environment's are growing.

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, step: Transition) -> None:
        envs, n_steps, columns = len(step.rewards), self.config.n_steps, self.columns
        if self.capacity < n_steps * envs:
            raise ValueError(f"buffer_size must be at least n_steps x envs, {n_steps * envs}.")
        if len(self.open_rows) != envs:
            self.open_rows = np.zeros(envs, np.int64)
        # Truncation leaves the discount alone: the game would have gone on, so its value counts.
        discounts = np.float32(self.config.discount) * ~step.terminated
        age, env = (np.arange(n_steps - 1)[:, None] < self.open_rows).nonzero()
        earlier = (env + (first := self.added % self.capacity) - envs * (age + 1)) % self.capacity
        so_far = columns["discounts"].take(earlier, 0)
        rewards = columns["rewards"].take(earlier, 0) + so_far * step.rewards.take(env, 0)
        columns["rewards"][earlier] = rewards
        columns["discounts"][earlier] = so_far * discounts.take(env, 0)
        columns["next_observations"][earlier] = step.next_observations.take(env, 0)
        wraps = first + envs > self.capacity
        rows = (
            np.arange(first, first + envs) % self.capacity if wraps else slice(first, first + envs)
        )
        for column, new in zip(columns.values(), (*step[:4], discounts, step.alive), strict=True):
            column[rows] = new
        self.open_rows = (self.open_rows + 1) * ~(step.terminated | step.truncated).any(axis=1)
        self.added += envs

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self.batch((len(self) * rng.random(size)).astype(np.int64))

    def batch(self, rows: Array) -> Batch:
        return Batch._make([*[column.take(rows, 0) for column in self.columns.values()], rows])

    def report_errors(self, rows: Array, td_errors: Array) -> None:
        """Hear how wrong the critics were on these rows. Uniform replay has no use for it."""

    def abandon_episodes(self) -> None:
        self.open_rows[:] = 0

    def state_dict(self) -> dict[str, Any]:
        filled = {name: torch.tensor(column[: len(self)]) for name, column in self.columns.items()}
        return {"columns": filled, "added": self.added, "open_rows": self.open_rows.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self.open_rows = state["added"], np.array(state["open_rows"], np.int64)
        for name, values in state["columns"].items():
            self.columns[name][: len(self)] = values.numpy()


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


def descend(optimiser: Any, loss: Tensor, config: Any) -> Tensor:
    """One step of gradient descent, on this optimiser's parameters alone. Returns the loss."""
    parameters = [p for group in optimiser.param_groups for p in group["params"] if p.requires_grad]
    optimiser.zero_grad()
    loss.backward(inputs=parameters)
    if config.max_gradient_norm:
        nn.utils.clip_grad_norm_(parameters, config.max_gradient_norm)
    optimiser.step()
    return loss.detach()


class Update(NamedTuple):
    critic_losses: Array  # (agent,)
    actor_losses: Array | None  # (agent,), or None when the actors' update was delayed.
    td_errors: Array  # (sample, agent): the target less the first critic's value.


class MADDPG:
    """All the agents of one game, known by number, and the rule by which they learn."""

    optimiser_class: Any = staticmethod(partial(torch.optim.Adam, fused=True))

    def update(self, batch: Batch, only: slice = slice(None)) -> Update:
        """The paper's Algorithm 1, for all agents or `only` some: critics, actors, then targets."""
        self.updates += 1
        agents, samples, actor_losses = self.networks[only], self.samples_of(batch), None
        critic_losses, td_errors = map(as_array, self.update_critics(agents, samples))
        if self.updates % self.config.actor_delay == 0:
            actor_losses = as_array(self.update_actors(agents, samples))
            self.update_targets(agents)
        return Update(critic_losses, actor_losses, td_errors)

    def update_critics(self, agents: list[Agent], samples: Samples) -> tuple[Tensor, Tensor]:
        """Equation 6: each critic moves towards the reward plus the value of what follows."""
        losses, errors = torch.zeros_like(samples.rewards[:, 0]), torch.zeros_like(samples.rewards)
        next_actions = self.next_actions(list(samples.next_observations))
        for agent in agents:
            values, targets = self.values_and_targets(agent, samples, next_actions)
            loss = critic_loss(values, targets, agent.rows(samples.weights), self.config.smooth_l1)
            losses[agent.members] = descend(agent.critic_optimiser, loss, self.config)
            errors[agent.members] = (targets - values.detach()[0]).view(len(agent.members), -1)
        return losses, errors.T

    def update_actors(self, agents: list[Agent], samples: Samples) -> Tensor:
        """Equation 5: each actor changes its own action alone, the way that its critic prefers."""
        losses = torch.zeros_like(samples.rewards[:, 0])
        observations, actions = list(samples.observations), list(samples.actions)
        if self.config.other_actions == "policy":
            actions = self.all_actions(observations)
        for agent in agents:
            own_observations, weights = agent.rows(observations), agent.rows(samples.weights)
            own_actions, before_tanh = through_tanh(
                self.choose, agent, agent.actor, own_observations
            )
            all_observations, all_actions = self.critic_inputs(agent, observations, actions)
            others_actions = all_actions[:, own_actions.shape[1] :]  # Its own came first.
            values = agent.critics[0](all_observations, torch.cat([own_actions, others_actions], 1))
            loss = actor_loss(values.flatten(), before_tanh, weights, self.config.action_penalty)
            losses[agent.members] = descend(agent.actor_optimiser, loss, self.config)
        return losses

    def update_targets(self, agents: list[Agent]) -> None:
        """Each target network moves the share tau of the way to the network that it follows."""
        for agent in agents:
            agent.move_targets(self.config.soft_update)

    def critic_inputs(self, agent: Agent, observations: Any, actions: Any) -> tuple[Tensor, Tensor]:
        """The paper's one idea: a critic is given everyone's observations and actions."""
        all_observations, all_actions = [], []
        for order in (self.seen_by[member] for member in agent.members):
            scaled = [self.networks_of(i).actor.normaliser(observations[i]) for i in order]
            all_observations.append(torch.cat(scaled, dim=1))
            all_actions.append(torch.cat([actions[i][:, : self.action_sizes[i]] for i in order], 1))
        return torch.cat(all_observations), torch.cat(all_actions)

    def values_and_targets(self, agent: Agent, samples: Samples, next_actions: Any) -> Any:
        """Q and y in equation 6: what the agent's critics expect, and what they should."""
        with torch.no_grad():
            after = self.critic_inputs(agent, list(samples.next_observations), next_actions)
            next_values = torch.stack([critic(*after).flatten() for critic in agent.target_critics])
            rewards, discounts = agent.rows(samples.rewards), agent.rows(samples.discounts)
            targets = td_target(rewards, discounts, next_values)
        now = self.critic_inputs(agent, list(samples.observations), list(samples.actions))
        return torch.stack([critic(*now).flatten() for critic in agent.critics]), targets

    def next_actions(self, next_observations: list[Tensor]) -> list[Tensor]:
        """a' in equation 6. Noise keeps an actor from exploiting a narrow spike in its critic."""
        actions = self.all_actions(next_observations, target=True)
        sigma, limit = self.config.target_noise, self.config.target_noise_limit
        for number, action in enumerate(actions if sigma else ()):
            noise = torch.empty_like(action).normal_(0, sigma, generator=self.generator)
            actions[number] = (action + noise.clamp(-limit, limit)).clamp(-1, 1)
        return actions

    @torch.no_grad()
    def all_actions(self, observations: list[Tensor], target: bool = False) -> list[Tensor]:
        actions: dict[int, Tensor] = {}
        for agent in self.networks:
            actor = agent.target_actor if target else agent.actor
            own_actions = self.choose(agent, actor, agent.rows(observations))
            actions.update(zip(agent.members, own_actions.chunk(len(agent.members)), strict=True))
        return [actions[number] for number in self.agents]

    def choose(self, agent: Agent, actor: nn.Module, observations: Tensor) -> Tensor:
        return actor(observations)

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Config | None = None,
        seed: int = 0,
        make_actor: Callable[..., nn.Module] = Actor,
        make_critic: Callable[..., nn.Module] = Critic,
        make_buffer: Callable[..., ReplayBuffer] = ReplayBuffer,
        make_noise: Callable[..., OUNoise] | None = None,
    ) -> None:
        self.config = config = config or Config()
        if np.ndim(observation_sizes) != 1 or np.ndim(action_sizes) != 1:
            raise ConfigError("Give a size for each agent, as in MADDPG([24, 24], [2, 2]).")
        if config.device != "cpu" and not torch.cuda.is_available():
            raise ConfigError(f"device is {config.device!r}, but PyTorch finds no CUDA device.")
        self.observation_sizes, self.action_sizes = plain([[*observation_sizes], [*action_sizes]])
        self.agents, self.steps, self.updates = list(range(len(action_sizes))), 0, 0
        groups, self.seen_by = self.arrange()
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(config.device).manual_seed(seed)
        with torch.random.fork_rng(devices=[]):  # The caller's random state is left as it was.
            torch.default_generator.manual_seed(seed)
            self.networks = [self.make_agent(x, make_actor, make_critic) for x in groups]
        theta = config.ou_theta if config.noise == "ou" else 1.0
        self.noise = make_noise(self.rng) if make_noise else OUNoise(self.rng, theta)
        self.normaliser = Normaliser(groups, widest := max(observation_sizes))
        self.buffer = make_buffer(config, len(self.agents), widest, max(action_sizes))
        self.action_mask = np.arange(max(action_sizes)) < np.array(action_sizes)[:, None]

    def arrange(self) -> tuple[list[list[int]], list[list[int]]]:
        """The groups that share networks, and whom each agent's critic sees: itself first."""
        everyone, shared = self.agents, self.config.share_weights
        others = [everyone[i + 1 :] + everyone[:i] for i in everyone]
        others = [x if shared else sorted(x) for x in others]
        seen_by = [[i, *others[i]] if self.config.centralised_critic else [i] for i in everyone]
        return [everyone] if shared else [[i] for i in everyone], seen_by

    def make_agent(self, members: list[int], make_actor: Any, make_critic: Any) -> Agent:
        config, sizes = self.config, np.transpose([self.observation_sizes, self.action_sizes])
        if (sizes[members] != sizes[members[0]]).any():
            raise ValueError("To share_weights, agents need equal observation and action sizes.")
        own, joint = sizes[members[0]].tolist(), sizes[self.seen_by[members[0]]].sum(0).tolist()
        actor = make_actor(*own, config.actor_hidden)
        if type(actor).forward is not Actor.forward or not hasattr(actor, "normaliser"):
            actor = Normalised(OrderedDict(normaliser=Scaling(own[0]), network=actor))
        critics = [
            make_critic(*joint, config.critic_hidden) for _ in range(1 + config.twin_critics)
        ]
        agent = Agent(members, actor, critics).to(config.device)
        agent.actor_optimiser = self.optimiser_class(actor.parameters(), config.actor_lr)
        agent.critic_optimiser = self.optimiser_class(agent.critics.parameters(), config.critic_lr)
        return agent

    def networks_of(self, number: int) -> Agent:
        return next(agent for agent in self.networks if number in agent.members)

    def act(self, observations: Any, explore: bool = True) -> Array:
        """Each agent's action, from its own observation alone. One environment needs no axis."""
        shape = np.shape(observations)
        if shape[-2:] != (expected := self.normaliser.mean.shape):
            raise ValueError(f"Observations must end in shape {expected}, not {shape}.")
        batched = np.array(observations, np.float32).reshape(-1, *expected)
        actions = self.exploring_actions(batched) if explore else self.greedy_actions(batched)
        return self.playable(actions).reshape(*shape[:-1], -1)

    def playable(self, actions: Array) -> Array:
        return actions.clip(-1, 1) * self.action_mask

    @property
    def warming_up(self) -> bool:
        return self.steps < self.config.warmup_steps

    def exploring_actions(self, observations: Array) -> Array:
        if self.warming_up:
            shape = len(observations), *self.action_mask.shape
            return self.rng.uniform(-1, 1, shape).astype(np.float32)
        return self.add_noise(self.greedy_actions(observations))

    def greedy_actions(self, observations: Array) -> Array:
        return as_array(self.play(self.by_agent(observations)))

    def play(self, observations: Tensor) -> Tensor:
        for agent in self.networks:
            agent.actor.eval()  # In play, dropout is off and batch norm uses running statistics.
        actions = observations.new_zeros(observations.shape[1], *self.action_mask.shape)
        for number, own in enumerate(self.all_actions(list(observations))):
            actions[:, number, : own.shape[1]] = own
        for agent in self.networks:
            agent.actor.train()
        return actions

    @property
    def noise_level(self) -> float:
        config = self.config
        progress = min(max(self.steps - config.warmup_steps, 0) / config.noise_decay_steps, 1)
        return config.noise_start + progress * (config.noise_end - config.noise_start)

    def add_noise(self, actions: Array) -> Array:
        return actions + self.noise.sample(actions.shape, self.noise_level)

    def observe(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any,
        truncated: Any = None,
        alive: Any = None,
    ) -> None:
        """Remember one step. `Transition` says what its parts mean."""
        shape = np.size(rewards) // len(self.agents), len(self.agents)
        seen, acted = (*shape, max(self.observation_sizes)), (*shape, max(self.action_sizes))
        step = Transition(
            shaped("observations", observations, seen),
            shaped("actions", actions, acted),
            shaped("rewards", rewards, shape) * self.config.reward_scale,
            shaped("next_observations", next_observations, seen),
            shaped("terminated", terminated, shape, bool),
            shaped("truncated", np.zeros(shape) if truncated is None else truncated, shape, bool),
            shaped("alive", np.ones(shape) if alive is None else alive, shape, bool),
        )
        self.buffer.add(step)
        if self.config.normalise_observations:
            self.update_normalisers(step)
        self.noise.reset(step.ended())
        self.steps += shape[0]

    def update_normalisers(self, step: Transition) -> None:
        """An actor that was loaded with other statistics keeps them, as its weights need them."""
        scalings = [(agent.actor.normaliser, agent.members[0]) for agent in self.networks]
        following = [(x, first) for x, first in scalings if x.follows(self.normaliser, first)]
        self.normaliser.add(step.observations, step.alive)
        for scaling, first in following:
            scaling.follow(self.normaliser, first)

    def abandon_episodes(self) -> None:
        """Call this on resetting a game in mid-episode, so that no return runs into the next."""
        self.noise.reset(np.ones(len(self.noise.value), bool))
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
        batch = self.buffer.sample(self.config.batch_size, self.rng)
        update = self.update(batch)
        self.buffer.report_errors(batch.rows, update.td_errors)
        return update

    def samples_of(self, batch: Batch) -> Samples:
        return Samples(*map(self.by_agent, batch[:6]))

    def by_agent(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array.swapaxes(0, 1))
        return tensor if self.config.device == "cpu" else tensor.to(self.config.device)

    def actors(self) -> list[nn.Module]:
        """A CPU copy of each agent's actor, ready to play."""
        copies = [copy.deepcopy(self.networks_of(i).actor) for i in self.agents]
        return [actor.cpu().eval().requires_grad_(False) for actor in copies]

    def parts(self) -> dict[str, Any]:
        parts = {"buffer": self.buffer, "noise": self.noise, "normaliser": self.normaliser}
        for index, agent in enumerate(self.networks):
            parts[f"networks {index}"] = agent
            parts[f"actor optimiser {index}"] = agent.actor_optimiser
            parts[f"critic optimiser {index}"] = agent.critic_optimiser
        return parts

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to go on exactly from here, as tensors and plain values."""
        state = {name: part.state_dict() for name, part in self.parts().items()}
        state |= {"rng": self.rng.bit_generator.state, "generator": self.generator.get_state()}
        return state | {"steps": self.steps, "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self.parts().items():
            part.load_state_dict(copy.deepcopy(state[name]))  # An optimiser keeps what it is given.
        self.steps, self.updates = state["steps"], state["updates"]
        self.rng.bit_generator.state = state["rng"]
        self.generator.set_state(state["generator"])

    def save(self, path: Any) -> None:
        """With a few actions, by which a reader can tell whether its code plays alike."""
        noise = np.random.default_rng(0).normal(size=(8, *self.normaliser.mean.shape))
        observations = noise / self.normaliser.scale + self.normaliser.mean
        examples = [torch.tensor(x) for x in (observations, self.act(observations, explore=False))]
        sizes = self.observation_sizes, self.action_sizes
        about = {"sizes": sizes, "config": vars(self.config), "examples": examples}
        if isinstance(path, str | Path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        torch.save(self.state_dict() | about, path)

    @classmethod
    def load(cls, path: Any, config: Config | None = None, **factories: Any) -> Self:
        """The agents that `save` wrote. Give `make_actor` and its like again, if they had any."""
        is_missing = isinstance(path, str | Path) and not Path(path).is_file()
        if is_missing or "examples" not in (state := torch.load(path, "cpu", weights_only=True)):
            raise ConfigError(f"MADDPG.save did not write {path}. Try tennis_lab.load.")
        config = config or getattr(cls, "Settings", Config)(**state["config"])
        agents = cls(state["sizes"][0], state["sizes"][1], config, **factories)
        agents.load_state_dict(state)
        observations, actions = map(as_array, state["examples"])
        if not np.allclose(agents.act(observations, explore=False), actions, atol=1e-4):
            raise ValueError(f"The agents in {path} had other code, and would now play otherwise.")
        return agents


class Normaliser(Stateful):
    """Each feature's running mean and scale, pooled within each group of agents."""

    VARIANCE_FLOOR = 1e-2  # Keeps a feature that has hardly varied from being magnified.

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
        powers = np.empty((3, *observations.shape))
        powers[0], powers[1] = 1 if alive is None else alive[..., None], observations
        powers[1] *= powers[0]
        powers[2] = powers[1] * powers[1]
        self.sums += powers.sum(axis=1)
        sums = self.pooled @ self.sums
        count, mean, mean_square = sums / np.maximum(sums[0], 1)
        scale = (np.abs(mean_square - mean * mean) + self.VARIANCE_FLOOR) ** -0.5
        self.mean[:], self.scale[:] = mean, np.where(count, scale, 1)

    def __call__(self, observations: Array) -> Array:
        return (observations - self.mean) * self.scale


class Scaling(nn.Module):
    """A `Normaliser`'s present values as a layer, so that they are saved with a network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def forward(self, observations: Tensor) -> Tensor:
        return (observations[..., : len(self.mean)] - self.mean) * self.scale  # Without padding.

    def follows(self, normaliser: Normaliser, agent: int) -> bool:
        mean = as_array(self.mean)
        return mean.tobytes() == normaliser.mean[agent, : len(mean)].tobytes() or not mean.any()

    def follow(self, normaliser: Normaliser, agent: int) -> None:
        for own, values in ((self.mean, normaliser.mean), (self.scale, normaliser.scale)):
            own.copy_(torch.from_numpy(values[agent, : own.shape[0]]))

    def examples(self) -> Tensor:
        """Observations from near the mean to ten standard deviations from it."""
        waves = torch.arange(4 * len(self.mean)).sin().view(4, -1)
        return (waves * torch.tensor([[0.3], [1], [3], [10]])).to(
            self.mean
        ) / self.scale + self.mean


def through_tanh(forward: Callable[..., Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    """Any actor's actions, and the input of the tanh that made them, or without one the actions.

    That input cannot be worked back from the actions, since tanh rounds to 1 where it matters.
    """
    with _TanhInputs() as inputs:
        actions = forward(*arguments)
    last = inputs.last
    return actions, last if last is not None and last.shape == actions.shape else actions


class _TanhInputs(torch.overrides.TorchFunctionMode):
    last: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.tanh or func is Tensor.tanh:  # PyTorch shows each operation here.
            self.last = args[0]
        return func(*args, **kwargs or {})


def as_array(values: Any) -> Array:
    return values.numpy(force=True) if isinstance(values, Tensor) else values


def shaped(name: str, values: Any, shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Only axes of length 1 may be left out. Any other reshaping would scramble the values."""
    array = np.asarray(values, dtype)
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"{name} must have shape {shape}, environment first, not {array.shape}.")
    return array.reshape(shape)


def check_shapes(**shapes: torch.Size) -> None:
    """Shapes that differ would broadcast without an error, and give a wrong loss."""
    if len(set(shapes.values())) > 1:
        raise ValueError(f"These must have one shape, with one row for each sample: {shapes}.")
