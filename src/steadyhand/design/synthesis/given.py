"""The user's own controller, as a structure. Only its anti-windup is ours."""

from __future__ import annotations

import dataclasses

import numpy as np
from scipy.linalg import matrix_balance, schur, solve_sylvester

from steadyhand.controller.law import Law
from steadyhand.design.synthesis.antiwindup import Recipe
from steadyhand.design.synthesis.compensator import (
    error_map,
    signal_rows,
    tustin,
)
from steadyhand.design.synthesis.starts import steady_state
from steadyhand.design.synthesis.structures import PID, StateSpace, Structure
from steadyhand.plants.plant import OwnPID, OwnSystem, Plant

INTEGRATOR = 1e-11  # a pole this near to z = 1 is taken to be on it


def own_structure(plant: Plant, given: OwnPID | OwnSystem) -> Structure:
    return _pid(plant, given) if isinstance(given, OwnPID) else _system(plant, given)


def own_law(plant: Plant) -> Law:
    """The user's controller, with plain back-calculation."""
    assert plant.controller is not None
    compensator = own_structure(plant, plant.controller).compensator(plant)
    return Recipe().plain_law(plant, compensator, steady_state(plant))


def _pid(plant: Plant, given: OwnPID) -> PID:
    """The integral is a forward sum, and the filtered derivative a backward difference."""
    dt, select = plant.dt, np.eye(len(plant.measurements))[plant.tracked]
    kd, rate = given.kd / dt if given.kd.any() else None, dt / (dt + given.filter_time)
    pid = PID.of(plant, given.kp @ select, given.ki * dt, given.kp * given.b, kd, rate)
    return dataclasses.replace(pid, kd_reference=given.c)


def _system(plant: Plant, given: OwnSystem) -> StateSpace:
    """A continuous one is sampled by Tustin's rule. Then its integrators of e are taken out."""
    n, t = given.states, len(plant.tracked)
    x, y, r, _ = signal_rows(plant, n)
    on_errors = given.matrix.shape[1] == n + t
    system = given.matrix @ np.vstack([x, r - y[plant.tracked]] if on_errors else [x, r, y])
    if given.discrete:
        system[:n] -= x
    else:
        system = tustin(np.vstack([system[:n] * plant.dt, system[n:]]), n)
    name, none = "your controller,", np.zeros((len(plant.inputs), t))
    if not n:
        return StateSpace(system, none, name)

    # In a Schur basis with the poles at 1 last, a Sylvester equation parts them from the rest.
    a, (scale, _) = matrix_balance(system[:n, :n], permute=False, separate=True)
    a, basis, kept = schur(a, sort=lambda real, imaginary: np.hypot(real, imaginary) > INTEGRATOR)
    b, c = basis.T / scale @ system[:n, n:], system[n:, :n] * scale @ basis
    shift = np.zeros((kept, n - kept))
    if 0 < kept < n:
        shift = solve_sylvester(a[:kept, :kept], -a[kept:, kept:], -a[:kept, kept:])
    summed = (c[:, :kept] @ shift + c[:, kept:]) @ b[kept:]
    ki = summed @ signal_rows(plant)[2].T
    simple = abs(a[kept:, kept:]).max(initial=0) <= INTEGRATOR
    if not (simple and np.allclose(summed, ki @ error_map(plant), 0, 1e-9 * abs(summed).max())):
        return StateSpace(
            system, none, name
        )  # it is proved as it stands, with no claim of no offset
    rest = [[a[:kept, :kept], b[:kept] - shift @ b[kept:]], [c[:, :kept], system[n:, n:]]]
    return StateSpace(np.block(rest), ki, name)
