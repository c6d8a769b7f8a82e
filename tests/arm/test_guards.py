"""A running arm on a robot that is wired wrongly, or starts badly. The runs are of format 1."""

import copy
import dataclasses

import numpy as np
import pytest

import steadyhand
from steadyhand.arm.control.frames import Pose
from steadyhand.arm.robot.kernels import FORCE
from steadyhand.arm.tasks.task import arm_task

READY = np.pi * np.array([0, -1 / 4, 0, -3 / 4, 0, 1 / 2, 1 / 4])  # Franka's ready pose
HALF_TURN = Pose(rotation=(-1, 0, 0, 0, -1, 0, 0, 0, 1))


def at_1_khz(arm):
    model = copy.copy(arm.model)
    model.opt.timestep = 0.001
    return dataclasses.replace(arm, model=model)


@pytest.mark.parametrize(
    ("name", "stiffness", "form"),
    [
        *(("peg-maze", 2000, form) for form in ("python", "c", "onnx")),
        *(("peg-maze", stiffness, "c") for stiffness in (200, 500, 50_000, 0)),
        *(("peg-push", stiffness, "c") for stiffness in (500, 2000, 0)),
    ],
)
def test_a_reversed_force_stops_the_arm_gently(name, stiffness, form, pretrained, forms, started):
    task, step, statuses, forces = (
        arm_task(name, stiffness=stiffness),
        forms(pretrained / name),
        [],
        [],
    )
    batch = started(at_1_khz(task.arm), task.start)

    def drive(_, arm):
        torque, status = step[form](arm._replace(force=-arm.force), batch.qpos[0, task.objects])
        statuses.append(status)
        return torque

    while statuses.count(2) < 600:
        batch.step_with(drive)
        forces.append(batch.loop.peaks[0, FORCE])
        assert len(statuses) < 10_000
    assert set(statuses[-600:]) == {2}
    assert max(forces) < 30 and forces[-1] < 0.5
    assert abs(batch.qvel[0, :7]).max() < 0.01


def test_so_it_does_an_arm_that_is_twice_as_heavy(pretrained, forms, started):
    task, step, forces = arm_task("peg-maze"), forms(pretrained / "peg-maze")["python"], []
    for name in ("body_mass", "body_inertia", "dof_armature"):
        getattr(task.arm.model, name)[:] *= 2
    batch = started(at_1_khz(task.arm), task.start)
    for _ in range(220):
        batch.step_with(lambda _, arm: step(arm._replace(force=-arm.force))[0])
        forces.append(batch.loop.peaks[0, FORCE])
    assert "sign" in step.controller.fault and max(forces) < 30


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        (1, lambda arm: arm._replace(force=np.array([9.0, 9.0, 9.0]))),
        (
            2,
            lambda arm: arm._replace(
                force=np.array([0, 3.0, 0]), joint_velocity=0.1 * np.eye(7)[0]
            ),
        ),
        (3, lambda arm: arm._replace(joint_velocity=-1.6 * np.eye(7)[6])),
        (4, lambda arm: arm._replace(joint_position=np.array([0, 0, 0, -3.08, 0, 2, 0]))),
        (
            4,
            lambda arm: arm._replace(
                joint_position=np.array([0, 0, 0, -2, 0, 2, 2.88]), joint_velocity=np.eye(7)[6] / 4
            ),
        ),
        (5, HALF_TURN.apply),
    ],
)
def test_each_guard_brakes_until_a_reset(cause, change, pretrained, maze, forms, started, caplog):
    good, steps = started(maze.arm, maze.start).read(0), forms(pretrained / "peg-maze")
    moving = good._replace(joint_velocity=np.full(7, 0.01))
    braking = good.gravity + good.coriolis - 40 * good.mass @ moving.joint_velocity
    for step in steps.values():
        torque, status = step(good)
        assert status < 2
        for arm in [change(good)] + [moving] * 10:
            before, (torque, status) = torque, step(arm)
            assert status == 2 and abs(torque - before).max() < 0.999999
        np.testing.assert_allclose(torque, braking, atol=1e-9)
    controller = steps["python"].controller
    assert steps["c"].state[-1] == steps["onnx"].state[-1] == controller.memory.stop == cause
    assert not controller.in_region and caplog.text.count(controller.fault) == 1
    controller.reset()
    assert steps["python"](good)[1] < 2 and controller.fault is None


def test_a_joint_stops_short_of_its_range(pretrained, panda_among, started):
    batch, controller = started(panda_among()), steadyhand.load(pretrained / "peg-maze", 0.002)
    guards = controller.constants.guards
    controller.constants = controller.constants._replace(
        guards=guards._replace(lowest=(0.5, *guards.lowest[1:]))
    )
    batch.qpos[0, 0] = 0.8  # the way home leads through that limit
    batch.refresh()
    for _ in range(400):
        batch.step_with(lambda _, arm: controller.step(arm))
        assert batch.qpos[0, 0] > 0.5
        if controller.fault and abs(batch.qvel).max() < 1e-6:
            break
    assert "range" in controller.fault


def test_from_the_ready_pose_the_tool_turns_home_slowly(pretrained, panda_among, started):
    arm, controller = panda_among(), steadyhand.load(pretrained / "peg-maze", 0.002)
    batch, fastest = started(arm), 0
    batch.reset(0, READY, np.random.default_rng(0))
    for _ in range(130):
        batch.step_with(lambda _, arm: controller.step(arm))
        fastest = max(fastest, abs(batch.qvel).max())
    assert fastest < 0.6 and controller.status == 0
    np.testing.assert_allclose(batch.read(0).tip_rotation.ravel(), arm.gains.rotation, atol=1e-3)


@pytest.mark.parametrize(("dt", "period"), [(None, 0.001), (0.001, 0.001), (0.002, 0.002)])
def test_the_torque_rate_is_under_libfrankas_limit(dt, period, pretrained, maze, started):
    arm, controller = started(maze.arm).read(0), steadyhand.load(pretrained / "peg-maze", dt)
    controller.reset(arm.gravity + 5)
    rate = abs(controller.step(arm) - arm.gravity - 5).max() / period
    assert 999 < rate < 999.999


def test_the_shipped_runs_have_the_guards_of_their_scene(pretrained, maze):
    assert steadyhand.load(pretrained / "peg-maze").settings.guards == maze.arm.guards
