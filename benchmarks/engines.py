"""The torch engine's time for a step of `fast`, against the compiled one's, on an idle machine.

    python benchmarks/engines.py

The two take turns, so that a change in the machine's speed meets both. It exits with 1 on a miss.
"""

import statistics
import sys
import tempfile

import tennis_lab

ROUNDS, STEPS, WARMUP, TARGET = 7, 60_000, 4000, 4.5


def microseconds_a_step(engine: str, seed: int) -> float:
    """Of the whole training loop, once learning has begun."""
    with tempfile.TemporaryDirectory() as folder:
        short = {"max_steps": STEPS, "stop_when_solved": False, "evaluation_episodes": 1}
        run = tennis_lab.train(seed=seed, out=folder, engine=engine, progress=False, **short)  # type: ignore[arg-type]
        seconds = run.updates.set_index("steps")["seconds"].loc[WARMUP:]
    return 1e6 * (seconds.iloc[-1] - seconds.iloc[0]) / (seconds.index[-1] - seconds.index[0])


if __name__ == "__main__":
    ratios = []
    for seed in range(ROUNDS):
        compiled, torch = (microseconds_a_step(engine, seed) for engine in ("compiled", "torch"))
        ratios.append(torch / compiled)
        print(
            f"compiled {compiled:5.1f}, torch {torch:5.1f} microseconds a step: {ratios[-1]:.2f} x"
        )
    print(f"Median {statistics.median(ratios):.2f} x. The target is at most {TARGET}.")
    sys.exit(statistics.median(ratios) > TARGET)
