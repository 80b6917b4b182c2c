"""A subclass, a patch, a handed-in part or a learner of one's own is what runs."""

import functools
import json
import re
from collections import deque
from pathlib import Path

import numpy as np
import onnxruntime
import own_code
import pytest
import torch
from own_code import Climber, CourseActor, FrozenTargets, NotQuiteResidual, Residual
from pytest import approx
from support import BRIEF, ROOT, flags
from torch import nn

import tennis_agents
import tennis_lab
from tennis_agents import MADDPG
from tennis_lab.envs.registry import source_of
from tennis_lab.errors import RunFolderError, SettingsError, WeightsError
from tennis_lab.learners import dqn, q_networks
from tennis_lab.policies.layers import Network
from tennis_lab.policies.tracing import traced
from tennis_lab.recipes.catalogue import RECIPES
from tennis_lab.studies.storage import run_folder
from tennis_lab.training.assembly import game_code, learner_code

FILE = Path(own_code.__file__)
SEEN = np.random.default_rng(0).normal(0, 3, (20, 2, 24)).astype(np.float32)
SMALL = BRIEF | {"max_steps": 1000, "scoring_episodes": 10}
RUN_ONLY = {name: value for name, value in SMALL.items() if name != "warmup_steps"}
PARTS = {
    "learner": FrozenTargets,
    "make_actor": own_code.course_actor,
    "make_critic": own_code.CourseCritic,
    "make_noise": own_code.CourseNoise,
    "make_buffer": own_code.Rewardless,
}


class Keep(tennis_lab.Listener):
    def on_finish(self, loop):
        self.learner = loop.learner


def train(*arguments, **changes):
    return tennis_lab.train(*arguments, progress=False, **SMALL | changes)


def actions(run, observations=SEEN):
    return tennis_lab.load(run.folder / "latest.pt", model=run.networks or None)(observations)


def run_of(study, arm):
    key = next(each["key"] for each in study.plan["arms"] if each["name"] == arm)
    return tennis_lab.open_run(run_folder(study.folder, key, 0))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("plain"), engine="torch")


def test_unchanged_code_runs_compiled(caplog):
    runs = [train(), train(learner=MADDPG), train("CartPole-v1")]
    assert [run.summary["engine"] for run in runs] == [
        "compiled"
    ] * 3 and "as written" not in caplog.text
    assert runs[0].config["code"] == runs[1].config["code"] != runs[2].config["code"]
    assert not learner_code(RECIPES["fast"]).patches and not game_code(source_of("tennis")).patches


@pytest.mark.parametrize("name", PARTS)
def test_a_handed_in_part_is_replayed_and_resumes_exactly(name, plain):
    part = {name: PARTS[name]}
    whole = train(**part)
    assert whole.summary["engine"] == ("mixed" if name == "learner" else "compiled")
    assert whole.config["code"]["learner"] != plain.config["code"]["learner"]
    assert np.abs(actions(whole) - actions(plain)).max() > 1e-3

    half = train(max_steps=750, **part)
    with pytest.raises(RunFolderError, match=f"Give it again: {name}="):
        tennis_lab.train(out=half, resume=True)
    resumed = tennis_lab.train(out=half, resume=True, progress=False, max_steps=1000, **part)
    assert resumed.episodes.equals(whole.episodes) and (actions(resumed) == actions(whole)).all()


@pytest.mark.parametrize(
    "settings",
    [{}, {"ensemble": 2}, {"infer_policies": True}, {"blend_noise": True, "noise_scale": 0.5}],
)
def test_a_subclass_is_called_under_every_extension(settings):
    called = set()

    def noting(name):
        def method(self, *arguments):
            called.add(name)
            return getattr(super(Noting, self), name)(*arguments)

        return method

    names = (
        "act exploring_actions greedy_actions add_noise observe learn replay update next_actions"
    )
    Noting = type("Noting", (MADDPG,), {name: noting(name) for name in names.split()})
    train(recipe="baseline", learner=Noting, **settings)
    assert called == set(names.split())


@pytest.mark.slow
def test_a_patch_runs_in_train_and_in_workers_and_is_another_variant(monkeypatch, plain, caplog):
    def study():
        return tennis_lab.study(seeds=1, workers=1, out="study", progress=False, **SMALL)

    before, original = run_of(study(), "fast"), tennis_agents.critic_loss

    @functools.wraps(original)
    def doubled(values, targets, *rest):
        return original(values, 2 * targets, *rest)

    monkeypatch.setattr(tennis_agents, "critic_loss", doubled)
    alone, after = train(), run_of(study(), "fast")
    assert alone.summary["engine"] == after.summary["engine"] == "compiled"
    assert "has changed since this study last ran" in caplog.text
    assert (actions(alone) == actions(after)).all() and (actions(alone) != actions(plain)).any()
    monkeypatch.setattr(tennis_agents, "critic_loss", original)
    assert run_of(study(), "fast").folder == before.folder != after.folder


def test_patched_constants_classes_and_methods_run_and_are_reported(monkeypatch):
    monkeypatch.setattr(tennis_agents.Normaliser, "VARIANCE_FLOOR", 1.0)
    monkeypatch.setattr(tennis_agents, "Actor", Residual)
    monkeypatch.setattr(MADDPG, "noise_level", property(lambda self: 0.125))
    page = tennis_lab.report(run := train(), out="run.html").read_text()
    assert all(f"{x} was patched" in page for x in ("Actor", "FLOOR", "level"))
    assert type(run.networks[0]) is Residual and set(run.updates["noise"]) == {0.125}


def test_dqn_runs_a_patch_a_subclass_and_a_changed_network(monkeypatch):
    class Greedy(tennis_lab.DQN):
        epsilon = 0.0

    assert set(train("CartPole-v1", learner=Greedy).updates["epsilon"]) == {0}
    monkeypatch.setattr(MADDPG, "update", None)
    assert train("CartPole-v1").summary["engine"] == "compiled"
    monkeypatch.setattr(dqn.DQN, "learning_rate", property(lambda self: 0.0))
    forward = q_networks.QNetwork.forward
    monkeypatch.setattr(q_networks.QNetwork, "forward", lambda self, x: forward(self, x.sin()))
    run = train("CartPole-v1", "rainbow", listeners=[kept := Keep()])
    assert run.summary["engine"] == "compiled"
    values = tennis_lab.load(run.folder / "latest.pt").actors[0].of(SEEN[:, 0, :4])
    assert values == approx(kept.learner.agents.action_values(SEEN[:, :1, :4]), abs=1e-3)


@pytest.mark.parametrize(
    "between",
    [nn.ELU(), nn.Tanh(), nn.LeakyReLU(0.3), nn.Dropout(), nn.LayerNorm(5), nn.BatchNorm1d(5, 0.1)],
    ids=str,
)
def test_a_chain_of_known_layers_is_copied_as_it_plays(between):
    network = nn.Sequential(nn.Linear(24, 5), between, nn.Linear(5, 2, bias=False))
    network(torch.tensor(SEEN[:, 0]))
    layers = traced(network, 24)
    assert network.training
    expected = network.eval()(torch.tensor(SEEN[:, 0])).detach().numpy()
    assert Network(layers).of(SEEN[:, 0]) == approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "between", [nn.GELU("tanh"), nn.ELU(0.5), nn.ReLU6(), nn.LayerNorm(5, 0.1)], ids=str
)
def test_any_other_layer_is_not_taken_for_a_known_one(between):
    assert traced(nn.Sequential(nn.Linear(24, 5), between, nn.Linear(5, 2)), 24) is None


def test_a_course_actor_is_saved_as_it_acts_with_or_without_its_class():
    run = train(make_actor=own_code.course_actor, listeners=[kept := Keep()])
    expected, file = kept.learner.act(SEEN, explore=False), run.folder / "latest.pt"
    for model in (None, CourseActor, f"{FILE}:CourseActor"):
        assert tennis_lab.load(file, model=model)(SEEN) == approx(expected, abs=1e-4)
    for agent, actor in enumerate(kept.learner.agents.actors()):
        assert actor(torch.tensor(SEEN[:, agent])).numpy() == approx(expected[:, agent], abs=1e-4)


def test_a_network_that_is_no_chain_is_scored_watched_and_exported(tennis):
    run = train(out="run", make_actor=Residual, listeners=[kept := Keep()])
    expected, model = kept.learner.act(SEEN, explore=False), ("--model", f"{FILE}:Residual")
    assert run.policy(SEEN) == approx(expected, abs=1e-5)
    scored = json.loads(tennis("evaluate", "run", *model, "--episodes", 10, "--json")[1])
    assert scored["scores"] == tennis_lab.evaluate(run, episodes=10).scores
    assert tennis("watch", "run", *model, "--seconds", 0.5, "--out", "play.gif")[0] == 0
    assert tennis("export", "run", *model, "--format", "onnx", "--out", "out")[0] == 0
    exported = onnxruntime.InferenceSession("out/actor_1.onnx").run(
        None, {"observations": SEEN[:, 1]}
    )
    assert exported[0] == approx(expected[:, 1], abs=1e-4)
    assert tennis_lab.load("run")(SEEN) == approx(expected, abs=1e-5)
    with pytest.raises(WeightsError, match="does not compute what"):
        tennis_lab.load("run", model=NotQuiteResidual)
    with pytest.raises(WeightsError, match="does not fit"):
        tennis_lab.load("run", model=CourseActor)


def test_a_network_that_no_list_of_operations_equals_needs_its_class(refusal):
    run = train(out="run", make_actor=own_code.Branching, listeners=[kept := Keep()])
    assert "--model FILE.py:Branching" in refusal("evaluate", "run")
    policy = tennis_lab.load(run.folder / "latest.pt", model=own_code.Branching)
    assert policy(SEEN) == approx(kept.learner.act(SEEN, explore=False), abs=1e-5)


@pytest.mark.parametrize(
    "operation", [("torch", "save"), ("torch", "from_file"), ("functional", "warnings")]
)
def test_a_weight_file_can_name_nothing_but_arithmetic(operation):
    path = train(make_actor=Residual, max_steps=100).folder / "latest.pt"
    content = torch.load(path)
    content["actors"][0][1]["operations"]["operations"][0] = (*operation, ("x", "written"), {})
    torch.save(content, "altered.pt")
    with pytest.raises(WeightsError, match="damaged"):
        tennis_lab.load("altered.pt")
    assert not Path("written").exists()


def test_discrete_agents_take_a_network_of_ones_own():
    settings = {"make_actor": Residual, "scored_actions": "greedy", "listeners": [kept := Keep()]}
    run = train("mpe2.simple_speaker_listener_v4", **settings)
    seen = SEEN[..., :11].copy()
    seen[:, 0, 3:] = 0
    assert (actions(run, seen) == kept.learner.act(seen, explore=False)).all()


def test_someone_elses_state_dict_loads_with_their_class():
    actor = CourseActor(24, 2, 7, fc1_units=11, fc2_units=6).eval()
    torch.save({"actor": actor.state_dict(), "critic": nn.Linear(3, 1).state_dict()}, "theirs.pth")
    expected = actor(torch.tensor(SEEN[:, 0])).detach().numpy()
    assert tennis_lab.load("theirs.pth", model=CourseActor)(SEEN)[:, 0] == approx(
        expected, abs=1e-6
    )


def test_a_learner_that_would_be_saved_wrongly_is_refused_before_it_trains():
    class Cautious(MADDPG):
        def greedy_actions(self, observations):
            return 0.9 * super().greedy_actions(observations)

    class Hoarding(MADDPG):
        def state_dict(self):
            return super().state_dict() | {"recent": deque()}

    for learner, cause in (
        (Cautious, "does not act as the learner"),
        (Hoarding, "deque"),
        (dict, "lacks: act"),
    ):
        with pytest.raises(SettingsError, match=cause):
            train(learner=learner)
    assert not Path("runs").exists()


def test_a_subclasses_settings_are_flags_and_its_defaults_take_effect(tennis):
    command = "train", "--learner", f"{FILE}:FrozenTargets", "--out", "run", *flags(SMALL)
    assert tennis(*command, "--thaw-at", 3)[0] == 0
    settings = tennis_lab.open_run("run").config["settings"]
    assert [settings[name] for name in ("thaw_at", "discount", "batch_size")] == [3, 0.5, 56]


def test_any_learner_gets_a_run_folder_resuming_a_live_plot_and_a_report(tennis, refusal):
    learner = "--learner", "own_code:Climber"
    assert tennis("train", *learner, "--stride", 0.5, "--out", "run", *flags(RUN_ONLY))[0] == 0
    assert "--learner own_code:Climber" in refusal("train", "--out", "run", "--resume")
    assert tennis("train", *learner, "--out", "run", "--resume", "--max-steps", 2000)[0] == 0
    whole = tennis_lab.train(
        learner=Climber, stride=0.5, live=True, **RUN_ONLY | {"max_steps": 2000}
    )
    run = tennis_lab.open_run("run")
    assert run.episodes.equals(whole.episodes) and run.updates["bias"].equals(whole.updates["bias"])
    assert run.updates["bias"].isna().tolist() == [True] + [False] * 7
    assert (run.summary["updates"], run.config["recipe"]) == (20, "climber")
    assert len(tennis_lab.evaluate(run, episodes=10).scores) == 10
    assert "stride" in tennis_lab.report(run, out="run.html").read_text()
    assert "no setting batch_size" in refusal("train", *learner, "--batch-size", 3)


@pytest.mark.slow
def test_a_study_sets_learners_and_parts_side_by_side():
    class Local(MADDPG):
        def add_noise(self, actions):
            return 0 * actions

    arms = {"plain": {}, "local": {"learner": Local}, "net": {"make_actor": Residual}}
    arms["climber"] = {"learner": Climber, "stride": 1}
    study = tennis_lab.study(
        arms=arms, seeds=1, workers=1, progress=False, **RUN_ONLY | {"max_steps": 3400}
    )
    assert study.runs["engine"].tolist() == ["compiled"] * 3 + ["torch"]
    assert study.runs["evaluation"].notna().all() and study.runs["key"].nunique() == 4
    alone = tennis_lab.train(learner=Local, progress=False, **RUN_ONLY | {"max_steps": 3400})
    assert run_of(study, "local").episodes.equals(alone.episodes)


@pytest.mark.slow
def test_a_learners_own_settings_are_varied_and_searched(tennis):
    common = "--learner", f"{FILE}:Climber", "--workers", 1, "--seeds", 1, *flags(RUN_ONLY)
    assert tennis("study", *common, "--vary", "stride=0,1", "--out", "study")[0] == 0
    study = tennis_lab.open_study("study")
    assert [run_of(study, f"climber stride={x}").updates["bias"].nunique() for x in (0.0, 1.0)] == [
        1,
        3,
    ]
    search = "--search", "stride=0:1", "--trials", 2, "--confirm", 1, "--objective", "evaluation"
    code, printed, _ = tennis("tune", *common, *search, "--out", "search")
    assert code == 0 and re.search("Winner: .'stride'", printed)
    assert tennis("train", *common[:2], "--recipe", "search/recipe.toml", *flags(RUN_ONLY))[0] == 0


def test_the_sac_example_is_short_uses_public_names_and_resumes_exactly():
    source = (ROOT / "examples" / "sac.py").read_text("utf-8")
    assert len(source.splitlines()) < 200 and "from tennis_lab." not in source
    sac = {"learner": f"{ROOT}/examples/sac.py:SAC", "max_steps": 1200}
    half = train(**sac | {"max_steps": 800})
    resumed = tennis_lab.train(out=half, resume=True, progress=False, **sac)
    assert (actions(resumed) == actions(train(**sac))).all() and resumed.summary["updates"] > 40
    assert resumed.summary["engine"] == "compiled"
    loaded = tennis_lab.load(
        resumed.folder / "latest.pt", model=f"{ROOT}/examples/sac.py:GaussianActor"
    )
    assert (loaded(SEEN) == actions(resumed)).all()
