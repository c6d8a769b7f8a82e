"""How far each fitted term may be from the truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadyhand.identification.channel import orthonormal
from steadyhand.identification.estimation import NUDGE, Fit
from steadyhand.identification.leftover import SIGNIFICANT, Weight, bands, covering, frequencies
from steadyhand.identification.search import gains_of, terms_of
from steadyhand.identification.terms import Term

LEAST_GAIN_ERROR, MOST_GAIN_ERROR = 0.03, 0.85
LEAST_DELAY_ERROR = 0.2  # samples: a log does not say when, within a period, its values were taken
RINGING = 0.5  # a resonance with less damping gets ranges
Range = tuple[float, float]


class Entry(NamedTuple):
    """A term with its errors. Time is in samples."""

    output: int
    term: Term
    gains: np.ndarray
    gain_error: float  # relative
    by_rate: bool  # whether that error is of gain / longest lag, which the log shows better
    ranges: dict[str, Range]  # of some of: T1, w and zeta
    noise_error: float  # the part of `gain_error` that is from noise and drift


class Estimate(NamedTuple):
    fit: Fit
    output: int
    term: Term
    gains: np.ndarray
    at: np.ndarray  # the places, in the fit's covariance, of the term's theta and then its gains

    def variance(self, covariance: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Of the frequency response."""

        def response(x: np.ndarray) -> np.ndarray:
            theta, gains = np.split(x, [len(self.term.theta)])
            return self.term.at(theta).frequency_response(gains, w)

        x = np.append(self.term.theta, self.gains)
        slopes = np.array([response(x + h) - response(x) for h in NUDGE * np.eye(len(x))]) / NUDGE
        return np.einsum(
            "aw,ab,bw->w", slopes, covariance[np.ix_(self.at, self.at)], slopes.conj()
        ).real


def estimates(fits: Sequence[Fit]) -> list[Estimate]:
    found = []
    for output, fit in enumerate(fits):
        first, gain = 0, len(fit.theta)
        for term, gains in zip(terms_of(fit), gains_of(fit), strict=True):
            at = np.append(first + np.arange(len(term.theta)), gain + np.arange(len(gains)))
            found.append(Estimate(fit, output, term, gains, at))
            first, gain = first + len(term.theta), gain + len(gains)
    return found


def uncertainty(fits: Sequence[Fit]) -> tuple[list[Entry], list[Weight]]:
    """The entries of the transfer matrix, and the unmodelled dynamics of each input."""
    log, found = fits[0].channels[0].log, estimates(fits)
    w, m = frequencies(len(log.u)), len(log.inputs)
    response = np.zeros((len(w), len(fits), m), complex)
    for one in found:
        response[:, one.output, one.term.input] = one.term.frequency_response(one.gains, w)
    left, scales = bands(fits, response), np.ptp(log.y, axis=0)
    entries, spread, size = [], np.zeros_like(left.error), np.zeros_like(left.error)
    for one in found:
        j = one.term.input
        entry, variance = (
            _alone(one, left.w) if m == len(fits) == 1 else _among(one, left.w, left.upper[:, j])
        )
        entries.append(entry)
        spread[:, j] += variance / scales[one.output] ** 2
        size[:, j] += abs(one.term.frequency_response(one.gains, left.w) / scales[one.output]) ** 2
    # Where the log cannot see a parameter at all, its linearised spread overstates.
    held = np.minimum(2.5 * np.sqrt(spread / size), left.error + 2.5 * left.deviation)
    possible = np.maximum(left.possible, held)
    possible = np.maximum(possible, LEAST_DELAY_ERROR * left.w[:, None])
    return entries, [covering(left.w, possible[:, j], left.certain[:, j]) for j in range(m)]


def _alone(one: Estimate, w: np.ndarray) -> tuple[Entry, np.ndarray]:
    """For a single loop. Also the variance of the response that the ranges leave out.

    Short lags, zeros and the delay trade against each other, so a box over them would hold many
    plants that the log rules out. They are held, the other parameters get their ranges given
    those, and the rest of the covariance becomes unmodelled dynamics.
    """
    term, count = one.term, len(one.term.theta)
    places = dict[str, int]()
    if term.lags and term.lags[0] > 1 and (term.unstable or not term.integrator):
        places["T1"] = 1
    if term.resonance and (term.resonance[1] < RINGING or not (places or term.integrator)):
        places |= {"w": count - 2, "zeta": count - 1}
    free = np.isin(one.at, [*places.values(), count])
    covariance = one.fit.covariance(free)
    ranges = {}
    for name, k in places.items():
        value, error = (
            np.exp(term.theta[k]),
            np.clip(SIGNIFICANT * covariance[k, k] ** 0.5, 0.005, 1.5),
        )
        ranges[name] = value * np.exp(-error), value * np.exp(error)
        if name == "T1":  # 1 / T1 has the normal error, so a lag may be far longer than it seems
            ranges[name] = value / (1 + error), value / max(1 - error, 0.1)
    gain = np.eye(len(free))[count] / one.gains[0]
    rate = gain - np.eye(len(free))[1] * ("T1" in places)
    by_gain, by_rate = (SIGNIFICANT * np.sqrt(x @ covariance @ x) for x in (gain, rate))
    error = float(min(by_gain, by_rate))
    entry = Entry(
        one.output, term, one.gains, _gain_error(one, error), by_rate < by_gain, ranges, error
    )
    return entry, (one.variance(one.fit.covariance(), w) - one.variance(covariance, w)).clip(0)


def _among(one: Estimate, w: np.ndarray, upper: np.ndarray) -> tuple[Entry, np.ndarray]:
    """In a transfer matrix only the gains have ranges, for all error at low frequency."""
    variance = one.variance(one.fit.covariance(), w)
    relative = np.sqrt(variance) / abs(one.term.frequency_response(one.gains, w))
    error = SIGNIFICANT * float(relative[: upper.argmax() + 1].max())
    entry = Entry(
        one.output,
        one.term,
        one.gains,
        _gain_error(one, error),
        False,
        {},
        SIGNIFICANT * relative.min(),
    )
    return entry, variance * upper


def _gain_error(one: Estimate, from_noise: float) -> float:
    """With the most that the gain was seen to vary: with the input, with the output, or in time.

    For x from -1 to 1 over the log, a gain of 1 + c x adds c sum(x dy) to the response y.
    """
    fit, (channel,) = one.fit, one.fit.channels
    path, count = fit.paths(channel)[terms_of(fit).index(one.term)], len(channel.y)

    def centred(x: np.ndarray) -> np.ndarray:
        return 2 * (x - x.min()) / np.ptp(x) - 1

    def varied(signal: np.ndarray, x: np.ndarray) -> np.ndarray:
        return channel.both(np.append(0, np.cumsum(np.diff(signal) * (x[1:] + x[:-1]) / 2)))

    u, y = channel.u[path.input, 1], (path.response(channel.u[path.input]) @ one.gains)[count:]
    trials = [path.response(varied(u, centred(u))) @ one.gains]
    trials += [varied(y, centred(x)).ravel() for x in (channel.y, np.arange(count))]
    basis, (e,), largest = orthonormal(np.hstack(fit.slopes)), fit.innovations, 0.0
    for trial in trials[: 1 if one.term.unstable else None]:
        x = channel.weighted(trial[:, None])[: channel.count, 0]
        x = x - basis @ (basis.T @ x)
        size = np.linalg.norm(x) + 1e-9
        if abs(x @ e) / size > 4 and 4 / size < MOST_GAIN_ERROR:
            largest = max(largest, abs(x @ e) / size**2)
    if not (one.term.integrator or one.term.unstable):
        # In a few steps, what looks like drift may as well be another gain.
        slow = (
            max((channel.y - fit.simulated[0]).var() - channel.noise.scale**2, 0) / channel.y.var()
        )
        steps = max(np.sum(np.diff(u) ** 2) / np.ptp(u) ** 2, 1)
        largest = max(largest, min(np.sqrt(slow / steps), 0.2))
    return float(np.clip(np.hypot(from_noise, largest), LEAST_GAIN_ERROR, MOST_GAIN_ERROR))
