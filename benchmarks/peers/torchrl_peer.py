"""TorchRL's MADDPG: a shared actor, and a shared centralised critic of the team's reward."""

import numpy as np
import torch
from search import COURTS, Settings, noise_at
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.modules import MultiAgentMLP
from torchrl.objectives import DDPGLoss, SoftUpdate, ValueEstimators

from tennis_agents import Config, Normaliser, Transition
from tennis_agents import ReplayBuffer as Returns
from tennis_lab.envs.tennis import Tennis
from tennis_lab.training.progress import Progress


def _networks(width: int) -> tuple[TensorDictModule, TensorDictSequential]:
    common = {"n_agents": 2, "share_params": True, "num_cells": [width, width // 2]}
    common["activation_class"] = torch.nn.ReLU
    actor = torch.nn.Sequential(MultiAgentMLP(24, 2, centralized=False, **common), torch.nn.Tanh())
    critic = TensorDictSequential(
        TensorDictModule(lambda *x: torch.cat(x, -1), ["observation", "action"], ["both"]),
        TensorDictModule(
            MultiAgentMLP(26, 1, centralized=True, **common), ["both"], ["state_action_value"]
        ),
    )
    return TensorDictModule(actor, ["observation"], ["action"]), critic


def _finished_rows(returns: Returns, normaliser: Normaliser) -> TensorDict:
    """The oldest round that is held, whose n-step returns are whole."""
    rows = returns.batch((returns.added + np.arange(COURTS)) % returns.capacity)
    ended = rows.discounts[..., None] == 0
    after = {"observation": normaliser(rows.next_observations), "reward": rows.rewards[..., None]}
    now = {"observation": normaliser(rows.observations), "action": rows.actions}
    return TensorDict(now | {"next": after | {"done": ended, "terminated": ended}}, [COURTS])


def solve(settings: Settings, seed: int, cap: float) -> Progress:
    torch.manual_seed(seed)
    rng, n_steps = np.random.default_rng(seed), settings["n_steps"]
    actor, critic = _networks(settings["width"])
    loss = DDPGLoss(actor, critic, delay_actor=True, delay_value=True)
    loss.make_value_estimator(ValueEstimators.TD0, gamma=settings["discount"] ** n_steps)
    targets = SoftUpdate(loss, tau=settings["soft_update"])
    groups = [
        {"params": list(parameters.values(True, True)), "lr": settings[rate]}
        for parameters, rate in (
            (loss.actor_network_params, "actor_lr"),
            (loss.value_network_params, "critic_lr"),
        )
    ]
    optimiser = torch.optim.Adam(groups, fused=True)
    memory = ReplayBuffer(storage=LazyTensorStorage(200_000), batch_size=settings["batch_size"])
    # It borrows our normaliser and n-step sums, which cost less than its own transforms.
    held = {"n_steps": n_steps, "buffer_size": n_steps * COURTS, "discount": settings["discount"]}
    returns, normaliser = Returns(Config(**held, batch_size=1), 2, 24, 2), Normaliser([[0, 1]], 24)

    env = Tennis(COURTS, seed)
    observations, progress, noise = (
        env.reset(),
        Progress(env.spec, COURTS),
        np.zeros((COURTS, 2, 2)),
    )
    progress.start_clock()
    while not progress.solve and progress.seconds < cap:
        if warming_up := progress.steps < settings["warmup_steps"]:
            normaliser.add(observations)
            actions = rng.uniform(-1, 1, noise.shape)
        else:
            noise = 0.85 * noise + noise_at(settings, progress.steps) * rng.normal(size=noise.shape)
            with torch.no_grad():
                chosen = actor.module(torch.from_numpy(normaliser(observations))).numpy()
            actions = (chosen + noise).clip(-1, 1)
        step = env.step(actions)
        progress.record(step)
        team = settings["reward_scale"] * step.rewards.sum(1, keepdims=True).repeat(2, 1)
        outcome = team, step.last_observations, step.terminated, step.truncated, step.alive
        returns.add(Transition(observations, actions, *outcome))
        if progress.steps >= settings["warmup_steps"] // 2:
            memory.extend(_finished_rows(returns, normaliser))
        for _ in range(0 if warming_up else settings["updates_per_round"]):
            losses = loss(memory.sample())
            optimiser.zero_grad()
            (losses["loss_actor"] + losses["loss_value"]).backward()
            optimiser.step()
            targets.step()
        noise[step.ended], observations = 0, step.observations
    return progress
