"""Logged values of an output that are no measurements of it."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

LEAST_REPEATS = 20  # changes of a held value, or samples at the end of a sensor's range


def spikes(y: np.ndarray) -> np.ndarray:
    """One or two samples that leap much further than the signal ever moves in a step."""
    smooth = median_filter(y, 5, mode="mirror")
    away = abs(y - smooth)
    return away > max(3 * abs(np.diff(smooth)).max(initial=0), 10 * np.quantile(away, 0.9))


def stale(y: np.ndarray) -> np.ndarray:
    """Repeats of a sensor that is slower than the log: it changes only every few rows.

    A coarse sensor repeats too, but at uneven times, or else by one step at a time.
    """
    changes = np.flatnonzero(np.diff(y)) + 1
    if len(changes) < 2 * LEAST_REPEATS:
        return np.zeros(len(y), bool)
    waits, sizes = np.diff(changes), abs(y[changes] - y[changes - 1])
    usual = np.quantile(waits, 0.25, method="lower")
    regular = usual > 1 and np.mean((usual - 1 <= waits) & (waits <= usual + 1)) > 0.7
    slow = regular and np.mean(waits == 1) < 0.02 and np.mean(sizes > 1.5 * sizes.min()) > 0.2
    return (np.diff(y, prepend=np.nan) == 0) & slow


def out_of_range(y: np.ndarray) -> np.ndarray:
    """Samples at which a noisy signal stands still at its highest or its lowest.

    Unless the log begins there: a speed at a standstill has no noise either.
    """
    found = np.zeros(len(y), bool)
    for end in {y.min(), y.max()} - {y[0]}:
        moves = np.diff(y[y != end])
        turns = np.count_nonzero(moves[1:] * moves[:-1] < 0)
        still = np.count_nonzero((y[1:] == end) & (y[:-1] == end))
        if still >= max(LEAST_REPEATS, 0.8 * np.sum(y == end)) and turns > len(moves) / 4:
            found |= y == end
    return found
