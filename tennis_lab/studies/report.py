"""`tennis report`: runs and studies on one page."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tennis_lab.display.page import Section, render_page
from tennis_lab.errors import RunFolderError, SettingsError
from tennis_lab.files import replacing
from tennis_lab.studies.results import Study
from tennis_lab.training.run import Run
from tennis_lab.values import shown

TO_THE_SOLVE = (
    "Seconds, episodes and steps are to the solve, and a run that did not solve counts as slower "
    "than any that did. "
)
RUN_COLUMNS = {
    "arm": "Arm",
    "seed": "Seed",
    "status": "Status",
    "seconds_to_solve": "Seconds",
    "episodes_to_solve": "Episodes",
    "steps_to_solve": "Steps",
    "evaluation": "Evaluation",
    "error": "Error",
}


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.0f}" if value.is_integer() else f"{value:,.2f}"
    return "" if value is None else str(value)


def _settings(columns: Sequence[tuple[str, dict[str, Any]]]) -> pd.DataFrame:
    rows = [
        [name, *(shown(settings.get(name, "")) for _, settings in columns)]
        for name in dict.fromkeys(name for _, settings in columns for name in settings)
    ]
    return pd.DataFrame(rows, columns=["Setting", *(title for title, _ in columns)])


def _study_section(study: Study) -> Section:
    arms = [(arm["name"], arm["settings"]) for arm in study.plan["arms"]]
    return Section(
        study.name,
        text=study.notes,
        table=study.page_table(),
        aside=(
            "Medians over seeds, with 95% intervals from five seeds up. "
            f"{TO_THE_SOLVE * study.has_goal}"
            f"Evaluation is the best weights' score without noise. Game: {study.plan['env']}. "
            f"Backend: {study.backend}."
        ),
        pictures=[*([study.plot_seeds()] if study.has_goal else []), study.plot_curves()],
        details={
            "Interquartile means": study.page_table("iqm"),
            "Every run": study.runs[list(RUN_COLUMNS)].rename(columns=RUN_COLUMNS).map(_cell),
            "Settings": _settings(arms),
        },
    )


def _run_section(run: Run) -> Section:
    config = run.config
    return Section(
        run.folder.resolve().name,
        text=run.outcome(),
        aside=f"Recipe {config['recipe']}, seed {config['seed']}.",
        pictures=[run.plot()],
        details={"Settings": _settings([("Value", config["settings"])])},
    )


def _comparison(runs: list[Run], studies: list[Study]) -> list[Section]:
    sections = []
    if len(studies) > 1:
        tables = [
            each.page_table().assign(Study=each.name, Backend=each.backend) for each in studies
        ]
        table = pd.concat(tables).fillna("").set_index("Study").reset_index()
        sections.append(Section("The studies side by side", table=table))
    if len(runs) > 1:
        costs = {name: RUN_COLUMNS[name] for name in RUN_COLUMNS if name.endswith("_to_solve")}
        columns = {"status": "Status", **costs, "backend": "Backend"}
        rows = [
            {
                "Run": run.folder.resolve().name,
                "Recipe": run.config["recipe"],
                "Seed": run.config["seed"],
            }
            | {title: run.summary.get(name) for name, title in columns.items()}
            for run in runs
        ]
        sections.append(Section("The runs side by side", table=pd.DataFrame(rows).map(_cell)))
    return sections


def _open(folder: Path) -> Run | Study:
    for candidate in (folder, folder / "confirmation"):
        if (candidate / "study.json").exists():
            return Study(candidate)
    if not (folder / "config.json").exists():
        raise RunFolderError(f"{folder} is neither a run's folder nor a study's.")
    return Run(folder)


def report(*sources: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write one self-contained page for run and study folders, or for one executed notebook."""
    paths, target = [Path(source) for source in sources], Path(out)
    if target.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"The report is a web page, so {out} must end in .html.")
    if len(paths) == 1 and paths[0].suffix == ".ipynb":
        from nbformat.reader import NotJSONError

        from tennis_lab.display.notebook_page import render_notebook

        try:
            page = render_notebook(paths[0])
        except NotJSONError as error:
            raise SettingsError(f"{paths[0]} is not a notebook.") from error
    else:
        opened = [_open(path) for path in paths]
        runs = [each for each in opened if isinstance(each, Run)]
        studies = [each for each in opened if isinstance(each, Study)]
        sections = [
            *_comparison(runs, studies),
            *map(_study_section, studies),
            *map(_run_section, runs),
        ]
        page = render_page("tennis-agents report", sections)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        file.write(page.encode())
    return target
