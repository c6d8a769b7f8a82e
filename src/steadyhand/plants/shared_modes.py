"""Modes that several entries of a transfer matrix have in common are kept once."""

from __future__ import annotations

import numpy as np
from scipy.linalg import qr

_HIDDEN = 1e-10  # a singular value below this is the rounding of the coefficients


def merged(system: np.ndarray, n: int, poles: list[np.ndarray], dt: float | None) -> np.ndarray:
    """[[A, B], [C, D]] without the copies of a mode that no output sees or no input moves.

    `poles` has those of each entry, and `dt` is None for a discrete system. Each pole stays at
    least as often as one entry has it, so a zero never cancels it. The states must be of
    like size.
    """
    origin, unit = (1.0, 1.0) if dt is None else (0.0, 1 / dt)
    waiting = [own - origin + 0j for own in poles]
    for pole in np.concatenate(waiting):
        radius = 1e-3 * abs(pole) + 1e-9 * unit
        near = [own[abs(own - pole) <= radius] for own in waiting]
        waiting = [own[abs(own - pole) > radius] for own in waiting]
        spare = sum(map(len, near)) - max(map(len, near))
        # Rounding scatters a repeated pole, but keeps its mean.
        guesses = [*(own.mean() for own in near if len(own)), *np.concatenate(near)]
        for guess in dict.fromkeys(x if x.imag > radius else x.real for x in guesses):
            for _ in ("unobservable", "uncontrollable") if pole.imag >= -radius else ():
                while spare and (basis := _unseen(system, n, origin, guess, unit)) is not None:
                    system, n, spare = _without(system, basis), n - basis.shape[1], spare - 1
                system = system.T
    return system


def _unseen(
    system: np.ndarray, n: int, origin: float, pole: complex, unit: float
) -> np.ndarray | None:
    """A real basis of a mode with (A - pole) v = 0 and C v = 0, if there is one.

    It is in echelon form: its rows include those of the identity.
    """
    identity = np.eye(len(system), n)
    matrix = system[:, :n] - origin * identity
    sizes = (abs(matrix) + (abs(pole) + 1e-4 * unit) * identity).max(axis=1, keepdims=True)
    _, singular, right = np.linalg.svd((matrix - pole * identity) / np.where(sizes, sizes, 1))
    if singular[-1] > _HIDDEN:
        return None
    vector = np.where(abs(right[-1]) > _HIDDEN / 100, right[-1], 0)
    basis = np.column_stack([vector.real, vector.imag] if pole.imag else [vector])
    pivots = qr(basis.T, pivoting=True)[2][: basis.shape[1]]
    basis = basis @ np.linalg.inv(basis[pivots])
    basis[pivots] = np.eye(len(pivots))
    return basis


def _without(system: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The states where `basis` has the identity are dropped, and the others absorb them."""
    pivots = [np.argmax((basis == row).all(axis=1)) for row in np.eye(basis.shape[1])]
    change = np.pad(basis @ system[pivots], ((0, len(system) - len(basis)), (0, 0)))
    result = np.where(abs(system - change) > _HIDDEN / 100 * abs(system), system - change, 0)
    return np.delete(np.delete(result, pivots, 0), pivots, 1)
