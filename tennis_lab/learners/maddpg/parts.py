"""The networks, noise and buffer that MADDPG's settings describe."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

import tennis_agents as helper
from tennis_agents import Array, OUNoise, ReplayBuffer
from tennis_lab.learners import replay_transforms as transforms
from tennis_lab.learners.endings import EndingsReplayed
from tennis_lab.learners.maddpg import networks
from tennis_lab.learners.priorities import LargestErrors, Prioritised
from tennis_lab.learners.settings import MaddpgSettings, refuse


def factories(settings: MaddpgSettings) -> dict[str, Any]:
    published = settings.noise == "ou" and (
        settings.ou_draws != "normal" or not settings.reset_noise
    )
    return {
        "make_actor": partial(networks.make_actor, settings),
        "make_critic": partial(networks.make_critic, settings),
        "make_noise": partial(published_noise, settings) if published else None,
        "make_buffer": helper.ReplayBuffer,
    }


def published_noise(settings: MaddpgSettings, rng: np.random.Generator) -> OUNoise:
    """OU noise that may be driven by draws from [0, 1), and may carry over between episodes."""

    class PublishedOUNoise(helper.OUNoise):  # Defined here, so that it follows a reloaded helper.
        def draw(self, shape: tuple[int, ...]) -> Array:
            uniform = settings.ou_draws == "uniform"
            return self.rng.random(shape, np.float32) if uniform else super().draw(shape)

        def reset(self, ended: Array) -> None:
            if settings.reset_noise:
                super().reset(ended)

    return PublishedOUNoise(rng, settings.ou_theta)


def wrapped_buffer(make: Any, settings: MaddpgSettings, agents: int, *sizes: int) -> ReplayBuffer:
    pooled = settings.pooled_replay or settings.one_agent
    buffer = make(settings, 1 if pooled else agents, *sizes)
    if settings.prioritised:
        buffer = Prioritised(buffer, settings)
    if settings.ending_share:
        buffer = EndingsReplayed(buffer, settings)
    if settings.heap_share:
        buffer = LargestErrors(buffer, settings)
    if pooled:
        buffer = transforms.Pooled(buffer, agents, split_batch=settings.one_agent)
    if settings.reward_smoothing:
        buffer = transforms.SmoothedRewards(buffer, settings.reward_smoothing)
    if settings.rewarded_only:
        buffer = transforms.RewardedEpisodes(buffer)
    if settings.reward_sharing:
        buffer = transforms.SharedRewards(buffer, settings.reward_sharing)
    if settings.reward_power != 1:
        buffer = transforms.PoweredRewards(buffer, settings.reward_power, settings.reward_scale)
    if settings.warmup_episodes or settings.noise_episodes is not None:
        buffer = transforms.CountedEpisodes(buffer)
    return buffer


def hears_errors(buffer: ReplayBuffer) -> bool:
    deaf = helper.ReplayBuffer.report_errors, transforms.BufferWrapper.report_errors
    return any(type(each).report_errors not in deaf for each in transforms.buffers_in(buffer))


def clipped(most: float, gradient: Tensor) -> Tensor:
    return gradient * (most / gradient.norm().clamp(min=most))


def check_agents(settings: MaddpgSettings, sizes: list[tuple[int, int]]) -> None:
    alike, several = len(set(sizes)) == 1, len(sizes) > 1
    for name in ("pooled_replay", "one_agent", "same_initial_weights"):
        needs = f"{name} needs agents of equal observation and action sizes."
        refuse({needs: getattr(settings, name) and not alike})
    alone = bool(settings.reward_sharing) and not several
    refuse({"reward_sharing needs more than one agent.": alone})
