"""Trying many controllers at once on a task's own simulator."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.law import Gains, Law
from steadyhand.design.blocks import is_large
from steadyhand.tasks.simulator import Simulator, begin, close
from steadyhand.tasks.task import Draws, Episodes, Task

POPULATION = 16
EPISODES = 32
SHORTEST, LONGEST = 32, 1000  # the steps for which a set-point may be held
_STREAM = 1


class Outcome(NamedTuple):
    """Means over the episodes, with a first axis of controllers."""

    cost: np.ndarray
    error: np.ndarray  # at each of the first LONGEST steps
    output: np.ndarray  # the largest distance of each from the operating point
    command: np.ndarray


class Trials:
    def __init__(self, task: Task) -> None:
        self.task = task if task.segment else dataclasses.replace(task, segment=LONGEST)
        self.simulator = Simulator.of(task)
        self.episodes = self.task.episodes(Draws(0, _STREAM, 0, EPISODES), "training")

    def __call__(self, law: Law, population: Sequence[Gains]) -> Outcome:
        # One batch size compiles once, but padding a large plant's batch costs more than that.
        size = 1 if is_large(self.task.plant) else POPULATION
        padded = [*population, *[population[-1]] * (-len(population) % size)]
        steps, outcomes = np.array(self.task.length("training")), []
        for first in range(0, len(padded), size):
            stacked = Gains(*map(np.array, zip(*padded[first : first + size], strict=True)))
            outcomes.append(_run(self.simulator, law, stacked, self.episodes, steps))
        joined = (np.concatenate(part)[: len(population)] for part in zip(*outcomes, strict=True))
        return Outcome(
            *(np.nan_to_num(part.astype(float), nan=1e30, posinf=1e30) for part in joined)
        )


def with_segment(task: Task, law: Law) -> Task:
    """Unless the task says otherwise, hold a set-point twice as long as this PI takes to settle."""
    if task.segment:
        return task
    error = Trials(task)(law, [law.gains]).error[0]
    floor = error[-len(error) // 10 :].mean()
    unsettled = np.flatnonzero(error - floor > 0.05 * (error[0] - floor)).max(initial=0)
    return dataclasses.replace(task, segment=int(np.clip(2 * unsettled, SHORTEST, LONGEST)))


@eqx.filter_jit
def _run(simulator: Simulator, law: Law, gains: Gains, episodes: Episodes, steps: Any) -> Any:
    def one(own: Gains) -> Any:
        trial = law._replace(gains=own)

        def advance(k: Any, carry: Any) -> Any:
            loop, (total, curve, output, command) = carry
            loop, sample = close(simulator, trial, episodes, loop, k)
            return loop, (
                total + sample.error,
                curve.at[k].set(sample.error.mean(), mode="drop"),
                jnp.maximum(output, abs(sample.output - simulator.y_point)),
                jnp.maximum(command, abs(sample.command - simulator.u_point)),
            )

        loop = begin(simulator, trial, episodes)
        zeros = (
            jnp.zeros(EPISODES),
            jnp.zeros(LONGEST),
            loop[1].measurement * 0,
            loop[1].command * 0,
        )
        total, curve, output, command = jax.lax.fori_loop(0, steps, advance, (loop, zeros))[1]
        return total.mean() * simulator.dt, curve, output.mean(0), command.mean(0)

    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(gains)
