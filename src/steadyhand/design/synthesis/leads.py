"""Leads on the references, so that a core which is tuned for loads also follows a moving one.

The core follows r + sum_k c_k (r - f_k), where each f_k is a lag of r. The c_k give the least mean
log of the IAE in the plant's scenarios, on its linearisations and through its limits, with
penalties on the command's travel and on the overshoot of a small step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from steadyhand.controller.law import Law
from steadyhand.design.synthesis.smoothing import LONGEST, filtered, linear_runs, step_costs
from steadyhand.design.synthesis.structures import Description, Structure
from steadyhand.design.synthesis.trial import UNSTABLE, Trial
from steadyhand.plants.plant import Plant
from steadyhand.simulation import scenarios
from steadyhand.simulation.episodes import NEGLIGIBLE, Draws
from steadyhand.simulation.task import Task

RATES = np.array([3.0, 1.2, 0.45])  # of the lags, over the loop's bandwidth
EACH, STREAM = 6, 1  # episodes of each kind
ROUNDS, NUDGE, LENGTHS = 4, 0.05, np.array([0.0, 0.3, 1.0, 2.0])  # of the search
TRAVEL = 0.1  # the weight on the log of the command's travel
OVERSHOOT, SMALL = 0.25, 0.01  # and on the overshoot of a step of this share of the range
WORTH = 0.05  # in the mean log of the cost
SPREAD = np.array([3.0, 1.2, 0.45, 0.15])  # the rates of leads that must keep to bounds
PRICE = 10.0  # of passing a bound by its own size
Excess = Callable[[np.ndarray], np.ndarray]  # of the gains: what must not be positive


class Leads(NamedTuple):
    rates: np.ndarray  # (lags,): the share of its gap that each closes in a period
    gains: np.ndarray  # (lags, tracked)

    def on(self, law: Law) -> Law:
        one = np.eye(self.gains.shape[1])
        gains = np.hstack([*map(np.diag, self.gains)])
        return filtered(law, -np.kron(np.diag(self.rates), one), -gains)


def described(plant: Plant, structure: Structure, leads: Leads | None) -> Description:
    found = structure.describe(plant)
    if leads is not None:
        found |= {
            "lead_times": (plant.dt / leads.rates).tolist(),
            "lead_gains": leads.gains.tolist(),
        }
    return found


@np.errstate(all="ignore")
def best_leads(
    plant: Plant, trial: Trial, law: Law, paces: np.ndarray = RATES, penalty: float = OVERSHOOT
) -> Leads | None:
    """None if they are not worth having. Lower `paces` ask less of the command.

    `penalty` is that of overshoot. The plant's own weight on overshoot adds to it.
    """
    if trial.merit >= UNSTABLE or not (response := response_of(plant, trial, law)):
        return None
    rates = paces * min(trial.bandwidth[1], 1 / RATES[0])
    fit = _Fit(plant, trial, law, rates, response, penalty + plant.cost.overshoot)
    gains, saved = fit.tuned()
    return Leads(rates, gains) if saved > WORTH else None


@np.errstate(all="ignore")
def bounded_leads(
    plant: Plant, trial: Trial, law: Law, pace: float, excess: Callable[[Law], np.ndarray]
) -> list[Leads]:
    """The best with no positive `excess`, at rates round `pace`; then weaker ones."""
    if not (response := response_of(plant, trial, law)):
        return []
    rates = SPREAD * min(pace, 1 / SPREAD[0])
    fit = _Fit(plant, trial, law, rates, response, OVERSHOOT + plant.cost.overshoot)
    gains, saved = fit.tuned(lambda gains: excess(Leads(rates, gains).on(law)))
    return [Leads(rates, share * gains) for share in (1.0, 0.7, 0.4) if share * saved > WORTH]


def response_of(plant: Plant, trial: Trial, law: Law) -> float | None:
    """That of `Task`. None if the user chose the form, or the references are fixed or too slow."""
    moves = plant.reference_max > plant.reference_min
    if plant.structure is not None or plant.controller is not None or not moves.all():
        return None
    responses = np.exp(step_costs(plant, trial.problem.plants[0], law))
    responses = responses[12 * responses <= LONGEST]
    return max(responses[:2].mean(), 2.0) if len(responses) else None


class _Fit:
    """Time is the first axis of each signal, and then come the episodes."""

    def __init__(
        self,
        plant: Plant,
        trial: Trial,
        law: Law,
        rates: np.ndarray,
        response: float,
        penalty: float,
    ) -> None:
        self.plant, task, t = plant, Task(plant, response=response), len(plant.tracked)
        time, references, sizes = np.arange(task.horizon), [], []
        for index, kind in enumerate(scenarios.kinds(task)):
            drawn = task.episodes(Draws(0, STREAM, index * EACH, EACH), kind)
            course = (drawn.course.at(np, time[:, None, None]) - drawn.course.base)[..., :t]
            noise = np.take(drawn.reference_noise, time, axis=1, mode="wrap").swapaxes(0, 1)
            if course.any() and kind != scenarios.SATURATION:
                references.append(course + noise)
                sizes.append(drawn.size)
        small = np.tile(SMALL * plant.reference_span, (len(time), EACH, 1))  # these come last
        references, sizes = [*references, small], [*sizes, task.size_of(small[0])]
        self.references, self.sizes = np.hstack(references), np.concatenate(sizes)
        self.law, self.rates, self.response, self.weights = law, rates, response, task.error_weights
        self.penalty = penalty
        self.noise = Draws(0, STREAM, 0, len(time)).uniform(
            -plant.noise, plant.noise, len(self.sizes), len(plant.noise)
        )
        self.noise[:, -EACH:] = 0
        models = trial.problem.plants[: trial.problem.costed]
        self.models = [models[k % len(models)] for k in range(len(self.sizes))]
        # A move that an unstable plant does not survive with no governor is made smaller.
        for _ in range(3):
            errors = self._runs(np.zeros((1, len(self.rates), len(self.weights))))[0][0]
            shares = np.where(abs(errors).max(axis=(0, 2)) < 2 * self.sizes, 1, 0.2)
            self.references, self.sizes = self.references * shares[:, None], self.sizes * shares

    @property
    def floor(self) -> np.ndarray:
        return NEGLIGIBLE * self.sizes * self.response

    def tuned(self, excess: Excess | None = None) -> tuple[np.ndarray, float]:
        """The gains, by steps on linearised runs, and what they save."""
        gains = np.zeros((len(self.rates), len(self.weights)))
        nudges, costs = np.eye(1 + gains.size, gains.size, -1).reshape(-1, *gains.shape), []
        for _ in range(ROUNDS):
            errors, moves = self._runs(gains + NUDGE * nudges)
            costs.append(self._costs(errors, moves)[0])
            tried = gains + LENGTHS[:, None, None] * self._step(errors, moves, gains, excess)
            found = self._costs(*self._runs(tried))
            if excess:
                found += [PRICE * excess(one).max(initial=0) for one in tried]
            gains, cost = tried[found.argmin()], float(found.min())
            if not cost < costs[-1] - 0.02:
                break
        return gains, costs[0] - cost

    def _runs(self, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted errors and the commands' moves, with each of the `gains` on a first axis."""
        from scipy.signal import lfilter  # slow to import, and a given controller needs no leads

        count, (steps, episodes, t) = len(gains), self.references.shape
        leads = [lfilter([1, -1], [1, rate - 1], self.references, axis=0) for rate in self.rates]
        followed = self.references[:, None] + np.einsum("gkt,kset->sget", gains, leads)
        signals = zip(followed.reshape(steps, -1, t), np.tile(self.noise, (count, 1)), strict=True)
        runs = zip(*linear_runs(self.plant, self.models * count, self.law, signals), strict=True)
        y, u = (np.reshape(x, (steps, count, episodes, -1)).swapaxes(0, 1) for x in runs)
        most, u = 3 * self.sizes[:, None], np.nan_to_num(u)
        errors = np.nan_to_num((self.references - y) * self.weights, nan=np.inf).clip(-most, most)
        return errors, np.diff(u, axis=1, prepend=0) / (abs(u[0]).max(axis=(0, 1)) + 1e-300)

    def _costs(self, errors: np.ndarray, moves: np.ndarray) -> np.ndarray:
        iae, travel = (np.sqrt((x * x).sum(axis=-1)).sum(axis=-2) for x in (errors, moves))
        left = errors[..., -EACH:, :] / (self.references[0, -EACH:] * self.weights + 1e-300)
        overshoot = -left.min(axis=(-3, -1)).clip(max=0).mean(axis=-1)
        logs = np.log(iae + self.floor) + TRAVEL * np.log(travel + 1e-9)
        return logs.mean(axis=-1) + self.penalty * overshoot

    def _step(
        self, errors: np.ndarray, moves: np.ndarray, gains: np.ndarray, excess: Excess | None
    ) -> np.ndarray:
        """To the least cost of the linearised runs."""
        lines = [(runs[0], (runs[1:] - runs[0]) / NUDGE) for runs in (errors, moves)]
        # Leads at nearby rates do nearly the same, so the search is in whitened coordinates.
        effects = (lines[0][1] / self.sizes[:, None]).reshape(len(errors) - 1, -1)
        squares, axes = np.linalg.eigh(effects @ effects.T)
        basis = axes / np.sqrt(squares / (squares[-1] + 1e-300) + 1e-4)

        def cost(point: np.ndarray) -> float:
            return float(
                self._costs(*(at + np.tensordot(basis @ point, by, 1) for at, by in lines))
            )

        def step(point: np.ndarray) -> np.ndarray:
            return (basis @ point).reshape(gains.shape)

        here = np.zeros(len(basis))
        if excess is None:
            options = {"maxiter": 12, "eps": 1e-3, "gtol": 3e-3, "xrtol": 1e-2}
            return step(minimize(cost, here, method="BFGS", options=options).x)
        room = {"type": "ineq", "fun": lambda point: -excess(gains + step(point))}
        options = {"maxiter": 20, "eps": 1e-4, "ftol": 1e-3}
        return step(minimize(cost, here, method="SLSQP", constraints=room, options=options).x)
