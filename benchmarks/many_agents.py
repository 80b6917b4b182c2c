"""Time and memory of `tennis train` on mpe2's cooperative navigation, with 3 agents and with 30.

python benchmarks/many_agents.py
"""

import itertools
import subprocess
import sys
import tempfile
import time

import psutil

import tennis_lab

WARMUP, STEPS = 256, 768
FLAGS = {
    "multi-agent": f"--warmup-steps {WARMUP} --buffer-size 5000",
    "mappo": f"--envs 8 --rollout-steps {WARMUP}",
}


def measure(recipe: str, agents: int, shared: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"""--env mpe2.simple_spread_v4 --env-arg N={agents} --recipe {recipe}
            --env-arg continuous_actions=true --{"" if shared else "no-"}share-weights --keep latest
            --log-every {WARMUP} --max-steps {STEPS} {FLAGS[recipe]}"""
        command = [sys.executable, "-m", "tennis_lab", "train", "--quiet", "--out", folder]
        child, peak = psutil.Popen([*command, *flags.split()], stdout=subprocess.DEVNULL), 0
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
        updates = tennis_lab.open_run(folder).updates.set_index("steps")
    # The first updates are recorded, once, which would swamp the cost of a step in so short a run.
    first, later = updates.loc[: 2 * WARMUP], updates.loc[2 * WARMUP + 1 :]
    playing, updating = (
        1000 * later[f"{part}_seconds"].sum() / (STEPS - 2 * WARMUP) for part in ("env", "learning")
    )
    return (
        f"{recipe:11} {agents:2} {'shared' if shared else 'separate':8} for each step: "
        f"{playing:5.2f} ms in the game, {updating:5.2f} ms learning; "
        f"{first['learning_seconds'].sum():.1f} s for the first updates; {peak / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    for case in itertools.product(FLAGS, (3, 30), (False, True)):
        print(measure(*case), flush=True)
