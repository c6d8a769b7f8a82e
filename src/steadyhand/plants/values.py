"""Numbers, vectors and matrices as people write them, with errors that name the key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.errors import InputError
from steadyhand.plants.models import Parameter
from steadyhand.plants.plant import MAX_STATES

LARGEST = 1e15  # beyond this, products of entries lose all meaning in float64

Vector = ArrayLike  # a list of numbers, or one number for all
Matrix = ArrayLike | Sequence[object] | Mapping[str, object]  # rows, or {shape, entries}
Polynomials = ArrayLike | Sequence[object]  # coefficients, or rows of lists of them
Ranges = Mapping[str, ArrayLike]  # each name's (low, high), or its one known value


def number(key: str, value: Any, infinite: bool = False, largest: float = LARGEST) -> float:
    if hasattr(value, "dtype") and np.ndim(value) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, int | float):
        plain = " without quotes" * isinstance(value, str)
        raise InputError(f"{key} must be a number{plain}, not {str(value)[:40]!r}")
    if not (abs(value) <= largest or (infinite and abs(value) == np.inf)):
        raise InputError(f"{key} must be a finite number within ±{largest:g}, not NaN or beyond")
    return float(value)


def vector(
    key: str, value: Any, size: int, default: Any = None, infinite: bool = False
) -> np.ndarray:
    """A list of `size` numbers, or one number for all of them."""
    if value is None:
        if default is None:
            raise InputError(f"{key} is missing")
        return np.full(size, default, float)
    return np.array([number(key, item, infinite) for item in listed(key, value, size)], float)


def listed(key: str, value: Any, size: int) -> list[Any]:
    found = items(value) * (1 if is_list(value) else size)
    if len(found) != size:
        raise InputError(f"{key} must have {size} entries, not {len(found)}")
    return found


def items(value: Any) -> list[Any]:
    """Those of a list or an array. Anything else is one item."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if is_list(value) else [value]


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def is_nested(value: Any) -> bool:
    return any(map(is_list, items(value)))


def matrix(key: str, value: Any, formulas: dict[tuple[int, int], str] | None = None) -> np.ndarray:
    """Rows of numbers, one number, or {shape, entries}. Text entries are left in `formulas`."""
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "fi":
        number(key, abs(value).max(initial=0))
        return value.astype(float)
    shape, entries = _sparse(key, value) if isinstance(value, Mapping) else _dense(key, value)
    if not 0 < min(shape) <= max(shape) <= MAX_STATES:
        raise InputError(f"{key} must have from 1 to {MAX_STATES} rows and columns")
    result = np.zeros(shape)
    for (row, column), entry in entries.items():
        if isinstance(entry, str) and formulas is not None:
            formulas[row, column] = entry
        else:
            result[row, column] = number(f"{key}[{row}][{column}]", entry)
    return result


def shaped(key: str, array: np.ndarray, shape: tuple[int, int], why: str) -> np.ndarray:
    # A flat list is read as one row; it is the column when only that fits.
    if array.shape != shape and array.shape == (1, shape[0]) and shape[1] == 1:
        return array.T
    if array.shape != shape:
        raise InputError(
            f"{key} is {array.shape[0]} x {array.shape[1]} "
            f"but must be {shape[0]} x {shape[1]}: {why}"
        )
    return array


def parameters(given: Any) -> tuple[Parameter, ...]:
    """Each name's [low, high], or its one known value."""
    if not isinstance(given or {}, Mapping):
        raise InputError("parameters must be a table of name = [low, high]")
    return tuple(
        Parameter(str(name), *vector(f"parameters.{name}", span, 2).tolist())
        for name, span in (given or {}).items()
    )


_Entries = tuple[tuple[int, int], dict[tuple[int, int], Any]]


def _dense(key: str, value: Any) -> _Entries:
    rows = items(value) if is_nested(value) else [items(value)]
    if not all(is_list(row) and len(row) == len(rows[0]) for row in rows):
        raise InputError(f"the rows of {key} must be lists of equal length")
    entries = {
        (i, j): entry
        for i, row in enumerate(rows)
        for j, entry in enumerate(row)
        if not (type(entry) in (int, float) and entry == 0)
    }
    return (len(rows), len(rows[0])), entries


def _sparse(key: str, value: Mapping) -> _Entries:
    remedy = f"{key} as a table is {{ shape = [rows, columns], entries = [[row, column, value]] }}"
    match value:
        case {"shape": [int(rows), int(columns)], "entries": list(triples)} if len(value) == 2:
            entries = {}
            for triple in triples:
                match triple:
                    case [int(i), int(j), entry] if 0 <= i < rows and 0 <= j < columns:
                        if (i, j) in entries:
                            raise InputError(f"{key}[{i}][{j}] is given twice")
                        entries[int(i), int(j)] = entry
                    case _:
                        raise InputError(f"{str(triple)[:40]} does not fit: {remedy}")
            return (int(rows), int(columns)), entries
    raise InputError(remedy)
