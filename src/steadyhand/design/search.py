"""Finding a provable PI for a plant of moderate size: the user's own, or a tuned one."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.proof import Partition, Region, SlopeBox
from steadyhand.controller.law import Law
from steadyhand.design.blocks import with_controller
from steadyhand.design.box import NARROWEST
from steadyhand.design.gains import Tuning, gains_of, law_of, pi_tuning
from steadyhand.design.region import LEAST_REFERENCES, reshaped
from steadyhand.design.witnesses import UNPROVED, Witnesses
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant
from steadyhand.tasks.task import Task

RESERVE = 0.05  # a tuned PI stays provable with its gains this far off, so that a box fits round it
GENERATIONS = 20


class Found(NamedTuple):
    task: Task
    tuning: Tuning
    law: Law
    witnesses: Witnesses


def given_pi(task: Task, partition: Partition, region: Region | None) -> Found:
    """The plant's own PI. Only its anti-windup is chosen."""
    plant = task.plant
    assert plant.pi is not None
    first = pi_tuning(plant, plant.pi.kp, plant.pi.ki)
    law = law_of(plant, gains_of(plant, first))
    witnesses = Witnesses(plant, with_controller(partition, law), region)
    witnesses.prover.budget = 64
    box = SlopeBox.around_pi(len(plant.inputs), NARROWEST)
    witnesses.find(law, box)
    best = (np.inf, first, law)
    clipped = region is None and plant.limited.any()
    for tracking in (2.0, 6.0, 1.0, 0.4, 20.0) if clipped else ():
        for conditioning in (0.0, 1.0, 0.5) if len(plant.inputs) > 1 else (0.0,):
            tuning = first._replace(tracking=tracking, conditioning=conditioning)
            trial = law_of(plant, gains_of(plant, tuning))
            if best[0] > 0.9 and (gain := witnesses.gain(trial, box)) < best[0] - 0.003:
                best = (gain, tuning, trial)
    return Found(task, best[1], best[2], reshaped(witnesses, best[2], box))


def tuned_pi(
    task: Task,
    partition: Partition,
    region: Region | None,
    generations: int = GENERATIONS,
    like: Found | None = None,
) -> Found:
    """The cheapest PI found that can be proved. `like` is the result for a similar plant."""
    from steadyhand.design import tuning as tuner  # JAX is slow to import, and judging needs none
    from steadyhand.design.transforms import starting_tunings
    from steadyhand.design.trials import LONGEST, Trials, with_segment

    plant = task.plant
    task = dataclasses.replace(task, segment=like.task.segment) if like else task
    starts = [like.tuning] if like else _starts(plant, region, starting_tunings(plant, LONGEST))
    trials = Trials(task)
    ranked = tuner.rank_starts(
        plant, trials, [tuner.within_blocks(plant, partition, s) for s in starts]
    )
    witnesses = Witnesses(plant, with_controller(partition, ranked[0].law), region)
    box = SlopeBox.around_pi(len(plant.inputs), RESERVE)
    best = tuner.best_start(ranked, witnesses, box)
    if region is not None:
        if best.excess >= UNPROVED + 0.4:
            raise NotCertified("no controller was found that contracts over the box of states")
        # The region comes before the cost: its sides and the gains move in turn until it fits.
        for _ in range(max(generations // 5, 1)):
            witnesses = reshaped(witnesses, best.law, box)
            before = witnesses.excess(best.law, box)
            share = np.clip(np.exp(-before), 3 * LEAST_REFERENCES, 1)
            task = dataclasses.replace(task, reference_radius=region.reference * share)
            if before <= 0:
                break
            best = tuner.refine(
                best, Trials(with_segment(task, best.law)), witnesses, box, generations // 2
            )
            if best.excess > before - 0.03:
                break
    task = with_segment(task, best.law)
    trials = Trials(task)
    for attempt in range(7):
        fresh = not (attempt or like or region)
        count = generations if fresh else generations // (6 if like else 2)
        best = tuner.refine(best, trials, witnesses, box, count, 0.4 if fresh else 0.2)
        if best.excess > (0 if region is None else UNPROVED):
            if attempt > 1 or best.excess % UNPROVED > 0.5:
                break
            box = SlopeBox.around_pi(len(plant.inputs), RESERVE / 5 ** (attempt + 1))
        elif witnesses.confirm(best.law, box):
            break
    return Found(task, best.tuning, best.law, witnesses)


def _starts(plant: Plant, region: Region | None, starts: list[Tuning]) -> list[Tuning]:
    if region is None:
        return starts
    # A reference that kicks the command uses up a region, so it starts through the integral alone.
    return [s._replace(feedforward=-s.ky @ s.steady * plant.integrate) for s in starts]
