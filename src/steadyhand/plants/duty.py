"""What the user asks of training: their own cost, and their own profiles of reference and load."""

from __future__ import annotations

import msgspec
import numpy as np

from steadyhand.errors import InputError


class Cost(msgspec.Struct, frozen=True):
    """Weights on what adds to the error, and limits as multiples of the core's own figures.

    `simulation.cost` has the formula.
    """

    overshoot: float = 0.0
    effort: float = 0.0
    travel: float = 0.0
    overshoot_limit: float = 1.0
    travel_limit: float = 3.0
    gain_margin: float = 1.0  # training varies the learned part's gain by up to this factor

    def __post_init__(self) -> None:
        for key, value in msgspec.structs.asdict(self).items():
            least = int(key.endswith(("_limit", "_margin")))
            if not value >= least:
                raise InputError(f"cost.{key} must be at least {least}, not {value:g}")


class Profile(msgspec.Struct, frozen=True, eq=False):
    """Straight lines between rows. `columns` are places in [references; loads; disturbances]."""

    name: str
    times: np.ndarray
    values: np.ndarray  # (rows, columns)
    columns: np.ndarray

    def __post_init__(self) -> None:
        times, fits = self.times, self.values.shape == self.times.shape + self.columns.shape
        if not (fits and self.values.ndim == 2 and self.columns.dtype.kind == "i"):
            raise InputError(f"the profile {self.name} needs a number in each row and column")
        if not (np.isfinite(times).all() and (abs(self.values) < 1e15).all()):
            raise InputError(f"the profile {self.name} has a NaN, an infinity or a huge number")
        if len(times) < 2 or (np.diff(times) < 0).any() or times[0] == times[-1]:
            raise InputError(f"the profile {self.name} needs two rows or more, in order of time")
