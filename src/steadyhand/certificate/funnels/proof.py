"""The proof of a chain of funnels, as data. The funnels themselves are part of the law."""

from __future__ import annotations

from typing import ClassVar

import msgspec
import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.controller.law import Law
from steadyhand.plants.intervals import Interval, point
from steadyhand.plants.plant import Plant


class Chained(msgspec.Struct, frozen=True, eq=False, tag="funnels"):
    """The scope of such a proof. Each array but the observer's has one row for each cell."""

    sectors: bool  # as in `backup.Backup`
    inner: np.ndarray | None  # likewise. With none, no funnel has a shell
    observer: np.ndarray  # the ellipsoid that holds its prediction's error
    backup_decay: np.ndarray
    metric: np.ndarray  # from here on, each core's `proof.Cell`
    decay: np.ndarray
    multipliers: np.ndarray
    scalings: np.ndarray

    name: ClassVar[str] = "funnels"
    anchored: ClassVar[bool] = False
    has_region: ClassVar[bool] = True
    counts_residual: ClassVar[bool] = False  # the shield holds whatever the core's state is

    def window(self, plant: Plant) -> Interval:
        return point(np.append(plant.x_point, plant.u_point))

    def least_slopes(self, plant: Plant, law: Law) -> tuple[np.ndarray, np.ndarray]:
        """No limit is reached where the loop contracts."""
        return np.ones(len(plant.inputs)), np.ones(len(plant.inputs))

    def reference_radius(self, plant: Plant) -> np.ndarray:
        return (self.references(plant) - point(plant.y_point[plant.tracked])).magnitude

    def references(self, plant: Plant) -> Interval:
        return Interval(plant.reference_min, plant.reference_max)

    def bounds(self, plant: Plant, law: Law) -> dict[str, np.ndarray]:
        return {}

    def require_premises(self, plant: Plant, law: Law) -> None:
        linear = (law.core.proportional == 1) & (law.core.offset == 0)
        require(linear, "funnels: the core's networks must pass its command unchanged")
