"""Udacity's Tennis."""

from tennis_lab.envs.contract import Simulator
from tennis_lab.envs.tennis.features import MOTION
from tennis_lab.envs.tennis.game import EPISODE_STEPS, FRAME_NAMES, SPEC, Tennis, new_courts
from tennis_lab.envs.tennis.player import SimulatedTennis

__all__ = ["EPISODE_STEPS", "FRAME_NAMES", "GAME", "SPEC", "Tennis", "new_courts"]

GAME = Simulator(
    SPEC,
    Tennis,
    scene=f"{__name__}.scene:record",
    frame=f"{__name__}.scene:frame",
    recodings={"motion": MOTION},
    player=SimulatedTennis,
    parallel_env=f"{__name__}.parallel:ParallelTennis",
)
