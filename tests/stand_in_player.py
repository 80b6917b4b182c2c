"""A player's side of API-4, serving our simulator. `--fault` makes it misbehave."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import grpc
import numpy as np

from tennis_lab.envs.banana.player import SimulatedBanana
from tennis_lab.envs.reacher.player import SimulatedReacher
from tennis_lab.envs.tennis.player import SimulatedTennis
from tennis_lab.envs.unity import messages
from tennis_lab.envs.unity.exchange import Orders

FAULTY_STEP = 3
GAMES = {"Banana": SimulatedBanana, "Reacher": SimulatedReacher}
GAME = next((GAMES[word] for word in sys.argv if word in GAMES), SimulatedTennis)
BRAIN = GAME.academy.brains[0]
# Protobuf 4 takes no dict for a message inside a map.
AgentInfos = type(messages.UnityMessage().unity_output.rl_output.agent_infos["any"])


def announcement(version):
    brain = {
        "brain_name": BRAIN.name,
        "vector_observation_size": BRAIN.observation_size,
        "num_stacked_vector_observations": BRAIN.frames,
        "vector_action_size": BRAIN.action_size,
        "vector_action_descriptions": BRAIN.action_descriptions,
        "vector_action_space_type": messages.CONTINUOUS if BRAIN.continuous_actions else 0,
        "vector_observation_space_type": messages.CONTINUOUS,
        "brain_type": messages.EXTERNAL,
    }
    return {
        "rl_initialization_output": {
            "name": "Academy",
            "version": version,
            "brain_parameters": [brain],
        }
    }


def report(output):
    infos = [
        {
            "id": agent.id,
            "stacked_vector_observation": agent.observation.tolist(),
            "stored_vector_actions": list(agent.previous_action),
            "reward": agent.reward,
            "done": agent.done,
            "max_step_reached": agent.max_reached,
        }
        for agent in output.agents[BRAIN.name]
    ]
    return {
        "rl_output": {
            "global_done": output.global_done,
            "agent_infos": {BRAIN.name: AgentInfos(value=infos)},
        }
    }


def play(port, fault):
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    call = channel.unary_unary(
        "/communicator_objects.UnityToExternal/Exchange",
        messages.UnityMessage.SerializeToString,
        messages.UnityMessage.FromString,
    )

    def exchange(output):
        return call(messages.UnityMessage(header={"status": 200}, unity_output=output))

    greeting = exchange(announcement("API-7" if fault == "version" else "API-4"))
    game = GAME(greeting.unity_input.rl_initialization_input.seed)
    reply, steps = exchange(None), 0
    while reply.header.status == 200 and reply.unity_input.HasField("rl_input"):
        command = reply.unity_input.rl_input
        if command.command == messages.RESET:
            output = game.reset(command.is_training, {})
        else:
            steps += 1
            if steps == FAULTY_STEP:
                print(f"fault at step {steps}: {fault}", flush=True)
                if fault == "crash":
                    os._exit(9)
                time.sleep({"freeze": 600, "slow": 1.5}.get(fault, 0))
            actions = [
                list(each.vector_actions) for each in command.agent_actions[BRAIN.name].value
            ]
            output = game.step({BRAIN.name: Orders(np.array(actions))})
        reply = exchange(report(output))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--game")
    parser.add_argument("--fault")
    parser.add_argument("--port", type=int, default=5005)
    options, _ = parser.parse_known_args()
    Path("unity-environment.log").write_text(f"stand-in started with {sys.argv[5:]}\n")
    if options.fault == "child":
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    if options.fault == "exit":
        sys.exit("libGL is missing")
    if options.fault == "silent":
        time.sleep(600)
    play(options.port, options.fault)


if __name__ == "__main__":
    main()
