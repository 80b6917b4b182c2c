"""Our CSV files: reading one, and adding rows to a run's."""

import csv
import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tennis_lab.errors import RunFolderError
from tennis_lab.files import replacing
from tennis_lab.training.progress import Row

if TYPE_CHECKING:
    import pandas as pd  # Slow to import, and a run only writes its tables.

# The columns that each table must have. The first gives the order of its rows.
COLUMNS = {
    "episodes": ["episode", "steps", "score", "mean_100", "total_steps"],
    "updates": ["steps", "updates", "seconds"],
}


def read_csv(path: Path, numbers: Collection[str] = (), **options: Any) -> "pd.DataFrame":
    """One of our tables, also as a spreadsheet saves it again. It must have these `numbers`."""
    import pandas as pd

    advice = "Restore it, or save it as CSV in UTF-8, with a point for decimals."
    if not path.is_file():
        raise RunFolderError(f"{path} is missing.")
    options |= {"sep": None, "engine": "python", "skipinitialspace": True}
    try:
        table = pd.read_csv(path, encoding="utf-8-sig", **options)
    except (ValueError, csv.Error) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise RunFolderError(f"{path} cannot be read: {cause}. {advice}") from error
    table = table.dropna(how="all").reset_index(drop=True)
    for name in [*numbers, *table.filter(regex="^score_")]:
        if name not in table:
            raise RunFolderError(f"{path} has no column {name}. {advice}")
        if len(words := table[name][pd.to_numeric(table[name], "coerce").isna()].dropna()):
            found = f"{words.iloc[0]!r} as a number in {name}"
            raise RunFolderError(f"{path} has {found}. {advice}")
    return table


def read_table(path: Path, **options: Any) -> "pd.DataFrame":
    """One of a run's tables, in order. It is empty if the run has not written to it yet."""
    import pandas as pd

    if not path.exists() or not path.stat().st_size:
        return pd.DataFrame()
    numbers = COLUMNS[path.stem]
    table = read_csv(path, numbers, **options)
    gaps = table[numbers].isna().any(axis=1)
    if gaps[:-1].any():  # A kill can cut the last line short, and no other.
        raise RunFolderError(f"{path} has an empty cell in line {gaps.argmax() + 2}. Restore it.")
    table = table[~gaps]
    return table.sort_values(numbers[0], key=pd.to_numeric, kind="stable", ignore_index=True)


class Table:
    """A CSV file that grows by whole rows, and can go back to an earlier number of them."""

    def __init__(self, path: Path) -> None:
        self.path, self.rows = path, 0
        self.columns: list[str] = []

    def first(self, rows: int) -> list[Row]:
        """As text, so that writing them again changes no digit."""
        if not rows:
            return []
        if len(table := read_table(self.path, dtype=str)) < rows:
            raise RunFolderError(f"{self.path} has lost rows: the checkpoint counts {rows}.")
        return table[:rows].fillna("").to_dict("records")  # type: ignore[return-value]

    def _text(self, rows: list[Row], header: bool) -> bytes:
        writer = csv.DictWriter(text := io.StringIO(), self.columns, lineterminator="\n")
        if header and rows:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()

    def rewrite(self, rows: list[Row]) -> None:
        self.columns = list(dict.fromkeys(name for row in rows for name in row))
        with replacing(self.path) as file:
            file.write(self._text(rows, header=True))
        self.rows = len(rows)

    def append(self, rows: list[Row]) -> None:
        if any(row.keys() - self.columns for row in rows):  # As when learning brings new metrics.
            self.rewrite([*self.first(self.rows), *rows])
        elif rows:
            with self.path.open("ab") as file:
                file.write(self._text(rows, header=False))
            self.rows += len(rows)

    def sync(self) -> None:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
