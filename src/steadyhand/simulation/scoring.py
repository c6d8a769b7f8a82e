"""The figures of each episode, without keeping its history."""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.law import Array, Law
from steadyhand.simulation.simulator import Simulator, begin, close
from steadyhand.simulation.task import Episodes, Kind, Task


class Scores(NamedTuple):
    cost: Array  # the integral of the weighted error
    late_error: Array  # its largest value in the last tenth of the episode
    final_error: Array
    peak: Array  # (episodes, measurements): the farthest from the operating point
    command_travel: Array  # (episodes, inputs): the command's total travel
    outside: Array  # steps on which the measurement was outside what the certificate assumes

    @property
    def mean_cost(self) -> float:
        return float(self.cost.mean(dtype=float))

    def failed(self, task: Task) -> np.ndarray:
        return ~(self.late_error <= task.failure_error)


def score(task: Task, simulator: Simulator, law: Law, episodes: Episodes, kind: Kind) -> Scores:
    covered, steps = task.measurement_range, np.array(task.length(kind))
    scores = _score(simulator, law, episodes, steps, (covered.low, covered.high))
    return Scores(*map(np.asarray, scores))


@eqx.filter_jit
def _score(
    simulator: Simulator, law: Law, episodes: Episodes, steps: Array, covered: tuple[Array, Array]
) -> Scores:
    def advance(k: Any, carry: Any) -> Any:
        before, so_far = carry
        loop, sample = close(simulator, law, episodes, before, k)
        inside = ((covered[0] <= sample.output) & (sample.output <= covered[1])).all(axis=-1)
        return loop, Scores(
            so_far.cost + sample.error * simulator.dt,
            jnp.where(10 * k >= 9 * steps, jnp.maximum(so_far.late_error, sample.error), 0),
            sample.error,
            jnp.maximum(so_far.peak, abs(sample.output - simulator.y_point)),
            so_far.command_travel + abs(sample.command - before[1].command),
            so_far.outside + ~inside,
        )

    with jax.default_matmul_precision("highest"):
        loop = begin(simulator, law, episodes)
        zero, memory = jnp.zeros(len(episodes.state)), loop[1]
        blank = Scores(zero, zero, zero, 0 * memory.measurement, 0 * memory.command, zero)
        return jax.lax.fori_loop(0, steps, advance, (loop, blank))[1]
