"""The metric of one cell, chosen to make its tube narrow.

For fixed multipliers the smallest invariant ellipsoid solves a Riccati equation, so only the
multipliers and the decay are searched. `tests/design/test_metric.py` holds the result against the
semidefinite program that asks the same question.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from steadyhand.certificate.inequality import require_dissipation, signal_bounds, weights
from steadyhand.certificate.loop import Loop
from steadyhand.certificate.proof import Cell
from steadyhand.design.analysis.doubling import lyapunov, riccati
from steadyhand.design.analysis.multipliers import Margin, Scaling, pull_back
from steadyhand.errors import NotCertified

SLACK = 0.02  # the share of 1 - decay that is left unused, for the checker's rounding margin
ROUNDNESS = 1e-6  # a push on every state, so that no ellipsoid is too flat to check
SOFTNESS = 3  # the power of the soft maximum over signals


class Ellipsoid(NamedTuple):
    scaling: Scaling
    gap: float  # 1 - decay
    pace: float  # the gap over the largest that the loop's centre allows
    shape: np.ndarray  # X = shape @ (a vector of length at most 1)
    width: float  # the log of the soft maximum of the weighted signals
    gradient: np.ndarray  # of width, by the logs of multipliers, scalings and gap


class MetricSearch:
    """`importance` weighs each signal: the search narrows the largest weighted one."""

    def __init__(self, loop: Loop, importance: np.ndarray, coupling_weight: float = 1.0) -> None:
        self.loop, self.importance = loop, importance
        self.outside = coupling_weight * loop.coupled + loop.disturbed
        if not self.outside.any():  # an ellipsoid needs something to set its size
            self.outside = np.full(len(self.outside), 1e-9)
        self.read = loop.radius.any(axis=0)
        size = len(loop.step)
        self.fastest = 1 - abs(np.linalg.eigvals(loop.step[:, :size])).max() ** 2
        # Each state in units of its own response, so that the solver meets no wild scales.
        reach, outputs = self.outside, loop.signals[:, :size]
        for _ in range(2):
            pushed = loop.step[:, size:] * reach
            spread = lyapunov(loop.step[:, :size], pushed @ pushed.T)
            reach = self.outside + loop.radius @ np.sqrt(abs((outputs @ spread * outputs).sum(1)))
        # A state that is lost in its causes' rounding is made small beside those that it moves.
        own, a = np.sqrt(abs(spread.diagonal())), abs(loop.step[:, :size])
        rounding = np.broadcast_to(loop.rounding, loop.step.shape) @ np.append(own, reach)
        reached = own > 1e-7 * (a @ own + abs(pushed).sum(axis=1)) + 1e5 * rounding
        harmless = (own[reached, None] / (a[reached] + 1e-150)).min(axis=0, initial=np.inf)
        self.scale = np.where(reached, own, np.minimum(harmless, 1e-3 * own.max() + 1e-15))

    def first(self, margin: Margin, near: Ellipsoid | None = None) -> Ellipsoid | None:
        """Any ellipsoid: from the multipliers of one `near` it, or those that show the margin."""
        starts = [(near.scaling, near.pace * self.fastest, 4)] if near else []
        if margin.scaling is not None and margin.gain < 1:
            multipliers, scalings = margin.scaling
            spare = 1 - margin.gain
            ratio = multipliers @ self.outside / margin.total
            gap = self.fastest * spare * 0.7
            starts.append((Scaling(multipliers, scalings * ratio * 2 / spare), gap, 14))
        for (multipliers, scalings), gap, tries in starts:
            for k in range(tries):
                found = self.solve(Scaling(multipliers, scalings * 2.0**k), gap / 1.6**k)
                if found:
                    return found
        return None

    def with_couplings(self, found: Ellipsoid, felt: np.ndarray) -> Ellipsoid:
        """Also weigh the block's states and inputs, each by its gain `felt` into other blocks."""
        bounds = self.bounds(found)
        own = bounds[: len(felt)]
        if (felt * own).any():
            weight = (self.importance * bounds).max() / (felt * own).max()
            self.importance[: len(felt)] = np.maximum(self.importance[: len(felt)], weight * felt)
        return self.solve(found.scaling, found.gap) or found

    def narrow(self, best: Ellipsoid, evaluations: int, enough: float = -np.inf) -> Ellipsoid:
        """L-BFGS on the logs of the multipliers, scalings and gap, until the width is `enough`."""
        count = len(best.scaling.multipliers)

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best, evaluations
            if evaluations <= 0 or best.width < enough:
                raise StopIteration
            evaluations -= 1
            values = np.exp(np.clip(logs, -200, 200))
            found = self.solve(Scaling(values[:count], values[count:-1]), values[-1])
            if found is None:
                return best.width + 0.2, -best.gradient
            best = min(best, found, key=lambda ellipsoid: ellipsoid.width)
            return found.width, found.gradient

        try:
            for _ in range(3):  # a step across the edge of what is provable ends a line search
                start = np.log(np.concatenate([*best.scaling, [best.gap]]))
                minimize(objective, start, method="L-BFGS-B", jac=True, options={"ftol": 2e-4})
        except StopIteration:
            pass
        return best

    def bounds(self, found: Ellipsoid) -> np.ndarray:
        return signal_bounds(self.loop, found.shape)

    def cell(self, found: Ellipsoid) -> Cell | None:
        """The cell's proof, if it passes the checker's own test."""
        (multipliers, scalings), gap = found.scaling, found.gap
        decay = (1 - gap) * (1 + SLACK * gap)
        multipliers = multipliers / self._level(multipliers, gap)
        cell = Cell(np.linalg.inv(found.shape), float(decay), multipliers, scalings)
        try:
            require_dissipation(self.loop, cell)
        except NotCertified:
            return None
        return cell

    def _level(self, multipliers: np.ndarray, gap: float) -> float:
        """The divisor of l at which V <= 1 is just invariant: decay + l . b = 1."""
        return multipliers @ self.outside / (gap * (1 - 2 * SLACK))

    def solve(self, scaling: Scaling, gap: float) -> Ellipsoid | None:
        """The least invariant ellipsoid for these multipliers, if there is one.

        Scale X by 1 / sqrt(decay), each term by sqrt(k) and each signal by sqrt(w). The loop is
        then [X+; p] = [[A, B], [C, D]] [X; q], and `_bounded_real` gives X' P^-1 X <= 1.
        """
        if not 1e-10 < gap < 0.9:
            return None
        loop, size, scale = self.loop, len(self.loop.step), self.scale
        multipliers, level = scaling.multipliers, self._level(scaling.multipliers, gap)
        k, w = weights(loop, multipliers / level, scaling.scalings)
        left = np.append(1 / scale, np.sqrt(w[self.read]))
        right = np.append(scale / np.sqrt(1 - gap), np.sqrt(k * (1 + SLACK * gap)))
        whole = np.vstack([loop.step, loop.signals[self.read]]) * np.outer(left, right)
        watched = loop.signals[:, :size] * scale * self.importance[:, None]
        try:
            with np.errstate(all="ignore"):
                spread, root, gain = _bounded_real(whole, size, 1 + SLACK * gap / 8)
                closed, pushed = np.hsplit(whole[:size] + gain @ whole[size:], [size])
                width, by_spread = _soft_width(watched, spread)
                adjoint = lyapunov(closed.T, by_spread)
        except (np.linalg.LinAlgError, ValueError):
            return None
        # With the adjoint S = (A + L C)' S (A + L C) + d width / dP, the derivatives by log k and
        # by log w are the diagonals of (B + L D)' S (B + L D) and of L' S L.
        by_k, by_w = (adjoint @ pushed * pushed).sum(axis=0), np.zeros(len(w))
        by_w[self.read] = (adjoint @ gain * gain).sum(axis=0)
        by_level = by_k.sum() - by_w.sum()
        gradient = pull_back(loop.radius, scaling, k * multipliers / level, by_k, by_w)
        gradient[: len(k)] += by_level * multipliers * self.outside / (multipliers @ self.outside)
        by_gap = (adjoint @ closed @ spread * closed).sum() * gap / (1 - gap) - by_level
        if not (np.isfinite(width) and np.isfinite(gradient).all()):
            return None
        gradient = np.append(gradient, by_gap) / 2  # the width so far is of squares
        return Ellipsoid(
            scaling, gap, gap / self.fastest, root * scale[:, None], width / 2, gradient
        )


def _bounded_real(
    whole: np.ndarray, size: int, most: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least P, its Cholesky factor, and L, for `whole` = [[A, B], [C, D]] and

        P = A P A' + B B' + L (A P C' + B D')',      L = (A P C' + B D') (I - D D' - C P C')^-1.

    Raises LinAlgError unless the gain of `whole`, in that metric, is below `most`.
    """
    (a, b), (c, d) = ((rows[:, :size], rows[:, size:]) for rows in (whole[:size], whole[size:]))
    room = np.eye(len(d)) - d @ d.T
    unmix = np.linalg.inv(np.linalg.cholesky(room))  # it takes D out of the equation
    seen, cross = unmix @ c, b @ (unmix @ d).T
    pushed = b @ b.T + cross @ cross.T + ROUNDNESS * np.eye(size)
    spread = riccati(a + cross @ seen, seen.T @ seen, pushed)
    root = np.linalg.cholesky(spread)
    # Past the edge of the provable a solver can return a matrix that solves nothing.
    rows = np.vstack([np.linalg.solve(root, whole[:size]), whole[size:]])
    rows[:, :size] = rows[:, :size] @ root
    if not np.linalg.norm(rows, 2) < most:
        raise np.linalg.LinAlgError("the Riccati equation has no solution")
    return spread, root, np.linalg.solve(room - c @ spread @ c.T, c @ spread @ a.T + d @ b.T).T


def _soft_width(watched: np.ndarray, spread: np.ndarray) -> tuple[float, np.ndarray]:
    """log sum_j (c_j P c_j')^SOFTNESS / SOFTNESS over the `watched` rows, and its gradient by P."""
    sizes = (watched @ spread * watched).sum(axis=1)
    shares = (sizes / sizes.max()) ** (SOFTNESS - 1)
    total = shares @ sizes
    width = np.log(sizes.max()) + np.log(total / sizes.max()) / SOFTNESS
    return width, watched.T * (shares / total) @ watched
