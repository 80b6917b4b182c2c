"""`export`: actors, and a run's critics, as files that need nothing of ours."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from tennis_lab.envs.registry import EnvSource, spec_of
from tennis_lab.errors import SettingsError, TennisError, WeightsError, argument
from tennis_lab.files import replacing
from tennis_lab.learners.parts import Parts
from tennis_lab.policies.export import as_layers, course_state_dict, onnx_actor, onnx_model
from tennis_lab.policies.loading import WeightsSource, env_for, load
from tennis_lab.policies.modules import Model, ModuleLayer
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing
from tennis_lab.policies.weights import save_tensors
from tennis_lab.training.assembly import make_learner
from tennis_lab.training.resuming import critic_values, plan_to_resume, read_checkpoint

logger = logging.getLogger("tennis_lab")
FORMATS = ("onnx", "state-dict", "all")


def _actor_files(policy: NetworkPolicy, agents: int, format: str) -> dict[str, Any]:
    if policy.ensemble_actors or hasattr(policy, "parts"):
        raise WeightsError(
            "An export is one network alone for each agent, and these weights are an ensemble or "
            "a mixture. Play them with tennis_lab.load."
        )
    usual = vars(Preprocessing())
    if needed := " and ".join(k for k, x in vars(policy.preprocessing).items() if x != usual[k]):
        reason = f"These weights need {needed} around their network, which no state dict can hold."
        if format == "state-dict":
            raise WeightsError(f"{reason} Export them with {argument('format', 'onnx')}.")
        if format == "all":
            logger.warning(f"{reason} The actors are written as ONNX only.")
    files: dict[str, Any] = {}
    for agent in range(agents):
        if format != "onnx" and not needed:
            layers = as_layers(policy.actor(agent))
            files[f"actor_{agent}.pth"] = course_state_dict(layers, policy.discrete)
        if format != "state-dict":
            files[f"actor_{agent}.onnx"] = onnx_actor(policy, agent)
    return files


def _critic_files(
    run: Any, env: EnvSource | None, parts: dict[str, Any], format: str
) -> dict[str, Any]:
    """Only a checkpoint holds critics, so the learner is built again to read it."""
    if not isinstance(run, str | os.PathLike):
        raise WeightsError("To export critics, name one run's folder.")
    if not (path := Path(run, "checkpoint.pt")).is_file():
        raise WeightsError(f"Critics are kept in a run's checkpoint.pt, and there is no {path}.")
    env, plan, seed = plan_to_resume(env, None, None, run, parts)
    learner = make_learner(plan, spec_of(env), seed)
    state = read_checkpoint(path, learner)
    changed = (
        f"The networks' code has changed since {run} was trained. Put it back to export critics."
    )
    try:
        learner.load_state_dict(state["loop"]["learner"])
    except RuntimeError as error:
        raise WeightsError(changed) from error
    for then, now in zip(state.get("critic_values", ()), critic_values(learner), strict=False):
        if not np.allclose(now, then, 0, 1e-3 * np.abs(then).max()):
            raise WeightsError(changed)
    files: dict[str, Any] = {}
    for agent, (critic, inputs) in enumerate(learner.critics()):
        layers = as_layers([ModuleLayer.of(critic, inputs)])
        if format != "onnx":
            plain = {layer.kind for layer in layers} <= {"linear", "relu", "scale"}
            own = course_state_dict(layers, discrete=True) if plain else dict(critic.state_dict())
            files[f"critic_{agent}.pth"] = own
        if format != "state-dict":
            files[f"critic_{agent}.onnx"] = onnx_model(layers, ("inputs", "values"))
    return files


def export(
    *weights: WeightsSource,
    out: str | os.PathLike[str],
    format: str = "all",
    layers: str | None = None,
    env: EnvSource | None = None,
    model: Model | None = None,
    critics: bool = False,
    **parts: Any,
) -> list[Path]:
    """Write actor_0, actor_1, ... into the folder `out`, as "onnx", "state-dict" or "all".

    `critics` adds one run's latest critics. If it had a `learner` or a factory, give that again.
    """
    if format not in FORMATS:
        raise SettingsError(f"format must be onnx, state-dict or all, not {format!r}.")
    if unknown := parts.keys() - set(Parts._fields):
        raise SettingsError(f"export has no argument {min(unknown)}.")
    if critics and len(weights) != 1:
        raise WeightsError("To export critics, name one run's folder.")
    policy, folder = load(*weights, layers=layers, env=env, model=model), Path(out)
    # Other people's single file plays both rackets, so it gives two files as well.
    agents = 1 if policy.env else len(spec_of(env or env_for(policy)).agents)
    files = _actor_files(policy, max(len(policy.actors), agents if agents <= 2 else 1), format)
    if critics:
        files |= _critic_files(weights[0], env or getattr(weights[0], "env", None), parts, format)
    if taken := [name for name in files if (folder / name).exists()]:
        raise TennisError(
            f"{folder / taken[0]} already exists. Remove it, or choose another {argument('out')}."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if isinstance(content, bytes):
            with replacing(folder / name) as file:
                file.write(content)
        else:
            save_tensors(folder / name, content)
    return [folder / name for name in files]
