"""The worst responses that simulation of the linear loop finds, to set beside what is proved."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from steadyhand.certificate.cells import Span
from steadyhand.certificate.loop import Loop
from steadyhand.certificate.proof import SlopeBox
from steadyhand.certificate.statement import Certificate
from steadyhand.controller.law import Law
from steadyhand.design.analysis.margins import Assessment, at_shares
from steadyhand.design.analysis.obstacles import exact_search
from steadyhand.plants.plant import Plant

CASES = 24
DOUBLINGS = 12  # responses are followed for 2 ** this many periods


def with_worst_case(certificate: Certificate) -> Certificate:
    """Corners of the parameters, the slopes and the limits, each under its worst disturbance.

    A nonlinear plant is linearised at its operating point. A proof with no blocks is left out.
    """
    (plant, proof, _), law = certificate.cases[0], certificate.law
    if not proof.blocks:
        return certificate
    search, rng = (
        exact_search(plant, law, limits=not proof.scope.has_region),
        np.random.default_rng(0),
    )
    whole, worst = search.whole, np.zeros((2, len(plant.measurements)))
    for case in range(search.affordable(CASES, 6)):
        corner = tuple(np.where(rng.random(len(whole.low)) < 0.5, whole.low, whole.high))
        loop = search.loop(law, proof.box, Span(corner, corner, whole.delays, whole.whole))
        signs = rng.choice([-1.0, 1.0], loop.radius.shape)
        signs[:, loop.names["changes"].start :] = 0
        if case % 2:  # no input at a limit
            signs[:, loop.names["wanted"].start : loop.names["u"].stop] = 1
        worst[1 - case % 2] = np.maximum(worst[1 - case % 2], _peak(loop, signs * loop.radius))
    worst[1] = worst.max(axis=0)
    saturates = np.min(proof.scope.least_slopes(plant, law)) < 1 and not proof.scope.has_region
    return dataclasses.replace(certificate, worst_simulated=worst if saturates else worst[[1, 1]])


def margin_figures(plant: Plant, law: Law, box: SlopeBox, assessment: Assessment) -> dict[str, Any]:
    """The worst that was found over the plants and the slopes. What has no bound is None."""
    peaks, margins = assessment.peaks(box), assessment.margins(box)
    overshoot, settling = _step_figures(plant, law, assessment.shares)
    found = {
        "peak_sensitivity": peaks.sensitivity,
        "ripple": peaks.ripple,
        "gain_margin": margins.gain_up,
        "lower_gain_margin": margins.gain_down,
        "phase_margin": margins.phase,
        "delay_margin": margins.delay,
        "overshoot": overshoot,
        "settling_time": settling,
    }
    return {key: np.where(np.isfinite(x), x, None).tolist() for key, x in found.items()}  # type: ignore[call-overload]


def _step_figures(plant: Plant, law: Law, shares: list[np.ndarray]) -> tuple[float, float]:
    """The largest overshoot and 2% settling time, after a small step of one reference."""
    search, box = exact_search(plant, law, limits=False), SlopeBox.around_pi(len(plant.inputs), 0)
    whole, overshoot, settling = search.whole, 0.0, 0.0
    for row in shares[: search.affordable(17, 3)]:
        point = tuple(at_shares(plant, row).point)
        loop = search.loop(law, box, Span(point, point, whole.delays, whole.whole))
        assert loop.terms is not None
        a, b = np.split(loop.step, [len(loop.step)], axis=1)
        c = loop.signals[loop.names["y"]][plant.tracked, : len(a)]
        # The distance from the new rest decays freely, sampled ever more thinly.
        gaps = -np.linalg.solve(np.eye(len(a)) - a, b[:, loop.terms["reference"]])[None]
        final, times, power, periods = -(c @ gaps[0]).diagonal(), np.zeros(1), a, 1
        errors, ages = [np.einsum("tn,knt->kt", c, gaps)], [times]
        while abs(errors[-1]).max() > 1e-3 * abs(final).min() and periods < 2**40:
            later = np.tensordot(power, gaps, (1, 1)).swapaxes(0, 1)
            errors.append(np.einsum("tn,knt->kt", c, later))
            ages.append(times + periods)
            thin = slice(None, None, 1 + (len(gaps) >= 256))
            gaps, times = np.concatenate([gaps, later])[thin], np.append(times, ages[-1])[thin]
            power, periods = power @ power, 2 * periods
        error, age = np.concatenate(errors) / final, np.concatenate(ages)
        overshoot = max(overshoot, error.max())
        settling = max(settling, age[(abs(error) > 0.02).any(axis=1)].max(initial=0) + 1)
    return overshoot, settling * plant.dt


def _peak(loop: Loop, slopes: np.ndarray) -> np.ndarray:
    """The sum of the absolute impulse response, which the worst run of signs attains."""
    size = len(loop.step)
    active = np.flatnonzero(loop.load_and_noise)
    pushes = np.eye(len(slopes))[:, active] * loop.load_and_noise[active]
    terms = np.linalg.solve(
        np.eye(len(slopes)) - slopes @ loop.signals[:, size:],
        np.hstack([slopes @ loop.signals[:, :size], pushes]),
    )
    closing = np.vstack([np.eye(size, size + len(active)), terms])
    a, response = np.split(loop.step @ closing, [size], axis=1)
    c, direct = np.split(loop.signals[loop.names["y"]] @ closing, [size], axis=1)
    for _ in range(DOUBLINGS):
        response, a = np.hstack([response, a @ response]), a @ a
        if abs(a).max() < 1e-9:
            break
    return abs(c @ response).sum(axis=1) + abs(direct).sum(axis=1)
