"""Other people's state dicts, in a network of their own class."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tennis_lab.envs.game import Game
from tennis_lab.errors import WeightsError, argument
from tennis_lab.policies.foreign import candidates, possible_sizes, settled, wirings
from tennis_lab.policies.layers import Layer
from tennis_lab.policies.modules import Model, ModuleLayer, rebuilt
from tennis_lab.policies.passes import words_of
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.state_dicts import is_played, linear, modules_in, tensor_dicts

logger = logging.getLogger("tennis_lab")


class ActionOf(nn.Module):
    """The action among several results, such as PPO's action, log probability and value."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, observations: Tensor) -> Tensor:
        results = self.network(observations)
        if isinstance(results, dict):
            means = [x for name, x in results.items() if name in ("mean", "mu")]
            results = [*means, *results.values()]
        for result in results if isinstance(results, list | tuple) else [results]:
            if isinstance(result, torch.distributions.Distribution):
                result = getattr(result, "probs", result.mean)
            if isinstance(result, Tensor) and result.shape[-1:] == (self.size,):
                return result
        raise WeightsError(
            f"{type(self.network).__name__}.forward gives no action of {self.size} numbers."
        )


def _playing(network: nn.Module, inputs: int, outputs: int) -> list[Layer]:
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        try:
            first = network.eval()(torch.ones(2, inputs))
        except (TypeError, RuntimeError) as error:
            raise WeightsError(
                f"{type(network).__name__}.forward cannot be called on a batch of "
                f"observations: {error}"
            ) from error
        network = network if isinstance(first, Tensor) else ActionOf(network, outputs)
        if not torch.equal(network(torch.ones(8, inputs)), network(torch.ones(8, inputs))):
            logger.warning(
                "This class draws its actions at random, so its score includes that noise."
            )
    return [ModuleLayer(network, inputs)]


def modelled_actors(
    files: Sequence[tuple[Path, Any]], model: Model, given: Game | None
) -> tuple[list[list[Layer]], Game]:
    """The actors in these files in their stored order, and the game whose observation they take."""
    dicts, games = tensor_dicts(files[0][1]), candidates(given)
    taken = {shape[0] for _, own in dicts for shape in linear(modules_in(own)).values()}
    game = next((x for x in games if x.spec.observation_sizes[0] in taken), games[0])
    spec, actors = game.spec, []
    for path, content in files:
        found, refusal = dict(tensor_dicts(content)), WeightsError(f"{path} holds no state dict.")
        own = []
        for state in [x for where, x in found.items() if is_played(where)] or found.values():
            state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
            widths = [shape[0] for shape in linear(modules_in(state)).values()]
            inputs = next(
                (x for x in possible_sizes(spec)[0] if x in widths), spec.observation_sizes[0]
            )
            try:
                network = rebuilt(
                    model, state, inputs, spec.action_sizes[0], agents=len(spec.agents)
                )
                own.append(_playing(network, inputs, spec.action_sizes[0]))
            except WeightsError as error:
                refusal = error
        if not own:
            raise refusal
        actors += own
    return actors, game


def modelled_policy(
    files: Sequence[tuple[Path, Any]], model: Model, given: Game | None, layers: str | None
) -> NetworkPolicy:
    actors, game = modelled_actors(files, model, given)
    readings, label = (
        list(wirings(actors, game, words_of(layers))),
        " and ".join(x.name for x, _ in files),
    )
    return settled(
        readings, game, label, f"give one of those as {argument('layers')} beside the class"
    )
