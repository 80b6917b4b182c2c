"""MAPPO: numbers worked by hand, probe tasks with known answers, and exact resuming."""

import numpy as np
import pytest
import torch
from pytest import approx

import tennis_lab
from tennis_lab.envs.contract import AgentSpec, EnvSpec
from tennis_lab.graphs.engine import Engine
from tennis_lab.learners.mappo import MAPPO, PpoSettings, advantages_of, clipped_loss

SMALL = {"actor_hidden": (16,), "critic_hidden": (16,), "rollout_steps": 128, "lr": 1e-2}
YES, NO = np.ones((32, 2), bool), np.zeros((32, 2), bool)


def learner(*agents, seed=0, spec=None, **settings):
    game = EnvSpec("probe", "test", agents, **spec or {"teams": "*"})
    return MAPPO(game, PpoSettings(**SMALL | settings), seed)


def pair(*sizes, **options):
    return [AgentSpec(name, *sizes, **options) for name in "AB"]


def value(agents, observations, member=0):
    critic, _ = agents.critics()[member]
    return critic(torch.tensor([observations], dtype=torch.float32)).item()


@pytest.mark.parametrize(
    ("terminated", "continues", "expected"),
    [
        # TD errors are 1 + 0.5 x 4 - 2 = 1, and 2 + 0.5 x 10 - 4 = 3, or 2 - 4 after a termination.
        ([False, False], [True, True], [1 + 0.25 * 3, 3]),
        ([False, True], [True, False], [1 + 0.25 * -2, -2]),
        ([False, False], [False, True], [1, 3]),  # A time limit keeps the value, and stops the sum.
        ([True, False], [False, True], [-1, 3]),
    ],
)
def test_advantages_by_hand(terminated, continues, expected):
    given = [1.0, 2.0], [2.0, 4.0], [4.0, 10.0], terminated, continues
    assert advantages_of(*map(np.array, given), 0.5, 0.5).tolist() == expected


def test_the_clipped_loss_by_hand():
    ratios, advantages = torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1])
    log_ratios = ratios.log().requires_grad_()
    (loss := clipped_loss(log_ratios, advantages, 0.2).mean()).backward()
    assert loss.item() == approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)
    assert log_ratios.grad.tolist() == approx([0, 1.5 / 4, -0.5 / 4, 0])


def test_log_probabilities_are_those_of_pytorchs_distributions():
    inputs = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
    (group,) = learner(AgentSpec("A", 3, 2)).groups
    expected = torch.distributions.Normal(group.actor(inputs), 0.5).log_prob(inputs[:, :2]).sum(1)
    assert torch.allclose(group.log_probabilities(inputs, None, inputs[:, :2])[0], expected)

    (group,) = learner(AgentSpec("A", 3, 5, "discrete", action_parts=(3, 2))).groups
    legal, actions = torch.tensor([True, False, True, True, True]), torch.tensor([0.0, 0, 1, 1, 0])
    logits = group.actor(inputs)
    parts = [torch.distributions.Categorical(logits=logits[:, x]) for x in ([0, 2], [3, 4])]
    logs, entropy = group.log_probabilities(inputs, legal, actions)
    assert torch.allclose(logs, parts[0].logits[:, 1] + parts[1].logits[:, 0])
    assert torch.allclose(entropy, parts[0].entropy() + parts[1].entropy())


def test_rescaling_leaves_the_values_alone():
    agents = learner(AgentSpec("A", 1, 1))
    agents.groups[0].rescale(np.array([1.0, 3.0]))
    assert agents.groups[0].return_scale() == approx((2, 1))
    before = value(agents, [0.7])
    agents.groups[0].rescale(np.array([100.0, 500.0]))
    assert value(agents, [0.7]) == approx(before, abs=1e-3)


@pytest.mark.parametrize(("terminates", "expected"), [(True, 100), (False, 200)])
def test_a_value_counts_what_follows_a_time_limit_and_not_a_termination(terminates, expected):
    agents, rng = learner(*pair(1, 1), discount=0.5), np.random.default_rng(0)
    ending = (YES, NO) if terminates else (NO, YES)
    for seen in rng.standard_normal((400, 32, 2, 1), np.float32):
        agents.observe(seen, agents.act(seen), np.full((32, 2), 100, "f4"), seen, *ending, YES)
        agents.learn()
    assert value(agents, [0, 0]) == approx(expected, rel=0.03)


def test_an_agent_that_has_left_teaches_nothing():
    states = []
    for rubbish in (0, 99):
        agents, rng = (
            learner(*pair(1, 2, "discrete"), centralised_critic=False),
            np.random.default_rng(0),
        )
        for step in range(8):
            alive = np.tile([True, step % 4 < 2], (32, 1))
            seen, rewards = rng.random((32, 2, 1), "f4"), rng.random((32, 2), "f4")
            seen[~alive], rewards[~alive] = rubbish, rubbish
            terminated = np.tile([step % 4 == 3, step % 4 == 1], (32, 1))
            agents.observe(seen, agents.act(seen), rewards, seen, terminated, NO, alive)
            agents.learn()
        states.append(torch.cat([x.flatten() for x in agents.groups[0].parameters()]))
    assert torch.equal(*states)


@pytest.mark.parametrize("kind", ["continuous", "discrete"])
@pytest.mark.parametrize("shared", [True, False])
def test_each_agent_learns_to_answer_its_observation(kind, shared):
    agents, rng = learner(*pair(1, 2, kind), share_weights=shared), np.random.default_rng(0)
    for _ in range(80):
        seen = rng.choice(np.float32([-1, 1]), (32, 2, 1))
        actions = agents.act(seen)
        agents.observe(
            seen, actions, seen[..., 0] * (actions[..., 0] - actions[..., 1]), seen, YES, NO, YES
        )
        agents.learn()
    actions = agents.act(seen, explore=False)
    assert (seen[..., 0] * (actions[..., 0] - actions[..., 1]) > 0.9).all()
    assert len(agents.groups) == (1 if shared else 2)


@pytest.mark.parametrize(
    ("settings", "inputs", "knows"),
    [
        ({}, lambda sign: [0, sign], True),
        ({"critic_state": "global"}, lambda sign: [0, sign], True),
        ({"centralised_critic": False}, lambda sign: [0], False),
    ],
)
def test_only_a_centralised_critic_knows_what_its_agent_cannot_see(settings, inputs, knows):
    agents = learner(*pair(1, 1), spec={"state_size": 1}, share_weights=False, **settings)
    rng = np.random.default_rng(0)
    for _ in range(80):
        signs = rng.choice(np.float32([-1, 1]), (32, 1))
        seen = np.stack([0 * signs, signs * (not agents.uses_state)], axis=1)
        actions = agents.act(seen)
        if agents.uses_state:
            agents.observe_states(signs, signs)
        agents.observe(seen, actions, signs.repeat(2, 1), seen, YES, NO, YES)
        agents.learn()
    assert [value(agents, inputs(x)) for x in (-1, 1)] == approx([-knows, +knows], abs=0.3)


def test_one_graph_serves_however_many_agents_have_left():
    found = []
    for mode in ("torch", "compiled"):
        agents, rng = learner(*pair(3, 4, "discrete"), lr=1e-3), np.random.default_rng(0)
        with Engine(mode) as engine:
            for seen in rng.random((40, 32, 2, 3), "f4"):
                agents.observe(
                    seen, agents.act(seen), seen[..., 0], seen, NO, NO, seen[..., 1] < 0.8
                )
                agents.learn()
        found.append(torch.cat([x.detach().flatten() for x in agents.groups[0].parameters()]))
    assert torch.allclose(*found, atol=1e-4) and {len(x.graphs) for x in engine.steps.values()} == {
        1
    }


def test_rivals_share_neither_weights_nor_rewards():
    agents = learner(*pair(1, 1), spec={"competitive": True}, reward_sharing=1.0)
    seen, rewards = np.zeros((32, 2, 1), "f4"), np.tile(np.float32([1, -1]), (32, 1))
    agents.observe(seen, agents.act(seen), rewards, seen, YES, NO, YES)
    assert len(agents.groups) == 2 and (agents.rollout[0]["rewards"] == rewards).all()


def test_a_run_resumes_exactly_in_mid_rollout_and_is_reported_and_exported():
    settings = {"recipe": "mappo", "envs": 8, "rollout_steps": 256, "evaluation_episodes": 10}
    whole = tennis_lab.train(max_steps=1200, **settings)
    part = tennis_lab.train(max_steps=600, **settings)
    part = tennis_lab.train(out=part, resume=True, max_steps=1200)
    assert part.episodes.equals(whole.episodes) and part.summary["updates"] > 0
    seen = tennis_lab.make_env().reset()
    first, second = (tennis_lab.load(run.folder / "latest.pt")(seen) for run in (whole, part))
    assert (first == second).all()
    assert "MAPPO (Yu" in tennis_lab.report(part.folder, out="report.md").read_text()
    assert len(tennis_lab.export(part.folder, out="out", critics=True)) == 8
    sampled = tennis_lab.evaluate(part, episodes=20, sample=True)
    assert (
        sampled.actions == "sampled" and tennis_lab.evaluate(part, episodes=2).actions == "greedy"
    )
