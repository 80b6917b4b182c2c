"""What an environment tells about its agents, under the names and types of `unityagents` 0.4."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tennis_lab.envs.unity.exchange import AgentReport, Brain

SPACE_TYPES = ("discrete", "continuous")


class BrainInfo:
    """One brain's agents after a step. Arrays are float64, with a row for each agent."""

    def __init__(
        self,
        visual_observation: Any,
        vector_observation: Any,
        text_observations: Any,
        memory: Any = None,
        reward: Any = None,
        agents: Any = None,
        local_done: Any = None,
        vector_action: Any = None,
        text_action: Any = None,
        max_reached: Any = None,
    ) -> None:
        self.visual_observations: list[NDArray[np.float64]] = visual_observation
        self.vector_observations: NDArray[np.float64] = vector_observation
        self.text_observations: list[str] = text_observations
        self.memories: NDArray[np.float64] = memory
        self.rewards: list[float] = reward
        self.local_done: list[bool] = local_done
        self.max_reached: list[bool] = max_reached
        self.agents: list[int] = agents
        self.previous_vector_actions: NDArray[np.float64] = vector_action
        self.previous_text_actions: list[str] = text_action


AllBrainInfo = dict[str, BrainInfo]


@dataclass(init=False)
class BrainParameters:
    """One brain's spaces. `vector_observation_space_size` is one frame's, not the stack's."""

    brain_name: str
    number_visual_observations: int
    camera_resolutions: list[dict[str, Any]]
    vector_observation_space_type: str
    vector_observation_space_size: int
    num_stacked_vector_observations: int
    vector_action_space_type: str
    vector_action_space_size: int
    vector_action_descriptions: list[str]

    def __init__(self, brain_name: str, brain_param: dict[str, Any]) -> None:
        self.brain_name = brain_name
        self.number_visual_observations = len(brain_param["cameraResolutions"])
        self.camera_resolutions = brain_param["cameraResolutions"]
        self.vector_observation_space_type = SPACE_TYPES[brain_param["vectorObservationSpaceType"]]
        self.vector_observation_space_size = brain_param["vectorObservationSize"]
        self.num_stacked_vector_observations = brain_param["numStackedVectorObservations"]
        self.vector_action_space_type = SPACE_TYPES[brain_param["vectorActionSpaceType"]]
        self.vector_action_space_size = brain_param["vectorActionSize"]
        self.vector_action_descriptions = brain_param["vectorActionDescriptions"]

    def __str__(self) -> str:
        frames = self.num_stacked_vector_observations
        return (
            f"Brain {self.brain_name}: {frames} frame{'s' * (frames != 1)} of "
            f"{self.vector_observation_space_size} {self.vector_observation_space_type} "
            f"observations, {self.number_visual_observations} cameras, and "
            f"{self.vector_action_space_size} {self.vector_action_space_type} actions an agent"
        )


def brain_parameters(brain: Brain) -> BrainParameters:
    cameras = [
        {"height": height, "width": width, "blackAndWhite": grey}
        for height, width, grey in brain.cameras
    ]
    described = {
        "cameraResolutions": cameras,
        "vectorObservationSpaceType": brain.continuous_observations,
        "vectorObservationSize": brain.observation_size,
        "numStackedVectorObservations": brain.frames,
        "vectorActionSpaceType": brain.continuous_actions,
        "vectorActionSize": brain.action_size,
        "vectorActionDescriptions": list(brain.action_descriptions),
    }
    return BrainParameters(brain.name, described)


def _pixels(encoded: bytes, grey: bool) -> NDArray[np.float64]:
    from PIL import Image

    colours = np.array(Image.open(io.BytesIO(encoded)).convert("RGB")) / 255
    return colours.mean(axis=2, keepdims=True) if grey else colours


def brain_info(brain: Brain, agents: list[AgentReport]) -> BrainInfo:
    width = max((len(agent.memories) for agent in agents), default=0)
    memories = np.zeros((len(agents) if width else 0, width))
    for row, agent in zip(memories, agents, strict=False):
        row[: len(agent.memories)] = agent.memories
    return BrainInfo(
        visual_observation=[
            np.array([_pixels(agent.images[index], grey) for agent in agents])
            for index, (_, _, grey) in enumerate(brain.cameras)
        ],
        vector_observation=np.array([agent.observation for agent in agents], np.float64),
        text_observations=[agent.text for agent in agents],
        memory=memories,
        reward=[agent.reward for agent in agents],
        agents=[agent.id for agent in agents],
        local_done=[agent.done for agent in agents],
        vector_action=np.array([agent.previous_action for agent in agents], np.float64),
        text_action=[agent.previous_text for agent in agents],
        max_reached=[agent.max_reached for agent in agents],
    )
