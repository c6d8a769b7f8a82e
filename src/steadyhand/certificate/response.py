"""The extremes of a stable linear system's signals, when each input stays in an interval.

    X+ = A X + B q,    p = C X + D q,    X_0 = E w

The first H = h a steps of the response are summed, as C A^j times A^(h i) [B, E]. With P = |A^H|,
all later ones are at most sum_j |C A^j| times (P + P^2 + ...) times sum_i |A^(h i) [B, E]|.
"""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.plants.intervals import Interval

MOST_ENTRIES = 2**23  # of the stored response
DECAYED, FIRST_DOUBLINGS = 1e-7, 6
ALLOWANCE = 1e-5  # for rounding, as a share of the sum of the absolute values
# The multipliers that `provided` tries, over its estimate of the best.
_MULTIPLIERS = np.array([0, 0.5, 0.8, 0.9, 0.96, 1, 1.04, 1.1, 1.25, 2, 10, 1e3])


class Response:
    """`step` is [A, B], `signals` is [C, D], and `entry` is E."""

    def __init__(self, step: np.ndarray, signals: np.ndarray, entry: np.ndarray) -> None:
        size, count = len(step), len(signals)
        (power, b), (rows, d) = np.hsplit(step, [size]), np.hsplit(signals, [size])
        require(np.isfinite(step), "reach: the loop is not finite")
        slowest = abs(np.linalg.eigvals(power)).max()
        require(slowest < 1, "reach: the loop with these gains for its limits does not decay")
        steps = np.log(DECAYED) / np.log(max(slowest, 0.1)) + size
        columns = np.hstack([b, entry])[None]
        for _ in range(FIRST_DOUBLINGS):
            rows, power = np.vstack([rows, rows @ power]), power @ power
        while len(columns) << FIRST_DOUBLINGS < steps:
            if 2 * len(columns) * len(rows) * columns.shape[-1] > MOST_ENTRIES:
                break
            columns, power = np.vstack([columns, power @ columns]), power @ power
        left = abs(power)
        decays = np.isfinite(left).all() and abs(np.linalg.eigvals(left)).max() < 0.5
        require(decays, "reach: the loop decays too slowly to sum its response")
        later = abs(np.linalg.solve(np.eye(size) - left, left)) @ abs(columns).sum(axis=0)
        later *= 1 + ALLOWANCE
        later = np.hsplit(abs(rows).reshape(-1, count, size).sum(axis=0) @ later, [len(b.T)])
        # Each is (steps, signals, inputs).
        pulse, free = np.dsplit((rows @ columns).reshape(-1, count, columns.shape[-1]), [len(b.T)])
        self._pulse, self._free = np.vstack([d[None], pulse]), np.vstack([free, 0 * free[:1]])
        self._size, self._sum = abs(self._pulse).sum(axis=0), self._pulse.sum(axis=0)
        self._pulse_doubt = later[0] + ALLOWANCE * self._size
        self._free_doubt = later[1] + ALLOWANCE * abs(self._free).max(axis=0)

    def bounds(self, q: Interval, w: Interval) -> Interval:
        """Over all time."""
        each, doubt = _each_step(self._pulse, self._free, q, w), self._doubt(q, w)
        return Interval(each.low.min(axis=0) - doubt, each.high.max(axis=0) + doubt)

    def added(self, q: Interval) -> Interval:
        """What further inputs add, if each of their intervals holds zero."""
        centre = self._sum @ q.centre
        radius = self._size @ q.radius + self._pulse_doubt @ q.magnitude
        return Interval(centre - radius, centre + radius)

    def provided(
        self, q: Interval, w: Interval, signals: slice, index: int, side: int, level: float
    ) -> Interval:
        """Bounds on `signals` at the steps where side * x >= side * level, for the signal `index`.

        There p <= (p + k side x) - k side level, for any multiplier k that is not negative. The
        best k cancels the slow part of the two responses. Its ends cross if there is no step.
        """
        doubt, ends = self._doubt(q, w), []
        x = side * self._pulse[:, [index]], side * self._free[:, [index]]
        for signal in range(signals.start, signals.stop):
            p = self._pulse[:, [signal]], self._free[:, [signal]]
            slow = x[0][len(x[0]) // 16 :] * q.radius**2
            ratio = (slow * p[0][-len(slow) :]).sum() / ((slow * x[0][-len(slow) :]).sum() + 1e-300)
            multipliers = abs(ratio) * _MULTIPLIERS
            for sign in (-1, 1):
                pulse, free = (
                    sign * a + multipliers[:, None] * b for a, b in zip(p, x, strict=True)
                )
                most = _each_step(pulse, free, q, w).high + doubt[signal]
                ends.append(
                    sign * (most + multipliers * (doubt[index] - side * level)).min(1).max()
                )
        return Interval(ends[::2], ends[1::2])

    def _doubt(self, q: Interval, w: Interval) -> np.ndarray:
        return self._pulse_doubt @ q.magnitude + self._free_doubt @ w.magnitude


def _each_step(pulse: np.ndarray, free: np.ndarray, q: Interval, w: Interval) -> Interval:
    def summed(forced: np.ndarray, start: np.ndarray, of: str) -> np.ndarray:
        pushed = np.tensordot(forced, getattr(q, of), 1).cumsum(axis=0)
        return pushed + np.tensordot(start, getattr(w, of), 1)

    centre, radius = summed(pulse, free, "centre"), summed(abs(pulse), abs(free), "radius")
    return Interval(centre - radius, centre + radius)
