"""Names that a release had at another address. Programs written against it go on importing them."""

import importlib
import sys
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each former module, and the modules that now hold its names.
MOVED = {
    "envs.banana_gym": "envs.banana.gym",
    "envs.banana_physics": "envs.banana.physics",
    "envs.banana_senses": "envs.banana.features",
    "envs.tennis_parallel": "envs.tennis.parallel",
    "envs.tennis_physics": "envs.tennis.physics",
    "envs.tennis_senses": "envs.tennis.features",
    "envs.unity.simulated": "envs.tennis.player envs.banana.player",
    "learners.action_repeat": "learners.wrappers",
    "learners.compiled_dqn": "learners.compiled.dqn",
    "learners.compiled_maddpg": "learners.compiled.maddpg",
    "learners.compiled_replay": "learners.compiled.replay",
    "learners.dqn_kernels": "learners.compiled.dqn_kernels",
    "learners.flatten": "learners.compiled.flatten",
    "learners.maddpg_kernels": "learners.compiled.maddpg_kernels",
    "learners.network_kernels": "learners.compiled.network_kernels",
    "learners.plugged_maddpg": "learners.extended learners.roster learners.replay_transforms",
    "training.compiling": "compiling",
    "training.evaluation": "evaluation.scoring",
    "training.export": "training.exporting policies.export",
    "training.files": "files",
    "training.folding": "learners.folding",
    "training.foreign": "policies.foreign",
    "training.layers": "policies.layers",
    "training.loading": "policies.loading",
    "training.mixing": "policies.mixing",
    "training.multi_agent": "recipes.catalogue",
    "training.policy": "policies.policy",
    "training.published": "recipes.catalogue",
    "training.recipes": "recipes.catalogue recipes.recipe learners.settings",
    "training.rivalry": "evaluation.rivalry",
    "training.rosters": "learners.roster envs.labels",
    "training.scenes": "evaluation.watching envs.tennis.scene envs.banana.scene",
    "training.settings": "recipes.settings values",
    "training.single_agent": "recipes.catalogue",
    "training.toml_files": "recipes.toml_files",
    "training.views": "policies.preprocessing learners.wrappers",
    "training.watching": "evaluation.watching",
    "training.weights": "policies.weights",
}
RENAMED = {
    "CompiledTeam": "CompiledAgent",
    "PluggedMADDPG": "ExtendedMADDPG",
    "Strangers": "MixedPolicy",
    "View": "Preprocessing",
    "Viewed": "Preprocessed",
}


def _find(homes: list[ModuleType], name: str) -> Any:
    for home in homes:
        if (new := RENAMED.get(name, name)) in vars(home) and not name.startswith("__"):
            return getattr(home, new)
    # A recipe's learner settings were also a constant, such as FAST.
    recipe = "multi-agent" if name == "GENERAL" else name.lower().replace("_", "-")
    if name.isupper() and recipe in (recipes := getattr(homes[0], "RECIPES", {})):
        return recipes[recipe].learner
    raise AttributeError(f"{homes[0].__name__} has no attribute {name!r}")


class FormerModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "tennis_lab" and rest in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        names = MOVED[module.__name__.partition(".")[2]].split()
        homes = [importlib.import_module(f"tennis_lab.{name}") for name in names]
        vars(module)["__getattr__"] = partial(_find, homes)


def install() -> None:
    sys.meta_path.append(FormerModules())
