"""How long a set-point must be held for a loop to settle, found by looking ever further."""

from __future__ import annotations

import dataclasses
import warnings

import numpy as np

from steadyhand.controller.law import Law
from steadyhand.design.stride import LONGEST, stride_for
from steadyhand.design.synthesis.trials import Trials
from steadyhand.simulation.task import Task

SHORTEST = 32
WINDOWS = tuple(LONGEST * 4**power for power in range(6))  # in periods
MOST_STEPS = 16 * LONGEST  # of a simulation in one window, for a loop that allows no long stride
SETTLED = 0.05  # of the error at the start


def with_segment(task: Task, law: Law) -> Task:
    """Unless the task says otherwise, hold a set-point twice as long as this PI takes to settle."""
    if task.segment:
        return task
    for window in WINDOWS:
        longer = dataclasses.replace(task, segment=window)
        if window > MOST_STEPS * stride_for(longer, law.linear):
            break
        task, error = longer, Trials(longer, law)([law.linear]).error[0]
        if not still_moving(error):
            floor = error[-len(error) // 10 :].mean()
            unsettled = np.flatnonzero(error - floor > SETTLED * (error[0] - floor)).max(initial=0)
            segment = np.clip(2 * unsettled * window // len(error), SHORTEST, window)
            return dataclasses.replace(task, segment=int(segment))
    warnings.warn(
        f"the loop has not settled after {task.segment:,} periods "
        f"({task.segment * task.plant.dt:g} {task.plant.time_unit}), so tuning and training see "
        "only the start of a response. The proof is not affected. A longer dt would help",
        stacklevel=2,
    )
    return task


def still_moving(error: np.ndarray) -> bool:
    """Whether a longer window would show more of a step response, given its mean error."""
    _, second, third, last = (part.mean() for part in np.array_split(error, 4))
    if last > 10 * error[0]:  # it diverges, or the reference took no step
        return False
    before, fall = second - third, third - last
    # A tail that keeps this ratio from quarter to quarter has fall^2 / (before - fall) to go.
    creeping = fall > 1e-4 * error[0] and fall**2 > SETTLED * error[0] * (before - fall)
    return abs(fall) > 0.02 * abs(error[0] - last) or (creeping and last > SETTLED * error[0])
