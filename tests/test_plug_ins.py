"""Each plug-in against numbers worked by hand."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import extended, numbered_step, policy_of

from tennis_agents import critic_loss
from tennis_lab.envs.tennis import SPEC
from tennis_lab.learners.off_policy import OffPolicyLearner
from tennis_lab.learners.settings import MaddpgSettings
from tennis_lab.policies.preprocessing import Preprocessing

PLAIN = {"reward_scale": 1.0, "warmup_steps": 0, "batch_size": 8, "buffer_size": 100}
LOCAL = {"centralised_critic": False}
SEEN = np.zeros((4000, 2, 1), np.float32)


def learner(**settings):
    return extended([1, 1], [1, 1], MaddpgSettings(**PLAIN | settings))


def stored(agents, column):
    buffer = agents.buffer
    while hasattr(buffer, "inner"):
        buffer = buffer.inner
    return buffer.columns[column][: len(buffer)]


def test_smooth_l1_is_half_the_square_up_to_one_and_linear_beyond():
    values, targets = torch.tensor([[0.5, -3.0]]), torch.zeros(2)
    assert critic_loss(values, targets, torch.tensor([1.0, 2.0]), True) == (0.125 + 2 * 2.5) / 2


def test_smoothing_waits_for_the_episodes_end_and_stays_inside_it():
    agents = learner(reward_smoothing=0.8)
    for number, rewards in enumerate([(0, 0), (1, 0), (0, 0)]):
        agents.observe(*numbered_step(number, rewards))
    assert len(agents.buffer) == 0
    agents.observe(*numbered_step(3, (0.5, -1), ended=True))
    agents.observe(*numbered_step(4, (7, 7), ended=True))
    expected = [[1.056, -0.512], [1.32, -0.64], [0.4, -0.8], [0.5, -1], [7, 7]]
    assert_allclose(stored(agents, "rewards"), expected, rtol=1e-6)
    # Unlike n-step returns, each target still starts from the very next observation.
    assert stored(agents, "next_observations")[:, 0, 0].tolist() == [1, 2, 3, 4, 5]


def test_nothing_is_learnt_while_smoothing_holds_back_the_first_episode():
    agents = learner(reward_smoothing=0.8, updates_per_step=1.0)
    for number in range(20):
        agents.observe(*numbered_step(number))
    assert agents.learn() == []


@pytest.mark.parametrize(("share", "expected"), [(1.0, [2, 2]), (0.5, [3, 1])])
def test_sharing_moves_rewards_towards_their_mean(share, expected):
    agents, step = learner(reward_sharing=share), numbered_step(0, (4, 0))
    agents.observe(*step)
    assert stored(agents, "rewards").tolist() == [expected]
    assert step[2].tolist() == [[4, 0]]


def test_pooled_agents_draw_whole_transitions_from_both_sides():
    agents = learner(pooled_replay=True, **LOCAL)
    for number in range(3):
        agents.observe(*numbered_step(number, (number, 100 + number)))
    batch = agents.buffer.sample(200, agents.rng)
    for agent in (0, 1):
        assert set(batch.rewards[:, agent]) == {0, 1, 2, 100, 101, 102}
    assert_array_equal(batch.observations[..., 0], batch.rewards)
    assert_array_equal(batch.actions[..., 0], -batch.rewards)
    assert (batch.rows[:, 0] != batch.rows[:, 1]).any()


def test_one_agent_has_one_pair_of_networks_and_one_batch():
    agents = learner(one_agent=True, **LOCAL)
    agents.observe(*numbered_step(0))
    assert len(agents.networks) == 1
    assert agents.networks[0].critics[0].layers[0].in_features == 2
    assert agents.replay().td_errors.size == PLAIN["batch_size"]


@pytest.mark.parametrize("own_batch", [False, True])
def test_a_batch_for_each_agent_still_makes_one_update(own_batch):
    agents, drawn = learner(batch_per_agent=own_batch), []
    for number in range(50):
        agents.observe(*numbered_step(number))
    agents.buffer.report_errors = lambda rows, _: drawn.append(tuple(rows))
    update = agents.replay()
    assert (agents.updates, len(set(drawn))) == (1, 1 + own_batch)
    assert update.critic_losses.all() and update.actor_losses.all()
    for networks in agents.networks:
        assert {float(state["step"]) for state in networks.actor_optimiser.state.values()} == {1}


def test_orthogonal_weights_are_scaled_and_biases_zero():
    networks = learner(initial_weights="orthogonal").networks[0]
    for network in (networks.actor, networks.critics[0]):
        weight, bias = network.layers[2].parameters()
        assert_allclose((weight @ weight.T).detach(), 0.01 * np.eye(64), atol=1e-6)
        assert not bias.any()


def test_fan_out_weights_are_bounded_by_the_layers_width():
    first = learner(initial_weights="fan-out").networks[0].actor.layers[0].weight
    assert 0.1 < first.abs().max() <= 64**-0.5


@pytest.mark.parametrize("same", [False, True])
def test_agents_start_alike_only_if_asked_and_then_part(same):
    agents = learner(same_initial_weights=same)

    def alike():
        return all(map(torch.equal, *(networks.parameters() for networks in agents.networks)))

    assert alike() == same
    agents.observe(*numbered_step(0, (1, 0)))
    agents.replay()
    assert not alike()


def test_batch_norm_learns_statistics_in_updates_and_plays_by_them(each_engine):
    agents = learner(batch_norm="all", normalise_observations=False, soft_update=1.0)
    networks = agents.networks[0]
    for _ in range(8):
        agents.observe(*numbered_step(10))
    agents.replay()
    # The actor saw 10 and its target 11. Even a whole soft update leaves each its own.
    assert networks.actor.layers[0].running_mean.item() == pytest.approx(1.0)
    assert networks.target_actor.layers[0].running_mean.item() == pytest.approx(1.1)
    seen = np.random.default_rng(0).normal(10, 5, (6, 2, 1))
    together = agents.act(seen, explore=False)
    assert_allclose(agents.act(seen[0], explore=False), together[0], atol=1e-6)
    assert_allclose(policy_of(agents)(seen), together, atol=1e-5)
    assert networks.actor.layers[0].running_mean.item() == pytest.approx(1.0)
    agents.replay()
    assert networks.actor.layers[0].running_mean.item() == pytest.approx(1.9)


def settled_noise(**settings):
    agents = learner(noise_start=0.02, noise_end=0.02, ou_draws="uniform", **settings)
    for _ in range(60):
        actions = agents.act(SEEN)
    return agents, actions, agents.act(SEEN, explore=False)


def test_uniform_draws_bias_the_noise_to_sigma_over_twice_theta():
    _, actions, greedy = settled_noise()
    assert (actions - greedy).mean() == pytest.approx(0.02 / 0.3, rel=0.01)


def test_blended_noise_takes_its_share_with_one_sign_for_a_court():
    agents, actions, greedy = settled_noise(blend_noise=True, noise_scale=0.25)
    noise = (actions - 0.75 * greedy) / 0.25
    assert_allclose(np.abs(noise), agents.noise.value, atol=1e-6)
    assert (np.sign(noise[:, 0]) == np.sign(noise[:, 1])).all()
    assert (noise > 0).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("resets", [False, True])
def test_noise_may_carry_over_an_episodes_end(resets):
    agents = learner(reset_noise=resets)
    agents.act(SEEN[:1])
    agents.observe(*numbered_step(0, ended=True))
    assert agents.noise.value.any() != resets


def test_the_noises_scale_follows_its_schedule():
    settings = MaddpgSettings(
        noise_scale=0.8,
        noise_scale_decay=0.5,
        noise_scale_steps=10,
        noise_scale_floor=0.15,
        noise_episodes=3,
    )
    assert [settings.scale_at(steps, 2) for steps in (9, 10, 29, 30)] == [0.8, 0.4, 0.2, 0.15]
    assert settings.scale_at(0, 3) == 0


def test_a_warm_up_of_episodes_plays_normal_draws_while_it_learns():
    agents = learner(warmup_episodes=10, warmup_actions="normal", noise_episodes=10)
    for number in range(10):
        assert (np.abs(agents.act(SEEN)) == 1).mean() == pytest.approx(0.317, abs=0.02)
        for ended in (False, False, True):
            agents.observe(*numbered_step(number, ended=ended))
        agents.learn()
    assert agents.updates == 1
    assert_array_equal(agents.act(SEEN), agents.act(SEEN, explore=False))


def test_a_held_action_is_one_transition_and_an_ending_cuts_it_short():
    agents, played = learner(), []
    holder = OffPolicyLearner(agents, SPEC, Preprocessing(action_repeat=3))
    for number in range(6):
        seen, _, *rest = numbered_step(number, (2**number, 0), ended=number == 4)
        played.append(holder.act(seen))
        holder.observe(seen, played[-1], *rest)
    changed = [(a != b).any() for a, b in itertools.pairwise(played)]
    assert changed == [False, False, True, False, True]
    assert stored(agents, "rewards")[:, 0].tolist() == [1 + 2 + 4, 8 + 16]
    assert stored(agents, "observations")[:, 0, 0].tolist() == [0, 3]
    assert stored(agents, "next_observations")[:, 0, 0].tolist() == [3, 5]
    assert_allclose(stored(agents, "discounts")[:, 0], [0.96, 0])


def test_a_hold_takes_nothing_from_the_next_episode_of_one_court_among_several():
    agents = learner()
    holder = OffPolicyLearner(agents, SPEC, Preprocessing(action_repeat=2))
    for number in range(2):
        courts = numbered_step(number, (1, 0), ended=number == 0), numbered_step(number, (1, 0))
        holder.observe(*map(np.concatenate, zip(*courts, strict=True)))
    assert stored(agents, "rewards")[:, 0].tolist() == [1, 2]
    assert stored(agents, "next_observations")[:, 0, 0].tolist() == [1, 2]
