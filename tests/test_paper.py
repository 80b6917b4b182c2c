"""The rest of the MADDPG paper: discrete actions, teams, ensembles and inferred policies."""

import dataclasses
import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytest import approx
from support import extended, policy_of

import tennis_lab
from tennis_lab.graphs.engine import Engine
from tennis_lab.learners.maddpg.inferring import imitation_loss
from tennis_lab.learners.roster import Roster
from tennis_lab.learners.settings import MaddpgSettings
from tennis_lab.recipes.catalogue import RECIPES

SMALL = {"actor_hidden": (16,), "critic_hidden": (24, 16), "batch_size": 16, "warmup_steps": 0}
PROBE = SMALL | {"batch_size": 64, "reward_scale": 1.0, "warmup_steps": 500, "actor_lr": 3e-3}
SIZES = [3, 2, 3], [3, 2, 3]
ENGINES = pytest.mark.usefixtures("each_engine")


def play(agents, steps=12, pay=None, seed=0):
    """One-step episodes, in which each agent sees random signs."""
    rng, results = np.random.default_rng(seed), []
    sized = getattr(agents, "player", agents)
    shape = (16, len(sized.agents))
    for _ in range(steps):
        seen, after = rng.choice(np.float32([-1, 1]), (2, *shape, max(sized.observation_sizes)))
        actions = agents.act(seen)
        rewards = np.broadcast_to(pay(seen, actions), shape) if pay else rng.random(shape) / 10
        over = np.full(shape, bool(pay))
        agents.observe(seen, actions, rewards, after, over, ~over, over | True)
        results += [actions, *(x for update in agents.learn() for x in update if x is not None)]
    return results


@pytest.mark.parametrize(
    ("roster", "settings"),
    [
        (Roster(discrete=[0, 1, 2]), {"other_actions": "policy"}),
        (Roster(discrete=[1], local=[0]), {"target_noise": 0.3, "twin_critics": True}),
        (Roster(discrete=[0, 2], groups=[[0, 2]], local=[1]), {"reward_power": 0.5}),
        (Roster(discrete=[1], sides=[0, 1, 0]), {"ensemble": 2, "n_steps": 2}),
        (
            Roster(discrete=[1]),
            {"infer_policies": True, "batch_per_agent": True, "prioritised": True},
        ),
    ],
)
def test_the_engines_agree(roster, settings):
    config, found = MaddpgSettings(**SMALL | settings), []
    for mode in ("torch", "compiled"):
        with Engine(mode):
            found.append(play(extended(*SIZES, config, 3, roster)))
    for expected, actual in zip(*found, strict=True):
        assert_allclose(actual, expected, rtol=1e-3, atol=2e-5)


@ENGINES
def test_a_discrete_agent_explores_by_its_softmax_and_plays_its_best():
    agents = extended([1], [3], MaddpgSettings(**SMALL), 0, Roster(discrete=[0]))
    last = agents.networks[0].actor.layers[-1]
    last.weight.data.zero_()
    last.bias.data.copy_(torch.tensor([0.2, 0.5, 0.3]).log() + 50)
    seen = np.zeros((20_000, 1, 1), np.float32)
    assert agents.act(seen).mean(axis=0)[0] == approx([0.2, 0.5, 0.3], abs=0.015)
    assert agents.act(seen[0], explore=False).tolist() == policy_of(agents)(seen[0]).tolist()
    assert agents.act(seen[0], explore=False).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("infer", [False, True])
def test_a_discrete_and_a_continuous_agent_find_their_best_actions(infer, compiled):
    def pay(seen, actions):
        chose_right = np.where(seen[:, 0, 0] > 0, actions[:, 0, 2], actions[:, 0, 0])
        return np.stack([chose_right, -((actions[:, 1, 0] - seen[:, 1, 0] / 2) ** 2)], axis=1)

    settings = MaddpgSettings(**PROBE, infer_policies=infer)
    agents = extended([1, 1], [3, 1], settings, 0, Roster(discrete=[0]))
    play(agents, 400, pay)
    seen = np.float32([[[1], [-1]], [[-1], [1]]])
    best = np.array([[[0, 0, 1], [-0.5, 0, 0]], [[1, 0, 0], [0.5, 0, 0]]])
    assert policy_of(agents)(seen) == approx(best, abs=0.15)


def test_groups_share_one_network_and_a_ddpg_agent_sees_only_itself():
    agents = extended(*SIZES, MaddpgSettings(**SMALL), 0, Roster(groups=[[0, 2]], local=[1]))
    play(agents)
    assert agents.seen_by == [[0, 2, 1], [1], [2, 0, 1]]
    actions = policy_of(agents)(np.ones((3, 3)))
    assert actions[0].tolist() == actions[2].tolist() != actions[1].tolist()


def test_the_root_of_a_reward_keeps_its_sign_and_scale():
    agents = extended([1, 1], [1, 1], MaddpgSettings(reward_power=0.5, reward_scale=10.0))
    agents.observe([[0], [0]], [[0], [0]], [-4, 0.25], [[0], [0]], [True, True])
    assert agents.buffer.sample(1, agents.rng).rewards[0] == approx([-20, 5])


def test_the_imitation_loss_by_hand():
    logits, chosen = torch.tensor([[0.25, 0.75]]).log(), torch.tensor([[0.0, 1]])
    entropy = -(0.25 * np.log(0.25) + 0.75 * np.log(0.75))
    loss = imitation_loss(logits, chosen, torch.ones(1), True).item()
    assert loss == approx(-np.log(0.75) - 1e-3 * entropy)


def test_an_inferred_policy_follows_what_is_seen_and_never_asks_the_other_actor():
    agents = extended(
        [1, 1], [1, 1], MaddpgSettings(**PROBE | {"soft_update": 0.2, "infer_policies": True})
    )
    agents.act = lambda seen: seen * np.float32([[0.5], [-0.7]])
    play(agents, 300)
    agents.inferred.observers, seen = [0], [torch.ones(1, 1)] * 2
    own, other = agents.next_actions(seen)
    assert own.item() == agents.networks[0].target_actor(seen[0]).item()
    assert other.item() == approx(-0.7, abs=0.05)


def marked_ensemble(**settings):
    """Sub-policy k always plays k / 4, and nothing is learnt."""
    quiet = {"ensemble": 3, "noise_start": 0.0, "noise_end": 0.0, "updates_per_step": 1e-9}
    config = MaddpgSettings(**SMALL | quiet | settings)
    agents = extended([1] * 3, [1] * 3, config, 0, Roster(sides=[0, 1, 1]))
    for number, member in enumerate(agents.members):
        for networks in member.networks:
            networks.actor.layers[-1].weight.data.zero_()
            networks.actor.layers[-1].bias.data.fill_(np.arctanh(number / 4))
    return agents


def test_teammates_draw_together_and_each_line_up_has_its_own_replay():
    agents = marked_ensemble(buffer_size=300)
    drawn = (4 * np.concatenate(play(agents, 40))[..., 0]).round()
    assert (drawn[:, 1] == drawn[:, 2]).all()
    assert len(np.unique(drawn, axis=0)) == 9
    assert agents.buffer.counts.tolist() == [
        *np.bincount((drawn[-300:] @ [3, 1, 0]).astype(int)),
        0,
    ]
    agents.buffer.learning = 5
    assert (4 * agents.buffer.sample(50, agents.rng).actions[..., 0]).round().tolist() == [
        [1, 2, 2]
    ] * 50


def test_a_draw_lasts_for_an_episode_in_training_and_in_play():
    agents, seen, no = marked_ensemble(), np.zeros((60, 3, 1), np.float32), np.zeros((60, 3), bool)
    ending, policy = np.arange(60) < 30, policy_of(agents)
    before = agents.act(seen), policy(seen)
    agents.observe(seen, before[0], seen[..., 0], seen, no | ending[:, None], no, ~no)
    policy.reset(ending)
    for first, second in zip(before, (agents.act(seen), policy(seen)), strict=True):
        assert (first[30:] == second[30:]).all() and (first[:30] != second[:30]).any()
        assert (second[:, 1] == second[:, 2]).all() and (second[:, 0] != second[:, 1]).any()


def test_every_sub_policy_learns(compiled):
    config = MaddpgSettings(**PROBE | {"ensemble": 2})
    agents = extended([1, 1], [1, 1], config, 0, Roster())
    play(agents, 400, lambda seen, actions: -((actions - seen / 2)[..., 0] ** 2))
    played = policy_of(agents)(np.tile([[1.0], [-1]], (50, 1, 1)))[..., 0]
    assert played == approx(np.tile([0.5, -0.5], (50, 1)), abs=0.15)
    assert len(np.unique(played[:, 0].round(5))) == 2


@pytest.mark.parametrize("settings", [{"infer_policies": True}, {"ensemble": 2}])
def test_state_carries_learning_on(settings, compiled):
    config = MaddpgSettings(**SMALL, **settings)
    original, heir = (extended(*SIZES, config, seed, Roster(discrete=[1])) for seed in (1, 2))
    play(original)
    torch.save(original.state_dict(), file := io.BytesIO())
    heir.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for expected, actual in zip(play(original, seed=1), play(heir, seed=1), strict=True):
        assert_allclose(actual, expected, rtol=0)


def test_an_ensembles_warm_up_of_episodes_comes_to_an_end():
    agents, seen = marked_ensemble(warmup_episodes=20), np.zeros((16, 3, 1), np.float32)
    assert len(np.unique(agents.act(seen))) == seen.size
    play(agents, 2, lambda seen, actions: 0)
    assert set((4 * agents.act(seen)).round(4).ravel()) == {0, 1, 2}


@ENGINES
@pytest.mark.parametrize("setting", ["infer_policies", "batch_per_agent"])
def test_a_priority_is_the_sum_of_every_agents_error_when_they_take_turns(setting):
    still = {"actor_lr": 1e-12, "critic_lr": 1e-12, "reward_scale": 1.0, "priority_exponent": 1.0}
    agents = extended(
        [1, 1], [1, 1], MaddpgSettings(**SMALL | still | {setting: True}, prioritised=True)
    )
    agents.observe([[0], [0]], [[0], [0]], [30, -4], [[0], [0]], [True, True])
    agents.replay()
    assert agents.buffer.tree.values[0] == approx(34, abs=0.1)


@ENGINES
def test_the_normaliser_passes_over_agents_that_are_out_of_the_game():
    agents = extended([1, 1, 1], [1, 1, 1], MaddpgSettings(**SMALL))
    for seen, alive in (([4, 6, 0], [1, 1, 0]), ([8, 0, 0], [1, 0, 0])):
        agents.observe(seen, [0] * 3, [0] * 3, seen, [False] * 3, alive=alive)
    assert agents.normaliser.mean[:, 0].tolist() == [6, 6, 0]
    assert agents.normaliser.scale[:, 0] == approx([4.01**-0.5, 10, 1])


REFERENCE = (
    RECIPES["paper"].changed({"batch_size": 32, "buffer_size": 500, "warmup_steps": 0}).learner
)


def reference_learner(**changes):
    settings = dataclasses.replace(REFERENCE, **changes)
    agents, rng = (
        extended([3, 11], [3, 5], settings, 0, Roster(discrete=[0, 1])),
        np.random.default_rng(0),
    )
    for _ in range(4):
        seen = rng.standard_normal((25, 2, 11), np.float32)
        actions = agents.act(seen)
        agents.observe(
            seen, actions, 9 * rng.standard_normal((25, 2)), seen, np.zeros((25, 2), bool)
        )
    return agents, seen, actions


def test_the_reference_plays_soft_samples_from_xavier_weights():
    agents, seen, actions = reference_learner()
    assert actions.sum(axis=2) == pytest.approx(1) and not actions[:, 0, 3:].any()
    assert actions[:, 1].min() > 0 and actions.max() < 1
    logits = agents.networks[1].actor.layers(torch.from_numpy(seen[:, 1]))
    expected = logits.softmax(-1).detach().numpy()
    assert agents.act(seen, explore=False)[:, 1] == pytest.approx(expected, abs=1e-6)
    last = agents.networks[1].actor.layers[-1]
    assert not last.bias.any() and 0.9 < last.weight.abs().max() / (6 / (64 + 5)) ** 0.5 <= 1


def test_the_reference_clips_each_tensor_by_itself():
    norms = []
    for most in (None, 0.5):
        agents = reference_learner(max_tensor_norm=most)[0]
        agents.replay()
        norms.append([x.grad.norm().item() for x in agents.networks[0].critics.parameters()])
    assert max(norms[0]) > 1 and norms[1] == pytest.approx(np.minimum(norms[0], 0.5), rel=1e-4)


def test_both_engines_follow_the_reference_procedure_alike():
    found = []
    for mode in ("torch", "compiled"):
        with Engine(mode):
            agents, seen, _ = reference_learner(actor_lr=1e-3, critic_lr=1e-3)
            losses = [agents.replay()[:2] for _ in range(5)]
        found.append(np.concatenate([np.ravel(losses), agents.act(seen).ravel()]))
    assert found[0] == pytest.approx(found[1], rel=2e-3, abs=2e-4)


def test_soft_weights_are_scored_by_soft_samples_and_exported():
    game = "particles.simple_speaker_listener"
    run = tennis_lab.train(game, recipe="paper", max_episodes=25, progress=False)
    seen, policy = tennis_lab.make_env(game, 8).reset(), tennis_lab.load(run)
    assert tennis_lab.evaluate(run, episodes=2).actions == "sampled"
    assert (policy(seen) != policy(seen)).any() and policy(seen).max() < 1
    assert policy(seen).sum(axis=2) == pytest.approx(1)
    assert len(tennis_lab.export(run, out="out", format="onnx")) == 2


@pytest.mark.parametrize("changes", [{"ensemble": 2}, {"share_weights": True}])
def test_the_paper_recipe_goes_with_ensembles_and_shared_weights(changes):
    small = {"batch_size": 32, "warmup_steps": 100, "max_steps": 800, "progress": False}
    run = tennis_lab.train("particles.simple_spread", recipe="paper", **small | changes)
    assert run.summary["updates"] == 7
