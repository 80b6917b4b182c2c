"""Trained actors, playing a batch of games."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tennis_lab.envs.contract import AgentSpec, EnvSpec, best_choices
from tennis_lab.errors import WeightsError
from tennis_lab.policies.layers import CHOOSING, Array, Layer, one_hot, sizes, through
from tennis_lab.policies.memory import Frames, Hold
from tennis_lab.policies.preprocessing import Preprocessing

# Any function from observations (environment, agent, feature) to actions. If it has a `reset`
# method, that is called with one flag for each environment, true where an episode begins.
Policy = Callable[[Array], ArrayLike]


def _outputs(actor: list[Layer], inputs: Array, logits: bool) -> Array:
    return through(actor[:-1] if logits and actor[-1].kind in CHOOSING else actor, inputs)


@dataclass(eq=False)
class NetworkPolicy:
    """One actor for each agent, or one for all of them. It takes raw observations.

    With `discrete`, an actor gives each action's value, and the policy plays the best, one-hot.
    With preprocessing that remembers, or an ensemble, call `reset` where an episode begins.
    """

    actors: list[list[Layer]]
    env: str | None = None  # None for other people's files, which do not say.
    origin: dict[str, Any] = field(default_factory=dict)
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    discrete: bool = False
    ensemble_actors: list[list[list[Layer]]] = field(default_factory=list)  # All but the first.
    sides: list[int] = field(default_factory=list)  # Teammates have the same, and draw together.
    agents: list[str] = field(default_factory=list)  # Their names.
    source: str = ""  # Where `load` found it.
    likely_env: Any = None  # For other people's files, the game that their sizes fit.
    spaces: list[Any] = field(default_factory=list)  # Each agent's, in an outside game.
    # For a stochastic policy: each agent's sigma for each continuous action, or nothing if its
    # outputs are logits. None for any other policy.
    sigmas: list[list[float]] | None = None
    sampled: bool = False  # Whether actions are drawn from it, or are the likeliest.

    def __post_init__(self) -> None:
        self._hold = Hold(self.preprocessing.action_repeat)
        self._frames = Frames(self.preprocessing, 0)
        self._specs: Sequence[AgentSpec] = [each.spec for each in self._translators()]
        self.seed(0)

    def _translators(self) -> list[Any]:
        if not self.spaces:
            return []
        from tennis_lab.envs.spaces import Translator  # Gymnasium is slow to import.

        return list(map(Translator.from_description, self.agents, self.spaces))

    def act(self, observation: Any, info: Any = None) -> Any:
        """One step of an outside game in its own terms, as its `reset` and `step` use them.

        For PettingZoo these are dicts by agent, and for several agents in Gymnasium, tuples.
        """
        if not (translators := self._translators()):
            raise WeightsError(
                "These weights do not record their game's spaces. Call them with arrays."
            )
        by_name = isinstance(observation, Mapping) and {*map(str, observation)} <= {*self.agents}
        if by_name:
            given = {
                self.agents.index(str(k)): (k, x, (info or {}).get(k))
                for k, x in observation.items()
            }
        elif self.agents == ["agent"]:
            given = {0: (0, observation, info)}
        else:
            masks = (info or {}).get("action_mask", [None] * len(observation))
            given = {i: (i, x, {"action_mask": masks[i]}) for i, x in enumerate(observation)}
        rows = np.zeros(
            (len(translators), max(x.observation_size for x in self._specs)), np.float32
        )
        for agent, (_, own, own_info) in given.items():
            translators[agent].write(own, own_info, rows[agent])
        actions = self(rows[None])[0]
        native = {key: translators[i].native(actions[i], rows[i]) for i, (key, *_) in given.items()}
        return (
            native if by_name else native[0] if self.agents == ["agent"] else tuple(native.values())
        )

    def sampling(self, sampled: bool) -> "NetworkPolicy":
        return replace(self, sampled=sampled)

    def seed(self, seed: int) -> None:
        """Fix which sub-policies an ensemble draws, and which actions are sampled."""
        self._rng, self._draws = (
            np.random.default_rng(seed),
            np.zeros((0, len(self.ensemble_actors))),
        )

    def reset(self, beginning: ArrayLike = True) -> None:
        """Forget the past where an episode begins: a flag for each environment, or for all."""
        self._hold.reset(beginning)
        self._frames.reset(beginning)
        if self.ensemble_actors and np.size(beginning) in (1, len(self._draws)):
            fresh = np.broadcast_to(beginning, len(self._draws))
            self._draws[fresh] = self._draw(int(fresh.sum()))

    def _draw(self, count: int) -> NDArray[np.float64]:
        return self._rng.random((count, len(self.ensemble_actors)))[:, self.sides]

    def played(self, actions: ArrayLike) -> None:
        """Say so if other actions were played than those just given."""
        if self._hold.actions.size:
            self._hold.actions = np.array(actions, np.float32).reshape(self._hold.actions.shape)

    def __call__(self, observations: ArrayLike) -> Array:
        given = np.asarray(observations, np.float32)
        if self.preprocessing == Preprocessing():
            return self._choices(given)
        batch = np.ascontiguousarray(given.reshape(-1, *np.atleast_2d(given).shape[-2:]))
        if self._frames.inputs.shape[:2] == batch.shape[:2]:
            self._frames.advance(self._hold.actions, batch, self._hold.due)
        else:
            self._hold = Hold(self.preprocessing.action_repeat, len(batch))
            self._frames = Frames(self.preprocessing, max(sizes(x)[1] for x in self.actors))
        inputs = self._frames.current(batch)
        actions = self._hold.play(lambda: self._choices(inputs))
        self._hold.advance()
        return actions.reshape(*given.shape[:-1], -1).copy()

    def _choices(self, inputs: Array) -> Array:
        if not self.sampled and not any(x.masked or x.action_parts for x in self._specs):
            outputs = self._actions(inputs)
            return one_hot(outputs) if self.discrete else outputs
        actions = self._actions(inputs, logits=True)
        for agent in range(actions.shape[-2]):
            actor = self.actor(agent)
            own = actions[..., agent, : sizes(actor)[1]]
            if self.discrete or actor[-1].kind in CHOOSING:
                # The largest of logits plus Gumbel noise is a draw from their softmax.
                noisy = own + self._rng.gumbel(size=own.shape) if self.sampled else own
                spec = self._specs[agent] if self._specs else None
                legal = spec.legal(inputs[..., agent, :]) if spec else True
                if actor[-1].kind == "softmax":
                    own[:] = actor[-1](np.where(legal, noisy, -1e30))
                else:
                    own[:] = best_choices(noisy, spec.choices if spec else own.shape[-1:], legal)
            elif self.sampled and self.sigmas and (sigmas := self.sigmas[agent % len(self.sigmas)]):
                own[:] = self._rng.normal(own, sigmas).clip(-1, 1)
        return actions

    def _actions(self, given: Array, logits: bool = False) -> Array:
        if len(self.actors) == 1 and not self.ensemble_actors:
            flat = given.reshape(-1, given.shape[-1])
            return _outputs(self.actors[0], flat, logits).reshape(*given.shape[:-1], -1)
        own = [self._drawn(x, self.inputs_of(x, given), logits) for x in range(len(self.actors))]
        actions = np.zeros((*given.shape[:-1], max(each.shape[-1] for each in own)), np.float32)
        for agent, each in enumerate(own):
            actions[..., agent, : each.shape[-1]] = each
        return actions

    def inputs_of(self, agent: int, observations: Array) -> Array:
        """An agent's own observation, or both agents' for an actor that is twice as wide."""
        if sizes(self.actor(agent))[0] > observations.shape[-1]:
            return observations.reshape(*observations.shape[:-2], -1)
        return observations[..., agent, :]

    def _drawn(self, agent: int, inputs: Array, logits: bool) -> Array:
        """What the sub-policy gives that each environment has drawn for this agent."""
        if not self.ensemble_actors:
            return _outputs(self.actor(agent), inputs, logits)
        flat = inputs.reshape(-1, inputs.shape[-1])
        if len(self._draws) != len(flat):
            self._draws = self._draw(len(flat))
        each = np.stack(
            [_outputs(x, flat, logits) for x in (self.actors[agent], *self.ensemble_actors[agent])]
        )
        drawn = (len(each) * self._draws[:, agent]).astype(int)
        return each[drawn, np.arange(len(flat))].reshape(*inputs.shape[:-1], -1)

    def actor(self, agent: int) -> list[Layer]:
        return self.actors[agent if len(self.actors) > 1 else 0]

    def action(self, agent: int, observations: Array) -> Array:
        """What one agent's actor gives for its own inputs: an action, or each action's value."""
        return through(self.actor(agent), observations)

    def is_finite(self) -> bool:
        layers = (
            layer
            for own in (self.actors, *self.ensemble_actors)
            for actor in own
            for layer in actor
        )
        return all(layer.is_finite() for layer in layers)

    def check_fits(self, spec: EnvSpec) -> None:
        """Refuse a game whose agents these actors cannot play."""
        if len(self.actors) not in (1, len(spec.agents)):
            raise WeightsError(
                f"There are {len(self.actors)} actors for {spec.name}'s {len(spec.agents)} agents."
            )
        if misfit := self.preprocessing.misfit(spec):
            raise WeightsError(f"These weights are for another game: {misfit}")
        self._specs = spec.agents  # Their masks are obeyed, whoever trained the actors.
        for stored, agent in zip(self.spaces, spec.agents, strict=False):
            if agent.spaces and "Box" not in stored[0] and stored[0] != agent.spaces[0]:
                raise WeightsError(
                    f"These weights are for another game: {spec.name} flattens to another layout."
                )
        for index, (agent, needed) in enumerate(
            zip(spec.agents, self.preprocessing.input_sizes(spec), strict=True)
        ):
            inputs, outputs = sizes(self.actor(index))
            chooses = self.discrete or self.actor(index)[-1].kind in CHOOSING
            if self.env and chooses != (agent.action_kind == "discrete"):
                raise WeightsError(
                    f"These weights are for another game: in {spec.name}, {agent.name} has "
                    f"{agent.action_kind} actions, and its actor does not."
                )
            if (inputs, outputs) == (needed, agent.action_size):
                continue
            # An actor that was trained without the mask reads only what comes before it.
            if agent.masked and (inputs + outputs, outputs) == (needed, agent.action_size):
                continue
            sees_both = len(self.actors) == 2 and inputs == 2 * needed and not self.origin
            if sees_both and outputs == agent.action_size:
                continue
            raise WeightsError(
                f"These weights are for another game: they map {inputs} inputs to {outputs} "
                f"outputs, and {spec.name} needs {needed} to {agent.action_size}."
            )

    def __repr__(self) -> str:
        widths = [
            [sizes(actor)[0], *(x.shape[0] for x in actor if x.kind in ("linear", "module"))]
            for actor in self.actors
        ]
        shapes = " and ".join("-".join(map(str, each)) for each in widths)
        notes = ", for every agent" * (len(widths) == 1)
        notes += f", from {self.source}" * bool(self.source)
        return f"NetworkPolicy({shapes}{notes})"
