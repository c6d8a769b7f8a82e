"""A table as loggers and spreadsheets save it: where its data begin, its columns, its numbers."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from steadyhand.documents import read_bounded
from steadyhand.errors import InputError
from steadyhand.plants.plant import listing
from steadyhand.signals import Signal

Column = str | int  # a name, or a number
MAX_BYTES = 128 * 2**20
HEAD = 300  # lines, in which the data must begin
MOST_WORDS = 0.1  # the share of a column that may be text such as "Bad", which counts as missing
_DELIMITERS = ("\t", ";", "|", ",", " ")
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,:/\sTZeE+\-%']*([AaPp][Mm])?")  # or a time
_UNIT = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")
_ORNAMENTS = "[ '%\u2019\u00a0\u202f]"
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:\%s\d{3})+"  # as 1,234 is, if the mark parts thousands


class Table:
    """`cells` holds the data as text, indexed by the line of the file."""

    def __init__(self, path: Path, most_bytes: int = MAX_BYTES) -> None:
        self.path = path
        text = read_bounded(path, most_bytes).decode("utf-8-sig", errors="replace")
        if "\0" in text:
            raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8")
        try:
            lines = io.StringIO(text, newline=None).readlines()
            self.delimiter, first, header, width = self._layout(lines[:HEAD])
            cells = pd.read_csv(
                io.StringIO("\n" * first + "".join(lines[first:])),
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                names=range(width + 1),
                dtype=str,
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
        except (csv.Error, pd.errors.ParserError) as error:
            raise InputError(f"{path} is not a table with rows of one length: {error}") from None
        cells.index += 1
        cells = cells[~cells[0].str.startswith("#", na=False)]
        if len(surplus := cells.pop(width).str.strip().replace("", None).dropna()):
            raise InputError(
                f"line {surplus.index[0]} of {path} has more than {width} fields. If commas mark "
                "its decimals, part the columns with semicolons"
            )
        self.cells = cells
        self.titles = [[*row, *[""] * width][:width] for row in header]

    def _layout(self, lines: list[str]) -> tuple[str, int, list[list[str]], int]:
        """The delimiter, the first line of data, the header with any line of units, the width."""
        for delimiter in _DELIMITERS:
            rows = [_fields(line, delimiter) for line in lines]
            numbers = np.array([sum(bool(_NUMBER.fullmatch(x)) for x in row) for row in rows])
            if (numbers > 1).sum() < np.clip((numbers > 0).sum() / 2, 1, 20):
                continue
            width = int(np.median([len(rows[k]) for k in np.flatnonzero(numbers > 1)]))
            # A line of a preamble may hold numbers too, but not as many fields.
            first = next(k for k in np.flatnonzero(numbers > 1) if len(rows[k]) >= width - 1)
            titles = [rows[k] for k in range(first) if any(rows[k])]
            header = [row for row in titles[-2:] if sum(map(bool, row)) >= max(width / 2, 2)]
            if len(header) == 2 and not _are_units(*header):
                header = header[1:]
            if header and delimiter == "," and 0 < len(header[0]) < width - (not rows[first][-1]):
                raise InputError(
                    f"the header of {self.path} has {len(header[0])} names, and line {first + 1} "
                    f"{width} fields. If commas mark its decimals, part the columns with semicolons"
                )
            header = header[: 2 * all(len(row) <= width + 1 for row in header)]
            return delimiter, int(first), header, max([width, *map(len, header)])
        raise InputError(
            f"{self.path} has no rows of numbers in its first {HEAD} lines: it must be a table "
            "with a column for each signal"
        )

    def find(self, columns: Sequence[Column]) -> list[int]:
        """Numbers count from 1, or from 0 if one of them is 0."""
        width, origin = self.cells.shape[1], int("0" not in map(str, columns))
        titles = self.titles[0] if self.titles else []
        found = []
        for column in map(str, columns):
            spellings = (str.strip, _plain, lambda title: _plain(_parted(title).name))
            matches = ([k for k, t in enumerate(titles) if f(t) == f(column)] for f in spellings)
            named = next(filter(None, matches), [])
            if len(named) > 1:
                raise InputError(f"{self.path} has several columns {column!r}: give a number")
            if not named and not (column.isdecimal() and 0 <= int(column) - origin < width):
                known = listing([repr(title) for title in titles], 20) or "not named"
                raise InputError(
                    f"{self.path} has no column {column!r}. Its columns are {known}, and are "
                    f"numbered from {origin} to {width - 1 + origin}"
                )
            found.append(named[0] if named else int(column) - origin)
        if len(set(found)) < len(found):
            twice = self.signal(max(found, key=found.count)).name
            raise InputError(f"{twice} is given twice: columns are numbered from {origin}")
        return found

    def signal(self, index: int) -> Signal:
        title, unit = [*(row[index] for row in self.titles), "", ""][:2]
        found = _parted(title)
        if sum(_parted(other).name == found.name for other in [*self.titles, []][0]) > 1:
            found = Signal(f"{found.name} {index + 1}", found.unit)
        return Signal(
            found.name[:80] or f"column {index + 1}", (found.unit or unit.strip("()[]"))[:40]
        )

    def text(self, index: int) -> pd.Series:
        """The cells that are not empty, less any repetition of the header."""
        cells = self.cells[index].str.strip().replace("", None).dropna()
        return cells[~cells.isin([row[index] for row in self.titles])]

    def rows(self) -> pd.Index:
        """The lines that hold anything but the header."""
        return pd.concat(map(self.text, self.cells), axis=1).index.sort_values()

    def numbers(self, indices: Sequence[int]) -> pd.DataFrame:
        """By line. What is missing is NaN."""
        columns = {
            index: self.text(index)
            .str.replace(_ORNAMENTS, "", regex=True)
            .str.replace("\u2212", "-")
            for index in indices
        }
        decimal = self._decimal_mark(pd.concat(columns.values()))
        thousands, found = ".,".replace(decimal, ""), {}
        for index, cells in columns.items():
            marked = cells[cells.str.contains(thousands, regex=False)]
            grouped = marked[marked.str.fullmatch(_GROUPED % thousands + rf"(?:\{decimal}\d*)?")]
            cells = cells.drop(marked.index).combine_first(grouped.str.replace(thousands, ""))
            values = pd.to_numeric(cells.str.replace(decimal, "."), errors="coerce").astype(float)
            values = values[np.isfinite(values)]
            words = self.text(index).drop(values.index)
            if len(words) > MOST_WORDS * len(values) or not len(values):
                why = "it is empty"
                if len(words):
                    why = f"line {words.index[0]} has {words.iloc[0][:40]!r}"
                raise InputError(
                    f"{self.signal(index).name} in {self.path} is not a column of numbers: {why}"
                )
            found[index] = values
        return pd.DataFrame(found, self.cells.index)

    def _decimal_mark(self, cells: pd.Series) -> str:
        commas = cells[cells.str.contains(",", regex=False)]
        if commas.empty:
            return "."
        sure = {}
        for mark in ".,":
            last = cells[cells.str.fullmatch(rf"[-+\d.,]*\{mark}\d+(?:[eE][-+]?\d+)?")]
            sure[mark] = last[~last.str.fullmatch(_GROUPED % mark)]
        if all(map(len, sure.values())):
            point, comma = (f"line {x.index[0]} has {x.iloc[0]!r}" for x in sure.values())
            raise InputError(f"{self.path} marks decimals in two ways: {point}, and {comma}")
        if not any(map(len, sure.values())) and self.delimiter != ";":
            raise InputError(
                f"in {commas.iloc[0][:40]!r} on line {commas.index[0]} of {self.path}, the comma "
                "may mark decimals or thousands: save the log with decimal points and no grouping"
            )
        return "." if len(sure["."]) else ","


def _fields(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line.rstrip("\n")
    if line.startswith("#"):  # a comment, which may yet be the header
        return [x.lstrip("# ") for x in _fields(line[1:], delimiter) if not _NUMBER.fullmatch(x)]
    return [x.strip() for x in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _are_units(names: list[str], below: list[str]) -> bool:
    """Units are short, and the line above them is as full."""
    short = all(len(x) <= 8 or x[0] in "([" for x in below)
    return (
        short
        and len(names) >= len(below)
        and all(n or not b for n, b in zip(names, below, strict=False))
    )


def _parted(title: str) -> Signal:
    """From "Heater 1 (%)", a name and a unit."""
    title = " ".join(title.split())
    found = _UNIT.fullmatch(title)
    return Signal(*found.groups()) if found else Signal(title)


def _plain(title: str) -> str:
    return "".join(title.split()).casefold()
