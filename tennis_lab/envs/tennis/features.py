"""A plainer code for Tennis's observations, which spares a learner from finding it."""

from typing import Any

from tennis_lab.envs.contract import Recoding

SIZE = 8
REACH = 2.0  # Beyond about this gap between ball and racket, only its sign matters.


def motion(observations: Any, library: Any) -> Any:
    """The racket's x, y and vy; the ball's x and y, its gap from the racket, and its last move."""
    before, now = observations[:, 8:16], observations[:, 16:]
    gap = library.tanh((now[:, 4:5] - now[:, :1]) / REACH)
    # A racket never stands at 0, so that marks an episode's first step.
    move = (now[:, 4:6] - before[:, 4:6]) * (before[:, :1] != 0)
    return library.concatenate([now[:, :2], now[:, 3:6], gap, move], 1)


MOTION = Recoding("tennis", motion, SIZE, 24)
