"""The helper module's MADDPG, with the same update computed without autograd.

`tennis_agents.MADDPG.update` is the definition. tests/test_compiled_maddpg.py holds this one to it.
The kernels' arrays share memory with the PyTorch modules and optimisers, so checkpoints are alike.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tennis_agents import MADDPG, Agent, Array, Batch, Config, ReplayBuffer, Update
from tennis_lab.learners.compiled import maddpg_kernels as kernels
from tennis_lab.learners.compiled.flatten import AdamState, flatten
from tennis_lab.learners.compiled.maddpg_kernels import CompiledAgent, Outcomes, Turn
from tennis_lab.learners.compiled.network_kernels import ONLINE, TARGET
from tennis_lab.learners.compiled.replay import CompiledBuffer, CompiledNormaliser
from tennis_lab.learners.extended import Extensions
from tennis_lab.learners.settings import MaddpgSettings

NO_NOISE = np.zeros((0, 0), np.float32)
ALL_AT_ONCE = Turn(np.zeros(0, np.float32), 1.0, True)
CACHED_NUMBERS, ROW_FIELDS = 500_000, ("actor_rows", "action_rows", "critic_rows")


class Kernels(MADDPG):
    """In place of the helper's update and play, for the networks that settings can describe."""

    discrete: Any
    gumbel: Any
    penalties: Any
    masks: Any
    optimiser_class = AdamState

    def __init__(
        self,
        observation_sizes: Sequence[int],
        action_sizes: Sequence[int],
        config: Config | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(observation_sizes, action_sizes, config, seed, **options)
        if self.config.device != "cpu":
            raise ValueError("The compiled engine runs on the CPU only. Set engine to 'torch'.")
        agents, width = self.normaliser.mean.shape
        self.normaliser = CompiledNormaliser([agent.members for agent in self.networks], width)
        self.first_action_row = agents * width
        self.compiled = [self._compile(agent) for agent in self.networks]

    def _compile(self, agent: Agent) -> CompiledAgent:
        width, action_width = max(self.observation_sizes), max(self.action_sizes)
        observed = [i * width + np.arange(size) for i, size in enumerate(self.observation_sizes)]
        acted = [
            self.first_action_row + i * action_width + np.arange(size)
            for i, size in enumerate(self.action_sizes)
        ]
        orders = [self.seen_by[member] for member in agent.members]
        critic_rows = [
            np.concatenate([part[i] for part in (observed, acted) for i in order])
            for order in orders
        ]
        actor_rows, action_rows = (
            np.stack([part[i] for i in agent.members], 1) for part in (observed, acted)
        )
        most = float(getattr(self.config, "max_tensor_norm", None) or 0)
        return CompiledAgent(
            np.array(agent.members),
            flatten([agent.actor], [agent.target_actor], agent.actor_optimiser, most),
            flatten(list(agent.critics), list(agent.target_critics), agent.critic_optimiser, most),
            actor_rows,
            action_rows,
            np.stack(critic_rows, 1),
            sum(len(observed[i]) for i in orders[0]),
            bool(self.discrete[agent.members[0]]),
            getattr(self.config, "soft_actions", False),
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.compiled = [self._compile(agent) for agent in self.networks]

    def playable(self, actions: Array) -> Array:
        return kernels.within_bounds(np.ascontiguousarray(actions), self.action_mask)

    def greedy_actions(self, observations: Array) -> Array:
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
        learning = list(zip(self.compiled[only], self.networks[only], strict=True))
        for agent, networks in learning:
            rate = float(networks.critic_optimiser.param_groups[0]["lr"])
            given = table, next_table, outcomes, config.smooth_l1, rate, max_norm, td_errors
            critic_losses[agent.members] = sum(
                turn.share * kernels.fit_critics(part, turn, *given)
                for part, turn in self._turns(agent, samples)
            )
        if self.updates % config.actor_delay:
            return Update(critic_losses, None, td_errors)

        actor_losses = np.zeros(len(self.agents))
        if config.other_actions == "policy":
            self._write_actions(ONLINE, table)
        for agent, networks in learning:
            rate = float(networks.actor_optimiser.param_groups[0]["lr"])
            settings = config.action_penalty, rate, max_norm, config.soft_update
            actor_losses[agent.members] = sum(
                turn.share
                * kernels.improve_actor(
                    part, turn, table, outcomes, self._gumbel(part, table), *settings
                )
                for part, turn in self._turns(agent, samples)
            )
        return Update(critic_losses, actor_losses, td_errors)

    def _table(self, observations: Array, actions: Array) -> Array:
        return kernels.make_table(
            observations, self.normaliser.mean, self.normaliser.scale, actions
        )

    def _write_actions(self, version: int, table: Array, training: bool = True) -> None:
        for agent in self.compiled:
            gumbel = self._gumbel(agent, table) if training else NO_NOISE
            kernels.write_actions(agent, version, table, gumbel, training)

    def _gumbel(self, agent: CompiledAgent, table: Array) -> Array:
        if not agent.discrete:
            return NO_NOISE
        draws = self.gumbel((len(agent.members) * table.shape[1], len(agent.action_rows)))
        if self.masks:
            inputs = table[agent.actor_rows].reshape(len(agent.actor_rows), -1).T
            draws += self.penalties(agent.members, inputs)
        return draws.T.copy()

    def _turns(self, agent: CompiledAgent, samples: int) -> list[tuple[CompiledAgent, Turn]]:
        """Many members' critic inputs do not fit the processor's cache together, so they take
        turns, and their gradients are summed for one step."""
        count = len(agent.members)
        size = max(CACHED_NUMBERS // (len(agent.critic_rows) * samples), 1)
        if size >= count or getattr(self.config, "batch_norm", "none") != "none":
            return [(agent, ALL_AT_ONCE)]
        sums = np.zeros(max(agent.critics.numbers[0].size, agent.actor.numbers[0].size), np.float32)
        turns = []
        for start in range(0, count, size):
            own = slice(start, start + size)
            rows: dict[str, Any] = {
                x: np.ascontiguousarray(getattr(agent, x)[:, own]) for x in ROW_FIELDS
            }
            part = agent._replace(members=agent.members[own], **rows)
            turns.append((part, Turn(sums, len(part.members) / count, start + size >= count)))
        return turns


class CompiledMADDPG(Extensions, Kernels):
    """The twin, under the same extensions as the helper."""

    def make_storage(self, *arguments: Any) -> ReplayBuffer:
        return CompiledBuffer(*arguments)

    def use_networks_from(self, sources: Sequence[Self]) -> None:
        super().use_networks_from(sources)
        self.compiled = [source.compiled[index] for index, source in enumerate(sources)]


def compile_now() -> None:
    """Compile the kernels, or load them from the cache, so that no timed step has to."""
    sizes: dict[str, Any] = {"actor_hidden": (1,), "critic_hidden": (1,), "batch_size": 1}
    tiny = MaddpgSettings(**sizes, buffer_size=1, warmup_steps=0, prioritised=True)
    agents, observations = CompiledMADDPG([1], [1], tiny), np.zeros((1, 1, 1), np.float32)
    agents.observe(observations, agents.act(observations), [0], observations, [False])
    agents.replay()
