"""The two kinds of dynamics, each able to bound its own Jacobian.

Both bound the same matrix, in deviations from the operating point, with n states, m inputs and
p measurements. Its last column is what is left at the operating point itself:

    [ A  B  drift  ]    n rows: x' (or the next x, for a discrete model)
    [ C  0  offset ]    p rows: y
"""

from __future__ import annotations

import msgspec
import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants.graph import Graph
from steadyhand.plants.intervals import Interval, around, point

MAX_NONLINEAR_STATES = 16
MAX_BLOCK_STATES, MAX_BLOCK_INPUTS = 64, 12  # of one coupled group
# A nonlinear model's box is cut into about this many pieces, whose bounds are joined.
_PIECES = 512
_LONG_GRAPH = 60


class Parameter(msgspec.Struct, frozen=True):
    """A number that is unknown within a range, but constant."""

    name: str
    low: float
    high: float


class LinearModel(msgspec.Struct, frozen=True, eq=False, tag="linear"):
    """[[A, B], [C, 0]] is `nominal`, plus `formulas` of the parameters, give or take `error`."""

    states: int
    nominal: np.ndarray
    error: np.ndarray
    parameters: tuple[Parameter, ...]
    formulas: Graph
    positions: np.ndarray  # (formulas, 2): the row and column of each

    def __post_init__(self) -> None:
        n, shape = self.states, self.nominal.shape
        if len(shape) != 2 or not 0 < n < min(shape) or self.error.shape != shape:
            raise InputError("the model's matrices do not fit each other")
        if not (np.isfinite(self.nominal).all() and np.isfinite(self.error).all()):
            raise InputError("the model holds a NaN or an infinity")
        if (self.error < 0).any() or self.nominal[n:, n:].any() or self.error[n:, n:].any():
            raise InputError("errors must not be negative, and the model must have no feedthrough")
        where = self.positions
        if (
            where.shape != (len(self.formulas.outputs), 2)
            or where.dtype.kind != "i"
            or self.formulas.inputs != len(self.parameters)
            or ((where < 0) | (where >= shape)).any()
            or (where >= n).all(axis=1).any()
            or len(np.unique(where, axis=0)) != len(where)
        ):
            raise InputError("the model's formulas do not fit its matrices")

    @property
    def shape(self) -> tuple[int, int, int]:
        """States, inputs and measurements."""
        rows, columns = self.nominal.shape
        return self.states, columns - self.states, rows - self.states

    def used_parameters(self) -> tuple[Parameter, ...]:
        """Those that some formula uses. A saved model may list others, which cover nothing."""
        return tuple(self.parameters[index] for index in self.formulas.used())

    def factors(self, rows: np.ndarray, columns: np.ndarray) -> list[Parameter]:
        """The constants on which this part of the matrix depends: parameters, then entries."""
        named = [self.parameters[index] for index in self._uses(rows, columns)[1]]
        error = self.error[np.ix_(rows, columns)]
        return named + [
            Parameter(self._entry(rows[i], columns[j]), -error[i, j], error[i, j])
            for i, j in np.argwhere(error)
        ]

    def bounds(
        self, rows: np.ndarray, columns: np.ndarray, factors: Interval, window: Interval | None
    ) -> Interval:
        formulas, used = self._uses(rows, columns)
        part = np.ix_(rows, columns)
        low, high = np.zeros((2, len(rows), len(columns) + 1))
        low[:, :-1] = high[:, :-1] = self.nominal[part]
        uncertain = np.nonzero(self.error[part])
        low[uncertain] += factors.low[len(used) :]
        high[uncertain] += factors.high[len(used) :]
        inputs = [point(0.0)] * len(self.parameters)
        for position, index in enumerate(used):
            inputs[index] = factors[position]
        for index, (value, _) in zip(formulas, self.formulas.bound(inputs, formulas), strict=True):
            row, column = self.positions[index]
            entry = np.argmax(rows == row), np.argmax(columns == column)
            low[entry] += value.low
            high[entry] += value.high
        return Interval(low, high)

    def matrices(self, factors: np.ndarray) -> np.ndarray:
        """[[A, B], [C, 0]] for each row of values of all the factors."""
        named = len(self.parameters)
        result = np.repeat(self.nominal[None], len(factors), axis=0)
        result[:, self.error > 0] += factors[:, named:]
        values = self.formulas.evaluate(np, list(factors[:, :named].T))
        for (row, column), value in zip(self.positions, values, strict=True):
            result[:, row, column] += value
        return result

    def _uses(self, rows: np.ndarray, columns: np.ndarray) -> tuple[list[int], list[int]]:
        if (len(rows), len(columns)) == self.nominal.shape:
            return list(range(len(self.positions))), list(range(len(self.parameters)))
        inside = np.isin(self.positions[:, 0], rows) & np.isin(self.positions[:, 1], columns)
        formulas = np.flatnonzero(inside).tolist()
        return formulas, [i for i in self.formulas.needed(formulas) if i < self.formulas.inputs]

    def _entry(self, row: int, column: int) -> str:
        n = self.states
        if row >= n:
            return f"C[{row - n}][{column}]"
        return f"A[{row}][{column}]" if column < n else f"B[{row}][{column - n}]"


class NonlinearModel(msgspec.Struct, frozen=True, eq=False, tag="nonlinear"):
    """`graph` maps (x, u, parameters) to (x' or the next x, y), in physical units."""

    graph: Graph
    parameters: tuple[Parameter, ...]
    point: np.ndarray  # (x, u, y) at the operating point
    discrete: bool
    state_box: np.ndarray | None = None  # (2, n): the least and the most; infinite where free
    state_radius: np.ndarray | None = None  # in its place, in runs saved with a symmetric box
    state_names: tuple[str, ...] = ()  # if it was written in formulas

    def __post_init__(self) -> None:
        if (self.state_box is None) == (self.state_radius is None):
            raise InputError("a nonlinear model needs one box of states")
        if self._ends.shape[:-1] != (2,):
            raise InputError("the box of states needs a least and a most value of each state")
        n, m, p = self.shape
        if n > MAX_NONLINEAR_STATES:
            raise InputError(f"a nonlinear plant may have {MAX_NONLINEAR_STATES} states, not {n}")
        if (
            min(n, m, p) < 1
            or self.point.shape != (n + m + p,)
            or not np.isfinite(self.point).all()
        ):
            raise InputError("the operating point does not fit the model")
        if len(self.state_names) not in (0, n):
            raise InputError("the names of the states do not fit the model")
        if not (self.reach.low < self.reach.high).all():
            raise InputError("state_min must be below state_max: swap them")
        if not ((self.reach.low <= 0) & (self.reach.high >= 0)).all():
            raise InputError("x_point lies outside state_min to state_max")
        if any(n <= index < n + m for index in self.graph.needed(range(n, n + p))):
            raise InputError("the measurement must not depend on the input directly")

    @property
    def shape(self) -> tuple[int, int, int]:
        n = self._ends.shape[1]
        return n, self.graph.inputs - n - len(self.parameters), len(self.graph.outputs) - n

    @property
    def reach(self) -> Interval:
        """The box of states, less the operating point."""
        if self.state_box is None:
            return Interval(*self._ends)
        return Interval(*(self.state_box - self.point[: self.shape[0]]))

    @property
    def _ends(self) -> np.ndarray:
        radius = self.state_radius
        return np.asarray(self.state_box if radius is None else [-radius, radius])

    def used_parameters(self) -> tuple[Parameter, ...]:
        """Those that the graph uses. A saved model may list others, which cover nothing."""
        first = self.graph.inputs - len(self.parameters)
        return tuple(self.parameters[i - first] for i in self.graph.used() if i >= first)

    def factors(self, rows: np.ndarray, columns: np.ndarray) -> list[Parameter]:
        return list(self.parameters)

    def bounds(
        self, rows: np.ndarray, columns: np.ndarray, factors: Interval, window: Interval | None
    ) -> Interval:
        """Over `window`, a box of (x, u) in physical units; with none, over all of them."""
        n, m, _ = self.shape
        centre = point(self.point[: n + m])
        box = window or around(np.full(n + m, np.inf))
        whole = Interval(np.append(box.low, factors.low), np.append(box.high, factors.high))
        seeds = [point((columns == index)[:, None]) for index in range(n + m)]
        low, high = np.zeros((2, len(rows), len(columns) + 1))
        # Intervals overestimate over a box of states and through a long graph: cutting undoes it.
        loose = np.isfinite(box.magnitude[:n]).any() or len(self.graph.nodes) > _LONG_GRAPH
        pieces = _cut(whole, self._curved(rows) if loose else [])
        for row, (value, slope) in enumerate(self.graph.bound(pieces, rows.tolist(), seeds)):
            if np.isnan(value.magnitude).any():
                low[row] = high[row] = np.nan
            elif slope is not None:
                low[row, :-1], high[row, :-1] = slope.low.min(axis=1), slope.high.max(axis=1)
        if window is not None:
            at_point = [centre[i] for i in range(n + m)] + _cut(factors, range(len(factors.low)))
            expected = np.append(self.point[:n] * self.discrete, self.point[n + m :])[rows]
            for row, (value, _) in enumerate(self.graph.bound(at_point, rows.tolist())):
                left = value - point(expected[row])
                low[row, -1], high[row, -1] = left.low.min(), left.high.max()
        return Interval(low, high)

    def values(self, rows: np.ndarray, factors: Interval, box: Interval) -> Interval:
        """Of (x' or the next x, y), over a box of (x, u) in physical units."""
        whole = Interval(np.append(box.low, factors.low), np.append(box.high, factors.high))
        found = self.graph.bound(_cut(whole, self._curved(rows)), rows.tolist())
        return Interval([v.low.min() for v, _ in found], [v.high.max() for v, _ in found])

    def _curved(self, rows: np.ndarray) -> list[int]:
        """The inputs that reach an operation other than a sum. Any choice here is sound."""
        graph = self.graph
        sources: dict[int, set[int]] = {}
        curved: set[int] = set()
        for index in graph.needed(rows.tolist()):
            if index < graph.inputs:
                sources[index] = {index}
                continue
            node = graph.nodes[index - graph.inputs]
            parts = [sources[argument] for argument in node.arguments]
            sources[index] = set().union(*parts)
            if node.operation in ("mul", "div"):
                # Of a product, cut the factor with fewer sources: the other is then scaled.
                curved |= min(parts, key=len) if node.operation == "mul" else parts[1]
            elif node.operation not in ("add", "sub", "neg"):
                curved |= sources[index]
        return sorted(curved)


def _cut(box: Interval, axes: list[int] | range) -> list[Interval]:
    """One interval for each axis of `box`, over a grid of pieces that cover it."""
    axes = [axis for axis in axes if 0 < box.high[axis] - box.low[axis] < np.inf]
    count = min(int(_PIECES ** (1 / len(axes))), 32) if axes else 1
    pieces = [box[axis] for axis in range(len(box.low))]
    if count > 1:
        grid = np.indices([count] * len(axes)).reshape(len(axes), -1)
        for axis, position in zip(axes, grid, strict=True):
            edges = np.linspace(box.low[axis], box.high[axis], count + 1)
            pieces[axis] = Interval(edges[position], edges[position + 1])
    return pieces


Model = LinearModel | NonlinearModel


def is_large(model: Model) -> bool:
    """Whether it is designed and proved loop by loop, because one dense inequality is too slow."""
    n, m, _ = model.shape
    return m > MAX_BLOCK_INPUTS or n > (MAX_BLOCK_STATES if m <= 4 else 24)
