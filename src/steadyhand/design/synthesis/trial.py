"""One compensator's cost and limits on a `Problem`, with their gradients.

With u = C [y; r; d; u] and Q = (I - U - Y P)^-1, a change dC moves the command by Q dC [y; r; d; u]
and the measurement by P times that. Every gradient here is that one formula, run backward.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadyhand.design.analysis.margins import bandwidth
from steadyhand.design.analysis.response import (
    Resolvent,
    determinant,
    inverse,
    largest_gain,
    times,
    turning,
)
from steadyhand.design.synthesis.compensator import Compensator
from steadyhand.design.synthesis.problem import Problem

SET_POINT_WEIGHT = 0.2
OVERSHOOT_WEIGHT = 2.0  # an error past the set-point counts this many times
UNSTABLE = 1e4  # the merit of a loop that is unstable on some plant
# The sums whose logarithms are the cost, from the IAE of loads, set-points and measured ones.
_SUMS = np.array([[1, 0, 0.01], [0, 1, 0], [0.05, 0, 1]])


class Closed(NamedTuple):
    """The loop's responses to each column of a `Problem`."""

    gain: np.ndarray  # P
    through: np.ndarray  # Q
    u: np.ndarray
    y: np.ndarray


class Trial:
    """`merit` is the cost, plus a penalty on the `excess`: the logs of each peak over its limit."""

    def __init__(self, problem: Problem, compensator: Compensator) -> None:
        self.problem, self.compensator, self.merit = problem, compensator, UNSTABLE
        family, m, p = problem.family, len(compensator.ki), len(problem.sensor)
        self.system = system = compensator.with_integrators(problem.error)
        self.order = n = len(system) - m
        self.stable = np.zeros(len(problem.plants), bool)
        if not np.isfinite(system).all():
            return
        self._resolvent = Resolvent(system[:n, :n])
        self._response = self._resolvent.between(system[n:, :n], system[:n, n:], problem.delta)
        self._response += system[n:, n:]
        self._kept = np.eye(m) * (1 - self._of_taps(compensator.taps))[:, None]
        on_y = self._response[..., :p]

        # prod(1 - p / z) over the closed loop's poles turns by nothing only if all are stable.
        idle = len(problem.reference) - min(compensator.ki.any(axis=0).sum(), m)
        own = turning(self._resolvent.poles, problem.angles) - idle * turning(
            np.zeros(1), problem.angles
        )
        phase = np.angle(determinant(self._kept - times(on_y, family.gain))) + family.turning + own
        self.stable = abs(((np.diff(phase) + np.pi) % (2 * np.pi) - np.pi).sum(axis=1)) < 1.4
        if not self.stable.all():
            return
        gain, safe = family.worst_gain(on_y / self._kept.diagonal(0, 1, 2)[..., None])
        if safe:
            self._true = self._close(family.gain)
            self._worst = self._true if gain is family.gain else self._close(gain)
            self.cost, self.excess = self._cost(), np.append(self._peaks(), self._ripple())
            broken = [max(part.max(), 0) for part in np.split(self.excess, [-m])]
            merit = self.cost + problem.requirements.penalties @ broken
            self.merit = float(merit) if np.isfinite(merit) else UNSTABLE

    @property
    def bandwidth(self) -> tuple[float, float]:
        return bandwidth(self.problem.angles, self._sensitivities(self._true)[0][0])

    @property
    def responses(self) -> Closed:
        return self._true

    @property
    def through(self) -> np.ndarray:
        return self._true.through

    def changes(self, nearby: Sequence[Compensator]) -> np.ndarray:
        """dC toward each of these compensators: (compensators, frequencies, inputs, signals)."""
        (left, right), (moves, taps), n = self._sides, self._moves(nearby), self.order
        moved = (left.reshape(-1, left.shape[-1]) @ moves).reshape(len(nearby), *left.shape[:2], -1)
        m = left.shape[1]
        through_states = np.einsum("pfmn,fns->pfms", moved[..., :n], right[:, :n], optimize=m > 1)
        on_u = self._of_taps(taps)[..., None] * np.eye(m)
        return np.concatenate([through_states + moved[..., n:], on_u], axis=-1)

    def gradients(self, nearby: Sequence[Compensator]) -> tuple[np.ndarray, np.ndarray]:
        """Of the cost, and of each entry of the excess, toward each of these compensators."""
        problem, true = self.problem, self._true
        costed = Closed(*(part[: problem.costed] for part in true))
        by_y = np.zeros_like(costed.y)
        by_error = np.tensordot(problem.transform, self._by_error, (0, 0)).swapaxes(0, 1)
        by_y[..., problem.plant.tracked[:, None], problem.steps] = (
            by_error * problem.advance * problem.unit_step
        )
        by_y[..., problem.plant.tracked, :] += self._by_noise
        rows = [self._pulled(self._adjoint(costed, 0, by_y).sum(axis=0)).sum(axis=0)]

        # A peak is a largest singular value s = a* S b, so d log s = Re(a* dS b) / s.
        plants, at = self._peak_places
        for kind, scale in enumerate(problem.scales[: len(plants)]):
            there = Closed(*(part[plants[kind], at[kind]] for part in self._worst))
            left, values, right = np.linalg.svd(self._sensitivities(there)[kind])
            by = (left[..., :1] * right[:, :1]).conj() * scale / values[:, :1, None]
            by_u, by_y = np.zeros_like(there.u), np.zeros_like(there.y)
            tracked = problem.plant.tracked
            if kind:
                by_y[:, tracked[:, None], problem.sensor[tracked]] = by
            else:
                by_u[..., problem.load] = by
            rows.append(self._pulled(self._adjoint(there, by_u, by_y), at[kind]))
        # Each command's ripple, on the plant where that is largest.
        for command, plant in enumerate(self._power.argmax(axis=0)):
            there = Closed(*(part[plant] for part in true))
            by_u = np.zeros_like(there.u)
            weights = np.outer(problem.widths, problem.noise**2 / 3) / self._power[plant, command]
            by_u[:, command] = there.u[:, command].conj() * weights
            rows.append(self._pulled(self._adjoint(there, by_u, 0 * there.y)).sum(axis=0))
        moves = np.hstack([part.reshape(len(nearby), -1) for part in self._moves(nearby)])
        found = np.vstack(rows) @ moves.T
        return found[0], found[1:]

    def effects(self, changes: np.ndarray) -> np.ndarray:
        """Each change's relative effect on the first plant's responses, as one long real row."""
        problem, closed = self.problem, Closed(*(part[0] for part in self._true))
        u = times(times(closed.through, changes), self._signals(closed))
        moved = closed._replace(u=u, y=times(closed.gain, u))
        root = np.sqrt(problem.widths)[:, None, None]
        weights = problem.unit_step * problem.weights * root
        errors = moved.y[..., problem.plant.tracked, :][..., problem.steps] * weights
        sizes = abs(self._error[0] * problem.weights * root) ** 2
        sizes = np.sqrt(np.bincount(problem.groups, sizes.sum(axis=(0, 1))))
        noise = problem.noise * root
        parts = [errors / (sizes[problem.groups] + 1e-3 * sizes[0] + 1e-300)]
        parts += [u * noise / (np.linalg.norm(closed.u * noise, axis=(0, 2))[:, None] + 1e-300)]
        at_input, at_output = self._sensitivities(moved)
        parts += [
            part / np.sqrt(len(root) / 8) for part in (at_input - np.eye(u.shape[-2]), at_output)
        ]
        rows = (np.ascontiguousarray(part).reshape(len(changes), -1) for part in parts)
        return np.hstack([row.view(float) for row in rows])

    def _moves(self, nearby: Sequence[Compensator]) -> tuple[np.ndarray, np.ndarray]:
        """dM, of the system matrix M, and the change of the taps."""
        systems = np.array([other.with_integrators(self.problem.error) for other in nearby])
        taps = np.array([other.taps for other in nearby])
        return systems - self.system, taps - self.compensator.taps

    @cached_property
    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """L and R at each frequency, where dC = L dM R but for the taps."""
        n, system, delta = self.order, self.system, self.problem.delta
        m, signals = np.subtract(system.shape, n)
        left = self._resolvent.between(system[n:, :n], np.eye(n), delta)
        right = self._resolvent.between(np.eye(n), system[:n, n:], delta)
        on_u, on_signals = (np.broadcast_to(np.eye(k), (len(delta), k, k)) for k in (m, signals))
        return np.concatenate([left, on_u], axis=-1), np.concatenate([right, on_signals], axis=-2)

    def _pulled(self, by_gain: np.ndarray, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        """From df / dC `at` some frequencies, a row for each: df / dM, and df / d(taps)."""
        left, right = (side[at] for side in self._sides)
        by_signals, by_u = np.split(by_gain, [right.shape[-1]], axis=-1)
        phasors = self.problem.phasors[at, : len(self.compensator.taps), None]
        parts = (
            times(left.mT, times(by_signals, right.mT)),
            phasors * by_u.diagonal(0, 1, 2)[:, None],
        )
        return np.hstack([part.real.reshape(len(left), -1) for part in parts])

    def _of_taps(self, taps: np.ndarray) -> np.ndarray:
        return self.problem.phasors[:, : taps.shape[-2]] @ taps

    def _close(self, gain: np.ndarray) -> Closed:
        """u = Q C [y0; r; d] and y = y0 + P u, where y0 is each column's open-loop response."""
        problem = self.problem
        on_y, on_rest = np.split(self._response, [len(problem.sensor)], axis=-1)
        opened = np.zeros((*gain.shape[:-1], len(problem.noise)), complex)
        opened[..., problem.load], opened[..., problem.disturbance] = (
            gain,
            problem.family.disturbance,
        )
        opened[..., problem.sensor] = np.eye(len(problem.sensor))
        pushed = times(on_y, opened) + times(on_rest, problem.direct)
        through = inverse(self._kept - pushed[..., : len(problem.load)])
        u = times(through, pushed)
        return Closed(gain, through, u, opened + times(gain, u))

    def _signals(self, closed: Closed) -> np.ndarray:
        """[y; r; d; u] for each column."""
        direct = np.broadcast_to(
            self.problem.direct, (*closed.u.shape[:-2], *self.problem.direct.shape)
        )
        return np.concatenate([closed.y, direct, closed.u], axis=-2)

    def _adjoint(self, closed: Closed, by_u: np.ndarray | int, by_y: np.ndarray) -> np.ndarray:
        """df / dC = Q' (by_u + P' by_y) [y; r; d; u]', where df = Re sum(by_u du + by_y dy)."""
        by_command = times(closed.through.mT, by_u + times(closed.gain.mT, by_y))
        return times(by_command, self._signals(closed).mT)

    def _cost(self) -> float:
        """`Problem`'s cost. It keeps the slopes by each error, for `gradients`.

        A step's error is the inverse transform of (Y - target) z / (z - 1). Its IAE is a signed
        sum over the grid of times, plus the wait for the delay that was taken out.
        """
        problem = self.problem
        y = self._true.y[: problem.costed, :, problem.plant.tracked][..., problem.steps]
        self._error = (y * problem.advance - problem.target) * problem.unit_step
        errors = np.tensordot(problem.transform, self._error.real, (1, 1))  # time comes first
        signs = np.where(errors > 0, 1 + (OVERSHOOT_WEIGHT - 1) * problem.target, -1)
        slopes = signs * problem.durations[:, None, None, None] * problem.weights / problem.costed
        waiting = problem.shifts.mean() * problem.target * problem.weights
        each = (slopes * errors).sum(axis=(0, 1, 2)) + waiting.sum(axis=0)
        noisy, self._by_noise = self._noise_error()
        sums = _SUMS @ np.bincount(problem.groups, each, 3) + [noisy, 0, 0] + 1e-300
        self._by_noise = self._by_noise / sums[0]
        powers = np.array([1, SET_POINT_WEIGHT, SET_POINT_WEIGHT * bool(len(problem.reading))])
        self._by_error = slopes * ((powers / sums) @ _SUMS)[problem.groups]
        return float(powers @ np.log(sums))

    def _noise_error(self) -> tuple[float, np.ndarray]:
        """The IAE of the true outputs over the exposure, and its slopes by y."""
        problem, plant = self.problem, self.problem.plant
        if not problem.requirements.exposure:
            return 0.0, np.zeros(())
        sensed = np.eye(len(problem.noise))[problem.sensor[plant.tracked]]
        true = self._true.y[: problem.costed, :, plant.tracked] - sensed
        weights = np.outer(problem.widths, problem.noise**2 / 3)[:, None]
        rms = np.sqrt((abs(true) ** 2 * weights).sum(axis=(1, 3), keepdims=True)) + 1e-300
        scale = (2 / np.pi) ** 0.5 * problem.requirements.exposure / problem.costed
        scale = scale * (plant.cost_weights / plant.reference_span)[:, None]
        return float((scale * rms).sum()), scale * true.conj() * weights / rms

    def _sensitivities(self, closed: Closed) -> list[np.ndarray]:
        problem, tracked = self.problem, self.problem.plant.tracked
        at_input = np.eye(len(problem.load)) + closed.u[..., problem.load]
        at_output = closed.y[..., tracked[:, None], problem.sensor[tracked]]
        return [at_input * problem.scales[0], at_output * problem.scales[1]]

    def _peaks(self) -> np.ndarray:
        """One for each plant and band. In a single loop the two sensitivities are one."""
        problem = self.problem
        kinds = self._sensitivities(self._worst)[: 1 + (self._worst.gain[0, 0].size > 1)]
        gains = np.array([largest_gain(kind) for kind in kinds])
        ends = [*problem.bands[1:], None]
        at = np.stack(
            [a + gains[..., a:b].argmax(-1) for a, b in zip(problem.bands, ends, strict=True)], -1
        )
        plants = np.broadcast_to(np.arange(gains.shape[1])[:, None], at.shape)
        self._peak_places = plants.reshape(len(kinds), -1), at.reshape(len(kinds), -1)
        peaks = np.take_along_axis(gains, at, axis=-1)
        self.peak = float(peaks.max())
        return np.log(peaks.ravel() / problem.requirements.tuned_sensitivity + 1e-9)

    def _ripple(self) -> np.ndarray:
        """log(RMS / limit), with RMS^2 = int |u|^2 noise^2 / 3 dw / pi on the worst plant."""
        problem = self.problem
        power = abs(self._true.u) ** 2 @ (problem.noise**2 / 3)
        self._power = problem.widths @ power + 1e-300
        self.ripple = np.sqrt(self._power.max(axis=0))
        return np.log(np.maximum(self.ripple / problem.requirements.tuned_ripple, 1e-30))
