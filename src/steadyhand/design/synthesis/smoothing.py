"""A filter on the references, which leaves the feedback as it is; and the cost of large steps."""

from __future__ import annotations

import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law, Linear
from steadyhand.design.analysis.response import SampledPlant
from steadyhand.plants.plant import Plant

STEPS = np.array([1.0, 0.25, 0.05])  # shares of the way to each end of the references' range
LONGEST = 3000  # periods


def smoothed(law: Law, rate: float) -> Law:
    """Two lags, f1 and f2, each close this share of their gap in a period. The core follows f2.

    An integrator still sums r - y, which is the sum of f2 - y plus (f1 + f2) / rate.
    """
    at, old, t = layout_of(law), law.linear, len(law.frame.tracked)
    n, size = len(old.bias), old.dynamics.shape[1]
    s, f1, f2, signals = np.split(np.eye(size + 2 * t), [n, n + t, n + 2 * t])
    plain = np.vstack([s, signals])
    r, integrating = plain[at.reference], ~old.dynamics[:, at.state].any(axis=1, keepdims=True)
    gains = old.dynamics[:, at.reference] * integrating
    seen = np.vstack([s - gains @ (f1 + f2) / rate, signals])
    seen[at.reference] = f2
    dynamics = np.where(integrating, old.dynamics @ plain, old.dynamics @ seen)
    at_rest, below = r[:, n + 2 * t :], ((0, 2 * t), (0, 0))
    linear = Linear(
        dynamics=np.vstack([dynamics, rate * (r - f1), rate * (f1 - f2)]),
        proportional=old.proportional @ seen,
        integral=old.integral @ seen,
        antiwindup=np.pad(old.antiwindup, below),
        reset=np.vstack(
            [old.reset[:n] + 2 / rate * gains @ at_rest, at_rest, at_rest, old.reset[n:]]
        ),
        bias=np.pad(old.bias, below),
    )
    return law._replace(linear=linear)


@np.errstate(all="ignore")
def step_costs(plant: Plant, model: SampledPlant, law: Law) -> np.ndarray:
    """The log of the IAE of each of some steps from the operating point, through the limits."""
    ends, m = np.array([plant.reference_min, plant.reference_max]), len(plant.inputs)
    moves = np.kron(STEPS[:, None], ends - plant.y_point[plant.tracked])
    moves = moves[moves.any(axis=1)] / plant.reference_span
    if not len(moves):
        return np.zeros(1)
    law, x = law._replace(wrap=None), np.zeros((len(moves), len(model.a)))
    state = control.start(np, law, x @ model.c.T + plant.y_point, x[:, :1] + plant.u_point)
    wanted = plant.y_point[plant.tracked] + moves * plant.reference_span
    line, total = np.zeros((LONGEST + model.whole.max() + 1, *state.command.shape)), 0 * x[:, 0]
    for k in range(LONGEST):
        y = x @ model.c.T + plant.y_point
        state, command = control.step(np, law, state, y, wanted)
        line[k] = command - plant.u_point
        new, old = (line[k - model.whole - age, :, np.arange(m)].T for age in (0, 1))
        x = x @ model.a.T + new @ model.b[:, :m].T + (old - new) @ model.older.T
        error = abs((wanted - y[:, plant.tracked]) / plant.reference_span) @ plant.cost_weights
        total = total + error
        if not (k * error > 0.01 * total).any() and k:
            break
    return np.log(np.nan_to_num(total, nan=np.inf))
