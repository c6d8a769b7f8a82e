import cvxpy as cp
import numpy as np
import pytest
from seeded_plants import random_plant

from steadyhand.certificate.checker import closed_loops
from steadyhand.design.design import design
from steadyhand.simulation.task import Task


@pytest.mark.parametrize("seed", [2, 11, 23])
def test_the_tube_is_near_the_semidefinite_programs_optimum(seed):
    found = design(Task(random_plant(seed)))
    (_, loop, cell, _), *_ = closed_loops(found.task.plant, found.law, found.proof)
    metric, size = cell.metric, len(cell.metric)
    # In the coordinates of our own answer the solver meets numbers near 1.
    reach = loop.radius @ cell.scalings + loop.disturbed
    live, read = reach > 0, loop.radius.any(axis=0)
    unit = np.sqrt(reach / cell.multipliers)[live]
    to_ours = np.zeros((size + len(reach), size + live.sum()))
    to_ours[:size, :size] = np.linalg.inv(metric)
    to_ours[size + np.flatnonzero(live), size + np.arange(live.sum())] = unit
    step = metric @ loop.step @ to_ours
    signals = (loop.signals @ to_ours / cell.scalings[:, None])[read]
    bound = np.column_stack([(loop.radius * cell.scalings)[:, read], loop.disturbed])[live]
    bound = bound / unit[:, None]
    output = (loop.signals[loop.names["y"]] @ to_ours)[0, :size]
    output = output / np.linalg.norm(output)

    m, tau, w = (
        cp.Variable((size, size), PSD=True),
        cp.Variable(live.sum()),
        cp.Variable(read.sum()),
    )
    zeros = np.zeros((size, live.sum()))
    supply = cp.bmat([[cell.decay * m, zeros], [zeros.T, cp.diag(tau)]])
    rules = [
        supply >> step.T @ m @ step + signals.T @ cp.diag(w) @ signals,
        cp.diag(cp.hstack([w, 1 - cell.decay])) >> bound.T @ cp.diag(tau) @ bound,
    ]
    best = np.sqrt(cp.Problem(cp.Minimize(cp.matrix_frac(output, m)), rules).solve(cp.CLARABEL))
    assert 0.8 < best <= 1.001
