"""From a plant to a chain of funnels with scheduled cores, and its proof."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.funnels.backup import Backup, joined
from steadyhand.certificate.funnels.checker import beyond_funnels, verify_chain
from steadyhand.certificate.funnels.conditions import estimate_margin
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.funnels.region import Region
from steadyhand.controller.funnels import Chain, Cores, Funnels, Settings
from steadyhand.controller.law import Law, Linear
from steadyhand.design.funnels.layout import Laid, handing_on, lay_out, nearby, outward, probe
from steadyhand.design.funnels.regions import Window, widest
from steadyhand.design.funnels.rests import named
from steadyhand.design.funnels.schedule import CAUTIONS, Core, first_cores, matrices, next_core
from steadyhand.design.synthesis.compensator import framed
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant
from steadyhand.progress import slow

ALLOWANCE = 1 + 1e-5  # on each saved bound, for the rounding of another machine
PATIENCE, RETRY = 40, 6  # in the slowest backup's time constants


class Scheduled(NamedTuple):
    core: Core
    matrices: tuple[np.ndarray, ...]
    window: Window


class Found(NamedTuple):
    law: Law
    proof: Chained
    cores: list[Core]  # the middle cell's is first


@np.errstate(all="ignore")
def chain_for(plant: Plant) -> Found:
    """Raises NotCertified if none is found."""
    if reason := beyond_funnels(plant):
        raise NotCertified(reason)
    try:
        probes = probe(plant)
        try:
            return _chain(plant, lay_out(plant, probes, 1.0))
        except NotCertified:
            return _chain(plant, lay_out(plant, probes, 3.0))
    except np.linalg.LinAlgError:
        raise NotCertified(
            "no funnel was found: the inputs may not move every unstable mode"
        ) from None


def _chain(plant: Plant, laid: Laid) -> Found:
    backup, order = (
        laid.backup(plant),
        list(outward(laid.rests, laid.rests.cells.centre.mean(axis=0))),
    )
    attractor = backup.attractor(laid.funnels.decay)
    failure = NotCertified("no linear controller was found that is stable on every plant")
    for first in first_cores(plant, laid.rests.take([order[0][0]])):
        found: dict[int, Scheduled] = {}
        try:
            for k, near in slow(order, "scheduling the cores"):
                own = Spread(attractor.ball[[k]], attractor.box[[k]])
                found[k] = _scheduled(plant, laid, k, own, [found[j] for j in near], first)
        except NotCertified as error:
            failure = error
            continue
        each = [found[k] for k in range(len(found))]
        cells = [one.window.cell for one in each]
        parts = (
            [getattr(c, key) for c in cells]
            for key in ("metric", "decay", "multipliers", "scalings")
        )
        proof = Chained(laid.observer.shape, laid.funnels.decay, *map(np.array, parts))
        law = _law(plant, laid, backup, each, found[order[0][0]].core.law)
        verify_chain(plant, law, proof)
        return Found(law, proof, [one.core for one in found.values()])
    raise failure


def _scheduled(
    plant: Plant, laid: Laid, k: int, attractor: Spread, near: list[Scheduled], first: Core
) -> Scheduled:
    """The least cautious core that has a window in cell k."""
    rests = laid.rests.take([k])
    one = Laid(rests, laid.funnels.take([k]), laid.observer, laid.reach[[k]])
    middle, backup = rests.centre[0, -len(plant.inputs) :] + plant.u_point, one.backup(plant)
    room = np.minimum(one.reach[0], np.minimum(middle - plant.u_min, plant.u_max - middle))
    room, cores = (
        room - abs(rests.slide[0, -len(room) :]).sum(axis=1),
        [x.core for x in near] or [first],
    )
    least = min(core.caution for core in cores)
    for caution in range(least, len(CAUTIONS)):
        if (core := next_core(plant, rests, cores, caution)) is None:
            break
        cores, own = [core], matrices(core, rests)
        region = Region(
            backup, laid.observer, own[0][None], own[1][None], np.ones((1, 1)), room[None]
        )
        if window := widest(region, attractor, near[0].window if near else None):
            return Scheduled(core, own, window)
    raise NotCertified(f"no core was proved for {named(plant, rests.cells.centre[0])}")


def _law(plant: Plant, laid: Laid, backup: Backup, each: list[Scheduled], middle: Law) -> Law:
    (n, m, d, _, _), rests, metric = backup.at, laid.rests, backup.metric
    step, u = rests.local.step, rests.centre[:, d:]
    errors = joined([backup.misprediction(laid.reach)[0], step[:, :n, :n] @ backup.unseen])
    sizes, slide = np.linalg.norm(metric[..., :n], axis=1), metric @ rests.slope[:, :d]
    radii = np.linalg.norm(rests.sensor[plant.tracked] @ laid.funnels.shape[:, :n], axis=-1)
    funnels = Funnels(
        low=rests.cells.low,
        high=rests.cells.high,
        centre=rests.centre,
        slope=rests.slope,
        metric=metric,
        gain=laid.funnels.gain,
        margin=ALLOWANCE * estimate_margin(metric, backup.unseen)[:, None] + 1e-9,
        sizes=ALLOWANCE * sizes,
        nearest=np.linalg.pinv(slide) @ metric,
        command_min=np.maximum(u - laid.reach, plant.u_min - plant.u_point),
        command_max=np.minimum(u + laid.reach, plant.u_max - plant.u_point),
        model=step[..., : d + m],
        following=rests.centre[:, :d] + rests.local.offset,
        error=ALLOWANCE * abs(errors).sum(axis=-1) + 1e-9 / sizes,
        nearby=nearby(rests, np.median(radii, axis=0)),
    )
    tables = zip(*((*x.matrices, x.window.level, x.window.command) for x in each), strict=True)
    cores = Cores._make(map(np.array, tables))
    weights, (pairs, used) = 1 / plant.reference_span, handing_on(plant, laid)
    stride = (
        (1 - used) / (np.linalg.norm(slide, axis=1) / weights).max(axis=1)[pairs.second]
    ).min()
    slowest = 1 / (1 - laid.funnels.decay.max())
    crossing = (plant.reference_span / radii).mean(axis=0).sum()
    times = np.ceil((PATIENCE + 4 * crossing) * slowest), np.ceil(RETRY * slowest)
    settings = Settings(
        rests.sensor,
        laid.observer.correction,
        weights,
        *map(np.array, (min(stride / 2, 1e-4), *times)),
    )
    chain = Chain(Funnels(*_last(funnels)), Cores(*_last(cores)), settings)
    return framed(plant, _remembering(plant, middle.linear, max(d - n, m)))._replace(chain=chain)


def _last(tables: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    return [np.moveaxis(table, 0, -1) for table in tables]


def _remembering(plant: Plant, linear: Linear, commands: int) -> Linear:
    """A law keeps as many past commands as these matrices have columns for."""
    more = commands - (linear.reset.shape[1] - len(plant.measurements) - len(plant.tracked))
    keys = "dynamics", "proportional", "integral", "reset"
    return linear._replace(**{k: np.pad(getattr(linear, k), ((0, 0), (0, more))) for k in keys})
