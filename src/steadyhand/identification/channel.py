"""One logged output, y = G u + v, with the monic filter F that makes v white.

F commutes with G, so it is applied to the signals once. Each signal is kept twice: through F, and
then as it is. Columns of regressors have those two halves, one above the other.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve, lfilter

from steadyhand.identification.log import Log
from steadyhand.identification.response import Path, free_responses, grows

DITHER = 3e-4  # of an output's range: no log is trusted to be more exact
# F can hide any slow error as drift. So v itself counts too, as much as this many samples of F v.
DRIFT_WEIGHT = 25
SLIGHT_DRIFT = 0.08  # of the RMS of y: less than this is hardly counted


class Noise(NamedTuple):
    f: np.ndarray  # the impulse response of F
    slopes: np.ndarray  # of F v against F's parameters
    scale: float  # the RMS of F v
    drift: float = np.inf  # and of v, if it counts


class Solution(NamedTuple):
    errors: np.ndarray  # weighted, of the samples that were seen
    gains: np.ndarray  # on each forced response
    start: np.ndarray  # on each free one


class Channel:
    def __init__(self, log: Log, output: int, y: np.ndarray, noise: Noise) -> None:
        self.log, self.output, self.y, self.noise = log, output, y, noise
        self.seen = log.seen[:, output]
        self.count = int(self.seen.sum())
        self.u = np.stack([self.both(u - u[0]) for u in log.u.T])
        self.step, self.target = self.both(np.ones(len(y))), self.both(y).ravel()
        self._rows = np.flatnonzero(np.tile(self.seen, 2))
        weights = 1 / noise.scale, np.sqrt(DRIFT_WEIGHT / self.count) / noise.drift
        self._weights = np.repeat(weights, self.count)[:, None]
        self.nuisance = np.column_stack(
            [self.step.ravel(), np.vstack([noise.slopes, 0 * noise.slopes])]
        )
        self._basis = orthonormal(self.weighted(self.nuisance))
        self._pauses = [self._marks(pause) for pause in log.pauses(output)]
        self._known: dict[tuple, tuple[np.ndarray, list[np.ndarray]]] = {}

    @classmethod
    def plain(cls, log: Log, output: int, high_pass: bool = False) -> Channel:
        """With F = 1, or F = (q - 1) / (q - 0.9)."""
        y, f = log.y[:, output] - log.y[0, output], np.eye(1, len(log.y))[0]
        y = y + DITHER * np.ptp(y) * np.random.default_rng(output).normal(size=len(y))
        f = lfilter([1, -1], [1, -0.9], f) if high_pass else f
        return cls(log, output, y, Noise(f, np.zeros((len(y), 0)), y.std()))

    @property
    def cost(self) -> float:
        """Minus twice the log of the likelihood, but for a constant."""
        drift = self.noise.drift if np.isfinite(self.noise.drift) else self.y.std()
        return 2 * float(self.count * np.log(self.noise.scale) + DRIFT_WEIGHT * np.log(drift))

    def both(self, signal: np.ndarray) -> np.ndarray:
        return np.stack([fftconvolve(self.noise.f, signal)[: len(signal)], signal])

    def _marks(self, pause: slice) -> tuple[np.ndarray, np.ndarray]:
        """Signals that are 1 during a pause, and after it."""
        begun, ended = np.arange(len(self.y)) >= np.array([[pause.start], [pause.stop]])
        return self.both(1.0 * (begun & ~ended)), self.both(1.0 * ended)

    def weighted(self, columns: np.ndarray) -> np.ndarray:
        return columns[self._rows] * self._weights

    @functools.cached_property
    def frozen(self) -> Channel:
        """With F held as it is."""
        return Channel(
            self.log, self.output, self.y, self.noise._replace(slopes=self.noise.slopes[:, :0])
        )

    def refitted(self, paths: Sequence[Path], simulated: np.ndarray) -> Channel:
        """With the F that suits these errors. Missing samples follow the model.

        An unstable pole z is a zero of the true F, which the all-pass (q - z) / (q - 1/z) gives it.
        """
        count, at = len(self.y), np.flatnonzero(self.seen)
        v = np.interp(np.arange(count), at, (self.y - simulated)[at])
        signals = np.stack([v - v[at].mean(), np.eye(1, count)[0], np.ones(count)])
        unstable = {z for path in paths for z in path.poles if grows(z, count)}
        for z in unstable:
            signals = lfilter([1, -z], [1, -1 / z.conjugate()], signals)
        signals, past, offset = signals.real, past_values(signals.real), 0.0
        # v has an offset too. The first samples wait for it, or they would skew F.
        for rows in (at[len(at) // 10 :], at, at):
            now, slopes = signals[0] - offset * signals[2], past[0] - offset * past[2]
            e, f, step = signals - past @ np.linalg.lstsq(slopes[rows], now[rows], rcond=1e-9)[0]
            offset = e[at] @ step[at] / (step[at] @ step[at])
        scale = np.sqrt(np.mean((e - offset * step)[at] ** 2))
        drift = np.inf if unstable else np.hypot(v[at].std(), SLIGHT_DRIFT * self.y.std())
        noise = Noise(f, past[0] - offset * past[2], scale, drift)
        return Channel(self.log, self.output, simulated + v, noise)

    def columns(self, paths: Sequence[Path], at_rest: bool) -> tuple[np.ndarray, np.ndarray]:
        """The responses to the inputs, and to what is not known: the first state, and in each
        pause the inputs and the state that they leave."""
        none = np.zeros((self.step.size, 0))
        forced, free = [none], [none, *(after.ravel() for _, after in self._pauses)]
        for path in paths:
            key = path.input, path.delay, at_rest, *(x.tobytes() for x in (path.a, path.b, path.c))
            if key not in self._known:
                if len(self._known) > 16:
                    del self._known[next(iter(self._known))]
                # Even from rest, the input that holds an integrator still is not known.
                poles = path.poles[abs(path.poles) >= 1] if at_rest else path.poles
                unknown = free_responses(poles, np.diff(self.step, prepend=0))
                for during, after in self._pauses:
                    unknown += free_responses(path.poles, np.diff(after, prepend=0))
                    unknown.append(path.response(during)[:, 0])
                self._known[key] = path.response(self.u[path.input]), unknown
            forced.append(self._known[key][0])
            free += self._known[key][1]
        return np.column_stack(forced), np.column_stack(free)

    def solve(self, paths: Sequence[Path], has_gains: bool, at_rest: bool) -> Solution:
        """What enters linearly, by least squares."""
        forced, free = self.columns(paths, at_rest)
        known = [self.target, forced] if has_gains else [self.target - forced.sum(axis=1)]
        x = self.weighted(np.column_stack([*known, free]))
        sizes = np.linalg.norm(x[:, 1:], axis=0) + 1e-300
        x -= self._basis @ (self._basis.T @ x)
        found = np.linalg.lstsq(x[:, 1:] / sizes, x[:, 0], rcond=1e-8)[0] / sizes
        split = len(found) - free.shape[1]
        gains = found[:split] if has_gains else np.ones(forced.shape[1])
        return Solution(x[:, 0] - x[:, 1:] @ found, gains, found[split:])


def past_values(x: np.ndarray, lags: int = 4) -> np.ndarray:
    """Along a new last axis: the last few values, and running means over ever longer times."""
    found = [x]
    for pole in [0.0] * lags + [1 - 3.0**-k for k in range(1, 9) if 3**k < x.shape[-1] / 8]:
        found.append(lfilter([0, 1 - pole], [1, -pole], found[-1]))
    return np.stack(found[1:], axis=-1)


def orthonormal(x: np.ndarray) -> np.ndarray:
    """A basis of the columns' span."""
    left, values, _ = np.linalg.svd(x / (np.linalg.norm(x, axis=0) + 1e-300), full_matrices=False)
    return left[:, values > 1e-7]
