"""A nonlinear model's operating point: finding the rest of it, and the plant around it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from steadyhand.plants.describe import describe, flag
from steadyhand.plants.graph import Graph
from steadyhand.plants.intervals import Interval, point
from steadyhand.plants.models import NonlinearModel, Parameter
from steadyhand.plants.plant import Plant, ranges

# A rate counts as zero if it is this share of its terms: people round the states that they give.
_NEARLY = 1e-3


def plant_at(
    graph: Graph,
    x: np.ndarray,
    u: np.ndarray,
    parameters: tuple[Parameter, ...],
    box: Interval,
    keys: Mapping[str, Any],
) -> Plant:
    with np.errstate(all="ignore"):
        y = np.array(
            graph.evaluate(np, [*x, *u, *ranges(list(parameters)).centre])[len(x) :], float
        )
    discrete = flag("discrete", keys.get("discrete", False))
    ends = np.array([box.low, box.high])
    model = NonlinearModel(graph, parameters, np.concatenate([x, u, y]), discrete, ends)
    return describe(model, {**keys, "u_point": u, "y_point": y})


def guesses(given: np.ndarray, box: Interval) -> np.ndarray:
    """Rows of `given`, with its NaNs filled in the box: at or near zero, and then across it."""
    with np.errstate(invalid="ignore"):
        across = box.low + np.array([[0.5], [0.1], [0.9]]) * (box.high - box.low)
    edge = np.clip(0, box.low, box.high)
    outward = edge + np.array([[1], [-1], [100]]) * np.maximum(abs(edge), 1)
    rows = np.vstack([edge, np.where(np.isfinite(across), across, outward)])
    return np.where(np.isnan(given), rows.clip(box.low, box.high), given)


@np.errstate(all="ignore")
def come_to_rest(
    graph: Graph, given: np.ndarray, box: Interval, states: int, discrete: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The graph's inputs in `box` that are nearest to an equilibrium, and the rates that are left.

    Those that are NaN in `given` are sought. A rate that is as good as zero comes back as zero.
    """
    free, itself = np.isnan(given), discrete * np.eye(states, len(given))

    def filled(values: np.ndarray) -> np.ndarray:
        inputs = given.copy()
        inputs[free] = values
        return inputs

    def rates(values: np.ndarray) -> np.ndarray:
        return graph.evaluate(np, list(filled(values)))[:states] - itself @ filled(values)

    def jacobian(values: np.ndarray) -> np.ndarray:
        seeds = [*map(point, np.eye(len(given)))]
        found = graph.bound([*map(point, filled(values))], range(states), seeds)
        rows = [np.zeros(len(given)) if slope is None else slope.centre for _, slope in found]
        return np.nan_to_num(np.array(rows) - itself, posinf=0, neginf=0)

    def sought(start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not np.isfinite(rates(start)).all():
            return filled(start), rates(start)
        rows = np.linalg.norm(jacobian(start)[:, free], axis=1)
        rows = np.where(rows > 0, rows, np.inf if rows.any() else 1)
        best = least_squares(
            lambda values: rates(values) / rows,
            start,
            lambda values: jacobian(values)[:, free] / rows[:, None],
            (box.low[free], box.high[free]),
            "dogbox",
            gtol=1e-15,
            xtol=1e-14,
            ftol=1e-14,
            max_nfev=100,
        ).x
        sizes = abs(filled(abs(best) + 1e-6 * abs(start)))
        left = rates(best)
        return filled(best), np.where(abs(left) <= _NEARLY * abs(jacobian(best)) @ sizes, 0, left)

    tried = []
    for start in guesses(given, box)[:, free]:
        tried.append(sought(start))
        if not tried[-1][1].any():
            break
    return min(tried, key=lambda pair: np.nan_to_num(abs(pair[1]).max(), nan=np.inf))
