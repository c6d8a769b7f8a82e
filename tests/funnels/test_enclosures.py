"""The checker's bounds hold the true sampled model, and are not far from it."""

import numpy as np
import pytest
from funnels.true_model import (
    CASES,
    FORCES,
    PARTS,
    around,
    delayed,
    drawn,
    every_case,
    path,
    plant_of,
    plant_with,
    second_order,
    spread_of,
    use_of,
)

from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import remainder, sampled, tangent, variation
from steadyhand.plants.graph import OPERATIONS


def test_the_cases_use_every_operation_that_funnels_cover():
    used = {node.operation for case in CASES for node in plant_of(*case).model.graph.nodes}
    assert OPERATIONS.keys() - used == {"in_contact"}


@every_case
@pytest.mark.parametrize("x", [-0.2, 0.1])
def test_the_remainder_holds_what_the_second_order_leaves(case, x):
    plant, rng = plant_of(*case), np.random.default_rng(0)
    rest, backup = around(plant, x)
    local, spread = backup.local, spread_of(backup)
    ages, z = delayed(plant, drawn(spread, rng), rng)
    states, left = path(plant, rest, z, ages), remainder(local, spread)
    beyond = states[-1] - z @ local.step[0].T - local.offset
    assert use_of(beyond - second_order(local, z), local.pushes(*left.sizes[:2], True)) <= 1
    assert 0.2 < use_of(beyond, local.pushes(*left.sizes[:2], False)) <= 1
    if not plant.discrete:
        assert 0.6 < (abs(states - states[0])[..., :2] / left.moved).max() <= 1


@every_case
@pytest.mark.parametrize("apart", [1e-3, 1.0])
def test_the_variation_holds_the_gap_between_two_runs(case, apart):
    plant, rng = plant_of(*case), np.random.default_rng(1)
    rest, backup = around(plant, 0.1)
    local, spread = backup.local, spread_of(backup)
    ages, first = delayed(plant, drawn(spread, rng), rng)
    gap = apart * (drawn(spread, rng) - first) * (np.arange(first.shape[1]) < backup.at.d + 2)
    ends = [path(plant, rest, z, ages)[-1] - z @ local.step[0].T for z in (first, first + gap)]
    bent = second_order(local, first + gap) - second_order(local, first)
    slopes = variation(local, spread)
    whole, second = (abs(gap @ slopes.signals[0].T) @ part[0].T for part in slopes[1:])
    assert use_of(ends[1] - ends[0] - bent, local.pushes(whole, second, True)) <= 1
    assert 0.2 < use_of(ends[1] - ends[0], local.pushes(whole, second, False)) <= 1


@every_case
def test_the_corners_hold_the_funnels_image_and_the_prediction_its_error(case):
    plant, rng = plant_of(*case), np.random.default_rng(2)
    rest, backup = around(plant, 0.1)
    local, d = backup.local, backup.at.d
    ages, z = delayed(plant, drawn(backup.under_backup(backup.funnel), rng), rng)
    directions, spread = rng.normal(size=(d, 8)), backup.under_backup(backup.funnel)
    most = np.einsum("cdz,sz,dk->csk", local.corners(spread)[0], z, directions).max(axis=0)
    assert (second_order(local, z) @ directions <= most + 1e-15).all()

    still = backup._replace(slide=0 * backup.slide)
    ages, z = delayed(plant, drawn(still.under_backup(still.funnel), rng), rng)
    level = np.linalg.norm(path(plant, rest, z, ages)[-1] @ backup.metric[0].T, axis=1).max()
    proved = min(still.growth(np.array([decay])).max() for decay in (0.85, 0.9, 0.95, 0.98))
    assert 0.8 < level / proved**0.5 <= 1

    ages, z = delayed(plant, drawn(spread_of(backup), rng), rng)
    errors = path(plant, rest, z, ages)[-1] - z[:, : d + 1] @ local.step[0, :, : d + 1].T
    ways = backup.misprediction(backup.under_any(np.array([[0.2]])))[0]
    assert all(0.2 < use_of(errors - local.offset, columns) <= 1 for columns in ways)


@pytest.mark.parametrize("discrete", [False, True])
def test_one_uncertain_gain_on_two_states_keeps_its_direction(discrete):
    rates = {"x": "v + k * u / 2", "v": "k * u - x"}
    plant, rng = plant_with(rates, discrete), np.random.default_rng(3)
    rest, backup = around(plant, 0.1)
    backup, step = backup._replace(slide=0 * backup.slide), backup.local.step[0]

    def errors(z):
        return path(plant, rest, z, [0] * PARTS)[-1] - z[:, :3] @ step[:, :3].T

    z, columns = (
        drawn(spread_of(backup), rng),
        backup.misprediction(backup.under_any(np.array([[0.2]])))[0],
    )
    assert 0.9 < use_of(errors(z) - backup.local.offset, columns[1]) <= 1
    boxed, directed = abs(np.array([step[1, 2], -step[0, 2]]) @ columns[:, 0]).sum(axis=-1)
    assert directed < 0.02 * boxed

    # Two runs under the backup, with the same load and gain.
    z = drawn(backup.under_backup(backup.funnel), rng)
    gap = drawn(backup.under_backup(backup.funnel), rng) * [1, 1, 1, 0, 0]
    columns = backup.drift(backup.funnel, np.array([0.9]))[1]
    for way in columns:
        assert 0.5 < use_of(errors(z + gap / 2) - errors(z - gap / 2), way) <= 1


@pytest.mark.parametrize("rank", [1, 2])
def test_directed_columns_hold_each_factors_matrix_and_fit_one_of_rank_one(rank):
    rng, local = np.random.default_rng(rank), around(plant_of(FORCES["mul"]), 0.1)[1].local
    local = local._replace(travel=np.eye(3)[None])  # of three states
    bends = [[1], [30], [1]] * rng.normal(size=(1, 3, 3, rank)) @ rng.normal(size=(1, 3, rank, 5))
    spread, factors = Spread(*rng.normal(size=(2, 1, 5, 2))), np.array([[0.3, 2.0, 1.0]])
    columns = local._replace(bends=bends, factors=np.eye(3, 5)).directed(factors, spread)
    for direction in rng.normal(size=(400, 3)) * [30, 1, 30]:
        most = factors[0] @ spread.reach(direction @ bends[0])[0]
        bound = abs(direction @ columns[0]).sum()
        assert most <= bound * (1 + 1e-12) <= most * (1 + 1e-9 if rank == 1 else 3)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "cos", "tanh", "atan", "abs"])
@pytest.mark.parametrize("x", [0.0, 0.03, 0.4])
def test_one_curve_nearly_meets_its_bound_and_its_slope(name, x):
    plant, rest = plant_of(FORCES[name], True), np.array([x, 0, 0])
    local, line = sampled(plant, tangent(plant, rest[None])), np.eye(5, 1)[None]
    spread, z = Spread(0.1 * line, 0 * line), np.linspace(-0.1, 0.1, 401)[:, None] * np.eye(1, 5)
    beyond = path(plant, rest, z, [0])[-1] - z @ local.step[0].T - local.offset
    slopes = variation(local, spread)
    bound = abs(local.through[0, 1]) @ remainder(local, spread).sizes.terms[0]
    slope = abs(local.through[0, 1]) @ slopes.whole[0] @ abs(slopes.signals[0, :, 0])
    assert 0.7 * bound <= abs(beyond[:, 1]).max() <= bound + 1e-15
    assert 0.7 * slope <= abs(np.diff(beyond[:, 1]) / np.diff(z[:, 0])).max() <= slope + 1e-12


@pytest.mark.parametrize("name", ["log", "sqrt", "div"])
def test_a_spread_that_reaches_a_pole_has_no_bound(name):
    _, backup = around(plant_of(FORCES[name]), -0.2, size=1.0)
    with np.errstate(all="ignore"):
        assert np.isnan(backup.growth(np.array([0.9]))).all()
        assert np.isnan(variation(backup.local, spread_of(backup)).whole).all()


def test_a_point_outside_the_models_domain_spoils_its_own_bounds_alone():
    plant = plant_with({"x": "sqrt(1 + v) - 1", "v": "k * u - sqrt(1 + x) * sqrt(1 + v) + 1"})
    both = tangent(plant, np.array([[0.1, 0, 0], [0.1, -2, 0]]))
    alone = tangent(plant, np.array([[0.1, 0, 0]]))
    np.testing.assert_array_equal(both.terms.bend[:1], alone.terms.bend)
    assert np.isnan(both.terms.bend[1]).any()
