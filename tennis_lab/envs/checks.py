"""What a game from outside returns is checked here, once, as it returns it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tennis_lab.envs.contract import BatchedEnv, EnvSpec, Floats, Step
from tennis_lab.errors import GameError

LARGEST = 1e15  # A loss squares these numbers, and float32 ends at 3e38.
# How Python complains of the interfaces of Gym before 0.26, and of PettingZoo before 1.24.
OLDER_INTERFACE = {
    "unexpected keyword argument 'seed'": "reset must take the arguments seed and options",
    "unexpected keyword argument 'options'": "reset must take the arguments seed and options",
    "to unpack (expected 5": (
        "step must return five things: observations, rewards, terminated, truncated and infos"
    ),
    "to unpack (expected 2": "reset must return two things: observations and infos",
}


def blamed(error: Exception, game: str, step: int) -> Exception:
    """The error to raise for one that a game caused, at this step of an episode."""
    moment = f"at step {step:,} of an episode" if step else "on reset"
    if isinstance(error, GameError):
        return GameError(f"{game}, {moment}: {error}")
    for symptom, rule in OLDER_INTERFACE.items():
        if symptom in str(error) and (step > 0) == rule.startswith("step"):
            return GameError(f"{game} has an older form of the interface: {rule}. ({error})")
    error.add_note(f"The game {game} raised this {moment}.")
    return error


def numbers(value: Any, size: int, agent: str, what: str) -> Floats:
    try:
        array = np.asarray(value, np.float32).ravel()
    except (TypeError, ValueError):
        raise GameError(f"the {what} of {agent} is no array of numbers: {value!r:.80}.") from None
    if len(array) != size:
        raise GameError(f"the {what} of {agent} has {len(array)} numbers, and should have {size}.")
    return array


def check_finite(spec: EnvSpec, values: Floats, what: str, steps: Any) -> None:
    """`values` start (environment, agent), and `steps` says how far each episode has come."""
    # The sum of squares is the quicker test, and nearly always settles it.
    if not (float(np.vdot(values, values)) < LARGEST**2 or np.abs(values).max() < LARGEST):
        env, agent, *feature = place = np.argwhere(~(np.abs(values) < LARGEST))[0]
        value = values[tuple(place)]
        found = "NaN" if np.isnan(value) else f"{value:g}, which is too large to learn from"
        where = f"feature {feature[0]} of the {what}" if feature else f"the {what}"
        cause = GameError(f"{where} of {spec.agents[agent].name} is {found}.")
        raise blamed(cause, spec.name, int(steps[env]))


def check_step(spec: EnvSpec, step: Step, steps: Any) -> None:
    """`steps` says how far each episode had come, with this step."""
    check_finite(spec, step.last_observations, "observation", steps)
    check_finite(spec, step.rewards, "reward", steps)


def two_things(first: Any) -> tuple[Any, Any]:
    if not isinstance(first, tuple | list) or len(first) != 2 or np.isscalar(first[1]):
        raise GameError(f"{OLDER_INTERFACE['to unpack (expected 2']}.")
    return first[0], first[1]


class CheckedBatch(BatchedEnv):
    """A batched game of the user's own."""

    def __init__(self, inner: BatchedEnv) -> None:
        self.inner, self.spec, self.count = inner, inner.spec, inner.count
        self.frames_a_second = inner.frames_a_second
        self.lengths = np.zeros(self.count, np.int64)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("inner"), name)

    def _check_shape(self, observations: Floats) -> None:
        expected = self.count, len(self.spec.agents), max(self.spec.observation_sizes)
        if (shape := np.shape(observations)) != expected:
            raise GameError(f"{self.spec.name} gives observations of {shape}, not {expected}.")

    def reset(self) -> Floats:
        self.lengths[:] = 0
        self._check_shape(observations := self.inner.reset())
        check_finite(self.spec, observations, "observation", self.lengths)
        return observations

    def step(self, actions: ArrayLike) -> Step:
        self.lengths += 1
        step = self.inner.step(actions)
        self._check_shape(step.observations)
        check_step(self.spec, step, self.lengths)
        self.lengths[step.ended] = 0
        check_finite(self.spec, step.observations, "observation", self.lengths)
        return step

    def keep_states(self) -> None:
        self.inner.keep_states()

    def states(self) -> tuple[Floats, Floats]:
        return self.inner.states()

    def frame(self) -> NDArray[np.uint8]:
        return self.inner.frame()

    def state_dict(self) -> dict[str, Any] | None:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state)

    def close(self) -> None:
        self.inner.close()
