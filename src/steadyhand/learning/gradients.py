"""Learning by gradients through a differentiable simulator, for any weights and any loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

LEARNING_RATE = 1e-2
LEAST_SHARE = 0.02  # of the learning rate, from the end of its decay on


class GradientState(NamedTuple):
    weights: Any
    moments: Any
    updates: jax.Array


_DIRECTION = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


def start(weights: Any) -> GradientState:
    return GradientState(weights, _DIRECTION.init(weights), jnp.zeros((), jnp.int32))


@eqx.filter_jit
def descend(
    loss: Callable[[Any, Any], jax.Array], state: GradientState, batches: Any, decay_updates: Any
) -> tuple[GradientState, dict[str, jax.Array]]:
    """One update for each of the stacked `batches`. A gradient that is not finite is skipped.

    Adam's rate at update k is LEARNING_RATE (e + (1 - e) (1 + cos(pi min(k / K, 1))) / 2), with
    e = LEAST_SHARE and K = `decay_updates`.
    """

    def update(old: GradientState, batch: Any) -> tuple[GradientState, Any]:
        with jax.default_matmul_precision("highest"):
            value, gradient = jax.value_and_grad(loss)(old.weights, batch)
        direction, moments = _DIRECTION.update(gradient, old.moments)
        cosine = (1 + jnp.cos(jnp.pi * jnp.minimum(old.updates / decay_updates, 1))) / 2
        rate = LEARNING_RATE * (LEAST_SHARE + (1 - LEAST_SHARE) * cosine)
        weights = jax.tree.map(lambda w, d: w - rate * d, old.weights, direction)
        finite = jnp.isfinite(optax.tree.norm(gradient) + value)
        weights, moments = optax.tree.where(finite, (weights, moments), (old.weights, old.moments))
        return GradientState(weights, moments, old.updates + 1), (value, finite)

    state, (values, finite) = jax.lax.scan(update, state, batches)
    return state, {"loss": values.mean(where=finite), "skipped": (~finite).sum()}
