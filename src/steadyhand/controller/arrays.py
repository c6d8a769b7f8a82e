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
        most = max(np.count_nonzero(matrix, axis=1).max(), 1)
        columns = np.argsort(matrix == 0, axis=1, kind="stable")[:, :most].astype(np.int64)
        return cls(np.take_along_axis(matrix, columns, axis=1), columns)

    def of(self, vector: Array) -> Array:
        if self.columns is None:
            return vector.dot(self.weights.T)
        return (vector[..., self.columns] * self.weights).sum(axis=-1)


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
