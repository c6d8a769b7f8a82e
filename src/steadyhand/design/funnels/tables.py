"""The funnels and their cores as a law, with the bounds that its tests allow for."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.funnels.backup import Backup, farthest, joined
from steadyhand.certificate.funnels.conditions import Pairs, estimate_margin, shield_room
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
EFFORTS = np.geomspace(0.02, 2.5, 9)  # of the shield's farthest command: those that are tried
USED = np.array([0, 0.1, 0.25, 0.5, 1])  # the shares of that command at which its room counts
LONGEST_STRIDE = 1e-4  # of the range


def law_of(plant: Plant, laid: Laid, attractor: Spread, cores: Cores, middle: Linear) -> Law:
    """`cores` has the cells on its first axis. `middle` is the middle cell's."""
    backup, rests = laid.backup(plant), laid.rests
    (n, m, d, _, _), metric = backup.at, backup.metric
    step, u = rests.local.step, rests.centre[:, d:]
    slide = metric @ rests.slope[:, :d]
    radii = np.linalg.norm(rests.sensor[plant.tracked] @ laid.funnels.shape[:, :n], axis=-1)
    near = nearby(rests.cells, np.median(radii, axis=0))
    effort, room = _shield(backup, laid.reach, near.astype(int))
    funnels = Funnels(
        low=rests.cells.low,
        high=rests.cells.high,
        centre=rests.centre,
        slope=rests.slope,
        metric=metric,
        gain=laid.funnels.gain,
        margin=ALLOWANCE * estimate_margin(metric, backup.unseen)[:, None] + 1e-9,
        nearest=np.linalg.pinv(slide) @ metric,
        command_min=np.maximum(u - laid.reach, plant.u_min - plant.u_point),
        command_max=np.minimum(u + laid.reach, plant.u_max - plant.u_point),
        model=step[..., : d + m],
        following=rests.centre[:, :d] + rests.local.offset,
        effort=effort,
        nearby=near,
        room=room,
    )
    slowest, weights = 1 / (1 - laid.funnels.decay.max()), 1 / plant.reference_span
    crossing = (plant.reference_span / radii).mean(axis=0).sum()  # the range, in funnels
    times = np.ceil((PATIENCE + 4 * crossing) * slowest), np.ceil(RETRY * slowest)
    lengths = (np.linalg.norm(slide, axis=1) / weights).max(axis=1)
    numbers = map(np.array, (_stride(backup, rests, attractor, lengths), *times))
    settings = Settings(rests.sensor, laid.observer.correction, weights, *numbers)
    chain = Chain(Funnels(*_last(funnels)), Cores(*_last(cores)), settings)
    return framed(plant, _remembering(plant, middle, max(d - n, m)))._replace(chain=chain)


def _shield(backup: Backup, reach: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its effort and its room. The prediction errs most where the command is far from its trim.

    The trim is the command that changes x' least, and the effort is how far the rest moves X+.
    """
    (n, m, d, _, _), local, metric = backup.at, backup.local, backup.metric
    rate = local.rate[..., : d + m] / np.linalg.norm(backup.funnel.ball[:, :n], axis=-1)[..., None]
    beyond = joined([np.linalg.pinv(rate[..., d:]) @ rate[..., :d], np.eye(m)])
    _, values, axes = np.linalg.svd(metric @ local.step[..., d : d + m] * reach[:, None])
    values = np.pad(values / values[:, :1], ((0, 0), (0, max(m - d, 0)))).clip(0.05)
    unit, more = (
        values[..., None] * axes / reach[:, None] @ beyond,
        local.step[:, :n, :n] @ backup.unseen,
    )
    rooms = np.array([shield_room(backup, metric[:, None], reach, k * unit, more) for k in EFFORTS])
    left = np.sqrt((rooms**2 - (EFFORTS[:, None, None] * USED) ** 2).clip(0)).mean(axis=-1)
    effort = EFFORTS[left.argmax(axis=0), None, None] * unit
    return effort, 1 - ALLOWANCE * (
        1 - shield_room(backup, metric[near], reach, effort, more)
    ) - 1e-9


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
