"""Cross-play: agents that learnt in different runs of a study, put in one game."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.game import differences
from tennis_lab.envs.registry import EnvSource
from tennis_lab.errors import RunFolderError, SettingsError, argument, suggestion
from tennis_lab.evaluation.scoring import evaluate
from tennis_lab.policies.loading import game_for, load
from tennis_lab.policies.mixing import mixed
from tennis_lab.policies.modules import Model
from tennis_lab.studies.results import MATCHES_FILE, NOT_RUN, Study, run_folder, write_csv
from tennis_lab.training.bars import progress_bar


def _owners(spec: EnvSpec, order: list[str]) -> list[int]:
    """The first run plays the first team, or the first agent where all are one team."""
    if len(spec.agents) < 2:
        raise SettingsError("Cross-play needs a game with several agents.")
    if spec.has_rivals:
        return [min(side, 1) for side in spec.sides()]
    return [
        int(name != next(x for x in [*order, *spec.names] if x in spec.names))
        for name in spec.names
    ]


def cross_play(
    study: str | os.PathLike[str],
    *,
    arms: Sequence[str] | None = None,
    env: EnvSource | None = None,
    episodes: int = 100,
    seed: int = 0,
    progress: bool = True,
    model: Model | None = None,
) -> pd.DataFrame:
    """Score every run's first agent or team with every run's others, and store the table."""
    opened = Study(study)
    known = list(opened.runs["arm"].unique())
    if unknown := [arm for arm in arms or () if arm not in known]:
        raise SettingsError(
            f"This study has no arm {unknown[0]!r}. {suggestion(unknown[0], known)}"
        )
    runs = opened.runs[opened.runs["arm"].isin(arms or known)]
    policies = {}
    for run in runs[~runs["status"].isin([NOT_RUN, "crashed"])].to_dict("records"):
        folder = run_folder(opened.folder, run["key"], run["seed"])
        if not (folder / "latest.pt").exists():
            raise RunFolderError(f"{folder} has no weights. Run the study again in a new folder.")
        policies[run["key"], run["seed"]] = load(folder, model=model)
    if not policies:
        raise RunFolderError(f"{opened.folder} has no finished runs to play.")

    one, *others = policies.values()
    if found := [x for each in others for x in differences(one.record, each.record)]:
        raise SettingsError(
            f"These arms learnt different games: {found[0]}. Choose some with {argument('arms')}."
        )
    game, rows = game_for(one, env)[0], []
    fitted = {run: policy.fitted_to(game.spec) for run, policy in policies.items()}
    pairs = list(itertools.product(policies, repeat=2))
    for first, second in progress_bar(pairs, unit=" matches", disable=not progress):
        pair = mixed([fitted[first], fitted[second]], _owners(game.spec, one.agents))
        scored = evaluate(
            replace(pair, record={}, env=None), env=game, episodes=episodes, seed=seed
        )
        returns = {f"score_{name}": mean for name, mean in scored.returns.items()}
        who = zip(("first", "first_seed", "second", "second_seed"), (*first, *second), strict=True)
        rows.append(dict(who) | {"score": scored.mean} | returns | scored.figures)
    write_csv(pd.DataFrame(rows).round(4), opened.folder / MATCHES_FILE)
    return opened.matches
