"""A core that spares its inputs, for a user whose reward charges for them.

How quickly a plant that does not settle by itself should move is a trade of error against effort.
With nothing known of that trade, Bryson's rule weighs each against its range. After steps of half
the range of references, and steps of load:

    J = sum |(r - y) / range of r|^2 + |(u - u at rest) / range of u|^2
"""

from __future__ import annotations

import contextlib
import dataclasses
import warnings

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from steadyhand.design.analysis.blocks import choose_partition
from steadyhand.design.analysis.region import may_be_global
from steadyhand.design.design import approach
from steadyhand.design.designer import Designer
from steadyhand.design.result import Design
from steadyhand.design.synthesis.optimise import Tuned
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.structures import PID, Structure
from steadyhand.design.synthesis.trial import UNSTABLE, Trial
from steadyhand.errors import InputError, NotCertified
from steadyhand.plants.analysis import LOAD_SHARE
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant
from steadyhand.simulation.task import Task

SHARES = 0.25 ** np.arange(7)  # of the proportional gain: where the search may start


def calls_for_gentle(plant: Plant) -> bool:
    """Whether its cost has a penalty on effort, or nothing but its limits would set its pace."""
    drifts = isinstance(plant.model, LinearModel) and not may_be_global(plant)
    return _obstacle(plant) is None and (plant.cost.effort > 0 or drifts)


@threadpool_limits.wrap(1, "blas")
def gentle_design(task: Task) -> Design:
    """For the whole range of references. Raises NotCertified if no proof is found."""
    plant = task.plant
    if obstacle := _obstacle(plant):
        raise InputError(f"a gentle core cannot be designed for a plant with {obstacle}")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        designer = Designer(task, choose_partition(plant), grow=False, hurry=True)
        pids = [one for one in designer.search.found if isinstance(one.structure, PID)]
        if pids:
            designer.own = _gentlest(
                designer.search, min(pids, key=lambda one: one.merit).structure
            )
            with contextlib.suppress(NotCertified):
                found = designer.widest()
                if plant.share_of_references(found.task.reference_radius) == 1:
                    return found
    raise NotCertified("no proof was found for a gentle core: give gentle=False")


def _obstacle(plant: Plant) -> str | None:
    if plant.controller is not None:
        return "its own controller"
    if not np.isfinite(plant.u_max - plant.u_min).all():
        return "an input that lacks a limit"
    return None if approach(plant).tunes_together else "so many states or inputs"


def _gentlest(search: Search, pid: Structure) -> Tuned:
    """Its proportional, derivative, integral and set-point gains each get a factor."""
    assert isinstance(pid, PID)
    tracked = np.isin(np.arange(pid.kp.shape[1]), search.plant.tracked)

    def scaled(logs: np.ndarray) -> Tuned:
        p, d, i = np.exp(logs[:3])
        kp = pid.kp * np.where(tracked, p, d)  # the other measurements are mostly speeds
        kr = logs[3] * kp[:, search.plant.tracked]
        return search.judge(dataclasses.replace(pid, kp=kp, kd=d * pid.kd, ki=i * pid.ki, kr=kr))

    def merit(logs: np.ndarray) -> float:
        trial = scaled(logs).trial
        if trial.merit >= UNSTABLE:
            return UNSTABLE
        return np.log(_bryson(trial)) + trial.merit - trial.cost  # with any broken limit's penalty

    start = min(
        (np.append(np.log(share) * np.array([1, 0.5, 1.5]), 0.5) for share in SHARES), key=merit
    )
    options = {
        "initial_simplex": start - 0.5 * np.eye(5, 4),
        "fatol": 2e-3,
        "xatol": 0.05,
        "maxfev": 200,
    }
    return scaled(minimize(merit, start, method="Nelder-Mead", options=options).x)


def _bryson(trial: Trial) -> float:
    """J, by Parseval's theorem, as a mean over the plants."""
    problem, plant, closed = trial.problem, trial.problem.plant, trial.responses
    width, steps = plant.u_max - plant.u_min, np.append(problem.load, problem.reference)
    sizes = np.append(np.maximum(plant.load, LOAD_SHARE * width), plant.reference_span / 2)
    error = closed.y[..., plant.tracked, :] / plant.reference_span[:, None]
    both = np.concatenate([plant.cost_weights[:, None] * error, closed.u / width[:, None]], axis=-2)
    moving = (both - both[:, :1].real)[..., steps] * sizes / problem.delta[:, None, None]
    return float((abs(moving) ** 2).sum(axis=(-2, -1)).mean(axis=0) @ problem.widths)
