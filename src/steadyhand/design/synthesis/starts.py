"""Starting controllers: each way of decoupling a plant, over a ladder of bandwidths.

No one transform serves every plant, so all are tried and their merit decides. T_a and T_y are
folded into the gains, which leaves one network for each input. Speeds are per unit of time.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import schur, solve_continuous_are, solve_continuous_lyapunov
from scipy.optimize import linear_sum_assignment

from steadyhand.design.synthesis.structures import PID
from steadyhand.plants.analysis import Linearisation, per_unit_time, tracked_gain
from steadyhand.plants.plant import Plant

MOST_RUNGS = 12
Gains = tuple[np.ndarray, np.ndarray | None, np.ndarray]  # kp on every measurement, kd and ki


def cascade_transform(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """T_y and T_a such that T_y A T_y^-1 and T_y B T_a are upper triangular, the last with a
    positive diagonal. A complex pair of eigenvalues stays as one 2 x 2 block.

    This is the paper's transform, corrected: see `docs/paper.md`.
    """
    t_y = schur(a)[1].T
    t_a = np.linalg.qr((t_y @ b)[::-1].T)[0][:, ::-1]
    return t_y, t_a * np.where(np.diag(t_y @ b @ t_a) < 0, -1, 1)


def ladder(plant: Plant) -> np.ndarray:
    """From what the delay allows, down to well below the slowest pole."""
    fastest = 0.8 / (1 + plant.delay_max.max()) / plant.dt
    poles = abs(np.linalg.eigvals(per_unit_time(plant).a))
    slowest = poles[poles > 1e-9 * fastest].min(initial=fastest / 10)
    slowest = min(slowest / 30, fastest / 30)
    return np.geomspace(fastest, slowest, min(int(np.log2(fastest / slowest)) + 1, MOST_RUNGS))


def pid_starts(plant: Plant) -> Iterator[PID]:
    model, dt, speeds = per_unit_time(plant), plant.dt, ladder(plant)
    (n, m, p), t = plant.model.shape, len(plant.tracked)
    steady, select = steady_state(plant), np.eye(p)[plant.tracked]
    direct = select @ model.c @ model.b
    # A tracked output that the input only reaches through another state needs its own rate.
    needs_rate = np.linalg.matrix_rank(model.c) < n and np.linalg.matrix_rank(direct) < min(m, t)
    for speed in speeds:
        found: list[Gains | None] = [
            (kp @ select, None, ki) for kp, ki in _decoupled(plant, model, speed, speeds[-1] / 30)
        ]
        found += [(kp @ select, kd, ki) for kp, kd, ki in _loop_shaped(plant, model, speed)]
        found += [_composite(plant, model, speed, lag, needs_rate) for lag in (3, 20)]
        for kp, kd, ki in filter(None, found):
            rate = min(8 * speed * dt, 1) if kd is not None else 0.5
            ki, kd = ki * plant.integrate * dt, None if kd is None else kd / dt
            yield PID.of(plant, kp, ki, kp @ steady * np.where(plant.integrate, 0.5, 1), kd, rate)
    yield from _notches(plant, model, speeds)


def _notches(plant: Plant, model: Linearisation, speeds: np.ndarray) -> Iterator[PID]:
    """ki (s^2 - 2 Re(p) s + |p|^2) / (|p|^2 s): zeros on a single loop's slowest ringing pole p."""
    poles, dt = np.linalg.eigvals(model.a), plant.dt
    ringing = poles[poles.imag > 2 * abs(poles.real)]
    if plant.model.shape[1:] != (1, 1) or not len(ringing) or not plant.integrate.all():
        return
    pole = ringing[abs(ringing).argmin()]
    for speed in speeds[speeds < abs(pole)]:
        gain = tracked_gain(plant, model, 0.1j * speed)
        ki, lead = speed * np.sign(gain.real) / abs(gain), -2 * pole.real / abs(pole) ** 2 - dt
        yield PID.of(plant, ki * lead, ki * dt, ki * lead, ki / abs(pole) ** 2 / dt, 1.0)


def _loop_shaped(
    plant: Plant, model: Linearisation, speed: float
) -> Iterator[tuple[np.ndarray, np.ndarray | None, np.ndarray]]:
    """The PID that puts the crossover at `speed`, with some phase margin."""
    delay = np.exp(-1j * speed * plant.dt * (0.5 + (plant.delay_min + plant.delay_max) / 2))
    gain = tracked_gain(plant, model, speed * (1e-3 + 1j)) * delay
    for margin in np.radians([20, 45]):
        wanted = -np.exp(1j * margin) * np.linalg.pinv(gain / plant.reference_span[:, None])
        kp, lead = wanted.real / plant.reference_span, wanted.imag / plant.reference_span
        yield kp, (lead + kp / 12) / speed, kp * speed / 12


def _decoupled(
    plant: Plant, model: Linearisation, speed: float, slow: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """kp and ki through the inverse DC gain, paired loops, the inverse of C B, or a cascade."""
    span = plant.reference_span

    def inverse(gain: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(gain / span[:, None], 1e-10) / span

    at_rest = tracked_gain(plant, model, slow * (1 + 0.01j)).real
    paired = np.zeros_like(at_rest.T)
    outputs, inputs = linear_sum_assignment(abs((at_rest * inverse(at_rest).T).clip(1e-9) - 1))
    paired[inputs, outputs] = 1 / np.where(at_rest, at_rest, np.inf)[outputs, inputs]
    for transform in [inverse(at_rest)] + [paired] * (min(paired.shape) > 1):
        for lead in (0.3, 3.0):
            yield transform * lead, transform * speed
    c = model.c[plant.tracked]
    if np.linalg.matrix_rank(c @ model.b) == min(len(c), model.b.shape[1]):
        kp = inverse(c @ model.b) * speed
        yield kp, kp * speed / 5
        yield kp, inverse(at_rest) * speed
    if c.shape == model.b.shape == model.a.shape and len(c) > 1 and np.linalg.cond(c) < 1e9:
        t_y, t_a = cascade_transform(c @ model.a @ np.linalg.inv(c), c @ model.b)
        kp = t_a / np.maximum(np.diag(t_y @ c @ model.b @ t_a), 1e-12) @ t_y * speed
        yield kp, kp * speed / 5


def regulator(
    plant: Plant, model: Linearisation, speed: float, lag: float
) -> tuple[np.ndarray, ...]:
    """A and B with the errors' integrals as last states, the weight on u, and the LQ feedback.

    The weight puts the crossover near `speed`, and the integral's corner `lag` times below it.
    """
    (n, m), span = model.b.shape, plant.reference_span
    c = model.c[plant.tracked] / span[:, None]
    summed = c[plant.integrate]
    q = len(summed)
    a = np.block([[model.a, np.zeros((n, q))], [-summed, np.zeros((q, q))]])
    b = np.vstack([model.b, np.zeros((q, m))])
    reach = tracked_gain(plant, model, speed * (0.3 + 1j)) / span[:, None]
    effort = (reach.conj().T @ reach).real
    effort += np.diag(1e-6 * effort.diagonal() + 1e-12 * effort.max() + 1e-300)
    weight = np.diag(np.append(np.zeros(n), np.full(q, (speed / lag) ** 2)))
    weight[:n, :n] = c.T @ c
    return a, b, effort, np.linalg.solve(effort, b.T @ solve_continuous_are(a, b, weight, effort))


def _composite(
    plant: Plant, model: Linearisation, speed: float, lag: float, needs_rate: bool
) -> Gains | None:
    """Optimal state feedback, projected on what is measured. For a mass it is e' + lambda e."""
    (n, _, p), span, q = plant.model.shape, plant.reference_span, plant.integrate.sum()
    seen = np.vstack([model.c, model.c[plant.tracked] @ model.a] if needs_rate else [model.c])
    seen = np.block([[seen, np.zeros((len(seen), q))], [np.zeros((q, n)), np.eye(q)]])
    try:
        a, b, effort, feedback = regulator(plant, model, speed, lag)
        spread = solve_continuous_lyapunov(a - b @ feedback, -b @ np.linalg.solve(effort, b.T))
    except (np.linalg.LinAlgError, ValueError):
        return None
    covariance = seen @ spread @ seen.T
    size = np.sqrt(abs(covariance.diagonal())) + 1e-150
    inverse = np.linalg.pinv(covariance / np.outer(size, size), 1e-9) / np.outer(size, size)
    ky, kd, integral = np.split(feedback @ spread @ seen.T @ inverse, [p, len(seen) - q], axis=1)
    return ky, kd if needs_rate else None, -integral @ np.diag(1 / span)[plant.integrate]


def steady_state(plant: Plant) -> np.ndarray:
    """(measurements, tracked): the measurement at rest, for each reference."""
    (n, m, p), t = plant.model.shape, len(plant.tracked)
    if p == t:
        return np.eye(p)[plant.tracked].T
    model = per_unit_time(plant)
    system = np.block([[model.a, model.b], [model.c[plant.tracked], np.zeros((t, m))]])
    steady = model.c @ np.linalg.lstsq(system, np.eye(n + t)[:, n:])[0][:n]
    steady[plant.tracked] = np.eye(t)
    return steady
