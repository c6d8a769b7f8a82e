"""The plants of a batch of episodes: their sampled dynamics, and where they rest."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from steadyhand.controller.arrays import times
from steadyhand.plants.exponential import exponential
from steadyhand.plants.models import LinearModel, NonlinearModel
from steadyhand.plants.plant import Plant
from steadyhand.simulation.sparse import SparsePlant

NEWTON_STEPS, REFINEMENTS = 8, 3
DAMPING = 1e-13  # of the least norm, for equations that are singular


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
    for _ in range(REFINEMENTS if isinstance(model, LinearModel) else NEWTON_STEPS):
        now = value(point)
        if isinstance(model, NonlinearModel):
            nudges = np.diag(1e-7 * (1 + abs(model.point[: n + m])))
            jacobian = np.stack([(value(point + h) - now) / h.sum() for h in nudges], axis=-1)
        point = point + _least_norm(np.nan_to_num(jacobian, posinf=0, neginf=0), target - now)
    # At the operating point itself, only the rounding of its own terms is left.
    rounded = 1e-6 * abs(np.append(plant.x_point, plant.u_point))
    terms = times(abs(jacobian), abs(point) + rounded) + abs(target)
    return _if_found(point, value(point) - target, terms, n)


def sparse_equilibrium(
    sparse: SparsePlant, factors: np.ndarray, output: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same as `equilibrium`, by a sparse factorisation for each episode."""
    plant, (n, m, p) = sparse.plant, sparse.model.shape
    equation, own = np.full(n + p, -1), np.arange(n * plant.discrete)
    equation[np.append(np.arange(n), n + plant.tracked)] = np.arange(n + len(plant.tracked))
    kept = equation[sparse.rows] >= 0
    places = np.append(equation[sparse.rows[kept]], own), np.append(sparse.columns[kept], own)
    targets = np.pad(output - plant.y_point[plant.tracked], ((0, 0), (n, 0)))
    found = []
    for values, target in zip(sparse.values(factors)[:, kept], targets, strict=True):
        values = np.nan_to_num(np.append(values, -np.ones(len(own))), posinf=0, neginf=0)
        jacobian = csc_array((values, places), shape=(len(target), n + m))
        point = _sparse_least_norm(jacobian, target)
        found.append((point, jacobian @ point - target, abs(jacobian) @ abs(point) + abs(target)))
    point, left, terms = map(np.array, zip(*found, strict=True))
    return _if_found(point, left, terms, n)


def _if_found(
    point: np.ndarray, left: np.ndarray, terms: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`left` is what each equation misses by, and `terms` the size of what it adds up."""
    slack = 1e-5 * terms + 1e-9 * terms.max(axis=-1, keepdims=True)
    found = (abs(left) <= slack).all(axis=-1, keepdims=True)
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
    normal = scaled @ scaled.swapaxes(1, 2) + DAMPING * np.eye(rows.shape[-1])
    solved = np.linalg.solve(normal, (rows * wanted)[..., None])[..., 0]
    return columns * times(scaled.swapaxes(1, 2), solved)


def _sparse_least_norm(matrix: csc_array, wanted: np.ndarray) -> np.ndarray:
    """The same from [[I, J'], [J, 0]], since one state that all others feel would fill J J'."""
    (i, j), values, (height, width) = (coo := matrix.tocoo()).coords, coo.data, matrix.shape
    rows, columns = np.full(height, 1e-100), np.full(width, 1e-100)
    np.maximum.at(rows, i, abs(values))
    np.maximum.at(columns, j, abs(values / rows[i]))
    scaled, each = values / rows[i] / columns[j], np.arange(width + height)
    entries = np.concatenate([scaled, scaled, np.where(each < width, 1, -DAMPING)])
    places = np.concatenate([j, width + i, each]), np.concatenate([width + i, j, each])
    factored, point = splu(csc_array((entries, places))), np.zeros(width)
    for _ in range(REFINEMENTS):
        left = np.append(np.zeros(width), (wanted - matrix @ point) / rows)
        point += factored.solve(left)[:width] / columns
    return point
