"""From whatever names some weights to a policy that plays them."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tennis_lab.envs.game import Game, game_of, say_how_it_differs, trained_game
from tennis_lab.envs.registry import EnvSource
from tennis_lab.errors import WeightsError, stopped_in_one_line
from tennis_lab.files import has_stamp, own_runs
from tennis_lab.policies.finding import actor_files, files_meant
from tennis_lab.policies.foreign import actors_in, foreign_policy
from tennis_lab.policies.layers import Array
from tennis_lab.policies.mixing import mixed, owners_named
from tennis_lab.policies.modules import Model
from tennis_lab.policies.own_class import modelled_actors, modelled_policy
from tennis_lab.policies.own_loop import actor_states, is_live, live_policy, saved_policy
from tennis_lab.policies.passes import WIRINGS, words_of
from tennis_lab.policies.policy import NetworkPolicy, Policy
from tennis_lab.policies.weights import policy_from, read_tensors

Env = EnvSource | Game | None
Source = str | os.PathLike[str]
WeightsSource = Any  # A `Source`, the helper's agents, an actor, a state dict, or a list of those.
PolicySource = WeightsSource | Policy

_PACKAGE = Path(__file__).parents[1]
# A wheel has the shipped weights inside the package, and a checkout has them beside it.
SHIPPED = (_PACKAGE if (_PACKAGE / "saved_model").is_dir() else _PACKAGE.parent) / "saved_model"


def _shipped() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED.glob("*.pt"))}


def weights_path(source: str | os.PathLike[str]) -> Path:
    """The file meant by a path, a run folder or the name of shipped weights."""
    path = Path(source).expanduser()
    shipped = _shipped()
    for candidate in (path, path / "best.pt", path / "latest.pt", shipped.get(os.fspath(source))):
        if candidate and candidate.is_file():
            return candidate
    if path.is_dir():
        raise WeightsError(f"{path} is a folder with no best.pt. Name the weight files in it.")
    raise WeightsError(
        f"There is no file {path}. {own_runs()}The shipped weights are: {', '.join(shipped)}."
    )


def _is_in_memory(source: Any) -> bool:
    return isinstance(source, dict | NetworkPolicy) or is_live(source)


def _read(source: Any) -> tuple[Path, Any]:
    if _is_in_memory(source):
        return Path(_shown(source)), source
    content = read_tensors(path := weights_path(source))
    if has_stamp(content, "checkpoint", path, WeightsError):
        raise WeightsError(f"{path} is for resuming a run. Play best.pt or latest.pt beside it.")
    return path, content


def _is_ours(path: Path, content: Any) -> bool:
    return has_stamp(content, "weights", path, WeightsError)


def _agents_of(game: Callable[[], Any], model: Model | None, path: Path) -> int:
    """How many files like this one make up a game's players."""
    if _is_ours(*(file := _read(path))) or "networks 0" in getattr(file[1], "keys", tuple)():
        return 1
    if states := actor_states(file[1]):
        return len(
            (
                game() or game_of(saved_policy(file[1], path, None, model).game or "tennis")
            ).spec.agents
        ) // len(states)
    if model is not None:
        return len(modelled_actors([file], model, game())[1].spec.agents)
    actors = actors_in(file[1], path, game(), None)
    return len(actors.game.spec.agents) // len(actors.networks)


def _expanded(sources: list[Source], agents_of: Callable[[Path], int]) -> list[Source]:
    """With folders and patterns opened, and the critics that a shell's *.pth brings passed over."""
    expanded: list[Source] = []
    for source in sources:
        path = Path(source).expanduser()
        is_run = any((path / name).is_file() for name in ("best.pt", "latest.pt"))
        if not is_run and (path / "summary.json").is_file() and (path / "script-files").is_dir():
            raise WeightsError(
                f"We could not see how the script of {path} turns an observation into an action. "
                "If its networks take and give the game's own numbers, name their files."
            )
        if is_run or str(source) in _shipped() or (files := files_meant(path)) is None:
            expanded.append(source)
        else:
            expanded += actor_files(files, agents_of, os.fspath(source))
    paths = [Path(source) for source in expanded]
    if len(paths) < 2 or not all(x.is_file() and not _is_ours(*_read(x)) for x in paths):
        return expanded
    playable, needed = [], 1
    for path in paths:
        with suppress(WeightsError):
            needed = agents_of(path)
            playable.append(path)
    if len(playable) == len(paths) == needed:  # They are named in the order that is wanted.
        return expanded
    for path in set(paths) - set(playable):  # A damaged file may be one of the actors.
        _read(path)
    return [*actor_files(paths, agents_of, "these files")]


def _own_policy(
    source: Any, file: tuple[Path, Any], layers: Any, model: Any
) -> NetworkPolicy | None:
    """What we or the helper have made, in any form. Otherwise None."""
    path, content = file
    if isinstance(content, NetworkPolicy):
        return replace(content)
    if is_live(content):
        return live_policy(content)
    if _is_ours(path, content):  # A run that this process trained still has its networks and game.
        policy = policy_from(content, path, model or getattr(source, "networks", None) or None)
        return replace(policy, game=getattr(source, "game", None))
    return saved_policy(content, path, layers, model) if actor_states(content) else None


def _policies(
    sources: Sequence[Source], layers: Any, env: Env, model: Any, together: bool
) -> list[NetworkPolicy]:
    """One for each source. `together`, one author's files give one policy between them."""
    files = list(map(_read, sources))
    own = [_own_policy(*each, layers, model) for each in zip(sources, files, strict=True)]
    foreign = [file for file, policy in zip(files, own, strict=True) if policy is None]
    together, known = together and len(foreign) == len(files), [x for x in own if x and x.env]
    game = None  # Our own files need none until they play.
    if len(known) < len(files) and (env or known):
        game = game_for(known[0], env)[0] if known else game_of(env or "")
    if model is not None:
        theirs = [
            modelled_policy(x, model, game, layers)
            for x in ([foreign] if together else zip(foreign, strict=True))
        ]
    else:
        actors = [actors_in(content, path, game, layers) for path, content in foreign]
        alike = all(x.shapes == actors[0].shapes and len(x.networks) == 1 for x in actors[1:])
        theirs = [
            foreign_policy(x, layers)
            for x in ([actors] if together and alike else zip(actors, strict=True))
        ]
    policies = theirs if together else [theirs.pop(0) if x is None else x for x in own]
    for source, policy in zip(sources, policies, strict=False):
        if not policy.is_finite():
            raise WeightsError(
                f"{_shown(source)} holds NaN or infinite weights: its training diverged."
            )
    return [
        replace(x, game=game, agents=game.spec.names) if game and not x.env else x for x in policies
    ]


@stopped_in_one_line()
def load(
    *weights: WeightsSource,
    layers: str | None = None,
    env: Env = None,
    model: Model | None = None,
) -> NetworkPolicy:
    """The policy in our file, a run folder, shipped weights by name, or other people's files.

    It also takes the helper's agents, their actors, and any file in which either was saved.

    Several sources are one for each agent or for each team, in order, or say whom they play, as in
    "enemy_*=runs/second". A folder or "*.pth" is searched for actors. Their forward pass is
    worked out unless `layers` states it, as in "fc1,relu,bn1,fc2,relu,fc3,tanh", and `env` is
    their game if it is none of the course's. `model` is the class
    of a network that is stored as a state dict, or "FILE.py:CLASS".
    """
    if model and not set(words_of(layers)) <= WIRINGS.keys():
        raise WeightsError("layers and model each state the forward pass. Give one of them.")
    if any(given is None for given in weights):
        raise WeightsError("There are no weights here, only None. Did loading them fail?")
    sources = [
        source
        for given in weights
        for source in (
            [given] if isinstance(given, str | os.PathLike) or _is_in_memory(given) else given
        )
    ]
    if not sources:
        raise WeightsError("Name at least one weight file.")
    for source in (x for x in sources if callable(x) and not _is_in_memory(x)):
        raise WeightsError(
            f"This {type(source).__name__} carries no normaliser. Give the whole agent.actor, or "
            "save its state dict and name its class as model."
        )
    patterns, named = zip(*map(pattern_and_path, sources), strict=True)
    paths = list(named)
    if not any(patterns) and not any(map(_is_in_memory, named)):
        paths = _expanded(paths, partial(_agents_of, cache(lambda: env and game_of(env)), model))
    policies = _policies(paths, layers, env, model, together=not any(patterns))
    policy = policies[0]
    if len(policies) > 1 or any(patterns):
        policy = mixed(
            policies, owners_named(policies, patterns if any(patterns) else [None] * len(policies))
        )
    policy.source = " and ".join(map(_shown, paths))
    games = [x.game for x in policies if x.agents and not x.env and x.game]
    return policy.fitted_to(games[0].spec) if games else policy


def _shown(source: Any) -> str:
    if isinstance(source, NetworkPolicy):
        return source.source or "a policy"
    if _is_in_memory(source):
        return f"the live {type(source).__name__}" if is_live(source) else "the state dict"
    path = weights_path(source)
    ours = path.resolve().parent == SHIPPED.resolve()
    return f"the shipped {path.name}" if ours else str(path)


def pattern_and_path(source: str | os.PathLike[str]) -> tuple[str | None, str | os.PathLike[str]]:
    if isinstance(source, str) and "=" in source and not Path(source).exists():
        agent_pattern, path = source.split("=", 1)
        in_folder = Path(source).parent.name and Path(Path(source).parts[0]).is_dir()  # lr=1/*.pth
        if "/" not in agent_pattern and "\\" not in agent_pattern and not in_folder:
            return agent_pattern, path
    return None, source


def playable(
    weights: Sequence[PolicySource],
    layers: str | None,
    batched: bool,
    env: Env,
    model: Model | None = None,
) -> Policy:
    """A policy for a batch of environments, from a function or from what `load` takes."""
    for number in (x for x in weights if isinstance(x, int | float)):
        raise WeightsError(f"{number} is no policy. Name what it is for, as in episodes={number}.")
    named = [given for given in weights if _is_in_memory(given) or not callable(given)]
    if len(named) == len(weights):
        return load(*named, layers=layers, env=env, model=model)
    policy = weights[0]
    if len(weights) > 1 or not callable(policy):
        raise WeightsError("Give one function for all the agents, or weight files alone.")
    if batched:
        return policy
    if hasattr(policy, "reset"):
        raise WeightsError("A policy with memory must be batched, to keep environments apart.")

    def one_by_one(observations: Array) -> Array:
        return np.stack([np.asarray(policy(each)) for each in observations])

    one_by_one.__name__ = getattr(policy, "__name__", type(policy).__name__)
    return one_by_one


def played_by(policy: Policy) -> str:
    """Whose play a score or an animation shows."""
    if isinstance(policy, NetworkPolicy):
        return policy.source
    return f"the function {getattr(policy, '__name__', type(policy).__name__)}"


def game_for(policy: Policy, env: Env, episode_steps: int | None = None) -> tuple[Game, str]:
    """The game that a policy plays, and how it differs from the one that it was trained on."""
    record, own = (policy.record, policy.game) if isinstance(policy, NetworkPolicy) else ({}, None)
    game = trained_game(record, env or own) if record else game_of(env or own or "tennis")
    if episode_steps not in (None, game.spec.time_limit):
        game = replace(game, episode_steps=episode_steps, solved_at=None)
    return game, say_how_it_differs(record, game.record()) if record else ""
