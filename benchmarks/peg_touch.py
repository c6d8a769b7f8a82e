"""peg-touch at default settings on five seeds, beside a fixed PI tuned for the shifted range.

python benchmarks/peg_touch.py FOLDER [--algorithm ppo] [--seeds 5]
"""

import argparse
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

from steadyhand.design.synthesis.given import own_law
from steadyhand.plants.own_controller import own_controller
from steadyhand.runs.evaluation import contenders, scores_of

ROBUST_PI = {"kp": np.diag([2.84, 0.069]), "ki": np.diag([40.6, 2.8])}
EPISODES = 8000


def row(name, task, law, note=""):
    cells = []
    for shifted in (False, True):
        scores = scores_of(task, {name: law}, "set-points", shifted, EPISODES, 0)[name]
        cells += [f"{scores.cost.mean():.4f}", str(scores.failed(task).sum())]
    cells.append(f"{scores.peak[:, 1].max():.1f}")
    for kind in ("sine", "noisy reference") if law.residual else ():
        laws, ratios = {"whole": law, "core": law._replace(residual=None)}, []
        for shifted in (False, True):
            scores = scores_of(task, laws, kind, shifted, 1024, 0)
            ratios.append(f"{(scores['whole'].cost / scores['core'].cost).mean():.2f}")
        cells.append(", ".join(ratios))
    print(f"| {' | '.join([name, *cells, *[''] * (7 - len(cells)), note])} |", flush=True)


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--algorithm", default="gradient")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print("| Controller | Cost | Failures | Cost, shifted | Failures | Peak force, N ", end="")
    print("| Sine | Noisy | CPU |\n" + "|---" * 9 + "|")
    for seed in range(options.seeds):
        out, began = options.folder / f"{options.algorithm}-{seed}", cpu_seconds()
        settings = f"--seed {seed} --algorithm {options.algorithm} --resume --no-progress".split()
        command = [sys.executable, "-m", "steadyhand", "train", "peg-touch", "--out", out]
        subprocess.run([*command, *settings], check=True, stdout=subprocess.DEVNULL)
        seconds = cpu_seconds() - began
        memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        task, laws = contenders(out)
        row(f"Seed {seed}", task, laws["controller"], f"{seconds:.0f} s, {memory:.1f} GB")
    row("Certified PI", task, laws["pi"])
    fixed = own_controller({"pi": ROBUST_PI}, task.plant.dt, (2, 2, 2))
    row("Fixed robust PI", task, own_law(task.plant.replace(structure=None, controller=fixed)))


if __name__ == "__main__":
    main()
