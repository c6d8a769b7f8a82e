"""Delays between samples, jitter, unmodelled dynamics, E and the impulse response's tube.

Each bound is held against a case that reaches it, so that a dropped term shows.
"""

import itertools

import numpy as np
import pytest
from attack import Attack, broken
from scipy.integrate import quad_vec
from scipy.linalg import expm
from small_loops import first_order

import steadyhand
from steadyhand.certificate import sampling
from steadyhand.certificate.cells import Span, whole_span
from steadyhand.certificate.checker import (
    CheckedCell,
    Tube,
    closed_loops,
    scope_use,
    start_share,
    verify,
)
from steadyhand.certificate.impulse import peak_bounds
from steadyhand.certificate.loop import Loop, Surroundings, close_loop
from steadyhand.certificate.proof import Cell, Members, SlopeBox
from steadyhand.certificate.scope import Global, Regional
from steadyhand.certificate.transition import transition
from steadyhand.controller import law as control
from steadyhand.design.design import design
from steadyhand.design.synthesis.given import own_law
from steadyhand.simulation.task import Task

EXACT = {"A_error": None, "B_error": None}
RINGING = {"A": [[-0.3, 4], [-4, -0.3]], "B": [0, 1], "C": [1, 0], "dt": 1.0} | EXACT


def proportional(kp, **keys):
    return first_order(**EXACT | {"pi": {"kp": kp, "ki": 0}} | keys)


def proved(plant):
    found = design(Task(plant), grow=False)
    return plant, found.law, found.proof, verify(plant, found.law, found.proof)


def is_proved(plant):
    try:
        return bool(proved(plant))
    except steadyhand.NotCertified:
        return False


def until(matrix, share):
    """The state after a period, from an input of 1 that lasts for this share of it."""
    a, b = matrix[:, :-1], matrix[:, -1]
    return quad_vec(lambda t: expm(a * (1 - t)) @ b, 0, share, epsabs=1e-13)[0]


def late(plant):
    members = Members(*map(np.arange, plant.model.shape), np.arange(0))
    return sampling.enclose(plant, members, whole_span(plant, members), Global())


# The delay


@pytest.mark.parametrize(
    "keys, least_used",
    [
        ({"delay_min": 0.3, "delay_max": 0.31}, 0.7),  # the slope decides
        ({"delay_max": 1, "A": -0.4, "B": 1, "C": 1}, 0.35),  # both ends are zero
        ({"delay_min": 0.2, "delay_max": 0.9}, 0.35),
        ({"delay_max": 0.5, "A": 2, "B": 1, "C": 1}, 0.35),  # what follows magnifies it
        ({"delay_min": 0.25, "delay_max": 0.4, "A": 5, "B": 1, "C": 1}, 0.35),
        ({"delay": 0.6, "A": -30, "B": 30, "C": 1, "B_error": 6}, 0.95),  # the gain decides
        ({"delay": 0.4, "A": 5, "B": 1, "C": 1, "A_error": 0.5}, 0.2),
    ],
)
def test_the_remainder_of_a_delay_holds_exact_integration(keys, least_used):
    plant = first_order(**RINGING | keys)
    (one,), n = late(plant).late, plant.model.states
    corners = np.array([*itertools.product(*[(q.low, q.high) for q in plant.factors])])
    middle = (one.least + one.most) / 2
    used = [
        abs(until(matrix, f) - f * until(matrix, 1) - one.centre - one.slope * (f - middle))
        / one.radius
        for matrix in plant.model.matrices(corners)[:, :n]
        for f in np.linspace(one.least, one.most, 9)
    ]
    assert least_used < np.max(used) <= 1


@pytest.mark.parametrize("least, most", [(1.3, 1.32), (1.99, 2.02)])
def test_the_loop_explains_an_exact_step_at_each_delay_of_its_cell(least, most):
    """The first range has one late command, and the second has two."""
    plant = proportional(1, A=-3, B=3, dt=1.0, delay_min=least, delay_max=most)
    members, box = Members(*map(np.arange, (1, 1, 1, 0))), SlopeBox.around_pi(1, 0)
    alone, matrix, used = Surroundings.none(plant, members), plant.model.nominal[:1], []
    loop = close_loop(plant, own_law(plant), box, Global(), members, late(plant), alone)
    size, applied = len(loop.step), loop.signals[loop.names["applied"]][0]
    for delay, age in itertools.product(np.linspace(least, most, 4), range(1, size)):
        point, sent = np.eye(len(applied))[age], np.arange(4) == age
        whole, part = int(delay), delay % 1
        newer, older = sent[whole : whole + 2]
        point[size:][loop.terms["delay"]] = newer * (1 - part) + older * part - applied @ point
        exact = newer * until(matrix, 1) + (1.0 * older - newer) * until(matrix, part)
        allowed = loop.radius @ abs(loop.signals @ point) + 1e-12
        assert (abs(point[size:]) <= allowed).all()
        used.append(abs(exact - loop.step[0] @ point) / allowed[0])
    assert 0.1 < np.max(used) <= 1


def test_a_known_delay_between_samples_costs_nothing():
    plant = first_order(**RINGING, delay=2.25)
    sampled, matrix = late(plant), plant.model.nominal[:2]
    (one,) = sampled.late
    assert (sampled.delay, one.age, one.least, one.most) == (2, 2, 0.25, 0.25)
    assert one.centre == pytest.approx(until(matrix, 0.25) - until(matrix, 1) / 4, abs=1e-12)
    assert one.radius.max() < 1e-12


@pytest.mark.parametrize("rate, error, halvings", [(0, 0.1, 0), (0, 1, 4), (0.05, 0, 0), (3, 0, 4)])
def test_switching_holds_for_a_gain_that_changes_with_the_switch(rate, error, halvings):
    centre, radius = np.array([[rate, 0.05], [0, 0]]), np.array([[0, 0.05 * error], [0, 0]])
    bound, worst = transition(centre, [radius], halvings).switching[0, 1], 0.0
    for g, sign in itertools.product(np.linspace(0, 1, 9), (-1, 1)):
        before, after = (centre + sign * radius)[:1], (centre - sign * radius)[:1]
        whole = until(before, g) + until(after, 1) - until(after, g)
        worst = max(worst, abs(until(before, g) - g * whole)[0])
    assert bound / 12 < worst <= bound


def test_jitter_widens_each_cell_by_itself_but_not_below_zero():
    plant = first_order(dt=1.0, delay_min=0.25, delay_max=2.5, jitter=0.75)
    shares = [(one.age, one.least, one.most) for one in late(plant).late]
    assert shares == [(0, 0, 1), (1, 0, 1), (2, 0, 1), (3, 0, 0.25)]


def test_a_region_allows_for_each_command_in_full_and_not_only_their_mean():
    plant, one = first_order(delay=0.025, load=0.5), np.ones(1)
    tube = Tube(0 * one, one, one, one, one, 3 * one)
    used = scope_use(plant, own_law(plant), Regional(one, 7 * one, one), tube, np.eye(1, 3))
    assert max(used.values()) == 0.5


@pytest.mark.parametrize("factor", [0, 1])
def test_the_halves_of_a_range_of_delay_leave_no_gap(factor):
    whole = Span((0.2, 0.0), (0.9, 3.0), 2, whole=False)
    below, above = whole.halves(factor)
    assert (below.low, above.high) == (whole.low, whole.high)
    assert whole.low[factor] < below.high[factor] == above.low[factor] < whole.high[factor]


def test_a_delay_that_is_unstable_only_between_two_samples_is_refused():
    """The mode rings at the sampling frequency, where a delay of whole periods cannot stir it."""
    w = 2 * np.pi
    keys = {"A": [[-0.02, w], [-w, -0.02]], "B": [0, w], "C": [1, 0], "dt": 1.0}
    assert is_proved(proportional(0.6, **keys)) and is_proved(proportional(0.6, **keys, delay=1))
    assert not is_proved(proportional(0.6, **keys, delay_max=1))


@pytest.mark.parametrize(
    "keys",
    [
        {"delay": 0.03},
        {"delay_min": 0.01, "delay_max": 0.09},
        {"delay": 0.02, "jitter": 0.02},
        {"A": -100, "B": 5, "delay": 0.04, "jitter": 0.01},
        {"A": 0.9, "B": 0.05, "discrete": True, "delay": 0.05, "jitter": 0.05},
    ],
)
def test_the_attack_comes_close_to_the_rate_with_a_delay(keys):
    findings = Attack(*proved(proportional(8, **keys))).findings(steps=20)
    assert not broken(findings) and findings["rate"] > 0.85


def test_a_nonlinear_plant_with_jitter_survives_the_attack():
    def rates(x, u, given):
        return given["k"] * x**3 - x + u

    keys = {"x_point": [0], "u_point": [0], "state_min": -0.5, "state_max": 0.5, "dt": 0.05}
    keys |= {"reference_min": -0.1, "reference_max": 0.1, "delay": 0.03, "jitter": 0.01}
    keys |= {"parameters": {"k": (0.5, 1)}, "pi": {"kp": 8, "ki": 0}}
    findings = Attack(*proved(steadyhand.nonlinear_plant(rates, **keys))).findings(steps=10)
    assert not broken(findings) and findings["rate"] > 0.9


# Unmodelled dynamics


def error_peak(plant, kp):
    """Of |W T| on the unit circle: above 1, some error within the weight destabilises the loop."""
    z, matrix, given = (
        np.exp(1j * np.linspace(0, 3.141, 500)),
        plant.model.nominal[:1],
        plant.unmodelled,
    )
    whole, part = divmod(plant.delay_max[0], 1)
    older, both = (until(matrix * plant.dt, share) for share in (part, 1))
    loop = kp * (both - older + older / z) / (z - np.exp(matrix[0, 0] * plant.dt)) / z**whole
    s = 2 / plant.dt * (z - 1) / (z + 1)
    a = given.frequency * np.sqrt((given.high**2 - 1) / (1 - given.low**2))
    return abs((given.high * s + given.low * a) / (s + a) * loop / (1 + loop)).max()


@pytest.mark.parametrize(
    "keys, safe, unsafe",
    [
        ({"unmodelled_frequency": 8}, 9.5, 10.1),
        ({"unmodelled_frequency": 8, "unmodelled_low": 0.6, "delay": 0.05}, 6.4, 6.7),
        # The mean input over a period is zero at the Nyquist frequency, but its effect is not.
        ({"A": -200, "B": 200, "delay": 0.025, "unmodelled_frequency": 40, "unmodelled_high": 3},
         0.2, 0.27),
    ],
)  # fmt: skip
def test_unmodelled_dynamics_are_proved_up_to_the_small_gain_limit(keys, safe, unsafe):
    assert 0.7 < error_peak(proportional(safe, **keys), safe) < 1
    assert 1 < error_peak(proportional(unsafe, **keys), unsafe) < 1.2
    assert not broken(Attack(*proved(proportional(safe, **keys))).findings(steps=20))
    assert not is_proved(proportional(unsafe, **keys))


@pytest.mark.parametrize("delay, worst, gain", [(0.025, 0.77, 1 + 2), (0.005, 0.2, 2)])
def test_the_error_acts_on_every_remainder_of_a_jittering_delay(delay, worst, gain):
    """In the second case the remainder itself is all in its centre and slope."""
    keys = {"A": -200, "B": 200, "delay": delay, "jitter": delay, "unmodelled_frequency": 40}
    plant, law, proof, _ = proved(proportional(0.05, **keys))
    loop, matrix = closed_loops(plant, law, proof)[0].loop, plant.model.nominal[:1] * plant.dt
    remainder = abs(until(matrix, worst) - worst * until(matrix, 1))
    assert loop.radius[0, loop.names["changes"]] >= gain * remainder


def test_with_unmodelled_dynamics_the_tube_does_not_rest_on_the_impulse_response():
    """That bound needs the error to be small at each instant, and one with memory is not."""
    keys = {"unmodelled_frequency": 60, "u_min": -2, "u_max": 2}
    plant, law, proof, claims = proved(first_order(**EXACT | keys))
    members, _, cell, sampled = closed_loops(plant, law, proof)[0]
    alone = Surroundings.none(plant, members)
    loop = close_loop(plant, law, proof.box, Global(), members, sampled, alone, saturating=False)
    assert claims.unsaturated_tube != peak_bounds(loop, cell.metric)[loop.names["y"]]


@pytest.mark.parametrize("frequency", [0.1, 2.0, 50.0])
def test_the_sampled_weight_is_nowhere_below_the_stated_one(frequency):
    keys = {"unmodelled_frequency": frequency, "unmodelled_low": 0.2, "unmodelled_high": 3}
    rate, low, high = first_order(dt=0.05, **keys).unmodelled.weight(0.05)
    w = np.append(frequency, np.linspace(0, np.pi / 0.05, 200))
    sampled = abs(high + (low - high) * rate / (np.exp(0.05j * w) - 1 + rate))
    corner = frequency * np.sqrt(8 / 0.96)
    stated = abs((3j * w + 0.2 * corner) / (1j * w + corner))
    assert stated[0] == pytest.approx(1) and (sampled >= stated * (1 - 1e-12)).all()
    assert sampled[[1, -1]] == pytest.approx([0.2, 3])


# Disturbances, and the tube


@pytest.mark.parametrize("entry, worst", [(2, 2), ("g", 3)])
def test_a_disturbance_fills_its_tube(entry, worst):
    named = {"parameters": {"g": [1, 3]}} if entry == "g" else {}
    plant = proportional(4, E=[[entry]], disturbance=0.5, load=0, noise=0, **named)
    assert 1 <= proved(plant)[3].measurement_tube / (0.5 * worst / (1 + 4)) < 1.001


def test_a_measured_disturbance_reaches_the_command():
    plant = first_order(**EXACT, E=[[1]], disturbance=1, measured=True, load=0, pi=None)
    findings = Attack(*(found := proved(plant))).findings(steps=40)
    assert found[3].measurement_tube < 0.1 and found[3].command_tube > 1
    assert not broken(findings) and findings["command's tube"] > 0.9


@pytest.mark.parametrize("pole", [0.0, 0.9, -0.9, 0.999])
@pytest.mark.parametrize("doubt", [0.0, 0.5])
def test_the_impulse_response_bounds_a_lag_with_nothing_to_spare(pole, doubt):
    """x+ = pole x + q1, y = x + q2, where |q1| <= 2 + a share of |x|, and |q2| <= 0.5."""
    margin, pushes = 1 - abs(pole), np.array([2.0, 0.5])
    step, signals = np.array([[pole, 1, 0]]), np.array([[1.0, 0, 0], [1, 0, 1]])
    radius = np.array([[doubt * margin, 0], [0, 0]])
    loop = Loop(step, signals, radius, 0 * pushes, pushes, pushes, {})
    reached = 2 / (margin * (1 - doubt)) + np.array([0, 0.5])
    share = peak_bounds(loop, np.array([[7.0]])) / reached
    assert (share >= 1).all() and (share < 1.001).all()
    assert np.isinf(peak_bounds(loop._replace(radius=0 * radius + 1.01 * margin), np.eye(1))).all()


def test_the_unsaturated_tube_is_reached():
    findings = Attack(*proved(first_order(**EXACT, u_min=-2, u_max=2))).findings(steps=50)
    assert not broken(findings) and findings["unsaturated tube"] > 0.98


def test_the_overshoot_constant_is_in_the_radii_that_are_claimed():
    """Little disturbs the first state, so its impulse response has other proportions than V."""
    keys = {"A": [[-1, 0], [5, -2]], "B": [0, 1], "C": [0, 1], "E": [[1e-3], [0]]}
    _, _, proof, claims = proved(first_order(**EXACT | keys, disturbance=1))
    metric, radii = proof.blocks[0].cells[0].metric, claims.state_tube
    start = max(np.linalg.norm(metric[:, :2] @ (radii * [1, sign])) for sign in (-1, 1))
    reach = np.linalg.norm(np.linalg.inv(metric)[:2], axis=1) / radii
    assert claims.overshoot >= start * reach.max()


# Angles


def test_the_law_must_unwrap_as_the_statement_says():
    plant, law, proof, _ = proved(first_order(wrap=2.0))
    for wrong in ({"centre": law.wrap.centre + 1}, {"reference": law.wrap.reference / 2}):
        with pytest.raises(steadyhand.NotCertified, match="angles"):
            verify(plant, law._replace(wrap=law.wrap._replace(**wrong)), proof)


# Resets


@pytest.mark.parametrize("together", [False, True])
def test_the_allowed_starts_take_in_the_error_of_a_sensors_gain(together):
    """The derivative's filter starts at the first reading, and this metric sees little else."""
    pid = {"kp": 1, "ki": 0, "kd": 1, "filter_time": 0.1}
    plant = first_order(**EXACT, C="g", parameters={"g": (0.5, 1.5)}, noise=0, pi=None, pid=pid)
    law, box, one = own_law(plant), SlopeBox.around_pi(1, 0), np.ones(1)
    members = Members(*map(np.arange, (1, 1, 1, 1)))
    sampled = sampling.enclose(plant, members, whole_span(plant, members), Global(), together)
    alone, metric = Surroundings.none(plant, members), np.diag([1e-6, 1])
    loop = close_loop(plant, law, box, Global(), members, sampled, alone)
    checked = CheckedCell(members, loop, Cell(metric, 0.5, one, one), sampled)
    x = start_share(plant, law, box, checked, one)
    reached = metric @ np.append(x, control.start(np, law, 1.5 * x * one, 0 * one).linear)
    assert 0.999 < np.linalg.norm(reached) <= 1


def test_a_reset_whose_terms_cancel_is_not_refused():
    lead = {"A": [[0, 0], [1, -5]], "B": [1, 5], "C": [[9, -3]], "D": [[9]]}
    claims = proved(first_order(A=1, u_min=-40, u_max=40, pi=None, controller=lead))[3]
    assert claims.region is not None
