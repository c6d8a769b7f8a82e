"""A model's graph round many points at once, as its tangent plus one term for each curved node.

With z the inputs less the point, every value of the graph is exactly

    value + a z + b q,

where q_k is what node k adds to its own tangent. So a variable that appears many times costs
nothing to first order, and each term keeps the direction in which it acts. Term k is the product
of two such forms, `left` and `right`, times a factor that is bounded while `right` is small:

    a b    q = da db
    a / b  q = -(the tangent of a / b) db / (b + db)
    f(a)   q = f(a + da) - f(a) - f'(a) da

The first axis of every array runs over the points.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from steadyhand.controller.arrays import times
from steadyhand.errors import NotCertified
from steadyhand.plants.graph import OPERATIONS, Graph

MAX_TERMS = 200
_UNIT = 8 * np.spacing(1.0)  # NumPy's elementary functions are accurate to four
Bound = tuple[np.ndarray, np.ndarray, np.ndarray]  # k, s and t of `_CURVES`


class Form(NamedTuple):
    value: np.ndarray  # (points,)
    row: np.ndarray  # (points, inputs + terms): [a, b]
    error: np.ndarray  # (points,): the rounding in the value


class Spread(NamedTuple):
    """The set of z = ball e + box f, with |e| <= 1 and each entry of f within 1."""

    ball: np.ndarray
    box: np.ndarray

    def reach(self, rows: np.ndarray) -> np.ndarray:
        """The largest value of each row times z."""
        return np.linalg.norm(rows @ self.ball, axis=-1) + abs(rows @ self.box).sum(axis=-1)


def _left_of(c: np.ndarray, m: np.ndarray) -> np.ndarray:
    """|c| - m, which must be positive."""
    return np.where(m < abs(c), abs(c) - m, np.nan)


def _smooth(kind: str, third: float) -> Callable[..., Bound]:
    """From f'' at the point, and a bound on the `third` derivative everywhere."""

    def bound(c: np.ndarray, m: np.ndarray) -> Bound:
        bend = abs(_BENDS[kind](c))
        return bend + third * m / 6, 2 * bend + third * m / 2, 0 * m

    return bound


def _kink(c: np.ndarray, m: np.ndarray) -> Bound:
    jump, size = np.where(c == 0, 1.0, 2.0) * (m >= abs(c)), np.maximum(m, 1e-100)
    return jump * (m - abs(c)) / size**2, jump / size, 0 * m


# For `right` = c + dr with |dr| <= m, each gives k, s and t such that |q| <= k |dl dr|, and between
# two such points |change of q| <= s m |change of dl| + t |dl| |change of dr|. A kink has no second
# order, and its k promises only |q| <= k m |dl|.
_CURVES: dict[str, Callable[..., Bound]] = {
    "mul": lambda c, m: (1 + 0 * m,) * 3,
    "div": lambda c, m: (1 / _left_of(c, m), 1 / _left_of(c, m), abs(c) / _left_of(c, m) ** 2),
    "exp": lambda c, m: (np.exp(c) * (2 + np.exp(m)) / 6, np.exp(c) * (1 + np.exp(m)) / 2, 0 * m),
    "log": lambda c, m: (1 / (2 * c * _left_of(c, m)), 1 / (c * _left_of(c, m)), 0 * m),
    "sqrt": lambda c, m: (
        1 / (8 * c**0.5 * _left_of(c, m)),
        1 / (4 * c**0.5 * _left_of(c, m)),
        0 * m,
    ),
    "sin": _smooth("sin", 1.0),
    "cos": _smooth("cos", 1.0),
    "tanh": _smooth("tanh", 2.0),
    "atan": _smooth("atan", 2.0),
    "abs": _kink,
}
# The factor at the point itself, with its sign. It is within k less its own size of the true one.
_BENDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mul": np.ones_like,
    "div": lambda c: -1 / c,
    "exp": lambda c: np.exp(c) / 2,
    "log": lambda c: -0.5 / c**2,
    "sqrt": lambda c: -0.125 / c**1.5,
    "sin": lambda c: -np.sin(c) / 2,
    "cos": lambda c: -np.cos(c) / 2,
    "tanh": lambda c: -np.tanh(c) * (1 - np.tanh(c) ** 2),
    "atan": lambda c: -c / (1 + c**2) ** 2,
    "abs": np.zeros_like,
}
_TANGENTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "exp": np.exp,
    "log": np.reciprocal,
    "sqrt": lambda c: 0.5 / np.sqrt(c),
    "sin": np.cos,
    "cos": lambda c: -np.sin(c),
    "tanh": lambda c: 1 - np.tanh(c) ** 2,
    "atan": lambda c: 1 / (1 + c**2),
    "abs": np.sign,
}


class Terms(NamedTuple):
    kinds: dict[str, np.ndarray]  # the terms of each
    depth: int  # of the longest chain of terms that feed each other
    rows: np.ndarray  # (points, 2 terms, inputs): a of every `left`, then of every `right`
    feeds: np.ndarray  # (points, 2 terms, terms): their |b|
    error: np.ndarray  # (points, 2 terms)
    centre: np.ndarray  # (points, terms): the value of `right`
    bend: np.ndarray  # (points, terms): to second order, q is this times (a z) (a z)

    def sized(self, spread: Spread) -> Callable[[np.ndarray, np.ndarray | float], Sizes]:
        """A function of bounds on the terms, and of what else adds to each form."""
        left, right = np.split(self.rows @ spread.ball, 2, axis=-2)
        lengths = np.linalg.norm(left, axis=-1), np.linalg.norm(right, axis=-1)
        # On the unit ball, |l . e| |r . e| <= (|l| |r| + |l . r|) / 2.
        spared = (lengths[0] * lengths[1] - abs((left * right).sum(axis=-1))) / 2
        linear, count = spread.reach(self.rows), self.centre.shape[-1]
        second = abs(self.bend) * (linear[..., :count] * linear[..., count:] - spared)
        fixed = linear + self.error

        def sizes(terms: np.ndarray, more: np.ndarray | float) -> Sizes:
            both = fixed + more + times(self.feeds, terms)
            left, right = both[..., :count], both[..., count:]
            k, s, t = np.empty((3, *left.shape))
            for kind, at in self.kinds.items():
                k[..., at], s[..., at], t[..., at] = _CURVES[kind](
                    self.centre[..., at], right[..., at]
                )
            bounds = k * np.maximum(left * right - spared, 0), second, s * right, t * left
            return Sizes(*bounds, k * right, k * left)

        return sizes


class Sizes(NamedTuple):
    terms: np.ndarray  # bounds on |q|
    second: np.ndarray  # the part of that which covers its second order, and nothing else
    by_left: np.ndarray  # bounds on its slopes
    by_right: np.ndarray
    over_left: np.ndarray  # bounds on |q / left|
    over_right: np.ndarray


class Expansion:
    """Builds forms. Every form's row has room for `most` terms."""

    def __init__(self, point: np.ndarray, most: int) -> None:
        self._points, self._inputs = point.shape
        self._basis = np.eye(self._inputs + min(most, MAX_TERMS))
        self._terms: list[tuple[str, Form, Form]] = []
        rows = np.repeat(self._basis[: self._inputs, None], self._points, axis=1)
        self.inputs = [Form(c, row, 0 * c) for c, row in zip(point.T, rows, strict=True)]

    def constant(self, value: float) -> Form:
        zero = np.zeros(self._points)
        return Form(zero + value, np.zeros((self._points, len(self._basis))), zero)

    def evaluate(self, graph: Graph, inputs: Sequence[Form]) -> list[Form]:
        forms = list(inputs)
        for node in graph.nodes:
            arguments = [forms[index] for index in node.arguments]
            forms.append(
                self.apply(node.operation, *arguments)
                if arguments
                else self.constant(node.constant)
            )
        return [forms[index] for index in graph.outputs]

    def apply(self, operation: str, a: Form, b: Form | None = None) -> Form:
        if operation in ("neg", "square"):
            return self.apply("mul", a, a if operation == "square" else self.constant(-1.0))
        if operation not in (
            _TANGENTS if b is None else ("add", "sub", "mul", "div", "min", "max")
        ):
            raise NotCertified(f"funnels do not cover a model that uses {operation}")
        if b is None:
            value = OPERATIONS[operation].value(np, a.value)
            return self._curved(operation, _linear(value, (_TANGENTS[operation](a.value), a)), a, a)
        if operation in ("min", "max"):  # (a + b -+ |a - b|) / 2
            gap = self.apply("abs", self.apply("sub", a, b))
            total = self.apply("sub" if operation == "min" else "add", self.apply("add", a, b), gap)
            return self.apply("mul", total, self.constant(0.5))
        value, one = OPERATIONS[operation].value(np, a.value, b.value), np.ones(self._points)
        if operation == "mul":
            return self._curved("mul", _linear(value, (b.value, a), (a.value, b)), a, b)
        if operation == "div":
            tangent = _linear(value, (1 / b.value, a), (-value / b.value, b))
            return self._curved("div", tangent, tangent, b)
        return _linear(value, (one, a), (one if operation == "add" else -one, b))

    def finish(self, outputs: Sequence[Form]) -> tuple[Form, Terms]:
        """The outputs as one form, whose second axis runs over them; and the terms."""
        size, count = self._inputs, len(self._terms)

        def stacked(forms: Sequence[Form]) -> Form:
            value, row, error = (np.stack(part, axis=1) for part in zip(*forms, strict=True))
            return Form(value, row[..., : size + count], error)

        sides = [left for _, left, _ in self._terms] + [right for *_, right in self._terms]
        value, row, error = (part[:, 1:] for part in stacked([outputs[0], *sides]))
        names = np.array([term[0] for term in self._terms], str)
        kinds = {str(kind): np.flatnonzero(names == kind) for kind in np.unique(names)}
        feeds, depths = row[..., size:].reshape(2 * self._points, count, count), list[int]()
        for k in range(count):  # where the model is undefined, later terms' entries are NaN too
            earlier = np.flatnonzero(feeds[:, k, :k].any(axis=0))
            depths.append(1 + max((depths[j] for j in earlier), default=0))
        centre, bend = value[:, count:], np.zeros((self._points, count))
        for kind, at in kinds.items():
            bend[:, at] = _BENDS[kind](centre[:, at])
        terms = row[..., :size], abs(row[..., size:]), error, centre, bend
        return stacked(outputs), Terms(kinds, max(depths, default=0), *terms)

    def _curved(self, kind: str, tangent: Form, left: Form, right: Form) -> Form:
        if not (left.row.any() and right.row.any()):
            return tangent
        if len(self._terms) == MAX_TERMS:
            raise NotCertified(f"funnels: a model may have {MAX_TERMS} nonlinear operations")
        self._terms.append((kind, left, right))
        return tangent._replace(row=tangent.row + self._basis[self._inputs + len(self._terms) - 1])


def _linear(value: np.ndarray, *parts: tuple[np.ndarray, Form]) -> Form:
    row = np.sum([slope[:, None] * form.row for slope, form in parts], axis=0)
    return Form(value, row, _UNIT * abs(value) + sum(abs(k) * form.error for k, form in parts))
