"""Udacity's Reacher, the game of its Continuous Control project."""

from tennis_lab.envs.contract import Simulator
from tennis_lab.envs.reacher.game import EPISODE_STEPS, SPEC, Reacher
from tennis_lab.envs.reacher.player import SimulatedReacher

__all__ = ["EPISODE_STEPS", "GAME", "SPEC", "Reacher"]

GAME = Simulator(
    SPEC,
    Reacher,
    scene=f"{__name__}.scene:record",
    frame=f"{__name__}.scene:frame",
    recodings={},
    player=SimulatedReacher,
    gymnasium_id=f"{__name__}.gym:UnityReacher-v0",
)
