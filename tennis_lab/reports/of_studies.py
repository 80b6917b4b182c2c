"""Studies, and several runs, on one page."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from tennis_lab.display.document import Block, Document, Table
from tennis_lab.display.markup import plain
from tennis_lab.errors import UnfairComparisonError
from tennis_lab.files import without_folders
from tennis_lab.learners.registry import ALGORITHMS
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.studies.results import Study, panels_in
from tennis_lab.studies.suite import CAPTION, Suite
from tennis_lab.studies.verdicts import main_measures
from tennis_lab.training.run import Run
from tennis_lab.values import shown

TO_THE_SOLVE = (
    "Steps, episodes and seconds are to the solve, and a run that did not solve counts as slower "
    "than any that did. Seconds depend on what else the machine was doing. "
)
COSTS = {
    f"{unit}_to_solve": f"{unit.capitalize()} to solve" for unit in ("steps", "episodes", "seconds")
}
RUN_COLUMNS = {"arm": "Variant", "seed": "Seed", "status": "Outcome", **COSTS}
RUN_COLUMNS |= {"evaluation": "Kept weights", "last_evaluation": "Last weights", "error": "Error"}


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.0f}" if value.is_integer() else f"{value:,.2f}"
    return (
        "" if value is None else f"{value:,}" if type(value) is int else without_folders(str(value))
    )


def _outcome(status: str, solved: bool) -> str:
    if not solved or status == "solved":
        return status
    return f"solved, then {'went on' if status in ('out of budget', 'running') else status}"


def _all_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Those that had an effect. One that is newer than a stored run had its default there."""
    settings = {
        k: without_folders(x) if isinstance(x, str) else x for k, x in stored["settings"].items()
    }
    if "constants" in stored:
        return settings | stored["constants"]
    for algorithm in () if "learner" in stored.get("parts", {}) else ALGORITHMS:
        if settings.keys() <= (defaults := Recipe.blank("", algorithm).settings).keys():
            settings = defaults | settings
            break
    return {name: x for name, x in settings.items() if name not in stored.get("unused", ())}


def _settings(columns: Sequence[tuple[str, dict[str, Any]]]) -> list[Block]:
    """Those that differ, and the rest folded away."""
    names = dict.fromkeys(name for _, settings in columns for name in settings)
    # A setting that only one algorithm has is no difference, and there can be dozens.
    values = {name: {shown(own[name]) for _, own in columns if name in own} for name in names}
    differing = [
        [name, *(shown(own.get(name, "")) for _, own in columns)]
        for name, found in values.items()
        if len(found) > 1
    ]
    alike = [(name, *found) for name, found in values.items() if len(found) == 1]
    common = pd.DataFrame(alike, columns=["Setting", "Value"])
    owners = [[title for title, own in columns if name in own] for name, _ in alike]
    if any(len(each) < len(columns) for each in owners):
        common["Of"] = ["all" if len(x) == len(columns) else "; ".join(x) for x in owners]
    if not differing:
        return [Table(common, "Settings")]
    frame = pd.DataFrame(differing, columns=["Setting", *(title for title, _ in columns)])
    return ["These settings differ:", Table(frame), Table(common, "The other settings")]


def _columns_of(arms: Sequence[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    # Every arm lists every part, so that a user's code in one arm alone counts as a difference.
    no_parts = {name: None for arm in arms for name in arm.get("parts", {})}
    columns = []
    for arm in arms:
        own_code = (
            no_parts
            | arm.get("parts", {})
            | {"start_from": without_folders(arm.get("start_from") or "none")}
        )
        columns.append((arm["name"], {"recipe": arm["recipe"]} | _all_settings(arm) | own_code))
    return columns


def _titles(sources: Sequence[Run | Study]) -> list[str]:
    """Each one's name, with as much of its folder as tells it from the others."""
    folders = [source.folder.resolve() for source in sources]
    above = os.path.commonpath([folder.parent for folder in folders])
    places = [folder.relative_to(above).as_posix() for folder in folders]
    names = [source.name if isinstance(source, Study) else "study" for source in sources]
    return [
        place if name == "study" else name if names.count(name) == 1 else f"{name} ({place})"
        for name, place in zip(names, places, strict=True)
    ]


def _verdicts(study: Study | Suite) -> list[Block]:
    said = [
        f"**{plain(x)}** {plain(without_folders(evidence))}" for x, evidence in study.sentences()
    ]
    return [*said, *(plain(line) for line in study.notes.splitlines() if line.strip())]


def _suite_blocks(suite: Suite) -> list[Block]:
    blocks = _verdicts(suite)
    with suppress(UnfairComparisonError):  # The verdicts say why.
        blocks += [Table(suite.table()), CAPTION, suite.plot_profiles()]
    for game, study in suite.studies.items():
        blocks += [f"## {plain(game)}", *_study_blocks(study)]
    return blocks


def _study_blocks(study: Study) -> list[Block]:
    arms, blocks = study.plan["arms"], _verdicts(study)
    for measure in main_measures(study) if len(arms) > 1 else ():
        if np.isfinite(study.differences(arms[0]["name"], measure)["difference"]).any():
            blocks.append(study.plot_differences(arms[0]["name"], measure))
    runs = study.runs.reindex(columns=list(RUN_COLUMNS))
    scores_weights = "script" not in study.plan
    if study.teams or not scores_weights:  # The mean over teams says nothing.
        runs = runs.drop(columns=["evaluation", "last_evaluation"])
    drawn = study.runs.reindex(columns=["evaluation_actions"]) == "sampled"
    scoring = "Weights are scored without exploration noise. "
    if drawn.any(axis=None):
        who = "Weights" if drawn.all(axis=None) else "Some weights"
        scoring = f"{who} are scored by drawing their actions. "
    # Early releases kept only the mean of rivals' returns, which says nothing.
    has_curves = len(study.curves) and not (study.has_rivals and "" in panels_in(study.curves, ""))
    runs["seed"] = runs["seed"].astype(str)
    runs["status"] = list(map(_outcome, study.runs["status"], study.runs["solved"]))
    blocks += [
        Table(study.page_table()),
        "These are medians over seeds, with 95% confidence intervals from five seeds up. "
        f"{TO_THE_SOLVE * study.has_goal}"
        f"{scoring * scores_weights}"
        f"Game: {plain(without_folders(study.plan['env']))}. Backend: {plain(study.backend)}.",
        *([study.plot_seeds("steps")] if study.has_goal else []),
        *([study.plot_curves()] if has_curves else []),
        *([study.plot_tests()] if "mean_test" in study.runs else []),
    ]
    with suppress(UnfairComparisonError):  # There are none, or they are of earlier runs.
        blocks += ["Each run's agents also played with every other's:", study.plot_matches()]
    return [
        *blocks,
        *_settings(_columns_of(arms)),
        Table(study.page_table("iqm"), "Interquartile means"),
        Table(runs.rename(columns=RUN_COLUMNS).map(_cell), "Every run"),
    ]


def _side_by_side(runs: dict[str, Run], studies: dict[str, Study]) -> list[Block]:
    blocks: list[Block] = []
    if len(studies) > 1:
        tables = [x.page_table().assign(Study=k, Backend=x.backend) for k, x in studies.items()]
        table = pd.concat(tables).fillna("").set_index("Study").reset_index()
        blocks += ["## The studies side by side", Table(table)]
    if len(runs) > 1:
        rows = [
            {"Run": title, "Recipe": run.config["recipe"], "Seed": str(run.config["seed"])}
            | {"Outcome": _outcome(run.summary["status"], run.solved)}
            | {name: run.summary.get(cost) for cost, name in COSTS.items()}
            | {"Backend": run.summary.get("backend")}
            for title, run in runs.items()
        ]
        blocks += ["## The runs side by side", Table(pd.DataFrame(rows).map(_cell))]
    if runs:
        blocks += _settings([(title, _all_settings(run.config)) for title, run in runs.items()])
    return blocks


def joint_report(sources: Sequence[Any]) -> Document:
    if len(sources) == 1 and isinstance(sources[0], Suite):
        return Document(sources[0].name, _suite_blocks(sources[0]))
    sources = [
        x
        for each in sources
        for x in (each.studies.values() if isinstance(each, Suite) else [each])
    ]
    titled = dict(zip(_titles(sources), sources, strict=True))
    if len(sources) == 1 and isinstance(sources[0], Study):
        return Document(next(iter(titled)), _study_blocks(sources[0]))
    runs = {title: x for title, x in titled.items() if isinstance(x, Run)}
    studies = {title: x for title, x in titled.items() if isinstance(x, Study)}
    blocks = _side_by_side(runs, studies)
    for title, study in studies.items():
        blocks += [f"## {plain(title)}", *_study_blocks(study)]
    for title, run in runs.items():
        recipe = f"Recipe {run.config['recipe']}, seed {run.config['seed']}."
        blocks += [f"## {plain(title)}", plain(f"{run.outcome()} {recipe}"), run.plot()]
    return Document("Runs and studies", blocks)
