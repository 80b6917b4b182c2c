"""Remake img/ from saved_model/ and data/:  python benchmarks/figures.py"""

from pathlib import Path

import tennis_lab
from tennis_lab.display import diagram

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    images, seeds = ROOT / "img", tennis_lab.open_study(ROOT / "data" / "seeds")
    for image in images.iterdir():  # Nothing is saved over a file that another checkout wrote.
        image.unlink()
    tennis_lab.watch("tennis", out=images / "rally.gif")
    tennis_lab.watch("banana", out=images / "banana.gif")
    tennis_lab.watch("reacher", out=images / "reacher.gif", seconds=6)
    diagram.maddpg().save(images / "maddpg.png")
    tennis_lab.open_run(ROOT / "data" / "fast-run").plot().save(images / "run.png")
    seeds.plot_seeds().save(images / "seeds.png")
    seeds.plot_curves().save(images / "curves.png")
