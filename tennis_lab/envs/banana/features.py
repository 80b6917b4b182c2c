"""What we know about Banana that can help a learner: its symmetry, and a plainer code for rays."""

from typing import Any

from tennis_lab.envs.banana.physics import (
    BACKWARD,
    BEARINGS,
    DISTANCE,
    FORWARD,
    LEFT,
    RIGHT,
    SEES_NOTHING,
)
from tennis_lab.envs.contract import Mirror, Recoding

RAYS, KINDS = len(BEARINGS), SEES_NOTHING  # Yellow, wall and blue.
RECODED_SIZE = KINDS * RAYS + 2  # The two speeds come last.
# Closeness halves at this share of a ray's length, which is 10 metres.
HALF_CLOSE, USUAL_SPEED = 0.2, 10.0


def _mirror(numbers_per_ray: int) -> Mirror:
    opposite = [BEARINGS.index(-bearing) for bearing in BEARINGS]
    rays = [numbers_per_ray * ray + part for ray in opposite for part in range(numbers_per_ray)]
    order, signs = (*rays, len(rays), len(rays) + 1), (*[1] * len(rays), -1, 1)
    return Mirror(order, signs, (FORWARD, BACKWARD, RIGHT, LEFT))


def closeness(observations: Any, library: Any) -> Any:
    """For each ray and kind of object: 1 when touching, falling with distance, 0 when unseen."""
    rays = observations[:, : 5 * RAYS].reshape(-1, RAYS, 5)
    close = rays[:, :, :KINDS] * HALF_CLOSE / (HALF_CLOSE + rays[:, :, DISTANCE:])
    return library.concatenate(
        [close.reshape(-1, KINDS * RAYS), observations[:, -2:] / USUAL_SPEED], 1
    )


MIRROR = _mirror(5)
CLOSENESS = Recoding("banana", closeness, RECODED_SIZE, 5 * RAYS + 2, _mirror(KINDS))
