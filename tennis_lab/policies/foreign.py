"""Other people's checkpoints: finding their actors, and working out the forward pass."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.registry import EnvSource, spec_of
from tennis_lab.errors import WeightsError, argument
from tennis_lab.policies import passes
from tennis_lab.policies.layers import Array, Layer, sizes
from tennis_lab.policies.passes import Pass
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
from tennis_lab.policies.trials import LONG, Reading, Trials, standard_error, winner

logger = logging.getLogger("tennis_lab")
COURSE_GAMES = ("tennis", "banana", "reacher")
MOST_READINGS, TENNIS_FRAME = 80, 8
COST_OF_MISMATCH = 5  # For each factor of e by which a reading fits the running statistics worse.


@dataclass(frozen=True)
class Actors:
    """The state dicts that one file has for playing a game."""

    path: Path
    networks: dict[str, Modules]
    game: EnvSource

    @property
    def shapes(self) -> list[Any]:
        """Files of one author agree in these, and share a forward pass."""
        return [(linear(own), norms(own)) for own in self.networks.values()][:1]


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
    inputs, outputs = sizes(passes.layers_for(words, modules, ""))
    return inputs in possible_sizes(spec)[0] and outputs in possible_sizes(spec)[1]


def _has_all(modules: Modules, words: Sequence[str]) -> bool:
    return all(len(passes.matches(x, modules)) == 1 or passes.is_activation(x) for x in words)


def _misfit(path: Path, networks: dict[str, Modules], env: EnvSource | None) -> WeightsError:
    where = next((x for x in networks if is_played(x)), next(iter(networks)))
    shapes = list(linear(networks[where]).values())
    inputs, outputs = shapes[0][0], shapes[-1][1]
    specs = [spec_of(game) for game in ([env] if env else COURSE_GAMES)]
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
            f"class: {argument('model', 'model.py:Actor')}"
        )
    needs = [f"{x.name} needs {x.observation_sizes[0]} to {x.action_sizes[0]}" for x in specs]
    return WeightsError(
        f"{path} is for another game: it maps {inputs} inputs to {outputs} outputs, and "
        f"{', '.join(needs)}. Name its game with {argument('env')}."
    )


def words_of(layers: str | None) -> list[str]:
    return re.findall(r"[^,\s]+", layers or "")


def actors_in(content: Any, path: Path, env: EnvSource | None, layers: str | None) -> Actors:
    """Without `env`, the game is the one of the course's that the sizes fit."""
    words = words_of(layers)
    if not (networks := networks_in(content)):
        raise WeightsError(f"{path} holds no state dict with a linear layer.")
    if words:
        named = {k: x for k, x in networks.items() if _has_all(x, words)}
        whole = {k: x for k, x in networks_in(content, True).items() if _has_all(x, words)}
        networks = named or whole or {k: x for k, x in networks.items() if is_played(k)} or networks
        passes.layers_for(words, next(iter(networks.values())), str(path))
        networks = {k: x for k, x in networks.items() if _chains_up(words, x)}
    for game in [env] if env else COURSE_GAMES:
        spec = spec_of(game)
        if fitting := {k: x for k, x in networks.items() if _fits(x, spec, words)}:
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


def wirings(actors: list[list[Layer]], spec: EnvSpec) -> Iterator[Reading]:
    """The ways to connect actors to a game, where their sizes are not simply an agent's."""
    observed, actions = spec.observation_sizes[0], spec.action_sizes[0]
    inputs, outputs = sizes(actors[0])
    if inputs in spec.observation_sizes or len(spec.agents) != 2:
        ways: dict[str, list[list[Layer]]] = {"": [[]] * len(actors)}
    elif inputs == TENNIS_FRAME:
        ways = {
            f" on the {age} frame": [[_picking(columns, observed)]] * len(actors)
            for age, columns in (("newest", slice(-inputs, None)), ("oldest", slice(inputs)))
        }
    else:
        actors, swap = (
            actors * (2 // len(actors)),
            _picking(np.roll(range(inputs), observed), inputs),
        )
        ways = {
            " on both observations, A's first": [[], []],
            " on both observations, its own first": [[], [swap]],
        }
    for label, firsts in ways.items():
        wired = [[*first, *actor] for first, actor in zip(firsts, actors, strict=True)]
        if outputs not in spec.action_sizes:
            for_both = inputs == 2 * observed and not firsts[1] and actors[0] is actors[1]
            halves = [slice(actions), slice(actions, None) if for_both else slice(actions)]
            wired = [[*x, _picking(half, outputs)] for x, half in zip(wired, halves, strict=False)]
        cost = "own first" in label or "oldest" in label
        yield Reading(label, NetworkPolicy(wired, discrete=spec.discrete), cost)


def _mismatch(words: Sequence[str], modules: Modules, actor: list[Layer], inputs: Array) -> float:
    """How far what reaches each batch norm in play is from what reached it in training."""
    gaps, x = [], inputs
    first = next(place for place, layer in enumerate(actor) if not _is_wiring(layer))
    for word, layer in zip([""] * first + list(words), actor, strict=False):
        if has_statistics(own := modules.get(word, {})) and word != words[0]:
            variance = own["running_var"] + 0.05 * own["running_var"].mean() + 1e-12
            gaps.append(np.mean((x.mean(axis=0) - own["running_mean"]) ** 2 / variance))
        x = layer(x)
    return float(np.mean(gaps)) if gaps else np.nan


def _is_wiring(layer: Layer) -> bool:
    return layer.kind == "linear" and bool(np.isin(layer.weight, (0, 1)).all())


class _Search:
    """Finds one forward pass for all these networks."""

    def __init__(self, networks: list[Modules], label: str, game: EnvSource) -> None:
        self.networks, self.label, self.trials = networks, label, Trials(game)
        self.passes: dict[Reading, Pass] = {}
        self.best_fit: Reading | None = None

    def _prefixed(self, words: Sequence[str], modules: Modules) -> list[str]:
        """The pass in the names of another network of the same shape."""
        names = dict(zip(self.networks[0], modules, strict=False))
        return [word if word in modules else names.get(word, word) for word in words]

    def readings(self, candidates: Sequence[Pass]) -> list[Reading]:
        found = []
        for each in candidates:
            actors = [
                passes.layers_for(self._prefixed(each.words, own), own, self.label)
                for own in self.networks
            ]
            for reading in wirings(actors, self.trials.spec):
                reading.label, reading.cost = (
                    ",".join(each.words) + reading.label,
                    reading.cost + each.cost,
                )
                self.passes[reading] = each
                found.append(reading)
        return sorted(found, key=lambda reading: reading.cost)[:MOST_READINGS]

    def weigh_statistics(self, finalists: list[Reading]) -> None:
        """On what the best player sees, since training's batches came from such play."""
        best = max(finalists, key=lambda each: each.score).policy
        self.trials.play(best, (32, 200))
        observations = np.concatenate(self.trials.observations)
        gaps = {
            x: _mismatch(
                self.passes[x].words,
                self.networks[0],
                x.policy.actor(0),
                x.policy.inputs_of(0, observations),
            )
            for x in finalists
        }
        if known := {reading: gap for reading, gap in gaps.items() if np.isfinite(gap) and gap > 0}:
            self.best_fit = min(known, key=lambda reading: known[reading])
            for reading, gap in known.items():
                reading.cost += COST_OF_MISMATCH * float(np.log(gap / known[self.best_fit]))


def chosen_reading(
    readings: list[Reading], trials: Trials, label: str, search: _Search | None = None
) -> tuple[Reading, bool]:
    """The reading to play, and whether it plays better than random. It says why it was chosen."""
    chance = trials.blind_play(LONG)
    finalists = trials.shortlist(readings)
    for each in finalists:
        each.returns = trials.play(each.policy, LONG)
    chosen = winner(finalists)
    if search and chosen.score < (trials.spec.solved_at or -np.inf):
        mixed = passes.one_activation_changed(search.passes[chosen], search.networks[0])
        for each in trials.shortlist(search.readings(mixed)):
            each.returns = trials.play(each.policy, LONG)
            finalists.append(each)
    if search and any(map(has_statistics, search.networks[0].values())):
        search.weigh_statistics(finalists)
    chosen = winner(finalists)
    gain = chosen.score - float(chance.mean())
    goal = abs((trials.spec.solved_at or 0) - float(chance.mean()))
    if gain <= max(4 * standard_error(chosen.returns, chance), 0.1 * goal):
        return min(finalists, key=lambda each: each.cost), False
    rivals = sorted((x for x in finalists if x is not chosen), key=lambda each: -each.score)
    close = [x for x in rivals if x.score > chosen.score - 0.1 * gain]
    fit = " It also fits the batch norms' running statistics best." * (
        getattr(search, "best_fit", None) is chosen
    )
    others = "; ".join(f"{x.label} scored {x.score:.2f}" for x in close[:3])
    verdict = (
        f"Close, but less usual: {others}."
        if close
        else f"The next best scored {rivals[0].score:.2f}."
        if rivals
        else ""
    )
    logger.warning(
        f"Reading {label} as {chosen.label}. We played {len(readings)} readings of it at "
        f"{trials.spec.name}, on seeds of our own, and this one got {chosen.score:.2f}.{fit} "
        f"{verdict}"
    )
    return chosen, True


def _has_rival_chain(modules: Modules, spec: EnvSpec) -> bool:
    """Whether another row of layers is as likely as the first, which only play could settle."""
    return any(
        x.cost < passes.UNUSED_LAYER for x in passes.chains(modules, *possible_sizes(spec))[1:]
    )


def foreign_policy(files: Sequence[Actors], layers: str | None) -> NetworkPolicy:
    """The actors of these files in order. They are played together, so share one forward pass."""
    networks = [own for file in files for own in file.networks.values()]
    label, game = " and ".join(file.path.name for file in files), files[0].game
    for file in files:
        if not all(
            np.isfinite(x).all()
            for own in file.networks.values()
            for each in own.values()
            for x in each.values()
        ):
            raise WeightsError(f"{file.path} holds NaN or infinite weights: its training diverged.")
        if len(file.networks) > 1:
            logger.warning(
                f"Taking the agents in {file.path.name} in this order: {', '.join(file.networks)}"
            )
    search = _Search(networks, label, game)
    spec = search.trials.spec
    if len(networks) not in (1, len(spec.agents)):
        raise WeightsError(
            f"There are {len(networks)} actors in {label}, "
            f"for {spec.name}'s {len(spec.agents)} agents."
        )
    if words := words_of(layers):
        readings = search.readings([Pass(tuple(words))])
        return (
            readings[0] if len(readings) == 1 else chosen_reading(readings, search.trials, label)[0]
        ).policy
    candidates = passes.passes(networks[0], *possible_sizes(spec), spec.discrete)
    chosen, plays = chosen_reading(
        search.readings(candidates[:MOST_READINGS]), search.trials, label, search
    )
    if not plays:
        remedy = f"state its forward pass with {argument('layers')}, "
        remedy += f"or give {argument('model', 'model.py:Actor')}"
        words = list(search.passes[chosen].words)
        in_use = any(was_trained(networks[0][name]) for name in norms(networks[0]))
        if in_use or chosen.label != ",".join(words) or _has_rival_chain(networks[0], spec):
            raise WeightsError(
                f"{label} is ambiguous, and no reading of it plays {spec.name} much better than "
                f"random. Read the actor's forward() and {remedy}."
            )
        logger.warning(
            f"Assuming that {label} is {chosen.label}. No reading of it plays {spec.name} much "
            f"better than random. If it should, this score is wrong: {remedy}."
        )
    return chosen.policy
