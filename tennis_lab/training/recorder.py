"""The listener that keeps a run's folder: tables, weights, checkpoint and summary."""

import dataclasses
import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tennis_lab.errors import RunFolderError, WeightsError
from tennis_lab.files import has_stamp, stamp, write_json
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.weights import read_tensors, save_policy, save_tensors
from tennis_lab.training.loop import Listener, Loop, Report
from tennis_lab.training.progress import Row
from tennis_lab.training.rivalry import returns_are_opposed
from tennis_lab.training.snapshots import policy_of
from tennis_lab.training.tables import Table, read_table

logger = logging.getLogger("tennis_lab")
RECENT_SNAPSHOTS = 30
UNSOLVED = dict.fromkeys(
    ["episodes_to_solve", "steps_to_solve", "seconds_to_solve", "solving_episode"]
)


class Recorder(Listener):
    """`score_of` evaluates a policy. `origin` goes in weight files."""

    def __init__(
        self,
        folder: Path,
        score_of: Callable[[NetworkPolicy], float],
        origin: dict[str, Any],
    ) -> None:
        self.folder, self.score_of, self.origin = folder, score_of, origin
        self.tables = {name: Table(folder / f"{name}.csv") for name in ("episodes", "updates")}
        self.best: Row = {"best_evaluation": None, "best_steps": None}
        self.evaluated_at = 0
        self.startup_seconds = 0.0
        self.stalled = self.keeps_latest = False
        self.recent: deque[NetworkPolicy] = deque(maxlen=RECENT_SNAPSHOTS)

    def restore(self, loop: Loop) -> None:
        """Go back to the last checkpoint, or to the very start if there is none."""
        path = self.folder / "checkpoint.pt"
        rows = dict.fromkeys(self.tables, 0)
        if path.exists():
            state = read_tensors(path)
            if not has_stamp(state, "checkpoint", path, WeightsError):
                raise RunFolderError(f"{path} is not a tennis-agents checkpoint.")
            loop.load_state_dict(state["loop"])
            rows, self.evaluated_at = state["rows"], state["judged_at"]
            self.keeps_latest = state.get("keeps_latest", False)
        # A kill can leave a best.pt newer than the checkpoint. It is as good as its score says.
        if (self.folder / "best.pt").exists():
            origin = read_tensors(self.folder / "best.pt")["origin"]
            self.best = {"best_evaluation": origin["evaluation"], "best_steps": origin["steps"]}
        for name, table in self.tables.items():
            table.keep(rows[name])

    def on_start(self, loop: Loop) -> None:
        self.saved_at = loop.progress.seconds
        self.latest = self._snapshot(loop)
        self._write_summary(loop)

    def on_report(self, loop: Loop, report: Report) -> None:
        self.tables["episodes"].append(report.episodes)
        self.tables["updates"].append([report.updates])
        progress, settings = loop.progress, loop.settings
        snapshot = self._snapshot(loop)
        if not snapshot.is_finite():
            loop.status, loop.resumable = "diverged", False
        if loop.status != "diverged":
            self.latest = snapshot
            self.recent.append(snapshot)
        if loop.status != "running":
            return
        self._notice_stall(loop)
        if progress.steps // settings.evaluate_every > self.evaluated_at // settings.evaluate_every:
            self._consider_latest(loop)
        if progress.seconds - self.saved_at >= settings.checkpoint_seconds:
            self._save(loop)
            self._write_summary(loop)

    def on_finish(self, loop: Loop) -> None:
        seconds = loop.progress.seconds
        self._save(loop)
        if self.best["best_evaluation"] is None or self.latest.origin["steps"] > self.evaluated_at:
            self._consider_latest(loop)
        if loop.progress.solve and loop.status != "interrupted" and not self.keeps_latest:
            spec = loop.env.spec
            self._look_back((spec.solved_at or 0) + spec.margin * abs(spec.solved_at or 0))
        self._write_summary(loop, seconds)

    def _snapshot(self, loop: Loop) -> NetworkPolicy:
        origin = self.origin | {"steps": loop.progress.steps}
        return dataclasses.replace(policy_of(loop.learner, loop.env.spec), origin=origin)

    def _consider_latest(self, loop: Loop) -> None:
        self.evaluated_at = self.latest.origin["steps"]
        self.keeps_latest = self.keeps_latest or self._has_no_best(loop)
        if not self.keeps_latest:
            self._consider(self.latest)
        elif self.best["best_steps"] is not None:  # Chosen before the rivalry showed.
            (self.folder / "best.pt").unlink(missing_ok=True)
            self.best = dict.fromkeys(self.best)

    def _has_no_best(self, loop: Loop) -> bool:
        spec, keep = loop.env.spec, loop.settings.keep
        if keep != "auto":
            return keep == "latest"
        if spec.competitive is not None or len(spec.agents) == 1:
            return bool(spec.competitive)
        return returns_are_opposed(read_table(self.tables["episodes"].path))

    def _look_back(self, enough: float) -> None:
        """Play swings from update to update, so the weights that earned a solve may be earlier."""
        for snapshot in reversed(self.recent):
            if self.best["best_evaluation"] >= enough:
                return
            if "evaluation" not in snapshot.origin:
                self._consider(snapshot)

    def _consider(self, policy: NetworkPolicy) -> None:
        policy.origin["evaluation"] = score = round(self.score_of(policy), 6)
        if self.best["best_evaluation"] is None or score > self.best["best_evaluation"]:
            save_policy(policy, self.folder / "best.pt")
            self.best = {"best_evaluation": score, "best_steps": policy.origin["steps"]}

    def _notice_stall(self, loop: Loop) -> None:
        progress = loop.progress
        # With no score to reach, a level one may be the best there is, or a draw between rivals.
        aiming = loop.env.spec.solved_at is not None and not progress.solve
        stalled = aiming and progress.steps_without_gain >= loop.settings.stall_steps
        if stalled and not self.stalled:
            logger.warning(
                f"This run has stalled: its mean score has not risen past {progress.best_mean:.2f} "
                f"in {progress.steps_without_gain:,} steps. Look at noise and saturation in "
                "updates.csv, or try another seed."
            )
        self.stalled = stalled

    def _save(self, loop: Loop) -> None:
        save_policy(self.latest, self.folder / "latest.pt")
        if loop.resumable:
            for table in self.tables.values():
                table.sync()
            rows = {name: table.rows for name, table in self.tables.items()}
            state = {"loop": loop.state_dict(), "rows": rows, "judged_at": self.evaluated_at}
            state["keeps_latest"] = self.keeps_latest
            save_tensors(self.folder / "checkpoint.pt", stamp("checkpoint") | state)
        self.saved_at = loop.progress.seconds

    def _write_summary(self, loop: Loop, seconds: float | None = None) -> None:
        progress, spec = loop.progress, loop.env.spec
        summary = {
            "status": loop.status,
            "solved": progress.solve is not None,
            **(progress.solve or UNSOLVED),
            "env": spec.name,
            "backend": spec.backend,
            "engine": self.origin["engine"],
            "solved_at": spec.solved_at,
            "episodes": progress.episodes,
            "steps": progress.steps,
            "updates": loop.updates,
            "seconds": round(progress.seconds if seconds is None else seconds, 3),
            "startup_seconds": round(self.startup_seconds, 3),
            "mean_100": progress.mean,
            "best_mean_100": progress.best_mean,
            **self.best,
            "kept": "latest" if self.keeps_latest else "best",
            "stalled": self.stalled and not progress.solve,
        }
        write_json(self.folder / "summary.json", summary)
