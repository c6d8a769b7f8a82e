"""A logged test on an even grid of times."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import find_objects, label, uniform_filter1d

from steadyhand.errors import InputError
from steadyhand.identification import sensors, times
from steadyhand.plants.table import Column, Table
from steadyhand.plants.values import number
from steadyhand.signals import Signal

LEAST_ROWS, MAX_ROWS = 40, 2_000_000
LONGEST_GAP, SHORTENED = 0.2, 0.05  # of the log: a longer pause is cut to the second share
LEAST_PAUSE, MOST_PAUSES = 10, 8  # in samples; and of those, the longest get a new state
MOST_REPEATS = 0.2  # the share of rows that may have the time of the row before


@dataclasses.dataclass(frozen=True)
class Log:
    """Signals are (samples, channels). An input is held from its sample to the next."""

    name: str
    period: float
    time_unit: str  # empty if the log does not say
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    u: np.ndarray
    y: np.ndarray  # interpolated where it is not `seen`
    seen: np.ndarray
    resolution: np.ndarray  # the least step of each output
    notes: tuple[str, ...] = ()

    def decimated(self, factor: int) -> Log:
        """Means over an odd number of samples: an input's ahead, and an output's on both sides."""
        count = len(self.u) // factor
        u = self.u[: count * factor].reshape(count, factor, -1).mean(axis=1)
        y, seen = (
            uniform_filter1d(x, factor, axis=0, mode="nearest")[::factor][:count]
            for x in (self.y, self.seen.astype(float))
        )
        return dataclasses.replace(self, period=self.period * factor, u=u, y=y, seen=seen > 1e-6)

    def pauses(self, output: int) -> list[slice]:
        """The longest stretches with no sample. The plant may have done anything in them."""
        gaps = [gap for (gap,) in find_objects(label(~self.seen[:, output])[0])]
        gaps.sort(key=lambda gap: gap.start - gap.stop)
        inner = (gap for gap in gaps if gap.start > 0 and gap.stop < len(self.seen))
        return [gap for gap in inner if gap.stop - gap.start >= LEAST_PAUSE][:MOST_PAUSES]

    def busiest(self, count: int) -> Log:
        """The stretch of this many samples in which the least active input moves most."""
        if len(self.u) <= count:
            return self
        moves = np.cumsum(np.diff(self.u, axis=0, prepend=self.u[:1]) ** 2, axis=0)
        # Moves at the very ends show little: there is no time before or after them.
        inner = (
            moves[count * 3 // 4 :][: len(moves) - count]
            - moves[count // 20 :][: len(moves) - count]
        )
        part = slice(first := int((inner / moves[-1]).min(axis=1).argmax()), first + count)
        return dataclasses.replace(self, u=self.u[part], y=self.y[part], seen=self.seen[part])


def read_log(
    path: str | Path,
    time: Column | None,
    inputs: Sequence[Column],
    outputs: Sequence[Column],
    row_period: float | None = None,
) -> Log:
    """With a `row_period` the rows are that far apart, and no column of times is read."""
    table, m = Table(Path(path)), len(inputs)
    if row_period is None:
        clock, columns = _columns(table, time, [*inputs, *outputs])
        stamped = times.are_stamps(table, clock)
        values = table.numbers(columns + [clock] * (not stamped))
        at = times.seconds(table, clock) if stamped else values.pop(clock).dropna()
        unit = "s" if stamped else times.unit_of(table, clock)
    else:
        if time is not None or number("period", row_period) <= 0:
            raise InputError("--period must be a positive number, and takes the place of --time")
        values, unit = table.numbers(columns := table.find([*inputs, *outputs])), ""
        rows = table.rows()
        at = pd.Series(np.arange(len(rows)) * float(row_period), rows)
    notes = list[str]()
    if untimed := values.drop(at.index).notna().any(axis=1).sum():
        notes.append(f"Rows with no time are left out: {untimed:,}.")
    if not unit and times.are_serial_dates(at):
        at, unit = ((at - at.iloc[0]) * times.SECONDS["d"]).round(3), "s"
        notes.append("The times are read as a spreadsheet's dates, which count days.")
    values = _in_order(table, at, values.loc[at.index])
    at, signals = values.index.to_numpy(), [table.signal(column) for column in columns]
    period = _period(np.diff(at))
    if (gaps := np.diff(at) > 3.5 * period).any():
        notes.append(f"Gaps in time: {gaps.sum():,}.")
    if (shorter := _shortened(at, period))[-1] < at[-1]:
        notes.append(f"Long pauses are shortened, by {at[-1] - shorter[-1]:g} {unit}".strip() + ".")
        values = values.set_axis(at := shorter)
    if not at[-1] / period < MAX_ROWS:
        raise InputError(f"{path} spans more than the limit of {MAX_ROWS:,} periods: cut it short")
    for signal, missing in zip(signals, values[columns].isna().sum(), strict=True):
        notes += [f"Rows with no number for {signal.name}: {missing:,}."] * bool(missing)
    measured = [
        _measured(values[column].dropna(), signal.name, notes)
        for signal, column in zip(signals[m:], columns[m:], strict=True)
    ]
    if (slowest := max(_period(np.diff(one.index)) for one in measured)) > 1.5 * period:
        notes.append(f"A sensor is slower than the log, so the period is {slowest:g}.")
        period = slowest
    grid = np.arange(round(at[-1] / period) + 1) * period
    commands = (values[column].dropna() for column in columns[:m])
    u = [_held(one.index.to_numpy(), one.to_numpy(), grid) for one in commands]
    y = [np.interp(grid, one.index, one) for one in measured]
    seen = [np.isin(np.arange(len(grid)), np.floor(one.index / period + 0.5)) for one in measured]
    resolution = [min(np.diff(np.unique(one)), default=0.0) for one in measured]
    return Log(
        Path(path).name[:200],
        period,
        unit,
        tuple(signals[:m]),
        tuple(signals[m:]),
        np.column_stack(u),
        np.column_stack(y),
        np.column_stack(seen),
        np.array(resolution),
        tuple(notes),
    )


def _columns(table: Table, time: Column | None, signals: list[Column]) -> tuple[int, list[int]]:
    """Of the times and of the signals. The default is the one named time, or else the first."""
    if time is not None:
        clock, *columns = table.find([time, *signals])
        return clock, columns
    columns = table.find(signals)
    named = [k for k in table.cells if table.signal(k).name.lower().startswith("time")]
    if (clock := [*named, 0][0]) in columns:
        raise InputError(
            f"{table.path} has no column named time: give --time, or --period if it has no times"
        )
    return clock, columns


def _measured(series: pd.Series, name: str, notes: list[str]) -> pd.Series:
    """Less the values that are no measurements. Each kind of those is added to the `notes`."""
    for test, words in (
        (sensors.stale, "Repeats of the last reading of {}"),
        (sensors.spikes, "Spikes in {}"),
        (sensors.out_of_range, "Readings of {} at the end of its sensor's range"),
    ):
        if (bad := test(series.to_numpy())).any():
            notes.append(f"{words.format(name)} are left out: {bad.sum():,}.")
            series = series[~bad]
    if len(series) < LEAST_ROWS:
        raise InputError(f"the log has only {len(series)} values of {name}: log a longer test")
    return series


def _in_order(table: Table, at: pd.Series, values: pd.DataFrame) -> pd.DataFrame:
    """The rows by their time from the first. Of two at one time, the later stands."""
    if len(at) < LEAST_ROWS:
        raise InputError(
            f"{table.path} is too short: it has {len(at)} rows, and a fit needs {LEAST_ROWS}. Log "
            "a step of the input until the output has settled, and the step back, with ten or more "
            "samples while the output rises"
        )
    if at.is_monotonic_decreasing:
        at, values = at[::-1], values[::-1]
    steps = at.diff().dropna()
    if (steps < 0).any():
        raise InputError(
            f"time goes back on line {steps.idxmin()} of {table.path}: a log is one test, in "
            "order. Check --time, or cut the file there"
        )
    if (steps == 0).mean() > MOST_REPEATS:
        raise InputError(
            f"many rows of {table.path} have the time of the row before, as line {steps.idxmin()} "
            "has: check --time, or save the times with more digits"
        )
    return values.set_axis(at - at.iloc[0]).groupby(level=0).last()


def _shortened(at: np.ndarray, period: float) -> np.ndarray:
    """With whole periods taken out of each pause that is a good part of the log."""
    steps = np.diff(at)
    paused = steps > 2 * LEAST_PAUSE * period
    logged = steps[~paused].sum()
    longest = max(SHORTENED * logged, 2 * LEAST_PAUSE * period)
    cut = paused & (steps > max(LONGEST_GAP * logged, longest))
    steps[cut] = longest + (steps[cut] - longest) % period
    return np.append(0, steps.cumsum()) if cut.any() else at


def _period(steps: np.ndarray) -> float:
    """The mean of the usual steps, as the roundest number that is within 0.5% of it."""
    usual = np.quantile(steps, 0.5, method="lower")
    mean = steps[abs(steps - usual) < 0.6 * usual].mean()
    rounded = (float(f"{mean:.{digits}g}") for digits in (1, 2, 3, 4))
    exact = np.ptp(steps[abs(steps - usual) < 0.6 * usual]) < 1e-6 * usual
    return float(f"{mean:.6g}") if exact else next(x for x in rounded if abs(x / mean - 1) < 0.005)


def _held(at: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The mean over each period of a signal that holds each value until the next."""
    period = grid[1]
    edges, far = np.append(grid, grid[-1] + period), grid[-1] + 2 * period
    knots = np.concatenate([[0.0], at[1:], [far]])
    area = np.append(0, np.cumsum((values - values[0]) * np.diff(knots)))
    return values[0] + np.diff(np.interp(edges, knots, area)) / period
