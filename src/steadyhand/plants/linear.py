"""Linear plants, from Python or from a TOML file with the same keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.describe import KEYS, LinearKeys, describe, refuse_unknown
from steadyhand.plants.formulas import formula
from steadyhand.plants.models import LinearModel, Parameter
from steadyhand.plants.plant import Plant
from steadyhand.plants.recording import graph_of, symbols
from steadyhand.plants.transfer import transfer_model
from steadyhand.plants.values import Matrix, Polynomials, Ranges

_STATE_SPACE = ("A", "B", "C", "A_error", "B_error", "C_error", "E")
_TRANSFER = ("numerator", "denominator", "gain_error")
_KEYS = (*_STATE_SPACE, *_TRANSFER, "parameters", *KEYS)


def linear_plant(
    *,
    A: Matrix | None = None,
    B: Matrix | None = None,
    C: Matrix | None = None,
    A_error: Matrix | None = None,
    B_error: Matrix | None = None,
    C_error: Matrix | None = None,
    E: Matrix | None = None,
    numerator: Polynomials | None = None,
    denominator: Polynomials | None = None,
    gain_error: Matrix | None = None,
    parameters: Ranges | None = None,
    **keys: Unpack[LinearKeys],
) -> Plant:
    """A plant in state space, or as a transfer function. The arguments are a plant file's keys.

    x' = A x + B u is measured as y = C x, where `C` is the identity by default. `A_error`,
    `B_error` and `C_error` are a ± on each entry. With `E`, disturbances d add E d to x'.

    `numerator` and `denominator` list coefficients, highest power first; for a transfer matrix
    they are rows of such lists. `gain_error` is a relative ± on each entry: 0.1 is 10%.

    An entry or a coefficient may be a formula, such as "-k/m", of `parameters`, which maps each
    name to its (low, high). All that is uncertain is constant.
    """
    refuse_unknown(keys, _KEYS)
    uncertain = values.parameters(parameters)
    for parameter in uncertain:
        if parameter.name in _KEYS:
            raise InputError(
                f"{parameter.name} stands below [parameters], so it was read as a parameter: "
                "move it above, or rename the parameter"
            )
    model = A, B, C, A_error, B_error, C_error, E, numerator, denominator, gain_error
    given: dict[str, Any] = dict(zip((*_STATE_SPACE, *_TRANSFER), model, strict=True)) | dict(keys)
    given = {key: value for key, value in given.items() if value is not None}
    if numerator is None and denominator is None:
        if gain_error is not None:
            raise InputError("gain_error is for transfer functions: give B_error or C_error")
        states = _state_space(given, uncertain)
        return describe(states, given, None if E is None else _entry(E, states))
    for key in filter(given.__contains__, _STATE_SPACE):
        raise InputError(f"a transfer function has no {key}: remove it. Its error is gain_error")
    realised, timing = transfer_model(given, uncertain)
    return describe(realised, given | timing)


def _entry(given: Matrix, model: LinearModel) -> LinearModel:
    """E, read as the B of a model with the same parameters."""
    none = np.zeros((model.states,) * 2)
    try:
        return _state_space({"A": none, "B": given, "C": none[:1]}, model.parameters)
    except InputError as error:
        raise InputError(re.sub(r"^B\b|(?<=rows of )B", "E", str(error))) from None


def _state_space(keys: Mapping[str, Any], parameters: tuple[Parameter, ...]) -> LinearModel:
    for key in ("A", "B"):
        if key not in keys:
            raise InputError(
                f"{key} is missing: give A and B in x' = A x + B u, or numerator and denominator"
            )
    texts: dict[str, dict[tuple[int, int], str]] = {"A": {}, "B": {}, "C": {}}
    a = values.matrix("A", keys["A"], texts["A"])
    n = len(a)
    values.shaped("A", a, (n, n), "it is square")
    b = values.matrix("B", keys["B"], texts["B"])
    if b.shape == (1, n) and n > 1:
        b, texts["B"] = b.T, {(j, i): text for (i, j), text in texts["B"].items()}
    values.shaped("B", b, (n, b.shape[1]), "a row for each state")
    c = np.eye(n) if "C" not in keys else values.matrix("C", keys["C"], texts["C"])
    if c.shape[1] != n:
        raise InputError(f"C has {c.shape[1]} columns but must have {n}: one for each state")

    inputs = symbols(len(parameters))
    named = {parameter.name: value for parameter, value in zip(parameters, inputs, strict=True)}
    nominal, error = np.zeros((2, n + len(c), n + b.shape[1]))
    formulas = {}
    for key, part, (top, left) in (("A", a, (0, 0)), ("B", b, (0, n)), ("C", c, (n, 0))):
        place = np.s_[top : top + part.shape[0], left : left + part.shape[1]]
        nominal[place] = part
        error[place] = _error(key, keys.get(f"{key}_error"), part.shape)
        for (i, j), text in texts[key].items():
            formulas[top + i, left + j] = formula(f"{key}[{i}][{j}]", text, named)
    where = np.array(list(formulas), np.int64).reshape(-1, 2)
    return LinearModel(n, nominal, error, parameters, graph_of(inputs, formulas.values()), where)


def _error(key: str, given: Any, shape: tuple[int, int]) -> np.ndarray:
    if given is None:
        return np.zeros(shape)
    name = f"{key}_error"
    error = values.shaped(name, values.matrix(name, given), shape, f"the shape of {key}")
    if (error < 0).any():
        raise InputError(f"{name} is a ± on each entry, so it must not be negative")
    return error
