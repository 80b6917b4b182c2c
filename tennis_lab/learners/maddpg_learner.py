"""MADDPG as the training loop meets it."""

from typing import Any

import numpy as np
import torch
from torch import nn

import tennis_agents as helper
from tennis_agents import Array
from tennis_lab.envs.contract import EnvSpec
from tennis_lab.errors import SettingsError
from tennis_lab.learners import descriptions
from tennis_lab.learners.algorithm import Algorithm, check_buffer, check_memory
from tennis_lab.learners.compiled import maddpg as twin
from tennis_lab.learners.compiled.equality import changes_to
from tennis_lab.learners.contract import LearnerWrapper, Metrics, Networks
from tennis_lab.learners.ensemble import Ensemble
from tennis_lab.learners.extended import extended
from tennis_lab.learners.folding import actors_of, critic_of
from tennis_lab.learners.idle import idle_in_maddpg
from tennis_lab.learners.inferring import InferredPolicies
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.roster import refuse_several_parts, roster_of
from tennis_lab.learners.settings import MaddpgSettings
from tennis_lab.learners.warm_start import HeldPolicy, maddpg_settings
from tennis_lab.learners.wrappers import with_preprocessing
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing

SATURATED = 0.95


class MaddpgLearner(LearnerWrapper):
    """Names an extended MADDPG's metrics, and copies its policy."""

    def __init__(self, inner: Any, names: list[str]) -> None:
        super().__init__(inner)
        self.names = names
        self.columns = [f"{kind}_loss_{name}" for kind in ("critic", "actor") for name in names]
        self.held: HeldPolicy | None = None

    @property
    def _members(self) -> list[Any]:
        return self.members if self.config.ensemble > 1 else [self.inner]

    def start_from(self, policy: NetworkPolicy) -> None:
        copies = []
        for number, member in enumerate(self._members):
            for agent in member.networks:
                first = agent.members[0]
                further = policy.ensemble_actors[first] if policy.ensemble_actors else []
                own = [policy.actor(first), *further]
                layers = own[number % len(own)]
                copies += [(each, first, layers) for each in (agent.actor, agent.target_actor)]
        self.held = HeldPolicy(self.inner, copies)

    def learn(self) -> list[Metrics]:
        results = []
        for critic_losses, actor_losses, _ in self.inner.learn():
            losses = np.asarray(critic_losses).tolist()
            if actor_losses is not None:
                losses += np.asarray(actor_losses).tolist()
            results.append(dict(zip(self.columns, losses, strict=False)))
        if self.held:
            self.held.restore()
        return results

    def metrics(self, observations: Array) -> Metrics:
        actions = np.where(self.action_mask, self.greedy_actions(observations), -np.inf)
        # A discrete agent is saturated where one choice has nearly all the probability.
        likeliest = torch.tensor(actions).softmax(-1).amax(-1, keepdim=True).numpy()
        saturated = np.where(self.discrete[:, None], likeliest, np.abs(actions)) > SATURATED
        share = (saturated & self.action_mask).sum() / len(observations) / sum(self.action_sizes)
        return {
            "noise": round(self.noise_level * self.noise_scale, 6),
            "saturation": round(float(share), 4),
            "buffer_size": len(self.buffer),
            **dict.fromkeys(self.columns),
        }

    def named_networks(self) -> Networks:
        learner, networks = self._members[0], {}
        for agent in learner.networks:
            first, names = agent.members[0], [self.names[i] for i in agent.members]
            owners = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}, shared"
            owners = f"{' and '.join(names)}, shared" if len(names) == 2 else owners
            networks[f"actor of {owners}"] = agent.actor, [learner.observation_sizes[first]]
            sizes = learner.observation_sizes, learner.action_sizes
            inputs = [sum(each[i] for i in learner.seen_by[first]) for each in sizes]
            for kind, critic in zip(("critic", "twin critic"), agent.critics, strict=False):
                networks[f"{kind} of {owners}"] = critic, inputs
        return networks

    def sigmas(self) -> list[list[float]] | None:
        """A discrete actor gives logits. A continuous one is deterministic."""
        return [[] for _ in self.agents] if self.any_discrete else None

    def critics(self) -> list[tuple[nn.Module, int]]:
        return [critic_of(self._members[0], agent) for agent in self.agents]

    def policy(self) -> NetworkPolicy:
        per_agent = list(zip(*map(actors_of, self._members), strict=True))
        if len(per_agent) > 2 and len(self._members[0].networks) == 1 and not per_agent[0][1:]:
            return NetworkPolicy([per_agent[0][0]], sides=list(self.roster.sides or self.agents))
        return NetworkPolicy(
            [own[0] for own in per_agent],
            ensemble_actors=[list(own[1:]) for own in per_agent if own[1:]],
            sides=list(self.roster.sides or self.agents),
        )


def _check_fit(spec: EnvSpec, settings: MaddpgSettings) -> None:
    refuse_several_parts(spec, "MADDPG")
    if roster_of(settings, spec).masks and (settings.action_repeat > 1 or settings.infer_policies):
        raise SettingsError(
            f"{spec.name} has action masks, which action_repeat and infer_policies would ignore."
        )
    if misfit := Preprocessing.of(settings).misfit(spec):
        raise SettingsError(misfit)


def _twin_obstacles(settings: MaddpgSettings) -> list[str]:
    if settings.infer_policies:
        return ["infer_policies runs on the torch engine only"]
    if not issubclass(twin.CompiledMADDPG, helper.MADDPG):
        return [*changes_to("maddpg"), "tennis_agents was reloaded"]
    return changes_to("maddpg")


def _build(spec: EnvSpec, settings: MaddpgSettings, seed: int, parts: Parts, compiled: bool) -> Any:
    preprocessing, roster = Preprocessing.of(settings), roster_of(settings, spec)
    inputs, names = preprocessing.input_sizes(spec), [agent.name for agent in spec.agents]
    row = len(names) * (2 * max(inputs) + max(spec.action_sizes) + 3)
    copies = len(names) * (settings.ensemble + (settings.ensemble > 1))
    widths = (row, *settings.actor_hidden, *settings.critic_hidden)
    check_memory(settings.buffer_size, row, copies, widths)
    if issubclass(parts.learner or object, twin.Kernels):
        raise SettingsError("Subclass tennis_agents.MADDPG: its twin does not run its methods.")
    if compiled:
        twin.compile_now()
    further = [InferredPolicies] * settings.infer_policies
    kind = twin.CompiledMADDPG if compiled else extended(parts.learner or helper.MADDPG, *further)
    kind = type(kind.__name__, (kind,), {"roster": roster, "handed_in": parts})
    given = inputs, spec.action_sizes, settings, seed
    agents = Ensemble(kind, *given, roster) if settings.ensemble > 1 else kind(*given)
    return with_preprocessing(MaddpgLearner(agents, names), preprocessing, spec)


ALGORITHM = Algorithm(
    "maddpg",
    MaddpgSettings,
    __name__,
    _build,
    _check_fit,
    lambda own, envs: check_buffer(own, envs, own.pooled_replay or own.one_agent),
    _twin_obstacles,
    takes=("make_actor", "make_critic", "make_noise", "make_buffer"),
    base=lambda: helper.MADDPG,
    settings_to_start=maddpg_settings,
    idle=idle_in_maddpg,
    edits=lambda: changes_to("maddpg"),
    describe=descriptions.of_maddpg,
    main_settings=(
        "discount n_steps soft_update actor_lr critic_lr batch_size buffer_size updates_per_step "
        "warmup_steps noise noise_start noise_end noise_decay_steps reward_scale action_penalty"
    ),
    panels={
        "Exploration": {"noise": "noise (sigma)", "saturation": "share of actions saturated"},
        "Critic loss": {"critic_loss_*": "*"},
        "Actor loss": {"actor_loss_*": "*"},
    },
)
