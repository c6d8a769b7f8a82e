"""A log's column of times: numbers, clock times or dates."""

from __future__ import annotations

import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from steadyhand.errors import InputError
from steadyhand.plants.table import Table

_SPELLINGS = {
    "us": (1e-6, "\u00b5s \u03bcs usec micros microseconds"),
    "ms": (1e-3, "msec millis milliseconds"),
    "s": (1.0, "sec secs second seconds"),
    "min": (60.0, "mins minute minutes"),
    "h": (3600.0, "hr hrs hour hours"),
    "d": (86400.0, "day days"),
}
_UNITS = {word: unit for unit, (_, words) in _SPELLINGS.items() for word in (unit, *words.split())}
SECONDS = {word: _SPELLINGS[unit][0] for word, unit in _UNITS.items()}
_STAMP = r"\d:\d|\d[-/.]\w+[-/.]\d{2,4}\b"


def are_stamps(table: Table, index: int) -> bool:
    return bool(table.text(index).head(50).str.contains(_STAMP).mean() > 0.5)


def are_serial_dates(at: pd.Series) -> bool:
    """Whether these numbers are days since 1900, from 1995 to 2064, less than an hour apart."""
    return bool(at.between(35_000, 60_000).all() and at.diff().abs().median() < 1 / 24)


def unit_of(table: Table, index: int) -> str:
    """From a title such as "Time (ms)" or "time_ms". It is empty if there is none."""
    signal = table.signal(index)
    last = signal.name.replace("_", " ").replace("/", " ").split()[-1:]
    return _UNITS.get((signal.unit or "".join(last)).lower(), signal.unit)


def seconds(table: Table, index: int) -> pd.Series:
    """From the first stamp, by line. A line with no digit, as in a footer, has no time."""
    cells = table.text(index)
    cells = cells[cells.str.contains(r"\d")].str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if cells.str.fullmatch(r"\d+:\d\d[.]\d+").all():  # minutes and seconds
        return _unwrapped(pd.to_timedelta("0:" + cells).dt.total_seconds(), 3600)
    if cells.str.fullmatch(r"\d+:\d\d:\d\d(?:[.]\d+)?").all():
        return _unwrapped(pd.to_timedelta(cells).dt.total_seconds(), 86400)
    with warnings.catch_warnings(action="ignore"):  # of a guess that ignores `dayfirst`
        guesses = [guess_datetime_format(cells.iloc[0], dayfirst=first) for first in (False, True)]
    readings = []
    for form in dict.fromkeys(["ISO8601", *filter(None, guesses), "%I:%M:%S %p", "%H:%M"]):
        stamps = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
        elapsed = (stamps - stamps.iloc[0]).dt.total_seconds()
        readings.append(
            elapsed if "%d" in form or form == "ISO8601" else _unwrapped(elapsed, 86400)
        )
        if form == "ISO8601" and elapsed.notna().all():
            break
    # With day and month swapped, a midnight would be a jump of a month.
    best = min(readings, key=lambda times: (times.isna().sum(), times.max() - times.min()))
    if len(bad := cells[best.isna()]):
        raise InputError(
            f"line {bad.index[0]} of {table.path} has the time {bad.iloc[0][:40]!r}: write all "
            "times as numbers, or all as 2025-01-31 14:05:09.5"
        )
    return best


def _unwrapped(times: pd.Series, turn: float) -> pd.Series:
    return times + turn * (times.diff() < -turn / 2).cumsum()
