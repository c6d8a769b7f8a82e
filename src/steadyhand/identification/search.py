"""The form of each output's model: grown from one lag for as long as held-out samples gain."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.signal import correlate

from steadyhand.identification.channel import Channel
from steadyhand.identification.estimation import Fit
from steadyhand.identification.log import Log
from steadyhand.identification.neighbours import neighbours
from steadyhand.identification.terms import Term, Terms

MAX_ORDER = 4
PENALTY = 4.0  # of a parameter, in `Fit.cost`: a search finds some gain by chance
SLOW_RESONANCE, SLOW_ZERO = 50, 20  # rad in the whole log
MOST_SAMPLES = 6000  # in the fit of a single loop; several loops get half
RESOLVED = 8  # samples in a term's quick time
QUIET_START = 5  # samples before any input moves, if the log is to begin at rest


def thinned(log: Log) -> Log:
    """A long log, at the longest period that resolves a rough model."""
    most = max(MOST_SAMPLES // (len(log.inputs) * len(log.outputs)), MOST_SAMPLES // 2)
    factor = math.ceil(len(log.u) / most) // 2 * 2 + 1
    thin = log.decimated(factor)
    while factor > 1:
        rough = (terms_of(first_order(thin, i)) for i in range(len(log.outputs)))
        quick = min(term.quick for terms in rough for term in terms)
        if quick >= RESOLVED:
            break
        factor = max(int(factor * max(quick / RESOLVED, 0.1) - 1) // 2 * 2 + 1, 1)
        finer = log.decimated(factor).busiest(most)
        if (np.ptp(finer.u, axis=0) < 0.2 * np.ptp(thin.u, axis=0)).any():
            break
        thin = finer
    return thin


def fit_output(log: Log, output: int) -> Fit:
    best = first_order(log, output)
    for _ in range(min(len(log.inputs), 2)):  # each term may have made up for another
        # The input that moves the output most decides whether it integrates.
        for rank, j in enumerate(_by_effect(best)):
            most = max(term.integrator for term in terms_of(best)) if rank else 2
            best = _grown(best, j, most)
    if best.at_rest:  # a transient may be too slow to show before the first move
        moving = dataclasses.replace(best, at_rest=False).improved()
        best = moving if score(moving) < score(best) - len(log.u) / 2 else best
    return _with(best, [term.ordered() for term in terms_of(best)]).improved(1)


def terms_of(fit: Fit) -> list[Term]:
    assert isinstance(fit.model, Terms)
    return fit.model.at(fit.theta)


def gains_of(fit: Fit) -> list[np.ndarray]:
    """Each term's numerator, from the lowest power up."""
    ends = np.cumsum([term.zeros + 1 for term in terms_of(fit)], dtype=int)
    return np.split(fit.solutions[0].gains, ends)[:-1]


def score(fit: Fit) -> float:
    """Drift can pass for whatever is slow beside the log, so that needs more evidence."""
    samples, count = len(fit.channels[0].y), sum(map(len, (fit.theta, *fit.solutions[0][1:])))
    slow = 0
    for term, gains in zip(terms_of(fit), gains_of(fit), strict=True):
        count += len(term.resonance) + 3 * term.integrator + 5 * term.unstable
        count += 5 * sum(lag > samples / 2 for lag in term.lags)
        slow += sum(w * samples < SLOW_RESONANCE for w in term.resonance[:1])
        slow += sum(abs(np.roots(gains[::-1])) * samples < SLOW_ZERO)
    penalty = PENALTY * min(len(fit.channels[0].log.inputs), 2)
    return fit.held_out + penalty * count + 0.15 * min(samples, 1000) * slow


def starts_at_rest(log: Log, output: int) -> bool:
    """Whether the output has no clear slope before the first move of an input."""
    quiet = (abs(log.u - log.u[0]) > 1e-6 * np.ptp(log.u, axis=0)).any(axis=1).argmax()
    if quiet < QUIET_START:
        return False
    y = log.y[:, output]
    (slope, _), covariance = np.polyfit(np.arange(quiet), y[:quiet], 1, cov=True)
    return abs(slope) < max(4 * np.sqrt(covariance[0, 0]), np.ptp(y) / len(y))


def _by_effect(fit: Fit) -> list[int]:
    (channel,) = fit.channels
    effects = {
        path.input: (path.response(channel.u[path.input, 1:]) @ gains).std()
        for path, gains in zip(fit.paths(channel), gains_of(fit), strict=True)
    }
    return sorted(effects, key=lambda j: -effects[j])


def _with(fit: Fit, terms: Sequence[Term]) -> Fit:
    model = Terms(tuple(terms), len(fit.channels[0].y))
    return dataclasses.replace(fit, model=model, theta=model.theta)


def first_order(log: Log, output: int) -> Fit:
    """A lag and a delay from each input. Drift misleads a plain fit, and noise a high-passed."""
    fits, count = [], len(log.u)
    for channel in (Channel.plain(log, output), Channel.plain(log, output, high_pass=True)):
        fit = Fit(Terms((), count), np.zeros(0), (channel,), starts_at_rest(log, output))
        for j in [*range(len(log.inputs))] * min(len(log.inputs), 2):
            echo = correlate(channel.target[:count], np.diff(channel.u[j, 0], prepend=0))
            steepest = abs(np.diff(echo[count - 1 :][: count // 4])).argmax()
            delays = [0, *np.geomspace(1.5, count / 4, 12), steepest]
            lags = np.geomspace(2, count / 2, 5)
            fit = _best_start(fit, (Term(j, d, (lag,)) for lag in lags for d in delays))
        fits.append(fit.improved())
    return min(fits, key=score)


def _best_start(fit: Fit, candidates: Iterable[Term]) -> Fit:
    """`fit` with the candidate that suits it best in the place of its input's term."""
    terms = {term.input: term for term in terms_of(fit)}
    trials = (_with(fit, sorted((terms | {term.input: term}).values())) for term in candidates)
    return min(trials, key=lambda trial: np.sum(trial.errors**2))


def _grown(best: Fit, j: int, integrators: int) -> Fit:
    """Try each form that is one change from the best so far, until none is better."""
    left, log = set[tuple[int, ...]](), best.channels[0].log
    alone = len(log.inputs) == len(log.outputs) == 1
    for _ in range(2 * MAX_ORDER):
        parent, terms = best, terms_of(best)
        own = next((term for term in terms if term.input == j), None)
        if own is None:
            break
        left.add(own.form)
        frozen = dataclasses.replace(parent, channels=(parent.channels[0].frozen,))
        for starts in neighbours(own, len(log.u), integrators, alone):
            new = starts[0]
            simpler = new.order + new.zeros < own.order + own.zeros
            if (simpler or new.form not in left) and new.zeros < new.order <= MAX_ORDER:
                best = min(best, _best_start(frozen, starts).improved(), key=score)
        if best is parent:
            break
    without = [term for term in terms_of(best) if term.input != j]
    return min(best, _with(best, without).improved(), key=score)
