"""A quick verdict on a controller, from the few cells that have been hardest to prove so far."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate import sampling
from steadyhand.certificate.cells import Span
from steadyhand.certificate.checker import Tube, scope_use
from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Regional, Scope
from steadyhand.controller.law import Law
from steadyhand.design.analysis.cutting import BlockSearch
from steadyhand.design.analysis.metric import Ellipsoid, MetricSearch
from steadyhand.design.analysis.multipliers import PROVABLE, UNSTABLE, Margin
from steadyhand.design.analysis.prove import Prover, importance
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant, ranges

FULL = 0.99  # the share of a region that the tube may take
# Tuning keeps a soft maximum of the region's use below this, to leave room for the residual.
ROOMY = 0.93
GIVEN_CELLS = 64  # a user's own controller cannot be detuned, so its proof may take more cells
UNPROVED = 6.0  # with a region, a loop that does not contract is worse than any that overflows


class ActiveCells:
    def __init__(self, plant: Plant, partition: Partition, scope: Scope, cells: int = 0) -> None:
        named = bool(plant.model.parameters) or (plant.delay_min < plant.delay_max).any()
        # Cutting helps with shared parameters, and little with an error on each of many entries.
        few = named or np.count_nonzero(ranges(plant.factors).radius) <= 4
        self.prover = Prover(plant, partition, scope, cells or (128 if few else 4))
        self.plant, self.scope, self.depth = plant, scope, 7 if named else 1
        self.spans: list[tuple[BlockSearch, Span]] = []
        self._ellipsoids: dict[tuple[BlockSearch, Span], Ellipsoid] = {}
        self._between_samples = sampling.between_samples(plant, scope)

    def within(self, scope: Regional) -> ActiveCells:
        """The same cells, in another region."""
        other = ActiveCells(self.plant, self.prover.partition, scope, self.prover.budget)
        twin = dict(zip(self.prover.searches, other.prover.searches, strict=True))
        other.spans = [(twin[search], span) for search, span in self.spans]
        other._ellipsoids = {(twin[s], span): e for (s, span), e in self._ellipsoids.items()}
        return other

    def find(self, law: Law, box: SlopeBox) -> None:
        """Start again from the cells that are hard for this controller."""
        self.prover.adopt(law)
        for search in self.prover.searches:
            search.try_correlating(law, box)
        self.spans = [(s, s.hardest(law, box, self.depth)) for s in self.prover.searches]

    def confirm(self, law: Law, box: SlopeBox) -> bool:
        """Whether every cell passes. One that does not becomes active."""
        passed = True
        self.prover.adopt(law)
        for search in self.prover.searches:
            cut = search.cut(law, box, self.prover.budget)
            if cut.gain >= PROVABLE:
                passed = False
                span = search.hardest(law, box, self.depth, cut.worst)
                span = span if search.margin(law, box, span).gain >= PROVABLE else cut.worst
                if (search, span) not in self.spans:
                    self.spans.append((search, span))
        return passed and (not self.scope.anchored or self._fits(law, box))

    def _fits(self, law: Law, box: SlopeBox) -> bool:
        """Whether the whole tube fits the region. If not, its widest cell becomes active."""
        try:
            self.prover.cut(law, box).proof(law, self.scope)
        except NotCertified:
            return False
        used = scope_use(self.plant, law, self.scope, self.prover.tube, self._between_samples)
        if max(share.max() for share in used.values()) <= FULL:
            return True
        if (widest := self.prover.widest_cell) not in self.spans:
            self.spans.append(widest)
        return False

    def gain(self, law: Law, box: SlopeBox) -> float:
        self.prover.adopt(law)
        return max(search.margin(law, box, span).gain for search, span in self.spans)

    def gain_at(self, law: Law, box: SlopeBox, points: list[np.ndarray], enough: float) -> float:
        """On single plants, until one is above `enough`. Of several blocks, on active cells."""
        self.prover.adopt(law)
        search, *others = self.prover.searches
        if others:
            self.spans = self.spans or [
                (s, s.hardest(law, box, self.depth)) for s in (search, *others)
            ]
            return self.gain(law, box)
        worst = 0.0
        for point in points[::-1][: search.affordable(5, 2)]:
            span = search.whole._replace(low=tuple(point), high=tuple(point))
            if (worst := max(worst, search.margin(law, box, span).gain)) > enough:
                break
        return worst

    def excess(self, law: Law, box: SlopeBox, quick: bool = False) -> float:
        """The log of how far the controller is from provable: at most 0 if it is."""
        worst = -np.inf
        self.prover.adopt(law)
        for search, span in self.spans:
            margin = search.margin(law, box, span, quick)
            excess = np.log(margin.gain / (PROVABLE - 0.004) + 1e-9)
            if self.scope.anchored:
                excess = (
                    UNPROVED + excess
                    if excess > 0
                    else self._overflow(law, box, search, span, margin, quick)
                )
            worst = max(worst, excess)
            if margin.gain >= UNSTABLE:
                break
        return float(worst)

    def _overflow(
        self, law: Law, box: SlopeBox, search: BlockSearch, span: Span, margin: Margin, quick: bool
    ) -> float:
        """log(the share of the region that this cell's tube takes / ROOMY)."""
        loop = search.loop(law, box, span)
        metric = MetricSearch(loop, importance(self.plant, law, self.scope, search.members, loop))
        found = metric.first(margin, self._ellipsoids.get((search, span)))
        if found is None:
            return UNPROVED
        found = metric.narrow(found, 5 if quick else 30)
        if not quick:
            self._ellipsoids[search, span] = found
        tube = Tube.empty(self.plant)
        tube.widen(search.members, loop, metric.bounds(found))
        used = scope_use(self.plant, law, self.scope, tube, self._between_samples)
        soft = np.linalg.norm(np.concatenate(list(used.values())), 12)
        return min(np.log(soft / ROOMY + 1e-9), UNPROVED)
