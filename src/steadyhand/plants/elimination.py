"""Linear systems of symbols, by elimination in a fixed order: arithmetic that can be bounded.

Where a pivot is zero the result is undefined, and so are its bounds. Everywhere else it is the
exact solution, so the order can cost a proof but cannot make a false one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants.recording import Samples
from steadyhand.plants.symbol import Symbol, operand
from steadyhand.plants.tape import is_slots

MAX_ROWS = 16
_NEGLIGIBLE = 1e-8  # a pivot, against the largest entry of its column


def solve(samples: Samples, matrix: Any, right: Any) -> Symbol:
    """X in `matrix` X = `right`."""
    factors, _, order = lu(samples, matrix)
    halfway = substitute(samples, factors, right[order], lower=True, unit=True)
    return substitute(samples, factors, halfway, lower=False, unit=False)


def lu(samples: Samples, matrix: Any) -> tuple[Symbol, np.ndarray, np.ndarray]:
    """L U = matrix[order], as LAPACK has it: both factors in one, the swaps, and the order."""
    rows, swaps, order = _square(matrix), [], np.arange(len(matrix))
    for k in range(len(rows)):
        swaps.append(best := k + _pivot(samples.of([row[k] for row in rows[k:]])))
        rows[k], rows[best], order[[k, best]] = rows[best], rows[k], order[[best, k]]
        for row in rows[k + 1 :]:
            row[k] = _over(row[k], rows[k][k])
            row[k + 1 :] = _less(row[k + 1 :], row[k], rows[k][k + 1 :])
    return samples.array(rows), np.array(swaps), order


def cholesky(samples: Samples, matrix: Any) -> Symbol:
    """L in L L' = `matrix`, from its lower triangle."""
    columns: list[list[Any]] = []
    for k, column in enumerate(_square(matrix.T)):
        for earlier in columns:
            column[k:] = _less(column[k:], earlier[k], earlier[k:])
        root = np.sqrt(column[k])
        columns.append([*[0.0] * k, root, *(_over(entry, root) for entry in column[k + 1 :])])
    return samples.array(columns).T


def substitute(samples: Samples, matrix: Any, right: Any, lower: bool, unit: bool) -> Symbol:
    """X in T X = `right`, for T a triangle of `matrix`, with ones on its diagonal if `unit`."""
    triangle, rows = _square(matrix), _entries(right)
    order = list(range(len(rows)))[:: 1 if lower else -1]
    for done, i in enumerate(order):
        for j in order[:done]:
            rows[i] = _less(rows[i], triangle[i][j], rows[j])
        if not unit:
            rows[i] = [_over(entry, triangle[i][i]) for entry in rows[i]]
    return samples.array(rows)


def _pivot(column: np.ndarray) -> int:
    """The first row whose entry keeps its sign at every sample, or else the first that is not zero.

    So a mass matrix keeps its diagonal, where the largest entry might pass through zero.
    """
    at_point = column[:, :1]
    usable = abs(at_point[:, 0]) > _NEGLIGIBLE * abs(at_point).max()
    if not usable.any():
        raise InputError("the model solves with a matrix that is singular at its operating point")
    return int(np.argmax(usable * (2 - (column * at_point <= 0).any(axis=1))))


def _square(matrix: Any) -> list[list[Any]]:
    if matrix.shape != (len(matrix),) * 2 or len(matrix) > MAX_ROWS:
        raise InputError(
            f"the model may solve with one square matrix at a time, of up to {MAX_ROWS} rows, "
            f"not with an array of shape {matrix.shape}"
        )
    return _entries(matrix)


def _entries(matrix: Any) -> list[list[Any]]:
    """Constants come as numbers, so that zeros cost nothing and hide no structure."""

    def plain(entry: Any) -> Any:
        value = entry.tape.folded(operand(entry)) if isinstance(entry, Symbol) else operand(entry)
        return entry if is_slots(value) else np.float64(value)

    return [[plain(entry) for entry in row] for row in matrix]


def _is_zero(entry: Any) -> bool:
    return not isinstance(entry, Symbol) and entry == 0


def _over(entry: Any, pivot: Any) -> Any:
    return entry if _is_zero(entry) else entry / pivot


def _less(row: list[Any], factor: Any, other: list[Any]) -> list[Any]:
    pairs = zip(row, other, strict=True)
    return [a if _is_zero(factor) or _is_zero(b) else a - factor * b for a, b in pairs]
