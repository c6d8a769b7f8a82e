"""From some starts to one cell's funnel, with no more search than it needs."""

from __future__ import annotations

import numpy as np

from steadyhand.design.funnels.rests import named
from steadyhand.design.funnels.search import PASSING, Cell, Funnel
from steadyhand.errors import NotCertified

SIZES = (1.0, 1.08, 0.96, 0.9, 0.8, 0.65, 0.5, 0.3)  # at which a start is tried
ALIKE = 0.05  # in merit
WORTH = 0.12  # what a tighter bound must gain in merit, for the time that it takes


def solved(
    cell: Cell,
    starts: list[Funnel],
    thorough: bool = False,
    keep: bool = False,
    aim: float = np.inf,
) -> Funnel:
    """A start that fills its conditions, at nearly its own size, may be kept as it is.

    One that misses its aims by more than `aim` is searched for further.
    """
    if starts:
        best, used, aimed = cell.best_of(Funnel.of(starts, SIZES))
        alike = cell.merit(best) < cell.merit(Funnel.of(starts)).max() + ALIKE
        if keep and alike and 0.9 < used < PASSING and aimed < aim:
            return best
    else:
        best = cell.first()
    if not cell.estimates:  # the conditions on the funnel itself are quick, and often enough
        bare = _descended(cell, best, thorough, False)
        if thorough:
            evolved = _descended(cell, cell.search(bare, False).evolved(), True, False)
            bare = cell.best_of(Funnel.of([bare, evolved]))[0]
        best, used, aimed = cell.best_of(Funnel.of([best, bare], SIZES[:4]))
        if used < PASSING and aimed < 1 and cell.merit(best) < cell.merit(bare) + ALIKE:
            return best
    for rescue in (None, "evolved", "afresh"):
        start = cell.first(best.inner) if rescue == "afresh" else best
        found = _descended(cell, cell.search(start).evolved() if rescue else start, thorough)
        best, used, aimed = cell.best_of(Funnel.of([best, found]))
        if used < 0.999 and (rescue or (aimed < aim and not thorough)):
            return best
    raise NotCertified(f"no funnel was found for {named(cell.plant, cell.rests.cells.centre[0])}")


def tighter(cell: Cell, start: Funnel, other: Cell, plain: Funnel) -> Funnel:
    """The cell's funnel, if it is well ahead of what the `other` cell makes of a `plain` one."""

    def quickly(one: Cell, first: Funnel) -> Funnel:
        return _descended(one, one.best_of(Funnel.of([first], SIZES))[0], True, False)

    found, plain = quickly(cell, start), quickly(other, plain)
    bar = other.merit(plain) - WORTH if other.keeping(Funnel.of([plain])).max() < 1 else np.inf
    if cell.merit(found) < bar and cell.merit(found := solved(cell, [found, start], True)) < bar:
        return found
    raise NotCertified("a tighter bound gains nothing")


def _descended(cell: Cell, found: Funnel, thorough: bool, whole: bool = True) -> Funnel:
    for attempt in range(4):
        before, hasty = cell.merit(found), not (thorough or attempt)
        found, used = cell.search(found, whole).improved(10 if whole and hasty else 30)
        if abs(cell.merit(found) - before) < 0.015 or (used < PASSING and not thorough):
            break
    return found
