"""What integrators prove of the errors at rest."""

import numpy as np


def summed_to_zero(gains: np.ndarray) -> np.ndarray:
    """Which entries of e must be zero where K e is, for K = `gains`."""
    summed = np.asarray(gains.any(axis=0))
    return summed & bool(summed.any() and np.linalg.matrix_rank(gains) == summed.sum())
