"""The helper module's replay buffer and normaliser, with each step's bookkeeping compiled."""

import numpy as np

from tennis_agents import Array, Normaliser, ReplayBuffer, Transition
from tennis_lab.compiling import jit


@jit
def _add(
    columns: tuple[Array, ...],
    step: tuple[Array, ...],
    added: int,
    open_rows: Array,
    n_steps: int,
    discount: float,
) -> None:
    all_observations, all_actions, all_rewards, all_next, all_discounts, all_weights = columns
    observations, actions, rewards, next_observations, terminated, truncated, alive = step
    (count, agents, width), capacity = observations.shape, len(all_rewards)
    for env in range(count):
        newest, ended = (added + env) % capacity, False
        for agent in range(agents):
            for column in range(width):
                all_observations[newest, agent, column] = observations[env, agent, column]
            for column in range(actions.shape[2]):
                all_actions[newest, agent, column] = actions[env, agent, column]
            all_rewards[newest, agent], all_discounts[newest, agent] = 0, 1
            all_weights[newest, agent] = alive[env, agent]
            for age in range(min(open_rows[env] + 1, n_steps)):
                row = (added + env - count * age) % capacity
                all_rewards[row, agent] += all_discounts[row, agent] * rewards[env, agent]
                all_discounts[row, agent] *= 0 if terminated[env, agent] else discount
                for column in range(width):
                    all_next[row, agent, column] = next_observations[env, agent, column]
            ended |= terminated[env, agent] or truncated[env, agent]
        open_rows[env] = 0 if ended else open_rows[env] + 1


@jit
def _refit(
    observations: Array,
    alive: Array,
    sums: Array,
    mean: Array,
    scale: Array,
    pooled: Array,
    floor: float,
) -> None:
    envs, agents, width = observations.shape
    for env in range(envs):
        for agent in range(agents):
            for column in range(width if alive[env, agent] else 0):
                value = np.float64(observations[env, agent, column])
                sums[0, agent, column] += 1
                sums[1, agent, column] += value
                sums[2, agent, column] += value * value
    for agent in range(agents):
        for column in range(width):
            count = total = squares = 0.0
            for source in range(agents):
                if pooled[agent, source]:
                    count += sums[0, source, column]
                    total += sums[1, source, column]
                    squares += sums[2, source, column]
            if count:
                variance = abs(squares / count - (total / count) ** 2)
                mean[agent, column], scale[agent, column] = (
                    total / count,
                    1 / np.sqrt(variance + floor),
                )


class CompiledBuffer(ReplayBuffer):
    def _write(self, step: Transition) -> None:
        columns, config = tuple(self.columns.values()), self.config
        # Numba 0.60 can take one layout of array for another inside a tuple, and so misread it.
        parts = tuple(map(np.ascontiguousarray, step))
        _add(columns, parts, self.added, self.open_rows, config.n_steps, float(config.discount))


class CompiledNormaliser(Normaliser):
    def add(self, observations: Array, alive: Array | None = None) -> None:
        alive = np.ones(observations.shape[:2], bool) if alive is None else alive
        _refit(
            observations, alive, self.sums, self.mean, self.scale, self.pooled, self.VARIANCE_FLOOR
        )
