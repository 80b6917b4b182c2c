"""A run's CSV files: reading one, and adding rows to it."""

import csv
import io
import os
from pathlib import Path

import pandas as pd

from tennis_lab.errors import RunFolderError
from tennis_lab.files import replacing
from tennis_lab.training.progress import Row


def read_table(path: Path) -> pd.DataFrame:
    """One of a run's tables. It is empty if the run has not written to it yet."""
    content = path.read_bytes() if path.exists() else b""
    return pd.read_csv(io.BytesIO(content)) if content else pd.DataFrame()


class Table:
    """A CSV file that grows by whole rows, and can go back to an earlier number of them."""

    def __init__(self, path: Path) -> None:
        self.path, self.rows = path, 0
        self.columns: list[str] = []

    def _stored(self) -> list[Row]:
        if not self.path.exists():
            return []
        return list(csv.DictReader(io.StringIO(self.path.read_text("utf-8"))))

    def _text(self, rows: list[Row], header: bool) -> bytes:
        writer = csv.DictWriter(text := io.StringIO(), self.columns, lineterminator="\n")
        if header and rows:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()

    def _rewrite(self, rows: list[Row]) -> None:
        self.columns = list(dict.fromkeys(name for row in rows for name in row))
        with replacing(self.path) as file:
            file.write(self._text(rows, header=True))
        self.rows = len(rows)

    def keep(self, rows: int) -> None:
        stored = self._stored() if rows else []
        if len(stored) < rows:
            raise RunFolderError(f"{self.path} has lost rows: the checkpoint counts {rows}.")
        self._rewrite(stored[:rows])

    def append(self, rows: list[Row]) -> None:
        if any(row.keys() - self.columns for row in rows):  # As when learning brings new metrics.
            self._rewrite([*(self._stored() if self.rows else []), *rows])
        elif rows:
            with self.path.open("ab") as file:
                file.write(self._text(rows, header=False))
            self.rows += len(rows)

    def sync(self) -> None:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
