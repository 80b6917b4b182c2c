"""Train `maddpg` until it rallies well, and follow A's critic along one rally.

python benchmarks/critic_value.py > data/critic-value.csv
"""

import itertools
import tempfile
from typing import Any

import pandas as pd
import torch
from scipy.signal import lfilter

import tennis_lab
from tennis_lab.evaluation.scoring import play
from tennis_lab.training.loop import Listener, Loop

SEED, SHOWN, PLAYED = 1000, 160, 400  # Play goes on, so that every shown step has its future.


class KeepLearner(Listener):
    def on_finish(self, loop: Loop) -> None:
        self.agents: Any = vars(loop.learner)["agents"]


if __name__ == "__main__":
    kept = KeepLearner()
    with tempfile.TemporaryDirectory() as folder:
        tennis_lab.train(
            "tennis", "maddpg", SEED, folder, target_score=1.2, progress=False, listeners=[kept]
        )
    agents, rows = kept.agents, []
    game = play(lambda seen: agents.act(seen, False), tennis_lab.make_env("tennis", seed=SEED))
    for seen, step in itertools.islice(game, PLAYED):
        inputs = agents.normaliser(seen), agents.act(seen, explore=False)
        with torch.no_grad():
            value = agents.networks[0].critics[0](*(torch.tensor(x).flatten(1) for x in inputs))
        rows.append((seen[0, 0, 20], value.item() / agents.config.reward_scale, step.rewards[0, 0]))
        if step.ended[0]:
            break
    flight = pd.DataFrame(rows, columns=["ball_x", "value", "reward"], dtype=float)
    flight["earned"] = lfilter([1], [1, -agents.config.discount], flight["reward"][::-1])[::-1]
    print(flight.head(SHOWN).round(4).to_csv(index=False), end="")
