"""Cutting the range of a block's constants into cells, which cover it by construction."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.proof import LEAF, Members
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import Parameter
from steadyhand.plants.plant import Plant


class Span(NamedTuple):
    """A box of constants: the model's factors, then each input's delay in periods."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    delays: int
    whole: bool = True  # whether only whole periods of delay can occur

    @property
    def factors(self) -> Interval:
        count = len(self.low) - self.delays
        return Interval(self.low[:count], self.high[:count])

    @property
    def delay(self) -> Interval:
        count = len(self.low) - self.delays
        return Interval(self.low[count:], self.high[count:])

    def narrowed(self, factor: int, low: float, high: float) -> Span:
        return Span(
            (*self.low[:factor], low, *self.low[factor + 1 :]),
            (*self.high[:factor], high, *self.high[factor + 1 :]),
            self.delays,
            self.whole,
        )

    def halves(self, factor: int) -> tuple[Span, Span]:
        low, high = self.low[factor], self.high[factor]
        if factor >= len(self.low) - self.delays and self.whole:
            below = (low + high) // 2
            above = min(below + 1, high)
        elif factor >= len(self.low) - self.delays:
            # A cut at a whole period spares each half a past command.
            middle = (low + high) / 2
            below = above = float(round(middle)) if low < round(middle) < high else middle
        else:
            # Ratios matter more than differences for a gain or a time constant.
            middle = np.sign(low) * np.sqrt(low * high) if low * high > 0 else (low + high) / 2
            below = above = min(max(float(middle), low), high)
        return self.narrowed(factor, low, below), self.narrowed(factor, above, high)


def matrix_part(plant: Plant, members: Members) -> tuple[np.ndarray, np.ndarray]:
    """A block's rows and columns in the model's matrix."""
    n = plant.model.shape[0]
    return (
        np.append(members.states, n + members.measurements),
        np.append(members.states, n + members.inputs),
    )


def constants(plant: Plant, members: Members) -> list[Parameter]:
    delays = [
        Parameter(f"delay of {plant.inputs[i].name}", plant.delay_min[i], plant.delay_max[i])
        for i in members.inputs
    ]
    return plant.model.factors(*matrix_part(plant, members)) + delays


def whole_span(plant: Plant, members: Members) -> Span:
    found = constants(plant, members)
    low, high = (tuple(float(getattr(q, end)) for q in found) for end in ("low", "high"))
    return Span(low, high, len(members.inputs), plant.whole_delays)


def leaves(span: Span, splits: tuple[int, ...]) -> list[Span]:
    waiting, found = [span], []
    for factor in splits:
        if not waiting or not LEAF <= factor < len(span.low):
            raise NotCertified("coverage: the tree of cells is malformed")
        if factor == LEAF:
            found.append(waiting.pop())
        else:
            waiting += reversed(waiting.pop().halves(factor))
    if waiting:
        raise NotCertified("coverage: the cells do not cover every parameter value and delay")
    return found
