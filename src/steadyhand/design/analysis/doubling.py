"""Riccati and Lyapunov equations by doubling: step k accounts for 2 ** k periods.

A design solves thousands of them with about ten states each, where SciPy's general solvers spend
several times longer on set-up than this takes in all.
"""

from __future__ import annotations

import numpy as np

MOST_STEPS = 40


def riccati(a: np.ndarray, g: np.ndarray, h: np.ndarray) -> np.ndarray:
    """The least X with X = a X (1 - g X)^-1 a' + h. Raises LinAlgError if it finds none."""
    size = len(a)
    identity = np.eye(size)
    for _ in range(MOST_STEPS):
        both = np.linalg.solve(identity - h @ g, np.concatenate([a, h], axis=1))
        through = a @ both
        added = through[:, size:] @ a.T
        a, g, h = through[:, :size], g + a.T @ g @ both[:, :size], h + added
        share = added.diagonal() / h.diagonal()
        if not share.min() > -1e-9:  # the true sequence only rises
            break
        if share.max() < 1e-14:
            return (h + h.T) / 2
    raise np.linalg.LinAlgError("the Riccati equation has no solution")


def lyapunov(a: np.ndarray, h: np.ndarray) -> np.ndarray:
    """X = a X a' + h, for a stable `a`, to a few digits."""
    for _ in range(MOST_STEPS):
        h, a = h + a @ h @ a.T, a @ a
        if not abs(a).max() > 1e-5:
            break
    return h
