"""The sampled response of a linear system with a dead time. Time is in samples."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm
from scipy.signal import lfilter

GROWTH = 4.0  # a mode that grows by more than e to this power over the log is run backward


class Path(NamedTuple):
    """x' = a x + b u(t - delay) from one input, or the next x if `discrete`. a is upper triangular.

    Each row of c gives one response.
    """

    input: int
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    delay: float
    discrete: bool = False

    @property
    def poles(self) -> np.ndarray:
        """In z."""
        return self.a.diagonal() if self.discrete else np.exp(self.a.diagonal())

    def frequency_response(self, w: np.ndarray) -> np.ndarray:
        """Of the first row of c, with the half sample by which holding delays an input."""
        s = np.exp(1j * w) if self.discrete else 1j * w
        x = np.zeros((len(self.a), len(w)), complex)
        for i in reversed(range(len(x))):
            x[i] = (self.b[i] + self.a[i, i + 1 :] @ x[i + 1 :]) / (s - self.a[i, i])
        return self.c[0] @ x * np.exp(-1j * w * (self.delay + 0.5 * (not self.discrete)))

    def response(self, u: np.ndarray) -> np.ndarray:
        """To each row of u in turn, held and 0 before the start. A column for each row of c.

        With a delay of d - h samples, the state is read the time h after a sample. An unstable
        mode is run backward from the end, which gives the one response that stays bounded.
        """
        n, whole, count = len(self.a), math.ceil(self.delay), u.shape[1]
        flow, ahead = np.zeros((n + 1, n + 1), self.a.dtype), whole - self.delay
        flow[:n, :n], flow[:n, n] = self.a, self.b
        if self.discrete:
            step, read = flow, (1 - ahead) * np.eye(n + 1) + ahead * flow
        else:
            step, read = expm(np.stack([flow, ahead * flow]))
        x = np.zeros((n + 1, u.size), flow.dtype)
        x[n].reshape(u.shape)[:, whole:] = u[:, : max(count - whole, 0)]
        for i in reversed(range(n)):
            z, drive = step[i, i], (step[i, i + 1 :] @ x[i + 1 :]).reshape(u.shape)
            if grows(z, count):
                rest = drive[:, -1:] / (1 - z) / z
                x[i] = lfilter([-1 / z], [1, -1 / z], drive[:, ::-1], zi=rest)[0][:, ::-1].ravel()
            else:
                x[i] = lfilter([0, 1], [1, -z], drive).ravel()
        return (self.c @ read[:n] @ x).real.T


def grows(pole: complex, samples: int) -> bool:
    return abs(pole) > math.exp(GROWTH / samples)


def free_responses(poles: np.ndarray, start: np.ndarray) -> list[np.ndarray]:
    """With `start` an impulse, these span all that the modes can do from any state.

    The poles are taken in cascade, so that repeated ones do no harm.
    """
    found, x, count, ramps = [], start, start.shape[1], False
    for z in poles[poles.imag >= -1e-12]:
        ringing = z.imag > 1e-12
        z = z if ringing else z.real
        if grows(z, count):
            z = 1 / z
            last = np.append(z ** np.arange(count)[::-1], np.zeros(start.size - count))
            found += [last.real, last.imag][: 1 + ringing]
        if abs(z - 1) < 1e-9 and not ramps:  # its mode is the offset, but a steady input adds more
            x, ramps = x.cumsum(axis=1), True
        x = lfilter([1], [1, -z], x)
        found += [x.real, x.imag][: 1 + ringing]
        x = found[-1]
    return [one.ravel() for one in found]
