"""Each algorithm in words and equations, for a report. Every sentence follows the settings."""

from collections.abc import Collection, Sequence

from tennis_lab.envs.contract import AgentSpec
from tennis_lab.envs.labels import agents_named
from tennis_lab.learners.mappo import PpoSettings
from tennis_lab.learners.qmix import QmixSettings
from tennis_lab.learners.settings import DqnSettings, MaddpgSettings

Sentences = list[tuple[object, str]]  # Each with the condition under which it is true.
Idle = Collection[str]  # The settings that had no effect on the run.


def paragraph(sentences: Sentences) -> str:
    return " ".join(text for holds, text in sentences if holds)


def _rewards(n_steps: int) -> str:
    if n_steps == 1:
        return r"r_t + \gamma"
    return rf"\sum_{{k=0}}^{{{n_steps - 1}}} \gamma^k r_{{t+k}} + \gamma^{{{n_steps}}}"


def _shares(own: MaddpgSettings | PpoSettings | QmixSettings, idle: Idle) -> bool:
    return own.share_weights and "share_weights" not in idle


def _warmup_play(own: MaddpgSettings | DqnSettings) -> str:
    return "by the actors" if getattr(own, "warmup_actions", "") == "policy" else "at random"


def _replay(own: MaddpgSettings | DqnSettings) -> Sentences:
    rate = own.updates_per_step
    pace = f"every {1 / rate:g} steps" if rate < 1 else f"{rate:g} times a step"
    pace = "at every step" if rate == 1 else pace
    return [
        (True, f"A replay buffer keeps the latest {own.buffer_size:,} transitions."),
        (own.warmup_steps, f"The first {own.warmup_steps:,} steps are played {_warmup_play(own)}."),
        (True, f"A batch of {own.batch_size:,} is drawn {pace}."),
        (
            own.prioritised,
            "Replay is prioritised (Schaul et al. 2015): transitions with larger TD errors are "
            f"drawn more often, with{'out' * (not own.importance_weights)} importance weights.",
        ),
        (
            own.max_gradient_norm,
            f"Gradients are clipped to a norm of {own.max_gradient_norm or 0:g}.",
        ),
    ]


def _inputs(own: MaddpgSettings | DqnSettings) -> Sentences:
    return [
        (own.normalise_observations, "Observations are normalised by their running statistics."),
        (
            own.recode != "none",
            f"The networks see hand-made features (`{own.recode}`), not the raw observation.",
        ),
        (own.previous_action, "They also see the previous action."),
        (own.frames > 1, f"The latest {own.frames} observations are stacked."),
        (
            own.action_repeat > 1,
            f"Each action is held for {own.action_repeat} steps of the game. Every count of steps "
            "above is a count of such holds.",
        ),
        (
            own.reward_scale != 1,
            f"Rewards are multiplied by {own.reward_scale:g} for learning, but not in any score.",
        ),
    ]


def _memory(own: PpoSettings | QmixSettings) -> Sentences:
    return [
        (own.normalise_observations, "Observations are normalised by their running statistics."),
        (own.frames > 1, f"The latest {own.frames} observations are stacked."),
        (own.previous_action, "The networks also see the previous action."),
        (
            own.recurrent,
            f"An agent remembers with a GRU, which is trained on {own.sequence_steps} steps in a "
            "row, and is cleared when that agent's episode ends.",
        ),
    ]


def _who_learns(own: MaddpgSettings, agents: Sequence[AgentSpec], idle: Idle) -> Sentences:
    several, shared = len(agents) > 1, _shares(own, idle) or own.one_agent
    names = [agent.name for agent in agents]
    local = agents_named((own.ddpg_agents or "").replace(";", ","), names, "ddpg_agents")
    central = several and own.centralised_critic and len(local) < len(agents)
    single = "TD3 (Fujimoto et al. 2018)" if own.twin_critics else "DDPG (Lillicrap et al. 2015)"
    joint = "MATD3 (Ackermann et al. 2019)" if own.twin_critics else "MADDPG (Lowe et al. 2017)"
    return [
        (central, f"The algorithm is {joint}."),
        (not central, f"The algorithm is {'independent ' * several}{single}."),
        (True, r"An actor $\mu$ maps an agent's own observation $o$ to its action."),
        (True, "A critic $Q$, which is used only in training, predicts the discounted reward."),
        (central, "It is centralised: $x$ and $a$ are all the agents' observations and actions."),
        (not central, "Its inputs $x$ and $a$ are its own agent's observation and action alone."),
        (central and own.ddpg_agents, "The agents named in `ddpg_agents` have local critics."),
        (several and shared, "Teammates share one actor and one critic."),
        (several and own.share_groups, "The agents in each of `share_groups` share networks."),
        (several and not (shared or own.share_groups), "Each agent has networks of its own."),
        (own.ensemble > 1, f"Each has {own.ensemble} sub-policies, and plays one per episode."),
        (own.infer_policies, "Targets use fitted models of the other agents' policies."),
    ]


def _maddpg_exploration(own: MaddpgSettings, agents: Sequence[AgentSpec], idle: Idle) -> Sentences:
    kinds = {agent.action_kind for agent in agents}
    noise = (
        "my own" if "noise" in idle else "Ornstein-Uhlenbeck" if own.noise == "ou" else "Gaussian"
    )
    sigma = (
        f"goes from {own.noise_start:g} to {own.noise_end:g} over {own.noise_decay_steps:,} steps"
    )
    sigma = f"is {own.noise_start:g}" if own.noise_start == own.noise_end else sigma
    every = (
        f"every {own.noise_scale_steps:,} steps" if own.noise_scale_steps > 1 else "at each step"
    )
    noisy, mixing = "continuous" in kinds, "blended with" if own.blend_noise else "added to"
    return [
        (noisy, f"To explore, {noise} noise is {mixing} each action. Its sigma {sigma}."),
        (noisy and own.ou_draws == "uniform", "It is driven by draws from 0 to 1, so is biased."),
        (
            noisy and (own.noise_scale != 1 or own.noise_scale_decay < 1),
            f"It is multiplied by a scale that starts at {own.noise_scale:g}.",
        ),
        (
            noisy and own.noise_scale_decay < 1,
            f"That scale is multiplied by {own.noise_scale_decay:g} {every}, down to "
            f"{own.noise_scale_floor:g}.",
        ),
        (
            noisy and own.noise_episodes is not None,
            f"The noise stops after {own.noise_episodes} episodes.",
        ),
        (
            own.warmup_episodes,
            f"The first {own.warmup_episodes:,} episodes are played {_warmup_play(own)}.",
        ),
        (
            "discrete" in kinds,
            "A discrete action is drawn from the softmax of the actor's outputs, and its gradient "
            "passes through a Gumbel-softmax (Jang et al. 2017).",
        ),
        ("discrete" in kinds and own.soft_actions, "The soft sample itself is played."),
    ]


def of_maddpg(own: MaddpgSettings, agents: Sequence[AgentSpec], idle: Idle) -> list[str]:
    next_value = r"\min_j Q'_j(x', a')" if own.twin_critics else "Q'(x', a')"
    loss = (
        "the smooth L1 loss of $Q(x, a) - y$" if own.smooth_l1 else "the mean of $(Q(x, a) - y)^2$"
    )
    schedule = (
        f"over {own.lr_decay_steps:,} steps from step {own.lr_decay_start:,} ({own.lr_schedule})"
    )
    ends = " or ".join(
        sorted({"softmax" if x.action_kind == "discrete" else "tanh" for x in agents})
    )
    last_rates = {"actor": own.actor_lr_end, "critic": own.critic_lr_end}
    update: Sentences = [
        (True, rf"Here $\gamma$ is the setting `discount`, {own.discount:g}."),
        (own.n_steps > 1, f"The sum has {own.n_steps} real rewards, as `n_steps` says."),
        (True, "$d$ is 1 if the episode terminated, and stays 0 at a time limit."),
        (True, "$Q'$ is a target network, and $a'$ comes from the target actors."),
        (own.twin_critics, "There are two critics, and the lower estimate counts."),
        (own.target_noise, f"Noise of sigma {own.target_noise:g} smooths $a'$."),
        (True, f"A critic minimises {loss}, by Adam at a rate of {own.critic_lr:g} (`critic_lr`)."),
        (True, r"An actor maximises its critic's value with its own action replaced by $\mu(o)$,"),
        (True, f"by Adam at a rate of {own.actor_lr:g} (`actor_lr`)."),
        (
            own.action_penalty,
            f"A small penalty on its output keeps it off the flat ends of {ends}.",
        ),
        (own.actor_delay > 1, f"It is updated once for every {own.actor_delay} critic updates."),
        (
            True,
            rf"Each target network then moves $\tau$ (`soft_update`, {own.soft_update:g})",
        ),
        (True, "of the way to the network that it follows."),
        *(
            (rate is not None, f"The {name}'s rate goes to {rate or 0:g} {schedule}.")
            for name, rate in last_rates.items()
        ),
    ]
    replay: Sentences = [
        (own.pooled_replay or own.one_agent, "All the agents' transitions go into one pool."),
        (own.ending_share, f"{own.ending_share:.0%} of a batch is from just before terminations."),
        (own.heap_share, f"{own.heap_share:.0%} of a batch is from the largest TD errors."),
        (
            own.slow_down_after is not None,
            f"After {own.slow_down_after or 0:,} steps, {own.slow_down_to:.0%} as many are drawn.",
        ),
        (
            own.max_tensor_norm,
            f"Each tensor's gradient is clipped to {own.max_tensor_norm or 0:g}.",
        ),
        (own.rewarded_only, "Only episodes with a positive reward are kept."),
    ]
    shaping: Sentences = [
        (
            own.reward_smoothing,
            f"Each reward gains {own.reward_smoothing:g} of the next, smoothed.",
        ),
        (
            own.reward_sharing,
            f"{own.reward_sharing:.0%} of a reward is swapped for the agents' mean.",
        ),
        (own.reward_power != 1, f"Each reward's size is raised to the power {own.reward_power:g}."),
    ]
    return [
        paragraph(_who_learns(own, agents, idle)),
        "For each transition in a batch, the critic's target is",
        f"$$\ny = {_rewards(own.n_steps)} (1 - d) {next_value}\n$$",
        paragraph(update),
        paragraph(_replay(own) + replay + _maddpg_exploration(own, agents, idle)),
        paragraph(_inputs(own) + shaping),
    ]


def of_dqn(own: DqnSettings, agents: Sequence[AgentSpec], idle: Idle) -> list[str]:
    best = r"Q'(s', \arg\max_{a} Q(s', a))" if own.double else r"\max_{a} Q'(s', a)"
    loss = (
        "the smooth L1 loss of $Q(s, a) - y$" if own.smooth_l1 else "the mean of $(Q(s, a) - y)^2$"
    )
    loss = "the cross-entropy with the target's distribution" if own.distributional else loss
    network: Sentences = [
        (True, "The algorithm is DQN (Mnih et al. 2015)."),
        (True, "A network $Q$ gives each action's value in the state $s$, and the best is played."),
        (own.dueling, "It has dueling streams for value and advantage (Wang et al. 2016)."),
        (
            own.distributional,
            f"It learns a distribution on {own.atoms} atoms (Bellemare et al. 2017).",
        ),
        (True, "For each transition in a batch, the target is"),
    ]
    update: Sentences = [
        (True, rf"Here $\gamma$ is the discount, {own.discount:g}."),
        (True, "$d$ is 1 if the episode terminated, and stays 0 at a time limit."),
        (own.target_update == "hard", f"$Q'$ is copied from $Q$ every {own.copy_every:,} updates."),
        (
            own.target_update == "soft",
            f"$Q'$ moves {own.soft_update:g} of the way to $Q$ at each update.",
        ),
        (
            own.double,
            "Letting $Q$ choose the action is double Q-learning (van Hasselt et al. 2016).",
        ),
        (True, f"Adam minimises {loss}, at a rate of {own.lr:g}."),
        (own.lr_end is not None, f"That rate goes to {own.lr_end or 0:g}."),
    ]
    exploration: Sentences = [
        (own.mirror, "Each transition's left-right mirror image is stored too."),
        (own.noisy, "The agent explores by noisy layers (Fortunato et al. 2017)."),
        (
            not own.noisy,
            f"The chance of a random action goes from {own.epsilon_start:g} to {own.epsilon_end:g} "
            f"over {own.epsilon_decay_steps:,} steps.",
        ),
    ]
    return [
        paragraph(network),
        f"$$\ny = {_rewards(own.n_steps)} (1 - d) {best}\n$$",
        paragraph(update),
        paragraph(_replay(own) + exploration),
        paragraph(_inputs(own)),
    ]


def of_mappo(own: PpoSettings, agents: Sequence[AgentSpec], idle: Idle) -> list[str]:
    several = len(agents) > 1
    central = own.centralised_critic and (several or own.critic_state == "global")
    seen = (
        "its agent's observation and the game's global state"
        if own.critic_state == "global"
        else "every agent's observation"
    )
    networks: Sentences = [
        (several, f"The algorithm is {'MAPPO' if central else 'IPPO'} (Yu et al. 2022)."),
        (not several, "The algorithm is PPO (Schulman et al. 2017)."),
        (
            True,
            r"An actor $\pi$ gives a distribution over actions, and samples from it.",
        ),
        (
            not all(x.choices for x in agents),
            "A continuous action is Gaussian about the actor's output. Each of its numbers has one "
            f"further parameter, a sigma that starts at {own.initial_sigma:g}.",
        ),
        (
            True,
            f"A critic predicts the return from {seen if central else 'its own observation'}.",
        ),
        (several and _shares(own, idle), "Teammates with the same spaces share their networks."),
        (several and not _shares(own, idle), "Each agent has networks of its own."),
        (True, f"After every {own.rollout_steps:,} steps, the actor maximises the mean of"),
    ]
    update: Sentences = [
        (
            True,
            r"Here $\rho$ is an action's probability now, over its probability when it was played.",
        ),
        (
            True,
            f"The advantage $A$ is GAE (Schulman et al. 2016), with a discount of {own.discount:g}",
        ),
        (True, f"and a lambda of {own.gae_lambda:g}. The critic is fitted to the same estimates."),
        (
            True,
            f"Adam makes {own.epochs} passes of {own.minibatches} steps, at a rate of {own.lr:g}.",
        ),
        (own.lr_end is not None, f"That rate goes to {own.lr_end or 0:g}."),
        (
            own.entropy_bonus and any(x.choices for x in agents),
            "A bonus for entropy keeps the policy exploring.",
        ),
        (
            own.action_penalty and not all(x.choices for x in agents),
            "A small penalty on the actor's output keeps it off the flat ends of tanh.",
        ),
        (
            own.recurrent,
            f"For the GRU's sake the rate is multiplied by {own.recurrent_lr_share:g}, and the "
            f"passes stop once the KL divergence exceeds {own.recurrent_kl:g}.",
        ),
        (own.normalise_values, "Returns are normalised by their running statistics."),
        *_memory(own),
        (
            several and own.reward_sharing,
            f"{own.reward_sharing:.0%} of a reward is swapped for the team's mean.",
        ),
    ]
    bounds = f"{1 - own.clip:g}, {1 + own.clip:g}"
    return [
        paragraph(networks),
        f"$$\n\\min(\\rho A, \\text{{clip}}(\\rho, {bounds}) A)\n$$",
        paragraph(update),
    ]


def of_qmix(own: QmixSettings, agents: Sequence[AgentSpec], idle: Idle) -> list[str]:
    mixing = {
        "qmix": "The algorithm is QMIX (Rashid et al. 2018). The team's value $Q$ is a monotonic "
        "mix of the agents' values, whose weights come from the state.",
        "vdn": "The algorithm is VDN (Sunehag et al. 2017). The team's value $Q$ is the sum of "
        "the agents' values.",
        "none": "The algorithm is independent Q-learning. Each agent learns a value $Q$ of its own "
        "from the team's reward.",
    }
    networks: Sentences = [
        (True, mixing[own.mixer]),
        (True, "Each agent plays the action that it values most, given its own observations."),
        (
            _shares(own, idle),
            "Agents with the same spaces share a network, which is told who plays.",
        ),
        (True, "The target is"),
    ]
    update: Sentences = [
        (True, rf"Here $\gamma$ is {own.discount:g} and $\lambda$ is {own.td_lambda:g}."),
        (True, "$d$ is 1 if the episode terminated, and $Q'$ is the target networks' value of the"),
        (True, f"next actions that the {'online' if own.double else 'target'} networks prefer."),
        (True, f"Adam minimises the error at a rate of {own.lr:g}, on batches of {own.batch_size}"),
        (True, f"sequences of {own.sequence_steps} steps from the latest {own.buffer_size:,}."),
        (True, f"The chance of a random action goes from {own.epsilon_start:g} to"),
        (True, f"{own.epsilon_end:g} over {own.epsilon_decay_steps:,} steps."),
        *_memory(own),
    ]
    target = r"y_t = r_t + \gamma (1 - d) ((1 - \lambda) Q' + \lambda y_{t+1})"
    return [paragraph(networks), f"$$\n{target}\n$$", paragraph(update)]
