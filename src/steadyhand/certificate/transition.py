"""The transition matrix of x' = X(t) x over unit time, enclosed with its rounding.

X(t) is a centre plus layers of uncertainty, X(t) = Xc + sum_k D_k(t) with |D_k| <= R_k entry by
entry. The time is halved until a Taylor series is exact to rounding. Over that short time h, with
M the centre with absolute values off its diagonal, layer k adds at most

    E_k = exp((M + R_1 + ... + R_k) h) - exp((M + R_1 + ... + R_k-1) h).

Then the time is doubled. If A_k bounds the transition without layer k and those after it,

    E_k(2 h) = A_k E_k + E_k A_k + E_k^2.

This is Duhamel's formula around the true exp(Xc t), so a fast, damped oscillation costs little,
and a layer of zeros adds nothing. Rounding is layer 0. The centre is kept as exp(Xc h) - I, so
that a slow mode beside a fast one loses no digits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from steadyhand.errors import NotCertified

_NORM, _TERMS = 1 / 8, 24  # of the Taylor series
_TRUNCATION = 1e-46  # over 8^-25 / 25! times 2, and over any underflow
_LARGE = 500  # from this many rows on, a sparse matrix is worth treating as one
_NEGLIGIBLE = 1e-40  # a sparse matrix drops entries below this
Matrix = Any  # dense or sparse


class Transition(NamedTuple):
    """Entry by entry, the transition is within `rounding` plus all `spreads` of `centre`."""

    centre: np.ndarray
    rounding: np.ndarray
    spreads: list[np.ndarray]  # one for each layer
    # These two are infinite for a large sparse matrix.
    peak: np.ndarray  # bounds the transition to any time from 0 to 1
    # In the column of a held input: a bound on what that input does if it acts only until the time
    # g, less g times what it does if it acts throughout, for any g.
    switching: np.ndarray


@np.errstate(all="ignore")
def transition(centre: np.ndarray, radii: Sequence[np.ndarray], halvings: int = 0) -> Transition:
    """More `halvings` than the series needs make `switching` tighter."""
    from scipy.linalg import matrix_balance  # slow to import, and discrete plants need none

    # Balancing by powers of two is exact, and keeps units from costing accuracy.
    scale = matrix_balance(abs(centre) + sum(radii), permute=False, separate=True)[1][0]
    centre, *layers = (matrix / scale[:, None] * scale for matrix in (centre, *radii))
    norm = (abs(centre) + sum(layers)).sum(axis=1).max()
    halvings += int(np.ceil(np.log2(np.clip(norm, _NORM, 1e300) / _NORM)))
    growth = (metzler(centre) + sum(layers)).sum(axis=1).max()  # the logarithmic norm
    short = [matrix / 2.0**halvings for matrix in (centre, *layers)]
    if len(centre) >= _LARGE and growth < 12 and halvings <= 16:
        found = _sparse(short, halvings, growth)
    else:
        found = _doubled(short, halvings, np.eye(len(centre)), lambda matrix: matrix, _TRUNCATION)
    change, rounding, *spreads, peak, switching = (
        matrix * scale[:, None] / scale for matrix in found
    )
    result = change + np.eye(len(change))
    if not np.isfinite(abs(result) + rounding + sum(spreads)).all():
        raise NotCertified("sampling: the plant's growth over one period cannot be bounded")
    return Transition(result, rounding + np.spacing(1.0) * abs(result), spreads, peak, switching)


def metzler(matrix: Matrix) -> Matrix:
    """Absolute values off the diagonal."""
    return abs(matrix) + np.diag(matrix.diagonal() - abs(matrix.diagonal()))


def _doubled(
    short: list[Matrix], halvings: int, one: Matrix, tidy: Callable[[Matrix], Matrix], floor: float
) -> list[Matrix]:
    """exp(Xc) - I, the rounding, each layer's spread, the peak and the switching's bound."""
    centre, *layers = short
    unit = (one.shape[0] + 4) * np.spacing(1.0)  # twice the relative rounding of a product
    diagonal = one * centre
    majorant, change = abs(centre - diagonal) + diagonal, _series(centre, one, tidy)
    # Term k of the series passes through k products, and sum k |X|^k / k! = |X| exp|X|.
    errors = [unit * tidy(abs(centre) @ (one + _series(abs(centre), one, tidy)))]
    for layer in layers:
        errors.append(_series_difference(majorant, layer, one, tidy) * (1 + 2 * _TERMS * unit))
        majorant = majorant + layer
    if floor:
        errors = [errors[0] + floor, *(error + floor * error.any() for error in errors[1:])]
    peak = switching = one
    if floor:
        rising, largest = (majorant + abs(majorant)) / 2, abs(centre) + sum(layers)
        peak = (one + _series(rising, one, tidy)) * (1 + 2 * _TERMS * unit)
        switching = _series(largest, one, tidy) * (1 + 2 * _TERMS * unit) + floor - abs(centre)
    for _ in range(halvings):
        size, bound, doubled = abs(change), abs(one + change), []
        for error in errors:
            doubled.append(tidy(bound @ error + error @ (bound + error)) * (1 + 2 * unit))
            bound = bound + error
        doubled[0] = doubled[0] + unit * tidy(size @ size + size)
        square = change @ change
        if floor:
            peak = np.maximum(peak, bound @ (peak + floor) * (1 + 2 * unit))
            # A switch in either half leaves up to half of what the two halves differ by.
            wrong = sum(errors) + unit * size
            halves = abs(square) + size @ wrong + wrong @ (size + wrong) + 2 * sum(errors)
            switching = (halves / 2 + np.maximum(switching, bound @ switching)) * (1 + 2 * unit)
        change, errors = tidy(2 * change + square), doubled
    return [change, *errors, peak, switching]


def _series(x: Matrix, one: Matrix, tidy: Callable[[Matrix], Matrix]) -> Matrix:
    """exp(X) - I."""
    total = 0 * one
    for order in range(_TERMS, 0, -1):
        total = tidy(x @ (one + total) / order)
    return total


def _series_difference(
    m: Matrix, r: Matrix, one: Matrix, tidy: Callable[[Matrix], Matrix]
) -> Matrix:
    """exp(M + R) - exp(M), free of cancellation."""
    plain, difference, both = one, 0 * one, m + r
    for order in range(_TERMS, 0, -1):
        difference = tidy((both @ difference + r @ plain) / order)
        plain = tidy(one + m @ plain / order)
    return abs(difference)


def _sparse(short: list[np.ndarray], halvings: int, growth: float) -> list[np.ndarray]:
    """The same with faint entries dropped, or a ring would fill up and take cubic time."""
    from scipy.sparse import csr_array, eye_array

    def pruned(array: Matrix) -> Matrix:
        array.data[abs(array.data) < _NEGLIGIBLE] = 0
        array.eliminate_zeros()
        return array

    size = len(short[0])
    found = _doubled([*map(csr_array, short)], halvings, eye_array(size, format="csr"), pruned, 0)
    # Each of under 200 prunings drops at most this from a row, and doubling magnifies that.
    dropped = 200 * size * _NEGLIGIBLE * 2.0**halvings * np.exp(2 * max(growth, 0))
    change, *errors = (matrix.toarray() for matrix in found[:-2])
    return [change, *(error + dropped for error in errors), *[np.full((size, size), np.inf)] * 2]
