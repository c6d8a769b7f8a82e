"""The forms that are one change away from a term, each with some starts for a fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from steadyhand.identification.terms import Term


def neighbours(term: Term, samples: int, integrators: int, alone: bool) -> Iterator[list[Term]]:
    """What a new factor adds in lag is taken from the delay.

    A term may have this many `integrators`, and an unstable pole only if it is `alone`.
    """
    term = term.ordered()
    span = min(
        term.delay + sum(term.lags) + sum(1 / w for w in term.resonance[:1]) + 2, samples / 4
    )
    delays = {share * term.delay for share in (0, 0.4, 0.75, 1)}
    lags, stable = np.geomspace(0.7, span, 6), term.lags[term.unstable :]
    count = int(np.log(8 * span) / 0.2)
    rings = [(w, 0.12) for w in np.geomspace(0.3 / span, 2.4, count)]

    def starts(*terms: Term) -> list[Term]:
        return [one._replace(delay=delay) for one in terms for delay in sorted(delays)]

    longer = [term._replace(lags=(*term.lags, lag)) for lag in lags]
    yield starts(*longer)
    if term.zeros < 1 + bool(term.resonance):
        yield starts(term._replace(zeros=term.zeros + 1))
    if not term.zeros:
        yield starts(*(one._replace(zeros=1) for one in longer))
        yield starts(term._replace(lags=(*term.lags, 4 * span), zeros=1))
        if stable and term.delay > 2:  # an inverse response passes for a dead time, and skews a lag
            pairs = [
                (a, a * b)
                for a in np.geomspace(0.1, 1, 4) * (stable[0] + term.delay)
                for b in (0.25, 0.8)
            ]
            early = term._replace(delay=0.1 * term.delay, zeros=1)
            yield [
                early._replace(lags=(*term.lags[: term.unstable], *pair, *stable[1:]))
                for pair in pairs
            ]
    else:
        yield starts(term._replace(zeros=term.zeros - 1))
        if stable:  # a zero may only cancel a lag
            first, places = term.lags[: term.unstable], range(len(stable))
            rests = [(*first, *stable[:k], *stable[k + 1 :]) for k in places]
            yield starts(*(term._replace(zeros=term.zeros - 1, lags=rest) for rest in rests))
    if not term.resonance:
        ringing = [term._replace(resonance=ring) for ring in rings]
        yield starts(*ringing)
        yield [one._replace(zeros=2) for one in ringing]
        if stable:
            yield starts(*(one._replace(lags=term.lags[:-1]) for one in ringing))
    else:
        w, zeta = term.resonance
        split = (
            term._replace(resonance=(), lags=(*term.lags, k * zeta / w, zeta / k / w))
            for k in (1.3, 3)
        )
        yield starts(*split)
    if stable:
        yield starts(term._replace(lags=term.lags[:-1]))
    if term.integrator:
        fewer = term._replace(integrator=term.integrator - 1)
        yield [fewer._replace(lags=(*term.lags, share * samples)) for share in (0.1, 0.9)]
    if term.integrator < integrators and not term.unstable:
        more = term._replace(integrator=term.integrator + 1)
        if stable:
            yield starts(more._replace(lags=stable[1:]))
            yield starts(more, *(more._replace(lags=(lag, *stable[1:])) for lag in lags))
        else:
            yield starts(more)
    if alone and not term.unstable and (term.integrator or stable):
        growing, rest = term._replace(unstable=True, integrator=0), stable[not term.integrator :]
        times = np.geomspace(3, samples / 5, 6)
        yield starts(*(growing._replace(lags=(time, *rest)) for time in times))
