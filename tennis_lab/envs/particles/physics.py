"""Discs on a plane, and what each game's agents observe and earn. docs/games.md has the rules.

Agents come first among the bodies, and landmarks after them.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from tennis_lab.compiling import jit
from tennis_lab.envs.randomness import uniform

Array = NDArray[Any]
COMMUNICATION, NAVIGATION, DECEPTION, PREDATOR_PREY = range(4)
SPEAKER, LISTENER, ADVERSARY, PREY = 0, 1, 0, 3
TICK, DAMPING, STIFFNESS, SOFTNESS = 0.1, 0.75, 100.0, 1e-3
MOST_BODIES, WORDS = 6, 3

BODY = np.dtype([(x, np.float64) for x in ("radius", "solid", "strength", "top_speed", "reach")])
WORLD = np.dtype(
    [
        ("places", np.float64, (MOST_BODIES, 2)),
        ("velocities", np.float64, (MOST_BODIES, 2)),
        ("message", np.float64, (WORDS,)),
        ("touches", np.float64),  # So far in this episode.
        ("goal", np.int64),
        ("random", np.uint64),
    ]
)


@jit
def reset(worlds: Array, bodies: Array, agents: int) -> None:
    for world in worlds:
        for body in range(len(bodies)):
            for axis in range(2):
                world.places[body, axis] = bodies[body].reach * (2 * uniform(world) - 1)
        world.velocities[:] = 0
        world.message[:] = 0
        world.touches, world.goal = 0, int((len(bodies) - agents) * uniform(world))


@register_jitable(forceinline=True)
def _distance(places: Array, first: int, second: int) -> float:
    across, up = places[first, 0] - places[second, 0], places[first, 1] - places[second, 1]
    return math.sqrt(across * across + up * up)


@register_jitable(forceinline=True)
def _push_apart(places: Array, bodies: Array, agents: int, forces: Array) -> None:
    for first in range(agents):
        for second in range(first + 1, len(bodies) if bodies[first].solid else 0):
            distance = _distance(places, first, second)
            depth = (bodies[first].radius + bodies[second].radius - distance) / SOFTNESS
            if bodies[second].solid and depth > -40 and distance > 0:  # Further off, it is 1e-18.
                softplus = max(depth, 0) + math.log1p(math.exp(-abs(depth)))
                push = STIFFNESS * SOFTNESS * softplus / distance
                for axis in range(2):
                    force = push * (places[first, axis] - places[second, axis])
                    forces[first, axis] += force
                    forces[second, axis] -= force


@register_jitable(forceinline=True)
def _nearest(places: Array, first_agent: int, agents: int, landmark: int) -> float:
    nearest = np.inf
    for agent in range(first_agent, agents):
        nearest = min(nearest, _distance(places, agent, landmark))
    return nearest


@register_jitable(forceinline=True)
def _touch(places: Array, bodies: Array, first: int, second: int) -> bool:
    return _distance(places, first, second) < bodies[first].radius + bodies[second].radius


@register_jitable(forceinline=True)
def _cost_of_straying(size: float) -> float:
    return max(10 * (size - 0.9), 0) if size < 1 else min(math.exp(2 * size - 2), 10)


@register_jitable(forceinline=True)
def _reward(world: Any, places: Array, rules: int, bodies: Array, rewards: Array) -> None:
    """Where a reward is shared, the paper's code gives each agent the sum of everyone's."""
    agents, touches = len(rewards), 0
    goal = agents + world.goal
    if rules == COMMUNICATION:
        rewards[:] = -agents * _distance(places, LISTENER, goal) ** 2
    elif rules == NAVIGATION:
        gaps = 0.0
        for first in range(agents):
            gaps += _nearest(places, 0, agents, agents + first)
            for second in range(first):
                touches += _touch(places, bodies, first, second)
        rewards[:] = -agents * (gaps + 1) - 2 * touches  # Each agent also touches itself.
    elif rules == DECEPTION:
        missed_by = _distance(places, ADVERSARY, goal)
        rewards[:] = missed_by - _nearest(places, ADVERSARY + 1, agents, goal)
        rewards[ADVERSARY] = -(missed_by**2)
    else:
        for predator in range(PREY):
            touches += _touch(places, bodies, predator, PREY)
        rewards[:] = 10 * touches
        straying = _cost_of_straying(abs(places[PREY, 0])) + _cost_of_straying(abs(places[PREY, 1]))
        rewards[PREY] = -10 * touches - straying
    world.touches += touches


@jit
def step(worlds: Array, rules: int, bodies: Array, actions: Array) -> Array:
    """Play the actions, each number held to [0, 1], and return the rewards."""
    actions = np.minimum(np.maximum(actions, np.float32(0)), np.float32(1))
    agents = actions.shape[1]
    rewards, forces = np.empty((len(worlds), agents), np.float32), np.zeros((MOST_BODIES, 2))
    for copy in range(len(worlds)):
        world = worlds[copy]
        places, velocities = world.places, world.velocities
        for agent in range(agents):
            for axis in range(2):
                push = actions[copy, agent, 1 + 2 * axis] - actions[copy, agent, 2 + 2 * axis]
                forces[agent, axis] = bodies[agent].strength * push
        _push_apart(places, bodies, agents, forces)
        for agent in range(agents):
            across = DAMPING * velocities[agent, 0] + TICK * forces[agent, 0]
            up = DAMPING * velocities[agent, 1] + TICK * forces[agent, 1]
            if across * across + up * up > bodies[agent].top_speed ** 2:
                share = bodies[agent].top_speed / math.sqrt(across * across + up * up)
                across, up = share * across, share * up
            velocities[agent, 0], velocities[agent, 1] = across, up
            places[agent, 0] += TICK * across
            places[agent, 1] += TICK * up
        for word in range(WORDS if rules == COMMUNICATION else 0):
            world.message[word] = actions[copy, SPEAKER, word]
        _reward(world, places, rules, bodies, rewards[copy])
    return rewards


@register_jitable(forceinline=True)
def _note(row: Array, column: int, pairs: Array, body: int) -> int:
    row[column], row[column + 1] = pairs[body, 0], pairs[body, 1]
    return column + 2


@register_jitable(forceinline=True)
def _note_offset(row: Array, column: int, places: Array, body: int, observer: int) -> int:
    for axis in range(2):
        row[column + axis] = places[body, axis] - places[observer, axis]
    return column + 2


@jit
def observe(worlds: Array, rules: int, bodies: Array, agents: int, width: int) -> Array:
    observations = np.zeros((len(worlds), agents, width), np.float32)
    for copy in range(len(worlds)):
        world = worlds[copy]
        places, velocities = world.places, world.velocities
        for agent in range(agents):
            row, column = observations[copy, agent], 0
            if rules == COMMUNICATION and agent == SPEAKER:
                for word in range(WORDS):  # The goal's colour.
                    row[word] = 0.65 if word == world.goal else 0.15
                continue
            if rules != DECEPTION:
                column = _note(row, column, velocities, agent)
            if rules in (NAVIGATION, PREDATOR_PREY):
                column = _note(row, column, places, agent)
            if rules == DECEPTION and agent != ADVERSARY:
                column = _note_offset(row, column, places, agents + world.goal, agent)
            for landmark in range(agents, len(bodies)):
                column = _note_offset(row, column, places, landmark, agent)
            if rules == COMMUNICATION:
                for word in range(WORDS):
                    row[column + word] = world.message[word]
                continue
            for other in range(agents):
                if other != agent:
                    column = _note_offset(row, column, places, other, agent)
            if rules == PREDATOR_PREY and agent != PREY:
                _note(row, column, velocities, PREY)
    return observations
