"""From a particle game's world to pictures of it."""

import itertools
from typing import Any

from PIL import Image

from tennis_lab.display import discs
from tennis_lab.display.animation import Animation, with_one_palette
from tennis_lab.envs.contract import Floats, Steps
from tennis_lab.envs.particles import physics

KEYS = {
    physics.COMMUNICATION: "The listener should go to the ringed landmark.",
    physics.NAVIGATION: "Each landmark should have an agent on it.",
    physics.DECEPTION: "Blue knows the ringed goal. Orange must guess it.",
    physics.PREDATOR_PREY: "Orange predators chase the blue prey.",
}
PAUSE_MILLISECONDS = 700


def frame(game: Any, observations: Floats | None = None) -> Image.Image:
    world, scenario = game.shown, game.scenario
    agents, shown = len(scenario.agents), []
    for number, body in enumerate(scenario.agents + scenario.landmarks):
        if body.name.startswith("speaker"):  # Where it stands plays no part.
            continue
        role = "adversary" if "adversary" in body.name else "agent" if body.name else "landmark"
        is_goal = scenario.has_goal and number == agents + world["goal"]
        shown.append(discs.Disc(world["places"][number], body.radius, role, is_goal))
    message = world["message"] if scenario.rules == physics.COMMUNICATION else None
    return discs.paint(shown, KEYS[scenario.rules], f"backend: {game.spec.backend}", message)


def record(game: Any, steps: Steps, seconds: float) -> Animation:
    played = itertools.islice(steps, max(round(seconds * game.frames_a_second), 1))
    pictures, endings = zip(*((frame(game), step.ended[0]) for _, step in played), strict=True)
    usual = round(1000 / game.frames_a_second)
    durations = [PAUSE_MILLISECONDS if ended else usual for ended in endings]
    description = f"{KEYS[game.scenario.rules]} backend: {game.spec.backend}"
    return with_one_palette(pictures, discs.SHADES, durations, description)
