"""Each step of the proof in docs/guarantee.md bounds what it should, with nothing to spare.

A whole certificate is loose enough to hide a dropped term. These cases are tight, so they cannot.
"""

import itertools

import numpy as np
import pytest
from scipy.linalg import expm
from small_loops import first_order, pi_law

import steadyhand
from steadyhand.certificate import checker, sampling
from steadyhand.certificate.cells import Span, matrix_part, whole_span
from steadyhand.certificate.inequality import require_dissipation, signal_bounds
from steadyhand.certificate.loop import Loop, close_loop, surroundings
from steadyhand.certificate.proof import LEAF, Block, Cell, Partition, Proof, SlopeBox
from steadyhand.certificate.sampling import Sampled
from steadyhand.certificate.scope import Global, Regional
from steadyhand.controller import law as control
from steadyhand.controller.residual import Budget, TimedResidual
from steadyhand.design.analysis.blocks import whole_partition

ONE, ANYWHERE = np.ones(1), np.full(1, np.inf)
SAMPLES = 20_000


def labels(*parts):
    return Partition(*(np.array(part, np.int64) for part in parts))


# 1. The plant


def test_the_enclosure_is_reached_by_a_plant_that_varies_within_the_period():
    # The couplings' signs differ, so a bound that kept them would cancel.
    a, error = np.array([[-1.0, 2.0], [-2.0, -1.0]]), np.full((2, 2), 0.3)
    plant = first_order(A=a, A_error=error, B=[1, 0], B_error=[0.2, 0], dt=1.0, tracked=0, pi=None)
    members = labels([0, 0], [0], [0, 0], []).members(0)
    centre, radius, *_ = sampling.enclose(plant, members, whole_span(plant, members), Global())
    signs = np.array(list(itertools.product((-1, 1), repeat=5)))
    factors = signs * [q.high for q in plant.factors]
    steps = expm(np.pad(plant.model.matrices(factors)[:, :2], ((0, 0), (0, 1), (0, 0))) / 2)
    errors = abs((steps[:, None] @ steps)[..., :2, :] - centre[:2, :3]).max(axis=(0, 1))
    assert (errors <= radius[:2, :3]).all()

    plant = first_order(A=0.5, A_error=0.3, B_error=0.2, dt=1.0)
    members = labels([0], [0], [0], []).members(0)
    centre, radius, *_ = sampling.enclose(plant, members, whole_span(plant, members), Global())
    assert (centre + radius)[0, :2] == pytest.approx(expm([[0.8, 1.2], [0, 0]])[0], rel=1e-12)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("closed", [0.0, 0.7])
def test_blocks_and_what_is_between_them_reach_the_whole_plant(discrete, closed):
    """A chain of five, or a ring. Every entry is positive, so the upper corner is the worst."""
    one = np.eye(5)
    links = np.eye(5, k=-1) + closed * np.eye(5, k=4)
    matrices = {"A": links - one, "B": one + links / 2, "C": one + links / 3}
    errors = {f"{key}_error": 0.1 * abs(matrix) for key, matrix in matrices.items()}
    plant = first_order(**matrices, **errors, dt=0.8, discrete=discrete, pi=None)
    partition = labels(*[range(5)] * 3, [])
    upper = sampling.between_blocks(plant, partition, Global())[:, :-1]
    for members in map(partition.members, range(5)):
        own = sum(sampling.enclose(plant, members, whole_span(plant, members), Global())[:3])
        upper[np.ix_(*matrix_part(plant, members))] += own[:, :-1]
    corner = plant.model.matrices(np.array([[q.high for q in plant.factors]]))[0]
    if not discrete:
        corner[:5] = expm(np.pad(corner[:5], ((0, 5), (0, 0))) * plant.dt)[:5]
    np.testing.assert_allclose(upper, corner, atol=1e-13)


def test_rounding_does_not_hide_a_faint_way_out_of_a_block_and_back():
    a = [[-1, 1e-10], [1e-10, -1]]
    plant = first_order(A=a, B=np.eye(2), A_error=None, B_error=None, pi=None)
    assert sampling.between_blocks(plant, labels(*[[0, 1]] * 3, []), Global())[0, 0] > 0


def test_a_formulas_and_an_entrys_ranges_are_kept_whole():
    plant = first_order(A="-1 / tau", parameters={"tau": (0.5, 2)}, discrete=True)
    members = labels([0], [0], [0], []).members(0)
    centre, radius, *_ = sampling.enclose(plant, members, whole_span(plant, members), Global())
    assert (centre - radius)[0, :2] == pytest.approx([-2.1, 0.9])
    assert (centre + radius)[0, :2] == pytest.approx([-0.4, 1.1])


@pytest.fixture(scope="module")
def drifting():
    """Two lags in a chain, each pushed off the operating point. The input's slope is 1 + u."""

    def rates(x, u, given):
        return [-x[0] + u[0] + u[0] ** 2 / 2 + given["push"], x[0] - x[1] + u[1]]

    keys = {"x_point": [0, 0], "u_point": [0, 0], "u_min": -0.2, "u_max": 0.5, "load": 0.1}
    keys |= {"reference_min": -1, "reference_max": 1, "parameters": {"push": (0.1, 0.3)}}
    return steadyhand.nonlinear_plant(rates, dt=1.0, **keys), labels(*[[0, 1]] * 3, [])


def test_slopes_are_bounded_over_all_that_the_input_can_be(drifting):
    plant, partition = drifting
    members, narrow = (
        partition.members(0),
        Regional(ONE.repeat(2), ONE.repeat(2) / 4, ONE.repeat(2)),
    )
    for region, farthest, drift in ((Global(), 0.5 + 0.1, 0), (narrow, 0.25, 0.3)):
        upper = sum(sampling.enclose(plant, members, whole_span(plant, members), region)[:3])
        assert upper[0, 1:] == pytest.approx(np.array([1 + farthest, drift]) * (1 - np.exp(-1)))
    passed_on = sampling.between_blocks(plant, partition, narrow)[1, -1]
    assert passed_on == pytest.approx(0.3 * (1 - 2 * np.exp(-1)))


def test_slopes_and_drift_are_bounded_to_both_ends_of_a_region():
    keys = {"x_point": [0], "u_point": [0], "reference_min": -1, "reference_max": 1, "dt": 1.0}
    keys |= {"parameters": {"push": (-0.3, 0.1)}, "discrete": True}
    plant = steadyhand.nonlinear_plant(lambda x, u, given: x**2 + u + given["push"], **keys)
    members, region = labels([0], [0], [0], []).members(0), Regional(ONE / 4, ONE, ONE)
    centre, radius, *_ = sampling.enclose(plant, members, whole_span(plant, members), region)
    assert (centre - radius)[0] == pytest.approx([-0.5, 1, -0.3])
    assert (centre + radius)[0] == pytest.approx([0.5, 1, 0.1])


def test_the_state_between_samples_is_bounded_where_it_peaks():
    def peak(a, start):
        rates = np.block([[np.array(a), np.ones((2, 1))], [np.zeros((1, 3))]])
        path = expm(rates * np.linspace(0, 1, 51)[:, None, None])[:, :2]
        plant = first_order(A=a, B=[1, 1], A_error=None, B_error=None, dt=1.0, pi=None)
        between = sampling.between_samples(plant, Regional(ONE.repeat(2), ONE, ONE.repeat(2)))
        return (abs(path) @ start).max(axis=0) / (between[:2, :3] @ start)

    assert peak([[0.5, 1], [1, 0.5]], [1, 1, 1]) == pytest.approx(1)  # at the end
    assert peak([[-5, 0], [0, -5]], [1, 1, 0]) == pytest.approx(1)  # at the start
    assert (peak([[0, 6.28], [-6.28, 0]], [1, 0, 0]) <= 1).all()  # a whole turn: in between


@pytest.mark.parametrize(
    "ends", [(1, 9), (-9, -1), (-1, 3), (0, 2), (1e-200, 1e-190), (1e200, 1e300)]
)
def test_the_halves_of_a_range_cover_it(ends):
    span = Span((ends[0], 0), (ends[1], 5), delays=1)
    below, above = span.halves(0)
    assert span.low[0] == below.low[0] <= below.high[0] == above.low[0] <= above.high[0] == ends[1]
    assert [(half.low[1], half.high[1]) for half in span.halves(1)] == [(0, 2), (3, 5)]


# 2. The loop


def crowded_law(plant, rng):
    """Every gain is in use, with two past commands, and the third input is a block of its own."""
    block = np.array([0, 0, 1])
    states, signals = np.tile(block, 2), np.tile(block, 4)

    def matrix(rows, *columns):
        columns = np.concatenate(columns)
        return rng.normal(0, 0.5, (len(rows), len(columns))) * (rows[:, None] == columns)

    linear = control.Linear(
        *(matrix(rows, states, signals) for rows in (states, block, block)),
        *(matrix(states, block), matrix(np.tile(block, 3), signals), matrix(states, block)),
    )
    residual = TimedResidual(np.array([0.2, 0.3, 0.1]), matrix(states, block), 0.9, 1, *[None] * 4)
    law = pi_law(plant, np.eye(3), np.eye(3))
    return law._replace(linear=linear, residual=residual), labels(*[block] * 3, states)


@pytest.mark.parametrize("regional", [False, True])
def test_the_linear_model_holds_every_step_of_the_real_law(regional):
    rng, limit = np.random.default_rng(0), 1e3 if regional else 1.0
    keys = {"u_min": [-limit, -np.inf, -limit], "u_max": limit, "delay": [0.1, 0, 0]}
    keys |= {"rate_limit": [10 * limit, np.inf, np.inf], "load": [0.1, 0.2, 0.3]}
    keys |= {"noise": [0.05, 0.1, 0.2], "tracked": [1, 0, 2], "A_error": None, "B_error": None}
    plant = first_order(A=-np.eye(3), B=np.eye(3), pi=None, **keys)
    law, partition = crowded_law(plant, rng)
    box = SlopeBox(*rng.uniform(0.5, 0.9, (4, 3)) + np.array([0, 0.7, 0, 0.7])[:, None])
    region = Regional(None, None, np.array([0.3, 0.5, 0.7])) if regional else Global()

    def corners(low, high):
        return np.where(rng.random((SAMPLES, *np.shape(high))) < 0.5, low, high)

    # The sampled matrix, with a drift that only a region feels, and no feedthrough.
    centre, error, between = rng.uniform(
        [[[-1]], [[0]], [[0]]], [[[1]], [[0.2]], [[0.2]]], (3, 6, 7)
    )
    members, envelope = partition.members(0), rng.uniform(1, 2, 6)
    rows, columns = matrix_part(plant, members)
    for matrix in (centre, error, between):
        matrix[3:, 3:6], matrix[:, 6] = 0, matrix[:, 6] * regional
    centre[:, [2, 5]] = error[:, [2, 5]] = 0
    own = np.ix_(rows, [*columns, 6])
    around = surroundings(plant, members, between, envelope)
    loop = close_loop(
        plant,
        law,
        box,
        region,
        members,
        Sampled(centre[own], error[own], 0 * error[own], np.array([2, 0])),
        around,
    )
    matrices = centre + corners(-error - between, error + between)

    # The first run is anywhere, or with a region at rest. The second is `gap` from it.
    first, gap = rng.normal(0, 0.5, (2, 5, SAMPLES, 3))
    first *= not regional
    gap[0, :, 2] = corners(-envelope[2], envelope[2])
    unseen = 0 * first[0], 0 * first[0], Budget(*np.zeros((2, SAMPLES, 1)))
    base, state = (control.State(np.hstack(v[1:3]), *v[3:5], *unseen) for v in (first, first + gap))
    y = (matrices[:, 3:, :3] @ gap[0, ..., None])[..., 0] + matrices[:, 3:, 6]
    y += corners(-plant.noise, plant.noise)
    r = corners(-region.reference, region.reference) if regional else 0 * y
    here = control.sense(np, law, base, first[0], 0 * r)
    there = control.sense(np, law, state, first[0] + y, r)._replace(
        budget=Budget(ONE * regional, 0)
    )
    z, held = there.proportional - here.proportional, there.integral - here.integral
    core = corners(*box.faces[:2]) * z + corners(*box.faces[2:]) * held
    push, command = corners(-np.ones(3), np.ones(3)), here.proportional + here.integral
    base, base_u = control.act(np, law, base, here, command, None)
    state, u = control.act(np, law, state, there, command + core, push)
    wanted, u = core + regional * push * law.residual.cap, u - base_u
    clipped = [np.clip(v, plant.u_min, plant.u_max) for v in (command + wanted, command)]
    move = clipped[0] - clipped[1] - gap[3] * [1, 0, 0]
    applied = np.column_stack([gap[4, :, 0], u[:, 1:]]) + corners(-plant.load, plant.load)
    applied[:, 2] = corners(-envelope[5], envelope[5])
    x = (matrices[:, :3] @ np.c_[gap[0], applied, np.ones(SAMPLES)][..., None])[..., 0]

    def lined_up(pairs, newest=None, older=None):
        lines = (
            []
            if newest is None
            else [newest[:, 0], *np.dstack([newest, older])[:, :2].swapaxes(0, 1)]
        )
        return np.column_stack([*(a[:, :2] for a in pairs), *lines]).T

    before = lined_up(gap[:3], gap[3], gap[4])
    after = lined_up([x, *np.hsplit(state.linear - base.linear, 2)], u, gap[3])
    p = lined_up([gap[0], applied, y, z, held, wanted, move, u])
    bound = loop.radius @ abs(p) + (loop.coupled + loop.disturbed)[:, None]
    known, unknown = np.split(np.vstack([loop.step, loop.signals]), [len(before)], axis=1)
    used, left = bound.any(axis=1), np.vstack([after, p]) - known @ before
    q = np.linalg.lstsq(unknown[:, used], left)[0]
    np.testing.assert_allclose(unknown[:, used] @ q, left, atol=1e-9)
    np.testing.assert_allclose((abs(q) / bound[used]).max(axis=1), 1, atol=1e-6)
    # The tube's signals are bounded one after another, in as many rounds as that takes.
    direct, bounds = abs(loop.signals[:, len(before) :]), signal_bounds(loop, np.eye(len(before)))
    least = np.linalg.norm(loop.signals[:, : len(before)], axis=1)
    least += direct @ (loop.radius @ bounds + loop.coupled + loop.disturbed)
    np.testing.assert_allclose(bounds, least, rtol=2e-6)
    assert (bounds >= least).all()


# 3. The inequality


def scalar(total, spare):
    """x+ = x / 2 + q, |q| <= |x| / 5 + b, and its best cell: x = 3 grows by `total` at worst."""
    coupled, disturbed = 3 * 0.1 * ONE, 3 * (total - 0.8) * ONE
    loop = Loop(
        np.array([[0.5, 1]]), np.array([[1, 0]]), ONE[None] / 5, coupled, disturbed, ONE, {}
    )
    return loop, Cell(ONE[None] / 3, total * 0.7 + spare, total * ONE / 3, 3 * ONE)


def test_the_inequality_accepts_all_that_is_true_of_one_state_and_no_more():
    assert require_dissipation(*scalar(1 - 1e-9, 1e-10)) == pytest.approx(0.8)
    for total, spare, words in (
        (1 + 1e-9, 1e-10, "tube"),
        (0.9, -1e-10, "contraction"),
        # True, but by less than the margin for rounding:
        (0.9, 1e-14, "contraction"),
        (0.9, 1 - 0.9**2 - 1e-14, "tube"),
        (0.8, 1 - 0.8**2 - 1e-14, "rate"),
    ):
        with pytest.raises(steadyhand.NotCertified, match=words):
            require_dissipation(*scalar(total, spare))


@pytest.mark.parametrize(("angle", "gain"), [(2.0**-43, 0.0), (2.0**-23, 0.5)])
def test_a_true_inequality_that_rounding_could_have_faked_is_refused(angle, gain):
    def check(angle):
        metric, none = np.array([[1, 1], [0, angle]]), np.zeros(0)
        step = np.linalg.inv(metric) @ [[0, 0], [gain, 0]] @ metric
        loop = Loop(step, np.zeros((0, 2)), np.zeros((0, 0)), none, none, none, {})
        return require_dissipation(loop, Cell(metric, 0.9, none, none))

    assert check(0.5) == 0.9
    with pytest.raises(steadyhand.NotCertified, match="contraction"):
        check(angle)


# 6. Regions


@pytest.mark.parametrize("row", [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, -1, 1]])
def test_the_farthest_allowed_start_is_on_the_edge_of_the_ellipsoid(row):
    """The ellipsoid is a slab across the state, the integrator, the filter, or all three."""
    plant = first_order(C=1.5, C_error=0.2, noise=0.03)
    law, box = pi_law(plant, [[3.0]], [[5.0]]), SlopeBox(*np.array([[0.6, 1.5, 0.8, 1.1]]).T)
    s, lag, y, r, _ = np.eye(5)[:, None]
    reset = np.vstack([0 * s, 0.7 * y, 2 * r])[:, 2:]
    bias = np.array([[4.0], [0]])
    law = law._replace(
        linear=control.Linear(np.vstack([r - y, y - lag]), r - y, s / 4, bias, reset, bias)
    )
    metric = np.vstack([row, np.zeros((2, 3))]) / 2
    blocks = (Block((LEAF,), (Cell(metric, 0.5, ONE, ONE),)),)
    proof = Proof(
        box, whole_partition(plant, law), Regional(ANYWHERE, ANYWHERE, ONE), ONE.repeat(2), blocks
    )
    (cell,) = checker.closed_loops(plant, law, proof)
    half = cell.loop.disturbed / 2  # as if that much of the noise came from another block
    cell = cell._replace(loop=cell.loop._replace(coupled=half, disturbed=half))
    start, distances = 5 * checker.start_share(plant, law, box, cell, 5 * ONE), []
    for c, noise, p, i in itertools.product(
        (1.3, 1.7), (-0.03, 0.03), box.faces[:2], box.faces[2:]
    ):
        core = control.Core(p[None, None], i[None, None], np.zeros((1, 1, 1)))
        state = control.start(np, law._replace(core=core), c * start * ONE + noise, 0 * ONE)
        distances.append(np.linalg.norm(metric @ [start, *state.linear]))
    assert max(distances) == pytest.approx(1)


def test_each_bound_of_a_region_is_held_against_its_own_signal():
    plant = first_order(u_min=-8, u_max=20, rate_limit=100)
    law = pi_law(plant, [[3.0]], [[5.0]])
    tube = checker.Tube(x=2 * ONE, y=ONE, applied=3 * ONE, wanted=5 * ONE, move=7 * ONE, u=ONE)
    region, between = Regional(10 * ONE, 4 * ONE, ONE), np.array([[1.5, 0.5, 0.25]])
    used = checker.scope_use(plant, law, region, tube, between)
    expected = [(1.5 * 2 + 0.5 * 3 + 0.25) / 10, 3 / 4, 5 / 8, 7 / law.rate_limit.knee[0]]
    assert np.concatenate(list(used.values())) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ki", "free"),
    [
        ([[1, 1], [0, 1]], [True, True]),
        ([[0, 1], [0, 0]], [False, True]),
        ([[1, 1], [0, 0]], [False] * 2),
    ],
)
def test_no_offset_is_claimed_only_of_errors_that_the_integrators_tell_apart(ki, free):
    plant = first_order(A=-np.eye(2), B=np.eye(2), A_error=None, B_error=None, pi=None)
    law = pi_law(plant, np.eye(2), np.array(ki, float))
    proof = Proof(None, whole_partition(plant, law), None, None, (None,))
    assert checker.offset_free(plant, law, proof).tolist() == free


def test_a_leaky_integrator_is_not_said_to_leave_no_offset():
    plant = first_order()
    law = pi_law(plant, [[3.0]], [[5.0]])
    for change in ([-1e-9, 0, 0, 0], [0, 0, 1e-9, 0], [0, 0, 0, 1e-9]):
        leaky = law._replace(linear=law.linear._replace(dynamics=law.linear.dynamics + change))
        proof = Proof(None, whole_partition(plant, law), None, None, (None,))
        assert checker.offset_free(plant, leaky, proof).tolist() == [False]


def test_a_deep_chain_of_signals_is_bounded_to_its_end():
    """Each of twelve signals is up to twice the one before."""
    signals, none = np.eye(12), np.zeros(11)
    loop = Loop(np.zeros((1, 12)), signals, 2 * np.eye(11, 12), none, none, none, {})
    assert signal_bounds(loop, np.eye(1)) == pytest.approx(2.0 ** np.arange(12), rel=2e-6)
