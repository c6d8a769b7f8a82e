"""What a plant may have beside its model: an error that is not modelled, and more disturbances."""

from __future__ import annotations

import msgspec
import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import LinearModel
from steadyhand.signals import Signal


class Unmodelled(msgspec.Struct, frozen=True, eq=False):
    """Each input passes through 1 + W Delta, where Delta is any stable system of gain at most 1.

    W(s) = (high s + low a) / (s + a), with a such that |W| is 1 at `frequency`.
    """

    frequency: np.ndarray  # rad per unit of time
    low: np.ndarray
    high: np.ndarray

    def __post_init__(self) -> None:
        shapes = {self.frequency.shape, self.low.shape, self.high.shape}
        if len(shapes) > 1 or not ((self.frequency > 0) & (self.frequency < np.inf)).all():
            raise InputError("unmodelled_frequency must be positive, with one for each input")
        if not ((self.low >= 0) & (self.low < 1) & (self.high > 1) & (self.high < np.inf)).all():
            raise InputError(
                "the relative error must rise through 1: unmodelled_low is from 0 to below 1, and "
                "unmodelled_high above 1"
            )

    def weight(self, dt: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """W(z) = high + (low - high) rate / (z - 1 + rate), as (rate, low, high).

        Tustin's rule only raises the frequency, so this is at least the continuous |W|.
        """
        a = dt * self.frequency * np.sqrt((self.high**2 - 1) / (1 - self.low**2))
        return 2 * a / (2 + a), self.low, (2 * self.high + a * self.low) / (2 + a)


class Disturbances(msgspec.Struct, frozen=True, eq=False):
    """E d adds to x'. `model` holds E in the place of B, with the plant's own parameters."""

    signals: tuple[Signal, ...]
    bound: np.ndarray
    measured: np.ndarray
    model: LinearModel

    def __post_init__(self) -> None:
        shapes = {
            self.bound.shape,
            self.measured.shape,
            (len(self.signals),),
            self.model.shape[1:2],
        }
        if len(shapes) > 1 or self.measured.dtype != bool or self.model.error.any():
            raise InputError("each disturbance needs a column of E, a bound and a name")
        if not ((self.bound > 0) & (self.bound < np.inf)).all():
            raise InputError("disturbance must be a positive bound on each column of E")

    def matrices(self, factors: np.ndarray) -> np.ndarray:
        """E for each row of the plant's factors."""
        n = self.model.states
        return self.model.matrices(factors[:, : len(self.model.parameters)])[:, :n, n:]

    def bounds(self, factors: Interval) -> Interval:
        n, (rows, columns) = self.model.states, map(np.arange, self.model.nominal.shape)
        named = factors[: len(self.model.parameters)]
        return self.model.bounds(rows, columns, named, None)[:n, n:-1]
