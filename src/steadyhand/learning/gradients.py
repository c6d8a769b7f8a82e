"""Learning by gradients through a differentiable simulator, for any weights, loss and constraints.

A network's inputs here are one signal at several rates, so they are nearly parallel, and Adam alone
is slow. It therefore runs in the eigenbasis of each matrix's gradients (SOAP: Vyas et al., 2024).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

LEARNING_RATE = 1.2e-2
LEAST_SHARE = 0.02  # of the learning rate, from the end of its decay on
WARM_UP = 20  # updates
MOMENTUM, AVERAGING = 0.9, 0.98
DUAL_GAIN, LARGEST_MULTIPLIER = 1.5, 0.25  # the first is the sum of its rate over all updates


class Moments(NamedTuple):
    """Of one array of weights, as a matrix with gradient G."""

    mean: jax.Array
    square: jax.Array  # of G in the bases
    covariances: tuple[jax.Array, ...]  # G G' and G' G
    bases: tuple[jax.Array, ...]  # their eigenvectors, followed by one QR step in each update


class GradientState(NamedTuple):
    weights: Any
    moments: list[Moments]
    multipliers: jax.Array
    updates: jax.Array


def start(weights: Any, constraints: int) -> GradientState:
    def blank(array: jax.Array) -> Moments:
        sides = tuple(map(jnp.eye, array.shape)) if array.ndim == 2 else ()
        return Moments(0 * array, 0 * array, tuple(1e-12 * side for side in sides), sides)

    moments = list(map(blank, jax.tree.leaves(weights)))
    return GradientState(weights, moments, jnp.zeros(constraints), jnp.zeros((), jnp.int32))


@eqx.filter_jit
def descend(
    loss: Callable[[Any, Any], tuple[jax.Array, jax.Array]],
    state: GradientState,
    batches: Any,
    decay_updates: Any,
    scale: Callable[[Any], Any] = lambda weights: weights,
) -> tuple[GradientState, dict[str, jax.Array]]:
    """One update for each of the stacked `batches`. A gradient that is not finite is skipped.

    `loss` gives a value, and constraints that should be negative on average. Their multipliers
    rise while they are not. The rate falls along a cosine until `decay_updates`. It descends in
    the coordinates v of weights = `scale`(v), which must be linear and symmetric.
    """

    def update(old: GradientState, batch: Any) -> tuple[GradientState, Any]:
        def lagrangian(weights: Any) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            value, excess = loss(weights, batch)
            return value + (old.multipliers * excess).sum(), (value, excess)

        gradient, (value, excess) = jax.grad(lagrangian, has_aux=True)(old.weights)
        gradient = scale(gradient)
        norm, count = optax.tree.norm(gradient), old.updates + 1
        cosine = (1 + jnp.cos(jnp.pi * jnp.minimum(old.updates / decay_updates, 1))) / 2
        rate = LEARNING_RATE * (LEAST_SHARE + (1 - LEAST_SHARE) * cosine)
        rate *= jnp.minimum(count / WARM_UP, 1)
        leaves, structure = jax.tree.flatten(gradient)
        steps = [
            _direction(moments, leaf / jnp.maximum(norm, 1), count)
            for moments, leaf in zip(old.moments, leaves, strict=True)
        ]
        moves = scale(jax.tree.unflatten(structure, [-rate * direction for direction, _ in steps]))
        multipliers = (old.multipliers + DUAL_GAIN / decay_updates * excess.clip(-3, 3)).clip(
            0, LARGEST_MULTIPLIER
        )
        new = optax.apply_updates(old.weights, moves), [after for _, after in steps], multipliers
        finite = jnp.isfinite(norm + value + excess.sum())
        return GradientState._make([*optax.tree.where(finite, new, old[:3]), count]), (
            value,
            finite,
        )

    with jax.default_matmul_precision("highest"):
        state, (values, finite) = jax.lax.scan(update, state, batches)
    return state, {"loss": values.mean(where=finite), "skipped": (~finite).sum()}


def _direction(old: Moments, gradient: jax.Array, count: jax.Array) -> tuple[jax.Array, Moments]:
    covariances, bases = old.covariances, old.bases
    if bases:
        products = gradient @ gradient.T, gradient.T @ gradient
        covariances = optax.incremental_update(products, covariances, 1 - AVERAGING)
        bases = tuple(jnp.linalg.qr(c @ q)[0] for c, q in zip(covariances, bases, strict=True))

    def turned(matrix: jax.Array) -> jax.Array:
        return bases[0].T @ matrix @ bases[1] if bases else matrix

    mean = MOMENTUM * old.mean + (1 - MOMENTUM) * gradient
    square = AVERAGING * old.square + (1 - AVERAGING) * turned(gradient) ** 2
    step = turned(mean) / (1 - MOMENTUM**count) / (jnp.sqrt(square / (1 - AVERAGING**count)) + 1e-8)
    step = step.clip(-1, 1)  # the bases can turn quicker than `square` follows
    return bases[0] @ step @ bases[1].T if bases else step, Moments(
        mean, square, covariances, bases
    )
