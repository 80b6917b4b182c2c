"""No verdict is given on an unfair comparison, and every verdict names its conditions."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import BRIEF, ROOT, keeping_latest

import tennis_lab
from tennis_lab.errors import SettingsError, UnfairComparisonError
from tennis_lab.studies import aggregates

SMALL = BRIEF | {"max_steps": 800, "seeds": 2, "workers": 1, "progress": False}
SMALL |= {"scoring_episodes": 10}


def stored(name):
    return tennis_lab.open_study(ROOT / "data" / name)


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    arms = {
        "base": {},
        "longer": {"max_steps": 1600},
        "shorter episodes": {"episode_steps": 10},
        "best": {"keep": "best"},
        "sampled": {"scored_actions": "sampled"},
    }
    out = tmp_path_factory.mktemp("study")
    return tennis_lab.study(
        env="particles.simple_spread", arms=arms, out=out, test_every=400, **SMALL
    )


@pytest.mark.parametrize(
    ("arm", "measure", "remedy"),
    [
        ("longer", None, "max_steps=800"),
        ("longer", "mean_100", "max_steps=800"),
        ("shorter episodes", None, "episode_steps="),
        ("best", "evaluation", "keep="),
        ("sampled", "evaluation", "scored_actions="),
        ("sampled", "mean_test", "scored_actions="),
    ],
)
def test_unlike_runs_get_no_verdict_but_a_remedy(spread, arm, measure, remedy):
    assert all(
        x.startswith("No verdict") and remedy in x for x in spread.verdict(arm, "base", measure)
    )
    with pytest.raises(UnfairComparisonError, match=remedy):
        spread.difference(arm, "base", measure or "evaluation")
    claim = f'text = "x"\nstudy = "{spread.folder.as_posix()}"\narm = "{arm}"\nreference = "base"'
    Path("c.toml").write_text(
        f'[[claim]]\n{claim}\nmeasure = "{measure or "evaluation"}"\nabove = -999'
    )
    assert tennis_lab.check_claims("c.toml").frame["Verdict"].item() == "cannot tell"


@pytest.mark.parametrize("arm", ["best", "sampled"])
def test_the_usual_verdict_finds_common_ground_and_names_it(spread, arm):
    conditions = "All trained for 800 steps, and their last weights played their likeliest actions."
    assert spread.verdict(arm, "base")[0].endswith(conditions)


def test_tests_are_plotted_and_compared_and_leave_training_alone(spread):
    run = tennis_lab.train(
        "particles.simple_spread", progress=False, **keeping_latest(BRIEF) | {"max_steps": 800}
    )
    own = spread.tests.query("arm == 'base' and seed == 0")
    assert own["steps"].tolist() == [0, 400, 800] and run.tests.empty
    assert run.summary["mean_100"] == spread.runs["mean_100"].iloc[0]
    assert spread.measured("base", "mean_test").iloc[0] == pytest.approx(
        own["score"].mean(), abs=1e-3
    )
    assert "Mean test score" in spread.verdict("best", "base")[1]
    assert len(spread.plot_tests().figure.axes[0].lines) == 5
    assert "No verdict" in tennis_lab.describe(spread).page()


def test_a_run_that_stops_at_the_solve_is_not_set_beside_one_that_goes_on():
    arms = {"stops": {}, "goes on": {"stop_when_solved": False}}
    study = tennis_lab.study(arms=arms, solved_at=0, **SMALL | {"max_steps": 3000})
    for measure in (None, "mean_100", "evaluation"):
        assert re.match(r"No verdict.*stop_when_solved=", study.verdicts(measure=measure)[0])


def test_unsolved_runs_are_given_no_time():
    study = stored("wide-per")
    verdict = study.verdict("no smoothing", "as published")[0]
    assert (
        "is worse" in verdict
        and "solved 0 of 5 against 5 of 5" in verdict
        and "Mean" not in verdict
    )
    assert np.isinf(study.measured("no smoothing", "steps_to_solve")).all()
    assert "Scores are read at" in study.verdict("no smoothing", "as published", "mean_100")[0]


def test_a_claim_of_solving_heeds_its_reference():
    def claim(reference):
        head = f'[[claim]]\ntext = "x"\nstudy = "{stored("wide-per").folder.as_posix()}"\nabove = 0'
        Path("c.toml").write_text(
            f'{head}\nmeasure = "solved"\narm = "as published"\nreference = "{reference}"'
        )
        return tennis_lab.check_claims("c.toml").frame["Verdict"].item()

    assert (claim("no smoothing"), claim("as published")) == ("held", "did not hold")
    with pytest.raises(SettingsError, match="no variant"):
        claim("nobody")


def test_trials_that_would_be_judged_differently_are_refused():
    with pytest.raises(SettingsError, match=r"cannot be compared.*max_steps"):
        tennis_lab.tune(search={"max_steps": "1000,2000"})


def test_a_curve_begins_once_every_copy_has_had_an_episode():
    first = stored("mappo-foraging").bands().groupby("arm").first()
    assert (first["median"] < 0.4).all() and list(first["steps"]) == [32 * 50, 8 * 50]


def test_a_study_of_several_games(tennis):
    games, seeds = ["Pendulum-v1", "particles.simple_adversary"], ["--seeds", 5, "--workers", 1]
    settings = (
        "--recipe",
        "mappo",
        "--max-steps",
        400,
        "--envs",
        2,
        "--scoring-episodes",
        2,
        "--keep",
        "latest",
    )
    status, printed, _ = tennis(
        "study",
        "--env",
        *games,
        "--vary",
        "lr=1e-3,1e-2",
        *settings,
        *seeds,
        "--rollout-steps",
        100,
        "--out",
        "s",
    )
    suite = tennis_lab.open_study("s")
    first, second = suite.scores.values()
    assert status == 0 and "over 2 games" in printed and list(suite.runs["env"].unique()) == games
    raw = suite.studies["Pendulum-v1"].runs["last_evaluation"]
    assert first.shape == (3, 5)  # One game, and two teams.
    assert [*first[0], *second[0]] == pytest.approx(((raw - raw.min()) / np.ptp(raw)).tolist())
    assert suite.iqm(suite.arms[0])[0] == pytest.approx(np.sort(first, None)[3:-3].mean())
    wins = np.mean([np.greater.outer(x, y).mean() for x, y in zip(second, first, strict=True)])
    assert suite.probability_of_improvement(*suite.arms[::-1])[0] == pytest.approx(wins)
    assert "Probability of improvement" in tennis_lab.describe("s").page()


SHAPES = {
    "normal": lambda rng, size: rng.normal(0.5, 0.15, size),
    "skewed": lambda rng, size: rng.lognormal(-1, 0.6, size),
    "two peaks": lambda rng, size: rng.normal(0.2, 0.05, size) + 0.6 * (rng.random(size) < 0.7),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("games", "seeds"), [(2, 5), (4, 10)])
def test_stratified_intervals_cover_the_truth(shape, games, seeds, monkeypatch):
    monkeypatch.setattr(aggregates, "RESAMPLES", 400)
    rng, iqm = np.random.default_rng(0), aggregates.interquartile_mean

    def draw(count, shift=0.0):
        return SHAPES[shape](rng, (games, count)) + np.linspace(-0.1, 0.1, games)[:, None] + shift

    statistics = {
        "iqm": lambda x, y: iqm(x),
        "difference": lambda x, y: iqm(x) - iqm(y),
        "improvement": aggregates.improvement,
        "profile": lambda x, y: aggregates.profile(x)[..., 25],
    }

    def estimate(name, x, y):
        if name == "profile":
            return np.array(aggregates.profile_band(x))[:, 25]
        return aggregates.estimate(statistics[name], x, y)

    for name, statistic in statistics.items():
        truth = np.mean([statistic(draw(1000, 0.05), draw(1000)) for _ in range(8)])
        found = np.array([estimate(name, draw(seeds, 0.05), draw(seeds)) for _ in range(200)])
        covered = np.mean((found[:, 1] <= truth) & (truth <= found[:, 2]))
        print(name, shape, games, seeds, covered)
        assert covered >= 0.9, name


def test_noise_decides_no_verdict_and_a_head_start_is_named():
    arms = {
        "cold": {},
        "warm": {"start_from": str(ROOT / "saved_model/tennis.pt")},
        "longer": {"max_steps": 816},
    }
    study = tennis_lab.study(arms=arms, stop_when_solved=False, **SMALL | {"envs": 8})
    warm, longer = study.verdicts()
    assert "score of the best weights" in warm and '"warm" started from' in warm
    assert longer.startswith("No verdict")
