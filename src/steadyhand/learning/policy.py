"""Trainable weights, and the law that they stand for. Any weights give slopes inside the box."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.controller.law import Array, Core, Law, Namespace
from steadyhand.controller.residual import Residual
from steadyhand.simulation.scoring import in_shapes_of

GROUPS, PIECES = 3, 3
HIDDEN = (24, 24)
OUTPUT = 0.15  # on the last layer: most actions are far below their bound


class CoreWeights(NamedTuple):
    proportional: Array
    integral: Array
    offset: Array


class Weights(NamedTuple):
    core: CoreWeights
    to_integral: Array  # (): the change in how much of the residual the integral keeps
    layers: tuple[tuple[Array, Array], ...]  # of the residual ...
    direct: Array  # ... and its linear path


class Policy(NamedTuple):
    """The frozen part: the linear core with the residual's budget, and the box's four faces."""

    law: Law
    faces: Array
    free: Array  # (): 1, or 0 where a region's proof holds the residual's way to the integral fixed
    # (inputs, inputs). The residual is learned along these directions, so that its
    # weights need not cancel on an ill-conditioned plant. None is each input alone.
    directions: Array | None = None
    hidden: tuple[int, ...] = HIDDEN
    pieces: tuple[int, ...] = (GROUPS, PIECES)  # of the core


def initial_core(
    faces: np.ndarray, rng: np.random.Generator, pieces: tuple[int, ...] = (GROUPS, PIECES)
) -> CoreWeights:
    """Slopes near the linear core's, and a little apart, so that every piece is used somewhere."""
    low, high, shape = faces[::2], faces[1::2], (*pieces, faces.shape[1])
    linear = np.arctanh(np.clip(2 * (1 - low) / np.maximum(high - low, 1e-30) - 1, -0.95, 0.95))
    proportional, integral = (rng.normal(centre, 0.05, shape) for centre in linear)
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
    """The residual starts silent."""
    rng, residual, layers, direct = (
        np.random.default_rng(seed),
        policy.law.residual,
        [],
        np.zeros(0),
    )
    if residual is not None:
        (groups, outputs), inputs = residual.biases[-1].shape, residual.gather.shape[1]
        for size, following in pairwise((inputs, *policy.hidden, outputs)):
            layers.append(
                (rng.normal(0, size**-0.5, (size, following)), np.zeros(groups * following))
            )
        layers[-1], direct = (0 * layers[-1][0], layers[-1][1]), np.zeros((inputs, outputs))
    weights = Weights(
        initial_core(policy.faces, rng, policy.pieces), np.zeros(()), tuple(layers), direct
    )
    return jax.tree.map(lambda array: array.astype(np.float32), weights)


def law_with(xp: Namespace, policy: Policy, weights: Weights) -> Law:
    law, residual = policy.law, policy.law.residual
    if residual is not None:
        turn = np.eye(weights.direct.shape[1]) if policy.directions is None else policy.directions
        *hidden, last = ((w, b.reshape(-1, w.shape[1])) for w, b in weights.layers)
        matrices, biases = zip(*hidden, (OUTPUT * part @ turn.T for part in last), strict=True)
        to_integral = residual.to_integral * xp.exp(
            xp.clip(weights.to_integral * policy.free, -30, 30)
        )
        residual = residual._replace(to_integral=to_integral, weights=matrices, biases=biases)
    if isinstance(residual, Residual):
        residual = residual._replace(direct=OUTPUT * weights.direct @ turn.T)
    core = bounded_core(xp, weights.core, policy.faces, law.frame.command_scale)
    return law._replace(core=core, residual=residual)


def silent(policy: Policy) -> Law:
    """The core in a learned law's shapes, so that one compiled function scores both."""
    return in_shapes_of(freeze(policy, initial_weights(policy, 0)), policy.law)


def freeze(policy: Policy, weights: Weights) -> Law:
    """The law that ships, made in float64 on the host."""
    return law_with(np, policy, in_float64(weights))


def in_float64(tree: Any) -> Any:
    return jax.tree.map(lambda array: np.asarray(array, np.float64), tree)
