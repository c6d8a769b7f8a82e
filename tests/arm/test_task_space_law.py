import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.arm.control.task_space import composite, scratch, task_space_step
from steadyhand.arm.robot.kernels import SINGULAR
from steadyhand.arm.robot.model import load_arm

NONE = np.zeros((1, 3))


def torques(gains, reading, subgoal, correction=NONE[0]):
    """With no limit on the rate."""
    joints = len(gains.posture)
    gains, torque = gains._replace(torque_rate=(np.inf,) * joints), np.zeros(joints)
    task_space_step(np, gains, reading, subgoal, correction, torque, scratch(joints))
    return torque


def acceleration(reading, torque):
    return np.linalg.solve(reading.mass, torque - reading.coriolis - reading.gravity)


def test_the_tip_gets_the_asked_acceleration_and_the_rest_goes_to_posture(panda_among, started):
    arm, random = panda_among(), np.random.default_rng(0)
    batch, gains = started(arm), arm.gains
    batch.qpos[0] += random.normal(0, 0.02, 7)
    batch.qvel[0] = random.normal(0, 0.02, 7)
    batch.refresh()
    reading = batch.read(0)._replace(force=np.array([0.3, -0.01, -0.2]))
    subgoal, correction = reading.tip_position + 0.01, np.array([0.01, 0, -0.02])
    joints = acceleration(reading, torques(gains, reading, subgoal, correction))
    velocity, spin = np.split(reading.jacobian @ reading.joint_velocity, 2)
    y = composite(np, gains, reading.tip_position, velocity, reading.force, subgoal)
    turn = Rotation.from_matrix(np.reshape(gains.rotation, (3, 3)) @ reading.tip_rotation.T)
    pull = (turn.as_rotvec() * np.sinc(turn.magnitude() / np.pi)).clip(-0.04, 0.04)
    turning = 400 * pull - 40 * spin
    np.testing.assert_allclose(reading.jacobian @ joints, [*40 * (correction - y), *turning], 1e-9)
    assert abs(arm.home - reading.joint_position).max() < 0.1
    posture = 100 * (arm.home - reading.joint_position) - 20 * reading.joint_velocity
    free = np.linalg.svd(reading.jacobian)[2][-1]
    assert free @ reading.mass @ (joints - posture) == pytest.approx(0, abs=1e-10)


def test_numba_and_numpy_run_the_same_law(maze, started):
    compiled, plain = (started(maze.arm, maze.start) for _ in range(2))
    goal, torque = compiled.tip + np.array([0, -0.03, -0.03]), plain.loop.torque[0]

    def law(_, reading):
        task_space_step(np, maze.arm.gains, reading, goal[0], NONE[0], torque, scratch(7))
        return torque

    for _ in range(40):
        compiled.step(goal, NONE)
        plain.step_with(law)
    assert np.linalg.norm(plain.loop.force) > 0.2
    np.testing.assert_allclose(compiled.qpos, plain.qpos, atol=1e-11)


def test_gravity_is_a_separate_term(maze, started):
    reading = started(maze.arm, maze.start).read(0)
    without = torques(maze.arm.gains, reading._replace(gravity=np.zeros(7)), maze.goal)
    np.testing.assert_allclose(
        torques(maze.arm.gains, reading, maze.goal) - without, reading.gravity, atol=1e-12
    )


@pytest.mark.parametrize(("degrees", "way"), [(20, -1), (179, -1), (181, 1), (340, 1)])
def test_the_orientation_turns_the_short_way(degrees, way, maze, started):
    reading = started(maze.arm).read(0)
    turned = Rotation.from_euler("z", degrees, degrees=True).as_matrix() @ reading.tip_rotation
    gains = maze.arm.gains._replace(torque_limit=(1e9,) * 7)
    torque = torques(gains, reading._replace(tip_rotation=turned), reading.tip_position)
    assert np.sign(reading.jacobian[5] @ acceleration(reading, torque)) == way


@pytest.mark.parametrize("way", [[1, 0, 0], [0, 0, 1], [0, -1, 0]])
def test_an_unreachable_goal_stalls_the_arm_within_its_limits(way, panda_among, started):
    arm = panda_among()
    batch, singular, fastest = started(arm), 0, 0
    limit = np.array(arm.gains.torque_limit)
    for _ in range(600):
        before = batch.loop.torque.copy()
        batch.step(batch.tip + 0.03 * np.array(way), 0.08 * np.array([way]))
        assert (abs(batch.loop.torque) <= limit).all()
        assert abs(batch.loop.torque - before).max() <= 1000 * 0.02 + 1e-9
        singular += batch.loop.peaks[0, SINGULAR] > 0
        fastest = max(fastest, abs(batch.qvel).max())
    assert np.linalg.norm(batch.tip[0] - [0, 0, 0.333]) > 0.7
    assert singular > 50
    assert fastest < 2.175  # the Panda's speed limit
    assert not batch.diverged()[0]


@pytest.mark.parametrize("period", [0.001, 0.002])
def test_the_rate_limit_keeps_the_direction_of_the_change(period, maze, started):
    reading = started(maze.arm).read(0)
    gains, torque = maze.arm.gains._replace(period=period), reading.gravity.copy()
    subgoal = reading.tip_position + 0.05
    _, limited = task_space_step(np, gains, reading, subgoal, NONE[0], torque, scratch(7))
    wanted = torques(gains, reading, subgoal) - reading.gravity
    assert limited > 0
    expected = wanted * 999.9 * period / abs(wanted).max()
    np.testing.assert_allclose(torque - reading.gravity, expected, atol=1e-12)


@pytest.mark.parametrize("joints", [6, 3])
def test_another_arm_reaches_its_subgoal(joints, six_axis, started, tmp_path):
    text = six_axis.read_text().replace(" .92 0 0", " .92 0 0" * (joints == 6))
    for name, axis in (("pitch", "0 1 0"), ("yaw", "0 0 1"), ("roll", "1 0 0"))[: 6 - joints]:
        text = text.replace(f'<joint name="{name}" axis="{axis}"/>', "")
        text = text.replace(f'<position joint="{name}"/>', "")
    (tmp_path / "arm.xml").write_text(text)
    batch = started(load_arm(tmp_path / "arm.xml", "nose"))
    goal = batch.tip + np.array([0.02, -0.02, 0.01])
    for _ in range(300):
        batch.step(goal, NONE)
    assert len(batch.arm.joints) == joints
    assert np.linalg.norm(batch.tip - goal) < 2e-4
