"""TD3 from Stable-Baselines3 or from its JAX version, SBX, as one policy for every racket."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from search import COURTS, Settings, noise_at
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from tennis_lab.envs.tennis import Tennis
from tennis_lab.training.progress import Progress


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


class RacketNoise(VectorizedActionNoise):
    """Fading OU noise for all the rackets at once. The library's own draws for one at a time."""

    def __init__(self, settings: Settings, progress: Progress, seed: int) -> None:
        self.settings, self.progress, self.rng = settings, progress, np.random.default_rng(seed)
        self.value = np.zeros((2 * COURTS, 2))

    def __call__(self) -> Any:
        draws = self.rng.standard_normal(self.value.shape)
        self.value = 0.85 * self.value + noise_at(self.settings, self.progress.steps) * draws
        return self.value

    def reset(self, indices: Any = None) -> None:
        self.value[slice(None) if indices is None else indices] = 0


def solve(library: str, settings: Settings, seed: int, cap: float) -> Progress:
    env = Rackets(seed, settings["reward_scale"])
    progress, width, gap = env.progress, settings["width"], settings["steps_between_updates"]
    # It counts each racket's transition, so batches and the warm-up are twice ours in its units.
    options = {
        "policy_kwargs": {"net_arch": [width, width // 2], "n_critics": 1},
        "learning_rate": settings["actor_lr"],
        "batch_size": 2 * settings["batch_size"],
        "learning_starts": 2 * settings["warmup_steps"],
        "gamma": settings["discount"],
        "tau": settings["soft_update"],
        "n_steps": settings["n_steps"],
        "policy_delay": 2,
        "target_policy_noise": 0.0,
        "train_freq": gap,
        "gradient_steps": gap * settings["updates_per_round"],
    }
    if library == "sbx":
        from sbx import TD3

        options["qf_learning_rate"] = settings["critic_lr"]
    else:
        from stable_baselines3 import TD3
    model = TD3("MlpPolicy", VecNormalize(env, norm_reward=False), seed=seed, **options)
    model.action_noise = RacketNoise(settings, progress, seed)
    model.learn(10**9, lambda *_: not progress.solve and progress.seconds < cap)
    return progress
