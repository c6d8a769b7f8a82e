import numpy as np
import pytest

import steadyhand
from steadyhand.design.analysis.blocks import choose_partition
from steadyhand.design.synthesis.optimise import Coordinates
from steadyhand.design.synthesis.search import Search

SINGLE = {"numerator": [1], "denominator": [1, 2, 1], "delay": 0.5, "gain_error": 0.1}
COUPLED = {"A": [[-1, 0.5], [0.2, -2]], "B": [[1, 0.3], [-0.4, 1]], "delay": 0.1}


@pytest.mark.parametrize(("keys", "exposure"), [(SINGLE, 0), (COUPLED, 0), (COUPLED, 1000)])
def test_the_gradient_of_the_cost_is_its_finite_difference(keys, exposure):
    plant = steadyhand.linear_plant(**keys, dt=0.1, reference_min=-1, reference_max=1)
    search = Search(plant, choose_partition(plant), hurry=True)
    search.run()
    tuned = search.found[-1]
    tuned = tuned.of(tuned.trial.problem.exposed(exposure), tuned.structure)
    assert (tuned.trial.cost > search.found[-1].trial.cost + 0.1) == bool(exposure)
    coordinates = Coordinates(tuned, search.partition)
    by_cost, by_excess = coordinates.gradients(tuned, coordinates.origin)
    inside = (coordinates.limits[0] < coordinates.origin - 0.01) & (
        coordinates.origin < coordinates.limits[1] - 0.01
    )
    direction = coordinates.basis @ np.random.default_rng(0).normal(size=len(inside)) * inside
    ahead, behind = (
        tuned.of(
            coordinates.problem,
            tuned.structure.with_vector(coordinates.free, coordinates.origin + step * direction),
        ).trial
        for step in (1e-6, -1e-6)
    )
    assert (ahead.cost - behind.cost) / 2e-6 == pytest.approx(by_cost @ direction, rel=0.01)
    slopes = (ahead.excess - behind.excess) / 2e-6
    assert slopes == pytest.approx(by_excess @ direction, rel=0.01, abs=1e-4)
