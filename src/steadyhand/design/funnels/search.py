"""One cell's largest funnel, with its backup law, by sequential quadratic programming.

The constraints are the checker's own conditions. They take a batch of candidates at once, so a
gradient by finite differences costs about as much as one value.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from cmaes import CMA
from scipy.linalg import solve_discrete_are
from scipy.optimize import minimize
from scipy.special import logsumexp

from steadyhand.certificate.funnels import conditions
from steadyhand.certificate.funnels.backup import Backup, farthest, joined
from steadyhand.certificate.funnels.conditions import Observer
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout
from steadyhand.controller.build import rate_limit
from steadyhand.design.analysis.doubling import lyapunov
from steadyhand.design.funnels.rests import Rests
from steadyhand.plants.plant import Plant

ATTRACTED = 0.8  # the share of a funnel that its backup's attractor should take at most
RESERVE = 0.03  # of each condition: the search aims this far inside it
TRAVEL_WEIGHT = 0.6  # of the log of the speed along the chain
SPEED_WEIGHT = 0.15  # of the log of the backup's speed, beside that of the funnel's mean radius
LEAST_REACH = 1.25  # the shield's commands go at least this many times as far as the backup's
PRICES = np.array([4.0, 8.0, 20.0])  # of exceeding each of `Cell._groups`
SOFTNESS = 0.02  # of the maximum over eigenvalues
UNDEFINED = 1e3
STEP, NUDGE, POPULATION = 0.1, 1e-6, 20


class Funnel(NamedTuple):
    """One, or a batch along the first axis."""

    shape: np.ndarray  # the metric's inverse
    gain: np.ndarray
    decay: np.ndarray

    @classmethod
    def of(cls, each: Sequence[Funnel], sizes: Sequence[float] = (1.0,)) -> Funnel:
        """A batch, with each at each of these sizes."""
        scaled = [(shape * size, gain, decay) for shape, gain, decay in each for size in sizes]
        return cls(*map(np.array, zip(*scaled, strict=True)))

    def take(self, index: int | list[int]) -> Funnel:
        return Funnel(*(part[index] for part in self))


class Neighbour(NamedTuple):
    """A finished cell that touches this one. Each must hold the other's attractor."""

    metric: np.ndarray
    attractor: Spread
    gap: np.ndarray  # the columns of `conditions.Pairs.gap`


class Cell:
    """The conditions on the funnels of some rests. A search is for one rest."""

    def __init__(
        self, plant: Plant, rests: Rests, observer: Observer, near: Sequence[Neighbour] = ()
    ) -> None:
        self.plant, self.rests, self.observer, self.near = plant, rests, observer, near
        self.at = at = Layout.of(plant)
        x, u = rests.centre[:, : at.n], rests.centre[:, at.d :] + plant.u_point
        self.below, self.above = u - plant.u_min, plant.u_max - u
        self.room = conditions.state_room(plant, rests.sensor, x)
        limiter = rate_limit(plant.rate_limit * plant.dt, plant.u_max - plant.u_min)
        self.knee = np.inf if limiter is None else np.where(limiter.leak < 1, limiter.knee, np.inf)

    def backup(self, funnel: Funnel) -> Backup:
        metric, rests = np.linalg.inv(funnel.shape), self.rests
        return Backup(self.at, rests.local, metric, funnel.gain, rests.slide, self.observer.unseen)

    def merit(self, funnel: Funnel) -> np.ndarray:
        """Less is better: a wide funnel, a quick backup, and above all room to travel in.

        While w moves steadily, X lags its rest by L times that speed, where (A - I) L + B U is the
        rest's slope. The part of L along the slope costs nothing, since another w can be chosen.
        """
        d, metric = self.at.d, np.linalg.inv(funnel.shape)
        along, lag = metric @ self.rests.slope[0, :d], metric @ self._lag
        across = lag - along @ np.linalg.solve(along.mT @ along, along.mT @ lag)
        radius = np.linalg.slogdet(funnel.shape)[1] / d
        # With no lag to spare, as in a first-order plant, a long funnel is a quick one.
        slow = np.linalg.norm(across, axis=-2) + np.linalg.norm(along, axis=-2)
        # That thins a funnel, which leaves too little room for an estimate or a delayed command.
        weight = TRAVEL_WEIGHT * (np.linalg.matrix_rank(self.rests.sensor) == d)
        size = weight * np.log(slow).mean(axis=-1) - (1 - weight) * radius
        return size - SPEED_WEIGHT * np.log(1 - funnel.decay)

    @functools.cached_property
    def _lag(self) -> np.ndarray:
        """L, with no error on the tracked measurements."""
        (n, m, d, _, _), tracked = self.at, self.rests.sensor[self.plant.tracked]
        moving = self.rests.local.step[0, :, : d + m] - np.eye(d, d + m)
        system = np.vstack([moving, tracked @ np.eye(n, d + m)])
        sizes = abs(system).max(axis=0) + ~system.any(axis=0)
        slope = np.pad(self.rests.slope[0, :d], ((0, len(tracked)), (0, 0)))
        return (np.linalg.lstsq(system / sizes, slope)[0] / sizes[:, None])[:d]

    def commands(self, backup: Backup, times: np.ndarray | float) -> np.ndarray:
        """How far the shield's commands go: `times` as far as the backup's, or to the limits."""
        own = conditions.command_reach(self.at, backup.under_backup(backup.funnel))[0]
        return np.minimum(own * times, np.maximum(self.below, self.above))

    def shielding(self, backup: Backup, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shares that depend on that reach, and the prediction's error in the metric."""
        errors, left = backup.misprediction(reach)
        shares = [conditions.state_reach(backup, self.rests.sensor, left.moved) / self.room]
        if not self.observer.sees_all:
            shares.append(self.observer.growth(backup, errors)[..., None])
        sizes = np.linalg.norm(backup.metric[..., : self.at.n], axis=-2)
        return np.concatenate(shares, axis=-1), (sizes * abs(errors).sum(axis=-1)).sum(axis=-1)

    def shares(self, funnel: Funnel) -> np.ndarray:
        """For a batch: how much of each condition is used, in the order of `_groups`."""
        backup, (n, _, d, _, _) = self.backup(funnel), self.at
        attractor, unseen = backup.attractor(funnel.decay), np.eye(d, n) @ backup.unseen

        def held(metric: np.ndarray, states: Spread, gap: np.ndarray) -> np.ndarray:
            arriving = Spread(states.ball, joined([states.box, gap, unseen]))
            used = farthest(metric, arriving) + conditions.estimate_margin(metric, backup.unseen)
            return used[:, None]

        own = held(backup.metric, attractor, unseen[:, :0])
        shares = [
            1 + np.log(own / ATTRACTED) / 2,
            # Steep near 1, because it stops rising once the attractor is the whole funnel.
            own + 4 * (own - 0.96).clip(0, 0.06),
            1 + np.tanh(_largest(backup.drift(attractor, funnel.decay)[0], funnel.decay) - 1),
            *(held(metric, attractor, gap) for metric, _, gap in self.near),
            self.keeping(funnel, backup),
            *(held(backup.metric, theirs, gap) for _, theirs, gap in self.near),
        ]
        return _defined(np.hstack(shares))

    def keeping(self, funnel: Funnel, backup: Backup) -> np.ndarray:
        """The shares of the conditions on the funnel itself."""
        (n, m, d, _, _), plant = self.at, self.plant
        reach, move = conditions.command_reach(self.at, backup.under_backup(backup.funnel))
        tracked = self.rests.sensor[plant.tracked] @ funnel.shape[:, :n]
        past = np.minimum(3 * reach, 1.2 * np.maximum(self.below, self.above))
        shares = [
            _largest(backup.growth(funnel.decay), funnel.decay),
            reach / np.minimum(self.below, self.above).clip(1e-300),
            move / self.knee,
            self.shielding(backup, self.commands(backup, LEAST_REACH))[0],
            # A funnel that is wider than these is of no more use.
            np.linalg.norm(tracked, axis=-1) / plant.reference_span,
            np.linalg.norm(funnel.shape[:, n:], axis=-1) / np.tile(past, (d - n) // m),
        ]
        return _defined(np.hstack(shares))

    def like(self, funnel: Funnel, other: Rests) -> Funnel:
        """The `other` cell's funnel, with the gain that comes nearest to the same closed loop."""
        (_, m, d, _, _), metric = self.at, np.linalg.inv(funnel.shape)
        theirs, own = (metric @ rests.local.step[0, :, : d + m] for rests in (other, self.rests))
        wanted = theirs[:, :d] + theirs[:, d:] @ funnel.gain - own[:, :d]
        return funnel._replace(gain=np.linalg.lstsq(own[:, d:], wanted)[0])

    def first(self) -> Funnel:
        """The best of some optimal regulators, each with an invariant ellipsoid at many sizes."""
        (n, m, d, _, held), step, plant = self.at, self.rests.local.step[0], self.plant
        a, b = step[:, :d], step[:, d : d + m]
        c = (
            np.pad(self.rests.sensor[plant.tracked], ((0, 0), (0, d - n)))
            / plant.reference_span[:, None]
        )
        found = []
        for speed in np.geomspace(0.5, 5e-4, 13):
            through = c @ np.linalg.solve((1 + speed * (0.3 + 1j)) * np.eye(d) - a, b)
            effort = (through.conj().T @ through).real
            effort += np.diag(1e-3 * effort.diagonal() + 1e-9 * effort.max())
            with contextlib.suppress(np.linalg.LinAlgError, ValueError):
                value = solve_discrete_are(a, b, c.T @ c, effort)
                gain = -np.linalg.solve(effort + b.T @ value @ b, b.T @ value @ a)
                decay = max(abs(np.linalg.eigvals(a + b @ gain)).max(), 0.3)
                closed, loads = (a + b @ gain) / np.sqrt(decay), step[:, d + m :] * held
                spread = lyapunov(closed, b @ np.linalg.solve(effort, b.T))
                outside = lyapunov(closed, loads @ loads.T)
                spread += np.diag(1e-3 * spread.diagonal() + 1e-30)
                spread += outside / (np.trace(np.linalg.solve(spread, outside)) + 1e-300)
                shape = np.linalg.cholesky(spread)
                used = np.linalg.norm(gain @ shape, axis=1) / np.minimum(self.below, self.above)[0]
                shape /= max(used.max(), np.linalg.norm(c @ shape, axis=1).max())
                found.append(Funnel(shape, gain, np.array(decay)))
        if not found:
            raise np.linalg.LinAlgError("no regulator was found")
        return self.best_of(Funnel.of(found, np.geomspace(0.85, 0.004, 14).tolist()))[0]

    def best_of(self, batch: Funnel) -> tuple[Funnel, float]:
        """With the most that it uses of any condition. The first share is only an aim."""
        shares = self.shares(batch)
        index = int(self._ranks(batch, shares).argmin())
        return batch.take(index), float(shares[index, 1:].max())

    def evolved(self, start: Funnel) -> Funnel:
        """By an evolution strategy: slower than `improved`, but no kink in a share can stop it."""
        funnels, size = _around(start)
        search, best = CMA(np.zeros(size), 0.7, seed=0, population_size=POPULATION), start
        for _ in range(6 * size):
            points = np.array([search.ask() for _ in range(POPULATION)])
            ranks = self._ranks(batch := funnels(points), self.shares(batch), 0.0)
            search.tell(list(zip(points, ranks, strict=True)))
            best = batch.take(int(ranks.argmin()))
        return best

    def improved(self, start: Funnel, iterations: int) -> tuple[Funnel, float]:
        """The best funnel that was met, and the most that it uses of any condition."""
        funnels, size = _around(start)
        seen: dict[bytes, np.ndarray] = {}
        best = (np.inf, start, np.inf)

        def table(x: np.ndarray, nudged: bool) -> np.ndarray:
            """The merit and the shares: at x, and then a nudge along each axis."""
            nonlocal best
            if len(seen.get(key := x[:size].tobytes(), ())) <= nudged:
                batch = funnels(x[:size] + NUDGE * np.eye(1 + size * nudged, size, -1))
                shares = self.shares(batch)
                seen[key] = np.column_stack([self.merit(batch), shares])
                if (rank := self._ranks(batch, shares)[0]) < best[0]:
                    best = rank, batch.take(0), shares[0, 1:].max()
            return seen[key]

        def slopes(x: np.ndarray) -> np.ndarray:
            values = table(x, True)
            return ((values[1:] - values[0]) / NUDGE).T.clip(-1e3, 1e3)

        # The last unknowns are by how much each group of shares is exceeded.
        over = table(np.zeros(size), True)[0, 1:] - 1 + RESERVE
        eased = self._groups(len(over))
        with contextlib.suppress(np.linalg.LinAlgError):
            minimize(
                lambda x: (table(x, False)[0, 0] + PRICES @ x[size:]) / STEP,
                np.append(np.zeros(size), (eased * over[:, None]).max(axis=0).clip(0)),
                method="SLSQP",
                jac=lambda x: np.append(slopes(x)[0], PRICES) / STEP,
                bounds=[(-15, 15)] * size + [(0, None)] * len(PRICES),
                constraints={
                    "type": "ineq",
                    "fun": lambda x: 1 - RESERVE + eased @ x[size:] - table(x, False)[0, 1:],
                    "jac": lambda x: np.hstack([-slopes(x)[1:], eased]),
                },
                options={"maxiter": iterations, "ftol": 0.003},
            )
        return best[1], float(best[2])

    def _groups(self, count: int) -> np.ndarray:
        """(shares, 3): the aim; what needs the attractor, which is unknown until the rest hold."""
        return np.eye(3)[np.searchsorted([1, 3 + len(self.near)], np.arange(count), "right")]

    def _ranks(self, batch: Funnel, shares: np.ndarray, broken: float = 5.0) -> np.ndarray:
        over = ((shares - 1 + RESERVE)[..., None] * self._groups(shares.shape[1])).max(axis=1)
        ranks = (
            self.merit(batch)
            + np.log1p(over) @ PRICES
            + broken * (over[:, 1:] > RESERVE * 0.7).sum(axis=1)
        )
        return np.where(
            shares.max(axis=1) < UNDEFINED, ranks, 1e3 - np.nan_to_num(self.merit(batch), nan=-1e3)
        )


def _around(start: Funnel) -> tuple[Callable[[np.ndarray], Funnel], int]:
    """Coordinates in which a unit changes the shape, the command or the speed by `STEP`."""
    (m, d), lower = start.gain.shape, np.tril_indices(len(start.shape))
    size, metric = len(lower[0]) + m * d + 1, np.linalg.inv(start.shape)
    unit = np.linalg.norm(start.gain @ start.shape, axis=1, keepdims=True)

    def funnels(points: np.ndarray) -> Funnel:
        bend, more, faster = np.split(STEP * points, [len(lower[0]), size - 1], axis=1)
        factor = np.zeros((len(points), d, d))
        factor[:, *lower] = np.where(lower[0] == lower[1], np.exp(bend), bend)
        gain = start.gain + unit * more.reshape(-1, m, d) @ metric
        gap = (1 - start.decay) * np.exp(faster[:, 0])
        return Funnel(start.shape @ factor, gain, 1 - gap.clip(max=0.9))

    return funnels, size


def _largest(growth: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """A smooth maximum of the eigenvalues. It is 1 where they are 1, and 0 at the decay."""
    excess = (growth - 1) / (1 - decay[:, None, None])
    return 1 + SOFTNESS * logsumexp(excess / SOFTNESS, axis=(1, 2))[:, None]


def _defined(shares: np.ndarray) -> np.ndarray:
    return np.nan_to_num(shares, nan=UNDEFINED, posinf=UNDEFINED).clip(max=UNDEFINED)
