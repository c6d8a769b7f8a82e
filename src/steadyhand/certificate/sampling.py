"""Bounds on the plant as the controller meets it: sampled, with the input held in between.

X = [[A, B, drift], [0, 0, 0]] lies within a radius of a centre, and may vary in time. Its
transition over one period is the sampled plant.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.cells import Span, matrix_part
from steadyhand.certificate.proof import Members, Partition
from steadyhand.certificate.scope import Scope
from steadyhand.certificate.transition import transition
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant, ranges


class Sampled(NamedTuple):
    """[[A, B, drift], [C, 0, offset]] over one period: within radius + rounding of the centre."""

    centre: np.ndarray
    radius: np.ndarray
    rounding: np.ndarray


def enclose(plant: Plant, members: Members, span: Span, scope: Scope) -> Sampled:
    """One block, were it cut off from the others."""
    bounds = _bounds(plant, *matrix_part(plant, members), span.factors, scope)
    centre, radius = bounds.centre, bounds.radius
    rounding = np.spacing(1.0) * bounds.magnitude
    if not plant.discrete:
        n = len(members.states)
        found = transition(_square(centre[:n]) * plant.dt, [_square(radius[:n]) * plant.dt])
        centre[:n], radius[:n], rounding[:n] = (
            found.centre[:n],
            found.spreads[0][:n],
            found.rounding[:n],
        )
    # A radius that is mere rounding needs no multiplier.
    faint = radius <= rounding
    return Sampled(centre, radius * ~faint, rounding + radius * faint)


def between_blocks(plant: Plant, partition: Partition, scope: Scope) -> np.ndarray:
    """A bound on all that `enclose` leaves out, in the shape of the model's whole matrix.

    Inside a block it holds what leaves the block and returns within one period.
    """
    n, m, p = plant.model.shape
    if partition.count == 1:
        return np.zeros((n + p, n + m + 1))
    bounds = _bounds(plant, *plant.everything, ranges(plant.factors), scope)
    rows = np.append(partition.states, partition.measurements)
    columns = np.append(partition.states, partition.inputs)
    own = np.column_stack([rows[:, None] == columns, np.ones(n + p, bool)])
    result = np.where(own, 0.0, bounds.magnitude)
    if not plant.discrete:
        parts = bounds.centre * own, bounds.radius * own, result
        centre, *layers = (_square(part[:n]) * plant.dt for part in parts)
        upstream = _upstream(result, rows, columns)[np.ix_(partition.states, columns)]
        result[:n] = transition(centre, layers).spreads[1][:n]
        # The bound on truncation must not invent a coupling that closes a cascade.
        result[:n, :-1] *= upstream
        result[:n, -1] *= scope.anchored
    return result


def _upstream(couplings: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Entry (i, j) is whether block j is block i or can affect it."""
    reach = np.eye(rows.max() + 1, dtype=np.float32)
    effects, causes = np.nonzero(couplings[:, :-1])
    reach[rows[effects], columns[causes]] = 1
    for _ in range(len(reach).bit_length()):
        reach = np.minimum(reach @ reach, 1)
    return reach > 0


def between_samples(plant: Plant, scope: Scope) -> np.ndarray:
    """Maps bounds on (state, input, 1) at a sample to a bound on the state until the next."""
    n, m, _ = plant.model.shape
    window = scope.window(plant)
    if plant.discrete or window is None or np.isinf(window.state).all():
        return np.eye(n, n + m + 1)
    bounds = _bounds(plant, *plant.everything, ranges(plant.factors), scope)
    centre, radius = (_square(part[:n]) * plant.dt for part in (bounds.centre, bounds.radius))
    return transition(centre, [radius]).peak[:n]


def _bounds(
    plant: Plant, rows: np.ndarray, columns: np.ndarray, factors: Interval, scope: Scope
) -> Interval:
    bounds = plant.model.bounds(rows, columns, factors, scope.window(plant))
    if not np.isfinite(bounds.magnitude).all():
        raise NotCertified(
            "Jacobian: the model's slopes are unbounded or undefined somewhere on its states, "
            "inputs and parameters; give state_min and state_max, or u_min and u_max"
        )
    if not scope.anchored:  # two runs of one plant drift alike
        bounds.low[:, -1] = bounds.high[:, -1] = 0
    return bounds


def _square(rows: np.ndarray) -> np.ndarray:
    return np.vstack([rows, np.zeros((rows.shape[1] - len(rows), rows.shape[1]))])
