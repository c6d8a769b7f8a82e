"""The pieces of a law that follow from others."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from steadyhand.controller.arrays import LinearMap, Sparse
from steadyhand.controller.law import Core, Frame, Law, Layout, Linear, RateLimit, layout
from steadyhand.controller.residual import Residual, TimedResidual

# The share of a rate limit that goes to keeping its slope above zero.
LEAK_SHARE = 0.25
SPARSE_INPUTS = 32  # from here on, sparse products are the quicker


def layout_of(law: Law) -> Layout:
    return layout(law.frame, law.linear.bias.shape[0])


def sparse(law: Law) -> Law:
    """The same law in the form that runs quickest. Designs and proofs read the dense one.

    With many inputs it is many small loops, and a step then takes time in proportion to them.
    """
    if len(law.frame.command_point) < SPARSE_INPUTS:
        return law
    if isinstance(part := law.residual, Residual):
        part = part._replace(to_integral=Sparse.of(part.to_integral), watch=Sparse.of(part.watch))
    return law._replace(linear=Linear(*map(Sparse.of, law.linear)), residual=part)


class FeatureLayout(NamedTuple):
    """Where each of a `Residual`'s features stands."""

    budget: np.ndarray  # (g,)
    excess: np.ndarray  # (g,): of the budget over 1
    sums: np.ndarray  # (rates, c)
    error: np.ndarray  # (t,)
    nearness: np.ndarray  # (4, m)
    reference: np.ndarray  # (t,)

    @property
    def size(self) -> int:
        return sum(part.size for part in self)


def feature_layout(residual: Residual) -> FeatureLayout:
    g, t, m = residual.watch.shape[1], len(residual.integrated), len(residual.cap)
    shapes = (g,), (g,), (len(residual.keep), len(residual.unit)), (t,), (4, m), (t,)
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    parts = np.split(np.arange(ends[-1]), ends[:-1])
    return FeatureLayout(*(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)))


def open_loop_features(residual: Residual) -> np.ndarray:
    """Those that depend on the references and the measured disturbances alone."""
    at = feature_layout(residual)
    sums = at.sums[:, : len(residual.watch)].ravel()
    return np.concatenate([at.budget, at.excess, sums, at.reference])


def is_feedforward(law: Law) -> bool:
    """Whether the law has a learned part, and that reads nothing of the plant's state."""
    part = law.residual
    return isinstance(part, Residual) and bool(np.isin(part.gather, open_loop_features(part)).all())


def life_of(part: Residual | TimedResidual) -> int:
    """In periods. Unless it is refilled, the budget plus its floor shrinks by `fade` in each."""
    decay = -math.log(max(float(part.fade), 1e-300))
    return max(math.ceil(math.log1p(float(part.ceiling / part.floor)) / decay), 1)


def pi_core(inputs: int) -> Core:
    """The core whose slopes are all 1."""
    return Core(np.ones((1, 1, inputs)), np.ones((1, 1, inputs)), np.zeros((1, 1, inputs)))


def rate_limit(largest_move: np.ndarray, command_range: np.ndarray) -> RateLimit | None:
    """A limiter that moves the command by at most `largest_move` in a period."""
    slow = np.isfinite(largest_move)
    if not slow.any():
        return None
    leak, knee = np.ones(len(slow)), np.zeros(len(slow))
    move, width = largest_move[slow] * (1 - 1e-9), command_range[slow]
    leak[slow] = np.minimum(LEAK_SHARE * move / width, 1)
    knee[slow] = (1 - LEAK_SHARE) * move / (1 - np.minimum(leak[slow], LEAK_SHARE))
    return RateLimit(leak, knee)


def standard_features(frame: Frame, linear: Linear) -> LinearMap:
    """The error, y, its change, h, and the last command less h, each over its scale."""
    (n, m), p, t = linear.bias.shape, len(frame.measurement_point), len(frame.tracked)
    at, size = layout(frame, n), linear.integral.shape[1]
    firsts = (at.measurement.start, p), (size, p), (at.reference.start, t), (at.commands.start, m)
    y, last_y, r, u = (np.eye(count, size + p, first) for first, count in firsts)
    h = np.pad(linear.integral, ((0, 0), (0, p)))
    y_scale, u_scale = frame.measurement_scale[:, None], frame.command_scale[:, None]
    rows = [
        (r - y[frame.tracked]) / y_scale[frame.tracked],
        y / y_scale,
        (y - last_y) / y_scale,
        h / u_scale,
        (u - h) / u_scale,
    ]
    return LinearMap.from_matrix(np.vstack(rows))
