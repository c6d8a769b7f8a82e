"""Filters on the references, which leave the feedback as it is; and the cost of large steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.arrays import times
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law, Linear
from steadyhand.design.analysis.response import SampledPlant
from steadyhand.plants.plant import Plant

STEPS = np.array([1.0, 0.25, 0.05])  # shares of the way to each end of the references' range
LONGEST = 3000  # periods


def smoothed(law: Law, rate: float) -> Law:
    """The core follows f2+, where f1+ = f1 + rate (r - f1) and f2+ = f2 + rate (f1+ - f2)."""
    one, lags = np.eye(len(law.frame.tracked)), np.array([[-1, 0], [1 - rate, -1]]) * rate
    return filtered(law, np.kron(lags, one), np.kron(lags[1] + [0, 1], one))


def filtered(law: Law, a: np.ndarray, c: np.ndarray) -> Law:
    """The core follows r + C g, where g = f - [r; r; ...] and f+ = f + A g.

    An integrator still sums r - y, since the sum of C g is C A^-1 f.
    """
    at, old, k = layout_of(law), law.linear, len(a)
    n, size, copies = len(old.bias), old.dynamics.shape[1], k // len(c)
    s, f, signals = np.split(np.eye(size + k), [n, n + k])
    plain = np.vstack([s, signals])
    r, integrating = plain[at.reference], ~old.dynamics[:, at.state].any(axis=1, keepdims=True)
    rest = np.tile(r, (copies, 1))
    summed = (old.dynamics[:, at.reference] * integrating) @ c @ np.linalg.inv(a)
    seen = np.vstack([s + summed @ f, signals])
    seen[at.reference] += c @ (f - rest)
    dynamics = np.where(integrating, old.dynamics @ plain, old.dynamics @ seen)
    at_rest, below = rest[:, n + k :], ((0, k), (0, 0))
    linear = Linear(
        dynamics=np.vstack([dynamics, a @ (f - rest)]),
        proportional=old.proportional @ seen,
        integral=old.integral @ seen,
        antiwindup=np.pad(old.antiwindup, below),
        reset=np.vstack([old.reset[:n] - summed @ at_rest, at_rest, old.reset[n:]]),
        bias=np.pad(old.bias, below),
    )
    return law._replace(linear=linear)


def linear_runs(
    plant: Plant,
    models: Sequence[SampledPlant],
    law: Law,
    signals: Iterable[tuple[np.ndarray, np.ndarray | float]],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The tracked outputs and the commands of one run on each model, through the limits.

    `signals` gives each period's references and noise. All are less the operating point.
    """
    keys, m = ("a", "b", "c", "older", "whole"), len(plant.inputs)
    a, b, c, older, whole = (np.array([getattr(one, key) for one in models]) for key in keys)
    law, x, line = law._replace(wrap=None), 0 * a[:, 0], np.zeros((whole.max() + 2, *whole.shape))
    state = control.start(np, law, times(c, x) + plant.y_point, line[0] + plant.u_point)
    point, (runs, inputs) = plant.y_point[plant.tracked], np.indices(whole.shape)
    for k, (reference, noise) in enumerate(signals):
        y = times(c, x)
        state, command = control.step(np, law, state, y + noise + plant.y_point, reference + point)
        line[k % len(line)] = command = command - plant.u_point
        new, old = (line[(k - whole - age) % len(line), runs, inputs] for age in (0, 1))
        x = times(a, x) + times(b[..., :m], new) + times(older, old - new)
        yield y[:, plant.tracked], command


@np.errstate(all="ignore")
def step_costs(plant: Plant, model: SampledPlant, law: Law) -> np.ndarray:
    """The log of the IAE over the step, for some from the operating point, the largest first."""
    ends = np.array([plant.reference_min, plant.reference_max])
    moves = np.kron(STEPS[:, None], ends - plant.y_point[plant.tracked])
    if not len(moves := moves[moves.any(axis=1)]):
        return np.zeros(1)
    weights = plant.cost_weights / plant.reference_span
    total, signals = np.zeros(len(moves)), itertools.repeat((moves, 0.0), LONGEST)
    for k, (y, _) in enumerate(linear_runs(plant, [model] * len(moves), law, signals)):
        error = abs(moves - y) @ weights
        total = total + error
        if not (k * error > 0.01 * total).any() and k:
            break
    return np.log(np.nan_to_num(total / (abs(moves) @ weights), nan=np.inf))
