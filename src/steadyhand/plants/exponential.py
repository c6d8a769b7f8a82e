"""The matrix exponential that samples a plant."""

import numpy as np

from steadyhand.errors import NotCertified


def exponential(matrices: np.ndarray) -> np.ndarray:
    """Of one matrix, or of a stack of like ones."""
    from scipy.linalg import expm, matrix_balance  # slow to import, and discrete plants need none

    with np.errstate(all="ignore"):
        # Balancing by powers of two is exact, and keeps units from costing accuracy.
        typical = abs(matrices).reshape(-1, *matrices.shape[-2:]).max(axis=0)
        scale = matrix_balance(typical, permute=False, separate=True)[1][0]
        result = expm(matrices / scale[:, None] * scale) * scale[:, None] / scale
    if not np.isfinite(result).all():
        raise NotCertified("sampling: the plant's growth over one period cannot be bounded")
    return result
