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
from steadyhand.certificate.funnels.local import Layout, Local, Remainder, remainder, variation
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

    def growth(self, decay: np.ndarray) -> np.ndarray:
        """The eigenvalues of the funnel's image at each corner. If none is above 1, X stays."""
        return image(*self._corners(1.0), decay[..., None])

    def attractor(self, decay: np.ndarray) -> Spread:
        """Where X less its rest ends, and stays. Each round bounds the remainder on the last.

        A smaller copy of the funnel attracts if it holds its own image. From there, with the second
        order among the columns, the constant columns move the rest by (I - A)^-1 g, and the others
        fill the ellipsoid P = A P A' / lambda + W / (1 - lambda), where W is the last term above.
        """
        level, one, shape = np.ones(self.metric.shape[:-2]), np.eye(self.at.d), self.funnel.ball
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
        rest = joined([local.pushes(whole, second, True), *np.moveaxis(crossed, -3, 0)])
        bends = local.corners(spread)
        steps, metric = local.step[..., None, :, :] + bends, self.metric[..., None, :, :]
        ball, box = (metric @ steps @ part[..., None, :, :] for part in gap)
        growth = image(ball, joined([box, metric @ rest[..., None, :, :]]), decay[..., None])
        bent = Spread(*(part[..., None, :, :] for part in gap)).reach(bends).max(axis=-2)
        directed = local.directed(spread.reach(local.factors), gap)
        return growth, joined([rest[..., :n, :], _either(bent[..., :n], directed)])

    def misprediction(self, reach: np.ndarray) -> tuple[np.ndarray, Remainder]:
        """The columns of the next x's error, were x known; and the remainder behind them.

        The first axis has two ways to bound the second order. Each is a bound by itself.
        """
        at, local, spread = self.at, self.local, self.under_any(reach)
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
        rest = joined([local.pushes(*left.sizes[:2], True), local.offset[..., None]])
        metric = self.metric[..., None, :, :]
        return metric @ steps @ ball[..., None, :, :], metric @ joined(
            [columns, rest[..., None, :, :]]
        )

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
