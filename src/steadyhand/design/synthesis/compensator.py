"""A linear controller as every structure gives it, and the law that runs it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from steadyhand.controller.build import pi_core, rate_limit
from steadyhand.controller.law import Frame, Law, Linear, Wrap
from steadyhand.plants.plant import Plant


class Compensator(NamedTuple):
    """With v = [y; r; d] and e = r - y[tracked], in periods:

    x+ = x + A x + B v,     u = C x + D v + ki sum(e) + sum_j taps_j u_(k-j)
    """

    system: np.ndarray  # [[A, B], [C, D]]
    ki: np.ndarray  # (inputs, tracked)
    taps: np.ndarray  # (periods, inputs)
    # If so, a reset reads only the tracked measurements: the plant may have no rest at the others.
    observes: bool = False

    @property
    def order(self) -> int:
        return len(self.system) - len(self.ki)

    def with_integrators(self, error: np.ndarray) -> np.ndarray:
        """`system` with the sums of e as its first states. `error` maps v to e."""
        t, (rows, columns) = len(error), self.system.shape
        whole = np.zeros((t + rows, t + columns))
        whole[t:, t:], whole[:t, t + self.order :] = self.system, error
        whole[t + self.order :, :t] = self.ki
        return whole


class AntiWindup(NamedTuple):
    """How u - v feeds the integrators, the compensator's states, and filters that add to z."""

    gain: np.ndarray  # W, with a row for each of those
    dynamics: np.ndarray  # of the filters
    output: np.ndarray


def signal_rows(plant: Plant, states: int = 0) -> list[np.ndarray]:
    """Rows of the identity that pick x, y, r and d from [x; v]."""
    sizes = states, len(plant.measurements), len(plant.tracked), len(plant.measured_disturbances)
    return np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])


def error_map(plant: Plant) -> np.ndarray:
    _, y, r, _ = signal_rows(plant)
    return r - y[plant.tracked]


def tustin(system: np.ndarray, states: int) -> np.ndarray:
    """[[A, B], [C, D]] of a continuous system, with time in periods, as x+ = x + A x + B v."""
    top = np.linalg.solve(np.eye(states) - system[:states, :states] / 2, system[:states])
    return np.vstack([top, system[states:] + system[states:, :states] @ top / 2])


def law_of(
    plant: Plant, compensator: Compensator, antiwindup: AntiWindup, steady: np.ndarray
) -> Law:
    """`steady` maps the references to the measurement at rest."""
    rows, spread = integrators(compensator.ki * plant.reference_span)
    (m, q), n, filters = spread.shape, compensator.order, len(antiwindup.dynamics)
    signals, past = compensator.system.shape[1] - n, max(len(compensator.taps), 1) * m
    sizes = np.cumsum([q, n, filters, signals])
    s, x, f, v, commands = np.split(np.eye(sizes[-1] + past), sizes)
    change, z = np.split(compensator.system @ np.vstack([x, v]), [n])
    taps = (compensator.taps[:, None] * np.eye(m)).transpose(1, 0, 2).reshape(m, -1)
    z = z + antiwindup.output @ f + taps @ commands[: taps.shape[1]]
    summed = compensator.ki[rows] @ error_map(plant) @ v

    # At rest A x + B v = 0. A reset takes the untracked measurements to be at rest too.
    rest, p = np.eye(len(z.T)), len(plant.measurements)
    rest[: sizes[2]] = 0
    rest[q : q + n] = (
        -np.linalg.pinv(change[:, q : q + n]) @ change[:, sizes[2] :] @ rest[sizes[2] :]
    )
    settled = np.eye(len(z.T))
    settled[sizes[2] : sizes[2] + p] = steady @ v[p : p + len(plant.tracked)]
    if compensator.observes:
        rest[: sizes[2], sizes[2] : sizes[2] + p] @= steady @ np.eye(p)[plant.tracked]
    linear = Linear(
        dynamics=np.vstack([summed, change, antiwindup.dynamics @ f]),
        proportional=z,
        integral=spread @ s,
        antiwindup=antiwindup.gain,
        reset=tidy(np.vstack([rest[: sizes[2]], z @ rest @ settled]))[:, sizes[2] :],
        bias=np.pad(tidy(np.linalg.pinv(spread)), ((0, n + filters), (0, 0))),
    )
    return framed(plant, linear)


def framed(plant: Plant, linear: Linear) -> Law:
    """The law of a linear controller, with the plant's operating point, limits and angles."""
    _, m, p = plant.model.shape
    scale = np.ones(p)
    scale[plant.tracked] = plant.reference_span / 2
    points, limits = (plant.y_point, plant.u_point), (plant.u_min, plant.u_max)
    frame = Frame(plant.tracked, *points, scale, np.ones(m), *limits, plant.measured_disturbances)
    limiter = rate_limit(plant.rate_limit * plant.dt, plant.u_max - plant.u_min)
    return Law(frame, linear, pi_core(m), limiter, wrap=_wrap(plant))


def integrators(ki: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    return rows, tidy(ki @ np.linalg.pinv(ki[rows]))


def tidy(matrix: np.ndarray) -> np.ndarray:
    """Zero what is only rounding, which must not put a gain between blocks that have none."""
    largest = abs(matrix).max(axis=1, keepdims=True, initial=0)
    return np.where(abs(matrix) > 1e-14 * largest, matrix, 0.0)


def _wrap(plant: Plant) -> Wrap | None:
    """Set-points that span a turn are reached the short way. Others may have a stop between."""
    if plant.wrap is None:
        return None
    turn, centre = plant.wrap[plant.tracked], plant.first_angle - plant.y_point
    return Wrap(
        plant.wrap, turn * (plant.reference_max - plant.reference_min > 0.99 * turn), centre
    )
