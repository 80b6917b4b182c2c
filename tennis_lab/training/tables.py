"""Our CSV files: reading one, and adding rows to a run's."""

import csv
import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tennis_lab.errors import RunFolderError
from tennis_lab.files import patiently, replacing
from tennis_lab.training.progress import Row

if TYPE_CHECKING:
    import pandas as pd  # Slow to import, and a run only writes its tables.

# The columns that each table must have. The first gives the order of its rows.
COLUMNS = {
    "episodes": ["episode", "steps", "score", "mean_100", "total_steps"],
    "updates": ["steps", "updates", "seconds"],
    "tests": ["steps", "score"],
}
SEPARATORS, LINES_ABOVE = ",;\t|", 10


def _header(lines: list[str], needed: Collection[str]) -> tuple[int, str]:
    """Its line and its separator. A spreadsheet may have put a title or sep=; above it."""
    for number, line in enumerate(lines[:LINES_ABOVE]):
        for separator in SEPARATORS:
            names = {
                name.strip().lower() for name in next(csv.reader([line], delimiter=separator), [])
            }
            if len(names) > 1 and names & set(needed):
                return number, separator
    return 0, ","


def read_csv(
    path: Path, numbers: Collection[str], names: Collection[str] = (), text: Any = ()
) -> "pd.DataFrame":
    """One of our tables, also as a spreadsheet saves it again. It must have these `numbers`.

    `names` are the columns that have capitals of their own. Those in `text` are never numbers.
    """
    import pandas as pd

    advice = "Restore it, or save it as CSV in UTF-8, with a point for decimals."
    if not path.is_file():
        raise RunFolderError(f"{path} is missing.")
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        above, separator = _header(lines, numbers)
        options: dict[str, Any] = {"sep": separator, "skipinitialspace": True}
        found = list(pd.read_csv(io.StringIO(body := "".join(lines[above:])), nrows=0, **options))
        usual = {name.lower(): name for name in names}
        recased = not set(numbers) <= set(map(str, found))
        columns = (
            [usual.get(x, x) for x in (str(y).strip().lower() for y in found)] if recased else found
        )
        kinds = {x: str for x in columns if text is True or x in text}
        table = pd.read_csv(io.StringIO(body), header=0, names=columns, dtype=kinds, **options)
    except (ValueError, csv.Error) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise RunFolderError(f"{path} cannot be read: {cause}. {advice}") from error
    table = table.dropna(how="all").reset_index(drop=True)
    for name in [*numbers, *table.filter(regex="^score_")]:
        if name not in table:
            raise RunFolderError(f"{path} has no column {name}. {advice}")
        if len(words := table[name][pd.to_numeric(table[name], "coerce").isna()].dropna()):
            word = f"{words.iloc[0]!r} as a number in {name}"
            raise RunFolderError(f"{path} has {word}. {advice}")
    return table


def columns_of(agents: Collection[str]) -> list[str]:
    return [f"{kind}_{x}" for kind in ("score", "critic_loss", "actor_loss") for x in agents]


def read_table(path: Path, agents: Collection[str] = (), text: Any = ()) -> "pd.DataFrame":
    """One of a run's tables, in order. It has no rows if the run has not written to it yet."""
    import pandas as pd

    numbers = COLUMNS[path.stem]
    if not path.exists() or not path.stat().st_size:
        return pd.DataFrame(
            columns=[*numbers, *(f"score_{x}" for x in agents if "episode" in numbers)], dtype=float
        )
    table = read_csv(path, numbers, columns_of(agents), text)
    gaps = table[numbers].isna().any(axis=1)
    if gaps[:-1].any():  # A kill can cut the last line short, and no other.
        raise RunFolderError(f"{path} has an empty cell in line {gaps.argmax() + 2}. Restore it.")
    table = table[~gaps]
    return table.sort_values(numbers[0], key=pd.to_numeric, kind="stable", ignore_index=True)


class Table:
    """A CSV file that grows by whole rows, and can go back to an earlier number of them."""

    def __init__(self, path: Path, agents: Collection[str] = ()) -> None:
        self.path, self.agents, self.rows = path, agents, 0
        self.columns: list[str] = []

    def first(self, rows: int) -> list[Row]:
        """As text, so that writing them again changes no digit."""
        if not rows:
            return []
        if len(table := read_table(self.path, self.agents, text=True)) < rows:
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
            with patiently(lambda: self.path.open("ab")) as file:
                file.write(self._text(rows, header=False))
            self.rows += len(rows)

    def sync(self) -> None:
        with patiently(lambda: self.path.open("ab")) as file:
            if not file.tell():  # Even a table with no rows has its columns.
                file.write(f"{','.join(COLUMNS[self.path.stem])}\n".encode())
            os.fsync(file.fileno())
