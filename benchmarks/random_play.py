"""What random play scores in the games that MAPPO is measured on.

python benchmarks/random_play.py
"""

import numpy as np

import tennis_lab

EPISODES = {"Foraging-8x8-2p-2f-v3": 2000, "pettingzoo.sisl.pursuit_v6": 20}

if __name__ == "__main__":
    for name, episodes in EPISODES.items():
        choices = tennis_lab.make_env(name).spec.action_sizes[0]
        # With an epsilon of 1, every action is drawn at random, whatever the policy says.
        print(
            tennis_lab.evaluate(
                lambda x, choices=choices: np.zeros((*x.shape[:2], choices)),
                env=name,
                episodes=episodes,
                epsilon=1,
            )
        )
