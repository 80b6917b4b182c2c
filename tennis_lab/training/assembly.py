"""From a recipe and a game to a learner: which code it is, and how it is built."""

import importlib
from dataclasses import replace
from typing import NamedTuple

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.registry import Source
from tennis_lab.errors import SettingsError
from tennis_lab.learners.base import Learner
from tennis_lab.provenance.code import Code, code_of
from tennis_lab.recipes.recipe import Recipe

LOOP = "tennis_lab.training.loop"
# The modules of ours that can change what a learner learns, and what a game plays.
LEARNING = (
    "tennis_agents",
    "tennis_lab.graphs",
    "tennis_lab.learners",
    "tennis_lab.policies.preprocessing",
    LOOP,
    "tennis_lab.training.progress",
)
PLAYING = ("tennis_lab.envs",)


class RunCode(NamedTuple):
    learner: Code
    game: Code

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: code.fingerprint for name, code in self._asdict().items()}

    @property
    def out_of_date(self) -> str | None:
        """What to tell a user whose process runs older code than their files hold."""
        if not (files := dict.fromkeys(path.name for code in self for path in code.stale)):
            return None
        return (
            f"{' and '.join(files)} changed on disk after it was imported, so this process still "
            "runs the earlier code. Restart Python, or the notebook's kernel, to run the change."
        )


def game_code(source: Source) -> Code:
    modules = source.modules()
    for name in modules:
        importlib.import_module(name)
    return code_of(modules, source.maker if source.kind == "factory" else None, PLAYING)


def learner_code(plan: Recipe) -> Code:
    modules = [
        plan.kind.module,
        LOOP,
        "tennis_lab.graphs.graph",
        *([plan.parts.learner.__module__] if plan.parts.learner else []),
    ]
    return code_of(modules, plan.parts.given, LEARNING)


def make_learner(plan: Recipe, spec: EnvSpec, seed: int) -> Learner:
    spec = replace(spec, teams="*") if plan.shares_with_all else spec
    plan.kind.check_fit(spec, plan.learner)
    parts, start = plan.parts, plan.start
    if start:
        parts = parts._replace(make_actor=parts.make_actor or start.make_actor)
    try:
        learner = plan.kind.build(spec, plan.learner, seed, parts)
    except ValueError as error:
        raise SettingsError(str(error)) from error
    if start:
        learner.start_from(start.policy.in_order(spec.names))
    return learner
