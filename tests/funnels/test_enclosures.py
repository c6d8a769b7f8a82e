"""The checker's bounds hold the true sampled model, and are not far from it."""

from functools import cache

import numpy as np
import pytest

from steadyhand.certificate.funnels.backup import Backup
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout, remainder, sampled, tangent, variation
from steadyhand.plants.formula_plant import formula_plant
from steadyhand.plants.graph import OPERATIONS
from steadyhand.plants.plant import ranges

DT, PARTS, SAMPLES = 0.1, 8, 1500
FORCES = {  # each is zero at x = v = u = 0
    "mul": "x * v - k * u * x",
    "div": "(x + u) / (1.5 + x - v)",
    "square": "x**2 - (x + v)**2 / 2",
    "exp": "exp(x) - 1",
    "log": "log(1 + x)",
    "sqrt": "sqrt(1 + x) - 1",
    "sin": "sin(x)",
    "cos": "cos(x) - 1",
    "tanh": "tanh(x)",
    "atan": "atan(x)",
    "abs": "abs(x)",
    "min": "min(x, 0.1 + v)",
    "max": "max(x, v - 0.1)",
    "nested": "-sin(x * exp(v)) / (2 + k * cos(x + u))",
}
DELAYS = {
    "whole": {"delay": 2 * DT},
    "half": {"delay": DT / 2},
    "uncertain": {"delay_min": DT / 4, "delay_max": 1.5 * DT},
    "jitter": {"delay": DT, "jitter": DT},
}


@cache
def plant_of(force, discrete=False, delay=None):
    """A mass on a spring whose force is `force`."""
    return plant_with({"x": "v", "v": f"{force} - v / 2 + k * u"}, discrete, delay)


def plant_with(rates, discrete=False, delay=None):
    if discrete:
        model = {"next": {name: f"{name} + {DT} * ({rate})" for name, rate in rates.items()}}
    else:
        model = {"rates": rates}
    keys = {"inputs": ["u"], "x_point": [0, 0], "u_point": [0], "parameters": {"k": [0.95, 1.05]}}
    keys |= {"dt": DT, "tracked": ["x"], "reference_min": -0.1, "reference_max": 0.1}
    return formula_plant(model | keys | {"load": 0.02, "noise": 0} | DELAYS.get(delay, {}))


def path(plant, rest, z, ages):
    """X through one period, less the rest. `ages` says which command acts in each part of it."""
    at, k = Layout.of(plant), z[:, Layout.of(plant).d + 2] + ranges(plant.factors).centre
    commands = z[:, [at.d, *range(at.n, at.d)]]

    def f(x, age):
        u = rest[2] + commands[np.arange(len(z)), age] + z[:, at.d + 1]
        return np.transpose(plant.model.graph.evaluate(np, [*x.T, u, k])[:2])

    states, h = [rest[:2] + z[:, :2]], DT / PARTS
    for age in ages[:1] if plant.discrete else ages:
        x, slopes = states[-1], [f(states[-1], age)]
        for share in (0.5, 0.5, 1):
            slopes.append(f(x + share * h * slopes[-1], age))
        mean = np.tensordot([1, 2, 2, 1], slopes, 1) / 6
        states.append(slopes[0] if plant.discrete else x + h * mean)
    past = commands[:, : at.d - at.n]
    return np.array([np.hstack([x - rest[:2], past]) for x in states])


def drawn(spread, rng):
    """Points of one cell's spread. Most are on its edge."""
    ball, box = (part[0] for part in spread)
    e = rng.normal(size=(SAMPLES, ball.shape[1]))
    e *= rng.uniform(0, 3, (SAMPLES, 1)).clip(max=1) / np.linalg.norm(e, axis=1, keepdims=True)
    return e @ ball.T + rng.uniform(-4, 4, (SAMPLES, box.shape[1])).clip(-1, 1) @ box.T


def delayed(plant, z, rng):
    """The ages that act, with an older command first; and z with the shares that they make."""
    (least, most), *_ = Layout.of(plant).ages
    ages = np.sort(rng.integers(least, most + 1, (2, SAMPLES)), axis=0)
    switch = 0 if plant.whole_delays else rng.integers(PARTS, size=SAMPLES)
    ages = np.where(np.arange(PARTS)[:, None] < switch, ages[1], ages[0])
    shares = (ages[..., None] > np.arange(least, most)).mean(axis=0) - 0.5
    return ages, np.hstack([z[:, : z.shape[1] - most + least], shares])


def second_order(local, z):
    return np.einsum("sj,jdz,sz->sd", z @ local.factors.T, local.bends[0], z)


def use_of(errors, columns):
    """The most that the errors take of the columns' sum, in any direction of (x, v)."""
    angles = np.linspace(0, np.pi, 24, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    bounds = abs(directions @ columns[..., :2, :]).sum(axis=-1)
    return (abs(errors[:, :2] @ directions.T) / (bounds + 1e-10)).max()


def around(plant, x, size=0.25):
    """The model round a point that is no rest, under a backup in a tilted funnel."""
    at, rest = Layout.of(plant), np.array([x, 0.02, -0.03])
    local = sampled(plant, tangent(plant, rest[None]))
    shape = size * (np.eye(at.d) - 0.3 * np.eye(at.d, k=-1))
    gain, slide = -np.eye(1, at.d) - np.eye(1, at.d, 1), np.full((1, at.d + 1, 1), 0.01)
    metric, unseen = np.linalg.inv(shape)[None], 0.003 * np.eye(2)
    return rest, Backup(at, local, metric, gain[None], slide, unseen)


def spread_of(backup):
    spread = backup.under_any(np.array([[0.2]]))
    return Spread(*(np.broadcast_to(part, (1, *part.shape[-2:])) for part in spread))


CASES = [(force, discrete, None) for force in FORCES.values() for discrete in (False, True)]
CASES += [(force, False, delay) for force in ("x", FORCES["nested"]) for delay in DELAYS]
CASES += [(FORCES["mul"], True, "jitter")]
every_case = pytest.mark.parametrize("case", CASES, ids=str)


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
    ways = backup.misprediction(np.array([[0.2]]))[0]
    assert all(0.2 < use_of(errors - local.offset, columns) <= 1 for columns in ways)


@pytest.mark.parametrize("discrete", [False, True])
def test_one_uncertain_gain_on_two_states_keeps_its_direction(discrete):
    rates = {"x": "v + k * u / 2", "v": "k * u - x"}
    plant, rng = plant_with(rates, discrete), np.random.default_rng(3)
    rest, backup = around(plant, 0.1)
    backup, step = backup._replace(slide=0 * backup.slide), backup.local.step[0]

    def errors(z):
        return path(plant, rest, z, [0] * PARTS)[-1] - z[:, :3] @ step[:, :3].T

    z, columns = drawn(spread_of(backup), rng), backup.misprediction(np.array([[0.2]]))[0]
    assert 0.9 < use_of(errors(z) - backup.local.offset, columns[1]) <= 1
    boxed, directed = abs(np.array([step[1, 2], -step[0, 2]]) @ columns[:, 0]).sum(axis=-1)
    assert directed < 0.02 * boxed

    # Two runs under the backup, with the same load and gain.
    z = drawn(backup.under_backup(backup.funnel), rng)
    gap = drawn(backup.under_backup(backup.funnel), rng) * [1, 1, 1, 0, 0]
    columns = backup.drift(backup.funnel, np.array([0.9]))[1]
    for way in columns:
        assert 0.5 < use_of(errors(z + gap / 2) - errors(z - gap / 2), way) <= 1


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
