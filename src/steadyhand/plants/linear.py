"""Linear plants, from matrices in Python or from a TOML file with the same keys."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from steadyhand.documents import read_bounded
from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.describe import KEYS, describe, refuse_unknown
from steadyhand.plants.graph import Builder
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant

MAX_TOML_BYTES = 32 * 2**20
_MODEL_KEYS = ("A", "B", "C", "A_error", "B_error", "C_error", "parameters")


def read_plant(path: str | Path) -> Plant:
    """Read a plant file. `steadyhand init` writes one that explains every key."""
    path = Path(path)
    data = read_bounded(path, MAX_TOML_BYTES)
    try:
        return linear_plant(**{"name": path.stem, **tomllib.loads(data.decode("utf-8-sig"))})
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def linear_plant(**keys: Any) -> Plant:
    """x' = A x + B u, measured as C x. The keys are those of a plant file."""
    refuse_unknown(keys, (*_MODEL_KEYS, *KEYS))
    for key in ("A", "B"):
        if keys.get(key) is None:
            raise InputError(f"{key} is missing: the model is x' = A x + B u")
    parameters = values.parameters(keys.get("parameters"))
    for parameter in parameters:
        if parameter.name in (*_MODEL_KEYS, *KEYS):
            raise InputError(
                f"{parameter.name} stands below [parameters], so it was read as a parameter: "
                "move it above, or rename the parameter"
            )
    texts: dict[str, dict[tuple[int, int], str]] = {"A": {}, "B": {}, "C": {}}
    a = values.matrix("A", keys["A"], texts["A"])
    n = len(a)
    values.shaped("A", a, (n, n), "it is square")
    b = values.matrix("B", keys["B"], texts["B"])
    if b.shape == (1, n) and n > 1:
        b, texts["B"] = b.T, {(j, i): text for (i, j), text in texts["B"].items()}
    values.shaped("B", b, (n, b.shape[1]), "a row for each state")
    c = np.eye(n) if keys.get("C") is None else values.matrix("C", keys["C"], texts["C"])
    if c.shape[1] != n:
        raise InputError(f"C has {c.shape[1]} columns but must have {n}: one for each state")

    builder, names = Builder(len(parameters)), [parameter.name for parameter in parameters]
    nominal, error = np.zeros((2, n + len(c), n + b.shape[1]))
    outputs, positions = [], []
    for key, part, (top, left) in (("A", a, (0, 0)), ("B", b, (0, n)), ("C", c, (n, 0))):
        place = np.s_[top : top + part.shape[0], left : left + part.shape[1]]
        nominal[place] = part
        error[place] = _error(key, keys.get(f"{key}_error"), part.shape)
        for (row, column), text in texts[key].items():
            outputs.append(values.formula(f"{key}[{row}][{column}]", text, names, builder))
            positions.append((top + row, left + column))
    where = np.array(positions, np.int64).reshape(-1, 2)
    return describe(LinearModel(n, nominal, error, parameters, builder.graph(outputs), where), keys)


def _error(key: str, given: Any, shape: tuple[int, int]) -> np.ndarray:
    if given is None:
        return np.zeros(shape)
    name = f"{key}_error"
    error = values.shaped(name, values.matrix(name, given), shape, f"the shape of {key}")
    if (error < 0).any():
        raise InputError(f"{name} is a ± on each entry, so it must not be negative")
    return error
