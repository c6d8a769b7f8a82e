"""A multilayer perceptron's forward pass, for NumPy, JAX and the exports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

Layers = Sequence[tuple[Any, Any]]  # (weight, bias); a weight is (inputs, outputs)


def forward(activation: Callable[[Any], Any], layers: Layers, inputs: Any) -> Any:
    """h+ = activation(h W + b) for each layer but the last, which is affine."""
    for weight, bias in layers[:-1]:
        inputs = activation(inputs.dot(weight) + bias)
    weight, bias = layers[-1]
    return inputs.dot(weight) + bias
