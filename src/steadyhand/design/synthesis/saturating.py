"""From the best tunings to a core whose runs can be bounded through the limits, with no detuning.

The anti-windup comes first. Where none serves, the references are smoothed, which costs nothing
against a load. `provable` detunes the feedback, where even that is not enough.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.proof import SlopeBox
from steadyhand.certificate.scope import Confined, Global
from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import GIVEN_CELLS, ActiveCells
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.box import NARROWEST
from steadyhand.design.analysis.confine import SPARE, Confinement, Confiner, slopes, with_window
from steadyhand.design.analysis.multipliers import PROVABLE
from steadyhand.design.synthesis.antiwindup import recipes
from steadyhand.design.synthesis.leads import RATES, Leads, best_leads, bounded_leads, response_of
from steadyhand.design.synthesis.optimise import Tuned, optimise
from steadyhand.design.synthesis.problem import costly
from steadyhand.design.synthesis.robust import robustified
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.smoothing import smoothed, step_costs
from steadyhand.design.synthesis.trial import SET_POINT_WEIGHT, UNSTABLE
from steadyhand.errors import NotCertified
from steadyhand.plants.analysis import default_disturbances
from steadyhand.plants.intervals import Interval, meet, point
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant

# How much larger than the core's own the cells let the commands be, and the box of states.
COMMAND_ROOM, STATE_ROOM = (2.5, 1.5, SPARE), (2.0, 1.3, 1.0)
LAGS = 2.0 ** -np.arange(0, 9.1, 0.25)  # the filter's rates, over the loop's bandwidth
MOST_TUNINGS, MOST_RECIPES, ALIKE = 3, 10, 0.03
EXPOSURE = 12  # that of `Requirements`, in responses: an episode
WORTH = 0.1  # in merit: what a tuning with less noise must gain
PACES = (1.0, 0.1)  # of the leads, tried in turn
QUIETER = (0.25, 0.06)  # shares of the best tuning's ripple


class Choice(NamedTuple):
    """A core, and the cells of the scope in which it is to be proved."""

    tuned: Tuned
    law: Law
    active: ActiveCells
    confiner: Confiner | None = None
    rate: float | None = None  # of the filter on the references
    slower: float = 0.0  # what the references' path adds to the tuning's merit
    leads: Leads | None = None

    @property
    def merit(self) -> float:
        return self.tuned.merit + self.slower


def confined_core(
    plant: Plant, tunings: Iterable[Tuned], outer: Interval, hurry: bool
) -> Choice | None:
    """`tunings` come best first."""
    best, confiner = None, None
    for tuned in islice(tunings, 1 if hurry or costly(plant) else MOST_TUNINGS):
        if tuned.merit > (best.merit - ALIKE if best else UNSTABLE - 1):
            break
        laws = _laws(plant, tuned)
        confiner = confiner or Confiner(plant, laws[0], outer, hurry=hurry)
        found = confine(tuned, laws, confiner, confiner.seed)
        best = min(filter(None, (best, found)), key=lambda one: one.merit, default=None)
    return best and (best if hurry else _polished(plant, best))


def _polished(plant: Plant, found: Choice) -> Choice:
    """With less noise on its outputs, and leads on its references, as far as each is proved."""
    scope, confiner = found.active.scope, found.confiner
    assert isinstance(scope, Confined) and confiner is not None
    response = found.rate is None and response_of(plant, found.tuned.trial, found.law)
    if not response:
        return found
    seed = replace(confiner.seed, start=scope.start, state=scope.state)
    partition = whole_partition(plant, found.law)
    noisy = Tuned.of(found.tuned.trial.problem.exposed(EXPOSURE * response), found.tuned.structure)
    calm = robustified(optimise(noisy, partition), partition)
    for law in _laws(plant, calm)[:3] if calm.merit < noisy.merit - WORTH else ():
        if active := _Attempt(law, confiner, seed).proved(law):
            found = Choice(calm, law, active, confiner, None, found.merit - calm.merit)
            break
    attempt = _Attempt(found.law, confiner, seed)
    for pace in PACES:
        leads = best_leads(plant, found.tuned.trial, found.law, pace * RATES)
        if leads and (active := attempt.proved(law := leads.on(found.law))):
            return found._replace(law=law, active=active, leads=leads)
    return found


def with_bounded_leads(found: Choice) -> Choice:
    """With the best leads that take no more of the bounds, or leave the residual its room."""
    scope, confiner, law = found.active.scope, found.confiner, found.law
    if found.leads or confiner is None or not isinstance(scope, Confined):
        return found
    seed = replace(confiner.seed, start=scope.start, state=scope.state, everywhere=scope.everywhere)
    attempt = _Attempt(law, confiner, seed)
    allowed = np.maximum(confiner.use(found.law, attempt.box, scope), 1 / SPARE)

    def excess(law: Law) -> np.ndarray:
        try:
            return confiner.use(law, attempt.box, scope) / allowed - 1
        except NotCertified:
            return np.ones(len(allowed))

    pace = found.rate or found.tuned.trial.bandwidth[1]
    for leads in bounded_leads(confiner.plant, found.tuned.trial, law, pace, excess):
        if active := attempt.proved(leads.on(law)):
            return found._replace(law=leads.on(law), active=active, leads=leads)
    return found


def _laws(plant: Plant, tuned: Tuned) -> list[Law]:
    """With each anti-windup, from the best on large steps."""
    model, each = tuned.trial.problem.plants[0], recipes(tuned.trial, True)
    laws = [one.law(tuned.trial) for one in islice(each, None if plant.limited.any() else 1)]
    if len(laws) > 1:
        laws.sort(key=lambda law: round(min(step_costs(plant, model, law).mean(), 1e3) / ALIKE))
    return laws[:MOST_RECIPES]


def quieter(search: Search) -> Iterator[Iterable[Tuned]]:
    """The best tunings at less and less ripple, for a loop whose noise or load fills its limits."""
    plant = search.plant
    if not search.found or costly(plant) or not plant.limited.any():
        return
    noisy = plant.replace(noise=np.maximum(plant.noise, default_disturbances(plant)[1]))
    best = min(search.found, key=lambda one: one.merit)
    ripple = Search(noisy, search.partition).judge(best.structure).trial
    for share in QUIETER if ripple.merit < UNSTABLE and ripple.ripple.all() else ():
        other = Search(noisy.replace(ripple=share * ripple.ripple), search.partition, search.hurry)
        other.run()
        yield other.preferred()


def confine(tuned: Tuned, laws: list[Law], confiner: Confiner, seed: Confined) -> Choice | None:
    """The first of these laws that can be proved as it is, or else the least smoothed."""
    plant, model = confiner.plant, tuned.trial.problem.plants[0]
    attempts = [_Attempt(law, confiner, seed) for law in laws]
    if not attempts[0].seeds:
        return None
    for attempt in attempts:
        if active := attempt.proved(attempt.law):
            return Choice(tuned, attempt.law, active, confiner)
    if plant.controller is not None or plant.structure is not None:
        return None
    rates, results = min(2 * tuned.trial.bandwidth[1], 1) * LAGS, []
    # The quickest to leave a limit, and the one that hides it best from the loop.
    for attempt in dict.fromkeys([attempts[0], min(attempts, key=lambda one: one.depth)]):
        low, high = -1, len(rates)
        while high - low > 1:
            middle = (low + high) // 2
            passes = next(attempt.scopes(smoothed(attempt.law, rates[middle])), None)
            low, high = (low, middle) if passes else (middle, high)
        for rate in rates[high + 1 :: 2][:3]:  # a little slower, which leaves the residual room
            if active := attempt.proved(law := smoothed(attempt.law, rate)):
                slower = step_costs(plant, model, law) - step_costs(plant, model, laws[0])
                slower = SET_POINT_WEIGHT * np.fmax(slower, 0).mean()
                results.append(Choice(tuned, law, active, confiner, rate, slower))
                break
    return min(results, key=lambda one: one.merit, default=None)


class _Attempt:
    """One feedback with one anti-windup. What its cells can cover does not depend on a filter."""

    def __init__(self, law: Law, confiner: Confiner, seed: Confined) -> None:
        self.law, self.confiner, self.seed = law, confiner, seed
        self.plant, self.box = confiner.plant, SlopeBox.around_pi(len(seed.gains.T), NARROWEST)
        self._gain = functools.cache(self._loop_gain)

    @functools.cached_property
    def seeds(self) -> list[Confined]:
        """Those over whose boxes the loop contracts, at least while it meets no limit."""
        free = {"slopes": np.ones_like(self.seed.slopes)}
        return [
            seed
            for seed in self.confiner.seeds(self.seed)
            if seed.everywhere or self.confiner.contracts(self.law, self.box, replace(seed, **free))
        ]

    @property
    def depth(self) -> tuple[float, float]:
        """Roughly, the least slope that the cells cover for all limits; then their gain there."""
        least, covered = np.array(Global().least_slopes(self.plant, self.law)), 1.0
        while covered > 0.01 and self.covers(np.maximum(least, 0.6 * covered)):
            covered *= 0.6
        return covered, self._gain(np.maximum(least, covered).tobytes())

    def covers(self, least: np.ndarray) -> bool:
        return self.seed.everywhere or self._gain(least.tobytes()) < PROVABLE

    def scopes(self, law: Law) -> Iterator[Confined]:
        """Those that the active cells bear out, from the most generous."""
        plant, confiner = self.plant, self.confiner
        scans = (confiner.scan(law, self.box, seed, self.covers, grow=True) for seed in self.seeds)
        for scope, found in chain.from_iterable(scans):
            if (slopes(plant, law, found, SPARE) == 1).all():
                options = [np.ones_like(scope.gains)]
            else:
                options = [np.array(Global().least_slopes(plant, law))]
                options += [slopes(plant, law, found, room) for room in COMMAND_ROOM]
            for least in filter(self.covers, options):
                yield from self._windows(law, replace(scope, slopes=least))

    def proved(self, law: Law) -> ActiveCells | None:
        cells = GIVEN_CELLS if self.plant.controller else 0
        for scope in islice(self.scopes(law), 4):
            if confirmed := self.confiner.confirmed(law, self.box, scope):
                active = ActiveCells(self.plant, whole_partition(self.plant, law), confirmed, cells)
                active.find(law, self.box)
                if scope.everywhere or active.confirm(law, self.box):
                    return active
        return None

    def _windows(self, law: Law, scope: Confined) -> Iterator[Confined]:
        plant, confiner = self.plant, self.confiner
        if isinstance(plant.model, LinearModel):
            yield scope
            return
        at, tight = point(np.append(plant.x_point, plant.u_point)), scope.local.window(plant)
        assert tight is not None
        for room in STATE_ROOM:
            wide = with_window(scope, meet(at + (tight - at) * point(room), confiner.outer))
            found: Confinement | None = confiner.holds(
                law, self.box, scope if room == 1 else wide, SPARE
            )
            if found and (scope.everywhere or confiner.contracts(self.law, self.box, found[0])):
                yield found[0]

    def _loop_gain(self, least: bytes) -> float:
        scope = replace(self.seed, slopes=np.frombuffer(least).reshape(2, -1))
        return self.confiner.gain(self.law, self.box, scope)
