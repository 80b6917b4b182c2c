"""From a recipe and a game to a learner, with its plug-ins around it."""

import dataclasses
import itertools
from functools import partial

import psutil

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.errors import SettingsError
from tennis_lab.learners.compiled import dqn as compiled_dqn
from tennis_lab.learners.compiled import maddpg as compiled_maddpg
from tennis_lab.learners.contract import Learner
from tennis_lab.learners.dqn import DQN
from tennis_lab.learners.ensemble import Ensemble
from tennis_lab.learners.extended import ExtendedMADDPG
from tennis_lab.learners.inferring import InferringMADDPG
from tennis_lab.learners.replay_transforms import Mirrored
from tennis_lab.learners.roster import roster_of
from tennis_lab.learners.settings import DqnSettings, MaddpgSettings
from tennis_lab.learners.wrappers import ActionRepeat, Preprocessed
from tennis_lab.policies.preprocessing import Preprocessing
from tennis_lab.recipes.catalogue import Recipe


def check_fit(plan: Recipe, spec: EnvSpec) -> None:
    """Refuse a recipe that cannot learn this game."""
    config, view = plan.learner, Preprocessing.of(plan.learner)
    if isinstance(config, DqnSettings):
        if not spec.discrete or len(spec.agents) > 1:
            raise SettingsError(
                f"{plan.name} is DQN, for one agent with discrete actions, and {spec.name} has "
                f"{f'{len(spec.agents)} agents' if spec.discrete else 'continuous ones'}."
            )
        if config.mirror and not spec.mirror:
            raise SettingsError(f"mirror needs a game with a known symmetry, not {spec.name}.")
    else:
        roster_of(config, spec)
        if config.infer_policies and plan.run.engine == "compiled":
            raise SettingsError("infer_policies runs on the torch engine only.")
    if misfit := view.misfit(spec):
        raise SettingsError(misfit)


def make_learner(plan: Recipe, spec: EnvSpec, seed: int) -> Learner:
    config, engine, view = plan.learner, plan.run.engine, Preprocessing.of(plan.learner)
    check_fit(plan, spec)
    _check_memory(config, max(view.input_sizes(spec)), spec)
    compiled = engine == "compiled" or (engine == "auto" and config.device == "cpu")
    try:
        if isinstance(config, DqnSettings):
            learner = _dqn(config, view, spec, seed, compiled)
        else:
            learner = _maddpg(config, view, spec, seed, compiled)
    except ValueError as error:
        raise SettingsError(str(error)) from error
    if view.changes_inputs:
        learner = Preprocessed(learner, view, spec)
    return ActionRepeat(learner, view.action_repeat) if view.action_repeat > 1 else learner


def _maddpg(
    config: MaddpgSettings, view: Preprocessing, spec: EnvSpec, seed: int, compiled: bool
) -> Learner:
    given = view.input_sizes(spec), spec.action_sizes, config, seed, roster_of(config, spec)
    if config.infer_policies:
        return InferringMADDPG(*given)
    if compiled:
        compiled_maddpg.compile_now()
    kind = compiled_maddpg.CompiledMADDPG if compiled else ExtendedMADDPG
    return Ensemble(kind, *given) if config.ensemble > 1 else kind(*given)


def _dqn(
    config: DqnSettings, view: Preprocessing, spec: EnvSpec, seed: int, compiled: bool
) -> Learner:
    if compiled:
        compiled_dqn.compile_now()
    low, high = (
        usual if given is None else given
        for given, usual in zip((config.value_min, config.value_max), spec.value_range, strict=True)
    )
    config = dataclasses.replace(config, value_min=low, value_max=high)
    kind = compiled_dqn.CompiledDQN if compiled else DQN
    made = partial(kind, view.input_sizes(spec)[0], spec.action_sizes[0], config, seed)
    if config.mirror and (mirror := view.mirror(spec)):
        return made(lambda buffer: Mirrored(buffer, *mirror))
    return made()


def _check_memory(config: MaddpgSettings | DqnSettings, inputs: int, spec: EnvSpec) -> None:
    agents, actions = len(spec.agents), max(spec.action_sizes)
    row = 4 * agents * (2 * inputs + actions + 3)
    if isinstance(config, DqnSettings):
        widths = (inputs, *config.hidden, actions * config.atoms**config.distributional)
    else:
        widths = (row // 4, *config.actor_hidden, *config.critic_hidden)
        agents *= config.ensemble + 1 if config.ensemble > 1 else 1
    needs = {
        # A checkpoint holds a second copy of the buffer while it is written.
        f"A buffer_size of {config.buffer_size:,}": 2 * row * config.buffer_size,
        # Parameters, targets, gradients and two moments, for each agent's three networks at most.
        "The hidden layers": 60 * agents * max(a * b for a, b in itertools.pairwise(widths)),
    }
    available = psutil.virtual_memory().available
    for what, size in needs.items():
        if size > available:
            raise SettingsError(
                f"{what} would need {size / 1e9:,.1f} GB of memory, "
                f"and {available / 1e9:,.1f} GB is free."
            )
