"""What PPO makes of a rollout: each step's advantage, and the order in which it is learned."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array


def generalised_advantages(td_error: Array, decay: Array, keep: Array) -> Array:
    """A[t] = td_error[t] + decay[t] A[t + 1], on arrays of shape (steps, environments).

    td_error[t] = r[t] + gamma V[t + 1] - V[t]. The decay is gamma lambda, or 0 at an episode's end.
    A step that is not kept gets NaN, so it cannot be used by mistake, and passes nothing back.
    """

    def back(later: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        td_error, decay, keep = now
        advantage = jnp.where(keep, td_error + decay * later, 0.0)
        return advantage, jnp.where(keep, advantage, jnp.nan)

    last = jnp.zeros_like(td_error[0])
    return jax.lax.scan(back, last, (td_error, decay, keep), reverse=True)[1]


def minibatches(key: Array, keep: Array, size: int, epochs: int) -> Array:
    """Row numbers (minibatches of every epoch, size), of kept rows only.

    Each run of consecutive rows is dealt round the minibatches from a random start: a stratified
    shuffle that needs no sort. Some rows are repeated to fill the place of those left out.
    """
    size = min(size, len(keep))
    count = -(-len(keep) // size)
    starts = jax.random.randint(key, (epochs, 1, size + 1), 0, count * size)
    dealt = count * jnp.arange(size) + (jnp.arange(count)[:, None] + starts[..., 1:]) % count
    rows = (dealt + starts[..., :1]) % jnp.maximum(keep.sum(), 1)
    return jnp.flatnonzero(keep, size=len(keep))[rows].reshape(-1, size)
