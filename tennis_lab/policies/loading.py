"""From whatever names some weights to a policy that plays them."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tennis_lab.envs.installed import present_name
from tennis_lab.envs.labels import split_label
from tennis_lab.envs.registry import EnvSource, is_safe_to_open, spec_of
from tennis_lab.errors import WeightsError, argument
from tennis_lab.files import has_stamp, own_runs
from tennis_lab.policies.foreign import foreign_actors, modelled_actors
from tennis_lab.policies.layers import Array
from tennis_lab.policies.mixing import mixed
from tennis_lab.policies.modules import Model
from tennis_lab.policies.policy import NetworkPolicy, Policy
from tennis_lab.policies.weights import policy_from, read_tensors

WeightsSource = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
PolicySource = WeightsSource | Policy

_PACKAGE = Path(__file__).parents[1]
# A wheel has the shipped weights inside the package, and a checkout has them beside it.
SHIPPED = (_PACKAGE if (_PACKAGE / "saved_model").is_dir() else _PACKAGE.parent) / "saved_model"


def weights_path(source: str | os.PathLike[str]) -> Path:
    """The file meant by a path, a run folder or the name of shipped weights."""
    path = Path(source).expanduser()
    shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.pt"))}
    for candidate in (path, path / "best.pt", path / "latest.pt", shipped.get(os.fspath(source))):
        if candidate and candidate.is_file():
            return candidate
    if path.is_dir():
        raise WeightsError(f"{path} is a folder with no best.pt. Name the weight files in it.")
    raise WeightsError(
        f"There is no file {path}. {own_runs()}The shipped weights are: {', '.join(shipped)}."
    )


def _load_file(
    source: str | os.PathLike[str], layers: str | None, env: EnvSource | None, model: Model | None
) -> NetworkPolicy:
    path = weights_path(source)
    content = read_tensors(path)
    if has_stamp(content, "checkpoint", path, WeightsError):
        raise WeightsError(f"{path} is for resuming a run. Play best.pt or latest.pt beside it.")
    if has_stamp(content, "weights", path, WeightsError):
        # A run that this process trained still has its networks.
        policy = policy_from(content, path, model or getattr(source, "networks", None) or None)
    elif model is not None:
        spec = spec_of(env or "tennis")
        policy = NetworkPolicy(modelled_actors(content, model, path, spec), discrete=spec.discrete)
    else:
        spec = spec_of(env or "tennis")
        choices = spec.action_sizes[0] if spec.discrete else None
        policy = NetworkPolicy(
            foreign_actors(content, layers, path, choices), discrete=spec.discrete
        )
    if not policy.is_finite():
        raise WeightsError(f"{path} holds NaN or infinite weights: its training diverged.")
    return policy


def load(
    *weights: WeightsSource,
    layers: str | None = None,
    env: EnvSource | None = None,
    model: Model | None = None,
) -> NetworkPolicy:
    """The policy in our file, a run folder, shipped weights by name, or other people's files.

    Several sources are one for each agent or for each team, in order, or say whom they play, as in
    "enemy_*=runs/second". `layers` states the forward pass of other people's actors, such as
    "fc1,relu,bn1,fc2,relu,fc3,tanh", and `env` their game, if not Tennis. `model` is the class
    of a network that is stored as a state dict, or "FILE.py:CLASS".
    """
    if layers and model:
        raise WeightsError("layers and model each state the forward pass. Give one of them.")
    if any(given is None for given in weights):
        raise WeightsError("There are no weights here, only None. Did loading them fail?")
    sources = [
        source
        for given in weights
        for source in ([given] if isinstance(given, str | os.PathLike) else given)
    ]
    if not sources:
        raise WeightsError("Name at least one weight file.")
    patterns, paths = zip(*map(_pattern_and_path, sources), strict=True)
    policies = [_load_file(path, layers, env, model) for path in paths]
    policy = policies[0] if patterns == (None,) else mixed(policies, patterns)
    policy.source = " and ".join(map(_shown, paths))
    return policy


def _shown(source: str | os.PathLike[str]) -> str:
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
    named = [given for given in weights if not callable(given)]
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


def env_for(policy: Policy) -> str:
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
    return trained_on or "tennis"
