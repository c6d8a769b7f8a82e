"""The record of a traced function: array operations on numbered slots of one float64 each.

An operand is an array: integers are slots and floats are constants. So indexing, reshaping and
joining are NumPy's work on slot numbers, and only arithmetic is left for a back end to write.
Truth is 0 or 1. The back ends are C, ONNX and a plant's saved `Graph`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

REDUCTIONS = ("sum", "max", "min")  # over the last axis
_FEW = 64  # products with zero that cost less than a second operation would
_NEUTRAL = {"add": (0.0, 0.0), "multiply": (1.0, 1.0), "subtract": (None, 0.0)}
_NEUTRAL |= {"divide": (None, 1.0), "maximum": (-np.inf, -np.inf), "minimum": (np.inf, np.inf)}


class Operation(NamedTuple):
    """`kind` is "input", "copy", "matmul", "look_up", "where", a reduction, or a NumPy ufunc."""

    kind: str
    operands: tuple[np.ndarray, ...]  # those of an elementwise kind have the result's shape
    result: np.ndarray  # consecutive slots, with at least one axis


def is_slots(operand: np.ndarray) -> bool:
    return operand.dtype.kind == "i"


def collapsed(operand: np.ndarray) -> np.ndarray:
    """The least array that broadcasts to `operand`."""
    for axis in range(operand.ndim):
        first = operand.take([0], axis)
        if (operand == first).all():
            operand = first
    return operand


class Tape:
    """Folds constants and shares repeated work as it grows. Its methods return operands."""

    def __init__(self, literal: bool = False) -> None:
        """A literal tape keeps even the operations that change nothing, such as 1 * x."""
        self._neutral = {} if literal else _NEUTRAL
        self.operations: list[Operation] = []
        self.owners: list[int] = []  # for each slot, the operation that fills it
        self._known: dict[int, float] = {}
        self._seen: dict[Any, np.ndarray] = {}

    def input(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._append("input", (), shape)

    def slots(self, operand: np.ndarray) -> np.ndarray:
        """The same values in slots, as they must be to share an array with others."""
        if is_slots(operand) or not operand.size:
            return operand.astype(np.int64)
        values, index = np.unique(operand, return_inverse=True)
        result = self._shared("copy", (values,), values.shape)
        self._known.update(zip(result.tolist(), values.tolist(), strict=True))
        return result[index.ravel()].reshape(operand.shape)

    def elementwise(self, kind: str, *given: np.ndarray) -> np.ndarray:
        operands = np.broadcast_arrays(*map(self.folded, given))
        if not any(map(is_slots, operands)):
            return np.asarray(getattr(np, kind)(*operands), float)
        if not operands[0].size:
            return np.zeros(operands[0].shape)
        for side, neutral in enumerate(self._neutral.get(kind, ())):
            if not is_slots(operands[side]) and (operands[side] == neutral).all():
                return operands[1 - side].copy()
        return self._shared(kind, tuple(map(np.atleast_1d, operands)), operands[0].shape)

    def reduce(self, kind: str, operand: np.ndarray) -> np.ndarray:
        if not is_slots(operand := self.folded(operand)):
            return np.asarray(getattr(np, kind)(operand, axis=-1))
        if operand.shape[-1] == 1:
            return operand[..., 0].copy()
        return self._shared(kind, (np.atleast_2d(operand),), operand.shape[:-1])

    def matmul(self, left: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`weights` is a constant matrix. The work grows only with its nonzero entries."""
        used = (weights != 0).any(axis=1)
        left, weights = self.folded(left[..., used]), weights[used]
        if not is_slots(left) or not used.any():
            return left @ weights
        counts = (weights != 0).sum(axis=0)
        most = int(counts.max())
        if most * len(counts) > 2 * counts.sum() + _FEW:  # the full columns apart from the rest
            result = np.zeros((*left.shape[:-1], len(counts)), np.int64)
            for part in (2 * counts > most, 2 * counts <= most):
                result[..., part] = self.slots(self.matmul(left, weights[:, part]))
            return result
        if most == 1 or 3 * most <= len(weights):
            rows = np.argsort(weights.T == 0, axis=1, kind="stable")[:, :most]
            factors = np.take_along_axis(weights.T, rows, axis=1)
            return self.reduce("sum", self.elementwise("multiply", left[..., rows], factors))
        operands = left.reshape(-1, len(weights)), weights
        result = self._shared("matmul", operands, (len(operands[0]), weights.shape[1]))
        return result.reshape(*left.shape[:-1], -1)

    def look_up(self, indices: np.ndarray, table: np.ndarray) -> np.ndarray:
        """These columns of a constant matrix. Each index must be a whole number inside it."""
        if not is_slots(indices := self.folded(indices)):
            return table[:, indices.astype(int)]
        shape = len(table), len(indices)
        return self._shared("look_up", (indices, table), shape) if table.size else np.zeros(shape)

    def sources(self, operands: Iterable[np.ndarray]) -> list[int]:
        """The operations whose results `operands` read, in order."""
        read = (operand.ravel().tolist() for operand in operands if is_slots(operand))
        return sorted({self.owners[slot] for slots in read for slot in slots})

    def needed(self, outputs: Iterable[np.ndarray]) -> list[int]:
        """The operations on which `outputs` depend, in order."""
        wanted = set(self.sources(outputs))
        for index in reversed(range(len(self.operations))):
            if index in wanted:
                wanted.update(self.sources(self.operations[index].operands))
        return sorted(wanted)

    def folded(self, operand: np.ndarray) -> np.ndarray:
        """The operand as constants, if it holds nothing else."""
        if is_slots(operand) and all(slot in self._known for slot in operand.flat):
            return np.array([self._known[slot] for slot in operand.flat]).reshape(operand.shape)
        return operand

    def _shared(
        self, kind: str, operands: tuple[np.ndarray, ...], shape: tuple[int, ...]
    ) -> np.ndarray:
        key = kind, *((x.dtype.kind, x.shape, x.tobytes()) for x in operands)
        if key not in self._seen:
            self._seen[key] = self._append(kind, tuple(x.copy() for x in operands), shape)
        return self._seen[key].reshape(shape).copy()

    def _append(
        self, kind: str, operands: tuple[np.ndarray, ...], shape: tuple[int, ...]
    ) -> np.ndarray:
        result = len(self.owners) + np.arange(int(np.prod(shape))).reshape(shape or (1,))
        self.owners += [len(self.operations)] * result.size
        self.operations.append(Operation(kind, operands, result))
        return result.reshape(shape).copy()
