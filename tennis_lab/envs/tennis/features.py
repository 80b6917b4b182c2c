"""A plainer code for Tennis's observations, which spares a learner from finding it."""

from typing import Any

import numpy as np

from tennis_lab.compiling import jit
from tennis_lab.envs.contract import Floats, Recoding

SIZE = 8
REACH = 2.0  # Beyond about this gap between ball and racket, only its sign matters.


@jit
def motion(observations: Floats) -> Floats:
    """The racket's x, y and vy; the ball's x and y, its gap from the racket, and its last move."""
    recoded = np.zeros((*observations.shape[:2], SIZE), np.float32)
    for env, agent in np.ndindex(observations.shape[:2]):
        before, now = observations[env, agent, 8:16], observations[env, agent, 16:]
        own = recoded[env, agent]
        own[0], own[1], own[2], own[3], own[4] = now[0], now[1], now[3], now[4], now[5]
        own[5] = np.tanh((now[4] - now[0]) / REACH)
        if before[0] != 0:  # A racket never stands at 0, so that marks an episode's first step.
            own[6], own[7] = now[4] - before[4], now[5] - before[5]
    return recoded


def _with_arrays(observations: Any, library: Any) -> Any:
    before, now = observations[:, 8:16], observations[:, 16:]
    gap = library.tanh((now[:, 4:5] - now[:, :1]) / REACH)
    move = (now[:, 4:6] - before[:, 4:6]) * (before[:, :1] != 0)
    return library.concat([now[:, :2], now[:, 3:6], gap, move], 1)


MOTION = Recoding("tennis", motion, SIZE, 24, _with_arrays)
