"""The helper's MADDPG with what its settings add. Each method calls the one that it extends."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_agents import Agent, Array, Batch, Samples, Update
from tennis_lab.graphs.engine import replay_methods, replayed
from tennis_lab.learners.base import joined
from tennis_lab.learners.maddpg import parts
from tennis_lab.learners.maddpg.inferring import InferredPolicies
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.replay_transforms import CountedEpisodes, buffers_in
from tennis_lab.learners.roster import Roster
from tennis_lab.learners.settings import MaddpgSettings

ILLEGAL = -1e6  # Added to a logit. It is finite, as an agent that has left has no legal choice.


class ExtendedMADDPG(helper.MADDPG):
    """Adds discrete actions, teams, schedules, published ways to explore, and agents' turns."""

    config: MaddpgSettings
    # `make_agents` sets these first, so that a subclass's constructor need not pass them on.
    roster, handed_in = Roster(), Parts()

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Any = None,
        seed: int = 0,
        **factories: Any,
    ) -> None:
        config = config if isinstance(config, MaddpgSettings) else MaddpgSettings(**vars(config))
        parts.check_agents(config, list(zip(observation_sizes, action_sizes, strict=True)))
        config = dataclasses.replace(config, share_weights=True) if config.one_agent else config
        given = parts.factories(config) | factories | self.handed_in._replace(learner=None).given
        given["make_buffer"] = partial(parts.wrapped_buffer, given["make_buffer"])
        super().__init__(observation_sizes, action_sizes, config, seed, **given)
        self.is_discrete = np.isin(self.agents, self.roster.discrete)[:, None]
        self.inferred = InferredPolicies(self) if config.infer_policies else None
        self.counted = next(
            (x for x in buffers_in(self.buffer) if type(x) is CountedEpisodes), None
        )
        for agent in self.networks[1:] if config.same_initial_weights else ():
            agent.load_state_dict(self.networks[0].state_dict())
        for agent in self.networks:
            replay_methods(agent, "move_targets")
            for tensor in agent.parameters() if config.max_tensor_norm else ():
                if tensor.requires_grad:
                    tensor.register_hook(partial(parts.clipped, config.max_tensor_norm))

    def arrange(self) -> tuple[list[list[int]], list[list[int]]]:
        groups, seen_by = super().arrange()
        for group in map(list, self.roster.groups):
            groups = [x for x in groups if x[0] not in group]
            others = [i for i in self.agents if i not in group]
            for place, member in enumerate(group if self.config.centralised_critic else ()):
                seen_by[member] = [*group[place:], *group[:place], *others]
        groups = [*map(list, self.roster.groups), *groups]
        if any(len({i in self.roster.local for i in group}) > 1 for group in groups):
            raise ValueError("To share_weights, agents need one algorithm.")
        return groups, [[i] if i in self.roster.local else x for i, x in enumerate(seen_by)]

    def parts(self) -> dict[str, Any]:
        return super().parts() | (self.inferred.parts() if self.inferred else {})

    # The steps, which take tensors and give tensors

    @replayed
    def update_critics(self, agents: list[Agent], samples: Samples) -> tuple[Tensor, Tensor]:
        return super().update_critics(agents, samples)

    @replayed
    def update_actors(self, agents: list[Agent], samples: Samples) -> Tensor:
        return super().update_actors(agents, samples)

    @replayed
    def update_targets(self, agents: list[Agent]) -> None:
        return super().update_targets(agents)

    @replayed
    def play(self, observations: Tensor) -> Tensor:
        return super().play(observations)

    def choose(self, agent: Agent, actor: nn.Module, observations: Tensor) -> Tensor:
        """A discrete agent's actions are its logits, from before its tanh. In an update they become
        a one-hot draw with the gradient of its softmax (straight-through Gumbel-softmax, Jang et
        al. 2017), or with `soft_actions` that softmax itself."""
        if (first := agent.members[0]) not in self.roster.discrete:
            return super().choose(agent, actor, observations)
        _, logits = helper.through_tanh(super().choose, agent, actor, observations)
        if not actor.training:
            return logits
        if self.roster.masks and (columns := self.roster.masks[first]):
            logits = logits + ILLEGAL * (observations[:, columns] < 0.5)
        noisy = (
            logits - (torch.empty_like(logits).exponential_(generator=self.generator) + 1e-30).log()
        )
        soft, hard = (
            noisy.softmax(-1),
            torch.zeros_like(logits).scatter(-1, noisy.argmax(-1, True), 1),
        )
        return soft if self.config.soft_actions else hard + soft - soft.detach()

    def next_actions(self, next_observations: list[Tensor]) -> list[Tensor]:
        actions = super().next_actions(next_observations)
        if self.config.target_noise and self.roster.discrete:  # A choice cannot be smoothed.
            plain = self.all_actions(next_observations, target=True)
            actions = [plain[i] if i in self.roster.discrete else actions[i] for i in self.agents]
        return (
            self.inferred.believed(self, next_observations, actions) if self.inferred else actions
        )

    # Agents that update one after another: on batches of their own, or with their own beliefs

    def update(self, batch: Batch, only: slice = slice(None)) -> Update:
        config = self.config
        own_batches = config.batch_per_agent and not config.pooled_replay and len(self.networks) > 1
        if not (own_batches or self.inferred) or only != slice(None):
            return super().update(batch, only)
        done, turns = self.updates, []
        for index, agent in enumerate(self.networks):
            self.updates, own = done, batch  # The agents' turns make one update between them.
            if index and own_batches:
                own = self.buffer.sample(config.batch_size, self.rng)
            if self.inferred:
                self.inferred.observers = agent.members
            wanted = own_batches and parts.hears_errors(self.buffer)
            errors = (
                helper.as_array(self.others_errors(agent, self.samples_of(own))) if wanted else 0
            )
            turn = super().update(own, slice(index, index + 1))
            turns.append(turn._replace(td_errors=turn.td_errors + errors))
            if own is not batch:
                self.buffer.report_errors(own.rows, turns[-1].td_errors)
        # Each turn's metrics are zero for the other agents.
        whole = Update._make(None if x[0] is None else sum(x) for x in zip(*turns, strict=True))
        return whole._replace(td_errors=turns[0].td_errors) if own_batches else whole

    @replayed
    @torch.no_grad()
    def others_errors(self, learning: Agent, samples: Samples) -> Tensor:
        """A row's priority counts every agent's error, and not only that of the one who drew it."""
        errors = torch.zeros_like(samples.rewards)
        next_actions = self.next_actions(list(samples.next_observations))
        for agent in (each for each in self.networks if each is not learning):
            values, targets = self.values_and_targets(agent, samples, next_actions)
            errors[agent.members] = (targets - values[0]).view(len(agent.members), -1)
        return errors.T

    def replay(self) -> Update:
        if self.inferred:
            self.inferred.fit(self)
        return super().replay()

    # Schedules

    def updates_due(self, steps: int) -> float:
        due, turn = super().updates_due(steps), self.config.slow_down_after
        if turn is None or steps <= turn:
            return due
        early = max(super().updates_due(turn), 0)
        return early + self.config.slow_down_to * (due - early)

    def learn(self) -> list[Update]:
        config = self.config
        scheduled = config.actor_lr_end is not None or config.critic_lr_end is not None
        for agent in self.networks if scheduled else ():
            for optimiser, first, last in (
                (agent.actor_optimiser, config.actor_lr, config.actor_lr_end),
                (agent.critic_optimiser, config.critic_lr, config.critic_lr_end),
            ):
                for group in optimiser.param_groups if last is not None else ():
                    group["lr"] = config.rate_at(self.steps, first, last)
        return super().learn()

    # Exploring

    @property
    def noise_scale(self) -> float:
        return self.config.scale_at(self.steps, 0 if self.counted is None else self.counted.count)

    @property
    def warming_up(self) -> bool:
        early = self.counted is not None and self.counted.count < self.config.warmup_episodes
        return (super().warming_up or early) and self.config.warmup_actions != "policy"

    def act(self, observations: Any, explore: bool = True) -> Array:
        self.acted_on = np.asarray(observations)  # It holds the masks.
        return super().act(observations, explore)

    def exploring_actions(self, observations: Array) -> Array:
        actions: Any = super().exploring_actions(observations)
        if self.config.warmup_actions == "normal" and self.warming_up:
            actions = self.rng.standard_normal(actions.shape, np.float32)
        if self.config.soft_actions and self.warming_up:
            actions = np.where(self.is_discrete, self.gumbel(actions.shape), actions)
        return actions

    def gumbel(self, shape: tuple[int, ...]) -> Array:
        """The largest of logits plus this noise is a draw from their softmax."""
        return -np.log(self.rng.standard_exponential(shape, np.float32) + np.float32(1e-30))

    def add_noise(self, actions: Array) -> Array:
        noisy, scale = super().add_noise(actions), self.noise_scale
        if self.config.blend_noise:
            signs = np.where(self.rng.random((len(actions), 1, 1)) < 0.5, -1, 1).astype(np.float32)
            noisy = (1 - scale) * actions + scale * signs * (noisy - actions)
        elif scale != 1:
            noisy = actions + scale * (noisy - actions)
        if not self.roster.discrete:
            return noisy
        return np.where(self.is_discrete, actions + self.gumbel(actions.shape), noisy)

    def playable(self, actions: Array) -> Array:
        if self.roster.discrete:
            legal = np.broadcast_to(self.action_mask, actions.shape).copy()
            for agent, columns in enumerate(self.roster.masks):
                if columns:
                    own = self.acted_on[..., agent, columns] > 0.5
                    legal[:, agent, : own.shape[-1]] = own
            logits = np.where(legal, actions, np.float32(-1e30))
            if self.config.soft_actions:
                choices = np.exp(logits - logits.max(axis=-1, keepdims=True))
                choices /= choices.sum(axis=-1, keepdims=True)
            else:
                choices = logits.argmax(axis=-1, keepdims=True) == np.arange(actions.shape[-1])
            actions = np.where(self.is_discrete, choices, actions)
        return super().playable(actions)


def make_agents(
    *arguments: Any, roster: Roster | None = None, handed_in: Parts | None = None
) -> Any:
    """From MADDPG's own arguments. The extensions go between a user's subclass and the helper."""
    kind: Any = ExtendedMADDPG
    own = (handed_in := handed_in or Parts()).learner
    # After a reload the helper has a new class, which must come before the one that we extend.
    roots = dict.fromkeys([helper.MADDPG, *ExtendedMADDPG.__bases__])
    if own or len(roots) > 1:
        kind = joined(*[own] * bool(own), ExtendedMADDPG, *roots)
    agents = kind.__new__(kind)
    agents.roster, agents.handed_in = roster or Roster(), handed_in
    agents.__init__(*arguments)
    replay_methods(agents)
    return agents
