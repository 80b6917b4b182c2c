"""Trained actors, playing a batch of games."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tennis_lab.envs.contract import EnvSpec
from tennis_lab.errors import WeightsError
from tennis_lab.policies.layers import NOTHING, Array, Layer, one_hot, sizes, through
from tennis_lab.policies.preprocessing import Preprocessing

# Any function from observations (environment, agent, feature) to actions. If it has a `reset`
# method, that is called with one flag for each environment, true where an episode begins.
Policy = Callable[[Array], ArrayLike]


@dataclass(eq=False)
class NetworkPolicy:
    """One actor for each agent, or one for all of them. It takes raw observations.

    With `discrete`, an actor gives each action's value, and the policy plays the best, one-hot.
    With a view that remembers, or an ensemble, call `reset` where an episode begins.
    """

    actors: list[list[Layer]]
    env: str | None = None  # None for other people's files, which do not say.
    origin: dict[str, Any] = field(default_factory=dict)
    view: Preprocessing = field(default_factory=Preprocessing)
    discrete: bool = False
    spares: list[list[list[Layer]]] = field(
        default_factory=list
    )  # Each agent's other sub-policies.
    sides: list[int] = field(default_factory=list)  # Teammates have the same, and draw together.
    agents: list[str] = field(default_factory=list)  # Their names.

    def __post_init__(self) -> None:
        self._ages, self._inputs, self._played = np.zeros(0, int), NOTHING, NOTHING
        self.seed(0)

    def seed(self, seed: int) -> None:
        """Fix which sub-policies an ensemble draws."""
        self._rng, self._draws = np.random.default_rng(seed), np.zeros((0, len(self.spares)))

    def reset(self, beginning: ArrayLike = True) -> None:
        """Forget the past where an episode begins: a flag for each environment, or for all."""
        if np.size(beginning) in (1, len(self._ages)):
            self._ages[np.broadcast_to(beginning, self._ages.shape)] = 0
        if self.spares and np.size(beginning) in (1, len(self._draws)):
            fresh = np.broadcast_to(beginning, len(self._draws))
            self._draws[fresh] = self._draw(int(fresh.sum()))

    def _draw(self, count: int) -> NDArray[np.float64]:
        return self._rng.random((count, len(self.spares)))[:, self.sides]

    def played(self, actions: ArrayLike) -> None:
        """Say so if other actions were played than those just given."""
        if self._played.size:
            self._played = np.array(actions, np.float32).reshape(self._played.shape)

    def __call__(self, observations: ArrayLike) -> Array:
        given, view = np.asarray(observations, np.float32), self.view
        if view == Preprocessing():
            return self._choices(given)
        batch = np.ascontiguousarray(given.reshape(-1, *np.atleast_2d(given).shape[-2:]))
        width = max(sizes(actor)[1] for actor in self.actors)
        first = view.first(batch, width)
        if self._inputs.shape != first.shape:
            self._ages, self._inputs = np.zeros(len(batch), int), first
            self._played = np.zeros((*batch.shape[:2], width), np.float32)
        ages = self._ages[:, None, None]
        inputs = np.where(ages == 0, first, view.following(self._inputs, self._played, batch))
        due = ages % view.action_repeat == 0
        self._inputs = np.where(due, inputs, self._inputs)
        self._played = np.where(due, self._choices(inputs), self._played)
        self._ages += 1
        return self._played.reshape(*given.shape[:-1], -1).copy()

    def _choices(self, inputs: Array) -> Array:
        outputs = self._actions(inputs)
        return one_hot(outputs) if self.discrete else outputs

    def _actions(self, given: Array) -> Array:
        if len(self.actors) == 1 and not self.spares:
            flat = given.reshape(-1, given.shape[-1])
            return self.action(0, flat).reshape(*given.shape[:-1], -1)
        own = [self._drawn(agent, given[..., agent, :]) for agent in range(len(self.actors))]
        actions = np.zeros((*given.shape[:-1], max(each.shape[-1] for each in own)), np.float32)
        for agent, each in enumerate(own):
            actions[..., agent, : each.shape[-1]] = each
        return actions

    def _drawn(self, agent: int, inputs: Array) -> Array:
        """What the sub-policy gives that each environment has drawn for this agent."""
        if not self.spares:
            return self.action(agent, inputs)
        flat = inputs.reshape(-1, inputs.shape[-1])
        if len(self._draws) != len(flat):
            self._draws = self._draw(len(flat))
        each = np.stack([through(x, flat) for x in (self.actors[agent], *self.spares[agent])])
        drawn = (len(each) * self._draws[:, agent]).astype(int)
        return each[drawn, np.arange(len(flat))].reshape(*inputs.shape[:-1], -1)

    def actor(self, agent: int) -> list[Layer]:
        return self.actors[agent if len(self.actors) > 1 else 0]

    def action(self, agent: int, observations: Array) -> Array:
        """What one agent's actor gives for its own inputs: an action, or each action's value."""
        return through(self.actor(agent), observations)

    def is_finite(self) -> bool:
        layers = (layer for own in (self.actors, *self.spares) for actor in own for layer in actor)
        return all(np.isfinite(x.weight).all() and np.isfinite(x.bias).all() for x in layers)

    def check_fits(self, spec: EnvSpec) -> None:
        """Refuse a game whose agents these actors cannot play."""
        if len(self.actors) not in (1, len(spec.agents)):
            raise WeightsError(
                f"There are {len(self.actors)} actors for {spec.name}'s {len(spec.agents)} agents."
            )
        if misfit := self.view.misfit(spec):
            raise WeightsError(f"These weights are for another game: {misfit}")
        for index, (agent, needed) in enumerate(
            zip(spec.agents, self.view.input_sizes(spec), strict=True)
        ):
            inputs, outputs = sizes(self.actor(index))
            chooses = self.discrete or self.actor(index)[-1].kind == "one_hot"
            if self.env and chooses != (agent.action_kind == "discrete"):
                raise WeightsError(
                    f"These weights are for another game: in {spec.name}, {agent.name} has "
                    f"{agent.action_kind} actions, and its actor does not."
                )
            if (inputs, outputs) == (needed, agent.action_size):
                continue
            if outputs == 1 and inputs >= needed and not self.env:
                raise WeightsError(
                    f"These weights are a critic: {inputs} inputs give one value. Give the actor's."
                )
            raise WeightsError(
                f"These weights are for another game: they map {inputs} inputs to {outputs} "
                f"outputs, and {spec.name} needs {needed} to {agent.action_size}."
            )

    def __repr__(self) -> str:
        widths = [
            [sizes(actor)[0], *(len(layer.bias) for layer in actor if layer.kind == "linear")]
            for actor in self.actors
        ]
        shapes = " and ".join("-".join(map(str, each)) for each in widths)
        return f"NetworkPolicy({shapes}{', for every agent' if len(widths) == 1 else ''})"
