"""Trying many controllers at once on a task's own simulator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.law import Law, Linear
from steadyhand.design.stride import LONGEST, decimated_linear, stride_for, strided
from steadyhand.plants.models import is_large
from steadyhand.simulation.simulator import Simulator, begin, close
from steadyhand.simulation.task import Draws, Episodes, Task

POPULATION = 16
EPISODES = 32
_STREAM = 1


class Outcome(NamedTuple):
    """Means over the episodes, with a first axis of controllers."""

    cost: np.ndarray
    error: np.ndarray  # at up to LONGEST even times while the first set-point is held
    output: np.ndarray  # the largest distance of each from the operating point
    command: np.ndarray


class Trials:
    """Controllers that differ from `law` in their gains. By default the stride suits that law."""

    def __init__(self, task: Task, law: Law, stride: int | None = None) -> None:
        self.task, self.stride = task, stride or stride_for(task, law.linear)
        self._simulated, self._law = strided(task, law, self.stride)
        self._simulator = Simulator.of(self._simulated)
        self._episodes = self._simulated.episodes(Draws(0, _STREAM, 0, EPISODES), "training")

    def __call__(self, population: Sequence[Linear]) -> Outcome:
        # One batch size compiles once, but padding a large plant's batch costs more than that.
        size = 1 if is_large(self.task.plant.model) else POPULATION
        padded = [decimated_linear(gains, self.stride) for gains in population]
        padded += padded[-1:] * (-len(padded) % size)
        segment, steps = self._simulated.segment, np.array(self._simulated.length("training"))
        every, outcomes = math.ceil(segment / LONGEST), []
        for first in range(0, len(padded), size):
            stacked = Linear(*map(np.array, zip(*padded[first : first + size], strict=True)))
            outcomes.append(
                _run(self._simulator, self._law, stacked, self._episodes, steps, np.array(every))
            )
        joined = (np.concatenate(part)[: len(population)] for part in zip(*outcomes, strict=True))
        outcome = Outcome(
            *(np.nan_to_num(part.astype(float), nan=1e30, posinf=1e30) for part in joined)
        )
        return outcome._replace(error=outcome.error[:, : segment // every])


@eqx.filter_jit
def _run(
    simulator: Simulator, law: Law, gains: Linear, episodes: Episodes, steps: Any, every: Any
) -> Any:
    def one(own: Linear) -> Any:
        trial = law._replace(linear=own)

        def advance(k: Any, carry: Any) -> Any:
            loop, (total, curve, output, command) = carry
            loop, sample = close(simulator, trial, episodes, loop, k)
            return loop, (
                total + sample.error,
                curve.at[k // every].set(sample.error.mean(), mode="drop"),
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
