"""Bounds on the plant as the controller meets it: sampled, with the input held in between.

For X = [[A, B, drift], [0, 0, 0]] within R of a centre Xc, even varying in time, one period's
transition differs from exp(Xc T) by at most exp((Xc+ + R) T) - exp(Xc+ T), entry by entry. Xc+
is Xc with absolute values off the diagonal.
"""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.cells import Span, matrix_part
from steadyhand.certificate.proof import Members, Partition, Region
from steadyhand.errors import NotCertified
from steadyhand.plants.exponential import exponential
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import Window
from steadyhand.plants.plant import Plant, ranges


def window(plant: Plant, region: Region | None) -> Window | None:
    """The states and inputs over which the Jacobian must be bounded. None is all of them."""
    if region is not None:
        return Window(region.state, region.input)
    if not plant.limited.any():
        return None
    reach = np.maximum(plant.u_max - plant.u_point, plant.u_point - plant.u_min) + plant.load
    return Window(np.full(plant.model.shape[0], np.inf), reach)


def enclose(
    plant: Plant, members: Members, span: Span, region: Region | None
) -> tuple[np.ndarray, np.ndarray]:
    """Centre and radius of one block's sampled matrix, were it cut off from the others."""
    bounds = _bounds(plant, *matrix_part(plant, members), span.factors, region)
    centre, radius = bounds.centre, bounds.radius
    if not plant.discrete:
        n, size = len(members.states), centre.shape[1]
        middle, spread = _square(centre[:n]) * plant.dt, _square(radius[:n]) * plant.dt
        positive = _off_diagonal_absolute(middle)
        # This corner is the difference of the two exponentials, free of cancellation.
        pair = np.block([[positive + spread, spread], [np.zeros_like(spread), positive]])
        centre[:n], radius[:n] = exponential(middle)[:n], abs(exponential(pair)[:n, size:])
    return centre, radius


def between_blocks(plant: Plant, partition: Partition, region: Region | None) -> np.ndarray:
    """A bound on all that `enclose` leaves out, in the shape of the model's whole matrix.

    Inside a block it holds what leaves the block and returns within one period.
    """
    n, m, p = plant.model.shape
    if partition.count == 1:
        return np.zeros((n + p, n + m + 1))
    bounds = _bounds(plant, *plant.everything, ranges(plant.factors), region)
    rows = np.append(partition.states, partition.measurements)
    columns = np.append(partition.states, partition.inputs)
    own = np.column_stack([rows[:, None] == columns, np.ones(n + p, bool)])
    result = np.where(own, 0.0, bounds.magnitude)
    if not plant.discrete:
        largest = _majorant(bounds, n) * plant.dt
        apart = largest * _square(own[:n])
        upstream = _upstream(result, rows, columns)[np.ix_(partition.states, columns)]
        # Rounding may neither hide a faint coupling, nor invent one that closes a cascade.
        result[:n] = abs(exponential(largest) - exponential(apart))[:n] + 1e-15
        result[:n, :-1] *= upstream
        result[:n, -1] *= region is not None
    return result


def _upstream(couplings: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Entry (i, j) is whether block j is block i or can affect it."""
    reach = np.eye(rows.max() + 1, dtype=np.float32)
    effects, causes = np.nonzero(couplings[:, :-1])
    reach[rows[effects], columns[causes]] = 1
    for _ in range(len(reach).bit_length()):
        reach = np.minimum(reach @ reach, 1)
    return reach > 0


def between_samples(plant: Plant, region: Region) -> np.ndarray:
    """Maps bounds on (state, input, 1) at a sample to a bound on the state until the next."""
    n, m, _ = plant.model.shape
    if plant.discrete or np.isinf(region.state).all():
        return np.eye(n, n + m + 1)
    bounds = _bounds(plant, *plant.everything, ranges(plant.factors), region)
    return exponential(np.maximum(_majorant(bounds, n), 0) * plant.dt)[:n]


def _bounds(
    plant: Plant, rows: np.ndarray, columns: np.ndarray, factors: Interval, region: Region | None
) -> Interval:
    bounds = plant.model.bounds(rows, columns, factors, window(plant, region))
    if not np.isfinite(bounds.magnitude).all():
        raise NotCertified(
            "Jacobian: the model's slopes are unbounded or undefined somewhere on its states, "
            "inputs and parameters; give state_min and state_max, or u_min and u_max"
        )
    if region is None:  # two runs of one plant drift alike
        bounds.low[:, -1] = bounds.high[:, -1] = 0
    return bounds


def _majorant(bounds: Interval, n: int) -> np.ndarray:
    result = _square(bounds.magnitude[:n])
    result[range(n), range(n)] = bounds.high.diagonal()[:n]
    return result


def _square(rows: np.ndarray) -> np.ndarray:
    return np.vstack([rows, np.zeros((rows.shape[1] - len(rows), rows.shape[1]))])


def _off_diagonal_absolute(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.eye(len(matrix), dtype=bool), matrix, abs(matrix))
