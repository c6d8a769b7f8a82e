"""From a plant to a chain of funnels with scheduled cores, and its proof."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from steadyhand.certificate.funnels.backup import box_of, farthest
from steadyhand.certificate.funnels.checker import beyond_funnels, verify_chain
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.funnels.region import Region
from steadyhand.controller.funnels import Cores
from steadyhand.controller.law import Law
from steadyhand.design.funnels.grid import outward
from steadyhand.design.funnels.layout import Bound, Laid, cells_for, lay_out, probe
from steadyhand.design.funnels.rests import named
from steadyhand.design.funnels.schedule import DETUNINGS, Core, first_cores, matrices, next_core
from steadyhand.design.funnels.tables import law_of
from steadyhand.design.funnels.windows import Window, widest
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant
from steadyhand.progress import slow

CELL_PENALTIES = 0.004, 0.001  # of one more cell, in the log of a funnel's radius: tried in turn
NARROW = 0.06  # the `_width` below which finer cells would not help a core
EXPOSURE = 10  # that of `Requirements`, in the backup's time constants: about one move and its rest


class Scheduled(NamedTuple):
    core: Core
    matrices: tuple[np.ndarray, ...]
    window: Window


class ProvedChain(NamedTuple):
    law: Law
    proof: Chained
    cores: list[Core]  # of each cell


@np.errstate(all="ignore")
def chain_for(plant: Plant, hurry: bool = False, bound: Bound | None = None) -> ProvedChain:
    """Raises NotCertified if none is found. In a `hurry` the funnels are few, and not the best."""
    if reason := beyond_funnels(plant):
        raise NotCertified(reason)
    try:
        for probes in probe(plant, hurry, bound):
            try:
                return _over_cells(plant, probes(), hurry)
            except NotCertified as error:
                failure = error
    except np.linalg.LinAlgError:
        failure = NotCertified("no funnel was found: the inputs may not move every unstable mode")
    raise failure


def _over_cells(plant: Plant, probes: Laid, hurry: bool) -> ProvedChain:
    cells, finer = (cells_for(plant, probes, p * (12 if hurry else 1)) for p in CELL_PENALTIES)
    laid = None
    try:
        return _chain(plant, laid := lay_out(plant, probes, cells, hurry))
    except NotCertified:
        if len(finer.low) < 1.5 * len(cells.low) or (laid and _width(plant, laid) < NARROW):
            raise
        return _chain(plant, lay_out(plant, probes, finer, hurry))


def _width(plant: Plant, laid: Laid) -> float:
    """How far a typical cell's rests go from its middle, as a share of its funnel."""
    backup = laid.backup(plant)
    return float(np.median(farthest(backup.metric, box_of(backup.slide[:, : backup.at.d]))))


def _chain(plant: Plant, laid: Laid) -> ProvedChain:
    cells, attractor = laid.rests.cells, laid.backup(plant).attractor(laid.funnels.decay)
    order = list(outward(cells, cells.centre.mean(axis=0)))
    middle, exposure = order[0][0], EXPOSURE / (1 - np.median(laid.funnels.decay))
    failure = NotCertified("no linear controller was found that is stable on every plant")
    for first in first_cores(plant, laid.rests.take([middle]), laid.reach[middle], exposure):
        found: dict[int, Scheduled] = {}
        try:
            for k, near in slow(order, "scheduling the cores"):
                own = Spread(attractor.ball[[k]], attractor.box[[k]])
                found[k] = _scheduled(plant, laid, k, own, [found[j] for j in near], first)
        except NotCertified as error:
            failure = error
            continue
        each = [found[k] for k in range(len(found))]
        inner = laid.funnels.inner if laid.funnels.has_shell else None
        proofs = map(np.array, zip(*(astuple(one.window.cell) for one in each), strict=True))
        proof = Chained(laid.rests.sectors, inner, laid.observer.shape, laid.funnels.decay, *proofs)
        rows = [(*one.matrices, one.window.level, one.window.command) for one in each]
        tables = Cores._make(map(np.array, zip(*rows, strict=True)))
        law = law_of(plant, laid, attractor, tables, found[middle].core.law().linear)
        verify_chain(plant, law, proof)
        return ProvedChain(law, proof, [one.core for one in each])
    raise failure


def _scheduled(
    plant: Plant, laid: Laid, k: int, attractor: Spread, near: list[Scheduled], first: Core
) -> Scheduled:
    """The least detuned core that has a window in cell k."""
    rests = laid.rests.take([k])
    one = Laid(rests, laid.funnels.take([k]), laid.observer, laid.reach[[k]])
    middle, backup = rests.centre[0, -len(plant.inputs) :] + plant.u_point, one.backup(plant)
    room = np.minimum(one.reach[0], np.minimum(middle - plant.u_min, plant.u_max - middle))
    room -= abs(rests.slide[0, -len(room) :]).sum(axis=1)
    cores = [x.core for x in near] or [first]
    least = min(core.detuning for core in cores)
    for detuning in range(least, len(DETUNINGS)):
        if (core := next_core(plant, rests, cores, detuning)) is None:
            break
        cores, own = [core], matrices(core, rests)
        region = Region(
            backup, laid.observer, own[0][None], own[1][None], np.ones((1, 1)), room[None]
        )
        if window := widest(region, attractor, near[0].window if near else None):
            return Scheduled(core, own, window)
    raise NotCertified(f"no core was proved for {named(plant, rests.cells.centre[0])}")
