"""A ring buffer of transitions, as plain arrays."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyhand.errors import InputError
from steadyhand.learning.environment import Transition

MAX_BYTES = 16 * 2**30


class Replay(NamedTuple):
    rows: Transition  # each leaf (capacity, ...)
    position: Array  # where the next transition goes
    size: Array


def empty(example: Transition, capacity: int) -> Replay:
    """A buffer for transitions shaped like `example`, which has no batch axis."""
    size = capacity * sum(leaf.nbytes for leaf in jax.tree.leaves(example))
    if size > MAX_BYTES:
        raise InputError(
            f"A replay buffer of {capacity:,} transitions needs {size / 2**30:.0f} GiB; "
            f"the limit is {MAX_BYTES // 2**30} GiB. Lower buffer_size."
        )
    rows = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), example)
    return Replay(rows, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))


@jax.jit(donate_argnames="replay")
def add(replay: Replay, batch: Transition, keep: Array | None = None) -> Replay:
    """Append the finite transitions that `keep` marks. `replay` is reused in place."""
    capacity = len(replay.rows.reward)
    if len(batch.reward) > capacity:
        raise InputError(f"{len(batch.reward)} transitions do not fit a buffer of {capacity}.")
    keep = batch.finite() if keep is None else batch.finite() & keep
    rank = jnp.cumsum(keep, dtype=jnp.int32)
    slots = jnp.where(keep, (replay.position + rank - 1) % capacity, capacity)
    rows = jax.tree.map(
        lambda old, new: old.at[slots].set(new.astype(old.dtype), mode="drop"), replay.rows, batch
    )
    added = rank[-1]
    return Replay(
        rows, (replay.position + added) % capacity, jnp.minimum(replay.size + added, capacity)
    )


def sample(replay: Replay, key: Array, count: int) -> Transition:
    """Uniform, with replacement."""
    slots = jax.random.randint(key, (count,), 0, replay.size)
    return jax.tree.map(lambda leaf: leaf.at[slots].get(mode="promise_in_bounds"), replay.rows)
