"""Holding a tuning to its requirements on every plant of the range, not only on those tried."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.proof import Partition
from steadyhand.design.analysis.margins import Assessment, at_shares
from steadyhand.design.synthesis.antiwindup import Recipe
from steadyhand.design.synthesis.optimise import Tuned, optimise
from steadyhand.design.synthesis.problem import Problem, costly
from steadyhand.design.synthesis.trial import UNSTABLE

ROUNDS = 5
AGREEMENT = 0.003  # between the peaks on the plants tried and those on all, in their logarithm


def robustified(tuned: Tuned, partition: Partition, retune: bool = True) -> Tuned:
    """Add the hardest plants to those that the tuning must hold, until none is harder."""
    plant = tuned.trial.problem.plant
    for attempt in range(ROUNDS - 2 * costly(plant)):
        problem, trial = tuned.trial.problem, tuned.trial
        assessment = Assessment(plant, Recipe().law(trial))
        assessment.search(assessment.unit)
        peaks, wanted = assessment.peaks(assessment.unit), problem.requirements
        over = np.append(
            peaks.sensitivity / wanted.tuned_sensitivity, peaks.ripple / wanted.tuned_ripple
        )
        allowed = np.append(
            trial.excess[: -len(peaks.ripple)].max(), trial.excess[-len(peaks.ripple) :]
        )
        if (np.log(over + 1e-300) <= allowed.clip(0) + AGREEMENT).all():
            break
        # With no new plant to blame, the grid missed the peak.
        step = problem.step * (1 if attempt < 2 else 0.7)
        for toward in (1.0, 0.85, 0.7, 0.5):  # a plant that is unstable is reached by degrees
            shares = (0.5 + toward * (row - 0.5) for row in assessment.hardest(assessment.unit, 2))
            plants = {one.point.tobytes(): one for one in problem.plants}
            plants |= {(one := at_shares(plant, row)).point.tobytes(): one for row in shares}
            step *= 1 if len(plants) > len(problem.plants) else 0.6
            wider = Problem(
                plant, wanted, [*plants.values()], problem.costed, trial.bandwidth, step
            )
            if (start := Tuned.of(wider, tuned.structure)).merit < UNSTABLE:
                break
        else:
            return start
        tuned = optimise(start, partition, 2 * retune)
        if not retune:
            break
    return tuned
