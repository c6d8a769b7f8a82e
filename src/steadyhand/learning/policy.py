"""Trainable weights, and the law that they stand for. Any weights give slopes inside the box."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Array, Core, Law, Namespace

GROUPS, PIECES = 3, 3
HIDDEN = (32, 32)


class CoreWeights(NamedTuple):
    proportional: Array
    integral: Array
    offset: Array


class Weights(NamedTuple):
    core: CoreWeights
    feedforward: Array
    to_integral: Array  # (): the change in how much of the residual the integral keeps
    layers: tuple[tuple[Array, Array], ...]  # of the residual


class Policy(NamedTuple):
    """The frozen part: the PI, the box's four faces, and the unit of the feed-forward."""

    law: Law
    faces: Array
    feedforward_unit: Array
    # (inputs, inputs). The feed-forward and the residual are learned along these directions, so
    # that their weights need not cancel on an ill-conditioned plant. None is each input alone.
    directions: Array | None = None


def initial_core(faces: np.ndarray, rng: np.random.Generator) -> CoreWeights:
    """Slopes near the PI's, and a little apart, so that every piece is used somewhere."""
    low, high, shape = faces[::2], faces[1::2], (GROUPS, PIECES, faces.shape[1])
    at_pi = np.arctanh(np.clip(2 * (1 - low) / np.maximum(high - low, 1e-30) - 1, -0.95, 0.95))
    proportional, integral = (rng.normal(centre, 0.05, shape) for centre in at_pi)
    return CoreWeights(proportional, integral, np.zeros(shape))


def bounded_core(xp: Namespace, weights: CoreWeights, faces: Array, scale: Array) -> Core:
    """Each slope is low + (high - low) (1 + tanh w) / 2, between two of `SlopeBox.faces`.

    `scale` is a typical command. The offsets are shifted so that the core is 0 at 0.
    """

    def slopes(raw: Array, low: Array, high: Array) -> Array:
        return xp.clip(low + (high - low) * (1 + xp.tanh(raw)) / 2, low, high)

    # Bounded, so that no weight can drown the slopes in rounding.
    offset = xp.tanh(weights.offset) * scale * (faces[1] - faces[0] + faces[3] - faces[2]) / 2
    return Core(
        slopes(weights.proportional, faces[0], faces[1]),
        slopes(weights.integral, faces[2], faces[3]),
        offset - offset.max(axis=1).min(axis=0),
    )


def initial_weights(policy: Policy, seed: int) -> Weights:
    """The residual starts silent and the feed-forward at the PI's."""
    rng, residual, layers = np.random.default_rng(seed), policy.law.residual, []
    if residual is not None:
        groups, outputs = residual.biases[-1].shape
        for size, following in pairwise((residual.gather.shape[1], *HIDDEN, outputs)):
            layers.append(
                (rng.normal(0, size**-0.5, (size, following)), np.zeros((groups, following)))
            )
        layers[-1] = (0 * layers[-1][0], layers[-1][1])
    core = initial_core(policy.faces, rng)
    weights = Weights(core, 0 * policy.feedforward_unit, np.zeros(()), tuple(layers))
    return jax.tree.map(lambda array: array.astype(np.float32), weights)


def law_with(xp: Namespace, policy: Policy, weights: Weights) -> Law:
    law = policy.law
    forward, layers, residual = weights.feedforward, list(weights.layers), law.residual
    if policy.directions is not None:
        forward = policy.directions @ forward
        layers[-1:] = [tuple(part @ policy.directions.T for part in last) for last in layers[-1:]]
    on_reference = np.eye(law.linear.proportional.shape[1])[layout_of(law).reference]
    forward = (forward * policy.feedforward_unit) @ on_reference
    states = len(law.linear.bias)
    linear = law.linear._replace(
        proportional=law.linear.proportional + forward,
        reset=law.linear.reset + xp.pad(forward[:, states:], ((states, 0), (0, 0))),
    )
    if residual is not None:
        matrices, biases = zip(*layers, strict=True)
        # A region's proof holds both gains fixed, and then gives the feed-forward no unit.
        kept = 1 + 3 * weights.to_integral * policy.feedforward_unit.any()
        residual = residual._replace(
            to_integral=residual.to_integral * kept, weights=matrices, biases=biases
        )
    return law._replace(
        linear=linear,
        core=bounded_core(xp, weights.core, policy.faces, law.frame.command_scale),
        residual=residual,
    )


def freeze(policy: Policy, weights: Weights) -> Law:
    """The law that ships, made in float64 on the host."""
    return law_with(np, policy, in_float64(weights))


def in_float64(tree: Any) -> Any:
    return jax.tree.map(lambda array: np.asarray(array, np.float64), tree)
