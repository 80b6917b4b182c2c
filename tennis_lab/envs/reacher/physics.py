"""One tick of a Reacher arm, compiled. docs/games.md states the rules in words.

The build solves the elbow, the shoulder and any contact in turn, 24 times a tick. Those sweeps are
linear in the impulses, so here they run on the impulses alone, which gives the same answer sooner.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tennis_lab.compiling import jit
from tennis_lab.envs.reacher.algebra import (
    Matrix,
    Quad,
    Twist,
    Twists,
    Vector,
    all_dots,
    applied,
    cross,
    dot,
    dots,
    inlined,
    inverse,
    plus,
    plus_all,
    product,
    quad_dot,
    quad_plus,
    times,
)

TICK, TICKS_PER_STEP, GRAVITY = 0.02, 4, 9.81
TORQUE, SPIN_DRAG, TOP_SPIN = 150.0, 0.999, 7.0
SHOULDER = (0.0, 0.02, 0.0)
# Along a body's own Y, from its middle. The upper arm ends in the elbow, the forearm in the hand.
ANCHOR, CENTRE_OF_MASS, END = (-4.02, -3.0), (0.0, 1.454545), 3.0
INERTIA_ALONG, INERTIA_ACROSS = (0.1220588, 0.2568182), (2.750735, 3.858919)
HAND_RADIUS, BASE_RADIUS, CONTACT_GAP, PUSH_OUT, FRICTION = 1.0, 0.5, 0.02, 0.8, 0.6
SWEEPS, FIRST_FRICTION_SWEEP = 12, 9
GOAL_ORBIT, GOAL_HEIGHT, TICK_REWARD = 8.0, -1.0, 0.01
OBSERVATION_SIZE, ACTION_SIZE = 33, 4

UPPER, FORE = 0, 1
STILL, ZEROS = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0)
X, Y, Z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
# For each body: its centre of mass, its quaternion, its spin, and the velocity of that centre.
ARM = np.dtype([("bodies", "f8", (2, 13)), ("goal_angle", "f8"), ("goal_speed", "f8")])

Record = Any  # One element of an ARM array; numba reads its fields as attributes.
Array = NDArray[Any]


class Body(NamedTuple):
    """A body of mass 1 as a tick begins. `x`, `y` and `z` are its own axes."""

    centre: Vector
    middle: Vector
    rotation: Quad
    velocity: Twist
    x: Vector
    y: Vector
    z: Vector
    inertia_along: float
    inertia_across: float


class Joint(NamedTuple):
    """Its impulses are `alone` less `coupling` times the other joint's."""

    alone: Quad
    coupling: Matrix


class Contact(NamedTuple):
    """Its three rows are the normal and two tangents. A fourth is padding."""

    shortfall: Quad  # Of each row's speed, before any impulse.
    own: Matrix  # How its impulses change those speeds.
    from_elbow: Matrix  # How the elbow's do: each column is one row of the contact.
    on_elbow: Matrix  # How its impulses change the elbow's.


@inlined
def _body(arm: Record, which: int) -> Body:
    s = arm.bodies[which]
    centre, x, y, z, w = (s[0], s[1], s[2]), s[3], s[4], s[5], s[6]
    own_y = 2 * (x * y - z * w), 1 - 2 * (x * x + z * z), 2 * (y * z + x * w)
    return Body(
        centre,
        plus(centre, -CENTRE_OF_MASS[which], own_y),
        (x, y, z, w),
        ((s[10], s[11], s[12]), (s[7], s[8], s[9])),
        (1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)),
        own_y,
        (2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)),
        INERTIA_ALONG[which],
        INERTIA_ACROSS[which],
    )


@inlined
def _goal(arm: Record) -> Vector:
    angle = math.radians(arm.goal_angle)
    return GOAL_ORBIT * math.sin(angle), GOAL_HEIGHT, GOAL_ORBIT * math.cos(angle)


@inlined
def _response(body: Body, impulse: Twist) -> Twist:
    """The velocity that an impulse adds."""
    extra = dot(body.y, impulse[1]) * (1 / body.inertia_along - 1 / body.inertia_across)
    return impulse[0], plus(times(1 / body.inertia_across, impulse[1]), extra, body.y)


@inlined
def _responses(body: Body, rows: Twists) -> Twists:
    a, b, c, d = rows
    return _response(body, a), _response(body, b), _response(body, c), _response(body, d)


@inlined
def _driven(body: Body, torque: Vector) -> Twist:
    """Its velocity after the motor, the drag, the cap on spin and gravity."""
    gained = _response(body, (STILL, times(TORQUE * TICK, torque)))[1]
    spin = times(SPIN_DRAG, plus(body.velocity[1], 1.0, gained))
    cap = TOP_SPIN / math.sqrt(max(dot(spin, spin), TOP_SPIN**2))
    return plus(body.velocity[0], -GRAVITY * TICK, Y), times(cap, spin)


@inlined
def _rows(body: Body, point: Vector, pushes: tuple[Vector, Vector, Vector], turn: Vector) -> Twists:
    """Unit impulses on a body: three at a point, and one about an axis."""
    lever = plus(point, -1.0, body.centre)
    a, b, c = pushes
    return (a, cross(lever, a)), (b, cross(lever, b)), (c, cross(lever, c)), (STILL, turn)


@inlined
def _mending(child: Body, anchor: float, pivot: Vector, parent_x: Vector) -> Quad:
    """The speeds at which the anchors meet, and the child's Z is square to its parent's X."""
    x, y, z = times(1 / TICK, plus(pivot, -1.0, plus(child.middle, anchor, child.y)))
    return x, y, z, -dot(child.z, parent_x) / TICK


@inlined
def _contact_directions(normal: Vector, velocity: Vector) -> tuple[Vector, Vector, Vector]:
    tangent = plus(velocity, -dot(velocity, normal), normal)
    if dot(tangent, tangent) < 0.01**2:
        tangent = cross(normal, X if abs(normal[0]) < 0.7 else Y)
    tangent = times(1 / math.sqrt(dot(tangent, tangent)), tangent)
    return normal, tangent, cross(normal, tangent)


@inlined
def _contact_impulse(contact: Contact, row: int, at_elbow: Quad, impulses: Quad) -> float:
    """The total on this row that leaves it no shortfall."""
    met = quad_dot(contact.from_elbow[row], at_elbow) + quad_dot(contact.own[row], impulses)
    return impulses[row] + (contact.shortfall[row] - met) / contact.own[row][row]


@inlined
def _sweeps(
    elbow: Joint,
    shoulder: Joint,
    contact: Contact,
    touching: bool,
    first_friction: int,
    impulses: tuple[Quad, Quad, Quad],
) -> tuple[Quad, Quad, Quad]:
    """The total impulses at the elbow, the shoulder and the hand, going on from these."""
    at_elbow, at_shoulder, at_hand = impulses
    for sweep in range(SWEEPS):
        at_elbow = quad_plus(elbow.alone, -1.0, applied(elbow.coupling, at_shoulder))
        if touching:
            at_elbow = quad_plus(at_elbow, -1.0, applied(contact.on_elbow, at_hand))
        at_shoulder = quad_plus(shoulder.alone, -1.0, applied(shoulder.coupling, at_elbow))
        if touching:
            push = max(_contact_impulse(contact, 0, at_elbow, at_hand), 0.0)
            at_hand, limit = (push, at_hand[1], at_hand[2], 0.0), FRICTION * push
            if sweep >= first_friction:
                first = min(max(_contact_impulse(contact, 1, at_elbow, at_hand), -limit), limit)
                at_hand = push, first, at_hand[2], 0.0
                second = min(max(_contact_impulse(contact, 2, at_elbow, at_hand), -limit), limit)
                at_hand = push, first, second, 0.0
    return at_elbow, at_shoulder, at_hand


@inlined
def _move(state: Array, body: Body, velocity: Twist) -> None:
    state[0], state[1], state[2] = plus(body.centre, TICK, velocity[0])
    rate = math.sqrt(max(dot(velocity[1], velocity[1]), 1e-30))
    turn, cosine = times(math.sin(TICK * rate / 2) / rate, velocity[1]), math.cos(TICK * rate / 2)
    axis, w = body.rotation[:3], body.rotation[3]
    turned, w = plus(plus(cross(turn, axis), cosine, axis), w, turn), cosine * w - dot(turn, axis)
    scale = 1 / math.sqrt(dot(turned, turned) + w * w)
    state[3], state[4], state[5] = times(scale, turned)
    state[6] = scale * w


@inlined
def _keep(state: Array, velocity: Twist) -> None:
    state[7], state[8], state[9] = velocity[1]
    state[10], state[11], state[12] = velocity[0]


@inlined
def _tick(arm: Record, upper_torque: Vector, fore_torque: Vector, reach: float) -> bool:
    """Apply these torques for one tick. True if the hand was in the goal as it began."""
    upper, fore = _body(arm, UPPER), _body(arm, FORE)
    elbow, hand = plus(upper.middle, END, upper.y), plus(fore.middle, END, fore.y)
    upper_free, fore_free = _driven(upper, upper_torque), _driven(fore, fore_torque)

    # The elbow acts on both bodies, equally and oppositely.
    hinge, backwards = cross(fore.z, upper.x), (times(-1.0, X), times(-1.0, Y), times(-1.0, Z))
    fore_rows = _rows(fore, elbow, (X, Y, Z), hinge)
    upper_rows = _rows(upper, elbow, backwards, times(-1.0, hinge))
    shoulder_rows = _rows(upper, SHOULDER, (X, Y, Z), cross(upper.z, X))
    on_fore, on_upper = _responses(fore, fore_rows), _responses(upper, upper_rows)
    of_shoulder = _responses(upper, shoulder_rows)
    a, b = all_dots(fore_rows, on_fore), all_dots(upper_rows, on_upper)
    both = (
        quad_plus(a[0], 1.0, b[0]),
        quad_plus(a[1], 1.0, b[1]),
        quad_plus(a[2], 1.0, b[2]),
        quad_plus(a[3], 1.0, b[3]),
    )
    elbow_mass, shoulder_mass = inverse(both), inverse(all_dots(shoulder_rows, of_shoulder))
    elbow_coupling = product(elbow_mass, all_dots(upper_rows, of_shoulder))
    shoulder_coupling = product(shoulder_mass, all_dots(shoulder_rows, on_upper))
    elbow_speeds = quad_plus(dots(fore_rows, fore_free), 1.0, dots(upper_rows, upper_free))
    shoulder_speeds = dots(shoulder_rows, upper_free)

    distance = math.sqrt(dot(hand, hand))
    gap = distance - HAND_RADIUS - BASE_RADIUS
    # Without a touch these are placeholders, and the impulses at the hand stay zero.
    of_hand, hand_speeds, own, from_elbow, on_elbow = on_fore, ZEROS, a, a, a
    if gap < CONTACT_GAP:
        normal = times(1 / distance, hand)
        directions = _contact_directions(normal, fore_free[0])
        hand_rows = _rows(fore, plus(hand, -HAND_RADIUS, normal), directions, STILL)
        of_hand, hand_speeds = _responses(fore, hand_rows), dots(hand_rows, fore_free)
        own, from_elbow = all_dots(hand_rows, of_hand), all_dots(fore_rows, of_hand)
        on_elbow = product(elbow_mass, from_elbow)

    # The first sweeps mend the joints' errors and move the bodies. The next give the velocities.
    elbow_aim = _mending(fore, ANCHOR[FORE], elbow, upper.x)
    shoulder_aim = _mending(upper, ANCHOR[UPPER], SHOULDER, X)
    least_speed, impulses = -PUSH_OUT * gap / TICK, (ZEROS, ZEROS, ZEROS)
    for moving in (True, False):
        impulses = _sweeps(
            Joint(applied(elbow_mass, quad_plus(elbow_aim, -1.0, elbow_speeds)), elbow_coupling),
            Joint(
                applied(shoulder_mass, quad_plus(shoulder_aim, -1.0, shoulder_speeds)),
                shoulder_coupling,
            ),
            Contact(
                quad_plus((least_speed, 0.0, 0.0, 0.0), -1.0, hand_speeds),
                own,
                from_elbow,
                on_elbow,
            ),
            gap < CONTACT_GAP,
            FIRST_FRICTION_SWEEP if moving else 0,
            impulses,
        )
        at_elbow, at_shoulder, at_hand = impulses
        upper_velocity = plus_all(
            plus_all(upper_free, at_elbow, on_upper), at_shoulder, of_shoulder
        )
        fore_velocity = plus_all(plus_all(fore_free, at_elbow, on_fore), at_hand, of_hand)
        if moving:
            _move(arm.bodies[UPPER], upper, upper_velocity)
            _move(arm.bodies[FORE], fore, fore_velocity)
        else:
            _keep(arm.bodies[UPPER], upper_velocity)
            _keep(arm.bodies[FORE], fore_velocity)
        elbow_aim, shoulder_aim, least_speed = ZEROS, ZEROS, min(least_speed, 0.0)

    arm.goal_angle += arm.goal_speed
    miss = plus(hand, -1.0, _goal(arm))
    return dot(miss, miss) <= reach * reach


@jit
def observe(arms: Array) -> Array:
    observations = np.empty((len(arms), OBSERVATION_SIZE), np.float32)
    for index in range(len(arms)):
        arm = arms[index]
        for body in range(2):
            for k in range(13):
                observations[index, 13 * body + k] = arm.bodies[body, k]
        observations[index, 13], observations[index, 14], observations[index, 15] = _body(
            arm, FORE
        ).middle
        # The build reports the hand in the forearm's own axes, where it never moves.
        x, y, z = _goal(arm)
        for k, value in enumerate((x, y, z, 0.0, 1.0, 0.0, arm.goal_speed)):
            observations[index, 26 + k] = value
    return observations


@inlined
def _clipped(action: float) -> float:
    return min(max(float(action), -1.0), 1.0)


@jit
def step(arms: Array, actions: Array, goal_size: float) -> Array:
    """Hold each arm's four actions for a step, and return its reward."""
    rewards = np.empty(len(arms), np.float32)
    for index in range(len(arms)):
        own = actions[index]
        upper, fore = (
            (_clipped(own[0]), 0.0, _clipped(own[1])),
            (_clipped(own[2]), 0.0, _clipped(own[3])),
        )
        inside = 0
        for _ in range(TICKS_PER_STEP):
            inside += _tick(arms[index], upper, fore, HAND_RADIUS + goal_size / 2)
        rewards[index] = TICK_REWARD * inside
    return rewards


def hang(arms: Array) -> None:
    """Put the arms at rest, straight down."""
    heights = -4, -10 - CENTRE_OF_MASS[FORE]
    arms["bodies"] = [[0, height, 0, 1, 0, 0, -4.371139e-8, *[0] * 6] for height in heights]
