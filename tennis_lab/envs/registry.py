"""From what a user calls an environment to where it comes from, and so to the game itself."""

import importlib.util
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tennis_lab.envs import banana, particles, reacher, tennis
from tennis_lab.envs.checks import CheckedBatch
from tennis_lab.envs.contract import BatchedEnv, Simulator
from tennis_lab.envs.copies import BatchesOfOne, Copies, seeds_for
from tennis_lab.envs.installed import (
    LIBRARIES,
    REGISTERING,
    is_installed_game,
    known_games,
    present_name,
)
from tennis_lab.envs.labels import join_label, split_label
from tennis_lab.envs.unity.builds import build_exists
from tennis_lab.envs.unity.names import refuse_two_games, unsupported_game
from tennis_lab.errors import SettingsError, import_extra, install_advice, suggestion
from tennis_lab.provenance.references import label_of
from tennis_lab.values import MAX_SEED

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

# A game's name, a Gymnasium id, a module with a PettingZoo `parallel_env`, the path of a Unity
# build, or a factory. A factory with parameters `count` and `seed` returns a BatchedEnv; any other
# is called with nothing, and returns a PettingZoo ParallelEnv or a Gymnasium Env.
EnvSource = str | os.PathLike[str] | Callable[..., Any]
GAMES = {
    game.spec.name: game for game in (tennis.GAME, banana.GAME, reacher.GAME, *particles.GAMES)
}
# Such as CartPole-v1, or package.module:Space/Name-v0, which imports the module that registers it.
GYMNASIUM_ID = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+")
TURN_BASED = (
    "Turn-based games are not supported, since all our agents act at once. If every agent moves "
    "once in each round, wrap the game in pettingzoo.utils.aec_to_parallel."
)


def own_game(label: str) -> Simulator | None:
    """The simulator that this names, if it is one of ours."""
    name, options = split_label(label)
    game = GAMES.get(name.lower())
    if game is None or not options:
        return game
    if game.with_options is None:
        raise SettingsError(f"{name} takes no options, such as {next(iter(options))}.")
    if unknown := options.keys() - inspect.signature(game.with_options).parameters.keys():
        known = ", ".join(inspect.signature(game.with_options).parameters)
        raise SettingsError(f"{name} has no option {min(unknown)}. It takes: {known}.")
    try:
        return game.with_options(**options)
    except TypeError as error:
        raise SettingsError(f"{name} cannot be made: {error}.") from error


class Source(NamedTuple):
    """Where a game comes from."""

    kind: Literal["simulator", "gymnasium", "module", "build", "factory"]
    name: str
    options: dict[str, Any]
    maker: Any = None  # The `Simulator`, or the factory.

    @property
    def label(self) -> str:
        """As a user would type it, unless it is a factory."""
        return join_label(self.name, self.options)

    def open(
        self, count: int, seed: int, limit: int | None = None, drawn: bool = False
    ) -> BatchedEnv:
        if self.kind == "simulator":
            from tennis_lab.compiling import refuse_patches

            refuse_patches()
            return self.maker.make(count, seed, limit or self.maker.spec.time_limit)
        if self.kind == "build":
            from tennis_lab.envs.unity.batch import UnityBatch

            env: BatchedEnv = UnityBatch(self.name, count, seed, GAMES.values())
        elif self.kind == "factory" and {"count", "seed"} <= {
            *inspect.signature(self.maker).parameters
        }:
            if limit is None:  # The seeds that choose weights lie above those that a game may take.
                own_seed = seed if seed <= MAX_SEED else seeds_for(1, seed)[0]
                return CheckedBatch(self.maker(count=count, seed=own_seed))
            env = BatchesOfOne([self.maker(count=1, seed=x) for x in seeds_for(count, seed)])
        else:
            env = _adapted(self._copies(count, drawn), seed, self)
        if isinstance(env, Copies) and limit is not None:
            env.cut_at(limit)
        return env

    def _copies(self, count: int, drawn: bool) -> list[Any]:
        parameters, options = inspect.signature(self.maker).parameters, dict(self.options)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if drawn and (takes_any or "render_mode" in parameters):
            options["render_mode"] = "rgb_array"
        try:
            return [self.maker(**options) for _ in range(count)]
        except (TypeError, AssertionError) as error:
            if self.kind == "factory":
                raise
            raise SettingsError(f"{self.label} cannot be made: {error}") from error

    def modules(self) -> list[str]:
        """Where the game's code begins, and that of the adapter that plays it."""
        adapters = [f"{__package__}.gymnasium_adapter", f"{__package__}.pettingzoo_adapter"]
        if self.kind == "factory":
            return [*adapters, label_of(self.maker).partition(":")[0]]
        if self.kind == "simulator":
            return [label_of(self.maker.make).partition(":")[0].rpartition(".")[0]]
        if self.kind == "gymnasium":
            import gymnasium

            registering, _, name = self.name.rpartition(":")
            if not is_installed_game(name) and registering:
                importlib.import_module(registering)
            entry = gymnasium.spec(name).entry_point
            made_in = (entry if isinstance(entry, str) else label_of(entry)).partition(":")[0]
            return [adapters[0], made_in, *filter(None, [registering])]
        return [adapters[1], self.name] if self.kind == "module" else [f"{__package__}.unity.batch"]


def refuse_one_object(copies: list[Any]) -> None:
    if len({id(getattr(each, "unwrapped", each)) for each in copies}) < len(copies):
        raise SettingsError(
            "The factory returns the same object each time, so its copies would all be one game. "
            "Make a new one inside it, as in lambda: Game()."
        )


def _adapted(copies: list[Any], seed: int, source: Source) -> BatchedEnv:
    import gymnasium

    from tennis_lab.envs.gymnasium_adapter import GymnasiumBatch
    from tennis_lab.envs.pettingzoo_adapter import PettingZooBatch

    refuse_one_object(copies)
    label = None if source.kind == "factory" else source.label
    if isinstance(copies[0], gymnasium.Env):
        return GymnasiumBatch(copies, seed, label)
    if hasattr(copies[0], "agent_iter"):
        raise SettingsError(f"The factory must return a PettingZoo ParallelEnv. {TURN_BASED}")
    if not hasattr(copies[0], "possible_agents"):
        _refuse_other_things(copies[0])
        raise SettingsError(
            "The factory must return a PettingZoo ParallelEnv or a Gymnasium Env, "
            f"not {type(copies[0]).__name__}. The older package gym is not supported."
        )
    return PettingZooBatch(copies, seed, label)


def _refuse_outdated(name: str) -> None:
    if present := present_name(name):
        raise SettingsError(f"There is no game {name}. Its present name is {present}.")


def _from_gymnasium(name: str, /, **options: Any) -> Any:
    from tennis_lab.envs.gymnasium_adapter import make_gymnasium

    if ":" not in name and not is_installed_game(name):
        if library := REGISTERING.get(name.partition("-")[0]):
            import_extra(library, "envs")
        _refuse_outdated(name)
    if name.partition("-")[0] in REGISTERING:  # We draw these ourselves.
        options.pop("render_mode", None)
    return make_gymnasium(name, **options)


def _from_module(name: str, /, **options: Any) -> Any:
    if name.partition(".")[0] in LIBRARIES and name not in sys.modules:
        _refuse_outdated(name)
    if name.startswith("mpe2"):
        import_extra("mpe2", "envs")
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        advice = f" {install_advice('envs')}" * (error.name == "pygame")
        raise SettingsError(f"{name} cannot be imported: {error}.{advice}") from error
    if not hasattr(module, "parallel_env"):
        raise SettingsError(
            f"{name} has no parallel_env. {TURN_BASED * hasattr(module, 'env')}".strip()
        )
    parameters = inspect.signature(module.parallel_env).parameters
    if "render_mode" not in parameters and all(
        x.kind is not x.VAR_KEYWORD for x in parameters.values()
    ):
        options.pop("render_mode", None)
    return module.parallel_env(**options)


def _is_module(name: str) -> bool:
    parts = name.split(".")
    if parts[0].lower() in GAMES or not all(map(str.isidentifier, parts)):
        return False
    return parts[0] == "mpe2" or importlib.util.find_spec(parts[0]) is not None


def _refuse_other_things(env: Any) -> None:
    """What students give in place of a game, as an object or as its class."""
    kind = env if isinstance(env, type) else type(env)
    if hasattr(kind, "learn"):
        advice = "Give its class as learner=, or trained agents as start_from=."
    elif hasattr(kind, "updates_per_step"):
        advice = "Give it by name, as config=config."
    elif kind.__name__ == "UnityEnvironment" or isinstance(env, BatchedEnv):
        advice = 'Give the name of its game, such as "tennis", or the path of a Unity build.'
    else:
        return
    raise SettingsError(f"A {kind.__name__} cannot be given as env. {advice}")


def source_of(env: EnvSource) -> Source:
    """The one place where `env` is read. Nothing is made or launched."""
    _refuse_other_things(env)
    if callable(env):
        name = getattr(getattr(env, "func", env), "__name__", type(env).__name__)
        return Source("factory", f"factory:{name}", {}, env)
    if not isinstance(env, str | os.PathLike):
        raise SettingsError(
            f"env must be a game's name, or a function that makes one, not a {type(env).__name__} "
            "that is already made. Give its class, or a lambda that makes a new one."
        )
    name, options = split_label(path := os.fspath(env))
    if ours := own_game(path):
        return Source("simulator", *split_label(ours.spec.name), ours)
    # A file that happens to have an installed game's name is never launched in its place.
    if isinstance(env, str) and (not build_exists(env) or is_installed_game(name)):
        if GYMNASIUM_ID.fullmatch(name):
            return Source("gymnasium", name, options, partial(_from_gymnasium, name))
        if _is_module(name):
            return Source("module", name, options, partial(_from_module, name))
    if unsupported := unsupported_game(path):
        raise SettingsError(
            f"{unsupported} cannot be trained or scored here. Our games are {', '.join(GAMES)}."
        )
    if options and build_exists(name):
        raise SettingsError(f"{name} takes no options, such as {next(iter(options))}.")
    if not build_exists(path):
        refuse_two_games(path)
        advice = (present := present_name(name)) and f"Its present name is {present}."
        raise SettingsError(
            f"{name!r} is neither a Unity build nor a known game: {', '.join(GAMES)}, a Gymnasium "
            f"id or a PettingZoo module. {advice or suggestion(name, [*GAMES, *known_games()])}"
        )
    return Source("build", path, {})


def make_env(
    env: EnvSource = "tennis",
    count: int = 1,
    seed: int = 0,
    episode_steps: int | None = None,
    *,
    drawn: bool = False,
) -> BatchedEnv:
    """`count` copies of a game that step together. `drawn` asks it to have its own frames ready."""
    return source_of(env).open(count, seed, episode_steps, drawn)


def parallel_env(name: str = "tennis", **options: Any) -> "ParallelEnv":
    """A built-in game as a PettingZoo `ParallelEnv`. The first of `possible_agents` is A."""
    if (game := own_game(name)) is None:
        raise SettingsError(f"Unknown game {name!r}. {suggestion(name, GAMES)}")
    if len(game.spec.agents) == 1:
        raise SettingsError(
            f"{name} has one agent, so it is a Gymnasium environment: "
            f'gymnasium.make("{game.gymnasium_id}").'
        )
    if game.parallel_env:
        return pkgutil.resolve_name(game.parallel_env)(**options)
    from tennis_lab.envs.parallel import ParallelGame

    return ParallelGame(game, **options)
