"""TorchRL's MAPPO on our Tennis, with the networks and settings of its multi-agent PPO tutorial.

The settings in its sota-implementations play 60,000 steps before their first update, which suits a
GPU and thousands of environments. The tutorial's suit one core.
"""

import numpy as np
import torch
from search import COURTS
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.modules import MultiAgentMLP, ProbabilisticActor, TanhNormal
from torchrl.objectives import ClipPPOLoss, ValueEstimators

from tennis_agents import Normaliser
from tennis_lab.envs.tennis import Tennis
from tennis_lab.training.progress import Progress

FRAMES, EPOCHS, MINIBATCH, RATE, GRADIENT_NORM = 6000, 30, 400, 3e-4, 1.0
CLIP, DISCOUNT, GAE_LAMBDA, ENTROPY_BONUS = 0.2, 0.99, 0.9, 1e-4


def _loss() -> tuple[ProbabilisticActor, ClipPPOLoss]:
    common = {"n_agents": 2, "share_params": True, "depth": 2, "num_cells": 256}
    layers = torch.nn.Sequential(
        MultiAgentMLP(24, 4, centralized=False, **common), NormalParamExtractor()
    )
    actor = ProbabilisticActor(
        TensorDictModule(layers, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
        return_log_prob=True,
    )
    critic = TensorDictModule(
        MultiAgentMLP(24, 1, centralized=True, **common), ["observation"], ["state_value"]
    )
    loss = ClipPPOLoss(
        actor, critic, clip_epsilon=CLIP, entropy_coeff=ENTROPY_BONUS, normalize_advantage=False
    )
    loss.make_value_estimator(ValueEstimators.GAE, gamma=DISCOUNT, lmbda=GAE_LAMBDA)
    return actor, loss


def solve(seed: int, cap: float) -> Progress:
    """It is given what suits this game: normalised observations, and the team's reward times 10."""
    torch.manual_seed(seed)
    (actor, loss), normaliser, env = _loss(), Normaliser([[0, 1]], 24), Tennis(COURTS, seed)
    optimiser = torch.optim.Adam(loss.parameters(), RATE, fused=True)
    observations, rng = env.reset(), np.random.default_rng(seed)
    for _ in range(100):
        normaliser.add(observations := env.step(rng.uniform(-1, 1, (COURTS, 2, 2))).observations)
    observations, progress, frames = env.reset(), Progress(env.spec, COURTS), []
    progress.start_clock()
    while not progress.solve and progress.seconds < cap:
        with torch.no_grad():
            frame = actor(TensorDict({"observation": normaliser(observations)}, [COURTS]))
        step = env.step(frame["action"].numpy())
        progress.record(step)
        frame["next"] = {
            "observation": normaliser(step.last_observations),
            "reward": 10 * step.rewards.sum(1, keepdims=True).repeat(2, 1)[..., None],
            "done": (step.terminated | step.truncated)[..., None],
            "terminated": step.terminated[..., None],
        }
        frames.append(frame)
        observations = step.observations
        if len(frames) * COURTS < FRAMES:
            continue
        rollout, frames = torch.stack(frames, 1), []
        with torch.no_grad():
            loss.value_estimator(
                rollout,
                params=loss.critic_network_params,
                target_params=loss.target_critic_network_params,
            )
        samples = rollout.reshape(-1)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(samples)).chunk(FRAMES // MINIBATCH):
                losses = loss(samples[rows])
                optimiser.zero_grad()
                (
                    losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]
                ).backward()
                torch.nn.utils.clip_grad_norm_(loss.parameters(), GRADIENT_NORM)
                optimiser.step()
    return progress
