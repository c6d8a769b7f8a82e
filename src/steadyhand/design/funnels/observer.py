"""The observer that the governor and the shield use. The cores do not."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
from scipy.linalg import expm, solve_discrete_are

from steadyhand.certificate.funnels.backup import Backup, covering, total
from steadyhand.certificate.funnels.conditions import Observer, estimate_margin
from steadyhand.design.analysis.doubling import lyapunov
from steadyhand.design.funnels.descent import STEP, Space
from steadyhand.design.funnels.rests import Rests
from steadyhand.design.funnels.search import Cell, Funnel, around, observer_share
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant

ROOM = 1.15  # on the probes' errors, for the cells between them
ROUNDS = 2
FAINTEST = 1e-6  # of the errors' variance: what a Kalman gain assumes in any direction


def direct(rests: Rests) -> Observer:
    """Each state from the measurements alone. Where they do not show all, as if they did."""
    c, n = rests.sensor, rests.sensor.shape[1]
    if not rests.all_measured:
        return Observer(np.eye(n), np.eye(n), abs(np.linalg.pinv(c)) @ rests.noise, np.eye(n))
    weights = 1 / abs(c).max(axis=1).clip(1e-300)
    return Observer(c, np.linalg.pinv(c * weights[:, None]) * weights, rests.noise, np.eye(n))


def observer_for(rests: Rests, backups: Backup, errors: np.ndarray) -> Observer:
    """The one whose error takes least of these funnels, given the `errors` of their predictions."""
    c, n, found = rests.sensor, backups.at.n, []
    a = backups.local.step[0, :n, :n]
    radii = np.linalg.norm(backups.funnel.ball[0, :n], axis=1)
    scale = total(errors).max(axis=0) + 1e-7 * radii
    pushes = covering(errors[1] / scale[:, None]).mean(axis=0) + FAINTEST * np.eye(n)
    pushes = pushes * np.outer(scale, scale)
    seen = rests.all_measured
    for gain in [direct(rests).correction] if seen else _kalman_gains(a, c, pushes, rests.noise):
        closed, noise = a @ (np.eye(n) - gain @ c), a @ gain * rests.noise
        radius = abs(np.linalg.eigvals(closed)).max()
        for decay in (0.1, 0.4, 0.7) if radius < 0.9985 else ():
            spread = lyapunov(
                closed / np.sqrt(radius**2 + decay * (1 - radius**2)), pushes + noise @ noise.T
            )
            values, axes = np.linalg.eigh(spread / np.outer(*[np.sqrt(spread.diagonal())] * 2))
            shape = np.sqrt(spread.diagonal())[:, None] * axes * np.sqrt(values.clip(1e-12))
            for size in np.geomspace(0.5, 1e4, 56):
                trial = Observer(c, gain, rests.noise, size * shape)
                if (observer_share(trial, backups, ROOM * errors) < 0.96).all():
                    found.append(_compact(trial, backups.metric[0]))
                    break
    if not found:
        raise NotCertified("no observer was found for the states that are not measured")
    return min(found, key=lambda one: estimate_margin(backups.metric, one.unseen).max())


def together(
    plant: Plant, rests: Rests, funnels: Funnel, observer: Observer
) -> tuple[list[Funnel], Observer]:
    """One observer and the funnels of these rests, improved at once. In turns they would stall."""
    shares = Cell(plant, rests, observer).shares(funnels).round(2)
    _, different, like = np.unique(shares, axis=0, return_index=True, return_inverse=True)
    rests, pair = rests.take(different.tolist()), (funnels.take(different.tolist()), observer)
    for _ in range(ROUNDS):
        pair, used = _space(plant, rests, *pair).improved(30)
        if used < 1:
            break
        with contextlib.suppress(np.linalg.LinAlgError):  # where none is defined, shapes collapse
            pair = _space(plant, rests, *pair).evolved()
    return [pair[0].take(k) for k in like], pair[1]


def _space(
    plant: Plant, rests: Rests, funnels: Funnel, start: Observer
) -> Space[tuple[Funnel, Observer]]:
    (n, p), count = start.correction.shape, len(funnels.decay)
    makers, sizes = zip(*(around(funnels.take(k)) for k in range(count)), strict=True)
    surprise = np.linalg.norm(start.sensor @ start.shape, axis=1) + start.noise
    unit = abs(start.correction) + 0.3 * np.linalg.norm(start.shape, axis=1)[:, None] / surprise

    def at(points: np.ndarray) -> tuple[Funnel, Observer]:
        """For each point, each rest in turn."""
        *own, gain, bend = np.split(points, np.cumsum([*sizes, n * p]), axis=1)
        parts = zip(*(make(x) for make, x in zip(makers, own, strict=True)), strict=True)
        correction = start.correction + STEP * unit * gain.reshape(-1, n, p)
        shape = start.shape @ expm(STEP * bend.reshape(-1, n, n))
        return (
            Funnel(*(np.stack(x, axis=1).reshape(-1, *x[0].shape[1:]) for x in parts)),
            start._replace(correction=correction.repeat(count, 0), shape=shape.repeat(count, 0)),
        )

    def judged(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch, observer = at(points)
        cell = Cell(plant, rests.take([*range(count)] * len(points)), observer)
        merit, shares = cell.merit(batch), cell.shares(batch)
        shares = shares.reshape(len(points), count, -1).mT.reshape(len(points), -1)
        return merit.reshape(-1, count).mean(axis=1), shares

    def candidate(point: np.ndarray) -> tuple[Funnel, Observer]:
        batch, observer = at(point[None])
        return batch, start._replace(correction=observer.correction[0], shape=observer.shape[0])

    aims, attracted = Cell(plant, rests, start).ends
    return Space(sum(sizes) + n * p + n * n, judged, candidate, (count * aims, count * attracted))


def _kalman_gains(
    a: np.ndarray, c: np.ndarray, pushes: np.ndarray, noise: np.ndarray
) -> Iterator[np.ndarray]:
    for trust in np.geomspace(1e-3, 1e5, 13):
        sensing = np.diag(noise**2 + 1e-9 * trust * (c @ pushes @ c.T).diagonal())
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            spread = solve_discrete_are(a.T, c.T, trust * pushes, sensing)
            yield np.linalg.solve(c @ spread @ c.T + sensing, c @ spread).T


def _compact(observer: Observer, metric: np.ndarray) -> Observer:
    """The same ellipsoid, with axes that leave the estimate's error in few columns."""
    left = metric[:, : len(observer.shape)] @ observer.kept @ observer.shape
    return observer._replace(shape=observer.shape @ np.linalg.svd(left)[2].T)
