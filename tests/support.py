"""Values and small tools that several test files use."""

import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from tennis_agents import Transition
from tennis_lab.learners.dqn import DQN
from tennis_lab.learners.dqn_learner import q_layers_of
from tennis_lab.learners.maddpg import learner
from tennis_lab.learners.maddpg.ensemble import Ensemble
from tennis_lab.learners.maddpg.extended import make_agents
from tennis_lab.policies.player import Player
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    "data/README.md",
    *sorted(f"docs/{x.name}" for x in ROOT.glob("docs/*.md")),
]
TENNIS = [sys.executable, "-m", "tennis_lab"]
# What a fork server imports once, for speed. It has nothing of ours, which a test may have edited.
PRELOADED = ["torch._dynamo", "numba.np.linalg", "pandas", "scipy.linalg", "tensorboard", "pytest"]
# A run that learns for a moment and stops.
BRIEF = {
    "max_steps": 1500,
    "warmup_steps": 500,
    "envs": 8,
    "log_every": 250,
    "evaluation_episodes": 10,
    "tensorboard": False,
}


def keeping_latest(settings):
    """Such a run makes no evaluations, so a setting for them would be refused."""
    return {k: x for k, x in settings.items() if k != "evaluation_episodes"} | {"keep": "latest"}


def flags(settings):
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        words += (
            [f"--{'no-' * (not value)}{flag}"] if type(value) is bool else [f"--{flag}", str(value)]
        )
    return words


def wait_until(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited condition never came true"
        time.sleep(0.02)


def run_python(code, **options):
    """Runs code in a fresh interpreter, and returns what it printed."""
    return checked([sys.executable, "-c", code], **options)


def checked(command, **options):
    result = subprocess.run(
        [str(x) for x in command], capture_output=True, text=True, timeout=1500, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def new_venv(folder, *installs):
    """A virtual environment, after one `pip install` for each list of arguments."""
    checked([sys.executable, "-m", "venv", folder])
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    for arguments in installs:
        checked([python, "-m", "pip", "install", "--quiet", *arguments])
    return python


def numbered_step(number, rewards=(0, 0), ended=False):
    """One step of one game, as a buffer takes it. A sees `number`, and B 100 more."""
    seen = np.array([[[number], [100 + number]]], np.float32)
    flags = np.full((1, 2), ended), np.zeros((1, 2), bool), np.ones((1, 2), bool)
    return Transition(seen, -seen, np.array([rewards], np.float32), seen + 1, *flags)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def extended(observation_sizes, action_sizes, config, seed=0, roster=None, parts=None):
    """The lab's MADDPG without a game."""
    make = partial(make_agents, observation_sizes, action_sizes, roster=roster, handed_in=parts)
    return (
        Ensemble(make, config, seed) if getattr(config, "ensemble", 1) > 1 else make(config, seed)
    )


def policy_of(agents):
    """What a run would save of a learner that a test has built by hand."""
    if isinstance(agents, DQN):
        return NetworkPolicy([Player([q_layers_of(agents)], "values")])
    return learner.policy_of(getattr(agents, "members", [agents]), Preprocessing())


def connections_of(process):
    """psutil 6 renamed this method."""
    return (getattr(process, "net_connections", None) or process.connections)()
