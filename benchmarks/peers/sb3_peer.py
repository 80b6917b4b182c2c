"""Stable-Baselines3's TD3 on our simulator, as one policy that plays every racket."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3 import TD3
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from tennis_lab.envs.tennis import Tennis
from tennis_lab.recipes.catalogue import RECIPES
from tennis_lab.training.progress import Progress

COURTS = RECIPES["fast"].run.envs
FAST: Any = RECIPES["fast"].learner


class Rackets(VecEnv):
    """Each racket of each court, as an environment of its own."""

    def __init__(self, seed: int, reward_scale: float) -> None:
        self.courts, self.reward_scale = Tennis(COURTS, seed), reward_scale
        self.progress = Progress(self.courts.spec, COURTS)
        super().__init__(2 * COURTS, Box(-np.inf, np.inf, (24,)), Box(-1, 1, (2,)))

    def reset(self) -> Any:
        observations = self.courts.reset()
        self.progress.start_clock()
        return observations.reshape(-1, 24)

    def step_async(self, actions: Any) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        step = self.courts.step(self.actions.reshape(COURTS, 2, 2))
        self.progress.record(step)
        done, cut = np.repeat(step.ended, 2), step.truncated.ravel()
        last = step.last_observations.reshape(-1, 24)
        infos = [
            {"terminal_observation": last[i], "TimeLimit.truncated": cut[i]} if done[i] else {}
            for i in range(self.num_envs)
        ]
        rewards = self.reward_scale * step.rewards.ravel()
        return step.observations.reshape(-1, 24), rewards, done, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    def _unused(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("TD3 does not call this.")

    close = set_attr = env_method = env_is_wrapped = _unused


def solve(settings: str, seed: int, cap: float) -> Progress:
    nearest = settings == "nearest"
    env = Rackets(seed, FAST.reward_scale if nearest else 1.0)
    progress = env.progress

    class DecayingNoise(OrnsteinUhlenbeckActionNoise):
        def __call__(self) -> Any:
            self._sigma = FAST.noise_at(progress.steps)
            return super().__call__()

    # It counts each racket's transition, so batches and the warm-up are twice ours in its units.
    like_fast = {
        "policy_kwargs": {"net_arch": list(FAST.actor_hidden), "n_critics": 1 + FAST.twin_critics},
        "learning_rate": FAST.actor_lr,
        "batch_size": 2 * FAST.batch_size,
        "learning_starts": 2 * FAST.warmup_steps,
        "gamma": FAST.discount,
        "tau": FAST.soft_update,
        "n_steps": FAST.n_steps,
        "policy_delay": FAST.actor_delay,
        "target_policy_noise": FAST.target_noise,
        "gradient_steps": round(COURTS * FAST.updates_per_step),
        "action_noise": DecayingNoise(np.zeros(2), np.ones(2), FAST.ou_theta, dt=1.0),
    }
    game = VecNormalize(env, norm_reward=False) if nearest else env
    model = TD3("MlpPolicy", game, seed=seed, device="cpu", **(like_fast if nearest else {}))
    model.learn(10**9, lambda *_: not progress.solve and progress.seconds < cap)
    return progress
