"""A plant's model from a transfer function or matrix, as a file or python-control gives it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.chain import Entry, is_symbolic, is_zero
from steadyhand.plants.describe import flag, in_periods, period
from steadyhand.plants.formulas import formula
from steadyhand.plants.models import LinearModel, Parameter
from steadyhand.plants.plant import MAX_DELAY_STEPS, ranges
from steadyhand.plants.realisation import System, realisations
from steadyhand.plants.recording import graph_of, symbols
from steadyhand.plants.same_response import mismatch
from steadyhand.plants.symbol import Symbol

MAX_ORDER = 100
Written = dict[tuple[int, int], Any]  # numerators and denominators


def transfer_model(
    keys: Mapping[str, Any], parameters: tuple[Parameter, ...]
) -> tuple[LinearModel, dict[str, Any]]:
    """The model, and the keys of its delay and time base, which replace the given ones."""
    dt, discrete = period(keys), flag("discrete", keys.get("discrete", False))
    shape, written = _written(keys)
    # A parameter with one value is just a number.
    words = re.findall(r"\w+", str(list(written.values())))
    known = {q.name: q.low for q in parameters if q.low == q.high and q.name in words}
    factors = _gain_factors(keys.get("gain_error"), shape, written)
    parameters = (*(q for q in parameters if q.name not in known), *factors.values())
    spans, inputs = ranges(list(parameters)), symbols(len(parameters))

    def entries_at(point: Any) -> list[Entry]:
        named, middle = (
            known | {q.name: x for q, x in zip(parameters, xs, strict=True)}
            for xs in (point, spans.centre)
        )
        return [
            _entry(at, pair, named, middle, named[factors[at].name] if at in factors else 1.0)
            for at, pair in written.items()
        ]

    late, timing = _dead_times(entries_at(inputs), shape, keys, discrete)

    def delayed(point: Any) -> list[Entry]:
        return [entry._replace(late=late[entry[:2]]) for entry in entries_at(point)]

    trials = np.random.default_rng(0).uniform(spans.low, spans.high, (3, len(parameters)))
    for system in realisations(delayed(inputs), dt, discrete):
        model = _model(system, shape, parameters, inputs)
        faults = (
            mismatch(model.matrices(trial[None])[0], model.states, delayed(trial), dt, discrete)
            for trial in trials[: 3 if parameters else 1]
        )
        if not (fault := next(filter(None, faults), None)):
            return model, timing
    raise InputError(
        f"the transfer function cannot be realised faithfully: {fault}. Give it in state space"
    )


def _written(keys: Mapping[str, Any]) -> tuple[tuple[int, int], Written]:
    """The shape, and the entries that are not zero. One polynomial stands for all."""
    tops, bottoms = (polynomials(key, keys.get(key)) for key in ("numerator", "denominator"))
    if tops.size > 1 and bottoms.size > 1:
        values.shaped("denominator", bottoms, tops.shape, "one polynomial, or one for each entry")
        bottoms = bottoms.reshape(tops.shape)
    tops, bottoms = np.broadcast_arrays(tops, bottoms)
    written = {at: (tops[at], bottoms[at]) for at in np.ndindex(tops.shape) if any(tops[at])}
    if not written:
        raise InputError("the transfer function is zero")
    return tops.shape, written


def polynomials(key: str, given: Any) -> np.ndarray:
    """A matrix of lists, from one polynomial or from rows of them."""
    if given is None:
        raise InputError(f"{key} is missing: list its coefficients, highest power first")
    rows = values.items(given) if values.is_nested(given) else [[given]]
    if len({len(values.items(row)) for row in rows}) > 1 or not all(map(values.is_list, rows)):
        raise InputError(f"the rows of {key} must be lists of equal length")
    result = np.empty((len(rows), len(rows[0])), object)
    for i, j in np.ndindex(result.shape):
        result[i, j] = [
            x
            if isinstance(x, str)
            else values.number(f"each coefficient of {key}", x, largest=1e150)
            for x in values.items(rows[i][j])
        ]
        if not 0 < len(result[i, j]) <= MAX_ORDER + 1:
            raise InputError(f"each {key} must have from 1 to {MAX_ORDER + 1} coefficients")
    return result


def _gain_factors(given: Any, shape: tuple[int, int], written: Written) -> dict[Any, Parameter]:
    error = values.matrix("gain_error", 0 if given is None else given)
    if error.size > 1:
        error = values.shaped("gain_error", error, shape, "one number, or one for each entry")
    if (error < 0).any():
        raise InputError("gain_error is a ± on each entry, so it must not be negative")
    return {
        (i, j): Parameter("gain factor" + f" [{i}][{j}]" * (shape != (1, 1)), 1 - e, 1 + e)
        for i, j in written
        if (e := float(np.broadcast_to(error, shape)[i, j]))
    }


def _entry(at: tuple[int, int], pair: Any, named: dict, middle: dict, gain: Any) -> Entry:
    def read(key: str, coefficients: list[Any], point: dict[str, Any]) -> list[Any]:
        found = (formula(key, x, point) if isinstance(x, str) else x for x in coefficients)
        return list(itertools.dropwhile(is_zero, found))

    top, bottom = pair
    numerator, denominator = read("numerator", top, named), read("denominator", bottom, named)
    typical = read("denominator", bottom, middle) if is_symbolic(denominator) else denominator
    name = f"entry [{at[0]}][{at[1]}]"
    if not 0 < len(typical) == len(denominator):
        raise InputError(f"the denominator of {name} is zero, or its first coefficient can be")
    if len(numerator) > len(denominator):
        raise InputError(
            f"{name} has more zeros than poles: list coefficients from the highest power down, "
            "and include the sensor's lag"
        )
    return Entry(*at, numerator, denominator, typical, gain, 0.0)


def _dead_times(
    entries: list[Entry], shape: tuple[int, int], keys: Mapping[str, Any], discrete: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    """What a column shares is its input's delay. Returns the periods left over in each entry.

    An entry with feedthrough keeps up to one period, which makes it a proper discrete system.
    """
    dt, key = period(keys), "delay_min" if "delay_max" in keys else "delay"
    if key == "delay" and values.is_nested(keys.get(key)):
        times = values.shaped(key, values.matrix(key, keys[key]), shape, "one for each entry")
    else:
        times = np.broadcast_to(values.vector(key, keys.get(key), shape[1], 0.0), shape)
    steps = np.where(
        abs(times / dt - np.round(times / dt)) < 1e-6, np.round(times / dt), times / dt
    )
    if discrete or not 0 <= steps.min() <= steps.max() <= MAX_DELAY_STEPS:
        in_periods(key, times, dt)
    least, used = np.full(shape, np.inf), np.zeros(shape, bool)
    for entry in entries:
        at, direct = entry[:2], len(entry.numerator) == len(entry.denominator)
        used[at], least[at] = True, np.ceil(steps[at]) - 1 if direct else steps[at]
        if least[at] < 0:
            raise InputError(
                f"entry [{at[0]}][{at[1]}] has direct feedthrough, with as many zeros as poles and "
                "no dead time: give its delay, or add the sensor's lag"
            )
    shared = np.where(used.any(axis=0), least.min(axis=0), steps.min(axis=0))
    if not ((steps - shared) * used).any():
        return np.zeros(shape), {} if key == "delay_min" else {key: shared * dt}
    shared = np.floor(shared)
    timing = {key: shared * dt, "discrete": True}
    if key == "delay_min":  # the range moves down with its lower end
        most = values.vector("delay_max", keys["delay_max"], shape[1])
        width = in_periods("delay_max", most, dt) - in_periods(key, times[0], dt)
        timing["delay_max"] = (shared + width) * dt
    return steps - shared, timing


def _model(
    system: System, shape: tuple[int, int], parameters: tuple[Parameter, ...], inputs: Symbol
) -> LinearModel:
    n = system.states
    nominal, formulas = np.zeros((n + shape[0], n + shape[1])), {}
    for (i, j), value in system.entries.items():
        at = i if i >= 0 else n - 1 - i, j if j >= 0 else n - 1 - j
        if isinstance(value, Symbol):
            formulas[at] = value
        else:
            nominal[at] = value
    where = np.array(list(formulas), np.int64).reshape(-1, 2)
    graph = graph_of(inputs, formulas.values())
    return LinearModel(n, nominal, np.zeros_like(nominal), parameters, graph, where)
