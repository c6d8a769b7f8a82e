"""From a transfer matrix with dead times to the entries of [[A, B], [C, 0]]."""

from __future__ import annotations

import math
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog

from steadyhand.errors import InputError
from steadyhand.plants.analysis import equilibration
from steadyhand.plants.chain import Entry, chain, is_symbolic, is_zero, sampled
from steadyhand.plants.plant import MAX_STATES
from steadyhand.plants.shared_modes import merged
from steadyhand.plants.symbol import Symbol, operand


class System(NamedTuple):
    """[[A, B], [C, 0]] by its entries. Input j is column -1 - j, and output i is row -1 - i."""

    states: int
    entries: dict[tuple[int, int], Any]

    def transposed(self) -> System:
        return System(self.states, {(j, i): value for (i, j), value in self.entries.items()})


def realisations(entries: list[Entry], dt: float, discrete: bool) -> list[System]:
    """Equal systems, the smallest first. They are sampled, exactly, if any entry is late."""
    # In units that make all entries alike, a small one is not mistaken for rounding.
    rows, columns = _units(entries, dt, discrete)
    entries = [
        entry._replace(
            numerator=[x * rows[entry.row] * columns[entry.column] for x in entry.numerator]
        )
        for entry in entries
    ]
    flipped = [entry._replace(row=entry.column, column=entry.row) for entry in entries]
    by_rows = [system.transposed() for system in _by_columns(flipped, dt, discrete)]
    found = sorted([*_by_columns(entries, dt, discrete), *by_rows], key=lambda each: each.states)
    for system in found:
        for (i, j), value in system.entries.items():
            if (unit := (rows[~i] if i < 0 else 1) * (columns[~j] if j < 0 else 1)) != 1:
                system.entries[i, j] = value / unit
    return found


def _units(entries: list[Entry], dt: float, discrete: bool) -> tuple[np.ndarray, np.ndarray]:
    """Powers of two for the outputs and for the inputs. Formulas are not merged, and need none."""
    gains = np.zeros(np.max([entry[:2] for entry in entries], axis=0) + 1)
    if not any(is_symbolic([*entry.numerator, *entry.denominator]) for entry in entries):
        for entry in entries:
            form = chain(entry, dt, discrete)
            gains[entry.row, entry.column] = np.abs([*form.c, form.d]).max()
    logs = np.log2(equilibration(gains))
    return 2 ** logs[:, 0].round(), 2 ** (logs[0] - logs[0, 0]).round()


def _by_columns(entries: list[Entry], dt: float, discrete: bool) -> list[System]:
    """The entries of a column share their states if they have one denominator and one dead time.

    Each dead time is split between a line of past inputs and a line of coming outputs. Each
    uncertain gain is first left open, as one more output and input, so that the modes that are
    merged are shared whatever its value. The gain of an entry that is alone in its column acts on
    the input: next to the input's limits, a proof pays least for it.
    """
    to_sample = not discrete and any(entry.late for entry in entries)
    matrix: dict[tuple[int, int], Any] = defaultdict(float)
    states: dict[Any, int] = {}  # the number of each, by its name
    poles, gains, inlets = [], {}, dict[int, int]()
    port = -2 - max(max(entry.row, entry.column) for entry in entries)

    def state(*name: Any) -> int:
        if len(states) > MAX_STATES:
            raise InputError(f"the transfer function needs more than {MAX_STATES} states")
        return states.setdefault(name, len(states))

    def past(column: int, periods: int) -> int:
        line = [inlets.get(column, -1 - column)]
        line += [state("input", column, k) for k in range(periods)]
        matrix.update(dict.fromkeys(zip(line[1:], line, strict=False), 1.0))
        return line[-1]

    def coming(row: int, periods: int) -> int:
        line = [-1 - row, *(state("output", row, k) for k in range(periods))]
        matrix.update(dict.fromkeys(pairwise(line), 1.0))
        return line[-1]

    for entry, after in zip(entries, _output_delays(entries), strict=True):
        before, form = entry.late - after, chain(entry, dt, discrete)
        uncertain = isinstance(entry.gain, Symbol)
        alone = sum(other.column == entry.column for other in entries) == 1
        if isinstance(entry.gain, Symbol):
            gains[port := port - 1] = entry.gain
        if uncertain and alone:
            matrix[port, -1 - entry.column], inlets[entry.column] = 1.0, port
        # Equal formulas have equal slots, so this tells them from those with equal middles.
        name = entry.column, before, *(repr(operand(x).item()) for x in entry.denominator)
        is_new = (*name, 0) not in states
        own = [state(*name, k) for k in range(len(form.a))]
        if own and is_new:
            a, drives = form.a, {int(before): [0.0] * (len(own) - 1) + [form.b]}
            if to_sample:
                a, drives = sampled(entry, form, before, dt)
            matrix.update({(own[i], own[k]): value for (i, k), value in np.ndenumerate(a)})
            for periods, b in drives.items():
                source = past(entry.column, periods)
                matrix.update({(row, source): value for row, value in zip(own, b, strict=True)})
            poles.append(np.zeros(0) if is_symbolic(a.flat) else np.linalg.eigvals(a.astype(float)))
        target = coming(entry.row, after)
        if uncertain and not alone:
            matrix[target, port], target = 1.0, port
        terms = list(zip(own, form.c, strict=True))
        if not is_zero(form.d):
            terms.append((past(entry.column, math.ceil(before)), form.d))
        for source, value in terms:
            matrix[target, source] += value
    found = [System(len(states), {at: x for at, x in matrix.items() if not is_zero(x)})]
    if len(poles) > 1 and not is_symbolic(matrix.values()):
        found.append(_merged(found[0], -port, poles, None if to_sample or discrete else dt))
    return [_closed(system, gains) for system in found]


def _output_delays(entries: list[Entry]) -> list[int]:
    """The periods that each entry waits in its output's line, so that all lines are shortest.

    Lines of r_i periods on the outputs and c_j on the inputs need r_i + c_j >= late_ij.
    """
    rows, columns, late = zip(*((e.row, e.column, e.late) for e in entries), strict=True)
    if not any(late):
        return [0] * len(entries)
    outputs, inputs = (np.eye(max(indices) + 1)[list(indices)] for indices in (rows, columns))
    cost = np.append(np.full(outputs.shape[1], 1.0001), np.ones(inputs.shape[1]))
    lengths = linprog(cost, -np.hstack([outputs, inputs]), -np.ceil(late), integrality=1).x
    return [min(round(lengths[entry.row]), int(entry.late)) for entry in entries]


def _merged(system: System, ports: int, poles: list[np.ndarray], dt: float | None) -> System:
    matrix = np.zeros((system.states + ports,) * 2)
    for at, value in system.entries.items():
        matrix[at] = value
    matrix = merged(matrix, system.states, poles, dt)
    n = len(matrix) - ports
    index = [*range(n), *range(-ports, 0)]
    return System(n, {(index[i], index[j]): matrix[i, j] for i, j in np.argwhere(matrix)})


def _closed(system: System, gains: dict[int, Symbol]) -> System:
    """Each open output feeds its input through its gain."""
    entries: dict[tuple[int, int], Any] = defaultdict(float)
    targets, sources = defaultdict(list), defaultdict(list)
    for (row, column), value in system.entries.items():
        if column in gains:
            targets[column].append((row, value))
        elif row in gains:
            sources[row].append((column, value))
        else:
            entries[row, column] = value
    for port, gain in gains.items():
        for row, weight in targets[port]:
            for column, value in sources[port]:
                entries[row, column] = entries[row, column] + weight * value * gain
    return System(system.states, entries)
