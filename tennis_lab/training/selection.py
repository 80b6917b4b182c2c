"""Choosing a run's best weights, by evaluating some of them."""

import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.envs.game import Game
from tennis_lab.errors import EndlessEpisodeError
from tennis_lab.evaluation.scoring import score_on, score_policy
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.weights import read_tensors, save_policy
from tennis_lab.training.loop import Loop
from tennis_lab.values import MAX_SEED

logger = logging.getLogger("tennis_lab")
RECENT_SNAPSHOTS = 30


def choosing_score(game: Game, loop: Loop, run_seed: int, policy: NetworkPolicy) -> float:
    # No user's seed reaches this high, so the games that choose weights never score them.
    seed, episodes = MAX_SEED + 1 + run_seed, loop.settings.evaluation_episodes
    if not game.trial.opens_once:
        return score_policy(policy, game, episodes, seed).mean
    with loop.lending() as env:
        return score_on(env, policy, episodes, seed).mean


class BestWeights:
    """Keeps the best of the policies that it has considered, in the file at `path`."""

    def __init__(self, path: Path, score_of: Callable[[NetworkPolicy], float]) -> None:
        self.path, self.score_of = path, score_of
        self.recent: deque[NetworkPolicy] = deque(maxlen=RECENT_SNAPSHOTS)
        # A kill can leave a best.pt newer than the checkpoint. It is as good as its score says.
        stored = read_tensors(path) if path.exists() else {}
        origin, self.sampled = stored.get("origin", {}), stored.get("sampled", False)
        self.ways = [False]  # Whether a stochastic policy is tried without sampling, with, or both.
        self.score: float | None = origin.get("evaluation")
        self.steps: int | None = origin.get("steps")
        self.met_endless_episode = False

    def consider(self, policy: NetworkPolicy) -> None:
        if "evaluation" in policy.origin:
            return
        scores = {}
        for sampled in self.ways if policy.is_stochastic else [False]:
            try:
                scores[sampled] = round(self.score_of(policy.sampling(sampled)), 6)
            except EndlessEpisodeError as error:
                endless = error
        if not scores:
            if not self.met_endless_episode:
                logger.warning(f"These weights cannot be scored, so cannot be best.pt. {endless}")
            self.met_endless_episode = True
            return
        sampled, steps = max(scores, key=lambda way: scores[way]), policy.origin["steps"]
        policy.origin["evaluation"] = scores[sampled]
        # Of equal scores the later wins, so a score that says nothing keeps the latest weights.
        if self.score is None or (scores[sampled], steps) > (self.score, self.steps):
            save_policy(policy.sampling(sampled), self.path)
            self.score, self.steps, self.sampled = scores[sampled], steps, sampled

    def look_back(self, spec: EnvSpec) -> None:
        """Play swings from update to update, so the weights that earned a solve may be earlier."""
        enough = (spec.solved_at or 0) + spec.margin * abs(spec.solved_at or 0)
        for snapshot in reversed(self.recent):
            if self.met_endless_episode or (self.score is not None and self.score >= enough):
                return
            self.consider(snapshot)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.score = self.steps = None
