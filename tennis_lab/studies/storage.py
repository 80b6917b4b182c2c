"""The files of a study's folder, and how they are written."""

from pathlib import Path
from typing import Any

import pandas as pd

from tennis_lab.errors import RunFolderError
from tennis_lab.files import has_stamp, read_json, to_json, write_outputs
from tennis_lab.studies.fairness import COSTS, UNITS
from tennis_lab.studies.job import EVALUATED, SUMMARISED

NOT_RUN, MATCHES_FILE = "not run", "matches.csv"
RUN_COLUMNS = [
    "arm",
    "key",
    "seed",
    *SUMMARISED,
    *EVALUATED,
    "greedy_evaluation",
    "error",
    "curve_points",
]
CURVE_COLUMNS = ["key", "seed", "steps", "episodes", "seconds", "mean_100"]
NUMBERS = {
    "results.csv": ["seed", *UNITS, *COSTS, "mean_100", "best_mean_100", "solved_at", "evaluation"],
    "curves.csv": CURVE_COLUMNS[1:],
    "tests.csv": ["seed", "steps", "score"],
}


def run_folder(study: Path, key: str, seed: int) -> Path:
    return study / "runs" / f"{key}-seed{seed}"


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    text = (
        frame.astype(object).map(_inert).convert_dtypes().to_csv(index=False, lineterminator="\r\n")
    )
    # The byte order mark tells Excel that names with accents are UTF-8.
    write_outputs({path: text.encode("utf-8-sig")}, aside=True)


def write_plan(folder: Path, plan: dict[str, Any]) -> None:
    text = to_json(plan, indent=2, ensure_ascii=False)
    write_outputs({folder / "study.json": f"{text}\n".encode()}, aside=True)


def read_plan(folder: Path) -> dict[str, Any]:
    plan = read_json(path) if (path := folder / "study.json").is_file() else {}
    if not has_stamp(plan, "study", path, RunFolderError):
        raise RunFolderError(f"{folder} is not a study's folder: it has no study.json of ours.")
    return plan


def write_tables(folder: Path, plan: dict[str, Any], results: dict[tuple[str, int], Any]) -> None:
    """results.csv and curves.csv, which with study.json are all that a report needs."""
    waiting = {"status": NOT_RUN, "solved": False}
    rows = [
        {
            "arm": arm["name"],
            "key": arm["key"],
            "seed": seed,
            **(results.get((arm["key"], seed)) or waiting),
        }
        for arm in plan["arms"]
        for seed in plan["seeds"]
    ]
    own = (*(f"{name}_" for name in EVALUATED), "mean_test")  # A game's further figures.
    further = dict.fromkeys(name for row in rows for name in row if name.startswith(own))
    write_csv(pd.DataFrame(rows, columns=[*RUN_COLUMNS, *further]), folder / "results.csv")
    for name, file in {"curve": "curves.csv", "tests": "tests.csv"}.items():
        points = [
            {"key": key, "seed": seed, **point}
            for (key, seed), result in results.items()
            for point in (result or {}).get(name, [])
        ]
        if points or name == "curve" or (folder / file).exists():
            columns = dict.fromkeys(
                ["key", *NUMBERS[file], *(x for point in points for x in point)]
            )
            write_csv(pd.DataFrame(points, columns=list(columns)), folder / file)
