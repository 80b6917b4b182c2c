"""Whether the runs of a study keep their score. It needs the study's run folders.

    python benchmarks/steadiness.py data/steady

It exits with 1 on a miss.
"""

import sys

import tennis_lab
from tennis_lab.studies.storage import run_folder

MASTERED, LAST_SCORE, SHARE_KEPT = 2.0, 2.55, 0.85

if __name__ == "__main__":
    study, met = tennis_lab.open_study(sys.argv[1]), []
    print("seed,last_evaluation,least_share_of_highest,seconds")
    for run in study.runs.to_dict("records"):
        folder = run_folder(study.folder, run["key"], run["seed"])
        means = tennis_lab.open_run(folder).episodes["mean_100"]
        kept = (means / means.cummax())[means.cummax() > MASTERED].min()
        print(f"{run['seed']},{run['last_evaluation']:.2f},{kept:.2f},{run['seconds']:.0f}")
        met.append(run["last_evaluation"] >= LAST_SCORE and kept >= SHARE_KEPT)
    sys.exit(not all(met))
