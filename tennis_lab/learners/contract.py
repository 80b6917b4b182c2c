"""What the training loop needs of a learner, and a base for those that wrap another."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from tennis_agents import Array
from tennis_lab.envs.contract import EnvSpec
from tennis_lab.policies.policy import NetworkPolicy

Metrics = dict[str, float | None]
# For each plot of a run, its title, and the label of each column of updates.csv that it shows.
# A name that ends in * stands for one column for each agent or layer.
Panels = dict[str, dict[str, str]]
Networks = Mapping[str, tuple[nn.Module, Sequence[int]]]  # Each with the widths of its inputs.


class Learner(Protocol):
    """Any class with these members can be given to `train`, `study` and `tune` as `learner`.

    Arrays are laid out (environment, agent, feature), and actions lie in [-1, 1] or are one-hot.
    Where the spec says that an agent is `masked`, its `legal(observations)` must be obeyed.
    Further members are used where a learner has them:

    - `abandon_episodes()` is called when the episodes in progress are dropped, as on resuming.
    - `metrics(observations)` gives further columns for each row of updates.csv.
    - `start_from(policy)` takes trained weights, as `tennis_lab.load` gives them, before a run.
    - `sigmas()` marks the policy as stochastic, so that it can be scored by sampling. For each
      agent it gives the sigma of each continuous action, or nothing where the outputs are logits.
    - `observe_states(states, next_states)` is given the game's global state before each `observe`,
      if `uses_state` is true.
    - `named_networks()` gives the `Networks` that a report lists. Without it, they are looked for.
    - `critics()` gives, for `export`, each critic as a module with the width of its one input.
    - `PANELS` says how to plot the columns. Without it, each has a plot of its own.
    """

    Settings: ClassVar[type]  # A dataclass with a default for every field. Each becomes a flag.

    def __init__(self, spec: EnvSpec, settings: Any, seed: int) -> None: ...

    def act(self, observations: Array, explore: bool = True) -> Array:
        """Without `explore`, the actions that `policy` would give."""

    def observe(
        self,
        observations: Array,
        actions: Array,
        rewards: Array,
        next_observations: Array,
        terminated: Array,
        truncated: Array,
        alive: Array,
    ) -> None:
        """Hear of one step in every environment. `tennis_agents.Transition` explains the parts."""

    def learn(self) -> list[Metrics]:
        """Make any updates that are due, and return the metrics of each, such as its losses."""

    def policy(self) -> nn.Module | Sequence[nn.Module] | NetworkPolicy:
        """A network from raw observations (sample, feature) to actions, or one for each agent."""

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on exactly from here, as tensors, arrays and plain values."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class LearnerWrapper:
    """Stands in front of a learner, and passes on whatever a subclass does not change."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        if name == "inner":  # Not yet set, as while it is being copied.
            raise AttributeError(name)
        return getattr(self.inner, name)


def mean_or_none(values: ArrayLike) -> float | None:
    """A mean of as many digits as a log needs."""
    return float(f"{np.mean(np.asarray(values)):.6g}") if np.size(values) else None
