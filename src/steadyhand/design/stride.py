"""A loop that is slow beside its period, simulated several periods at a step.

Tuning and training then cost what they would at a longer period. The proof, the choice of the
checkpoint and every reported figure are still of the loop that really runs.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from steadyhand.controller.build import rate_limit
from steadyhand.controller.law import Gains, Law
from steadyhand.design.result import Design
from steadyhand.design.synthesis.gains import FASTEST_TRACKING
from steadyhand.plants.analysis import per_unit_time
from steadyhand.simulation.task import Task

LONGEST = 1000  # the steps for which a simulation holds a set-point, unless the loop forbids it
WIDEST_ANGLE = 0.7  # that a step may span at the loop's crossover: the hold then lags by 20 degrees


def for_training(start: Design) -> Design:
    """What a learner should simulate. Its weights then serve `start` as they are."""
    task, law = strided(start.task, start.law, stride_for(start.task, start.law.gains))
    return dataclasses.replace(start, task=task, law=law)


def stride_for(task: Task, gains: Gains) -> int:
    """The periods in a step: enough to shorten the task, and too few to upset this controller."""
    wanted = math.ceil(task.segment / LONGEST)
    if wanted <= 1:
        return 1
    plant, stride = task.plant, 1
    a, b, c = per_unit_time(plant)
    for longer in np.unique(np.geomspace(2, wanted, 24).round().astype(int)).tolist():
        step = 1j * WIDEST_ANGLE / longer  # z - 1, nearly
        feedback = (
            gains.measurement
            + gains.derivative * (step / (step + gains.filter_rate)) @ gains.filter_input
            + gains.integral @ gains.integration @ np.eye(len(c))[plant.tracked] / step
        )
        loop = feedback @ c @ np.linalg.solve(step / plant.dt * np.eye(len(a)) - a, b)
        if abs(np.linalg.eigvals(loop)).max() > 1:
            break
        stride = longer
    return stride


def strided(task: Task, law: Law, stride: int) -> tuple[Task, Law]:
    """The same task and controller, for a simulation that takes `stride` periods at a step."""
    if stride == 1:
        return task, law
    residual = law.residual and law.residual._replace(
        to_integral=law.residual.to_integral * stride,
        fade=law.residual.fade**stride,
        rest_steps=np.array(task.segment // stride - 1.0),
    )
    plant, gains = task.plant, strided_gains(law.gains, stride)
    limiter = rate_limit(plant.rate_limit * plant.dt * stride, plant.u_max - plant.u_min)
    return (
        dataclasses.replace(task, segment=task.segment // stride, stride=stride),
        law._replace(gains=gains, rate_limit=limiter, residual=residual),
    )


def strided_gains(gains: Gains, stride: int) -> Gains:
    """A lag or an anti-windup that would be done within a step stays as fast as it may be."""
    lagging = np.minimum(stride, 1 / gains.filter_rate)
    tracking = abs(gains.antiwindup @ gains.integral).diagonal()
    unwinding = np.clip(FASTEST_TRACKING / (tracking + 1e-300), 1, stride)
    return gains._replace(
        derivative=gains.derivative * (lagging / stride),
        filter_rate=gains.filter_rate * lagging,
        integration=gains.integration * stride,
        antiwindup=gains.antiwindup * unwinding[:, None],
    )
