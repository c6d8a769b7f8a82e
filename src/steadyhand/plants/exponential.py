"""The matrix exponential that samples a plant for simulation. Proofs bound theirs instead."""

import numpy as np
from scipy.linalg import expm, matrix_balance


@np.errstate(all="ignore")
def exponential(matrices: np.ndarray) -> np.ndarray:
    """Of one matrix, or of a stack of like ones."""
    # Balancing by powers of two is exact, and keeps units from costing accuracy.
    typical = abs(matrices).reshape(-1, *matrices.shape[-2:]).max(axis=0)
    scale = matrix_balance(typical, permute=False, separate=True)[1][0]
    return expm(matrices / scale[:, None] * scale) * scale[:, None] / scale
