"""The user's profiles of reference and load, from CSV files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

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
    from steadyhand.plants.table import Table  # pandas is slow to import, and few plants need it

    table = Table(path, MAX_PROFILE_BYTES)
    header = [", ".join(filter(None, lines)) for lines in zip(*table.titles, strict=True)]
    if header and not header[-1] and table.text(len(header) - 1).empty:  # a comma ends each line
        header.pop()
    first, *given = header or [""]
    known = all(names.count(name) == 1 == given.count(name) for name in given)
    if first.lower() != "time" or not given or not known:
        raise InputError(
            f"the header of {path} must be time, and then different names among "
            f"{', '.join(names[:12])}, with no units; it is {','.join(header)[:80]!r}"
        )
    rows = table.numbers(range(len(header))).loc[table.rows()]
    for line in rows.index[rows.isna().any(axis=1)]:
        raise InputError(f"line {line} of {path} must be {len(header)} numbers")
    times, values = rows[0].to_numpy(), rows.drop(columns=0).to_numpy()
    return Profile(path.stem, times, values, np.array([*map(names.index, given)]))
