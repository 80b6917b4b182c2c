"""Level-based foraging and rware. Each calls its time limit a termination, and opens a window."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def library_of(game: Any) -> str | None:
    modules = {kind.__module__.partition(".")[0] for kind in type(game).__mro__}
    return next(iter(modules & {"lbforaging", "rware"}), None)


def take_time_limit(game: Any) -> int | None:
    """Switch the game's own limit off and return it, so that we can truncate there."""
    name = "max_steps" if library_of(game) == "rware" else "_max_episode_steps"
    limit = getattr(game, name)
    setattr(game, name, math.inf)
    return limit or None


def frame(game: Any) -> NDArray[np.uint8]:
    from tennis_lab.display.grid import Mark, paint

    if library_of(game) == "lbforaging":
        marks = [Mark(y, x, "wanted", f"{game.field[y, x]}") for y, x in np.argwhere(game.field)]
        marks += [Mark(x.position[0], x.position[1], "agent", f"{x.level}") for x in game.players]
        return paint(game.field.shape, marks, "Agents (blue) and food (green), with their levels")
    marks = [Mark(row, column, "goal") for column, row in game.goals]
    marks += [Mark(x.y, x.x, "wanted" if x in game.request_queue else "other") for x in game.shelfs]
    marks += [Mark(x.y, x.x, "agent", "^v<>"[x.dir.value]) for x in game.agents]
    return paint(game.grid_size, marks, "Robots bring green shelves to the dark cells")
