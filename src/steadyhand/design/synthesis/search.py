"""The cheapest PI that can be proved, for a plant of moderate size."""

from __future__ import annotations

import dataclasses

import numpy as np

from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Global, Regional, Scope
from steadyhand.design.analysis.active_cells import UNPROVED, ActiveCells
from steadyhand.design.analysis.blocks import with_controller
from steadyhand.design.analysis.region import LEAST_REFERENCES, reshaped
from steadyhand.design.stride import LONGEST
from steadyhand.design.synthesis.found import Found
from steadyhand.design.synthesis.horizon import WINDOWS, still_moving, with_segment
from steadyhand.design.synthesis.transforms import starting_tunings
from steadyhand.design.synthesis.trials import Trials
from steadyhand.design.synthesis.tuning import Tuned, best_start, rank_starts, refine, within_blocks
from steadyhand.errors import NotCertified
from steadyhand.simulation.task import Task

RESERVE = 0.05  # a tuned PI stays provable with its gains this far off, so that a box fits round it
GENERATIONS, HURRIED_GENERATIONS = 20, 4
WIDE, NARROW = 0.4, 0.2  # the spread of a search from a rough start, and from a good one


def tuned_pi(task: Task, partition: Partition, scope: Scope, hurry: bool = False) -> Found:
    generations = HURRIED_GENERATIONS if hurry else GENERATIONS
    if isinstance(scope, Regional):
        return _tuned_in_region(task, partition, scope, generations)
    best, active = _start(task, partition, Global(), _ranked(task, partition, gentle=False))
    return _polished(task, best, active, generations // 2, (generations, WIDE))


def tuned_like(task: Task, partition: Partition, like: Found) -> Found:
    """From the result for a similar plant, with a global proof."""
    task = dataclasses.replace(task, segment=like.task.segment)
    ranked, _ = rank_starts(task, [within_blocks(task.plant, partition, like.tuning)])
    return _polished(task, *_start(task, partition, Global(), ranked), GENERATIONS // 6)


def _tuned_in_region(task: Task, partition: Partition, scope: Regional, generations: int) -> Found:
    """The region comes before the cost: its sides and the gains move in turn until it fits."""
    best, active = _start(task, partition, scope, _ranked(task, partition, gentle=True))
    if best.excess >= UNPROVED + 0.4:
        raise NotCertified("no controller was found that contracts over the box of states")
    box = SlopeBox.around_pi(len(task.plant.inputs), RESERVE)
    for _ in range(max(generations // 5, 1)):
        active = reshaped(active, best.law, box)
        before = active.excess(best.law, box)
        share = np.clip(np.exp(-before), 3 * LEAST_REFERENCES, 1)
        task = dataclasses.replace(task, reference_radius=scope.reference * share)
        if before <= 0:
            break
        trials = Trials(with_segment(task, best.law), best.law)
        best = refine(best, trials, active, box, generations // 2, WIDE)
        if best.excess > before - 0.03:
            break
    return _polished(task, best, active, generations // 2)


def _ranked(task: Task, partition: Partition, gentle: bool) -> list[Tuned]:
    """The starts for the shortest window in which the cheapest of them settles.

    A reference that kicks the command uses up a region: if `gentle`, it enters by the integral.
    """
    plant = task.plant
    for window in WINDOWS:
        starts = starting_tunings(plant, window, window // LONGEST)
        if gentle:
            starts = [s._replace(feedforward=-s.ky @ s.steady * plant.integrate) for s in starts]
        ranked, error = rank_starts(
            dataclasses.replace(task, segment=task.segment or window),
            [within_blocks(plant, partition, start) for start in starts],
            window // LONGEST,
        )
        if task.segment or not still_moving(error):
            break
    return ranked


def _start(
    task: Task, partition: Partition, scope: Scope, ranked: list[Tuned]
) -> tuple[Tuned, ActiveCells]:
    plant = task.plant
    active = ActiveCells(plant, with_controller(partition, ranked[0].law), scope)
    return best_start(ranked, active, SlopeBox.around_pi(len(plant.inputs), RESERVE)), active


def _polished(
    task: Task,
    best: Tuned,
    active: ActiveCells,
    generations: int,
    first: tuple[int, float] | None = None,
) -> Found:
    """Refine until every cell passes. The `first` round may have its own generations and spread."""
    task, inputs = with_segment(task, best.law), len(task.plant.inputs)
    trials, box = Trials(task, best.law), SlopeBox.around_pi(inputs, RESERVE)
    later = generations, NARROW
    for attempt, effort in enumerate([first or later] + [later] * 6):
        best = refine(best, trials, active, box, *effort)
        # A loop that overflows its region still contracts, and the proof narrows its references.
        if best.excess > (0 if not active.scope.anchored else UNPROVED):
            if attempt > 1 or best.excess % UNPROVED > 0.5:
                break
            box = SlopeBox.around_pi(inputs, RESERVE / 5 ** (attempt + 1))
        elif active.confirm(best.law, box):
            break
    return Found(task, best.tuning, best.law, active)
