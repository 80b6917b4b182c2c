"""A recipe: a run's settings, its learner's, and any parts that the user has handed in."""

import dataclasses
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tennis_agents as helper
from tennis_lab.envs.game import Game
from tennis_lab.errors import SettingsError, argument
from tennis_lab.evaluation.opponents import Opponents
from tennis_lab.learners.algorithm import Algorithm
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.registry import ALGORITHMS, algorithm_of
from tennis_lab.learners.roster import sharing_groups
from tennis_lab.learners.settings import MaddpgSettings
from tennis_lab.learners.warm_start import Start
from tennis_lab.provenance.references import resolve
from tennis_lab.recipes.reward_sizes import suited_reward_scale
from tennis_lab.recipes.settings import FIELDS, Field, RunSettings, fields_of, read_settings
from tennis_lab.recipes.spelling import find_name, hint, leaving_out
from tennis_lab.values import shown

STARTING = ("start_from", "layers", "model")  # The weights, and what `load` needs to read them.
# What `train`, `study` and `tune` take for themselves, so that no setting can be called so.
ARGUMENTS = (
    *("env", "recipe", "recipes", "seed", "seeds", "out", "resume", "progress", "live"),
    *("listeners", "file", "vary", "arms", "name", "notes", "workers", "ray", "reuse"),
    *("search", "trials", "confirm", "objective", "quiet", "help"),
    *(*Parts._fields, "start_from", "config"),
)


def values_of(settings: Any) -> dict[str, Any]:
    return {each.name: getattr(settings, each.name) for each in dataclasses.fields(settings)}


def refuse_idle(without_effect: dict[str, str]) -> None:
    """A run would otherwise seem to have tested these settings."""
    if without_effect:
        raise SettingsError(" ".join(without_effect.values()))


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str
    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    learner: Any = dataclasses.field(default_factory=MaddpgSettings)  # Its settings.
    parts: Parts = dataclasses.field(default_factory=Parts)
    start: Start | None = None
    given_game: Any = dataclasses.field(default=None, compare=False)  # Before these settings.
    opponents: Opponents = dataclasses.field(default_factory=Opponents, compare=False)
    shares_with_all: bool = False  # As in an early run, whose checkpoint has one network.
    suits_rewards: bool = False  # It is for any game of a kind, so reward_scale follows the game.
    scaled_from: float | None = None  # Its own reward_scale, if that did not suit the game.
    changes: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)  # The user's.
    # Those, and any that the user gave with the value that they already had.
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)

    @classmethod
    def blank(cls, name: str, algorithm: str) -> "Recipe":
        return cls(name, "", learner=ALGORITHMS[algorithm].settings())

    @property
    def game(self) -> Game:
        given, run = self.given_game, self.run
        changes = {"episode_steps": run.episode_steps, "solved_at": run.solved_at}
        return dataclasses.replace(given, teams=run.teams or given.teams, **changes)

    @property
    def kind(self) -> Algorithm:
        if self.parts.learner:
            return algorithm_of(self.parts.learner)
        return next(x for x in ALGORITHMS.values() if isinstance(self.learner, x.settings))

    @property
    def algorithm(self) -> str:
        return self.kind.name

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, flat."""
        return values_of(self.run) | values_of(self.learner)

    @property
    def fields(self) -> dict[str, Field]:
        return fields_of(RunSettings) | fields_of(self.learner.__class__)

    def read(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Settings of this recipe under their proper names, each value in its proper type."""
        for given in changes:
            if not find_name(given, self.fields) and (name := find_name(given, FIELDS)):
                raise SettingsError(
                    f"{self.name} is {self.algorithm.upper()}, which has no setting {name}. "
                    f"{hint(name, self.fields)}"
                )
        return read_settings(changes, self.fields)

    @property
    def idle(self) -> dict[str, str]:
        """Each setting that the rest, or the game, leave without effect, and why."""
        spec, reasons = self.game.spec, {}
        if not self.parts.learner:  # The user's own code may read any setting.
            groups = 1 if self.shares_with_all else len(sharing_groups(spec, True))
            reasons = self.kind.idle(self.learner, self.parts, spec.agents, groups)
        if self.run.target_score is not None:
            reasons["stop_when_solved"] = "beside target_score"
        if self.run.test_every is None:
            reasons["test_episodes"] = "without test_every"
        if self.start is None:
            reasons["hold_steps"] = "without start_from"
        if self.run.keep == "latest":
            reasons["evaluate_every evaluation_episodes"] = "when keep is latest"
        return {name: reason for names, reason in reasons.items() for name in names.split()}

    @property
    def without_effect(self) -> dict[str, str]:
        """A sentence for each of those that the user has set. A `Config` also brings defaults."""
        usual, own = values_of(type(self.learner)()), self.settings
        usual["stop_when_solved"] = False  # Which is what a target_score does anyway.
        asked = {name for name in self.changes if own[name] != usual.get(name)}
        idle = self.idle if asked else {}
        return {name: f"{name} has no effect {idle[name]}." for name in sorted(asked & idle.keys())}

    @property
    def notices(self) -> list[str]:
        """What the user might expect of this run, and will not get."""
        spec = self.game.spec
        usual = {x.name: x.default for x in dataclasses.fields(helper.Config)}
        own = values_of(self.learner) if self.algorithm == "maddpg" else {}
        names = [x for x in usual if x in own and own[x] != usual[x] and x not in self.given]
        names = [x for x in names if x not in self.idle]
        listed = ", ".join(f"{name}={shown(own[name])}" for name in names)
        who = self.name + ", with start_from," * bool(self.start)
        found = [f"The recipe {who} replaces these values of Config: {listed}."] * bool(names)
        if self.scaled_from is not None:
            size = "small" if self.learner.reward_scale > self.scaled_from else "large"
            found.append(
                f"The rewards of {spec.name} are too {size} for the recipe {self.name}, so "
                f"reward_scale is {self.learner.reward_scale:g} and not {self.scaled_from:g}."
            )
        if self.settings.get("share_weights") and not spec.declares_teams:
            found.append(
                f"The agents of {spec.name} are not known to have the same rewards, so they share "
                f"no weights. If they are one team, give {argument('teams', '*')}."
            )
        return found

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        """A copy with some settings or parts changed. Values may be text, as flags are."""
        recipe = self._with_parts({k: x for k, x in changes.items() if k in Parts._fields})
        read = recipe.read({k: x for k, x in changes.items() if k not in Parts._fields})
        try:
            run, learner = (
                dataclasses.replace(old, **{k: x for k, x in read.items() if k in values_of(old)})
                for old in (recipe.run, recipe.learner)
            )
        except ValueError as error:
            raise SettingsError(str(error)) from error
        recipe.kind.check_run(learner, run.envs)
        before = recipe.settings
        changed = recipe.changes | {name for name, value in read.items() if value != before[name]}
        given = recipe.given | {*read}
        return dataclasses.replace(recipe, run=run, learner=learner, changes=changed, given=given)

    def adjusted(self, settings: dict[str, Any], **about: Any) -> "Recipe":
        """With settings that we choose. They give way to the user's, and do not count as theirs."""
        changed = self.changed(leaving_out(settings, self.given))
        return dataclasses.replace(changed, changes=self.changes, given=self.given, **about)

    def starting_from(self, start: Start, chosen: Iterable[str]) -> "Recipe":
        """With settings that suit these weights, except those that the user has `chosen`."""
        suited = self.kind.settings_to_start(start.policy, self.learner)
        changed = self.changed(leaving_out(suited, [*chosen, *self.changes]))
        kept: dict[str, Any] = {"changes": self.changes, "given": self.given}
        scaled_from = None if "reward_scale" in suited else self.scaled_from
        return dataclasses.replace(changed, start=start, scaled_from=scaled_from, **kept)

    def suited_to_rewards(self) -> "Recipe":
        suited = suited_reward_scale(self.settings, self.game.trial.rewards)
        if not (self.suits_rewards and suited) or "reward_scale" in self.given:
            return self
        return self.adjusted(suited, scaled_from=self.learner.reward_scale)

    def _with_parts(self, given: dict[str, Any]) -> "Recipe":
        parts = {name: resolve(part, name) for name, part in given.items() if part is not None}
        recipe = self._with_learner(parts.pop("learner")) if "learner" in parts else self
        recipe = dataclasses.replace(recipe, parts=recipe.parts._replace(**parts))
        for name in recipe.parts.given.keys() - {"learner", *recipe.kind.takes}:
            raise SettingsError(
                f"{recipe.name} is {recipe.algorithm.upper()}, which takes no {name}."
            )
        return recipe

    def _with_learner(self, learner: Any) -> "Recipe":
        """A subclass keeps this recipe's settings. Any other learner keeps only the run's."""
        kind = algorithm_of(learner)
        own = (
            {}
            if kind.settings in [x.settings for x in ALGORITHMS.values()]
            else fields_of(kind.settings)
        )
        for name in own.keys() & {*ARGUMENTS, *fields_of(RunSettings)}:
            raise SettingsError(
                f"{learner.__name__} has a setting {name}, but so has a run. Rename it."
            )
        # The defaults that its own dataclass states are part of its code, so they take effect.
        users = [x for x in kind.settings.__mro__ if not x.__module__.startswith("tennis_")]
        stated = {name for each in users for name in inspect.get_annotations(each)}
        alike = kind.name == self.algorithm
        related = alike or issubclass(kind.settings, type(self.learner))
        kept = {k: x for k, x in values_of(self.learner).items() if k in fields_of(kind.settings)}
        settings = kind.settings(**{k: x for k, x in kept.items() if related and k not in stated})
        plain = kind.base is not None and learner is kind.base()
        parts = self.parts._replace(learner=None if plain else learner)
        name = self.name if alike else kind.name
        return dataclasses.replace(self, name=name, learner=settings, parts=parts)
