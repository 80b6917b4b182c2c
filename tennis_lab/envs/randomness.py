"""A generator that each copy of a compiled game carries, so that copies do not share their luck."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tennis_lab.compiling import jit


def copy_seeds(seed: int | None, count: int) -> NDArray[np.uint64]:
    """One seed for each copy. Adding copies does not change the games in the first ones."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64).astype(np.uint64)


@jit
def uniform(game: Any) -> float:
    """SplitMix64 (Steele, Lea and Flood 2014), on the field `random` of a record."""
    game.random += np.uint64(0x9E3779B97F4A7C15)
    bits = game.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
