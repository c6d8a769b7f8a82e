"""The funnels and their cores as a law, with the bounds that its tests allow for."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.funnels.backup import Backup, farthest, joined, total
from steadyhand.certificate.funnels.conditions import Pairs, estimate_margin
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.controller.funnels import Chain, Cores, Funnels, Settings
from steadyhand.controller.law import Law, Linear
from steadyhand.design.funnels.grid import nearby
from steadyhand.design.funnels.layout import Laid
from steadyhand.design.funnels.rests import Rests
from steadyhand.design.synthesis.compensator import framed
from steadyhand.plants.plant import Plant

ALLOWANCE = 1 + 1e-5  # on each saved bound, for the rounding of another machine
PATIENCE, RETRY = 40, 6  # in the slowest backup's time constants
LONGEST_STRIDE = 1e-4  # of the range


def law_of(plant: Plant, laid: Laid, attractor: Spread, cores: Cores, middle: Linear) -> Law:
    """`cores` has the cells on its first axis. `middle` is the middle cell's."""
    backup, rests = laid.backup(plant), laid.rests
    (n, m, d, _, _), metric = backup.at, backup.metric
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
        error=ALLOWANCE * total(errors) + 1e-9 / sizes,
        nearby=nearby(rests.cells, np.median(radii, axis=0)),
    )
    slowest, weights = 1 / (1 - laid.funnels.decay.max()), 1 / plant.reference_span
    crossing = (plant.reference_span / radii).mean(axis=0).sum()  # the range, in funnels
    times = np.ceil((PATIENCE + 4 * crossing) * slowest), np.ceil(RETRY * slowest)
    lengths = (np.linalg.norm(slide, axis=1) / weights).max(axis=1)
    numbers = map(np.array, (_stride(backup, rests, attractor, lengths), *times))
    settings = Settings(rests.sensor, laid.observer.correction, weights, *numbers)
    chain = Chain(Funnels(*_last(funnels)), Cores(*_last(cores)), settings)
    return framed(plant, _remembering(plant, middle, max(d - n, m)))._replace(chain=chain)


def _stride(backup: Backup, rests: Rests, attractor: Spread, lengths: np.ndarray) -> float:
    """Half of what fits beside each attractor, where the whole range has these `lengths`."""
    pairs = Pairs.of(rests.cells, rests.centre[:, : backup.at.d], rests.slope[:, : backup.at.d])
    arriving = pairs.arriving(attractor, backup.unseen)
    metric = backup.metric[pairs.second]
    room = 1 - farthest(metric, arriving) - estimate_margin(metric, backup.unseen)
    return min((room / lengths[pairs.second]).min() / 2, LONGEST_STRIDE)


def _last(tables: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    return [np.moveaxis(table, 0, -1) for table in tables]


def _remembering(plant: Plant, linear: Linear, commands: int) -> Linear:
    """A law keeps as many past commands as these matrices have columns for."""
    more = commands - (linear.reset.shape[1] - len(plant.measurements) - len(plant.tracked))
    keys = "dynamics", "proportional", "integral", "reset"
    return linear._replace(**{k: np.pad(getattr(linear, k), ((0, 0), (0, more))) for k in keys})
