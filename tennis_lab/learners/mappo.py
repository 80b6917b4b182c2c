"""MAPPO and IPPO (Yu et al. 2022, arXiv 2103.01955). With one agent, both are PPO.

The agents play a rollout, and then take a few passes over it. An actor makes the actions that did
better than expected more likely, but by no more than `clip`. MAPPO's critic sees every agent, or
the game's global state. IPPO's sees only its own agent.

It is a `Learner` like any other, so this file can be copied and changed.
"""

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from tennis_agents import Array, Normaliser, Transition, descend, require, setting
from tennis_lab.envs.contract import AgentSpec, EnvSpec, best_choices
from tennis_lab.errors import WeightsError
from tennis_lab.graphs.engine import replayed
from tennis_lab.learners.base import Learner
from tennis_lab.learners.memory import Frames, HiddenStates, MemorySettings, lengthen_memory
from tennis_lab.learners.roster import sharing_groups
from tennis_lab.policies.layers import fold_scales, new_gru, unroll
from tennis_lab.policies.modules import layers_of, scaling_of
from tennis_lab.policies.player import Player
from tennis_lab.policies.policy import NetworkPolicy

ILLEGAL = -1e9  # The logit of a choice that the mask forbids.
MEMORIES = "memory", "critic_memory", "keep"  # What a rollout also holds where there are GRUs.


@dataclass(frozen=True)
class PpoSettings(MemorySettings):
    """MAPPO and IPPO."""

    actor_hidden: tuple[int, ...] = setting((64, 64), "Widths of the actor's hidden layers.")
    critic_hidden: tuple[int, ...] = setting((128, 64), "Widths of the critic's hidden layers.")
    share_weights: bool = setting(True, "Teammates with the same spaces share their networks.")
    centralised_critic: bool = setting(True, "A critic sees every agent, not only its own.")
    critic_state: Literal["observations", "global"] = setting(
        "observations", "What a centralised critic sees beside its own agent. global is state()."
    )
    normalise_observations: bool = setting(True, "Scale inputs by their running statistics.")
    normalise_values: bool = setting(True, "A critic predicts returns on their running scale.")
    reward_sharing: float = setting(0.0, "Share of a reward that is swapped for the team's mean.")

    discount: float = setting(0.99, "What a reward is worth for each step that it is delayed.")
    gae_lambda: float = setting(0.9, "From 0, which trusts the critic, to 1, which trusts rewards.")
    clip: float = setting(0.2, "How far an update may change the probability of an action.")
    entropy_bonus: float = setting(0.01, "Reward for keeping a discrete policy random.")
    initial_sigma: float = setting(0.5, "Of continuous actions. It is then learnt.")
    action_penalty: float = setting(0.0, "Cost of the squared output before tanh.")

    rollout_steps: int = setting(2048, "Steps played, in all environments, between two updates.")
    epochs: int = setting(4, "Passes over each rollout.")
    minibatches: int = setting(4, "Steps of Adam in each pass.")
    lr: float = setting(1.5e-3, "Adam's learning rate.")
    lr_end: float | None = setting(None, "That rate falls to this in a straight line.")
    lr_decay_steps: int = setting(1_000_000, "Steps over which it falls.")
    recurrent_lr_share: float = setting(0.25, "With a GRU, the rate is multiplied by this.")
    recurrent_kl: float = setting(0.005, "With a GRU, an update stops past this KL divergence.")
    max_gradient_norm: float | None = setting(None, "Gradients are clipped to this norm.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "one or more widths of at least 1", "actor_hidden critic_hidden")
        require(self, "between 0 and 1", "discount gae_lambda reward_sharing")
        require(self, "an integer of at least 1", "rollout_steps epochs minibatches lr_decay_steps")
        require(self, "finite and above 0", "clip initial_sigma lr max_gradient_norm")
        require(self, "finite and above 0", "recurrent_lr_share recurrent_kl")
        require(self, "finite and at least 0", "entropy_bonus action_penalty lr_end")


def advantages_of(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    continues: Array,
    discount: float,
    gae_lambda: float,
) -> Array:
    """GAE (Schulman et al. 2016), with time first in every array.

    Only a termination drops the next value. At a time limit it still counts, but like any ending,
    that stops the sum: `continues` is false there, and for an agent that has left.
    """
    td_errors = rewards + discount * ~terminated * next_values - values
    advantages, later = np.zeros_like(rewards), 0.0
    for step in reversed(range(len(td_errors))):
        advantages[step] = later = td_errors[step] + discount * gae_lambda * continues[step] * later
    return advantages


def clipped_loss(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective (Schulman et al. 2017, equation 7), negated, for each sample."""
    ratios = log_ratios.exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def network(sizes: Sequence[int], last_gain: float, memory_steps: int = 0) -> nn.Sequential:
    """ReLU layers with orthogonal weights. An actor's last is small, so it starts out random."""
    layers: list[nn.Module] = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes), 2):
        layer = nn.Linear(inputs, outputs)
        nn.init.orthogonal_(layer.weight, last_gain if depth == len(sizes) else 2**0.5)
        nn.init.zeros_(layer.bias)
        layers += [layer, nn.ReLU()]
    if memory_steps:
        layers.insert(-2, cell := new_gru(sizes[-2]))
        for weight in cell.weight:
            nn.init.orthogonal_(weight.detach())
        nn.init.zeros_(cell.bias)
        lengthen_memory(cell, memory_steps)
    return nn.Sequential(*layers[:-1])


def in_sequences(column: Array, steps: int) -> Array:
    """From (step, player, ...) to (step, sequence, ...). The last ones are padded with zeros."""
    padded = np.concatenate(
        [column, np.zeros_like(column, shape=(-len(column) % steps, *column.shape[1:]))]
    )
    return np.concatenate(np.split(padded, len(padded) // steps), axis=1)


class Group(nn.Module):
    """An actor and a critic, for one agent or for all the `members` that share them."""

    def __init__(
        self,
        members: list[int],
        agent: AgentSpec,
        inputs: int,
        critic_inputs: int,
        settings: PpoSettings,
    ) -> None:
        super().__init__()
        self.members, self.agent, self.inputs = members, agent, inputs
        sizes = [inputs, *settings.actor_hidden, agent.action_size]
        memory_steps = settings.memory_steps * settings.recurrent  # With none, there is no GRU.
        self.actor = network(sizes, 0.01, memory_steps)
        self.critic = network([critic_inputs, *settings.critic_hidden, 1], 1.0, memory_steps)
        if not agent.choices:
            self.actor.append(nn.Tanh())
        sigmas = torch.full([0 if agent.choices else agent.action_size], settings.initial_sigma)
        self.log_sigmas = nn.Parameter(sigmas.log())
        # Running sums of 1, the return and its square, in which old rollouts fade.
        self.return_sums: Tensor
        self.register_buffer("return_sums", torch.zeros(3, dtype=torch.float64))

    def log_probabilities(
        self, inputs: Tensor, legal: Tensor, actions: Tensor, memory: Any = None, keep: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Each action's log probability, and a bonus: the entropy, or minus the squared output.

        Where rewards are rare, the updates are mostly noise, and can carry a continuous action to
        the flat end of tanh, from which no gradient brings it back.
        """
        if not self.agent.choices:
            outputs, _ = unroll(self.actor[:-1], inputs, memory, keep)
            errors = (actions - outputs.tanh()) / self.log_sigmas.exp()
            logs = -(errors**2) / 2 - self.log_sigmas - math.log(2 * math.pi) / 2
            return logs.sum(-1), -(outputs**2).mean(-1)
        outputs, _ = unroll(self.actor, inputs, memory, keep)
        parts = outputs.masked_fill(~legal, ILLEGAL).split(list(self.agent.choices), -1)
        logs = torch.cat([part.log_softmax(-1) for part in parts], -1)
        return (logs * actions).sum(-1), -(logs.exp() * logs).sum(-1)

    def old_logs(self, samples: dict[str, Tensor]) -> Tensor:
        rows = {name: x.flatten(0, 1) for name, x in samples.items()}
        given = rows["inputs"], rows["legal"], rows["actions"], rows.get("memory")
        return self.log_probabilities(*given, samples.get("keep"))[0]

    @replayed
    @torch.no_grad()
    def play(self, inputs: Tensor, memory: Tensor | None) -> tuple[Tensor, Any, Tensor]:
        """The logits or the mean actions, the next memory, and the sigmas."""
        return *unroll(self.actor, inputs, memory), self.log_sigmas.exp()

    @replayed
    @torch.no_grad()
    def values(self, critic_inputs: Tensor, memory: Tensor | None) -> tuple[Tensor, Any]:
        return unroll(self.critic, critic_inputs, memory)

    def rows(self, per_agent: Array) -> Any:
        """From (sample, agent, feature) to a row for each member, or None without features."""
        own = per_agent.take(self.members, axis=1)
        return torch.from_numpy(own.reshape(-1, own.shape[2])) if own.size else None

    def return_scale(self) -> tuple[float, float]:
        """The mean and the standard deviation that a critic's output is measured by."""
        count, total, squares = self.return_sums.tolist()
        if not count:
            return 0.0, 1.0
        return total / count, max(squares / count - (total / count) ** 2, 1e-6) ** 0.5

    @torch.no_grad()
    def rescale(self, returns: Array) -> None:
        """Take in new returns, and leave the critic's predictions as they were (PopArt)."""
        old_mean, old_deviation = self.return_scale()
        wide = returns.astype(np.float64)
        first = not self.return_sums[0]
        self.return_sums.mul_(0.9).add_(torch.tensor([1, wide.mean(), (wide**2).mean()]))
        mean, deviation = self.return_scale()
        if not first:  # A new critic's predictions are not worth keeping.
            weight, bias = self.critic[-1].parameters()
            weight.mul_(old_deviation / deviation)
            bias.copy_((old_deviation * bias + old_mean - mean) / deviation)


class MAPPO(Learner):
    """Proximal policy optimisation for several agents, with centralised or local critics."""

    Settings: ClassVar[type] = PpoSettings
    PANELS: ClassVar = {
        "Exploration": {"entropy": "entropy, in nats", "sigma": "sigma, in units of action"},
        "Critic loss": {"critic_loss": "critic_loss"},
        "Change in an update": {"clipped": "share of samples clipped", "kl": "KL divergence"},
    }

    def __init__(self, spec: EnvSpec, settings: PpoSettings, seed: int) -> None:
        self.spec, self.settings, self.rng = spec, settings, np.random.default_rng(seed)
        self.uses_state = settings.centralised_critic and settings.critic_state == "global"
        if self.uses_state and not spec.state_size:
            raise ValueError(
                f"critic_state is global, but {spec.name} has no state() that we can use."
            )
        groups = sharing_groups(spec, settings.share_weights)
        self.frames = Frames(settings.preprocessing, max(spec.action_sizes))
        self.input_sizes = sizes = settings.preprocessing.input_sizes(spec)
        self.memory = HiddenStates(settings.actor_hidden[-1] * settings.recurrent)
        self.critic_memory = HiddenStates(settings.critic_hidden[-1] * settings.recurrent)
        self.normaliser = Normaliser(groups, max(sizes))
        self.state_normaliser = Normaliser([[0]], spec.state_size)
        blank = np.zeros((1, len(spec.agents), max(sizes)), np.float32)
        widths = [
            self.critic_inputs(x, blank, self.state_normaliser.mean).shape[-1] for x in groups
        ]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.groups = [
                Group(own, spec.agents[own[0]], sizes[own[0]], width, settings)
                for own, width in zip(groups, widths, strict=True)
            ]
        self.optimisers = [
            torch.optim.Adam(x.parameters(), settings.lr, eps=1e-5, fused=True) for x in self.groups
        ]
        self.rollout: list[dict[str, Array]] = []
        self.pending: dict[str, Array] = {}  # Of the step that is being played.
        self.steps = 0

    def critic_inputs(self, members: list[int], observations: Array, states: Array) -> Array:
        """As (sample, member, feature): its own observation first, and then all that it may see."""
        sizes, agents = self.input_sizes, len(self.spec.agents)
        own = observations[:, members, : sizes[members[0]]]
        if self.uses_state:
            everything = states.astype(np.float32)[:, None].repeat(len(members), axis=1)
            return np.concatenate([own, everything], axis=-1)
        if not self.settings.centralised_critic:
            return own
        rest = [agent for agent in range(agents) if agent not in members]
        orders = [[*members[place:], *members[:place], *rest] for place in range(len(members))]
        return observations[:, orders].reshape(len(observations), len(members), -1)

    def scaled_for_critic(self, group: Group, observations: Array, states: Array) -> Tensor:
        """Those inputs, normalised, with a row for each member."""
        states = self.state_normaliser(states) if self.uses_state else states
        inputs = self.critic_inputs(group.members, self.normaliser(observations), states)
        return torch.from_numpy(inputs).flatten(0, 1)

    # Playing

    def act(self, observations: Array, explore: bool = True) -> Array:
        inputs = self.normaliser(self.frames.current(observations, explore))
        memory = self.memory.current(observations, explore)
        following, envs = np.empty_like(memory), len(observations)
        drawn = np.zeros((*observations.shape[:2], max(self.spec.action_sizes)), np.float32)
        for group in self.groups:
            members, agent = group.members, group.agent
            found = group.play(group.rows(inputs[..., : group.inputs]), group.rows(memory))
            outputs, sigmas = found[0].numpy().reshape(envs, len(members), -1), found[2].numpy()
            if self.settings.recurrent:
                following[:, members] = found[1].numpy().reshape(envs, len(members), -1)
            if agent.choices and not np.isnan(outputs).any():
                # The largest of logits plus Gumbel noise is a draw from their softmax.
                outputs = outputs + self.rng.gumbel(size=outputs.shape) if explore else outputs
                outputs = best_choices(
                    outputs, agent.choices, agent.legal(observations[:, members])
                )
            elif explore and not agent.choices:
                outputs = outputs + sigmas * self.rng.standard_normal(outputs.shape)
            drawn[:, members, : agent.action_size] = outputs
        if explore:
            self.pending["actions"] = drawn  # Their probabilities are those before clipping.
            self.next_memory = following
        return drawn.clip(-1, 1)

    def observe_states(self, states: Array, next_states: Array) -> None:
        self.pending |= {"states": states, "next_states": next_states}

    def observe(self, *parts: Array) -> None:
        step = self.frames.advance(Transition(*parts))
        rewards, share = step.rewards.copy(), self.settings.reward_sharing
        teams: Any = self.spec.team_members() if share and self.spec.has_rivals else [slice(None)]
        for team in teams if share else ():
            rewards[:, team] += share * (
                rewards[:, team].mean(axis=1, keepdims=True) - rewards[:, team]
            )
        nothing = np.zeros((len(rewards), 0), np.float32)
        states = {"states": nothing, "next_states": nothing}
        self.rollout.append(step._asdict() | {"rewards": rewards} | states | self.pending)
        self.pending, self.steps = {}, self.steps + len(rewards)
        if self.settings.recurrent:
            self.remember(step, self.rollout[-1])

    def remember(self, step: Transition, row: dict[str, Array]) -> None:
        """Note the GRUs' states before this step, at which a sequence may begin, and move on."""
        memory = self.critic_memory.current(step.observations)
        row |= {"memory": self.memory.values, "critic_memory": memory, "keep": self.memory.kept}
        following = np.empty_like(memory)
        for group in self.groups:
            inputs = self.scaled_for_critic(group, step.observations, row["states"])
            states = group.values(inputs, group.rows(memory))[1].numpy()
            following[:, group.members] = states.reshape(len(memory), len(group.members), -1)
        self.memory.advance(step, self.next_memory)
        self.critic_memory.advance(step, following)

    def abandon_episodes(self) -> None:
        self.frames.reset(True)
        self.memory.reset()
        self.critic_memory.reset()
        if self.rollout:
            self.rollout[-1]["truncated"] = np.ones_like(self.rollout[-1]["truncated"])

    # Learning

    def learn(self) -> list[dict[str, Any]]:
        settings = self.settings
        if (
            not self.rollout
            or len(self.rollout) * len(self.rollout[0]["rewards"]) < settings.rollout_steps
        ):
            return []
        rollout = {
            name: np.concatenate([step[name] for step in self.rollout]) for name in self.rollout[0]
        }
        length, self.rollout = len(self.rollout), []
        progress = min(self.steps / settings.lr_decay_steps, 1)
        rate = (
            settings.lr
            if settings.lr_end is None
            else settings.lr + progress * (settings.lr_end - settings.lr)
        )
        rate *= settings.recurrent_lr_share if settings.recurrent else 1
        metrics = []
        for group, optimiser in zip(self.groups, self.optimisers, strict=True):
            optimiser.param_groups[0]["lr"] = rate
            metrics += self.update(group, optimiser, self.samples_of(group, rollout, length))
        if settings.normalise_observations:  # Only now, so that a rollout has one scaling.
            self.normaliser.add(rollout["observations"], rollout["alive"])
            if self.uses_state:
                self.state_normaliser.add(rollout["states"][:, None])
        return metrics

    @torch.no_grad()
    def samples_of(self, group: Group, rollout: dict[str, Array], length: int) -> dict[str, Tensor]:
        """The members' steps with their advantages and returns, as (step, sequence, ...).

        Without a GRU, a sequence is one step.
        """
        members, agent, settings = group.members, group.agent, self.settings
        now = self.scaled_for_critic(group, rollout["observations"], rollout["states"])
        after = self.scaled_for_critic(group, rollout["next_observations"], rollout["next_states"])
        memory = group.rows(rollout["critic_memory"]) if settings.recurrent else None
        outputs, memory = group.values(now, memory)
        mean, deviation = group.return_scale()
        values, next_values = (
            mean + deviation * x.numpy().reshape(length, -1)
            for x in (outputs, group.values(after, memory)[0])
        )
        rewards, terminated, truncated, alive = (
            rollout[name][:, members].reshape(length, -1)
            for name in ("rewards", "terminated", "truncated", "alive")
        )
        continues = alive & ~terminated & ~truncated
        continues[:-1] &= alive[1:]
        advantages = advantages_of(
            rewards,
            values,
            next_values,
            terminated,
            continues,
            settings.discount,
            settings.gae_lambda,
        )
        columns = {
            "inputs": self.normaliser(rollout["observations"])[:, members, : group.inputs],
            "legal": agent.legal(rollout["observations"][:, members]),
            "actions": rollout["actions"][:, members, : agent.action_size],
            "critic_inputs": now.numpy().reshape(-1, len(members), now.shape[1]),
            "advantages": advantages,
            "returns": advantages + values,
            "alive": alive,
        }
        columns |= {name: rollout[name][:, members] for name in MEMORIES if name in rollout}
        steps, samples = min(settings.sequence_steps, length) if settings.recurrent else 1, {}
        for name, column in columns.items():
            own = in_sequences(column.reshape(*alive.shape, *column.shape[2:]), steps)
            samples[name] = torch.from_numpy(own[:1] if name.endswith("memory") else own)
        return samples | {"old_logs": group.old_logs(samples).view(steps, -1)}

    def update(
        self, group: Group, optimiser: torch.optim.Adam, samples: dict[str, Tensor]
    ) -> list[dict[str, Any]]:
        """A minibatch is padded with sequences of no weight, so that one graph serves them all."""
        settings, alive, metrics = self.settings, samples["alive"], []
        played, advantages = alive.any(0).nonzero()[:, 0].numpy(), samples["advantages"][alive]
        if len(advantages) < max(settings.minibatches, 2):
            return []
        if settings.normalise_values:
            group.rescale(samples["returns"][alive].numpy())
        mean, deviation = group.return_scale()
        samples["returns"] = (samples["returns"] - mean) / deviation
        centred = samples["advantages"] - advantages.mean()
        samples["advantages"] = centred / (advantages.std() + 1e-8)
        most = -(-alive.shape[1] // settings.minibatches)
        columns = {name: column.numpy() for name, column in samples.items()}
        for _ in range(settings.epochs):
            shuffled = played[self.rng.permutation(len(played))]
            for rows in np.array_split(shuffled, min(settings.minibatches, len(played))):
                padded = np.resize(rows, most)
                batch = {name: column.take(padded, 1) for name, column in columns.items()}
                weights = batch.pop("alive") & (np.arange(most) < len(rows))
                batch["weights"] = weights / np.float32(weights.sum())
                given = {name: torch.from_numpy(x) for name, x in batch.items()}
                found = self.descend_on(given, group, optimiser)
                metrics.append({name: float(value) for name, value in found.items()})
                # A small change to a GRU compounds over a sequence, and can wipe out its memory.
                if settings.recurrent and metrics[-1]["kl"] > settings.recurrent_kl:
                    return metrics
        return metrics

    @replayed
    def descend_on(
        self, samples: dict[str, Tensor], group: Group, optimiser: torch.optim.Adam
    ) -> dict[str, Tensor]:
        """One step of Adam on the actor's loss and the critic's."""
        batch, keep = {name: x.flatten(0, 1) for name, x in samples.items()}, samples.get("keep")
        settings, discrete, weights = self.settings, bool(group.agent.choices), batch["weights"]
        logs, bonuses = group.log_probabilities(
            batch["inputs"], batch["legal"], batch["actions"], batch.get("memory"), keep
        )
        values, _ = unroll(group.critic, batch["critic_inputs"], batch.get("critic_memory"), keep)
        # The ratio of a row of padding could overflow, and no weight cancels infinity.
        log_ratios, values = (logs - batch["old_logs"]) * (weights > 0), values[:, 0]
        actor_losses = clipped_loss(log_ratios, batch["advantages"], settings.clip)
        critic_losses = nn.functional.huber_loss(values, batch["returns"], "none", delta=10.0)
        share = settings.entropy_bonus if discrete else settings.action_penalty
        descend(
            optimiser, (weights * (actor_losses - share * bonuses + critic_losses)).sum(), settings
        )

        ratios = log_ratios.exp()
        metrics = {"actor_loss": actor_losses, "critic_loss": critic_losses}
        metrics |= {"entropy": bonuses} if discrete else {"sigma": group.log_sigmas.exp().mean()}
        metrics |= {"clipped": (ratios - 1).abs() > settings.clip, "kl": ratios - 1 - log_ratios}
        return {name: (weights * each.detach()).sum() for name, each in metrics.items()}

    # Saving

    @torch.no_grad()
    def policy(self) -> NetworkPolicy:
        """Copies of the actors, each behind its normalisation."""
        players: dict[int, Player] = {}
        for group in self.groups:
            own = group.members[0], slice(group.inputs)
            first = scaling_of(self.normaliser.mean[own], self.normaliser.scale[own])
            actor = [
                *layers_of(nn.Sequential(first), group.inputs),
                *layers_of(group.actor, group.inputs),
            ]
            gives: Any = "logits" if group.agent.choices else "actions"
            sigmas = group.log_sigmas.exp().tolist()
            player = Player([fold_scales(actor)], gives, self.settings.preprocessing, sigmas)
            players |= dict.fromkeys(group.members, player)
        return NetworkPolicy([players[agent] for agent in sorted(players)])

    @torch.no_grad()
    def critics(self) -> list[tuple[nn.Module, int]]:
        if self.settings.recurrent:
            raise WeightsError("These critics have a GRU, and only actors are exported with one.")
        critics: dict[int, tuple[nn.Module, int]] = {}
        for group in self.groups:
            means, scales = (
                self.critic_inputs(
                    group.members,
                    getattr(self.normaliser, x)[None],
                    getattr(self.state_normaliser, x),
                )[0]
                for x in ("mean", "scale")
            )
            mean, deviation = group.return_scale()
            ends = scaling_of(means[0], scales[0]), scaling_of([-mean / deviation], [deviation])
            critic = nn.Sequential(ends[0], copy.deepcopy(group.critic), ends[1])
            critics |= dict.fromkeys(group.members, (critic, means.shape[1]))
        return [critics[agent] for agent in sorted(critics)]

    def named_networks(self) -> dict[str, tuple[nn.Module, list[int]]]:
        networks: dict[str, tuple[nn.Module, list[int]]] = {}
        for group in self.groups:
            first, *others = (self.spec.agents[x].name for x in group.members)
            owners = f"{first} and {len(others)} more, shared" if others else first
            for kind, own in (("actor", group.actor), ("critic", group.critic)):
                networks[f"{kind} of {owners}"] = own, [next(own.parameters()).shape[1]]
        return networks

    def _stateful_parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {x: getattr(self, x) for x in ("normaliser", "state_normaliser")}
        if self.settings.recurrent or self.settings.preprocessing.changes_inputs:
            parts |= {x: getattr(self, x) for x in ("frames", "memory", "critic_memory")}
        parts |= {f"group {number}": x for number, x in enumerate(self.groups)}
        return parts | {f"optimiser {number}": x for number, x in enumerate(self.optimisers)}

    def state_dict(self) -> dict[str, Any]:
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        rollout = [{name: torch.tensor(x) for name, x in step.items()} for step in self.rollout]
        return state | {
            "rollout": rollout,
            "steps": self.steps,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            part.load_state_dict(copy.deepcopy(state[name]))
        self.rollout = [{name: x.numpy() for name, x in step.items()} for step in state["rollout"]]
        self.steps, self.rng.bit_generator.state = state["steps"], state["rng"]
