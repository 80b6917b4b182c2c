"""From a recipe and a game to a learner: which code it is, and which engine runs it."""

import importlib
import sys
from typing import Any, NamedTuple

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.registry import EnvSource, modules_of
from tennis_lab.errors import SettingsError
from tennis_lab.learners.algorithm import NO_TWIN
from tennis_lab.learners.contract import Learner
from tennis_lab.provenance.code import Code, code_of
from tennis_lab.recipes.recipe import Recipe

LOOP = "tennis_lab.training.loop"
# The modules of ours that can change what a learner learns, and what a game plays.
LEARNING = (
    "tennis_agents",
    "tennis_lab.learners",
    "tennis_lab.policies.memory",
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

    @property
    def without_effect(self) -> str | None:
        """Numba takes in a module's constants and functions once, as it compiles."""
        patched = [
            f"{module}.{member}"
            for code in self
            for module, member in code.patches
            if "." not in member and "jit" in vars(sys.modules[module])
        ]
        advice = "was patched, but compiled code does not see a patch. Edit the file."
        return f"{', '.join(patched)} {advice}" if patched else None


def game_code(env: EnvSource) -> Code:
    modules = modules_of(env)
    for name in modules:
        importlib.import_module(name)
    return code_of(modules, env if callable(env) else None, PLAYING)


def learner_code(plan: Recipe) -> Code:
    modules = [
        plan.kind.module,
        LOOP,
        *([plan.parts.learner.__module__] if plan.parts.learner else []),
    ]
    return code_of(modules, plan.parts.given, LEARNING)


def choose_engine(plan: Recipe) -> tuple[str, str | None]:
    """The engine, and the line that says why, where auto has had to take torch."""
    asked = plan.run.engine
    if asked == "torch" or (asked == "auto" and getattr(plan.learner, "device", "cpu") != "cpu"):
        return "torch", None
    handed_in = [
        f"{name} is {label.rpartition(':')[2]}" for name, label in plan.parts.labels.items()
    ]
    if plan.start and plan.start.make_actor and not plan.parts.make_actor:
        handed_in.append("the starting weights are no plain perceptron with ReLUs")
    if not (obstacles := "; ".join(handed_in + plan.kind.twin_obstacles(plan.learner))):
        return "compiled", None
    if asked == "compiled":
        raise SettingsError(
            f"The compiled engine would not run this code: {obstacles}. Use auto or torch."
        )
    if obstacles == NO_TWIN:  # Our own learner, for which there was never a choice.
        return "torch", None
    return "torch", f"Using the torch engine, which runs your code as written: {obstacles}."


def make_learner(plan: Recipe, spec: EnvSpec, seed: int, engine: str | None = None) -> Learner:
    plan.kind.check_fit(spec, plan.learner)
    compiled = (engine or choose_engine(plan)[0]) == "compiled"
    parts, start = plan.parts, plan.start
    if start:
        start.policy.check_fits(spec)
        parts = parts._replace(make_actor=parts.make_actor or start.make_actor)
    try:
        learner: Any = plan.kind.build(spec, plan.learner, seed, parts, compiled)
    except ValueError as error:
        raise SettingsError(str(error)) from error
    if start:
        if not hasattr(learner, "start_from"):
            raise SettingsError(f"{type(learner).__name__} has no method start_from(policy).")
        learner.start_from(start.policy)
    return learner
