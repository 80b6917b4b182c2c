"""One tick of Tennis, compiled. docs/games.md states the rules in words.

The ball is kept in the court's axes. Each racket is kept in its own mirrored view, where it plays
on the left, so one piece of code serves both. Compiled functions that call each other share this
file because numba's cache does not notice changes in another.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from tennis_lab.compiling import jit
from tennis_lab.envs.randomness import uniform

TICK = 0.02
TICKS_PER_STEP = 5
GRAVITY = 9.81
FLOOR, WALL = -3.25, 12.27
NET_HALF_WIDTH, NET_TOP, LINE_TOP = 0.05, -1.0, 9.0
BALL_RADIUS, BALL_MASS, BALL_TOP_SPEED, SERVE_HEIGHT = 0.5, 0.75, 9.0, 6.0
RACKET_MASS, RUN_SPEED, JUMP_SPEED = 4.0, 30.0, 7.0
RACKET_START_HEIGHT, RACKET_FRONT = -1.5, -1.0
COS, SIN = math.cos(math.radians(55)), math.sin(math.radians(55))
BOX_CENTRE, BOX_HALF_THICKNESS, BOX_HALF_LENGTH = -0.5, 0.55, 0.9375
RACKET_CORNERS = [
    (COS * across - SIN * along, SIN * across + COS * along)
    for side, end in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    for across, along in [(BOX_CENTRE + side * BOX_HALF_THICKNESS, end * BOX_HALF_LENGTH)]
]
RACKET_BACK, RACKET_BOTTOM = (min(axis) for axis in zip(*RACKET_CORNERS, strict=True))
CONTACT_GAP, BOUNCE_SPEED, PUSH_OUT, SWEEPS = 0.02, 2.0, 0.8, 12
CROSSING_REWARD, LOSS_REWARD = 0.1, -0.01
FRAME_SIZE, FRAMES = 8, 3
OBSERVATION_SIZE = FRAME_SIZE * FRAMES

X, Y, VX, VY = range(4)
A, B, NOBODY = 0, 1, -1
MOVING, FINAL = 0, 1

COURT = np.dtype(
    [
        ("ball", "f8", (4,)),
        ("rackets", "f8", (2, 4)),
        ("random", "u8"),
        ("steps", "i8"),
        ("last_hitter", "i8"),
        ("observations", "f4", (2, OBSERVATION_SIZE)),
        ("touching", "u1", (2,)),
        ("on_line", "?"),
    ],
    align=True,
)
# A racket against the floor, its wall or the ball. The normal is in that racket's view, and points
# the way the racket is pushed.
CONTACT = np.dtype(
    [
        ("least_speed", "f8", (2,)),
        ("normal_x", "f8"),
        ("normal_y", "f8"),
        ("impulse", "f8"),
        ("side", "i8"),
        ("with_ball", "?"),
    ],
    align=True,
)
MAX_CONTACTS = 6

Record = Any  # One element of a COURT or CONTACT array; numba reads its fields as attributes.
Array = NDArray[Any]


@jit
def _mirror(side: int) -> float:
    return 1.0 if side == A else -1.0


@jit
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@jit
def _serve(court: Record) -> None:
    distance = 6.0 + 2.0 * uniform(court)
    court.ball[X] = distance if uniform(court) < 0.5 else -distance
    court.ball[Y] = SERVE_HEIGHT
    court.ball[VX] = court.ball[VY] = 0.0
    court.last_hitter = NOBODY


@jit
def _ball_against_racket(court: Record, side: int) -> tuple[float, float, float]:
    """The gap between ball and racket, and the normal from racket to ball."""
    x = _mirror(side) * court.ball[X] - court.rackets[side, X]
    y = court.ball[Y] - court.rackets[side, Y]
    across, along = COS * x + SIN * y - BOX_CENTRE, COS * y - SIN * x
    out_across = across - _clip(across, BOX_HALF_THICKNESS)
    out_along = along - _clip(along, BOX_HALF_LENGTH)
    distance = math.sqrt(out_across**2 + out_along**2)
    if distance > 0.0:
        out_across, out_along = out_across / distance, out_along / distance
    elif BOX_HALF_THICKNESS - abs(across) < BOX_HALF_LENGTH - abs(along):
        distance, out_across = abs(across) - BOX_HALF_THICKNESS, math.copysign(1.0, across)
    else:
        distance, out_along = abs(along) - BOX_HALF_LENGTH, math.copysign(1.0, along)
    normal_x, normal_y = COS * out_across - SIN * out_along, SIN * out_across + COS * out_along
    return distance - BALL_RADIUS, normal_x, normal_y


@jit
def _separating_speed(court: Record, contact: Record) -> float:
    vx, vy = court.rackets[contact.side, VX], court.rackets[contact.side, VY]
    if contact.with_ball:
        vx, vy = vx - _mirror(contact.side) * court.ball[VX], vy - court.ball[VY]
    return vx * contact.normal_x + vy * contact.normal_y


@jit
def _open_contact(
    court: Record, contact: Record, side: int, gap: float, x: float, y: float, with_ball: bool
) -> None:
    contact.side, contact.with_ball, contact.impulse = side, with_ball, 0.0
    contact.normal_x, contact.normal_y = x, y
    closing = -_separating_speed(court, contact)
    if with_ball and closing > BOUNCE_SPEED and closing > gap / TICK:
        contact.least_speed[MOVING] = contact.least_speed[FINAL] = closing
    else:
        contact.least_speed[MOVING] = -PUSH_OUT * gap / TICK
        contact.least_speed[FINAL] = min(contact.least_speed[MOVING], 0.0)


@jit(inline="always")
def _resolve(court: Record, contacts: Array, count: int, version: int) -> None:
    """Sequential impulses: give each contact in turn its least separating speed."""
    for _ in range(SWEEPS):
        changed = False
        for index in range(count):
            contact = contacts[index]
            mass = 1 / (1 / RACKET_MASS + 1 / BALL_MASS) if contact.with_ball else RACKET_MASS
            shortfall = contact.least_speed[version] - _separating_speed(court, contact)
            push = max(mass * shortfall, -contact.impulse)
            changed |= abs(push) > 1e-9
            contact.impulse += push
            court.rackets[contact.side, VX] += push * contact.normal_x / RACKET_MASS
            court.rackets[contact.side, VY] += push * contact.normal_y / RACKET_MASS
            if contact.with_ball:
                court.ball[VX] -= _mirror(contact.side) * push * contact.normal_x / BALL_MASS
                court.ball[VY] -= push * contact.normal_y / BALL_MASS
        if not changed:
            break


@jit(inline="always")
def _judge(court: Record, x: float, y: float, hitter: int, rewards: Array) -> bool:
    """Pay for a crossing, note a hit and end the point, for a ball that was at (x, y)."""
    on_line = x**2 + max(NET_TOP - y, y - LINE_TOP, 0.0) ** 2 < BALL_RADIUS**2
    if court.on_line and not on_line:
        # The build's quirk: B is rewarded unless A hit last, and then A counts as the last hitter.
        rewards[A if court.last_hitter == A else B] += CROSSING_REWARD
        court.last_hitter = A
    court.on_line = on_line
    if hitter != NOBODY:
        court.last_hitter = hitter

    reach = BALL_RADIUS + CONTACT_GAP
    on_net = max(abs(x) - NET_HALF_WIDTH, 0.0) ** 2 + max(y - NET_TOP, 0.0) ** 2 < reach**2
    if y - FLOOR < reach:
        loser = A if x < 0 else B
    elif on_net or WALL - abs(x) < reach:
        loser = A if court.last_hitter == A else B
    else:
        return False
    rewards[loser] += LOSS_REWARD
    rewards[1 - loser] = 0.0
    _serve(court)
    return True


@register_jitable  # njit would compile it again for each constant count of ticks.
def _play(court: Record, actions: Array, ticks: int, rewards: Array, contacts: Array) -> bool:
    """Hold the actions for some ticks, adding to the rewards. True if a point ended."""
    point_ended = False
    for _ in range(ticks):
        court.ball[VX] = _clip(court.ball[VX], BALL_TOP_SPEED)
        court.ball[VY] = _clip(court.ball[VY], BALL_TOP_SPEED) - GRAVITY * TICK
        count, hitter = 0, NOBODY
        for side in (A, B):
            if actions[side, 1] > 0.5 and court.rackets[side, Y] < RACKET_START_HEIGHT:
                court.rackets[side, VY] = JUMP_SPEED
            court.rackets[side, VX] = RUN_SPEED * _clip(actions[side, 0], 1.0)
            court.rackets[side, X] = min(court.rackets[side, X], RACKET_FRONT)
            court.rackets[side, VY] -= GRAVITY * TICK

            gap = court.rackets[side, Y] + RACKET_BOTTOM - FLOOR
            if gap < CONTACT_GAP:
                _open_contact(court, contacts[count], side, gap, 0.0, 1.0, False)
                count += 1
            gap = court.rackets[side, X] + RACKET_BACK + WALL
            if gap < CONTACT_GAP:
                _open_contact(court, contacts[count], side, gap, 1.0, 0.0, False)
                count += 1
            gap, normal_x, normal_y = _ball_against_racket(court, side)
            if gap < CONTACT_GAP:
                _open_contact(court, contacts[count], side, gap, -normal_x, -normal_y, True)
                count += 1
                if not court.touching[side]:
                    hitter = side
            court.touching[side] = gap < CONTACT_GAP

        x, y = court.ball[X], court.ball[Y]
        _resolve(court, contacts, count, MOVING)
        for position, velocity in ((X, VX), (Y, VY)):
            court.ball[position] += TICK * court.ball[velocity]
            for side in (A, B):
                court.rackets[side, position] += TICK * court.rackets[side, velocity]
        _resolve(court, contacts, count, FINAL)
        point_ended |= _judge(court, x, y, hitter, rewards)
    return point_ended


@jit
def _observe(court: Record) -> None:
    """Push the present frame on to each agent's stack of three."""
    newest = OBSERVATION_SIZE - FRAME_SIZE
    for side in (A, B):
        for index in range(newest):
            court.observations[side, index] = court.observations[side, index + FRAME_SIZE]
        for index in range(4):
            court.observations[side, newest + index] = court.rackets[side, index]
        court.observations[side, newest + 4] = _mirror(side) * court.ball[X]
        court.observations[side, newest + 5] = court.ball[Y]
        # The build means to report the ball's velocity here, and repeats the racket's.
        court.observations[side, newest + 6] = court.rackets[side, VX]
        court.observations[side, newest + 7] = court.rackets[side, VY]


@jit
def _observe_afresh(court: Record) -> None:
    for side in (A, B):
        for index in range(OBSERVATION_SIZE):
            court.observations[side, index] = 0.0
    _observe(court)


@jit
def _begin_episode(court: Record) -> None:
    """Put the rackets back and clear the frames. The ball is left alone, as in the build."""
    court.steps = 0
    for side in (A, B):
        court.rackets[side, X] = -6.0 - 2.0 * uniform(court)
        court.rackets[side, Y] = RACKET_START_HEIGHT
        court.rackets[side, VX] = court.rackets[side, VY] = 0.0
    _observe_afresh(court)


@jit
def clear_frames(courts: Array) -> None:
    """Make every stack two empty frames and the present one."""
    for index in range(len(courts)):
        _observe_afresh(courts[index])


@jit
def begin_episodes(courts: Array) -> None:
    """Put every court's rackets back, with no tick before it."""
    for index in range(len(courts)):
        _begin_episode(courts[index])


@jit
def start_up(courts: Array) -> None:
    """Serve on every court and place the rackets."""
    for index in range(len(courts)):
        _serve(courts[index])
        _begin_episode(courts[index])


@jit
def reset(courts: Array, actions: Array, rewards: Array) -> Array:
    """The build's explicit reset: one more tick, then a new episode. True where a point ended."""
    contacts = np.empty(MAX_CONTACTS, CONTACT)
    lost = np.zeros(len(courts), np.bool_)
    for index in range(len(courts)):
        lost[index] = _play(courts[index], actions[index], 1, rewards[index], contacts)
        _begin_episode(courts[index])
    return lost


@jit
def step(
    courts: Array, actions: Array, episode_steps: int, reset_again: bool
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """One step on every court.

    A court whose episode ends begins the next by itself, as the build does. `reset_again` adds the
    explicit reset with which the usual training loop follows that.
    """
    count = len(courts)
    observations = np.empty((count, 2, OBSERVATION_SIZE), np.float32)
    last_observations = np.empty_like(observations)
    rewards = np.zeros((count, 2), np.float32)
    terminated, truncated = np.zeros((count, 2), np.bool_), np.zeros((count, 2), np.bool_)
    ended = np.zeros(count, np.bool_)
    contacts = np.empty(MAX_CONTACTS, CONTACT)
    idle, discarded = np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
    for index in range(count):
        court = courts[index]
        lost = _play(court, actions[index], TICKS_PER_STEP, rewards[index], contacts)
        court.steps += 1
        _observe(court)
        ended[index] = lost or court.steps >= episode_steps
        for side in (A, B):
            terminated[index, side], truncated[index, side] = lost, ended[index] and not lost
            for column in range(OBSERVATION_SIZE):
                last_observations[index, side, column] = court.observations[side, column]
        if ended[index]:
            _begin_episode(court)
            if reset_again:
                _play(court, idle, 1, discarded, contacts)
                _begin_episode(court)
        for side in (A, B):
            for column in range(OBSERVATION_SIZE):
                observations[index, side, column] = court.observations[side, column]
    return observations, rewards, terminated, truncated, last_observations, ended
