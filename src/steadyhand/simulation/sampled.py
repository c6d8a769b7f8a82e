"""The plants of a batch of episodes: their sampled dynamics, and where they rest."""

from __future__ import annotations

import numpy as np

from steadyhand.controller.arrays import times
from steadyhand.plants.exponential import exponential
from steadyhand.plants.models import LinearModel, NonlinearModel
from steadyhand.plants.plant import Plant

NEWTON_STEPS = 8


def dynamics(plant: Plant, factors: np.ndarray, periods: int) -> np.ndarray:
    """[[Ad, Bd], [C, 0]] with a zero-order hold: [[Ad, Bd], [0, I]] = exp([[A, B], [0, 0]] T).

    E counts as further columns of B. A nonlinear plant has only its parameters.
    """
    if not isinstance(plant.model, LinearModel):
        return factors
    matrices, n = _matrices(plant, factors), plant.model.states
    square = np.zeros((len(matrices), *matrices.shape[-1:] * 2))
    square[:, :n] = matrices[:, :n]
    if plant.discrete:
        square[:, n:, n:] = np.eye(square.shape[-1] - n)
        matrices[:, :n] = np.linalg.matrix_power(square, periods)[:, :n]
    else:
        matrices[:, :n] = exponential(square * (plant.dt * periods))[:, :n]
    return matrices


@np.errstate(all="ignore")
def equilibrium(
    plant: Plant, factors: np.ndarray, output: np.ndarray, disturbance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The state and input, less the operating point, that hold the tracked `output`.

    Also whether Newton's method found them. If not, they are the operating point.
    """
    (n, m, _), model, count = plant.model.shape, plant.model, len(factors)
    rows, target = np.append(np.arange(n), n + plant.tracked), np.zeros((count, n))
    target = np.hstack([target, output - plant.y_point[plant.tracked]])
    itself = np.eye(len(rows), n + m) * (plant.discrete & (rows < n))[:, None]
    if isinstance(model, LinearModel):
        jacobian, entry = np.split(_matrices(plant, factors)[:, rows], [n + m], axis=-1)
        jacobian, target = jacobian - itself, target - times(entry, disturbance)

    def value(point: np.ndarray) -> np.ndarray:
        if not isinstance(model, NonlinearModel):
            return times(jacobian, point)
        found = model.graph.evaluate(np, [*(point + model.point[: n + m]).T, *factors.T])
        origin = np.append(model.point[:n] * plant.discrete, plant.y_point)
        return (np.stack(np.broadcast_arrays(*found), -1) - origin)[:, rows] - point @ itself.T

    point = np.zeros((count, n + m))
    for _ in range(3 if isinstance(model, LinearModel) else NEWTON_STEPS):
        now = value(point)
        if isinstance(model, NonlinearModel):
            nudges = np.diag(1e-7 * (1 + abs(model.point[: n + m])))
            jacobian = np.stack([(value(point + h) - now) / h.sum() for h in nudges], axis=-1)
        point = point + _least_norm(np.nan_to_num(jacobian, posinf=0, neginf=0), target - now)
    terms = times(abs(jacobian), abs(point)) + abs(target)
    slack = 1e-5 * terms + 1e-9 * terms.max(axis=-1, keepdims=True)
    found = (abs(value(point) - target) <= slack).all(axis=-1, keepdims=True)
    point = np.where(found, point, 0.0)
    return point[:, :n], point[:, n:], found


def _matrices(plant: Plant, factors: np.ndarray) -> np.ndarray:
    assert isinstance(plant.model, LinearModel)
    matrices = plant.model.matrices(factors)
    if plant.disturbances is None:
        return matrices
    below = ((0, 0), (0, len(plant.measurements)), (0, 0))
    return np.concatenate([matrices, np.pad(plant.disturbances.matrices(factors), below)], axis=-1)


def _least_norm(matrix: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """J' (J J')^-1 wanted, with J's rows and columns scaled so that units do not matter."""
    rows = 1 / np.maximum(abs(matrix).max(axis=-1), 1e-100)
    columns = 1 / np.maximum(abs(matrix * rows[..., None]).max(axis=-2), 1e-100)
    scaled = matrix * rows[..., None] * columns[:, None]
    normal = scaled @ scaled.swapaxes(1, 2) + 1e-13 * np.eye(rows.shape[-1])
    solved = np.linalg.solve(normal, (rows * wanted)[..., None])[..., 0]
    return columns * times(scaled.swapaxes(1, 2), solved)
