"""Small vectors as tuples, which compiled code keeps in registers. Arrays are 4 times slower."""

from numba.extending import register_jitable

Vector = tuple[float, float, float]
Quad = tuple[float, float, float, float]
Matrix = tuple[Quad, Quad, Quad, Quad]  # Its columns.
Twist = tuple[Vector, Vector]  # A linear and an angular part: of a velocity, or of an impulse.
Twists = tuple[Twist, Twist, Twist, Twist]
inlined = register_jitable(fastmath=True, error_model="numpy", forceinline=True)


@inlined
def plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inlined
def times(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def quad_plus(a: Quad, factor: float, b: Quad) -> Quad:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2], a[3] + factor * b[3]


@inlined
def quad_dot(a: Quad, b: Quad) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@inlined
def applied(m: Matrix, x: Quad) -> Quad:
    total = quad_plus((0.0, 0.0, 0.0, 0.0), x[0], m[0])
    return quad_plus(quad_plus(quad_plus(total, x[1], m[1]), x[2], m[2]), x[3], m[3])


@inlined
def product(a: Matrix, b: Matrix) -> Matrix:
    return applied(a, b[0]), applied(a, b[1]), applied(a, b[2]), applied(a, b[3])


@inlined
def inverse(m: Matrix) -> Matrix:
    """Of a symmetric matrix: its first three rows by cofactors, and the last by elimination."""
    a, b, c, edge = m[0][:3], m[1][:3], m[2][:3], m[3][:3]
    scale = 1 / dot(a, cross(b, c))
    x, y, z = times(scale, cross(b, c)), times(scale, cross(c, a)), times(scale, cross(a, b))
    solved = dot(x, edge), dot(y, edge), dot(z, edge)
    last = 1 / (m[3][3] - dot(edge, solved))
    border = solved[0], solved[1], solved[2], -1.0
    return (
        quad_plus((x[0], x[1], x[2], 0.0), last * border[0], border),
        quad_plus((y[0], y[1], y[2], 0.0), last * border[1], border),
        quad_plus((z[0], z[1], z[2], 0.0), last * border[2], border),
        quad_plus((0.0, 0.0, 0.0, 0.0), -last, border),
    )


@inlined
def twist_plus(a: Twist, factor: float, b: Twist) -> Twist:
    return plus(a[0], factor, b[0]), plus(a[1], factor, b[1])


@inlined
def twist_dot(a: Twist, b: Twist) -> float:
    return dot(a[0], b[0]) + dot(a[1], b[1])


@inlined
def dots(rows: Twists, x: Twist) -> Quad:
    return (
        twist_dot(rows[0], x),
        twist_dot(rows[1], x),
        twist_dot(rows[2], x),
        twist_dot(rows[3], x),
    )


@inlined
def all_dots(rows: Twists, columns: Twists) -> Matrix:
    return (
        dots(rows, columns[0]),
        dots(rows, columns[1]),
        dots(rows, columns[2]),
        dots(rows, columns[3]),
    )


@inlined
def plus_all(start: Twist, factors: Quad, twists: Twists) -> Twist:
    total = twist_plus(twist_plus(start, factors[0], twists[0]), factors[1], twists[1])
    return twist_plus(twist_plus(total, factors[2], twists[2]), factors[3], twists[3])
