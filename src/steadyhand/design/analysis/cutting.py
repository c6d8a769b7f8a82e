"""Cutting one block's constants into cells, worst first, until each can be proved."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from steadyhand.certificate import sampling
from steadyhand.certificate.cells import Span, whole_span
from steadyhand.certificate.correlated import may_correlate
from steadyhand.certificate.loop import Loop, Surroundings, close_loop
from steadyhand.certificate.proof import LEAF, MAX_CELLS, Members, SlopeBox
from steadyhand.certificate.scope import Confined, Scope
from steadyhand.controller.law import Law
from steadyhand.design.analysis.multipliers import PROVABLE, UNSTABLE, Margin, Scaling, least_gain
from steadyhand.plants.plant import Plant

COMFORTABLE = 0.9  # a cell with a gain below this is not cut further
TOLERABLE = 0.95  # nor one below this, once there are many
NARROW_TUBE, TUBE_CELLS = 0.25, 48  # likewise with no limit reached, and the most cells for that
FULL_EFFORT = 60  # states: a larger block gets less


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
        self.whole, self.correlated = whole_span(plant, members), False
        self._sampled: dict[Span, sampling.Sampled] = {}
        self._scalings: dict[Span, Scaling | None] = {}
        self._size = len(members.states) + plant.delay_line[members.inputs].sum()
        # A range of delay needs cells of its own, whatever else is uncertain.
        self._delay_cells = min(np.prod(1 + np.ceil(2 * self.whole.delay.radius)), 8)

    def try_correlating(self, law: Law, box: SlopeBox) -> None:
        """Bound each parameter's entries together, if that is clearly tighter on a small cell."""
        if self.correlated or len(self.members.states) < self.plant.model.shape[0]:
            return
        if may_correlate(self.plant.model):
            other, span = BlockSearch(self.plant, self.members, self.scope, self.around), self.whole
            other.correlated = True
            for k, (middle, radius) in enumerate(
                zip(span.factors.centre, span.factors.radius, strict=True)
            ):
                span = span.narrowed(k, middle - radius / 8, middle + radius / 8)
            box, span = (
                SlopeBox.around_pi(span.delays, 0),
                span._replace(low=(*span.factors.low.tolist(), *span.delay.high.tolist())),
            )
            if any(
                other.margin(law, box, span, saturating=saturating).gain
                < 0.85 * self.margin(law, box, span, saturating=saturating).gain
                for saturating in (False, True)
            ):
                self.correlated, self._sampled, self._scalings = True, {}, {}

    @property
    def deep(self) -> bool:
        """Whether a region's limits have slopes near zero: no effort makes that tube narrow."""
        scope = self.scope
        return isinstance(scope, Confined) and not scope.everywhere and scope.slopes.min() < 0.05

    def affordable(self, count: float, least: int) -> int:
        """Fewer cells or solutions for a long delay line, whose matrices are large."""
        return max(int(count * min(1, (FULL_EFFORT / self._size) ** 2)), least)

    def loop(self, law: Law, box: SlopeBox, span: Span, saturating: bool = True) -> Loop:
        sampled = self.sampled(span)
        return close_loop(
            self.plant, law, box, self.scope, self.members, sampled, self.around, saturating
        )

    def sampled(self, span: Span) -> sampling.Sampled:
        if span not in self._sampled:
            self._sampled[span] = sampling.enclose(
                self.plant, self.members, span, self.scope, self.correlated
            )
        return self._sampled[span]

    def margin(
        self,
        law: Law,
        box: SlopeBox,
        span: Span,
        quick: bool = False,
        frequencies: int = 40,
        saturating: bool = True,
    ) -> Margin:
        """A quick margin starts from the multipliers of the last full one on this span."""
        loop, start = self.loop(law, box, span, saturating), self._scalings.get(span)
        if quick and start:
            return least_gain(loop, start, 4, 28)
        found = least_gain(loop, None, 25 if saturating else 6, frequencies)
        if saturating:
            self._scalings[span] = found.scaling or start
        return found

    def cut(self, law: Law, box: SlopeBox, budget: int, for_tube: bool = False) -> Cut:
        """At most `budget` cells, or some times that if a delay has a range.

        A proof needs each gain below 1. A narrow tube needs it well below, with no limit reached.
        """
        most = min(self.affordable(budget * self._delay_cells, min(budget, 12)), MAX_CELLS)
        chosen: dict[Span, int] = {}

        def refined(spans: list[Span], enough: float, most: int, **how: Any) -> dict[Span, Margin]:
            cells, settled = (
                {span: self.margin(law, box, span, **how) for span in spans},
                set[Span](),
            )
            while len(cells) < most and len(settled) < len(cells):
                span = max((s for s in cells if s not in settled), key=lambda s: cells[s].gain)
                gain = cells[span].gain
                if gain < TOLERABLE and len(cells) >= TUBE_CELLS * min(self._delay_cells, 2):
                    break
                shares = (
                    self.shares(law, box, span, cells[span], how["saturating"])
                    if gain > enough
                    else [0.0]
                )
                hopeless = gain * (1 - min(sum(shares), 1)) >= 1.05 * PROVABLE or max(shares) < 1e-4
                if gain >= PROVABLE and hopeless:
                    break
                worth = 0.25 * (PROVABLE - gain) if how["saturating"] else 0.1 * enough
                if hopeless or gain * max(shares) / 2 < worth:
                    settled.add(span)
                    continue
                del cells[span]
                chosen[span] = int(np.argmax(shares))
                cells |= {
                    half: self.margin(law, box, half, **how) for half in span.halves(chosen[span])
                }
            return cells

        spans = [self.whole]
        if for_tube:
            spans = list(refined(spans, NARROW_TUBE, most // 2, saturating=False))
        enough = COMFORTABLE if for_tube and not self.deep else PROVABLE
        cells = refined(spans, enough, most, saturating=True, frequencies=90)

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
        widths = [2 * one.factors.radius for one in (self.whole, span)]
        depth = self.affordable(depth, 3) - round(
            np.log2((widths[0] + 1e-300) / (widths[1] + 1e-300)).sum()
        )
        margin = self.margin(law, box, span)
        for _ in range(depth):
            shares = self.shares(law, box, span, margin)
            if max(shares) < 0.03:
                break
            halves = {
                half: self.margin(law, box, half) for half in span.halves(int(np.argmax(shares)))
            }
            span, margin = max(halves.items(), key=lambda half: half[1].gain)
        return span

    def shares(
        self, law: Law, box: SlopeBox, span: Span, margin: Margin, saturating: bool = True
    ) -> list[float]:
        """The share of the gain that would go if each factor were known, and then each delay."""
        factors, delay = span.factors, span.delay
        if margin.scaling is None or margin.gain >= UNSTABLE:
            # The mean of two delays may be unstable where no delay is, but not of two near ones.
            return [0.0] * len(factors.low) + (2 * delay.radius * (delay.radius > 0.2)).tolist()
        loop, weight = (
            self.loop(law, box, span, saturating),
            np.outer(*margin.scaling) / margin.total,
        )
        shares, left = np.zeros(len(span.low)), (weight * loop.radius).sum(axis=0)
        for k in np.flatnonzero(factors.radius).tolist():
            known = self.loop(law, box, span.narrowed(k, *[factors.centre[k]] * 2), saturating)
            gone = (weight * (loop.radius - known.radius)).sum(axis=0)
            shares[k], left = gone.sum(), left - gone
        inputs = [one.input for one in self.sampled(span).late]
        by_delay = np.bincount(inputs, left[loop.names["changes"]], span.delays)
        shares[-span.delays :] = by_delay * (delay.radius > 1e-3)
        return shares.clip(0).tolist()
