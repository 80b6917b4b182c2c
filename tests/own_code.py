"""Networks, parts and learners as a student would write them."""

import random
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tennis_agents import MADDPG, Config, OUNoise, ReplayBuffer, setting


class CourseActor(nn.Module):
    def __init__(self, state_size, action_size, seed, fc1_units=400, fc2_units=300):
        super().__init__()
        self.seed = torch.manual_seed(seed)
        self.fc1, self.bn1 = nn.Linear(state_size, fc1_units), nn.BatchNorm1d(fc1_units)
        self.fc2, self.fc3 = nn.Linear(fc1_units, fc2_units), nn.Linear(fc2_units, action_size)
        self.dropout = nn.Dropout(0.1)

    def forward(self, state):
        if state.dim() == 1:
            state = state.unsqueeze(0)
        x = self.dropout(F.leaky_relu(self.bn1(self.fc1(state)), 0.2))
        return F.tanh(self.fc3(F.relu(self.fc2(x))))


def course_actor(inputs, actions, hidden):
    return CourseActor(inputs, actions, 0, 12, 9)


class CourseCritic(nn.Module):
    def __init__(self, state_size, action_size, hidden):
        super().__init__()
        self.fcs1, self.fc2 = nn.Linear(state_size, 8), nn.Linear(8 + action_size, 1)
        self.unused = nn.Linear(2, 2)

    def forward(self, state, action):
        return self.fc2(torch.cat((F.relu(self.fcs1(state)), action), dim=1))


class Residual(nn.Module):
    """No chain of layers describes it."""

    def __init__(self, inputs, actions, hidden):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(inputs, hidden[0]), nn.Linear(hidden[0], hidden[0])
        self.out = nn.Linear(hidden[0], actions)

    def forward(self, observations):
        x = F.gelu(self.fc1(observations))
        return torch.tanh(self.out(x + self.fc2(x)))


class NotQuiteResidual(Residual):
    def forward(self, observations):
        return torch.tanh(self.out(self.fc2(F.gelu(self.fc1(observations)))))


class Branching(Residual):
    def forward(self, observations):
        return super().forward(observations if observations.max() < 1e6 else observations / 2)


class CourseNoise(OUNoise):
    def draw(self, shape):
        return np.float32(random.random() + np.random.rand(*shape))


class Rewardless(ReplayBuffer):
    def add(self, step):
        super().add(step._replace(rewards=0 * step.rewards))


@dataclass(frozen=True)
class FrozenConfig(Config):
    thaw_at: int = setting(10, "Updates before the targets begin to move.")
    discount: float = 0.5


class FrozenTargets(MADDPG):
    Settings = FrozenConfig

    def update_targets(self, agents):
        if self.updates >= self.config.thaw_at:
            super().update_targets(agents)


@dataclass
class ClimberSettings:
    stride: float = 0.1
    every: int | None = 10


class Climber:
    """A learner with no replay buffer: its one bias wanders."""

    Settings = ClimberSettings

    def __init__(self, spec, settings, seed):
        self.settings, self.steps = settings, 0
        sizes = zip(spec.observation_sizes, spec.action_sizes, strict=True)
        self.actors = nn.ModuleList(nn.Sequential(nn.Linear(*each), nn.Tanh()) for each in sizes)

    @torch.no_grad()
    def act(self, observations, explore=True):
        inputs = torch.from_numpy(observations)
        return torch.stack([actor(inputs[:, i]) for i, actor in enumerate(self.actors)], 1).numpy()

    def observe(self, *step):
        self.steps += 1

    def learn(self):
        if self.steps < 60 or self.steps % self.settings.every:
            return []
        self.actors[0][0].bias.data += self.settings.stride * torch.randn(1)
        return [{"bias": self.actors[0][0].bias[0].item()}]

    def policy(self):
        return list(self.actors)

    def state_dict(self):
        return {"actors": self.actors.state_dict(), "steps": self.steps}

    def load_state_dict(self, state):
        self.actors.load_state_dict(state["actors"])
        self.steps = state["steps"]
