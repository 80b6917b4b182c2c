"""Claims that are written down before their studies run, and the verdict of those studies."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tennis_lab.display.document import Table
from tennis_lab.errors import SettingsError
from tennis_lab.recipes.toml_files import read_toml
from tennis_lab.studies import comparison, statistics, verdicts
from tennis_lab.studies.results import Study


@dataclass(frozen=True)
class Claim:
    """That an arm's mean, or its difference from a reference arm's, lies between two bounds."""

    text: str
    study: str  # Its folder, from that of the file of claims.
    arm: str
    measure: str  # As `Study.measured` takes it, or "solved" for the share of seeds that did.
    reference: str | None = None
    above: float = -np.inf
    below: float = np.inf
    margin: float = 0.0  # A difference that is surely smaller than this counts as none.
    author: str = ""
    unit: str = ""  # The measure in words, where the usual ones will not do.

    def estimate(self, study: Study) -> statistics.Estimate:
        if self.measure == "solved":
            solved = study.runs.loc[study.measured(self.arm, "mean_100").index, "solved"]
            return statistics.share(int(solved.sum()), len(solved))
        if self.reference is None:
            return study.mean(self.arm, self.measure)
        return study.difference(self.arm, self.reference, self.measure)

    def tested(self, folder: Path) -> tuple[comparison.Verdict, str]:
        """The verdict, and the evidence for it in a sentence or two."""
        study = Study(folder / self.study)
        value, low, high = estimate = self.estimate(study)
        verdict = comparison.verdict(estimate, self.above, self.below)
        seeds = len(study.plan["seeds"])
        form = ",.0f" if abs(high - low) >= 50 else ".3f" if abs(high - low) < 0.1 else ".2f"
        interval = f"95% confidence interval {low:{form}} to {high:{form}}"
        interval = "no confidence interval" if np.isnan(low) else interval
        if self.measure == "solved":
            count = f"{round(value * seeds)} of {seeds} seeds"
            return verdict, f'"{self.arm}" solved on {count}, a share of {value:.2f} ({interval}).'
        name = self.unit or verdicts.name_of(study, self.measure)
        own = study.mean(self.arm, self.measure)[0]
        evidence = f'Over {seeds} seeds, the mean {name} is {own:{form}} for "{self.arm}"'
        if self.reference is None:
            return verdict, f"{evidence} ({interval})."
        evidence += f' and {own - value:{form}} for "{self.reference}".'
        evidence += f" The difference is {value:{form}} ({interval})"
        if verdict == "cannot tell" and -self.margin < low and high < self.margin:
            return "did not hold", f"{evidence}, all within the margin of {self.margin:g}."
        return verdict, f"{evidence}."


def check_claims(file: str | os.PathLike[str]) -> Table:
    """A row for each [[claim]] of a TOML file, with its verdict and its evidence."""
    path, rows = Path(file), []
    for number, fields in enumerate(read_toml(path).get("claim", []), 1):
        try:
            claim = Claim(**fields)
        except TypeError as error:
            cause = str(error).removeprefix("Claim.__init__() ")
            raise SettingsError(f"Claim {number} in {path} cannot be read: {cause}.") from error
        if not all(type(x) in (int, float) for x in (claim.above, claim.below, claim.margin)):
            raise SettingsError(f"In claim {number} of {path}, the bounds must be numbers.")
        if np.isinf([claim.above, claim.below]).all():
            raise SettingsError(f"Claim {number} in {path} needs above or below, to be testable.")
        rows.append((claim.text, claim.author, *claim.tested(path.parent)))
    if not rows:
        raise SettingsError(f"{path} has no [[claim]].")
    frame = pd.DataFrame(rows, columns=["Claim", "Author", "Verdict", "Evidence"])
    return Table(frame if frame["Author"].any() else frame.drop(columns="Author"))
