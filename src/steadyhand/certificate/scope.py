"""Where a proof holds, and what that lets the model of the loop assume."""

from __future__ import annotations

from typing import ClassVar

import msgspec
import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.controller.law import Law, core
from steadyhand.plants.models import Window
from steadyhand.plants.plant import Plant


class Global(msgspec.Struct, frozen=True, eq=False, tag="global"):
    """Every state. The proof compares any two runs, and a limit is any slope from 0 to 1."""

    name: ClassVar[str] = "global"
    # Whether one of the two runs rests at the operating point. If so, the reference, the residual
    # and the model's drift disturb the other. If not, both runs have them, and they cancel.
    anchored: ClassVar[bool] = False

    def window(self, plant: Plant) -> Window | None:
        """The states and inputs over which the Jacobian must be bounded. None is all of them."""
        if not plant.limited.any():
            return None
        reach = np.maximum(plant.u_max - plant.u_point, plant.u_point - plant.u_min) + plant.load
        return Window(np.full(plant.model.shape[0], np.inf), reach)

    def least_slopes(self, plant: Plant, law: Law) -> tuple[np.ndarray, np.ndarray]:
        """Of each input's limit, and of its rate limit."""
        clip = np.where(plant.limited, 0.0, 1.0)
        return clip, np.ones(len(clip)) if law.rate_limit is None else law.rate_limit.leak

    def reference_radius(self, plant: Plant) -> np.ndarray:
        return np.full(len(plant.tracked), np.inf)

    def bounds(self, plant: Plant, law: Law) -> dict[str, np.ndarray]:
        """What the signals of `loop.Loop` must stay below."""
        return {}

    def require_premises(self, plant: Plant, law: Law) -> None:
        free = np.isinf([plant.state_box.low, plant.state_box.high])
        require(free, "region: a model with a box of states needs one")


class Regional(msgspec.Struct, frozen=True, eq=False, tag="regional"):
    """An invariant set round the operating point, in which no limit is reached."""

    state: np.ndarray  # radii: the Jacobian is bounded over these states ...
    input: np.ndarray  # ... and inputs
    reference: np.ndarray

    name: ClassVar[str] = "regional"
    anchored: ClassVar[bool] = True

    def window(self, plant: Plant) -> Window:
        return Window(self.state, self.input)

    def least_slopes(self, plant: Plant, law: Law) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(plant.inputs)), np.ones(len(plant.inputs))

    def reference_radius(self, plant: Plant) -> np.ndarray:
        return self.reference

    def bounds(self, plant: Plant, law: Law) -> dict[str, np.ndarray]:
        bounds = {"x": self.state, "applied": self.input, "wanted": plant.headroom}
        if law.rate_limit is not None:
            bounds["move"] = np.where(law.rate_limit.leak < 1, law.rate_limit.knee, np.inf)
        return bounds

    def require_premises(self, plant: Plant, law: Law) -> None:
        n, m, _ = plant.model.shape
        shapes = self.state.shape, self.input.shape, self.reference.shape
        fits = shapes == ((n,), (m,), plant.tracked.shape)
        require(fits, "shapes: the region does not fit the plant")
        require(self.reference >= 0, "region: its range of references is negative")
        inside = self.state <= plant.state_radius
        require(inside, "region: it reaches outside the model's box of states")
        at_rest = core(law.core, np.zeros(m), np.zeros(m))
        require(at_rest == 0, "region: the core is not zero at rest")


Scope = Global | Regional
