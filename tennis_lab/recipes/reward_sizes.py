"""The size of reward that DQN and MADDPG learn well from."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# After `reward_scale`: the size that the default recipes were tuned on, and the range left alone.
USUAL_REWARD, SMALLEST_REWARD, LARGEST_REWARD = 0.1, 0.005, 5.0


def suited_reward_scale(settings: dict[str, Any], rewards: ArrayLike) -> dict[str, Any]:
    """A power of ten, if every reward is too small or the average one is too large."""
    sizes = np.abs(rewards)
    sizes = sizes[sizes > 0]
    if "reward_scale" not in settings or settings.get("normalise_rewards") or not sizes.size:
        return {}
    scale = settings["reward_scale"]
    if sizes.max() * scale >= SMALLEST_REWARD and sizes.mean() * scale <= LARGEST_REWARD:
        return {}
    return {"reward_scale": 10.0 ** round(math.log10(USUAL_REWARD / sizes.mean()))}
