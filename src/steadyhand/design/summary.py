"""A design as an engineer reads it: its structure, its gains and its margins."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from steadyhand.certificate.statement import Certificate
from steadyhand.design.design import approach
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, listing

MOST_SHOWN = 4  # inputs whose gains are printed; the JSON has them all


def described(certificate: Certificate, design: dict[str, Any]) -> Certificate:
    """The certificate with its design, and with the worst case found beside its tube."""
    plant = certificate.cases[0].plant
    words = (*_gains(plant, design), *_robustness(plant, design))
    certificate = dataclasses.replace(certificate, design=design, design_words=words)
    return approach(plant).with_worst_case(certificate)


def _gains(plant: Plant, design: dict[str, Any]) -> Iterator[str]:
    yield f"Structure: {design['structure']}."
    if "funnels" in design:
        yield (
            f"A governor and a shield keep the state in {design['funnels']} funnels, each with its "
            "own gains. Those that follow are for the middle of the range. With funnels an export "
            "is certified in float64, and not in float32."
        )
    if "reference_filter_time" in design:
        yield (
            "The references first pass two lags of "
            f"{design['reference_filter_time']:.3g} {plant.time_unit} each. Loads meet no such lag."
        )
    if "lead_times" in design:
        yield (
            "In place of r the core follows r + sum c T s r / (T s + 1), with T = "
            f"{_numbers(design['lead_times'])} {plant.time_unit} and c = "
            f"{_numbers(design['lead_gains'])}."
        )
    if "A" in design:
        yield (
            f"u = C x + D v + ki integral(r - y) and x+ = A x + B v, with v = [y; r; d] and ki = "
            f"{_numbers(design['ki'])}. The JSON has the matrices."
        )
    if "kp" not in design or len(plant.inputs) > MOST_SHOWN:
        return
    unit, derivative = plant.time_unit, "kd" in design
    terms = [
        f"{key} = {_numbers(design[key])}" for key in ("kp", "ki", "kd", "kr") if key in design
    ]
    terms += [f"Tf = {design['filter_time']:.4g} {unit}"] if derivative else []
    feedback = "ki (r - y) / s - kp y" + " - kd s y / (Tf s + 1)" * derivative
    feedback = f"F(s) ({feedback})" if "sections" in design else feedback
    yield f"u = kr r + {feedback}, with {', '.join(terms)}."
    kp, ki, kd = (design.get(key, [[0]])[0][0] for key in ("kp", "ki", "kd"))
    if np.size(design["kp"]) == 1 and kp * ki > 0 and kp * kd >= 0:
        standard = f"Kc = {kp:.4g}, Ti = {kp / ki:.4g} {unit}"
        standard += f", Td = {kd / kp:.4g} {unit}" if derivative else ""
        yield f"In standard form: {standard}, set-point weight b = {design['kr'][0][0] / kp:.3g}."
    for stage in design.get("sections", ()):
        for signal, (wz, zz, wp, zp) in zip(plant.inputs, stage, strict=True):
            yield (
                f"F(s) on {signal.name} has zeros at {wz:.4g} rad/{unit} with damping {zz:.3g}, "
                f"and poles at {wp:.4g} with damping {zp:.3g}; its gain at rest is 1."
            )
    for signal, taps in zip(plant.inputs, design.get("predictor_taps", ()), strict=False):
        if any(taps):
            yield (
                f"The predictor takes from {signal.name} {sum(taps):.4g} times a weighted mean of "
                f"its last {np.count_nonzero(taps)} values."
            )
    if "feedforward" in design:
        yield (
            f"The measured disturbances add {_numbers(design['feedforward'])} times their value, "
            f"and {_numbers(design['feedforward_lead'])} times it less a lag of "
            f"{_numbers(design['feedforward_filter_time'])} {unit}."
        )


def _robustness(plant: Plant, design: dict[str, Any]) -> Iterator[str]:
    if (found := design.get("margins")) is None:
        return

    def number(key: str, unit: str = "") -> str:
        return "without bound" if found.get(key) is None else f"{found[key]:.3g}{unit}"

    unit, peak, wanted = f" {plant.time_unit}", found["peak_sensitivity"], Requirements.of(plant)
    where = "" if isinstance(plant.model, LinearModel) else ", linearised at the operating point"
    if where and "funnels" in design:
        where = ", linearised at rests across the range"
    if "blocks" in design:
        yield f"Peak sensitivity {number('peak_sensitivity')} at worst, of each block taken alone."
    else:
        down = f" (and {number('lower_gain_margin')} downward)" * bool(found["lower_gain_margin"])
        yield (
            f"At worst over the plants and the slopes{where}: peak sensitivity "
            f"{number('peak_sensitivity')}, gain margin {number('gain_margin')}{down}, "
            "phase margin "
            f"{number('phase_margin', '°')}, delay margin {number('delay_margin', unit)}. "
            "These are "
            "from frequency grids, and are no part of the proof."
        )
        ripple = [
            s.amount(x) + f" on {s.name}"
            for s, x in zip(plant.inputs, found["ripple"], strict=True)
            if x
        ]
        if ripple:
            yield f"Noise moves the command by up to {listing(ripple)} (RMS)."
        if found["settling_time"] is not None:
            yield (
                f"A small step of a set-point overshoots by up to {found['overshoot']:.0%}, and is "
                f"within 2% after {number('settling_time', unit)}."
            )
    who = "Your controller has" if plant.controller else "The least that was found is"
    if peak is None or peak > wanted.sensitivity:
        cause = None if plant.controller else approach(plant).hindrance()
        yield (
            f"The default peak sensitivity of {wanted.sensitivity:g} is NOT met. {who} "
            f"{number('peak_sensitivity')}" + (f": {cause}." if cause else ".")
        )
    if (np.array(found["ripple"], float) > wanted.ripple).any():
        yield f"The default ripple, {_numbers(wanted.ripple)}, is NOT met."


def _numbers(values: Any) -> str:
    array = np.asarray(values)
    if array.size == 1:
        return f"{array.item():.4g}"
    return f"[{', '.join(map(_numbers, array))}]"
