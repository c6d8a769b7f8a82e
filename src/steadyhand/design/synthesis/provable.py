"""From the best tunings to a core that can be proved.

Most are provable as they stand, with the right anti-windup. One that is not, or that must fit in
a region, is moved by an evolution strategy, with its distance from a proof as a penalty.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from cmaes import CMA

from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Scope
from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import UNPROVED, ActiveCells
from steadyhand.design.analysis.box import NARROWEST
from steadyhand.design.analysis.region import reshaped
from steadyhand.design.synthesis.antiwindup import Recipe, recipes
from steadyhand.design.synthesis.optimise import Coordinates, Tuned
from steadyhand.design.synthesis.problem import costly
from steadyhand.design.synthesis.robust import robustified
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.trial import UNSTABLE
from steadyhand.errors import NotCertified

COMFORTABLE = 0.93  # a loop gain at which no better anti-windup is sought
POPULATION, GENERATIONS, HURRIED_GENERATIONS = 14, 16, 4
PENALTY = 40.0  # on the log of the distance from a proof: above that of a default limit
NEAR = 0.05  # an excess on the active cells at which the whole proof may yet pass
WORTH_PURSUING = 0.15  # of merit: how much better than a provable core an unproved one must be
WIDE, NARROW = 0.8, 0.3  # the spread of a search from a rough start, and from a good one


class Core(NamedTuple):
    """A tuning with its anti-windup. `excess` is the log of its distance from a proof."""

    tuned: Tuned
    recipe: Recipe
    law: Law
    excess: float

    @property
    def rank(self) -> tuple[float, float]:
        return max(self.excess, 0.0), self.tuned.merit


def with_antiwindup(tuned: Tuned, active: ActiveCells, box: SlopeBox) -> Core:
    """The first recipe that has half of the best one's margin, or all the margin that is needed."""
    plant, tried = active.plant, list[tuple[float, Recipe, Law]]()
    saturating = np.min(active.scope.least_slopes(plant, Recipe().law(tuned.trial))) < 1
    points = [one.point for one in tuned.trial.problem.plants]
    for recipe in recipes(tuned.trial, active.prover.partition.count == 1):
        law = recipe.law(tuned.trial)
        bar = min((gain for gain, _, _ in tried), default=np.inf)
        tried.append(
            (active.gain_at(law, box, points, max(bar, 1)) if saturating else 0, recipe, law)
        )
        if tried[-1][0] < COMFORTABLE:
            break
    least = min(gain for gain, _, _ in tried)
    _, recipe, law = next(one for one in tried if one[0] <= max(least, (1 + least) / 2))
    active.find(law, box)
    return Core(tuned, recipe, law, active.excess(law, box))


def provable_core(search: Search, scope: Scope) -> tuple[Core, ActiveCells]:
    """The best tuning that passes as it is, unless a much better one can be moved until it does.

    If none passes, the result is the nearest to a proof that was found, and may still fail.
    """
    plant, partition = search.plant, search.partition
    box, failed = SlopeBox.around_pi(len(plant.inputs), NARROWEST), list[Core]()
    active = ActiveCells(plant, partition, scope)
    for tuned in search.preferred():
        core = with_antiwindup(tuned, active, box)
        # A region that only just fits would leave the residual no room.
        if core.excess <= NEAR * (not scope.anchored) and active.confirm(core.law, box):
            break
        failed.append(core._replace(excess=active.excess(core.law, box)))
    else:
        if not failed:
            raise NotCertified(
                "no linear controller was found that is stable on every plant in the range"
            )
        core = _nearest_to_proof(search, failed, active, box)
        if scope.anchored and core.excess >= UNPROVED + 0.4:
            raise NotCertified("no controller was found that contracts over the box of states")
        return _evolve_until_proved(search, core, active, box, 8)[:2]
    better = [one for one in failed if one.tuned.merit < core.tuned.merit - WORTH_PURSUING]
    if better and not search.hurry:
        start, other = min(better, key=lambda one: one.excess), ActiveCells(plant, partition, scope)
        other.find(start.law, box)
        other.confirm(start.law, box)
        moved, other, proved = _evolve_until_proved(search, start, other, box, 3)
        if proved and moved.tuned.merit < core.tuned.merit:
            return moved, other
    return core, active


def _evolve_until_proved(
    search: Search, core: Core, active: ActiveCells, box: SlopeBox, attempts: int
) -> tuple[Core, ActiveCells, bool]:
    """Evolve a core until it passes on every cell, then while it improves; and if it passes."""
    generations = HURRIED_GENERATIONS if search.hurry or costly(search.plant) else GENERATIONS
    attempts = (2 if search.hurry else attempts) // (1 + costly(search.plant))
    spread, partition, passed = WIDE, search.partition, None
    for attempt in range(attempts):
        active, before = reshaped(active, core.law, box, 0.7 if core.excess > 0.2 else 0.87), core
        core = _evolved(core, active, partition, box, generations, spread, attempt)
        if core.excess <= NEAR and active.confirm(core.law, box):
            core = core._replace(tuned=robustified(core.tuned, partition, retune=False))
            if core.tuned.merit < UNSTABLE:
                passed = core, active, True
            if before.excess <= NEAR and core.tuned.merit > before.tuned.merit - 0.02:
                break
        elif core.excess > NEAR and core.excess > before.excess - 0.005 and attempt > 4:
            break
        spread = WIDE if core.excess > 0.1 else NARROW
    return passed or (core, active, False)


def _nearest_to_proof(
    search: Search, failed: list[Core], active: ActiveCells, box: SlopeBox
) -> Core:
    """The best start that is provable, or else whatever is nearest to a proof."""

    def nearer(best: Core, tuned: Tuned) -> Core:
        law = (recipe := next(recipes(tuned.trial, True))).law(tuned.trial)
        return min(
            best, Core(tuned, recipe, law, active.excess(law, box)), key=lambda one: one.rank
        )

    best = min(failed, key=lambda core: core.excess)
    if best.excess < NEAR or not (starts := search.gentle_starts(active.scope.anchored)):
        return best
    # The further down the list, the more of it is skipped.
    for index in np.unique(
        np.geomspace(1, len(starts) + 0.5, 8 if search.hurry else 24).astype(int)
    ):
        if (best := nearer(best, starts[index - 1])).excess <= 0:
            break
    # The starts are simple, and a derivative can make room for far more gain.
    for tuned in () if active.scope.anchored or search.hurry else search.turned_down():
        if tuned.merit >= UNSTABLE or (best.excess <= 0 and tuned.merit > best.tuned.merit):
            break
        best = nearer(best, tuned)
    active.find(best.law, box)
    return best._replace(excess=active.excess(best.law, box))


def _evolved(
    start: Core,
    active: ActiveCells,
    partition: Partition,
    box: SlopeBox,
    generations: int,
    spread: float,
    attempt: int,
) -> Core:
    """CMA-ES on merit + PENALTY max(excess, 0). The last unknown is log(`Recipe.tracking`)."""
    problem = start.tuned.trial.problem.around(start.tuned.trial.bandwidth)
    if (tuned := Tuned.of(problem, start.tuned.structure)).merit >= UNSTABLE:
        return start
    best = start._replace(tuned=tuned, excess=active.excess(start.law, box))
    coordinates = Coordinates(tuned, partition)
    if attempt % 3 < 2:
        coordinates.use_knobs()
    strategy = CMA(
        np.zeros(len(coordinates.basis.T) + 1), spread, seed=attempt, population_size=POPULATION
    )
    for _ in range(generations):
        points = [strategy.ask() for _ in range(POPULATION)]
        candidates = [coordinates.tuned(point[:-1]) for point in points]
        tried: list[tuple[float, Core]] = []
        scores = np.array([candidate.merit for candidate in candidates])
        for index in np.argsort(scores):
            # Only the better half moves the search, and a penalty cannot lift one into it.
            others = np.array([score for score, _ in tried])
            if scores[index] >= UNSTABLE or (others < scores[index]).sum() >= POPULATION // 2:
                scores[index] += UNSTABLE
                continue
            tracking = start.recipe.tracking * np.exp(np.clip(points[index][-1], -3, 3))
            law = (recipe := start.recipe._replace(tracking=tracking)).law(candidates[index].trial)
            core = Core(candidates[index], recipe, law, active.excess(law, box, quick=True))
            scores[index] += PENALTY * max(core.excess, 0)
            tried.append((scores[index], core))
        strategy.tell(list(zip(points, scores.tolist(), strict=True)))
        if tried:
            # A full verdict on the leader also moves the multipliers along with the search.
            leader = min(tried, key=lambda pair: pair[0])[1]
            leader = leader._replace(excess=active.excess(leader.law, box))
            best = min(best, leader, *(core for _, core in tried), key=lambda core: core.rank)
    return best
