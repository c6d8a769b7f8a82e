"""Offset-free MPC on the nominal model, with OSQP, tuned to the robustness of a task's core.

A Kalman filter estimates the state, a load on each input and an offset on each untracked sensor.
The cost is of the error, the command's moves and its distance from the target, with the infinite
horizon as the terminal cost. So inside its limits it is linear, and that is what is tuned.
"""

import itertools

import cmaes
import equinox as eqx
import numpy as np
import osqp
import scipy.sparse
from scipy.linalg import LinAlgError, block_diag, solve_discrete_are
from two_dof_pid import mean_ratio

from steadyhand.controller.build import pi_core
from steadyhand.controller.law import Linear
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.response import Resolvent
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.plants.analysis import linearise
from steadyhand.plants.exponential import exponential
from steadyhand.simulation.simulator import Simulator

HORIZON = 20  # free moves


class MPC:
    """`logs` are of the weights on the moves and the command, and of the load's and input's noise.

    Its model's state is the plant's, then the past commands, the loads and the sensors' offsets.
    """

    def __init__(self, task, core, logs):
        plant, frame, (moves, effort, drift, noise) = task.plant, core.frame, np.exp(logs)
        (n, m, p), (a, b, c) = plant.model.shape, linearise(plant)
        if not plant.discrete:
            square = np.vstack([np.hstack([a, b]), np.zeros((m, n + m))])
            a, b = np.split(exponential(square[None] * plant.dt)[0, :n], [n], axis=1)
        delay, untracked = (
            (plant.delay_min + plant.delay_max) / 2,
            np.setdiff1d(range(p), plant.tracked),
        )
        ages = max(int(np.ceil(delay.max())), 1)
        taps = np.hstack([np.diag(np.maximum(1 - abs(age - delay), 0)) for age in range(ages + 1)])
        now, past, one = b @ taps[:, :m], b @ taps[:, m:], np.eye(n + p - len(plant.tracked) + m)
        x, load, offset = np.split(one, [n, n + m])

        # The filter, on e = [x; loads; offsets].
        self.a = np.vstack([a @ x + b @ load, load, offset])
        self.c = c @ x + np.eye(p)[:, untracked] @ offset
        self.now, self.past, scale = x.T @ now, x.T @ past, frame.command_scale
        sensors, pushed = np.diag(frame.measurement_scale**2), b * scale
        spread = drift * np.diag(np.append(scale, frame.measurement_scale[untracked]) ** 2)
        covariance = solve_discrete_are(
            self.a.T, self.c.T, block_diag(noise * pushed @ pushed.T, spread), sensors
        )
        self.gain = np.linalg.solve(self.c @ covariance @ self.c.T + sensors, self.c @ covariance).T

        # The target, and v = [x; past commands] less it, from [e; r; past commands].
        t = len(plant.tracked)
        rest = np.block([[a - np.eye(n), b], [c[plant.tracked], np.zeros((t, m))]])
        target = np.linalg.pinv(rest) @ block_diag(-b @ load, np.eye(t))
        self.target = np.pad(target[n:], ((0, 0), (0, ages * m)))
        self.away = block_diag(np.pad(x, ((0, 0), (0, t))), np.eye(ages * m))
        self.away -= np.vstack([np.pad(target[:n], ((0, 0), (0, ages * m))), *[self.target] * ages])

        # The regulator, with the cost |error @ v|^2 + |moves (u - last @ v)|^2 + |effort u|^2.
        size = n + ages * m
        self.va = np.vstack([np.hstack([a, past]), np.zeros((m, size)), np.eye(size)[n:-m]])
        self.vb = np.vstack([now, np.eye(ages * m, m)])
        error = (task.error_weights[:, None] * c[plant.tracked]) @ np.eye(n, size)
        last, weight = np.eye(size)[n : n + m], np.diag(scale**-2.0)
        q, cross = error.T @ error + moves * last.T @ weight @ last, -moves * last.T @ weight
        r = (moves + effort) * weight
        terminal = solve_discrete_are(self.va, self.vb, q, r, s=cross)
        self.curvature = r + self.vb.T @ terminal @ self.vb
        self.k = np.linalg.solve(self.curvature, self.vb.T @ terminal @ self.va + cross.T)
        self.task, self.core = task, core

    def law(self):
        """The same controller with its command clipped in place of the program."""
        (size, p), (m, past) = self.gain.shape, (self.now.shape[1], self.past.shape[1])
        t, n = len(self.core.frame.tracked), self.task.plant.model.shape[0]
        # The state is the prediction less the last command's part, which is added a period later.
        s, y, r, u = np.split(np.eye(size + p + t + past), np.cumsum([size, p, t]))
        prior = s + self.now @ u[:m]
        estimate = prior + self.gain @ (y - self.c @ prior)
        command = (self.target - self.k @ self.away) @ np.vstack([estimate, r, u])
        dynamics, integral = self.a @ estimate + self.past @ u - s, -s[n : n + m]
        rest = -np.linalg.solve(dynamics[:, :size], dynamics[:, size:])
        z, bias = command - integral, -np.eye(size)[:, n : n + m]
        reset = np.vstack([rest, z[:, :size] @ rest + z[:, size:]])
        linear = Linear(dynamics, z, integral, 0 * bias, reset, bias)
        return self.core._replace(linear=linear, core=pi_core(m), residual=None)

    def program(self):
        """With u = -K v + c, the cost is the sum of c' R c. Returns a solver, and u at c = 0."""
        m, closed = len(self.k), self.va - self.vb @ self.k
        free = [-self.k @ np.linalg.matrix_power(closed, step) for step in range(HORIZON)]
        forced = sum(
            np.kron(np.eye(HORIZON, k=-1 - j), one @ self.vb) for j, one in enumerate(free)
        )
        scale, solver = np.tile(self.core.frame.command_scale, HORIZON), osqp.OSQP()
        cost = np.kron(np.eye(HORIZON), self.curvature) * np.outer(scale, scale)
        rows = (forced + np.eye(HORIZON * m)) * scale / scale[:, None]
        cost, rows = (scipy.sparse.csc_matrix(x) for x in (np.triu(cost / cost.max()), rows))
        solver.setup(
            cost, 0 * scale, rows, -scale, scale, verbose=False, eps_abs=1e-4, eps_rel=1e-4
        )
        return solver, np.vstack(free), scale

    def costs(self, episodes, kind, every_step=False, outputs=None):
        """Each episode's integral of the error, and the solver's own time at each step it ran.

        Where no limit is met over the horizon the answer is c = 0, so it runs only on request.
        Each step's true outputs are appended to the list `outputs`, if there is one.
        """
        task, plant, simulator = self.task, self.task.plant, Simulator.of(self.task)
        (solver, free, scale), law, m = self.program(), self.law(), len(self.k)
        now, total, times = simulator.start(episodes), 0.0, []
        past = np.tile(episodes.command - plant.u_point, self.past.shape[1] // m)
        for k in range(task.length(kind)):
            sensed = sense(simulator, episodes, now, np.array(k))
            if outputs is not None:
                outputs.append(sensed.output)
            y, r = np.array(sensed.measurement) - plant.y_point, np.array(sensed.reference)
            r = r - plant.y_point[plant.tracked]
            if k == 0:
                prior = np.hstack([y, r, past]) @ law.linear.reset[: len(self.a)].T
                prior += past[:, :m] @ self.now.T
            estimate = prior + (y - prior @ self.c.T) @ self.gain.T
            known = np.hstack([estimate, r, past])
            plan = known @ self.away.T @ free.T + np.tile(known @ self.target.T, HORIZON)
            low, high = (
                (np.tile(x - plant.u_point, HORIZON) - plan) / scale
                for x in (plant.u_min, plant.u_max)
            )
            u = plan[:, :m]
            for index in np.flatnonzero(((low > 0) | (high < 0)).any(axis=1) | every_step):
                solver.update(l=low[index], u=high[index])
                result = solver.solve(raise_error=False)
                u[index] += np.nan_to_num(result.x[:m].astype(float)) * scale[:m]
                times.append(result.info.solve_time + result.info.update_time)
            u = np.clip(u, plant.u_min - plant.u_point, plant.u_max - plant.u_point)
            prior = estimate @ self.a.T + u @ self.now.T + past @ self.past.T
            past = np.hstack([u, past[:, :-m]])
            now, error = advance(simulator, episodes, now, np.array(k), u + plant.u_point)
            total += np.array(error, float) * plant.dt
        return total, np.array(times)


@eqx.filter_jit
def sense(simulator, episodes, now, k):
    return simulator.sense(episodes, now, k)


@eqx.filter_jit
def advance(simulator, episodes, now, k, command):
    error = simulator.sample(simulator.sense(episodes, now, k), command).error
    return simulator.advance(episodes, now, k, command), error


class Observer:
    """For `Assessment`: the response of a law whose states read its past commands."""

    def __init__(self, law):
        n, p = len(law.linear.bias), len(law.frame.measurement_point)
        self.dynamics, self.gains = (
            law.linear.dynamics,
            law.linear.proportional + law.linear.integral,
        )
        self.n, self.p, self.first = n, p, n + p + len(law.frame.tracked)
        self.resolvent = Resolvent(self.dynamics[:, :n])

    def feedback(self, angles, _):
        n, m = self.n, len(self.gains)
        whole = (
            self.resolvent.between(self.gains[:, :n], self.dynamics, np.expm1(1j * angles))
            + self.gains
        )
        taps = whole[..., self.first :].reshape(len(angles), m, -1, m)
        lags = np.exp(-1j * np.outer(angles, 1 + np.arange(taps.shape[2])))
        own = np.eye(m) - (taps * lags[:, None, :, None]).sum(axis=2)
        return np.linalg.solve(own, whole[..., n : n + self.p])[None]


def best_mpc(task, core):
    """The least cost at a peak sensitivity and a ripple no higher than the core may have."""
    cost, assessment = mean_ratio(task, core), Assessment(task.plant, core)
    assessment.search(assessment.unit)
    wanted, plants = Requirements.of(task.plant), assessment.hardest(assessment.unit, 4)
    limits = np.maximum(np.hstack(wanted[:2]), np.hstack(assessment.peaks(assessment.unit)))

    def peaks(law, among):
        assessment.controller = Observer(law)
        return np.hstack(assessment.peaks(assessment.unit, among))

    def merit(logs):
        try:
            law = MPC(task, core, logs).law()
            excess = np.maximum(peaks(law, plants) / limits - 1, 0).sum()
        except (LinAlgError, ValueError):
            return 1e6
        return np.log(cost(law)) + 20 * np.log1p(excess)

    grid = itertools.product((-10, -5, 0), (-10, -4), (-10, -5, 0), (-5, 3))
    tried = [(merit(np.array(logs, float)), logs) for logs in grid]
    for sigma, generations in ((2.0, 25), (0.5, 15)):
        search = cmaes.CMA(
            np.array(min(tried)[1], float), sigma, np.tile([-25, 15], (4, 1)), seed=0
        )
        for _ in range(generations):
            told = [(x, merit(x)) for x in (search.ask() for _ in range(search.population_size))]
            search.tell(told)
            tried += [(value, tuple(x)) for x, value in told]
        best = MPC(task, core, np.array(min(tried)[1], float))
        assessment.controller = Observer(best.law())
        plants += assessment.hardest(assessment.unit, 2)
        tried = [(merit(np.array(logs, float)), logs) for _, logs in sorted(tried)[:10]]
    best = MPC(task, core, np.array(min(tried)[1], float))
    return best, float(peaks(best.law(), None)[0])
