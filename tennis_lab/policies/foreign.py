"""Other people's checkpoints: finding their actors, and working out the forward pass."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.game import Game, game_of
from tennis_lab.errors import WeightsError, argument
from tennis_lab.policies import passes
from tennis_lab.policies.finding import class_beside
from tennis_lab.policies.layers import Layer, Network
from tennis_lab.policies.passes import WIRINGS, Pass, words_of
from tennis_lab.policies.player import Player
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.state_dicts import (
    Modules,
    has_statistics,
    is_played,
    linear,
    networks_in,
    norms,
    was_trained,
)
from tennis_lab.policies.trials import Reading, usual_reading

logger = logging.getLogger("tennis_lab")
COURSE_GAMES = ("tennis", "banana", "reacher")
MOST_READINGS, TENNIS_FRAME = 80, 8


class Actors(NamedTuple):
    """The state dicts that one file has for playing a game."""

    path: Path
    networks: dict[str, Modules]
    game: Game

    @property
    def shapes(self) -> list[Any]:
        """Files of one author agree in these, and share a forward pass."""
        return [(linear(own), norms(own)) for own in self.networks.values()][:1]


def candidates(game: Game | None) -> list[Game]:
    """Without a game, the sizes tell which of the course's it is."""
    return [game] if game else list(map(game_of, COURSE_GAMES))


def possible_sizes(spec: EnvSpec) -> tuple[list[int], list[int]]:
    """The inputs and outputs that an actor for this game may have, the usual ones first."""
    observed, actions, pair = spec.observation_sizes[0], spec.action_sizes[0], len(spec.agents) == 2
    inputs = [
        *spec.observation_sizes,
        *[2 * observed] * pair,
        *[TENNIS_FRAME] * (spec.name == "tennis"),
    ]
    inputs += [agent.observation_size - agent.action_size for agent in spec.agents if agent.masked]
    # Twice as many outputs are a mean and a spread, or both agents' actions.
    return inputs, [*spec.action_sizes, *[2 * actions] * (not spec.discrete)]


def _fits(modules: Modules, spec: EnvSpec, words: Sequence[str]) -> bool:
    if not words:
        return bool(passes.chains(modules, *possible_sizes(spec)))
    network, (inputs, outputs) = (
        Network(passes.layers_for(words, modules, "")),
        possible_sizes(spec),
    )
    return network.inputs in inputs and network.outputs in outputs


def _has_all(modules: Modules, words: Sequence[str]) -> bool:
    return all(len(passes.matches(x, modules)) == 1 or passes.is_activation(x) for x in words)


def _misfit(path: Path, networks: dict[str, Modules], env: Game | None) -> WeightsError:
    where = next((x for x in networks if is_played(x)), next(iter(networks)))
    shapes = list(linear(networks[where]).values())
    inputs, outputs = shapes[0][0], shapes[-1][1]
    specs = [game.spec for game in candidates(env)]
    # A critic takes actions too: beside the observations, or at its second layer.
    late = any(after[0] > before[1] for before, after in itertools.pairwise(shapes))
    known = (
        env
        or late
        or any(0 <= inputs - n * x.observation_sizes[0] <= 4 for x in specs for n in (1, 2))
    )
    if (outputs == 1 and known) or not is_played(path.stem + where):
        return WeightsError(f"{path} is a critic, which plays nothing. Give the actor's file.")
    if any(inputs in possible_sizes(spec)[0] for spec in specs) and (late or outputs > 8):
        return WeightsError(
            f"{path} has no row of linear layers from an observation to an action. Give its "
            f"class: {argument('model', class_beside(path, networks[where]) or 'model.py:Actor')}"
        )
    needs = [f"{x.name} needs {x.observation_sizes[0]} to {x.action_sizes[0]}" for x in specs]
    return WeightsError(
        f"{path} is for another game: it maps {inputs} inputs to {outputs} outputs, and "
        f"{', '.join(needs)}. Name its game with {argument('env')}."
    )


def actors_in(content: Any, path: Path, env: Game | None, layers: str | None) -> Actors:
    words = [word for word in words_of(layers) if word not in WIRINGS]
    if not (networks := networks_in(content)):
        raise WeightsError(f"{path} holds no state dict with a linear layer.")
    if words:
        named = {k: x for k, x in networks.items() if _has_all(x, words)}
        whole = {k: x for k, x in networks_in(content, True).items() if _has_all(x, words)}
        networks = named or whole or {k: x for k, x in networks.items() if is_played(k)} or networks
        passes.layers_for(words, next(iter(networks.values())), str(path))
        networks = {k: x for k, x in networks.items() if _chains_up(words, x)}
    for game in candidates(env):
        if fitting := {k: x for k, x in networks.items() if _fits(x, game.spec, words)}:
            return Actors(path, {k: x for k, x in fitting.items() if is_played(k)} or fitting, game)
    raise _misfit(path, networks, env)


def _chains_up(words: Sequence[str], modules: Modules) -> bool:
    try:
        return bool(passes.layers_for(words, modules, ""))
    except WeightsError:
        return False


def _picking(columns: Any, width: int) -> Layer:
    weight = np.eye(width, dtype=np.float32)[columns]
    return Layer("linear", weight, np.zeros(len(weight), np.float32))


def wirings(
    actors: list[list[Layer]], game: Game, words: Sequence[str], cost: float = 0
) -> Iterator[Reading]:
    """The ways to connect actors to a game, or the one that `words` name."""
    spec, first = game.spec, Network(actors[0])
    observed, actions = spec.observation_sizes[0], spec.action_sizes[0]
    ways: dict[str, list[list[Layer]]] = {"": [[]] * len(actors)}
    if len(spec.agents) == 2 and first.inputs not in spec.observation_sizes:
        if first.inputs == TENNIS_FRAME and spec.name == "tennis":
            frames = {
                "newest_frame": slice(-TENNIS_FRAME, None),
                "oldest_frame": slice(TENNIS_FRAME),
            }
            ways = {word: [[_picking(x, observed)]] * len(actors) for word, x in frames.items()}
        elif first.inputs == 2 * observed:
            swap = _picking(np.roll(range(first.inputs), observed), first.inputs)
            actors, ways = (
                actors * (2 // len(actors)),
                {"both": [[], []], "own_first": [[], [swap]]},
            )
    if named := [word for word in words if word in WIRINGS]:
        if named[0] not in ways or len(named) > 1:
            raise WeightsError(
                f"An actor with {first.inputs} inputs cannot take {' and '.join(named)}."
            )
        ways = {named[0]: ways[named[0]]}
    for word, firsts in ways.items():
        wired = [[*before, *actor] for before, actor in zip(firsts, actors, strict=True)]
        if first.outputs not in spec.action_sizes:
            for_both = word == "both" and actors[0] is actors[1]
            halves = [slice(actions), slice(actions, None) if for_both else slice(actions)]
            wired = [[*x, _picking(y, first.outputs)] for x, y in zip(wired, halves, strict=False)]
        players = [Player([x], "values" if spec.discrete else "raw") for x in wired]
        layers = ",".join(filter(None, [word * (not named), *words]))
        yield Reading(layers, NetworkPolicy(players, game=game), cost + WIRINGS.get(word, 0))


def _readings(
    networks: list[Modules], candidates: Sequence[Pass], game: Game, label: str
) -> list[Reading]:
    """The most usual first. All the networks share a pass, which is in the first one's names."""
    found: list[Reading] = []
    for words, cost in candidates:
        actors = []
        for own in networks:
            names = dict(zip(networks[0], own, strict=False))
            renamed = [x if x in own else names.get(x, x) for x in words if x not in WIRINGS]
            actors.append(passes.layers_for(renamed, own, label))
        first = networks[0]
        statistics = [
            (Network(actors[0][:place]), first[x]["running_mean"], first[x]["running_var"])
            for place, x in enumerate(words)
            if place
            and len(candidates) > 1
            and has_statistics(first.get(x, {}))
            and Network(actors[0]).inputs == game.spec.observation_sizes[0]
        ]
        found += [x._replace(statistics=statistics) for x in wirings(actors, game, words, cost)]
    return sorted(found, key=lambda reading: reading.cost)


def foreign_policy(files: Sequence[Actors], layers: str | None) -> NetworkPolicy:
    """The usual reading that these files' own keys allow, with their actors in order."""
    networks = [own for file in files for own in file.networks.values()]
    label, game = " and ".join(file.path.name for file in files), files[0].game
    spec, first = game.spec, networks[0]
    for path, held, _ in files:
        arrays = (x for own in held.values() for each in own.values() for x in each.values())
        if not all(np.isfinite(x).all() for x in arrays):
            raise WeightsError(f"{path} holds NaN or infinite weights: its training diverged.")
        if len(held) > 1:
            logger.warning(f"Taking the agents in {path.name} in this order: {', '.join(held)}")
    if len(networks) not in (1, len(spec.agents)):
        raise WeightsError(
            f"There are {len(networks)} actors in {label}, for "
            f"{spec.name}'s {len(spec.agents)} agents."
        )
    model = argument("model", (beside := class_beside(files[0].path, first)) or "model.py:Actor")
    remedy = f"state its forward pass with {argument('layers')}, or give {model}"
    remedy += ", the class that lies beside it" * bool(beside)
    if words := words_of(layers):
        return settled(_readings(networks, [Pass(tuple(words))], game, label), game, label, remedy)
    possible = passes.passes(first, *possible_sizes(spec), spec.discrete)[:MOST_READINGS]
    possible += passes.one_activation_changed(possible[0], first)
    readings = _readings(networks, possible, game, label)
    usual, plays = usual_reading(readings, game, label, remedy)
    if plays:
        logger.warning(
            f"Reading {label} as {usual.layers}. That is the usual "
            "reading of its keys, and none of "
            f"{len(readings) - 1} others plays clearly better. To be certain, {remedy}."
        )
        return usual.policy
    other_chains = passes.chains(first, *possible_sizes(spec))[1:]
    if (
        any(was_trained(first[name]) for name in norms(first))
        or any(chain.cost < passes.UNUSED_LAYER for chain in other_chains)
        or words_of(usual.layers)[0] in WIRINGS
    ):
        raise WeightsError(
            f"{label} is ambiguous, and no reading of it plays {spec.name} much better than "
            f"random. Read the actor's forward() and {remedy}."
        )
    logger.warning(
        f"Assuming that {label} is {usual.layers}. No reading of it plays {spec.name} much better "
        f"than random. If it should, this score is wrong: {remedy}."
    )
    return usual.policy


def settled(readings: list[Reading], game: Game, label: str, remedy: str) -> NetworkPolicy:
    """Of a known forward pass, whose inputs may still be wired in two ways."""
    if len(readings) > 1:
        usual_reading(readings, game, label, remedy)
        logger.warning(f"Reading {label} as {readings[0].layers}, which is the usual wiring.")
    return readings[0].policy
