"""`export`: actors, and a run's critics, as files that need nothing of ours."""

import io
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tennis_lab.errors import SettingsError, WeightsError, argument, stopped_in_one_line
from tennis_lab.evaluation.scoring import with_sampling
from tennis_lab.files import write_outputs
from tennis_lab.learners.parts import Parts
from tennis_lab.policies.export import (
    as_layers,
    beyond_a_state_dict,
    course_state_dict,
    onnx_actor,
    onnx_critic,
)
from tennis_lab.policies.layers import Network
from tennis_lab.policies.loading import Env, WeightsSource, game_for, load
from tennis_lab.policies.modules import Model, ModuleLayer
from tennis_lab.policies.player import Player
from tennis_lab.training.assembly import make_learner
from tennis_lab.training.resuming import critic_values, plan_to_resume, read_checkpoint

logger = logging.getLogger("tennis_lab")
FORMATS = ("onnx", "state-dict", "all")


def _actor_files(players: Sequence[Player], format: str) -> dict[str, Any]:
    needed = " and ".join(dict.fromkeys(x for each in players for x in beyond_a_state_dict(each)))
    reason = f"These weights need {needed}, which a course network's state dict cannot hold."
    if needed and format == "state-dict":
        raise WeightsError(f"{reason} Export them with {argument('format', 'onnx')}.")
    if needed and format == "all":
        logger.warning(f"{reason} The actors are written as ONNX only.")
    files: dict[str, Any] = {}
    for agent, player in enumerate(players):
        if format != "onnx" and not needed:
            files[f"actor_{agent}.pth"] = course_state_dict(player.networks[0], not player.chooses)
        if format != "state-dict":
            files[f"actor_{agent}.onnx"] = onnx_actor(player)
    return files


def _critic_files(run: Any, env: Env, parts: dict[str, Any], format: str) -> dict[str, Any]:
    """Only a checkpoint holds critics, so the learner is built again to read it."""
    if not isinstance(run, str | os.PathLike):
        raise WeightsError("To export critics, name one run's folder.")
    if not (path := Path(run, "checkpoint.pt")).is_file():
        raise WeightsError(f"Critics are kept in a run's checkpoint.pt, and there is no {path}.")
    plan, seed = plan_to_resume(env, None, None, run, parts)
    learner = make_learner(plan, plan.game.spec, seed)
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
        network = as_layers(Network([ModuleLayer(critic, inputs)]))
        if format != "onnx":
            files[f"critic_{agent}.pth"] = course_state_dict(network, False) or dict(
                critic.state_dict()
            )
        if format != "state-dict":
            files[f"critic_{agent}.onnx"] = onnx_critic(network)
    return files


@stopped_in_one_line()
def export(
    *weights: WeightsSource,
    out: str | os.PathLike[str],
    format: str = "all",
    layers: str | None = None,
    env: Env = None,
    model: Model | None = None,
    critics: bool = False,
    sample: bool | None = None,
    **parts: Any,
) -> list[Path]:
    """Write actor_0, actor_1, ... into the folder `out`, as "onnx", "state-dict" or "all".

    `sample` is as in `evaluate`. `critics` adds one run's latest critics. If it had a
    `learner` or a factory, give that again.
    """
    if format not in FORMATS:
        raise SettingsError(f"format must be onnx, state-dict or all, not {format!r}.")
    if unknown := parts.keys() - set(Parts._fields):
        raise SettingsError(f"export has no argument {min(unknown)}.")
    if critics and len(weights) != 1:
        raise WeightsError("To export critics, name one run's folder.")
    policy: Any = with_sampling(load(*weights, layers=layers, env=env, model=model), sample)
    if env or (policy.game and not policy.env):  # Our own files know their agents without it.
        policy = policy.fitted_to(game_for(policy, env)[0].spec)
    many_alike = len(policy.players) > 2 and policy.is_shared
    files, folder = _actor_files(policy.players[: 1 if many_alike else None], format), Path(out)
    if critics:
        files |= _critic_files(weights[0], env or policy.game, parts, format)
    for name, content in files.items():
        if not isinstance(content, bytes):
            torch.save(content, file := io.BytesIO())
            files[name] = file.getvalue()
    # Earlier actors may be the only copy of their weights, and would mix with the new ones.
    write_outputs({folder / name: content for name, content in files.items()}, ours_too=False)
    return [folder / name for name in files]
