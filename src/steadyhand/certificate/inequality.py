"""The one inequality that every cell must meet, and the bounds that follow from it.

With V = |Theta X|^2, multipliers l, scalings v, radius R and b = coupled + disturbed,

    V+ + sum_j w_j p_j^2  <=  decay V + sum_i q_i^2 / k_i,     k = (R v + b) / l,  w = R' l / v.

Cauchy-Schwarz gives sum q^2 / k <= sum w p^2 + l . b, so V+ <= decay V + l . b.
"""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.loop import Loop
from steadyhand.certificate.proof import Cell
from steadyhand.errors import NotCertified

# About 4,500 roundings of float64, on the largest sum that the products could have formed.
ROUNDING = 1e-12


def require_dissipation(loop: Loop, cell: Cell) -> float:
    """The square of the cell's rate, or NotCertified with the condition that fails."""
    size, (terms, signals) = len(loop.step), loop.radius.shape
    shapes = cell.metric.shape, cell.multipliers.shape, cell.scalings.shape
    if shapes != ((size, size), (terms,), (signals,)):
        raise NotCertified("shapes: the metric or its multipliers do not fit the loop")
    if not ((cell.multipliers > 0).all() and (cell.scalings > 0).all() and cell.decay > 0):
        raise NotCertified("multipliers: each must be positive")
    try:
        inverse = np.linalg.inv(cell.metric)
        norm = _norm_with_rounding(loop, cell, inverse)
    except np.linalg.LinAlgError:
        raise NotCertified("metric: it is singular or not finite") from None
    if not norm <= 1:
        raise NotCertified(f"contraction: the loop's gain in the metric is {norm:.9g}, above 1")
    squared_rate = cell.decay + cell.multipliers @ loop.coupled
    if not squared_rate < 1 - ROUNDING:
        raise NotCertified(
            f"rate: with the couplings it is {np.sqrt(squared_rate):.9g}, not below 1"
        )
    if not squared_rate + cell.multipliers @ loop.disturbed <= 1 - ROUNDING:
        raise NotCertified("tube: the disturbances can push the loop out of it")
    return float(squared_rate)


def signal_bounds(loop: Loop, shape: np.ndarray) -> np.ndarray:
    """The largest value of each signal while X = shape @ (a vector of length at most 1).

    With p = C X + D q, the bounds solve |p| = |C X| + |D| (R |p| + b).
    """
    size = len(loop.step)
    direct = abs(loop.signals[:, size:])
    known = np.linalg.norm(loop.signals[:, :size] @ shape, axis=1)
    known += direct @ (loop.coupled + loop.disturbed)
    chain, bounds = direct @ loop.radius, known
    # No signal depends on itself within a period, so the series ends, however deep the chain.
    for _ in range(len(known) + 1):
        before, bounds = bounds, known + chain @ bounds
        if np.array_equal(before, bounds):
            return bounds * (1 + 1e-6)
    raise NotCertified("signals: one depends on itself within a period, or is not finite")


def weights(
    loop: Loop, multipliers: np.ndarray, scalings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """k and w."""
    reach = loop.radius @ scalings + loop.coupled + loop.disturbed
    return reach / multipliers, multipliers @ loop.radius / scalings


def _norm_with_rounding(loop: Loop, cell: Cell, inverse: np.ndarray) -> float:
    k, w = weights(loop, cell.multipliers, cell.scalings)
    whole = np.vstack([loop.step, loop.signals])
    left, right = (
        _beside(cell.metric, np.sqrt(w)),
        _beside(inverse / np.sqrt(cell.decay), np.sqrt(k)),
    )
    largest = np.linalg.norm(abs(left) @ abs(whole) @ abs(right))
    conditioning = np.linalg.norm(abs(cell.metric) @ abs(inverse))
    sampling = np.linalg.norm(abs(cell.metric) @ (loop.rounding + 0 * loop.step) @ abs(right))
    margin = ROUNDING * (largest + conditioning) + sampling
    return float(np.linalg.norm(left @ whole @ right, 2) + margin)


def _beside(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    result = np.diag(np.append(np.zeros(len(matrix)), diagonal))
    result[: len(matrix), : len(matrix)] = matrix
    return result
