"""The one training loop. Whatever shows, saves or judges a run listens to it."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tennis_agents import Array
from tennis_lab.envs.contract import BatchedEnv
from tennis_lab.learners.contract import Learner, mean_or_none
from tennis_lab.recipes.settings import RunSettings
from tennis_lab.training.process import random_state, set_random_state
from tennis_lab.training.progress import Progress, Row

SAMPLED_OBSERVATIONS = 256


class Report(NamedTuple):
    """What has happened since the last report: rows for episodes.csv, and one for updates.csv."""

    episodes: list[Row]
    updates: Row


class Listener:
    """Hears from the loop. A listener may end the run by setting `loop.status`."""

    def on_start(self, loop: "Loop") -> None:
        """The first step is about to be played."""

    def on_report(self, loop: "Loop", report: Report) -> None:
        """Another `log_every` steps have been played, or the last ones."""

    def on_finish(self, loop: "Loop") -> None:
        """The run has stopped, and `loop.status` says why."""

    def close(self) -> None:
        """Release what `on_start` took. Called even after an error."""


class Loop:
    """Act, step, observe and learn, until there is a reason to stop."""

    def __init__(self, env: BatchedEnv, learner: Learner, settings: RunSettings) -> None:
        self.env, self.learner, self.settings = env, learner, settings
        self.progress = Progress(env.spec, env.count)
        self.observations = env.reset()
        self.status = "running"
        # False once a step or an update has been broken off, when no checkpoint may be taken.
        self.resumable = True
        self._episodes: list[Row] = []
        self.updates = 0
        self._metrics: list[dict[str, float]] = []
        self._observed: list[Array] = []
        self._spent = [0.0, 0.0]  # Seconds in the game and in updates, since the last report.

    def run(self, listeners: Sequence[Listener] = ()) -> None:
        try:
            with self._interrupts_between_steps():
                for listener in listeners:
                    listener.on_start(self)
                self._play(listeners)
                self._report(listeners)
                for listener in listeners:
                    listener.on_finish(self)
        finally:
            for listener in listeners:
                listener.close()

    def _play(self, listeners: Sequence[Listener]) -> None:
        every = self.settings.log_every
        self.progress.start_clock()
        self._reported_at = self.progress.seconds
        try:
            while self.status == "running":
                if reason := self._reason_to_stop():
                    self.status = reason
                    return
                self.resumable = False
                # Divergence is reported once, by name, and not by every operation that meets it.
                with np.errstate(over="ignore", invalid="ignore"):
                    healthy = self._step()
                if not healthy:
                    self.status = "diverged"
                    return
                self.resumable = True
                if self.progress.steps % every < self.env.count:
                    self._report(listeners)
        except KeyboardInterrupt:
            self.status = "interrupted"

    def _step(self) -> bool:
        """Play one step everywhere and learn from it. False if the numbers have broken down."""
        actions = self.learner.act(self.observations)
        if np.isnan(actions).any():
            return False
        began = time.perf_counter()
        step = self.env.step(actions)
        self._spent[0] += time.perf_counter() - began
        self._episodes += self.progress.record(step)
        self._observed.append(self.observations)
        self.learner.observe(
            self.observations,
            actions,
            step.rewards,
            step.last_observations,
            step.terminated,
            step.truncated,
            step.alive,
        )
        self.observations = step.observations
        began = time.perf_counter()
        updates: Any = self.learner.learn() or []
        updates = [updates] if isinstance(updates, dict) else updates
        self._spent[1] += time.perf_counter() - began
        self.updates += len(updates)
        self._metrics += [
            {k: float(x) for k, x in each.items() if x is not None} for each in updates
        ]
        return not updates or all(map(math.isfinite, self._metrics[-1].values()))

    def _reason_to_stop(self) -> str | None:
        settings, progress = self.settings, self.progress
        if settings.target_score is not None:
            if progress.best_mean is not None and progress.best_mean >= settings.target_score:
                return "reached target"
        elif settings.stop_when_solved and progress.solve:
            return "solved"
        budgets = (
            (progress.steps, settings.max_steps),
            (progress.episodes, settings.max_episodes),
            (progress.seconds, settings.max_seconds),
        )
        if any(limit is not None and used >= limit for used, limit in budgets):
            return "out of budget"
        return None

    def _report(self, listeners: Sequence[Listener]) -> None:
        if not self._observed:
            return
        report = Report(self._episodes, self._updates_row())
        self._episodes, self._metrics, self._observed = [], [], []
        for listener in listeners:
            listener.on_report(self, report)

    def _updates_row(self) -> Row:
        progress, observations = self.progress, np.concatenate(self._observed)
        observations = observations[:: max(len(observations) // SAMPLED_OBSERVATIONS, 1)]
        with np.errstate(over="ignore", invalid="ignore"):
            metrics = self.learner.metrics(observations) if hasattr(self.learner, "metrics") else {}
            for name in dict.fromkeys(name for each in self._metrics for name in each):
                metrics[name] = mean_or_none([each[name] for each in self._metrics if name in each])
        seconds, (playing, learning) = progress.seconds, self._spent
        times = {"env_seconds": playing, "learning_seconds": learning}
        times["other_seconds"] = seconds - self._reported_at - playing - learning
        self._spent, self._reported_at = [0.0, 0.0], seconds
        counts = {"steps": progress.steps, "updates": self.updates}
        return (
            counts
            | {"seconds": round(seconds, 3)}
            | metrics
            | {k: round(x, 4) for k, x in times.items()}
        )

    @contextmanager
    def _interrupts_between_steps(self) -> Iterator[None]:
        """Let a first Ctrl-C finish the step, so that the run can be saved. A second is at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def interrupt(*_: object) -> None:
            if self.status == "running":
                self.status = "interrupted"
            signal.signal(signal.SIGINT, signal.default_int_handler)

        previous = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    def state_dict(self) -> dict[str, Any]:
        return {
            "learner": self.learner.state_dict(),
            "progress": self.progress.state_dict(),
            "env": self.env.state_dict(),
            "observations": self.observations.tolist(),
            "updates": self.updates,
            "random": random_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.progress.load_state_dict(state["progress"])
        # The first release stored neither of these.
        self.updates = state.get("updates", getattr(self.learner, "updates", 0))
        set_random_state(state.get("random") or random_state())
        if state["env"] is None:
            self.progress.abandon_episodes()
            getattr(self.learner, "abandon_episodes", lambda: None)()
        else:
            self.env.load_state_dict(state["env"])
            self.observations = np.array(state["observations"], np.float32)
