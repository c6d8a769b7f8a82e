"""One plant, its proof, and what the checker derived from it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.proof import Claims, Proof, sides
from steadyhand.plants.intervals import within
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant


class ProvedCase(NamedTuple):
    plant: Plant
    proof: Proof
    claims: Claims

    @property
    def time_constant(self) -> float:
        return -self.plant.dt / math.log(self.claims.rate)

    @property
    def leaves_box(self) -> np.ndarray:
        """Which states are not proved to keep to the plant's box."""
        extent, box = self.claims.region, self.plant.state_reach
        return ~within(sides(np.full(1, np.inf) if extent is None else extent.state), box)

    @property
    def needs_contact(self) -> bool:
        model = self.plant.model
        nodes = (model.graph if isinstance(model, NonlinearModel) else model.formulas).nodes
        return any(node.operation == "in_contact" for node in nodes)
