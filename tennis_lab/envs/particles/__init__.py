"""The four particle games of the MADDPG paper, with the physics and rewards of its own code."""

from functools import partial

from tennis_lab.envs.contract import Simulator
from tennis_lab.envs.particles.game import EPISODE_STEPS, Particles, spec_for
from tennis_lab.envs.particles.scenarios import SCENARIOS

__all__ = ["EPISODE_STEPS", "GAMES", "Particles"]


def _record(scenario: str, continuous_actions: bool = False) -> Simulator:
    return Simulator(
        spec_for(scenario, continuous_actions),
        partial(Particles, scenario, continuous_actions=continuous_actions),
        scene=f"{__name__}.scene:record",
        frame=f"{__name__}.scene:frame",
        recodings={},
        with_options=partial(_record, scenario),
    )


GAMES = tuple(map(_record, SCENARIOS))
