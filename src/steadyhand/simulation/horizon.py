"""How long the core takes to settle and how far its signals go, found by looking ever further."""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.build import sparse
from steadyhand.controller.law import Array, Law
from steadyhand.simulation.decimation import decimated, decimation_for
from steadyhand.simulation.episodes import Draws, Episodes
from steadyhand.simulation.simulator import LoopState, Simulator, begin, close
from steadyhand.simulation.task import Task

SHORTEST, POINTS = 32, 1000
WINDOWS = tuple(POINTS * 4**power for power in range(6))  # in periods
MOST_STEPS = 16 * POINTS  # of a simulation in one window, for a loop that allows little decimation
SETTLED = 0.05  # of the error at the start
EPISODES, STREAM = 32, 1


class StepResponse(NamedTuple):
    """Means over episodes of the first set-point."""

    error: Array  # at up to POINTS even times
    output: Array  # the largest distance of each from the operating point
    command: Array


def timed(task: Task, law: Law) -> tuple[Task, StepResponse]:
    """Unless the task says otherwise, a set-point is held for twice the core's settling time."""
    for window in (task.segment,) if task.segment else WINDOWS:
        periods = decimation_for(task, law, math.ceil(window / POINTS))
        if window > MOST_STEPS * periods and not task.segment:
            break
        looked = dataclasses.replace(task, segment=window)
        found = _step_response(*decimated(looked, law, periods))
        if settled := not still_moving(found.error):
            break
    error, each = found.error, looked.segment / len(found.error)
    excess = error - error[-len(error) // 10 :].mean()
    if settled and not task.segment:
        unsettled = np.flatnonzero(excess > SETTLED * excess[0]).max(initial=0)
        segment = int(np.clip(2 * unsettled * each, SHORTEST, looked.segment))
        segment *= 1 if law.chain is None else 2  # in funnels, a longer move takes longer
        looked = dataclasses.replace(looked, segment=segment)
    elif not task.segment:
        warnings.warn(
            f"the loop has not settled after {looked.segment:,} periods "
            f"({looked.segment * task.plant.dt:g} {task.plant.time_unit}), so training sees only "
            "the start of a response. The proof is not affected. A longer dt would help",
            stacklevel=2,
        )
    response = each * excess.clip(min=0).sum() / excess[0] if excess[0] > 0 else np.inf
    response = float(np.clip(response, 2, looked.segment / 3))
    return dataclasses.replace(looked, response=response), found


def _step_response(task: Task, law: Law) -> StepResponse:
    steps, episodes = task.segment // task.decimation, task.episodes(Draws(0, STREAM, 0, EPISODES))
    every = math.ceil(steps / POINTS)
    found = _run(Simulator.of(task), sparse(law), episodes, np.array(steps), np.array(every))
    error, *peaks = (np.nan_to_num(np.array(x, float), nan=1e30, posinf=1e30) for x in found)
    return StepResponse(error[: steps // every], *peaks)


@eqx.filter_jit
def _run(
    simulator: Simulator, law: Law, episodes: Episodes, steps: Array, every: Array
) -> StepResponse:
    def advance(k: Array, carry: tuple[LoopState, StepResponse]) -> tuple[LoopState, StepResponse]:
        loop, sample = close(simulator, law, episodes, carry[0], k)
        error, output, command = carry[1]
        return loop, StepResponse(
            error.at[k // every].set(sample.error.mean(), mode="drop"),
            jnp.maximum(output, abs(sample.output - simulator.y_point)),
            jnp.maximum(command, abs(sample.command - simulator.u_point)),
        )

    with jax.default_matmul_precision("highest"):
        loop = begin(simulator, law, episodes)
        zeros = StepResponse(jnp.zeros(POINTS), 0 * loop[1].measurement, 0 * loop[1].command)
        error, output, command = jax.lax.fori_loop(0, steps, advance, (loop, zeros))[1]
        return StepResponse(error, output.mean(0), command.mean(0))


def still_moving(error: np.ndarray) -> bool:
    """Whether a longer window would show more of a step response, given its mean error."""
    _, second, third, last = (part.mean() for part in np.array_split(error, 4))
    if last > 10 * error[0]:  # it diverges, or the reference took no step
        return False
    before, fall = second - third, third - last
    # A tail that keeps this ratio from quarter to quarter has fall^2 / (before - fall) to go.
    creeping = fall > 1e-4 * error[0] and fall**2 > SETTLED * error[0] * (before - fall)
    return abs(fall) > 0.02 * abs(error[0] - last) or (creeping and last > SETTLED * error[0])
