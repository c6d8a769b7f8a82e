"""A batch of episodes as data: the plants drawn, where they start, and what happens to them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.controller.arrays import Array, Namespace, clip

NOISE_PERIOD = 251  # noise repeats after this many draws
# A cost or a travel that is this share of a step's is as good as none, and is never divided by.
NEGLIGIBLE = 1e-3


class Course(NamedTuple):
    """[references; loads; disturbances] against time in periods: ramps and a stretch of cosine.

    A ramp that spans one period is a step.
    """

    base: Array  # (episodes, channels)
    sizes: Array  # (episodes, ramps, channels)
    starts: Array  # (episodes, ramps)
    spans: Array  # (episodes, ramps)
    amplitude: Array  # (episodes, channels)
    wave: Array  # (episodes, 4): the cosine's start, span, angle each period, and phase

    @classmethod
    def resting(cls, base: np.ndarray, ramps: int) -> Course:
        count, channels = base.shape
        times = np.zeros((count, ramps)), np.ones((count, ramps))
        return cls(base, np.zeros((count, ramps, channels)), *times, 0 * base, np.zeros((count, 4)))

    def at(self, xp: Namespace, time: Array) -> Array:
        """`time` is one number, or a column with one for each episode."""
        done = clip(xp, (time + 1 - self.starts) / self.spans, 0, 1)
        start, span, rate, phase = xp.split(self.wave, 4, axis=-1)
        swing = xp.cos(phase + rate * clip(xp, time + 1 - start, 0, span)) - xp.cos(phase)
        return self.base + (done[..., None] * self.sizes).sum(axis=-2) + swing * self.amplitude


class OuterLoop(NamedTuple):
    """Every `hold` periods it adds kick - gain * sum(y - first reference) to the reference."""

    kick: Array  # (episodes, tracked)
    gain: Array  # (episodes, 1)
    hold: Array


class Episodes(NamedTuple):
    """In physical units but for `state`, which is less the operating point."""

    # The sampled [[A, B, E], [C, 0, 0]], a `SparsePlant`'s values, or a nonlinear one's parameters.
    dynamics: Array
    delay: Array  # (episodes, period, inputs), in steps: it moves only with jitter
    unmodelled: Array  # (episodes, inputs): Delta, a constant from -1 to 1
    state: Array
    command: Array  # in force before the start
    settled: Array  # (episodes, 1): if so the controller takes over; if not it is reset
    course: Course
    outer: OuterLoop
    reference_noise: Array  # (episodes, period, tracked)
    noise: Array  # (episodes, period, measurements)
    size: Array  # (episodes,): of the move, as a weighted error
    scored_from: Array  # (episodes, 1): the period before which no error counts


class Draws:
    """Uniform numbers such that episode k gets the same ones in whatever batch it is drawn."""

    def __init__(self, seed: int, stream: int, first: int, count: int) -> None:
        self.first, self.count, self._seed, self._calls = first, count, (seed, stream), 0

    def uniform(self, low: Array, high: Array, *shape: int) -> np.ndarray:
        self._calls += 1
        bits = np.random.PCG64([*self._seed, self._calls]).advance(self.first * int(np.prod(shape)))
        return low + np.random.Generator(bits).random((self.count, *shape)) * (high - low)

    def log_uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return np.exp(self.uniform(np.log(low), np.log(high), *shape))
