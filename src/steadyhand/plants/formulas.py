"""Formulas as people write them. The text is parsed, never run."""

from __future__ import annotations

import ast
import difflib
import graphlib
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants import elementary
from steadyhand.plants.plant import listing
from steadyhand.plants.symbol import Symbol
from steadyhand.plants.values import number

MAX_LENGTH = 1000
NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")

# Each with the fewest and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    **{name: (function, 1, 1) for name, function in elementary.UNARY.items()},
    "atan2": (elementary.atan2, 2, 2),
    "hypot": (elementary.hypot, 2, 2),
    "min": (lambda *terms: reduce(np.minimum, terms), 2, MAX_LENGTH),
    "max": (lambda *terms: reduce(np.maximum, terms), 2, MAX_LENGTH),
    "clip": (elementary.clip, 3, 3),
}
_SYNONYMS = {"ln": "log", "minimum": "min", "maximum": "max", "arctan2": "atan2"}
_SYNONYMS |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan")}
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_OPERATORS |= {ast.Pow: np.power}
_TYPESET = str.maketrans({"^": "**", "\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u00b7": "*"})
_HINTS = dict.fromkeys("sz", ". A polynomial is a list: 5 s + 1 is [5, 1]")
_HINTS |= {"t": ". A model must not depend on the time"}


def formula(key: str, text: Any, named: Mapping[str, Any]) -> Any:
    """Arithmetic on named numbers or symbols. A plain number is a formula too."""
    if not isinstance(text, str):
        return np.float64(number(key, text))
    if len(text) > MAX_LENGTH:
        raise InputError(f"{key} is longer than {MAX_LENGTH} characters")
    # Names are numbered before parsing, so that `lambda` is one and each stays as it was typed.
    plain, names = " ".join(text.translate(_TYPESET).split()), []

    def numbered(match: re.Match) -> str:
        names.append(match[0])
        return f"_{len(names) - 1}"

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value) if type(value) in (int, float):
                return np.float64(number(key, value, largest=1e150))
            case ast.Name(id=index):
                return _value(key, names[int(index[1:])], named)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -build(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return build(operand)
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](build(left), build(right))
            case ast.Call(func=ast.Name(id=index), args=arguments, keywords=[]):
                function = _function(key, names[int(index[1:])], len(arguments), named)
                return function(*map(build, arguments))
        raise SyntaxError

    try:
        with np.errstate(all="ignore"):
            result = build(ast.parse(NAME.sub(numbered, plain), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"{key} = {text[:60]!r} is not a formula: {_fault(plain)}use numbers with a decimal "
            f"point, names, + - * / ^, and {', '.join(FUNCTIONS)}"
        ) from None
    return result if isinstance(result, Symbol) else np.float64(number(key, result, largest=1e150))


def defined(definitions: Mapping[str, tuple[str, Any]], named: Mapping[str, Any]) -> dict[str, Any]:
    """`named`, and the value of each name's (key, formula). Those may come in any order."""
    uses = {
        name: [used for used in NAME.findall(str(text)) if used in definitions]
        for name, (_, text) in definitions.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise InputError(
            f"{definitions[circle[0]][0]} is defined by itself: {' uses '.join(circle[:9])}"
        ) from None
    found = dict(named) | dict.fromkeys(definitions)  # so that an error can list them all
    for name in order:
        found[name] = formula(*definitions[name], found)
    return found


def _value(key: str, name: str, named: Mapping[str, Any]) -> Any:
    if name in named:
        return named[name]
    if name in ("pi", "\u03c0"):
        return np.float64(np.pi)
    by_lowercase = {known.lower(): known for known in named}
    near = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    hint = f". Did you mean {by_lowercase[near[0]]}?" if near else ""
    hint += _HINTS.get(name, "")
    known = listing(list(named), 30) or "none: list them under [parameters]"
    raise InputError(f"{key} uses {name!r}; the names that it may use are: {known}{hint}")


def _function(key: str, name: str, count: int, named: Mapping[str, Any]) -> Callable[..., Any]:
    if (usual := _SYNONYMS.get(name, name)) not in FUNCTIONS:
        hint = f"the functions are {', '.join(FUNCTIONS)}"
        if name in named:
            hint = f"for a product, write {name} * (...)"
        elif name in ("sign", "sgn"):
            hint = "a jump has no slope, so write tanh(x / width)"
        raise InputError(f"{key} is not a formula, as {name[:40]} is not a function: {hint}")
    function, fewest, most = FUNCTIONS[usual]
    if not fewest <= count <= most:
        raise InputError(
            f"{key} gives {name} {count} arguments, but it takes {fewest}"
            + " or more" * (most > fewest)
            + ". A decimal point is not a comma" * (count > most)
        )
    return function


def _fault(text: str) -> str:
    """The likely slip in a text that does not parse."""
    if text.count("(") != text.count(")"):
        return "its brackets do not pair up; "
    if re.search(r"[\w)] [\w(]|\)[\w(]|(?<![\w.])[\d.]+(?![eE][-+]?\d)[^\W\d]", text):
        return "each product needs its *; "
    return ""
