"""HIRO's off-policy correction (Nachum, Gu, Lee and Levine, 2018).

An old subgoal no longer causes what it once did, because the low level has changed. It is replaced
by the candidate under which today's low level comes closest to the stored actions.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array

from steadyhand.arm.control.levels import network
from steadyhand.arm.training.exploration import Tracked
from steadyhand.controller.network import Layers

DRAWS = 8
SPREAD = 0.5  # of the subgoal's reach


def relabel(tracker: Layers, goal: Array, tracked: Tracked, key: Array) -> Array:
    """For a batch of subgoals (b, g), each in the unit ball, the ones to learn from."""
    count, size = goal.shape
    # The target stays fixed as the arm moves, so the relative goal falls by the distance moved.
    moved = tracked.inputs[:, :1, :size] - tracked.inputs[..., :size]
    achieved = moved[:, -1:]
    draws = achieved + SPREAD / size**0.5 * jax.random.normal(key, (count, DRAWS, size))
    candidates = jnp.concatenate([goal[:, None], achieved, draws], axis=1)
    candidates /= jnp.maximum(jnp.linalg.norm(candidates, axis=-1, keepdims=True), 1)
    # The first layer is linear in the candidate, so the steps' part of it is found once for all.
    (weight, bias), *later = tracker
    steps = tracked.inputs[:, :-1].at[..., :size].set(-moved[:, :-1]) @ weight + bias
    hidden = jax.nn.relu((candidates @ weight[:size])[:, :, None] + steps[:, None])
    # As one flat batch, XLA runs the later layers several times faster.
    commands = network(jnp, tuple(later), hidden.reshape(-1, len(bias)))
    taken = tracked.commands.reshape(count, 1, -1)
    error = ((commands.reshape(count, DRAWS + 2, -1) - taken) ** 2).sum(axis=2)
    return candidates[jnp.arange(count), error.argmin(axis=1)]
