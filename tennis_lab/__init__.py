"""Train, score, watch and compare agents. Names load on first use, so importing this is instant."""

import importlib
from typing import TYPE_CHECKING, Any

from tennis_lab.shadowing import warn_if_unityagents_is_hidden

# ruff: noqa: F401 (these imports are for editors and type checkers)
if TYPE_CHECKING:
    from tennis_lab.display.document import Table
    from tennis_lab.display.listing import show_source
    from tennis_lab.display.live import LiveScores
    from tennis_lab.envs.contract import AgentSpec, BatchedEnv, EnvSpec, Step
    from tennis_lab.envs.registry import make_env, parallel_env
    from tennis_lab.evaluation.scoring import evaluate
    from tennis_lab.evaluation.watching import watch
    from tennis_lab.graphs.engine import replayed
    from tennis_lab.learners.base import Learner
    from tennis_lab.learners.dqn import DQN
    from tennis_lab.learners.mappo import MAPPO
    from tennis_lab.policies.loading import load
    from tennis_lab.reports.writing import describe, report
    from tennis_lab.scripts.blocks import record
    from tennis_lab.scripts.checking import check
    from tennis_lab.studies.claims import check_claims
    from tennis_lab.studies.matches import cross_play
    from tennis_lab.studies.runner import study
    from tennis_lab.studies.suite import open_study
    from tennis_lab.studies.tuning import tune
    from tennis_lab.training.exporting import export
    from tennis_lab.training.loop import Listener
    from tennis_lab.training.run import open_run
    from tennis_lab.training.session import train

_HOMES = {
    "DQN": "learners.dqn",
    "MAPPO": "learners.mappo",
    "AgentSpec": "envs.contract",
    "BatchedEnv": "envs.contract",
    "EnvSpec": "envs.contract",
    "Learner": "learners.base",
    "Listener": "training.loop",
    "LiveScores": "display.live",
    "Step": "envs.contract",
    "Table": "display.document",
    "check": "scripts.checking",
    "check_claims": "studies.claims",
    "cross_play": "studies.matches",
    "describe": "reports.writing",
    "evaluate": "evaluation.scoring",
    "export": "training.exporting",
    "load": "policies.loading",
    "make_env": "envs.registry",
    "open_run": "training.run",
    "open_study": "studies.suite",
    "parallel_env": "envs.registry",
    "record": "scripts.blocks",
    "replayed": "graphs.engine",
    "report": "reports.writing",
    "show_source": "display.listing",
    "study": "studies.runner",
    "train": "training.session",
    "tune": "studies.tuning",
    "watch": "evaluation.watching",
}
__all__ = list(_HOMES)

warn_if_unityagents_is_hidden()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tennis_lab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tennis_lab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
