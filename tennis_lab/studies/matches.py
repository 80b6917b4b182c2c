"""Cross-play: agents that learnt in different runs of a study, put in one game."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from tennis_lab.envs.game import differences
from tennis_lab.errors import RunFolderError, SettingsError, argument, stopped_in_one_line
from tennis_lab.evaluation.rivalry import sides_of
from tennis_lab.evaluation.scoring import MAX_EPISODES, score_policy
from tennis_lab.policies.loading import Env, game_for, load
from tennis_lab.policies.mixing import mixed
from tennis_lab.policies.modules import Model
from tennis_lab.studies.results import Study, pairs_of
from tennis_lab.studies.storage import MATCHES_FILE, run_folder, write_csv
from tennis_lab.studies.suite import Suite, open_study
from tennis_lab.training.bars import progress_bar
from tennis_lab.values import MAX_SEED, read_seed, read_value


@stopped_in_one_line()
def cross_play(
    study: str | os.PathLike[str],
    *,
    arms: Sequence[str] | None = None,
    env: Env = None,
    episodes: int = 100,
    seed: int = 0,
    progress: bool = True,
    model: Model | None = None,
) -> pd.DataFrame:
    """Score every run's first agent or team with every run's others, and store the table.

    With more than two teams, each takes the first place in turn. A table of another game
    than the study's own is returned, and not stored.
    """
    if isinstance(opened := open_study(study), Suite):
        raise SettingsError(
            f"{opened.folder} covers several games. Name the folder of one, inside it."
        )
    if not 1 <= (episodes := read_value("episodes", episodes, int)) <= MAX_EPISODES:
        raise SettingsError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}.")
    runs, policies = pd.concat(map(opened.runs_of, arms or opened.arms)), {}
    for run in runs[runs["status"] != "crashed"].to_dict("records"):
        folder = run_folder(opened.folder, run["key"], run["seed"])
        if not (folder / "latest.pt").exists():
            raise RunFolderError(f"{folder} has no weights. Run the study again in a new folder.")
        policies[run["key"], run["seed"]] = load(folder, model=model)
    if not policies:
        raise RunFolderError(f"{opened.folder} has no finished runs to play.")
    one, *others = policies.values()
    if found := [x for each in others for x in differences(one.record, each.record)]:
        raise SettingsError(
            f"The variants learnt different games: {found[0]}. Choose some with {argument('arms')}."
        )
    game, rows = game_for(one, env)[0], []
    if len(names := game.spec.names) < 2:
        raise SettingsError("Cross-play needs a game with several agents.")
    fitted = {run: policy.fitted_to(game.spec) for run, policy in policies.items()}
    # All act in one way, and only the likeliest action is open to every policy.
    sampled = all(policy.sampled for policy in fitted.values())
    fitted = {run: policy.sampling(sampled) for run, policy in fitted.items()}
    # Who comes first is as it was in training, whatever order this game has.
    order = sorted(game.spec.agents, key=lambda x: [*one.agents, x.name].index(x.name))
    sides = {
        k: [order[i].name for i in x]
        for k, x in sides_of(replace(game.spec, agents=tuple(order))).items()
    }
    turns = list(sides) if len(opened.teams) > 2 else [next(iter(sides))]
    seeds = opened.plan["seeds"]
    matches = list(itertools.product(turns, pairs_of(list(policies), seeds)))
    for side, (first, second) in progress_bar(matches, unit=" matches", disable=not progress):
        owners = [int(name not in sides[side]) for name in names]
        pair = mixed([fitted[first], fitted[second]], owners, quiet=True)
        # Each pair of seeds has its own episodes, so an interval over seeds counts their luck.
        place = seeds.index(first[1]) * len(seeds) + seeds.index(second[1])
        scored = score_policy(pair, game, episodes, (read_seed(seed) + place) % (MAX_SEED + 1))
        returns = {f"score_{name}": scored.returns[name] for name in (x.name for x in order)}
        who = zip(("first", "first_seed", "second", "second_seed"), (*first, *second), strict=True)
        rows.append(
            dict(who)
            | ({"team": side} if turns[1:] else {})
            | {"actions": "sampled" if sampled else "greedy", "score": scored.mean}
            | returns
            | scored.figures
        )
    table = pd.DataFrame(rows).round(4)
    if one.record and differences(one.record, game.record()):  # No verdict may rest on it.
        return opened.named(table)
    write_csv(table, opened.folder / MATCHES_FILE)
    return Study(opened.folder).matches
