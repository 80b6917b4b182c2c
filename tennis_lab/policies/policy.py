"""Trained players together, playing a batch of games."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tennis_lab.envs.contract import AgentSpec, EnvSpec, Flags
from tennis_lab.envs.game import Record
from tennis_lab.errors import WeightsError
from tennis_lab.policies.layers import Array, Network
from tennis_lab.policies.player import Player

# Any function from observations (environment, agent, feature) to actions. If it has a `reset`
# method, that is called with one flag for each environment, true where an episode begins.
Policy = Callable[[Array], ArrayLike]


@dataclass(eq=False, repr=False)
class NetworkPolicy(nn.Module):
    """A `Player` or a list of layers for each agent, or one for all. It takes raw observations.

    With a GRU, preprocessing that remembers, or an ensemble, call `reset` where an episode begins.
    """

    players: Sequence[Any]
    env: str | None = None  # None for other people's files, which do not say.
    origin: dict[str, Any] = field(default_factory=dict)
    sides: list[int] = field(default_factory=list)  # Teammates have the same, and draw together.
    agents: list[str] = field(default_factory=list)  # Their names.
    record: Record = field(default_factory=dict)  # Of the game that it was trained on.
    source: str = ""  # Where `load` found it.
    game: Any = None  # Its game, where this process has that or has had to work it out.

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        self.players = [x if isinstance(x, Player) else Player([x]) for x in self.players]
        self.members = nn.ModuleList(self.players)
        self.record = self.record or ({"env": self.env} if self.env else {})
        self.seed(0)

    def player(self, agent: int) -> Player:
        return self.players[agent if len(self.players) > 1 else 0]

    @property
    def actors(self) -> list[Network]:
        return [player.networks[0] for player in self.players]

    @property
    def is_stochastic(self) -> bool:
        return any(player.sigmas is not None for player in self.players)

    @property
    def sampled(self) -> bool:
        return any(player.sampled for player in self.players)

    @cached_property
    def is_shared(self) -> bool:
        first, *others = (player.likeness() for player in self.players)
        return all(each == first for each in others)

    def sampling(self, sampled: bool) -> "NetworkPolicy":
        players = [replace(x, sampled=sampled and x.sigmas is not None) for x in self.players]
        return replace(self, players=players)

    def is_finite(self) -> bool:
        return all(np.isfinite(each.numpy()).all() for each in self.parameters())

    # Playing

    def seed(self, seed: int) -> None:
        """Fix which sub-policies an ensemble draws, and which actions are sampled."""
        self._generator = torch.Generator().manual_seed(seed)
        self._state: dict[Any, Tensor] = {}  # Each group's memory, and the ensembles' "lots".

    def reset(self, beginning: ArrayLike = True) -> None:
        """Forget the past where an episode begins: a flag for each environment, or for all."""
        for name, state in self._state.items():
            if np.size(beginning) in (1, len(state)):
                rows = torch.tensor(np.broadcast_to(beginning, len(state)), dtype=torch.bool)
                state[rows] = self._lots(*state[rows].shape) if name == "lots" else 0

    def forget(self, finished: Flags) -> None:
        """Clear the memory of agents that finished or are out, as (environment, agent) flags."""
        for number, (_, agents) in enumerate(self._groups):
            if number in self._state and finished[:, agents].any():
                self._state[number][torch.tensor(finished[:, agents])] = 0

    def played(self, actions: ArrayLike) -> None:
        """Say so if other actions were played than those just given."""
        for number, (player, agents) in enumerate(self._groups):
            if number in self._state:
                own = np.array(actions, np.float32)[:, agents, : player.outputs]
                self._state[number][..., 1 : 1 + player.outputs] = torch.from_numpy(own)

    def _lots(self, envs: int, agents: int) -> Tensor:
        return torch.rand(envs, agents, generator=self._generator)[:, self.sides or slice(None)]

    @cached_property
    def _groups(self) -> list[tuple[Player, slice]]:
        """Players that are all alike take their turns in one batch."""
        if self.is_shared:
            return [(self.players[0], slice(None))]
        return [(player, slice(i, i + 1)) for i, player in enumerate(self.players)]

    @torch.no_grad()
    def forward(self, observations: ArrayLike) -> Array:
        """(environment, agent, feature) to actions in [-1, 1] or one-hot. One game: no axis."""
        given = np.array(observations, np.float32)
        batch = given.reshape(-1, *np.atleast_2d(given).shape[-2:])
        if len(self.players) not in (1, batch.shape[1]):
            raise WeightsError(f"There are {len(self.players)} actors for {batch.shape[1]} agents.")
        widest = max(player.outputs for player, _ in self._groups)
        actions = np.zeros((*batch.shape[:2], widest), np.float32)
        for number, (player, agents) in enumerate(self._groups):
            own = batch[:, agents]
            if player.features > batch.shape[2] and not player.recoding:  # It sees both agents.
                own = batch.reshape(len(batch), 1, -1).repeat(own.shape[1], axis=1)
            shape, rows = own.shape[:2], torch.from_numpy(own.reshape(-1, own.shape[2]))
            memory = noise = lot = None
            if size := sum(player.memory_sizes):
                if number not in self._state or self._state[number].shape[:2] != shape:
                    self._state[number] = torch.zeros(*shape, size)
                memory = self._state[number].flatten(0, 1)
            if len(player.networks) > 1:
                if len(self._state.get("lots", ())) != len(batch):
                    self._state["lots"] = self._lots(*batch.shape[:2])
                lot = self._state["lots"][:, agents].reshape(-1, 1)
            if player.draws:
                noise = player.noise(
                    *torch.rand(2, len(rows), player.outputs, generator=self._generator)
                )
            values, memory = player.forward(rows, memory, noise, lot)
            if memory is not None:
                self._state[number] = memory.view(*shape, -1)
            actions[:, agents, : player.outputs] = player.action(values).numpy().reshape(*shape, -1)
        return actions.reshape(*given.shape[:-1], widest)

    @cached_property
    def _translators(self) -> list[Any]:
        return [self.player(agent).translator() for agent in range(len(self.agents) or 1)]

    def act(
        self,
        observation: Any,
        info: Any = None,
        *,
        agents: Collection[Any] | None = None,
        finished: Collection[Any] | None = None,
    ) -> Any:
        """One step of an outside game in its own terms, as its `reset` and `step` use them.

        For PettingZoo these are dicts by agent, and for several agents in Gymnasium, tuples.
        Only `agents` act, which is PettingZoo's `env.agents`. Weights with memory need it if agents
        come and go, since one that has just left is still observed. `finished` names those whose
        last step ended them, and is needed only where a game keeps such agents in `env.agents`.
        """
        if not all(translators := self._translators):
            raise WeightsError(
                "These weights do not record their game's spaces. Call them with arrays."
            )
        from tennis_lab.envs.translator import BY_METHOD, mask_in

        by_name = isinstance(observation, Mapping) and {*map(str, observation)} <= {*self.agents}
        by_name = by_name and self.origin.get("backend") != "gymnasium"
        alone, masks = not by_name and self.agents == ["agent"], mask_in(info)
        if by_name:
            given = {
                self.agents.index(str(k)): (k, mask_in((info or {}).get(k))) for k in observation
            }
        elif alone:
            observation, given = [observation], {0: (0, masks)}
        else:
            given = {i: (i, None if masks is None else masks[i]) for i in range(len(observation))}
        if isinstance(finished, Mapping):  # Such as the game's own terminations.
            finished = [name for name, flag in finished.items() if flag]
        if by_name:
            playing = self._playing(observation, agents)
            self.forget(self._finished(finished))
        elif agents is None and not finished:
            playing = np.array([[agent in given for agent in range(len(translators))]])
        else:
            raise WeightsError("agents and finished go with observations in a dict by agent.")
        rows = np.zeros(
            (1, len(translators), max(x.spec.observation_size for x in translators)), "f4"
        )
        for agent, (key, mask) in given.items():
            if mask is None and translators[agent].masked == BY_METHOD:
                raise WeightsError(
                    "Give the legal moves too: info={'action_mask': env.action_masks()}"
                )
            translators[agent].write(observation[key], mask, rows[0, agent], acts_next=not by_name)
        actions = self(rows)
        self.forget(~playing)
        own = {
            key: translators[i].natives(actions[:, i], rows[:, i])[0]
            for i, (key, _) in given.items()
            if playing[0, i]
        }
        return own if by_name else own[0] if alone else tuple(own.values())

    @property
    def _remembers(self) -> bool:
        return any(x.memory_sizes for x in self.players)

    def _finished(self, names: Collection[Any] | None) -> Flags:
        if names is None and self._remembers and self.origin.get("had_restarts"):
            raise WeightsError(
                "These weights have memory, and in their game an agent plays on after its own "
                "ending. Give act finished=, with the agents that the last step terminated or "
                "truncated, or [] after a reset."
            )
        return self._flags(names or (), "finished")

    def _playing(self, observed: Collection[Any], agents: Collection[Any] | None) -> Flags:
        if agents is None and self._remembers and self.origin.get("had_absences"):
            raise WeightsError(
                "These weights have memory, and observations do not show who has left the game. "
                "Say who is playing: policy.act(observations, infos, agents=env.agents)"
            )
        agents = observed if agents is None else agents
        if unseen := {*map(str, agents)} - {*map(str, observed)}:
            raise WeightsError(f"There is no observation for {min(unseen)}, which is in agents.")
        return self._flags(agents, "agents")

    def _flags(self, names: Collection[Any], argument: str) -> Flags:
        """These agents, as (environment, agent) flags for one game."""
        named = {*map(str, names)}
        if not named <= {*self.agents}:
            raise WeightsError(f"{argument} must list some of {self.agents}, and is {names!r}.")
        return np.array([[name in named for name in self.agents]])

    # Meeting a game

    def playing(self, agents: Sequence[AgentSpec]) -> "NetworkPolicy":
        """With a player for each of these agents in turn, who knows its masks and its bounds."""
        widest = max(agent.action_size for agent in agents)
        players = [self.player(i).playing(agent, widest) for i, agent in enumerate(agents)]
        return replace(self, players=players, agents=[agent.name for agent in agents])

    def in_order(self, names: Sequence[str]) -> "NetworkPolicy":
        """Agents are matched by name. Only where no name is shared do their places count."""
        if not {*names} & {*self.agents} or [*names] == self.agents:
            return self
        if not {*names} <= {*self.agents}:
            if self.is_shared:  # Whoever plays, it is the same.
                return replace(self, players=self.players[:1], sides=[])
            missing = ", ".join(name for name in names if name not in self.agents)
            raise WeightsError(f"These weights are for another game: they do not play {missing}.")
        places = [self.agents.index(name) for name in names]
        sides = [
            sorted({self.sides[i] for i in places}).index(self.sides[i])
            for i in places
            if self.sides
        ]
        return replace(self, players=list(map(self.player, places)), sides=sides, agents=[*names])

    def fitted_to(self, spec: EnvSpec) -> "NetworkPolicy":
        """A copy that plays this game. One that these actors cannot play is refused."""
        policy = self.in_order(spec.names)
        if len(policy.players) != len(spec.agents):
            if not policy.is_shared:
                count = len(policy.players)
                raise WeightsError(
                    f"There are {count} actors for {spec.name}'s {len(spec.agents)} agents."
                )
            policy = replace(policy, players=policy.players[:1], sides=[])
        for number in range(len(spec.agents)):
            if misfit := self._misfit(policy.player(number), spec, number):
                raise WeightsError(f"These weights are for another game: {misfit}")
        return policy.playing(spec.agents)

    def _misfit(self, player: Player, spec: EnvSpec, number: int) -> str | None:
        if misfit := player.preprocessing.misfit(spec):
            return misfit
        agent, needed = spec.agents[number], player.preprocessing.input_sizes(spec)[number]
        stored = player.agent and player.agent.spaces
        if stored and agent.spaces and "Box" not in stored[0] and stored[0] != agent.spaces[0]:
            return f"{spec.name} flattens to another layout."
        choices = player.agent.choices if player.agent else (player.outputs,) * player.chooses
        if self.env and player.gives != "raw" and choices != agent.choices:
            return (
                f"in {spec.name}, {agent.name} has other "
                f"{agent.action_kind} actions than its actor."
            )
        possible = [needed]
        if agent.masked:  # An actor that was trained without the mask reads what comes before it.
            possible.append(needed - agent.action_size)
        if len(spec.agents) == 2 and "steps" not in self.origin:
            possible.append(2 * needed)
        if player.inputs in possible and player.outputs == agent.action_size:
            return None
        return (
            f"they map {player.inputs} inputs to {player.outputs} outputs, and {spec.name} needs "
            f"{needed} to {agent.action_size}."
        )

    def __repr__(self) -> str:
        actors = [player.networks[0] for player, _ in self._groups]
        widths = [
            [x.inputs, *(y.shape[0] for y in x if y.kind in ("linear", "gru", "module"))]
            for x in actors
        ]
        shapes = " and ".join("-".join(map(str, each)) for each in widths)
        notes = ", for every agent" * (len(widths) == 1) + f", from {self.source}" * bool(
            self.source
        )
        return f"NetworkPolicy({shapes}{notes})"
