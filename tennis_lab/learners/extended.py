"""The helper module's MADDPG, handed the plug-ins that its settings ask for."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax
from torch import Tensor, nn

from tennis_agents import MADDPG, Array, Config, OUNoise, ReplayBuffer, Team, Transition, Update
from tennis_lab.learners.contract import Figures, mean_or_none
from tennis_lab.learners.networks import make_actor, make_critic
from tennis_lab.learners.priorities import Prioritised
from tennis_lab.learners.replay_transforms import (
    BufferWrapper,
    Pooled,
    PoweredRewards,
    SharedRewards,
    SmoothedRewards,
)
from tennis_lab.learners.settings import MaddpgSettings, refuse, with_plug_ins

SATURATED = 0.95


class Roster(NamedTuple):
    """Who is who, with agents known by number."""

    discrete: Sequence[int] = ()  # Those that choose one of their actions.
    groups: Sequence[Sequence[int]] = ()  # Those that share weights.
    local: Sequence[int] = ()  # Those that learn by DDPG.
    sides: Sequence[int] = ()  # For each agent, the number of its side. Teammates have the same.


class PublishedOUNoise(OUNoise):
    """OU noise that may be driven by draws from [0, 1), and may carry over between episodes."""

    def __init__(self, rng: np.random.Generator, settings: MaddpgSettings) -> None:
        super().__init__(rng, settings.ou_theta)
        self.uniform, self.resets = settings.ou_draws == "uniform", settings.reset_noise

    def draw(self, shape: tuple[int, ...]) -> Array:
        return self.rng.random(shape, np.float32) if self.uniform else super().draw(shape)

    def reset(self, ended: Array | slice) -> None:
        if self.resets:
            super().reset(ended)


class CountedEpisodes(BufferWrapper):
    """Counts the episodes that pass, for the schedules that go by episodes."""

    count = 0

    def add(self, step: Transition) -> None:
        self.inner.add(step)
        self.count += int(step.ended().sum())

    def state_dict(self) -> dict[str, Any]:
        return {"inner": self.inner.state_dict(), "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state["inner"])
        self.count = state["count"]


class ExtendedMADDPG(MADDPG):
    config: MaddpgSettings
    storage: type[ReplayBuffer] = ReplayBuffer

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Config | None = None,
        seed: int = 0,
        roster: Roster | None = None,
    ) -> None:
        settings, self.roster = with_plug_ins(config), roster or Roster()
        self.discrete = np.isin(np.arange(len(action_sizes)), self.roster.discrete)
        _check_agents(settings, list(zip(observation_sizes, action_sizes, strict=True)))
        if settings.one_agent:
            settings = dataclasses.replace(settings, share_weights=True)
        super().__init__(
            observation_sizes,
            action_sizes,
            settings,
            seed,
            groups=self.roster.groups,
            local=self.roster.local,
            make_actor=partial(make_actor, settings),
            make_critic=partial(make_critic, settings),
            make_buffer=lambda _, *sizes: self._make_buffer(*sizes),
            make_noise=partial(PublishedOUNoise, settings=settings)
            if settings.noise == "ou"
            else None,
        )
        for team in self.teams[1:] if settings.same_initial_weights else ():
            team.load_state_dict(self.teams[0].state_dict())

    def _make_buffer(self, agents: int, observation_size: int, action_size: int) -> ReplayBuffer:
        settings = self.config
        pooled = settings.pooled_replay or settings.one_agent
        buffer = self.storage(settings, 1 if pooled else agents, observation_size, action_size)
        if settings.prioritised:
            buffer = Prioritised(buffer, settings)
        if pooled:
            buffer = Pooled(buffer, agents, split_batch=settings.one_agent)
        if settings.reward_smoothing:
            buffer = SmoothedRewards(buffer, settings.reward_smoothing)
        if settings.reward_sharing:
            buffer = SharedRewards(buffer, settings.reward_sharing)
        if settings.reward_power != 1:
            buffer = PoweredRewards(buffer, settings.reward_power, settings.reward_scale)
        if settings.warmup_episodes or settings.noise_episodes is not None:
            buffer = CountedEpisodes(buffer)
        return buffer

    @property
    def _episodes(self) -> int:
        return self.buffer.count if isinstance(self.buffer, CountedEpisodes) else 0

    @property
    def noise_level(self) -> float:
        """The noise's present sigma, times its scale."""
        return self.config.noise_at(self.steps) * self.config.scale_at(self.steps, self._episodes)

    def line_up(self, donors: Sequence[Self]) -> None:
        """Play and learn with other learners' networks: for each team, its donor's."""
        self.teams = [donor.teams[index] for index, donor in enumerate(donors)]
        self.team_of = [next(x for x in self.teams if i in x.members) for i in self.agents]

    def gumbel(self, shape: Sequence[int]) -> Array:
        return self.rng.gumbel(size=tuple(shape)).astype(np.float32)

    def squash(self, team: Team, outputs: Tensor) -> Tensor:
        """A discrete actor's outputs are logits. In an update they become a one-hot draw, with the
        gradient of its softmax (straight-through Gumbel-softmax, Jang et al. 2017)."""
        if not self.discrete[team.members[0]]:
            return super().squash(team, outputs)
        if not team.training:
            return outputs
        logits = outputs + self._tensor(self.gumbel(outputs.shape))
        soft, hard = logits.softmax(-1), nn.functional.one_hot(logits.argmax(-1), logits.shape[-1])
        return hard + soft - soft.detach()

    def smoothing_noise(self, samples: int) -> Array:
        return super().smoothing_noise(samples) * ~self.discrete[:, None]

    def preferences(self, observations: Array) -> Array:
        """Each continuous agent's action, and each discrete one's logits."""
        return super().greedy_actions(observations)

    def _chosen(self, preferences: Array) -> Array:
        if not self.roster.discrete:
            return preferences
        best = np.where(self.action_mask, preferences, -np.inf).argmax(axis=-1, keepdims=True)
        return np.where(
            self.discrete[:, None], best == np.arange(preferences.shape[-1]), preferences
        )

    def greedy_actions(self, observations: Array) -> Array:
        return self._chosen(self.preferences(observations))

    def exploring_actions(self, observations: Array) -> Array:
        return self._chosen(self._noisy_preferences(observations))

    def _noisy_preferences(self, observations: Array) -> Array:
        settings, shape = self.config, (len(observations), *self.action_mask.shape)
        if self.steps < settings.warmup_steps or self._episodes < settings.warmup_episodes:
            if settings.warmup_actions == "normal":
                return self.rng.standard_normal(shape, np.float32)
            return self.rng.uniform(-1, 1, shape).astype(np.float32)
        actions = self.preferences(observations)
        noise = self.noise.sample(shape, settings.noise_at(self.steps))
        scale = settings.scale_at(self.steps, self._episodes)
        if settings.blend_noise:
            negative = self.rng.random((len(noise), 1, 1)) < 0.5  # One sign for a whole court.
            noisy = (1 - scale) * actions + scale * np.where(negative, -noise, noise)
        else:
            noisy = actions + scale * noise
        if not self.roster.discrete:
            return noisy
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        return np.where(self.discrete[:, None], actions + self.gumbel(shape), noisy)

    def replay(self) -> Update:
        return self.replay_in_turns() if self.config.batch_per_agent else super().replay()

    def replay_in_turns(self) -> Update:
        done, parts = self.updates, []
        for index in range(len(self.teams)):
            self.updates = done  # The agents' turns make one update between them.
            if not index or self.config.batch_per_agent:
                batch = self.buffer.sample(self.config.batch_size, self.rng)
            parts.append(self.update(batch, slice(index, index + 1)))
            self.buffer.report_errors(batch.rows, parts[-1].td_errors)
        # Each part is zero for the agents whose turn it was not.
        return Update._make(None if x[0] is None else sum(x) for x in zip(*parts, strict=True))

    def figures(self, seen: Array, updates: list[Update], agents: Sequence[str]) -> Figures:
        preferences = np.where(self.action_mask, self.preferences(seen), -np.inf)
        # A discrete agent is saturated where one choice has nearly all the chance.
        sure = softmax(preferences, axis=-1).max(axis=-1, keepdims=True)
        saturated = np.where(self.discrete[:, None], sure, np.abs(preferences)) > SATURATED
        saturated &= self.action_mask
        figures: Figures = {
            "noise": round(self.noise_level, 6),
            "saturation": round(float(saturated.sum() / len(seen) / sum(self.action_sizes)), 4),
            "buffer_size": len(self.buffer),
        }
        losses = {
            "critic_loss": [update.critic_losses for update in updates],
            "actor_loss": [x.actor_losses for x in updates if x.actor_losses is not None],
        }
        for kind, values in losses.items():
            by_agent = np.reshape(values, (-1, len(agents))).T
            figures |= {
                f"{kind}_{x}": mean_or_none(own) for x, own in zip(agents, by_agent, strict=True)
            }
        return figures


def _check_agents(settings: MaddpgSettings, sizes: list[tuple[int, int]]) -> None:
    alike, several = len(set(sizes)) == 1, len(sizes) > 1
    for name in ("pooled_replay", "one_agent", "same_initial_weights"):
        needs = f"{name} needs agents of equal observation and action sizes."
        refuse({needs: getattr(settings, name) and not alike})
    alone = bool(settings.reward_sharing) and not several
    refuse({"reward_sharing needs more than one agent.": alone})
