"""Frequency responses of the sampled loop, in delta = z - 1, which keeps slow poles exact.

Arrays are (plants, frequencies, rows, columns). No proof uses these.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import matrix_balance, schur

from steadyhand.plants.analysis import linearise
from steadyhand.plants.exponential import exponential
from steadyhand.plants.plant import Plant

RESOLVED = 0.5  # rad: the most that a delay may turn between two frequencies of a grid
_ROUND_A_MODE = np.array([0.15, 0.4, 0.75, 1.2, 2, 3.5, 6, 10, 18])  # in widths of its peak


class Resolvent:
    """(delta - A)^-1 through a Schur form, which repeated poles do not upset."""

    def __init__(self, a: np.ndarray) -> None:
        balanced, (scale, _) = matrix_balance(a, permute=False, separate=True)
        self._triangle, basis = schur(balanced, "complex", check_finite=False)
        self._from, self._to = basis.conj().T / scale, scale[:, None] * basis
        self.poles = self._triangle.diagonal()

    def between(self, c: np.ndarray, b: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """C (delta - A)^-1 B."""
        b, gaps = self._from @ b, 1 / (delta - self.poles[:, None])
        x = np.empty((len(b), b.shape[1] * len(delta)), complex)
        for i in reversed(range(len(b))):
            pushed = (self._triangle[i, i + 1 :] @ x[i + 1 :]).reshape(b.shape[1], len(delta))
            x[i] = ((pushed + b[i, :, None]) * gaps[i]).ravel()
        return (c @ self._to @ x).reshape(len(c), b.shape[1], len(delta)).transpose(2, 0, 1)


class SampledPlant:
    """One plant of the range, linearised: `point` holds its factors, then its delays in periods.

    A delay of N + f periods leaves the command of N + 1 periods ago in force for the share f.
    """

    def __init__(self, plant: Plant, point: np.ndarray) -> None:
        m, factors = len(plant.inputs), point[: -len(plant.inputs)]
        a, b, self.c = linearise(plant, factors)
        if plant.disturbances is not None:
            b = np.hstack([b, plant.disturbances.matrices(factors[None])[0]])
        n, self.point, self.delay = len(a), point, point[-m:]
        self.whole = np.floor(self.delay + 1e-9).astype(int)
        self.older = np.zeros((n, m))
        if not plant.discrete:
            rates = np.pad(np.hstack([a, b]), ((0, b.shape[1]), (0, 0))) * plant.dt
            a, b = np.split(exponential(rates)[:n], [n], axis=1)
            for i in np.flatnonzero(self.delay > self.whole + 1e-9):
                newer = exponential(rates * (1 - self.delay[i] + self.whole[i]))[:n, n + i]
                self.older[:, i] = b[:, i] - newer
        self.a, self.b, self._resolvent = a, b, Resolvent(a - np.eye(n))
        self.poles = self._resolvent.poles

    @property
    def sharp_modes(self) -> np.ndarray:
        """The logs of the lightly damped poles above the real axis."""
        modes = np.log(1 + self.poles + 1e-300)
        return modes[(modes.imag > 1e-10) & (abs(modes.real) < 0.1 * modes.imag)]

    def response(self, angles: np.ndarray) -> np.ndarray:
        """To the inputs, then the disturbances."""
        m, delta = len(self.delay), np.expm1(1j * angles)
        both = self._resolvent.between(self.c, np.hstack([self.older, self.b]), delta)
        older, result = both[..., :m], both[..., m:]
        result[..., :m] -= older * (delta / (1 + delta))[:, None, None]
        result[..., :m] *= np.exp(-1j * angles[:, None, None] * self.whole)
        return result


def grid(plants: Sequence[SampledPlant], bandwidth: tuple[float, float], step: float) -> np.ndarray:
    """Angles up to pi: a `step` apart in their logarithm near the `bandwidth`, wider elsewhere.

    Each lightly damped mode gets points of its own.
    """
    poles = np.log(np.concatenate([1 + plant.poles for plant in plants]) + 1e-300)
    slow, fast = bandwidth
    lowest = min(slow / 2000, abs(poles)[abs(poles) > 1e-10].min(initial=1) / 20)
    edges = np.log(np.minimum([lowest, slow / 150, slow / 8, 12 * fast, np.pi], np.pi))
    steps = max(10 * step, 0.2), 4 * step, step, 2.5 * step
    logs = [np.arange(a, b, gap) for a, b, gap in zip(edges[:-1], edges[1:], steps, strict=True)]
    for pole in np.unique(np.concatenate([plant.sharp_modes for plant in plants]).round(9)):
        width = max(abs(pole.real) / pole.imag, 2e-3)
        offsets = _ROUND_A_MODE if step > 0.01 else np.geomspace(0.02, 18, 60)
        logs += [np.log(pole.imag) + sign * width * offsets for sign in (-1, 1)]
    angles = np.exp(np.unique(np.concatenate(logs).round(5)))
    return np.append(angles[angles < np.pi * (1 - 1e-4)], np.pi * (1 - 1e-7))


def turning(poles: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """The phase of prod (1 - p / z), for poles given as p - 1."""
    return np.angle((np.expm1(1j * angles) - poles[:, None]) * np.exp(-1j * angles)).sum(axis=0)


class Family(NamedTuple):
    """Some plants of the range, on one grid."""

    angles: np.ndarray
    gain: np.ndarray  # P, from the inputs
    disturbance: np.ndarray
    turning: np.ndarray  # (plants, frequencies)
    unresolved: np.ndarray  # likewise: where the delay turns too fast for the grid
    error: np.ndarray  # (frequencies, inputs): relative, from unmodelled dynamics and jitter

    @classmethod
    def of(cls, plant: Plant, plants: Sequence[SampledPlant], angles: np.ndarray) -> Family:
        gain, disturbance = np.split(
            np.array([one.response(angles) for one in plants]), [len(plant.inputs)], axis=-1
        )
        delta = np.expm1(1j * angles)[:, None]
        error = np.zeros((len(angles), len(plant.inputs)))
        if plant.unmodelled is not None:
            rate, low, high = plant.unmodelled.weight(plant.dt)
            error += abs(high + (low - high) * rate / (delta + rate))
        if plant.jitter is not None:
            error += plant.jitter * abs(delta)
        gaps = np.outer([one.delay.max() for one in plants], np.gradient(angles))
        phases = np.array([turning(one.poles, angles) for one in plants])
        return cls(angles, gain, disturbance, phases, gaps > RESOLVED, error)

    def worst_gain(self, feedback: np.ndarray) -> tuple[np.ndarray, bool]:
        """P with the phases that are unknown at their worst, and whether no phase is unstable.

        The controller is u = `feedback` y. If nothing is unknown, that is `gain` itself.
        """
        gain, safe = self.gain, True
        if self.unresolved.any():
            loop = np.einsum("fij,kfji->kf", feedback, gain)
            turn = np.exp(-1j * np.angle(loop) * self.unresolved)
            gain, safe = gain * turn[..., None, None], bool((abs(loop[self.unresolved]) < 1).all())
        if self.error.any():
            one = np.eye(len(self.error[0]))
            through = (inverse(one - times(feedback, gain)) - one).diagonal(0, -2, -1)
            gain = gain * (1 + self.error * np.exp(-1j * np.angle(through)))[..., None, :]
            safe &= bool((self.error * abs(through)).max() < 1)
        return gain, safe


def times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b. On stacks of tiny complex matrices, broadcasting is several times quicker."""
    if not 0 < a.shape[-1] <= 3:
        return a @ b
    total = a[..., :1] * b[..., :1, :]
    for k in range(1, a.shape[-1]):
        total = total + a[..., k : k + 1] * b[..., k : k + 1, :]
    return total


def determinant(a: np.ndarray) -> np.ndarray:
    if a.shape[-1] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    return a[..., 0, 0] if a.shape[-1] == 1 else np.linalg.det(a)


@np.errstate(invalid="ignore")  # NaN marks a loop that some error makes unstable
def inverse(a: np.ndarray) -> np.ndarray:
    if a.shape[-1] == 2:
        return a[..., ::-1, ::-1].mT * [[1, -1], [-1, 1]] / determinant(a)[..., None, None]
    return 1 / a if a.shape[-1] == 1 else np.linalg.inv(a)


def largest_gain(a: np.ndarray) -> np.ndarray:
    """The largest singular value of each square matrix."""
    if a.shape[-1] == 1:
        return abs(a[..., 0, 0])
    if a.shape[-1] == 2:
        half = (abs(a) ** 2).sum(axis=(-2, -1)) / 2
        return np.sqrt(half + np.sqrt(np.maximum(half**2 - abs(determinant(a)) ** 2, 0)))
    return np.sqrt(np.linalg.eigvalsh(np.nan_to_num(a.conj().mT @ a))[..., -1])


def sensitivity_scales(plant: Plant) -> tuple[np.ndarray, np.ndarray]:
    """Factors on the sensitivity at the inputs and at the tracked outputs, which remove units."""
    width = plant.u_max - plant.u_min
    sizes = width if np.isfinite(width).all() else np.ones(len(width)), plant.reference_span
    return sizes[0] / sizes[0][:, None], sizes[1] / sizes[1][:, None]
