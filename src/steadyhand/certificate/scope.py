"""Where a proof holds, and what that lets the model of the loop assume."""

from __future__ import annotations

from typing import ClassVar

import msgspec
import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.controller.law import Law
from steadyhand.plants.intervals import Interval, around, point, within
from steadyhand.plants.plant import Plant


class Global(msgspec.Struct, frozen=True, eq=False, tag="global"):
    """Every state. The proof compares any two runs, and a limit is any slope from 0 to 1."""

    name: ClassVar[str] = "global"
    # Whether one of the two runs rests at the operating point. If so, the reference, the residual
    # and the model's drift disturb the other. If not, both runs have them, and they cancel.
    anchored: ClassVar[bool] = False
    has_region: ClassVar[bool] = False  # whether it bounds the runs from some starts
    # Whether its bounds count the residual's effect on the state, which training must then keep.
    counts_residual: ClassVar[bool] = False

    def window(self, plant: Plant) -> Interval | None:
        """The states and inputs over which the Jacobian must be bounded. None is all of them."""
        if not plant.limited.any():
            return None
        reach = np.maximum(plant.u_max - plant.u_point, plant.u_point - plant.u_min) + plant.load
        return plant.near(np.append(np.full(plant.model.shape[0], np.inf), reach))

    def least_slopes(self, plant: Plant, law: Law) -> tuple[np.ndarray, np.ndarray]:
        """Of each input's limit, and of its rate limit."""
        clip = np.where(plant.limited, 0.0, 1.0)
        return clip, np.ones(len(clip)) if law.rate_limit is None else law.rate_limit.leak

    def reference_radius(self, plant: Plant) -> np.ndarray:
        return np.full(len(plant.tracked), np.inf)

    def references(self, plant: Plant) -> Interval:
        """Those that the proof allows, in physical units."""
        return around(self.reference_radius(plant))

    def bounds(self, plant: Plant, law: Law) -> dict[str, np.ndarray]:
        """What the signals of `loop.Loop` must stay below."""
        return {}

    def require_premises(self, plant: Plant, law: Law) -> None:
        require(not plant.has_output_limits, "region: y_min and y_max need one")


class Regional(msgspec.Struct, frozen=True, eq=False, tag="regional"):
    """An invariant set round the operating point, in which no limit is reached."""

    state: np.ndarray  # radii: the Jacobian is bounded over these states ...
    input: np.ndarray  # ... and inputs
    reference: np.ndarray

    name: ClassVar[str] = "regional"
    anchored: ClassVar[bool] = True
    has_region: ClassVar[bool] = True
    counts_residual: ClassVar[bool] = True

    def window(self, plant: Plant) -> Interval:
        return plant.near(np.append(self.state, self.input))

    def least_slopes(self, plant: Plant, law: Law) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(plant.inputs)), np.ones(len(plant.inputs))

    def reference_radius(self, plant: Plant) -> np.ndarray:
        return self.reference

    def references(self, plant: Plant) -> Interval:
        return point(plant.y_point[plant.tracked]) + around(self.reference)

    def bounds(self, plant: Plant, law: Law) -> dict[str, np.ndarray]:
        bounds = {"x": self.state, "applied": self.input, "wanted": plant.headroom}
        if law.rate_limit is not None:
            bounds["move"] = law.rate_limit.free_move
        if plant.has_output_limits:
            box = plant.output_box
            bounds["y"] = np.minimum(box.high - plant.y_point, plant.y_point - box.low)
        return bounds

    def require_premises(self, plant: Plant, law: Law) -> None:
        n, m, _ = plant.model.shape
        shapes = self.state.shape, self.input.shape, self.reference.shape
        fits = shapes == ((n,), (m,), plant.tracked.shape)
        require(fits, "shapes: the region does not fit the plant")
        require(self.reference >= 0, "region: its range of references is negative")
        inside = self.state <= plant.state_radius
        require(inside, "region: it reaches outside the model's box of states")


class Confined(msgspec.Struct, frozen=True, eq=False, tag="confined"):
    """All that can follow a box of starts, with the plant's references. Limits may be reached.

    `reach` bounds those runs. The cells' inequality needs only the slopes that they can meet.
    Each array has two rows. The boxes are in physical units.
    """

    start: np.ndarray
    state: np.ndarray  # the Jacobian is bounded over these states ...
    input: np.ndarray  # ... and inputs
    gains: np.ndarray  # what `reach` takes for each limit, and for each rate limit
    slopes: np.ndarray  # the least of each that the cells cover
    splits: tuple[int, ...]  # the tree of the cells of `reach`
    correlated: bool = False  # as in a `Block`, for those cells
    everywhere: bool = False  # if so, the cells cover all that they would in the global scope

    anchored: ClassVar[bool] = False
    has_region: ClassVar[bool] = True
    counts_residual: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return Global.name if self.everywhere else Regional.name

    @property
    def local(self) -> Confined:
        return msgspec.structs.replace(self, everywhere=False)

    def window(self, plant: Plant) -> Interval | None:
        if self.everywhere:
            return Global().window(plant)
        return Interval(*np.hstack([self.state, self.input]))

    def least_slopes(self, plant: Plant, law: Law) -> tuple[np.ndarray, np.ndarray]:
        return Global().least_slopes(plant, law) if self.everywhere else (*self.slopes,)

    def reference_radius(self, plant: Plant) -> np.ndarray:
        at = plant.y_point[plant.tracked]
        return np.maximum(plant.reference_max - at, at - plant.reference_min)

    def references(self, plant: Plant) -> Interval:
        return Interval(plant.reference_min, plant.reference_max)

    def bounds(self, plant: Plant, law: Law) -> dict[str, np.ndarray]:
        return {}

    def require_premises(self, plant: Plant, law: Law) -> None:
        n, m, _ = plant.model.shape
        shapes = [part.shape for part in msgspec.structs.astuple(self)[:5]]
        require(shapes == [(2, n)] * 2 + [(2, m)] * 3, "shapes: the region does not fit the plant")
        start, at = Interval(*self.start), plant.x_point
        require(within(point(at), start), "region: its starts do not hold the operating point")
        require(within(start, Interval(*self.state)), "region: a start is outside its box")
        require(plant.unmodelled is None, "region: no impulse response covers unmodelled dynamics")


Scope = Global | Regional | Confined | Chained
