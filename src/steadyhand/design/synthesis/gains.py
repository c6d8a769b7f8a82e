"""From a PI as an engineer writes it to the arrays of the control law."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from steadyhand.controller.build import pi_core, rate_limit
from steadyhand.controller.law import Frame, Law, Linear
from steadyhand.plants.plant import Plant

FASTEST_TRACKING = 0.5  # of the anti-windup, in each period


class Tuning(NamedTuple):
    """u = ky (steady r - y) - kd dy/dt + ki integral(e) + feedforward r."""

    transform: str
    ky: np.ndarray  # (inputs, measurements)
    kd: np.ndarray  # (inputs, tracked), or no columns
    ki: np.ndarray  # (inputs, tracked)
    steady: np.ndarray  # (measurements, tracked): the measurement at rest, for each reference
    feedforward: np.ndarray  # (inputs, tracked)
    filter_rate: float = 0.5
    tracking: float = 2.0  # the anti-windup's speed, over ki / kp
    conditioning: float = 0.0  # 0: each integrator follows its own input; 1: through kp^-1


def pi_tuning(plant: Plant, kp: np.ndarray, ki: np.ndarray, transform: str = "given") -> Tuning:
    select = np.eye(len(plant.measurements))[plant.tracked]
    return Tuning(transform, kp @ select, kp[:, :0], ki, select.T, np.zeros_like(kp))


def pi_law(plant: Plant, kp: np.ndarray, ki: np.ndarray) -> Law:
    """The law of u = kp e + ki integral(e), with the plant's limits and an anti-windup."""
    return law_of(plant, gains_of(plant, pi_tuning(plant, np.asarray(kp), np.asarray(ki))))


def law_of(plant: Plant, linear: Linear) -> Law:
    _, m, p = plant.model.shape
    scale = np.ones(p)
    scale[plant.tracked] = plant.reference_span / 2
    points, limits = (plant.y_point, plant.u_point), (plant.u_min, plant.u_max)
    frame = Frame(plant.tracked, *points, scale, np.ones(m), *limits, np.zeros(0))
    limiter = rate_limit(plant.rate_limit * plant.dt, plant.u_max - plant.u_min)
    return Law(frame, linear, pi_core(m), limiter)


def gains_of(plant: Plant, tuning: Tuning) -> Linear:
    kp, filters = tuning.ky @ tuning.steady, tuning.kd.shape[1]
    rows, integral = _integrators(tuning.ki * plant.reference_span)
    integration = tuning.ki[rows] * plant.dt
    inverse = integral.T if len(rows) == len(integral) else _tidy(np.linalg.pinv(integral))
    sizes = [abs(gain * plant.reference_span).sum(axis=1) for gain in (integration, kp[rows])]
    own = sizes[0] / np.maximum(sizes[1], 1e-300)
    speed = np.minimum(own * tuning.tracking, FASTEST_TRACKING)
    antiwindup = speed[:, None] * inverse
    if tuning.conditioning:
        through_kp = _tidy(integration @ np.linalg.pinv(kp)) * (speed / own).min(initial=np.inf)
        antiwindup += tuning.conditioning * (through_kp - antiwindup)
    (m, p), t, q = tuning.ky.shape, len(plant.tracked), len(rows)
    s, lag, y, r, _ = np.split(np.eye(q + filters + p + t + m), np.cumsum([q, filters, p, t]))
    # On a ramp the lag trails by dt / rate.
    filtered, below = y[plant.tracked[:filters]], ((0, filters), (0, 0))
    change = tuning.filter_rate * (filtered - lag)
    return Linear(
        dynamics=np.vstack([integration @ (r - y[plant.tracked]), change]),
        proportional=(kp + tuning.feedforward) @ r - tuning.ky @ y - tuning.kd @ change / plant.dt,
        integral=integral @ s,
        antiwindup=np.pad(antiwindup, below),
        reset=np.vstack([0 * s, filtered, tuning.feedforward @ r])[:, q + filters :],
        bias=np.pad(inverse, below),
    )


def _integrators(ki: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows of ki, and S with ki = S ki[rows]. A spare integrator would never settle."""
    size = abs(ki).max(axis=1)
    rows = np.flatnonzero(size)
    if not len(rows):
        return rows, np.zeros((len(ki), 0))
    _, triangle, order = qr((ki[rows] / size[rows, None]).T, mode="economic", pivoting=True)
    rank = int((abs(triangle.diagonal()) > 1e-12).sum())
    if rank == len(rows):
        return rows, np.eye(len(ki))[:, rows]
    rows = np.sort(rows[order[:rank]])
    return rows, _tidy(ki @ np.linalg.pinv(ki[rows]))


def _tidy(matrix: np.ndarray) -> np.ndarray:
    """Rounding must not put a gain between blocks that have none."""
    return np.where(abs(matrix) > 1e-13 * abs(matrix).max(initial=0), matrix, 0.0)
