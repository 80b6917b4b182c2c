"""Udacity's Banana navigation."""

from tennis_lab.envs.banana.features import CLOSENESS
from tennis_lab.envs.banana.game import ACTIONS, EPISODE_STEPS, FIGURES, SPEC, Banana
from tennis_lab.envs.banana.player import SimulatedBanana
from tennis_lab.envs.contract import Simulator

__all__ = ["ACTIONS", "EPISODE_STEPS", "FIGURES", "GAME", "SPEC", "Banana"]

GAME = Simulator(
    SPEC,
    Banana,
    scene=f"{__name__}.scene:record",
    frame=f"{__name__}.scene:frame",
    recodings={"closeness": CLOSENESS},
    player=SimulatedBanana,
    gymnasium_id=f"{__name__}.gym:Banana-v0",
)
