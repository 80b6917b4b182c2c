"""`DQN`, with the same update computed without autograd. tests/test_dqn.py compares them."""

from typing import Any

import numpy as np

from tennis_agents import Array, Batch
from tennis_lab.learners.compiled import dqn_kernels as kernels
from tennis_lab.learners.compiled.flatten import AdamState, flatten
from tennis_lab.learners.compiled.network_kernels import ONLINE, TARGET, move_targets
from tennis_lab.learners.compiled.replay import CompiledBuffer, CompiledNormaliser
from tennis_lab.learners.dqn import DQN
from tennis_lab.learners.q_networks import QNetwork
from tennis_lab.learners.settings import DqnSettings


class CompiledDQN(DQN):
    storage, scaling = CompiledBuffer, CompiledNormaliser
    optimiser_class = AdamState

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.config.device != "cpu":
            raise ValueError("The compiled engine runs on the CPU only. Set engine to 'torch'.")
        self.flat = flatten([self.network], [self.target], self.optimiser)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.flat = flatten([self.network], [self.target], self.optimiser)

    def action_values(self, observations: Array, noisy: bool = False) -> Array:
        seen, scaling = np.ascontiguousarray(observations, np.float32), self.normaliser
        return kernels.action_values(
            self.flat, seen, scaling.mean, scaling.scale, self.support, noisy
        )

    def draw_noise(self, network: QNetwork) -> None:
        noise = self.flat.statistics[ONLINE if network is self.network else TARGET, 0]
        noise[:] = self.noise_for(len(noise))

    def descend(self, batch: Batch) -> tuple[float, Array]:
        config, scaling = self.config, self.normaliser
        given = self.flat, batch[:-1], scaling.mean, scaling.scale, self.support
        penalties = self.penalties(batch.next_observations)
        step = float(self.learning_rate), float(config.max_gradient_norm or 0)
        return kernels.descend(*given, penalties, config.double, config.smooth_l1, *step)

    def move_target(self, share: float) -> None:
        move_targets(self.flat, float(share))


def compile_now() -> None:
    """Compile the kernels, or load them from the cache, so that no timed step has to."""
    tiny: dict[str, Any] = {"hidden": (1,), "batch_size": 1, "buffer_size": 1, "warmup_steps": 0}
    switches: dict[str, Any] = {"prioritised": True, "normalise_observations": True}
    agent = CompiledDQN(1, 2, DqnSettings(**tiny, **switches, updates_per_step=1, copy_every=1))
    seen, no = np.zeros((1, 1, 1), np.float32), np.zeros((1, 1), bool)
    for _ in range(2):
        agent.observe(seen, agent.act(seen), seen[0], seen, no, no, ~no)
    agent.learn()
