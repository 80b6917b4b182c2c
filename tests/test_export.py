"""Critics, and actors with preprocessing, outside our code."""

import numpy as np
import onnxruntime
import pytest
import torch
from support import BRIEF

import tennis_lab
from tennis_lab.policies.weights import read_tensors
from tennis_lab.training.assembly import make_learner
from tennis_lab.training.resuming import plan_to_resume


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("tennis", {"recode": "motion"}),
        ("tennis", {"frames": 2, "previous_action": True, "action_repeat": 3}),
        ("banana", None),
    ],
)
def test_onnx_plays_a_game_as_the_policy_does(env, settings):
    weights = tennis_lab.train(**settings, **BRIEF) if settings else env
    path = tennis_lab.export(weights, out="out")[-1]
    session, policy = onnxruntime.InferenceSession(path), tennis_lab.load(weights)
    given = {x.name: np.zeros((1, x.shape[1]), np.float32) for x in session.get_inputs()}
    game = tennis_lab.make_env(env)
    observations = game.reset()
    for _ in range(12):
        found, *memory = session.run(None, given | {"observations": observations[:, -1]})
        given |= dict(zip(["memory"], memory, strict=False))
        actions = policy(observations)
        if policy.players[0].chooses:
            assert found.argmax() == actions.argmax()
        else:
            assert found == pytest.approx(actions[:, -1], abs=1e-4)
        observations = game.step(actions).observations


@pytest.mark.parametrize("late_actions", [False, True])
def test_exported_critics_give_the_learners_values_from_raw_inputs(tennis, late_actions):
    run = tennis_lab.train(recipe="maddpg", late_actions=late_actions, **BRIEF)
    assert tennis("export", run.folder, "--critics", "--out", "out")[0] == 0
    game = tennis_lab.make_env("tennis", 4)
    learner = make_learner(plan_to_resume(None, None, None, run, {})[0], game.spec, 0)
    learner.load_state_dict(read_tensors(run.folder / "checkpoint.pt")["loop"]["learner"])
    observations, actions = game.reset(), np.random.default_rng(0).random((4, 2, 2), np.float32)

    def b_first(array):
        return torch.tensor(array[:, [1, 0]].reshape(4, -1))

    critic = learner.agents.networks[1].critics[0]
    expected = (
        critic(b_first(learner.agents.normaliser(observations)), b_first(actions)).detach() / 15
    )
    inputs = torch.cat([b_first(observations), b_first(actions)], dim=1)
    (values,) = onnxruntime.InferenceSession("out/critic_1.onnx").run(
        None, {"inputs": inputs.numpy()}
    )
    assert values[:, 0] == pytest.approx(expected.numpy(), abs=1e-5)
    if not late_actions:
        state, x = torch.load("out/critic_1.pth"), inputs
        for name in ("fc1", "fc2", "fc3"):
            x = (x if name == "fc1" else x.relu()) @ state[f"{name}.weight"].T + state[
                f"{name}.bias"
            ]
        assert x[:, 0].numpy() == pytest.approx(expected.numpy(), abs=1e-5)


def test_weights_alone_hold_no_critics(refusal):
    assert "checkpoint.pt" in refusal("export", "tennis", "--critics", "--out", "out")
