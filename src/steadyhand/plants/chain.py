"""One entry of a transfer matrix as a chain of states, and its exact sampling.

No coefficient is dropped and no factor cancelled. A coefficient is a number, or a `Symbol` if it
is a formula of uncertain parameters.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants.exponential import exponential
from steadyhand.plants.symbol import Symbol


class Entry(NamedTuple):
    """gain * numerator / denominator, `late` periods after its input's own delay."""

    row: int
    column: int
    numerator: list[Any]  # highest power first
    denominator: list[Any]
    typical: list[float]  # the denominator as numbers: formulas are taken in mid-range
    gain: Symbol | float
    late: float


class Chain(NamedTuple):
    """x' = a x + b u and y = c x + d u, where u drives only the last state: b is that number."""

    a: np.ndarray
    b: Any
    c: list[Any]
    d: Any

    def held(self, b: float) -> np.ndarray:
        """[[A, B], [0, 0]], the motion under a constant input, with this number for b."""
        result = np.pad(self.a.astype(float), (0, 1))
        result[-2:-1, -1] = b
        return result


def chain(entry: Entry, dt: float, discrete: bool) -> Chain:
    """State k + 1 drives state k at the rate of pole k, and the poles run from slow to fast.

    So each state is about as large as the input, whatever the units and the spread of the poles.
    Known poles make a cascade of first- and second-order sections. Formulas have no poles to
    find, and make the controllable canonical form.
    """
    top, (*bottom, lead) = entry.numerator[::-1], entry.denominator[::-1]
    n, origin, unit = len(bottom), float(discrete), 1.0 if discrete else 1 / dt
    upper = sorted(
        (p for p in np.roots(entry.typical) if p.imag >= 0), key=lambda p: abs(p - origin)
    )
    poles = np.array([q for p in upper for q in ([p, p.conj()] if p.imag else [p])])
    rates = abs(poles - origin)
    rates[rates <= 1e-9 * unit] = rates[rates > 1e-9 * unit].min(initial=unit)  # integrators
    w = entry.typical[0] * np.cumprod(rates[::-1])[::-1]
    d = top[n] / lead if len(top) > n else 0.0
    if not n:
        return Chain(np.zeros((0, 0)), 0.0, [], d)
    a = np.diag(rates[:-1], 1)
    if is_symbolic(entry.denominator):  # state k is w_k s^k u / denominator
        a, top = a.astype(object), [*top, *[0.0] * n]
        for k in range(n):
            a[-1, k] = 0.0 if is_zero(bottom[k]) else -bottom[k] * (w[-1] / w[k]) / lead
        c = [(top[k] if is_zero(d) else top[k] - d * bottom[k]) / w[k] for k in range(n)]
        return Chain(a, w[-1] / lead, c, d)
    a += np.diag(poles.real) - np.diag((np.maximum(poles.imag, 0) ** 2 / rates)[:-1], -1)
    # State 0 is w_0 u / denominator, so C is the first row of numerator(A) / w_0.
    row, c = np.eye(n)[0] / w[0], [0.0] * n
    for coefficient in top:
        c = [x + coefficient * weight if weight else x for x, weight in zip(c, row, strict=True)]
        row = row @ a
    return Chain(a, rates[-1], c, d)


def sampled(entry: Entry, form: Chain, late: float, dt: float) -> tuple[np.ndarray, dict]:
    """exp(A dt), and what multiplies the input of each number of periods ago.

    With a delay of k + f periods and G(t) = integral of exp(A t) B, the input of k periods ago
    enters by G((1 - f) dt), and the one before it by the rest of G(dt).
    """
    n, whole, times = len(form.a), int(late), (dt, (1 - late % 1) * dt)
    if not is_symbolic(form.a.flat):
        moves = [exponential(form.held(1 / dt) * time) for time in times]
        if not np.isfinite(moves).all():
            raise InputError("the plant grows beyond all bounds within one period: shorten dt")
        a = moves[0][:n, :n]
        full, recent = ([x * dt * form.b for x in move[:n, n]] for move in moves)
    elif n == 1:
        a, pole = np.empty((1, 1), object), form.a[0, 0]
        a[0, 0] = np.exp(pole * dt)
        # -b / pole, written so that the leading coefficient does not widen its bounds.
        steady = chain(entry._replace(denominator=entry.typical), dt, False).b * entry.typical[0]
        steady = steady / entry.denominator[1]
        full, recent = ([(1 - np.exp(pole * time)) * steady] for time in times)
    else:
        raise InputError(
            f"an entry of order {n} with a range in its denominator cannot be sampled exactly, as "
            "this plant's dead times need: give its denominator as numbers, with gain_error; or "
            "give one dead time for each input, and more poles than zeros in each entry"
        )
    older = [x - y for x, y in zip(full, recent, strict=True)]
    return a, {whole: recent} | ({whole + 1: older} if late % 1 else {})


def is_symbolic(values: Iterable[Any]) -> bool:
    return any(isinstance(value, Symbol) for value in values)


def is_zero(value: Any) -> bool:
    return not isinstance(value, Symbol) and value == 0
