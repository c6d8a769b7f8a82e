import dataclasses

import mujoco
import numpy as np
import pytest

from steadyhand.arm.robot.kernels import FORCE, PENETRATION
from steadyhand.arm.robot.model import PANDA, load_arm
from steadyhand.arm.robot.settings import COMPLIANCE, DEADBAND, Conditions
from steadyhand.errors import InputError

PI = np.pi
NONE = np.zeros((1, 3))
FLOOR = '<geom type="box" pos=".6 0 .108" size=".05 .05 .05" condim="1"/>'


@pytest.mark.parametrize(
    ("q", "flange", "gravity"),
    [
        (
            [0, 0, 0, -PI / 2, 0, PI / 2, -PI / 4],
            [0.5545, 0, 0.6245],
            [0, -25.2219, 0, 18.5302, 0.7412, 1.6503, 0],
        ),
        (
            [0.3, -0.5, 0.7, -1.9, -0.4, 2.1, 1.0],
            [0.191126, 0.436153, 0.715250],
            [0, -2.9039, -8.3942, 17.4100, 0.7355, 1.3365, 0.0231],
        ),
    ],
)
def test_the_bare_arm_has_the_published_kinematics_and_weight(q, flange, gravity):
    spec = mujoco.MjSpec.from_file(str(PANDA))
    spec.delete(spec.body("peg"))
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos = q
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(data.site("flange").xpos, flange, atol=1e-6)
    np.testing.assert_allclose(data.qfrc_bias, gravity, atol=1e-4)


def test_the_torque_limits_are_the_pandas(maze):
    assert maze.arm.gains.torque_limit == (87, 87, 87, 87, 12, 12, 12)


@pytest.mark.parametrize("which", ["panda", "six-axis"])
def test_a_reading_is_of_the_present_state(which, maze, six_axis, started):
    arm = maze.arm if which == "panda" else load_arm(six_axis, "nose")
    batch, model, dofs = started(arm, np.array([0.55, -0.075, 0.17])), arm.model, arm.dofs
    for _ in range(5):
        batch.step_joints(np.full((1, len(dofs)), 0.2))
    reading, data = batch.read(0), mujoco.MjData(model)
    data.qpos = batch.qpos[0]
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(reading.gravity, data.qfrc_bias[dofs], atol=1e-12)
    data.qvel = batch.qvel[0]
    mujoco.mj_forward(model, data)
    mass = np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, data, mass)
    np.testing.assert_allclose(reading.mass, mass[np.ix_(dofs, dofs)], atol=1e-13)
    np.testing.assert_allclose(reading.tip_position, data.site_xpos[arm.tip], atol=1e-14)
    forces = (data.qfrc_bias - data.qfrc_passive)[dofs]
    np.testing.assert_allclose(reading.coriolis + reading.gravity, forces, atol=1e-12)
    for joint, address in enumerate(arm.positions):
        data.qpos = batch.qpos[0]
        data.qpos[address] += 1e-7
        mujoco.mj_kinematics(model, data)
        moved = data.site_xpos[arm.tip] - reading.tip_position
        turn = data.site_xmat[arm.tip].reshape(3, 3) @ reading.tip_rotation.T
        change = np.append(moved, [turn[2, 1], turn[0, 2], turn[1, 0]]) / 1e-7
        np.testing.assert_allclose(reading.jacobian[:, joint], change, atol=1e-6)


def test_a_mass_resting_on_the_peg_reads_its_weight(panda_among, started):
    weight = '<body pos=".6 0 .296"><joint type="slide"/>'
    weight += '<geom type="box" size=".02 .02 .01" mass=".05" condim="1"/></body>'
    arm = panda_among(weight, "0")
    arm = dataclasses.replace(arm, gains=arm.gains._replace(compliance=0.0))
    batch = started(arm)
    goal = batch.tip.copy()
    for _ in range(200):
        batch.step(goal, NONE)
    np.testing.assert_allclose(batch.loop.force[0], [0, 0, -0.05 * 9.81], atol=2e-3)


@pytest.mark.parametrize("stiffness", [1000, 2000])
def test_a_blocked_peg_rests_at_a_known_force_and_depth(stiffness, panda_among, started):
    batch, correction = started(panda_among(FLOOR, stiffness=stiffness)), NONE.copy()
    goal = batch.tip - [0, 0, 0.03]
    for _ in range(150):
        batch.step(goal, correction)
        felt = batch.loop.force - batch.loop.force.clip(-DEADBAND, DEADBAND)
        correction -= 0.1 * (batch.tip_velocity() - (goal - batch.tip) - COMPLIANCE * felt)
    force, depth = batch.loop.peaks[0, [FORCE, PENETRATION]]
    assert force == pytest.approx((batch.tip - goal)[0, 2] / COMPLIANCE + DEADBAND, rel=1e-3)
    assert force / depth == pytest.approx(stiffness, rel=1e-3)


def test_opposing_contacts_do_not_cancel_in_the_statistics(panda_among, started):
    jaws = "".join(
        f'<geom type="box" pos=".6 {y} .17" size=".01 .01 .005"/>' for y in (-0.0195, 0.0195)
    )
    batch = started(panda_among(jaws))
    goal = batch.tip.copy()
    for _ in range(20):
        batch.step(goal, NONE)
    assert np.linalg.norm(batch.loop.force) < 0.02
    assert batch.loop.peaks[0, FORCE] == pytest.approx(2 * 2000 * 0.0005, rel=0.02)


def test_the_peak_is_over_every_physics_step(panda_among, started):
    batch = started(panda_among(FLOOR))
    goal, seen = batch.tip - [0, 0, 0.03], []
    for _ in range(15):
        batch.step(goal, NONE)
        seen.append([batch.loop.peaks[0, FORCE], batch.loop.force[0, 2]])
    peak, sampled = np.max(seen, axis=0)
    assert peak > sampled > 0.3


@pytest.mark.parametrize("direction", [[1, 0, 0], [-1, 0, 0], [0, -1, 0], [0, 0, -1], [0, 0, 1]])
def test_full_torque_does_not_force_the_peg_through_a_wall(direction, maze, started):
    batch = started(maze.arm, maze.goal - [0.05, 0, 0] * (np.array(direction) == 1))
    start, limit, strongest = batch.tip[0].copy(), np.array(maze.arm.gains.torque_limit), 0
    for step in range(40):
        reading = batch.read(0)
        torque = reading.jacobian[:3].T @ direction
        torque *= min(step / 20, 1) / (abs(torque) / limit).max()
        # Damping, and a spring on the joints, keep the ball from sliding away instead.
        away = 20 * (reading.joint_position - maze.arm.home) + 4 * reading.joint_velocity
        batch.step_joints((torque - away)[None])
        strongest = max(strongest, batch.loop.peaks[0, FORCE])
        assert (batch.tip[0] - start) @ direction < 0.02  # the ball's centre stays outside
    assert strongest > 50
    assert not batch.diverged()[0]


def test_a_force_comes_exactly_as_late_as_stated(panda_among, started):
    arm, first = panda_among(FLOOR), []
    for delay in (0.0, 0.004):
        batch, forces = started(arm, conditions=Conditions(force_delay=delay)), []

        def press(_, reading, forces=forces):
            forces.append(reading.force[2])
            return reading.gravity - reading.jacobian[2]

        for _ in range(10):
            batch.step_with(press)
        first.append(np.flatnonzero(forces)[0])
    assert first[1] == first[0] + 2


def test_taring_removes_a_bias_that_would_otherwise_push_the_peg(panda_among, started):
    arm, drift = panda_among(), []
    for tare in (True, False):
        batch = started(arm, conditions=Conditions(force_bias=0.5, force_noise=0.1, tare=tare))
        goal = batch.tip.copy()
        for _ in range(50):
            batch.step(goal, NONE)
        drift.append(np.linalg.norm(batch.tip - goal))
    assert drift[0] < 0.001 < 0.015 < drift[1]


def test_the_controller_is_not_told_of_wrong_masses(panda_among, started):
    arm = panda_among()
    exact = started(arm).read(0)
    seen, unseen = (
        started(arm, conditions=Conditions(mass_error=0.2, gravity_error=wrong)).read(0)
        for wrong in (False, True)
    )
    np.testing.assert_array_equal(seen.mass, exact.mass)
    np.testing.assert_array_equal(unseen.gravity, exact.gravity)
    assert abs(seen.gravity - exact.gravity).max() > 0.3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name="nose"', 'name="beak"', "no site named 'nose'.*beak"),
        (' forcerange="-60 60"', "", "pan needs a torque limit"),
        ("0 -.85 1.5 .92 0 0", "0 0 0 0 0 0", "keyframe named"),
        ("</worldbody>", "", "cannot read"),
    ],
)
def test_a_bad_scene_is_refused_with_its_cause(old, new, message, six_axis, tmp_path):
    (tmp_path / "bad.xml").write_text(six_axis.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_arm(tmp_path / "bad.xml", "nose")


def test_a_delay_that_is_no_whole_number_of_steps_is_refused():
    with pytest.raises(InputError, match="whole number"):
        Conditions(force_delay=0.003)


def test_gravity_compensation_holds_an_arm_with_wrong_masses_still(panda_among, started):
    batch = started(panda_among(), conditions=Conditions(mass_error=0.2))
    for _ in range(10):
        batch.step_joints(np.zeros((1, 7)))
    np.testing.assert_allclose(batch.qpos[0], batch.arm.home, atol=1e-9)
