"""The helper's MADDPG, or a subclass of it, with the extensions that its settings ask for."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch

import tennis_agents as helper
from tennis_agents import MADDPG, Agent, Array, Batch, Config, ReplayBuffer, Update
from tennis_lab.learners import exploration, networks
from tennis_lab.learners.endings import EndingsReplayed
from tennis_lab.learners.exploration import DiscreteActions, Extension, PublishedExploration
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.priorities import LargestErrors, Prioritised
from tennis_lab.learners.replay_transforms import (
    CountedEpisodes,
    Pooled,
    PoweredRewards,
    RewardedEpisodes,
    SharedRewards,
    SmoothedRewards,
)
from tennis_lab.learners.roster import Roster
from tennis_lab.learners.settings import MaddpgSettings, refuse, with_plug_ins


class TurnByTurn(Extension):
    """Agents that update one after another: on batches of their own, or with their own beliefs."""

    config: MaddpgSettings
    wants_errors: bool  # Whether the buffer has any use for TD errors.

    @property
    def takes_turns(self) -> bool:
        own_batches = self.config.batch_per_agent and not self.config.pooled_replay
        return (own_batches and len(self.networks) > 1) or self.config.infer_policies

    def update(self, batch: Batch, only: slice = slice(None)) -> Update:
        if not self.takes_turns or only != slice(None):
            return super().update(batch, only)
        done, turns, own_batches = self.updates, [], self.config.batch_per_agent
        for index, agent in enumerate(self.networks):
            self.updates, own = done, batch  # The agents' turns make one update between them.
            if index and own_batches:
                own = self.buffer.sample(self.config.batch_size, self.rng)
            others_errors = self._errors_of_others(agent, own) if own_batches else 0
            turn = super().update(own, slice(index, index + 1))
            turns.append(turn._replace(td_errors=turn.td_errors + others_errors))
            if own is not batch:
                self.buffer.report_errors(own.rows, turns[-1].td_errors)
        # Each turn's metrics are zero for the other agents.
        whole = Update._make(None if x[0] is None else sum(x) for x in zip(*turns, strict=True))
        return whole._replace(td_errors=turns[0].td_errors) if own_batches else whole

    @torch.no_grad()
    def _errors_of_others(self, learning: Agent, batch: Batch) -> Array:
        """A row's priority counts every agent's error, and not only that of the one who drew it."""
        errors = np.zeros_like(batch.rewards)
        if self.wants_errors:
            samples = self.samples_of(batch)
            next_actions = self.next_actions(samples.next_observations)
            for agent in (each for each in self.networks if each is not learning):
                values, targets = self.values_and_targets(agent, samples, next_actions)
                errors[:, agent.members] = (
                    (targets - values[0]).view(len(agent.members), -1).T.cpu()
                )
        return errors


class ScheduledRates(Extension):
    """Learning rates, and a rate of updates, that fall as the steps go by."""

    config: MaddpgSettings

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


class Extensions(DiscreteActions, PublishedExploration, TurnByTurn, ScheduledRates):
    """Hands MADDPG the networks, noise and buffer that the settings describe, or the user's own."""

    config: MaddpgSettings
    # Set on the class, so that the constructor of a user's subclass need not pass them on.
    roster, handed_in = Roster(), Parts()

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Config | None = None,
        seed: int = 0,
        roster: Roster | None = None,
        **options: Any,
    ) -> None:
        settings, self.roster = with_plug_ins(config), roster or self.roster
        self.discrete = np.isin(np.arange(len(action_sizes)), self.roster.discrete)
        self.any_discrete, self.masks = bool(self.roster.discrete), self.roster.masks
        _check_agents(settings, list(zip(observation_sizes, action_sizes, strict=True)))
        if settings.one_agent:
            settings = dataclasses.replace(settings, share_weights=True)
        published = settings.noise == "ou" and (
            settings.ou_draws != "normal" or not settings.reset_noise
        )
        usual = {
            "groups": self.roster.groups,
            "local": self.roster.local,
            "make_actor": partial(networks.make_actor, settings),
            "make_critic": partial(networks.make_critic, settings),
            "make_noise": partial(exploration.make_noise, settings) if published else None,
            "make_buffer": self.make_storage,
        }
        given: Any = usual | options | self.handed_in._replace(learner=None).given
        given["make_buffer"] = partial(self._wrapped_buffer, given["make_buffer"])
        super().__init__(observation_sizes, action_sizes, settings, seed, **given)
        for agent in self.networks[1:] if settings.same_initial_weights else ():
            agent.load_state_dict(self.networks[0].state_dict())
        if settings.max_tensor_norm:
            for tensor in (x for agent in self.networks for x in agent.parameters()):
                if tensor.requires_grad:
                    tensor.register_hook(partial(_clipped, settings.max_tensor_norm))

    def make_storage(self, *arguments: Any) -> ReplayBuffer:
        return helper.ReplayBuffer(*arguments)

    def _wrapped_buffer(self, make: Any, settings: Any, agents: int, *sizes: int) -> ReplayBuffer:
        pooled = settings.pooled_replay or settings.one_agent
        buffer = make(settings, 1 if pooled else agents, *sizes)
        if settings.prioritised:
            buffer = Prioritised(buffer, settings)
        if settings.ending_share:
            buffer = EndingsReplayed(buffer, settings)
        if settings.heap_share:
            buffer = LargestErrors(buffer, settings)
        self.wants_errors = type(buffer).report_errors is not helper.ReplayBuffer.report_errors
        if pooled:
            buffer = Pooled(buffer, agents, split_batch=settings.one_agent)
        if settings.reward_smoothing:
            buffer = SmoothedRewards(buffer, settings.reward_smoothing)
        if settings.rewarded_only:
            buffer = RewardedEpisodes(buffer)
        if settings.reward_sharing:
            buffer = SharedRewards(buffer, settings.reward_sharing)
        if settings.reward_power != 1:
            buffer = PoweredRewards(buffer, settings.reward_power, settings.reward_scale)
        if settings.warmup_episodes or settings.noise_episodes is not None:
            buffer = self.episodes = CountedEpisodes(buffer)
        return buffer

    def use_networks_from(self, sources: Sequence[Self]) -> None:
        """Play and learn with other learners' networks: for each of ours, its source's."""
        self.networks = [source.networks[index] for index, source in enumerate(sources)]


def _clipped(most: float, gradient: torch.Tensor) -> torch.Tensor:
    return gradient * (most / gradient.norm().clamp(min=most))


def extended(base: type[MADDPG], *further: type) -> Any:
    """The extensions go between a user's subclass and the helper's MADDPG, so both take effect."""
    root = next(x for x in reversed(base.__mro__) if x.__module__ == helper.__name__)
    own = () if base is root else (base,)
    return type(base.__name__ if own else "ExtendedMADDPG", (*own, *further, Extensions, root), {})


ExtendedMADDPG = extended(helper.MADDPG)


def _check_agents(settings: MaddpgSettings, sizes: list[tuple[int, int]]) -> None:
    alike, several = len(set(sizes)) == 1, len(sizes) > 1
    for name in ("pooled_replay", "one_agent", "same_initial_weights"):
        needs = f"{name} needs agents of equal observation and action sizes."
        refuse({needs: getattr(settings, name) and not alike})
    alone = bool(settings.reward_sharing) and not several
    refuse({"reward_sharing needs more than one agent.": alone})
