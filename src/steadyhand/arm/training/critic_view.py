"""What a six-axis planner's critic learns from: the truth, and the task's symmetry.

The critic is not saved, so it may see what a robot cannot. Its inputs are the planner's and then
these, and all are vectors of three in the frame of the robot's base.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyhand.arm.admittance.planner import MOST_INPUT, softened, turn_between
from steadyhand.arm.admittance.rollout import ContactRollout
from steadyhand.arm.training.exploration import planner_actor
from steadyhand.controller.network import Layers
from steadyhand.learning.environment import Transition

FINE = 10.0  # the true goal is also seen this many times as large


def critic_inputs(rollout: ContactRollout) -> np.ndarray:
    """The planner's inputs, the way to the true goal, and the force sensor's bias."""
    tip, goal, detail = rollout.tip(), rollout.goal(true=True), rollout.view.detail
    offset = (goal - tip)[:, :3] / detail
    turn = turn_between(tip, goal) * rollout.gains.lever / detail
    bias = rollout.batch.bias @ rollout.base / (rollout.task.draws.force_bias or 1)
    return np.hstack([rollout.observe(), softened(np.hstack([offset, FINE * offset, turn, bias]))])


def actor(layers: Layers, inputs: Array) -> Array:
    """The planner, on its own share of the critic's inputs."""
    return planner_actor(layers, inputs[..., : layers[0][0].shape[0]])


def turned(axis: Array, batch: Transition, key: Array) -> Transition:
    """Each transition, turned about `axis` by a random angle, by Rodrigues' formula."""
    angle = jax.random.uniform(key, (len(batch.reward), 1), maxval=2 * jnp.pi)
    along, across = jnp.outer(axis, axis), jnp.cross(axis, jnp.eye(3))

    def turn(rows: Array) -> Array:
        vectors = rows.reshape(-1, 3)
        kept, crossed = ((vectors @ matrix).reshape(rows.shape) for matrix in (along, across))
        return kept + jnp.cos(angle) * (rows - kept) + jnp.sin(angle) * crossed

    def turn_softened(rows: Array) -> Array:
        plain = turn(rows * jax.lax.rsqrt(jnp.maximum(1 - (rows / MOST_INPUT) ** 2, 1e-6)))
        return plain * jax.lax.rsqrt(1 + (plain / MOST_INPUT) ** 2)

    return batch._replace(
        observation=turn_softened(batch.observation),
        action=turn(batch.action),
        next_observation=turn_softened(batch.next_observation),
    )
