"""The figures of each episode, without keeping its history, and one controller's over another's."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.law import Array, Core, Law
from steadyhand.simulation.cost import StepCost, first_span, widened
from steadyhand.simulation.episodes import NEGLIGIBLE, Episodes
from steadyhand.simulation.simulator import LoopState, Simulator, begin, close
from steadyhand.simulation.task import Task


class Scores(NamedTuple):
    cost: Array  # the integral of the weighted error
    objective: Array  # that of `StepCost`, which by default is the same
    overshoot: Array  # at its peak, over the size of the move
    travel: Array  # of all commands, each weighted
    late_error: Array  # the largest error in the last tenth of the episode
    final_error: Array
    peak: Array  # (episodes, measurements): the farthest from the operating point
    command_travel: Array  # (episodes, inputs): the command's total travel
    outside: Array  # steps on which the measurement was outside what the certificate assumes

    @property
    def mean_cost(self) -> float:
        return float(self.cost.mean(dtype=float))

    def failed(self, task: Task) -> np.ndarray:
        return ~(self.late_error <= task.failure_error)


class Ratios(NamedTuple):
    """Each episode's figures over a baseline's on that episode."""

    cost: np.ndarray
    travel: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, mine: Scores, theirs: Scores) -> Ratios:
        return cls(
            np.nan_to_num(
                mine.objective / theirs.objective.astype(float), nan=np.inf, posinf=np.inf
            ),
            np.nan_to_num(mine.travel / theirs.travel.astype(float), nan=np.inf, posinf=np.inf),
        )


class Scorer:
    """`law` gives the commands' scales, which weigh their travel."""

    def __init__(self, task: Task, law: Law) -> None:
        self.task, self.simulator, self.cost = task, Simulator.of(task), StepCost.of(task, law)

    def __call__(self, law: Law, episodes: Episodes, kind: str | None = None) -> Scores:
        task, covered = self.task, self.task.measurement_range
        steps, ends = np.array(task.length(kind)), (covered.low, covered.high)
        scores = Scores(
            *map(np.asarray, _score(self.simulator, self.cost, law, episodes, steps, ends))
        )
        cost, travel = negligible(task, np.asarray(episodes.size))
        return scores._replace(objective=scores.objective + cost, travel=scores.travel + travel)


def negligible(task: Task, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What is added to each episode's objective and travel, so that neither is ever zero."""
    return NEGLIGIBLE * size * task.response * task.plant.dt, NEGLIGIBLE * size


def in_shapes_of(learned: Law, core: Law) -> Law:
    """`core`, with a silent residual. It runs slower, but needs no compilation of its own."""
    silent = learned.residual and learned.residual._replace(cap=0 * learned.residual.cap)
    return with_core_of(core, learned)._replace(linear=core.linear, residual=silent)


def with_core_of(linear: Law, law: Law) -> Law:
    """`law` with each of its pieces set to the linear core's."""
    pieces = zip(linear.core, law.core, strict=True)
    return law._replace(core=Core(*(plain + np.zeros_like(own) for plain, own in pieces)))


@eqx.filter_jit
def _score(
    simulator: Simulator,
    cost: StepCost,
    law: Law,
    episodes: Episodes,
    steps: Array,
    covered: tuple[Array, Array],
) -> Scores:
    def advance(
        k: Array, carry: tuple[LoopState, Array, Scores]
    ) -> tuple[LoopState, Array, Scores]:
        before, span, so_far = carry
        loop, sample = close(simulator, law, episodes, before, k)
        span = widened(span, sample.reference)
        terms = cost(simulator, episodes, sample, span, before[1].command)
        inside = ((covered[0] <= sample.output) & (sample.output <= covered[1])).all(axis=-1)
        scores = Scores(
            so_far.cost + sample.error * simulator.dt,
            so_far.objective + terms.cost * simulator.dt,
            jnp.maximum(so_far.overshoot, terms.overshoot),
            so_far.travel + terms.travel,
            jnp.where(10 * k >= 9 * steps, jnp.maximum(so_far.late_error, sample.error), 0),
            sample.error,
            jnp.maximum(so_far.peak, abs(sample.output - simulator.y_point)),
            so_far.command_travel + abs(sample.command - before[1].command),
            so_far.outside + ~inside,
        )
        return loop, span, scores

    with jax.default_matmul_precision("highest"):
        now, memory = loop = begin(simulator, law, episodes)
        span = first_span(simulator, simulator.sense(episodes, now, 0).output)
        zero = jnp.zeros(len(episodes.state))
        blank = Scores._make([*[zero] * 6, 0 * memory.measurement, 0 * memory.command, zero])
        return jax.lax.fori_loop(0, steps, advance, (loop, span, blank))[2]
