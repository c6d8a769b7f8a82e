"""A traced state whose slow entries are summed with Kahan's compensation, so that none stalls.

In float32 an increment below 2^-24 of a state is lost whole. Here a slow entry is the sum of two
numbers, the second of which carries what the first has dropped. The law need not know: it adds to
its state as it always does, and in exact arithmetic nothing is changed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steadyhand.controller.law import Law
from steadyhand.plants.symbol import Symbol

SLOW = 2.0**-8  # a state that forgets less than this share of itself in a period is compensated


def slow_states(law: Law) -> np.ndarray:
    return np.flatnonzero(abs(np.diagonal(law.linear.dynamics)) < SLOW)


class _Parts(NamedTuple):
    value: Any  # of every state, as the law reads it
    base: Any  # of the slow ones: what they were before this period's increments ...
    increments: Any  # ... and those, with the old carry
    stored: Any  # of every state ...
    carry: Any  # ... and of the slow ones: these two are kept for the next period


class Compensated(Symbol):
    def __init__(self, slow: np.ndarray, parts: _Parts) -> None:
        super().__init__(parts.value.tape, parts.value.slots)
        self.slow, self.parts = slow, parts

    @classmethod
    def loaded(cls, slow: np.ndarray, stored: Symbol, carry: Symbol) -> Compensated:
        value = stored.copy()
        value[slow] = stored[slow] + carry
        return cls(slow, _Parts(value, stored[slow], carry, stored, carry))

    def __add__(self, other: Any) -> Compensated:
        """t = s + d, and the carry is d - (t - s)."""
        value, base, increments, *_ = self.parts
        value, increments = value + other, increments + other[self.slow]
        value[self.slow] = total = base + increments
        carry = increments - (total - base)
        return Compensated(self.slow, _Parts(value, base, increments, value, carry))

    def __array_function__(self, function: Callable, types: Any, args: tuple, options: dict) -> Any:
        if function is not np.where:
            return super().__array_function__(function, types, args, options)
        pairs = zip(*map(self._parts_of, args[1:]), strict=True)
        return Compensated(self.slow, _Parts._make(np.where(args[0], *pair) for pair in pairs))

    def _parts_of(self, state: Any) -> _Parts:
        if isinstance(state, Compensated):
            return state.parts
        none = np.zeros(len(self.slow))
        return _Parts(state, state[self.slow], none, state, none)
