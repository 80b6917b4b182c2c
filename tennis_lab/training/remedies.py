"""What to try after a run that has learnt nothing. Only what would be accepted is advised."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from tennis_lab.errors import SettingsError
from tennis_lab.recipes.catalogue import RECIPES
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.recipes.reward_sizes import suited_reward_scale
from tennis_lab.training.progress import Progress

FRAMES = 4


def remedies_for(plan: Recipe, progress: Progress, rewards: ArrayLike) -> dict[str, Any]:
    """Settings to try one at a time, each beside those that the user has given."""
    settings, spec = plan.settings, plan.game.spec
    ideas = suited_reward_scale(settings, rewards)
    keeps_networks = plan.start or plan.parts.given
    for name in () if keeps_networks else (spec.default_recipe, "mappo"):
        if name != plan.name and _is_accepted(plan, "recipe", name):
            ideas.setdefault("recipe", name)
    discrete = "epsilon_decay_steps", "noisy_sigma", "entropy_bonus"
    for name in discrete if spec.discrete else ("noise_decay_steps", "initial_sigma"):
        if value := settings.get(name):
            ideas[name] = 2 * value
    if not (keeps_networks or settings.get("recurrent")):
        ideas |= {"frames": max(FRAMES, 2 * settings.get("frames", 1)), "recurrent": True}
    accepted = {name: x for name, x in ideas.items() if _is_accepted(plan, name, x)}
    return accepted | _larger_budget(settings, progress)


def _larger_budget(settings: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """Twice the one that ran out."""
    for name, used in (("max_steps", progress.steps), ("max_episodes", progress.episodes)):
        if settings[name] is not None and used >= settings[name]:
            return {name: 2 * used}
    return {"max_seconds": 2 * settings["max_seconds"]}


def _is_accepted(plan: Recipe, name: str, value: Any) -> bool:
    try:
        if name == "recipe":
            given = {x: plan.settings[x] for x in plan.changes}
            other = replace(RECIPES[value].changed(given), given_game=plan.given_game)
        else:
            other = plan.changed({name: value})
        other.kind.check_fit(other.game.spec, other.learner)
    except SettingsError:
        return False
    return name not in other.idle and other.without_effect.keys() <= plan.without_effect.keys()
