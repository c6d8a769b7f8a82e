"""A checked certificate in plain words: what is proved, on which assumptions, and what is not."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from steadyhand.certificate import contraction
from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.contraction import residual_figures
from steadyhand.certificate.funnels import statement as funnels
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.wording import (
    allowed,
    between,
    reached,
)
from steadyhand.controller.law import Law
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant, listing
from steadyhand.signals import Signal


class Wording(Protocol):
    """How one kind of proof is stated."""

    def proved(self, case: ProvedCase, law: Law) -> list[str]: ...

    def not_proved(self, cases: Sequence[ProvedCase], law: Law) -> list[str]: ...

    def headline(self, case: ProvedCase, law: Law) -> str:
        """A few sentences, which may say less than `proved`, and never more."""

    def region(self, case: ProvedCase) -> dict[str, np.ndarray] | None:
        """The allowed starts, and the states that can follow them."""

    def cells(self, case: ProvedCase) -> int: ...


def wording_of(case: ProvedCase) -> Wording:
    return funnels if isinstance(case.proof.scope, Chained) else contraction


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

        wording = wording_of(self.cases[0])
        statement = {"Design": list(self.design_words)} if self.design_words else {}
        statement |= {
            "Proved": each(lambda case: wording.proved(case, self.law)),
            "Assumed": each(lambda case: _assumed(case) + _derated(case.plant, self.law)),
            "Not proved": [*wording.not_proved(self.cases, self.law), *self.notes],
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
        cases = [_figures(case) | residual_figures(case.plant, self.law) for case in self.cases]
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


def _derated(plant: Plant, law: Law) -> list[str]:
    limits = Interval(law.frame.command_min, law.frame.command_max)
    if not len(own := np.flatnonzero((limits.low > plant.u_min) | (limits.high < plant.u_max))):
        return []
    kept = between([plant.inputs[i] for i in own], limits[own], premise=False)
    return [f"The controller's limits are tighter than u_min and u_max: {kept}."]


def _jitter(plant: Plant) -> str:
    if plant.jitter is None:
        return "It is constant."
    most = allowed([Signal(s.name, plant.time_unit) for s in plant.inputs], plant.jitter * plant.dt)
    steps = " in whole periods" * plant.whole_delays
    return (
        f"Each command's may stray from it by {most}{steps}, alike in the two runs. A command that "
        "a newer one overtakes is dropped."
    )


def _figures(case: ProvedCase) -> dict[str, Any]:
    plant, proof, claims = case
    wording = wording_of(case)
    region = wording.region(case)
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
        "cells": wording.cells(case),
    }
