"""Adam on one flat vector: a few kernels a step, however many arrays the parameters have."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from steadyhand.learning.networks import PyTree

Moments = PyTree
_ADAM = optax.scale_by_adam()


def init_moments(parameters: PyTree) -> Moments:
    return _ADAM.init(ravel_pytree(parameters)[0])


def adam_step(
    parameters: PyTree, moments: Moments, gradient: PyTree, rate: Array | float, max_norm: float
) -> tuple[PyTree, Moments, Array]:
    """One step, and whether it was skipped: a gradient that is not finite moves no parameter."""
    slope, unravel = ravel_pytree(gradient)
    norm = jnp.sqrt(jnp.dot(slope, slope, precision="highest"))
    finite = jnp.isfinite(norm)
    slope = jnp.where(finite, slope * jnp.minimum(max_norm / norm, 1.0), 0.0)
    direction, moments = _ADAM.update(slope, moments)
    step = unravel(jnp.where(finite, rate, 0.0) * direction)
    return jax.tree.map(jnp.subtract, parameters, step), moments, ~finite
