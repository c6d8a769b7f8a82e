"""The robustness that a design must have: what the user asked for, or the defaults."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.errors import NotCertified
from steadyhand.plants.analysis import LOAD_SHARE, default_disturbances
from steadyhand.plants.plant import Plant

MAX_SENSITIVITY = 2.0
RIPPLE_SHARE = 0.01  # of the input's range
# Tuning stays this far inside each limit, which leaves room for the networks' slopes.
SENSITIVITY_RESERVE, RIPPLE_RESERVE = 0.008, 0.015


class Unmet(NotCertified):
    """There is a proof, but not at the robustness that the user asked for."""

    def __init__(self, key: str, asked: ArrayLike, found: ArrayLike) -> None:
        super().__init__(key, asked, found)
        self.key, self.asked, self.found = key, np.asarray(asked), np.asarray(found)


class Requirements(NamedTuple):
    sensitivity: float
    ripple: np.ndarray
    penalties: np.ndarray  # on the log of each excess. A limit that the user gave weighs more
    exposure: float = 0.0  # the periods of noise whose error counts with that of each load step

    @classmethod
    def of(cls, plant: Plant) -> Requirements:
        """An input with no limits has the range of which its load would be the default share."""
        ripple, width = plant.ripple, plant.u_max - plant.u_min
        if ripple is None and not np.isfinite(width).all():
            load = np.maximum(plant.load, default_disturbances(plant)[0])
            width = np.where(np.isfinite(width) | (load == 0), width, load / LOAD_SHARE)
        penalties = [20 if plant.max_sensitivity is None else 60, 8 if ripple is None else 60]
        return cls(
            plant.max_sensitivity or MAX_SENSITIVITY,
            RIPPLE_SHARE * width if ripple is None else ripple,
            np.array(penalties, float),
        )

    @property
    def tuned_sensitivity(self) -> float:
        return 1 + (self.sensitivity - 1) * (1 - 2 * SENSITIVITY_RESERVE)

    @property
    def tuned_ripple(self) -> np.ndarray:
        return self.ripple * (1 - RIPPLE_RESERVE)


def require_met(plant: Plant, sensitivity: float, ripple: np.ndarray) -> None:
    """A default may give way. What the user asked for may not."""
    if plant.max_sensitivity is not None and not sensitivity <= plant.max_sensitivity:
        raise Unmet("max_sensitivity", plant.max_sensitivity, sensitivity)
    if plant.ripple is not None and not (ripple <= plant.ripple).all():
        raise Unmet("ripple", plant.ripple, np.maximum(ripple, plant.ripple))
