"""`UnityEnvironment`, the one class that course code needs."""

import logging
import numbers
import operator
import os
import subprocess
from typing import Any, Self

from tennis_lab.envs.unity.exchange import Output, Player
from tennis_lab.errors import PlayerTimeoutError, TennisError
from unityagents._actions import orders_from
from unityagents._backend import simulator_for
from unityagents.brain import AllBrainInfo, BrainParameters, brain_info, brain_parameters
from unityagents.curriculum import Curriculum
from unityagents.exception import (
    UnityActionException,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)

logger = logging.getLogger("unityagents")
EDITOR_PORT = 5005


def _course_exception(error: TennisError) -> UnityException:
    timed_out = isinstance(error, PlayerTimeoutError)
    return (UnityTimeOutException if timed_out else UnityEnvironmentException)(str(error))


class UnityEnvironment:
    """A game, from a Unity build if `file_name` is one and otherwise from the simulator it names.

    Beyond version 0.4: `backend` forces "simulator" or "unity", `timeout` is the seconds that a
    player may stay silent, and a build gets a free port unless `base_port` is given. `arms` is 1
    or 20, for the Reacher simulator.
    """

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        worker_id: int = 0,
        base_port: int | None = None,
        curriculum: str | os.PathLike[str] | None = None,
        seed: int = 0,
        docker_training: bool = False,
        no_graphics: bool = False,
        *,
        backend: str | None = None,
        timeout: float | None = None,
        arms: int | None = None,
    ) -> None:
        self.port: int = (base_port or EDITOR_PORT) + worker_id
        self.proc1: subprocess.Popen[bytes] | None = None
        seed = (operator.index(seed) + 2**31) % 2**32 - 2**31  # The wire carries an int32.
        player = simulator_for(file_name, backend, seed, arms)
        if player is None:
            # The editor cannot be told a port, so it is awaited on the one that it dials.
            port = self.port if base_port or file_name is None else 0
            try:
                from tennis_lab.envs.unity.bridge import Bridge

                player = Bridge(file_name, seed, port, timeout, no_graphics, docker_training)
            except TennisError as error:
                raise _course_exception(error) from None
            self.port, self.proc1 = player.port, player.process.popen if player.process else None
        self._player: Player = player
        self._brains = {brain.name: brain for brain in player.academy.brains}
        self._external = [brain for brain in player.academy.brains if brain.external]
        self._parameters = {name: brain_parameters(brain) for name, brain in self._brains.items()}
        self._reset_parameters = dict(player.academy.parameters)
        self._agent_counts: dict[str, int] = {}
        self._global_done: bool | None = None
        self._closed = False
        try:
            self._curriculum = Curriculum(curriculum, self._reset_parameters)
        except BaseException:
            self.close()
            raise
        logger.info(self)

    @property
    def backend(self) -> str:
        """Which is playing: "simulator" or "unity"."""
        return self._player.backend

    @property
    def brains(self) -> dict[str, BrainParameters]:
        return self._parameters

    @property
    def brain_names(self) -> list[str]:
        return list(self._brains)

    @property
    def external_brain_names(self) -> list[str]:
        return [brain.name for brain in self._external]

    @property
    def number_brains(self) -> int:
        return len(self._brains)

    @property
    def number_external_brains(self) -> int:
        return len(self._external)

    @property
    def academy_name(self) -> str:
        return self._player.academy.name

    @property
    def logfile_path(self) -> str:
        return self._player.academy.log_path

    @property
    def curriculum(self) -> Curriculum:
        return self._curriculum

    @property
    def global_done(self) -> bool | None:
        """None before the first reset. True once the academy's own time limit is reached."""
        return self._global_done

    def reset(
        self,
        train_mode: bool = True,
        config: dict[str, float] | None = None,
        lesson: int | None = None,
    ) -> AllBrainInfo:
        """Begin an episode. In Tennis this moves the rackets and leaves the ball alone."""
        self._check_open()
        config = self._curriculum.get_config(lesson) if config is None else config
        for name, value in config.items():
            if name not in self._reset_parameters:
                known = list(self._reset_parameters)
                raise UnityEnvironmentException(f"{name!r} is not a reset parameter: {known}.")
            if not isinstance(value, numbers.Real):
                raise UnityEnvironmentException(f"{name!r} must be a number, not {value!r}.")
        try:
            output = self._player.reset(bool(train_mode), dict(config))
        except TennisError as error:
            raise _course_exception(error) from None
        self._reset_parameters |= config
        return self._infos(output)

    def step(
        self, vector_action: Any = None, memory: Any = None, text_action: Any = None
    ) -> AllBrainInfo:
        """Act once. With `local_done`, the observation is already the next episode's first."""
        self._check_open()
        if self._global_done is None:
            raise UnityActionException("Call reset before the first step.")
        if self._global_done:
            raise UnityActionException("The academy's time limit has been reached. Call reset.")
        orders = orders_from(self._external, self._agent_counts, vector_action, memory, text_action)
        try:
            return self._infos(self._player.step(orders))
        except TennisError as error:
            raise _course_exception(error) from None

    def close(self) -> None:
        """End the game. Closing again does nothing."""
        self._closed = True
        self._player.close()

    def _check_open(self) -> None:
        if self._closed:
            raise UnityEnvironmentException("This environment is closed. Make a new one.")

    def _infos(self, output: Output) -> AllBrainInfo:
        self._global_done = output.global_done
        self._agent_counts = {name: len(agents) for name, agents in output.agents.items()}
        return {name: brain_info(self._brains[name], each) for name, each in output.agents.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __str__(self) -> str:
        heading = f"{self.academy_name} ({self.backend}), reset parameters {self._reset_parameters}"
        return "\n".join([heading, *map(str, self.brains.values())])
