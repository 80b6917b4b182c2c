"""The helper module's MADDPG, with the same update computed without autograd.

`tennis_agents.MADDPG.update` is the definition. tests/test_compiled_maddpg.py holds this one to it.
The kernels' arrays share memory with the PyTorch modules and optimisers, so checkpoints are alike.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tennis_agents import Array, Batch, Config, Team, Update
from tennis_lab.learners.compiled import maddpg_kernels as kernels
from tennis_lab.learners.compiled.flatten import flatten
from tennis_lab.learners.compiled.maddpg_kernels import CompiledTeam, Outcomes
from tennis_lab.learners.compiled.network_kernels import ONLINE, TARGET
from tennis_lab.learners.compiled.replay import CompiledBuffer, CompiledNormaliser
from tennis_lab.learners.extended import ExtendedMADDPG, Roster
from tennis_lab.learners.settings import MaddpgSettings

NO_NOISE = np.zeros((0, 0), np.float32)


class CompiledMADDPG(ExtendedMADDPG):
    """MADDPG for the networks that settings can describe, on the CPU."""

    storage = CompiledBuffer

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Config | None = None,
        seed: int = 0,
        roster: Roster | None = None,
    ) -> None:
        super().__init__(observation_sizes, action_sizes, config, seed, roster)
        if self.config.device != "cpu":
            raise ValueError("The compiled engine runs on the CPU only. Set engine to 'torch'.")
        agents, width = self.normaliser.mean.shape
        self.normaliser = CompiledNormaliser([team.members for team in self.teams], width)
        self.first_action_row = agents * width
        self.compiled = [self._compile(team) for team in self.teams]

    def _compile(self, team: Team) -> CompiledTeam:
        width, action_width = max(self.observation_sizes), max(self.action_sizes)
        observed = [i * width + np.arange(size) for i, size in enumerate(self.observation_sizes)]
        acted = [
            self.first_action_row + i * action_width + np.arange(size)
            for i, size in enumerate(self.action_sizes)
        ]
        views = [self.seen_by[agent] for agent in team.members]
        judged = [
            np.concatenate([part[i] for part in (observed, acted) for i in view]) for view in views
        ]
        actor_rows, action_rows = (
            np.stack([part[i] for i in team.members], 1) for part in (observed, acted)
        )
        return CompiledTeam(
            np.array(team.members),
            flatten([team.actor], [team.target_actor], team.actor_optimiser),
            flatten(list(team.critics), list(team.target_critics), team.critic_optimiser),
            actor_rows,
            action_rows,
            np.stack(judged, 1),
            sum(len(observed[i]) for i in views[0]),
            bool(self.discrete[team.members[0]]),
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.compiled = [self._compile(team) for team in self.teams]

    def line_up(self, donors: Sequence[Self]) -> None:
        super().line_up(donors)
        self.compiled = [donor.compiled[index] for index, donor in enumerate(donors)]

    def preferences(self, observations: Array) -> Array:
        shape = (len(observations), *self.action_mask.shape)
        table = self._table(np.ascontiguousarray(observations), np.zeros(shape, np.float32))
        self._write_actions(ONLINE, table, training=False)
        return table[self.first_action_row :].T.reshape(shape)

    def update(self, batch: Batch, only: slice = slice(None)) -> Update:
        self.updates += 1
        config, samples = self.config, len(batch.rows)
        table = self._table(batch.observations, batch.actions)
        next_table = self._table(batch.next_observations, batch.actions)
        self._write_actions(TARGET, next_table)
        if config.target_noise:
            next_actions = next_table[self.first_action_row :]
            next_actions += self.smoothing_noise(samples).reshape(samples, -1).T
            next_actions.clip(-1, 1, out=next_actions)

        critic_losses, td_errors = np.zeros(len(self.agents)), np.zeros_like(batch.rewards)
        max_norm = float(config.max_gradient_norm or 0)
        outcomes = Outcomes(batch.rewards, batch.discounts, batch.weights)
        for team in self.compiled[only]:
            critic_losses[team.members] = kernels.fit_critics(
                team,
                table,
                next_table,
                outcomes,
                config.smooth_l1,
                config.critic_lr,
                max_norm,
                td_errors,
            )
        if self.updates % config.actor_delay:
            return Update(critic_losses, None, td_errors)

        actor_losses = np.zeros(len(self.agents))
        if config.other_actions == "policy":
            self._write_actions(ONLINE, table)
        settings = config.action_penalty, config.actor_lr, max_norm, config.soft_update
        for team in self.compiled[only]:
            given = team, table, outcomes, self._gumbel(team, samples)
            actor_losses[team.members] = kernels.improve_actor(*given, *settings)
        return Update(critic_losses, actor_losses, td_errors)

    def _table(self, observations: Array, actions: Array) -> Array:
        return kernels.make_table(
            observations, self.normaliser.mean, self.normaliser.scale, actions
        )

    def _write_actions(self, version: int, table: Array, training: bool = True) -> None:
        for team in self.compiled:
            gumbel = self._gumbel(team, table.shape[1]) if training else NO_NOISE
            kernels.write_actions(team, version, table, gumbel, training)

    def _gumbel(self, team: CompiledTeam, samples: int) -> Array:
        if not team.discrete:
            return NO_NOISE
        return self.gumbel((len(team.members) * samples, len(team.action_rows))).T.copy()


def compile_now() -> None:
    """Compile the kernels, or load them from the cache, so that no timed step has to."""
    sizes: dict[str, Any] = {"actor_hidden": (1,), "critic_hidden": (1,), "batch_size": 1}
    tiny = MaddpgSettings(**sizes, buffer_size=1, warmup_steps=0, prioritised=True)
    agents, seen = CompiledMADDPG([1], [1], tiny), np.zeros((1, 1, 1), np.float32)
    agents.observe(seen, agents.act(seen), [0], seen, [False])
    agents.replay()
