"""What each funnel's backup law does: whether it keeps to the funnel, and where it leads.

Less the rest for w, the loop under the backup is X+ = A X + G f, with each entry of f within 1.
The columns g of G are the load, the observer's error, the parameters and the model's remainder. For
any decay lambda, the ball |X| <= 1 is mapped into the ellipsoid whose matrix is

    A A' / lambda + (sum |g|) (sum g g' / |g|) / (1 - lambda).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import (
    Layout,
    Local,
    Remainder,
    Variation,
    remainder,
    sector,
    variation,
)
from steadyhand.controller.arrays import times

SHRINKS, ROUNDS = 6, 2  # in which the attractor narrows: as a copy of the funnel, and then freely


class Backup(NamedTuple):
    """The first axis of each array runs over cells, or is left out if they share it."""

    at: Layout
    local: Local
    metric: np.ndarray
    gain: np.ndarray
    slide: np.ndarray  # (d + m, t): of the rest, from the cell's middle to each face
    unseen: np.ndarray  # (n, columns): x is within their sum of its estimate
    sectors: bool = False  # whether the higher orders widen A, as gains, or are only columns of G
    inner: np.ndarray | float = 1.0  # the copy of the funnel that is bounded here. See `shell`

    @property
    def funnel(self) -> Spread:
        shape = np.linalg.inv(self.metric)
        return Spread(shape, shape[..., :0])

    def under_backup(self, states: Spread) -> Spread:
        """z, while X less its rest is in `states`."""
        d, n = self.at.d, self.at.n
        ball, box = (joined([part, self.gain @ part], -2) for part in states)
        error = np.eye(d + self.at.m)[:, d:] @ self.gain[..., :n] @ self.unseen
        return with_held(self.at, ball, joined([box, error, self.slide]))

    def under_any(self, reach: np.ndarray) -> Spread:
        """z in the funnel, with any command within `reach` of the cell's middle one."""
        states, commands = np.split(np.eye(self.at.d + self.at.m), [self.at.d], axis=1)
        slide = states @ states.T @ self.slide
        return with_held(
            self.at, states @ self.funnel.ball, joined([slide, commands * reach[..., None, :]])
        )

    def under_effort(self, effort: np.ndarray, most: float) -> Spread:
        """z in the funnel, while no entry of `effort` [the estimate of X; u] is above `most`."""
        (n, m, d, _, _), own = self.at, effort[..., self.at.d :]
        regular = (np.linalg.cond(own) < 1e8)[..., None, None]
        inverse = np.where(regular, np.linalg.inv(np.where(regular, own, np.eye(m))), np.nan)
        trim = joined([np.eye(d), -inverse @ effort[..., :d]], -2)
        commands = np.eye(d + m)[:, d:] @ joined([most * inverse, trim[..., d:, :n] @ self.unseen])
        box = joined([trim @ self.slide[..., :d, :], commands])
        return with_held(self.at, trim @ self.funnel.ball, box)

    def growth(self, decay: np.ndarray) -> np.ndarray:
        """The eigenvalues of the inner copy's image at each corner. If none is above 1, X stays."""
        a, columns = self._corners(self.inner)
        return image(a, columns / np.asarray(self.inner)[..., None, None, None], decay[..., None])

    def attractor(self, decay: np.ndarray) -> Spread:
        """Where X less its rest ends, and stays. Each round bounds the remainder on the last.

        A smaller copy of the funnel attracts if it holds its own image. From there, with the second
        order among the columns, the constant columns move the rest by (I - A)^-1 g, and the others
        fill the ellipsoid P = A P A' / lambda + W / (1 - lambda), where W is the last term above.
        """
        one, shape = np.eye(self.at.d), self.funnel.ball
        level = self.inner * np.ones(shape.shape[:-2])
        for _ in range(SHRINKS):
            level = np.fmin(level, 1.001 * least_level(*self._corners(level), decay))
        found = copy = Spread(shape * level[..., None, None], shape[..., :0])
        a = self.metric @ self.local.step @ self.under_backup(self.funnel).ball
        decay = abs(np.linalg.eigvals(np.nan_to_num(a))).max(axis=-1).clip(0.05)[..., None, None]
        for _ in range(ROUNDS):
            varying, constant = (self.metric @ part for part in self._pushes(found))
            spread, power = covering(varying) / (1 - decay), a / np.sqrt(decay)
            for _ in range(40):
                spread, power = spread + power @ spread @ power.mT, power @ power
                if not (abs(power) > 1e-8).any():
                    break
            ended = (abs(power) <= 1e-8) & (abs(spread) < 4) & (decay < 1)
            ended = ended.all(axis=(-2, -1), keepdims=True)
            ball = 1.001 * np.linalg.cholesky(np.where(ended, spread, one) + 1e-12 * one)
            box = np.linalg.solve(one - np.where(ended, a, 0), constant)
            found = Spread(shape @ np.where(ended, ball, np.nan), shape @ box)
        better = (farthest(self.metric, found) < 1.2 * level)[..., None, None]
        return Spread(np.where(better, found.ball, copy.ball), np.where(better, found.box, 0))

    def drift(self, states: Spread, decay: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `growth`, for the gap between two runs in `states` with the same load and noise.

        Their estimates' errors differ by at most `unseen`. The second order differs by
        sum_j (F_j z) M_j dz + (F_j dz) M_j z, with z midway. Also returns the columns by which
        the gap in x+ differs from the tangent's, in the two ways of `misprediction`.
        """
        n, local, spread = self.at.n, self.local, self.under_backup(states)
        gap = self.under_backup(self.funnel)
        gap = Spread(gap.ball, gap.box[..., : self.sliding.start])
        slopes, reach = variation(local, spread), gap.reach(local.factors)
        whole, second = (times(part, gap.reach(slopes.signals)) for part in slopes[1:])
        crossed = reach[..., None, None] * local.bends @ joined([*spread])[..., None, :, :]
        crossed, rest = [*np.moveaxis(crossed, -3, 0)], local.pushes(whole, second, True)
        errors = joined([rest, *crossed])[..., :n, :]
        bends = local.corners(spread)
        steps, metric = local.step[..., None, :, :] + bends, self.metric[..., None, :, :]
        ball, box = (metric @ steps @ part[..., None, :, :] for part in gap)
        if self.sectors:
            ball, rest = self._gained(ball, slopes, gap, 0.0)
        rest = metric @ joined([rest, *crossed])[..., None, :, :]
        decays = np.array([decay, (1 + decay) / 2])[..., None]  # with no load, less may do
        growth = np.fmin(*image(ball, joined([box, rest]), decays))
        bent = Spread(*(part[..., None, :, :] for part in gap)).reach(bends).max(axis=-2)
        directed = local.directed(spread.reach(local.factors), gap)
        return growth, joined([errors, _either(bent[..., :n], directed)])

    def misprediction(self, spread: Spread) -> tuple[np.ndarray, Remainder]:
        """The columns of the next x's error, were x known; and the remainder behind them.

        The first axis has two ways to bound the second order. Each is a bound by itself.
        """
        at, local = self.at, self.local
        left, held = remainder(local, spread), local.step[..., at.d + at.m :] * at.held
        each = Spread(*(part[..., None, :, :] for part in spread)).reach(local.bends)
        factors = spread.reach(local.factors)
        bent = (factors[..., None] * each).sum(axis=-2)[..., : at.n]
        columns = joined([held, local.pushes(*left.sizes[:2], True)])[..., : at.n, :]
        return joined([columns, _either(bent, local.directed(factors, spread))]), left

    def _corners(self, level: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """A and G in the funnel's coordinates, at each corner of the factors, up to this level."""
        local, shape = self.local, self.funnel.ball
        spread = self.under_backup(
            Spread(shape * np.asarray(level)[..., None, None], shape[..., :0])
        )
        steps, left = local.step[..., None, :, :] + local.corners(spread), remainder(local, spread)
        ball, box = self.under_backup(self.funnel).ball, spread.box
        columns = steps @ box[..., None, :, :]
        columns[..., self.sliding] -= self.slide[..., None, : self.at.d, :]
        metric = self.metric[..., None, :, :]
        a, rest = metric @ steps @ ball[..., None, :, :], local.pushes(*left.sizes[:2], True)
        if self.sectors:
            gains = sector(local, spread, left.sizes, slice(self.at.n, self.at.d + self.at.m))
            constant = np.concatenate([local.terms.error, abs(local.drift)], axis=-1)
            a, rest = self._gained(a, gains, Spread(ball, box), constant)
        rest = joined([rest, local.offset[..., None]])
        return a, metric @ joined([columns, rest[..., None, :, :]])

    def _gained(
        self, a: np.ndarray, gains: Variation, z: Spread, constant: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A, with the terms that z's ball makes; and the columns of those that it does not."""
        beyond = box_of(z.box).reach(gains.signals) + constant
        local, (n, _, d, _, _) = self.local, self.at
        g, h = self.metric @ joined([local.through, np.eye(d, n)]), gains.signals @ z.ball
        rest = local.pushes(times(gains.whole, beyond), times(gains.second, beyond), True)
        return with_gains(a, g, local.weights(gains), h), rest

    @property
    def sliding(self) -> slice:
        """The slide's columns in the box of `under_backup`."""
        return slice(-len(self.at.held) - self.slide.shape[-1], -len(self.at.held))

    def constant_pushes(self) -> np.ndarray:
        """What the slide, z's held entries and the drift add to X+ less the rest, as columns."""
        (_, m, d, _, held), step = self.at, self.local.step
        unrest = step[..., : d + m] @ self.slide - self.slide[..., :d, :]
        return joined([unrest, step[..., d + m :] * held, self.local.offset[..., None]])

    def _pushes(self, states: Spread) -> tuple[np.ndarray, np.ndarray]:
        """The columns that may change with time, and those that cannot."""
        (n, m, d, _, _), local, t = self.at, self.local, self.slide.shape[-1]
        left = local.pushes(*remainder(local, self.under_backup(states)).sizes[:2], False)
        unrest, load, parameters = np.split(self.constant_pushes(), [t, t + m], axis=-1)
        error = local.step[..., d : d + m] @ self.gain[..., :n] @ self.unseen
        return joined([load, error, left]), joined([unrest, parameters])


def with_gains(a: np.ndarray, g: np.ndarray, weights: np.ndarray, h: np.ndarray) -> np.ndarray:
    """At each corner, a wider A whose image of the unit ball holds A e + g f, if |f| <= W |h e|.

    In any direction c, c'g f <= |c|_P |e|_Q, with P = sum W |h| g g' / |g| and
    Q = sum W |g| h'h / |h|. So the image lies in the ellipsoid A (I - Q)^-1 A' + P. That is so
    whatever norms |g| and |h| stand for. These are least where A leaves the most room.
    """
    one, middle = np.eye(a.shape[-1]), np.nan_to_num(a.mean(axis=-3), nan=0, posinf=0, neginf=0)
    squares, axes = np.linalg.eigh(middle @ middle.mT)
    norm = axes.mT / np.sqrt(abs(1 - squares) + 1e-6)[..., None]
    of_g, of_h = (np.linalg.norm(norm @ x, axis=-2) + 1e-100 for x in (g, h.mT))
    p = g * (times(weights, of_h) / of_g)[..., None, :] @ g.mT
    q = h.mT * (times(weights.mT, of_g) / of_h)[..., None, :] @ h
    valid = np.maximum(eigenvalues(p), eigenvalues(q))[..., -1:, None] < 0.99
    kept = np.linalg.cholesky(np.linalg.inv(one - np.where(valid, q, 0)))
    root = np.linalg.cholesky(np.where(valid, p, 0) + 1e-12 * one)
    return joined([a @ np.where(valid, kept, np.nan)[..., None, :, :], root[..., None, :, :]])


def _either(sizes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A box of these `sizes`, and then the `columns`, along a new first axis."""
    box = sizes[..., None] * np.eye(sizes.shape[-1])
    return np.array([joined([box, np.zeros_like(columns)]), joined([np.zeros_like(box), columns])])


def total(errors: np.ndarray) -> np.ndarray:
    """The most that each entry can be, by the better way of `Backup.misprediction`."""
    return abs(errors).sum(axis=-1).min(axis=0)


def least_level(a: np.ndarray, columns: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """The radius of the least ball that holds its image at every corner, or NaN if none does."""
    squares, axes = np.linalg.eigh(np.nan_to_num(a @ a.mT, nan=2, posinf=2, neginf=2))
    decay = np.minimum(decay[..., None, None], squares.max(axis=(-2, -1), keepdims=True) ** 0.85)
    root = np.sqrt((1 - squares / decay) * np.where((decay > 0) & (decay < 1), 1 - decay, np.nan))
    return np.sqrt(eigenvalues(covering(axes.mT @ columns / root[..., None])).max(axis=(-2, -1)))


def eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """Of a symmetric matrix, the largest last. NaN if it is not finite."""
    finite = np.isfinite(matrix).all(axis=(-2, -1))[..., None]
    return np.where(finite, np.linalg.eigvalsh(np.where(finite[..., None], matrix, 0)), np.nan)


def image(a: np.ndarray, columns: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """The eigenvalues of the ellipsoid above."""
    decay = np.where((decay > 0) & (decay < 1), decay, np.nan)[..., None, None]
    own = a @ a.mT / decay
    squares, axes = np.linalg.eigh(np.nan_to_num(own, nan=0, posinf=0, neginf=0))
    room = np.hypot(1 - squares, (1 - decay[..., 0]) / 10)
    return eigenvalues(own + covering(columns, axes.mT / np.sqrt(room)[..., None]) / (1 - decay))


def covering(columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The matrix of an ellipsoid that holds every sum of the columns times numbers within 1.

    That is so whatever norm |g| stands for. With `weights` it is narrowest where they are largest.
    """
    weighted = columns if weights is None else weights @ columns
    lengths = np.sqrt((weighted * weighted).sum(axis=-2, keepdims=True)) + 1e-150
    return lengths.sum(axis=-1, keepdims=True) * (columns / lengths) @ columns.mT


def farthest(matrix: np.ndarray, spread: Spread) -> np.ndarray:
    """A bound on |matrix z|."""
    ball, box = matrix @ spread.ball, matrix @ spread.box
    longest = np.sqrt(abs(eigenvalues(ball @ ball.mT)[..., -1]))
    return longest + np.sqrt(abs(box.mT @ box).sum(axis=(-2, -1)))


def box_of(columns: np.ndarray) -> Spread:
    return Spread(columns[..., :0], columns)


def with_held(at: Layout, ball: np.ndarray, box: np.ndarray) -> Spread:
    """From a spread of [X; u] to one of all z."""
    one = np.eye(at.size)
    first, held = one[:, : at.d + at.m], one[:, at.d + at.m :]
    return Spread(first @ ball, joined([first @ box, held * at.held]))


def joined(matrices: list[np.ndarray], axis: int = -1) -> np.ndarray:
    """Side by side, or one over the other; those without a first axis are repeated along it."""
    if len(shapes := {x.shape[:-2] for x in matrices}) > 1:
        cells = np.broadcast_shapes(*shapes)
        matrices = [x if x.shape[:-2] == cells else x + np.zeros((*cells, 1, 1)) for x in matrices]
    return np.concatenate(matrices, axis)
