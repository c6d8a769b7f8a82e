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
PLAIN = [(rate, noise, 0) for rate in (0.3, 1) for noise in (1, 2)]
TRIED = {
    "ppo-free": [*PLAIN, (1, 0.3, 0), (1, 0.3, 1), (1, 1, 1), (1, 2, 1)],
    "ppo-free-shifted": PLAIN,
    "ppo-signs": [(1, 1), (1, 3), (5, 1), (5, 3), (5, 10), (15, 3), (15, 10)],
}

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
