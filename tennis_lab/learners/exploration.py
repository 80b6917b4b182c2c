"""Further ways to explore. Each class adds to a method of the helper's MADDPG, and calls it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

import tennis_agents as helper
from tennis_agents import Agent, Array, OUNoise
from tennis_lab.learners.replay_transforms import CountedEpisodes
from tennis_lab.learners.settings import MaddpgSettings

# An extension has no base of its own, so that it can be put above whichever MADDPG is imported.
if TYPE_CHECKING:
    from tennis_agents import MADDPG as Extension
else:
    Extension = object
ILLEGAL = -1e6  # Added to a logit. It is finite, as an agent that has left has no legal choice.


def make_noise(settings: MaddpgSettings, rng: np.random.Generator) -> OUNoise:
    """OU noise that may be driven by draws from [0, 1), and may carry over between episodes."""

    class PublishedOUNoise(helper.OUNoise):
        def draw(self, shape: tuple[int, ...]) -> Array:
            uniform = settings.ou_draws == "uniform"
            return self.rng.random(shape, np.float32) if uniform else super().draw(shape)

        def reset(self, ended: Array | slice) -> None:
            if settings.reset_noise:
                super().reset(ended)

    return PublishedOUNoise(rng, settings.ou_theta)


class PublishedExploration(Extension):
    """Warm-ups that are counted in episodes, and noise that is scaled or blended."""

    config: MaddpgSettings
    episodes: CountedEpisodes | None = None  # The buffer that counts them, where a setting asks.

    @property
    def warming_up(self) -> bool:
        early = self.episodes is not None and self.episodes.count < self.config.warmup_episodes
        return super().warming_up or early

    @property
    def noise_scale(self) -> float:
        return self.config.scale_at(self.steps, getattr(self.episodes, "count", 0))

    def exploring_actions(self, observations: Array) -> Array:
        if self.config.warmup_actions == "policy":
            return self.add_noise(self.greedy_actions(observations))
        return super().exploring_actions(observations)

    def random_actions(self, shape: tuple[int, ...]) -> Array:
        if self.config.warmup_actions == "normal":
            return self.rng.standard_normal(shape, np.float32)
        return super().random_actions(shape)

    def add_noise(self, actions: Array) -> Array:
        noisy, scale = super().add_noise(actions), self.noise_scale
        if self.config.blend_noise:
            negative = self.rng.random((len(actions), 1, 1)) < 0.5  # One sign for all the agents.
            return (1 - scale) * actions + scale * np.where(
                negative, actions - noisy, noisy - actions
            )
        return noisy if scale == 1 else actions + scale * (noisy - actions)


class DiscreteActions(Extension):
    """Until they are played, a discrete agent's actions are logits, from before its tanh."""

    config: MaddpgSettings
    discrete: Any  # For each agent, whether it is one.
    any_discrete: bool
    masks: Any  # For each agent, where its observation says which choices are legal. Often empty.
    _observations: Array  # Those being acted on.

    def penalties(self, members: Sequence[int], normalised: Array) -> Array | float:
        """What keeps an illegal choice from being drawn, for each member's samples in turn."""
        if not self.masks or not (columns := self.masks[members[0]]):
            return 0.0
        mean, scale = (
            x[members[0], columns] for x in (self.normaliser.mean, self.normaliser.scale)
        )
        return np.float32(ILLEGAL) * (normalised[:, columns] / scale + mean < 0.5)

    def act(self, observations: ArrayLike, explore: bool = True) -> Array:
        self._observations = np.asarray(observations)
        return super().act(observations, explore)

    def gumbel(self, shape: tuple[int, ...]) -> Array:
        return -np.log(self.rng.standard_exponential(shape, np.float32) + np.float32(1e-30))

    def random_actions(self, shape: tuple[int, ...]) -> Array:
        actions = super().random_actions(shape)
        if not self.config.soft_actions:
            return actions
        return np.where(self.discrete[:, None], self.gumbel(shape), actions)

    def choose(self, agent: Agent, actor: nn.Module, observations: Tensor) -> Tensor:
        """In an update, logits become a one-hot draw that has the gradient of its softmax
        (straight-through Gumbel-softmax, Jang et al. 2017). Soft actions are that softmax."""
        if not self.discrete[agent.members[0]]:
            return super().choose(agent, actor, observations)
        _, logits = helper.through_tanh(super().choose, agent, actor, observations)
        if not actor.training:
            return logits
        penalties = self.penalties(agent.members, observations.numpy(force=True))
        noisy = logits + self._tensor(self.gumbel(tuple(logits.shape)) + penalties)
        soft, hard = noisy.softmax(-1), nn.functional.one_hot(noisy.argmax(-1), noisy.shape[-1])
        return soft if self.config.soft_actions else hard + soft - soft.detach()

    def smoothing_noise(self, samples: int) -> Array:
        return super().smoothing_noise(samples) * ~self.discrete[:, None]

    def add_noise(self, actions: Array) -> Array:
        noisy = super().add_noise(actions)
        if not self.any_discrete:
            return noisy
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        return np.where(self.discrete[:, None], actions + self.gumbel(actions.shape), noisy)

    def playable(self, actions: Array) -> Array:
        if self.any_discrete:
            legal = np.broadcast_to(self.action_mask, actions.shape).copy()
            for agent, columns in enumerate(self.masks):
                if columns:
                    own = self._observations[..., agent, columns] > 0.5
                    legal[:, agent, : own.shape[-1]] = own
            logits = np.where(legal, actions, np.float32(-1e30))
            if self.config.soft_actions:
                choices = np.exp(logits - logits.max(axis=-1, keepdims=True))
                choices /= choices.sum(axis=-1, keepdims=True)
            else:
                choices = logits.argmax(axis=-1, keepdims=True) == np.arange(actions.shape[-1])
            actions = np.where(self.discrete[:, None], choices, actions)
        return super().playable(actions)
