"""DQN as the training loop meets it."""

import dataclasses
from typing import Any

from tennis_agents import Array
from tennis_lab.envs.contract import EnvSpec
from tennis_lab.errors import SettingsError
from tennis_lab.learners import descriptions, dqn
from tennis_lab.learners.algorithm import Algorithm, check_buffer, check_memory
from tennis_lab.learners.compiled import dqn as twin
from tennis_lab.learners.compiled.equality import changes_to
from tennis_lab.learners.contract import LearnerWrapper, Metrics, Networks
from tennis_lab.learners.folding import q_layers_of
from tennis_lab.learners.idle import idle_in_dqn
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.replay_transforms import Mirrored
from tennis_lab.learners.roster import mask_columns, refuse_several_parts
from tennis_lab.learners.settings import DqnSettings
from tennis_lab.learners.warm_start import HeldPolicy, dqn_settings
from tennis_lab.learners.wrappers import with_preprocessing
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing


class DqnLearner(LearnerWrapper):
    """Names a DQN's metrics, and copies its policy."""

    held: HeldPolicy | None = None

    def start_from(self, policy: NetworkPolicy) -> None:
        copies = [(network, 0, policy.actor(0)) for network in (self.network, self.target)]
        self.held = HeldPolicy(self.inner, copies)

    def learn(self) -> list[Metrics]:
        updates = self.inner.learn()
        if self.held:
            self.held.restore()
        return [{"loss": update.critic_losses[0]} for update in updates]

    def metrics(self, observations: Array) -> Metrics:
        return self.inner.metrics()

    def named_networks(self) -> Networks:
        return {"Q-network": (self.network, [self.normaliser.mean.shape[1]])}

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy([q_layers_of(self.inner)], discrete=True)


def _check_fit(spec: EnvSpec, settings: DqnSettings) -> None:
    if not spec.discrete or len(spec.agents) > 1:
        raise SettingsError(
            f"DQN is for one agent with discrete actions, and {spec.name} has "
            f"{f'{len(spec.agents)} agents' if spec.discrete else 'continuous ones'}."
        )
    refuse_several_parts(spec, "DQN")
    if spec.agents[0].masked and settings.action_repeat > 1:
        raise SettingsError(f"{spec.name} has action masks, which action_repeat would ignore.")
    if settings.mirror and not spec.mirror:
        raise SettingsError(f"mirror needs a game with a known symmetry, not {spec.name}.")
    if misfit := Preprocessing.of(settings).misfit(spec):
        raise SettingsError(misfit)


def _twin_obstacles(settings: DqnSettings) -> list[str]:
    reloaded = [] if issubclass(twin.CompiledDQN, dqn.DQN) else [f"{dqn.__name__} was reloaded"]
    return changes_to("dqn") + reloaded


def _build(spec: EnvSpec, settings: DqnSettings, seed: int, parts: Parts, compiled: bool) -> Any:
    preprocessing = Preprocessing.of(settings)
    (inputs,), (actions,) = preprocessing.input_sizes(spec), spec.action_sizes
    widths = (inputs, *settings.hidden, actions * settings.atoms**settings.distributional)
    check_memory(settings.buffer_size, 2 * inputs + actions + 3, 1, widths)
    if issubclass(parts.learner or object, twin.CompiledDQN):
        raise SettingsError("Subclass tennis_lab.DQN: its twin does not run its methods.")
    if compiled:
        twin.compile_now()
    ends = zip((settings.value_min, settings.value_max), spec.value_range, strict=True)
    low, high = (usual if given is None else given for given, usual in ends)
    settings = dataclasses.replace(settings, value_min=low, value_max=high)
    kind: Any = twin.CompiledDQN if compiled else parts.learner or dqn.DQN
    if parts.make_buffer:
        kind = type(kind.__name__, (kind,), {"storage": staticmethod(parts.make_buffer)})
    mirror = preprocessing.mirror(spec) if settings.mirror else None
    mirroring = [lambda buffer: Mirrored(buffer, *mirror)] if mirror else []
    agent = kind(inputs, actions, settings, seed, *mirroring)
    agent.mask = [*mask_columns(spec), None][0]
    return with_preprocessing(DqnLearner(agent), preprocessing, spec)


ALGORITHM = Algorithm(
    "dqn",
    DqnSettings,
    __name__,
    _build,
    _check_fit,
    lambda own, envs: check_buffer(own, envs, own.mirror),
    _twin_obstacles,
    takes=("make_buffer",),
    base=lambda: dqn.DQN,
    settings_to_start=dqn_settings,
    idle=idle_in_dqn,
    edits=lambda: changes_to("dqn"),
    describe=descriptions.of_dqn,
    main_settings=(
        "discount n_steps lr target_update copy_every soft_update batch_size buffer_size "
        "updates_per_step warmup_steps epsilon_start epsilon_end epsilon_decay_steps"
    ),
    panels={
        "Exploration": {"epsilon": "epsilon", "noise_*": "noise, *"},
        "Loss": {"loss": "loss"},
        "Q of the best action": {"q_mean": "on average", "q_start": "at an episode's start"},
    },
)
