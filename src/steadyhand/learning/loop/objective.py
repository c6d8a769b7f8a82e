"""What every learner minimises on a loop: the error, plus overshoot and the command's moves."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.law import Array, Law
from steadyhand.simulation.simulator import Sample, Simulator, simulate
from steadyhand.simulation.task import CostWeights, Draws, Episodes, Task

# An eighth of a batch runs the core alone and an eighth meets only the load, so that the core
# stays good at the two jobs in which the residual never helps.
CORE_WEIGHT, LOAD_WEIGHT = 0.25, 0.25


class Batch(NamedTuple):
    episodes: Episodes
    residual_gain: Array  # (episodes, inputs)


def step_cost(
    simulator: Simulator,
    penalties: CostWeights,
    law: Law,
    sample: Sample,
    origin: Array,
    before: Array,
) -> Array:
    """|W (r - y)| + overshoot |W o|^2 + command_move c |(u - before) / command_scale|^2.

    W holds the error's weights, and c is a typical weighted output. o is how far y lies outside the
    span from `origin`, where it set out, to r.
    """
    output = sample.output[..., simulator.tracked]
    low, high = jnp.minimum(origin, sample.reference), jnp.maximum(origin, sample.reference)
    excursion = (output - jnp.clip(output, low, high)) * simulator.error_weights
    move = (sample.command - before) / law.frame.command_scale
    typical = law.frame.measurement_scale[simulator.tracked] * simulator.error_weights
    weight = penalties.command_move * typical.mean()
    return sample.error + penalties.overshoot * (excursion**2).sum(-1) + weight * (move**2).sum(-1)


def origin_at(simulator: Simulator, episodes: Episodes, first_output: Array, k: Any) -> Array:
    return jnp.where(
        k < episodes.switch, first_output[..., simulator.tracked], episodes.references[:, 0]
    )


def batches(task: Task, seed: int, first: int, count: int, size: int) -> Batch:
    """Batches number `first` and on, stacked."""
    aside, m = max(size // 8, 1), len(task.plant.inputs)
    steps, load = (
        task.episodes(Draws(seed, stream, first * each, count * each), kind)  # type: ignore[arg-type]
        for stream, each, kind in ((2, size - aside, "training"), (3, aside, "load"))
    )
    episodes = jax.tree.map(
        lambda *parts: np.concatenate([x.reshape(count, -1, *x.shape[1:]) for x in parts], axis=1),
        steps,
        load,
    )
    spread = task.gain_spread
    gain = np.exp(Draws(seed, 4, first, count).uniform(-spread, spread, size, m))
    gain[:, -2 * aside :] = 0
    return Batch(episodes, gain)


def batch_loss(
    simulator: Simulator, penalties: CostWeights, law: Law, batch: Batch, steps: int
) -> Array:
    """log J(whole) + CORE_WEIGHT log J(core alone) + LOAD_WEIGHT log J(load alone).

    Each J is a mean over its share of the batch. The logarithms take the plant's units out.
    """
    episodes, aside = batch.episodes, max(len(batch.residual_gain) // 8, 1)
    if law.residual is not None:
        law = law._replace(
            residual=law.residual._replace(cap=law.residual.cap * batch.residual_gain)
        )
    sample = simulate(simulator, law, episodes, steps)
    origin = origin_at(simulator, episodes, sample.output[0], jnp.arange(steps)[:, None, None])
    before = jnp.concatenate([sample.command[:1], sample.command[:-1]])
    costs = step_cost(simulator, penalties, law, sample, origin, before).sum(axis=0)
    whole, core = costs[: -2 * aside].mean(), costs[-2 * aside : -aside].mean()
    load = sample.error[:, -aside:].sum(axis=0).mean() + 1e-4 * jax.lax.stop_gradient(whole)
    return jnp.log(whole) + CORE_WEIGHT * jnp.log(core) + LOAD_WEIGHT * jnp.log(load)
