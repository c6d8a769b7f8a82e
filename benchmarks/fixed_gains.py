"""The best fixed-gain controller with anti-windup for a task, with no proof.

It is a two-degree-of-freedom PID on every measurement. So where the state is measured it holds
state feedback with integrators. The set-point passes a lag, and may pass a limit on its rate, to
become r. With f a first-order filter of y, and g1 and g2 two of r:

    v  = h - kp y - kd (y - f) + kr r + c1 (r - g1) + c2 (r - g2),      u = limits(v)
    h+ = h + ki (r - y) / (1 + clamp |u - v|) + unwind (u - v)

The last line blends conditional integration with back-calculation. Every number is tuned.
"""

import itertools
from typing import NamedTuple

import cmaes
import jax
import jax.numpy as jnp
import numpy as np
from range_loops import Judge, Robustness, at_rest, grid, own_robustness
from scipy.linalg import block_diag, solve_discrete_are
from scipy.optimize import minimize
from scipy.special import expit, logit
from two_dof_pid import TUNING_STREAM

from steadyhand.design.analysis.response import inverse, times
from steadyhand.learning.loop.objective import joined
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import SET_POINTS

EACH = 16  # tuning episodes of each kind
MOST_ROUNDS, GENERATIONS, ITERATIONS = 12, 30, 20
PRICE = 10.0  # of breaking a limit by its own size, in logs of the cost


class Gains(NamedTuple):
    kp: np.ndarray  # (m, p)
    kd: np.ndarray
    ki: np.ndarray  # (m, t)
    kr: np.ndarray  # less kp's tracked columns
    c: np.ndarray  # (2, m, t)
    rates: np.ndarray  # logits for f, g1, g2, unwind and the lag; logs of clamp and ramp


class FixedGains(NamedTuple):
    gains: Gains
    tracking: np.ndarray  # (t, p): it picks the tracked measurements
    limits: np.ndarray  # (3, m): the least, the most, and the largest move
    stride: np.ndarray  # (t,): the set-point's largest move

    @classmethod
    def of(cls, plant, gains, ramped):
        limits = np.array([plant.u_min, plant.u_max, plant.rate_limit * plant.dt])
        stride = plant.reference_span * np.exp(gains.rates[6] if ramped else np.inf)
        return cls(gains, np.eye(len(plant.measurements))[plant.tracked], limits, stride)

    def begin(self, simulator, episodes):
        """It takes over and is reset just as ours is."""
        y = simulator.sense(episodes, simulator.start(episodes), 0).measurement
        output = y @ self.tracking.T
        r = jnp.where(episodes.settled, episodes.course.base[:, : len(self.tracking)], output)
        return episodes.command - self._static(y, r), y, r, r, r, episodes.command

    def step(self, memory, sensed):
        (h, f, first, second, r, last), gains, (low, high, most) = memory, self.gains, self.limits
        y, rates = sensed.measurement, jax.nn.sigmoid(gains.rates)
        r += jnp.clip(rates[4] * (sensed.reference - r), -self.stride, self.stride)
        v = h + self._static(y, r) - _times(gains.kd, y - f)
        v += _times(gains.c[0], r - first) + _times(gains.c[1], r - second)
        u = last + jnp.clip(jnp.clip(v, low, high) - last, -most, most)
        held = 1 + jnp.exp(gains.rates[5]) * abs(u - v) / (high - low)
        h += _times(gains.ki, r - _times(self.tracking, y)) / held + rates[3] * (u - v)
        filters = zip((f, first, second), (y, r, r), rates, strict=False)
        return (h, *(old + rate * (new - old) for old, new, rate in filters), r, u), u

    def feedback(self, angles):
        integral, derivative = _terms(angles, expit(self.gains.rates[0]))
        kp, kd, ki = self.gains[:3]
        return -(kp + kd * derivative + ki @ self.tracking * integral)

    def matrices(self):
        """A, B, C and D of the same feedback. The state is f, and then h."""
        (kp, kd, ki), rate = self.gains[:3], expit(self.gains.rates[0])
        m, p = kp.shape
        a, b = (
            block_diag((1 - rate) * np.eye(p), np.eye(m)),
            np.vstack([rate * np.eye(p), -ki @ self.tracking]),
        )
        return a, b, np.hstack([kd, np.eye(m)]), -(kp + kd)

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
    p, m = gain.shape[1:]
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
        yield from _with_set_points(task, kp, kd, ki, rate)


def regulators(robustness):
    """Starts: LQR with integrators, from quick to gentle. y and its rate stand for the state."""
    task, (a, b, c, _) = robustness.task, (part[len(part) // 2] for part in robustness.plants)
    (p, n), t = c.shape, len(task.plant.tracked)
    shown = np.linalg.pinv(np.vstack([c, (c @ a - c) * (p < n)]))
    error = task.error_weights[:, None] * c[task.plant.tracked]
    a, b = np.block([[a, np.zeros((n, t))], [error, np.eye(t)]]), np.pad(b, ((0, t), (0, 0)))
    q = block_diag(error.T @ error, np.eye(t) / task.response**2)
    for effort in np.geomspace(1e-5, 1e3, 9):
        r = (
            effort
            * np.diag(1 / np.fmin(task.plant.u_max - task.plant.u_min, 100 * task.plant.load)) ** 2
        )
        cost = solve_discrete_are(a, b, q, r)
        kp, ki = np.split(np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a), [n], axis=1)
        kp, kd = np.split(kp @ shown, 2, axis=1)
        for rate in (0.5, 0.2) if p < n else (0.5,):
            yield from _with_set_points(task, kp, rate * kd, ki * task.error_weights, rate)


def _with_set_points(task, kp, kd, ki, rate):
    for b, lag in itertools.product((0.0, 0.6), (0.95, 0.5 / task.response, 0.1 / task.response)):
        rates = logit([rate, 0.6, min(2 / task.response, 0.3), 0.3, lag, 0.5, 0.5])
        yield Gains(
            kp, kd, ki, (b - 1) * kp[:, task.plant.tracked], np.zeros((2, *ki.shape)), rates
        )


def with_ramps(gains, response):
    """Starts in which a limit on the set-point's rate takes the place of its lag."""
    for lag, stride in itertools.product(
        (gains.rates[4], 3.0), np.geomspace(0.03, 30, 7) / response
    ):
        yield gains._replace(rates=np.r_[gains.rates[:4], lag, gains.rates[5], np.log(stride)])


class Tuning:
    """The mean log of the cost, with limits on the peaks and on the plant's outputs and states."""

    def __init__(self, judge, robustness, limits, ramped):
        self.ramped = ramped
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
        self.drawn = EACH * len(task.kinds)

    def judged(self, gains):
        """The objective, and what must not be positive."""
        controller = FixedGains.of(self.judge.task.plant, gains, self.ramped)
        scores = self.judge(controller, self.episodes)
        with np.errstate(all="ignore"):
            peaks = self.robustness.peaks(controller.feedback(self.robustness.angles)[None])
            excess = np.log(np.maximum(np.nan_to_num(peaks / self.limits, nan=1e3), 0.1)).ravel()
        # A loop with far too much gain has low peaks too, and its limits hide that it is unstable.
        growth = np.log(self.robustness.radius(controller.matrices())) * self.judge.task.response
        # The sum falls with each episode that is saved, though the worst still diverges.
        worst = scores.beyond.max() + scores.beyond.clip(min=0).sum() / 10
        beyond = np.append(scores.beyond[self.drawn :], worst)
        return np.log(scores.cost[: self.drawn]).mean(), np.r_[excess, beyond, growth]

    def effects(self, gains):
        """What the gains change, as one vector in which 1 is a large change."""
        controller, robustness = (
            FixedGains.of(self.judge.task.plant, gains, self.ramped),
            self.robustness,
        )
        costs = np.log(self.judge(controller, self.episodes).cost)
        feedback = controller.feedback(robustness.angles)[None]
        loop = inverse(np.eye(len(gains.kp)) - times(feedback, robustness.gain)).ravel()
        ripple = robustness.peaks(feedback)[:, 1:].max(axis=0) / self.limits[1:]
        parts = costs, 3 * np.append(loop.real, loop.imag), ripple
        return np.concatenate([part / np.sqrt(len(part)) for part in parts])

    def merit(self, gains):
        cost, excess = self.judged(gains)
        return cost + PRICE * excess.max().clip(min=0)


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
    sizes = either, kd + either, integral, static, abs(leaves[4]) + 2 * static, np.full(7, 3.0)
    scale, ends = np.concatenate([*map(np.ravel, sizes)]), np.cumsum([x.size for x in leaves])

    def scaled(x):
        parts = np.split(flat + scale * x, ends[:-1])
        return Gains(*(part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)))

    # Gains often nearly cancel, so directions with a large effect get small steps.
    here = tuning.effects(gains)
    slopes = np.array([tuning.effects(scaled(x)) - here for x in 1e-4 * np.eye(len(scale))]) * 1e4
    directions, sizes, _ = np.linalg.svd(np.nan_to_num(slopes).clip(-1e4, 1e4), full_matrices=False)
    whitening = directions / np.hypot(sizes, 0.4)
    return lambda x: scaled(whitening @ x), len(scale)


def _evolved(tuning, gains, seed):
    gains_at, size = _coordinates(tuning, gains)
    search, best = cmaes.CMA(np.zeros(size), 0.15, seed=seed), (tuning.merit(gains), np.zeros(size))
    for _ in range(GENERATIONS):
        asked = [search.ask() for _ in range(search.population_size)]
        told = [(x, tuning.merit(gains_at(x))) for x in asked]
        search.tell(told)
        best = min(best, *((merit, x) for x, merit in told), key=lambda pair: pair[0])
    return gains_at(best[1])


def _descended(tuning, gains):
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
        options={"maxiter": ITERATIONS, "eps": 1e-3, "ftol": 1e-4},
    )
    best = min(seen, key=lambda key: seen[key][0] + PRICE * seen[key][1].max().clip(min=0))
    return gains_at(0.3 * np.frombuffer(best))


class Rival:
    """Fixed gains for the task, as robust as our `core` must be. Add to `starts` what is known."""

    def __init__(self, task, core):
        self.judge, self.robustness = Judge(task), Robustness(task)
        feedback, self.peaks, self.limits = own_robustness(self.robustness, core)
        self.starts = [*like(self.robustness, feedback), *regulators(self.robustness)]

    def tuned(self, ramped=False):
        gains = best_gains(Tuning(self.judge, self.robustness, self.limits, ramped), self.starts)
        return FixedGains.of(self.judge.task.plant, gains, ramped)


def best_gains(tuning, starts):
    """CMA-ES and SLSQP in turn, until two rounds gain less than 2%."""
    merits = [np.inf, tuning.merit(best := min(starts, key=tuning.merit))]
    for seed in range(MOST_ROUNDS):
        merits.append(tuning.merit(best := _descended(tuning, _evolved(tuning, best, seed))))
        if merits[-1] > merits[-3] - 0.02:
            break
    return best
