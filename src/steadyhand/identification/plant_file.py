"""A fitted model as a plant file, with comments that say where each value came from."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Sequence

import numpy as np

from steadyhand.identification.leftover import Weight
from steadyhand.identification.log import Log
from steadyhand.identification.operating import OperatingPoint
from steadyhand.identification.ranges import Entry, Range
from steadyhand.identification.terms import Term
from steadyhand.signals import Signal

LOAD_SHARE = 0.05  # of an input's logged range, for a plant that does not settle by itself


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def comment(self, text: str) -> None:
        """It begins a paragraph. A name from the log cannot break out of it."""
        printable = "".join(c if c.isprintable() else " " for c in text)
        self.lines += [
            "",
            *textwrap.wrap(printable, 100, initial_indent="# ", subsequent_indent="# "),
        ]

    def key(self, name: str, value: object, remark: str = "", digits: int = 4) -> None:
        line = f"{name} = {_written(value, digits)}"
        self.lines.append(f"{line:39} # {remark}" if remark else line)


def _written(value: object, digits: int) -> str:
    """JSON's strings, numbers and arrays are TOML's too."""
    if isinstance(value, str):
        return json.dumps("".join(c if c.isprintable() else " " for c in value), ensure_ascii=False)
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{', '.join(_written(item, digits) for item in value)}]"
    return repr(float(f"{value:.{digits}g}")).removesuffix(".0")


def plant_file(
    log: Log,
    period: float,
    dt: float,
    entries: Sequence[Entry],
    weights: Sequence[Weight],
    point: OperatingPoint,
    noise: np.ndarray,
    notes: Sequence[str],
) -> str:
    """`period` is the time of one sample of the entries and the weights."""
    file, unit = Writer(), log.time_unit or "s"
    file.comment(
        f"Fitted by `steadyhand identify` to {log.name}. A fit is evidence and not proof: it shows "
        "the plant only where, and as fast as, the test moved it. " + " ".join(notes)
    )
    file.key("fitted_to", log.name)
    file.key("time_unit", unit, "" if log.time_unit else "assumed: the log does not say")
    for kind, signals in (("input", log.inputs), ("measurement", log.outputs)):
        _names(file, kind, signals)
    file.comment(f"The control period. The log's is {log.period:g} {unit}.")
    file.key("dt", dt, digits=9)
    single = len(log.inputs) == len(log.outputs) == 1
    lasting = any(e.term.integrator or e.term.unstable for e in entries)
    room = min(point.u[0] - log.u.min(), log.u.max() - point.u[0]) / np.ptp(log.u)
    # No proof through an integrator's limits covers unmodelled dynamics, so a parameter does.
    # With zeros, or the ranges of a resonance, that proof can take many minutes.
    plain = single and not entries[0].term.zeros and "w" not in entries[0].ranges
    stand_in = plain and entries[0].term.integrator > 0 and room > 2 * LOAD_SHARE
    if single:
        parameters = _single_loop(file, entries[0], period, weights[0] if stand_in else None)
    else:
        parameters = _matrix(file, log, entries, period)
    if not stand_in:
        _unmodelled(file, weights, period, unit)
    _operation(file, log, point, lasting, limited=stand_in or not lasting)
    file.comment("Uniform noise with this bound has the RMS that the sensor showed.")
    file.key("noise", noise, digits=3)
    if parameters:
        file.comment("Three standard deviations either way, and any change of gain that was seen.")
        file.lines.append("[parameters]")
    for name, (value, meaning) in parameters.items():
        file.key(name, value, meaning)
    return "\n".join(file.lines[1:]) + "\n"


def _names(file: Writer, kind: str, signals: Sequence[Signal]) -> None:
    file.key(f"{kind}_names", [signal.name for signal in signals])
    if any(signal.unit for signal in signals):
        file.key(f"{kind}_units", [signal.unit for signal in signals])


def _unmodelled(file: Writer, weights: Sequence[Weight], period: float, unit: str) -> None:
    file.comment(
        "The relative error on each input that the ranges do not cover, from what the fit left "
        "over. A test with larger or quicker moves raises the frequency, and so the loop's speed."
    )
    frequency, low, high = np.transpose(weights)
    file.key("unmodelled_frequency", frequency / period, f"rad/{unit}: it may reach 100%", 3)
    file.key("unmodelled_low", low, "far below that", 2)
    file.key("unmodelled_high", high, "and far above it", 2)


def _single_loop(
    file: Writer, entry: Entry, period: float, error: Weight | None
) -> dict[str, tuple[Range | float, str]]:
    """Writes the model, and returns its parameters with their meanings.

    An integrator's `error` goes into the model: its part at rest into the gain, and the rest in Q.
    """
    term, parameters = entry.term, dict[str, tuple[Range | float, str]]()
    gain = entry.gains[0] / period**term.integrator
    about = f"the gain, fitted as {gain:.4g}"
    if entry.by_rate:
        about, gain = f"R * T1 is {about}", gain / (term.lags[0] * period)
    steady = error.low if error else 0
    low, high = sorted(gain * (1 + k * entry.gain_error) * (1 + k * steady) for k in (-1, 1))
    parameters["R" if entry.by_rate else "K"] = (low, high), about

    covered = f"its error is in {'Q' if error else 'the unmodelled dynamics'}"

    def add(name: str, value: float, scale: float, meaning: str) -> None:
        if name in entry.ranges:
            low, high = entry.ranges[name]
            parameters[name] = (
                (low * scale, high * scale),
                f"{meaning}, fitted as {value * scale:.4g}",
            )
        else:
            parameters[name] = value * scale, f"{meaning}; {covered}"

    shown = ["s" + "^2" * (term.integrator > 1)] * bool(term.integrator)
    for k, lag in enumerate(term.lags, 1):
        unstable = term.unstable and k == 1
        add(f"T{k}", lag, period, "the time in which it grows" if unstable else "a lag")
        shown.append(f"(T{k} s {'-' if unstable else '+'} 1)")
    if term.resonance:
        add("w", term.resonance[0], 1 / period, "the resonance's frequency")
        add("zeta", term.resonance[1], 1, "its damping")
        shown.append("(s^2 / w^2 + 2 zeta s / w + 1)")
    for k in range(1, term.zeros + 1):
        add(f"N{k}", entry.gains[k] / entry.gains[0], period**k, "of the zeros")
    top = ("R T1" if entry.by_rate else "K") + ["", " (N1 s + 1)", " (N2 s^2 + N1 s + 1)"][
        term.zeros
    ]
    below = shown[0] if len(shown) == 1 else f"({' '.join(shown)})"
    file.comment(f"The model has {term.words()}: {top} exp(-delay s) / {below}.")
    if error:
        parameters["Q"] = (-error.high, error.high), "the error that the fit left, far above wq"
        parameters["wq"] = error.corner / period, "a test with larger or quicker moves raises it"
        file.comment(
            "It is multiplied by 1 + Q s / (s + wq), which stands for what the fit left over: a "
            "further delay or a lead, and any gain at high frequency. The key unmodelled_frequency "
            "would cover more, but is not proved through the limits of an integrator's input."
        )
    a, b, c = _cascade(term, entry.by_rate, error is not None)
    for key, rows in (("A", a), ("B", [[x] for x in b]), ("C", [c])):
        file.key(key, [[int(x) if x in ("0", "1") else x for x in row] for row in rows])
    file.key("delay", term.delay * period, covered)
    return parameters


def _cascade(
    term: Term, by_rate: bool, with_error: bool = False
) -> tuple[list[list[str]], list[str], list[str]]:
    """A, B and C as formulas. Each factor drives the next, so that a parameter stands in few
    entries: the proof is then far quicker than for a polynomial's coefficients."""
    stages = [
        ([[f"{'' if term.unstable and k == 1 else '-'}1/T{k}"]], f"1/T{k}")
        for k in range(1, len(term.lags) + 1)
    ]
    stages += [([["-2*zeta*w", "-w"], ["w", "0"]], "w")] * bool(term.resonance)
    stages += [([["0"]], "1")] * term.integrator
    n, first = term.order, 0
    a = [["0"] * n for _ in range(n)]
    for block, drive in stages:
        for k, row in enumerate(block):
            a[first + k][first : first + len(row)] = row
        if first:
            a[first][first - 1] = drive
        first += len(block)
    b = ["R" if by_rate else _times("K", stages[0][1]), *["0"] * (n - 1)]
    rows = [[*["0"] * (n - 1), "1"]]  # the last state, and then its derivatives
    if with_error:  # beside the last integrator: 1 / s + Q / (s + wq)
        a = [*([*row, "0"] for row in a), [*(_dot(["Q"], [x]) for x in a[-1]), "-wq"]]
        b, rows = [*b, _dot(["Q"], b[-1:])], [[*rows[0], "1"]]
    for _ in range(term.zeros):
        rows.append([_dot(rows[-1], column) for column in zip(*a, strict=True)])
    return a, b, [_dot(["1", "N1", "N2"], column) for column in zip(*rows, strict=True)]


def _dot(first: Sequence[str], second: Sequence[str]) -> str:
    pairs = (pair for pair in zip(first, second, strict=False) if "0" not in pair)
    return " + ".join(_times(*pair) for pair in pairs) or "0"


def _times(a: str, b: str) -> str:
    if "1" in (a, b):
        return b if a == "1" else a
    return "*".join(f"({x})" if " + " in x or x[0] == "-" else x for x in (a, b)).replace(
        "*1/", "/"
    )


def _matrix(file: Writer, log: Log, entries: Sequence[Entry], period: float) -> dict:
    shape = len(log.outputs), len(log.inputs)
    top, bottom = ([[[x]] * shape[1] for _ in log.outputs] for x in (0.0, 1.0))
    delay, error = np.zeros((2, *shape))
    for entry in entries:
        term, (i, j) = entry.term, (entry.output, entry.term.input)
        top[i][j] = (entry.gains * period ** np.arange(term.zeros + 1))[::-1].tolist()
        bottom[i][j] = (np.poly(term.poles / period).real * term.lead * period**term.order).tolist()
        delay[i, j], error[i, j] = term.delay * period, entry.gain_error
    file.comment(
        "A row for each measurement, and in it a polynomial for each input, highest power first. "
        "An entry is 0 where the log shows no effect."
    )
    file.key("numerator", top, digits=5)
    file.key("denominator", bottom, digits=5)
    file.key("delay", delay)
    file.key("gain_error", error, "relative: three standard deviations", 2)
    return {}


def _operation(file: Writer, log: Log, point: OperatingPoint, lasting: bool, limited: bool) -> None:
    low, high = log.u.min(axis=0), log.u.max(axis=0)
    t = len(point.radius)
    file.comment("The operating point, and the logged outputs that the inputs can hold around it.")
    if t < len(log.outputs):
        file.key("tracked", [signal.name for signal in log.outputs[:t]], "one for each input")
    digits = 5 + int(
        np.log10(1 + max(*abs(point.y[:t]) / point.radius, *abs(point.u) / (high - low)))
    )
    file.key("u_point", point.u, digits=digits)
    file.key("y_point", point.y, digits=digits)
    file.key("reference_min", point.y[:t] - point.radius, digits=digits)
    file.key("reference_max", point.y[:t] + point.radius, digits=digits)
    text = "The least and the most that the log shows: give the actuator's real limits."
    if not limited:
        text += (
            " They are left out, so the command is NOT limited. This plant does not settle by "
            "itself: with limits it needs room on both sides of u_point, and a proof through "
            "them needs wider ranges in the place of the unmodelled_ keys."
        )
    file.comment(text)
    for name, end in (("u_min", low), ("u_max", high)):
        file.key(name if limited else f"# {name}", end, digits=digits)
    if lasting:
        file.key("load", LOAD_SHARE * (high - low), f"{LOAD_SHARE:.0%} of that range", 3)
