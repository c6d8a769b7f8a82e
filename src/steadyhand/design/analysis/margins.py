"""A controller's classical margins, at their worst over the plants and the slopes.

They come from frequency grids, on plants that a search picks from the range. They are not proved.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.proof import SlopeBox
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law
from steadyhand.design.analysis.response import (
    Family,
    Resolvent,
    SampledPlant,
    grid,
    inverse,
    largest_gain,
    sensitivity_scales,
    times,
)
from steadyhand.plants.plant import Plant, ranges

FINE, COARSE = 0.004, 0.05  # steps of a grid
MOST_CLIMBED = 40  # constants
MOST_CORNERS = 16  # of the parameters, and of the slopes


class Peaks(NamedTuple):
    sensitivity: float  # the larger of that at the inputs and at the tracked outputs
    ripple: np.ndarray  # each command's RMS movement, from noise that is uniform within its bound


class Margins(NamedTuple):
    """Of one loop at a time, broken at an input with the others closed."""

    gain_up: float
    gain_down: float
    phase: float  # degrees
    delay: float  # in the plant's unit of time


class Responses(NamedTuple):
    """The loop on one plant, for each corner of the slopes: (corners, frequencies, ., .)."""

    angles: np.ndarray
    at_input: np.ndarray  # the sensitivity
    at_output: np.ndarray  # likewise, on the tracked measurements
    noise: np.ndarray  # from the measurement to the command


class Controller:
    """The frequency response of a law's linear part, from the measurement to the command."""

    def __init__(self, law: Law) -> None:
        self.linear, self.at = law.linear, layout_of(law)
        self.resolvent = Resolvent(law.linear.dynamics[:, self.at.state])

    def terms(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the measurement, and from the command itself, to [z; h]."""
        linear, at, m = self.linear, self.at, len(self.linear.integral)
        outputs = np.vstack([linear.proportional, linear.integral])
        ages = np.arange(1, 1 + outputs[:, at.commands].shape[1] // m)
        assert not linear.dynamics[:, at.commands].any()  # no design reads its past into a state
        b, delta = linear.dynamics[:, at.measurement], np.expm1(1j * angles)
        on_y = self.resolvent.between(outputs[:, at.state], b, delta) + outputs[:, at.measurement]
        taps = outputs[:, at.commands].reshape(2 * m, len(ages), m)
        used = taps.any(axis=(0, 2))
        return on_y, np.tensordot(np.exp(-1j * np.outer(angles, ages[used])), taps[:, used], (1, 1))

    def feedback(self, angles: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """u = (I - U)^-1 Y y, for each (proportional, integral) pair of `slopes`."""
        on_y, on_u = (
            (slopes[:, None, :, :, None] * term.reshape(len(angles), 2, -1, term.shape[-1])).sum(2)
            for term in self.terms(angles)
        )
        return times(inverse(np.eye(slopes.shape[-1]) - on_u), on_y)


def constant_range(plant: Plant) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most of each factor, then of each delay."""
    whole = ranges(plant.factors)
    return np.append(whole.low, plant.delay_min), np.append(whole.high, plant.delay_max)


def at_shares(plant: Plant, shares: np.ndarray) -> SampledPlant:
    """The plant with each constant at this share of its range."""
    (low, high), m = constant_range(plant), len(plant.inputs)
    point = low + shares * (high - low)
    if plant.whole_delays:
        point[-m:] = point[-m:].round()
    return SampledPlant(plant, point)


def sample_shares(plant: Plant, inside: int) -> np.ndarray:
    """The middle, then corners, then as many points `inside` for each uncertain constant."""
    low, high = constant_range(plant)
    uncertain, rng = low < high, np.random.default_rng(0)
    count = int(uncertain.sum())
    interior = np.linspace(0, 1, min(inside * count, MOST_CORNERS) + 2)[1:-1]
    spread = np.array([rng.permutation(interior) for _ in range(count)]).reshape(
        count, -1 if count else 0
    )
    varied = np.vstack(
        [np.full(count, 0.5), corners(count)[: MOST_CORNERS * bool(count)], spread.T]
    )
    shares = np.full((len(varied), len(low)), 0.5)
    shares[:, uncertain] = varied
    return shares


def corners(count: int) -> np.ndarray:
    """Of a unit box: all of them, or the two extremes and a seeded choice of the rest."""
    if 2**count <= MOST_CORNERS:
        return np.array(list(itertools.product((0.0, 1.0), repeat=count))).reshape(2**count, count)
    chosen = np.random.default_rng(0).random((MOST_CORNERS // 2, count)) < 0.5
    chosen[0] = True
    return np.stack([chosen, ~chosen], axis=1).reshape(-1, count).astype(float)


def slope_corners(box: SlopeBox) -> np.ndarray:
    """(corners, 2, inputs). A box too narrow to matter is its middle."""
    low, high = box.faces[::2], box.faces[1::2]
    if (high - low).max() < 1e-4:
        return (low + high)[None] / 2
    chosen = corners(low.size)[: 16 if low.size <= 4 else 6]
    return low + chosen.reshape(-1, *low.shape) * (high - low)


class Assessment:
    """One controller on the plants of a range. It keeps those that it has looked at."""

    def __init__(self, plant: Plant, law: Law) -> None:
        self.plant, self.controller = plant, Controller(law)
        self.shares = list(sample_shares(plant, 4))
        self._families: dict[bytes, Family] = {}
        self._found: dict[bytes, Peaks] = {}
        self.unit = SlopeBox.around_pi(len(plant.inputs), 0.0)
        middle = at_shares(plant, self.shares[0])
        wide = Family.of(plant, [middle], grid([middle], (1e-6, 1.0), COARSE))
        at_input = self._close(wide, self.unit, worst=False).at_input[0]
        self.bandwidth = bandwidth(wide.angles, at_input)

    def responses(self, shares: np.ndarray, box: SlopeBox, worst: bool = True) -> Responses:
        if (key := shares.tobytes()) not in self._families:
            one = [at_shares(self.plant, shares)]
            step = FINE * min(len(self.plant.inputs), 3) ** 1.5
            self._families[key] = Family.of(self.plant, one, grid(one, self.bandwidth, step))
        return self._close(self._families[key], box, worst)

    def peaks(self, box: SlopeBox, among: list[np.ndarray] | None = None) -> Peaks:
        found = [self._peaks(shares, box) for shares in among or self.shares]
        return Peaks(max(one.sensitivity for one in found), np.max([p.ripple for p in found], 0))

    def hardest(self, box: SlopeBox, count: int = 1) -> list[np.ndarray]:
        """The plants with the highest peaks, then the one with the most ripple."""
        found = [self._peaks(shares, box) for shares in self.shares]
        order = np.argsort([-one.sensitivity for one in found], kind="stable")[:count]
        noisiest = np.argmax([np.log(one.ripple + 1e-300).sum() for one in found])
        return [self.shares[index] for index in dict.fromkeys([*order, noisiest])]

    def search(self, box: SlopeBox) -> None:
        """Climb from the hardest plant, one constant at a time, and keep the top."""
        (low, high), shares = constant_range(self.plant), self.hardest(box)[0]
        uncertain, best = np.flatnonzero(low < high), self._peaks(shares, box).sensitivity
        for step in (1.0, 0.12, 0.04) if len(uncertain) <= 6 else (1.0,):
            for index, sign in itertools.product(uncertain[:MOST_CLIMBED], (-1, 1)):
                trial = shares.copy()
                trial[index] = np.clip(trial[index] + sign * step, 0, 1)
                if trial[index] != shares[index]:
                    peak = self._peaks(trial, box).sensitivity
                    shares, best = (trial, peak) if peak > best else (shares, best)
        if not any(np.array_equal(shares, known) for known in self.shares):
            self.shares.append(shares)

    def margins(self, box: SlopeBox) -> Margins:
        found = []
        for shares in self.shares:
            angles, at_input, *_ = self.responses(shares, box, worst=False)
            loops = (1 / at_input.diagonal(0, -2, -1) - 1).transpose(0, 2, 1)
            found.append(_margins(angles, loops.reshape(-1, len(angles))))
        up, down, phase, delay = np.transpose(found)
        return Margins(up.min(), down.max(), phase.min(), delay.min() * self.plant.dt)

    def _peaks(self, shares: np.ndarray, box: SlopeBox) -> Peaks:
        if (key := shares.tobytes() + box.faces.tobytes()) not in self._found:
            true = worst = self.responses(shares, box, worst=False)
            family = self._families[shares.tobytes()]
            if family.unresolved.any() or family.error.any():
                worst = self.responses(shares, box)
            pairs = zip(worst[1:3], sensitivity_scales(self.plant), strict=True)
            peak = max(largest_gain(matrix * scale).max() for matrix, scale in pairs)
            power = abs(true.noise) ** 2 @ (self.plant.noise**2 / 3)
            ripple = np.sqrt(np.trapezoid(power, true.angles, axis=1).max(axis=0) / np.pi)
            self._found[key] = Peaks(float(np.nan_to_num(peak, nan=np.inf)), ripple)
        return self._found[key]

    def _close(self, family: Family, box: SlopeBox, worst: bool) -> Responses:
        """With u = K y: S = (I - K P)^-1 at the input, S K from noise, I + P S K at the output."""
        feedback = self.controller.feedback(family.angles, slope_corners(box))
        gain, tracked = family.gain, self.plant.tracked
        if worst:
            found = [family.worst_gain(one) for one in feedback]
            gain = np.concatenate([one if safe else np.nan * one for one, safe in found])
        at_input = inverse(np.eye(gain.shape[-1]) - times(feedback, gain))
        noise = times(at_input, feedback)
        at_output = np.eye(len(tracked)) + times(gain[..., tracked, :], noise[..., tracked])
        return Responses(family.angles, at_input, at_output, noise)


def bandwidth(angles: np.ndarray, at_input: np.ndarray) -> tuple[float, float]:
    """From where the slowest direction stops rejecting a load, to where the fastest loop ends."""
    rejecting = largest_gain(at_input) < 0.7
    acting = largest_gain(np.eye(at_input.shape[-1]) - at_input) > 0.5
    fast = angles[np.flatnonzero(acting).max(initial=0)] if acting.any() else 0.1
    slow = angles[np.argmin(rejecting)] if rejecting[0] else fast / 3
    return float(min(slow, fast)), float(max(slow, fast))


def _margins(angles: np.ndarray, loops: np.ndarray) -> Margins:
    """Where each row crosses the negative real axis, and where it crosses the unit circle."""

    def crossings(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, at = np.nonzero(values[:, :-1] * values[:, 1:] < 0)
        share = values[rows, at] / (values[rows, at] - values[rows, at + 1])
        ratio = loops[rows, at + 1] / loops[rows, at]
        angle = angles[at] + share * (angles[at + 1] - angles[at])
        smooth = abs(np.angle(ratio)) < 2  # a pole on the circle is a jump, not a crossing
        return (loops[rows, at] * ratio**share)[smooth], angle[smooth]

    ends = np.append(loops[:, -1], loops[abs(np.angle(-loops[:, 0])) < 1e-3, 0])
    real = np.append(crossings(loops.imag / abs(loops))[0], ends).real
    factors = -1 / real[(real < 0) & (real > -1e6)]
    unit, where = crossings(np.log(abs(loops)))
    lag = np.angle(-unit) % (2 * np.pi)
    return Margins(
        factors[factors > 1].min(initial=np.inf),
        factors[factors < 1].max(initial=0.0),
        np.degrees(abs(np.angle(-unit)).min(initial=np.pi)),
        (lag / where).min(initial=np.inf),
    )
