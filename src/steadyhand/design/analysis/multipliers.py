"""Whether a loop can be proved, as a number: its least gain over all multipliers.

With G(z) the response from the uncertain terms q to the signals p, and |q| <= R |p|,

    gain = min over l, v of max over |z| = 1 of |diag(w)^1/2 G(z) diag(k)^1/2|,
    k = R v / l,   w = R' l / v.

By the bounded-real lemma a metric exists exactly when this gain is below 1. The gain is cheap and
graded, so it can steer a search, which a semidefinite program's yes or no cannot.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from steadyhand.certificate.loop import Loop

PROVABLE = 0.998  # the grid of frequencies can miss this much of a peak
UNSTABLE = 10.0  # the gain of a loop whose centre is unstable is this times its spectral radius


class Scaling(NamedTuple):
    multipliers: np.ndarray  # l, one for each term
    scalings: np.ndarray  # v, one for each signal


class Margin(NamedTuple):
    gain: float
    scaling: Scaling | None
    total: float = 1.0  # l' R v: an entry's part of it is its part of the gain


def least_gain(
    loop: Loop, start: Scaling | None = None, iterations: int = 25, frequencies: int = 40
) -> Margin:
    """With `start`, the search is skipped when it is plain which side of 1 the gain is on."""
    size = len(loop.step)
    if not np.isfinite(loop.step).all():
        return Margin(UNSTABLE * 1e6, start)
    poles = np.linalg.eigvals(loop.step[:, :size])
    spectral_radius = float(abs(poles).max())
    if spectral_radius >= 1 - 1e-9:
        return Margin(UNSTABLE * spectral_radius, start)
    terms, signals = loop.radius.any(axis=1), loop.radius.any(axis=0)
    radius = loop.radius[np.ix_(terms, signals)]
    whole = _response(loop, poles, frequencies, signals if start else slice(None))
    response = whole[:, :, terms] if start else whole[:, signals][:, :, terms]
    scaling = start or _balanced(abs(whole).max(axis=0), loop.radius)
    logs = np.log(np.append(scaling.multipliers[terms], scaling.scalings[signals]))
    gain = _gain(response, radius, logs)
    if start and iterations < 10 and not 0.97 < gain < 1.5:
        return Margin(gain, scaling, scaling.multipliers @ loop.radius @ scaling.scalings)
    for squarings in (4, 7):  # a blunt maximum first, then a sharp one if it matters
        trial = minimize(
            _soft_gain,
            logs,
            (response, radius, squarings),
            "L-BFGS-B",
            jac=True,
            options={"maxfun": iterations, "maxiter": iterations, "ftol": 1e-4, "maxls": 6},
        ).x
        if (better := _gain(response, radius, trial)) < gain:
            gain, logs = better, trial
        if not 0.9 < gain < 1.1:
            break
    multipliers, scalings = scaling.multipliers.copy(), scaling.scalings.copy()
    multipliers[terms], scalings[signals] = np.split(np.exp(logs), [len(radius)])
    total = multipliers @ loop.radius @ scalings
    return Margin(gain, Scaling(multipliers, scalings), total)


def pull_back(
    radius: np.ndarray, scaling: Scaling, reach: np.ndarray, by_k: np.ndarray, by_w: np.ndarray
) -> np.ndarray:
    """From a gradient by the inequality's log k and log w, to one by log l and log v."""
    multipliers, scalings = scaling
    tiny = np.finfo(float).tiny
    by_multipliers = multipliers * (radius @ (by_w / (multipliers @ radius + tiny))) - by_k
    return np.append(by_multipliers, scalings * (by_k / (reach + tiny) @ radius) - by_w)


def _response(loop: Loop, poles: np.ndarray, count: int, signals: Any) -> np.ndarray:
    """G(z) = C (z - A)^-1 B + D, at `count` frequencies, at rest, and at each resonance."""
    size = len(loop.step)
    resonant = np.angle(poles[(poles.imag > 0) & (abs(poles) > 0.3)])
    slowest = np.log(min(abs(1 - poles).min(), 1.0) / 4)
    angles = np.concatenate([[0.0], np.exp(np.linspace(slowest, np.log(np.pi), count)), resonant])
    # A delay line only repeats its head, so X = T(z) (the other states), and those are few.
    a, index = loop.step[:, :size], np.arange(size)
    passes = (np.count_nonzero(loop.step, axis=1) == 1) & (a[index, index - 1] == 1) & (index > 0)
    heads, kept = np.maximum.accumulate(index * ~passes), index[~passes]
    z = np.exp(1j * angles)[:, None, None]
    spread = np.exp(-1j * np.outer(angles, index - heads))[..., None] * (heads[:, None] == kept)
    outputs = loop.signals[signals]
    states = np.linalg.solve(z * np.eye(len(kept)) - a[kept] @ spread, loop.step[kept, size:][None])
    return outputs[:, :size] @ spread @ states + outputs[:, size:]


def _balanced(peaks: np.ndarray, radius: np.ndarray) -> Scaling:
    """Perron vectors of the loop's peak gains: a start that does not depend on units."""
    multipliers, scalings = np.ones(len(radius)), np.ones(len(peaks))
    for _ in range(5):
        scalings, multipliers = peaks @ (radius @ scalings), multipliers @ radius @ peaks
        scalings, multipliers = (v / (v.max() + 1e-300) + 1e-14 for v in (scalings, multipliers))
    return Scaling(multipliers, scalings)


def _scaled(
    response: np.ndarray, radius: np.ndarray, logs: np.ndarray
) -> tuple[np.ndarray, Scaling, np.ndarray]:
    """diag(w)^1/2 G diag(k)^1/2, the scaling whose `logs` these are, and R v."""
    values = np.exp(np.clip(logs, -100, 100))
    multipliers, scalings = values[: len(radius)], values[len(radius) :]
    reach = radius @ scalings
    weights = np.sqrt(np.outer(multipliers @ radius / scalings, reach / multipliers))
    return response * weights, Scaling(multipliers, scalings), reach


def _gain(response: np.ndarray, radius: np.ndarray, logs: np.ndarray) -> float:
    scaled = _scaled(response, radius, logs)[0]
    if not np.isfinite(scaled).all():
        return 0.99 * UNSTABLE
    return min(float(np.sqrt(np.linalg.eigvalsh(scaled.conj().mT @ scaled).max())), 0.99 * UNSTABLE)


def _soft_gain(
    logs: np.ndarray, response: np.ndarray, radius: np.ndarray, squarings: int
) -> tuple[float, np.ndarray]:
    """log sum sigma^n / n over all singular values and frequencies, and its gradient.

    n = 2 (2^squarings + 1), so this is a smooth stand-in for the log of the gain.
    """
    scaled, scaling, reach = _scaled(response, radius, logs)
    power, log_scale = scaled.conj().mT @ scaled, 0.0
    for _ in range(squarings):
        size = power.diagonal(0, 1, 2).real.max() + 1e-300
        power = power / size
        power, log_scale = power @ power, 2 * (log_scale + np.log(size))
    shares = (scaled @ power * scaled.conj()).real.sum(axis=0)
    total = shares.sum() + 1e-300
    shares /= 2 * total
    value = (log_scale + np.log(total)) / (2 * 2**squarings + 2)
    return value, pull_back(radius, scaling, reach, shares.sum(axis=0), shares.sum(axis=1))
