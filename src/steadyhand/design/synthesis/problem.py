"""What tuning minimises and respects, laid out on a grid of frequencies and one of times.

The cost is  log IAE(loads) + w log IAE(set-points) + w log IAE(measured disturbances).  The limits
are on the peak sensitivity, at the inputs and the outputs, and on each command's ripple.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from steadyhand.design.analysis import response
from steadyhand.design.analysis.response import Family, SampledPlant
from steadyhand.design.synthesis.compensator import error_map
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.design.synthesis.starts import steady_state
from steadyhand.design.synthesis.structures import predicted_periods
from steadyhand.plants.plant import Plant

DISTURBANCE_NOISE = 0.003  # of its bound: what keeps the feed-forward's lead finite
STEP = 0.025  # of the grid
BANDS = 8  # of frequency: each has its own limit on the sensitivity, which keeps the limits smooth


def costly(plant: Plant) -> bool:
    """Whether one trial is slow, so that a search must make do with fewer."""
    return len(plant.inputs) > 2


class Problem:
    """The first `costed` plants give the cost, and all of them the limits.

    `band` is about the loop's bandwidth, and `width` the share of the unmodelled error that counts.
    """

    def __init__(
        self,
        plant: Plant,
        requirements: Requirements,
        plants: Sequence[SampledPlant],
        costed: int,
        band: tuple[float, float],
        step: float = STEP,
        width: float = 1.0,
    ) -> None:
        self.plant, self.requirements, self.plants = plant, requirements, list(plants)
        self.costed, self.band, self.step, self.width = costed, band, step, width
        family = Family.of(plant, plants, response.grid(plants, band, step))
        self.family, self.steady = family._replace(error=width * family.error), steady_state(plant)
        self.angles, self.delta = family.angles, np.expm1(1j * family.angles)
        (_, m, p), t = plant.model.shape, len(plant.tracked)
        bounds, measured = np.zeros(0), np.zeros(0, bool)
        if plant.disturbances is not None:
            bounds, measured = plant.disturbances.bound, plant.disturbances.measured
        # The columns: loads, errors of the sensors, references, disturbances, errors in reading d.
        sizes = m, p, t, len(bounds), measured.sum()
        self.load, self.sensor, self.reference, self.disturbance, self.reading = np.split(
            np.arange(sum(sizes)), np.cumsum(sizes)[:-1]
        )
        one = np.eye(sum(sizes))
        self.direct = np.vstack(
            [one[self.reference], one[self.disturbance[measured]] + one[self.reading]]
        )
        self.noise = np.zeros(len(one))
        self.noise[self.sensor], self.noise[self.reading] = (
            plant.noise,
            DISTURBANCE_NOISE * bounds[measured],
        )
        self.steps = np.concatenate([self.load, self.reference, self.disturbance])
        load = plant.load if plant.load.any() or bounds.any() else np.ones(m)
        self.step_sizes = np.concatenate([load, plant.reference_span, bounds])
        self.groups = np.concatenate([np.zeros(m, int), np.ones(t, int), 2 * measured])
        self.error = error_map(plant)
        ages = np.arange(1, 1 + predicted_periods(plant).max())
        self.phasors = np.exp(-1j * np.outer(self.angles, ages))
        self.scales = response.sensitivity_scales(plant)
        self.widths = np.gradient(self.angles) / np.pi
        self.widths[[0, -1]] /= 2
        near = np.geomspace(band[0] / 2, min(4 * band[1], 3.0), BANDS - 1)
        self.bands = np.unique(np.append(0, np.searchsorted(self.angles, near)))
        self._prepare_steps()

    def around(self, band: tuple[float, float]) -> Problem:
        step = min(self.step, STEP)
        return Problem(
            self.plant, self.requirements, self.plants, self.costed, band, step, self.width
        )

    def exposed(self, periods: float) -> Problem:
        asked, grid = self.requirements._replace(exposure=periods), (self.band, self.step)
        return Problem(self.plant, asked, self.plants, self.costed, *grid, self.width)

    def _prepare_steps(self) -> None:
        """e_k = (2 / pi) int Re E(w) cos(w k) dw, exactly for an E that is linear between angles.

        The times thin out as they grow, so one grid serves the fast start and the slowest tail.
        """
        (slow, fast), angles, plant = self.band, self.angles, self.plant
        first = max(0.1 / fast, 1) * np.arange(50)
        later = np.exp(np.arange(np.log(first[-1]), np.log(600 / slow + 70), 0.025))
        k = np.unique(np.append(first, later).round())[:, None]
        middle, half = (angles[1:] + angles[:-1]) / 2, np.diff(angles) / 2
        by_slope = -middle * np.sinc(k * middle / np.pi) * np.sinc(k * half / np.pi)
        self.transform = -np.diff(np.pad(by_slope, ((0, 0), (1, 1))), axis=1) * (2 / np.pi)
        self.transform[0] = self.widths
        self.times, self.durations = k[:, 0], np.gradient(k[:, 0])
        # The delay that all inputs share is taken out, or its ripple would need a finer grid.
        self.shifts = np.array([one.whole.min() for one in self.plants[: self.costed]])
        shifted = np.exp(1j * self.shifts[:, None] * angles)[..., None, None]
        commanded = np.arange(len(self.steps)) < len(self.load) + len(self.reference)
        self.advance = np.where(commanded, shifted, 1)
        # An output with no integrator keeps an offset, which counts for a while.
        leak = slow / 20 * ~plant.integrate[:, None]
        self.unit_step = (1 + self.delta[:, None, None]) / (self.delta[:, None, None] + leak)
        self.target = np.eye(len(self.direct.T))[self.reference][:, self.steps]
        weights = plant.cost_weights / plant.reference_span
        self.weights = weights[:, None] * self.step_sizes
