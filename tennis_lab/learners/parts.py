"""What a user hands to a run in place of our own code."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tennis_lab.provenance.references import label_of


class Parts(NamedTuple):
    """A learner's class, and the factories that `tennis_agents.MADDPG` takes."""

    learner: Any = None
    make_actor: Callable[..., Any] | None = None
    make_critic: Callable[..., Any] | None = None
    make_noise: Callable[..., Any] | None = None
    make_buffer: Callable[..., Any] | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: part for name, part in self._asdict().items() if part is not None}

    @property
    def labels(self) -> dict[str, str]:
        return {name: label_of(part) for name, part in self.given.items()}
