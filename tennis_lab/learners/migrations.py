"""Bringing a learner's state from version 1 of the checkpoint to the present one."""

import re
from typing import Any

import numpy as np
import torch

from tennis_lab.learners.base import Learner
from tennis_lab.learners.off_policy import OffPolicyLearner
from tennis_lab.policies.modules import CHECK


def upgraded_learner(state: dict[str, Any], learner: Learner) -> dict[str, Any]:
    """The learner is a new one of the same run, which shows how the state must now be laid out."""
    if not isinstance(learner, OffPolicyLearner):
        return _with_buffers(state)
    present = learner.state_dict()
    while "inner" in state:  # Held actions and stacked frames each wrapped the state.
        present, state = present | state, state["inner"]
    return present | {"agents": upgraded(state, getattr(learner, "maddpg", learner.agents))}


def upgraded(state: dict[str, Any], agents: Any) -> dict[str, Any]:
    """What `agents.state_dict()` gave before actors carried their normalisers."""
    state, present = _with_buffers(state), agents.state_dict()
    seed = state["rng"]["state"]["state"] % 2**63  # Noise in updates came from NumPy's generator.
    state["generator"] = torch.Generator().manual_seed(seed).get_state()
    state["members"] = [upgraded(each, agents) for each in state.get("members", ())]
    for name in (name for name in present if re.fullmatch(r"networks \d+|(target )?models", name)):
        # The other tensors keep their order, though a wrapped network's names have changed.
        stored, found = iter(state[name].values()), {}
        for key, tensor in present[name].items():
            owner, statistic = re.findall(r"(.*)\.normaliser\.(mean|scale)$|$", key)[0]
            if not statistic or "." in owner:
                found[key] = tensor if statistic or key.endswith(CHECK) else next(stored)
            else:
                number = int(owner if owner.isdecimal() else name.split()[1])
                agent = number if owner.isdecimal() else agents.networks[number].members[0]
                found[key] = state["normaliser"][statistic][agent, : len(tensor)]
        state[name] = found
    return state


def _with_buffers(state: Any) -> Any:
    """A replay buffer may lie anywhere in the state of a learner of the user's own."""
    if type(state) is not dict:
        return [_with_buffers(each) for each in state] if type(state) is list else state
    state = {name: _with_buffers(part) for name, part in state.items()}
    if state.keys() >= {"columns", "growing"}:
        state["open_rows"] = state.pop("growing")
    if state.keys() >= {"rows", "noted", "inner"}:  # Endings were known by their places alone.
        added, filled = state["inner"]["added"], len(state["inner"]["columns"]["rewards"])
        ages = (added - 1 - state.pop("rows").numpy()) % max(filled, 1)
        state["numbers"] = torch.from_numpy(np.asarray(added - 1 - ages))
    return state
