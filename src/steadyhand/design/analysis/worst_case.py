"""The widest response to the stated disturbances that simulation finds, to set beside the tube."""

from __future__ import annotations

import dataclasses

import numpy as np

from steadyhand.certificate.cells import Span
from steadyhand.certificate.loop import Loop
from steadyhand.certificate.statement import Certificate
from steadyhand.design.analysis.blocks import is_large
from steadyhand.design.analysis.obstacles import exact_search

CASES = 24
DOUBLINGS = 12  # responses are followed for 2 ** this many periods


def with_worst_case(certificate: Certificate) -> Certificate:
    """Corners of the parameters, the slopes and the limits, each under its worst disturbance.

    A nonlinear plant is linearised at its operating point. A large one is left out.
    """
    (plant, proof, _), law = certificate.cases[0], certificate.law
    if is_large(plant):
        return certificate
    search, rng = (
        exact_search(plant, law, limits=not proof.scope.anchored),
        np.random.default_rng(0),
    )
    whole, worst = search.whole, np.zeros(len(plant.measurements))
    for case in range(CASES):
        corner = tuple(np.where(rng.random(len(whole.low)) < 0.5, whole.low, whole.high))
        loop = search.loop(law, proof.box, Span(corner, corner, whole.delays))
        signs = rng.choice([-1.0, 1.0], loop.radius.shape)
        if case % 2:  # no input at a limit
            signs[:, loop.names["wanted"].start :] = 1
        worst = np.maximum(worst, _peak(loop, signs * loop.radius))
    return dataclasses.replace(certificate, worst_simulated=worst)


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
