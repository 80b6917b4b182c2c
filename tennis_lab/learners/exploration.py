"""Further ways to explore. Each class adds to a method of the helper's MADDPG, and calls it."""

from typing import TYPE_CHECKING, Any

import numpy as np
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

    discrete: Any  # For each agent, whether it is one.
    any_discrete: bool

    def gumbel(self, shape: tuple[int, ...]) -> Array:
        return self.rng.gumbel(size=shape).astype(np.float32)

    def choose(self, agent: Agent, actor: nn.Module, observations: Tensor) -> Tensor:
        """In an update, logits become a one-hot draw that has the gradient of its softmax
        (straight-through Gumbel-softmax, Jang et al. 2017)."""
        if not self.discrete[agent.members[0]]:
            return super().choose(agent, actor, observations)
        _, logits = helper.through_tanh(super().choose, agent, actor, observations)
        if not actor.training:
            return logits
        noisy = logits + self._tensor(self.gumbel(tuple(logits.shape)))
        soft, hard = noisy.softmax(-1), nn.functional.one_hot(noisy.argmax(-1), noisy.shape[-1])
        return hard + soft - soft.detach()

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
            best = np.where(self.action_mask, actions, -np.inf).argmax(axis=-1, keepdims=True)
            actions = np.where(
                self.discrete[:, None], best == np.arange(actions.shape[-1]), actions
            )
        return super().playable(actions)
