"""Each learner's settings. By default every plug-in and every improvement is off."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from tennis_agents import Config, require, setting


def refuse(contradictions: dict[str, bool]) -> None:
    for reason, found in contradictions.items():
        if found:
            raise ValueError(reason)


@dataclass(frozen=True)
class PrioritySettings:
    """Prioritised replay."""

    prioritised: bool = setting(False, "Replay transitions more often, the larger their errors.")
    priority_exponent: float = setting(
        0.6, "A row is drawn in proportion to priority to this power."
    )
    priority_floor: float = setting(0.01, "Added to each error, so that none is never drawn.")
    importance_weights: bool = setting(False, "Weigh down the transitions that priorities favour.")
    importance_start: float = setting(0.4, "Those weights' exponent at first. It rises to 1.")
    importance_steps: int = setting(100_000, "Stored transitions over which it rises.")


@dataclass(frozen=True)
class PreprocessingSettings:
    """Preprocessing."""

    recode: Literal["none", "closeness", "motion"] = setting(
        "none", "Hand-made features: closeness for Banana's rays, motion for Tennis's frames."
    )
    previous_action: bool = setting(False, "A network also sees the action that it last took.")
    frames: int = setting(1, "Latest observations that a network sees at once.")
    action_repeat: int = setting(1, "Steps for which each action is held.")


@dataclass(frozen=True)
class CommonSettings(PreprocessingSettings, PrioritySettings):
    """Starting from trained weights."""

    hold_steps: int = setting(40_000, "With start_from, steps before the policy may change.")

    def check_common(self, device: str) -> None:
        if device.split(":")[0] not in ("cpu", "cuda"):
            raise ValueError(f"device must be cpu, cuda or cuda:N, not {device!r}.")
        require(self, "between 0 and 1", "priority_exponent importance_start")
        require(self, "finite and above 0", "priority_floor")
        require(self, "finite and at least 0", "hold_steps")
        require(self, "an integer of at least 1", "importance_steps frames action_repeat")


@dataclass(frozen=True)
class NetworkSettings:
    """Networks."""

    batch_norm: Literal["none", "input", "all"] = setting(
        "none", "On observations; all also puts it before an actor's ReLUs and a critic's first."
    )
    layer_norm: bool = setting(False, "Before a critic's ReLUs, once the actions have entered.")
    late_actions: bool = setting(False, "Actions enter a critic at its second layer.")
    initial_weights: Literal["fan-in", "fan-out", "orthogonal", "xavier"] = setting(
        "fan-in", "How hidden layers start. fan-out is the course's DDPG example."
    )
    orthogonal_scale: float = setting(0.1, "Multiplies orthogonal weights.")
    max_tensor_norm: float | None = setting(None, "Each tensor's gradient is clipped to this norm.")
    same_initial_weights: bool = setting(False, "Separate agents start as copies of the first.")


@dataclass(frozen=True)
class TeamSettings:
    """Groups, ensembles and inferred policies."""

    share_groups: str | None = setting(None, "Agents that share weights, as in 'a,b;enemy_*'.")
    ddpg_agents: str | None = setting(None, "Agents whose critics see only them, as in 'enemy_*'.")
    ensemble: int = setting(1, "Sub-policies for each agent. A team draws one for an episode.")
    infer_policies: bool = setting(False, "Targets use fitted models of the other agents.")


@dataclass(frozen=True)
class ReplaySettings:
    """Replay."""

    batch_per_agent: bool = setting(False, "Each agent draws its own batch for an update.")
    pooled_replay: bool = setting(False, "One buffer of single-agent transitions serves them all.")
    one_agent: bool = setting(False, "One DDPG agent, with one batch, plays every side.")
    ending_share: float = setting(0.0, "Share of a batch drawn from just before terminations.")
    ending_steps: int = setting(24, "Steps before a termination that count as its ending.")
    ending_memory: int = setting(20_000, "The latest such steps that are kept.")
    rewarded_only: bool = setting(False, "Keep only the episodes that had a positive reward.")
    heap_share: float = setting(
        0.0, "Share of a batch drawn from the rows with the largest errors."
    )
    heap_size: int = setting(256, "How many such rows are kept.")


@dataclass(frozen=True)
class ScheduleSettings:
    """Schedules."""

    actor_lr_end: float | None = setting(None, "The actors' learning rate falls to this.")
    critic_lr_end: float | None = setting(None, "The critics' learning rate falls to this.")
    lr_schedule: Literal["linear", "exponential", "cosine"] = setting(
        "linear", "The shape of that fall."
    )
    lr_decay_start: int = setting(0, "The step at which the rates begin to fall.")
    lr_decay_steps: int = setting(100_000, "Steps over which a learning rate falls.")
    slow_down_after: int | None = setting(None, "After this many steps, updates are less frequent.")
    slow_down_to: float = setting(0.1, "The share of updates_per_step that is then made.")

    def rate_at(self, steps: int, first: float, last: float | None) -> float:
        progress = min(max(steps - self.lr_decay_start, 0) / self.lr_decay_steps, 1)
        if last is None:
            return first
        if self.lr_schedule == "exponential":
            return first * (last / first) ** progress
        share = progress if self.lr_schedule == "linear" else math.sin(progress * math.pi / 2) ** 2
        return first + share * (last - first)


@dataclass(frozen=True)
class RewardSettings:
    """Reward shaping."""

    reward_smoothing: float = setting(0.0, "Each reward gains this share of the next, smoothed.")
    reward_sharing: float = setting(0.0, "Share of a reward that is swapped for the agents' mean.")
    reward_power: float = setting(
        1.0, "Learn from each reward's size to this power, with its sign."
    )


@dataclass(frozen=True)
class ExplorationSettings:
    """Exploration."""

    warmup_episodes: int = setting(0, "Episodes of random play at the start. Learning goes on.")
    warmup_actions: Literal["uniform", "normal", "policy"] = setting(
        "uniform", "What the warm-up plays: random draws, or the untrained policy."
    )
    soft_actions: bool = setting(False, "Discrete actions are soft Gumbel-softmax samples.")
    ou_draws: Literal["normal", "uniform"] = setting(
        "normal", "What drives OU noise. Draws from [0, 1) push towards the net and upwards."
    )
    reset_noise: bool = setting(True, "OU noise returns to zero when an episode ends.")
    blend_noise: bool = setting(False, "Play (1 - scale) x action + scale x noise of random sign.")
    noise_scale: float = setting(1.0, "Multiplies the noise at the first step.")
    noise_scale_decay: float = setting(1.0, "Multiplies that scale every noise_scale_steps.")
    noise_scale_steps: int = setting(1, "Steps between two such decays.")
    noise_scale_floor: float = setting(0.0, "The scale decays no further than this.")
    noise_episodes: int | None = setting(None, "Noise stops after this many episodes.")

    def scale_at(self, steps: int, episodes: int) -> float:
        """What multiplies the noise after so many steps and episodes."""
        if self.noise_episodes is not None and episodes >= self.noise_episodes:
            return 0.0
        decayed = self.noise_scale * self.noise_scale_decay ** (steps // self.noise_scale_steps)
        return max(decayed, self.noise_scale_floor)


@dataclass(frozen=True)
class MaddpgSettings(
    ExplorationSettings,
    RewardSettings,
    ReplaySettings,
    ScheduleSettings,
    TeamSettings,
    NetworkSettings,
    CommonSettings,
    Config,
):
    """The helper's `Config`, and what the paper and the published Tennis solutions add to it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_common(self.device)
        require(self, "between 0 and 1", "reward_smoothing reward_sharing noise_scale_decay")
        require(self, "finite and above 0", "orthogonal_scale reward_power max_tensor_norm")
        require(self, "finite and at least 0", "noise_scale noise_scale_floor")
        require(self, "finite and at least 0", "warmup_episodes noise_episodes")
        require(self, "an integer of at least 1", "noise_scale_steps ensemble")
        require(self, "between 0 and 1", "ending_share heap_share slow_down_to")
        require(
            self, "an integer of at least 1", "ending_steps ending_memory heap_size lr_decay_steps"
        )
        require(self, "finite and at least 0", "actor_lr_end critic_lr_end lr_decay_start")
        require(self, "finite and at least 0", "slow_down_after")
        refuse(self._contradictions())

    def _contradictions(self) -> dict[str, bool]:
        one_network = self.share_weights or self.one_agent
        pooled = "one_agent" if self.one_agent else "pooled_replay"
        apart: tuple[str, ...] = (
            "prioritised",
            "pooled_replay",
            "one_agent",
            "reward_smoothing",
        )
        apart += ("rewarded_only", "heap_share", "infer_policies")
        clashes = [name for name in apart if getattr(self, name)]
        draws = [x for x in ("ending_share", "heap_share", "prioritised") if getattr(self, x)]
        return {
            f"An ensemble draws batches by who played, so it cannot have {' or '.join(clashes)}.": (
                self.ensemble > 1 and bool(clashes)
            ),
            "infer_policies keeps agents from asking each other's actors, so other_actions must "
            "be buffer.": self.infer_policies and self.other_actions != "buffer",
            "infer_policies needs a centralised critic, and agents with networks of their own.": (
                self.infer_policies and (one_network or not self.centralised_critic)
            ),
            "share_weights already puts every agent in one group. Leave out share_groups.": (
                one_network and bool(self.share_groups)
            ),
            f"{pooled} stores each agent's transitions alone, which leaves a centralised critic "
            "nothing to see. Turn centralised_critic off.": (
                (self.pooled_replay or self.one_agent) and self.centralised_critic
            ),
            "same_initial_weights needs separate agents: shared weights are the same for "
            "ever.": self.same_initial_weights and one_network,
            "late_actions needs two layers in critic_hidden, or an action's worth could not depend "
            "on the observation.": self.late_actions and len(self.critic_hidden) < 2,
            "batch_norm needs a batch_size of at least 2, to measure a variance.": (
                self.batch_norm != "none" and self.batch_size < 2
            ),
            "An exponential schedule never reaches 0, so its last rates must be above that.": (
                self.lr_schedule == "exponential" and 0 in (self.actor_lr_end, self.critic_lr_end)
            ),
            f"{' and '.join(draws)} each choose what is replayed. Use one of them.": len(draws) > 1,
            "importance_weights correct for priorities, so they need prioritised.": (
                self.importance_weights and not self.prioritised
            ),
            "ou_draws drive Ornstein-Uhlenbeck noise. With gaussian noise, set them to normal.": (
                self.ou_draws == "uniform" and self.noise != "ou"
            ),
            "blend_noise gives noise the share noise_scale of an action, so that must be at most "
            "1, and must start or fall below 1 for the actor to play at all.": self.blend_noise
            and (self.noise_scale > 1 or self.scale_at(2**62, 0) >= 1),
            "noise_scale_floor must be at most noise_scale, where the decay starts.": (
                self.noise_scale_floor > self.noise_scale
            ),
        }


def _as_in_maddpg(name: str, default: Any) -> Any:
    return setting(default, Config.__dataclass_fields__[name].metadata.get("help", ""))


@dataclass(frozen=True)
class QLearningSettings:
    """Q-learning."""

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the Q-network's hidden layers.")
    normalise_observations: bool = _as_in_maddpg("normalise_observations", False)
    double: bool = setting(False, "The online network chooses the action that the target values.")
    target_update: Literal["hard", "soft"] = setting("hard", "How the target network follows.")
    copy_every: int = setting(100, "Updates between two hard copies.")
    soft_update: float = _as_in_maddpg("soft_update", 1e-2)

    discount: float = _as_in_maddpg("discount", 0.99)
    reward_scale: float = _as_in_maddpg("reward_scale", 1.0)
    smooth_l1: bool = _as_in_maddpg("smooth_l1", False)
    lr: float = setting(5e-4, "Adam's learning rate for the Q-network.")
    lr_end: float | None = setting(None, "That rate falls to this in a straight line.")
    lr_decay_steps: int = setting(100_000, "Steps over which it falls.")
    max_gradient_norm: float | None = _as_in_maddpg("max_gradient_norm", None)

    batch_size: int = _as_in_maddpg("batch_size", 64)
    buffer_size: int = _as_in_maddpg("buffer_size", 100_000)
    warmup_steps: int = _as_in_maddpg("warmup_steps", 1000)
    updates_per_step: float = _as_in_maddpg("updates_per_step", 0.25)

    epsilon_start: float = setting(1.0, "The chance of a random action when the warm-up ends.")
    epsilon_end: float = setting(0.01, "That chance once it has decayed.")
    epsilon_decay_steps: int = setting(30_000, "Steps over which it falls in a straight line.")

    def check_q_learning(self) -> None:
        require(self, "one or more widths of at least 1", "hidden")
        require(self, "an integer of at least 1", "copy_every batch_size buffer_size")
        require(self, "an integer of at least 1", "lr_decay_steps epsilon_decay_steps")
        require(self, "between 0 and 1", "discount soft_update epsilon_start epsilon_end")
        require(self, "finite and above 0", "reward_scale lr updates_per_step max_gradient_norm")
        require(self, "finite and at least 0", "lr_end warmup_steps")

    def epsilon_at(self, steps: int) -> float:
        if steps < self.warmup_steps:
            return 1.0
        progress = min((steps - self.warmup_steps) / self.epsilon_decay_steps, 1)
        return self.epsilon_start + progress * (self.epsilon_end - self.epsilon_start)

    def lr_at(self, steps: int) -> float:
        if self.lr_end is None:
            return self.lr
        return self.lr + min(steps / self.lr_decay_steps, 1) * (self.lr_end - self.lr)

    def target_share(self, updates: int) -> float:
        """The share of the way that a target network moves after this update."""
        hard = float(updates % self.copy_every == 0)
        return self.soft_update if self.target_update == "soft" else hard


@dataclass(frozen=True)
class DqnSettings(QLearningSettings, CommonSettings):
    """The defaults are plain DQN, at the size of the course's example."""

    activation: Literal["relu", "leaky_relu"] = setting("relu", "What follows each hidden layer.")
    mirror: bool = setting(False, "Also learn from each transition's left-right mirror image.")
    dueling: bool = setting(False, "Separate streams learn a state's value and the advantages.")
    noisy: bool = setting(False, "Explore by noisy layers, after the first, and not by epsilon.")
    noisy_sigma: float = setting(0.5, "Their noise at first, times the root of a layer's inputs.")
    distributional: bool = setting(False, "Learn each value's distribution (C51).")
    atoms: int = setting(51, "Values that such a distribution can take.")
    value_min: float | None = setting(
        None, "The lowest, before reward_scale. none follows the returns."
    )
    value_max: float | None = setting(None, "The highest, likewise.")
    importance_weights: bool = setting(True, "Weigh down the transitions that priorities favour.")
    n_steps: int = _as_in_maddpg("n_steps", 1)
    device: str = _as_in_maddpg("device", "cpu")

    def __post_init__(self) -> None:
        self.check_common(self.device)
        self.check_q_learning()
        require(self, "an integer of at least 1", "n_steps")
        require(self, "finite and at least 0", "noisy_sigma")
        low, high = self.value_min, self.value_max
        refuse(
            {
                f"buffer_size must be at least batch_size, {self.batch_size}.": (
                    self.buffer_size < self.batch_size
                ),
                f"atoms must be at least 2, not {self.atoms}.": self.atoms < 2,
                f"value_min, {low}, must be below value_max, {high}.": (
                    low is not None and high is not None and low >= high
                ),
                "smooth_l1 is a loss on one value, and distributional learns by cross-entropy.": (
                    self.smooth_l1 and self.distributional
                ),
            }
        )
