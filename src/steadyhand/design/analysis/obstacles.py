"""Evidence that no proof can exist: a plant in the range for which the task or the PI fails."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from steadyhand.certificate.cells import Span
from steadyhand.certificate.proof import SlopeBox
from steadyhand.certificate.scope import Global, Regional
from steadyhand.controller.law import Law
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.cutting import BlockSearch
from steadyhand.errors import InputError, NotCertified
from steadyhand.plants.analysis import equilibration, lasting_poles, per_unit_time
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges

_SINGULAR = 1e-14


class Unstable(NotCertified):
    """The user's own controller is unstable on a plant in the range."""


def too_few_inputs(plant: Plant) -> str | None:
    m, wanted = len(plant.inputs), int(plant.integrate.sum())
    if wanted > m and plant.controller is None:
        return (
            f"{wanted} measurements cannot all follow their references with {m} inputs: track "
            "fewer, or set integrate = false for some"
        )
    return None


def impossibility(plant: Plant) -> str | None:
    """A mode that cannot be stabilised, or a singular gain at rest, on a linear plant."""
    (n, m, _), wanted = plant.model.shape, int(plant.integrate.sum())
    if not isinstance(plant.model, LinearModel):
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
    if plant.controller is not None:
        return None

    system = _at_rest(plant, ranges(plant.factors).centre)
    if wanted and np.linalg.matrix_rank(system * equilibration(system)) < n + wanted:
        return "the plant's steady-state gain is singular, so its outputs cannot be set apart"
    if wanted == m and _holds_singular_gain(plant, 1.0):
        return (
            "the range holds a plant whose steady-state gain is singular (its determinant "
            "changes sign), and no controller with integral action is stable for that one"
        )
    return None


def hindrance(plant: Plant) -> str | None:
    """What makes this plant hard for any controller, if it has a known difficulty."""
    a, unit = per_unit_time(plant).a, plant.time_unit
    poles = lasting_poles(plant, a)
    rates = np.log(abs(1 + poles * plant.dt)) / plant.dt if plant.discrete else poles.real
    rate, delay = rates.max(initial=0), plant.dt * (plant.delay_max.min() + 0.5)
    if rate * delay > 0.3:
        return (
            f"an unstable pole at {rate:.3g} per {unit} meets {delay:.3g} {unit} of delay and "
            "hold, so any controller's complementary sensitivity peaks at about "
            f"{np.exp(min(rate * delay, 700)):.3g} or more"
        )
    if isinstance(plant.model, LinearModel) and plant.integrate.sum() == len(plant.inputs) > 1:
        for width in (1.1, 1.25, 1.5, 2.0):
            if _holds_singular_gain(plant, width):
                return (
                    "the steady-state gain is nearly singular: it would be singular in a range "
                    f"{width:g} times as wide"
                )
    return None


def _at_rest(plant: Plant, factors: np.ndarray) -> np.ndarray:
    """[[A, B], [C, 0]], for the outputs that have integrators."""
    a, b, c = per_unit_time(plant, factors)
    summed = c[plant.tracked[plant.integrate]]
    return np.block([[a, b], [summed, np.zeros((len(summed), len(b.T)))]])


def _holds_singular_gain(plant: Plant, width: float) -> bool:
    """Whether the determinant changes sign in a range this many times as wide."""
    whole = ranges(plant.factors)
    scale = equilibration(middle := _at_rest(plant, whole.centre))
    sign, reach = np.linalg.slogdet(middle * scale).sign, width * whole.radius

    def badness(factors: np.ndarray) -> float:
        return -sign * np.linalg.det(_at_rest(plant, factors) * scale)

    try:
        return worst_corner(whole.centre - reach, whole.centre + reach, badness)[1] > 0
    except InputError:  # the model is undefined out there
        return False


def instability(plant: Plant, law: Law) -> str | None:
    """A plant in the range that this law leaves unstable, if one is found."""
    if not isinstance(plant.model, LinearModel):
        return None
    try:
        span, radius = least_stable(plant, law)
    except NotCertified:  # it cannot even be sampled
        return None
    if radius <= 1 + 1e-9:
        return None
    delay = ", ".join(f"{steps * plant.dt:g}" for steps in span.delay.high)
    return (
        f"your controller is unstable on a plant in the range, with a delay of {delay} "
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
    """The corner found with the largest pole, for the core away from its limits."""
    search, m = exact_search(plant, law, limits=False), len(plant.inputs)

    def spectral_radius(values: np.ndarray) -> float:
        span = Span(tuple(values), tuple(values), m, plant.whole_delays)
        loop = search.loop(law, SlopeBox.around_pi(m, 0.0), span)
        doubt = np.diagonal(loop.rounding).sum()
        return abs(np.linalg.eigvals(loop.step[:, : len(loop.step)])).max() - doubt

    corner, radius = worst_corner(
        np.array(search.whole.low), np.array(search.whole.high), spectral_radius
    )
    # A resonance can meet its worst phase anywhere in a range of delay.
    for row in np.linspace(search.whole.low, search.whole.high, 12)[1:-1, -m:]:
        inside = np.append(corner[:-m], row.round() if plant.whole_delays else row)
        if (plant.delay_min < plant.delay_max).any() and (
            found := spectral_radius(inside)
        ) > radius:
            corner, radius = inside, found
    return Span(tuple(corner), tuple(corner), m, plant.whole_delays), radius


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
