"""A plant from a TOML file."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any

from steadyhand.documents import read_bounded
from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.formula_plant import formula_plant, is_in_formulas
from steadyhand.plants.linear import linear_plant
from steadyhand.plants.plant import Plant

MAX_TOML_BYTES = 32 * 2**20


def read_plant(path: str | Path) -> Plant:
    """Read a plant file. `steadyhand init` writes one that explains every key."""
    path = Path(path)
    try:
        text = read_bounded(path, MAX_TOML_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    try:
        keys: dict[str, Any] = {"name": path.stem, **tomllib.loads(text)}
    except (ValueError, RecursionError) as error:
        # The line as it is typed shows what the eye misses, such as a non-breaking space.
        number = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(number[1]) - 1][:80]) if number else ""
        raise InputError(f"{path} is not valid TOML: {error}{line}") from None
    if "profiles" in keys:  # they lie beside the plant file
        named = values.items(keys["profiles"])
        keys["profiles"] = [path.parent / x if isinstance(x, str) else x for x in named]
    try:
        return formula_plant(keys) if is_in_formulas(keys) else linear_plant(**keys)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
