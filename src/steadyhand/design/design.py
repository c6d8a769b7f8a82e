"""From a task to a linear core, a slope box around it, and the proof that covers the whole box."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.funnels.checker import beyond_funnels
from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Confined, Global, Scope
from steadyhand.design.analysis.active_cells import GIVEN_CELLS, ActiveCells
from steadyhand.design.analysis.blocks import choose_partition
from steadyhand.design.analysis.box import NARROWEST
from steadyhand.design.analysis.confine import Confiner, outer_box
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.obstacles import Unstable, instability
from steadyhand.design.analysis.prove import Prover
from steadyhand.design.analysis.region import ellipsoids, may_be_global, reshaped
from steadyhand.design.funnels.design import chain_design, needs_governor
from steadyhand.design.proofs import global_proof, proof_of
from steadyhand.design.result import Design, within_scope
from steadyhand.design.summary import figures
from steadyhand.design.synthesis.antiwindup import Recipe
from steadyhand.design.synthesis.given import own_law, own_structure
from steadyhand.design.synthesis.large import tune_blocks
from steadyhand.design.synthesis.optimise import Tuned
from steadyhand.design.synthesis.provable import provable_core, with_antiwindup
from steadyhand.design.synthesis.requirements import require_met
from steadyhand.design.synthesis.saturating import Choice, confine, confined_core, quieter
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.trial import UNSTABLE
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval, around, within
from steadyhand.plants.models import LinearModel, is_large
from steadyhand.simulation.task import Task

CHEAP = 0.15  # of merit: a detuning that is accepted at once
DEAR = 0.8  # and one at which quieter tunings are tried too
Given = TypeVar("Given")
Result = TypeVar("Result")


def design(task: Task, grow: bool = True, hurry: bool = False) -> Design:
    """Raises NotCertified if no proof is found. Without `grow` the box holds the core alone.

    In a `hurry` it tunes briefly, and tries only for the strongest kinds of claim.
    """
    plant = task.plant
    partition = choose_partition(plant)
    if is_large(plant.model):
        return _block_by_block(task, partition)
    designer, partial = Designer(task, partition, grow, hurry), []
    for found in filter(None, designer.designs()):
        if plant.share_of_references(found.task.reference_radius) == 1:
            return found
        partial.append(found)
    if partial:
        return partial[0]
    raise designer.failures[0]


class Designer:
    """Tunes once, and then offers a design for each kind of proof that it finds."""

    def __init__(self, task: Task, partition: Partition, grow: bool, hurry: bool) -> None:
        self.task, self.plant, self.partition, self.grow = task, task.plant, partition, grow
        self.search, self.hurry = Search(task.plant, partition, hurry), hurry
        self.failures: list[NotCertified] = []
        given = task.plant.controller
        self.own = self.search.judge(own_structure(task.plant, given)) if given else None
        if self.own is None:
            self.search.run()
        elif self.own.merit >= UNSTABLE and (why := instability(task.plant, own_law(task.plant))):
            raise Unstable(why)

    def designs(self) -> Iterator[Design | None]:
        """The strongest claim first. The last ones let the state leave the plant's box."""
        plant, attempt = self.plant, self._attempt
        boxed = bool(np.isfinite([plant.state_box.low, plant.state_box.high]).any())
        free = attempt(self.held, Global()) if may_be_global(plant) else None
        kept = None
        if free and not (boxed or plant.has_output_limits):
            yield attempt(self.finished, free)
            if self.hurry:
                return
        elif free and plant.unmodelled is None:
            kept = self._confined(free, plant.state_box, everywhere=True)
            if kept and self._detuning(kept) < CHEAP:
                yield attempt(self.finished, kept)
        if isinstance(plant.model, LinearModel) and not (
            plant.limited.any() or plant.has_output_limits
        ):
            return  # a region would need the same cells
        chained = functools.cache(lambda: attempt(chain_design, self.task))
        funnels = self.own is None and not self.hurry and not beyond_funnels(plant)
        if funnels and needs_governor(plant):
            yield chained()
        if plant.unmodelled is None:
            choices = [one for one in (kept, attempt(self._inside, plant.state_box)) if one]
            for choice in sorted(choices, key=lambda one: one.merit - CHEAP * (one is kept)):
                if funnels and self._detuning(choice) >= CHEAP:
                    yield chained()
                yield attempt(self.finished, choice)
        if funnels:
            yield chained()
        unboxed = None
        if boxed and free and not plant.has_output_limits:
            unboxed = attempt(self.finished, free)
        if boxed and not unboxed and plant.unmodelled is None:
            wider = attempt(self._inside, around(np.full(len(plant.x_point), np.inf)))
            unboxed = wider and attempt(self.finished, wider)
        self.search.hurry = self.hurry or unboxed is not None
        for scope in islice(ellipsoids(plant), 1 if self.search.hurry else None):
            held = attempt(self.held, scope)
            if found := held and attempt(self.finished, held):
                yield found
                break
        yield unboxed

    def _attempt(self, step: Callable[[Given], Result], given: Given) -> Result | None:
        try:
            return step(given)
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

    def _inside(self, states: Interval) -> Choice:
        """A core whose runs keep to these states, through the limits."""
        plant, outer, found = self.plant, outer_box(self.plant, states), list[Choice]()
        tunings = [self.own] if self.own else self.search.preferred()
        found += filter(None, [confined_core(plant, tunings, outer, self.hurry)])
        for gentler in () if self.own else quieter(self.search):
            if found and self._detuning(found[-1]) < DEAR:
                break
            found += filter(None, [confined_core(plant, gentler, outer, self.hurry)])
            if found:
                break
        if not found and self._best and not isinstance(plant.model, LinearModel):
            law = Recipe().law(self._best.trial)
            if scope := Confiner(plant, law, outer).invariant(law):
                found += filter(None, [self._confined(self.held(scope), states, like=scope)])
        if not found:
            raise NotCertified(
                "no bounds on the runs were found that keep them inside y_min and y_max"
                if plant.has_output_limits
                else "no region was found that holds every run, with its limits and references"
            )
        return min(found, key=lambda one: one.merit)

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

    def _detuning(self, choice: Choice) -> float:
        return max(choice.merit - self._best.merit, 0.0) if self._best else 0.0

    def finished(self, choice: Choice) -> Design:
        plant, law = self.plant, choice.law
        assessment = Assessment(plant, law)
        assessment.search(assessment.unit)
        proof = proof_of(choice, assessment if self.grow else None)
        require_met(plant, *assessment.peaks(proof.box))
        description = choice.tuned.structure.describe(plant)
        if choice.rate is not None:
            description["reference_filter_time"] = plant.dt / choice.rate
        if not self.hurry:
            description["margins"] = figures(plant, law, proof.box, assessment)
        scope, detuning = proof.scope, self._detuning(choice)
        states = Interval(*scope.state) if isinstance(scope, Confined) else around(np.inf)
        keeps = scope.anchored or bool(within(states, plant.state_box).all())
        task = within_scope(self.task, law, scope)
        return Design(task, law, proof, description, detuning * scope.has_region, keeps)


def _block_by_block(task: Task, partition: Partition) -> Design:
    plant = task.plant
    if plant.has_output_limits:
        raise NotCertified(
            "y_min and y_max cannot be proved for a plant that is proved loop by loop"
        )
    law, box, blocks, peaks = tune_blocks(plant, partition)
    require_met(plant, *peaks)
    names = " or ".join(sorted({str(block["structure"]) for block in blocks}))
    description: dict[str, object] = {
        "structure": f"{names} in each of {len(blocks)} blocks",
        "blocks": blocks,
    }
    description["margins"] = {
        "peak_sensitivity": peaks.sensitivity,
        "ripple": peaks.ripple.tolist(),
    }
    proof = global_proof(Prover(plant, partition, Global(), 8), law, box)
    return Design(task, law, proof, description)
