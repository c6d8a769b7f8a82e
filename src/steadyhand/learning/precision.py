"""Learning and simulation are in float32, also in a program that has turned JAX's x64 on."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def single_precision() -> Iterator[None]:
    """A context or a decorator. It holds in this thread only."""
    with jax.enable_x64(False):
        yield
