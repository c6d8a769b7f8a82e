"""The observer that the governor and the shield use. The cores do not."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_discrete_are

from steadyhand.certificate.funnels.backup import Backup, covering
from steadyhand.certificate.funnels.conditions import Observer, estimate_margin
from steadyhand.design.analysis.doubling import lyapunov
from steadyhand.design.funnels.rests import Rests
from steadyhand.errors import NotCertified

ROOM = 1.4  # on the probes' errors, for the cells between them


def direct(rests: Rests) -> Observer:
    """Each state from the measurements alone. Where they do not show all, as if they did."""
    c, n = rests.sensor, rests.sensor.shape[1]
    if np.linalg.matrix_rank(c) < n:
        return Observer(np.eye(n), np.eye(n), abs(np.linalg.pinv(c)) @ rests.noise, np.eye(n))
    weights = 1 / abs(c).max(axis=1).clip(1e-300)
    return Observer(c, np.linalg.pinv(c * weights[:, None]) * weights, rests.noise, np.eye(n))


def observer_for(rests: Rests, backups: Backup, errors: np.ndarray) -> Observer:
    """The one whose error takes least of these funnels, given the `errors` of their predictions."""
    c, n, found = rests.sensor, backups.at.n, []
    a = backups.local.step[0, :n, :n]
    radii = np.linalg.norm(backups.funnel.ball[0, :n], axis=1)
    scale = abs(errors).sum(axis=-1).max(axis=0) + 1e-7 * radii
    pushes = (covering(errors / scale[:, None]).mean(axis=0) + 1e-3 * np.eye(n)) * np.outer(
        scale, scale
    )
    seen = np.linalg.matrix_rank(c) == n
    for gain in [direct(rests).correction] if seen else _kalman_gains(a, c, pushes, rests.noise):
        closed, noise = a @ (np.eye(n) - gain @ c), a @ gain * rests.noise
        radius = abs(np.linalg.eigvals(closed)).max()
        for decay in (0.1, 0.4, 0.7) if radius < 0.999 else ():
            spread = lyapunov(
                closed / np.sqrt(radius**2 + decay * (1 - radius**2)), pushes + noise @ noise.T
            )
            values, axes = np.linalg.eigh(spread / np.outer(*[np.sqrt(spread.diagonal())] * 2))
            shape = np.sqrt(spread.diagonal())[:, None] * axes * np.sqrt(values.clip(1e-12))
            for size in np.geomspace(0.5, 1e4, 56):
                trial = Observer(c, gain, rests.noise, size * shape)
                if (trial.growth(backups, ROOM * errors) < 0.96).all():
                    found.append(_compact(trial, backups.metric[0]))
                    break
    if not found:
        raise NotCertified("no observer was found for the states that are not measured")
    return min(found, key=lambda one: estimate_margin(backups.metric, one.unseen).max())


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
