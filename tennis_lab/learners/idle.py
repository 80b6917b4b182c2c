"""Settings that have no effect, given the others. Each key holds names, and its value says why."""

from collections.abc import Sequence

from tennis_lab.envs.contract import AgentSpec
from tennis_lab.learners.mappo import PpoSettings
from tennis_lab.learners.parts import Parts
from tennis_lab.learners.qmix import QmixSettings
from tennis_lab.learners.settings import (
    CommonSettings,
    DqnSettings,
    MaddpgSettings,
    QLearningSettings,
)

Rules = list[tuple[object, str, str]]  # When, which, and why.


def _holding(rules: Rules) -> dict[str, str]:
    return {names: reason for holds, names, reason in rules if holds}


def _of_sharing(agents: Sequence[AgentSpec], groups: int) -> Rules:
    """There are so many `groups` of teammates with the same spaces."""
    reason = "unless teams names teammates with the same spaces"
    return [(groups == len(agents), "share_weights", reason)]


def _of_priorities(settings: CommonSettings) -> Rules:
    importance = "importance_start importance_steps"
    return [
        (not settings.importance_weights, importance, "without importance_weights"),
        (
            not settings.prioritised,
            f"priority_exponent priority_floor importance_weights {importance}",
            "without prioritised",
        ),
    ]


def idle_in_maddpg(
    own: MaddpgSettings, parts: Parts, agents: Sequence[AgentSpec], groups: int
) -> dict[str, str]:
    decay, orthogonal = "noise_scale_steps noise_scale_floor", own.initial_weights == "orthogonal"
    ou, warmup = "ou_theta ou_draws reset_noise", own.warmup_steps or own.warmup_episodes
    scale = f"noise_scale noise_scale_decay {decay} noise_episodes blend_noise"
    smoothing = "target_noise target_noise_limit"
    of_several = (
        "centralised_critic other_actions ddpg_agents infer_policies share_groups batch_per_agent "
        "pooled_replay one_agent same_initial_weights"
    )
    one_network = own.one_agent or (own.share_weights and groups == 1)
    both_networks = parts.make_actor and parts.make_critic
    return _holding(
        [
            *_of_priorities(own),
            (not own.target_noise, "target_noise_limit", "while target_noise is 0"),
            (own.noise != "ou", ou, "unless noise is ou"),
            (own.noise_start == own.noise_end, "noise_decay_steps", "while the noise is constant"),
            (own.noise_scale_decay == 1, decay, "while noise_scale_decay is 1"),
            (own.slow_down_after is None, "slow_down_to", "without slow_down_after"),
            (not own.heap_share, "heap_size", "while heap_share is 0"),
            (not own.ending_share, "ending_steps ending_memory", "while ending_share is 0"),
            (
                own.actor_lr_end is None and own.critic_lr_end is None,
                "lr_schedule lr_decay_start lr_decay_steps",
                "without actor_lr_end or critic_lr_end",
            ),
            (not warmup, "warmup_actions", "without a warm-up"),
            (not orthogonal, "orthogonal_scale", "unless initial_weights is orthogonal"),
            (not own.centralised_critic, "other_actions ddpg_agents", "with local critics"),
            (one_network, "batch_per_agent", "with shared weights"),
            *_of_sharing(agents, groups),
            (own.pooled_replay, "batch_per_agent", "with pooled_replay, which draws them already"),
            (own.one_agent, "share_weights pooled_replay", "with one_agent"),
            (
                all(x.choices for x in agents),
                f"noise noise_start noise_end noise_decay_steps {ou} {scale} {smoothing}",
                "with discrete actions, which are drawn from a softmax",
            ),
            (not any(x.choices for x in agents), "soft_actions", "with continuous actions"),
            (parts.make_noise, f"noise {ou}", "with make_noise"),
            (parts.make_critic, "layer_norm late_actions", "with make_critic"),
            (both_networks, "batch_norm initial_weights", "with make_actor and make_critic"),
            (len(agents) == 1, of_several, "in a game of one agent"),
        ]
    )


def _of_q_learning(own: QLearningSettings) -> Rules:
    return [
        (own.target_update == "hard", "soft_update", "unless target_update is soft"),
        (own.target_update == "soft", "copy_every", "unless target_update is hard"),
        (own.epsilon_start == own.epsilon_end, "epsilon_decay_steps", "while it is constant"),
        (own.lr_end is None, "lr_decay_steps", "without lr_end"),
    ]


def idle_in_dqn(
    own: DqnSettings, parts: Parts, agents: Sequence[AgentSpec], groups: int
) -> dict[str, str]:
    return _holding(
        [
            *_of_priorities(own),
            (not own.noisy, "noisy_sigma", "without noisy"),
            (own.noisy, "epsilon_start epsilon_end epsilon_decay_steps", "with noisy"),
            (not own.distributional, "atoms value_min value_max", "without distributional"),
            *_of_q_learning(own),
        ]
    )


def idle_in_mappo(
    own: PpoSettings, parts: Parts, agents: Sequence[AgentSpec], groups: int
) -> dict[str, str]:
    of_gru = "memory_steps sequence_steps recurrent_lr_share recurrent_kl"
    discrete = [bool(x.choices) for x in agents]
    return _holding(
        [
            (not own.recurrent, of_gru, "without recurrent"),
            *_of_sharing(agents, groups),
            (not own.centralised_critic, "critic_state", "with local critics"),
            (all(discrete), "initial_sigma action_penalty", "with discrete actions"),
            (not any(discrete), "entropy_bonus", "with continuous actions"),
            (own.lr_end is None, "lr_decay_steps", "without lr_end"),
            (len(agents) == 1, "reward_sharing", "in a game of one agent"),
            (
                len(agents) == 1 and own.critic_state != "global",
                "centralised_critic",
                "in a game of one agent",
            ),
        ]
    )


def idle_in_qmix(
    own: QmixSettings, parts: Parts, agents: Sequence[AgentSpec], groups: int
) -> dict[str, str]:
    of_mixer = "mixer_width hypernetwork_width mixer_state"
    return _holding(
        [
            *_of_q_learning(own),
            *_of_sharing(agents, groups),
            (own.mixer != "qmix", of_mixer, "unless mixer is qmix"),
            (not own.recurrent, "memory_steps", "without recurrent"),
            (own.sequence_steps == 1, "td_lambda", "while sequence_steps is 1"),
        ]
    )
