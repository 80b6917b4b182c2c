"""The listener that keeps a run's folder: tables, weights, checkpoint and summary."""

import dataclasses
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tennis_lab.envs.game import Record
from tennis_lab.errors import EndlessEpisodeError, WeightsError, argument
from tennis_lab.files import stamp, write_json
from tennis_lab.policies.loading import load
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.weights import save_policy, save_tensors
from tennis_lab.training.baselines import unbeaten_baseline
from tennis_lab.training.loop import Listener, Loop, Report
from tennis_lab.training.progress import WINDOW, Row
from tennis_lab.training.resuming import critic_values, identity, load_checkpoint
from tennis_lab.training.selection import BestWeights, Judge
from tennis_lab.training.snapshots import policy_of
from tennis_lab.training.tables import COLUMNS, Table

logger = logging.getLogger("tennis_lab")
SUMMARY_SECONDS = 2.0
FAR_BELOW = 1 / 3  # Of the training score.
LEAST_CHECKPOINT_SECONDS = 0.1  # Between reports, so that a run does more than save itself.


class Recorder(Listener):
    """`origin` and the game's `record` go in weight files. `on_test` hears each test."""

    def __init__(self, folder: Path, judge: Judge, origin: dict[str, Any], record: Record) -> None:
        self.folder, self.judge, self.origin, self.record = folder, judge, origin, record
        names = [*COLUMNS][: 2 + bool(judge.loop.settings.test_every)]
        self.tables = {x: Table(folder / f"{x}.csv", judge.loop.env.spec.names) for x in names}
        self.best = BestWeights(folder / "best.pt", judge)
        self.on_test: Callable[[Row], None] = lambda row: None
        self.tested_at = -1
        self.evaluated_at = self.reported_at = self.checkpoint_steps = 0
        self.startup_seconds = 0.0
        self.stalled = self.keeps_latest = self.chose_at_solve = False
        self.no_better_than: Row | None = None

    def restore(self, loop: Loop) -> None:
        """Go back to the last checkpoint, or to the very start if the run never reached one."""
        state = load_checkpoint(self.folder, loop, self.origin, self.tables)
        self.evaluated_at, self.checkpoint_steps = state.get("judged_at", 0), loop.progress.steps
        self.tested_at = state.get("tested_at", -1)
        self.keeps_latest = state.get("keeps_latest", False)
        self.chose_at_solve = state.get("chose_at_solve", bool(loop.progress.solve))

    def score_best_again(self, model: Any) -> None:
        """Under other code, the score that best.pt was chosen by no longer stands."""
        self.best.forget()
        with suppress(WeightsError):  # The next choice then takes its place.
            policy = load(self.best.path, model=model)
            origin = {k: x for k, x in policy.origin.items() if k != "evaluation"}
            self.best.consider(dataclasses.replace(policy, origin=origin, record=self.record))

    def on_start(self, loop: Loop) -> None:
        self.saved_at, asked = loop.progress.seconds, loop.settings.scored_actions
        either = [False, True] if loop.env.spec.discrete else [False]
        self.best.ways = either if asked == "auto" else [asked == "sampled"]
        self.latest = self._snapshot(loop)
        self._write_summary(loop)
        self._test(loop)

    def on_report(self, loop: Loop, report: Report) -> None:
        self.reported_at = loop.progress.steps
        self._append(loop, report.episodes, [report.updates])
        if self._renew_latest(loop):
            self.best.recent.append(self.latest)
        self._notice_stall(loop)

    def on_step(self, loop: Loop) -> None:
        progress, settings, every = loop.progress, loop.settings, loop.settings.evaluate_every
        self._test(loop)
        at_solve = progress.solve and not self.chose_at_solve
        if at_solve or progress.steps // every > self.evaluated_at // every:
            self._choose(loop, look_back=bool(at_solve))
        least = LEAST_CHECKPOINT_SECONDS * (progress.steps != self.reported_at)
        if (now := progress.seconds) - self.saved_at >= max(settings.checkpoint_seconds, least):
            self._save(loop)
        elif at_solve or now - self.summarised_at >= SUMMARY_SECONDS:
            self._write_summary(loop)

    def on_finish(self, loop: Loop) -> None:
        seconds, solve = loop.progress.seconds, loop.progress.solve
        try:
            if loop.status in ("solved", "reached target", "out of budget"):
                self._test(loop, last=True)
            self._save(loop)
            hurried = loop.status == "interrupted" and self.chose_at_solve
            if loop.status != "crashed":
                self._choose(loop, look_back=bool(solve) and not hurried)
                self._notice_poor_evaluation(loop)
            if self.latest.is_stochastic and self.best.score is not None:
                save_policy(self.latest.sampling(self.best.sampled), self.folder / "latest.pt")
            if loop.status == "out of budget" and not (solve or loop.progress.rivals):
                self._compare_with_baselines(loop)
        except BaseException as error:
            if not loop.signals.caused(error):
                loop.status = "crashed"
                raise
        finally:
            loop.signals.busy_since = math.inf
            self._write_summary(loop, seconds)

    def _test(self, loop: Loop, last: bool = False) -> None:
        every, steps = loop.settings.test_every, loop.progress.steps
        due = every and (
            steps > self.tested_at if last else steps // every > self.tested_at // every
        )
        if due and self._renew_latest(loop):
            self.tested_at = steps
            with suppress(EndlessEpisodeError):  # The curve then has no point here.
                self.tables["tests"].append([row := self.judge.test(self.latest)])
                self.on_test(row)

    def _append(self, loop: Loop, episodes: list[Row], updates: list[Row]) -> None:
        with loop.signals.unbreakable():
            # No checkpoint may count rows whose writing has failed.
            resumable, loop.resumable = loop.resumable, False
            written = self.tables["episodes"].rows
            self.tables["episodes"].append([x for x in episodes if x["episode"] > written])
            self.tables["updates"].append(updates)
            loop.resumable = resumable

    def _snapshot(self, loop: Loop) -> NetworkPolicy:
        progress = loop.progress
        origin = self.origin | {"steps": progress.steps}
        origin["longest_episode"] = progress.longest_episode
        origin |= {
            name: True for name in ("had_absences", "had_restarts") if getattr(progress, name)
        }
        policy = policy_of(loop.learner, loop.env.spec)
        # Where no score chooses the way, it is sampling, as a rival would exploit a greedy policy.
        sampled = self.best.ways[-1] if self.best.score is None else self.best.sampled
        about = {"env": self.record["env"], "record": self.record, "origin": origin}
        return dataclasses.replace(policy.sampling(sampled), **about)

    def _renew_latest(self, loop: Loop) -> bool:
        """False if the learner has diverged, when `latest` stays the last healthy policy."""
        if loop.status != "diverged" and self.latest.origin["steps"] != loop.progress.steps:
            if (snapshot := self._snapshot(loop)).is_finite():
                self.latest = snapshot
            else:
                loop.status, loop.resumable = "diverged", False
        return loop.status != "diverged"

    def _choose(self, loop: Loop, look_back: bool) -> None:
        """A run that goes on past its solve chooses there as one that stops does."""
        self._renew_latest(loop)
        self._append(loop, loop.unreported_episodes, [])
        self.keeps_latest = self.keeps_latest or self._has_no_best(loop)
        if self.keeps_latest:
            self.best.path.unlink(missing_ok=True)  # From before the rivalry showed.
            self.best.forget()
        elif self.best.score is None or self.latest.origin["steps"] > self.evaluated_at:
            self.best.consider(self.latest)
        self.evaluated_at = self.latest.origin["steps"]
        if look_back and not self.keeps_latest:
            self.best.look_back(loop.env.spec, loop.progress.steps)
        self.chose_at_solve |= look_back

    def _has_no_best(self, loop: Loop) -> bool:
        keep, in_self_play = loop.settings.keep, self.judge.opponents.policy is None
        return in_self_play and bool(loop.progress.rivals) if keep == "auto" else keep == "latest"

    def _notice_poor_evaluation(self, loop: Loop) -> None:
        recent, score = np.array(loop.progress.recent), self.best.score
        if score is None or len(recent) < WINDOW or self.judge.opponents.policy:
            return
        luck = 4 * recent.std() / min(loop.settings.evaluation_episodes, WINDOW) ** 0.5
        if score < recent.mean() - max(FAR_BELOW * abs(recent.mean()), luck):
            can_sample = self.latest.is_stochastic and True not in self.best.ways
            remedy = argument("sample", True) if can_sample else argument("epsilon", 0.05)
            remedy = f" Try evaluating with {remedy}." * bool(can_sample or loop.env.spec.discrete)
            logger.warning(
                f"The best weights score {score:.3g} in evaluation, far below the "
                f"{recent.mean():.3g} of training. Without exploration, a policy can get "
                f"stuck.{remedy}"
            )

    def _compare_with_baselines(self, loop: Loop) -> None:
        """Exploration can hide what was learnt, so the last weights' evaluation counts too."""
        evaluated = self.best.score is not None and self.best.steps == loop.progress.steps
        alike = evaluated and self.judge.opponents.policy is None  # A baseline meets no opponents.
        samples = [loop.progress.recent, self.best.own if alike else []]
        policy = self.latest if self.best.score is None else self.latest.sampling(self.best.sampled)
        self.no_better_than = unbeaten_baseline(self.judge, policy, samples)

    def _notice_stall(self, loop: Loop) -> None:
        progress = loop.progress
        # With no score to reach, a level one may be the best there is, or a draw between rivals.
        aiming = loop.env.spec.solved_at is not None and not progress.solve
        stalled = aiming and progress.steps_without_gain >= loop.settings.stall_steps
        if stalled and not self.stalled and loop.status == "running":
            logger.warning(
                f"This run has stalled: its mean score has not risen past {progress.best_mean:.2f} "
                f"in {progress.steps_without_gain:,} steps. Look at noise and saturation in "
                "updates.csv, or try another seed."
            )
        self.stalled = stalled

    def _save(self, loop: Loop) -> None:
        self._renew_latest(loop)
        self._append(loop, loop.unreported_episodes, [])
        with loop.signals.unbreakable():
            save_policy(self.latest, self.folder / "latest.pt")  # First, as the disk may fill.
            if loop.resumable:
                for table in self.tables.values():
                    table.sync()
                rows = {name: table.rows for name, table in self.tables.items()}
                state: Row = {"loop": loop.state_dict(), "rows": rows, "run": identity(self.origin)}
                state |= {"judged_at": self.evaluated_at, "chose_at_solve": self.chose_at_solve}
                state |= {"keeps_latest": self.keeps_latest, "tested_at": self.tested_at}
                state["critic_values"] = critic_values(loop.learner)
                save_tensors(self.folder / "checkpoint.pt", stamp("checkpoint") | state)
                self.checkpoint_steps = loop.progress.steps
            self._write_summary(loop)
        self.saved_at = loop.progress.seconds

    def _write_summary(self, loop: Loop, seconds: float | None = None) -> None:
        progress = loop.progress
        summary = {
            "status": loop.status,
            **progress.summary(),
            "engine": loop.engine_used,
            "updates": loop.updates,
            "seconds": round(progress.seconds if seconds is None else seconds, 3),
            "startup_seconds": round(self.startup_seconds, 3),
            "best_evaluation": self.best.score,
            "best_steps": None if self.best.score is None else self.best.steps,
            "choosing_seconds": round(self.best.seconds, 3),
            "rows": {name: table.rows for name, table in self.tables.items()},
            "checkpoint_steps": self.checkpoint_steps,
            "kept": "latest" if self.keeps_latest else "best",
            "scored_actions": "sampled"
            if (self.latest if self.best.score is None else self.best).sampled
            else "greedy",
            "stalled": self.stalled and not progress.solve,
            "no_better_than": self.no_better_than,
        }
        write_json(self.folder / "summary.json", summary)
        self.summarised_at = progress.seconds
