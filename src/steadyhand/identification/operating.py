"""What a log says of how the loop runs: its operating point, references, noise and period."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadyhand.identification.estimation import Fit
from steadyhand.identification.log import Log
from steadyhand.identification.ranges import Entry

MOST_PERIODS = 50  # of delay and states together, beyond which a design grows slow
EDGE = 0.15  # of an input's range: the operating point keeps this far from its ends
NEAR = 0.6  # of the way to a reference


class OperatingPoint(NamedTuple):
    u: np.ndarray
    y: np.ndarray
    radius: np.ndarray  # of the references of the tracked outputs


def operating_point(log: Log, fits: Sequence[Fit], entries: Sequence[Entry]) -> OperatingPoint:
    """A rest near the middle of what was logged, and the logged outputs that it can reach."""
    (low, high), mean = np.percentile(log.u, [0, 100], axis=0), log.u.mean(axis=0)
    middle, radius = (log.y.min(axis=0) + log.y.max(axis=0)) / 2, np.ptp(log.y, axis=0) / 2
    # In the long run, y = level + gain (u - mean); for an integrator that is its rate instead.
    gain, level = np.zeros((len(fits), len(low))), np.zeros(len(fits))
    orders = [max(e.term.integrator for e in entries if e.output == i) for i in range(len(fits))]
    lasting = np.array(orders) > 0
    for entry in entries:
        if entry.term.integrator == orders[entry.output]:
            gain[entry.output, entry.term.input] = entry.gains[0] * (-1) ** entry.term.unstable
    for i, fit in enumerate(fits):
        (channel,), (solution,) = fit.channels, fit.solutions
        forced, free = (x[len(log.u) :] for x in channel.columns(fit.paths(channel), fit.at_rest))
        unforced = log.y[:, i] - forced @ solution.gains
        level[i] = gain[i] @ (mean - log.u[0])
        if lasting[i]:
            # A pause may hide any move, so only the longest stretch without one is used.
            cuts = sorted(end for gap in log.pauses(i) for end in (gap.start, gap.stop))
            part = max(np.split(unforced, cuts)[::2], key=len)
            level[i] += orders[i] * np.polyfit(np.arange(len(part)), part, orders[i])[0]
        else:
            level[i] += (unforced - free @ solution.start).mean()
    t, span = min(gain.shape), high - low
    inverse = span[:, None] * np.linalg.pinv((gain * span / radius[:, None])[:t]) / radius[:t]
    rest = mean + inverse @ (middle * ~lasting - level)[:t]
    needed = abs(inverse) @ (radius * ~lasting)[:t] + 1e-300

    # The weakest plant of the range must come near each reference too.
    best = [min(e.gain_error for e in entries if e.output == i) for i in range(t)]
    needed *= max(NEAR / (1 - max(best)), 1)

    def around(u: np.ndarray) -> OperatingPoint:
        share = min(1, (0.9 * np.minimum(u - low, high - u) / needed).min())
        y = np.where(lasting, middle, level + gain @ (u - mean))
        room = np.minimum(share * radius, radius - abs(y - middle)).clip(0.05 * radius)
        return OperatingPoint(u, y, np.where(lasting, radius, room)[:t])

    if lasting.any():
        return around(rest)
    # Toward the middle of the inputs' ranges there is more room to move.
    nearest = rest.clip(low + EDGE * span, high - EDGE * span)
    points = map(around, np.linspace(nearest, (low + high) / 2, 21))
    return max(points, key=lambda point: point.radius.prod())


def noise_bounds(log: Log, thin: Log, fits: Sequence[Fit]) -> np.ndarray:
    """Of uniform noise with the RMS that each sensor showed, and at least half of its step."""
    found = []
    for i, fit in enumerate(fits):
        # Thinning averaged the noise away, but then the plant hardly moves in a sample.
        v = log.y[:, i] if thin.period > log.period else thin.y[:, i] - fit.simulated[0]
        seen = (log if thin.period > log.period else thin).seen[:, i]
        found.append(np.sqrt(3 * np.mean(np.diff(v[seen], 2) ** 2) / 6))
    steps = np.where(log.resolution < np.ptp(log.y, axis=0) / 10, log.resolution, 0)
    return np.maximum(found, np.maximum(steps / 2, 1e-4 * np.ptp(log.y, axis=0)))


def control_period(log: Log, thin: Log, entries: Sequence[Entry]) -> float:
    """The log's, or a round multiple of it if the plant is very slow beside that."""
    delays = np.zeros((len(log.outputs), len(log.inputs)))
    for entry in entries:
        delays[entry.output, entry.term.input] = entry.term.delay
    states = min(sum(entry.term.order for entry in entries), MOST_PERIODS - 10)
    quick = min(entry.term.quick for entry in entries)
    least = thin.period * max(
        delays.max(axis=0).sum() / (MOST_PERIODS - states), quick / MOST_PERIODS
    )
    multiples = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return next(k * log.period for k in multiples if k * log.period >= least)
