"""Targets, losses and noise against numbers worked by hand."""

import numpy as np
import pytest
import torch
from pytest import approx
from support import extended, policy_of
from torch import tensor

import tennis_agents as helper
from tennis_agents import MADDPG, Batch, Config
from tennis_lab.learners.parts import Parts


def test_td_target_trusts_the_lower_twin():
    values = tensor([[4.0, 1.0, 9.0], [2.0, 3.0, 9.0]])
    targets = helper.td_target(tensor([1.0, 0.0, 2.0]), tensor([0.5, 0.25, 0.0]), values)
    assert targets.tolist() == [2.0, 0.25, 2.0]


def test_critic_loss_weighs_samples():
    loss = helper.critic_loss(
        tensor([[1.0, 2.0], [0.0, 5.0]]), tensor([0.0, 4.0]), tensor([1.0, 0.5])
    )
    assert loss == (1 + 2 + 0 + 0.5) / 4


def test_actor_loss_charges_for_saturation():
    loss = helper.actor_loss(
        tensor([1.0, 3.0]), tensor([[2.0, 0.0], [1.0, 1.0]]), torch.ones(2), 0.5
    )
    assert loss == ((1 - 1) + (0.5 - 3)) / 2


def test_shapes_that_would_broadcast_silently_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        helper.td_target(torch.ones(3, 1), torch.ones(3), torch.ones(1, 3))
    with pytest.raises(ValueError, match="one shape"):
        helper.critic_loss(torch.ones(1, 3, 1), torch.ones(3), torch.ones(3))


def wired(**settings):
    """Two agents with Q = relu(o1 + 2 o2 + 3 a1 + 4 a2), self first, acting tanh(relu(o))."""
    small = {"actor_hidden": (1,), "critic_hidden": (1,), "normalise_observations": False}
    still = {"actor_lr": 1e-12, "critic_lr": 1e-12, "action_penalty": 0.0}
    agents = MADDPG([1, 1], [1, 1], Config(**small | still | settings))
    for networks in agents.networks:
        for name, parameter in networks.named_parameters():
            parameter.data.fill_(name.endswith("weight"))
            if "critic" in name and name.endswith("layers.0.weight"):
                parameter.data[:] = tensor([1.0, 2, 3, 4])
    return agents


def one_sample():
    rows = ([[1], [2]], [[0.5], [-0.25]], [1, 0], [[0.5], [1]], [0.9, 0], [1, 1])
    return Batch(*(np.array([row], np.float32) for row in rows), np.array([0]))


@pytest.mark.parametrize("share_weights", [False, True])
def test_a_whole_update(share_weights):
    update = wired(share_weights=share_weights).update(one_sample())
    next_value = 0.5 + 2 * 1 + 3 * np.tanh(0.5) + 4 * np.tanh(1)
    errors = np.array([1 + 0.9 * next_value - (1 + 4 + 1.5 - 1), 0 - (2 + 2 - 0.75 + 2)])
    actor_losses = -np.array([1 + 4 + 3 * np.tanh(1) - 1, 2 + 2 + 3 * np.tanh(2) + 2])
    pool = (lambda each: [each.mean()] * 2) if share_weights else list
    assert update.td_errors[0] == approx(errors)
    assert update.critic_losses == approx(pool(errors**2))
    assert update.actor_losses == approx(pool(actor_losses))


def test_other_actions_may_come_from_their_policies():
    update = wired(other_actions="policy").update(one_sample())
    assert update.actor_losses[0] == approx(-(1 + 4 + 3 * np.tanh(1) + 4 * np.tanh(2)))


def test_next_actions_can_be_overridden():
    agents = wired()
    agents.next_actions = lambda observations: [0 * each for each in observations]
    assert agents.update(one_sample()).td_errors[0, 0] == approx(1 + 0.9 * 2.5 - 5.5)


def test_actors_and_targets_wait_for_the_delay():
    agents = wired(actor_delay=2, soft_update=0.25)
    networks = agents.networks[0]
    networks.target_actor.layers[0].weight.fill_(5)
    assert agents.update(one_sample()).actor_losses is None
    assert networks.target_actor.layers[0].weight == 5
    assert agents.update(one_sample()).actor_losses is not None
    assert networks.target_actor.layers[0].weight.item() == approx(4)


def test_gradients_are_clipped():
    agents = wired(max_gradient_norm=0.01)
    agents.update(one_sample())
    gradient = torch.cat([each.grad.flatten() for each in agents.networks[0].critics.parameters()])
    assert gradient.norm().item() == approx(0.01, rel=1e-3)


def test_target_smoothing_is_limited():
    agents = wired(target_noise=5.0, target_noise_limit=0.3)
    actions = agents.next_actions([torch.zeros(500, 1), torch.full((500, 1), 9.0)])
    assert [actions[0].min(), actions[0].max()] == approx([-0.3, 0.3])
    assert [actions[1].min(), actions[1].max()] == approx([0.7, 1])


def test_noise_decays_in_a_line_after_the_warm_up():
    config = Config(warmup_steps=100, noise_start=0.5, noise_end=0.1, noise_decay_steps=200)
    agents, levels = MADDPG([1], [1], config), []
    for agents.steps in (0, 100, 200, 300, 999):
        levels.append(agents.noise_level)
    assert levels == approx([0.5, 0.5, 0.3, 0.1, 0.1])


@pytest.mark.parametrize(
    ("kind", "spread", "memory"),
    [("gaussian", 0.2, 0), ("ou", 0.2 / (1 - 0.85**2) ** 0.5, 0.85)],
)
def test_noise_has_its_spread_and_memory(kind, spread, memory):
    noise = MADDPG([1], [1], Config(noise=kind)).noise
    *_, before, after = (noise.sample((20_000,), 0.2) for _ in range(40))
    assert after.std() == approx(spread, rel=0.03)
    assert np.corrcoef(before, after)[0, 1] == approx(memory, abs=0.02)


def test_ou_noise_restarts_only_where_an_episode_ended():
    noise = helper.OUNoise(np.random.default_rng(0))
    noise.sample((2, 2, 2), 1)
    noise.reset(np.array([True, False]))
    assert not noise.value[0].any() and noise.value[1].all()


def feed(agents, rng, steps, envs=4):
    shape = (envs, len(agents.agents))
    for _ in range(steps):
        seen = 5 + 3 * rng.standard_normal((*shape, max(agents.observation_sizes)))
        agents.observe(seen, agents.act(seen), rng.random(shape), seen, rng.random(shape) < 0.1)
        agents.learn()
    return seen


def test_updates_begin_after_the_warm_up_and_keep_their_ratio():
    agents = MADDPG([3, 3], [1, 1], Config(warmup_steps=40, batch_size=8, updates_per_step=0.3))
    feed(agents, np.random.default_rng(0), 10)
    assert agents.updates == 0
    feed(agents, np.random.default_rng(0), 10)
    assert agents.updates == 12


def test_normalisation_folds_into_the_first_layer():
    config = Config(warmup_steps=0, batch_size=8, updates_per_step=0.1)
    agents = extended([3, 2], [1, 2], config)
    seen = feed(agents, np.random.default_rng(0), 100)
    assert agents.normaliser.mean == approx(5, abs=0.5)
    assert agents.normaliser.scale == approx(1 / 3, abs=0.05)
    far = (100 * seen).astype(np.float32)  # Nothing is clipped, however far out.
    for given in (seen.astype(np.float32), far):
        folded = agents.actors()[1](tensor(given[:, 1, :2])).numpy()
        assert folded == approx(agents.act(given, explore=False)[:, 1], abs=1e-4)
        saved = policy_of(agents)(given)
        assert saved == approx(agents.act(given, explore=False), abs=1e-4)


def test_an_actor_sees_only_its_own_observation():
    agents, seen = MADDPG([3, 3], [2, 2]), np.ones((2, 3))
    before = agents.act(seen, explore=False)
    seen[1] = -4
    after = agents.act(seen, explore=False)
    assert (before[0] == after[0]).all() and (before[1] != after[1]).all()


def test_parts_can_be_handed_in():
    heard = []

    class Listening(helper.ReplayBuffer):
        def report_errors(self, rows, td_errors):
            heard.append((rows.shape, td_errors.shape))

    class Push(helper.OUNoise):
        def sample(self, shape, sigma):
            return np.full(shape, 9, np.float32)

    agents = MADDPG(
        [3, 3],
        [1, 1],
        Config(warmup_steps=0, batch_size=8, updates_per_step=0.25),
        make_buffer=Listening,
        make_noise=Push,
        make_actor=lambda inputs, outputs, hidden: helper.Actor(inputs, outputs, [5]),
        make_critic=lambda inputs, outputs, hidden: helper.Critic(inputs, outputs, [7]),
    )
    seen = feed(agents, np.random.default_rng(0), 3)
    assert heard == [((8,), (8, 2))]
    assert (agents.act(seen) == 1).all()
    assert agents.networks[0].actor.layers[0].out_features == 5
    assert agents.networks[0].critics[0].layers[0].out_features == 7


@pytest.mark.parametrize("kind", [torch.optim.RMSprop, torch.optim.SGD, torch.optim.AdamW])
def test_any_optimiser_steps_and_its_hooks_are_called(kind):
    class Other(MADDPG):
        optimiser_class = kind

    for agents in (Other([1, 1], [1, 1]), MADDPG([1, 1], [1, 1])):
        calls, networks = [], agents.networks[0]
        networks.actor_optimiser.register_step_post_hook(lambda *_, calls=calls: calls.append(1))
        before = networks.critics[0].layers[-1].bias.item()
        for _ in range(3):
            agents.update(one_sample())
        assert len(calls) == 3 and networks.critics[0].layers[-1].bias.item() != before


def test_weights_that_lie_column_by_column_learn_as_others_do(each_engine):
    def learnt(by_columns):
        def make_actor(*sizes):
            weight = (actor := helper.Actor(*sizes)).layers[0].weight
            weight.data = weight.data.T.contiguous().T if by_columns else weight.data
            return actor

        config = Config(warmup_steps=0, batch_size=8, updates_per_step=0.25)
        agents = extended([8], [2], config, parts=Parts(make_actor=make_actor))
        feed(agents, np.random.default_rng(0), 6)
        return agents.networks[0].actor.layers[0].weight.detach()

    assert torch.allclose(learnt(True), learnt(False), atol=1e-5)


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("envs", [1, 4])
def test_a_transposed_part_of_a_step_is_refused(place, envs):
    agents, shapes = MADDPG([3, 3], [5, 5]), [(2, 3), (2, 5), (2,), (2, 3), (2,)]
    parts = [np.zeros((envs, *shape)) for shape in shapes]
    parts[place] = parts[place].T if envs > 1 or parts[place].ndim == 3 else np.zeros(3)
    with pytest.raises(ValueError, match="must have shape"):
        agents.observe(*parts)
    assert len(agents.buffer) == agents.steps == 0


def test_unequal_agents_cannot_share_weights():
    with pytest.raises(ValueError, match="equal observation and action sizes"):
        MADDPG([3, 2], [1, 1], Config(share_weights=True))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_learns_as_the_cpu_does():
    actions = []
    for device in ("cpu", "cuda"):
        agents = MADDPG([3, 3], [1, 1], Config(warmup_steps=0, batch_size=8, device=device))
        actions.append(agents.act(feed(agents, np.random.default_rng(0), 30), explore=False))
    assert actions[0] == approx(actions[1], abs=1e-3)
