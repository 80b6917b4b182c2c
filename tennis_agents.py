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


@dataclass(frozen=True)
class Config:
    """Every choice that the learner makes. The defaults are classic MADDPG, sized for Tennis."""

    actor_hidden: tuple[int, ...] = setting((64, 64), "Widths of the actor's hidden layers.")
    critic_hidden: tuple[int, ...] = setting((64, 64), "Widths of the critic's hidden layers.")
    share_weights: bool = setting(False, "One actor and one critic serve all the agents.")
    centralised_critic: bool = setting(True, "A critic sees every agent, not only its own.")
    twin_critics: bool = setting(False, "Learn two critics and trust the lower one.")
    normalise_observations: bool = setting(True, "Scale inputs by their running mean and spread.")

    discount: float = setting(0.96, "What a reward is worth for each step that it is delayed.")
    n_steps: int = setting(1, "Real rewards in a target before the critic's estimate takes over.")
    reward_scale: float = setting(15.0, "Multiplies rewards for learning. Scores are untouched.")
    target_noise: float = setting(0.0, "Spread of the noise that smooths target actions.")
    target_noise_limit: float = setting(0.5, "Largest size of that noise.")
    other_actions: Literal["buffer", "policy"] = setting(
        "buffer", "Where an actor's update takes the other agents' actions from."
    )
    smooth_l1: bool = setting(False, "A critic's loss is smooth L1, not squared error.")
    action_penalty: float = setting(2e-3, "Cost of the squared output before tanh.")

    actor_lr: float = setting(1e-3, "Adam's learning rate for actors.")
    critic_lr: float = setting(3e-3, "Adam's learning rate for critics.")
    max_gradient_norm: float | None = setting(None, "Longer gradients are shortened to this.")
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
        require(self, "one or more widths of at least 1", "actor_hidden critic_hidden")
        require(self, "at least 1", "n_steps actor_delay batch_size buffer_size noise_decay_steps")
        require(self, "between 0 and 1", "discount soft_update ou_theta")
        require(self, "finite and above 0", "reward_scale updates_per_step max_gradient_norm")
        require(self, "finite and above 0", "actor_lr critic_lr")
        require(self, "finite and at least 0", "target_noise target_noise_limit action_penalty")
        require(self, "finite and at least 0", "warmup_steps noise_start noise_end")
        require(self, "cpu, cuda or cuda:N", "device")
        for each in fields(self):
            choices, value = get_args(each.type), getattr(self, each.name)
            if get_origin(each.type) is Literal and value not in choices:
                raise ValueError(f"{each.name} must be one of {choices}, not {value!r}.")
        if self.buffer_size < self.batch_size:
            raise ValueError(f"buffer_size must be at least batch_size, {self.batch_size}.")

    def noise_at(self, steps: int) -> float:
        """The exploration noise's sigma after this many steps."""
        progress = min(max(steps - self.warmup_steps, 0) / self.noise_decay_steps, 1)
        return self.noise_start + progress * (self.noise_end - self.noise_start)


# Networks


def perceptron(sizes: Sequence[int]) -> nn.Sequential:
    """Linear layers with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    # A small last layer starts actions and values near zero (Lillicrap et al. 2015, section 7).
    for parameter in layers[-2].parameters():
        nn.init.uniform_(parameter, -3e-3, 3e-3)
    return nn.Sequential(*layers[:-1])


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


class Normaliser:
    """The mean and spread of every observation seen. It never clips, so it can be folded away."""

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

    def add(self, observations: Array) -> None:
        wide = observations.astype(np.float64)
        self.sums[0] += len(wide)
        self.sums[1] += wide.sum(axis=0)
        self.sums[2] += (wide * wide).sum(axis=0)
        count, total, squares = self.pooled @ self.sums
        mean = total / count
        self.mean[:] = mean
        self.scale[:] = (np.abs(squares / count - mean**2) + self.VARIANCE_FLOOR) ** -0.5

    def __call__(self, observations: Array) -> Array:
        return (observations - self.mean) * self.scale

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.tensor(getattr(self, name)) for name in ("sums", "mean", "scale")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state.items():
            getattr(self, name)[:] = values.numpy()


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
    """The latest transitions, in arrays that are allocated once.

    A transition enters as one step. Until it spans `n_steps`, or its episode ends, each later step
    of its environment is added on in place. So every row is a correct target at every moment.
    """

    def __init__(self, config: Config, agents: int, observation_size: int, action_size: int):
        self.config, self.capacity = config, config.buffer_size
        seen, done = (observation_size,), (action_size,)
        widths = {"observations": seen, "actions": done, "next_observations": seen}
        self.columns = {
            name: np.zeros((self.capacity, agents, *widths.get(name, ())), np.float32)
            for name in Batch._fields
            if name != "rows"
        }
        self.added = 0
        self.growing = np.zeros(0, np.int64)  # Per environment: its latest rows that still grow.

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, step: Transition) -> None:
        count, n_steps = len(step.rewards), self.config.n_steps
        if count * n_steps > self.capacity:
            raise ValueError(f"buffer_size must be at least n_steps x envs, {count * n_steps}.")
        if len(self.growing) != count:
            self.growing = np.zeros(count, np.int64)
        self._write(step)
        self.added += count

    def _write(self, step: Transition) -> None:
        count, columns = len(step.rewards), self.columns
        # Truncation leaves the discount alone: the game would have gone on, so its value counts.
        discounts = self.config.discount * ~step.terminated

        # Rows that are still short of n steps take this one in.
        age, env = np.nonzero(np.arange(self.config.n_steps - 1)[:, None] < self.growing)
        earlier = (self.added + env - count * (age + 1)) % self.capacity
        columns["rewards"][earlier] += columns["discounts"][earlier] * step.rewards[env]
        columns["discounts"][earlier] *= discounts[env]
        columns["next_observations"][earlier] = step.next_observations[env]

        # It also begins rows of its own.
        rows = (self.added + np.arange(count)) % self.capacity
        values = step._asdict() | {"discounts": discounts, "weights": step.alive}
        for name, column in columns.items():
            column[rows] = values[name]
        self.growing = np.where((step.terminated | step.truncated).any(axis=1), 0, self.growing + 1)

    def abandon_episodes(self) -> None:
        self.growing[:] = 0

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self.batch((len(self) * rng.random(size)).astype(np.int64))

    def batch(self, rows: Array) -> Batch:
        return Batch._make([*(column.take(rows, 0) for column in self.columns.values()), rows])

    def report_errors(self, rows: Array, td_errors: Array) -> None:
        """Hear how wrong the critics were on these rows. Uniform replay has no use for it."""

    def state_dict(self) -> dict[str, Any]:
        filled = {name: torch.tensor(column[: len(self)]) for name, column in self.columns.items()}
        return {"columns": filled, "added": self.added, "growing": self.growing.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self.growing = state["added"], np.array(state["growing"], np.int64)
        for name, values in state["columns"].items():
            self.columns[name][: len(self)] = values.numpy()


# Targets and losses


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """y in the paper's equation 6. `next_values` is (critic, sample); twins give their lower."""
    if not rewards.shape == discounts.shape == next_values.shape[1:]:
        raise ValueError("rewards, discounts and each critic's values must have one shape.")
    return rewards + discounts * next_values.amin(dim=0)


def critic_loss(values: Tensor, targets: Tensor, weights: Tensor, smooth: bool = False) -> Tensor:
    """The paper's equation 6, averaged over twin critics. Smooth L1 grows only linearly past 1."""
    if not targets.shape == weights.shape == values.shape[1:]:
        raise ValueError("targets, weights and each critic's values must have one shape.")
    cost = nn.functional.smooth_l1_loss if smooth else nn.functional.mse_loss
    return (weights * cost(values, targets.expand_as(values), reduction="none")).mean()


def actor_loss(values: Tensor, before_tanh: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """Descending this follows the paper's equation 5. The penalty keeps tanh off its flat ends."""
    if not values.shape == weights.shape == before_tanh.shape[:-1]:
        raise ValueError("values, weights and actions must have one row for each sample.")
    return (weights * (penalty * (before_tanh**2).mean(dim=-1) - values)).mean()


# The learner


class Team(nn.Module):
    """The agents that share one actor and its critics. Without sharing, each is a team of one."""

    def __init__(self, members: list[int], actor: Actor, critics: list[Critic], config: Config):
        super().__init__()
        self.members = members
        self.actor, self.critics = actor, nn.ModuleList(critics)
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.to(config.device)
        self.actor_optimiser = Adam(actor.parameters(), config.actor_lr, fused=True)
        self.critic_optimiser = Adam(self.critics.parameters(), config.critic_lr, fused=True)

    def own(self, per_agent: list[Tensor]) -> Tensor:
        """The members' entries, as (member, sample, feature)."""
        return torch.stack([per_agent[agent] for agent in self.members])

    @torch.no_grad()
    def move_targets(self, share: float) -> None:
        online = [*self.actor.parameters(), *self.critics.parameters()]
        targets = [*self.target_actor.parameters(), *self.target_critics.parameters()]
        for target, parameter in zip(targets, online, strict=True):
            target.lerp_(parameter, share)


def _critic_order(agent: int, groups: Sequence[Sequence[int]]) -> list[int]:
    """Whom a centralised critic sees: its own agent first, so that one can serve a whole group."""
    own = next(group for group in groups if agent in group)
    place, others = own.index(agent), {i for group in groups for i in group} - set(own)
    return [*own[place:], *own[:place], *sorted(others)]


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

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Config | None = None,
        seed: int = 0,
        *,
        groups: Sequence[Sequence[int]] = (),
        local: Collection[int] = (),
        make_actor: Callable[[int, int, Sequence[int]], Actor] = Actor,
        make_critic: Callable[[int, int, Sequence[int]], Critic] = Critic,
        make_buffer: Callable[[Config, int, int, int], ReplayBuffer] = ReplayBuffer,
        make_noise: Callable[[np.random.Generator], OUNoise] | None = None,
    ) -> None:
        self.config = config = config or Config()
        self.observation_sizes, self.action_sizes = list(observation_sizes), list(action_sizes)
        self.agents = agents = list(range(len(observation_sizes)))
        groups = [agents] if config.share_weights else list(groups)
        groups += [[agent] for agent in agents if not any(agent in group for group in groups)]
        local = local if config.centralised_critic else agents
        for group in groups:
            if len({(observation_sizes[i], action_sizes[i], i in local) for i in group}) > 1:
                needs = "equal observation and action sizes, and one algorithm"
                raise ValueError(f"To share_weights, agents need {needs}.")
        if config.device != "cpu" and not torch.cuda.is_available():
            raise ValueError(f"device is {config.device!r}, but PyTorch finds no CUDA device.")

        self.seen_by = [[i] if i in local else _critic_order(i, groups) for i in agents]

        def make_team(members: list[int]) -> Team:
            first, seen = members[0], self.seen_by[members[0]]
            actor = make_actor(observation_sizes[first], action_sizes[first], config.actor_hidden)
            inputs = sum(observation_sizes[i] for i in seen), sum(action_sizes[i] for i in seen)
            count = 2 if config.twin_critics else 1
            critics = [make_critic(*inputs, config.critic_hidden) for _ in range(count)]
            return Team(members, actor, critics, config)

        with torch.random.fork_rng(devices=[]):  # The caller's random state is left as it was.
            torch.default_generator.manual_seed(seed)
            self.teams = [make_team(list(members)) for members in groups]
        self.team_of = [next(x for x in self.teams if agent in x.members) for agent in agents]

        self.rng = np.random.default_rng(seed)
        theta = config.ou_theta if config.noise == "ou" else 1.0
        self.noise = make_noise(self.rng) if make_noise else OUNoise(self.rng, theta)
        self.normaliser = Normaliser(groups, max(observation_sizes))
        self.buffer = make_buffer(config, len(agents), max(observation_sizes), max(action_sizes))
        self.action_mask = np.arange(max(action_sizes)) < np.array(action_sizes)[:, None]
        self.steps = self.updates = 0

    # Playing

    @property
    def noise_level(self) -> float:
        """The exploration noise's present sigma."""
        return self.config.noise_at(self.steps)

    def act(self, observations: ArrayLike, explore: bool = True) -> Array:
        """Each agent's action, from its own observation alone."""
        given = np.asarray(observations, np.float32)
        if given.shape[-2:] != self.normaliser.mean.shape:
            expected = self.normaliser.mean.shape
            raise ValueError(f"Observations must end in shape {expected}, not {given.shape}.")
        batched = given.reshape(-1, *given.shape[-2:])
        actions = self.exploring_actions(batched) if explore else self.greedy_actions(batched)
        return (actions.clip(-1, 1) * self.action_mask).reshape(*given.shape[:-1], -1)

    def exploring_actions(self, observations: Array) -> Array:
        shape = (len(observations), *self.action_mask.shape)
        if self.steps < self.config.warmup_steps:
            return self.rng.uniform(-1, 1, shape).astype(np.float32)
        return self.greedy_actions(observations) + self.noise.sample(shape, self.noise_level)

    @torch.no_grad()
    def greedy_actions(self, observations: Array) -> Array:
        actions = np.zeros((len(observations), *self.action_mask.shape), np.float32)
        for agent, own in enumerate(self._inputs(observations)):
            team = self.team_of[agent].eval()  # Batch norm plays by its running statistics.
            chosen = self.squash(team, team.actor.layers(own))
            actions[:, agent, : self.action_sizes[agent]] = chosen.cpu()
        return actions

    def squash(self, team: Team, outputs: Tensor) -> Tensor:
        """From an actor's last layer to its actions. Discrete ones override this."""
        return outputs.tanh()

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
        paid = np.asarray(rewards, np.float32).reshape(-1, len(self.agents))
        shape = paid.shape
        before, taken, after = (
            np.asarray(array, np.float32).reshape(*shape, -1)
            for array in (observations, actions, next_observations)
        )
        over, cut, playing = (
            np.full(shape, usual) if flags is None else np.asarray(flags, bool).reshape(shape)
            for flags, usual in ((terminated, False), (truncated, False), (alive, True))
        )
        step = Transition(before, taken, self.config.reward_scale * paid, after, over, cut, playing)
        self.buffer.add(step)
        if self.config.normalise_observations:
            self.normaliser.add(before)
        self.noise.reset(step.ended())
        self.steps += len(paid)

    def abandon_episodes(self) -> None:
        """Call this on resetting a game in mid-episode, so that no return runs into the next."""
        self.noise.reset(slice(None))
        self.buffer.abandon_episodes()

    # Learning

    def learn(self) -> list[Update]:
        """Make the updates that the steps so far have earned."""
        config = self.config
        earning_steps = self.steps - max(config.warmup_steps, config.batch_size)
        results = []
        while self.updates + 1 <= earning_steps * config.updates_per_step and len(self.buffer):
            results.append(self.replay())
        return results

    def replay(self) -> Update:
        """One update, on a batch drawn from the buffer."""
        batch = self.buffer.sample(self.config.batch_size, self.rng)
        update = self.update(batch)
        self.buffer.report_errors(batch.rows, update.td_errors)
        return update

    def update(self, batch: Batch, only: slice = slice(None)) -> Update:
        """The paper's Algorithm 1, for all teams or `only` some: critics, actors, then targets."""
        self.updates += 1
        for team in self.teams:
            team.train()
        observations = self._inputs(batch.observations)
        next_observations = self._inputs(batch.next_observations)
        actions = self._per_agent(batch.actions, self.action_sizes)
        rewards, discounts, weights = (
            self._tensor(array.T) for array in (batch.rewards, batch.discounts, batch.weights)
        )
        critic_losses, actor_losses = np.zeros((2, len(self.agents)))
        td_errors = np.zeros_like(batch.rewards)

        # Equation 6: each critic moves towards the reward plus the value of what follows.
        with torch.no_grad():
            next_actions = self.next_actions(next_observations)
        for team in self.teams[only]:
            own = team.members
            next_values = self._values(team, team.target_critics, next_observations, next_actions)
            targets = td_target(rewards[own], discounts[own], next_values)
            values = self._values(team, team.critics, observations, actions)
            loss = critic_loss(values, targets, weights[own], self.config.smooth_l1)
            critic_losses[own] = self._descend(team.critic_optimiser, loss)
            td_errors[:, own] = (targets - values[0].detach()).T.cpu()
        if self.updates % self.config.actor_delay:
            return Update(critic_losses, None, td_errors)

        # Equation 5: each actor changes its own action alone, the way that its critic prefers.
        if self.config.other_actions == "policy":
            actions = self._all_actions(observations, "actor")
        for team in self.teams[only]:
            own = team.members
            before_tanh = team.actor.layers(team.own(observations))
            chosen = self.squash(team, before_tanh)
            values = self._values(team, team.critics[:1], observations, actions, chosen)
            loss = actor_loss(values[0], before_tanh, weights[own], self.config.action_penalty)
            actor_losses[own] = self._descend(team.actor_optimiser, loss)
            team.move_targets(self.config.soft_update)
        return Update(critic_losses, actor_losses, td_errors)

    def next_actions(self, next_observations: list[Tensor]) -> list[Tensor]:
        """What each agent is expected to do next: a' in the paper's equation 6."""
        actions = self._all_actions(next_observations, "target_actor")
        if self.config.target_noise == 0:
            return actions
        noise = self._per_agent(self.smoothing_noise(len(actions[0])), self.action_sizes)
        return [(action + extra).clamp(-1, 1) for action, extra in zip(actions, noise, strict=True)]

    def smoothing_noise(self, samples: int) -> Array:
        """Blurs target actions, so that an actor cannot exploit a narrow spike in its critic."""
        draws = self.rng.standard_normal((samples, *self.action_mask.shape), dtype=np.float32)
        limit = self.config.target_noise_limit
        return (self.config.target_noise * draws).clip(-limit, limit)

    @torch.no_grad()
    def _all_actions(self, observations: list[Tensor], network: str) -> list[Tensor]:
        """Every agent's action, from its team's "actor" or "target_actor"."""
        actions: dict[int, Tensor] = {}
        for team in self.teams:
            outputs = getattr(team, network).layers(team.own(observations))
            actions.update(zip(team.members, self.squash(team, outputs), strict=True))
        return [actions[agent] for agent in self.agents]

    def _values(
        self,
        team: Team,
        critics: nn.ModuleList,
        observations: list[Tensor],
        actions: list[Tensor],
        own_actions: Tensor | None = None,
    ) -> Tensor:
        """Q as (critic, member, sample). `own_actions` replaces each member's own action."""
        seen_observations, seen_actions = [], []
        for place, agent in enumerate(team.members):
            own = actions[agent] if own_actions is None else own_actions[place]
            seen = self.seen_by[agent]
            seen_observations.append(torch.cat([observations[i] for i in seen], dim=1))
            seen_actions.append(torch.cat([own, *(actions[i] for i in seen[1:])], dim=1))
        inputs = torch.stack(seen_observations), torch.stack(seen_actions)
        return torch.stack([critic(*inputs) for critic in critics])

    def _descend(self, optimiser: Adam, loss: Tensor) -> float:
        parameters = optimiser.param_groups[0]["params"]
        optimiser.zero_grad()
        loss.backward(inputs=parameters)  # An actor's loss leaves the critic's gradients alone.
        if self.config.max_gradient_norm:
            nn.utils.clip_grad_norm_(parameters, self.config.max_gradient_norm)
        optimiser.step()
        return loss.item()

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.config.device)

    def _per_agent(self, padded: Array, sizes: list[int]) -> list[Tensor]:
        tensor = self._tensor(padded)
        return [tensor[:, agent, :size] for agent, size in enumerate(sizes)]

    def _inputs(self, observations: Array) -> list[Tensor]:
        """Each agent's observations, as its networks take them."""
        return self._per_agent(self.normaliser(observations), self.observation_sizes)

    # Saving

    @torch.no_grad()
    def actors(self) -> list[nn.Sequential]:
        """A CPU copy of each agent's actor that takes raw observations."""
        networks = []
        for agent, size in enumerate(self.observation_sizes):
            layers = copy.deepcopy(self.team_of[agent].actor.layers).cpu().requires_grad_(False)
            if not isinstance(layers[0], nn.Linear):
                raise ValueError("actors() needs networks that begin with a linear layer.")
            # W((x - mean) * scale) + b is (W * scale) x + (b - (W * scale) mean).
            weight, bias = layers[0].parameters()
            weight.mul_(torch.from_numpy(self.normaliser.scale[agent, :size]))
            bias.sub_(weight @ torch.from_numpy(self.normaliser.mean[agent, :size]))
            networks.append(layers.append(nn.Tanh()).eval())
        return networks

    def _stateful_parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("buffer", "noise", "normaliser")}
        for index, team in enumerate(self.teams):
            parts[f"networks {index}"] = team
            parts[f"actor optimiser {index}"] = team.actor_optimiser
            parts[f"critic optimiser {index}"] = team.critic_optimiser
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
