import math
from pathlib import Path

import pytest
from support import BRIEF, flags

import tennis_lab
from tennis_lab.errors import RunFolderError
from tennis_lab.files import write_json
from tennis_lab.recipes.catalogue import RECIPES, find_recipe
from tennis_lab.studies import tuning
from tennis_lab.studies.job import RESULT_FILE


@pytest.mark.slow
def test_a_search_confirms_its_winner_and_saves_a_recipe(tennis):
    Path("search.toml").write_text(
        "objective = 'evaluation'\n[search]\nactor_hidden = [[8, 8], [4]]\n"
        "actor_lr = { low = 1e-4, high = 1e-2, log = true }"
    )
    sizes = ["--trials", 2, "--seeds", 2, "--confirm", 2, "--workers", 1]
    command = ["tune", "search.toml", "--search", "n_steps=1:4", "--out", "a b?é", *sizes]
    code, output, _ = tennis(*command, *flags(BRIEF))
    assert code == 0 and "2 complete" in output
    assert Path("a b?é/search.db").read_bytes().startswith(b"SQLite")
    confirmation, recipe = (
        tennis_lab.open_study("a b?é/confirmation"),
        find_recipe("a b?é/recipe.toml"),
    )
    assert confirmation.plan["seeds"] == [1000, 1001]
    assert recipe.learner.actor_lr == confirmation.plan["arms"][0]["settings"]["actor_lr"]
    assert recipe.learner.actor_hidden in [(8, 8), (4,)]
    assert recipe.run == RECIPES["fast"].run  # The search's budget is not the recipe's.
    assert tennis("train", "--recipe", "a b?é/recipe.toml", *flags(BRIEF))[0] == 0


class InstantWorkers:
    """Runs that solve sooner the nearer their discount is to 0.5."""

    count = 1

    def __init__(self):
        self.jobs = []

    def run(self, job, folder):
        self.jobs.append(job)
        folder.mkdir(parents=True)
        cost = 1000 * abs(job.recipe.learner.discount - 0.5)
        write_json(
            folder / RESULT_FILE, {"status": "solved", "solved": True, "steps_to_solve": cost}
        )

    def close(self):
        pass


def test_a_search_prunes_resumes_and_finds_the_optimum(monkeypatch):
    workers = InstantWorkers()
    monkeypatch.setattr(tuning, "make_workers", lambda *_: workers)
    monkeypatch.setattr(tuning, "study", lambda **_: None)
    early = tennis_lab.tune(search={"discount": "0:1"}, trials=8, out="t").trials
    result = tennis_lab.tune(search={"discount": "0:1"}, trials=25, out="t")
    trials = result.trials
    assert trials["params_discount"][:8].equals(early["params_discount"])
    assert trials["params_discount"].nunique() == 25
    assert result.winner["discount"] == pytest.approx(0.5, abs=0.05)
    pruned = (trials["state"] == "PRUNED").sum()
    assert pruned > 3 and len(workers.jobs) == 3 * (25 - pruned) + 2 * pruned
    assert {job.seed for job in workers.jobs} == {0, 1, 2}
    with pytest.raises(RunFolderError, match="other settings"):
        tennis_lab.tune(search={"discount": "0:0.9"}, out="t")


def test_an_unsolved_run_costs_more_than_its_budget_and_less_the_closer_it_came():
    def cost(mean, solved_at, budget=100):
        unsolved = {"status": "out of budget", "solved": False, "steps": 10, "solved_at": solved_at}
        return tuning.run_cost(unsolved | {"best_mean_100": mean}, "steps", budget)

    assert [cost(mean, 0.5) for mean in (0, 0.25)] == [300, 250]
    for goal in (-100, 0, 200):
        assert 200 < cost(-101, goal) < cost(-500, goal) < cost(None, goal)
    assert cost(0.49, 0.5, budget=None) > 1e9
    assert tuning.run_cost({"status": "crashed"}, "steps") == math.inf


def test_the_printed_command_trains_the_game_that_was_tuned(monkeypatch):
    monkeypatch.setattr(tuning, "make_workers", lambda *_: InstantWorkers())
    monkeypatch.setattr(tuning, "study", lambda **_: None)
    result = tennis_lab.tune(env="CartPole-v1", search={"gamma": "0:1"}, trials=1, out="a b")
    assert repr(result).endswith("tennis_lab.train(env='CartPole-v1', recipe='a b/recipe.toml')")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Name a setting"),
        ("--search discont=0:1", "nearest is 'discount'"),
        ("--search discount=0:2", "between 0 and 1"),
        ("--search discount=0:1:log", "above 0"),
        ("--search noise=ou:gaussian", "list of choices"),
        ("--search n_steps=1,2 --trials 9999", "limit is 10,000"),
        ("--search n_steps=1,2 --objective luck", "objective must be"),
    ],
)
def test_a_bad_search_is_refused(refusal, arguments, cause):
    assert cause in refusal("tune", *arguments.split())
