"""Unity builds behind the batched contract, one player for each copy."""

import dataclasses
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tennis_lab.envs.contract import AgentSpec, BatchedEnv, EnvSpec, Floats, Step, stacked
from tennis_lab.envs.registry import GAMES
from tennis_lab.envs.unity.bridge import Bridge
from tennis_lab.envs.unity.builds import PathLike
from tennis_lab.envs.unity.exchange import Academy, Brain, Orders, Output
from tennis_lab.errors import SettingsError


def _only_brain(academy: Academy) -> Brain:
    brains = [brain for brain in academy.brains if brain.external]
    if len(brains) != 1 or not brains[0].observation_size:
        names = ", ".join(brain.name for brain in brains) or "no external brain"
        raise SettingsError(
            "Only builds with one brain and vector observations can be "
            f"trained or scored, and this one has {names}. unityagents can drive any build."
        )
    return brains[0]


class UnityBatch(BatchedEnv):
    """Plays as the course's loop does: an explicit reset follows every episode."""

    def __init__(self, build: PathLike, count: int, seed: int) -> None:
        self.count, self.players = count, []
        with ExitStack() as resources:
            for own_seed in np.random.SeedSequence(seed).generate_state(count).tolist():
                self.players.append(Bridge(build, own_seed % 2**31))
                resources.callback(self.players[-1].close)
            self.brain = _only_brain(self.players[0].academy)
            self.latest = [self._reset(player) for player in self.players]
            self.resources = resources.pop_all()
        self.fresh = True
        size = self.brain.observation_size * self.brain.frames
        agent_count = len(self.latest[0])
        kind: Any = "continuous" if self.brain.continuous_actions else "discrete"
        agents = (AgentSpec(str(n), size, self.brain.action_size, kind) for n in range(agent_count))
        self.spec = EnvSpec(self.brain.name, Bridge.backend, tuple(agents))
        for game in GAMES.values():
            same_brain = game.player and game.player.academy.brains[0].name == self.brain.name
            if same_brain and game.spec.observation_sizes == self.spec.observation_sizes:
                self.spec = dataclasses.replace(game.spec, backend=Bridge.backend)

    def _observations(self, output: Output) -> Floats:
        return np.array([agent.observation for agent in output.agents[self.brain.name]], np.float32)

    def _reset(self, player: Bridge) -> Floats:
        return self._observations(player.reset(True, {}))

    def reset(self) -> Floats:
        if not self.fresh:
            self.latest = [self._reset(player) for player in self.players]
        self.fresh = False
        return np.stack(self.latest)

    def step(self, actions: ArrayLike) -> Step:
        steps = [self._step_one(*each) for each in enumerate(self.checked_actions(actions))]
        return stacked(steps)

    def _step_one(self, index: int, actions: Floats) -> tuple[Any, ...]:
        player = self.players[index]
        if not self.brain.continuous_actions:
            actions = actions.argmax(axis=1, keepdims=True).astype(np.float32)
        output = player.step({self.brain.name: Orders(actions)})
        agents = output.agents[self.brain.name]
        ended = any(agent.done for agent in agents)
        terminated = np.array([agent.done and not agent.max_reached for agent in agents])
        # A build never sends an episode's last observation. The one before it is the nearest.
        last = self.latest[index] if ended else self._observations(output)
        self.latest[index] = self._reset(player) if ended else last
        rewards = np.array([agent.reward for agent in agents], np.float32)
        alive = np.ones(len(agents), bool)
        return self.latest[index], rewards, terminated, ended & ~terminated, alive, last, ended

    def close(self) -> None:
        self.resources.close()
