"""The search for a `Confined` scope: its box of states, the gains of its limits, and its starts."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.cells import Span, leaves
from steadyhand.certificate.correlated import may_correlate
from steadyhand.certificate.proof import LEAF, SlopeBox
from steadyhand.certificate.reach import (
    CellPlant,
    Reach,
    cell_reach,
    joined,
    require_inside,
    sector,
)
from steadyhand.certificate.scope import Confined, Global
from steadyhand.controller.law import Law
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.box import NARROWEST
from steadyhand.design.analysis.cutting import BlockSearch
from steadyhand.design.analysis.multipliers import PROVABLE
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval, around, hull, meet, point, within
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges
from steadyhand.simulation.sampled import equilibrium

STEPS = 0.65 ** np.arange(8)  # the gains tried for a limit, over the share that it lets pass
# The most that a side of a box moves in each try, over its distance from the operating point.
GROWTHS = 0.1 * 2.0 ** np.arange(10)
BUDGET = 700  # of cells bounded in the search for a scope; a nonlinear plant's are dearer
LEAST_GAIN = 1e-3
SPARE = 1.15  # a core leaves the residual at least this much room at its limits
Confinement = tuple[Confined, Reach]


class Confiner:
    """One plant's cells, of which only the hardest so far are tried until a scope is confirmed.

    No box of states reaches beyond `outer`.
    """

    def __init__(
        self,
        plant: Plant,
        law: Law,
        outer: Interval,
        like: Confined | None = None,
        hurry: bool = False,
    ) -> None:
        self.plant, self.outer = plant, outer
        n, m, _ = plant.model.shape
        at = np.tile(np.append(plant.x_point, plant.u_point), (2, 1))
        one, self._box = np.ones((2, m)), SlopeBox.around_pi(m, NARROWEST)
        self.seed = Confined(at[:, :n], at[:, :n], at[:, n:], one, one, (LEAF,))
        self._rests = _rests(plant)
        least = outer if isinstance(plant.model, LinearModel) else meet(self._rests, outer)
        self.seed = with_window(self.seed, least)
        self._search = search = BlockSearch(
            plant, whole_partition(plant, law).members(0), self.seed
        )
        self.budget = search.affordable(BUDGET, BUDGET // 5) // (1 if least is outer else 2)
        self.budget //= 3 if hurry else 1
        self._cell, self._together = functools.lru_cache(256)(self._enclosed), False
        if like is None:
            search.try_correlating(law, self._box)
            like, self._together = self._cut(law), search.correlated
        self.seed = replace(self.seed, splits=like.splits, correlated=like.correlated)
        self.spans = leaves(search.whole, like.splits)
        self.active = list(dict.fromkeys([self.spans[-1], self.spans[0]]))

    def _cut(self, law: Law) -> Confined:
        """Each level of the tree halves the constant that narrows the last cell's bounds most."""
        search, span, order = self._search, self._search.whole, list[int]()

        def width(span: Span, correlated: bool = may_correlate(self.plant.model)) -> float:
            try:
                found = self._free(law, self._box, replace(self.seed, correlated=correlated), span)
            except NotCertified:
                return np.inf
            return float(np.log(np.append(found.output.radius, found.wanted.radius) + 1e-300).sum())

        uncertain = int(np.count_nonzero(np.subtract(span.high, span.low)))
        for _ in range(min(2 * uncertain + 1, int(np.log2(search.affordable(64, 4))))):
            margin = search.margin(law, self._box, span, saturating=False)
            shares = np.array(search.shares(law, self._box, span, margin, False))
            likely = [k for k in np.argsort(-shares)[:3].tolist() if shares[k] > 1e-3]
            if not likely:
                break
            order.append(
                min(likely, key=lambda k: width(span.halves(k)[1])) if likely[1:] else likely[0]
            )
            span = span.halves(order[-1])[1]
        tree: tuple[int, ...] = (LEAF,)
        for factor in reversed(order):
            tree = (factor, *tree, *tree)
        together = may_correlate(self.plant.model) and width(span) < width(span, False)
        return replace(self.seed, splits=tree, correlated=together)

    def _free(self, law: Law, box: SlopeBox, scope: Confined, span: Span) -> Reach:
        """Without the limits."""
        plant, limiter = self.plant, law.rate_limit
        far = plant.u_point + 1e9 * np.array(
            [plant.input_reach.low - 1, plant.input_reach.high + 1]
        )
        law = law._replace(rate_limit=limiter and limiter._replace(leak=np.ones(len(far.T))))
        cell = self._cell_for(law, scope, span)
        return cell_reach(plant.replace(u_min=far[0], u_max=far[1]), law, box, scope, cell)

    def seeds(self, seed: Confined) -> list[Confined]:
        """The plant's whole box, with nearly all of it as starts; then with none; then `seed`."""
        box, at = self.plant.state_box, self.plant.x_point
        own, finite = meet(box, self.outer[: len(at)]), np.isfinite([box.low, box.high])
        whole = hull(Interval(*np.where(finite, [own.low, own.high], at)), Interval(*seed.state))
        wide = replace(seed, state=np.array([whole.low, whole.high]))
        starts = np.where(finite, at + 0.9 * (wide.state - at), seed.start)
        found = [replace(wide, start=starts), wide, seed]
        return list({(_key(one), one.start.tobytes()): one for one in found}.values())

    def invariant(self, law: Law, whole: bool = True) -> Confined | None:
        """A box that a stable plant keeps to with this law, and any slope of the limits.

        It grows from the plant's `whole` box, or else from the rests.
        """
        least, m = np.array(Global().least_slopes(self.plant, law)), len(self.plant.inputs)
        seed = self.seeds(self.seed)[0] if whole else self.seed
        seed = replace(
            seed, start=self.seed.start, slopes=least, gains=np.outer([0.0, 1], np.ones(m))
        )
        found = self.plant.limited.all() and self.grown(law, self._box, seed)
        return self._toward_box(law, found[0]) if found else None

    def _toward_box(self, law: Law, scope: Confined) -> Confined:
        """Each side moves out to the plant's box, if the loop is no harder to prove there."""
        own = self.seeds(scope)[0].state
        for side in map(tuple, np.argwhere(own != scope.state)):
            wider = replace(scope, state=scope.state.copy())
            wider.state[side] = own[side]
            gains = [self.gain(law, self._box, one) for one in (scope, wider)]
            if gains[1] < 1.02 * gains[0] and self.inside(law, self._box, wider):
                scope = wider
        return scope

    def spare(self, law: Law, box: SlopeBox, scope: Confined) -> float:
        """The root of how many times larger the commands could be."""
        found, least = self.inside(law, box, scope), scope.least_slopes(self.plant, law)
        rooms = 1.2 ** np.arange(10, 0, -1) if found else ()
        fits = (r for r in rooms if found and (least <= slopes(self.plant, law, found[1], r)).all())
        return float(np.sqrt(next(fits, 1.0)))

    @np.errstate(all="ignore")
    def use(self, law: Law, box: SlopeBox, scope: Confined) -> np.ndarray:
        """The share that the runs take of each side of the plant's box and of its limits."""
        plant, n = self.plant, len(self.plant.x_point)
        found = joined([self._reach(law, box, scope, span) for span in self.active])
        knee = law.rate_limit.free_move if law.rate_limit else np.inf
        shares = [
            np.array([taken.low - at, taken.high - at]) / [room.low - at, room.high - at]
            for taken, room, at in (
                (found.state, self.outer[:n], plant.x_point),
                (found.output, plant.output_box, plant.y_point),
                (found.wanted, plant.input_reach, 0),
                (found.move, around(knee + 0 * plant.u_point), 0),
            )
        ]
        return np.nan_to_num(np.hstack(shares).ravel(), posinf=0, neginf=0)

    def scan(
        self,
        law: Law,
        box: SlopeBox,
        scope: Confined,
        allowed: Callable[[np.ndarray], bool],
        grow: bool = False,
    ) -> Iterator[Confinement]:
        """The gains that bound the runs, from the highest down to the least that are `allowed`.

        For a plant that is stable, the last has a gain of zero.
        """
        try:
            clips, paces = self._plausible(law, box, scope)
        except NotCertified:
            return
        for clip in clips:
            for pace in paces:
                gains = np.array([clip, pace])
                if not allowed(np.where(gains > 0, gains, 1)):
                    break
                trial = replace(scope, gains=gains)
                if found := self.grown(law, box, trial) if grow else self.inside(law, box, trial):
                    yield found
                    break

    def _plausible(self, law: Law, box: SlopeBox, scope: Confined) -> list[list[np.ndarray]]:
        """A limit's gain must be below the share of the free loop's command that it lets pass."""
        plant, knee = self.plant, law.rate_limit.free_move if law.rate_limit else np.inf
        free = self._free(law, box, replace(self.seed, start=scope.start), self.active[0])
        room, width = plant.input_reach, plant.u_max - plant.u_min
        with np.errstate(all="ignore"):
            clip = np.fmin(abs(room.high / free.wanted.high), abs(room.low / free.wanted.low))
            pace = np.fmin(knee / np.minimum(free.move.magnitude, width), np.inf)
        clips, paces = (
            [
                np.where(share >= 1, 1.0, share * step)
                for step in STEPS
                if LEAST_GAIN < share.min() < 1
            ]
            for share in (clip, pace)
        )
        if not within(free.output, plant.output_box).all():  # then only a face can hold it
            clips = clips[3::2] if np.isfinite(scope.state).any() else []
        # A gain of 1 serves where the anti-windup hides the limit from the loop.
        one = np.ones(len(clip))
        return [[one, *clips, np.where(plant.limited, 0.0, 1.0)], paces or [one]]

    def holds(
        self, law: Law, box: SlopeBox, scope: Confined, spare: float = 1.0
    ) -> Confinement | None:
        """With this scope's boxes and slopes, and any gains; its own are tried first."""
        least = np.array(scope.least_slopes(self.plant, law))

        def allowed(gains: np.ndarray) -> bool:
            return bool((least <= gains).all())

        tried = itertools.chain([self.inside(law, box, scope)], self.scan(law, box, scope, allowed))
        fitting = (f for f in tried if f and (least <= slopes(self.plant, law, f[1], spare)).all())
        return next(fitting, None)

    def confirmed(self, law: Law, box: SlopeBox, scope: Confined) -> Confined | None:
        """As `holds`, on every cell. One that fails becomes active."""
        while found := self.holds(law, box, scope):
            scope, least = found[0], np.array(scope.least_slopes(self.plant, law))
            reaches = {span: self.inside(law, box, scope, [span]) for span in self.spans}
            met = {
                s: sector(self.plant, law, f[1]) if f else -least - 1 for s, f in reaches.items()
            }
            if all(reaches.values()):
                whole = joined([f[1] for f in reaches.values() if f])
                if (least <= sector(self.plant, law, whole)).all():
                    return scope
            if not (others := [span for span in self.spans if span not in self.active]):
                break
            self.active.insert(0, min(others, key=lambda span: (met[span] - least).min()))
        return None

    def inside(
        self, law: Law, box: SlopeBox, scope: Confined, spans: list[Span] | None = None
    ) -> Confinement | None:
        reaches = []
        try:
            for span in spans or self.active:
                reaches.append(self._reach(law, box, scope, span))
                require_inside(self.plant, scope, reaches[-1])
        except NotCertified:
            return None
        return scope, joined(reaches)

    @np.errstate(invalid="ignore")  # a side may be infinite
    def grown(self, law: Law, box: SlopeBox, scope: Confined) -> Confinement | None:
        """Move each side of the scope's box that the runs may cross, until they cross none."""
        at = np.append(self.plant.x_point, self.plant.u_point)
        for step in GROWTHS:
            if (budget := self.budget - len(self.active)) < 0:
                return None
            self.budget = budget
            try:
                found = joined([self._reach(law, box, scope, span) for span in self.active])
            except NotCertified:
                return None
            old, needed = np.hstack([scope.state, scope.input]) - at, _ends(found) - at
            ends = np.hstack([scope.state, scope.input])
            if ((abs(needed) > abs(old)) & (ends == [self.outer.low, self.outer.high])).any():
                return None
            # A side that already has a place moves by degrees: it may turn the state back.
            most = np.where(
                old == 0, np.inf, np.maximum(0.2 * np.ptp(old, axis=0), step * abs(old))
            )
            new = np.clip(1.02 * needed, old - most, old + most)
            new = np.where(abs(needed) > abs(old), at + new, ends)
            wider = with_window(scope, meet(Interval(*new), self.outer))
            if _key(wider) == _key(scope):
                with contextlib.suppress(NotCertified):
                    require_inside(self.plant, scope, found)
                    return scope, found
                break
            scope = wider
        return None

    def contracts(self, law: Law, box: SlopeBox, scope: Confined) -> bool:
        return self.gain(law, box, scope) < PROVABLE

    def gain(self, law: Law, box: SlopeBox, scope: Confined) -> float:
        """Of the active cells: below 1, they are likely to have a metric."""
        search = self._search
        if not isinstance(search.scope, Confined) or _key(search.scope) != _key(scope):
            search = self._search = BlockSearch(self.plant, search.members, scope)
        search.scope, search.correlated = scope, self._together
        search.members = whole_partition(self.plant, law).members(0)
        try:
            return max(search.margin(law, box, span).gain for span in self.active)
        except NotCertified:
            return np.inf

    def with_starts(self, law: Law, box: SlopeBox, scope: Confined, spare: float) -> Confined:
        """The rests of the references if they fit; then the box's faces; then room all round."""
        plant, window = self.plant, Interval(*scope.state)
        at = point(plant.x_point)

        def widened(scope: Confined, by: Interval, shares: tuple[float, ...]) -> Confined:
            for share in shares:
                part = by if share == 1 else at + point(share) * (by - at)
                start = meet(hull(Interval(*scope.start), part), window)
                trial = replace(scope, start=np.array([start.low, start.high]))
                if found := self.holds(law, box, trial, spare):
                    return found[0]
            return scope

        scope = widened(scope, self._rests[: len(at.low)], (1.0, 0.4, 0.1))
        own = np.array([plant.state_box.low, plant.state_box.high])
        for end, index in np.argwhere(scope.state == own)[np.isfinite(own[scope.state == own])]:
            side = np.tile(plant.x_point, (2, 1))
            side[end, index] = own[end, index]
            scope = widened(scope, Interval(*side), (1.0, 0.9))
        found = self.inside(law, box, scope)
        reached = found[1].state if found else at
        scope = widened(scope, reached, (0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4))
        return (
            scope
            if spare == 1 or np.ptp(scope.start, axis=0).all()
            else self.with_starts(law, box, scope, 1)
        )

    def _reach(self, law: Law, box: SlopeBox, scope: Confined, span: Span) -> Reach:
        return cell_reach(self.plant, law, box, scope, self._cell_for(law, scope, span))

    def _cell_for(self, law: Law, scope: Confined, span: Span) -> CellPlant:
        members = whole_partition(self.plant, law).members(0)
        return self._cell(span, _key(scope), scope.correlated)._replace(members=members)

    def _enclosed(self, span: Span, window: bytes, correlated: bool) -> CellPlant:
        scope = with_window(self.seed, Interval(*np.frombuffer(window).reshape(2, -1)))
        return CellPlant.of(
            self.plant, self._search.members, span, replace(scope, correlated=correlated)
        )


def slopes(plant: Plant, law: Law, found: Reach, spare: float) -> np.ndarray:
    """Those of the limits, were the commands `spare` times as large."""
    wanted, move = (signal * point(spare) for signal in (found.wanted, found.move))
    return sector(plant, law, found._replace(wanted=wanted, move=move))


def with_window(scope: Confined, window: Interval) -> Confined:
    state, applied = np.hsplit(np.array([window.low, window.high]), [len(scope.state.T)])
    return replace(scope, state=state, input=applied)


def outer_box(plant: Plant, states: Interval) -> Interval:
    """Of the states and the inputs: these `states`, cut by each limit on a measured state."""
    model, n, limits = plant.model, plant.model.shape[0], plant.output_box
    low, high = states.low.copy(), states.high.copy()
    for row in range(len(limits.low)):
        if isinstance(model, LinearModel):
            gains, ends = model.nominal[n + row, :n], np.array([limits.low[row], limits.high[row]])
            if np.count_nonzero(gains) != 1:
                continue
            index = int(np.flatnonzero(gains)[0])
            least, most = np.sort((ends - plant.y_point[row]) / gains[index]) * (1 - 1e-9)
        elif (index := model.graph.outputs[n + row]) < n:
            least, most = limits.low[row], limits.high[row]
        else:
            continue
        low[index], high[index] = max(low[index], least), min(high[index], most)
    applied = Interval(plant.u_min, plant.u_max) + around(plant.load)
    return Interval(np.append(low, applied.low), np.append(high, applied.high))


def _rests(plant: Plant) -> Interval:
    """The states and inputs of the middle plant, at its operating point and the range's ends."""
    ends, outside = np.array([plant.reference_min, plant.reference_max]), plant.disturbances
    factors = np.tile(ranges(plant.factors).centre, (2, 1))
    calm = np.zeros((2, len(outside.bound) if outside else 0))
    rests = np.hstack(equilibrium(plant, factors, ends, calm)[:2])
    at = np.append(plant.x_point, plant.u_point)
    return Interval(at + rests.min(axis=0).clip(max=0), at + rests.max(axis=0).clip(0))


def _ends(found: Reach) -> np.ndarray:
    return np.hstack([[part.low, part.high] for part in (found.state, found.input)])


def _key(scope: Confined) -> bytes:
    return np.hstack([scope.state, scope.input]).tobytes()
