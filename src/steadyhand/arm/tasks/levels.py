"""The two levels' scales for a task, before anything is learned."""

from __future__ import annotations

import numpy as np

from steadyhand.arm.control.levels import JOINT_SCALE, Levels, LowLevel
from steadyhand.arm.robot.settings import REACH, TORQUE_SHARE
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.controller.law import Law

HORIZON = 25  # control periods for each subgoal
WAVES, WAVE_SPREAD = 16, 1.5  # the planner's features; radians for each reach
JOINT_HORIZON, JOINT_REACH = 10, 0.05  # of HIRO's subgoals: control periods, and rad


def blank_levels(
    task: ArmTask, low_level: LowLevel, law: Law, seed: int = 0, torque_share: float = TORQUE_SHARE
) -> Levels:
    """Levels with no networks yet. Lengths reach the planner in units of one subgoal's reach."""
    arm, model = task.arm, task.arm.model
    turning = np.ones(model.nq, bool)
    for joint, address in enumerate(model.jnt_qposadr):
        lengths = {0: 3, 2: 1}.get(int(model.jnt_type[joint]), 0)  # of a free joint, of a slide
        turning[address : address + lengths] = False
    shown = np.append(task.objects, arm.positions) if low_level == "joints" else task.objects
    centre = np.append(task.home_tip, arm.home[shown])
    scale = np.append([REACH] * 3, np.where(turning[shown], JOINT_SCALE, REACH))
    reach, horizon = (JOINT_REACH, JOINT_HORIZON) if low_level == "joints" else (REACH, HORIZON)
    torque_scale = torque_share * np.array(arm.gains.torque_limit)
    frequencies = np.random.default_rng(seed).normal(0, WAVE_SPREAD, (len(centre), WAVES))
    frequencies[3 + len(task.objects) :] = 0
    return Levels((), centre, scale, frequencies, reach, horizon, low_level, law, (), torque_scale)
