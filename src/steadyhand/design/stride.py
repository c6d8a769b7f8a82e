"""A loop that is slow beside its period, simulated several periods at a step.

Tuning and training then cost what they would at a longer period. The proof, the choice of the
checkpoint and every reported figure are still of the loop that really runs.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from steadyhand.controller.build import rate_limit
from steadyhand.controller.law import Law, Linear
from steadyhand.design.result import Design
from steadyhand.plants.analysis import per_unit_time
from steadyhand.simulation.task import Task

LONGEST = 1000  # the steps for which a simulation holds a set-point, unless the loop forbids it
WIDEST_ANGLE = 0.7  # that a step may span at the loop's crossover: the hold then lags by 20 degrees


def for_training(start: Design) -> Design:
    """What a learner should simulate. Its weights then serve `start` as they are."""
    task, law = strided(start.task, start.law, stride_for(start.task, start.law.linear))
    return dataclasses.replace(start, task=task, law=law)


def stride_for(task: Task, linear: Linear) -> int:
    """The periods in a step: enough to shorten the task, and too few to upset this controller."""
    plant, n, stride = task.plant, len(linear.bias), 1
    wanted, (_, m, p) = math.ceil(task.segment / LONGEST), plant.model.shape
    gains = linear.proportional + linear.integral
    if wanted <= 1 or linear.dynamics[:, -m:].any() or gains[:, -m:].any():
        return 1  # a predictor counts its past commands in periods
    a, b, c = per_unit_time(plant)
    for longer in np.unique(np.geomspace(2, wanted, 24).round().astype(int)).tolist():
        step = 1j * WIDEST_ANGLE / longer  # z - 1, nearly
        states = np.linalg.solve(step * np.eye(n) - linear.dynamics[:, :n], linear.dynamics[:, n:])
        feedback = (gains[:, :n] @ states + gains[:, n:])[:, :p]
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
    plant, linear = task.plant, decimated_linear(law.linear, stride)
    limiter = rate_limit(plant.rate_limit * plant.dt * stride, plant.u_max - plant.u_min)
    return (
        dataclasses.replace(task, segment=task.segment // stride, stride=stride),
        law._replace(linear=linear, rate_limit=limiter, residual=residual),
    )


def decimated_linear(linear: Linear, periods: int) -> Linear:
    """With its signals held, s moves by sum_k (I + A)^k A w, and z is its mean over the periods.

    At a limit, u - v decays through A - W (P + H) in place of A.
    """
    n = len(linear.bias)
    a, gains = linear.dynamics[:, :n], (linear.proportional + linear.integral)[:, :n]
    total, sum_of_totals = _sums(a, periods)
    unwinding = _sums(a - linear.antiwindup @ gains, periods)[0]
    drift = linear.proportional[:, :n] @ sum_of_totals @ linear.dynamics / periods
    return linear._replace(
        dynamics=total @ linear.dynamics,
        proportional=linear.proportional + drift,
        antiwindup=unwinding @ linear.antiwindup,
    )


def _sums(a: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """S(count) and the sum of S(k) below it, where S(k) is the sum of (I + A)^j for j < k."""
    one, zero = np.eye(len(a)), 0 * a
    chain = np.block([[one + a, one, zero], [zero, one, one], [zero, zero, one]])
    _, total, sum_of_totals = np.split(np.linalg.matrix_power(chain, count)[: len(a)], 3, axis=1)
    return total, sum_of_totals
