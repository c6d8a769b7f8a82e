"""The documented import path of `ArmBatch`."""

from steadyhand.arm.robot.batch import ArmBatch as ArmBatch
