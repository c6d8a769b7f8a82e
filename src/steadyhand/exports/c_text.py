"""Numbers, operations and text in C. Whatever a name holds, it stays text, and ASCII."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

WIDTH = 100
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "equal": "=="}
_SIGNS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_CALLS = {name: name for name in ("sqrt", "tanh", "sin", "cos", "exp", "floor", "rint")}
_CALLS |= {"absolute": "fabs"}
_FORMS = {kind: f"{{0}} {sign} {{1}}" for kind, sign in _SIGNS.items()} | {
    "copy": "{0}",
    "negative": "-{0}",
    "maximum": "{0} < {1} ? {1} : {0}",  # a NaN on the left stays, as in NumPy
    "minimum": "{0} > {1} ? {1} : {0}",
    "where": "{0} != 0 ? {1} : {2}",
}


class Precision(NamedTuple):
    type: str
    suffix: str  # of its numbers, and of libm's functions
    dtype: np.dtype

    @np.errstate(over="ignore")
    def number(self, value: float) -> str:
        if math.isnan(value):
            return "NAN"
        rounded = self.dtype.type(abs(value))  # its str gives back every bit
        text = "INFINITY" if math.isinf(rounded) else str(rounded) + self.suffix
        return f"(-{text})" if value < 0 else text

    def form(self, kind: str, *values: str) -> str:
        """The expression of an operation."""
        if kind in _CALLS:
            return f"{_CALLS[kind]}{self.suffix}({values[0]})"
        return _FORMS[kind].format(*values)


FLOAT64 = Precision("double", "", np.dtype(np.float64))
FLOAT32 = Precision("float", "f", np.dtype(np.float32))


def string(text: str) -> str:
    """A literal of the UTF-8 bytes. `?` is escaped too, since two of them begin a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


def initialiser(items: Iterable[str]) -> str:
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > WIDTH - 6:
            lines.append("")
        lines[-1] += f" {item},"
    return "{\n" + "".join(f"   {line}\n" for line in lines) + "}"


def comment(paragraphs: Iterable[str]) -> str:
    """A block comment, with the paragraphs wrapped under their own indentation."""
    lines = []
    for paragraph in paragraphs:
        text = re.sub(
            r"[^ -~]|\\|(?<=\*)/|(?<=/)\*|(?<=\?)\?",
            lambda found: f"<U+{ord(found[0]):04X}>",
            paragraph.replace("±", "+-"),
        )
        hanging = " " * (len(text) - len(text.lstrip(" -")))
        lines += textwrap.wrap(text, WIDTH - 6, subsequent_indent=hanging[:8]) or [""]
    if len(lines) == 1:
        return f"/* {lines[0]} */"
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])


class Tables:
    """The constant arrays of one source file."""

    def __init__(self, precision: Precision = FLOAT64) -> None:
        self._precision = precision
        self._names: dict[tuple[str, bytes], str] = {}
        self.definitions: list[str] = []
        self.bytes = 0  # where a long has 32 bits

    def name(self, values: np.ndarray) -> str:
        whole = values.dtype.kind == "i"
        key = "long" if whole else self._precision.type, values.tobytes()
        if key not in self._names:
            self._names[key] = name = f"table{len(self._names)}"
            spelled = str if whole else self._precision.number
            items = initialiser(map(spelled, values.ravel().tolist()))
            self.definitions.append(f"static const {key[0]} {name}[{values.size}] = {items};")
            self.bytes += values.size * (4 if whole else self._precision.dtype.itemsize)
        return self._names[key]
