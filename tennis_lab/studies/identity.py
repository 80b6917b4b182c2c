"""A short key that changes whenever a run's game, settings or code do."""

import json

from tennis_lab.envs.game import Game, game_of
from tennis_lab.envs.registry import EnvSource
from tennis_lab.provenance.sources import digest
from tennis_lab.recipes.recipe import Recipe
from tennis_lab.training.assembly import RunCode, game_code, learner_code


def run_key(env: EnvSource | Game, recipe: Recipe, code: RunCode | None = None) -> str:
    game = game_of(env)
    code = code or RunCode(learner_code(recipe), game_code(game.source))
    start = [recipe.start.digest] if recipe.start else []
    facts = [
        game.source.label,
        game.teams,
        game.trial.signature,
        recipe.settings,
        code.fingerprints,
        *start,
    ]
    return digest(json.dumps(facts, sort_keys=True))
