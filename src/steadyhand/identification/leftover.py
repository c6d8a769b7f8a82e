"""What a fit leaves over: the model's error in bands of frequency, and a weight that covers it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadyhand.identification.channel import orthonormal, past_values
from steadyhand.identification.estimation import Fit

SIGNIFICANT = 3.0  # standard deviations
# In octaves: a whole band, and then quarters, in which a sharp mode is not averaged away.
PARTS = (-0.5, 0.5), (-0.25, 0), (-0.125, 0.125), (0, 0.25), (0.125, 0.375)
LAGS = 24  # of the innovations, through which feedback may have moved an input


class Bands(NamedTuple):
    """Octaves that overlap. The errors are (bands, inputs), relative to that input's response."""

    w: np.ndarray  # rad per sample
    error: np.ndarray
    deviation: np.ndarray  # the error that noise alone would show
    certain: np.ndarray  # the most, in any quarter of the band, that noise cannot explain

    @property
    def upper(self) -> np.ndarray:
        """Whether a band is at or above the one that is measured best."""
        return np.arange(len(self.w))[:, None] >= self.deviation.argmin(axis=0)

    @property
    def possible(self) -> np.ndarray:
        """Toward high frequencies, all that the log cannot rule out. Toward low ones drift hides
        the plant, and the model's form is trusted unless the log contradicts it."""
        return np.maximum(self.upper * (self.error + self.deviation), self.certain)


def frequencies(samples: int) -> np.ndarray:
    """Those of the spectra that `bands` takes."""
    return np.pi * np.arange(1, samples + 1) / samples


def bands(fits: Sequence[Fit], response: np.ndarray) -> Bands:
    """`response` is (frequencies, outputs, inputs), of the model.

    In each band, least squares fits E = sum_j d_j G_j U_j to the spectra of the innovations and
    the filtered inputs. With several outputs, G_j has the size of its whole column.
    """
    channels = [pair for fit in fits for pair in zip(fit.channels, fit.innovations, strict=True)]
    count, _, m = response.shape
    w, ranges = frequencies(count), np.array([np.ptp(channel.y) for channel, _ in channels])
    sizes = np.linalg.norm(response / ranges[:, None], axis=1)
    centres = np.pi / np.sqrt(2) ** np.arange(1, 2 * np.log2(count / 3))[::-1]
    error, variance = np.zeros((2, len(centres), len(PARTS), m))
    for i, (channel, innovations) in enumerate(channels):
        e = np.zeros(count)
        e[channel.seen] = innovations
        # What feedback made of the noise is no test of the plant.
        moves = np.diff(channel.u[:, 0], prepend=0).T * channel.seen[:, None]
        echoes = orthonormal(np.column_stack([e, past_values(e, min(LAGS, count // 12))]))
        moves -= echoes @ (echoes.T @ moves)
        spectra = np.fft.rfft(np.column_stack([e, moves]), 2 * count, axis=0)[1:]
        model = ranges[i] * sizes * np.exp(1j * np.angle(response[:, i]))
        x = spectra[:, 1:] * model / (channel.noise.scale * -np.expm1(-1j * w))[:, None]
        for k, part in np.ndindex(error.shape[:2]):
            band = slice(*np.searchsorted(w, centres[k] * 2.0 ** np.array(PARTS[part])))
            inverse = np.linalg.inv(x[band].conj().T @ x[band] + 1e-6 * np.eye(m))
            error[k, part] += abs(inverse @ x[band].conj().T @ spectra[band, 0]) ** 2
            variance[k, part] += 2 * count * inverse.diagonal().real
    error, deviation = np.sqrt(error), np.sqrt(variance)
    certain = (error - SIGNIFICANT * deviation).max(axis=1).clip(0)
    # F learns to ignore the frequencies at which the model errs most, so a mean understates them.
    peak = (error * (error > 2 * deviation)).max(axis=1) * (certain > 0)
    return Bands(centres, np.maximum(error[:, 0], peak), deviation[:, 0], certain)


class Weight(NamedTuple):
    """As in `plants.extras.Unmodelled`, for one input."""

    frequency: float
    low: float
    high: float

    @property
    def corner(self) -> float:
        """The a of W = (high s + low a) / (s + a)."""
        return self.frequency * np.sqrt((self.high**2 - 1) / (1 - self.low**2))

    def size(self, w: np.ndarray) -> np.ndarray:
        return np.hypot(self.high * w, self.low * self.corner) / np.hypot(w, self.corner)


def covering(w: np.ndarray, possible: np.ndarray, certain: np.ndarray) -> Weight:
    """The weight above both errors that is least where a loop would cross over.

    Once the model may be wholly wrong no loop relies on it, so only a `certain` error exceeds 1.
    """
    high = float(np.clip(1.2 * certain.max(), 2, 20))
    bound = np.maximum(possible.clip(max=1), certain.clip(max=0.95 * high))
    weights = []
    for low in np.append(0, np.geomspace(0.01, 0.9, 24)):
        # |W|^2 = (high^2 w^2 + low^2 a^2) / (w^2 + a^2), solved for a^2.
        corners = (w**2 * (high**2 - bound**2) / (bound**2 - low**2).clip(1e-12)).min()
        frequency = np.sqrt(corners * (1 - low**2) / (high**2 - 1))
        weights.append(Weight(min(float(frequency), np.pi), float(low), high))
    crossover = np.array(weights[-1].frequency / 5)
    return min(weights, key=lambda weight: weight.size(crossover))
