"""Agents that a loop of the user's own has trained with the helper: live, or in any saved form."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_lab.envs.registry import EnvSource, spec_of
from tennis_lab.errors import WeightsError, argument
from tennis_lab.policies import passes
from tennis_lab.policies.foreign import COURSE_GAMES, words_of
from tennis_lab.policies.layers import Layer, fold_scales, sizes
from tennis_lab.policies.modules import CHECK, Model, layers_of, rebuilt
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.state_dicts import is_played, linear, modules_in, tensor_dicts
from tennis_lab.policies.tracing import probe

MEAN, SCALE = "normaliser.mean", "normaliser.scale"


def is_live(thing: Any) -> bool:
    """Whether it is a MADDPG or one of its actors, even from a copy of the helper."""
    return hasattr(thing, "normaliser") and (
        isinstance(thing, nn.Module) or hasattr(thing, "actors")
    )


def _policy(actors: list[list[Layer]], env: EnvSource | None) -> NetworkPolicy:
    specs = {game: spec_of(game) for game in COURSE_GAMES}
    fitting = [
        k
        for k, x in specs.items()
        if (x.observation_sizes[0], x.action_sizes[0]) == sizes(actors[0])
    ]
    return NetworkPolicy(list(map(fold_scales, actors)), likely_env=env or [*fitting, None][0])


def live_policy(thing: Any, env: EnvSource | None) -> NetworkPolicy:
    """A copy of how it plays now."""
    actors: Any = [thing] if isinstance(thing, nn.Module) else thing.actors()
    policy = _policy([layers_of(actor, len(actor.normaliser.mean)) for actor in actors], env)
    if not isinstance(thing, nn.Module):
        given = probe(thing.normaliser.mean.size).reshape(-1, *thing.normaliser.mean.shape)
        given = given / thing.normaliser.scale + thing.normaliser.mean
        if not np.allclose(policy(given).clip(-1, 1), thing.act(given, explore=False), 0, 1e-3):
            raise WeightsError(
                "These agents do not act as their actors do. Put whatever changes an action in the "
                "actor's forward, or give the function: lambda x: agents.act(x, explore=False)"
            )
    return policy


def actor_states(content: Any) -> list[dict[str, Tensor]]:
    """The state dicts in a file's content that carry a normaliser, and are no target's."""
    found = []
    for where, tensors in tensor_dicts(content):
        if where.startswith("/networks ") and f"actor.{MEAN}" not in tensors:
            tensors = tensors | _earlier_normaliser(content, where, tensors)
        for prefix in (key.removesuffix(MEAN) for key in tensors if key.endswith(MEAN)):
            is_inner = (
                prefix.endswith("network.") and prefix.removesuffix("network.") + MEAN in tensors
            )
            if is_played(where + prefix) and prefix + SCALE in tensors and not is_inner:
                own = {key: x for key, x in tensors.items() if key.startswith(prefix)}
                found.append({key.removeprefix(prefix): x for key, x in own.items()})
    return found


def _earlier_normaliser(content: Any, where: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Before actors carried it, `agents.state_dict()` held one normaliser for them all."""
    inputs, _ = next(iter(linear(modules_in(tensors)).values()))
    own = {
        k: x[int(where.split()[1]), :inputs]
        for k, x in content.get("normaliser", {}).items()
        if k in ("mean", "scale")
    }
    return {f"actor.normaliser.{name}": values for name, values in own.items()}


def saved_policy(
    states: Sequence[dict[str, Tensor]],
    path: Path,
    layers: str | None,
    model: Model | None,
    env: EnvSource | None,
) -> NetworkPolicy:
    return _policy([_actor(state, path, layers, model, env) for state in states], env)


def _actor(state: dict[str, Tensor], path: Path, layers: Any, model: Any, env: Any) -> list[Layer]:
    inputs, scaling = (
        len(state[MEAN]),
        Layer("scale", state[SCALE].numpy(), (-state[MEAN] * state[SCALE]).numpy()),
    )
    if layers:
        return [scaling, *passes.layers_for(words_of(layers), modules_in(state), str(path))]
    remedy = f"Name its class: {argument('model', 'FILE.py:Actor')}"
    inner = {k.removeprefix("network."): x for k, x in state.items() if k.startswith("network.")}
    if inner and model is None:
        raise WeightsError(f"{path} holds a network of your own class. {remedy}")
    _, outputs = [(0, 0), *linear(modules_in(state)).values()][-1]
    try:
        network = rebuilt(model or helper.Actor, inner or state, inputs, outputs)
    except WeightsError as error:
        raise WeightsError(f"{path}: {error} {remedy * (model is None)}".strip()) from error
    then, now = (inner or state).get(CHECK), network.state_dict().get(CHECK)
    if (
        then is not None
        and now is not None
        and not torch.allclose(now, then, 1e-3, 1e-3 * float(then.abs().max()))
    ):
        raise WeightsError(
            f"{type(network).__name__} takes the weights in {path}, but does not compute what "
            f"their actor did when they were saved. {remedy}, as it was then."
        )
    return [scaling] * bool(inner) + layers_of(network, inputs)
