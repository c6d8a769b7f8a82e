"""The documented import path of `arm_task`."""

from steadyhand.arm.tasks.task import arm_task as arm_task
