"""The user's profiles of reference and load, from CSV files."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from steadyhand.documents import read_bounded
from steadyhand.errors import InputError
from steadyhand.plants.duty import Profile

MAX_PROFILE_BYTES = 32 * 2**20
MAX_PROFILES = 16


def read_profiles(paths: Sequence[object], names: Sequence[str]) -> tuple[Profile, ...]:
    """CSV files whose header is `time`, and then some of these signals' `names`."""
    if len(paths) > MAX_PROFILES or not all(isinstance(p, str | os.PathLike) for p in paths):
        raise InputError(f"profiles must list up to {MAX_PROFILES} CSV files by name")
    profiles = tuple(_read(Path(str(path)), list(names)) for path in paths)
    if len({profile.name for profile in profiles}) < len(profiles):
        raise InputError("two profiles have the same file name: rename one")
    return profiles


def _read(path: Path, names: list[str]) -> Profile:
    try:
        text = read_bounded(path, MAX_PROFILE_BYTES).decode("utf-8-sig")
        header, *rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row] or [[""]]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not a CSV file in UTF-8: {error}") from None
    first, *given = (name.strip() for name in header)
    known = all(names.count(name) == 1 == given.count(name) for name in given)
    if first.lower() != "time" or not given or not known:
        raise InputError(
            f"the header of {path} must be time, and then different names among "
            f"{', '.join(names[:12])}, with commas between; it is {','.join(header)[:80]!r}"
        )
    table = np.zeros((len(rows), len(header)))
    for index, row in enumerate(rows):
        try:
            table[index] = np.array(row, float).reshape(len(header))
        except ValueError:
            raise InputError(
                f"row {index + 2} of {path} must be {len(header)} numbers: {','.join(row)[:80]!r}"
            ) from None
    return Profile(path.stem, table[:, 0], table[:, 1:], np.array([*map(names.index, given)]))
