"""The two levels' scales for a task, before anything is learned."""

from __future__ import annotations

import mujoco
import numpy as np

from steadyhand.arm.control.levels import Levels, LowLevel
from steadyhand.arm.control.tracking import CORE
from steadyhand.arm.proof.plant import axis_pi
from steadyhand.arm.robot.settings import REACH
from steadyhand.arm.tasks.task import ArmTask

HORIZON = 25  # control periods for each subgoal
FOURIER_FEATURES, FREQUENCY_SPREAD = 16, 1.5  # the planner's; radians for each reach
ANGLE_SCALE = 0.2  # rad


def blank_levels(task: ArmTask, low_level: LowLevel = CORE, seed: int = 0) -> Levels:
    """Levels with the certified PI, and no networks yet."""
    arm = task.arm
    centre = np.append(task.home_tip, arm.home[task.objects])
    scale = np.append([REACH] * 3, coordinate_scales(arm.model)[task.objects])
    shape, no_torque = (len(centre), FOURIER_FEATURES), np.zeros(len(arm.joints))
    frequencies = np.random.default_rng(seed).normal(0, FREQUENCY_SPREAD, shape)
    if "goal" in task.sees:  # it follows the objects, and the features are of the tip less the goal
        centre, scale = np.append(centre, task.goal), np.append(scale, scale[:3])
        frequencies = np.vstack([frequencies, -frequencies[:3]])
    return Levels(
        (), centre, scale, frequencies, REACH, HORIZON, low_level, axis_pi(), (), no_torque
    )


def coordinate_scales(model: mujoco.MjModel) -> np.ndarray:
    """For each entry of qpos, its unit to the planner. That of a length is one subgoal's reach."""
    scales = np.full(model.nq, ANGLE_SCALE)
    for joint, address in enumerate(model.jnt_qposadr):
        lengths = {0: 3, 2: 1}.get(int(model.jnt_type[joint]), 0)  # of a free joint, of a slide
        scales[address : address + lengths] = REACH
    return scales
