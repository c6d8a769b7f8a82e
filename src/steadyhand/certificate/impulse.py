"""A narrower tube, from the impulse response of a loop in which no limit is reached.

With M = |D| + sum_k |C A^k B|, any p with M (R p + b) <= p bounds the signals for all time, by
induction. The sum is taken in the cell's metric, where no power of A is longer than 1. So an error
e in one step puts at most 2 k e into step k, and |A^H| bounds all that follows H steps.
"""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.inequality import ROUNDING
from steadyhand.certificate.loop import Loop

MOST_ENTRIES = 2**22  # of the stored response
DECAYED = 2e-3


def peak_bounds(loop: Loop, metric: np.ndarray) -> np.ndarray:
    """How far load and noise can move each signal; infinite where this way finds no bound."""
    size, unknown = len(loop.step), np.full(len(loop.signals), np.inf)
    used, inverse = loop.radius.any(axis=1) | (loop.load_and_noise > 0), np.linalg.inv(metric)
    a, b = metric @ loop.step[:, :size] @ inverse, metric @ loop.step[:, size:][:, used]
    c = loop.signals[:, :size] @ inverse
    errors = abs(metric) @ (ROUNDING * abs(loop.step) + loop.rounding)
    error = np.linalg.norm(errors[:, :size] @ abs(inverse))
    error += ROUNDING * np.linalg.norm(abs(metric) @ abs(inverse))
    response, steps = b, 1
    while np.linalg.norm(a) > DECAYED and 0 < response.size < MOST_ENTRIES and steps < 2**16:
        response, a, steps = np.hstack([response, a @ response]), a @ a, 2 * steps
    left = np.linalg.norm(a) + 2 * steps * error
    if not left < 0.5:
        return unknown

    def summed(values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-1], steps, -1).sum(axis=-2)

    wrong = steps * (np.linalg.norm(errors[:, size:][:, used], axis=0))
    wrong += 2 * steps**2 * error * np.linalg.norm(b, axis=0)
    beyond = (summed(np.linalg.norm(response, axis=0)) * left + wrong) / (1 - left)
    gains = summed(abs(c @ response)) + np.outer(np.linalg.norm(c, axis=1), beyond)
    gains += abs(loop.signals[:, size:][:, used])
    chain, pushed = gains @ loop.radius[used], gains @ loop.load_and_noise[used]
    try:
        bounds = np.linalg.solve(np.eye(len(chain)) - chain, pushed).clip(0) * (1 + 1e-6)
    except np.linalg.LinAlgError:
        return unknown
    return bounds if ((chain @ bounds + pushed) * (1 + ROUNDING) <= bounds).all() else unknown
