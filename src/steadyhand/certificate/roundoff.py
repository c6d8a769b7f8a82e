"""How far a float32 program's results can be from those of the same program in exact arithmetic.

Each operation is IEEE 754's, rounded to nearest: fl(x) = x (1 + a) + b, with |a| <= UNIT and
|b| <= TINY. That also holds if a compiler fuses a product into a sum, or subnormals are flushed.
Rounding grows with the numbers, so each bound is linear in the sizes of the program's signals.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from steadyhand.plants.scalars import TESTS, Program

UNIT = 2.0**-24 * (1 + 1e-6)  # the excess covers this file's own arithmetic, in float64
TINY = 2.0**-126
ONE = -1  # the key of a form's constant term
# A signal beyond 2e19 is a fault. Two stages of this much gain take it to less than 3e38.
LARGEST_SIGNAL, LARGEST_GAIN = 2e19, 1e9


class Form(dict[int, float]):
    """The sum of form[i] |signal i|, plus form[ONE]. No coefficient is negative."""

    def __add__(self, other: Form) -> Form:
        return Form({**self, **{key: self.get(key, 0.0) + value for key, value in other.items()}})

    def __rmul__(self, factor: float) -> Form:
        return Form({key: factor * value for key, value in self.items()})

    def larger(self, other: Form) -> Form:
        return Form({key: max(self.get(key, 0.0), other.get(key, 0.0)) for key in self | other})


def constant(value: float) -> Form:
    return Form({ONE: abs(value)} if value else {})


class Bound(NamedTuple):
    """The exact value is within `radius` of `centre`, and the computed one within `error` of it."""

    centre: float
    radius: Form = Form()
    error: Form = Form()

    @property
    def size(self) -> Form:
        """Of the computed value."""
        return self.radius + self.error + constant(self.centre)

    def rounded(self) -> Bound | None:
        size = self.size
        gain = sum(size.values()) - size.get(ONE, 0.0) * (1 - 1 / LARGEST_SIGNAL)
        fits = gain < LARGEST_GAIN and size.get(ONE, 0.0) < LARGEST_SIGNAL
        return self._replace(error=self.error + _lost(size)) if fits else None


def carry_size(total: Form) -> Form:
    """Of the carry c of a compensated sum t: |c| <= 4 UNIT |t|, and `total` is the size of t + c.

    If |d| <= 2 |s + d|, the roundings of t and v are at most UNIT |t| and 2 UNIT |t|. If not, s and
    -d are within a factor of 2, so every operation is exact (Sterbenz's lemma) and c is zero.
    """
    return 5 * _lost(total)


class Roundoff:
    """A bound on each node, or None, from those that are `given`: the inputs, and any assumed.

    A node in `cuts`, which must not be a product, has its error noted in `cut_errors`. What follows
    is compared with exact arithmetic on the node's computed value, which that bound describes.
    Without `saturating`, the bounds hold while no value reaches a constant at which it is clipped.
    """

    def __init__(
        self,
        program: Program,
        given: Mapping[int, Bound],
        cuts: Mapping[int, Bound],
        saturating: bool,
    ) -> None:
        self._nodes, self._cuts, self._saturating = program.nodes, cuts, saturating
        self.bounds: list[Bound | None] = []
        self.cut_errors: dict[int, Form | None] = {}
        for index in range(len(self._nodes)):
            self.bounds.append(given[index] if index in given else self._derived(index))
            if index in cuts:
                self.cut_errors[index] = self.error(index)
                self.bounds[index] = cuts[index]

    def error(self, index: int) -> Form | None:
        return None if (bound := self.bounds[index]) is None else bound.error

    def sum_error(self, total: int, carry: int) -> Form | None:
        """The error of total + carry, if they are the two parts of a compensated sum (Kahan's).

        With t = fl(s + d), v = fl(t - s) and c = fl(d - v), whatever t is,
        t + c = s + d + (t - s - v) + (c - d + v): the two later roundings are all that is lost.
        """
        t, c = self._taken(total), self._nodes[self._taken(carry)]
        if c.kind != "subtract" or self._nodes[t].kind != "add" or self.bounds[t] is None:
            return None
        (s, d), v = self._nodes[t].arguments, self._nodes[c.arguments[1]]
        base, step = self.bounds[s], self.bounds[d]
        matches = c.arguments[0] == d and (v.kind, v.arguments) == ("subtract", (t, s))
        if not (matches and base and step and self._is_stored(s) and self._is_stored(d)):
            return None
        dropped = _lost(base.size + step.size)
        first = _lost(step.size + dropped)
        return base.error + step.error + first + _lost(dropped + first)

    def _is_stored(self, index: int) -> bool:
        """A product need not be: it may be rounded for one reader, and fused into another."""
        return self._nodes[self._taken(index)].kind != "multiply"

    def _known(self, index: int) -> float | None:
        bound = self.bounds[index]
        return None if bound is None or bound.radius or bound.error else bound.centre

    def _taken(self, index: int) -> int:
        """The node itself, or the one that it is known to choose."""
        kind, arguments, *_ = self._nodes[index]
        if index in self._cuts:
            return index
        if kind == "where" and (condition := self._known(arguments[0])) is not None:
            return self._taken(arguments[1 if condition else 2])
        clips = kind in ("maximum", "minimum") and self._nodes[arguments[1]].kind == "constant"
        return self._taken(arguments[0]) if clips and not self._saturating else index

    def _derived(self, index: int) -> Bound | None:
        kind, arguments, value, _ = self._nodes[index]
        if kind == "constant":
            return _constant(value)
        if (taken := self._taken(index)) != index:
            return self.bounds[taken]
        if kind in ("input", "where"):
            return None
        (first, last), (a, b) = (
            (self._taken(arguments[0]), self._taken(arguments[-1])),
            (self.bounds[arguments[0]], self.bounds[arguments[-1]]),
        )
        if a is None or b is None:
            return None
        match kind:
            case "subtract" if first == last and self._is_stored(first):
                return Bound(0.0)
            case "add" | "subtract" if self._known(last) == 0:
                return a
            case "add" | "subtract":
                centre = a.centre + b.centre if kind == "add" else a.centre - b.centre
                return Bound(centre, a.radius + b.radius, a.error + b.error).rounded()
            case "multiply" if self._known(first) == 0:
                return a
            case "multiply" if self._nodes[last].kind == "constant":
                error = abs(b.centre) * a.error + b.error.get(ONE, 0.0) * a.size
                return Bound(a.centre * b.centre, abs(b.centre) * a.radius, error).rounded()
            case "maximum" | "minimum":  # neither moves by more than the farther of its arguments
                centre = (max if kind == "maximum" else min)(a.centre, b.centre)
                return Bound(centre, a.radius.larger(b.radius), a.error.larger(b.error))
            case "negative":
                return a._replace(centre=-a.centre)
            case "floor":  # it counts an angle's turns, which the statement assumes to be right
                return Bound(a.centre, a.radius + a.error + constant(1))
            case _ if kind in TESTS and None not in map(self._known, arguments):
                return Bound(float(getattr(np, kind)(a.centre, b.centre)))
        return None


def _lost(size: Form) -> Form:
    """In rounding a number of this size."""
    return UNIT * size + constant(TINY)


def _constant(value: float) -> Bound | None:
    if not abs(value) < 1e38:
        return None
    rounded = float(np.float32(value))
    error = abs(value) + TINY if 0 < abs(value) < TINY else abs(rounded - value)
    return Bound(value, error=constant(error * (1 + 1e-6)))
