"""A loop that is slow beside its period, simulated several periods at a step.

Training then costs what it would at a longer period. The proof, the final choice of the controller
and every reported figure are still of the loop that really runs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array, kron
from scipy.sparse.linalg import LinearOperator, eigs, matrix_power, splu

from steadyhand.controller.build import layout_of, rate_limit
from steadyhand.controller.law import Law, Linear
from steadyhand.controller.residual import Residual
from steadyhand.plants.analysis import per_unit_time
from steadyhand.plants.plant import Plant
from steadyhand.simulation.task import Task

WIDEST_ANGLE = 0.5  # that a step may span at the loop's crossover: the hold then lags by 14 degrees
# The network feeds back its own last command, so what it learns at long steps overshoots at the
# real period. With 10 steps in a response, the guard scaled some learned parts back to 15%.
TRAINING_STEPS = 600  # in an episode, at the least ...
RESPONSE_STEPS = 50  # ... and in the core's response
MOST_EXACT = 32  # inputs, for which every eigenvalue of the loop is computed


def training_decimation(task: Task, law: Law) -> int:
    wanted = min(task.horizon / TRAINING_STEPS, task.response / RESPONSE_STEPS)
    return decimation_for(task, law, int(wanted))


def decimation_for(task: Task, law: Law, wanted: int) -> int:
    """The periods in a step: up to `wanted`, and too few to upset this controller."""
    if wanted <= 1 or law.chain is not None:  # funnels hold for their own period alone
        return 1
    found, gain = 1, _loop_gain(task.plant, law)
    for longer in np.unique(np.geomspace(2, wanted, 24).round().astype(int)).tolist():
        if gain(WIDEST_ANGLE / longer) > 1:
            break
        found = longer
    return found


def _loop_gain(plant: Plant, law: Law) -> Callable[[float], float]:
    """The spectral radius of the loop that is broken at the inputs, by the angle in a period.

    For an input v it solves (z - 1) [s; x] = [A w; dt (A x + B v)] and u = (P + H) w together.
    """
    linear, at, m = law.linear, layout_of(law), len(plant.inputs)
    a, b, c = map(csr_array, per_unit_time(plant))
    both = csr_array(np.vstack([linear.dynamics, linear.proportional + linear.integral]))
    n, taps = len(linear.bias), both[:, at.commands]
    ages = np.arange(1, 1 + taps.shape[1] // m)[:, None]
    moving = np.repeat([True, False, True], [n, m, a.shape[0]])

    def gain(angle: float) -> float:
        step = 1j * angle  # z - 1, nearly
        predicted = taps @ kron(csr_array(np.exp(-step * ages)), eye_array(m))
        controller = [both[:, at.state], predicted, both[:, at.measurement] @ c]
        right = block_array([controller, [None, None, plant.dt * a]])
        solve = splu((diags_array(np.where(moving, step, 1)) - right).tocsc()).solve

        def loop(v: np.ndarray) -> np.ndarray:
            rest = np.zeros((n + m, *v.shape[1:]), complex)
            return solve(np.concatenate([rest, plant.dt * (b @ v)]))[n : n + m]

        if m <= MOST_EXACT:
            return abs(np.linalg.eigvals(loop(np.eye(m)))).max()
        operator, first = LinearOperator((m, m), loop, dtype=complex), np.cos(np.arange(m) ** 2)
        return abs(eigs(operator, 1, v0=first, tol=0.02, return_eigenvectors=False)[0])

    return gain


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
    n, (dynamics, proportional, integral, antiwindup) = len(linear.bias), map(csr_array, linear[:4])
    a, gains = dynamics[:, :n], (proportional + integral)[:, :n]
    total, sum_of_totals = _sums(a, periods)
    unwinding = _sums(a - antiwindup @ gains, periods)[0]
    drift = proportional[:, :n] @ sum_of_totals @ dynamics / periods
    return linear._replace(
        dynamics=(total @ dynamics).toarray(),
        proportional=(proportional + drift).toarray(),
        antiwindup=(unwinding @ antiwindup).toarray(),
    )


def _with_folded_taps(linear: Linear, first: int, periods: int) -> Linear:
    """The gain on each past command is shared between the two steps nearest to its age."""
    n, m = linear.bias.shape
    ages = np.maximum(np.arange(1, 1 + (linear.dynamics.shape[1] - first) // m) / periods, 1)
    steps = np.arange(1, 1 + np.ceil(ages[-1]))
    fold = kron(csr_array(np.maximum(1 - abs(ages[:, None] - steps), 0)), eye_array(m))

    def folded(matrix: np.ndarray, start: int) -> np.ndarray:
        return np.hstack([matrix[:, :start], matrix[:, start:] @ fold])

    gains = {key: folded(getattr(linear, key), first) for key in Linear._fields[:3]}
    return linear._replace(**gains, reset=folded(linear.reset, first - n))


def _sums(a: csr_array, count: int) -> tuple[csr_array, csr_array]:
    """S(count) and the sum of S(k) below it, where S(k) is the sum of (I + A)^j for j < k."""
    one = eye_array(n := a.shape[0])
    chain = block_array([[one + a, one, None], [None, one, one], [None, None, one]], format="csr")
    power = matrix_power(chain, count)
    return power[:n, n : 2 * n], power[:n, 2 * n :]
