"""Finding the proof of `checker.py`: multipliers on a grid of frequencies, then Riccati metrics."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import msgspec
import numpy as np
import scipy.linalg
import scipy.optimize
from numpy.typing import ArrayLike

from steadyhand.arm.admittance.checker import (
    CaseProof,
    ContactProof,
    Multipliers,
    sound_cells,
    supply,
)
from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.plant import INPUTS, Case, Envelope, Step, cases
from steadyhand.errors import NotCertified

DECAY_SHARE = 0.25  # of the rate of approach
MARGIN = 0.05  # of the frequency condition, whose terms have size 1
SLACK = 0.75  # the share of that margin that a metric keeps, to serve between its knots
FREQUENCIES, RESPONSES, MOST_KNOTS = 60, 5, 2000


class _Spectrum:
    """The loop's signals for each input, on the circle |z|^2 = r."""

    def __init__(self, steps: Sequence[Step], case: Case) -> None:
        decay = DECAY_SHARE * case.gains.approach * case.gains.period
        angles = np.append(0, np.geomspace(decay / 2, np.pi, FREQUENCIES))
        self.circle = np.exp(1j * angles - decay)[:, None]
        after = np.array([step.after for step in steps])[:, None]
        own, inputs = after[..., :-INPUTS], after[..., -INPUTS:]
        self.stable = abs(np.linalg.eigvals(own)).max() < math.exp(-decay)
        states = np.linalg.solve(self.circle[..., None] * np.eye(own.shape[-1]) - own, inputs)
        direct = np.broadcast_to(np.eye(INPUTS), (*states.shape[:2], INPUTS, INPUTS))
        self.signals = np.concatenate([states, direct], axis=-2)
        rows = np.array([[step.point, *step.terms] for step in steps])
        self.outputs = rows[:, None] @ self.signals  # (steps, frequencies, p z s, inputs)


def multipliers(group: Sequence[Case], share: float) -> Multipliers | None:
    """For cases that differ only in their delay, or None if none has the margin."""
    spectra = []
    for case in (group[0], group[len(group) // 2], group[-1]):
        grid = np.geomspace(*case.responses, RESPONSES), set(case.contact.damping_times)
        spectra.append(_Spectrum([case.step(*at, 0) for at in itertools.product(*grid)], case))
    if not all(spectrum.stable for spectrum in spectra):
        return None
    point, *terms = np.moveaxis(np.concatenate([each.outputs for each in spectra]), 2, 0)
    squares = share**2 * np.array([term.conj()[..., None] * term[..., None, :] for term in terms])
    gains = group[0].gains
    rate = math.exp(-2 * DECAY_SHARE * gains.approach * gains.period)

    def values(logs: np.ndarray) -> Multipliers:
        """1 - gamma m / p is about (lag / lead) (1 + lead s) / (1 + lag s)."""
        lead, lag, first, second = np.exp(logs.clip(-12, 12)).tolist()
        beta, unit = rate * lag / (lag + gains.period), (lag + gains.period) / gains.damping
        gamma = (rate - beta) / (1 - beta) * lead / (lead + lag + gains.period)
        return Multipliers(gamma, beta, (first * unit, second * unit))

    def worst(logs: np.ndarray) -> float:
        gamma, beta, weights = msgspec.structs.astuple(values(logs))
        contact = point * (1 - gamma * (1 - beta) / (spectra[0].circle - beta))
        form = np.tensordot(weights, squares, 1) - np.diag([0, *weights])
        form[..., 0, :] += contact / 2
        form[..., 0] += contact.conj() / 2
        scale = (abs(contact) * [1, 0, 0] + [0, *weights]) ** -0.5
        largest = np.linalg.eigvalsh(form * scale[..., None, :] * scale[..., None]).max()
        return float(max(largest, -2 * MARGIN))

    start = np.array([-1.0, -5.0, 1.0, 2.0])
    simplex = np.vstack([start, start - np.eye(4)])
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.003, "maxfev": 200}
    found = scipy.optimize.minimize(worst, start, method="Nelder-Mead", options=options)
    return values(found.x) if found.fun < -MARGIN else None


def groups(gains: Admittance, envelope: Envelope) -> list[list[Case]]:
    by_loop = itertools.groupby(cases(gains, envelope), lambda case: case[:2])
    return [list(group) for _, group in by_loop]


def looks_provable(gains: Admittance, envelope: Envelope) -> bool:
    """By the grid of frequencies alone, which is quick and proves nothing."""
    return all(multipliers(group, envelope.slope_share) for group in groups(gains, envelope))


def prove(gains: Admittance, envelope: Envelope) -> ContactProof:
    found = []
    for group in groups(gains, envelope):
        if (given := multipliers(group, envelope.slope_share)) is None:
            raise NotCertified(f"no multipliers were found for {group[-1]}")
        found += [_prove_case(case, envelope.slope_share, given) for case in group]
    return ContactProof(DECAY_SHARE * gains.approach, tuple(found))


def _prove_case(case: Case, share: float, given: Multipliers) -> CaseProof:
    """Halve the cells that fail, across whichever parameter fails along their edges."""
    rate = math.exp(-2 * DECAY_SHARE * case.gains.approach * case.gains.period)
    knots = [np.geomspace(*case.responses, RESPONSES), np.array(case.contact.damping_times, float)]
    solved: dict[tuple[float, ...], np.ndarray] = {}

    def on(responses: np.ndarray, times: np.ndarray) -> CaseProof:
        for at in set(itertools.product(responses, times)) - solved.keys():
            solved[at] = _metric(case, case.step(*at, given.smoothing), share, rate, given)
        metrics = np.array([[solved[m, t] for t in times] for m in responses])
        return CaseProof(given, responses, times, metrics)

    while len(knots[0]) * len(knots[1]) <= MOST_KNOTS:
        fails = ~sound_cells(case, share, rate, proof := on(*knots))
        if not fails.any():
            return proof
        edges = ~sound_cells(case, share, rate, on(knots[0], knots[1][[0, 0]]))[:, 0]
        halve = (
            [edges, np.zeros(0, bool)] if edges.any() else [fails.all(axis=1), fails.any(axis=0)]
        )
        knots = [_halved(*pair) for pair in zip(knots, halve, strict=True)]
    raise NotCertified(f"no metric was found for {case}")


def _halved(knots: np.ndarray, which: ArrayLike) -> np.ndarray:
    index = np.flatnonzero(which)
    return np.insert(knots, index + 1, (knots[index] + knots[index + 1]) / 2)


def _metric(case: Case, step: Step, share: float, rate: float, given: Multipliers) -> np.ndarray:
    """The least P with N + slack <= 0."""
    form = supply(step, share, given)[0]
    signals = _Spectrum([step], case).signals[0]
    room = np.linalg.inv(-signals.conj().mT @ form @ signals)
    # In units of each signal's response, the equation is well scaled.
    spread = np.einsum("fik,fkl,fil->i", signals, room, signals.conj())
    unit, n = np.sqrt(abs(spread)), len(step.after)
    signals = signals / unit[:, None]
    slack = SLACK / abs(np.linalg.eigvals(room @ signals.conj().mT @ signals)).max()
    form = (form * np.outer(unit, unit) + slack * np.eye(len(unit))) / rate
    a, b = np.hsplit(step.after * unit / unit[:n, None] / math.sqrt(rate), [n])
    try:
        metric = scipy.linalg.solve_discrete_are(a, b, form[:n, :n], form[n:, n:], s=form[:n, n:])
    except (np.linalg.LinAlgError, ValueError):
        raise NotCertified(f"no metric was found for {case}") from None
    return metric / np.outer(unit[:n], unit[:n])
