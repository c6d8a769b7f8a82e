"""The search for a proof that a given controller, with any slopes in a box, contracts."""

from __future__ import annotations

import dataclasses

import numpy as np

from steadyhand.certificate import sampling
from steadyhand.certificate.cells import Span, matrix_part
from steadyhand.certificate.checker import Tube, verify
from steadyhand.certificate.loop import Loop, references, surroundings
from steadyhand.certificate.proof import Block, Cell, Members, Partition, Proof, SlopeBox
from steadyhand.certificate.scope import Global, Scope
from steadyhand.controller.law import Law
from steadyhand.design.analysis.blocks import cascade_order, whole_partition, with_controller
from steadyhand.design.analysis.cutting import BlockSearch, Cut
from steadyhand.design.analysis.metric import Ellipsoid, MetricSearch
from steadyhand.design.analysis.multipliers import PROVABLE, UNSTABLE
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant
from steadyhand.progress import slow

EVALUATIONS = 140  # of the Riccati equation, to narrow the tube of one cell
ROUNDS = (4, 20, 12, 6, 6, 6, 6, 6, 6, 6)  # the same in each round, where blocks affect each other
WIDENINGS = 6


def prove(
    plant: Plant,
    law: Law,
    box: SlopeBox,
    partition: Partition | None = None,
    scope: Scope | None = None,
    cells: int = 64,
) -> Proof:
    """A proof that the checker accepts, with at most `cells` in a block, or NotCertified."""
    scope = scope or Global()
    prover = Prover(plant, partition or whole_partition(plant, law), scope, cells)
    proof = prover.cut(law, box).proof(law, scope)
    verify(plant, law, proof)
    return proof


@dataclasses.dataclass
class _Fit:
    search: MetricSearch
    ellipsoid: Ellipsoid


class Prover:
    """First `cut`, which decides whether the loop contracts; then `proof`, which fits the tube."""

    def __init__(self, plant: Plant, partition: Partition, scope: Scope, cells: int) -> None:
        self.plant, self.partition, self.budget = plant, partition, cells
        self.between = sampling.between_blocks(plant, partition, scope)
        n, m, _ = plant.model.shape
        self.envelope = np.zeros(n + m)
        self.searches = [
            BlockSearch(plant, own, scope, surroundings(plant, own, self.between, self.envelope))
            for own in map(partition.members, range(partition.count))
        ]
        self._fits: dict[tuple[int, Span], _Fit] = {}
        self._cascade = cascade_order(partition, self.between[:, :-1])

    def adopt(self, law: Law) -> None:
        """Share out this law's states among the blocks."""
        self.partition = with_controller(self.partition, law)
        for index, search in enumerate(self.searches):
            search.members = self.partition.members(index)

    def cut(self, law: Law, box: SlopeBox) -> Prover:
        self.adopt(law)
        self.box = box
        self.cuts: list[Cut] = []
        for search in self.searches:
            self.cuts.append(search.cut(law, box, self.budget, for_tube=True))
            if (gain := self.cuts[-1].gain) >= UNSTABLE:
                raise NotCertified(
                    "no metric was found: the loop does not decay, or too slowly to tell, for the "
                    "middle of some range of its plants, slopes and limits"
                )
            if gain >= PROVABLE:
                raise NotCertified(
                    f"no metric was found: the least loop gain is {gain:.3g}, not below 1"
                )
        self._fits.clear()
        return self

    def proof(self, law: Law, scope: Scope) -> Proof:
        """`scope` may differ from the one that was cut in its references alone."""
        # Couplings that take all of a block's decay leave no rate, so they first count for more.
        try:
            return self._proof(law, scope, 1.4)
        except NotCertified:
            if self._cascade:
                raise
            self.envelope = 0 * self.envelope
            return self._proof(law, scope, 1.01)

    def _proof(self, law: Law, scope: Scope, weight: float) -> Proof:
        self._coupling_weight = weight
        if self._cascade:
            self._fit(law, scope, EVALUATIONS // (5 if self.searches[0].deep else 1))
        elif not self._fit_coupled(law, scope):
            raise NotCertified("the couplings between blocks are too strong for their metrics")
        blocks = tuple(
            Block(
                cut.splits,
                tuple(self._cell(index, span) for span in cut.cells),
                self.searches[index].correlated,
            )
            for index, cut in enumerate(self.cuts)
        )
        return Proof(self.box, self.partition, scope, self.envelope, blocks)

    def _fit_coupled(self, law: Law, scope: Scope) -> bool:
        """Fit the tubes and move the envelope in turn, until the envelope holds them all."""
        reached = self.envelope
        for attempt, evaluations in enumerate(ROUNDS):
            self._fit(law, scope, evaluations)
            before, reached = reached, self._reached
            fits = (reached <= self.envelope).all()
            # A loose envelope is sound but makes a wide tube, so it is worth another round.
            if fits and (attempt > 3 or np.median(reached / self.envelope) > 0.8):
                return True
            # Widening for tubes that are still growing would chase them to a useless width.
            if (
                attempt > 2
                and np.median(reached / before) < 1.5
                and self._widen_locally(law, scope)
            ):
                return True
            self.envelope = self._next_envelope(1.02 + 0.02 * attempt, 0 * reached)
            if attempt > 2 and (self.envelope > 3 * self._reached).any():
                break
        return False

    def _widen_locally(self, law: Law, scope: Scope) -> bool:
        """Widen the envelope only where a tube leaves it, and narrow only such tubes.

        Narrowing reshapes each tube a little, so among many blocks it always pushes some one out.
        """
        for _ in range(WIDENINGS):
            if (self._reached <= self.envelope).all():
                break
            before, self.envelope = self._reached, self._next_envelope(1.02, self.envelope)
            if (self.envelope > 3 * before).any():
                return False
            self._fit(law, scope, 12, outside_only=True)
        return bool((self._reached <= self.envelope).all())

    @property
    def widest_cell(self) -> tuple[BlockSearch, Span]:
        index, span = max(self._fits, key=lambda cell: self._fits[cell].ellipsoid.width)
        return self.searches[index], span

    @property
    def _reached(self) -> np.ndarray:
        return np.append(self.tube.x, self.tube.applied)

    def _fit(self, law: Law, scope: Scope, evaluations: int, outside_only: bool = False) -> None:
        """A metric for each cell. With `outside_only`, a tube in the envelope is not narrowed."""
        self.tube = tube = Tube.empty(self.plant)
        for index in slow(self._cascade or range(len(self.cuts)), "fitting metrics"):
            block, cut = self.searches[index], self.cuts[index]
            block.scope = scope
            block.around = surroundings(self.plant, block.members, self.between, self.envelope)
            rows, columns = matrix_part(self.plant, block.members)
            felt, fits = np.delete(self.between[:, columns], rows, axis=0).sum(axis=0), []
            for span, margin in cut.cells.items():
                loop, last = block.loop(law, self.box, span), self._fits.get((index, span))
                wanted = importance(self.plant, law, scope, block.members, loop)
                search = MetricSearch(loop, wanted, self._coupling_weight)
                ellipsoid = search.first(margin, last.ellipsoid if last else None)
                if ellipsoid is None:
                    raise NotCertified(
                        "no metric was found: the loop is at the edge of the provable"
                    )
                if felt.any():
                    ellipsoid = search.with_couplings(ellipsoid, felt)
                fits.append(_Fit(search, ellipsoid))
                self._fits[index, span] = fits[-1]
            widest = -np.inf  # only the widest cell shows in the tube
            for fit in sorted(fits, key=lambda fit: -fit.ellipsoid.width):
                inside = fit.search.bounds(fit.ellipsoid)[: len(columns)] <= self.envelope[columns]
                if not (outside_only and inside.all()):
                    fit.ellipsoid = fit.search.narrow(
                        fit.ellipsoid, block.affordable(evaluations, 2), widest - 0.05
                    )
                widest = max(widest, fit.ellipsoid.width)
                tube.widen(block.members, fit.search.loop, fit.search.bounds(fit.ellipsoid))
            if self._cascade:  # the blocks still to come meet this one as it is
                self.envelope = self._reached * 1.001

    def _cell(self, index: int, span: Span) -> Cell:
        fit = self._fits[index, span]
        cell = fit.search.cell(fit.ellipsoid)
        if cell is None:
            raise NotCertified("the metric found is too ill-conditioned to check in float64")
        return cell

    def _next_envelope(self, spare: float, least: np.ndarray) -> np.ndarray:
        """An envelope e that holds every tube, by a linear model of the tubes:

            e = spare max over cells of tube (m . e + f),     m . e + f = l . b / (l . b as fitted).

        m . e is the push of the other blocks, and f that of the disturbances. The model
        overestimates far from the fit, so a tube may grow only fourfold. An entry of `least` that
        already holds its tubes is kept.
        """
        reached, n = self._reached, len(self.tube.x)
        couplings, places, sizes, fixed = [], [], [], []
        for (index, _), fit in self._fits.items():
            members, loop = self.searches[index].members, fit.search.loop
            rows, columns = matrix_part(self.plant, members)
            multipliers = fit.ellipsoid.scaling.multipliers / (
                fit.ellipsoid.scaling.multipliers @ fit.search.outside
            )
            met = self._coupling_weight * multipliers[: len(rows)] @ self.between[rows, :-1]
            met[columns] = 0
            couplings.append(met)
            fixed.append(multipliers @ loop.disturbed)
            places.append(np.append(members.states, n + members.inputs))
            sizes.append(fit.search.bounds(fit.ellipsoid)[: len(columns)])
        owner = np.repeat(np.arange(len(places)), [len(place) for place in places])
        matrix, place, size = np.array(couplings), np.concatenate(places), np.concatenate(sizes)
        envelope = np.maximum(reached, least)
        for _ in range(60):
            growth, needed = (matrix @ envelope + fixed).clip(1e-3, 4.0), np.zeros(len(reached))
            np.maximum.at(needed, place, size * growth[owner])
            envelope = np.where(needed <= least, least, needed * spare)
        return envelope


def importance(plant: Plant, law: Law, scope: Scope, members: Members, loop: Loop) -> np.ndarray:
    """The tracked outputs over their ranges; with a region, each signal over its bound."""
    result = np.zeros(len(loop.signals))
    followed = references(plant, members)
    outputs = np.searchsorted(members.measurements, plant.tracked[followed])
    result[loop.names["y"]][outputs] = 1 / plant.reference_span[followed]
    for name, bound in scope.bounds(plant, law).items():
        own = {"x": members.states, "y": members.measurements}.get(name, members.inputs)
        result[loop.names[name]] = 10 / np.maximum(bound[own], 1e-12)
    return result
