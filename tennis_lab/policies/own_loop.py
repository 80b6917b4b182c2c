"""Agents that a loop of the user's own has trained with the helper: live, or in any saved form."""

import re
import string
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_lab.envs.registry import GAMES
from tennis_lab.errors import WeightsError, argument
from tennis_lab.policies import passes
from tennis_lab.policies.foreign import COURSE_GAMES
from tennis_lab.policies.layers import Layer, fold_scales
from tennis_lab.policies.modules import CHECK, Model, layers_of, rebuilt, scaling_of
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.state_dicts import is_played, linear, modules_in, tensor_dicts
from tennis_lab.policies.tracing import probe
from tennis_lab.provenance.modules import running

MEAN, SCALE = "normaliser.mean", "normaliser.scale"


def is_live(thing: Any) -> bool:
    """Whether it is a MADDPG, an `Agent` or an actor, even from a copy of the helper."""
    if isinstance(thing, nn.Module):
        return hasattr(getattr(thing, "actor", thing), "normaliser")
    return hasattr(thing, "normaliser") and hasattr(thing, "actors")


def _policy(actors: list[list[Layer]]) -> NetworkPolicy:
    """Its game is the one of the course's that its sizes fit, if there is one."""
    policy = NetworkPolicy(list(map(fold_scales, actors)))
    for name in COURSE_GAMES:
        agent, player = GAMES[name].spec.agents[0], policy.players[0]
        if (agent.observation_size, agent.action_size) == (player.inputs, player.outputs):
            policy.game = name
    return policy


def live_policy(thing: Any) -> NetworkPolicy:
    """A copy of how it plays now."""
    is_network = isinstance(thing, nn.Module)
    actors: Any = [getattr(thing, "actor", thing)] if is_network else thing.actors()
    policy = _policy([layers_of(actor, len(actor.normaliser.mean)) for actor in actors])
    if not is_network:
        given = probe(thing.normaliser.mean.size).reshape(-1, *thing.normaliser.mean.shape)
        given = given / thing.normaliser.scale + thing.normaliser.mean
        _check_actions(policy, given, thing.act(given, explore=False))
    return policy


def _check_actions(policy: NetworkPolicy, observations: Any, actions: Any) -> None:
    if not np.allclose(policy(np.asarray(observations, np.float32)).clip(-1, 1), actions, 0, 1e-3):
        raise WeightsError(
            "These agents do not act as their actors do. Put whatever changes an action in the "
            "actor's forward, or give the function: lambda x: agents.act(x, explore=False)"
        )


def actor_states(content: Any) -> dict[str, dict[str, Tensor]]:
    """The state dicts in a file's content that carry a normaliser and are no target's, by name."""
    found, dicts = {}, dict(tensor_dicts(content))
    for where, tensors in dicts.items():
        parent, _, number = where.rpartition("/networks ")
        if number.isdecimal() and f"actor.{MEAN}" not in tensors:
            tensors = _with_normaliser(tensors, dicts.get(f"{parent}/normaliser"), int(number))
        for prefix in (key.removesuffix(MEAN) for key in tensors if key.endswith(MEAN)):
            is_inner = (
                prefix.endswith("network.") and prefix.removesuffix("network.") + MEAN in tensors
            )
            if is_played(where + prefix) and prefix + SCALE in tensors and not is_inner:
                own = {key: x for key, x in tensors.items() if key.startswith(prefix)}
                found[f"{where}/{prefix}".strip("/.")] = {
                    key.removeprefix(prefix): x.float() if x.is_floating_point() else x
                    for key, x in own.items()
                }
    return found


def _with_normaliser(tensors: dict[str, Tensor], shared: Any, agent: int) -> dict[str, Tensor]:
    """Before actors carried it, `agents.state_dict()` held one normaliser, in front of them all."""
    if shared is None:
        return tensors
    inputs, _ = next(iter(linear(modules_in(tensors)).values()))
    own = {f"actor.normaliser.{name}": shared[name][agent, :inputs] for name in ("mean", "scale")}
    return own | {re.sub(r"^actor\.", "actor.network.", key): x for key, x in tensors.items()}


def _in_order(names: Collection[str], path: Path) -> list[str]:
    """Several are the players only if their names count them, and are not, say, best and last."""
    words = [re.findall(r"\d+|[a-z]+", name.lower()) for name in names]
    marks = ["".join(x for x in own if any(x not in other for other in words)) for own in words]
    counts = [list(map(str, range(first, first + len(names)))) for first in (0, 1)]
    for counting in (*counts, list(string.ascii_lowercase[: len(names)]), [""]):
        if sorted(marks) == sorted(counting):
            return [list(names)[marks.index(mark)] for mark in counting]
    raise WeightsError(
        f"{path} holds several actors, and their names do not say who plays where: "
        f"{', '.join(names)}. Give those that you want, in order, as in torch.load(FILE)[NAME]."
    )


def saved_policy(
    content: Any, path: Path, layers: str | None, model: Model | None
) -> NetworkPolicy:
    states = actor_states(content)
    try:
        actors = [_actor(states[name], path, layers, model) for name in _in_order(states, path)]
    except WeightsError as error:
        if not running(helper).stale:
            raise
        raise WeightsError(
            f"{path} does not fit the tennis_agents.py that was imported, and that file has "
            "changed since. Restart Python, or the notebook's kernel."
        ) from error
    policy = _policy(actors)
    if "sizes" in content and "examples" in content:  # As `MADDPG.save` writes them.
        _check_actions(policy, *content["examples"])
    return policy


def _actor(state: dict[str, Tensor], path: Path, layers: Any, model: Any) -> list[Layer]:
    mean, scale, saved_actions = state[MEAN], state[SCALE], state.get(CHECK)
    if layers:
        scaling = Layer("scale", scale, -mean * scale)
        return [scaling, *passes.layers_for(passes.words_of(layers), modules_in(state), str(path))]
    remedy = f"Name its class: {argument('model', 'FILE.py:Actor')}"
    inner = {k.removeprefix("network."): x for k, x in state.items() if k.startswith("network.")}
    if inner and model is None and saved_actions is not None:
        raise WeightsError(f"{path} holds a network of your own class. {remedy}")
    _, outputs = [(0, 0), *linear(modules_in(state)).values()][-1]
    try:
        actor = network = rebuilt(model or helper.Actor, inner or state, len(mean), outputs)
    except WeightsError as error:
        raise WeightsError(f"{path}: {error} {remedy * (model is None)}".strip()) from error
    if inner:
        actor = helper.Normalised(OrderedDict(normaliser=scaling_of(mean, scale), network=network))
    if saved_actions is not None:
        tolerance = 3e-3 * float(saved_actions.abs().max())  # Allows for half precision.
        if not torch.allclose(actor.state_dict()[CHECK], saved_actions, 0, tolerance):
            raise WeightsError(
                f"{type(network).__name__} takes the weights in {path}, but does not compute what "
                f"their actor did when they were saved. {remedy}, as it was then."
            )
    return layers_of(actor, len(mean))
