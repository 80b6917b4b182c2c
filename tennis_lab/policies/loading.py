"""From whatever names some weights to a policy that plays them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tennis_lab.envs.installed import present_name
from tennis_lab.envs.labels import split_label
from tennis_lab.envs.registry import EnvSource, is_safe_to_open, spec_of
from tennis_lab.errors import WeightsError, argument
from tennis_lab.files import has_stamp, own_runs
from tennis_lab.policies.finding import actor_files, files_meant
from tennis_lab.policies.foreign import actors_in, foreign_policy
from tennis_lab.policies.layers import Array
from tennis_lab.policies.mixing import mixed
from tennis_lab.policies.modules import Model
from tennis_lab.policies.own_class import game_for, modelled_policy
from tennis_lab.policies.own_loop import actor_states, is_live, live_policy, saved_policy
from tennis_lab.policies.policy import NetworkPolicy, Policy
from tennis_lab.policies.weights import policy_from, read_tensors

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
    return isinstance(source, dict) or is_live(source)


def _read(source: Any) -> tuple[Path, Any]:
    if isinstance(source, dict):
        return Path(_shown(source)), source
    content = read_tensors(path := weights_path(source))
    if has_stamp(content, "checkpoint", path, WeightsError):
        raise WeightsError(f"{path} is for resuming a run. Play best.pt or latest.pt beside it.")
    return path, content


def _is_ours(path: Path, content: Any) -> bool:
    return has_stamp(content, "weights", path, WeightsError)


def _agents_of(env: EnvSource | None, model: Model | None, path: Path) -> int:
    """How many files like this one make up a game's players."""
    if _is_ours(*(file := _read(path))):
        return 1
    if states := actor_states(file[1]):
        game = saved_policy(file[1], path, None, model, env).likely_env or "tennis"
        return 1 if "networks 0" in file[1] else len(spec_of(game).agents) // len(states)
    if model is not None:
        modelled_policy([file], model, game := game_for(file[1], env), play=False)
        return len(spec_of(game).agents)
    actors = actors_in(file[1], path, env, None)
    return len(spec_of(actors.game).agents) // len(actors.networks)


def _expanded(sources: list[Source], env: EnvSource | None, model: Model | None) -> list[Source]:
    """With folders and patterns opened, and the critics that a shell's *.pth brings passed over."""
    agents_of = partial(_agents_of, env, model)
    expanded: list[Source] = []
    for source in sources:
        path = Path(source).expanduser()
        is_run = any((path / name).is_file() for name in ("best.pt", "latest.pt"))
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


def _policies(
    sources: Sequence[Source],
    layers: str | None,
    env: EnvSource | None,
    model: Model | None,
    together: bool,
) -> list[NetworkPolicy]:
    """One for each source. `together`, one author's files give one policy between them."""
    files = [(Path(), None) if is_live(source) else _read(source) for source in sources]
    together = together and not any(
        x is None or _is_ours(path, x) or actor_states(x) for path, x in files
    )
    policies = []
    for numbers in [range(len(files))] if together else [[x] for x in range(len(files))]:
        group = [files[number] for number in numbers]
        path, content = group[0]
        if content is None:
            policy = live_policy(sources[numbers[0]], env)
        elif _is_ours(path, content):
            # A run that this process trained still has its networks.
            networks = model or getattr(sources[numbers[0]], "networks", None) or None
            policy = policy_from(content, path, networks)
        elif actor_states(content):
            policy = saved_policy(content, path, layers, model, env)
        elif model is not None:
            policy = modelled_policy(group, model, game := game_for(content, env))
            policy.likely_env = game
        else:
            actors = [actors_in(content, path, env, layers) for path, content in group]
            if any(
                each.shapes != actors[0].shapes or len(each.networks) > 1 for each in actors[1:]
            ):
                return _policies(sources, layers, env, model, together=False)
            policy = foreign_policy(actors, layers)
            policy.likely_env = actors[0].game
        if not policy.is_finite():
            shown = _shown(sources[numbers[0]])
            raise WeightsError(f"{shown} holds NaN or infinite weights: its training diverged.")
        policies.append(policy)
    return policies


def load(
    *weights: WeightsSource,
    layers: str | None = None,
    env: EnvSource | None = None,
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
    if layers and model:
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
    for source in (x for x in sources if callable(x) and not is_live(x)):
        raise WeightsError(
            f"This {type(source).__name__} carries no normaliser. Give the whole agent.actor, or "
            "save its state dict and name its class as model."
        )
    patterns, named = zip(*map(_pattern_and_path, sources), strict=True)
    paths = (
        list(named)
        if any(patterns) or any(map(_is_in_memory, named))
        else _expanded(list(named), env, model)
    )
    policies = _policies(paths, layers, env, model, together=not any(patterns))
    policy = policies[0]
    if len(policies) > 1 or any(patterns):
        policy = mixed(policies, patterns if any(patterns) else [None] * len(policies))
        policy.likely_env = policies[0].likely_env
    policy.source = " and ".join(map(_shown, paths))
    return policy


def _shown(source: Any) -> str:
    if _is_in_memory(source):
        return f"the live {type(source).__name__}" if is_live(source) else "the state dict"
    path = weights_path(source)
    ours = path.resolve().parent == SHIPPED.resolve()
    return f"the shipped {path.name}" if ours else str(path)


def _pattern_and_path(source: str | os.PathLike[str]) -> tuple[str | None, str | os.PathLike[str]]:
    if isinstance(source, str) and "=" in source and not Path(source).exists():
        agent_pattern, path = source.split("=", 1)
        if "/" not in agent_pattern and "\\" not in agent_pattern:
            return agent_pattern, path
    return None, source


def playable(
    weights: Sequence[PolicySource],
    layers: str | None,
    batched: bool,
    env: EnvSource | None,
    model: Model | None = None,
) -> Policy:
    """A policy for a batch of environments, from a function or from what `load` takes."""
    named = [given for given in weights if is_live(given) or not callable(given)]
    if len(named) == len(weights):
        return load(*named, layers=layers, env=env, model=model)
    policy = weights[0]
    if len(weights) > 1 or not callable(policy):
        raise WeightsError("Give one function for all the agents, or weight files alone.")
    if batched or isinstance(policy, NetworkPolicy):
        return policy
    if hasattr(policy, "reset"):
        raise WeightsError("A policy with memory must be batched, to keep environments apart.")

    def one_by_one(observations: Array) -> Array:
        return np.stack([np.asarray(policy(each)) for each in observations])

    one_by_one.__name__ = getattr(policy, "__name__", type(policy).__name__)
    return one_by_one


def source_of(policy: Policy) -> str:
    """Whose play a score or an animation shows."""
    if isinstance(policy, NetworkPolicy):
        return policy.source
    return f"the function {getattr(policy, '__name__', type(policy).__name__)}"


def env_for(policy: Policy) -> EnvSource:
    """The game that a policy plays when none is named."""
    trained_on = policy.env if isinstance(policy, NetworkPolicy) else None
    if trained_on and not is_safe_to_open(trained_on):
        present = present_name(split_label(trained_on)[0])
        flag = argument("env", present or trained_on)
        advice = "from Python" if trained_on.startswith("factory:") else f"if it is yours: {flag}"
        advice = f"by its present name: {flag}" if present else advice
        raise WeightsError(
            f"These weights were trained on {trained_on}, which a stored file may not import or "
            f"launch. Give that as env, {advice}"
        )
    return trained_on or getattr(policy, "likely_env", None) or "tennis"
