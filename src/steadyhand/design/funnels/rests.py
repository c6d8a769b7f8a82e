"""Where the middle plant rests for each reference, and the plant round those rests."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.funnels.backup import joined
from steadyhand.certificate.funnels.conditions import linear_sensor
from steadyhand.certificate.funnels.local import Layout, Local, sampled, tangent
from steadyhand.controller.arrays import times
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
    pushed: np.ndarray  # from a constant push on X+ to [X; u], with no error on what is tracked
    local: Local
    sensor: np.ndarray
    noise: np.ndarray
    sectors: bool = False  # as in a `Backup`

    @property
    def slide(self) -> np.ndarray:
        return self.slope * self.cells.radius[:, None]

    @property
    def all_measured(self) -> bool:
        return bool(np.linalg.matrix_rank(self.sensor) == self.sensor.shape[1])

    def take(self, which: list[int]) -> Rests:
        own = self.cells[which], self.centre[which], self.slope[which], self.pushed[which]
        return Rests(*own, self.local.take(which), *self[5:])


def rests_of(plant: Plant, cells: Interval) -> Rests:
    """Of the middle of each cell. With inputs to spare, they move as little as they can."""
    at, w = Layout.of(plant), cells.centre
    (n, m), t = at[:2], len(plant.tracked)
    gather, point = at.at_rest(np.eye(n + m)[None])[0], np.zeros((len(w), n + m))
    for share in np.minimum(np.arange(STAGES + POLISH + 1) / STAGES, 1):
        found = tangent(plant, at.at_rest(point))
        sensed = found.sensed.row[:, plant.tracked, : len(gather)]
        jacobian = np.nan_to_num(np.hstack([found.rate[..., : len(gather)], sensed]) @ gather)
        if share == 0:
            scale = equilibration(jacobian[0])
        inverse, rows = _inverse(jacobian, scale), scale[:, :1]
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
    local, d = sampled(plant, found), at.d
    change = local.step[..., : d + m] - np.eye(d, d + m)
    system = joined([change, sensor[plant.tracked] @ np.eye(n, d + m)], -2)
    pushed = -_inverse(system, equilibration(system[0]))[..., :d]
    return Rests(cells, centre, slope, pushed, local, sensor, noise)


def _inverse(matrices: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Their pseudo-inverses, in the units of an `equilibration`."""
    rows, columns = scale[:, :1], scale[0] / scale[0, 0]
    return columns[:, None] * np.linalg.pinv(matrices * scale, 1e-11) * rows.T


def named(plant: Plant, w: np.ndarray) -> str:
    signals = zip(plant.tracked, w + plant.y_point[plant.tracked], strict=True)
    words = [
        f"{plant.measurements[i].name} = {plant.measurements[i].amount(float(f'{x:.4g}'))}"
        for i, x in signals
    ]
    return f"the reference {listing(words)}"
