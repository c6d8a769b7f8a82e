"""What a sweep runs: every combination of its settings, with every seed."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from steadyhand.errors import InputError

MAX_RUNS = 1_000
RESULT = "result.json"  # in a run's folder, once it is trained and evaluated
PLANT = "plant"  # the document in the sweep's folder that holds the user's plant
Value = bool | int | float | str
_RESERVED = ("task", "out", "seed", "resume", "progress")


class Trial(msgspec.Struct):
    task: str | None  # None: the saved plant
    method: str  # the settings that vary, in words
    settings: dict[str, Value]
    seed: int
    episodes: int | None
    folder: str  # within the sweep's


def checked_grid(settings: Mapping[str, Any]) -> dict[str, list[Value]]:
    """Each setting's values as a list. A single value holds for every run."""
    grid = {}
    for name, given in settings.items():
        values = list(given) if isinstance(given, list | tuple | range) else [given]
        if not name.isidentifier() or name in _RESERVED:
            raise InputError(f"{name!r} is not a setting that a sweep can vary")
        if not values or not all(isinstance(value, Value) for value in values):
            raise InputError(f"{name} needs numbers, words or true and false, not {given!r}")
        if len(set(values)) < len(values):
            raise InputError(f"{name} has a value twice: {given!r}")
        grid[name] = values
    return dict(sorted(grid.items()))


def trials(
    task: str | None, grid: Mapping[str, Sequence[Value]], seeds: int, episodes: int | None
) -> list[Trial]:
    """Seed by seed, so that a sweep that is cut short has the same seeds of every method."""
    count = seeds * math.prod(map(len, grid.values()))
    if count > MAX_RUNS:
        raise InputError(f"this sweep has {count:,} runs, and the limit is {MAX_RUNS:,}")
    methods = []
    for index, values in enumerate(itertools.product(*grid.values())):
        settings = dict(zip(grid, values, strict=True))
        varied = [f"{name}={value}" for name, value in settings.items() if len(grid[name]) > 1]
        method = ", ".join(varied) or "all seeds"
        slug = re.sub(r"[^A-Za-z0-9]+", "-", method)[:60].strip("-")
        methods.append((method, settings, f"runs/{index}-{slug}"))
    return [
        Trial(task, method, settings, seed, episodes, f"{folder}/seed-{seed}")
        for seed in range(seeds)
        for method, settings, folder in methods
    ]
