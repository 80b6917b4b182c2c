"""What random play scores in the games that MAPPO is measured on.

python benchmarks/random_play.py
"""

import numpy as np

import tennis_lab
from tennis_agents import Array

EPISODES = {"Foraging-8x8-2p-2f-v3": 2000, "pettingzoo.sisl.pursuit_v6": 20}


def random_play(name: str, episodes: int) -> str:
    choices = tennis_lab.make_env(name).spec.action_sizes[0]

    def indifferent(observations: Array) -> Array:
        return np.zeros((*observations.shape[:2], choices), np.float32)

    # With an epsilon of 1, every action is drawn at random, whatever the policy says.
    return str(tennis_lab.evaluate(indifferent, env=name, episodes=episodes, epsilon=1))


if __name__ == "__main__":
    for name, episodes in EPISODES.items():
        print(random_play(name, episodes))
