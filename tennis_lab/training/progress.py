"""Counting a run's episodes, and judging them by the course's rule."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tennis_lab.envs.contract import EnvSpec, Step
from tennis_lab.evaluation.rivalry import cancel_out, team_means

Row = dict[str, Any]
WINDOW = 100
OF_SOLVE = ("episodes_to_solve", "steps_to_solve", "seconds_to_solve", "solving_episode")
# A mean counts as better, for the stall warning, when it gains this share of the solving score.
IMPROVEMENT = 0.02


class Progress:
    """Episodes in progress, the last 100 scores, and the moment of the solve."""

    def __init__(self, spec: EnvSpec, count: int) -> None:
        self.spec = spec
        self.returns, self.lengths = np.zeros((count, len(spec.agents))), np.zeros(count, int)
        self.recent: deque[float] = deque(maxlen=WINDOW)
        self.recent_returns: deque[list[float]] = deque(maxlen=WINDOW)  # Each agent's.
        self.cancel_out: bool | None = None  # Whether they always have, once any was not zero.
        self.steps = self.episodes = self.abandoned = self.longest_episode = 0
        self.had_absences = False  # Whether an agent has ever been out of an episode that went on.
        self.had_restarts = False  # Whether one has played on at the step after its own ending.
        self._finished: Any = None  # The agents that the last step ended, if their episode goes on.
        self.best_mean: float | None = None
        self.solve: Row | None = None
        self.last_gain: tuple[int, float] | None = None  # (steps, mean score)
        self._earlier_seconds = 0.0
        self._clock_start: float | None = None

    def start_clock(self) -> None:
        self._clock_start = time.perf_counter()

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self._earlier_seconds -= time.perf_counter() - began

    @property
    def seconds(self) -> float:
        """Wall time since the first step, summed over a resumed run's sittings."""
        running = 0 if self._clock_start is None else time.perf_counter() - self._clock_start
        return self._earlier_seconds + running

    @property
    def mean(self) -> float | None:
        """The mean of the last 100 scores, or of as many as there are."""
        return round(sum(self.recent) / len(self.recent), 8) if self.recent else None

    @property
    def rivals(self) -> dict[str, list[str]]:
        """Each team's agents, where they compete."""
        spec = self.spec
        compete = spec.has_rivals if spec.declares_teams else self.cancel_out
        return {k: [spec.names[i] for i in x] for k, x in spec.named_teams().items() if compete}

    @property
    def team_returns(self) -> dict[str, float]:
        """Their means over the last 100 episodes."""
        known = self.recent_returns and self.rivals
        return team_means(self.spec, self.recent_returns) if known else {}

    def has_reached(self, score: float) -> bool:
        """Whether the last 100 episodes average this now, whatever they did before."""
        return len(self.recent) == WINDOW and (self.mean or 0) >= score

    @property
    def episodes_started(self) -> int:
        return self.episodes + self.abandoned + int(np.count_nonzero(self.lengths))

    @property
    def steps_without_gain(self) -> int:
        return self.steps - self.last_gain[0] if self.last_gain else 0

    def record(self, step: Step) -> list[Row]:
        """Count a step, and return a row for each episode that it ended."""
        self.steps += len(step.ended)
        self.returns += step.scored_rewards
        self.lengths += 1
        self.had_absences |= int(np.count_nonzero(step.alive)) < step.alive.size
        ended = step.ended.nonzero()[0].tolist()
        if self._finished is not None:
            self.had_restarts |= bool((self._finished & step.alive).any())
        endings = np.count_nonzero(step.terminated) + np.count_nonzero(step.truncated)
        some = endings != len(ended) * step.alive.shape[1] or self.had_absences
        self._finished = (step.terminated | step.truncated) & ~step.ended[:, None] if some else None
        return [self._end_episode(index) | step.figures_of(index) for index in ended]

    def _end_episode(self, index: int) -> Row:
        returns, length = self.returns[index].copy(), int(self.lengths[index])
        self.returns[index], self.lengths[index] = 0, 0
        return self.add_episode(returns, length, index)

    def add_episode(self, agents_returns: Any, length: int, index: int) -> Row:
        """Count one that has ended in this copy of the game."""
        self.episodes += 1
        self.recent.append(self.spec.score(agents_returns))
        self.longest_episode = max(self.longest_episode, length)
        mean = self.mean
        row: Row = {"episode": self.episodes, "steps": length}
        row |= {"score": self.recent[-1], "mean_100": mean, "total_steps": self.steps, "env": index}
        self.recent_returns.append(returns := agents_returns.tolist())
        for agent, earned in zip(self.spec.agents, returns, strict=True):
            row[f"score_{agent.name}"] = round(earned, 6)
        if self.cancel_out is not False and any(returns):
            self.cancel_out = cancel_out(returns)
        if mean is not None and len(self.recent) == WINDOW:
            self._judge(mean)
        return row

    def _judge(self, mean: float) -> None:
        threshold = self.spec.solved_at
        self.best_mean = mean if self.best_mean is None else max(self.best_mean, mean)
        if not self.last_gain or mean > self.last_gain[1] + IMPROVEMENT * abs(threshold or mean):
            self.last_gain = (self.steps, mean)
        if not self.solve and threshold is not None and mean >= threshold:
            self.solve = {
                "episodes_to_solve": self.episodes_started,
                "steps_to_solve": self.steps,
                "seconds_to_solve": round(self.seconds, 3),
                "solving_episode": self.episodes,
            }

    def summary(self) -> Row:
        """What every run's summary.json says of its episodes."""
        return {
            "solved": self.solve is not None,
            **(self.solve or dict.fromkeys(OF_SOLVE)),
            "env": self.spec.name,
            "backend": self.spec.backend,
            "solved_at": self.spec.solved_at,
            "episodes": self.episodes,
            "steps": self.steps,
            "mean_100": self.mean,
            "best_mean_100": self.best_mean,
            "teams": self.rivals,
            "team_returns": self.team_returns,
        }

    def abandon_episodes(self) -> None:
        """Drop the episodes in progress. They still count as started."""
        self.abandoned += int(np.count_nonzero(self.lengths))
        self.returns[:], self.lengths[:] = 0, 0

    _PLAIN = ("steps", "episodes", "abandoned", "best_mean", "solve", "last_gain")

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._PLAIN} | {
            "returns": self.returns.tolist(),
            "lengths": self.lengths.tolist(),
            "recent": list(self.recent),
            "recent_returns": list(self.recent_returns),
            "cancel_out": self.cancel_out,
            "seconds": self.seconds,
            "longest_episode": self.longest_episode,
            "had_absences": self.had_absences,
            "had_restarts": self.had_restarts,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._PLAIN:
            setattr(self, name, state[name])
        self.returns[:], self.lengths[:] = state["returns"], state["lengths"]
        self.recent = deque(state["recent"], maxlen=WINDOW)
        self.recent_returns.extend(state.get("recent_returns", ()))
        self.cancel_out = state.get("cancel_out")
        self._earlier_seconds = state["seconds"]
        self.longest_episode = state.get("longest_episode", 0)
        self.had_absences = state.get("had_absences", False)
        self.had_restarts = state.get("had_restarts", False)
