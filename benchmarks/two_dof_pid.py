"""The best two-degree-of-freedom PID for a task, at the robustness of its core.

The feedback is the design's own with `structure = "pid"`. The set-point's weights b and c of each
reference, and the filter on the second, are then tuned for the least cost on the task's scenarios,
with no limit on overshoot or on the command's travel.
"""

import numpy as np
from scipy.optimize import minimize

from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Linear
from steadyhand.design.refusal import design_or_explain
from steadyhand.learning.loop.objective import joined
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scoring import Ratios, Scorer
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

TUNING_STREAM = 11


def mean_ratio(task, core):
    """A function from a law to its mean cost over the core's, on episodes of every kind."""
    each = 2 if workload(task).shared_network else 48
    draws = (Draws(0, TUNING_STREAM, index * each, each) for index in range(len(task.kinds)))
    episodes, score = joined([*map(task.episodes, draws, task.kinds)]), Scorer(task, core)
    baseline = score(core, episodes)
    return lambda law: float(Ratios.of(score(law, episodes), baseline).cost.mean().clip(max=1e3))


def weighted(pid, b, c, rate):
    """Adds kp (b r + c (r - f)) to the command, where f+ = f + rate (r - f)."""
    linear, at, t = pid.linear, layout_of(pid), len(pid.frame.tracked)
    n, lags = len(linear.bias), np.linalg.pinv(linear.dynamics[:, at.state])
    static = linear.proportional - linear.proportional[:, at.state] @ lags @ linear.dynamics
    kp = -static[:, at.measurement][:, pid.frame.tracked]
    r, filters = np.eye(linear.dynamics.shape[1])[at.reference], np.eye(t)

    def widened(matrix, on_filters):
        return np.hstack([matrix[:, :n], on_filters + np.zeros((len(matrix), t)), matrix[:, n:]])

    def taller(matrix):
        return np.pad(matrix, ((0, t), (0, 0)))

    return pid._replace(
        linear=Linear(
            np.vstack([widened(linear.dynamics, 0), widened(rate * r, -rate * filters)]),
            widened(linear.proportional + kp * (b + c) @ r, -kp * c),
            widened(linear.integral, 0),
            taller(linear.antiwindup),
            np.vstack([linear.reset[:n], r[:, n:], linear.reset[n:] + kp * b @ r[:, n:]]),
            taller(linear.bias),
        )
    )


def best_pid(task, core):
    """Of many like loops, all have the same weights."""
    pid = design_or_explain(Task(task.plant.replace(structure="pid")), grow=False).law
    cost, t = (
        mean_ratio(task, core),
        1 if workload(task).shared_network else len(core.frame.tracked),
    )

    def law(x):
        return weighted(pid, x[:t], x[t:-1], 1 / (1 + np.exp(-x[-1])))

    starts = [
        np.array([*[b] * t, *[c] * t, f]) for b in (0, 0.5) for c in (0, 1, 3) for f in (-2, 1)
    ]
    best = min(starts, key=lambda x: cost(law(x)))
    for step in (0.5, 0.2):
        simplex = best + step * np.eye(len(best) + 1, len(best))
        options = {
            "initial_simplex": simplex,
            "maxfev": 40 * len(best),
            "fatol": 1e-3,
            "xatol": 0.02,
        }
        best = minimize(lambda x: cost(law(x)), best, method="Nelder-Mead", options=options).x
    return law(best)
