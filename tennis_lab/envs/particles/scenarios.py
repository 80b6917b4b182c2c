"""Who is in each game, and what is reported of an episode beside its rewards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tennis_lab.envs.particles import physics

Numbers = NDArray[np.float64]
MOVES = 5  # Stay, right, left, up and down.
# The paper does not give its radius for success, and a share depends much on it.
RADII = (0.1, 0.2, 0.3, 0.4)


class Body(NamedTuple):
    """A disc. A landmark has no name, and neither observes nor acts."""

    name: str = ""
    observation_size: int = 0
    action_size: int = MOVES
    radius: float = 0.08
    solid: bool = False
    strength: float = 0.0
    top_speed: float = np.inf
    reach: float = 1.0  # It starts no further than this from either axis.


class Scenario(NamedTuple):
    rules: int
    agents: tuple[Body, ...]
    landmarks: tuple[Body, ...]
    # From distances (copy, agent, landmark), each copy's goal, and its touches so far.
    metrics: Callable[[Numbers, NDArray[Any], Numbers], dict[str, Any]]
    recipe: str
    has_goal: bool = False
    competitive: bool = False


def _closeness(prefix: str, distances: Numbers) -> dict[str, Any]:
    """Of one distance in each copy, or the mean over several."""
    each = distances.reshape(len(distances), -1)
    shares = {f"{prefix}within_{radius}": (each < radius).mean(1) for radius in RADII}
    return {f"{prefix}distance": each.mean(1)} | shares


def _communication(distances: Numbers, goals: NDArray[Any], _: Numbers) -> dict[str, Any]:
    return _closeness("", distances[np.arange(len(goals)), 1, goals])


def _navigation(distances: Numbers, _: NDArray[Any], touches: Numbers) -> dict[str, Any]:
    return _closeness("", distances.min(axis=1)) | {"collisions": touches.copy()}


def _deception(distances: Numbers, goals: NDArray[Any], _: Numbers) -> dict[str, Any]:
    to_goal, to_decoy = (distances[np.arange(len(goals)), :, x] for x in (goals, 1 - goals))
    return (
        _closeness("agents_", to_goal[:, 1:].min(axis=1))
        | _closeness("adversary_", to_goal[:, 0])
        | {"agents_decoy_distance": to_decoy[:, 1:].min(axis=1)}
        | {"adversary_nearer_goal": to_goal[:, 0] < to_decoy[:, 0]}
    )


def _predator_prey(_: Numbers, __: NDArray[Any], touches: Numbers) -> dict[str, Any]:
    return {"touches": touches.copy()}


SCENARIOS = {
    "simple_speaker_listener": Scenario(
        physics.COMMUNICATION,
        (Body("speaker_0", 3, 3, 0.075), Body("listener_0", 11, radius=0.075, strength=5)),
        (Body(radius=0.04),) * 3,
        _communication,
        "speaker-listener",
        has_goal=True,
    ),
    "simple_spread": Scenario(
        physics.NAVIGATION,
        tuple(Body(f"agent_{i}", 18, radius=0.15, solid=True, strength=5) for i in range(3)),
        (Body(radius=0.05),) * 3,
        _navigation,
        "spread",
    ),
    "simple_adversary": Scenario(
        physics.DECEPTION,
        tuple(
            Body(name, size, radius=0.15, strength=5)
            for name, size in (("adversary_0", 8), ("agent_0", 10), ("agent_1", 10))
        ),
        (Body(),) * 2,
        _deception,
        "adversary",
        has_goal=True,
        competitive=True,
    ),
    "simple_tag": Scenario(
        physics.PREDATOR_PREY,
        (
            *(Body(f"adversary_{i}", 16, MOVES, 0.075, True, 3, top_speed=1) for i in range(3)),
            Body("agent_0", 14, MOVES, 0.05, True, 4, top_speed=1.3),
        ),
        (Body(radius=0.2, solid=True, reach=0.9),) * 2,
        _predator_prey,
        "tag",
        competitive=True,
    ),
}
