"""A checked certificate in plain words: what is proved, on which assumptions, and what is not."""

from __future__ import annotations

import dataclasses
import html
import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from steadyhand.certificate.funnels import statement as funnels
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.proof import Claims, Extent, Proof, sides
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
from steadyhand.plants.intervals import point, within
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant, listing
from steadyhand.signals import Signal


class ProvedCase(NamedTuple):
    plant: Plant
    proof: Proof
    claims: Claims

    @property
    def time_constant(self) -> float:
        return -self.plant.dt / math.log(self.claims.rate)

    @property
    def leaves_box(self) -> np.ndarray:
        """Which states are not proved to keep to the plant's box."""
        extent, box = self.claims.region, self.plant.state_reach
        return ~within(sides(np.full(1, np.inf) if extent is None else extent.state), box)

    @property
    def needs_contact(self) -> bool:
        model = self.plant.model
        nodes = (model.graph if isinstance(model, NonlinearModel) else model.formulas).nodes
        return any(node.operation == "in_contact" for node in nodes)


@dataclasses.dataclass(frozen=True, repr=False)
class Certificate:
    """What is proved of a controller. Print it for the claims and their assumptions in words.

    Every claim was derived by the checker. `design` holds the gains and margins, which are not
    proved. Most controllers have one of `cases`; an arm has one for each period.
    """

    law: Law
    cases: tuple[ProvedCase, ...]
    notes: tuple[str, ...] = ()
    checksum: str = ""
    worst_simulated: np.ndarray | None = None  # beside the unsaturated tube, and the whole one
    design: dict[str, Any] | None = None  # the core's structure, gains and margins; not proved
    design_words: tuple[str, ...] = ()

    @property
    def rate(self) -> float:
        """The proved factor of contraction in one period: see the statement for when it holds."""
        return max(case.claims.rate for case in self.cases)

    def statement(self) -> dict[str, list[str]]:
        """The sentences under each heading, such as "Proved", "Assumed" and "Not proved"."""

        def each(sentences: Any) -> list[str]:
            if len(self.cases) == 1:
                return sentences(self.cases[0])
            return [f"{c.plant.name}: {text}" for c in self.cases for text in sentences(c)]

        statement = {"Design": list(self.design_words)} if self.design_words else {}
        statement |= {
            "Proved": each(lambda case: _proved(case, self.law)),
            "Assumed": each(_assumed),
            "Not proved": [*_not_proved(self.cases, self.law), *self.notes],
        }
        if self.worst_simulated is not None:
            plant = self.cases[0].plant
            tracked = [plant.measurements[i] for i in plant.tracked]
            free, worst = (reached(tracked, row[plant.tracked]) for row in self.worst_simulated)
            worst = (
                worst if free == worst else f"{free} with no limit reached, and {worst} at a limit"
            )
            statement["Simulated"] = [
                f"Beside the tube: the worst case found moves a run by {worst}."
            ]
        return statement

    def summary(self) -> dict[str, Any]:
        """Plain data, for JSON. The figures of a single case stand at the top level."""
        cases = [_figures(case) | _residual_figures(case.plant, self.law) for case in self.cases]
        words = {key.lower().replace(" ", "_"): text for key, text in self.statement().items()}
        figures: dict[str, Any] = (
            cases[0] if len(cases) == 1 else {"rate": self.rate, "cases": cases}
        )
        if self.worst_simulated is not None:
            figures["worst_unsaturated"], figures["worst_simulated"] = self.worst_simulated.tolist()
        if self.design is not None:
            words |= {"design": {**self.design, "words": words.get("design", [])}}  # type: ignore[dict-item]
        return {"certified": True, **figures, **words, "checksum": self.checksum}

    def __repr__(self) -> str:
        lines = [f"Certified: {', '.join(case.plant.name for case in self.cases)}"]
        for heading, sentences in self.statement().items():
            lines += [f"{heading}:", *(f"  - {sentence}" for sentence in sentences)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return "".join(
            f"<h3>{heading}</h3><ul>{''.join(f'<li>{html.escape(s)}</li>' for s in sentences)}</ul>"
            for heading, sentences in self.statement().items()
        )


def _proved(case: ProvedCase, law: Law) -> list[str]:
    plant, proof, claims = case
    if law.chain is not None:
        return funnels.proved(plant, law, claims)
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
    figures, unit = _residual_figures(plant, law)["residual"], plant.time_unit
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


def _residual_figures(plant: Plant, law: Law) -> dict[str, Any]:
    if (part := law.residual) is None:
        return {"residual": None}
    decay = -math.log(max(float(part.fade), 1e-300))
    life = life_of(part)
    figures = {"cap": part.cap.tolist(), "life": life * plant.dt, "time_constant": plant.dt / decay}
    if isinstance(part, Residual):
        figures["move"] = (1 / part.watch.max(axis=1).clip(min=1e-300)).tolist()
    return {"residual": figures | {"feedforward": is_feedforward(law)}}


def _assumed(case: ProvedCase) -> list[str]:
    plant, facts = case.plant, case.plant.facts()
    unlike = np.ptp(plant.delay_min) or np.ptp(plant.delay_max)
    delay = facts["delay"] + " (each input has its own part of that range)" * bool(unlike)
    if (plant.delay_min < plant.delay_max).any():
        delay += ", which is " + (
            "a whole number of periods" if plant.whole_delays else "any time in that range"
        )
    sentences = [
        f"The plant is the saved model ({facts['model']}). "
        f"Uncertain but constant: {facts['uncertain']}.",
        f"The controller runs every {facts['period']} in float64, with its own limits and "
        f"anti-windup ({facts['limits']}).",
        f"The input's delay is {delay}. " + _jitter(plant),
        "A load is constant within a period, and the bounds are of the samples.",
    ]
    if plant.fitted_to is not None:
        sentences.insert(
            1,
            f"The model and its uncertainty came from data ({plant.fitted_to}), which is evidence "
            "and not proof: the real plant may lie outside them, above all beyond what was logged.",
        )
    if (error := plant.unmodelled) is not None:
        sizes = (
            f"{s.name}: {low:g} at rest, 1 at {frequency:g} rad/{plant.time_unit}, "
            f"{high:g} far above"
            for s, frequency, low, high in zip(
                plant.inputs, error.frequency, error.low, error.high, strict=True
            )
        )
        sentences.append(
            "On each input the sampled plant may differ from the model by a stable, linear error "
            f"whose relative size rises with frequency ({listing(list(sizes))}). Runs converge for "
            "every such error. The rate and the bounds also need its own modes to decay at that "
            "rate: its size must hold on the circle |z| = rate."
        )
    if plant.wrap is not None:
        angles = zip(plant.measurements, plant.first_angle, plant.wrap, strict=True)
        starts = listing([f"{s.amount(angle)} for {s.name}" for s, angle, turn in angles if turn])
        sentences.append(
            f"An angle that wraps starts within half a turn of {starts}, and moves by less than "
            "half a turn in a period. The claims are of angles and set-points that count their "
            "turns."
        )
    if case.leaves_box.any():
        sentences.append("The model also holds outside state_min to state_max.")
    return sentences + ["The contact lasts."] * case.needs_contact


def _jitter(plant: Plant) -> str:
    if plant.jitter is None:
        return "It is constant."
    most = allowed([Signal(s.name, plant.time_unit) for s in plant.inputs], plant.jitter * plant.dt)
    steps = " in whole periods" * plant.whole_delays
    return (
        f"Each command's may stray from it by {most}{steps}, alike in the two runs. A command that "
        "a newer one overtakes is dropped."
    )


def _not_proved(cases: Sequence[ProvedCase], law: Law) -> list[str]:
    if law.chain is not None:
        return funnels.not_proved(cases[0].plant, law)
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


def _figures(case: ProvedCase) -> dict[str, Any]:
    plant, proof, claims = case
    region = None
    if isinstance(proof.scope, Chained):
        region = funnels.region(plant, claims)
    elif claims.region is not None:
        start, state = sides(claims.region.start), sides(claims.region.state)
        region = {
            "start_radius": np.minimum(-start.low, start.high),
            "reference_radius": proof.scope.reference_radius(plant),
            "state_radius": state.magnitude,
        }
        for name, box in (("start", start), ("state", state)):
            region[f"{name}_min"], region[f"{name}_max"] = plant.x_point + np.array(
                [box.low, box.high]
            )
    narrow = claims.measurement_tube if claims.unsaturated_tube is None else claims.unsaturated_tube
    faces = ("proportional_low", "proportional_high", "integral_low", "integral_high")
    return {
        "plant": plant.name,
        "fitted_to": plant.fitted_to,
        "scope": "in contact" if case.needs_contact and not region else proof.scope.name,
        "rate": claims.rate,
        "time_constant": case.time_constant,
        "time_unit": plant.time_unit,
        "overshoot": claims.overshoot,
        "disturbance": {"load": plant.load.tolist(), "noise": plant.noise.tolist()},
        "tube": {
            "state": claims.state_tube.tolist(),
            "measurement": claims.measurement_tube.tolist(),
            "command": claims.command_tube.tolist(),
            "measurement_unsaturated": narrow.tolist(),
        },
        "region": region and {name: value.tolist() for name, value in region.items()},
        "only_converges": claims.only_converges,
        "keeps_state_box": not case.leaves_box.any(),
        "slope_box": dict(zip(faces, proof.box.faces.tolist(), strict=True)),
        "blocks": len(proof.blocks),
        "cells": len(proof.scope.decay)
        if isinstance(proof.scope, Chained)
        else sum(len(block.cells) for block in proof.blocks),
    }
