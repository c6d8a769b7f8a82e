"""Counts of contact forces and limits over control steps."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

import numpy as np

from steadyhand.arm.robot.kernels import FORCE, LIMITED, PENETRATION, SINGULAR

# The first bin of the histogram is no contact at all; the last is open.
FORCE_EDGES = np.array([1e-9, 0.25, 0.5, 0.75, 1.0, 2.0, 5.0, 10.0, 50.0])  # N
FORCE_BINS = ["steps_no_contact", *(f"steps_from_{edge:.2f}N" for edge in FORCE_EDGES)]


class ContactFigures(TypedDict):
    """Each share is of the control steps."""

    share_under_1N: float
    peak_force_N: float
    penetration_mm: float
    contact_share: float
    singular_share: float
    torque_limited_share: float


class Tally(NamedTuple):
    """A row for each simulation or episode.

    A step's force is the largest, over its physics steps, of the sum of the sizes of all the
    arm's contact forces.
    """

    histogram: np.ndarray  # (rows, bins)
    peak_force: np.ndarray
    penetration: np.ndarray
    singular: np.ndarray
    limited: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> Tally:
        return cls(np.zeros((rows, len(FORCE_EDGES) + 1)), *np.zeros((4, rows)))

    def add(self, peaks: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Count `peaks` (steps, rows, 4), from `ArmBatch.loop`."""
        rows = np.arange(peaks.shape[1]) if rows is None else rows
        bins = np.searchsorted(FORCE_EDGES, peaks[..., FORCE], side="right")
        np.add.at(self.histogram, (rows, bins), 1)
        np.fmax.at(self.peak_force, rows, peaks[..., FORCE].max(axis=0))
        np.fmax.at(self.penetration, rows, peaks[..., PENETRATION].max(axis=0))
        self.singular[rows] += (peaks[..., SINGULAR] > 0).sum(axis=0)
        self.limited[rows] += (peaks[..., LIMITED] > 0).sum(axis=0)

    def summary(self) -> ContactFigures:
        counts = self.histogram.sum(axis=0)
        steps = max(counts.sum(), 1)
        return {
            "share_under_1N": float(counts[:-1][FORCE_EDGES <= 1].sum() / steps),
            "peak_force_N": float(self.peak_force.max()),
            "penetration_mm": float(1000 * self.penetration.max()),
            "contact_share": float(counts[1:].sum() / steps),
            "singular_share": float(self.singular.sum() / steps),
            "torque_limited_share": float(self.limited.sum() / steps),
        }
