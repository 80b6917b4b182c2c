"""What we know of the games in mpe2: their teams, and the figures that the MADDPG paper reports.

Each figure follows from the game's own rewards: the last step's, and their sums.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tennis_lab.envs.contract import Floats

Figures = Callable[[Floats, Floats], dict[str, Any]]
REACHED = 0.1  # Our own threshold.
AT_THE_GOAL = 0.16  # Twice the landmark's radius, as in the game's optional reward for arriving.
TOUCH_REWARD = 10


def _communication(last: Floats, returns: Floats) -> dict[str, Any]:
    distance = np.sqrt(-last[:, 0])
    return {"reached": distance < REACHED, "distance": distance}


def _deception(last: Floats, returns: Floats) -> dict[str, Any]:
    """The adversary's reward is minus its distance. The agents' is that distance minus theirs."""
    adversary, agents = -last[:, 0], -last[:, 0] - last[:, 1]
    return {
        "agents_reached": agents < AT_THE_GOAL,
        "adversary_reached": adversary < AT_THE_GOAL,
        "agents_distance": agents,
        "adversary_distance": adversary,
    }


def _predator_prey(last: Floats, returns: Floats) -> dict[str, Any]:
    return {"touches": returns[:, 0] / TOUCH_REWARD}


_TOGETHER = {"teams": "*"}
_RIVALS = {"teams": "adversary_*;agent_*"}
KNOWN: dict[str, tuple[dict[str, Any], Figures | None]] = {
    "simple_speaker_listener_v4": (_TOGETHER | {"default_recipe": "communication"}, _communication),
    "simple_spread_v4": (_TOGETHER | {"default_recipe": "navigation"}, None),
    "simple_reference_v3": (_TOGETHER, None),
    "simple_adversary_v3": (_RIVALS | {"default_recipe": "deception"}, _deception),
    "simple_tag_v4": (_RIVALS, _predator_prey),
    "simple_push_v3": (_RIVALS, None),
    "simple_crypto_v3": ({"teams": "eve_0;alice_0,bob_0"}, None),
    "simple_world_comm_v3": ({"teams": "*adversary_*;agent_*"}, None),
}
