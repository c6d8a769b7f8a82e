"""Train every example at its defaults, and print each beside its best certified PI.

    python benchmarks/value.py FOLDER [NAME ...]

Finished runs in FOLDER are kept, and interrupted ones resume.
"""

import runpy
import sys
import time
from pathlib import Path

import cvxpy as cp
import numpy as np

import steadyhand
from steadyhand.design.analysis.blocks import is_large
from steadyhand.plants.models import LinearModel
from steadyhand.runs.evaluation import EVALUATION_STREAM, contenders, trajectories
from steadyhand.simulation.task import Draws

EXAMPLES = Path(__file__).parent.parent / "examples"
NONLINEAR_AND_LARGE = ("pendulum", "stirred_tank", "two_link_arm", "power_grid")


def plants():
    found = {path.stem: lambda path=path: path for path in sorted(EXAMPLES.glob("*.toml"))}
    for name in NONLINEAR_AND_LARGE:
        found[name] = lambda name=name: runpy.run_path(str(EXAMPLES / f"{name}.py"))["plant"]
    return found


def floor(run, episodes=64):
    """The least cost that any commands can have on the first set-point, over the PI's.

    They know the plant and its state, and meet no noise: a convex program, for a linear plant.
    """
    task, laws = contenders(run)
    plant, steps = task.plant, task.segment
    if not isinstance(plant.model, LinearModel) or is_large(plant):
        return "-"
    (n, m, _), total = plant.model.shape, 0.0
    drawn = task.episodes(Draws(0, EVALUATION_STREAM, 0, episodes))
    targets = drawn.references[:, 0] - plant.y_point[plant.tracked]
    for matrix, delay, target in zip(drawn.dynamics, drawn.delay, targets, strict=True):
        x, u = cp.Variable((steps + 1, n)), cp.Variable((steps, m))
        rules = [x[0] == 0, x[1:] == x[:-1] @ matrix[:n, :n].T + u @ matrix[:n, n:].T]
        rules += [u[: delay[j], j] == 0 for j in range(m) if delay[j]]
        for j in np.flatnonzero(plant.limited):
            command = u[:, j] + plant.u_point[j]
            rules += [command >= plant.u_min[j], command <= plant.u_max[j]]
        error = x[:-1] @ matrix[n + plant.tracked, :n].T - np.tile(target, (steps, 1))
        cost = cp.sum(cp.norm(error @ np.diag(task.error_weights), axis=1))
        total += cp.Problem(cp.Minimize(cost), rules).solve(cp.CLARABEL)
    return (
        f"{total / trajectories(task, laws['pi'], 0, episodes, 0, False).error[:steps].sum():.2f}"
    )


def main(folder, *names):
    print("| Plant | Scope | PI's cost | Ours | PI + feed-forward | Load | Activity | Floor | s |")
    print("|---" * 9 + "|")
    for name, plant in plants().items():
        if names and name not in names:
            continue
        began = time.perf_counter()
        run = steadyhand.train(plant(), Path(folder) / name, resume=True, progress=False)
        seconds = time.perf_counter() - began
        ours = steadyhand.evaluate(run, episodes=64 if name == "power_grid" else 2000)
        pi, scope = ours["pi"], steadyhand.check(run).summary()["scope"]
        travel = np.mean([t / pi["command_travel"][u] for u, t in ours["command_travel"].items()])
        ratios = (
            ours["cost"] / pi["cost"],
            ours["pi_with_feedforward"]["cost"] / pi["cost"],
            ours["load_cost"] / pi["load_cost"],
            travel,
        )
        cells = [ours["task"], scope, f"{pi['cost']:.3g}", *(f"{r:.2f}" for r in ratios)]
        print(f"| {' | '.join(cells)} | {floor(run)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
