"""The certificate through contact: the theorem itself, its model, each condition, and MuJoCo."""

import math
from itertools import product

import arm_attack
import mujoco
import numpy as np
import pytest
from msgspec.structs import astuple, replace
from scipy.optimize import brentq
from scipy.stats import ortho_group

from steadyhand.arm.admittance import checker, law, plant, search
from steadyhand.arm.admittance.certificate import ContactCertificate
from steadyhand.arm.admittance.plant import Envelope, cases
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.controller import law as control
from steadyhand.controller.build import pi_core
from steadyhand.errors import NotCertified

GAINS = law.Admittance(0.002, 1.9, 0.003, 5.7, 320.0, 2.8, 0.7, 0.23, 0.015)
ENVELOPE = Envelope((0.002,), 2e5, 0.004, 0.0, 0.3, (0.8, 28.0))
SPRING, MUJOCO = cases(GAINS, ENVELOPE)[2::3]


@pytest.fixture(scope="module")
def proof():
    return search.prove(GAINS, ENVELOPE)


@pytest.fixture(scope="module")
def corner():
    return arm_attack.corner()


@pytest.mark.parametrize("seed", range(3))
def test_the_energy_falls_at_every_step_of_six_coupled_axes_that_bounce(proof, seed):
    """Through the law's own functions, with a network on the box's faces and five walls."""
    random, given, h, k = np.random.default_rng(seed), proof.cases[2], GAINS.period, 2e5
    beta, time = given.multipliers.smoothing, given.damping_times[0]
    knots, modes = random.choice(len(given.responses), 6), ortho_group.rvs(6, random_state=seed)
    mobility = modes * given.responses[knots] @ modes.T
    normals, depths = random.normal(size=(5, 6)), random.uniform(-2e-5, 4e-5, 5)
    normals *= k**0.5 / np.linalg.norm(normals, 2)
    depths *= np.linalg.norm(normals, axis=1)
    pieces = arm_attack.extreme_core(random, 0.3)

    def core(z, s):
        return control.core(pieces, z[..., None], s[..., None])[..., 0]

    def walls(q):
        inside = np.maximum(normals @ q + depths, 0)
        return inside @ inside / 2, inside @ normals, tuple(inside > 0)

    def integral_at_rest(w):
        return GAINS.damping * w * GAINS.integral / GAINS.leak

    def unbalanced(w, push):
        return core(np.array(GAINS.damping * w), np.array(integral_at_rest(w))) - push

    stored, held, _ = walls(np.zeros(6))  # the subgoal is chosen so that the rest is at 0
    rest = np.array([brentq(unbalanced, -1, 1, (push,), 1e-16) for push in held])
    subgoal = (rest + GAINS.compliance * held) / GAINS.approach
    x, v, w, s, line = np.zeros(6), random.normal(0, 0.05, 6), 0 * rest, 0 * rest, [0 * rest] * 3
    mean, mean_energy, energies, touching = np.zeros(6), 0.0, [], []
    for _ in range(250):
        state = [x, v, w - rest, x + time * v - mean, s - integral_at_rest(rest)]
        state = (np.array([*state, *(force + held for force in line)]) @ modes).T
        quadratic = np.einsum("mi,mij,mj", state, given.metrics[knots, 0], state)
        energies.append(quadratic + mean_energy / (1 - beta))
        w = law.next_reference(GAINS, w, law.driving_velocity(GAINS, subgoal - x, line[-1]))
        z, after = law.pi_terms(GAINS, v - w, s)
        push, gradient = core(z, s), np.zeros(6)
        for _ in range(40):  # the force depends on the step's own acceleration
            change = h * mobility @ (push - gradient)
            energy, gradient, active = walls(q := x + time * (v + change / 2))
        g = gradient - held
        mean = beta * mean + (1 - beta) * (q - g / k)
        mean_energy = beta * mean_energy + (1 - beta) * (energy - stored - held @ q - g @ g / 2 / k)
        x, v, s, line = x + h * (v + change), v + change, after, [-gradient, *line[:-1]]
        touching.append(active)
    assert len(set(touching)) > 3
    ratios = np.divide(energies[1:], energies[:-1])
    assert ratios.min() > 0 and ratios.max() <= math.exp(-2 * proof.decay * h)


@pytest.mark.parametrize("lag", [None, 0.01])
def test_the_model_delays_a_force_and_a_command_by_exactly_their_periods(lag):
    envelope = replace(ENVELOPE, command_delay=0.004, velocity_lag=lag)
    found = cases(GAINS, envelope)
    assert [case.force_steps for case in found] == [1, 2, 3] * (1 if lag else 2)
    assert found[0].responses == pytest.approx((0.18126925, 1) if lag else (1 / 28, 1 / 0.8))
    for case in found:
        after = case.step(0.0, 0.0, 0.0).after  # an arm that does not move, so as to time the rest
        state = after[:, -plant.INPUTS]
        moves = case.step(0.5, 0.0, 0.0).after[1, : len(state)]
        for _ in range(case.force_steps + 1):
            assert moves @ state == 0
            state = after[:, : len(state)] @ state
        assert moves @ state != 0


def test_the_model_follows_the_arm_in_mujoco_in_free_space(corner):
    batch, memory = ArmBatch(corner, 1, moments=True), law.blank(1)
    batch.reset(0, corner.home, np.random.default_rng(0))
    memory.subgoal[:] = np.hstack([batch.tip, batch.tip_rotation])
    way = np.array([-0.004, 0.003, 0.005, 0, 0, 0])
    target, lengths = memory.subgoal + np.append(way, np.zeros(6)), np.repeat([1, GAINS.lever], 3)
    responses, modes = np.linalg.eigh(corner.mobilities * np.outer(lengths, lengths))
    steps = np.array([SPRING.step(m, 0, 0).after[:, : -plant.INPUTS] for m in responses])
    state = np.outer(-way @ modes, np.eye(steps.shape[1])[0])
    for _ in range(40):
        batch.step_admittance(GAINS, pi_core(1), memory, target, np.zeros((1, 6)))
        state = (np.linalg.matrix_power(steps, 10) @ state[..., None])[..., 0]
        np.testing.assert_allclose(batch.tip[0] - target[0, :3], modes[:3] @ state[:, 0], atol=1e-5)


def test_the_law_that_is_proved_for_mujoco_is_its_default_contact():
    """A ball that lands: the force is one constant times x + T v + S a, at every step."""
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><geom type="plane" size="1 1 1" condim="1"/><body pos="0 0 .01">'
        '<joint type="slide"/><geom size=".01" condim="1"/></body></worldbody></mujoco>'
    )
    model.opt.gravity[2], data, ratios = -0.3, mujoco.MjData(model), []
    data.qpos, data.qvel = -1e-9, -0.002
    for _ in range(50):
        x, v = data.qpos[0], data.qvel[0]
        mujoco.mj_step(model, data)
        change, (time, _) = data.qvel[0] - v, MUJOCO.contact.damping_times
        point = x + time * (v + change / 2) + MUJOCO.contact.inertia_time * change / 0.002
        ratios.append(-data.qfrc_constraint[0] / point)
    assert min(ratios) > 0 and np.ptp(ratios) < 0.01 * min(ratios)


def _case(proof, **changes):
    first = proof.cases[0]
    if changes.keys() <= {"memory", "smoothing", "slopes"}:
        changes = {"multipliers": replace(first.multipliers, **changes)}
    return {"proof": replace(proof, cases=(replace(first, **changes), *proof.cases[1:]))}


def _cut(proof, responses=slice(None), times=slice(None)):
    _, knots, damping, metrics = astuple(proof.cases[0])
    cut = metrics[responses][:, times]
    return _case(proof, responses=knots[responses], damping_times=damping[times], metrics=cut)


def _core(**changes):
    return {"core": pi_core(1)._replace(**{k: np.full((1, 1, 1), v) for k, v in changes.items()})}


def _envelope(**changes):
    return {"envelope": replace(ENVELOPE, **changes)}


BREAKS = [
    ("decay", lambda p: {"proof": replace(p, decay=0.0)}),
    ("slopes", lambda p: _core(proportional=1.31)),
    ("slopes", lambda p: _core(integral=0.69)),
    ("rest", lambda p: _core(offset=1e-9)),
    ("cases", lambda p: _envelope(force_delay=0.0041)),
    ("cases", lambda p: _envelope(periods=(0.002, 0.001))),
    ("one is negative", lambda p: _case(p, memory=-1e-9)),
    ("one is negative", lambda p: _case(p, smoothing=-1e-9)),
    ("one is negative", lambda p: _case(p, slopes=(1.0, -1e-9))),
    ("the past", lambda p: _case(p, memory=0.9985, smoothing=0.0)),
    ("the past", lambda p: _case(p, memory=0.99, smoothing=0.9)),
    ("the past", lambda p: _case(p, memory=2.0, smoothing=1.5)),
    ("range", lambda p: _cut(p, responses=slice(1, None))),
    ("range", lambda p: _cut(p, responses=slice(-1))),
    ("range", lambda p: _cut(p, times=[0, 0])),
    ("range", lambda p: _cut(p, times=[-1, -1])),
    ("wrong size", lambda p: _case(p, metrics=p.cases[1].metrics)),
    ("not positive", lambda p: _case(p, metrics=-p.cases[0].metrics)),
    ("not positive", lambda p: _case(p, metrics=np.nan * p.cases[0].metrics)),
    ("decrease", lambda p: _cut(p, responses=[0, -1])),  # each knot alone is sound
    ("decrease", lambda p: _envelope(stiffness=1e6)),
    ("decrease", lambda p: _envelope(slope_share=0.45)),
    ("decrease", lambda p: {"gains": GAINS._replace(cutoff=12.0)}),
]


@pytest.mark.parametrize(("condition", "change"), BREAKS)
def test_each_condition_refuses_what_only_it_can(proof, condition, change):
    given = {"gains": GAINS, "core": pi_core(1), "envelope": ENVELOPE, "proof": proof}
    checker.verify(**given)
    with pytest.raises(NotCertified, match=condition):
        checker.verify(**given | change(proof))


def test_a_metric_for_one_rate_does_not_pass_for_a_faster(proof):
    rates = np.exp(-0.004 * proof.decay * np.array([1, 4]))
    sound = [checker.sound_cells(MUJOCO, 0.3, rate, proof.cases[5]).all() for rate in rates]
    assert sound == [True, False]


def test_sound_knots_do_not_pass_for_the_dampers_between_them(proof, monkeypatch):
    monkeypatch.setattr(search, "SLACK", 0.01)
    given, rate = proof.cases[2], math.exp(-0.004 * proof.decay)

    def sound(*times):
        steps = [SPRING.step(0.04, time, given.multipliers.smoothing) for time in times]
        row = [search._metric(SPRING, step, 0.3, rate, given.multipliers) for step in steps]
        grid = np.full(2, 0.04), np.array(times), np.array([row, row])
        return checker.sound_cells(SPRING, 0.3, rate, checker.CaseProof(given.multipliers, *grid))

    assert sound(0.001, 0.001) and sound(0.02, 0.02) and not sound(0.001, 0.02)


def test_a_single_knot_is_no_cell(proof):
    given = proof.cases[5]
    lone = replace(given, damping_times=given.damping_times[:1], metrics=given.metrics[:, :1])
    with pytest.raises(NotCertified, match="range"):
        checker.verify_case(MUJOCO, 0.3, proof.decay, lone)


def test_only_the_symmetric_part_of_a_metric_counts(proof):
    metrics = proof.cases[0].metrics
    skewed = metrics + 5 * (np.tril(metrics) - np.triu(metrics))
    checker.verify(GAINS, pi_core(1), ENVELOPE, **_case(proof, metrics=skewed))


def test_a_step_is_affine_in_each_parameter_as_the_cells_assume():
    for case in (SPRING, MUJOCO, cases(GAINS, replace(ENVELOPE, velocity_lag=0.01))[0]):
        corners = [case.step(m, t, 0.4) for m, t in product((0.1, 0.9), (0.0, 0.04))]
        for middle, *ends in zip(case.step(0.5, 0.02, 0.4), *corners, strict=True):
            np.testing.assert_allclose(middle, np.mean(ends, axis=0), atol=1e-12)


def test_a_matrix_that_rounding_could_have_made_negative_is_not():
    sizes = np.ones((2, 2))
    assert checker._is_negative(-np.diag([1, 1e-9]), sizes)
    assert not checker._is_negative(-np.diag([1, 1e-13]), sizes)


def test_the_arm_comes_to_rest_in_mujoco_and_the_negative_control_chatters(corner):
    random = np.random.default_rng(0)
    core = arm_attack.extreme_core(random, 0.3)
    bound = ContactCertificate(name="", gains=GAINS, envelope=ENVELOPE, decay=1).resting_force[0]
    proved = arm_attack.press(corner, GAINS, core, 4, 10, random)
    assert proved.ripple.max() < 0.01 and proved.speed.max() < 1e-5
    assert proved.changes.max() > 1
    assert 0.6 * bound < proved.resting.max() <= bound
    hasty = arm_attack.hasty(GAINS)
    assert arm_attack.press(corner, hasty, core, 2, 4, random).ripple.min() > 3
    with pytest.raises(NotCertified):
        search.prove(hasty, ENVELOPE)
