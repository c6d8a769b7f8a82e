"""Where, in or outside its range, a log shows a described plant to be.

A point holds the plant's factors and then each input's delay in periods, as in the design.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.linalg import matrix_balance, schur
from scipy.stats import qmc

from steadyhand.identification.channel import Channel
from steadyhand.identification.estimation import Fit
from steadyhand.identification.leftover import SIGNIFICANT, Bands, bands, frequencies
from steadyhand.identification.log import Log
from steadyhand.identification.response import Path
from steadyhand.plants.intervals import Interval, around, within
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges

BEYOND = 4.0  # a search outside the range goes this many times further, or half its widths
STARTS, DRAWS = 32, 64
LEAST_ERROR = 0.03  # of a factor's value: a machine does not stay as it was logged


def whole_range(plant: Plant) -> Interval:
    factors = ranges(plant.factors)
    return Interval(
        np.append(factors.low, plant.delay_min), np.append(factors.high, plant.delay_max)
    )


def timing_error(plant: Plant, period: float) -> np.ndarray:
    """Of each delay: a log does not say when, within a sample, its values were taken."""
    jitter = np.zeros(len(plant.inputs)) if plant.jitter is None else plant.jitter
    return max(period / plant.dt, 1) / 2 + jitter


def _beyond(plant: Plant, most_delay: float) -> Interval:
    """A factor keeps its sign, and one that is known stays so."""
    whole, m = whole_range(plant), len(plant.inputs)
    low, high = whole.centre - BEYOND * whole.radius, whole.centre + BEYOND * whole.radius
    signed = (whole.low * whole.high > 0) & (whole.radius > 0)
    ends = np.array([whole.low, whole.high])[[0, 0, 1, 1]] * BEYOND ** np.array(
        [[-1], [1], [-1], [1]]
    )
    low, high = np.where(signed, [ends.min(axis=0), ends.max(axis=0)], [low, high])
    low[-m:], high[-m:] = 0, np.maximum(most_delay, plant.delay_max + 1)
    return Interval(low, high)


@dataclasses.dataclass(frozen=True)
class Described:
    """The plant as a model to fit. Theta is the open part of a point, in radii of its range."""

    plant: Plant
    periods: float  # of the plant, in a sample of the log
    span: Interval
    has_gains: bool = False

    @property
    def open(self) -> np.ndarray:
        return self.span.radius > 0

    @property
    def unit(self) -> np.ndarray:
        """A delay may be searched for where the plant gives it no range."""
        radius, m = whole_range(self.plant).radius, len(self.plant.inputs)
        radius[-m:] = np.maximum(radius[-m:], self.periods + self.plant.delay_max / 2)
        return radius[self.open]

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.theta(self.span.low), self.theta(self.span.high)

    def theta(self, point: np.ndarray) -> np.ndarray:
        return (point - whole_range(self.plant).centre)[self.open] / self.unit

    def point(self, theta: np.ndarray) -> np.ndarray:
        found = whole_range(self.plant).centre
        found[self.open] += theta * self.unit
        return found

    def prior(self, theta: np.ndarray) -> np.ndarray:
        """Weak: it holds in the range only what the log does not show."""
        return theta / 2

    def paths(self, theta: np.ndarray, output: int) -> list[Path]:
        plant, (n, m, _) = self.plant, self.plant.model.shape
        assert isinstance(plant.model, LinearModel)
        factors, delays = np.split(self.point(theta), [-m])
        matrix = plant.model.matrices(factors[None])[0]
        if plant.discrete:
            step = np.linalg.matrix_power(
                np.vstack([matrix[:n], np.eye(m, n + m, n)]), round(self.periods)
            )
        else:
            step = matrix * plant.dt * self.periods
        balanced, (scale, _) = matrix_balance(step[:n, :n], permute=False, separate=True)
        a, basis = schur(balanced, "complex")
        b, c = (
            basis.conj().T @ (step[:n, n:] / scale[:, None]),
            (matrix[n + output, :n] * scale) @ basis,
        )
        return [
            Path(j, a, b[:, j], c[None], max(delays[j], 0) / self.periods, plant.discrete)
            for j in range(m)
        ]


class Location(NamedTuple):
    fit: Fit
    point: np.ndarray
    covariance: np.ndarray

    @property
    def error(self) -> np.ndarray:
        return SIGNIFICANT * np.sqrt(self.covariance.diagonal())

    def likely(self, plant: Plant) -> Interval:
        """The range that the log leaves, with room for the machine to change."""
        error = np.maximum(self.error, self._least(plant))
        assert isinstance(self.fit.model, Described)
        span = self.fit.model.span
        return Interval(*np.clip([self.point - error, self.point + error], span.low, span.high))

    def draws(self, plant: Plant) -> np.ndarray:
        """Points of `likely`, correlated: a log may show only a product of factors."""
        rng, box = np.random.default_rng(0), self.likely(plant)
        points = rng.multivariate_normal(
            self.point, self.covariance, 8 * DRAWS, check_valid="ignore", method="eigh"
        )
        beyond = (abs(points - box.centre) / (box.radius + 1e-300))[:, box.radius > 0]
        points = points[np.argsort(beyond.clip(1).sum(axis=1), kind="stable")[:DRAWS]]
        points += self._least(plant) * rng.uniform(-1, 1, points.shape)
        return points.clip(box.low, box.high)

    def leftover(self) -> Bands:
        log = self.fit.channels[0].log
        w = frequencies(len(log.u))
        rows = [
            [path.frequency_response(w) for path in self.fit.paths(c)] for c in self.fit.channels
        ]
        return bands([self.fit], np.transpose(rows, (2, 0, 1)))

    def _least(self, plant: Plant) -> np.ndarray:
        least = LEAST_ERROR * np.maximum(abs(self.point), whole_range(plant).radius)
        return np.minimum(least, whole_range(plant).radius / 2)


def locate(plant: Plant, log: Log) -> tuple[Location, Location]:
    """The likeliest plant within the range, and the best fit if that may be left."""
    periods, whole = log.period / plant.dt, whole_range(plant)
    model, outputs = Described(plant, periods, whole), range(len(log.outputs))
    inside = _best(
        model, [tuple(Channel.plain(log, i, high) for i in outputs) for high in (False, True)]
    )
    wide = Described(plant, periods, _beyond(plant, len(log.u) * periods / 10))
    onward = Fit(wide, wide.theta(model.point(inside.theta)), inside.channels).improved()
    anew = _best(wide, [tuple(Channel.plain(log, i) for i in outputs)])
    free = min(onward, anew, key=lambda fit: fit.cost)
    point, late = wide.point(free.theta), timing_error(plant, log.period)
    nearest = Fit(model, model.theta(point.clip(whole.low, whole.high)), free.channels)
    if within(Interval(point, point), whole + around(np.pad(late, (len(plant.factors), 0)))).all():
        # Not fitted again: held to a delay that is a little off, the factors would make up for it.
        return _located(nearest), _located(free)
    return _located(min(inside, nearest.improved(), key=lambda fit: fit.cost)), _located(free)


def _best(model: Described, filters: list[tuple[Channel, ...]]) -> Fit:
    low, high = model.bounds
    shares = qmc.Halton(max(len(low), 1), scramble=False).random(STARTS)[:, : len(low)]
    starts = [0 * low, *(low + (high - low) * shares)]
    fits = (
        min(
            (Fit(model, theta, channels) for theta in starts), key=lambda f: f.errors @ f.errors
        ).improved()
        for channels in filters
    )
    return min(fits, key=lambda fit: fit.cost)


def _located(fit: Fit) -> Location:
    model = fit.model
    assert isinstance(model, Described)
    covariance = np.zeros((len(model.open),) * 2)
    if model.open.any():
        own = fit.covariance(prior=np.eye(len(fit.theta)) / 4)
        covariance[np.ix_(model.open, model.open)] = own * np.outer(model.unit, model.unit)
    return Location(fit, model.point(fit.theta), covariance)
