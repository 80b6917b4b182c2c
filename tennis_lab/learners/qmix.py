"""QMIX (Rashid et al. 2018, arXiv 1803.11485), VDN (Sunehag et al. 2017) and IQL (Tan 1993).

Each agent has a Q-network that sees only its own observations. A mixer makes the team's value out
of the agents' values, and that is trained as DQN's is. The team's value never falls when an
agent's rises, so each agent's own best action is also the team's. IQL has no mixer.
"""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from tennis_agents import Array, Normaliser, Transition, critic_loss, descend, require, setting
from tennis_lab.envs.contract import AgentSpec, EnvSpec
from tennis_lab.errors import SettingsError, argument
from tennis_lab.graphs.engine import replayed
from tennis_lab.learners.algorithm import check_resources
from tennis_lab.learners.base import Learner, Metrics, Networks
from tennis_lab.learners.memory import Frames, HiddenStates, MemorySettings, lengthen_memory
from tennis_lab.learners.q_networks import chain, move_towards
from tennis_lab.learners.roster import refuse_several_parts, sharing_groups
from tennis_lab.learners.sequences import SequenceBuffer
from tennis_lab.learners.settings import QLearningSettings
from tennis_lab.policies.layers import Layer, fold_scales, new_gru, unroll
from tennis_lab.policies.modules import layers_of
from tennis_lab.policies.player import ILLEGAL, Player
from tennis_lab.policies.policy import NetworkPolicy

STATEFUL = (
    "team",
    "target",
    "optimiser",
    "buffer",
    "frames",
    "memory",
    "normaliser",
    "state_normaliser",
)


@dataclass(frozen=True)
class QmixSettings(QLearningSettings, MemorySettings):
    """QMIX, VDN and IQL."""

    mixer: Literal["qmix", "vdn", "none"] = setting(
        "qmix", "The team's value: a monotonic mix, a sum, or none, which is IQL."
    )
    mixer_width: int = setting(32, "Width of the mixer's hidden layer.")
    hypernetwork_width: int = setting(64, "Width of the networks that give the mixer's weights.")
    mixer_state: Literal["observations", "global"] = setting(
        "observations", "What those networks see. global is state()."
    )
    share_weights: bool = setting(True, "Teammates with the same spaces share their networks.")
    batch_size: int = setting(32, "Sequences in one update.")
    td_lambda: float = setting(0.0, "From 0, for targets of one step, to 1, which trusts rewards.")
    normalise_rewards: bool = setting(True, "Divide rewards by the size of the largest so far.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_q_learning()
        require(self, "an integer of at least 1", "mixer_width hypernetwork_width")
        require(self, "between 0 and 1", "td_lambda")


def check_fit(spec: EnvSpec, settings: QmixSettings) -> None:
    name = settings.mixer.replace("none", "iql").upper()
    need = f"{name} is for one team with discrete actions, and {spec.name}"
    if not all(agent.choices for agent in spec.agents):
        raise SettingsError(f"{need} has continuous ones.")
    if not spec.declares_teams:
        raise SettingsError(
            f"{need} is not known to be one. If it is, give {argument('teams', '*')}."
        )
    if spec.has_rivals:
        raise SettingsError(f"{need} has {len(spec.team_members())} teams.")
    refuse_several_parts(spec, name)
    if settings.mixer == "qmix" and settings.mixer_state == "global" and not spec.state_size:
        raise SettingsError(
            f"mixer_state is global, but {spec.name} has no state() that we can use."
        )
    inputs = sum(settings.preprocessing.input_sizes(spec))
    row = inputs + spec.state_size + len(spec.agents) * settings.hidden[-1] * settings.recurrent
    check_resources(settings, row, 1, (inputs, settings.hypernetwork_width, settings.mixer_width))


def check_run(settings: QmixSettings, envs: int) -> None:
    if settings.buffer_size < (rows := envs * (settings.sequence_steps + 1)):
        raise SettingsError(f"buffer_size must be at least (sequence_steps + 1) x envs, {rows}.")


def lambda_returns(
    rewards: Tensor, discounts: Tensor, next_values: Tensor, traces: Tensor
) -> Tensor:
    """Peng's Q(lambda), with time first. A trace is lambda where the next step follows, or 0."""
    returns, later = [], next_values[-1]
    shares = discounts * traces
    own = rewards + (discounts - shares) * next_values
    for step in reversed(range(len(own))):
        returns.append(later := own[step] + shares[step] * later)
    return torch.stack(returns[::-1])


def as_index(numbers: list[int]) -> slice | list[int]:
    """A slice where they are in a row, since that copies nothing."""
    start, stop = numbers[0], numbers[-1] + 1
    return slice(start, stop) if numbers == [*range(start, stop)] else numbers


class Mixer(nn.Module):
    """The paper's figure 2. Its weights are absolute values, which is what makes it monotonic."""

    def __init__(self, agents: int, state_size: int, width: int, hypernetwork_width: int) -> None:
        super().__init__()
        sizes = state_size, hypernetwork_width
        self.first_weights = chain([*sizes, agents * width], nn.Linear, nn.ReLU)
        self.first_biases = nn.Linear(state_size, width)
        self.last_weights = chain([*sizes, width], nn.Linear, nn.ReLU)
        self.last_bias = chain([state_size, width, 1], nn.Linear, nn.ReLU)
        # It starts near the agents' sum, whatever the state, which learns sooner and more steadily.
        for network in (self.first_weights, self.last_weights):
            weight, bias = network[-1].parameters()
            weight.detach().mul_(0.1)
            nn.init.constant_(bias, width**-0.5)

    def forward(self, values: Tensor, states: Tensor) -> Tensor:
        """From (sample, agent) to (sample, 1)."""
        states = states.tanh()  # Or the weights grow with a strange state, and the values diverge.
        weights = self.first_weights(states).abs().unflatten(1, (values.shape[1], -1))
        hidden = nn.functional.elu((values[..., None] * weights).sum(1) + self.first_biases(states))
        mixed = (hidden * self.last_weights(states).abs()).sum(1, keepdim=True)
        return mixed + self.last_bias(states)


class Group(nn.Module):
    """The Q-network that these `members` share. Its input ends in a one-hot code of who plays."""

    def __init__(
        self, members: list[int], agent: AgentSpec, inputs: int, settings: QmixSettings
    ) -> None:
        super().__init__()
        self.members, self.agent, self.inputs = members, agent, inputs
        self.index = as_index(members)
        self.identities = nn.Buffer(torch.eye(len(members)))
        sizes = [inputs + len(members), *settings.hidden, agent.action_size]
        self.layers = chain(sizes, nn.Linear, nn.ReLU)
        if settings.recurrent:
            self.layers.insert(len(self.layers) - 1, cell := new_gru(settings.hidden[-1]))
            lengthen_memory(cell, settings.memory_steps)

    def forward(self, inputs: Tensor, memory: Any = None, keep: Any = None) -> tuple[Tensor, Any]:
        """From (..., agent, feature) to (..., member, action), with the GRU's states likewise."""
        own = inputs[..., self.index, : self.inputs]
        own = torch.cat([own, self.identities.expand(*own.shape[:-1], -1)], dim=-1)
        memory = None if memory is None else memory[:, self.index].flatten(0, 1)
        keep = None if keep is None else keep[..., self.index].flatten(1)
        values, states = unroll(self.layers, own.flatten(0, -2), memory, keep)
        shape = (*own.shape[:-1], -1)
        return values.view(shape), None if states is None else states.view(shape)

    def best(self, values: Tensor, observations: Tensor) -> Tensor:
        """The number of each member's best legal action."""
        if self.agent.masked:
            end = self.agent.observation_size
            masks = observations[..., self.index, end - self.agent.action_size : end]
            values = values.masked_fill(masks <= 0.5, ILLEGAL)
        return values.argmax(-1, keepdim=True)


class Team(nn.Module):
    """All that is trained, so that one copy of it is the target."""

    def __init__(self, groups: list[Group], mixer: Mixer | None, adds: bool) -> None:
        super().__init__()
        self.groups: Any = nn.ModuleList(groups)
        self.mixer, self.adds = mixer, adds
        order = [agent for group in groups for agent in group.members]
        self.places = as_index([order.index(agent) for agent in range(len(order))])

    def value(self, values: list[Tensor], actions: list[Tensor], alive: Tensor, states: Any) -> Any:
        """Of each group's actions: (step, sequence, 1), or without a mixer one for each agent."""
        chosen = [own.gather(-1, taken) for own, taken in zip(values, actions, strict=True)]
        each = torch.cat(chosen, dim=2).squeeze(3)[..., self.places]
        if self.mixer is not None:
            return self.mixer((each * alive).flatten(0, 1), states).view(len(each), -1, 1)
        return (each * alive).sum(2, keepdim=True) if self.adds else each


class QMIX(Learner):
    """Q-learning for one team, whose value is decomposed into a value for each agent."""

    Settings: ClassVar[type] = QmixSettings
    PANELS: ClassVar = {
        "Exploration": {"epsilon": "epsilon, the share of random actions"},
        "Loss": {"loss": "loss"},
        "Q of the actions replayed": {"q_mean": "on average"},
    }

    def __init__(self, spec: EnvSpec, settings: QmixSettings, seed: int) -> None:
        check_fit(spec, settings)
        self.spec, self.settings, self.rng = spec, settings, np.random.default_rng(seed)
        self.uses_state = settings.mixer == "qmix" and settings.mixer_state == "global"
        self.frames = Frames(settings.preprocessing, max(spec.action_sizes))
        self.memory = HiddenStates(settings.hidden[-1] * settings.recurrent)
        sizes, agents = settings.preprocessing.input_sizes(spec), len(spec.agents)
        sharing = sharing_groups(spec, settings.share_weights)
        self.normaliser = Normaliser(sharing, max(sizes))
        self.state_normaliser = Normaliser([[0]], spec.state_size)
        self.state_size = spec.state_size if self.uses_state else agents * max(sizes)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            groups = [Group(x, spec.agents[x[0]], sizes[x[0]], settings) for x in sharing]
            widths = self.state_size, settings.mixer_width, settings.hypernetwork_width
            mixer = Mixer(agents, *widths) if settings.mixer == "qmix" else None
        self.team = Team(groups, mixer, settings.mixer == "vdn")
        self.target = copy.deepcopy(self.team).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.team.parameters(), settings.lr, fused=True)
        # A sequence's last row only gives the value that follows the one before it.
        self.buffer = SequenceBuffer(settings.buffer_size, settings.sequence_steps + 1)
        self.steps, self.updates, self.largest_reward = 0, 0, 0.0
        self.ended: Array | None = None  # The game's own word on the step to be observed.

    # Playing

    def act(self, observations: Array, explore: bool = True) -> Array:
        inputs = torch.from_numpy(self.normaliser(self.frames.current(observations, explore)))
        memory = self.memory.current(observations, explore)
        given = torch.from_numpy(memory) if self.settings.recurrent else None
        epsilon, following = explore * self.settings.epsilon_at(self.steps), np.empty_like(memory)
        actions = np.zeros((*observations.shape[:2], max(self.spec.action_sizes)), np.float32)
        for group, (outputs, states) in zip(
            self.team.groups, self.play(inputs, given), strict=True
        ):
            values, members = outputs.numpy(), group.index
            if epsilon:  # The largest of some random values is a random action.
                draws = self.rng.random((*values.shape[:2], 1 + values.shape[2]))
                values = np.where(draws[..., :1] < epsilon, draws[..., 1:], values)
            if group.agent.masked:
                values = np.where(group.agent.legal(observations[:, members]), values, -np.inf)
            actions[:, members] = values.argmax(2)[..., None] == np.arange(actions.shape[2])
            if states is not None:
                following[:, members] = states.numpy()
        if explore:
            self.next_memory = following
        return actions

    @replayed
    @torch.no_grad()
    def play(self, inputs: Tensor, memory: Tensor | None) -> list[tuple[Tensor, Any]]:
        return [group(inputs, memory) for group in self.team.groups]

    def observe_states(self, states: Array, next_states: Array) -> None:
        self.states, self.next_states = states, next_states

    def observe_endings(self, ended: Array) -> None:
        self.ended = ended

    def observe(self, *parts: Array) -> None:
        """An episode is a row for each step, and a row of no weight for where it ended."""
        step, settings = self.frames.advance(Transition(*parts)), self.settings
        rewards = step.rewards.sum(1, keepdims=True)  # The team's is counted as its score is.
        rewards /= 1 if self.spec.scoring == "sum" else len(self.spec.agents)
        ended, survivors = step.ended(), step.alive & ~step.terminated
        weights, goes_on = step.alive, survivors
        if settings.mixer != "none":  # The team plays on without an agent that has left.
            ended = ended if self.ended is None else self.ended
            weights = step.alive.max(1, keepdims=True)
            goes_on = (survivors.max(1) | ~ended)[:, None]  # Perhaps only with one that joins now.
        row = {"inputs": step.observations, "actions": step.actions.argmax(2), "rewards": rewards}
        row |= {"alive": step.alive, "goes_on": goes_on, "weights": weights}
        last = {"inputs": step.next_observations, "alive": survivors, "weights": weights & False}
        if self.uses_state:
            row["states"], last["states"] = self.states, self.next_states
        if settings.recurrent:  # One that was just cut short still needs its memory, for a value.
            row |= {"memory": self.memory.values, "keep": self.memory.kept | ~step.alive}
            last["keep"] = np.ones_like(step.alive)
            self.memory.advance(step, self.next_memory)
        self.buffer.add(row)
        if np.count_nonzero(ended):
            self.buffer.add(row | last, ended)
        if settings.normalise_observations:
            self.normaliser.add(step.observations, step.alive)
            if self.uses_state:
                self.state_normaliser.add(self.states[:, None])
        self.largest_reward = max(self.largest_reward, float(np.abs(rewards).max()))
        self.steps += len(rewards)

    def abandon_episodes(self) -> None:
        self.frames.reset(True)
        self.memory.reset()
        self.buffer.clear_latest("weights")  # Nothing will follow those rows.

    # Learning

    def learn(self) -> list[Metrics]:
        settings, metrics = self.settings, list[Metrics]()
        due = (self.steps - settings.warmup_steps) * settings.updates_per_step
        scale = settings.reward_scale / (settings.normalise_rewards * self.largest_reward or 1)
        while self.updates + 1 <= due and self.buffer.is_ready:
            self.updates += 1
            self.optimiser.param_groups[0]["lr"] = settings.lr_at(self.steps)
            batch = self.buffer.sample(settings.batch_size, self.rng)
            batch["rewards"] = torch.from_numpy(batch["rewards"].numpy() * np.float32(scale))
            batch["scaled"] = torch.from_numpy(self.normaliser(batch["inputs"].numpy()))
            if self.uses_state:
                batch["states"] = torch.from_numpy(self.state_normaliser(batch["states"].numpy()))
            loss, value = self.fit(batch)
            metrics.append({"loss": loss.item(), "q_mean": value.item() / scale})
            if share := settings.target_share(self.updates):
                self.move_target(share)
        return metrics

    @replayed
    def fit(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """One step of Adam on the paper's equation 6. Gives the loss and the mean value."""
        settings, groups, alive = self.settings, self.team.groups, batch["alive"]
        given = batch["scaled"], batch.get("memory"), batch.get("keep")
        states = batch.get("states", batch["scaled"]).flatten(0, 1).flatten(1)
        each = [group(*given)[0] for group in groups]
        played = [batch["actions"][..., group.index, None] for group in groups]
        values = self.team.value(each, played, alive, states)[:-1]
        weights = batch["weights"].float()
        with torch.no_grad():
            judged = [group(*given)[0] for group in self.target.groups]
            choosers = zip(groups, each if settings.double else judged, strict=True)
            best = [group.best(own, batch["inputs"]) for group, own in choosers]
            targets = lambda_returns(
                batch["rewards"][:-1],
                settings.discount * batch["goes_on"][:-1],
                self.target.value(judged, best, alive, states)[1:],
                settings.td_lambda * weights[1:],
            )
        loss = critic_loss(values[None], targets, weights[:-1], settings.smooth_l1)
        mean = (weights[:-1] * values.detach()).sum() / weights[:-1].sum().clamp(min=1)
        return descend(self.optimiser, loss, settings), mean

    @replayed
    def move_target(self, share: float) -> None:
        move_towards(self.target, self.team, share)

    def metrics(self, observations: Array) -> Metrics:
        epsilon = round(self.settings.epsilon_at(self.steps), 6)
        return {"epsilon": epsilon, "loss": None, "q_mean": None, "buffer_size": len(self.buffer)}

    # Saving

    def policy(self) -> NetworkPolicy:
        """Each agent's copy has its normalisation and its identity in the first layer."""
        players = {}
        for group in self.team.groups:
            own = group.members[0], slice(group.inputs)
            mean, scale = self.normaliser.mean[own], self.normaliser.scale[own]
            first, *rest = layers_of(group.layers, group.inputs + len(group.members))
            weight, identities = first.weight[:, : group.inputs], first.weight[:, group.inputs :]
            for agent, identity in zip(group.members, identities.T, strict=True):
                layers = (
                    Layer("scale", scale, -mean * scale),
                    Layer("linear", weight, first.bias + identity),
                )
                network = fold_scales([*layers, *rest])
                players[agent] = Player([network], "values", self.settings.preprocessing)
        return NetworkPolicy([players[agent] for agent in sorted(players)])

    def named_networks(self) -> Networks:
        networks: dict[str, Any] = {}
        for group in self.team.groups:
            owners = ", ".join(self.spec.names[agent] for agent in group.members)
            networks[f"Q-network of {owners}"] = group.layers, [group.inputs + len(group.members)]
        if self.team.mixer is not None:
            networks["mixer"] = self.team.mixer, [len(self.spec.agents), self.state_size]
        return networks

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name).state_dict() for name in STATEFUL}
        counts = self.steps, self.updates, self.largest_reward
        return state | {"counts": counts, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in STATEFUL:
            own = copy.deepcopy(state[name]) if name == "optimiser" else state[name]
            getattr(self, name).load_state_dict(own)
        self.steps, self.updates, self.largest_reward = state["counts"]
        self.rng.bit_generator.state = state["rng"]
