"""What a study's folder already holds, and which of it still counts."""

import itertools
import json
import logging
from pathlib import Path
from typing import Any

from tennis_lab.envs.registry import EnvSource, env_label
from tennis_lab.errors import RunFolderError
from tennis_lab.files import write_json
from tennis_lab.learners.compiled.equality import changes_to
from tennis_lab.studies.identity import has_settings
from tennis_lab.studies.job import RESULT_FILE
from tennis_lab.studies.plan import Variant
from tennis_lab.studies.results import NOT_RUN, Study, run_folder

logger = logging.getLogger("tennis_lab")


def without_fingerprints(earlier: dict[str, Any]) -> list[dict[str, Any]]:
    """The arms that the first release stored. They are remembered even while they are not run."""
    arms = [arm | {"env": earlier["env"]} for arm in earlier.get("arms", []) if not arm.get("code")]
    return list({arm["key"]: arm for arm in arms + earlier.get("arms_without_code", [])}.values())


def inherited_keys(
    stored: list[dict[str, Any]], planned: list[Variant], folder: Path, env: EnvSource
) -> dict[str, str]:
    """Runs without a fingerprint are kept for a variant with their settings and our own code."""
    label, inherited = env_label(env), {}
    for variant, arm in itertools.product(planned, stored):
        recipe = variant.recipe
        if arm["env"] != label or recipe.parts.given or not has_settings(arm["settings"], recipe):
            continue
        if not any(code.patches for code in variant.code) and not changes_to(recipe.algorithm):
            inherited[variant.key] = arm["key"]
    if inherited:
        logger.warning(
            f"{folder} holds runs from a release that did not record its code. They are kept, and "
            "will not be run again. For results of the present code alone, choose another --out."
        )
    return inherited


def say_if_code_changed(earlier: dict[str, Any], planned: list[Variant]) -> None:
    before = {arm["name"]: arm.get("code") for arm in earlier.get("arms", [])}
    if names := [x.name for x in planned if before.get(x.name) not in (None, x.code.fingerprints)]:
        logger.warning(
            f"The code of {', '.join(names)} has changed since this study last ran. Results of the "
            "earlier code stay in its runs folder, and leave its tables."
        )


def prepare(folder: Path) -> dict[str, Any]:
    """Make the folder ready, and return the plan that it already holds."""
    plan: dict[str, Any] = {}
    if (folder / "study.json").exists():
        stored = Study(folder)  # Refuses one that a later release wrote.
        plan = stored.plan
        if not (folder / "runs").exists() and (folder / "curves.csv").exists():
            _unpack(stored)
    elif taken := [
        n for n in ("config.json", "results.csv", "curves.csv") if (folder / n).exists()
    ]:
        raise RunFolderError(
            f"{folder} holds a {taken[0]} that is no study's. Choose another --out."
        )
    folder.mkdir(parents=True, exist_ok=True)
    return plan


def _unpack(stored: Study) -> None:
    """A study that was shared as its tables alone keeps its results, and only gains more."""
    finished = stored.runs[stored.runs["status"] != NOT_RUN].drop_duplicates(["key", "seed"])
    curves = stored.curves.drop(columns="arm").drop_duplicates()
    for row in json.loads(finished.drop(columns="arm").to_json(orient="records")):
        key, seed = row.pop("key"), row.pop("seed")
        own = curves[(curves["key"] == key) & (curves["seed"] == seed)]
        row["curve"] = own.drop(columns=["key", "seed"]).to_dict("records")
        run_folder(stored.folder, key, seed).mkdir(parents=True)
        write_json(run_folder(stored.folder, key, seed) / RESULT_FILE, row)
