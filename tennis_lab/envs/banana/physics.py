"""Banana's flat game, compiled. docs/games.md gives the rules in words.

The floor is the x-z plane. Yaw is in degrees, clockwise from +z, so a body faces (sin, cos) and has
(cos, -sin) on its right.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tennis_lab.compiling import jit
from tennis_lab.envs.randomness import uniform

Array = NDArray[Any]
Record = Any

TICK, TICKS_PER_STEP = 0.02, 5
WALL, SPAWN_LIMIT = 49.5, 45.0
YELLOW_COUNT, BANANA_COUNT = 30, 60  # The yellow ones come first.
AGENT_HALF, BANANA_HALF_WIDTH, BANANA_HALF_LENGTH, TOUCH = 0.5, 0.543, 1.4505, 0.02
BANANA_RADIUS = float(np.hypot(BANANA_HALF_WIDTH, BANANA_HALF_LENGTH))
FORWARD, BACKWARD, LEFT, RIGHT = range(4)
TURN, PUSH, BRAKE_SPEED, BRAKE, DRAG, FRICTION = 6.0, 2.0, 5.0, 0.85, 0.99, 1.2
FLOOR_FRICTION = FRICTION * 9.81 * TICK * DRAG

BEARINGS = (70.0, 0.0, -70.0, 45.0, -45.0, 20.0, -20.0)
RAY_RIGHT, RAY_AHEAD = np.sin(np.radians(BEARINGS)), np.cos(np.radians(BEARINGS))
RAY_LENGTH, RAY_RADIUS = 50.0, 0.5
SEES_YELLOW, SEES_WALL, SEES_BLUE, SEES_NOTHING, DISTANCE = range(5)  # The numbers of one ray.
OBSERVATION_SIZE = 5 * len(BEARINGS) + 2
# No agent needs to turn this many steps on end, which is a full circle, to face anything.
LOOP_STEPS = 12

ARENA = np.dtype(
    [
        *((name, "f8") for name in ("x", "z", "yaw", "vx", "vz")),
        *((f"banana_{name}", "f8", (BANANA_COUNT,)) for name in ("x", "z", "sin", "cos")),
        ("random", "u8"),
        *((name, "i8") for name in ("steps", "yellow", "blue", "turns", "looping")),
    ],
    align=True,
)


@jit
def _anywhere(arena: Record) -> float:
    return SPAWN_LIMIT * (2 * uniform(arena) - 1)


@jit
def _lay_out(arena: Record) -> None:
    for banana in range(BANANA_COUNT):
        arena.banana_x[banana], arena.banana_z[banana] = _anywhere(arena), _anywhere(arena)
        angle = 2 * np.pi * uniform(arena)
        arena.banana_sin[banana], arena.banana_cos[banana] = np.sin(angle), np.cos(angle)
    arena.x, arena.z, arena.yaw = _anywhere(arena), _anywhere(arena), int(360 * uniform(arena))
    arena.vx = arena.vz = 0.0
    arena.steps = arena.yellow = arena.blue = arena.turns = arena.looping = 0


@jit
def _contact(arena: Record, banana: int, sin: float, cos: float) -> tuple[float, float, float]:
    """The widest gap along the two boxes' axes, and that axis, pointing at the banana."""
    dx, dz = arena.banana_x[banana] - arena.x, arena.banana_z[banana] - arena.z
    its_sin, its_cos = arena.banana_sin[banana], arena.banana_cos[banana]
    widest, normal_x, normal_z = -np.inf, 0.0, 0.0
    for x, z in ((sin, cos), (cos, -sin), (its_sin, its_cos), (its_cos, -its_sin)):
        reach = AGENT_HALF * (abs(x * sin + z * cos) + abs(x * cos - z * sin))
        reach += BANANA_HALF_LENGTH * abs(x * its_sin + z * its_cos)
        reach += BANANA_HALF_WIDTH * abs(x * its_cos - z * its_sin)
        apart = x * dx + z * dz
        if abs(apart) - reach > widest:
            side = 1.0 if apart >= 0 else -1.0
            widest, normal_x, normal_z = abs(apart) - reach, side * x, side * z
    return widest, normal_x, normal_z


@jit
def _eat(arena: Record, banana: int, normal_x: float, normal_z: float) -> None:
    """An inelastic hit on a body of half the agent's mass, which then reappears elsewhere."""
    closing = arena.vx * normal_x + arena.vz * normal_z
    if closing > 0:
        sideways = arena.vx * normal_z - arena.vz * normal_x
        rubbed = np.sign(sideways) * min(abs(sideways) / 3, 0.4 * closing)
        arena.vx -= closing / 3 * normal_x + rubbed * normal_z
        arena.vz -= closing / 3 * normal_z - rubbed * normal_x
    arena.banana_x[banana], arena.banana_z[banana] = _anywhere(arena), _anywhere(arena)
    if banana < YELLOW_COUNT:
        arena.yellow += 1
    else:
        arena.blue += 1


@jit
def _against_wall(place: float, speed: float, along: float, limit: float) -> tuple[float, float]:
    """The speeds towards a wall and along it, after any part of the next move that it stops."""
    room = max(limit - np.sign(speed) * place, 0.0) / TICK
    cancelled = max(abs(speed) - room, 0.0)
    rubbed = min(FRICTION * cancelled, abs(along))
    return speed - np.sign(speed) * cancelled, along - np.sign(along) * rubbed


@jit
def _drive(arena: Record, action: int, sin: float, cos: float) -> None:
    keep = BRAKE if arena.vx**2 + arena.vz**2 > BRAKE_SPEED**2 else 1.0
    push = PUSH if action == FORWARD else -PUSH if action == BACKWARD else 0.0
    vx, vz = DRAG * (keep * arena.vx + push * sin), DRAG * (keep * arena.vz + push * cos)
    speed = np.sqrt(vx * vx + vz * vz)
    left = 1 - FLOOR_FRICTION / speed if speed > FLOOR_FRICTION else 0.0
    arena.vx, arena.vz = left * vx, left * vz


@jit
def _play(arena: Record, action: int, near: Array) -> None:
    # Only these bananas can be reached within the step, even at full thrust throughout.
    top_speed = np.sqrt(arena.vx**2 + arena.vz**2) + TICKS_PER_STEP * PUSH
    reach, count = BANANA_RADIUS + 2 * AGENT_HALF + TICKS_PER_STEP * TICK * top_speed, 0
    for banana in range(BANANA_COUNT):
        near[count] = banana
        dx, dz = arena.banana_x[banana] - arena.x, arena.banana_z[banana] - arena.z
        count += dx * dx + dz * dz < reach * reach
    sin = cos = 0.0
    for tick in range(TICKS_PER_STEP):
        if action >= LEFT:
            arena.yaw = (arena.yaw + (TURN if action == RIGHT else -TURN)) % 360
        if action >= LEFT or not tick:
            sin, cos = np.sin(np.radians(arena.yaw)), np.cos(np.radians(arena.yaw))
        _drive(arena, action, sin, cos)
        for index in range(count):
            gap, normal_x, normal_z = _contact(arena, near[index], sin, cos)
            if gap < TOUCH:
                _eat(arena, near[index], normal_x, normal_z)
        limit = WALL - AGENT_HALF * (abs(sin) + abs(cos))
        if max(abs(arena.x), abs(arena.z)) + TICK * top_speed > limit:
            arena.vx, arena.vz = _against_wall(arena.x, arena.vx, arena.vz, limit)
            arena.vz, arena.vx = _against_wall(arena.z, arena.vz, arena.vx, limit)
        arena.x = min(max(arena.x + TICK * arena.vx, -limit), limit)
        arena.z = min(max(arena.z + TICK * arena.vz, -limit), limit)
    arena.steps += 1
    arena.turns = arena.turns + 1 if action >= LEFT else 0
    if arena.turns >= LOOP_STEPS:
        arena.looping += LOOP_STEPS if arena.turns == LOOP_STEPS else 1


@jit(error_model="numpy")
def _to_banana(arena: Record, banana: int, ray_x: float, ray_z: float, growth: float) -> float:
    """How far a ray goes before it enters a banana's rectangle, grown with rounded corners."""
    sin, cos = arena.banana_sin[banana], arena.banana_cos[banana]
    dx, dz = arena.x - arena.banana_x[banana], arena.z - arena.banana_z[banana]
    # From here on the axes are the banana's own: u to its right, and v ahead.
    u, v = dx * cos - dz * sin, dx * sin + dz * cos
    du, dv = ray_x * cos - ray_z * sin, ray_x * sin + ray_z * cos
    width, length = BANANA_HALF_WIDTH, BANANA_HALF_LENGTH
    if max(abs(u) - width, 0.0) ** 2 + max(abs(v) - length, 0.0) ** 2 <= growth**2:
        return np.inf  # What the sphere overlaps at its start is not seen.
    nearest = np.inf
    for side in (-1.0, 1.0):
        to_flank, to_end = (side * (width + growth) - u) / du, (side * (length + growth) - v) / dv
        if 0 <= to_flank < nearest and abs(v + to_flank * dv) <= length:
            nearest = to_flank
        if 0 <= to_end < nearest and abs(u + to_end * du) <= width:
            nearest = to_end
        for end in (-1.0, 1.0):
            corner_u, corner_v = side * width - u, end * length - v
            spare = growth**2 - (corner_u * dv - corner_v * du) ** 2
            hit = corner_u * du + corner_v * dv - np.sqrt(max(spare, 0.0))
            if spare >= 0 and 0 <= hit < nearest:
                nearest = hit
    return nearest


@jit
def _to_wall(place: float, direction: float) -> float:
    if abs(direction) < 1e-9:
        return np.inf
    return max((np.sign(direction) * (WALL - RAY_RADIUS) - place) / direction, 0.0)


@jit
def _look(arena: Record, growth: float, near: Array, seen: Array) -> None:
    sin, cos = np.sin(np.radians(arena.yaw)), np.cos(np.radians(arena.yaw))
    bound, count = BANANA_RADIUS + growth, 0
    for banana in range(BANANA_COUNT):  # Most are behind or too far, and no ray need try those.
        near[count] = banana
        dx, dz = arena.banana_x[banana] - arena.x, arena.banana_z[banana] - arena.z
        count += (dx * sin + dz * cos > -bound) & (dx * dx + dz * dz < (RAY_LENGTH + bound) ** 2)
    seen[:] = 0
    for ray in range(len(BEARINGS)):
        ray_x = sin * RAY_AHEAD[ray] + cos * RAY_RIGHT[ray]
        ray_z = cos * RAY_AHEAD[ray] - sin * RAY_RIGHT[ray]
        nearest, kind = min(_to_wall(arena.x, ray_x), _to_wall(arena.z, ray_z)), SEES_WALL
        for index in range(count):
            banana = near[index]
            dx, dz = arena.banana_x[banana] - arena.x, arena.banana_z[banana] - arena.z
            if abs(dx * ray_z - dz * ray_x) < bound and dx * ray_x + dz * ray_z < nearest + bound:
                distance = _to_banana(arena, banana, ray_x, ray_z, growth)
                if distance < nearest:
                    nearest, kind = distance, SEES_YELLOW if banana < YELLOW_COUNT else SEES_BLUE
        if nearest > RAY_LENGTH:
            nearest, kind = 0.0, SEES_NOTHING
        seen[5 * ray + kind], seen[5 * ray + DISTANCE] = 1, nearest / RAY_LENGTH
    seen[-2], seen[-1] = arena.vx * cos - arena.vz * sin, arena.vx * sin + arena.vz * cos


@jit
def lay_out(arenas: Array) -> None:
    for arena in arenas:
        _lay_out(arena)


@jit
def observe(arenas: Array, growth: float) -> Array:
    """`growth` is how far from a banana's rectangle a ray meets it."""
    observations = np.empty((len(arenas), 1, OBSERVATION_SIZE), np.float32)
    near = np.empty(BANANA_COUNT, np.int64)
    for index, arena in enumerate(arenas):
        _look(arena, growth, near, observations[index, 0])
    return observations


@jit
def step(arenas: Array, actions: Array, episode_steps: int) -> tuple[Array, ...]:
    """Observations, rewards, last observations, endings, and (yellow, blue, looping) so far."""
    count, near = len(arenas), np.empty(BANANA_COUNT, np.int64)
    observations = np.empty((count, 1, OBSERVATION_SIZE), np.float32)
    last, rewards = np.empty_like(observations), np.empty((count, 1), np.float32)
    ended, tallies = np.empty(count, np.bool_), np.empty((3, count))
    for index, arena in enumerate(arenas):
        before = arena.yellow - arena.blue
        _play(arena, int(np.argmax(actions[index, 0])), near)
        rewards[index, 0], ended[index] = (
            arena.yellow - arena.blue - before,
            arena.steps >= episode_steps,
        )
        tallies[0, index], tallies[1, index] = arena.yellow, arena.blue
        tallies[2, index] = arena.looping / arena.steps
        _look(arena, RAY_RADIUS, near, last[index, 0])
        if ended[index]:
            _lay_out(arena)
            _look(arena, RAY_RADIUS, near, observations[index, 0])
        else:
            for column in range(OBSERVATION_SIZE):
                observations[index, 0, column] = last[index, 0, column]
    return observations, rewards, last, ended, tallies
