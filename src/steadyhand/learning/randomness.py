"""Random numbers as a function of a saved key and a counter, so any step can be replayed.

Philox compiles to one small kernel. JAX's default generator is a loop on the CPU, which costs
more than a small network's whole update.
"""

from __future__ import annotations

from enum import IntEnum

import jax
from jax import Array


class Stream(IntEnum):
    INIT = 0
    ACT = 1
    UPDATE = 2
    ENVIRONMENT = 3


def fast_key(key: Array) -> Array:
    """A Philox key from a raw (2,) uint32 key, or from any typed key of that size."""
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="philox4x32")


def streams(key: Array) -> Array:
    """One raw key for each `Stream`, to keep in a learner's state."""
    return jax.random.key_data(jax.random.split(fast_key(key), len(Stream)))


def key_at(keys: Array, stream: Stream, counter: int | Array) -> Array:
    return jax.random.fold_in(fast_key(keys[stream.value]), counter)
