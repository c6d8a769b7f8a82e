"""What the law needs of an array library: NumPy, JAX, or the exports' tracer."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

Array = Any  # a NumPy or a JAX array, or a traced one
Namespace = Any  # numpy or jax.numpy
_SMALL = 4096  # up to this many entries a dense product is the quicker


class LinearMap(NamedTuple):
    """A matrix. A large one keeps only each row's non-zero `weights`, and their `columns`."""

    weights: Array
    columns: Array | None = None

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> LinearMap:
        if matrix.size <= _SMALL:
            return cls(matrix)
        return cls.from_entries(*_entries(matrix), len(matrix))

    @classmethod
    def from_entries(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, height: int
    ) -> LinearMap:
        """A shorter row is filled up with zeros."""
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        places = rows, np.arange(len(rows)) - rows.searchsorted(rows)
        shape = height, places[1].max(initial=0) + 1
        weights, indices = np.zeros(shape), np.zeros(shape, np.int64)
        weights[places], indices[places] = values[order], columns[order]
        return cls(weights, indices)

    def of(self, vector: Array) -> Array:
        if self.columns is None:
            return vector.dot(self.weights.T)
        return (vector[..., self.columns] * self.weights).sum(axis=-1)


class Sparse(NamedTuple):
    """A matrix for `dot`, which can also be transposed, scaled, and made an array again."""

    by_rows: LinearMap
    by_columns: LinearMap

    @classmethod
    def of(cls, matrix: Array) -> Sparse:
        if isinstance(matrix, Sparse):
            return matrix
        (rows, columns, values), (height, width) = _entries(matrix), matrix.shape
        return cls(
            LinearMap.from_entries(rows, columns, values, height),
            LinearMap.from_entries(columns, rows, values, width),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.by_rows.weights), len(self.by_columns.weights)

    @property
    def T(self) -> Sparse:
        return Sparse(self.by_columns, self.by_rows)

    def __mul__(self, factor: Array) -> Sparse:
        return Sparse(*(form._replace(weights=form.weights * factor) for form in self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        matrix, (weights, columns) = np.zeros(self.shape, dtype), self.by_rows
        rows, used = np.nonzero(weights)
        matrix[rows, np.asarray(columns)[rows, used]] = weights[rows, used]
        return matrix


def _entries(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of those that are not zero."""
    rows, columns = np.divmod(np.flatnonzero(matrix != 0), matrix.shape[1])
    return rows, columns, matrix[rows, columns]


def dot(vector: Array, matrix: Array) -> Array:
    """vector @ matrix. On small arrays NumPy's `dot` takes half the time of `@`."""
    return matrix.by_columns.of(vector) if isinstance(matrix, Sparse) else vector.dot(matrix)


def clip(xp: Namespace, value: Array, low: Array, high: Array) -> Array:
    """Several times quicker than NumPy's own, on a few numbers."""
    return xp.minimum(xp.maximum(value, low), high)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def columns(table: Array, indices: Array) -> Array:
    """`table[..., indices]` for each vector of whole numbers on the last axis of `indices`."""
    if hasattr(indices, "look_up"):
        return indices.look_up(table)
    rows = indices.__array_namespace__().asarray(table.reshape(-1, table.shape[-1]).T)
    return rows[indices.astype(int)].mT.reshape((*indices.shape[:-1], *table.shape[:-1], -1))
