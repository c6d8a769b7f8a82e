"""Offset-free nonlinear MPC on the nominal model, with do-mpc and IPOPT, for a measured state.

The model is x+ = F(x, u) + d, one step of Runge-Kutta. With e the measurement less its prediction,
the estimate of x moves by `trust` e, and that of d by `learning` e. The cost is of the error, the
command's moves and its distance from the target, with the Riccati solution at the target as the
terminal cost. So near a rest it is a known linear controller, and that is what is tuned.
"""

import warnings

import casadi
import cmaes
import numpy as np
from mpc import advance, sense
from range_loops import Judge
from scipy.linalg import LinAlgError, block_diag, solve_discrete_are
from scipy.special import expit

from steadyhand.plants.plant import ranges
from steadyhand.simulation.scoring import negligible

with warnings.catch_warnings(action="ignore"):  # about its optional parts
    import do_mpc

HORIZON = 30
EPISODES = 4  # of each kind
MARGIN = 0.02  # of each soft limit's distance from the operating point


class MPC:
    """`logs` are of the weights on the moves and the command, then the logits of the estimator."""

    def __init__(self, task, logs):
        self.task, plant = task, task.plant
        (self.moves, self.effort), (self.trust, self.learning) = np.exp(logs[:2]), expit(logs[2:])
        (n, m, _), nominal = plant.model.shape, ranges(plant.factors).centre
        x, u, self.width = casadi.SX.sym("x", n), casadi.SX.sym("u", m), plant.u_max - plant.u_min

        def rates(x):
            inputs = [*casadi.vertsplit(casadi.vertcat(x, u)), *nominal.tolist()]
            return casadi.vertcat(*plant.model.graph.evaluate(casadi, inputs)[:n])

        slopes = [rates(x)]
        for share in (0.5, 0.5, 1.0):
            slopes.append(rates(x + share * plant.dt * slopes[-1]))
        after = x + plant.dt / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        self.model = casadi.Function("F", [x, u], [after])
        both = [after, casadi.jacobian(after, casadi.vertcat(x, u))]
        self.linearised = casadi.Function("J", [x, u], both)

    def target(self, r, d, guess):
        """The rest (x, u) at r under d, by Newton's method; and [A, B] there."""
        n, tracked = len(d), self.task.plant.tracked
        for _ in range(6):
            after, ab = (np.array(part) for part in self.linearised(guess[:n], guess[n:]))
            rest = np.vstack([ab - np.eye(*ab.shape), np.eye(len(guess))[tracked]])
            left = np.append(after[:, 0] + d - guess[:n], guess[tracked] - r)
            guess = guess - np.linalg.solve(rest, left)
        return guess, ab

    def regulator(self, ab):
        """P and K, on v = [x; the last command] less the target."""
        (n, size), task = ab.shape, self.task
        a, b = (
            block_diag(ab[:, :n], np.zeros((size - n,) * 2)),
            np.vstack([ab[:, n:], np.eye(size - n)]),
        )
        error = task.error_weights[:, None] * np.eye(size)[task.plant.tracked]
        last, weight = np.eye(size)[n:], np.diag(self.width**-2.0)
        q, cross = (
            error.T @ error + self.moves * last.T @ weight @ last,
            -self.moves * last.T @ weight,
        )
        r = (self.moves + self.effort) * weight
        p = solve_discrete_are(a, b, q, r, s=cross)
        return p, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a + cross.T)

    def matrices(self, r):
        """A, B, C and D from [y; r] to u. The state is [predicted x; d; the last command]."""
        plant = self.task.plant
        (n, m, _), t = plant.model.shape, len(r)
        ab = self.target(r, np.zeros(n), plant.model.point[: n + m])[1]
        predicted, d, last, y, r = np.split(np.eye(3 * n + m + t), np.cumsum([n, n, m, n]))
        x, d = predicted + self.trust * (y - predicted), d + self.learning * (y - predicted)
        rest = np.vstack([ab - np.eye(*ab.shape), np.eye(n + m)[plant.tracked]])
        target = np.linalg.solve(rest, np.vstack([-d, r]))
        u = target[n:] - self.regulator(ab)[1] @ (np.vstack([x, last]) - target)
        after = np.vstack([ab @ np.vstack([x, u]) + d, d, u])
        return [part for rows in (after, u) for part in np.hsplit(rows, [2 * n + m])]

    def program(self, low, high, rests):
        """The do-mpc controller, and its parameters to fill. `low` and `high` limit x, softly.

        A state that moves with the `rests` is also kept near them, where the model is defined.
        """
        plant, (n, m, _) = self.task.plant, self.task.plant.model.shape
        model = do_mpc.model.Model("discrete")
        x, last = (model.set_variable("_x", name, (k, 1)) for name, k in (("x", n), ("last", m)))
        u = model.set_variable("_u", "u", (m, 1))
        shapes = {"d": (n, 1), "target": (n + m, 1), "terminal": (n + m, n + m)}
        d, target, terminal = (model.set_variable("_p", *pair) for pair in shapes.items())
        model.set_rhs("x", self.model(x, u) + d)
        model.set_rhs("last", u)
        model.setup()
        x, last, u, target, terminal = (
            model.x["x"],
            model.x["last"],
            model.u["u"],
            model.p["target"],
            model.p["terminal"],
        )

        mpc = do_mpc.controller.MPC(model)
        mpc.settings.n_horizon, mpc.settings.t_step = HORIZON, plant.dt
        mpc.settings.store_lagr_multiplier = False
        mpc.settings.supress_ipopt_output()
        mpc.settings.nlpsol_opts |= {
            "record_time": True,
            "ipopt.max_iter": 60,
            "ipopt.mu_strategy": "adaptive",
        }
        away = casadi.vertcat(x, last) - target
        stage = casadi.sumsqr(away[plant.tracked.tolist()] * casadi.DM(self.task.error_weights))
        stage += self.moves * casadi.sumsqr((u - last) / casadi.DM(self.width))
        stage += self.effort * casadi.sumsqr((u - target[n:]) / casadi.DM(self.width))
        # A move of half a percent must still be above the solver's tolerance.
        mpc.set_objective(lterm=1e4 * stage, mterm=1e4 * casadi.bilin(terminal, away, away))
        mpc.set_rterm(u=0)
        mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = plant.u_min, plant.u_max
        span = np.where(np.ptp(rests, axis=0) > 1e-6, np.ptp(rests, axis=0), np.inf)
        mpc.bounds["lower", "_x", "x"] = rests.min(axis=0) - span
        mpc.bounds["upper", "_x", "x"] = rests.max(axis=0) + span
        for side, ends in enumerate((low, high)):
            for index in np.flatnonzero(np.isfinite(ends)):
                share = (x[index] - plant.model.point[index]) / ends[index]
                mpc.set_nl_cons(f"limit{side}{index}", share, 1 - MARGIN, True, 1e7)
        parameters = mpc.get_p_template(1)
        mpc.set_p_fun(lambda _: parameters)
        mpc.setup()
        return mpc, parameters


def best_mpc(robustness, limits):
    """The least error on small steps of the reference and the load, within the limits on peaks."""
    task, (a, b, c, _) = robustness.task, robustness.plants
    references, which = np.unique(robustness.references, axis=0, return_inverse=True)
    n, m, _ = task.plant.model.shape

    def judged(logs):
        mpc = MPC(task, logs)
        each = [mpc.matrices(r) for r in references]
        ak, bk, ck, dk = (np.array(part)[which.ravel()] for part in zip(*each, strict=True))
        (by, br), (dy, dr) = (np.split(part, [n], axis=-1) for part in (bk, dk))
        feedback = robustness.response(*(np.array(part) for part in zip(*each, strict=True)))
        peaks = robustness.peaks(feedback[which.ravel(), ..., :n]).max(axis=0)
        closed = np.block([[a + b @ dy @ c, b @ ck], [by @ c, ak]])
        driven = np.block([[b @ dr, b], [br, np.zeros((*br.shape[:2], m))]])
        state, total, t = 0 * driven, 0.0, br.shape[-1]
        for _ in range(task.horizon):
            total += abs(np.eye(t, t + m) - (c @ state[:, :n])[:, task.plant.tracked])
            state = closed @ state + driven
        steps, loads = (np.log(part.sum(axis=(1, 2))).mean() for part in np.split(total, [t], -1))
        return (11 * steps + loads) / 12, peaks  # one kind of scenario in twelve has no move

    def merit(logs):
        try:
            with np.errstate(all="ignore"):
                cost, peaks = judged(logs)
        except (LinAlgError, ValueError):
            return 1e6
        return np.nan_to_num(cost + 10 * np.log(peaks / limits).clip(min=0).sum(), nan=1e6)

    search, tried = (
        cmaes.CMA(np.array([-4.0, -4, 0, -3]), 2.0, np.tile([-16, 10], (4, 1)), seed=0),
        [],
    )
    for _ in range(50):
        told = [(x, merit(x)) for x in [search.ask() for _ in range(search.population_size)]]
        search.tell(told)
        tried += told
    best = min(tried, key=lambda pair: pair[1])[0]
    return MPC(task, best), judged(best)[1][0]


def scores(mpc, judge, episodes, kind, program):
    """As `Judge` gives them, and the solver's CPU time at each step."""
    task, simulator, (solver, parameters) = mpc.task, judge.simulator, program
    count = len(episodes.state)
    now, u, times = simulator.start(episodes), np.array(episodes.command), []
    cost, beyond, plans = negligible(task, episodes.size)[0], np.full(count, -1.0), [None] * count
    for k in range(task.length(kind)):
        sensed = sense(simulator, episodes, now, np.array(k))
        y, r = np.array(sensed.measurement), np.array(sensed.reference)
        if k == 0:  # it takes over from a rest
            predicted, d, targets = y, y - np.array(mpc.model(y.T, u.T)).T, np.hstack([y, u])
        x, d = predicted + mpc.trust * (y - predicted), d + mpc.learning * (y - predicted)
        for index in np.flatnonzero(beyond <= 0):  # one that has crossed a limit is over
            targets[index], ab = mpc.target(r[index], d[index], targets[index])
            values = [d[index], targets[index], mpc.regulator(ab)[0].ravel()]
            parameters.master = casadi.DM(np.concatenate(values))
            solver.x0, solver.u0 = np.append(x[index], u[index]), u[index]
            if plans[index] is None:
                solver.set_initial_guess()
            else:
                solver.opt_x_num.master = plans[index]
            u[index] = solver.make_step(solver.x0.cat)[:, 0]
            times.append(solver.solver_stats["t_proc_total"])
            solved = solver.solver_stats["success"]
            plans[index] = casadi.DM(solver.opt_x_num.master) if solved else None
        solver.reset_history()
        predicted = np.array(mpc.model(x.T, u.T)).T + d
        signals = np.hstack([sensed.output - task.plant.y_point, now.state])
        past = np.maximum(-signals / abs(judge.low), signals / abs(judge.high)).max(axis=1) - 1
        now, error = advance(simulator, episodes, now, np.array(k), u.copy())
        cost, beyond = cost + np.array(error) * task.plant.dt, np.fmax(beyond, past)
    return {"cost": cost.tolist(), "beyond": beyond.tolist()}, times


def mpc_figures(task, robustness, limits, episodes):
    """`episodes(task, kind, count)` are those to run."""
    judge, (mpc, peak) = Judge(task), best_mpc(robustness, limits)
    low, high = (np.reshape(ends, (2, -1)) for ends in (judge.low, judge.high))
    rests = task.plant.x_point + robustness.rests.state
    program = mpc.program(low.max(axis=0), high.min(axis=0), rests)
    found = {k: scores(mpc, judge, episodes(task, k, EPISODES), k, program) for k in task.kinds}
    return {
        "scores": {kind: one for kind, (one, _) in found.items()},
        "peak": peak,
        "solver_us": 1e6 * np.median([t for _, times in found.values() for t in times]),
    }
