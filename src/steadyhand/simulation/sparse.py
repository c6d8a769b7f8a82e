"""A large linear plant, kept as the entries of [[A, B], [C, 0]] that are not always zero.

Its sampled matrix is dense, so it is never formed. With f = A x + B u, a time h moves the state by

    h (f + h A f / 2! + (h A)^2 f / 3! + ...),

and the series is cut where the rest is below the rounding of float32.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from steadyhand.errors import InputError
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant

LEAST_STATES = 65  # with fewer, a dense matrix is quick enough, and quicker to compile
MOST_DENSE_STATES = 400  # a dense matrix for each episode then takes about 4 GB
MOST_PRODUCTS = 1_000_000  # of two numbers, in one period of a larger plant
ROUNDING = 2.0**-24
# Of |A| h. Past the most, the terms cancel and cost digits. A chain of integrators has no rate of
# its own, and the least gives it enough terms.
LEAST_ANGLE, MOST_ANGLE = 1 / 8, 3.0
CORNERS, POWER = 32, 128  # in the estimate of that rate


class Entries(NamedTuple):
    """Where the entries of one of A, B and C stand in it."""

    rows: np.ndarray
    columns: np.ndarray


class Series(NamedTuple):
    substeps: int
    terms: int  # in each; a discrete plant has none


class SparsePlant:
    """An episode's values are those of A, then of B, then of C."""

    def __init__(self, plant: Plant, span: Interval) -> None:
        model = plant.model
        assert isinstance(model, LinearModel)
        self.plant, self.model, n = plant, model, model.states
        uncertain, formulas = (
            np.flatnonzero(model.error),
            np.ravel_multi_index(tuple(model.positions.T), model.nominal.shape),
        )
        flat = np.unique(np.concatenate([np.flatnonzero(model.nominal), uncertain, formulas]))
        rows, columns = np.divmod(flat, model.nominal.shape[1])
        part = (columns >= n) + 2 * (rows >= n)
        order = np.argsort(part, kind="stable")
        self.rows, self.columns, place = rows[order], columns[order], np.argsort(order)
        self._uncertain, self._formulas = (
            place[flat.searchsorted(x)] for x in (uncertain, formulas)
        )
        self.entries = tuple(
            Entries(rows[part == k] - n * (k == 2), columns[part == k] - n * (k == 1))
            for k in range(3)
        )
        self._rate = self._largest_rate(span)

    def values(self, factors: np.ndarray) -> np.ndarray:
        """For each row of values of all the factors."""
        model, named = self.model, len(self.model.parameters)
        values = np.tile(model.nominal[self.rows, self.columns], (len(factors), 1))
        values[:, self._uncertain] += factors[:, named:]
        found = model.formulas.evaluate(np, list(factors[:, :named].T))
        for index, value in zip(self._formulas, found, strict=True):
            values[:, index] += value
        return values

    def series(self, periods: int) -> Series:
        """For a step of so many periods."""
        if self.plant.discrete:
            return Series(periods, 0)
        whole = max(self._rate * self.plant.dt * periods, LEAST_ANGLE)
        angle = whole / (substeps := math.ceil(whole / MOST_ANGLE))
        enough = (k for k in itertools.count(1) if angle**k / math.factorial(k + 1) < ROUNDING)
        return Series(substeps, next(enough))

    def products(self, periods: int) -> int:
        """Of two numbers, in a step."""
        (substeps, terms), (a, b, c) = self.series(periods), (len(x.rows) for x in self.entries)
        return substeps * max(terms, 1) * a + b + c

    @property
    def is_quicker(self) -> bool:
        """Than a dense matrix for each episode. A stiff plant needs many terms."""
        n, m, p = self.model.shape
        return self.products(1) < n * (n + m + p)

    def _largest_rate(self, span: Interval) -> float:
        """The spectral radius of |A|, as |A^k|^(1/k), which comes to ignore the states' units."""
        shares = np.random.default_rng(0).integers(2, size=(CORNERS, len(span.low)))
        (rows, columns), n = self.entries[0], self.model.states
        with np.errstate(all="ignore"):
            values = self.values(np.where(shares, span.low, span.high))[:, : len(rows)]
        largest = np.nan_to_num(abs(values), posinf=0).max(axis=0)
        a, vector, rate = csr_array((largest, (rows, columns)), shape=(n, n)), np.ones(n), 1.0
        for _ in range(POWER):
            vector = a @ vector
            growth = max(vector.max(), 1e-300)
            vector, rate = vector / growth, rate * growth ** (1 / POWER)
        return rate


def sparse_plant(plant: Plant, span: Interval) -> SparsePlant | None:
    """None if the plant is simulated in another way. `span` holds the factors of every episode."""
    linear = isinstance(plant.model, LinearModel) and plant.disturbances is None
    if not (linear and plant.model.shape[0] >= LEAST_STATES):
        return None
    found = SparsePlant(plant, span)
    return found if found.is_quicker or plant.model.shape[0] > MOST_DENSE_STATES else None


def require_trainable(found: SparsePlant | None) -> None:
    if found and (products := found.products(1)) > MOST_PRODUCTS:
        substeps, terms = found.series(1)
        raise InputError(
            f"training is limited to {MOST_PRODUCTS:,} products in a period of a plant with over "
            f"{MOST_DENSE_STATES} states, and this one takes {products:,}: "
            f"{max(substeps * terms, 1):,} for each of the {len(found.entries[0].rows):,} entries "
            "of A. Leave out weak couplings, and modes far quicker than dt. certify takes it"
        )
