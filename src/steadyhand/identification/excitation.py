"""Logs that cannot support a model, and the test that would."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from steadyhand.errors import InputError
from steadyhand.identification.estimation import Fit
from steadyhand.identification.log import Log
from steadyhand.identification.ranges import Entry
from steadyhand.identification.search import terms_of

STEP_TEST = (
    "Run a step test: log the plant at rest, step each input in turn by enough to move an output "
    "ten times its noise, hold it until the outputs settle, and step it back. In closed loop, step "
    "each set-point instead"
)
MOST_NOISE_ERROR = 0.7  # on a gain: beyond it, hardly the sign is known
CLOSE_FIT, LEAST_EVIDENCE = 0.85, 60.0  # an output's model needs one of these
ALIKE = 0.05  # the share of an input's movement that must be its own


def require_movement(log: Log) -> None:
    for signal, values in zip(log.inputs + log.outputs, np.hstack([log.u, log.y]).T, strict=True):
        if np.ptp(values) <= 1e-9 * abs(values).max():
            raise InputError(f"{signal.name} never moves in {log.name}: no excitation. {STEP_TEST}")
    moves = log.u - log.u.mean(axis=0)
    if np.linalg.svd(moves / np.linalg.norm(moves, axis=0), compute_uv=False)[-1] < ALIKE:
        raise InputError(
            f"the inputs move together in {log.name}, so their effects cannot be told apart. "
            + STEP_TEST
        )


def require_effects(log: Log, fits: Sequence[Fit]) -> None:
    """Some input moves each output, and each input some output."""
    terms = [terms_of(fit) for fit in fits]
    idle = [s for j, s in enumerate(log.inputs) if all(t.input != j for row in terms for t in row)]
    for signal in idle:
        raise InputError(
            f"{log.name} shows no effect of {signal.name} above the noise and drift: too little "
            f"excitation. {STEP_TEST}"
        )
    for signal, fit in zip(log.outputs, fits, strict=True):
        # With a few steps, a slow model can be bent along any drift.
        if fit.followed[0] < CLOSE_FIT and fit.evidence < LEAST_EVIDENCE:
            raise InputError(
                f"no input moves {signal.name} clearly above its noise and drift in {log.name}: "
                f"too little excitation. {STEP_TEST}"
            )


def require_evidence(log: Log, entries: Sequence[Entry]) -> None:
    """Of the entry that is known best, for each input."""
    for j, signal in enumerate(log.inputs):
        entry = min((e for e in entries if e.term.input == j), key=lambda e: e.noise_error)
        term, u = entry.term, log.u[:, j]
        if entry.noise_error > MOST_NOISE_ERROR:
            raise InputError(
                f"{log.name} leaves the gain from {signal.name} uncertain by "
                f"{entry.noise_error:.0%}: too little excitation beside the noise and drift. "
                + STEP_TEST
            )
        # One move, whose response is cut short, looks the same for any long lag.
        after = len(u) - (abs(u - u[0]) > 0.1 * np.ptp(u)).argmax() - term.delay
        needed = 20 * max(term.quick, 4) if term.integrator else 1.5 * max(term.lags, default=0)
        # The most that the input ever falls, and ever rises.
        moves = [(np.maximum.accumulate(x) - x).max() for x in (u, -u)]
        if min(moves) < 0.2 * np.ptp(u) and after < needed:
            raise InputError(
                f"{log.name} is too short: it ends before the response to {signal.name} settles. "
                "Run the step test again, hold the step until the output settles, which takes "
                f"{round(3 * needed) * log.period:g} {log.time_unit or 'units of time'} or more, "
                "and log the step back too"
            )
