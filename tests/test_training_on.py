"""Learning-rate schedules, replayed endings, and runs that start from trained weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from own_code import Climber, CourseActor, Residual
from pytest import approx
from support import BRIEF, flags, numbered_step
from test_own_code import Keep

import tennis_lab
from tennis_agents import ReplayBuffer
from tennis_lab.errors import RunFolderError, SettingsError, WeightsError
from tennis_lab.learners.endings import EndingsReplayed
from tennis_lab.learners.settings import MaddpgSettings
from tennis_lab.studies.plan import make_variants

SMALL = {name: value for name, value in BRIEF.items() if name != "warmup_steps"}
SMALL |= {"max_steps": 600, "evaluation_episodes": 1, "episode_steps": 50}


def train(*env, **changes):
    return tennis_lab.train(*env, progress=False, **SMALL | changes)


def play(weights, env="tennis", **options):
    """Actions along the shipped agents' own play."""
    game, guide, policy = tennis_lab.make_env(env, 4), tennis_lab.load(env), weights
    policy = policy if callable(policy) else tennis_lab.load(weights, **options)
    observations, actions = game.reset(), []
    for _ in range(30):
        actions.append(policy(observations))
        observations = game.step(guide(observations)).observations
    return np.array(actions)


@pytest.mark.parametrize(
    ("shape", "quarter"), [("linear", 12.25), ("exponential", 8), ("cosine", 13.8033)]
)
def test_a_schedule_by_hand(shape, quarter):
    own = MaddpgSettings(lr_schedule=shape, lr_decay_start=100, lr_decay_steps=400)
    assert [own.rate_at(x, 16, 1) for x in (0, 100, 200, 500, 999)] == approx(
        [16, 16, quarter, 1, 1], abs=1e-4
    )


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_an_actor_whose_rate_has_fallen_to_zero_stays_as_it_is(engine):
    own = {"actor_lr_end": 0, "lr_decay_steps": 300, "normalise_observations": False}
    own |= {"engine": engine, "warmup_steps": 100}
    runs = [train(**own | {"max_steps": x}).folder / "latest.pt" for x in (200, 320, 600)]
    assert (play(runs[1]) == play(runs[2])).all() and (play(runs[0]) != play(runs[1])).any()


def test_endings_are_the_last_steps_of_terminated_episodes():
    own = MaddpgSettings(ending_share=0.5, ending_steps=3, ending_memory=4, batch_size=1)
    buffer = EndingsReplayed(ReplayBuffer(own, 2, 1, 1), own)
    for number in range(30):
        step = numbered_step(number, ended=number in (9, 11))
        buffer.add(step._replace(truncated=np.full((1, 2), number == 20)))
    drawn = buffer.sample(1000, np.random.default_rng(0)).observations[:, 0, 0]
    assert set(drawn[:500]) == {7, 8, 10, 11} and set(drawn[500:]) == set(range(30))


def test_an_ending_that_the_buffer_has_overwritten_is_not_favoured():
    own = MaddpgSettings(ending_share=1.0, ending_steps=3, buffer_size=10, batch_size=1)
    buffer = EndingsReplayed(ReplayBuffer(own, 2, 1, 1), own)
    for number in range(25):
        buffer.add(numbered_step(number, ended=number in (3, 16)))
    assert set(buffer.sample(200, np.random.default_rng(0)).observations[:, 0, 0]) == {15, 16}


def test_a_run_with_schedules_and_endings_resumes_exactly():
    own = {"ending_share": 0.5, "critic_lr_end": 1e-4, "lr_decay_steps": 500, "warmup_steps": 100}
    half = train(**own | {"max_steps": 300})
    tennis_lab.train(out=half, resume=True, progress=False, max_steps=600)
    assert (play(half.folder / "latest.pt") == play(train(**own).folder / "latest.pt")).all()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"recipe": "maddpg", "engine": "torch", "twin_critics": True},
        {"actor_hidden": (80, 40), "critic_hidden": (9,), "normalise_observations": False},
        {"ensemble": 2, "share_weights": False},
    ],
)
def test_the_actors_are_held_while_the_critics_fit(settings):
    run = train(start_from="tennis", **settings)
    assert run.summary["updates"] > 20 and run.config["start_from"]["weights"] == "tennis"
    assert play(run.folder / "latest.pt") == approx(play("tennis"), abs=1e-3)


def test_they_then_learn_and_resume_exactly_without_the_original():
    shutil.copy(tennis_lab.policies.loading.SHIPPED / "tennis.pt", "mine.pt")
    own = {"start_from": "mine.pt", "hold_steps": 200, "actor_lr": 1e-3}
    whole, halves = train(**own), [train(**own | {"max_steps": x}) for x in (104, 400)]
    Path("mine.pt").unlink()
    assert whole.config["settings"]["actor_lr"] == 1e-3
    assert np.abs(play(whole.folder / "latest.pt") - play("tennis")).max() > 0.05
    for half in halves:
        tennis_lab.train(out=half, resume=True, progress=False, max_steps=600)
        assert (play(half.folder / "latest.pt") == play(whole.folder / "latest.pt")).all()
    with pytest.raises(RunFolderError, match="did not start from tennis-record"):
        tennis_lab.train(out=whole, resume=True, start_from="tennis-record")


@pytest.mark.parametrize("activation", ["relu", "leaky_relu"])
def test_two_course_checkpoints(activation, tennis):
    for seed in (0, 1):
        torch.save(CourseActor(24, 2, seed, 12, 9).state_dict(), f"{seed}.pth")
    files, layers = ["0.pth", "1.pth"], f"fc1,bn1,{activation},fc2,relu,fc3,tanh"
    command = "train", "--start-from", *files, "--layers", layers, "--out", "run", *flags(SMALL)
    assert tennis(*command)[0] == 0
    assert play("run/latest.pt") == approx(play(files, layers=layers), abs=1e-4)
    assert tennis_lab.open_run("run").summary["engine"] == "compiled"


def test_a_network_of_ones_own():
    first = train(make_actor=Residual, warmup_steps=100)
    second = train(start_from=first.folder / "latest.pt", model=Residual)
    played = [play(run.folder / "latest.pt", model=Residual) for run in (first, second)]
    assert played[0] == approx(played[1], abs=1e-4)


def test_dqn_takes_the_weights_preprocessing_and_layers():
    run = train("banana", recipe="dqn", start_from="banana", listeners=[kept := Keep()])
    assert kept.learner.agents.updates > 20
    assert np.mean(play(run.folder / "latest.pt", "banana") == play("banana", "banana")) > 0.99


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"actor_hidden": (8, 8)}, "do not fit the network"),
        ({"recode": "motion"}, "do not fit the network"),
        ({"env": "Pendulum-v1"}, "for another game"),
        ({"start_from": "banana", "recipe": "fast"}, "Q-network"),
        ({"learner": Climber}, "no method start_from"),
    ],
)
def test_a_misfit_is_refused(settings, cause):
    with pytest.raises((SettingsError, WeightsError), match=cause):
        train(**{"start_from": "tennis"} | settings)
    assert not Path("runs").exists()


def test_a_study_tells_starting_weights_apart():
    vary = {"start_from": ["none", "tennis", "tennis-record"]}
    variants = make_variants("tennis", None, {}, vary, {}, 1)
    assert len({x.key for x in variants}) == 3 and variants[1].name == "fast start_from=tennis"
