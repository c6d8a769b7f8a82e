"""How the checker states a condition."""

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.errors import NotCertified


def require(holds: ArrayLike, condition: str) -> None:
    """Of one value, or of each of many. Write it so that a NaN fails."""
    if not np.all(holds):
        raise NotCertified(condition)
