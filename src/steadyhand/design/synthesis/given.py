"""The user's own PI, made ready for a proof. This needs no simulation, and so no JAX."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Scope
from steadyhand.design.analysis.active_cells import ActiveCells
from steadyhand.design.analysis.blocks import with_controller
from steadyhand.design.analysis.box import NARROWEST
from steadyhand.design.analysis.region import reshaped
from steadyhand.design.synthesis.found import Found
from steadyhand.design.synthesis.gains import gains_of, law_of, pi_tuning
from steadyhand.simulation.task import Task


def given_pi(task: Task, partition: Partition, scope: Scope) -> Found:
    """Only its anti-windup is chosen."""
    plant = task.plant
    assert plant.pi is not None
    first = pi_tuning(plant, plant.pi.kp, plant.pi.ki)
    law = law_of(plant, gains_of(plant, first))
    active = ActiveCells(plant, with_controller(partition, law), scope)
    active.prover.budget = 64
    box = SlopeBox.around_pi(len(plant.inputs), NARROWEST)
    active.find(law, box)
    best = (np.inf, first, law)
    clipped = not scope.anchored and plant.limited.any()
    for tracking in (2.0, 6.0, 1.0, 0.4, 20.0) if clipped else ():
        for conditioning in (0.0, 1.0, 0.5) if len(plant.inputs) > 1 else (0.0,):
            tuning = first._replace(tracking=tracking, conditioning=conditioning)
            trial = law_of(plant, gains_of(plant, tuning))
            if best[0] > 0.9 and (gain := active.gain(trial, box)) < best[0] - 0.003:
                best = (gain, tuning, trial)
    return Found(task, best[1], best[2], reshaped(active, best[2], box))
