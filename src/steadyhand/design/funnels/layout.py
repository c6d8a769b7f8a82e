"""The funnels of a whole range: how it is cut into cells, and each cell's funnel and shield."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from steadyhand.certificate.funnels import shell
from steadyhand.certificate.funnels.backup import Backup, box_of, farthest
from steadyhand.certificate.funnels.checker import MAX_FUNNELS
from steadyhand.certificate.funnels.conditions import Observer, Pairs
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout, remainder
from steadyhand.design.funnels.grid import outward
from steadyhand.design.funnels.observer import direct, observer_for, together
from steadyhand.design.funnels.rests import Rests, rests_of
from steadyhand.design.funnels.search import LEAST_REACH, PASSING, Cell, Funnel, Neighbour
from steadyhand.design.funnels.solving import solved, tighter
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval, point
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant
from steadyhand.progress import slow

COUNTS = np.array([1, 3, 5, 7, 9, 13, 17, 23, 31, 39, 47, 63, 85])  # of cells along an axis
SHIELD_ERROR = 0.1  # the share of a funnel that wider commands may add to a prediction's error
REFRESH, MOST_REFRESHED = 4, 16  # one funnel in this many is optimised afresh, up to about so many
INNER = 0.6  # the inner copy of a funnel with a shell, at the start of its search
Bound = Literal["sectors", "shell"]  # on the model's higher orders, beyond the plain one


class Laid(NamedTuple):
    """The first axis of each array runs over cells."""

    rests: Rests
    funnels: Funnel
    observer: Observer
    reach: np.ndarray  # of the shield's commands

    def backup(self, plant: Plant) -> Backup:
        return Cell(plant, self.rests, self.observer).backup(self.funnels)


def probe(plant: Plant, hurry: bool, bound: Bound | None) -> Iterator[Callable[[], Laid]]:
    """Funnels at the middle and the corners of the range, by each way of bounding the model.

    The plain way comes last. Before it comes a tighter one, if that widens a funnel: a shell at
    the middle, or else sectors where the model is hardest. A given `bound` is the only way.
    """
    low, high = _range(plant)
    corners = np.unique([*itertools.product(*zip(low, high, strict=True))], axis=0)
    rests = rests_of(plant, point(np.vstack([(low + high) / 2, corners])))
    cell = Cell(plant, rests.take([0]), direct(rests))
    plain = solved(cell, [], not hurry)

    def with_bound(way: Bound) -> Callable[[], Laid]:
        own, start = rests, plain._replace(shape=plain.shape / INNER, inner=np.array(INNER))
        if way == "sectors":
            places = np.vstack([_hardest(plant, plain), rests.cells.centre])
            own, start = rests_of(plant, point(places))._replace(sectors=True), plain
        first, other = (
            Cell(plant, own.take([0])._replace(sectors=sectors), cell.observer)
            for sectors in (own.sectors, False)
        )
        found = solved(first, [start]) if bound else tighter(first, start, other, plain)
        return partial(_probed, plant, own, found, hurry)

    if bound:
        yield with_bound(bound)
        return
    if not hurry and isinstance(plant.model, NonlinearModel):
        with contextlib.suppress(NotCertified):
            yield with_bound("shell" if cell.at.d in shell.CUTS and len(low) == 1 else "sectors")
    yield partial(_probed, plant, rests, plain, hurry)


def _hardest(plant: Plant, funnel: Funnel) -> np.ndarray:
    """The reference, of a grid, at which the model's higher orders take most of this funnel."""
    low, high = _range(plant)
    places = np.array([*itertools.product(*np.linspace(low, high, int(170 ** (1 / len(low)))).T)])
    rests = rests_of(plant, point(places))
    backup = Cell(plant, rests, direct(rests)).backup(Funnel.of([funnel] * len(places), [0.5]))
    sizes = remainder(rests.local, backup.under_backup(backup.funnel)).sizes
    pushes = box_of(rests.local.pushes(*sizes[:2], True))
    return places[np.nan_to_num(farthest(backup.metric, pushes), nan=np.inf).argmax()]


def _probed(plant: Plant, rests: Rests, first: Funnel, hurry: bool) -> Laid:
    """From the funnel of the `first` of these rests to all, and an observer that suits them."""
    curved = isinstance(plant.model, NonlinearModel) and not hurry

    def others(observer: Observer, first: Funnel, starts: list[Funnel]) -> list[Funnel]:
        cells = (Cell(plant, rests.take([k]), observer) for k in range(1, len(rests.centre)))
        return [first, *(solved(c, [*starts[k:][:1], first], curved) for k, c in enumerate(cells))]

    def observing(funnels: list[Funnel], size: float) -> tuple[float, Observer]:
        cell = Cell(plant, rests, direct(rests))
        backup = cell.backup(scaled := Funnel.of(funnels, [size]))
        errors = backup.misprediction(backup.under_any(cell.commands(backup, LEAST_REACH)))[0]
        observer = observer_for(rests, backup, errors)
        return float(Cell(plant, rests, observer).shares(scaled)[:, :2].max()), observer

    funnels = others(direct(rests), first, [])
    if rests.all_measured:
        observer = observing(funnels, 1.0)[1]  # any bound on its prediction will do
        return _shielded(plant, rests, funnels, observer._replace(shape=1e3 * observer.shape))
    # A smaller funnel is more nearly linear, so its state is easier to estimate.
    tried = {size: observing(funnels, size) for size in (1.0, 0.7, 0.45, 0.3)}
    size = min(tried, key=lambda size: tried[size][0])
    starts, observer = together(plant, rests, Funnel.of(funnels, [size]), tried[size][1])
    try:
        first = solved(Cell(plant, rests.take([0]), observer), starts[:1], not hurry)
        return _shielded(plant, rests, others(observer, first, starts[1:]), observer)
    except (NotCertified, np.linalg.LinAlgError):
        raise NotCertified(
            "no funnel was found that holds the error of an estimate of the states that are not "
            "measured"
        ) from None


def lay_out(plant: Plant, probes: Laid, cells: Interval, hurry: bool = False) -> Laid:
    """From the hardest probe out: each starts from its neighbours, and must agree with them."""
    rests, observer = rests_of(plant, cells)._replace(sectors=probes.rests.sectors), probes.observer
    d = Layout.of(plant).d
    pairs = Pairs.of(rests.cells, rests.centre[:, :d], rests.slope[:, :d])
    found: dict[int, Funnel] = {}
    done: dict[int, tuple[np.ndarray, Spread]] = {}
    aims = Cell(plant, probes.rests, observer).shares(probes.funnels)[:, :2].max(axis=1)
    hardest, aim = int(aims.argmax()), max(aims.max(), 1) + 0.05
    order = list(outward(cells, probes.rests.cells.centre[hardest]))
    refresh = max(REFRESH, len(order) // MOST_REFRESHED)
    for k, near in slow(order, "laying out the funnels"):
        touching = zip(pairs.second[pairs.first == k], pairs.gap[pairs.first == k], strict=True)
        others = [Neighbour(*done[j], gap) for j, gap in touching if j in done]
        cell = Cell(plant, rests.take([k]), observer, others)
        starts = [found[j] for j in near] + [cell.like(found[j], rests.take([j])) for j in near]
        starts.append(_between(probes, cells.centre[k]))
        effort = (False, True, np.inf) if hurry else (not near, len(found) % refresh > 0, aim)
        found[k] = solved(cell, starts, *effort)
        backup = cell.backup(one := Funnel.of([found[k]]))
        done[k] = backup.metric[0], Spread(*(part[0] for part in backup.attractor(one.decay)))
    return _shielded(plant, rests, [found[k] for k in range(len(found))], observer)


def _between(probes: Laid, w: np.ndarray) -> Funnel:
    """The probes' funnels at w, by a linear fit in which the nearest count most."""
    places, (shape, *others) = probes.rests.cells.centre, probes.funnels
    away = (places - w) / (np.ptp(places, axis=0) + 1e-300)
    nearness = 1 / ((away**2).sum(axis=1) + 1e-6)
    fit = np.linalg.pinv(nearness[:, None] * np.column_stack([np.ones(len(away)), away]))
    weights = (fit[0] * nearness).clip(0)
    parts = np.linalg.cholesky(shape @ shape.mT), *others
    return Funnel(*(np.average(part, 0, weights) for part in parts))


def _shielded(plant: Plant, rests: Rests, each: list[Funnel], observer: Observer) -> Laid:
    """The shield's commands go as far as the limits allow, and its prediction stays of use."""
    cells, funnels = Cell(plant, rests, observer), Funnel.of(each)
    backup = cells.backup(funnels)
    reach = cells.commands(backup, LEAST_REACH)
    least = cells.shielding(backup, reach)[1]
    for factor in np.geomspace(1.5, 12, 10):
        shares, error = cells.shielding(backup, wider := cells.commands(backup, factor))
        fits = (shares < PASSING).all(axis=1) & (error < least + SHIELD_ERROR)
        reach = np.where(fits[:, None], wider, reach)
    return Laid(rests, funnels, observer, reach)


def cells_for(plant: Plant, probes: Laid, penalty: float) -> Interval:
    """More cells cost time, and fewer make the funnels shrink."""
    (low, high), t = _range(plant), len(plant.tracked)
    costs, count = np.zeros((t, len(COUNTS))), len(probes.reach)
    sizes, middle = np.geomspace(1, 0.5, 12), probes.rests.cells.centre
    batch = Funnel.of([probes.funnels.take(k) for k in range(count)], sizes.tolist())
    for axis, index in np.ndindex(costs.shape):
        half = np.eye(t)[axis] * (high - low) / COUNTS[index] / 2
        wide = probes.rests._replace(cells=Interval(middle - half, middle + half))
        cell = Cell(plant, wide.take(np.repeat(range(count), len(sizes)).tolist()), probes.observer)
        over = cell.keeping(batch).max(axis=1).reshape(count, -1) - 1
        costs[axis, index] = (over.clip(0) - np.log(sizes)).min(axis=1).max()
    choices = np.array([*itertools.product(range(len(COUNTS)), repeat=t)])
    totals = COUNTS[choices].prod(axis=1)
    penalties = costs.clip(0, 10)[np.arange(t), choices].sum(axis=1) + totals * penalty / 4 ** (
        t - 1
    )
    counts = COUNTS[choices[np.where(totals <= MAX_FUNNELS, penalties, np.inf).argmin()]]
    edges = [
        np.linspace(a, b, 2 if a == b else count + 1)
        for a, b, count in zip(low, high, counts, strict=True)
    ]
    ends = np.array([*itertools.product(*map(itertools.pairwise, edges))])
    return Interval(ends[..., 0], ends[..., 1])


def _range(plant: Plant) -> tuple[np.ndarray, np.ndarray]:
    centre = plant.y_point[plant.tracked]
    return plant.reference_min - centre, plant.reference_max - centre
