"""What a proof of contraction, global or in a region, proves in plain words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.proof import Extent, sides
from steadyhand.certificate.wording import (
    allowed,
    between,
    down,
    limits_kept,
    pace,
    reached,
    states_of,
    up,
)
from steadyhand.controller.build import is_feedforward, life_of
from steadyhand.controller.law import Law
from steadyhand.controller.residual import Residual
from steadyhand.plants.intervals import point
from steadyhand.plants.plant import Plant, listing


def proved(case: ProvedCase, law: Law) -> list[str]:
    plant, proof, claims = case
    tracked = [plant.measurements[i] for i in plant.tracked]
    local = proof.scope.name != "global"
    where = "that stay in contact " * case.needs_contact + "in the region " * local
    p_low, p_high, i_low, i_high = proof.box.faces
    speed = pace(plant, claims.rate, claims.overshoot)
    sentences = [
        f"Contraction: any two runs of the core loop {where}converge to each other, {speed}"
    ]
    if claims.only_converges:
        sentences = [
            "Convergence: with constant references and load and no noise, every run of the core "
            f"loop {where}converges, through any limit, to one rest with no input at a limit, "
            + speed,
            "Contraction: two such runs that share their references, however those move, converge "
            "to each other at that rate for as long as neither meets a limit.",
        ]
    if np.ptp(proof.box.faces) > 1e-3:
        wider = " (some inputs allow more)" * bool(np.ptp(proof.box.faces, axis=1).any())
        sentences.append(
            f"That holds for every network whose proportional slopes are {up(p_low.max()):g} to "
            f"{down(p_high.min()):g} times the linear core's and integral slopes "
            f"{up(i_low.max()):g} to "
            f"{down(i_high.min()):g}{wider}, so at every step of training."
        )
    disturbances = (
        f"a load within {allowed(plant.inputs, plant.load)} and noise within "
        f"{allowed(plant.measurements, plant.noise)}"
    )
    tube = reached(tracked, claims.measurement_tube[plant.tracked])
    if plant.disturbances is not None:
        given = plant.disturbances
        disturbances = f"disturbances within {allowed(given.signals, given.bound)}, {disturbances}"
    if claims.unsaturated_tube is not None:
        narrow = reached(tracked, claims.unsaturated_tube[plant.tracked])
        tube = (
            tube
            if narrow == tube and not claims.only_converges
            else f"{narrow} while no limit is reached, and {tube} even at a limit"
            + ", measured from its rest" * claims.only_converges
        )
    sentences.append(f"Tube: {disturbances} move such a run by at most {tube}.")
    if claims.region is not None:
        sentences += _of_the_region(case, claims.region, law)
    if claims.offset_free.any():
        names = listing(
            [s.name for s, free in zip(tracked, claims.offset_free, strict=True) if free]
        )
        sentences.append(f"At a rest with no input at a limit, there is no error on {names}.")
    return sentences + _of_the_residual(plant, law, claims.only_converges)


def _of_the_region(case: ProvedCase, extent: Extent, law: Law) -> list[str]:
    plant, scope = case.plant, case.proof.scope
    tracked, at = [plant.measurements[i] for i in plant.tracked], plant.y_point[plant.tracked]
    radius, states = scope.reference_radius(plant), states_of(plant)
    if extent.start.ndim == 1:
        starts = f"within {allowed(states, extent.start)} of the operating point"
        references = f"within {allowed(tracked, radius)} of it"
        stays = reached(tracked, extent.measurement[plant.tracked])
    else:
        starts = between(states, point(plant.x_point) + sides(extent.start), premise=True)
        references = "from " + between(tracked, scope.references(plant), premise=True)
        stays = between(tracked, point(at) + sides(extent.measurement)[plant.tracked], False)
    limits = "no limit is reached, and it"
    if np.min(scope.least_slopes(plant, law)) < 1:
        limits = "an input may reach its limit, and the loop"
    sentences = [
        f"Region: after reset() from {starts}, with any references {references} "
        f"({down(plant.share_of_references(radius), 2):.0%} of the range asked for), and that "
        f"load and noise, the loop never leaves the region: {limits} stays within {stays}."
    ]
    if kept := limits_kept(plant, not case.leaves_box.any()):
        sentences.append(
            "Limits: from those starts, for any of those references, any weights and any load "
            f"within its bound, {kept} are never crossed."
        )
    return sentences


def _of_the_residual(plant: Plant, law: Law, only_converges: bool) -> list[str]:
    if (part := law.residual) is None:
        return []
    figures, unit = residual_figures(plant, law)["residual"], plant.time_unit
    cap, life = reached(plant.inputs, part.cap), f"{up(figures['life']):g} {unit}"
    if not isinstance(part, Residual):
        return [
            f"The residual is within {cap}, and exactly zero from {life} after a reset or the last "
            "step of a resting reference. Until then the loop is bounded; afterwards it contracts."
        ]
    moving = [plant.measurements[index] for index in plant.tracked]
    if (given := plant.disturbances) is not None:
        moving += [given.signals[index] for index in np.flatnonzero(given.measured)]
    what = "reference" + " or measured disturbance" * (len(moving) > len(plant.tracked))
    verb = "converges" if only_converges else "contracts"
    bounded = f"While it acts the loop is bounded; otherwise it {verb}."
    if figures["feedforward"]:
        bounded = (
            f"It is a feed-forward, which reads nothing but each {what}. So two runs that share "
            "those, and the output at any reset, contract at every instant"
            + " at which neither meets a limit" * only_converges
            + "."
        )
    return [
        f"The residual is within {cap}, and has a finite gain from the movement of a {what}: each "
        f"move within {allowed(moving, np.array(figures['move']))} adds at most that much to its "
        "bound, any other move in proportion, and the bound fades with a time constant of at most "
        f"{up(figures['time_constant']):g} {unit}. After a reset, the first reference counts as a "
        f"move from the output. The residual is exactly zero from {life} after the last move. "
        + bounded
    ]


def residual_figures(plant: Plant, law: Law) -> dict[str, Any]:
    if (part := law.residual) is None:
        return {"residual": None}
    decay = -math.log(max(float(part.fade), 1e-300))
    life = life_of(part)
    figures = {"cap": part.cap.tolist(), "life": life * plant.dt, "time_constant": plant.dt / decay}
    if isinstance(part, Residual):
        figures["move"] = (1 / part.watch.max(axis=1).clip(min=1e-300)).tolist()
    return {"residual": figures | {"feedforward": is_feedforward(law)}}


def not_proved(cases: Sequence[ProvedCase], law: Law) -> list[str]:
    sentences = ["Cost, overshoot in a step response, and whether a set-point can be reached."]
    if any(case.needs_contact for case in cases):
        sentences.append("Anything out of contact: the approach, and making or losing contact.")
    for case in cases:
        if (out := case.leaves_box).any():
            states, bound = list(compress(states_of(case.plant), out)), ""
            if (extent := case.claims.region) is not None:
                reach = (point(case.plant.x_point) + sides(extent.state))[out]
                bound = f": it is proved only to stay within {between(states, reach, False)}"
            sentences.append(f"That the state keeps to state_min and state_max{bound}.")
    if any(case.proof.scope.name != "global" for case in cases):
        sentences.append(
            "Anything outside the region, and a reset or take-over at another command."
        )
    elif any(case.claims.region for case in cases):
        sentences.append("The limits, from other starts or after a reset at another command.")
    if any(case.claims.only_converges for case in cases):
        sentences.append("Contraction while an input is at a limit.")
    if any(case.plant.whole_delays for case in cases):
        sentences.append("A delay that ends between two samples.")
    if any(case.plant.jitter is None for case in cases):
        sentences.append("A delay that varies (jitter).")
    if is_feedforward(law):
        sentences.append(
            "Contraction while the feed-forward acts, between runs that were reset at different "
            "outputs, or with an outside agent in its place."
        )
    elif law.residual is not None:
        sentences.append("Contraction while the residual acts.")
    sentences.append("A reference that depends on the plant's state, as from an outer loop.")
    return [*sentences, "The loop while its command is overridden, or a step is skipped or faults."]


def headline(case: ProvedCase, law: Law) -> str:
    where = ", from the stated starts and with reference, load and noise within their bounds"
    where *= case.proof.scope.name != "global"
    where += ", for as long as the contact lasts" * case.needs_contact
    claim = "contracts: two runs with the same reference, load and noise converge to each other"
    if case.claims.only_converges:
        claim = "comes to rest under a constant reference and load with no noise"
    text = f"For every plant in the stated range{where}, the loop under the core {claim}."
    if is_feedforward(law):
        text += " The learned part is a bounded feed-forward."
    elif law.residual is not None:
        text += " While the learned residual acts, the loop is only proved to stay bounded."
    if case.leaves_box.any():
        text += " It is not proved that the state stays within state_min and state_max."
    return text


def region(case: ProvedCase) -> dict[str, np.ndarray] | None:
    plant, proof, claims = case
    if claims.region is None:
        return None
    start, state = sides(claims.region.start), sides(claims.region.state)
    found = {
        "start_radius": np.minimum(-start.low, start.high),
        "reference_radius": proof.scope.reference_radius(plant),
        "state_radius": state.magnitude,
    }
    for name, box in (("start", start), ("state", state)):
        found[f"{name}_min"], found[f"{name}_max"] = plant.x_point + np.array([box.low, box.high])
    return found


def cells(case: ProvedCase) -> int:
    return sum(len(block.cells) for block in case.proof.blocks)
