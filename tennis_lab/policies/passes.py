"""The forward passes that a state dict could have had, and how usual each one is.

A pass is a tuple of the words that `layers` takes. Its cost is a rough count of surprise: the
course's own actor, with ReLU and a last tanh, costs 0.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tennis_lab.errors import WeightsError, suggestion
from tennis_lab.policies.layers import ACTIVATIONS, Layer, weighted_layer
from tennis_lab.policies.state_dicts import Modules, has_statistics, linear, norms, was_trained

ACTIVATION_COSTS = {"relu": 0, "leaky_relu": 1.5, "elu": 3, "tanh": 3, "selu": 3.5}
ACTIVATION_COSTS |= {"leaky_relu:0.1": 3.5, "leaky_relu:0.2": 3.5, "silu": 4.5, "gelu": 4.5}
UNUSED_LAYER, UNUSED_NORM, OTHER_STREAM, NO_TANH, AGAINST_STATISTICS, MIXED = 2.5, 3, 4, 3, 7, 4
MOST_CHAINS, MOST_PLACEMENTS, MOST_SEARCHED = 4, 24, 5000
VALUE = re.compile(r"val|(\b|_)v(\b|_|\d|f)|\dv\b|std|sigma|var(\b|_|i)|log(?!it)", re.IGNORECASE)
ACTION = re.compile(r"adv|act|policy|(\b|_)(pi|mu|a)(\b|_|\d)|mean", re.IGNORECASE)
SLOPE = re.compile(r"leaky_relu[:=(]([^)]*)\)?", re.IGNORECASE)
# Words that say what an actor is fed, where that is not its own observation, and their costs.
WIRINGS = {"newest_frame": 0, "oldest_frame": 1, "both": 0, "own_first": 1}


class Pass(NamedTuple):
    words: tuple[str, ...]
    cost: float = 0


def words_of(layers: str | None) -> list[str]:
    return re.findall(r"[^,\s]+", layers or "")


def matches(name: str, modules: Modules) -> list[str]:
    """The modules of this name. A prefix, such as DataParallel's "module.", may be left out."""
    usable = [*linear(modules), *norms(modules)]
    return [name] if name in usable else [each for each in usable if each.endswith(f".{name}")]


def is_activation(word: str) -> bool:
    return word.lower() in ACTIVATIONS or bool(SLOPE.fullmatch(word))


def _layer(word: str, modules: Modules, label: str) -> Layer:
    if len(found := matches(word, modules)) == 1:
        return weighted_layer(modules[found[0]])
    if slope := SLOPE.fullmatch(word):
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d+)?", slope[1]):
            raise WeightsError(f"Write the slope as in leaky_relu:0.1, not {word!r}.")
        return Layer("leaky_relu", slope=float(slope[1]))
    if is_activation(word):
        return Layer(word.lower())
    usable = [*linear(modules), *norms(modules)]
    raise WeightsError(
        f"{label} has no layer {word!r}. Its layers are {', '.join(usable)}, and the "
        f"activations are {', '.join(ACTIVATIONS)}. {suggestion(word, [*usable, *ACTIVATIONS])}"
    )


def layers_for(words: Sequence[str], modules: Modules, label: str) -> list[Layer]:
    """The pass as layers, refused unless their sizes chain."""
    layers = [_layer(word, modules, label) for word in words]
    weighted = [(word, x.weight) for word, x in zip(words, layers, strict=True) if x.shape]
    if not any(weight.ndim == 2 for _, weight in weighted):
        raise WeightsError(f"These layers do not fit {label}: they include no linear layer.")
    for (before, gives), (after, takes) in itertools.pairwise(weighted):
        if gives.shape[0] != takes.shape[-1]:
            raise WeightsError(
                f"These layers do not fit {label}: {before} gives {gives.shape[0]} numbers and "
                f"{after} takes {takes.shape[-1]}."
            )
    return layers


def _paths(shapes: dict[str, tuple[int, int]], path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Every way to go on from here. Layers of one shape keep their stored order."""
    yield path
    order = list(shapes)
    for name, shape in shapes.items():
        later = all(order.index(x) < order.index(name) for x in path if shapes[x] == shape)
        if later and shape[0] == shapes[path[-1]][1]:
            yield from _paths(shapes, (*path, name))


def chains(modules: Modules, inputs: Collection[int], outputs: Collection[int]) -> list[Pass]:
    """The likeliest rows of linear layers from an observation to an action, best first."""
    shapes, found = linear(modules), []
    other = {name for name in shapes if VALUE.search(name) and not ACTION.search(name)}
    other |= {name for name in shapes if re.search("std|sigma", name, re.IGNORECASE)}
    other = other if len(other) < len(shapes) else set()
    paths = (
        x for name, shape in shapes.items() if shape[0] in inputs for x in _paths(shapes, (name,))
    )
    for path in itertools.islice(paths, MOST_SEARCHED):
        if shapes[path[-1]][1] in outputs:
            unused = shapes.keys() - other - set(path)
            # Of a plain head and an advantage stream, the stream was added to be used.
            named = sum(bool(ACTION.search(name)) for name in path)
            cost = UNUSED_LAYER * len(unused) + OTHER_STREAM * len(other & set(path)) - 0.3 * named
            # fc2 and fc2_advantage stand side by side, and not in a row.
            cost += OTHER_STREAM * sum(y.startswith(f"{x}_") for x, y in itertools.pairwise(path))
            found.append(Pass(path, cost))
    # A hidden layer may be as wide as an observation, but what follows it is not the whole actor.
    tails = {x.words[start:] for x in found for start in range(1, len(x.words))}
    found = sorted((x for x in found if x.words not in tails), key=lambda each: each.cost)
    return [Pass(x.words, x.cost - found[0].cost) for x in found[:MOST_CHAINS]]


def _placements(modules: Modules, chain: Sequence[str]) -> list[Pass]:
    """Where each norm in use could stand. A * marks each hidden activation."""
    shapes = linear(modules)
    slots = [("input", shapes[chain[0]][0])]
    slots += [(side, shapes[x][1]) for x in chain for side in ("before", "after")]
    used = {k: width for k, width in norms(modules).items() if was_trained(modules[k])}
    choices = [[i for i, slot in enumerate(slots) if slot[1] == x] + [-1] for x in used.values()]
    found = []
    for places in itertools.islice(itertools.product(*choices), MOST_SEARCHED):
        placed = {at: name for name, at in zip(used, places, strict=True) if at >= 0}
        alike = [[at for at in placed if slots[at][1] == width] for width in set(used.values())]
        if len(placed) < sum(at >= 0 for at in places) or any(x != sorted(x) for x in alike):
            continue
        sides = [slots[at][0] for at in placed if at]
        depths = [(at + 1) // 2 for at in placed]
        cost = UNUSED_NORM * sum(
            at < 0 and len(x) > 1 for at, x in zip(places, choices, strict=True)
        )
        cost_of_mixing = (len(set(sides)) > 1) + 3 * (len(depths) - len(set(depths)))
        # Authors number a norm like the layer that it follows, as in fc1 and bn1.
        misnumbered = sum(
            re.findall(r"\d+", name)[-1:] != re.findall(r"\d+", chain[(at - 1) // 2])[-1:]
            for at, name in placed.items()
            if at
        )
        words = [placed.get(0)]
        for depth, name in enumerate(chain):
            # The last layer has an activation only where a norm follows that.
            hidden = depth < len(chain) - 1 or 2 * depth + 2 in placed
            words += [name, placed.get(2 * depth + 1), *["*", placed.get(2 * depth + 2)] * hidden]
        total = cost + cost_of_mixing + 0.5 * misnumbered + 0.3 * ("after" in sides)
        found.append(Pass(tuple(filter(None, words)), total))
    return sorted(found, key=lambda each: each.cost)[:MOST_PLACEMENTS]


def _against_statistics(words: Sequence[str], modules: Modules) -> int:
    """What has passed a ReLU has no negative mean, and almost anything else has some."""
    count = 0
    for before, word in itertools.pairwise(words):
        if has_statistics(own := modules.get(word, {})) and len(own["running_mean"]) > 8:
            nonnegative = bool(own["running_mean"].min() >= 0)
            count += nonnegative != (before == "relu") and not (nonnegative and "leaky" in before)
    return count


def _has_dead_units(modules: Modules, chain: Sequence[str]) -> bool:
    """A ReLU that never fires gets no gradient, so its outgoing weights stay small."""
    sizes = (np.linalg.norm(modules[name]["weight"], axis=0) for name in chain[1:])
    return any(len(x) >= 32 and np.quantile(x, 0.05) < 0.1 * np.quantile(x, 0.9) for x in sizes)


def passes(
    modules: Modules, inputs: Collection[int], outputs: Collection[int], discrete: bool
) -> list[Pass]:
    """Every plausible pass with one kind of hidden activation, the most usual first."""
    # Tanh would flatten a Q-network's large values into ties.
    endings: dict[tuple[str, ...], float] = {(): 0} if discrete else {("tanh",): 0, (): NO_TANH}
    found: dict[tuple[str, ...], float] = {}
    for chain in chains(modules, inputs, outputs):
        doubt = AGAINST_STATISTICS * _has_dead_units(modules, chain.words)
        options = _placements(modules, chain.words), ACTIVATION_COSTS, endings
        for placed, activation, ending in itertools.product(*options):
            words = (*(activation if x == "*" else x for x in placed.words), *ending)
            cost = chain.cost + placed.cost + ACTIVATION_COSTS[activation] + endings[ending]
            cost += doubt * (activation != "relu")
            found.setdefault(words, cost + AGAINST_STATISTICS * _against_statistics(words, modules))
    return sorted((Pass(*each) for each in found.items()), key=lambda each: each.cost)


def one_activation_changed(original: Pass, modules: Modules) -> list[Pass]:
    """Some authors mix activations, or leave one out."""
    words = original.words
    last = max(place for place, word in enumerate(words) if word in linear(modules))
    changed = [
        (*words[:place], *other, *words[place + 1 :])
        for place, word in enumerate(words[:last])
        if word not in modules
        for other in ((), ("relu",), ("leaky_relu",), ("tanh",))
        if other != (word,)
    ]
    return [Pass(each, original.cost + MIXED) for each in changed]
