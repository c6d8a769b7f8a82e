"""What a step costs. With W the error's weights and every term in the units of |W e|, it is

    |W (r - y)| + overshoot |W o| + effort |U (u - u0)|^2 / size + travel response |U (u - u_last)|

and the user's own function. o is how far y lies outside all that the reference has spanned so far,
u0 is the first command, and U maps a command's scale to that of the weighted error. Each term grows
in proportion to the move, so a small step is judged like a large one.
"""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.law import Array, Law
from steadyhand.errors import InputError
from steadyhand.simulation.episodes import Episodes
from steadyhand.simulation.simulator import Sample, Simulator
from steadyhand.simulation.task import CostFunction, Task


class Terms(NamedTuple):
    cost: Array
    overshoot: Array  # |W o| / size
    travel: Array  # |U (u - u_last)|, summed over the inputs


class StepCost(eqx.Module):
    weights: Array  # overshoot, effort, and travel times the response in steps
    command_weights: Array  # U
    own: CostFunction | None = eqx.field(static=True)

    @classmethod
    def of(cls, task: Task, law: Law) -> StepCost:
        cost, frame = task.plant.cost, law.frame
        typical = (frame.measurement_scale[frame.tracked] * task.error_weights).mean()
        weights = cost.overshoot, cost.effort, cost.travel * task.response / task.decimation
        return cls(np.array(weights), typical / frame.command_scale, task.cost)

    def __call__(
        self, simulator: Simulator, episodes: Episodes, sample: Sample, span: Array, last: Array
    ) -> Terms:
        """`span` is (2, ...): the least and the greatest of the first output and the references."""
        y, u = simulator.followed(sample.output), sample.command
        beyond = simulator.norm(jnp.maximum(span[0] - y, 0) + jnp.maximum(y - span[1], 0))
        effort = (((u - episodes.command) * self.command_weights) ** 2).sum(-1) / episodes.size
        travel = (abs(u - last) * self.command_weights).sum(-1)
        overshoot_weight, effort_weight, travel_weight = self.weights
        cost = sample.error + overshoot_weight * beyond + effort_weight * effort
        cost += travel_weight * travel
        if self.own is not None:
            own = jnp.vectorize(self.own, signature="(p),(t),(m),(m)->()")
            cost += own(sample.output, sample.reference, u, last)
        return Terms(cost, beyond / episodes.size, travel)


def widened(span: Array, reference: Array) -> Array:
    return jnp.stack([jnp.minimum(span[0], reference), jnp.maximum(span[1], reference)])


def first_span(simulator: Simulator, output: Array) -> Array:
    return jnp.stack([simulator.followed(output)] * 2)


def require_own_cost(task: Task) -> None:
    """Refuse a user's function that JAX cannot run or differentiate, before any design."""
    if task.cost is None:
        return
    y, u = task.plant.y_point, task.plant.u_point
    try:
        jax.eval_shape(jax.grad(task.cost, 2), y, y[task.plant.tracked], u, u)
    except Exception as error:  # it is the user's code, so anything can be wrong with it
        raise InputError(
            "cost must be a JAX function from (measurement, reference, command, last command) to "
            f"one number, but: {str(error).partition(chr(10))[0] or type(error).__name__}"
        ) from error
