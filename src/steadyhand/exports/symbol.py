"""An array with no values: NumPy code that runs on it records itself in a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steadyhand.exports.graph import Graph, is_slots

_ON_TRUTH = {"bitwise_and": "minimum", "bitwise_or": "maximum"}
_ON_TRUTH |= {"logical_and": "minimum", "logical_or": "maximum"}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Views and item assignment behave as NumPy's do, because they act on the slot numbers."""

    def __init__(self, graph: Graph, slots: Any) -> None:
        self.graph, self.slots = graph, np.asarray(slots)
        self.shape, self.ndim, self.size = self.slots.shape, self.slots.ndim, self.slots.size

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Symbol]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth yet: use controller.cycle.branch")

    def __getitem__(self, index: Any) -> Symbol:
        return Symbol(self.graph, self.slots[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.slots[index] = self.graph.slots(operand(value))

    def copy(self) -> Symbol:
        return Symbol(self.graph, self.slots.copy())

    def reshape(self, *shape: Any) -> Symbol:
        return Symbol(self.graph, self.slots.reshape(*shape))

    def dot(self, other: Any) -> Symbol:
        return self @ other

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
        if ufunc is np.matmul:
            left, right = map(operand, inputs)
            if right.ndim == 1:
                return (inputs[0] * inputs[1]).sum(axis=-1)
            if is_slots(right) or right.ndim != 2:
                return NotImplemented
            return self._holding(self.graph.matmul(left, right))
        return self._elementwise(_ON_TRUTH.get(ufunc.__name__, ufunc.__name__), *inputs)

    def __array_function__(self, function: Callable, _: Any, args: tuple, options: dict) -> Any:
        if function is np.where:
            return self._elementwise("where", *args)
        if function is np.clip:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        if function is np.zeros_like:
            return self._holding(np.zeros(options.get("shape", self.shape)))
        if function in (np.concatenate, np.stack):
            parts = [self.graph.slots(operand(part)) for part in args[0]]
            return Symbol(self.graph, function(parts, *args[1:], **options))
        if function is np.ravel:
            return self.reshape(-1)
        return NotImplemented

    def _elementwise(self, kind: str, *inputs: Any) -> Symbol:
        return self._holding(self.graph.elementwise(kind, *map(operand, inputs)))

    def _reduce(self, kind: str, axis: int | None, keepdims: bool) -> Symbol:
        if axis is None:
            return self.reshape(-1)._reduce(kind, 0, False)
        result = self.graph.reduce(kind, np.moveaxis(self.slots, axis, -1))
        return self._holding(np.expand_dims(result, axis) if keepdims else result)

    def _holding(self, result: np.ndarray) -> Symbol:
        return Symbol(self.graph, self.graph.slots(result))


def operand(value: Any) -> np.ndarray:
    return value.slots if isinstance(value, Symbol) else np.asarray(value, float)
