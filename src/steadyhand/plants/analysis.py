"""What a plant's middle linearisation says of its speed and gain. No proof uses these."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants.intervals import point
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges

LOAD_SHARE = 0.05  # a default load moves an output by this share of its reference range
NOISE_SHARE = 0.0005


class Linearisation(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray


def linearise(plant: Plant, factors: np.ndarray | None = None) -> Linearisation:
    """A, B and C at the operating point, for given factors or the middle of their ranges."""
    n, m, _ = plant.model.shape
    factors = ranges(plant.factors).centre if factors is None else factors
    matrix = plant.model.bounds(
        *plant.everything, point(factors), plant.near(np.zeros(n + m))
    ).centre
    if not np.isfinite(matrix).all():
        raise InputError("the model is undefined or has no slope at its operating point")
    return Linearisation(matrix[:n, :n], matrix[:n, n:-1], matrix[n:, :n])


def per_unit_time(plant: Plant, factors: np.ndarray | None = None) -> Linearisation:
    """The linearisation as rates of change, whether the model is continuous or discrete."""
    a, b, c = linearise(plant, factors)
    if plant.discrete:
        a, b = (a - np.eye(len(a))) / plant.dt, b / plant.dt
    return Linearisation(a, b, c)


def lasting_poles(plant: Plant, a: np.ndarray) -> np.ndarray:
    """The eigenvalues of `a`, which is per unit time, whose modes do not decay."""
    poles = np.linalg.eigvals(a)
    growth = abs(1 + poles * plant.dt) - 1 if plant.discrete else poles.real * plant.dt
    return poles[growth >= -1e-12]


def tracked_gain(plant: Plant, model: Linearisation, s: complex) -> np.ndarray:
    """The transfer matrix from the inputs to the tracked measurements, at `s`."""
    return model.c[plant.tracked] @ np.linalg.solve(s * np.eye(len(model.a)) - model.a, model.b)


def equilibration(matrix: np.ndarray) -> np.ndarray:
    """Factors on rows and columns that bring all entries near 1, so that rank ignores units.

    They minimise the sum of log|entry|^2 over the entries that are not zero (Curtis and Reid).
    """
    rows, columns = np.nonzero(matrix)
    which = np.hstack([np.eye(len(matrix))[rows], np.eye(matrix.shape[1])[columns]])
    logs = np.linalg.lstsq(which, -np.log(abs(matrix[rows, columns])), rcond=1e-9)[0]
    scale = np.exp(logs[: len(matrix), None] + logs[len(matrix) :])
    for axis in (1, 0):
        scale /= np.where(
            matrix.any(axis, keepdims=True), abs(matrix * scale).max(axis, keepdims=True), 1
        )
    return scale


def default_disturbances(plant: Plant) -> tuple[np.ndarray, np.ndarray]:
    """The load and the noise of a plant whose description states none."""
    whole = plant.model.bounds(*plant.everything, ranges(plant.factors), None)
    if isinstance(plant.model, LinearModel) and not np.isfinite(whole.magnitude).all():
        raise InputError("a formula is undefined somewhere in its parameters' ranges: narrow them")
    cap = LOAD_SHARE / 2 * (plant.u_max - plant.u_min)
    effect = (_slow_gain(plant) / plant.reference_span[:, None]).max(axis=0)
    with np.errstate(divide="ignore"):
        load = np.where(effect > 0, LOAD_SHARE / effect, 0.0)
    load = np.where(np.isinf(effect) & np.isfinite(cap), cap, np.minimum(load, cap))
    noise = np.zeros(len(plant.measurements))
    noise[plant.tracked] = NOISE_SHARE * plant.reference_span
    return load, noise


def _slow_gain(plant: Plant) -> np.ndarray:
    """|G(s)| a decade below the slowest pole or dead time, so that no unit or period enters.

    Without an integrator that is nearly the steady-state gain. Integrators with no lag and no
    dead time have no time scale at all: their gain is infinite.
    """
    model, delay = per_unit_time(plant), plant.delay_max.max() * plant.dt
    if rates := [*_rates(plant, model.a), *([1 / delay] if delay else [])]:
        return abs(tracked_gain(plant, model, 0.1j * min(rates)))
    slow, slower = (abs(tracked_gain(plant, model, s / plant.dt)) for s in (1e-5j, 1e-6j))
    return np.where(slower > 2 * slow, np.inf, slower)


def _rates(plant: Plant, a: np.ndarray) -> np.ndarray:
    """|s| of the poles, but for integrators and a discrete model's steps of delay."""
    # A large plant is many small loops, whose own couplings give their speed at far less cost.
    poles = np.linalg.eigvals(a) if len(a) <= 500 else -np.sqrt(abs(a * a.T)).max(axis=1)
    if not plant.discrete:
        return abs(poles)[abs(poles) > 1e-13 * abs(poles).max()]
    z = 1 + poles.astype(complex) * plant.dt
    return abs(np.log(z[(abs(z) > 1e-9) & (abs(z - 1) > 1e-9)])) / plant.dt
