"""Plain multilayer perceptrons, and the one form in which the learners take an actor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from steadyhand.controller.network import forward

PyTree = Any
Layers = tuple[tuple[Array, Array], ...]
# (parameters, observations (batch, o)) -> actions (batch, a). Every leaf of `parameters` is
# trained. Bind frozen arrays with `jax.tree_util.Partial`, so that they are not compiled in.
Actor = Callable[[PyTree, Array], Array]


def init_layers(key: Array, sizes: Sequence[int], last_gain: float = 1.0) -> Layers:
    """Weights (in, out) of variance 1 / in, the last scaled by `last_gain`, and zero biases."""
    shapes = list(pairwise(sizes))
    draws = jax.random.normal(key, (sum(n * m for n, m in shapes),))
    layers = []
    for index, (n, m) in enumerate(shapes):
        gain = last_gain if index == len(shapes) - 1 else 1.0
        weight, draws = draws[: n * m].reshape(n, m), draws[n * m :]
        layers.append((weight * (gain / n**0.5), jnp.zeros(m)))
    return tuple(layers)


def tanh_network(layers: Layers, inputs: Array) -> Array:
    return _network(jnp.tanh, layers, inputs)


def relu_network(layers: Layers, inputs: Array) -> Array:
    return _network(jax.nn.relu, layers, inputs)


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that can be an argument of a compiled function, with any arrays it holds."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function


def _network(activation: Callable[[Array], Array], layers: Layers, inputs: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return forward(activation, layers, jnp.asarray(inputs))
