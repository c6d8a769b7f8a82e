"""Cutting one block's constants into cells, worst first, until each can be proved."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate import sampling
from steadyhand.certificate.cells import Span, whole_span
from steadyhand.certificate.loop import Loop, Surroundings, close_loop
from steadyhand.certificate.proof import LEAF, MAX_CELLS, Members, SlopeBox
from steadyhand.certificate.scope import Scope
from steadyhand.controller.law import Law
from steadyhand.design.analysis.multipliers import PROVABLE, UNSTABLE, Margin, Scaling, least_gain
from steadyhand.errors import InputError
from steadyhand.plants.plant import Plant

COMFORTABLE = 0.8  # a cell with a gain below this is not cut further
MAX_DELAY_CASES = 256


class Cut(NamedTuple):
    splits: tuple[int, ...]
    cells: dict[Span, Margin]  # in the order of the tree

    @property
    def worst(self) -> Span:
        return max(self.cells, key=lambda span: self.cells[span].gain)

    @property
    def gain(self) -> float:
        return self.cells[self.worst].gain


class BlockSearch:
    """One block of one plant, for any controller. It remembers enclosures and multipliers."""

    def __init__(
        self,
        plant: Plant,
        members: Members,
        scope: Scope,
        around: Surroundings | None = None,
    ) -> None:
        self.plant, self.members, self.scope = plant, members, scope
        self.around = around or Surroundings.none(plant, members)
        self.whole = whole_span(plant, members)
        self._sampled: dict[Span, sampling.Sampled] = {}
        self._scalings: dict[Span, Scaling | None] = {}
        cases = np.prod((plant.delay_max - plant.delay_min + 1.0)[members.inputs])
        if cases > MAX_DELAY_CASES:
            raise InputError(
                f"the delay ranges make {cases:.0f} combinations, and the limit is "
                f"{MAX_DELAY_CASES}: narrow delay_min to delay_max, or raise dt"
            )
        self.delay_cases = int(cases)

    def loop(self, law: Law, box: SlopeBox, span: Span) -> Loop:
        sampled = self.sampled(span)
        return close_loop(
            self.plant, law, box, self.scope, self.members, sampled, span.delay, self.around
        )

    def sampled(self, span: Span) -> sampling.Sampled:
        if span not in self._sampled:
            self._sampled[span] = sampling.enclose(self.plant, self.members, span, self.scope)
        return self._sampled[span]

    def margin(
        self, law: Law, box: SlopeBox, span: Span, quick: bool = False, frequencies: int = 40
    ) -> Margin:
        """A quick margin starts from the multipliers of the last full one on this span."""
        loop, start = self.loop(law, box, span), self._scalings.get(span)
        if quick and start:
            return least_gain(loop, start, 4, 28)
        found = least_gain(loop, None, 25, frequencies)
        self._scalings[span] = found.scaling or start
        return found

    def cut(self, law: Law, box: SlopeBox, budget: int, enough: float = COMFORTABLE) -> Cut:
        """At most `budget` cells for each combination of delays."""
        cells: dict[Span, Margin] = {}
        chosen: dict[Span, int] = {}
        settled: set[Span] = set()

        def add(span: Span) -> None:
            if span.open_delays:
                split(span, span.open_delays[0])
            else:
                cells[span] = self.margin(law, box, span, frequencies=90)

        def split(span: Span, factor: int) -> None:
            chosen[span] = factor
            for half in span.halves(factor):
                add(half)

        add(self.whole)
        while len(cells) < min(budget * self.delay_cases, MAX_CELLS) and len(settled) < len(cells):
            span = max((s for s in cells if s not in settled), key=lambda s: cells[s].gain)
            gain = cells[span].gain
            shares = self._shares(span, cells[span]) if enough < gain < UNSTABLE else [0.0]
            if gain * (1 - min(sum(shares), 1)) >= 1.05 * PROVABLE or not max(shares):
                if gain >= PROVABLE:
                    break
                settled.add(span)
            elif gain * max(shares) / 2 < 0.25 * (PROVABLE - gain):
                settled.add(span)
            else:
                del cells[span]
                split(span, int(np.argmax(shares)))

        splits, ordered, waiting = [], {}, [self.whole]
        while waiting:
            span = waiting.pop()
            splits.append(chosen.get(span, LEAF))
            if span in chosen:
                waiting += reversed(span.halves(chosen[span]))
            else:
                ordered[span] = cells[span]
        return Cut(tuple(splits), ordered)

    def hardest(self, law: Law, box: SlopeBox, depth: int, within: Span | None = None) -> Span:
        """A small cell that is hard to prove: at each cut, the worse half."""
        span = within or self.whole
        for factor in span.open_delays:
            span = span.narrowed(factor, span.high[factor], span.high[factor])
        widths = [np.subtract(s.high, s.low)[: len(s.low) - s.delays] for s in (self.whole, span)]
        depth -= round(np.log2((widths[0] + 1e-300) / (widths[1] + 1e-300)).sum())
        margin = self.margin(law, box, span)
        for _ in range(depth):
            shares = self._shares(span, margin)
            if max(shares) < 0.03:
                break
            halves = {
                half: self.margin(law, box, half) for half in span.halves(int(np.argmax(shares)))
            }
            span, margin = max(halves.items(), key=lambda half: half[1].gain)
        return span

    def _shares(self, span: Span, margin: Margin) -> list[float]:
        """The share of the gain that would go if each factor were known."""
        count = len(span.low) - span.delays
        if not count:
            return [0.0]
        centre, radius = (part[:, :-1] for part in self.sampled(span)[:2])
        if margin.scaling is None:  # an unstable centre has no multipliers to weigh by
            weight = 1 / (abs(centre) + radius + 1e-300)
        else:
            multipliers, scalings = margin.scaling
            weight = (
                np.outer(multipliers[: len(radius)], scalings[: radius.shape[1]]) / margin.total
            )
        middle = span.factors.centre
        return [
            max(float((weight * (radius - self.sampled(known)[1][:, :-1])).sum()), 0.0)
            for known in (span.narrowed(k, middle[k], middle[k]) for k in range(count))
        ]
