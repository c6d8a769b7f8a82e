"""The pieces of a law that follow from others."""

from __future__ import annotations

from typing import Any

import numpy as np

from steadyhand.controller.law import Core, RateLimit

# The share of a rate limit that goes to keeping its slope above zero.
LEAK_SHARE = 0.25


def gain_axes(m: Any, p: Any, t: Any, q: Any, f: Any) -> tuple[tuple[Any, ...], ...]:
    """The axes of each of `Gains`: inputs, measurements, references, integrators and filters."""
    return (m, p), (m, t), (m, t), (m, f), (f, p), (f,), (q, t), (m, q), (q, m), (q, m)


def pi_core(inputs: int) -> Core:
    """The core whose slopes are all 1."""
    return Core(np.ones((1, 1, inputs)), np.ones((1, 1, inputs)), np.zeros((1, 1, inputs)))


def rate_limit(largest_move: np.ndarray, command_range: np.ndarray) -> RateLimit | None:
    """A limiter that moves the command by at most `largest_move` in a period."""
    slow = np.isfinite(largest_move)
    if not slow.any():
        return None
    leak, knee = np.ones(len(slow)), np.zeros(len(slow))
    move, width = largest_move[slow] * (1 - 1e-9), command_range[slow]
    leak[slow] = np.minimum(LEAK_SHARE * move / width, 1)
    knee[slow] = (1 - LEAK_SHARE) * move / (1 - np.minimum(leak[slow], LEAK_SHARE))
    return RateLimit(leak, knee)
