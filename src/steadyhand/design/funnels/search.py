"""One cell's funnel, with its backup law: what makes one good, and the conditions on it.

Those are the checker's own. They take a batch of candidates at once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.special import logsumexp

from steadyhand.certificate.funnels import conditions, shell
from steadyhand.certificate.funnels.backup import Backup, box_of, farthest, joined, total
from steadyhand.certificate.funnels.conditions import Observer
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout
from steadyhand.certificate.funnels.region import following, windowed
from steadyhand.controller.build import rate_limit
from steadyhand.design.analysis.doubling import lyapunov
from steadyhand.design.funnels.descent import RESERVE, STEP, UNDEFINED, Space, ranks
from steadyhand.design.funnels.rests import Rests
from steadyhand.plants.plant import Plant

ATTRACTED = 0.8  # the share of a funnel that its backup's attractor should take at most
CALM = 0.85  # and that a calm step from the narrowest window should reach at most
WINDOW = 1.3  # that window, over the rests that it must hold
TRAVEL_WEIGHT = 0.6  # of the log of the speed along the chain
SPEED_WEIGHT = 0.15  # of the log of the backup's speed, beside that of the funnel's mean radius
LEAST_REACH = 1.25  # the shield's commands go at least this many times as far as the backup's
PASSING = 1 - RESERVE / 4
SOFTNESS = 0.02  # of the maximum over eigenvalues


class Funnel(NamedTuple):
    """One, or a batch along the first axis."""

    shape: np.ndarray  # the metric's inverse
    gain: np.ndarray
    decay: np.ndarray
    inner: np.ndarray  # as in a `Backup`

    @property
    def has_shell(self) -> bool:
        return bool((self.inner < 1).all())

    @classmethod
    def of(cls, each: Sequence[Funnel], sizes: Sequence[float] = (1.0,)) -> Funnel:
        """A batch, with each at each of these sizes."""
        scaled = [(shape * size, *others) for shape, *others in each for size in sizes]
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
        self.ends = 2, 4 + len(near)  # as in a `Space`
        x, u = rests.centre[:, : at.n], rests.centre[:, at.d :] + plant.u_point
        self.below, self.above = u - plant.u_min, plant.u_max - u
        self.room = conditions.state_room(plant, rests.sensor, x)
        self.estimates = np.linalg.matrix_rank(observer.sensor) < at.n
        limiter = rate_limit(plant.rate_limit * plant.dt, plant.u_max - plant.u_min)
        self.knee = np.inf if limiter is None else limiter.free_move

    def backup(self, funnel: Funnel) -> Backup:
        rests, metric = self.rests, np.linalg.inv(funnel.shape)
        own = metric, funnel.gain, rests.slide, self.observer.unseen
        return Backup(self.at, rests.local, *own, rests.sectors, funnel.inner)

    def merit(self, funnel: Funnel) -> np.ndarray:
        """Less is better: a wide funnel, a quick backup, and above all room to travel in.

        While w moves steadily, X lags its rest by L times that speed, where (A - I) L + B U is the
        rest's slope. The part of L along the slope costs nothing, since another w can be chosen.
        """
        d, metric = self.at.d, np.linalg.inv(funnel.shape)
        slope = self.rests.slope[:, :d]
        along, lag = metric @ slope, metric @ self.rests.pushed[:, :d] @ slope
        across = lag - along @ np.linalg.solve(along.mT @ along, along.mT @ lag)
        radius = np.linalg.slogdet(funnel.shape)[1] / d
        # With no lag to spare, as in a first-order plant, a long funnel is a quick one.
        slow = np.linalg.norm(across, axis=-2) + np.linalg.norm(along, axis=-2)
        size = TRAVEL_WEIGHT * np.log(slow).mean(axis=-1) - (1 - TRAVEL_WEIGHT) * radius
        return size - SPEED_WEIGHT * np.log(1 - funnel.decay)

    def _calm_step(self, backup: Backup) -> np.ndarray:
        """How far out one can start or end, in a window that just holds the core's rests."""
        (n, _, d, _, _), unseen = self.at, self.observer.kept @ self.observer.shape
        states, commands = np.split(self.rests.pushed @ backup.constant_pushes(), [d], axis=-2)
        level = farthest(backup.metric, box_of(joined([states, np.eye(d, n) @ unseen])))
        calm = windowed(backup, WINDOW * level[:, None], WINDOW * abs(commands).sum(axis=-1))
        edge = WINDOW * level + conditions.estimate_margin(backup.metric, backup.unseen)
        return np.maximum(following(backup, calm), edge)

    def commands(self, backup: Backup, times: np.ndarray | float) -> np.ndarray:
        """How far the shield's commands go: `times` as far as the backup's, or to the limits."""
        own = conditions.command_reach(self.at, backup.under_backup(backup.funnel))[0]
        return np.minimum(own * times, np.maximum(self.below, self.above))

    def shielding(self, backup: Backup, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shares that depend on that reach, and the prediction's error in the metric."""
        errors, left = backup.misprediction(backup.under_any(reach))
        shares = [conditions.state_reach(backup, self.rests.sensor, left.moved) / self.room]
        if self.estimates:
            shares.append(observer_share(self.observer, backup, errors)[..., None])
        sizes = np.linalg.norm(backup.metric[..., : self.at.n], axis=-2)
        return np.concatenate(shares, axis=-1), (sizes * total(errors)).sum(axis=-1)

    def shares(self, funnel: Funnel) -> np.ndarray:
        """For a batch: how much of each condition is used, in the order that `Space` takes."""
        backup, (n, _, d, _, _) = self.backup(funnel), self.at
        attractor, unseen = backup.attractor(funnel.decay), np.eye(d, n) @ backup.unseen

        def held(metric: np.ndarray, states: Spread, gap: np.ndarray) -> np.ndarray:
            arriving = Spread(states.ball, joined([states.box, gap, unseen]))
            used = farthest(metric, arriving) + conditions.estimate_margin(metric, backup.unseen)
            return used[:, None]

        own = held(backup.metric, attractor, unseen[..., :0])
        shares = [
            1 + np.log(own / ATTRACTED) / 2,
            1 + np.log(self._calm_step(backup) / CALM)[:, None],
            # Steep near 1, because it stops rising once the attractor is the whole funnel.
            own + 4 * (own - 0.96).clip(0, 0.06),
            1 + np.tanh(_largest(backup.drift(attractor, funnel.decay)[0], funnel.decay) - 1),
            *(held(metric, attractor, gap) for metric, _, gap in self.near),
            self.keeping(funnel),
            *(held(backup.metric, theirs, gap) for _, theirs, gap in self.near),
        ]
        return _defined(np.hstack(shares))

    def keeping(self, funnel: Funnel) -> np.ndarray:
        """The shares of the conditions on the funnel itself."""
        (n, m, d, _, _), plant, backup = self.at, self.plant, self.backup(funnel)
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
        if funnel.has_shell:
            outward = shell.outward(plant, self.rests.centre, backup)
            shares.append(_largest(1 + outward[..., None], funnel.decay))
        return _defined(np.hstack(shares))

    def like(self, funnel: Funnel, other: Rests) -> Funnel:
        """The `other` cell's funnel, with the gain that comes nearest to the same closed loop."""
        (_, m, d, _, _), metric = self.at, np.linalg.inv(funnel.shape)
        theirs, own = (metric @ rests.local.step[0, :, : d + m] for rests in (other, self.rests))
        wanted = theirs[:, :d] + theirs[:, d:] @ funnel.gain - own[:, :d]
        return funnel._replace(gain=np.linalg.lstsq(own[:, d:], wanted)[0])

    def first(self, inner: np.ndarray | float = 1.0) -> Funnel:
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
                found.append(Funnel(shape, gain, np.array(decay), np.array(inner)))
        if not found:
            raise np.linalg.LinAlgError("no regulator was found")
        return self.best_of(Funnel.of(found, np.geomspace(0.85, 0.004, 14).tolist()))[0]

    def best_of(self, batch: Funnel) -> tuple[Funnel, float, float]:
        """With the most that it uses of any condition, and of any aim."""
        merit = self.merit(batch)
        # The other conditions cost most of the time, and seldom change the choice.
        index = int(ranks(merit, self.keeping(batch), (0, 0)).argmin())
        own = self.shares(batch.take([index]))[0]
        if own.max() > PASSING:
            shares = self.shares(batch)
            own = shares[index := int(ranks(merit, shares, self.ends).argmin())]
        aims, hard = np.split(own, [self.ends[0]])
        return batch.take(index), float(hard.max()), float(aims.max())

    def search(self, start: Funnel, whole: bool = True) -> Space[Funnel]:
        """Under the `whole` of the conditions, or only those on the funnel itself."""
        funnels, size = around(start)

        def judged(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            batch = funnels(points)
            return self.merit(batch), self.shares(batch) if whole else self.keeping(batch)

        ends = self.ends if whole else (0, 0)
        return Space(size, judged, lambda point: funnels(point[None]).take(0), ends)


def around(start: Funnel) -> tuple[Callable[[np.ndarray], Funnel], int]:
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
        inner = start.inner ** np.exp(faster[:, -1])
        return Funnel(start.shape @ factor, gain, 1 - gap.clip(max=0.9), inner)

    return funnels, size + start.has_shell


def observer_share(observer: Observer, backup: Backup, errors: np.ndarray) -> np.ndarray:
    """It is 1 where the observer's growth is, and 0 at its decay."""
    return 1 + (observer.growth(backup, errors) - 1) / (1 - observer.closed(backup)[1])


def _largest(growth: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """A smooth maximum of the eigenvalues. It is 1 where they are 1, and 0 at the decay."""
    excess = (growth - 1) / (1 - decay[:, None, None])
    return 1 + SOFTNESS * logsumexp(excess / SOFTNESS, axis=(1, 2))[:, None]


def _defined(shares: np.ndarray) -> np.ndarray:
    return np.nan_to_num(shares, nan=UNDEFINED, posinf=UNDEFINED).clip(max=UNDEFINED)
