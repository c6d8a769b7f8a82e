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


def descend(
    parameters: PyTree, moments: Moments, gradient: PyTree, rate: Array | float, max_norm: float
) -> tuple[PyTree, Moments, Array]:
    """One step, and whether it was skipped: a gradient that is not finite changes nothing."""
    flat, unravel = ravel_pytree(parameters)
    slope = ravel_pytree(gradient)[0]
    norm = jnp.sqrt(jnp.sum(slope * slope))
    direction, after = _ADAM.update(slope / jnp.maximum(norm / max_norm, 1.0), moments)
    finite = jnp.isfinite(norm)
    flat, moments = jax.tree.map(
        lambda new, old: jnp.where(finite, new, old),
        (flat - rate * direction, after),
        (flat, moments),
    )
    return unravel(flat), moments, ~finite
