"""Sampling a linear plant so that a parameter moves its entries together.

A spring between two masses is in four entries. Bounded one by one, they also allow a spring to the
ground, which no slow loop survives; and sampling spreads even one entry over many. So with d the
parameters' distance from their middle, write

    X = Xc + sum_k d_k X_k + rest,      exp(X) = exp(Xc) + sum_k d_k L(X_k) + L(rest) + second order

where L is the exponential's derivative at Xc. Each L(X_k) is a column times a row, plus a
remainder. With D = X - Xc, the exponential of [[Xc, D, 0], [0, Xc, D], [0, 0, Xc + D]] holds the
second order in its corner, and that of [[Xc, D], [0, Xc]] holds L(D).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.transition import transition
from steadyhand.plants.intervals import Interval, point
from steadyhand.plants.models import LinearModel, Model

MOST_PARAMETERS = 12  # each costs an exponential of its own
_UNIT = 16 * np.spacing(1.0)  # several roundings


class Directions(NamedTuple):
    """Each adds left * d * (right @ [x; u]) to [x+; y], with |d| at most its `reach`."""

    left: np.ndarray  # (states and measurements, directions)
    right: np.ndarray  # (directions, columns)
    reach: np.ndarray


def may_correlate(model: Model) -> bool:
    if not isinstance(model, LinearModel):
        return False
    counts = [len(shared_parameters(model, rows)) for rows in parts(model)]
    return 0 < max(counts) <= MOST_PARAMETERS


def parts(model: LinearModel) -> tuple[range, range]:
    """The rows of [A, B], and those of C."""
    n, _, p = model.shape
    return range(n), range(n, n + p)


def shared_parameters(model: LinearModel, rows: range) -> list[int]:
    """Those that are uncertain, and in these rows."""
    entries = np.flatnonzero(np.isin(model.positions[:, 0], rows)).tolist()
    uses = [model.formulas.needed([index]) for index in entries]
    return [
        k
        for k, parameter in enumerate(model.parameters)
        if parameter.low < parameter.high and any(k in used for used in uses)
    ]


def slopes(
    model: LinearModel, factors: Interval, shared: list[int], rows: range, shape: tuple[int, ...]
) -> Interval:
    """d(these rows) / d(each shared parameter) over the cell, as matrices of this shape."""
    inputs = [factors[k] for k in range(len(model.parameters))]
    seeds = [point(np.equal(shared, k)) for k in range(len(inputs))]
    low, high = np.zeros((2, len(shared), *shape))
    found = model.formulas.bound(inputs, range(len(model.positions)), seeds)
    for (row, column), (_, slope) in zip(model.positions, found, strict=True):
        if row in rows and slope is not None:
            at = slice(None), row - rows.start, column
            low[at], high[at] = slope.low, slope.high
    return Interval(low, high)


def linearised(
    middle: Interval, slopes: Interval, reach: np.ndarray, period: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Directions]:
    """Centre, radius and rounding of the sampled matrix, and its directions.

    `middle` bounds X with the shared parameters at their middle. A discrete X has no `period`.
    """
    centre, moves = middle.centre * (period or 1), slopes.centre * (period or 1)
    rest = (middle.radius + np.tensordot(reach, slopes.radius, 1)) * (period or 1)
    whole, size = (rest + np.tensordot(reach, abs(moves), 1)) * (1 + _UNIT), len(centre)
    rest += _UNIT * whole
    rounding, errors = _UNIT * abs(centre), 0 * moves
    if period is not None:
        pair, link = np.kron(np.eye(2), centre), np.eye(2, k=1)
        first = transition(pair, [np.kron(link, rest)])
        second = transition(
            np.kron(np.eye(3), centre), [np.kron([[0, 1, 0], [0, 0, 1], [0, 0, 1]], whole)]
        )
        rest = sum((t.spreads[0] + t.rounding)[:size, -size:] for t in (first, second))
        centre, rounding = first.centre[:size, :size], first.rounding[:size, :size]
        derivatives = [transition(pair + np.kron(link, move), [0 * pair]) for move in moves]
        moves = np.array([t.centre[:size, size:] for t in derivatives])
        errors = np.array([t.rounding[:size, size:] for t in derivatives])
    left, right = (np.array(part) for part in zip(*map(_column_and_row, moves), strict=True))
    products = left[:, :, None] * right[:, None]
    remainder = abs(moves - products) + errors + _UNIT * abs(products)
    radius = (rest + np.tensordot(reach, remainder, 1)) * (1 + _UNIT)
    return centre, radius, rounding, Directions(left.T, right, reach)


def _column_and_row(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those through the first entry that is about the largest, so that rounding cannot choose."""
    at = np.argmax(abs(matrix) >= 0.77 * abs(matrix).max())
    row, column = np.unravel_index(at, matrix.shape)
    return matrix[:, column], matrix[row] / (matrix[row, column] or 1)
