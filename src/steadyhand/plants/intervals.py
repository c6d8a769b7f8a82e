"""Interval arithmetic on NumPy arrays, rounded outward.

A result that is undefined somewhere on its argument is NaN, and NaN spreads to every bound made
from it, so it can never pass for a finite one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

# Eight units in the last place: NumPy's elementary functions are accurate to four.
_OUTWARD = 8 * np.finfo(float).eps


class Interval:
    __slots__ = ("high", "low")

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = np.asarray(low, float), np.asarray(high, float)

    @property
    def centre(self) -> np.ndarray:
        return self.low / 2 + self.high / 2

    @property
    def radius(self) -> np.ndarray:
        return np.maximum(self.high - self.centre, self.centre - self.low)

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(abs(self.low), abs(self.high))

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.low[index], self.high[index])

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __add__(self, other: Interval) -> Interval:
        return _outward(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        a, b, c, d = (
            _times(mine, theirs)
            for mine in (self.low, self.high)
            for theirs in (other.low, other.high)
        )
        low = np.minimum(np.minimum(a, b), np.minimum(c, d))
        return _outward(low, np.maximum(np.maximum(a, b), np.maximum(c, d)))

    def __truediv__(self, other: Interval) -> Interval:
        defined = np.where((other.low > 0) | (other.high < 0), 1.0, np.nan)
        return self * _outward(defined / other.high, defined / other.low)


def point(value: Any) -> Interval:
    return Interval(value, value)


def around(radius: Any) -> Interval:
    return Interval(-np.asarray(radius), np.array(radius))


def hull(a: Interval, b: Interval) -> Interval:
    return Interval(np.minimum(a.low, b.low), np.maximum(a.high, b.high))


def meet(a: Interval, b: Interval) -> Interval:
    return Interval(np.maximum(a.low, b.low), np.minimum(a.high, b.high))


def within(inner: Interval, outer: Interval) -> np.ndarray:
    return (outer.low <= inner.low) & (inner.high <= outer.high)


def rising(function: Callable[[np.ndarray], np.ndarray], x: Interval) -> Interval:
    return _outward(function(x.low), function(x.high))


def absolute(x: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(x.low, -x.high), 0), x.magnitude)


def square(x: Interval) -> Interval:
    return rising(np.square, absolute(x))


def sin(x: Interval) -> Interval:
    return _wave(np.sin, np.pi / 2, x)


def cos(x: Interval) -> Interval:
    return _wave(np.cos, 0.0, x)


def _wave(function: Callable[[np.ndarray], np.ndarray], crest: float, x: Interval) -> Interval:
    def passes(phase: float) -> np.ndarray:
        slack = 1e-9 * (1 + x.magnitude)
        first = np.ceil((x.low - phase - slack) / (2 * np.pi))
        return first <= np.floor((x.high - phase + slack) / (2 * np.pi))

    ends = function(x.low), function(x.high)
    low = np.where(passes(crest + np.pi), -1.0, np.minimum(*ends))
    return _outward(low, np.where(passes(crest), 1.0, np.maximum(*ends)))


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not np.isnan(product := a * b).any():
        return product
    # An infinite end stands for unbounded finite numbers, so zero times it is zero.
    return np.where(((a == 0) & np.isinf(b)) | (np.isinf(a) & (b == 0)), 0.0, product)


def _outward(low: np.ndarray, high: np.ndarray) -> Interval:
    return Interval(low - abs(low) * _OUTWARD, high + abs(high) * _OUTWARD)
