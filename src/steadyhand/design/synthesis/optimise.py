"""Tuning a structure's numbers by sequential quadratic programming."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, minimize

from steadyhand.certificate.proof import Partition
from steadyhand.design.synthesis.compensator import Compensator
from steadyhand.design.synthesis.problem import Problem
from steadyhand.design.synthesis.structures import Structure
from steadyhand.design.synthesis.trial import UNSTABLE, Trial

STEP = 0.4  # a unit move changes the loop's responses by about this share
WEAKEST = 0.03  # a direction with less than this share of the strongest's effect is not stretched
ITERATIONS = 18  # between changes of coordinates


class Tuned(NamedTuple):
    structure: Structure
    trial: Trial

    @classmethod
    def of(cls, problem: Problem, structure: Structure) -> Tuned:
        return cls(structure, Trial(problem, structure.compensator(problem.plant)))

    @property
    def merit(self) -> float:
        return self.trial.merit


class Coordinates:
    """Directions round a tuning that each change the loop by as much, and in unrelated ways.

    With J the numbers' effects on the responses, the basis is STEP (J J' + WEAKEST^2)^-1/2.
    Units, ill-conditioned plants and redundant numbers then need no care from a structure.
    """

    def __init__(self, start: Tuned, partition: Partition) -> None:
        self.start, self.problem = start, start.trial.problem
        self.free = start.structure.free(self.problem.plant, partition)
        self.origin, self.slowest = start.structure.vector(self.free), self.problem.band[0] / 20
        self.limits = start.structure.limits(self.free, self.slowest)
        # A compensator is linear in each gain, so any step gives its derivative.
        self.steps = np.where(np.isfinite(self.limits[0]), 1e-6, 1e-3 * abs(self.origin).max())
        changes = start.trial.changes(self._nearby(start, self.origin))
        effects = start.trial.effects(changes / self.steps[:, None, None, None])
        sizes = np.linalg.norm(effects, axis=1)
        # A logarithm with little effect yet, such as a new section's, moves by at most about 1.
        sizes = np.where(np.isfinite(self.limits[0]), np.maximum(sizes, STEP), sizes + 1e-300)
        effects /= sizes[:, None]
        squares, directions = np.linalg.eigh(effects @ effects.T)
        floor = np.sqrt(np.maximum(squares, 0) + WEAKEST**2)
        self.basis = STEP * directions / floor / np.where(sizes > 1e-290, sizes, np.inf)[:, None]

    def use_knobs(self) -> None:
        """Keep to the structure's few main gains, where a search with no gradient gets further."""
        if knobs := self.start.structure.knobs():
            self.basis = STEP * np.array([knob.vector(self.free) - self.origin for knob in knobs]).T

    def vector(self, point: np.ndarray) -> np.ndarray:
        return np.clip(self.origin + self.basis @ point, *self.limits)

    def tuned(self, point: np.ndarray) -> Tuned:
        return Tuned.of(self.problem, self._structure(point))

    def mode_margins(self, point: np.ndarray) -> np.ndarray:
        """log(|z - 1| / its least allowed) of each free pole z, from the slowest on."""
        least = min(self.slowest, self.start.structure.modes.min(initial=np.inf))
        return np.log(self._structure(point).modes / (least + 1e-300) + 1e-9)

    def _structure(self, point: np.ndarray) -> Structure:
        return self.start.structure.with_vector(self.free, self.vector(point))

    def gradients(self, at: Tuned, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the cost and the excess, for a unit change of each number."""
        cost, excess = at.trial.gradients(self._nearby(at, vector))
        return cost / self.steps, excess / self.steps

    def _nearby(self, at: Tuned, vector: np.ndarray) -> list[Compensator]:
        return [
            at.structure.with_vector(self.free, moved).compensator(self.problem.plant)
            for moved in vector + np.diag(self.steps)
        ]


def optimise(start: Tuned, partition: Partition, rounds: int = 4) -> Tuned:
    """Never worse than the start. It stops early once a round gains under 0.3%."""
    for _ in range(rounds if start.merit < UNSTABLE else 0):
        before, start = start.merit, _descend(Coordinates(start, partition))
        if start.merit > before - 0.003:
            break
    return start


def _descend(coordinates: Coordinates) -> Tuned:
    """SLSQP on an exact penalty, which needs no start that meets the limits:

        minimise cost(x) + t1 + t2   with   penalty_i excess_i(x) <= t_i,   t >= 0.

    The first limit is on the sensitivity, and the second on the ripple.
    """
    best = last = coordinates.start
    size, penalties = len(coordinates.origin), coordinates.problem.requirements.penalties
    at, slopes = np.zeros(size), None
    rippled = np.arange(len(best.trial.excess)) >= len(best.trial.excess) - len(
        best.trial.compensator.ki
    )
    # In these units each excess costs 1, and the solver's first steps are of a sensible length.
    allowance = np.column_stack([~rippled, rippled]) / penalties
    bounded = np.isfinite(coordinates.limits[0])
    inward = np.vstack([coordinates.basis[bounded], -coordinates.basis[bounded]])
    room = np.concatenate((coordinates.limits - coordinates.origin)[:, bounded] * [[-1], [1]])

    def trial(x: np.ndarray) -> Trial:
        nonlocal best, last, at, slopes
        if not np.array_equal(x[:size], at):
            at, slopes = x[:size].copy(), None
            last = coordinates.tuned(at)
            if last.merit < best.merit and (coordinates.mode_margins(at) > -0.2).all():
                best = last
        return last.trial

    def gradients(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal slopes
        if trial(x).merit >= UNSTABLE:
            raise StopIteration
        slopes = slopes or coordinates.gradients(last, coordinates.vector(at))
        return slopes[0] @ coordinates.basis, slopes[1] @ coordinates.basis

    def cost(x: np.ndarray) -> float:
        found = trial(x)
        return found.cost + x[size:].sum() if found.merit < UNSTABLE else best.merit + 3

    def slack(x: np.ndarray) -> np.ndarray:
        excess = trial(x).excess if trial(x).merit < UNSTABLE else best.trial.excess + 0.2
        limits = room + inward @ x[:size], coordinates.mode_margins(x[:size])
        return np.concatenate([allowance @ x[size:] - excess, *limits])

    def slack_gradient(x: np.ndarray) -> np.ndarray:
        limits = inward
        if len(coordinates.start.structure.modes):
            limits = np.vstack(
                [inward, np.atleast_2d(approx_fprime(x[:size], coordinates.mode_margins))]
            )
        return np.vstack(
            [np.hstack([-gradients(x)[1], allowance]), np.pad(limits, ((0, 0), (0, 2)))]
        )

    over = [max(best.trial.excess[rows].max(), 0) for rows in (~rippled, rippled)] * penalties
    with contextlib.suppress(StopIteration, np.linalg.LinAlgError):
        minimize(
            cost,
            np.append(at, over),
            method="SLSQP",
            jac=lambda x: np.append(gradients(x)[0], [1, 1]),
            bounds=[(-6, 6)] * size + [(0, None)] * 2,
            constraints={"type": "ineq", "fun": slack, "jac": slack_gradient},
            options={"maxiter": ITERATIONS, "ftol": 2e-4},
        )
    return best
