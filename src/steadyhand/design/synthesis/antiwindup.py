"""Anti-windup that leaves a tuning as it is, and lets it be proved through the limits.

With v = Y y + U u + H (u - v), the circle criterion for a limit's slopes from 0 to 1 is that
Q (I + H) is positive real, where Q = (I - U - Y P)^-1. Back-calculation, H = a / (z - 1), leaves a
limit soonest and is tried first. If it fails, H is moved toward the best fit of
Q (I + H) = I. That is model recovery: only the model's error is left in the limit's loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from steadyhand.controller.law import Law
from steadyhand.design.analysis.response import Resolvent, inverse, largest_gain, times
from steadyhand.design.synthesis.compensator import (
    AntiWindup,
    Compensator,
    integrators,
    law_of,
    tidy,
)
from steadyhand.design.synthesis.trial import UNSTABLE, Trial
from steadyhand.plants.plant import Plant

FASTEST_TRACKING = 0.5  # of back-calculation, in each period
RIDGE, LAWSON_STEPS = 1e-7, 16


class Recipe(NamedTuple):
    tracking: float = 2.0  # back-calculation's speed, over ki / kp
    conditioning: float = 0.0  # 0: each integrator follows its own input; 1: through kp^-1
    recovery: float = 0.0  # how far H is moved toward model recovery
    filters: bool = False  # whether H has poles of its own for that

    def law(self, trial: Trial) -> Law:
        compensator, plant, steady = trial.compensator, trial.problem.plant, trial.problem.steady
        if not self.recovery or trial.merit >= UNSTABLE:
            return self.plain_law(plant, compensator, steady)
        rows, spread = integrators(compensator.ki * plant.reference_span)
        dynamics, output = _filters(trial) if self.filters else (np.zeros((0, 0)), spread[:, :0])
        n, system = compensator.order, compensator.system
        plain = self._back_calculation(plant, compensator, steady)
        a = block_diag(np.zeros((len(rows),) * 2), system[:n, :n], dynamics)
        gain = self.recovery * _recovery(trial, a, np.hstack([spread, system[n:, :n], output]))
        gain[: len(plain)] += (1 - self.recovery) * plain
        return law_of(plant, compensator, AntiWindup(gain, dynamics, output), steady)

    def plain_law(self, plant: Plant, compensator: Compensator, steady: np.ndarray) -> Law:
        """With back-calculation alone."""
        gain = np.pad(
            self._back_calculation(plant, compensator, steady), ((0, compensator.order), (0, 0))
        )
        return law_of(plant, compensator, AntiWindup(gain, np.zeros((0, 0)), gain[:0].T), steady)

    def _back_calculation(
        self, plant: Plant, compensator: Compensator, steady: np.ndarray
    ) -> np.ndarray:
        (system, ki, *_), n = compensator, compensator.order
        rows, spread = integrators(ki * plant.reference_span)
        static = system[n:, n:] - system[n:, :n] @ np.linalg.pinv(system[:n, :n]) @ system[:n, n:]
        kp = -static[:, : len(plant.measurements)] @ steady
        sizes = [abs(gain[rows] * plant.reference_span).sum(axis=1) for gain in (ki, kp)]
        own = sizes[0] / np.maximum(sizes[1], 1e-300)
        speed = np.minimum(own * self.tracking, FASTEST_TRACKING)
        gain = speed[:, None] * tidy(np.linalg.pinv(spread))
        if self.conditioning:
            through_kp = tidy(ki[rows] @ np.linalg.pinv(kp)) * (speed / own).min(initial=np.inf)
            gain += self.conditioning * (through_kp - gain)
        return gain


def recipes(trial: Trial, one_block: bool) -> Iterator[Recipe]:
    """From the quickest to leave a limit, to the likeliest to be proved."""
    n, system = trial.compensator.order, trial.compensator.system
    # Back-calculation reaches only the integrators, so other states that grow would wind up.
    if one_block and (abs(1 + np.linalg.eigvals(system[:n, :n])) > 1 - 1e-9).any():
        yield Recipe(recovery=1.0)
    for tracking in (2.0, 6.0, 1.0, 20.0, 0.4):
        for conditioning in (0.0, 1.0, 0.5) if len(trial.compensator.ki) > 1 else (0.0,):
            yield Recipe(tracking, conditioning)
    for filters in (False, True) if one_block and trial.merit < UNSTABLE else ():
        for recovery in (0.5, 1.0):
            yield Recipe(recovery=recovery, filters=filters)


def _filters(trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """For each input: the plant's slow and ringing modes, and lags round the crossover."""
    m, crossover = len(trial.compensator.ki), trial.bandwidth[1]
    poles = trial.problem.plants[0].poles
    decaying = abs(1 + poles) < 1 - 1e-9
    ringing = poles[decaying & (poles.imag > 2 * abs(poles.real)) & (abs(poles) < 20 * crossover)]
    rates = np.expm1(-crossover * np.array([0.4, 1.2, 4.0]))
    if len(slow := poles.real[decaying & (abs(poles) < crossover / 5) & (poles.real < 0)]):
        rates = np.append(rates, slow.max())
    pairs = [[[p.real, p.imag], [-p.imag, p.real]] for p in ringing[np.argsort(abs(ringing))[:2]]]
    dynamics = block_diag(np.diag(rates), *pairs)
    return np.kron(np.eye(m), dynamics), np.kron(np.eye(m), np.ones(len(dynamics)))


def _recovery(trial: Trial, a: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The W for which X = Q (I + C (z - 1 - A)^-1 W) has the least peak of (X - I) (X + I)^-1.

    That is the limit's loop gain. Lawson's method finds it: least squares on X - I, with more
    weight each time where the gain was highest.
    """
    problem, m = trial.problem, len(c)
    scale, one = problem.scales[0][0][:, None], np.eye(m)
    through = (trial.through / scale).reshape(-1, m, m)
    basis = times(trial.through / scale, Resolvent(a).between(c, np.eye(len(a)), problem.delta))
    basis = basis.reshape(-1, m, len(a))
    sizes = np.linalg.norm(basis, axis=(0, 1)) + 1e-300
    basis, wanted = basis / sizes, one - through * scale.T
    weights, divisor, best = (
        np.ones(len(basis)),
        np.ones(len(basis)),
        (np.inf, 0 * sizes[:, None] * scale.T),
    )
    for _ in range(LAWSON_STEPS):
        root = (np.sqrt(weights / weights.mean()) / divisor)[:, None, None]
        rows, right = (basis * root).reshape(-1, len(a)), (wanted * root).reshape(-1, m)
        normal = (rows.conj().T @ rows).real
        found = np.linalg.solve(
            normal + RIDGE * np.diag(normal.diagonal() + 1e-300), (rows.conj().T @ right).real
        )
        error = basis @ found - wanted
        gain = largest_gain(times(error, inverse(error + 2 * one)))
        best = min(best, (gain.max(), found), key=lambda pair: pair[0])
        divisor = np.sqrt(divisor * np.clip(largest_gain(error) / (gain + 1e-300), 1, 1e3))
        weights = weights * (np.minimum(gain, 2) ** 2 + 1e-6)
    return best[1] / sizes[:, None] / scale.T
