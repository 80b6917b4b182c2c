"""What a study's folder already holds, and which of it still counts."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from tennis_lab.errors import RunFolderError, argument
from tennis_lab.files import write_json
from tennis_lab.studies.job import RESULT_FILE
from tennis_lab.studies.plan import Variant
from tennis_lab.studies.results import CURVE_COLUMNS, NOT_RUN, Study, run_folder

logger = logging.getLogger("tennis_lab")


def say_if_code_changed(earlier: dict[str, Any], planned: list[Variant]) -> None:
    before = {arm["name"]: arm.get("code") for arm in earlier.get("arms", [])}
    if names := [
        x.name for x in planned if before.get(x.name, x.code.fingerprints) != x.code.fingerprints
    ]:
        logger.warning(
            f"The code of {', '.join(names)} has changed since this study last ran. Results of the "
            "earlier code stay in its runs folder, and leave its tables."
        )


def prepare(folder: Path) -> dict[str, Any]:
    """Make the folder ready, and return the plan that it already holds."""
    plan: dict[str, Any] = {}
    if (folder / "study.json").exists():
        plan = Study(folder).plan  # Refuses one that a later release wrote.
    elif taken := [
        n for n in ("config.json", "results.csv", "curves.csv") if (folder / n).exists()
    ]:
        raise RunFolderError(
            f"{folder} holds a {taken[0]} that is no study's. Choose another {argument('out')}."
        )
    folder.mkdir(parents=True, exist_ok=True)
    return plan


def unpack_tables(folder: Path) -> None:
    """A result that only the tables hold, as when runs/ has been emptied, gets its file back."""
    if not (folder / "study.json").exists():
        return
    stored = Study(folder)
    planned = [(arm["key"], seed) for arm in stored.plan["arms"] for seed in stored.plan["seeds"]]
    lacking = {run for run in planned if not (run_folder(folder, *run) / RESULT_FILE).exists()}
    if not lacking or not (folder / "results.csv").exists():
        return
    finished = stored.runs[stored.runs["status"] != NOT_RUN].drop_duplicates(["key", "seed"])
    curves = stored.curves if (folder / "curves.csv").exists() else pd.DataFrame(columns=["arm"])
    curves = curves.reindex(columns=CURVE_COLUMNS).drop_duplicates().set_index(["key", "seed"])
    for row in finished.drop(columns="arm").to_dict("records"):
        if (run := (row.pop("key"), row.pop("seed"))) in lacking:
            row["curve"] = curves[curves.index.isin([run])].to_dict("records")
            run_folder(folder, *run).mkdir(parents=True, exist_ok=True)
            write_json(run_folder(folder, *run) / RESULT_FILE, row)
