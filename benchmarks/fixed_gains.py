"""The best fixed-gain controller with anti-windup for a task, with no proof.

It is a two-degree-of-freedom PID on every measurement. So where the state is measured it holds
state feedback with integrators. With f a first-order filter of y, and g1 and g2 two of r:

    v  = h - kp y - kd (y - f) + kr r + c1 (r - g1) + c2 (r - g2),      u = limits(v)
    h+ = h + ki (r - y) / (1 + clamp |u - v|) + unwind (u - v)

The last line blends conditional integration with back-calculation. Every number is tuned.
"""

from typing import NamedTuple

import cmaes
import jax
import jax.numpy as jnp
import numpy as np
from range_loops import at_rest, grid
from scipy.optimize import minimize
from scipy.special import expit, logit
from two_dof_pid import TUNING_STREAM

from steadyhand.learning.loop.objective import joined
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import SET_POINTS

EACH = 16  # tuning episodes of each kind
PRICE = 10.0  # of breaking a limit by its own size, in logs of the cost


class Gains(NamedTuple):
    kp: np.ndarray  # (m, p)
    kd: np.ndarray
    ki: np.ndarray  # (m, t)
    kr: np.ndarray  # less kp's tracked columns
    c: np.ndarray  # (2, m, t)
    rates: np.ndarray  # the logits of those of f, g1, g2 and unwind, and the log of clamp


class FixedGains(NamedTuple):
    gains: Gains
    tracking: np.ndarray  # (t, p): it picks the tracked measurements
    limits: np.ndarray  # (3, m): the least, the most, and the largest move

    @classmethod
    def of(cls, plant, gains):
        limits = np.array([plant.u_min, plant.u_max, plant.rate_limit * plant.dt])
        return cls(gains, np.eye(len(plant.measurements))[plant.tracked], limits)

    def begin(self, simulator, episodes):
        """It takes over and is reset just as ours is."""
        y = simulator.sense(episodes, simulator.start(episodes), 0).measurement
        output = y @ self.tracking.T
        r = jnp.where(episodes.settled, episodes.course.base[:, : len(self.tracking)], output)
        return episodes.command - self._static(y, r), y, r, r, episodes.command

    def step(self, memory, sensed):
        (h, f, first, second, last), gains, (low, high, most) = memory, self.gains, self.limits
        y, r, rates = sensed.measurement, sensed.reference, jax.nn.sigmoid(gains.rates)
        v = h + self._static(y, r) - _times(gains.kd, y - f)
        v += _times(gains.c[0], r - first) + _times(gains.c[1], r - second)
        u = last + jnp.clip(jnp.clip(v, low, high) - last, -most, most)
        held = 1 + jnp.exp(gains.rates[4]) * abs(u - v) / (high - low)
        h += _times(gains.ki, r - _times(self.tracking, y)) / held + rates[3] * (u - v)
        filters = zip((f, first, second), (y, r, r), rates, strict=False)
        return (h, *(old + rate * (new - old) for old, new, rate in filters), u), u

    def feedback(self, angles):
        integral, derivative = _terms(angles, expit(self.gains.rates[0]))
        kp, kd, ki = self.gains[:3]
        return -(kp + kd * derivative + ki @ self.tracking * integral)

    def _static(self, y, r):
        kp, kr = self.gains.kp, self.gains.kr
        return _times(kp @ self.tracking.T + kr, r) - _times(kp, y)


def _times(matrix, vectors):
    return (matrix * vectors[:, None]).sum(axis=-1)


def _terms(angles, rate):
    delta = np.expm1(1j * angles)[:, None, None]
    return 1 / delta, delta / (delta + rate)


def like(robustness, feedback):
    """Starts: for several filters, the gains whose loop is nearest to that of `feedback`."""
    task, middle = robustness.task, len(feedback) // 2
    gain, feedback, tracked = robustness.gain[middle], feedback[middle], task.plant.tracked
    p, (m, t) = gain.shape[1], (gain.shape[2], len(tracked))
    loop = gain @ np.linalg.inv(np.eye(m) - feedback @ gain)
    weight = np.concatenate(
        [loop, 0.03 * abs(loop).max(axis=(0, 2)) * np.eye(p) + 0 * loop[..., :1]], 2
    )
    for rate in np.geomspace(0.3 / task.response, 0.9, 5):
        integral, derivative = _terms(robustness.angles, rate)
        parts = np.concatenate([weight, derivative * weight, integral * weight[:, tracked]], axis=1)
        rows, wanted = (
            x.transpose(0, 2, 1).reshape(-1, x.shape[1]) for x in (parts, -feedback @ weight)
        )
        sizes = abs(rows).max(axis=0) + 1e-300
        fit = np.linalg.lstsq(
            np.vstack([rows.real, rows.imag]) / sizes, np.vstack([wanted.real, wanted.imag]), 1e-4
        )[0].T
        kp, kd, ki = np.split(fit / sizes, [p, 2 * p], axis=1)
        for weight_b in (0.0, 0.6):
            rates = logit([rate, 0.6, min(2 / task.response, 0.3), 0.3, 0.5])
            yield Gains(kp, kd, ki, (weight_b - 1) * kp[:, tracked], np.zeros((2, m, t)), rates)


class Tuning:
    """The mean log of the cost, with limits on the peaks and on the plant's outputs and states."""

    def __init__(self, judge, robustness, limits):
        self.judge, self.robustness, self.limits, task = judge, robustness, limits, judge.task
        draws = (Draws(0, TUNING_STREAM, k * EACH, EACH) for k in range(len(task.kinds)))
        # Set-points are cut to the length of the others, with their load in proportion.
        first, *others = map(task.episodes, draws, task.kinds)
        first.course.starts[:] = np.round(
            first.course.starts * task.length() / task.length(SET_POINTS)
        )
        # Steps across the whole range are rare in a draw, and must not break a limit.
        across = at_rest(task, *grid(task, 2))
        t, span = len(task.plant.tracked), task.reference_range
        across.course.sizes[:, 0, :t] = 2 * (span.centre - across.course.base[:, :t])
        across = across._replace(delay=across.delay + 0 * first.delay[:1])
        self.episodes = jax.device_put(joined([first, *others, across]))
        self.drawn, self._last = EACH * len(task.kinds), (None, None)

    def judged(self, gains):
        """The objective, and what must not be positive."""
        controller = FixedGains.of(self.judge.task.plant, gains)
        scores = self.judge(controller, self.episodes)
        with np.errstate(all="ignore"):
            peaks = self.robustness.peaks(controller.feedback(self.robustness.angles)[None])
            excess = np.log(np.maximum(np.nan_to_num(peaks / self.limits, nan=1e3), 0.1)).ravel()
        beyond = np.append(scores.beyond[self.drawn :], np.sort(scores.beyond)[-3:])
        return np.log(scores.cost[: self.drawn]).mean(), np.append(excess, beyond)

    def merit(self, gains):
        cost, excess = self.judged(gains)
        excess = excess.clip(min=0)
        return cost + PRICE * (excess.max() + excess.mean())


def _coordinates(tuning, gains):
    """From steps of about the same effect in each number to gains."""
    flat = np.concatenate([*map(np.ravel, gains)])
    leaves, tracked = [np.asarray(leaf) for leaf in gains], tuning.judge.task.plant.tracked
    kp, kd, ki = map(abs, leaves[:3])
    seen = abs(tuning.robustness.gain[0][len(tuning.robustness.angles) * 2 // 3]).max(axis=1)
    either = kp + kd * expit(gains.rates[0])
    either = either + 0.1 * (either * seen).max(axis=1, keepdims=True) / seen
    static = either[:, tracked]
    integral = ki + 0.1 * static / tuning.judge.task.response
    sizes = either, kd + either, integral, static, abs(leaves[4]) + 2 * static, np.full(5, 3.0)
    scale, ends = np.concatenate([*map(np.ravel, sizes)]), np.cumsum([x.size for x in leaves])

    def gains_at(x):
        parts = np.split(flat + scale * x, ends[:-1])
        return Gains(*(part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)))

    return gains_at, len(scale)


def _evolved(tuning, gains, sigma, generations):
    gains_at, size = _coordinates(tuning, gains)
    search, best = cmaes.CMA(np.zeros(size), sigma, seed=0), (tuning.merit(gains), np.zeros(size))
    for _ in range(generations):
        asked = [search.ask() for _ in range(search.population_size)]
        told = [(x, tuning.merit(gains_at(x))) for x in asked]
        search.tell(told)
        best = min(best, *((merit, x) for x, merit in told), key=lambda pair: pair[0])
    return gains_at(best[1])


def _descended(tuning, gains, iterations):
    """SLSQP, with a slack that pays for limits that no fixed gains can meet."""
    (gains_at, size), seen = _coordinates(tuning, gains), {}

    def judged(x):
        if (key := x[:-1].tobytes()) not in seen:
            seen[key] = tuning.judged(gains_at(0.3 * x[:-1]))
        return seen[key]

    minimize(
        lambda x: judged(x)[0] + PRICE * x[-1],
        np.append(np.zeros(size), tuning.judged(gains)[1].max().clip(min=0)),
        method="SLSQP",
        bounds=[(-5, 5)] * size + [(0, None)],
        constraints={"type": "ineq", "fun": lambda x: x[-1] - judged(x)[1]},
        options={"maxiter": iterations, "eps": 1e-4, "ftol": 1e-4},
    )
    best = min(seen, key=lambda key: seen[key][0] + PRICE * seen[key][1].max().clip(min=0))
    return gains_at(0.3 * np.frombuffer(best))


def best_gains(tuning, starts, thorough):
    """CMA-ES and SLSQP in turn, until a round gains less than 1%."""
    best = min(starts, key=tuning.merit)
    for round_ in range(8):
        before = tuning.merit(best)
        if thorough and round_ < 2:
            best = _evolved(tuning, best, 0.15, 40)
        best = min(best, _descended(tuning, best, 25), key=tuning.merit)
        if tuning.merit(best) > before - 0.01:
            break
    return best
