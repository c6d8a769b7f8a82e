"""What a chain of funnels proves, in plain words."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.funnels.conditions import measures_all
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.proof import sides
from steadyhand.certificate.wording import (
    allowed,
    between,
    limits_kept,
    pace,
    reached,
    states_of,
    up,
)
from steadyhand.controller.build import life_of
from steadyhand.controller.law import Law
from steadyhand.plants.intervals import Interval, point
from steadyhand.plants.plant import Plant, listing


def proved(case: ProvedCase, law: Law) -> list[str]:
    plant, _, claims = case
    assert law.chain is not None and claims.region is not None
    unit, extent, count = plant.time_unit, claims.region, law.chain.funnels.low.shape[-1]
    tracked = [plant.measurements[i] for i in plant.tracked]
    references = between(tracked, Interval(plant.reference_min, plant.reference_max), premise=True)
    stays = between(
        tracked, (point(plant.y_point) + sides(extent.measurement))[plant.tracked], False
    )
    sentences = [
        f"Funnels: after reset() or take_over(), {_starts(plant, extent.start)}, the state never "
        f"leaves a chain of {count} funnels, and it stays within {stays}. That holds for "
        f"any references, a load within {allowed(plant.inputs, plant.load)}, noise within "
        f"{allowed(plant.measurements, plant.noise)}, and any weights or outside agent, so at "
        "every step of training. An input may reach its limit."
    ]
    if sees_state(law):
        sentences.append(
            "From any other start, the same holds from the first step that is in_region."
        )
    if plant.delay_line.any():
        sentences.append(
            "At any such start, each command that is still on its way must equal the one given."
        )
    if kept := limits_kept(plant, states=True):
        sentences.append(f"Limits: in the funnels, {kept} are never crossed, even between samples.")
    names = [signal.name for signal, free in zip(tracked, claims.offset_free, strict=True) if free]
    sentences += [
        f"Convergence: with constant references from {references} (100% of the range asked for), "
        "a constant load and no noise, the loop comes to rest"
        + f", with no error on {listing(names)}" * bool(names)
        + ". No time is proved for that. A reference outside the range is cut to it.",
        "Contraction: near the rest, on calm steps, the reference's own linear core acts alone. "
        "While two runs with the same reference, load and noise are both calm, and neither has "
        "retried since that reference last moved, they converge to each other, "
        + pace(plant, claims.rate, claims.overshoot),
        "Tube: that load and noise move such a run from one without them by at most "
        f"{reached(tracked, claims.measurement_tube[plant.tracked])}.",
    ]
    if law.residual is not None:
        sentences.append(
            f"The residual is within {reached(plant.inputs, law.residual.cap)} before the shield, "
            f"and exactly zero from {up(life_of(law.residual) * plant.dt):g} {unit} after the "
            "reference's last move."
        )
    return sentences


def not_proved(cases: Sequence[ProvedCase], law: Law) -> list[str]:
    lost = (
        "Anything outside the funnels: there in_region is false, and the controller does its best."
    )
    if law.recovery is not None:
        learned, plain = law.recovery.success
        lost += (
            f" A learned recovery acts there. Measured, not proved: {learned:.1%} of simulated "
            f"starts at any angle end inside, and {plain:.1%} without it. It takes a whole turn to "
            "leave the plant as it was, and may cross any limit on states or outputs."
        )
    if not sees_state(law):
        lost += " Nor is a return to them proved, because the observer may then be wrong."
    return [
        "Cost, overshoot in a step response, and how soon a set-point is reached.",
        "Contraction on a step that is not calm: in a large move, at a limit, or while the shield "
        "or the residual acts. There the loop only keeps to its funnels, and converges.",
        lost,
        *["A delay that ends between two samples."] * cases[0].plant.whole_delays,
        "Convergence with a reference that depends on the plant's state, as from an outer loop.",
        "The loop while its command is overridden, or a step is skipped or faults.",
    ]


def headline(case: ProvedCase, law: Law) -> str:
    return (
        "For every plant in the stated range, from the stated starts and with load and noise "
        "within their bounds, the state never leaves a chain of funnels, whatever the learned part "
        "does. With a constant reference and load and no noise, the loop comes to rest."
    )


def cells(case: ProvedCase) -> int:
    assert isinstance(case.proof.scope, Chained)
    return len(case.proof.scope.decay)


def region(case: ProvedCase) -> dict[str, np.ndarray]:
    """The starts count from a rest, and the states are in physical units."""
    plant, _, claims = case
    assert claims.region is not None
    state = point(plant.x_point) + sides(claims.region.state)
    start = claims.region.start[: len(plant.x_point)]
    return {"start_radius": start, "state_min": state.low, "state_max": state.high}


def _starts(plant: Plant, radii: np.ndarray) -> str:
    n, m, _ = plant.model.shape
    words = f"with the state within {allowed(states_of(plant), radii[:n])}"
    if len(radii) > n:
        commands = allowed(plant.inputs, radii[n:].reshape(-1, m).min(axis=0))
        words += f" and the command given within {commands}"
    return (
        f"{words} of the middle plant's rest (along its tangent in each funnel) for the first "
        "measured output, or for the nearest reference"
    )


def sees_state(law: Law) -> bool:
    assert law.chain is not None
    return measures_all(law.chain)
