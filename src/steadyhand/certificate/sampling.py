"""Bounds on the plant as the controller meets it: sampled, with the input held in between.

X = [[A, B, drift], [0, 0, 0]] lies within a radius of a centre, and may vary in time. Its
transition over one period is the sampled plant.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadyhand.certificate import correlated
from steadyhand.certificate.cells import Span, matrix_part
from steadyhand.certificate.proof import Members, Partition
from steadyhand.certificate.scope import Scope
from steadyhand.certificate.transition import transition
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges

_UNIT = 8 * np.spacing(1.0)  # several roundings


class Unbounded(NotCertified):
    """The model's Jacobian has no finite bounds in the scope."""


class Late(NamedTuple):
    """A command that may still act after its successor was given, for a share f of the period.

    With u_j given j periods ago, the input is as if it were u_j + f (u_j+1 - u_j) throughout, but
    for a remainder in the next state that is u_j+1 - u_j times a vector. That is within `radius` of
    `centre` plus `slope` times the distance of f from its middle.
    """

    input: int  # within the block
    age: int  # j
    least: float  # f
    most: float
    centre: np.ndarray
    slope: np.ndarray
    radius: np.ndarray


class Sampled(NamedTuple):
    """[[A, B, E, drift], [C, 0, 0, offset]] over a period, within radius + rounding of centre."""

    centre: np.ndarray
    radius: np.ndarray
    rounding: np.ndarray
    delay: np.ndarray  # the least whole periods, of each input
    late: Sequence[Late] = ()
    directions: correlated.Directions | None = None  # these come on top of the radius


def enclose(
    plant: Plant, members: Members, span: Span, scope: Scope, together: bool = False
) -> Sampled:
    """One block, were it cut off from the others. A linear plant's entries may move `together`."""
    n, bounds = (
        len(members.states),
        _bounds(plant, *matrix_part(plant, members), span.factors, scope),
    )
    if plant.disturbances is not None:
        bounds = _with_disturbances(bounds, plant.disturbances.bounds(span.factors))
    centre, radius, rounding = bounds.centre, bounds.radius, np.spacing(1.0) * bounds.magnitude
    rates = _square(centre[:n]) * plant.dt, _square(radius[:n]) * plant.dt
    whole = centre, radius, rounding
    shared = (
        together
        and isinstance(plant.model, LinearModel)
        and correlated.shared_parameters(plant.model, range(n))
    )
    if not plant.discrete and not shared:  # with shared parameters, `_correlate` samples these rows
        found = transition(rates[0], [rates[1]])
        for matrix, part in zip(
            whole, (found.centre, found.spreads[0], found.rounding), strict=True
        ):
            matrix[:n] = part[:n]
    directions = _correlate(plant, members, span, scope, bounds, whole) if together else None
    jitter = 0 if plant.jitter is None else plant.jitter[members.inputs]
    low, high = np.maximum(span.delay.low - jitter, 0), span.delay.high + jitter
    remainder, late = functools.cache(functools.partial(_remainder, *rates)), []
    for i, (least, most) in enumerate(zip(low, high, strict=True)):
        for age in range(int(least), math.ceil(most)):
            shares = max(least - age, 0.0), min(most - age, 1.0)
            ball = np.zeros((3, n)) if plant.whole_delays else remainder(*shares)[:, :n, n + i]
            late.append(Late(i, age, *shares, *ball))
    # A radius that is mere rounding needs no multiplier.
    faint = radius <= rounding
    return Sampled(
        centre, radius * ~faint, rounding + radius * faint, low.astype(int), late, directions
    )


def _correlate(
    plant: Plant,
    members: Members,
    span: Span,
    scope: Scope,
    bounds: Interval,
    whole: Sequence[np.ndarray],
) -> correlated.Directions:
    """Takes the parameters out of the centre, radius and rounding in `whole`, as directions."""
    model, factors, found = plant.model, span.factors, []
    assert isinstance(model, LinearModel)
    for rows in correlated.parts(model):
        if not (shared := correlated.shared_parameters(model, rows)):
            continue
        middle = functools.reduce(
            lambda s, k: s.narrowed(k, *[factors.centre[k]] * 2), shared, span
        )
        fixed = _bounds(plant, *matrix_part(plant, members), middle.factors, scope)
        ends, own = np.array([bounds.low[rows], bounds.high[rows]]), slice(fixed.low.shape[1] - 1)
        ends[..., own] = fixed.low[rows, own], fixed.high[rows, own]
        sampled = rows.start == 0 and not plant.discrete
        ends = np.array([_square(end) for end in ends]) if sampled else ends
        *parts, (left, right, reach) = correlated.linearised(
            Interval(*ends),
            correlated.slopes(model, factors, shared, rows, ends.shape[1:]),
            factors.radius[shared] * (1 + _UNIT),
            plant.dt if sampled else None,
        )
        for matrix, part in zip(whole, parts, strict=True):
            matrix[rows] = part[: len(rows)]
        around = (rows.start, len(bounds.low) - rows.stop), (0, 0)
        found.append((np.pad(left[: len(rows)], around).T, right, reach))
    left, right, reach = map(np.concatenate, zip(*found, strict=True))
    return correlated.Directions(left.T, right, reach)


def _remainder(centre: np.ndarray, radius: np.ndarray, least: float, most: float) -> np.ndarray:
    """Centre, slope and radius of G(f) - f G(1), with G(f) an input's effect until the time f.

    The period is cut at `least` and at `most`. In the middle part G is linear in f but for that
    part's `switching`, so the rest lies between its values at the two cuts.
    """
    parts = [transition(centre * h, [radius * h], 3) for h in (least, most - least, 1 - most)]
    first, middle, last = (np.array([t.centre, t.rounding + t.spreads[0]]) for t in parts)
    # Zero rows in the product keep a part's own input from passing on to the next part.
    states = (abs(centre) + radius).any(axis=1)[:, None]

    def after(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        (a, a_error), (b, b_error) = later, earlier * states
        error = abs(a) @ b_error + a_error @ (abs(b) + b_error) + _UNIT * len(a) * abs(a) @ abs(b)
        return np.array([a @ b, error * (1 + _UNIT * len(a))])

    effects = np.array([after(last, after(middle, first)), after(last, middle), last])
    weights = np.array([[1 - least, -least, -least], [1 - most, 1 - most, -most]])
    ends = np.tensordot(weights, effects[:, 0], 1)
    errors = np.tensordot(abs(weights), effects[:, 1] + _UNIT * abs(effects[:, 0]), 1)
    between = abs(last).sum(axis=0) @ (parts[1].switching * states)
    slope = (ends[1] - ends[0]) / (most - least) if most > least else 0 * ends[0]
    spread = errors.max(axis=0) + between + _UNIT * abs(ends).sum(axis=0)
    return np.array([ends.mean(axis=0), slope, spread * (1 + _UNIT * len(spread))])


def _with_disturbances(bounds: Interval, entry: Interval) -> Interval:
    if not np.isfinite(entry.magnitude).all():
        raise NotCertified("E: a formula is undefined somewhere in its parameters' ranges")
    below = (0, len(bounds.low) - len(entry.low)), (0, 0)
    pairs = (bounds.low, entry.low), (bounds.high, entry.high)
    return Interval(
        *(np.hstack([own[:, :-1], np.pad(new, below), own[:, -1:]]) for own, new in pairs)
    )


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
    """Maps bounds on (state, input, 1) at a sample to bounds on the state until the next.

    Its last rows bound the outputs, if the plant limits them.
    """
    (n, m, p), window = plant.model.shape, scope.window(plant)
    result = np.eye(n + p, n + m + 1) * (np.arange(n + p) < n)[:, None]
    boxed = window is not None and np.isfinite(window.magnitude[:n]).any()
    if not (scope.anchored and (boxed or plant.has_output_limits)):
        return result
    bounds, pushed = _whole(plant, ranges(plant.factors), scope), _outside(plant)
    if not plant.discrete:
        centre, radius = (_square(part[:n]) * plant.dt for part in (bounds.centre, bounds.radius))
        peak = transition(centre, [radius]).peak[:n]
        result[:n] = np.column_stack([peak[:, : n + m], peak[:, n + m :] @ pushed])
    result[n:] = bounds.magnitude[n:, :n] @ result[:n]
    result[n:, -1] += bounds.magnitude[n:, -1]
    return result


class Motion(NamedTuple):
    """Within a period, d = x - x_k obeys d' = J d + f(x_k, u), with J inside the `bounds`."""

    bounds: Interval  # [[A, B, E, drift], [C, 0, 0, offset]], as rates of change
    peak: np.ndarray  # bounds the transition of J, to any time in the period
    gain: np.ndarray  # from bounds on f(x_k, u) to those on d

    def creep(
        self, plant: Plant, sizes: np.ndarray, jumps: np.ndarray, rates: Interval
    ) -> np.ndarray:
        """How far the states and the outputs can be outside the range of their samples.

        `sizes` bound the state and the period's mean input, and `jumps` the input's distance from
        that mean. `rates` holds the middle of [A, B] times the two. Under the mean input
        x'' = J x', and x is within dt^2 |x''| / 8 of its chord.
        """
        n, known, whole = len(self.gain), len(sizes), self.bounds.magnitude
        rate = rates.magnitude + self.bounds.radius[:n, :known] @ sizes
        rate += whole[:n, known:] @ _outside(plant)
        jumped = self.gain @ whole[:n, n:known] @ jumps
        moved = self.gain @ rate + jumped
        bowed = plant.dt**2 / 8 * whole[:n, :n] @ self.peak @ rate + 2 * jumped
        outputs = whole[n:, :n] @ moved
        if isinstance(plant.model, LinearModel):
            outputs = np.minimum(outputs, whole[n:, :n] @ bowed)
        return np.append(np.minimum(moved, bowed), outputs)


def motion(plant: Plant, span: Span, scope: Scope) -> Motion:
    n, bounds = plant.model.shape[0], _whole(plant, span.factors, scope)
    centre = _square(np.hstack([bounds.centre[:n, :n], np.zeros((n, n))]))
    radius = _square(np.hstack([bounds.radius[:n, :n], np.eye(n)]))
    peak = transition(centre * plant.dt, [radius * plant.dt]).peak[:n]
    return Motion(bounds, *np.hsplit(peak, 2))


def _whole(plant: Plant, factors: Interval, scope: Scope) -> Interval:
    bounds, given = _bounds(plant, *plant.everything, factors, scope), plant.disturbances
    return bounds if given is None else _with_disturbances(bounds, given.bounds(factors))


def _outside(plant: Plant) -> np.ndarray:
    """Bounds on what multiplies E and the drift."""
    return np.append([] if plant.disturbances is None else plant.disturbances.bound, 1.0)


def _bounds(
    plant: Plant, rows: np.ndarray, columns: np.ndarray, factors: Interval, scope: Scope
) -> Interval:
    bounds = plant.model.bounds(rows, columns, factors, scope.window(plant))
    if not np.isfinite(bounds.magnitude).all():
        raise Unbounded(
            "Jacobian: the model's slopes are unbounded or undefined somewhere on its states, "
            "inputs and parameters; give state_min and state_max, or u_min and u_max"
        )
    if not scope.has_region:  # two runs of one plant drift alike
        bounds.low[:, -1] = bounds.high[:, -1] = 0
    return bounds


def _square(rows: np.ndarray) -> np.ndarray:
    return np.vstack([rows, np.zeros((rows.shape[1] - len(rows), rows.shape[1]))])
