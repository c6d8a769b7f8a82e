"""Evidence that no proof can exist: a plant in the range for which the task or the PI fails."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from steadyhand.certificate.cells import Span
from steadyhand.certificate.proof import SlopeBox
from steadyhand.certificate.scope import Global, Regional
from steadyhand.controller.law import Law
from steadyhand.design.analysis.blocks import is_large, whole_partition
from steadyhand.design.analysis.cutting import BlockSearch
from steadyhand.design.synthesis.gains import pi_law
from steadyhand.errors import NotCertified
from steadyhand.plants.analysis import lasting_poles, per_unit_time
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges

_SINGULAR = 1e-14


def impossibility(plant: Plant) -> str | None:
    """Why no controller of this kind can exist, if that can be shown."""
    (n, m, _), wanted = plant.model.shape, int(plant.integrate.sum())
    if wanted > m and plant.pi is None:
        return (
            f"{wanted} measurements cannot all follow their references with {m} inputs: track "
            "fewer, or set integrate = false for some"
        )
    if not isinstance(plant.model, LinearModel) or is_large(plant):
        return None
    a, b, c = per_unit_time(plant)
    for pole in lasting_poles(plant, a):
        shifted = a - pole * np.eye(n)
        for matrix, verb in (
            (np.hstack([shifted, b]), "moved by the inputs"),
            (np.vstack([shifted, c]).T, "seen in the measurements"),
        ):
            if np.linalg.svd(matrix * equilibration(matrix), compute_uv=False)[n - 1] <= _SINGULAR:
                return f"a mode that does not decay cannot be {verb}: add an input or a sensor"
    if plant.pi is not None:
        return None

    def at_rest(factors: np.ndarray) -> np.ndarray:
        a, b, c = per_unit_time(plant, factors)
        return np.block([[a, b], [c[plant.tracked[plant.integrate]], np.zeros((wanted, m))]])

    whole = ranges(plant.factors)
    system = at_rest(whole.centre)
    scale = equilibration(system)
    if wanted and np.linalg.matrix_rank(system * scale) < n + wanted:
        return "the plant's steady-state gain is singular, so its outputs cannot be set apart"
    if wanted == m:
        sign = np.sign(np.linalg.det(system * scale))
        least = worst_corner(
            whole.low, whole.high, lambda f: -sign * np.linalg.det(at_rest(f) * scale)
        )[1]
        if least > 0:
            return (
                "the range holds a plant whose steady-state gain is singular (its determinant "
                "changes sign), and no controller with integral action is stable for that one"
            )
    return None


def equilibration(matrix: np.ndarray) -> np.ndarray:
    """Factors on rows and columns that bring all entries near 1, so that rank ignores units.

    They minimise the sum of log|entry|^2 over the entries that are not zero (Curtis and Reid).
    """
    rows, columns = np.nonzero(matrix)
    which = np.hstack([np.eye(len(matrix))[rows], np.eye(matrix.shape[1])[columns]])
    logs = np.linalg.lstsq(which, -np.log(abs(matrix[rows, columns])))[0]
    scale = np.exp(logs[: len(matrix), None] + logs[len(matrix) :])
    for axis in (1, 0):
        scale /= np.where(
            matrix.any(axis, keepdims=True), abs(matrix * scale).max(axis, keepdims=True), 1
        )
    return scale


def instability(plant: Plant) -> str | None:
    """A plant in the range that the user's PI leaves unstable, if one is found."""
    if plant.pi is None or not isinstance(plant.model, LinearModel) or is_large(plant):
        return None
    try:
        span, radius = least_stable(plant, pi_law(plant, plant.pi.kp, plant.pi.ki))
    except NotCertified:  # it cannot even be sampled
        return None
    if radius <= 1 + 1e-9:
        return None
    delay = ", ".join(f"{steps * plant.dt:g}" for steps in span.delay)
    return (
        f"the given PI is unstable on a plant in the range, with a delay of {delay} "
        f"{plant.time_unit}: a pole of the sampled loop has magnitude {radius:.6g}"
    )


def exact_search(plant: Plant, law: Law, limits: bool) -> BlockSearch:
    """The whole loop as one block, with a nonlinear plant linearised at its operating point."""
    n, m, _ = plant.model.shape
    at_rest = Regional(np.zeros(n), np.zeros(m), np.zeros(len(plant.tracked)))
    keep_limits = limits and isinstance(plant.model, LinearModel)
    return BlockSearch(
        plant, whole_partition(plant, law).members(0), Global() if keep_limits else at_rest
    )


def least_stable(plant: Plant, law: Law) -> tuple[Span, float]:
    """The corner found with the largest pole, for the PI away from its limits."""
    search, m = exact_search(plant, law, limits=False), len(plant.inputs)

    def spectral_radius(values: np.ndarray) -> float:
        span = Span(tuple(values), tuple(values), m)
        step = search.loop(law, SlopeBox.around_pi(m, 0.0), span).step
        return abs(np.linalg.eigvals(step[:, : len(step)])).max()

    corner, radius = worst_corner(
        np.array(search.whole.low), np.array(search.whole.high), spectral_radius
    )
    return Span(tuple(corner), tuple(corner), m), radius


def worst_corner(
    low: np.ndarray, high: np.ndarray, badness: Callable[[np.ndarray], float]
) -> tuple[np.ndarray, float]:
    """A local search over the corners of a box, flipping one side at a time."""
    found = []
    for upper in (np.ones(len(low), bool), np.zeros(len(low), bool)):
        worst = badness(np.where(upper, high, low))
        for _ in range(3):
            before = worst
            for side in np.flatnonzero(low < high):
                upper[side] ^= True
                trial = badness(np.where(upper, high, low))
                upper[side] ^= not trial > worst
                worst = max(worst, trial)
            if worst == before:
                break
        found.append((np.where(upper, high, low), float(worst)))
    return max(found, key=lambda pair: pair[1])
