"""From what a user calls an environment to the environment itself."""

import importlib.util
import inspect
import os
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from tennis_lab.envs import banana, particles, reacher, tennis
from tennis_lab.envs.checks import CheckedBatch
from tennis_lab.envs.contract import BatchedEnv, EnvSpec, Game
from tennis_lab.envs.copies import BatchesOfOne, Copies, seeds_for
from tennis_lab.envs.installed import (
    LIBRARIES,
    REGISTERING,
    is_installed_game,
    known_games,
    library_games,
    present_name,
)
from tennis_lab.envs.labels import join_label, split_label
from tennis_lab.envs.unity.builds import build_exists
from tennis_lab.envs.unity.names import game_named_by, unsupported_game
from tennis_lab.errors import SettingsError, TennisError, import_extra, install_advice, suggestion
from tennis_lab.provenance.references import label_of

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


def own_game(env: EnvSource) -> Game | None:
    """The record of the simulator that `env` names, if it is one of ours."""
    name, options = ("", {}) if callable(env) else split_label(os.fspath(env))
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


def _named(env: EnvSource) -> str:
    """The name without its options, or nothing if `env` is a factory or a path."""
    if not isinstance(env, str):
        return ""
    name = split_label(env)[0]
    # A file that happens to have an installed game's name is never launched in its place.
    return name if not build_exists(env) or is_installed_game(name) else ""


def is_gymnasium_id(env: EnvSource) -> bool:
    return bool(GYMNASIUM_ID.fullmatch(_named(env)))


def is_module(env: EnvSource) -> bool:
    parts = _named(env).split(".")
    if parts[0].lower() in GAMES or own_game(env) or not all(map(str.isidentifier, parts)):
        return False
    return parts[0] == "mpe2" or importlib.util.find_spec(parts[0]) is not None


def is_build(env: EnvSource) -> bool:
    """Whether `env` stands for a Unity build, of which each copy costs a process."""
    return not (callable(env) or own_game(env) or is_gymnasium_id(env) or is_module(env))


def is_safe_to_open(label: str) -> bool:
    """Whether a file may choose this game. It must not get to choose what is imported or read."""
    name, options = split_label(label)
    if name.startswith("mpe2.") and not library_games("mpe2"):
        raise TennisError(f"{label} needs mpe2. {install_advice('envs')}")
    plain = all(isinstance(x, int | float | None) for x in options.values())
    return bool(own_game(label)) or (plain and is_installed_game(name))


def with_options(env: EnvSource, options: dict[str, Any] | None) -> EnvSource:
    """The game with further keyword arguments."""
    if not options:
        return env
    if callable(env):
        return partial(env, **options)
    if is_build(env):
        check_env(env)
        raise SettingsError(f"{os.fspath(env)} takes no options, such as {next(iter(options))}.")
    name, earlier = split_label(os.fspath(env))
    return env_label(join_label(name, earlier | options))


def env_label(env: EnvSource) -> str:
    """How stored settings name an environment."""
    if callable(env):
        return f"factory:{getattr(getattr(env, 'func', env), '__name__', type(env).__name__)}"
    return game.spec.name if (game := own_game(env)) else join_label(*split_label(os.fspath(env)))


def check_env(env: EnvSource) -> None:
    """Refuse a name that is no game that we can play, without starting a build."""
    if is_gymnasium_id(env) or is_module(env):
        spec_of(env)
    elif not callable(env) and is_build(env) and (unsupported := unsupported_game(env)):
        raise SettingsError(
            f"{unsupported} cannot be trained or scored here. Our games are {', '.join(GAMES)}."
        )
    elif not callable(env) and is_build(env) and not build_exists(env):
        present = present_name(split_label(name := os.fspath(env))[0])
        advice = f"Its present name is {present}." if present else None
        raise SettingsError(
            f"{name!r} is neither a Unity build nor a known game: {', '.join(GAMES)}, a Gymnasium "
            f"id or a PettingZoo module. {advice or suggestion(name, [*GAMES, *known_games()])}"
        )


def _refuse_outdated(name: str) -> None:
    if present := present_name(name):
        raise SettingsError(f"There is no game {name}. Its present name is {present}.")


def spec_of(env: EnvSource) -> EnvSpec:
    """What a game is. A build is not launched to ask: it is what its name says, or else Tennis."""
    if not callable(env) and not is_gymnasium_id(env) and not is_module(env):
        return (own_game(env) or GAMES.get(game_named_by(env), tennis.GAME)).spec
    with make_env(env) as game:
        return game.spec


def default_recipe(env: EnvSource) -> str:
    return spec_of(env).default_recipe


def make_env(
    env: EnvSource = "tennis",
    count: int = 1,
    seed: int = 0,
    episode_steps: int | None = None,
    *,
    drawn: bool = False,
) -> BatchedEnv:
    """`count` copies of a game that step together. `drawn` asks it to have its own frames ready."""
    drawing = {"render_mode": "rgb_array"} if drawn else {}
    label = env_label(env)
    if ours := own_game(env):
        from tennis_lab.compiling import refuse_patches

        refuse_patches()
        limit = {} if episode_steps is None else {"episode_steps": episode_steps}
        return ours.make(count, seed, **limit)
    if is_gymnasium_id(env):
        from tennis_lab.envs.gymnasium_adapter import GymnasiumBatch, make_gymnasium

        name, options = split_label(label)
        if ":" not in name and not is_installed_game(name):
            if library := REGISTERING.get(name.partition("-")[0]):
                import_extra(library, "envs")
            _refuse_outdated(name)
        copies = [make_gymnasium(name, episode_steps, **options | drawing) for _ in range(count)]
        return GymnasiumBatch(copies, seed, label)
    if callable(env):
        game = _from_factory(env, count, seed, drawing, cut=episode_steps is not None)
    elif is_module(env):
        game = _from_module(label, count, seed, drawing)
    else:
        from tennis_lab.envs.unity.batch import UnityBatch

        check_env(env)
        game = UnityBatch(env, count, seed)
    if isinstance(game, Copies):
        game.episode_steps = episode_steps
    return game


def _from_module(label: str, count: int, seed: int, drawing: dict[str, str]) -> BatchedEnv:
    name, options = split_label(label)
    if name.partition(".")[0] in LIBRARIES:
        _refuse_outdated(name)
    if name.startswith("mpe2"):
        import_extra("mpe2", "envs")
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        advice = f" {install_advice('envs')}" * (error.name == "pygame")
        raise SettingsError(f"{name} cannot be imported: {error}.{advice}") from error
    factory = getattr(module, "parallel_env", None)
    if factory is None and hasattr(module, "env"):
        raise SettingsError(f"{name} has no parallel_env. {TURN_BASED}")
    if factory is None:
        raise SettingsError(f"The module {name} has no parallel_env.")
    try:
        return _from_factory(partial(factory, **options), count, seed, drawing, label)
    except (TypeError, AssertionError) as error:
        raise SettingsError(f"{label} cannot be made: {error}") from error


def _from_factory(
    factory: Callable[..., Any],
    count: int,
    seed: int,
    drawing: dict[str, str],
    label: str | None = None,
    cut: bool = False,
) -> BatchedEnv:
    parameters = inspect.signature(factory).parameters
    if {"count", "seed"} <= parameters.keys():
        if cut:
            return BatchesOfOne([factory(count=1, seed=x % 2**31) for x in seeds_for(count, seed)])
        return CheckedBatch(factory(count=count, seed=seed))

    import gymnasium

    from tennis_lab.envs.gymnasium_adapter import GymnasiumBatch
    from tennis_lab.envs.pettingzoo_adapter import PettingZooBatch

    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    options = drawing if takes_any or "render_mode" in parameters else {}
    copies = [factory(**options) for _ in range(count)]
    if isinstance(copies[0], gymnasium.Env):
        return GymnasiumBatch(copies, seed)
    if hasattr(copies[0], "agent_iter"):
        raise SettingsError(f"The factory must return a PettingZoo ParallelEnv. {TURN_BASED}")
    if not hasattr(copies[0], "possible_agents"):
        raise SettingsError(
            "The factory must return a PettingZoo ParallelEnv or a Gymnasium Env, "
            f"not {type(copies[0]).__name__}. The older package gym is not supported."
        )
    return PettingZooBatch(copies, seed, label)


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


def modules_of(env: EnvSource) -> list[str]:
    """Where a game's code begins, and that of the adapter that plays it."""
    adapters = [f"{__package__}.gymnasium_adapter", f"{__package__}.pettingzoo_adapter"]
    if callable(env):
        return [*adapters, label_of(env).partition(":")[0]]
    if game := own_game(env):
        return [getattr(game.make, "func", game.make).__module__.rpartition(".")[0]]
    if is_gymnasium_id(env):
        import gymnasium

        registering, _, name = _named(env).rpartition(":")
        if not is_installed_game(name) and registering:
            importlib.import_module(registering)
        entry = gymnasium.spec(name).entry_point
        made_in = (entry if isinstance(entry, str) else label_of(entry)).partition(":")[0]
        return [adapters[0], made_in, *filter(None, [registering])]
    return [adapters[1], _named(env)] if is_module(env) else [f"{__package__}.unity.batch"]
