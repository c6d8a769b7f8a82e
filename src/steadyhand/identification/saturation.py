"""An actuator that stops at limits of its own, beyond which the logged command goes on."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from steadyhand.identification.channel import Channel, orthonormal
from steadyhand.identification.estimation import Fit
from steadyhand.identification.excitation import LEAST_EVIDENCE
from steadyhand.identification.log import Log
from steadyhand.identification.search import gains_of

LEVELS, ROUNDS = 32, 4  # that are tried for each limit, in each round
LEAST_BEYOND = 10  # different commands: at one or two, a limit looks like any change of gain


def hidden_limits(fits: Sequence[Fit]) -> np.ndarray:
    """(2, inputs), infinite where the log shows none. Each round fits again, and looks closer."""
    log = fits[0].channels[0].log
    none = np.outer([-np.inf, np.inf], np.ones(len(log.inputs)))
    limits = none.copy()
    for j, u in enumerate(log.u.T):
        found, trial, values = limits.copy(), fits, np.unique(u)
        ends = np.percentile(u, [[0, 50], [100, 50]])
        for turn in range(ROUNDS * (len(values) > 2 * LEAST_BEYOND)):
            lows, highs = np.linspace(ends[:, 0], ends[:, 1], LEVELS).T
            best, evidence = _best_pair(trial, j, u, lows, highs)
            if evidence < (1 if turn else LEAST_EVIDENCE):
                break
            beyond = np.array([np.sum(values < best[0]), np.sum(values > best[1])])
            found[:, j] = np.where(beyond >= LEAST_BEYOND, best, none[:, j])
            trial = [_refitted(fit, clipped(log, found)) for fit in trial]
            ends = best[:, None] + np.ptp(best) / 2 ** (turn + 2) * np.array([-1, 1])
        # A gain that only curves is still seen to, after any limits.
        if trial is not fits and _curvature(trial, j) < LEAST_EVIDENCE / 2:
            limits, fits = found, trial
    return limits


def clipped(log: Log, limits: np.ndarray) -> Log:
    return dataclasses.replace(log, u=log.u.clip(*limits))


def _refitted(fit: Fit, log: Log) -> Fit:
    channels = tuple(Channel(log, one.output, one.y, one.noise) for one in fit.channels)
    return dataclasses.replace(fit, channels=channels).improved(3)


def _best_pair(
    fits: Sequence[Fit], j: int, u: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> tuple[np.ndarray, float]:
    """The limits whose change of the input best explains the innovations, and by how much."""
    now = fits[0].channels[0].log.u[:, j]
    changes = [u.clip(low, now.max()) - now for low in lows]
    changes += [u.clip(now.min(), high) - now for high in highs]
    e, low, high = np.hsplit(_responses(fits, j, np.array(changes)), [1, 1 + LEVELS])
    along = low.T @ e + e.T @ high
    size = (low**2).sum(axis=0)[:, None] + (high**2).sum(axis=0) + 2 * low.T @ high
    # Limits make the fitted gain too low, so the response may be some times larger.
    gain = (along / (size + 1e-9)).clip(1, 3)
    explained = np.where(lows[:, None] < highs, gain * (2 * along - gain * size), -np.inf)
    a, b = np.unravel_index(explained.argmax(), explained.shape)
    return np.array([lows[a], highs[b]]), float(explained[a, b])


def _curvature(fits: Sequence[Fit], j: int) -> float:
    """The evidence for a square and a cube of the input."""
    u = fits[0].channels[0].log.u[:, j]
    e, curves = np.hsplit(_responses(fits, j, (u - u.mean()) ** np.array([[2], [3]])), [1])
    return float(np.sum((orthonormal(curves).T @ e) ** 2))


def _responses(fits: Sequence[Fit], j: int, changes: np.ndarray) -> np.ndarray:
    """The innovations, and what each change of input adds to them, less all that a new fit can."""
    found = []
    for fit in fits:
        (channel,), (e,) = fit.channels, fit.innovations
        columns = np.zeros((channel.step.size, len(changes)))
        for path, gains in zip(fit.paths(channel), gains_of(fit), strict=True):
            for k, change in enumerate(changes if path.input == j else ()):
                columns[:, k] = path.response(channel.both(change - change[0])) @ gains
        both = np.column_stack([e, channel.weighted(columns)[: channel.count]])
        basis = orthonormal(np.hstack(fit.slopes))
        found.append(both - basis @ (basis.T @ both))
    return np.vstack(found)
