"""Stacked frames and GRUs: what is learnt, and that every route plays the same policy."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pytest import approx

import tennis_lab
from tennis_lab.errors import SettingsError, WeightsError
from tennis_lab.evaluation.scoring import play
from tennis_lab.policies.layers import gru
from tennis_lab.recipes.catalogue import plan_run
from tennis_lab.training.assembly import make_learner
from tennis_lab.training.snapshots import policy_of

QUIET = {"progress": False, "tensorboard": False, "keep": "latest", "teams": "*"}
QUIET["scored_actions"] = "greedy"
BOTH = {"recurrent": True, "frames": 2, "previous_action": True, "sequence_steps": 4}


class Recall(ParallelEnv):
    """Each agent must repeat the bit that it saw at its first step, three steps later.

    With `relay`, b joins late, leaves, and comes back for a second bit.
    """

    metadata, possible_agents = {"name": "recall"}, ("a", "b")

    def __init__(self, relay=False):
        self.lives = (
            {"a": [(0, 10)], "b": [(1, 5), (6, 10)]} if relay else {x: [(0, 4)] for x in "ab"}
        )
        self.rng = np.random.default_rng(0)

    def observation_space(self, agent):
        return Box(-1, 1, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def show(self, leaving=()):
        own = {k: x for k, lives in self.lives.items() for x in lives if x[0] <= self.time < x[1]}
        self.agents, fresh = [*own], [k for k, x in own.items() if x[0] == self.time]
        self.cues |= {name: self.rng.integers(2) for name in fresh}
        shown = {*own, *leaving}
        return {
            k: np.float32([(k in fresh) * (2 * self.cues[k] - 1), self.time / 10]) for k in shown
        }

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.cues = (
            self.rng if seed is None else np.random.default_rng(seed),
            0,
            {},
        )
        return self.show(), {}

    def step(self, actions):
        self.time += 1
        ended = {k: any(x[1] == self.time for x in self.lives[k]) for k in actions}
        rewards = {k: float(ended[k] and actions[k] == self.cues[k]) for k in actions}
        return self.show(actions), rewards, ended, dict.fromkeys(actions, False), {}


def test_the_gru_is_pytorchs_and_forgets_where_it_is_told_to():
    cell, generator = torch.nn.GRUCell(3, 3), torch.Generator().manual_seed(0)
    inputs, memory = torch.randn(4, 2, 3, generator=generator), torch.ones(2, 3)
    keep, weights = torch.tensor([[1, 1], [1, 0], [0, 1], [1, 1]]), [*cell.parameters()]
    stacked = torch.stack(weights[:2]), torch.stack(weights[2:])
    found = gru(inputs.flatten(0, 1), *stacked, memory, keep).view(4, 2, 3)
    for step in range(4):
        memory = cell(inputs[step], memory * keep[step, :, None])
        assert torch.allclose(found[step], memory, atol=1e-6)


@pytest.mark.parametrize(
    ("recipe", "memory", "expected"),
    [
        ("mappo", {}, approx(0.5, abs=0.1)),
        ("mappo", {"frames": 4}, 1),
        ("mappo", {"recurrent": True, "sequence_steps": 8}, 1),
        ("vdn", {"frames": 4}, 1),
        ("qmix", {"recurrent": True}, 1),
    ],
)
def test_a_cue_is_recalled_only_with_memory(recipe, memory, expected):
    run = tennis_lab.train(Recall, recipe, max_steps=8000, **memory, **QUIET)
    assert tennis_lab.evaluate(run, episodes=200).mean == expected
    assert run.summary["engine"] == "compiled"


@pytest.mark.parametrize("recipe", ["mappo", "qmix"])
def test_a_new_gru_still_shows_a_cue_after_twenty_steps(recipe):
    traces = []
    for steps in (2, 32):
        plan = plan_run(Recall, recipe, {"recurrent": True, "memory_steps": steps, "teams": "*"})
        policy = policy_of(make_learner(plan, plan.game.spec, 0), plan.game.spec)
        for step in range(21):
            policy(np.float32([[[step == 0, 0]] * 2, [[0, 0]] * 2]))
        with_cue, without = policy._state[0][:, 0, -64:]
        traces.append((with_cue - without).norm())
    assert traces[1] > 10 * traces[0]


@pytest.mark.parametrize("recipe", ["mappo", "iql"])
def test_the_learner_and_its_policy_keep_the_same_memory_as_agents_come_and_go(recipe):
    plan = plan_run(
        partial(Recall, True), recipe, BOTH | {"teams": "*", "normalise_observations": False}
    )
    learner = make_learner(plan, plan.game.spec, 0)
    policy, states = policy_of(learner, plan.game.spec), []
    policy.fitted_to = lambda spec: policy  # So that `play` uses this very one.
    with plan.game.open(3, 0) as env:
        for _, (observations, step) in zip(range(25), play(policy, env), strict=False):
            own = np.concatenate([x.numpy() for x in policy._state.values()], axis=1)
            actions = np.eye(2, dtype="f4")[own[..., 1:3].argmax(2)]
            learner.act(observations)
            ends = step.terminated, step.truncated, step.alive
            learner.observe(observations, actions, step.rewards, step.last_observations, *ends)
            assert own[..., -64:] == approx(learner.memory.values, abs=1e-5)
            states.append(own[0, :, -64:].any(1).tolist())
    assert [b for _, b in states[:10]] == [0, 1, 1, 1, 0, 0, 1, 1, 1, 0]


class Reborn(Recall):
    """b is terminated after five steps, and yet never leaves `agents`."""

    def __init__(self):
        super().__init__()
        self.lives = {"a": [(0, 10)], "b": [(0, 5), (5, 10)]}


COMING_AND_GOING = pytest.mark.parametrize("game", [partial(Recall, True), Reborn])
STACKED = {"frames": 3, "previous_action": True, "teams": "*"}


@COMING_AND_GOING
@pytest.mark.parametrize("recipe", ["ippo", "vdn", "multi-agent"])
def test_in_training_an_agents_frames_start_at_its_own_first_step(game, recipe):
    plan = plan_run(game, recipe, STACKED)
    learner, fresh = make_learner(plan, plan.game.spec, 0), []
    with plan.game.open(1, 0) as env:
        observations = env.reset()
        for time in range(10):
            step = env.step(actions := learner.act(observations))
            inputs = learner.frames.current(observations)[0, 1].tolist()
            ends = step.terminated, step.truncated, step.alive
            learner.observe(observations, actions, step.rewards, step.last_observations, *ends)
            if step.alive[0, 1] and inputs == [*observations[0, 1], 0, 0] * 3:
                fresh.append(time)
            observations = step.observations
    assert fresh == [start for start, _ in game().lives["b"]]


@COMING_AND_GOING
@pytest.mark.parametrize("memory", [STACKED, {"recurrent": True}])
def test_evaluate_act_and_onnx_keep_the_same_memory_as_agents_come_and_go(game, memory):
    run = tennis_lab.train(game, "ippo", envs=2, max_steps=16, **QUIET | memory)
    scored, policy, env = tennis_lab.load(run.folder), tennis_lab.load(run.folder), game()
    scored.fitted_to = lambda spec: scored  # So that `play` uses this very one.
    session = onnxruntime.InferenceSession(tennis_lab.export(run, out="out", sample=False)[-1])
    carried = blank = np.zeros((1, session.get_inputs()[1].shape[1]), "f4")
    with tennis_lab.make_env(game) as batch:
        steps, (observations, infos), finished = play(scored, batch), env.reset(), {}
        for _ in range(9):
            rows, _ = next(steps)
            observations = {x: rows[0, "ab".index(x)] for x in observations}  # The same cues.
            told = {"finished": finished} if game is Reborn else {}
            actions = policy.act(observations, infos, agents=env.agents, **told)
            assert [*actions] == [x for x in observations if x in env.agents]
            if "b" in actions:
                carried = session.run(None, {"observations": rows[:, 1], "memory": carried})[1]
            observations, _, finished, _, infos = env.step(actions)
            if finished.get("b"):
                carried = blank
                continue
            for each in (scored, policy):
                assert [*each._state.values()][-1][:, -1].numpy() == approx(carried, abs=1e-5)
    if game is not Reborn:  # Nobody is ever absent from that one.
        with pytest.raises(WeightsError, match=r"agents=env\.agents"):
            policy.act(observations, infos)
    else:
        with pytest.raises(WeightsError, match="finished="):
            policy.act(observations, infos, agents=env.agents)
    with pytest.raises(WeightsError, match="no observation for b"):
        policy.act({"a": observations["a"]}, agents=["a", "b"])


def test_weights_with_memory_need_not_be_told_who_plays_where_all_always_do():
    game = partial(tennis_lab.parallel_env, "tennis")
    policy = tennis_lab.train(game, "ippo", max_steps=16, recurrent=True, **QUIET).policy
    env = game()
    assert [*policy.act(*env.reset())] == env.agents


def test_an_update_begins_from_the_probabilities_and_memories_that_were_played():
    plan = plan_run(partial(Recall, True), "mappo", BOTH | {"teams": "*"})
    learner, played = make_learner(plan, plan.game.spec, 0), []
    (group,) = learner.groups
    group.actor[-1].weight.data *= 300
    with plan.game.open(3, 0) as env:
        observations = env.reset()
        for _ in range(14):
            step = env.step(actions := learner.act(observations))
            logs = group.actor[-1](torch.tensor(learner.next_memory)).detach().log_softmax(2)
            played.append((logs.numpy() * actions).sum(2)[step.alive])
            ends = step.terminated, step.truncated, step.alive
            learner.observe(observations, actions, step.rewards, step.last_observations, *ends)
            observations = step.observations
    rollout = {k: np.concatenate([x[k] for x in learner.rollout]) for k in learner.rollout[0]}
    samples = learner.samples_of(group, rollout, 14)
    found = samples["old_logs"][samples["alive"]].tolist()
    assert sorted(found) == approx(sorted(np.concatenate(played)), abs=1e-4)


@pytest.mark.parametrize(
    "own",
    [
        {"recipe": "mappo", "rollout_steps": 112},
        {"recipe": "qmix", "buffer_size": 400, "warmup_steps": 100},
    ],
)
def test_a_run_with_memory_resumes_exactly_and_is_exported_with_its_state(own):
    settings = {"env": "particles.simple_spread", "envs": 8, **own, **BOTH, **QUIET}
    whole = tennis_lab.train(max_steps=960, **settings)
    part = tennis_lab.train(max_steps=520, **settings)
    part = tennis_lab.train(out=part, resume=True, max_steps=960, progress=False)
    first, second = (tennis_lab.load(run.folder / "latest.pt") for run in (whole, part))
    assert all(map(torch.equal, first.parameters(), second.parameters()))
    assert part.episodes.equals(whole.episodes) and part.summary["updates"] > 0

    session = onnxruntime.InferenceSession(tennis_lab.export(part, out="out", sample=False)[0])
    memory = np.zeros((1, session.get_inputs()[1].shape[1]), "f4")
    for seen in np.random.default_rng(0).standard_normal((12, 1, 3, 18), "f4"):
        _, memory, choices = session.run(None, {"observations": seen[:, 0], "memory": memory})
        assert choices.item() == first(seen)[0, 0].argmax()
    assert memory[0, -64:] == approx(first._state[0][0, 0, -64:].numpy(), abs=1e-4)
    assert "| GRU" in Path(tennis_lab.report(part.folder, out="report.md")).read_text("utf-8")
    with pytest.raises(WeightsError, match="a GRU, which a course network"):
        tennis_lab.export(part, out="other", format="state-dict")
    with pytest.raises(SettingsError, match=r"have a GRU|Q-network"):
        tennis_lab.train(recipe="spread", start_from=part.folder)
