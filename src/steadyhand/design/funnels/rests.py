"""Where the middle plant rests for each reference, and the plant round those rests."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.funnels.conditions import linear_sensor
from steadyhand.certificate.funnels.expansion import times
from steadyhand.certificate.funnels.local import Layout, Local, sampled, tangent
from steadyhand.errors import NotCertified
from steadyhand.plants.analysis import equilibration
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant, listing

STAGES, POLISH = 12, 6  # of Newton's method: on the way from the operating point, and at the end


class Rests(NamedTuple):
    """The first axis runs over cells. All is less the operating point."""

    cells: Interval
    centre: np.ndarray  # [X; u]
    slope: np.ndarray
    local: Local
    sensor: np.ndarray
    noise: np.ndarray

    @property
    def slide(self) -> np.ndarray:
        return self.slope * self.cells.radius[:, None]

    def take(self, which: list[int]) -> Rests:
        own = self.cells[which], self.centre[which], self.slope[which], self.local.take(which)
        return Rests(*own, self.sensor, self.noise)


def rests_of(plant: Plant, cells: Interval) -> Rests:
    """Of the middle of each cell. With inputs to spare, they move as little as they can."""
    at, w = Layout.of(plant), cells.centre
    (n, m), t = at[:2], len(plant.tracked)
    gather, point = at.at_rest(np.eye(n + m)[None])[0], np.zeros((len(w), n + m))
    for share in np.minimum(np.arange(STAGES + POLISH + 1) / STAGES, 1):
        found = tangent(plant, point)
        sensed = found.sensed.row[:, plant.tracked, : len(gather)]
        jacobian = np.nan_to_num(np.hstack([found.rate[..., : len(gather)], sensed]) @ gather)
        if share == 0:
            scale = equilibration(jacobian[0])
            rows, columns = scale[:, :1], scale[0] / scale[0, 0]
        inverse = columns[:, None] * np.linalg.pinv(jacobian * scale, 1e-11) * rows.T
        wrong = np.hstack([found.drift, found.sensed.value[:, plant.tracked] - share * w])
        point, last = point - times(inverse, wrong), point
    sizes = times(abs(jacobian), abs(last) + abs(inverse[..., n:]) @ plant.reference_span)
    reached = (abs(wrong) * rows.T <= 1e-9 * (sizes * rows.T).max(axis=1, keepdims=True)).all(
        axis=1
    )
    reached &= (abs(jacobian[:, n:] @ inverse[..., n:] - np.eye(t)) < 1e-6).all(axis=(1, 2))
    if not reached.all():
        raise NotCertified(f"no rest was found for {named(plant, w[reached.argmin()])}")
    sensor = found.sensed.row[0, :, :n]
    noise = linear_sensor(plant, found, last[:, :n], sensor)
    centre, slope = at.at_rest(last), at.at_rest(inverse[..., n:])
    return Rests(cells, centre, slope, sampled(plant, found), sensor, noise)


def named(plant: Plant, w: np.ndarray) -> str:
    signals = zip(plant.tracked, w + plant.y_point[plant.tracked], strict=True)
    words = [
        f"{plant.measurements[i].name} = {plant.measurements[i].amount(float(f'{x:.4g}'))}"
        for i, x in signals
    ]
    return f"the reference {listing(words)}"
