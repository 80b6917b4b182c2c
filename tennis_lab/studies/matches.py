"""Cross-play: agents that learnt in different runs of a study, put in one game."""

import itertools
import os
from collections.abc import Sequence

import pandas as pd

from tennis_lab.envs.registry import EnvSource
from tennis_lab.errors import RunFolderError, SettingsError, suggestion
from tennis_lab.evaluation.scoring import evaluate
from tennis_lab.policies.loading import load
from tennis_lab.policies.mixing import mixed
from tennis_lab.policies.modules import Model
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.studies.results import MATCHES_FILE, NOT_RUN, Study, run_folder, write_csv
from tennis_lab.training.bars import progress_bar


def _first_side(policy: NetworkPolicy) -> str:
    """The first team, or the first agent where all are one team."""
    if len(policy.agents) < 2:
        raise SettingsError("Cross-play needs a game with several agents.")
    team = [name for name, side in zip(policy.agents, policy.sides, strict=True) if side == 0]
    return ",".join(team if len(team) < len(policy.agents) else team[:1])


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

    rows = []
    pairs = list(itertools.product(policies, repeat=2))
    for first, second in progress_bar(pairs, unit=" matches", disable=not progress):
        pair = mixed([policies[first], policies[second]], [_first_side(policies[first]), None])
        scored = evaluate(pair, env=env, episodes=episodes, seed=seed)
        returns = {f"score_{name}": mean for name, mean in scored.returns.items()}
        who = zip(("first", "first_seed", "second", "second_seed"), (*first, *second), strict=True)
        rows.append(dict(who) | {"score": scored.mean} | returns | scored.figures)
    write_csv(pd.DataFrame(rows).round(4), opened.folder / MATCHES_FILE)
    return opened.matches
