"""The search for metrics of a loop in float32: one that is a proved loop, slightly changed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from steadyhand.certificate.checker import CheckedCell, Tube
from steadyhand.certificate.proof import Cell, Proof
from steadyhand.certificate.rounding import RoundingProof
from steadyhand.controller.law import Law
from steadyhand.design.analysis.metric import SLACK, Ellipsoid, MetricSearch
from steadyhand.design.analysis.multipliers import Margin, Scaling, least_gain
from steadyhand.design.analysis.prove import importance
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant
from steadyhand.progress import slow

EVALUATIONS = 40  # of the Riccati equation, to narrow one cell
ROUNDS, TRIES = 5, 14
LEAST_SHARE = 1e-3  # of the decay, that any one error is given at first
_NO_METRIC = "float32: no metric was found: with the rounding, the loop has too little to spare"


def prove_rounding(plant: Plant, law: Law, proof: Proof, cells: list[CheckedCell]) -> RoundingProof:
    """Blocks are first fitted alone. Then the envelope grows until it holds them all."""
    margins, share = [_margin(one) for one in slow(cells, "proving the rounding")], 0.0
    coupled = any(one.loop.coupled.any() for one in cells)
    for attempt in range(ROUNDS):
        fits, tube, widest = [], Tube.empty(plant), -np.inf
        for (members, loop, cell, _), margin in zip(cells, margins, strict=True):
            wanted = importance(plant, law, proof.scope, members, loop)
            if coupled:
                own = np.append(members.states, len(tube.x) + members.inputs)
                wanted = np.pad(1 / proof.envelope[own].clip(1e-150), (0, len(wanted) - len(own)))
            search = MetricSearch(loop._replace(coupled=share * loop.coupled), wanted, 1.01)
            fits.append((search, [_first(search, cell, margin)], members))
        for search, found, members in sorted(fits, key=lambda fit: -fit[1][0].width):
            found.append(search.narrow(found[0], EVALUATIONS, widest - 0.2))
            if len(proof.blocks) == 1:  # only the widest cell shows in the tube
                widest = max(widest, found[-1].width)
            tube.widen(members, search.loop, search.bounds(found[-1]))
        needed = (np.append(tube.x, tube.applied) / proof.envelope.clip(1e-150)).max()
        if not coupled or needed <= share:
            share = share if coupled else 1.01 * needed * (len(proof.blocks) > 1)
            return RoundingProof([_cell(search, found) for search, found, _ in fits], share)
        share = 2 ** (1 + attempt) * needed
    raise NotCertified("float32: with the rounding, the couplings between blocks are too strong")


def _margin(checked: CheckedCell) -> Margin:
    """The saved multipliers and scalings, and any new ones in proportion, from the loop's gains."""
    loop, cell = checked.loop, checked.cell
    cold = least_gain(loop, iterations=1)
    terms, signals = len(cell.multipliers), len(cell.scalings)
    radius = loop.radius[:terms, :signals]
    if cold.scaling is None or not radius.any():
        return cold
    (multipliers, scalings), total = cold.scaling, cell.multipliers @ radius @ cell.scalings
    multipliers = multipliers * total / (multipliers[:terms] @ radius @ cell.scalings)
    scalings = scalings * total / (cell.multipliers @ radius @ scalings[:signals])
    used, read = radius.any(axis=1), radius.any(axis=0)
    multipliers[:terms][used] = cell.multipliers[used]
    scalings[:signals][read] = cell.scalings[read]
    return least_gain(loop, Scaling(multipliers, scalings), iterations=9)


def _first(search: MetricSearch, cell: Cell, margin: Margin) -> Ellipsoid:
    """The first start that the checker accepts."""
    for scaling, gap in _starts(search, cell, margin):
        if (found := search.solve(scaling, gap)) and search.cell(found):
            return found
    raise NotCertified(_NO_METRIC)


def _starts(search: MetricSearch, cell: Cell, margin: Margin) -> Iterator[tuple[Scaling, float]]:
    loop, gap = search.loop, (1 - cell.decay) / (1 - SLACK)
    if len(cell.multipliers) == len(loop.radius):
        yield Scaling(cell.multipliers, cell.scalings), gap
    yield from _from_margin(search, cell, margin, gap)
    finer = least_gain(loop, margin.scaling, iterations=60, frequencies=300)  # it missed a peak
    yield from _from_margin(search, cell, finer, gap)


def _from_margin(
    search: MetricSearch, cell: Cell, margin: Margin, gap: float
) -> Iterator[tuple[Scaling, float]]:
    """Larger scalings and a slower decay are likelier to have a metric, but a wider one."""
    if margin.scaling is None or not margin.gain < 1:
        return
    (multipliers, scalings), outside, loop = margin.scaling, search.outside, search.loop
    # A state that moves nothing has next to no multiplier, which would stretch the ellipsoid.
    total, felt = multipliers @ outside, outside > 1e-12 * outside.max()
    multipliers = np.maximum(multipliers, felt * LEAST_SHARE * total / outside.clip(1e-300))
    own = abs(loop.signals[:, : len(loop.step)]) @ search.scale
    scalings = scalings * total / margin.total / (1 - margin.gain)
    scalings = np.where(np.arange(len(own)) < len(cell.scalings), scalings, scalings + own)
    for k in range(TRIES):
        yield Scaling(multipliers, scalings * 2.0 ** (k + 1)), gap / 1.4**k


def _cell(search: MetricSearch, found: list[Ellipsoid]) -> Cell:
    """The narrowest that the checker's margin allows."""
    for ellipsoid in reversed(found):
        if cell := search.cell(ellipsoid):
            return cell
    raise NotCertified(_NO_METRIC)
