"""Pilot runs of peg-touch's baselines, on a seed that no experiment uses.

python benchmarks/tune_baselines.py RUN    # any peg-touch run: its PI is the start

Each prints its held-out cost, as the mean of its last three checkpoints. The lowest is shipped.
"""

import sys
from pathlib import Path

import numpy as np

from steadyhand.experiments.peg_touch.baselines import BaselineJob, Tuning
from steadyhand.runs import saved
from steadyhand.runs.config import TrainConfig

SEED, CHUNKS = 100, 6  # about a million steps
FREE = [(0.3, 1.5), (0.5, 3), (1, 1.5), (1, 3), (1, 6), (2, 0.75), (2, 1.5), (2, 3), (4, 1.5)]
SIGNS = [(0.5, 25), (1, 3), (1, 10), (2, 25), (2, 60), (5, 10), (5, 25), (5, 60), (15, 25)]
TRIED = {"ppo-free": [*((*pair, 0) for pair in FREE), (2, 1.5, 1)], "ppo-signs": SIGNS}

if __name__ == "__main__":
    start = saved.restore(Path(sys.argv[1], saved.PI_FOLDER))
    for algorithm, tried in TRIED.items():
        for tuning in (Tuning(*values) for values in tried):
            job = BaselineJob(start, TrainConfig("", "", SEED, algorithm), tuning)
            state, costs = job.start()[0], []
            for chunk in range(CHUNKS):
                state, _, row = job.advance(state, chunk)
                costs.append(row["cost"])
            print(algorithm, tuning, f"{np.mean(costs[-3:]):.4f}", flush=True)
