"""The array buffer against a naive twin that keeps lists and adds returns up on demand."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tennis_agents import MADDPG, Config, ReplayBuffer, Transition


def naive_row(history, time, env, agent, n_steps, discount):
    reward, factor = 0.0, 1.0
    for _, _, rewards, after, terminated, truncated, _ in history[time : time + n_steps]:
        reward += factor * rewards[env, agent]
        factor *= 0 if terminated[env, agent] else discount
        last = after[env, agent]
        if terminated[env].any() or truncated[env].any():
            break
    return reward, factor, last


@given(
    st.integers(1, 6),
    st.integers(1, 4),
    st.integers(0, 30),
    st.integers(1, 40),
    st.integers(0, 999),
)
def test_every_row_is_the_naive_n_step_return(n_steps, envs, spare, steps, seed):
    config = Config(n_steps=n_steps, buffer_size=n_steps * envs + spare, batch_size=1, discount=0.9)
    buffer, rng, history = ReplayBuffer(config, 2, 3, 1), np.random.default_rng(seed), []
    for _ in range(steps):
        numbers = [rng.random((envs, 2, *shape), np.float32) for shape in ((3,), (1,), (), (3,))]
        history.append([*numbers, *(rng.random((envs, 2)) < p for p in (0.1, 0.1, 0.9))])
        buffer.add(Transition(*history[-1]))
    assert len(buffer) == min(steps * envs, config.buffer_size)
    for number in range(steps * envs - len(buffer), steps * envs):
        time, env = divmod(number, envs)
        row = buffer.batch(np.array([number % config.buffer_size]))
        assert (row.observations[0] == history[time][0][env]).all()
        assert (row.actions[0] == history[time][1][env]).all()
        assert (row.weights[0] == history[time][6][env]).all()
        for agent in range(2):
            reward, factor, last = naive_row(history, time, env, agent, n_steps, 0.9)
            assert [row.rewards[0, agent], row.discounts[0, agent]] == approx(
                [reward, factor], abs=1e-5
            )
            assert (row.next_observations[0, agent] == last).all()


def one_agent_paid(*rewards):
    agents = MADDPG([1], [1], Config(n_steps=3, discount=0.5, reward_scale=1.0))
    for reward in rewards:
        if reward is None:
            agents.abandon_episodes()
        else:
            agents.observe([[0]], [[0]], [reward], [[0]], [False])
    return agents.buffer


def test_sampling_is_even_over_the_filled_rows():
    rows = one_agent_paid(1, 1, 1, 1).sample(8000, np.random.default_rng(0)).rows
    assert np.bincount(rows) == approx([2000] * 4, rel=0.08)


def test_no_return_runs_across_an_abandoned_episode():
    assert one_agent_paid(1, 2, None, 4).batch(np.arange(3)).rewards[:, 0].tolist() == [2, 2, 4]


def test_state_holds_only_the_filled_rows():
    assert len(one_agent_paid(1, 2).state_dict()["columns"]["observations"]) == 2
