"""How many updates a second AgileRL's MADDPG makes."""

import time
from typing import Any

import numpy as np
import torch
from agilerl.algorithms import MADDPG
from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
from agilerl.components.replay_buffer import ReplayBuffer
from gymnasium.spaces import Box

from tennis_lab.envs.contract import Floats, Step
from tennis_lab.envs.tennis import Tennis

COURTS, NAMES = 32, ["left", "right"]


def _network(width: int) -> dict[str, Any]:
    """Its nearest to two hidden layers. Its actor always has a third."""
    return {
        "latent_dim": width,
        "encoder_config": {"hidden_size": [width]},
        "head_config": {"hidden_size": [width]},
    }


def _by_name(array: Any) -> dict[str, Any]:
    return {name: np.ascontiguousarray(array[:, index]) for index, name in enumerate(NAMES)}


def _remember(memory: Any, before: Floats, actions: Floats, step: Step) -> None:
    parts = {
        "obs": before,
        "action": actions,
        "reward": step.rewards,
        "next_obs": step.last_observations,
        "done": step.terminated,
    }
    named = {key: _by_name(array) for key, array in parts.items()}
    transition = transition_to_tensordict(MultiAgentTransition(**named))
    transition.batch_size = torch.Size([COURTS])
    memory.add(transition)


def update_rate(width: int, batch_size: int, seconds: float) -> float:
    """MADDPG updates a second for two separate agents, sampling included."""
    spaces = [Box(-np.inf, np.inf, (24,))] * 2, [Box(-1, 1, (2,))] * 2
    agent = MADDPG(*spaces, NAMES, net_config=_network(width), batch_size=batch_size)
    env, memory, rng = Tennis(COURTS), ReplayBuffer(100_000), np.random.default_rng(0)
    observations = env.reset()
    for _ in range(300):
        actions = rng.uniform(-1, 1, (COURTS, 2, 2)).astype(np.float32)
        step = env.step(actions)
        _remember(memory, observations, actions, step)
        observations = step.observations
    for _ in range(20):
        agent.learn(memory.sample(batch_size))
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        agent.learn(memory.sample(batch_size))
        count += 1
    return count / (time.perf_counter() - began)
