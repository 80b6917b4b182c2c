"""AgileRL's MADDPG and MATD3 on our simulator, in the order of AgileRL's own training loop.

Its evolution, evaluation and logging are left out: they would only add to its time.
"""

import time
from typing import Any

import numpy as np
import torch
from agilerl.algorithms import MADDPG, MATD3
from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
from agilerl.components.replay_buffer import ReplayBuffer
from gymnasium.spaces import Box

from tennis_agents import Normaliser
from tennis_lab.envs.contract import Floats, Step
from tennis_lab.envs.tennis import Tennis
from tennis_lab.recipes.catalogue import RECIPES
from tennis_lab.training.progress import Progress

COURTS = RECIPES["fast"].run.envs
FAST: Any = RECIPES["fast"].learner
# AgileRL shares weights between agents whose names share a prefix.
SEPARATE, SHARED = ["left", "right"], ["racket_0", "racket_1"]


def _agent(algorithm: Any, names: list[str], **settings: Any) -> Any:
    spaces = [Box(-np.inf, np.inf, (24,))] * 2, [Box(-1, 1, (2,))] * 2
    return algorithm(*spaces, names, vect_noise_dim=COURTS, **settings)


def _network(width: int) -> dict[str, Any]:
    """Its nearest to two hidden layers. Its actor always has a third."""
    return {
        "latent_dim": width,
        "encoder_config": {"hidden_size": [width]},
        "head_config": {"hidden_size": [width]},
    }


def _by_name(names: list[str], array: Any) -> dict[str, Any]:
    return {name: np.ascontiguousarray(array[:, index]) for index, name in enumerate(names)}


def _remember(
    memory: Any, names: list[str], before: Floats, actions: Floats, step: Step, scale: float
) -> None:
    parts = {
        "obs": before,
        "action": actions,
        "reward": scale * step.rewards,
        "next_obs": step.last_observations,
        "done": step.terminated,
    }
    named = {key: _by_name(names, array) for key, array in parts.items()}
    transition = transition_to_tensordict(MultiAgentTransition(**named))
    transition.batch_size = torch.Size([COURTS])
    memory.add(transition)


def _fitted_normaliser(rng: np.random.Generator) -> Any:
    """Its own RSNorm fails on shared weights, so it gets ours, fitted before its clock starts."""
    env, normaliser = Tennis(COURTS), Normaliser([[0, 1]], 24)
    env.reset()
    for _ in range(FAST.warmup_steps // COURTS):
        normaliser.add(env.step(rng.uniform(-1, 1, (COURTS, 2, 2))).observations)
    return normaliser


def solve(algorithm: str, settings: str, seed: int, cap: float) -> Progress:
    torch.manual_seed(seed)
    rng, nearest = np.random.default_rng(seed), settings == "nearest"
    names = SHARED if nearest else SEPARATE
    like_fast = {
        "net_config": _network(FAST.actor_hidden[0]),
        "batch_size": FAST.batch_size,
        "lr_actor": FAST.actor_lr,
        "lr_critic": FAST.critic_lr,
        "gamma": FAST.discount,
        "tau": FAST.soft_update,
        "learn_step": round(1 / FAST.updates_per_step),
        "theta": FAST.ou_theta,
        "dt": 1.0,
    }
    kind = {"maddpg": MADDPG, "matd3": MATD3}[algorithm]
    agent = _agent(kind, names, **(like_fast if nearest else {}))
    normalise = _fitted_normaliser(rng) if nearest else np.asarray
    warmup, scale = (FAST.warmup_steps, FAST.reward_scale) if nearest else (0, 1.0)

    env, memory = Tennis(COURTS, seed), ReplayBuffer(FAST.buffer_size)
    observations, progress = normalise(env.reset()), Progress(env.spec, COURTS)
    progress.start_clock()
    while not progress.solve and progress.seconds < cap:
        if nearest:
            for sigma in agent.expl_noise.values():
                sigma.fill_(FAST.noise_at(progress.steps))
        chosen, _ = agent.get_action(_by_name(names, observations))
        actions = np.stack([chosen[name] for name in names], axis=1)
        if progress.steps < warmup:
            actions = rng.uniform(-1, 1, actions.shape).astype(np.float32)
        step = env.step(actions)
        progress.record(step)
        step = step._replace(last_observations=normalise(step.last_observations))
        _remember(memory, names, observations, actions, step, scale)
        if progress.steps >= max(warmup, agent.batch_size):
            for _ in range(COURTS // agent.learn_step):
                agent.learn(memory.sample(agent.batch_size))
        agent.reset_action_noise(step.ended.nonzero()[0].tolist())
        observations = normalise(step.observations)
    return progress


def update_rate(width: int, batch_size: int, seconds: float) -> float:
    """MADDPG updates a second for two separate agents, sampling included."""
    agent = _agent(MADDPG, SEPARATE, net_config=_network(width), batch_size=batch_size)
    env, memory, rng = Tennis(COURTS), ReplayBuffer(100_000), np.random.default_rng(0)
    observations = env.reset()
    for _ in range(300):
        actions = rng.uniform(-1, 1, (COURTS, 2, 2)).astype(np.float32)
        step = env.step(actions)
        _remember(memory, SEPARATE, observations, actions, step, 1.0)
        observations = step.observations
    for _ in range(20):
        agent.learn(memory.sample(batch_size))
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        agent.learn(memory.sample(batch_size))
        count += 1
    return count / (time.perf_counter() - began)
