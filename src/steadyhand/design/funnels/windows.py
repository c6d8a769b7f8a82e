"""One cell's window: as wide as its core can be proved to contract in."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.funnels.conditions import estimate_margin
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.region import Region, following
from steadyhand.certificate.loop import Loop
from steadyhand.certificate.proof import Cell
from steadyhand.design.analysis.metric import Ellipsoid, MetricSearch
from steadyhand.design.analysis.multipliers import Margin, Scaling, least_gain

FULL = 0.98
LEAST_PACE = 0.1  # of the proved rate, over that of the linearised loop
SHARES = (0.6, 0.4, 0.25, 0.12, 0.04, 0.0)  # of the room beyond the rests, tried in turn


class Window(NamedTuple):
    share: float
    level: np.ndarray
    command: np.ndarray
    cell: Cell
    ellipsoid: Ellipsoid


def widest(region: Region, attractor: Spread, near: Window | None) -> Window | None:
    """`region` has one cell, and the widest window that the funnel and the limits allow."""
    backup, room = region.backup, region.command_window[0]
    for share in backup.inner * np.array([1.0, 0.5, 0.2]):
        narrower = region._replace(window=region.window * share, command_window=room[None] * share)
        level, command = narrower.rests(attractor)
        if (level < share).all() and (command < share * room).all():
            break
    most = FULL - estimate_margin(backup.metric, backup.unseen)
    first = max(SHARES.index(near.share) - 1, 0) if near else 0
    for share in SHARES[first:] if (level < most).all() else ():
        least = 1.1 * level + 0.02, 1.1 * command + 0.02 * room
        trial = region._replace(
            window=(least[0] + share * (most - least[0]))[:, None],
            command_window=least[1] + share * (FULL * room - least[1]),
        )
        states, commands = trial.rests(attractor)
        holds = (states < FULL * trial.window) & (commands < FULL * trial.command_window)
        if holds.all():  # the narrower the window, the tighter the bound on the rests in it
            level, command = np.minimum(level, states), np.minimum(command, commands)
        fits = (trial.window < most) & (trial.command_window < room)
        if not ((holds & fits).all() and following(backup, trial.spread) < FULL):
            continue
        if found := _proved(trial, near and near.ellipsoid):
            return Window(share, trial.window[0], trial.command_window[0], *found)
    return None


def _proved(region: Region, near: Ellipsoid | None) -> tuple[Cell, Ellipsoid] | None:
    (loop,) = region.loops()
    size = len(loop.step)
    if not (
        np.isfinite(loop.radius).all() and abs(np.linalg.eigvals(loop.step[:, :size])).max() < 1
    ):
        return None
    importance, d = np.zeros(len(loop.signals)), region.backup.at.n
    importance[loop.names["x"]] = 1 / np.linalg.norm(region.backup.funnel.ball[0, :d], axis=1)
    search = MetricSearch(loop, importance)
    first = near and search.solve(near.scaling, near.pace * search.fastest)
    first = first or search.first(_margin(loop), near)
    cell = first and search.cell(found := search.narrow(first, 4 if near else 30))
    return (cell, found) if cell and found.pace > LEAST_PACE else None


def _margin(loop: Loop) -> Margin:
    """A plant that is linear and exactly known needs no multipliers."""
    return (
        least_gain(loop)
        if loop.radius.any()
        else Margin(0.0, Scaling(*map(np.ones, loop.radius.shape)))
    )
