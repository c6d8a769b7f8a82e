"""Tuning all of a plant's loops together, and trying each kind of proof in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import TypeVar, TypeVarTuple

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.funnels.checker import beyond_funnels
from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.sampling import Unbounded
from steadyhand.certificate.scope import Confined, Global, Scope
from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import GIVEN_CELLS, ActiveCells
from steadyhand.design.analysis.box import NARROWEST
from steadyhand.design.analysis.confine import Confiner, outer_box
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.obstacles import Unstable, instability
from steadyhand.design.analysis.region import ellipsoids, may_be_global, reshaped
from steadyhand.design.analysis.worst_case import margin_figures
from steadyhand.design.funnels.design import chain_design, needs_governor
from steadyhand.design.proofs import proof_of
from steadyhand.design.result import Design, within_scope
from steadyhand.design.synthesis.antiwindup import Recipe
from steadyhand.design.synthesis.derating import derated
from steadyhand.design.synthesis.given import own_law, own_structure
from steadyhand.design.synthesis.leads import described
from steadyhand.design.synthesis.optimise import Tuned
from steadyhand.design.synthesis.provable import provable_core, with_antiwindup
from steadyhand.design.synthesis.requirements import require_met
from steadyhand.design.synthesis.saturating import (
    Choice,
    confine,
    confined_core,
    quieter,
    with_bounded_leads,
)
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.trial import UNSTABLE
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval, around
from steadyhand.plants.models import LinearModel
from steadyhand.simulation.task import Task

CHEAP = 0.15  # of merit: a detuning that is accepted at once
SLOWER = 0.05  # and what a filter on the references may add to it
DEAR = 0.8  # a detuning at which quieter tunings are tried too
Given = TypeVarTuple("Given")
Result = TypeVar("Result")


class Designer:
    """Tunes once, and then offers a design for each kind of proof that it finds."""

    def __init__(self, task: Task, partition: Partition, grow: bool, hurry: bool) -> None:
        self.task, self.plant, self.partition = task, task.plant, partition
        self.grow, self.hurry, self.failures = grow, hurry, list[NotCertified]()
        self.own: Tuned | None = None
        if given := task.plant.controller:
            self.own = self.search.judge(own_structure(task.plant, given))
            if self.own.merit >= UNSTABLE and (why := instability(task.plant, own_law(task.plant))):
                raise Unstable(why)

    @cached_property
    def search(self) -> Search:
        search = Search(self.plant, self.partition, self.hurry)
        if not self.plant.controller:
            search.run()
        return search

    def widest(self) -> Design:
        """The first design for all of the references, or else the first for some."""
        partial = []
        for found in (one for attempt in self._attempts() for one in attempt() if one):
            if self.plant.share_of_references(found.task.reference_radius) == 1:
                return found
            partial.append(found)
        if partial:
            return partial[0]
        # Slopes that are unbounded far away are not why there is no proof in a box or in funnels.
        local = self._boxed or self._may_have_funnels
        told = (one for one in self.failures if not (local and isinstance(one, Unbounded)))
        raise next(told, next(iter(self.failures), NotCertified("no proof was found")))

    def _attempts(self) -> list[Callable[[], Iterable[Design | None]]]:
        """The strongest claim first. The last ones let the state leave the plant's box."""
        plant = self.plant
        linear = isinstance(plant.model, LinearModel)
        if linear and not (plant.limited.any() or plant.has_output_limits):
            return [self._everywhere]  # a region would need the same cells
        if self.hurry and not self._bounded and self._free:
            return [self._everywhere]
        middle = [self._as_tuned, self._in_funnels, self._detuned]
        if needs_governor(plant):
            middle = [self._in_funnels, self._as_tuned, self._detuned]
        return [self._everywhere, *middle, self._in_ellipsoid, lambda: [self._unboxed]]

    def _everywhere(self) -> Iterator[Design | None]:
        if self._free and not self._bounded:
            yield self._attempt(self.finished, self._free)
        elif self._kept and self._detuning(self._kept) < CHEAP:
            yield self._attempt(self.finished, self._kept)

    def _as_tuned(self) -> Iterator[Design | None]:
        for one in filter(self._cheap, self._regions(self._best_region)):
            yield self._attempt(self.finished, one)

    def _in_funnels(self) -> Iterator[Design | None]:
        if self._may_have_funnels:
            yield self._attempt(chain_design, self.task)

    def _detuned(self) -> Iterator[Design | None]:
        found = self._inside(self.plant.state_box, self._best_region)
        for one in self._regions(found):
            if not (self._cheap(one) and (one is self._kept or one is self._best_region)):
                yield self._attempt(self.finished, one)

    def _in_ellipsoid(self) -> Iterator[Design]:
        self.search.hurry = self.hurry or self._unboxed is not None
        for scope in islice(ellipsoids(self.plant), 1 if self.search.hurry else None):
            held = self._attempt(self.held, scope)
            if found := held and self._attempt(self.finished, held):
                yield found
                return

    @property
    def _may_have_funnels(self) -> bool:
        return self.own is None and not self.hurry and not beyond_funnels(self.plant)

    @property
    def _boxed(self) -> bool:
        return bool(np.isfinite([self.plant.state_box.low, self.plant.state_box.high]).any())

    @property
    def _bounded(self) -> bool:
        return self._boxed or self.plant.has_output_limits

    @cached_property
    def _free(self) -> Choice | None:
        """A core that contracts everywhere."""
        return self._attempt(self.held, Global()) if may_be_global(self.plant) else None

    @cached_property
    def _kept(self) -> Choice | None:
        """That core, with its runs bounded inside the plant's box and limits."""
        if not (self._free and self._bounded and self.plant.unmodelled is None):
            return None
        return self._confined(self._free, self.plant.state_box, everywhere=True)

    @cached_property
    def _best_region(self) -> Choice | None:
        return self._with_best(self.plant.state_box)

    def _regions(self, found: Choice | None) -> list[Choice]:
        """With `_kept`, the better first."""
        both = filter(None, (self._kept, found))
        return sorted(both, key=lambda one: one.merit - CHEAP * (one is self._kept))

    @cached_property
    def _unboxed(self) -> Design | None:
        plant, found = self.plant, None
        if self._boxed and self._free and not plant.has_output_limits:
            found = self._attempt(self.finished, self._free)
        if self._boxed and not found:
            everywhere = around(np.full(len(plant.x_point), np.inf))
            wider = self._inside(everywhere, self._with_best(everywhere))
            found = wider and self._attempt(self.finished, wider)
        return found

    def _attempt(self, step: Callable[[*Given], Result], *given: *Given) -> Result | None:
        try:
            return step(*given)
        except NotCertified as failure:
            self.failures.append(failure)
            return None

    def held(self, scope: Scope) -> Choice:
        """A core for this scope, detuned if it must be."""
        if self.own is None:
            core, active = provable_core(self.search, scope)
        else:
            box = SlopeBox.around_pi(len(self.plant.inputs), NARROWEST)
            active = ActiveCells(self.plant, self.partition, scope, GIVEN_CELLS)
            core = with_antiwindup(self.own, active, box)
            active = reshaped(active, core.law, box)
        return Choice(core.tuned, core.law, active)

    def _with_best(self, states: Interval) -> Choice | None:
        """One of the best tunings, with runs that keep to these states, through the limits."""
        if self.plant.unmodelled is not None:
            return None
        tunings = [self.own] if self.own else self.search.preferred()
        outer = outer_box(self.plant, states)
        return self._attempt(confined_core, self.plant, tunings, outer, self.hurry)

    def _inside(self, states: Interval, best: Choice | None) -> Choice | None:
        """The `best`, or a gentler core where that costs less."""
        return None if self.plant.unmodelled else self._attempt(self._gentler, states, best)

    def _gentler(self, states: Interval, best: Choice | None) -> Choice:
        plant, outer, found = self.plant, outer_box(self.plant, states), [best] if best else []
        for gentler in () if self.own else quieter(self.search):
            if found and self._detuning(found[-1]) < DEAR:
                break
            found += filter(None, [confined_core(plant, gentler, outer, self.hurry)])
            if found:
                break
        if not found and self._best and not isinstance(plant.model, LinearModel):
            found += filter(None, self._saturated(states, Recipe().law(self._best.trial)))
        if not found:
            raise NotCertified(
                "no bounds on the runs were found that keep them inside y_min and y_max"
                if plant.has_output_limits
                else "no region was found that holds every run, with its limits and references"
            )
        return min(found, key=lambda one: one.merit)

    def _saturated(self, states: Interval, law: Law) -> Iterator[Choice | None]:
        """Cores for all that a saturated command can reach: at the plant's limits, and derated."""
        yield (found := self._attempt(self._invariant, states, law, True))
        if self.own or self.hurry or (found and self._detuning(found) < CHEAP):
            return
        for narrow, sides in derated(self.plant, law, states):
            inner = Designer(Task(narrow), self.partition, self.grow, self.hurry)
            found = inner._attempt(inner._invariant, states, law, False)
            yield found and found._replace(slower=found.slower + sides * CHEAP)

    def _invariant(self, states: Interval, law: Law, whole: bool) -> Choice | None:
        scope = Confiner(self.plant, law, outer_box(self.plant, states)).invariant(law, whole)
        return self._confined(self.held(scope), states, like=scope) if scope else None

    def _confined(
        self, held: Choice, states: Interval, everywhere: bool = False, like: Confined | None = None
    ) -> Choice | None:
        """This very core, with a filter on its references if it needs one."""
        confiner = Confiner(self.plant, held.law, outer_box(self.plant, states), like)
        seed = replace(like or confiner.seed, everywhere=everywhere)
        return confine(held.tuned, [held.law], confiner, seed)

    @property
    def _best(self) -> Tuned | None:
        stable = (one for one in [self.own, *self.search.found] if one and one.merit < UNSTABLE)
        return min(stable, key=lambda one: one.merit, default=None)

    def _cheap(self, choice: Choice) -> bool:
        """Whether funnels could gain little on it. A filter's lag costs ramps more than steps."""
        return self._detuning(choice) < CHEAP and (choice.rate is None or choice.slower < SLOWER)

    def _detuning(self, choice: Choice) -> float:
        return max(choice.merit - self._best.merit, 0.0) if self._best else 0.0

    def finished(self, choice: Choice) -> Design:
        choice = choice if self.hurry else with_bounded_leads(choice)
        plant, law = self.plant, choice.law
        assessment = Assessment(plant, law)
        assessment.search(assessment.unit)
        proof = proof_of(choice, assessment if self.grow else None)
        require_met(plant, *assessment.peaks(proof.box))
        description = described(plant, choice.tuned.structure, choice.leads)
        if choice.rate is not None:
            description["reference_filter_time"] = plant.dt / choice.rate
        if not self.hurry:
            description["margins"] = margin_figures(plant, law, proof.box, assessment)
        return Design(within_scope(self.task, law, proof.scope), law, proof, description)
