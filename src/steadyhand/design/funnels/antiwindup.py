"""The cores' anti-windup. The proof does not depend on it, so a simulation of large moves chooses.

A core is tuned for small signals. With the wrong anti-windup, a large move can leave it swinging
between its limits until a retry ends that.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.controller import funnels
from steadyhand.controller import law as control
from steadyhand.controller.law import Law
from steadyhand.design.funnels.schedule import Core
from steadyhand.design.synthesis.antiwindup import recipes
from steadyhand.plants.plant import Plant

MOVES = np.outer([1.0, 0.3, 0.1, 0.03], [-1, 1]).reshape(-1, 1)  # shares of the range
LONGEST = 1500  # periods
WORTH = 0.03  # in the mean log of the cost, beside the first recipe
UNSETTLED = 10  # an error that is left at the end counts for this many more runs
SWINGS = 0.5  # of the mean error: so much is left at the end of a step that has not settled


class Unwound(NamedTuple):
    law: Law
    cost: float  # the mean log of the steps' IAE
    swings: bool  # on some step


def best_unwinding(plant: Plant, law: Law, cores: list[Core]) -> Unwound:
    """`cores` are in the order of the cells."""
    assert law.chain is not None
    chain, different = law.chain, {id(core.tuned.structure): core for core in cores}
    tables = [np.moveaxis(chain.cores.antiwindup, -1, 0)]
    for recipe in recipes(cores[len(cores) // 2].tuned.trial, True):
        if not recipe.filters:
            gains = {key: core.law(recipe).linear.antiwindup for key, core in different.items()}
            tables.append(np.array([gains[id(core.tuned.structure)] for core in cores]))
    tables = [table for table in tables if np.isfinite(table).all()]
    costs, swings = _costs(plant, law, np.array(tables))
    best = (costs + WORTH * (np.arange(len(costs)) > 0)).argmin()
    chosen = chain.cores._replace(antiwindup=np.moveaxis(tables[best], 0, -1))
    return Unwound(law._replace(chain=chain._replace(cores=chosen)), costs[best], swings[best])


@np.errstate(all="ignore")
def _costs(plant: Plant, law: Law, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each table, the figures of `Unwound`. The plant is the law's own prediction."""
    assert law.chain is not None
    chain, law, point = law.chain, law._replace(wrap=None), plant.y_point[plant.tracked]
    middle = (plant.reference_min + plant.reference_max) / 2 - point
    half = np.tile(MOVES * (plant.reference_max - plant.reference_min) / 2, (len(tables), 1))
    r, (n, _), m = middle + half, chain.settings.correction.shape, len(plant.inputs)
    cell = funnels.cell_of(np, chain.funnels, r[..., None]).astype(int).ravel()
    gains = tables[np.arange(len(r)) // len(MOVES), cell]
    rest, sensor = funnels.rest_at(np, chain, middle - half), chain.settings.sensor
    y, total = rest[:, :n] @ sensor.T, np.zeros(len(r))
    state = control.start(np, law, y + plant.y_point, rest[:, -m:] + plant.u_point)
    for k in range(1, int(min(chain.settings.patience / 2, LONGEST)) + 2):
        signals = control.sense(np, law, state, y + plant.y_point, r + point)
        assert signals.plan is not None
        signals = signals._replace(plan=signals.plan._replace(antiwindup=gains))
        state = control.act(np, law, state, signals, signals.proportional, None)[0]
        assert state.governor is not None
        y = state.governor.predicted @ sensor.T
        error = abs(r - y[:, plant.tracked]) @ (plant.cost_weights / plant.reference_span)
        total += error
        if not (UNSETTLED * k * error > WORTH * total).any():
            break
    costs = np.nan_to_num(np.log(total + UNSETTLED * k * error + 1e-12), nan=np.inf)
    swings = k * error > SWINGS * total
    return costs.reshape(len(tables), -1).mean(axis=1), swings.reshape(len(tables), -1).any(axis=1)
