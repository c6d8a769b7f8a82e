"""The elementary functions that a model may use, in terms of the operations of a `Graph`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _asin(x: Any) -> Any:
    return np.arctan(x / np.sqrt(1 - x * x))


_SAME_NAME = ("sin", "cos", "exp", "log", "sqrt", "tanh", "atan", "abs")
UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    "tan": lambda x: np.sin(x) / np.cos(x),
    "asin": _asin,
    "acos": lambda x: np.pi / 2 - _asin(x),
    "sinh": lambda x: (np.exp(x) - np.exp(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
}


def hypot(a: Any, b: Any) -> Any:
    return np.sqrt(a * a + b * b)


def clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def atan2(y: Any, x: Any) -> Any:
    """By the half angle. It has no bounds on the negative x axis, where the angle jumps."""
    return 2 * np.arctan(y / (hypot(x, y) + x))


def atan2_ahead(y: Any, x: Any) -> Any:
    """The same with tighter bounds where x > 0, and none elsewhere."""
    return np.arctan(y / np.maximum(x, 0))
