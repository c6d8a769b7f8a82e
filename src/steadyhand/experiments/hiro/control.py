"""HIRO's low level: subgoals are joint positions, and a network gives torques. NumPy only."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from steadyhand.arm.control import tracking
from steadyhand.arm.control.levels import Levels, Motion, Sensed, network
from steadyhand.arm.control.task_space import ArmGains, ArmState
from steadyhand.controller.arrays import Array
from steadyhand.controller.law import State

if TYPE_CHECKING:
    from steadyhand.arm.robot.batch import ArmBatch

# The network sees joint angles, speeds and forces in these units.
JOINT_SCALE, JOINT_SPEED_SCALE, FORCE_SCALE = 0.2, 0.3, 5.0


class JointTracking:
    """A `LowLevel` whose command is added to gravity compensation."""

    name = "joints"

    def position(self, tip: Array, joints: Array) -> Array:
        return joints

    def planner_view(self, tip: Array, objects: Array, joints: Array) -> list[Array]:
        return [tip, objects, joints]

    def sense(
        self, gains: ArmGains, levels: Levels, state: State, motion: Motion, subgoal: Array
    ) -> Sensed:
        """The relative goal comes first in the inputs, so that relabelling can replace it."""
        error = (subgoal - motion.joints) / levels.reach
        pose = (motion.joints - np.array(gains.posture)) / JOINT_SCALE
        parts = [
            error,
            pose,
            motion.speeds / JOINT_SPEED_SCALE,
            np.tanh(motion.force / FORCE_SCALE),
        ]
        return Sensed(np.concatenate(parts, axis=-1), error, None)

    def act(
        self, levels: Levels, state: State, sensed: Sensed, noise: Array
    ) -> tuple[State, Array, Array]:
        # A row at a time, so that the batch's size changes no bit.
        share = network(np, levels.tracker, sensed.inputs[..., None, :])[..., 0, :]
        share = np.clip(share + noise, -1, 1)
        return state, share * levels.torque_scale, share

    def torque(
        self, gains: ArmGains, arm: ArmState, subgoal: Array, command: Array
    ) -> tuple[Array, Array]:
        return command + arm.gravity, 0.0

    def drive(self, batch: ArmBatch, subgoal: Array, command: Array) -> None:
        batch.step_joints(command)


JOINTS = JointTracking()
LOW_LEVELS: tracking.LowLevels = {**tracking.LOW_LEVELS, JOINTS.name: JOINTS}
