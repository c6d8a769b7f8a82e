"""Starting controllers: each way of decoupling a plant, over a ladder of bandwidths.

No one transform serves every plant, so all are tried and the cost of those that can be proved
decides. T_a and T_y are folded into the gains, which leaves one network for each input.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import schur, solve_continuous_are, solve_continuous_lyapunov
from scipy.optimize import linear_sum_assignment

from steadyhand.design.synthesis.gains import Tuning
from steadyhand.plants.analysis import Linearisation, per_unit_time, tracked_gain
from steadyhand.plants.plant import Plant

RUNGS = 8


def cascade_transform(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """T_y and T_a such that T_y A T_y^-1 and T_y B T_a are upper triangular, the last with a
    positive diagonal. A complex pair of eigenvalues stays as one 2 x 2 block.

    This is the paper's transform, corrected: see `docs/paper.md`.
    """
    t_y = schur(a)[1].T
    t_a = np.linalg.qr((t_y @ b)[::-1].T)[0][:, ::-1]
    return t_y, t_a * np.where(np.diag(t_y @ b @ t_a) < 0, -1, 1)


def starting_tunings(plant: Plant, longest: int, stride: int) -> list[Tuning]:
    """A response may take `longest` periods, and is simulated `stride` of them at a step."""
    model = per_unit_time(plant)
    (n, m, p), t = plant.model.shape, len(plant.tracked)
    steady, select = _steady(plant, model), np.eye(p)[plant.tracked]
    direct = select @ model.c @ model.b
    # A tracked output that the input only reaches through another state needs its own rate.
    needs_rate = np.linalg.matrix_rank(model.c) < n and np.linalg.matrix_rank(direct) < min(m, t)
    no_kd, no_forward = np.zeros((m, t * int(needs_rate))), np.zeros((m, t))
    found = []
    fastest = 0.8 / (stride + plant.delay_max.max())
    for speed in np.geomspace(fastest, min(3 / longest, fastest / 10), RUNGS) / plant.dt:
        for name, kp, ki in _decoupled(plant, model, speed, 0.1 / (longest * plant.dt)):
            found.append(Tuning(name, kp @ select, no_kd, ki * plant.integrate, steady, no_forward))
        for lag in (2, 6, 25):
            gains = _composite(plant, model, speed, lag, needs_rate)
            if gains is not None:
                found.append(Tuning("composite variable", *gains, steady, no_forward))
    found = [tuning._replace(filter_rate=tuning.filter_rate / stride) for tuning in found]
    return [tuning for tuning in found if all(np.isfinite(x).all() for x in tuning[1:4])]


def _decoupled(
    plant: Plant, model: Linearisation, speed: float, slow: float
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    span = plant.reference_span

    def inverse(gain: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(gain / span[:, None], 1e-10) / span

    at_rest = tracked_gain(plant, model, slow * (1 + 0.01j)).real
    paired = np.zeros_like(at_rest.T)
    outputs, inputs = linear_sum_assignment(abs((at_rest * inverse(at_rest).T).clip(1e-9) - 1))
    paired[inputs, outputs] = 1 / np.where(at_rest, at_rest, np.inf)[outputs, inputs]
    for name, transform in (("inverse DC gain", inverse(at_rest)), ("paired loops", paired)):
        for lead in (0.3, 3.0) if name != "paired loops" or min(paired.shape) > 1 else ():
            yield name, transform * lead, transform * speed
    c = model.c[plant.tracked]
    if np.linalg.matrix_rank(c @ model.b) == min(len(c), model.b.shape[1]):
        kp = inverse(c @ model.b) * speed
        yield "inverse of C B", kp, kp * speed / 5
        yield "inverse of C B", kp, inverse(at_rest) * speed
    if c.shape == model.b.shape == model.a.shape and len(c) > 1 and np.linalg.cond(c) < 1e9:
        t_y, t_a = cascade_transform(c @ model.a @ np.linalg.inv(c), c @ model.b)
        kp = t_a / np.maximum(np.diag(t_y @ c @ model.b @ t_a), 1e-12) @ t_y * speed
        yield "Schur cascade", kp, kp * speed / 5


def _composite(
    plant: Plant, model: Linearisation, speed: float, lag: float, needs_rate: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Optimal state feedback, projected on what is measured. For a mass it is e' + lambda e."""
    (n, m, p), span = plant.model.shape, plant.reference_span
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
    seen = np.vstack([model.c, model.c[plant.tracked] @ model.a] if needs_rate else [model.c])
    seen = np.block([[seen, np.zeros((len(seen), q))], [np.zeros((q, n)), np.eye(q)]])
    try:
        feedback = np.linalg.solve(effort, b.T @ solve_continuous_are(a, b, weight, effort))
        spread = solve_continuous_lyapunov(a - b @ feedback, -b @ np.linalg.solve(effort, b.T))
    except (np.linalg.LinAlgError, ValueError):
        return None
    covariance = seen @ spread @ seen.T
    size = np.sqrt(abs(covariance.diagonal())) + 1e-150
    inverse = np.linalg.pinv(covariance / np.outer(size, size), 1e-9) / np.outer(size, size)
    ky, kd, integral = np.split(feedback @ spread @ seen.T @ inverse, [p, len(seen) - q], axis=1)
    return ky, kd, -integral @ np.diag(1 / span)[plant.integrate]


def _steady(plant: Plant, model: Linearisation) -> np.ndarray:
    (n, m, _), t = plant.model.shape, len(plant.tracked)
    system = np.block([[model.a, model.b], [model.c[plant.tracked], np.zeros((t, m))]])
    steady = model.c @ np.linalg.lstsq(system, np.eye(n + t)[:, n:])[0][:n]
    steady[plant.tracked] = np.eye(t)
    return steady
