"""An array with no values: NumPy code that runs on it records itself on a tape."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steadyhand.plants.tape import Tape, is_slots

_ON_TRUTH = {"bitwise_and": "minimum", "bitwise_or": "maximum"}
_ON_TRUTH |= {"logical_and": "minimum", "logical_or": "maximum"}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array, or a number, in arithmetic, ufuncs, products, sums and joins.

    Views and item assignment behave as NumPy's do, because they act on the slot numbers.
    """

    def __init__(self, tape: Tape, slots: Any) -> None:
        self.tape, self.slots = tape, np.asarray(slots)
        self.shape, self.ndim, self.size = self.slots.shape, self.slots.ndim, self.slots.size

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Symbol]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth yet: use controller.cycle.branch")

    def __getitem__(self, index: Any) -> Symbol:
        return Symbol(self.tape, self.slots[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.slots[index] = self.tape.slots(operand(value))

    def copy(self) -> Symbol:
        return Symbol(self.tape, self.slots.copy())

    def reshape(self, *shape: Any) -> Symbol:
        return Symbol(self.tape, self.slots.reshape(*shape))

    def transpose(self, *axes: Any) -> Symbol:
        return Symbol(self.tape, self.slots.transpose(*axes))

    T = property(transpose)

    def round(self) -> Symbol:
        return self._elementwise("rint", self)

    def dot(self, other: Any) -> Symbol:
        return self @ other

    def look_up(self, table: np.ndarray) -> Symbol:
        """`table[..., self]`, for a constant table and a vector of whole numbers.

        An index outside the table, or a NaN, reads one of its ends.
        """
        lowered = self._elementwise("minimum", self, table.shape[-1] - 1)
        inside = self._elementwise("where", self > 0, lowered, 0)
        rows = np.asarray(table, float).reshape(-1, table.shape[-1])
        found = self.tape.look_up(operand(inside), rows)
        return self._holding(found.reshape(*table.shape[:-1], self.size))

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._reduce("sum", axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._reduce("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._reduce("min", axis, keepdims)

    all, any = min, max

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if ufunc is np.power:
            return _power(*inputs)
        if ufunc is np.square:
            return self * self
        if ufunc in (np.invert, np.logical_not):
            return self == 0
        if ufunc is np.not_equal:
            return ~np.equal(*inputs)
        if ufunc is np.matmul:
            left, right = map(operand, inputs)
            if not is_slots(left) and left.ndim == 2 and right.ndim <= 2:
                return self._holding(self.tape.matmul(right.T, left.T).T)
            if right.ndim == 1:
                return (inputs[0] * inputs[1]).sum(axis=-1)
            if is_slots(right) or right.ndim != 2:
                return NotImplemented
            return self._holding(self.tape.matmul(left, right))
        return self._elementwise(_ON_TRUTH.get(ufunc.__name__, ufunc.__name__), *inputs)

    def __array_function__(self, function: Callable, _: Any, args: tuple, options: dict) -> Any:
        if function is np.where:
            return self._elementwise("where", *args)
        if function is np.clip:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        if function is np.zeros_like:
            return self._holding(np.zeros(options.get("shape", self.shape)))
        if function in (np.concatenate, np.stack):
            parts = [self.tape.slots(operand(part)) for part in args[0]]
            return Symbol(self.tape, function(parts, *args[1:], **options))
        if function is np.ravel:
            return self.reshape(-1)
        if function is np.dot:
            return np.matmul(*args)
        if function is np.round:
            return self.round(*args[1:], **options)
        return NotImplemented

    def _elementwise(self, kind: str, *inputs: Any) -> Symbol:
        return self._holding(self.tape.elementwise(kind, *map(operand, inputs)))

    def _reduce(self, kind: str, axis: int | None, keepdims: bool) -> Symbol:
        if axis is None:
            return self.reshape(-1)._reduce(kind, 0, False)
        result = self.tape.reduce(kind, np.moveaxis(self.slots, axis, -1))
        return self._holding(np.expand_dims(result, axis) if keepdims else result)

    def _holding(self, result: np.ndarray) -> Symbol:
        return Symbol(self.tape, self.tape.slots(result))


def _power(base: Any, exponent: Any) -> Any:
    """A whole power is made of squares, so that its base may be negative and its bounds tight."""
    if isinstance(exponent, Symbol):
        return np.exp(exponent * np.log(base))
    if np.ndim(exponent):
        base = base * np.ones(np.shape(exponent))
        pairs = zip(base, np.broadcast_to(exponent, base.shape), strict=True)
        return np.stack([_power(*pair) for pair in pairs])
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent in (0, 1):
        return base.copy() if exponent else np.zeros_like(base) + 1
    if exponent % 1 or exponent > 64:
        return np.exp(exponent * np.log(base))
    even = np.square(_power(base, exponent // 2))
    return even * base if exponent % 2 else even


def operand(value: Any) -> np.ndarray:
    return value.slots if isinstance(value, Symbol) else np.asarray(value, float)
