"""A loop that is slow beside its period, simulated several periods at a step.

Training then costs what it would at a longer period. The proof, the final choice of the controller
and every reported figure are still of the loop that really runs.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from steadyhand.controller.build import layout_of, rate_limit
from steadyhand.controller.law import Law, Linear
from steadyhand.controller.residual import Residual
from steadyhand.plants.analysis import per_unit_time
from steadyhand.simulation.task import Task

WIDEST_ANGLE = 0.5  # that a step may span at the loop's crossover: the hold then lags by 14 degrees
# The network feeds back its own last command, so what it learns at long steps overshoots at the
# real period. With 10 steps in a response, the guard scaled some learned parts back to 15%.
TRAINING_STEPS = 600  # in an episode, at the least ...
RESPONSE_STEPS = 50  # ... and in the core's response


def training_decimation(task: Task, law: Law) -> int:
    wanted = min(task.horizon / TRAINING_STEPS, task.response / RESPONSE_STEPS)
    return decimation_for(task, law, int(wanted))


def decimation_for(task: Task, law: Law, wanted: int) -> int:
    """The periods in a step: up to `wanted`, and too few to upset this controller."""
    plant, linear, at, found = task.plant, law.linear, layout_of(law), 1
    if wanted <= 1 or law.chain is not None:  # funnels hold for their own period alone
        return 1
    (n, m), (a, b, c) = linear.bias.shape, per_unit_time(plant)
    gains = linear.proportional + linear.integral
    for longer in np.unique(np.geomspace(2, wanted, 24).round().astype(int)).tolist():
        step = 1j * WIDEST_ANGLE / longer  # z - 1, nearly
        states = np.linalg.solve(step * np.eye(n) - linear.dynamics[:, :n], linear.dynamics)
        whole = gains[:, :n] @ states + gains
        taps = whole[:, at.commands].reshape(m, -1, m)
        predicted = (taps * np.exp(-step * np.arange(1, 1 + taps.shape[1]))[:, None]).sum(axis=1)
        feedback = np.linalg.solve(np.eye(m) - predicted, whole[:, at.measurement])
        loop = feedback @ c @ np.linalg.solve(step / plant.dt * np.eye(len(a)) - a, b)
        if abs(np.linalg.eigvals(loop)).max() > 1:
            break
        found = longer
    return found


def decimated(task: Task, law: Law, periods: int) -> tuple[Task, Law]:
    """The same task and controller, for a simulation that takes this many periods at a step."""
    if periods == 1:
        return task, law
    plant, residual = task.plant, law.residual
    if isinstance(residual, Residual):
        residual = residual._replace(
            to_integral=residual.to_integral * periods,
            fade=residual.fade**periods,
            keep=residual.keep**periods,
        )
    linear = _with_folded_taps(_held(law.linear, periods), layout_of(law).commands.start, periods)
    limiter = rate_limit(plant.rate_limit * plant.dt * periods, plant.u_max - plant.u_min)
    return (
        dataclasses.replace(task, decimation=periods),
        law._replace(linear=linear, rate_limit=limiter, residual=residual),
    )


def _held(linear: Linear, periods: int) -> Linear:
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


def _with_folded_taps(linear: Linear, first: int, periods: int) -> Linear:
    """The gain on each past command is shared between the two steps nearest to its age."""
    n, m = linear.bias.shape
    ages = np.maximum(np.arange(1, 1 + (linear.dynamics.shape[1] - first) // m) / periods, 1)
    steps = np.arange(1, 1 + np.ceil(ages[-1]))
    fold = np.kron(np.maximum(1 - abs(ages[:, None] - steps), 0), np.eye(m))

    def folded(matrix: np.ndarray, start: int) -> np.ndarray:
        return np.hstack([matrix[:, :start], matrix[:, start:] @ fold])

    gains = {key: folded(getattr(linear, key), first) for key in Linear._fields[:3]}
    return linear._replace(**gains, reset=folded(linear.reset, first - n))


def _sums(a: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """S(count) and the sum of S(k) below it, where S(k) is the sum of (I + A)^j for j < k."""
    one, zero = np.eye(len(a)), 0 * a
    chain = np.block([[one + a, one, zero], [zero, one, one], [zero, zero, one]])
    _, total, sum_of_totals = np.split(np.linalg.matrix_power(chain, count)[: len(a)], 3, axis=1)
    return total, sum_of_totals
