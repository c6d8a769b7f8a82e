"""The conditions on a chain of funnels, each as a share of what is allowed: below 1, it holds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.certificate.funnels.backup import Backup, box_of, farthest, image, joined, total
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout, Tangent
from steadyhand.controller.funnels import Chain, by_cell
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant

FULL = 1 - 1e-7  # of each bound: the rest is an allowance for rounding
EFFORTS = np.linspace(0, 1, 13) ** 1.5  # between which a prediction's error is bounded


class Observer(NamedTuple):
    """The prediction's error is `shape` times a vector of length at most 1."""

    sensor: np.ndarray
    correction: np.ndarray
    noise: np.ndarray
    shape: np.ndarray

    @property
    def kept(self) -> np.ndarray:
        """I - L C: what the measurement leaves of the prediction's error."""
        return np.eye(self.shape.shape[-1]) - self.correction @ self.sensor

    @property
    def unseen(self) -> np.ndarray:
        """The columns of the estimate's error."""
        return joined([self.kept @ self.shape, self.correction * self.noise])

    def closed(self, backup: Backup) -> tuple[np.ndarray, np.ndarray]:
        """A (I - L C) in the ellipsoid's coordinates, and the decay that `growth` takes."""
        a = backup.local.step[..., : backup.at.n, : backup.at.n]
        closed = np.linalg.inv(self.shape) @ a @ self.kept @ self.shape
        return closed, np.linalg.norm(closed, 2, axis=(-2, -1)).clip(1e-3, 0.999)

    def growth(self, backup: Backup, errors: np.ndarray) -> np.ndarray:
        """As `Backup.growth`, for e+ = A ((I - L C) e - L noise) + `Backup.misprediction`."""
        n, (closed, decay) = backup.at.n, self.closed(backup)
        columns = joined([backup.local.step[..., :n, :n] @ self.correction * self.noise, errors])
        return image(closed, np.linalg.inv(self.shape) @ columns, decay)[..., -1].min(axis=0)


class Pairs(NamedTuple):
    """Each cell with each that touches it, itself included, and the gap between their rests."""

    first: np.ndarray
    second: np.ndarray
    gap: np.ndarray  # (pairs, d, 1 + t): columns, for any w that the two share

    @classmethod
    def of(cls, cells: Interval, centre: np.ndarray, slope: np.ndarray) -> Pairs:
        low = np.maximum(cells.low[:, None], cells.low)
        high = np.minimum(cells.high[:, None], cells.high)
        first, second = np.nonzero((low <= high).all(axis=-1))
        shared = Interval(low[first, second], high[first, second])

        def rest(k: np.ndarray) -> np.ndarray:
            middle = centre[k, :, None] + slope[k] @ (shared.centre - cells.centre[k])[..., None]
            return joined([middle, slope[k] * shared.radius[:, None]])

        return cls(first, second, rest(first) - rest(second))

    def arriving(self, attractor: Spread, unseen: np.ndarray) -> Spread:
        """The estimate of X, less the second's rest, once X is in the first's attractor."""
        own = attractor.box[self.first], self.gap, np.eye(self.gap.shape[1], len(unseen)) @ unseen
        return Spread(attractor.ball[self.first], joined([*own]))


def measures_all(chain: Chain) -> bool:
    """Whether the measurement leaves only rounding of a prediction's error of a funnel's size."""
    sensor, correction = chain.settings.sensor, chain.settings.correction
    shapes = np.linalg.inv(by_cell(chain.funnels).metric)[:, : len(correction)]
    sizes = np.linalg.norm(shapes, axis=-1).min(axis=0)
    return bool((abs(np.eye(len(sizes)) - correction @ sensor) @ sizes <= 1e-11 * sizes).all())


def linear_sensor(plant: Plant, found: Tangent, x: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Requires y = C x round each rest `x`. Returns the noise, with the rounding of that."""
    finite = all(np.isfinite(part).all() for part in found[:4])
    require(finite, "funnels: the model is undefined, or has no slope, at a rest")
    (value, rows, error), n = found.sensed, c.shape[1]
    linear = np.allclose(rows[..., :n], c, rtol=1e-13, atol=0) and not rows[..., n:].any()
    wrong = (abs(value - x @ c.T) + error).max(axis=0)
    size = (abs(x) + abs(plant.x_point)).max(axis=0) @ abs(c).T + abs(plant.y_point)
    exact = (abs(value - x @ c.T) <= 1e-9 * size + 4 * error).all()
    require(
        linear and exact and (wrong[plant.tracked] <= 1e-7 * plant.reference_span).all(),
        "sensor: funnels need measurements that are a known linear map of the state",
    )
    return plant.noise + wrong


def estimate_margin(metric: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return farthest(metric[..., : unseen.shape[-2]], box_of(unseen))


def error_in(metrics: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(cells, k): the longest of each cell's `Backup.misprediction` in each of its k metrics."""
    n, metrics = errors.shape[-2], metrics[..., : errors.shape[-2]]
    ways = [*errors, total(errors)[..., None] * np.eye(n)]
    grams = (way[:, None].mT @ (metrics.mT @ metrics) @ way[:, None] for way in ways)
    return np.sqrt(np.min([abs(gram).sum(axis=(-2, -1)) for gram in grams], axis=0))


def shield_room(
    backup: Backup, metrics: np.ndarray, reach: np.ndarray, effort: np.ndarray, more: np.ndarray
) -> np.ndarray:
    """(cells, k): if |[the predicted gap; the effort]| is within this, the true gap is within 1.

    An effort between two of `EFFORTS` takes the lower from that room, and errs no more than the
    higher does, or than any command within `reach`. `more` are further columns of the error.
    """

    def error(spread: Spread) -> np.ndarray:
        return error_in(metrics, joined([backup.misprediction(spread)[0], more])) / FULL

    most = error(backup.under_any(reach))
    errors = np.fmin(most, [error(backup.under_effort(effort, high)) for high in EFFORTS[1:]])
    return np.hypot((1 - errors).clip(0), FULL * EFFORTS[:-1, None, None]).min(axis=0)


def state_reach(backup: Backup, sensor: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Of [x; y] from the cell's middle, between the samples too."""
    rows = np.vstack([np.eye(backup.at.n), sensor])
    states = Spread(backup.funnel.ball[..., : backup.at.n, :], backup.slide[..., : backup.at.n, :])
    return states.reach(rows) + moved @ abs(rows).T


def state_room(plant: Plant, sensor: np.ndarray, x: np.ndarray) -> np.ndarray:
    """From x, and its y, to the nearer limit on each."""
    states, outputs = plant.state_reach, plant.output_box
    low = np.append(states.low, outputs.low - plant.y_point)
    high = np.append(states.high, outputs.high - plant.y_point)
    both = np.concatenate([x, x @ sensor.T], axis=-1)
    return np.minimum(high - both, both - low)


def command_reach(at: Layout, spread: Spread) -> tuple[np.ndarray, np.ndarray]:
    """Of the command from the cell's middle, and of its move in a period if that is part of X."""
    u = np.eye(at.size)[at.d : at.d + at.m]
    return spread.reach(u), spread.reach(u - np.eye(at.size)[at.n : at.n + at.m])
