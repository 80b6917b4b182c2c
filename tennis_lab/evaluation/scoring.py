"""Scoring a policy without noise, by the project's rule of measurement."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tennis_lab.envs.contract import BatchedEnv, Floats, Step, best_choices
from tennis_lab.envs.game import Game
from tennis_lab.errors import EndlessEpisodeError, SettingsError, stopped_in_one_line
from tennis_lab.evaluation.opponents import read_opponents
from tennis_lab.evaluation.rivalry import cancel_out, in_words, team_means
from tennis_lab.policies.loading import Env, PolicySource, game_for, playable, played_by
from tennis_lab.policies.modules import Model
from tennis_lab.policies.policy import NetworkPolicy, Policy
from tennis_lab.policies.preprocessing import interrupted
from tennis_lab.process import limited_threads, seeded
from tennis_lab.values import MAX_EPISODE_STEPS, read_seed, read_value

if TYPE_CHECKING:
    import pandas as pd

# Consecutive episodes on a court, so that a ball still flying at the time limit counts.
EPISODES_PER_ENV = 10
MAX_ENVS, MAX_EPISODES = 256, 1_000_000
ENDLESS_STEPS = 10_000
WAYS = {
    "sampled": "Actions were sampled from the policy.",
    "greedy": "Each action was the likeliest.",
}


@dataclass(frozen=True)
class Evaluation:
    """`episodes` has one row an episode: its environment, length, score and each agent's return.

    Any further columns are the game's own metrics.
    """

    episodes: "pd.DataFrame"
    env: str
    backend: str
    solved_at: float | None = None
    source: str = ""  # Whose weights played.
    # For a stochastic policy, "sampled" or "greedy": whether each action was the likeliest.
    actions: str | None = None
    team_returns: dict[str, float] = field(default_factory=dict)  # Only where agents compete.
    other_game: str = ""  # How the game differs from the one that the weights were trained on.

    @property
    def scores(self) -> list[float]:
        return self.episodes["score"].tolist()

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def figures(self) -> dict[str, float]:
        """The means of the game's own metrics."""
        own = [
            x for x in self.episodes if x not in ("env", "steps") and not str(x).startswith("score")
        ]
        return {str(name): float(self.episodes[name].mean()) for name in own}

    @property
    def returns(self) -> dict[str, float]:
        """Each agent's mean return."""
        means = self.episodes.filter(regex="^score_").mean()
        return {str(name).removeprefix("score_"): float(mean) for name, mean in means.items()}

    @property
    def ci95(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean, widened for an outcome too rare to have been met.

        A good policy fails in one episode of a hundred, which a hundred episodes often miss. So the
        interval also takes in what one more episode would do: a score of 0, or one that solves.
        """
        from scipy import stats  # Slow to import, and training has no use for it.

        if len(scores := self.scores) < 2:
            return None
        failure = [0.0] * (self.mean > 0)
        success = [self.solved_at] if self.solved_at is not None else []
        samples = scores, scores + failure, scores + [x for x in success if x > self.mean]
        with warnings.catch_warnings(action="ignore"):  # Of scores that are all the same.
            ends = [x for each in samples for x in stats.ttest_1samp(each, 0).confidence_interval()]
        ends = [self.mean, *(float(end) for end in ends if np.isfinite(end))]
        return (min(ends), max(ends)) if min(ends) < max(ends) else None

    def as_dict(self) -> dict[str, Any]:
        names: tuple[str, ...] = ("mean", "ci95", "scores", "env", "backend", "returns", "figures")
        names += ("team_returns", "actions", "source", "other_game")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        interval = (
            " (95% confidence interval {:.3f} to {:.3f})".format(*self.ci95) if self.ci95 else ""
        )
        played = f"{len(self.episodes)} episode{'s' * (len(self.episodes) > 1)} of {self.env}"
        lines = [f"Mean score {self.mean:.3f}{interval} over {played}; backend: {self.backend}"]
        if self.team_returns:
            lines = [
                f"Team returns: {in_words(self.team_returns)}, over {played}; "
                f"backend: {self.backend}"
            ]
        lines += [self.other_game] * bool(self.other_game)
        lines += [WAYS[self.actions]] if self.actions else []
        lines += [f"Played by: {self.source}"] * bool(self.source)
        returns = (
            self.returns if len(self.returns) > 1 and self.env not in ("tennis", "reacher") else {}
        )
        for title, means in (("Returns", returns), ("Metrics", self.figures)):
            if means and means.keys() != self.team_returns.keys():
                lines.append(f"{title}: {in_words(means)}")
        return "\n".join(lines)


def play(
    policy: Policy,
    env: BatchedEnv,
    epsilon: float = 0.0,
    seed: int = 0,
    on_actions: Callable[[Floats], None] | None = None,
) -> Iterator[tuple[Floats, Step]]:
    """Play for ever, giving each step with the observations that it began from."""
    if not 0 <= epsilon <= 1:
        raise SettingsError(f"epsilon must be between 0 and 1, not {epsilon}.")
    if epsilon and any(agent.action_kind != "discrete" for agent in env.spec.agents):
        raise SettingsError(f"epsilon is for discrete actions, and {env.spec.name} has others.")
    if isinstance(policy, NetworkPolicy):
        policy = policy.fitted_to(env.spec)
        policy.seed(seed + 1)  # Apart from epsilon's draws.
    observations, beginning = env.reset(), np.ones(env.count, bool)
    rng, agents = np.random.default_rng(seed), env.spec.agents
    one_game = len(agents), max(env.spec.action_sizes)
    while True:
        if hasattr(policy, "reset") and beginning.any():
            policy.reset(beginning)
        actions = policy(observations.copy())
        if np.shape(actions) == one_game:
            raise SettingsError(
                f"The function must give actions of shape {(env.count, *np.shape(actions))}, as "
                "(environment, agent, action). If it plays one environment, add batched=False."
            )
        if epsilon:
            actions = env.checked_actions(actions).copy()
            for number, agent in enumerate(agents):
                rows, size = rng.random(env.count) < epsilon, agent.action_size
                draws, legal = (
                    rng.random((rows.sum(), size)),
                    agent.legal(observations[rows, number]),
                )
                actions[rows, number, :size] = best_choices(draws, agent.choices, legal)
            if isinstance(policy, NetworkPolicy):
                policy.played(actions)
        step = env.step(actions)
        if on_actions:
            on_actions(np.array(actions, np.float32))
        if isinstance(policy, NetworkPolicy):
            policy.forget(interrupted(step))
        yield observations, step
        observations, beginning = step.observations, step.ended


def score_on(
    env: BatchedEnv, policy: Policy, episodes: int, seed: int, epsilon: float = 0.0
) -> Evaluation:
    """Each environment plays a number of episodes fixed in advance, so long ones count in full."""
    import pandas as pd  # Slow to import, and a default run has no use for it.

    spec, count, rows = env.spec, env.count, []
    owed = np.full(count, episodes // count) + (np.arange(count) < episodes % count)
    returns, lengths = np.zeros((count, len(spec.agents))), np.zeros(count, int)
    ours = policy if isinstance(policy, NetworkPolicy) else None
    trained_for = ours.origin.get("longest_episode", 0) if ours else 0
    endless = max(ENDLESS_STEPS, spec.time_limit or 0, 2 * trained_for)
    for played, (_, step) in enumerate(play(policy, env, epsilon, seed), 1):
        returns += step.scored_rewards
        lengths += 1
        for index in step.ended.nonzero()[0].tolist():
            if owed[index]:
                own = [*returns[index].round(6).tolist(), *step.figures_of(index).values()]
                rows.append([index, lengths[index], spec.score(returns[index]), *own])
                owed[index] -= 1
                if not owed[index]:
                    env.retire(index)
            returns[index], lengths[index] = 0, 0
        if len(rows) == episodes:
            break
        if played >= endless and lengths[owed > 0].max() >= endless:
            raise EndlessEpisodeError(
                f"In an evaluation, an episode of {spec.name} has not ended after {endless:,} "
                "steps. Give episode_steps to end episodes sooner, or to allow longer ones."
            )
    each = [f"score_{name}" for name in spec.names]
    frame = pd.DataFrame(rows, columns=["env", "steps", "score", *each, *(step.figures or ())])
    frame = frame.sort_values("env", kind="stable", ignore_index=True)
    way = ("sampled" if ours.sampled else "greedy") if ours and ours.is_stochastic else None
    about = spec.name, spec.backend, spec.solved_at, played_by(policy), way
    rivals = spec.has_rivals if spec.declares_teams else cancel_out(frame[each])
    return Evaluation(frame, *about, team_means(spec, frame[each]) if rivals else {})


def score_policy(
    policy: Policy,
    game: Game,
    episodes: int,
    seed: int,
    epsilon: float = 0.0,
    in_a_row: int = EPISODES_PER_ENV,
) -> Evaluation:
    count = 1 if game.one_at_a_time else min(max(episodes // in_a_row, 1), MAX_ENVS)
    with seeded(seed), limited_threads(1), game.open(count, seed) as env:
        return score_on(env, policy, episodes, seed, epsilon)


def with_sampling(policy: Policy, sample: bool | None) -> Policy:
    """None leaves a policy to play as its run found best."""
    if (sample := read_value("sample", sample, bool | None)) is None:
        return policy
    if sample and not getattr(policy, "is_stochastic", False):
        raise SettingsError(
            "These weights are no stochastic policy, so there is nothing to sample."
        )
    return policy.sampling(sample) if isinstance(policy, NetworkPolicy) else policy


@stopped_in_one_line()
def evaluate(
    *weights: PolicySource,
    env: Env = None,
    episodes: int = 100,
    seed: int = 0,
    layers: str | None = None,
    batched: bool = True,
    epsilon: float = 0.0,
    model: Model | None = None,
    episode_steps: int | None = None,
    sample: bool | None = None,
    opponents: Any = None,
) -> Evaluation:
    """Score anything that `load` takes, or any function from observations to actions.

    A function is given observations as (environment, agent, feature). With `batched=False` it is
    given one environment's at a time, as (agent, feature). With discrete actions, it gives a number
    for each choice, and the largest is played, or with chance `epsilon` any of them.
    Our weights play the game that they were trained on, with its options and its time limit.
    `episode_steps` is another limit. `sample` says whether a stochastic policy's
    actions are drawn from it, where the weight file's own choice is not wanted. `opponents` are
    fixed weights, against which each team is scored in turn, or "NAMES=WEIGHTS" for some teams.
    """
    episodes = read_value("episodes", episodes, int)
    if not 1 <= episodes <= MAX_EPISODES:
        raise SettingsError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}.")
    policy = with_sampling(playable(weights, layers, batched, env, model), sample)
    epsilon = read_value("epsilon", epsilon, float)
    limit = read_value("episode_steps", episode_steps, int | None)
    if limit is not None and not 1 <= limit <= MAX_EPISODE_STEPS:
        raise SettingsError(f"episode_steps must be between 1 and {MAX_EPISODE_STEPS:,}.")
    game, other = game_for(policy, env, limit)
    score = partial(
        score_policy, game=game, episodes=episodes, seed=read_seed(seed), epsilon=epsilon
    )
    return replace(read_opponents(opponents, game).against(policy, score), other_game=other)
