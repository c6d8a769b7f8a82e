"""A learned way back into the funnels, such as a pendulum's swing-up. Nothing is proved of it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.controller.arrays import Array, Namespace
from steadyhand.controller.network import forward

OVERDRIVE = 1.1  # so that a tanh can reach the limits


class Recovery(NamedTuple):
    """A network of the measurement alone. It sees each angle as a sine and a cosine."""

    scale: Array  # (p,): of each measurement, or 0 for an angle
    pitch: Array  # (p,): radians in a unit of each angle, or 0
    success: Array  # (2,): the share of simulated starts that end inside, with it and without
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def command(self, xp: Namespace, y: Array, low: Array, high: Array) -> Array:
        """For y less the operating point. It is a little beyond `low` to `high` at the most."""
        angle = y * self.pitch
        seen = xp.concatenate([y * self.scale + xp.sin(angle), xp.sin(angle + np.pi / 2)], axis=-1)
        action = xp.tanh(forward(xp.tanh, list(zip(self.weights, self.biases, strict=True)), seen))
        return (low + high) / 2 + OVERDRIVE * (high - low) / 2 * action
