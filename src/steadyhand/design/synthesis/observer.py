"""Starting controllers for plants that no PID holds: LQ feedback on a Kalman filter's estimate."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag, matrix_balance, schur, solve_continuous_are

from steadyhand.design.synthesis.compensator import signal_rows, tustin
from steadyhand.design.synthesis.starts import ladder, regulator
from steadyhand.design.synthesis.structures import StateSpace
from steadyhand.plants.analysis import Linearisation, per_unit_time
from steadyhand.plants.plant import Plant

MOST_STATES = 12  # of the plant: the observer has as many, and every entry of it is tuned
ORIGIN = "observer with state feedback,"


def observer_starts(plant: Plant) -> Iterator[StateSpace]:
    if plant.model.shape[0] > MOST_STATES:
        return
    for speed in ladder(plant):
        model = _with_delay(plant, speed)
        for faster in (1.0, 4.0):
            try:
                yield _design(plant, model, speed, faster * speed)
            except (np.linalg.LinAlgError, ValueError):
                continue


def _with_delay(plant: Plant, speed: float) -> Linearisation:
    """(1 - s L / 2) / (1 + s L / 2) stands for each delay L that matters at this speed.

    It only gives the search its start: tuning and the proof use the true delay.
    """
    a, b, c = per_unit_time(plant)
    delays = plant.dt * (0.5 + (plant.delay_min + plant.delay_max) / 2)
    late = speed * delays > 0.1
    rates, pick = 2 / delays[late], np.eye(len(late))[late]
    whole = block_diag(a, -np.diag(rates))
    whole[: len(a), len(a) :] = 2 * b[:, late]
    b = np.vstack([b * np.where(late, -1, 1), rates[:, None] * pick])
    return Linearisation(whole, b, np.pad(c, ((0, 0), (0, late.sum()))))


def _design(plant: Plant, model: Linearisation, speed: float, observing: float) -> StateSpace:
    """u = -K x + Ki int(e) and x' = A x + B u + L (y - C x), with the noise entering as a load."""
    (a, b, c), n = model, len(model.a)
    _, _, effort, feedback = regulator(plant, model, speed, 5.0)
    k, ki = feedback[:, :n], -feedback[:, n:] @ np.diag(1 / plant.reference_span)[plant.integrate]
    loads = b @ np.linalg.solve(effort, b.T)
    response = c @ np.linalg.inv(observing * (0.3 + 1j) * np.eye(n) - a)
    noise = (response @ loads @ response.conj().T).real.diagonal()
    noise = np.diag(noise + 1e-12 * noise.max())
    gain = np.linalg.solve(noise, c @ solve_continuous_are(a.T, c.T, loads, noise)).T
    # The estimate is taken less its value at rest under the integral, so that only e drives it.
    f = a - b @ k - gain @ c
    follow = np.linalg.solve(f, b @ ki)
    x, y, r, _ = signal_rows(plant, n)
    error, ki = r - y[plant.tracked], ki + k @ follow
    system = tustin(np.vstack([(f @ x + gain @ y + follow @ error) * plant.dt, -k @ x]), n)
    system[n:] += ki @ error * plant.dt / 2  # Tustin's integral leads a sum by half a period
    return StateSpace(in_schur_form(system, n), ki * plant.dt, ORIGIN)


def in_schur_form(system: np.ndarray, n: int) -> np.ndarray:
    """The same system, with its states scaled alike and A quasi-triangular."""
    balanced, (scale, _) = matrix_balance(system[:n, :n], permute=False, separate=True)
    triangle, basis = schur(balanced)
    b, c = basis.T / scale @ system[:n, n:], system[n:, :n] * scale @ basis
    even = np.sqrt((np.linalg.norm(b) + 1e-300) / (np.linalg.norm(c) + 1e-300))
    return np.block([[triangle, b / even], [c * even, system[n:, n:]]])
