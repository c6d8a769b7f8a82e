"""The check that a realisation has the frequency response and the poles that were given."""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import expm

from steadyhand.plants.analysis import equilibration
from steadyhand.plants.chain import Entry, chain

Response = tuple[np.ndarray, np.ndarray]  # its values, and how far rounding can move them


def mismatch(
    matrix: np.ndarray, n: int, entries: list[Entry], dt: float, discrete: bool
) -> str | None:
    """How [[A, B], [C, 0]] differs from these entries, if it does."""
    sampled = not discrete and any(entry.late for entry in entries)
    corners = np.abs(np.concatenate([[1 / dt], *(np.roots(e.denominator) for e in entries)]))
    slowest = corners[corners > 1e-12 / dt].min()
    # Just right of the imaginary axis, clear of undamped poles.
    s = np.geomspace(slowest / 1000, corners.max() * 10, 24) * np.exp(1.5j)
    z = np.exp(np.geomspace(1e-6, 3, 24) * np.exp(1.5j))
    found = _response(matrix, n, z if discrete or sampled else s)
    expected, slack = np.zeros_like(found[0]), np.zeros_like(found[1])
    poles = np.linalg.eigvals(matrix[:n, :n])
    for entry in entries:
        if sampled:
            form = chain(entry, dt, False)
            system = np.vstack([form.held(form.b)[:-1], [*form.c, form.d]])
            if _differs(
                _response(system, len(form.a), s), _rational(entry, s[:, None, None])
            ).any():
                return f"entry [{entry.row}][{entry.column}] has another frequency response"
            own = _pulse(system, entry.late, dt, z)
        else:
            value, rounding = _rational(entry, z if discrete else s)
            own = value * z**-entry.late, rounding * abs(z) ** -entry.late
        at = np.s_[:, entry.row, entry.column]
        expected[at], slack[at] = own[0] * entry.gain, own[1] * abs(entry.gain)
        if not _keeps_lasting_poles(entry, poles, dt, discrete, sampled):
            return f"entry [{entry.row}][{entry.column}] lost a pole that does not decay"
    # Entries that share a mode also share their rounding, in the units of their row and column.
    slack += [1e-8 / equilibration(gains) for gains in abs(expected)]
    for _, row, column in np.argwhere(_differs(found, (expected, slack))):
        return f"entry [{row}][{column}] has another frequency response"
    return None


def _differs(one: Response, other: Response) -> np.ndarray:
    return ~(abs(one[0] - other[0]) <= one[1] + other[1])


def _rational(entry: Entry, x: np.ndarray) -> Response:
    top, bottom = (np.polyval(p, x) for p in (entry.numerator, entry.denominator))
    tops, bottoms = (np.polyval(np.abs(p), abs(x)) for p in (entry.numerator, entry.denominator))
    return top / bottom, 1e-12 * (tops + abs(top / bottom) * bottoms) / abs(bottom)


def _response(matrix: np.ndarray, n: int, points: np.ndarray) -> Response:
    """C (x - A)^-1 B + D, and what a relative change of 1e-9 in each entry could do to it."""
    a, b, c, d = matrix[:n, :n], matrix[:n, n:], matrix[n:, :n], matrix[n:, n:]
    found, slack = [], []
    for x in points:
        shifted = x * np.eye(n) - a
        right, left = np.linalg.solve(shifted, b), np.linalg.solve(shifted.T, c.T).T
        # Pivoting loses the small entries of a solution. Its residual gives them back.
        correction = left @ (b - shifted @ right)
        found.append(c @ right + correction + d)
        moved = abs(left) @ (1e-9 * abs(shifted) + 1e-14 * abs(a)) @ abs(right)
        slack.append(moved + abs(correction))
    return np.array(found), np.array(slack)


def _pulse(system: np.ndarray, late: float, dt: float, z: np.ndarray) -> Response:
    """(1 - 1/z) sum of h(k dt - late dt) z^-k, where h is the step response of `system`."""
    motion, first = np.vstack([system[:-1], 0 * system[-1]]), math.ceil(late)
    start = expm(motion * (first - late) * dt)[:, -1:]
    sums = np.linalg.solve(np.eye(len(motion)) - expm(motion * dt) / z[:, None, None], start)
    factor = (1 - 1 / z) * z**-first
    reach = abs(system[-1]).sum() * abs(sums).max(axis=(1, 2))
    return factor * (system[-1] @ sums)[:, 0], 1e-9 * abs(factor) * reach


def _keeps_lasting_poles(
    entry: Entry, poles: np.ndarray, dt: float, discrete: bool, sampled: bool
) -> bool:
    """A zero on a pole hides it from the response, so they are counted too."""
    # Rounding the coefficients scatters a repeated pole as far as `own` lies from `nudged`.
    nudge = 1 + 1e-14 * (-1) ** np.arange(len(entry.denominator))
    own, nudged = np.roots(entry.denominator), np.roots(entry.denominator * nudge)
    # As growth in one period, which is 0 for an integrator.
    own, nudged = (
        x - 1 if discrete else np.expm1(x * dt) if sampled else x * dt for x in (own, nudged)
    )
    poles = poles - 1 if discrete or sampled else poles * dt
    for pole in own[(abs(1 + own) - 1 if discrete or sampled else own.real) > -1e-9]:
        radius = 0.02 * abs(pole) + 1e-5 + 2 * abs(nudged - pole).min()
        if (abs(poles - pole) <= 2 * radius).sum() < (abs(own - pole) <= radius).sum():
            return False
    return True
